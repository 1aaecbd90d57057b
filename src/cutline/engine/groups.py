"""Groups: the combinations of model and segment that occur, numbered, and what is known of each."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import product, repeat

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import PROBABILITIES, UNLABELLED, UNSCORED, working
from cutline.engine.codes import Codebook, Coded
from cutline.errors import DataError
from cutline.expressions import column
from cutline.metrics.record import Array, ratio
from cutline.spec.segments import Key

_INDEX, _PARENT = working("index"), working("parent")
MAX_GROUPS = 1_000_000
_FEW = 4096

# Row counts kept for each group. They add up when groups are merged.
ROW_COUNTS = tuple(map(working, ("seen", "no label", "no score", "improbable")))
SEEN, NO_LABEL, NO_SCORE, OUTSIDE_0_1 = ROW_COUNTS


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
        """The keys, the shares of rows dropped, and whether the model's scores are probabilities."""
        # Judged by model: a small segment of logits can fall within [0, 1] by chance.
        improbable = pl.col(OUTSIDE_0_1).sum().over("model") if self.modelled else pl.col(OUTSIDE_0_1).sum()
        return self.frame.with_columns(
            ratio(pl.col(NO_LABEL), pl.col(SEEN)).fill_null(0).alias(UNLABELLED),
            ratio(pl.col(NO_SCORE), pl.col(SEEN)).fill_null(0).alias(UNSCORED),
            (improbable == 0).alias(PROBABILITIES),
        ).drop(ROW_COUNTS)

    def followed_by(self, other: "Groups") -> "Groups":
        """Both lists of groups, end to end. `merged` then finds those that they share."""
        return Groups(pl.concat([self.frame, other.frame]), self.modelled)

    def merged(self, names: Sequence[str]) -> tuple["Groups", Array]:
        """The sorted groups of only these keys, and the one into which each present group falls."""
        frame = self.frame.with_row_index(_INDEX)
        if names:
            frame = frame.sort([way for name in names for way in key_order(frame[name])], nulls_last=True)
        number = pl.struct(map(column, names)).rle_id() if names else pl.lit(0)
        frame = frame.with_columns(number.alias(_PARENT))
        parents = np.empty(len(self), np.int32)
        parents[frame[_INDEX].to_numpy()] = frame[_PARENT].to_numpy()
        firsts = [column(name).first() for name in names]
        merged = frame.group_by(_PARENT, maintain_order=True).agg(*firsts, pl.col(ROW_COUNTS).sum())
        return Groups(merged.drop(_PARENT), self.modelled and "model" in names), parents


def key_order(key: pl.Series) -> list[pl.Expr]:
    """Text that is all numbers, as a CSV file's keys are, sorts as numbers."""
    numeric = key.dtype == pl.String and key.cast(pl.Float64, strict=False).null_count() == key.null_count()
    return [column(key.name).cast(pl.Float64), column(key.name)] if numeric else [column(key.name)]


def _exact_in_python(dtype: pa.DataType) -> bool:
    """Whether values that differ in Arrow differ in Python too. Nanoseconds do not, and True equals 1."""
    kinds = pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_date32
    return any(is_kind(dtype) for is_kind in kinds)


def _check_years(values: pa.Array) -> None:
    """Polars holds dates that Python cannot print."""
    if pa.types.is_date32(values.type) and not pl.Series(values).is_between(date.min, date.max).all():
        raise DataError(
            "A key has dates outside the years 1 to 9999. If they were made from numbers, those are not days."
        )


class GroupIndex:
    """Gives each combination of keys a number, as chunks arrive from several threads."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._values = [Codebook(key.dtype) for key in keys]
        # The first book numbers the first key, the second book pairs of that and the second key, and so on.
        self._chains = [Codebook(pl.Int64()) for _ in keys]
        self._seen: dict[tuple[object, ...], int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._chains[-1].values) if self._keys else 1

    def assign(self, columns: Sequence[Coded], rows: int) -> Array:
        """The group of each row, as Int32."""
        if not columns:
            return np.zeros(rows, np.int32)
        few = math.prod(len(values) for _, values in columns) <= _FEW
        local: Array = columns[0].codes.astype(np.int32 if few else np.intp)
        size = len(columns[0].values)
        for codes, values in columns[1:]:
            local *= len(values)
            np.add(local, codes, out=local, casting="unsafe")
            size *= len(values)
            if size > max(8 * rows, _FEW):
                distinct, local = np.unique(local, return_inverse=True)
                size = len(distinct)
        for _, values in columns:
            _check_years(values)
        if not few or not all(_exact_in_python(values.type) for _, values in columns):
            return self._numbers(columns, local, size).take(local)
        # Most chunks bring only combinations that were seen before, and then one lookup is all it takes.
        combinations = list(product(*(pl.Series(values).to_list() for _, values in columns)))
        known = np.fromiter(map(self._seen.get, combinations, repeat(-1)), np.int32, len(combinations))
        group = known.take(local, mode="wrap")
        if group.min() >= 0:
            return group
        table = self._numbers(columns, local, size)
        self._seen.update((keys, n) for keys, n in zip(combinations, table.tolist(), strict=True) if n >= 0)
        return table.take(local)

    def _numbers(self, columns: Sequence[Coded], local: Array, size: int) -> Array:
        """The group of each of a chunk's own combinations, or −1 for one that no row has."""
        # One row stands for each combination, so that only those are looked up.
        table = np.full(size, -1, np.int32)
        table[local] = np.arange(len(local), dtype=np.int32)
        present = np.flatnonzero(table >= 0)
        examples, group = table[present], np.zeros(len(present), np.int64)
        with self._lock:
            for (codes, values), book, chain in zip(columns, self._values, self._chains, strict=True):
                group = chain.codes(group << 32 | book.codes(values)[codes[examples]]).astype(np.int64)
        if len(self) > MAX_GROUPS:
            raise self.too_many(f"more than the limit of {MAX_GROUPS:,} groups")
        table[present] = group
        return table

    def keys(self) -> pl.DataFrame:
        """The keys of the groups so far, in the order of their numbers."""
        with self._lock:
            group, found = np.arange(len(self)), []
            for key, book, chain in reversed(list(zip(self._keys, self._values, self._chains, strict=True))):
                pair = chain.values.to_numpy()[group]
                group = pair >> 32
                found.append(book.values.gather(pair & 0xFFFFFFFF).cast(key.dtype).alias(key.name))
        return pl.DataFrame(found[::-1])

    def too_many(self, what: str, remedy: str = "") -> DataError:
        """The error for a result that would be too large, naming the key with the most values."""
        if not self._keys:
            return DataError(f"The result would have {what}. {remedy}")
        size, name = max((len(b.values), key.name) for key, b in zip(self._keys, self._values, strict=True))
        return DataError(
            f'The result would have {what}: "{name}" has at least {size:,} values. {remedy}'
            "Group by a coarser column, cut a number with --bands, or keep fewer rows with --where."
        )
