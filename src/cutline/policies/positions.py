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


def in_keys_of(keys: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """The groups' keys, spelled and typed as in `keys`. Groups that name no model get the only one."""
    columns = []
    for key in keys:
        if key.name not in groups:
            columns.append(key.gather([0] * len(groups)))
            continue
        values = groups[key.name]
        known = key.unique()
        comparable_known, comparable_values = in_one_type(known, values)
        places = positions(comparable_values.to_frame(), comparable_known.to_frame())
        place = pl.Series(places, nan_to_null=True).cast(pl.Int64)
        # A value that `keys` does not have is only converted.
        if key.dtype == pl.Boolean and values.dtype == pl.String:
            values = values.str.to_lowercase() == "true"
        converted = values.cast(key.dtype, strict=False)
        columns.append(known.gather(place).zip_with(place.is_not_null(), converted))
    return pl.DataFrame(columns)


def in_one_type(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Two keys in a type in which they can be compared. A CSV file's keys are text."""
    if first.dtype == second.dtype:
        return first, second
    first_text = first.cast(pl.String)
    second_text = second.cast(pl.String)
    if first.dtype.is_float() or second.dtype.is_float():
        first_number = first_text.cast(pl.Float64, strict=False)
        second_number = second_text.cast(pl.Float64, strict=False)
        if first_number.count() == first.count() and second_number.count() == second.count():
            return first_number, second_number
    if pl.Boolean in (first.dtype, second.dtype):
        return first_text.str.to_lowercase(), second_text.str.to_lowercase()
    return first_text, second_text
