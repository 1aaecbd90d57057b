"""Groups: the combinations of model and segment that occur, numbered, and what is known of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product, repeat

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import PROBABILITIES, UNLABELLED, working
from cutline.engine.codes import Coded
from cutline.engine.numbering import Numbering
from cutline.errors import DataError
from cutline.expressions import column
from cutline.inputs.keys import Key
from cutline.metrics.record import Array, ratio

_INDEX = working("index")
MAX_GROUPS = 1_000_000
_FEW = 4096

# Row counts kept for each group. They add up when groups are merged.
ROW_COUNTS = tuple(map(working, ("seen", "no label", "no score", "improbable", "not adding up")))
SEEN, NO_LABEL, NO_SCORE, OUTSIDE_0_1, NOT_ADDING_UP = ROW_COUNTS


@dataclass(frozen=True)
class Groups:
    """One row for each group: its keys, and the `ROW_COUNTS`."""

    frame: pl.DataFrame
    modelled: bool  # Whether the first key is the model.

    def __len__(self) -> int:
        return self.frame.height

    @property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if name not in ROW_COUNTS]

    @property
    def keys(self) -> pl.DataFrame:
        return self.frame.drop(ROW_COUNTS)

    def described(self) -> pl.DataFrame:
        """The keys, the share of rows with no label, and whether the model's scores are probabilities."""
        # Judged by model: a small segment of logits can fall within [0, 1] by chance.
        improbable = (pl.col(OUTSIDE_0_1) + pl.col(NOT_ADDING_UP)).sum()
        improbable = improbable.over("model") if self.modelled else improbable
        return self.frame.with_columns(
            ratio(pl.col(NO_LABEL), pl.col(SEEN)).fill_null(0).alias(UNLABELLED),
            (improbable == 0).alias(PROBABILITIES),
        ).drop(ROW_COUNTS)

    def sizes(self, kept: Array) -> pl.DataFrame:
        """The keys, and each group's `SEEN` rows and those with `NO_SCORE`. `kept` are the rows that count.

        A pass counts the rows that it sees only where some may be left out.
        """
        seen = pl.max_horizontal(SEEN, pl.Series(np.rint(kept).astype(np.int64)))
        return self.frame.select(*map(column, self.names), seen, NO_SCORE)

    def of_probabilities(self) -> "Groups":
        """The same groups, once all their scores have been made probabilities."""
        return Groups(self.frame.with_columns(pl.col(OUTSIDE_0_1, NOT_ADDING_UP) * 0), self.modelled)

    def only(self, kept: Array) -> "Groups":
        return Groups(self.frame.filter(kept), self.modelled)

    def followed_by(self, other: "Groups") -> "Groups":
        """Both lists of groups, end to end. `merged` then finds those that they share."""
        return Groups(pl.concat([self.frame, other.frame]), self.modelled)

    def merged(self, names: Sequence[str]) -> tuple["Groups", Array]:
        """The sorted groups of only these keys, and the one into which each present group falls."""
        frame = self.frame.select(*map(column, names), *ROW_COUNTS).with_row_index(_INDEX)
        if names:
            frame = frame.sort([way for name in names for way in key_order(frame[name])], nulls_last=True)
        is_first = np.arange(len(self)) == 0
        for name in names:
            is_first |= frame[name].ne_missing(frame[name].shift()).to_numpy()
        parents, starts = np.empty(len(self), np.int32), np.flatnonzero(is_first)
        parents[frame[_INDEX].to_numpy()] = np.cumsum(is_first) - 1
        merged = frame.drop(_INDEX)
        if len(starts) < len(self):
            sums = {name: np.add.reduceat(frame[name].to_numpy(), starts) for name in ROW_COUNTS}
            merged = merged[starts].with_columns(**sums)
        return Groups(merged, self.modelled and "model" in names), parents


def key_order(key: pl.Series) -> list[pl.Expr]:
    """Text that is all numbers, as a CSV file's keys are, sorts as numbers."""
    numeric = key.dtype == pl.String and key.cast(pl.Float64, strict=False).null_count() == key.null_count()
    return [column(key.name).cast(pl.Float64), column(key.name)] if numeric else [column(key.name)]


def _in_python(values: pa.Array) -> list[object] | None:
    """Python objects that differ wherever the values do, for the types that have such."""
    series = pl.Series(values)
    if series.dtype == pl.String or series.dtype.is_integer():
        return series.to_list()
    if series.dtype in (pl.Boolean, pl.Date, pl.Datetime):
        return list(zip(repeat(str(series.dtype)), series.cast(pl.Int64).to_list()))
    return None


def _as_key(values: pl.Series, key: Key) -> pl.Series:
    """Values as they are compared."""
    values = values.cast(pl.String if key.dtype == pl.Enum else key.dtype)
    # Polars holds dates that Python cannot print.
    if values.dtype == pl.Date and not values.is_between(date.min, date.max).all():
        raise DataError(
            "A key has dates outside the years 1 to 9999. If they were made from numbers, those are not days."
        )
    # NaN is missing, and −0 is 0.
    return values.fill_nan(None).replace(0.0, 0.0) if values.dtype.is_float() else values


class GroupIndex:
    """Gives each combination of keys a number, as chunks arrive from several threads."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._numbering = Numbering([_as_key(pl.Series(dtype=key.dtype), key) for key in keys])
        self._seen: dict[tuple[object, ...], int] = {}

    def __len__(self) -> int:
        return len(self._numbering) if self._keys else 1

    def assign(self, columns: Sequence[Coded], rows: int) -> Array:
        """The group of each row, as Int32."""
        if not columns:
            return np.zeros(rows, np.int32)
        size = math.prod(len(values) for _, values in columns)
        if size > _FEW and (size > 8 * rows or any(len(values) == rows for _, values in columns)):
            return self._numbers(columns, slice(None))
        local: Array = columns[0].codes  # Numbers the combinations of the chunk's own values.
        for codes, values in (each for each in columns[1:] if len(each.values) > 1):
            local = np.multiply(local, len(values), dtype=np.int32, casting="unsafe")
            np.add(local, codes, out=local, casting="unsafe")
        listed = [_in_python(values) if size <= _FEW else None for _, values in columns]
        if None in listed:
            return self._table(columns, local, size).take(local, mode="wrap")
        # Most chunks bring only combinations that were seen before, and then one lookup is all it takes.
        combinations = list(product(*filter(None, listed)))
        known = np.fromiter(map(self._seen.get, combinations, repeat(-1)), np.int32, size)
        group = known.take(local, mode="wrap")
        if known.min() >= 0 or group.min() >= 0:
            return group
        table = self._table(columns, local, size)
        self._seen.update((keys, n) for keys, n in zip(combinations, table.tolist(), strict=True) if n >= 0)
        return table.take(local, mode="wrap")

    def _table(self, columns: Sequence[Coded], local: Array, size: int) -> Array:
        """The group of each of a chunk's own combinations, or −1 for one that no row has."""
        # One row stands for each combination, so that only those are looked up.
        table = np.full(size, -1, np.int32)
        table[local] = np.arange(len(local), dtype=np.int32)
        present = np.flatnonzero(table >= 0)
        table[present] = self._numbers(columns, table[present])
        return table

    def _numbers(self, columns: Sequence[Coded], rows: Array | slice) -> Array:
        keys = zip(columns, self._keys, strict=True)
        group = self._numbering.of([_as_key(pl.Series(c.values)[c.codes[rows]], k) for c, k in keys])
        if len(self) > MAX_GROUPS:
            raise self.too_many(f"more than the limit of {MAX_GROUPS:,} groups")
        return group

    def keys(self) -> pl.DataFrame:
        """The keys of the groups so far, in the order of their numbers."""
        columns = zip(self._numbering.columns, self._keys, strict=True)
        return pl.DataFrame([values.cast(key.dtype).alias(key.name) for values, key in columns])

    def too_many(self, what: str, remedy: str = "") -> DataError:
        """The error for a result that would be too large, naming the key with the most values."""
        if not self._keys:
            return DataError(f"The result would have {what}. {remedy}")
        size, name = max((values.n_unique(), values.name) for values in self.keys())
        return DataError(
            f'The result would have {what}: "{name}" has at least {size:,} values. {remedy}'
            "Group by a coarser column, cut a number with --bands, or keep fewer rows with --where."
        )
