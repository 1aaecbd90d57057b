"""Stored counts know a period only by its start, so an expression must not tell the times within it apart."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions.arithmetic import on_rows
from cutline.expressions.terms import Term
from cutline.sources.parts import Role, Table, chunks_of


def check_whole_periods(table: Table, role: Role, name: str, every: str) -> None:
    """`role` is an expression that reads the key `name`, whose periods are so long."""
    assert isinstance(role.source, Term)
    key = Role(role.option, name, name, "time")
    starts = [chunk[name].drop_nulls().unique() for chunk in chunks_of(table, {name: key}, None)]
    if not starts:
        return
    times = _times_within(pl.concat(starts).unique().sort(), every)
    for term in _on_time_alone(role.source, name):
        value = on_rows(term.renamed(lambda _: "time"), times.schema)
        split = times.filter(value.n_unique().over("start") > 1)
        if not split.is_empty():
            raise ArgumentError(
                f'{role.option} "{role.name}" splits the period that starts at {split["start"][0]}, which '
                f"{table.name} counted as a whole with --every {every}. Compare with the start of a period "
                "by >= or <, or count by shorter periods."
            )


def _times_within(starts: pl.Series, every: str) -> pl.DataFrame:
    """Each `start` with every day of its period as `time`, or with its first and last moments."""
    start = pl.col("start")
    end = start.dt.offset_by(every)
    if every[-1] in "mh":
        times = pl.concat_list(start, end - timedelta(microseconds=1))
    else:
        times = pl.date_ranges(start.dt.date(), end.dt.date(), closed="left")
    return starts.to_frame("start").with_columns(time=times).explode("time")


def _on_time_alone(term: Term, name: str) -> Iterator[Term]:
    """The largest parts of the term that read this column and no other."""
    if term.columns == [name]:
        yield term
    elif name in term.columns:
        for operand in term.operands:
            yield from _on_time_alone(operand, name)
