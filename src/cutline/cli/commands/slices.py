"""`cutline slices`."""

from collections.abc import Iterator

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session
from cutline.results.columns import keys_before
from cutline.results.text import printable
from cutline.wording import group_text, number


@command_for(cl.slices, without=["totals"])
def slices(session: Session) -> None:
    table = session.collect()
    output, notes = session.output, session.cut_notes()
    if output.format == "table" and not table.is_empty():
        output.write_blocks([*_entries(table), *map(output.sentence, notes)])
    else:
        output.write(table, [*keys_before(table, "slice"), "slice"], after=notes)


def _entries(table: pl.DataFrame) -> Iterator[list[str]]:
    """Conditions are too long for a table's cell, and must stay on one line to be pasted."""
    keys = keys_before(table, "slice")
    for row in table.iter_rows(named=True):
        value, low, high, rest = (number(row[row["metric"] + end]) for end in ("", "_low", "_high", "_rest"))
        figures = [
            f"{row['metric']} {value} ({low} to {high}), against {rest} on the rest",
            f"{number(row['rows'])} rows, {number(row['added_errors'], 1)} added errors, "
            f"adjusted p {number(row['p_adjusted'])}",
        ]
        title = printable(": ".join(filter(None, [group_text(row, keys), row["slice"]])))
        yield [title, *(f"  {line}" for line in figures)]
