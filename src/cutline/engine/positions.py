"""Finding groups by their keys."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.expressions import column
from cutline.metrics.record import Array

_POSITION = working("position")


def positions(rows: pl.DataFrame, among: pl.DataFrame) -> Array:
    """For each row, the number of the one of `among` that has its keys. With no keys, all are one group."""
    if not among.width:
        return np.zeros(max(len(rows), 1), np.int64)
    found = rows.join(
        among.with_row_index(_POSITION),
        list(map(column, among.columns)),
        "left",
        nulls_equal=True,
        maintain_order="left",
    )
    return found[_POSITION].cast(pl.Int64).to_numpy()


def joined_by(
    rows: pl.DataFrame, other: pl.DataFrame, keys: Sequence[str], names: Sequence[str]
) -> pl.DataFrame:
    """The rows with these columns of the first of the others that has their keys."""
    on = list(map(column, keys)) or [pl.lit(0)]
    first = other.unique(on, keep="first") if keys else other.head(1)
    found = first.select(map(column, [*keys, *names]))
    return rows.join(found, on, "left", nulls_equal=True, maintain_order="left", coalesce=bool(keys))
