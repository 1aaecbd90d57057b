"""`cutline compare`."""

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.results.columns import keys_before


@command_for(cl.compare)
def compare(session: Session) -> None:
    table = session.collect()
    session.output.write(table, keys_before(table, "baseline"), after=session.cut_notes())
