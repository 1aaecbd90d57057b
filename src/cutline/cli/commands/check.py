"""`cutline check`."""

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import FORMATS
from cutline.cli.session import Session
from cutline.options import Option
from cutline.results.blocks import gate_verdict, reasons, wants_of_evidence
from cutline.results.columns import keys_before


@command_for(cl.check, format=Option("", "Default: table.", choices=(*FORMATS, "junit")))
def check(session: Session) -> int:
    table, output = session.collect(), session.output
    keys, notes = keys_before(table, "condition"), session.cut_notes()
    if not output.for_people or output.path:
        session.notes([*reasons(table, keys), *wants_of_evidence(table, keys), gate_verdict(table)])
    if output.format == "table":  # The verdict comes last.
        *shown, verdict = output.result(table, keys)
        output.write_blocks([*shown, *map(output.sentence, notes), verdict])
    else:
        output.write(table, keys)
    return int(not table["passed"].all())
