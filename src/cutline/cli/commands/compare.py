"""`cutline compare`."""

from collections.abc import Iterator

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session, keys_before
from cutline.errors import listing, plural
from cutline.wording import group_text, key_text

_VERDICTS = ("better", "worse", "higher", "lower", "not distinguishable", None)


@command_for(cl.compare)
def compare(session: Session) -> None:
    table, output = session.collect(), session.output
    keys = keys_before(table, "baseline")
    notes = session.cut_notes()
    if not output.for_people:
        output.write(table)
        return
    method = (
        f"{'Paired' if table['paired'][0] else 'Unpaired'} tests against {table['baseline'][0]}. "
        f"Verdicts go by p_adjusted (Holm, over {plural(table['p_value'].count(), 'test')}). "
        "Intervals are not adjusted."
    )
    output.write(table.drop("baseline", "paired"), keys, after=[*notes, method, *_verdicts(table, keys[1:])])


def _verdicts(table: pl.DataFrame, segments: list[str]) -> Iterator[str]:
    """A sentence for each model."""
    for (model,), rows in table.group_by("model", maintain_order=True):
        clauses = []
        for verdict in _VERDICTS:
            found = rows.filter(pl.col("verdict").eq_missing(verdict))
            cases = [
                f"{name} ({_where(own, segments)})" if segments else name
                for (name,), own in found.group_by("metric", maintain_order=True)
            ]
            if cases:
                clauses.append(f"{verdict or 'untested'} in {listing(cases)}")
        yield f"Against {rows['baseline'][0]}, {key_text(model)} is {'; '.join(clauses)}."


def _where(rows: pl.DataFrame, segments: list[str]) -> str:
    if rows.height > 2:
        return plural(rows.height, "segment")
    return " and ".join(group_text(row, segments) for row in rows.iter_rows(named=True))
