"""`cutline fairness`."""

from collections.abc import Iterable, Iterator

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import ENDS
from cutline.errors import plural
from cutline.results.columns import keys_before
from cutline.wording import exact, group_text

MOST_DRAWN = 6


@command_for(cl.fairness, without=["totals"])
def fairness(session: Session) -> None:
    table = session.collect()
    output, notes = session.output, session.cut_notes()
    if output.format == "table" and table.height <= MOST_DRAWN:
        output.write_blocks([*_drawings(table, output), *map(output.sentence, notes)])
    else:
        output.write(table, keys_before(table, "threshold"), after=notes)


def _drawings(table: pl.DataFrame, output: Output) -> Iterator[Iterable[str]]:
    """For each row: a title, and a line for each measure."""
    keys = keys_before(table, "threshold")
    measures = [
        name.removesuffix("_lowest") for name in table.columns[len(keys) :] if name.endswith("_lowest")
    ]
    for row in table.iter_rows(named=True):
        cut = "" if row["threshold"] is None else f" at the threshold {exact(row['threshold'])}"
        groups = plural(row["groups"], "group") + cut
        yield output.sentence(": ".join(filter(None, [group_text(row, keys), groups])))
        ends = ENDS if f"{measures[0]}_ratio{ENDS[0]}" in row else ()
        kinds: dict[str, pl.DataType] = {
            kind + end: pl.Float64() for kind in ("difference", "ratio") for end in ("", *ends)
        }
        kinds |= {"lowest": pl.String(), "highest": pl.String()}
        figures = [
            pl.Series(kind, [row[f"{name}_{kind}"] for name in measures], t) for kind, t in kinds.items()
        ]
        yield output.table(pl.DataFrame([pl.Series("measure", measures), *figures]))
