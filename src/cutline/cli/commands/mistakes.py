"""`cutline mistakes`."""

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.results.columns import keys_before


@command_for(cl.mistakes, without=["totals"])
def mistakes(session: Session) -> None:
    table = session.collect()
    output, notes = session.output, session.cut_notes()
    if output.for_people and table.is_empty():
        output.write_blocks(map(output.sentence, ["There are no such mistakes.", *notes]))
        return
    # The source's values are data, and not figures to be rounded: 20250301 may well be an id.
    as_text = [name for name, dtype in table.schema.items() if dtype.is_integer() and output.for_people]
    output.write(
        table.cast(dict.fromkeys(as_text, pl.String)),
        [*keys_before(table, "outcome"), "outcome"],
        after=notes,
    )
