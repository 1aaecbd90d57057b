"""`cutline recalibrate`."""

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.output import Output
from cutline.cli.session import Session
from cutline.columns import HOLDOUT
from cutline.errors import ArgumentError
from cutline.expressions import column
from cutline.policies.recalibration import LINE
from cutline.verbs.recalibrate import FIGURES


@command_for(cl.recalibrate, without=["totals", "recalibration"])
def recalibrate(session: Session) -> None:
    """People see each group's figures, also where the table itself goes to a file."""
    output, keys = session.output, session.bound.keys.names
    if output.path and output.for_people:
        raise ArgumentError("A recalibration is saved as CSV, JSON or Parquet. End its name in one of those.")
    table = session.collect()
    if not output.for_people:
        output.write(table)
        if output.path is None:
            return
    is_held_out = "holdout" in session.flags
    figures = {name: pl.col(HOLDOUT * is_held_out + name) for name in FIGURES}
    groups = table.unique(list(map(column, keys)), maintain_order=True) if keys else table.head(1)
    shown = groups.select(*map(column, keys), "method", *(name for name in LINE if name in table), **figures)
    after = [
        "These figures are from the held-out rows."
        if is_held_out
        else "These figures are from the rows that were fitted, so new rows may do worse. See --holdout.",
        *["Save the table with -o FILE, and apply it with --recalibration FILE."] * (output.path is None),
    ]
    (output if output.for_people else Output("table", None)).write(shown, keys, after=after)
