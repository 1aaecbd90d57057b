"""Finding groups by their keys in a table that has a row for each group. Null is a key like any other."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.expressions.terms import column
from cutline.metrics.record import Array

_POSITION = working("position")


def positions(rows: pl.DataFrame, among: pl.DataFrame) -> Array:
    """For each row, the position of its keys in `among`, whose rows are distinct. NaN if they are not there.

    With no keys, all rows are one group.
    """
    if not among.width:
        return np.zeros(max(len(rows), 1), np.int64)
    numbered = _left_join(rows, among.with_row_index(_POSITION), among.columns)
    return numbered[_POSITION].cast(pl.Int64).to_numpy()


def joined_by(
    rows: pl.DataFrame, other: pl.DataFrame, keys: Sequence[str], names: Sequence[str]
) -> pl.DataFrame:
    """Add the named columns to the rows, from the first row of `other` that has the same keys."""
    firsts = other.unique([column(key) for key in keys], keep="first") if keys else other.head(1)
    return _left_join(rows, firsts.select(map(column, [*keys, *names])), keys)


def _left_join(rows: pl.DataFrame, other: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    on = [column(key) for key in keys] or [pl.lit(0)]
    return rows.join(other, on, "left", nulls_equal=True, maintain_order="left", coalesce=bool(keys))
