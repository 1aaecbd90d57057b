"""`cutline compare`."""

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.results.columns import keys_before


@command_for(cl.compare)
def compare(session: Session) -> None:
    table = session.collect()
    output, keys = session.output, keys_before(table, "baseline")
    notes = session.cut_notes()
    if not output.for_people:
        output.write(table, keys)
        return
    rows, *verdicts = output.result(table, keys)
    output.write_blocks([rows, *map(output.sentence, notes), *verdicts])
