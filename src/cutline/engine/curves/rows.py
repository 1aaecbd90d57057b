"""Rows held as arrays, in memory or on disk, for the measures that need every score in order."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.curves.disk import DiskArray, new_array
from cutline.engine.groups import Groups
from cutline.engine.parallel import Result, for_slices, in_threads, slices
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, in_precision
from cutline.sources.parts import CHUNK_ROWS

# An extra that exists only when scores of several types were read: the bytes of each row's own type.
PRECISION = "precision"


@dataclass
class Rows:
    """Their groups are numbered in sorted order. Code that may meet them on disk takes them by slices."""

    data: Batch
    known: Groups
    in_order: bool = False  # Whether the rows are sorted by group, then by score.
    parents: Array | None = None  # In a view by fewer keys, the view's group for each of the data's own.
    room: float = math.inf  # Bytes of memory for working on them.

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, at: slice) -> Batch:
        """Some of the rows, in memory."""
        rows = self.data[at]
        return rows if self.parents is None else replace(rows, group=self.parents.take(rows.group))

    @property
    def grid(self) -> tuple[float, ...] | None:
        return self.data.grid

    @property
    def on_disk(self) -> bool:
        return isinstance(self.data.score, DiskArray)

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        def run(at: slice) -> list[Result]:
            return [work(batch) for _, batch in _by_precision(self[at])]

        return (result for found in in_threads(run, slices(len(self), CHUNK_ROWS)) for result in found)

    def each(self, work: Callable[[Batch], Array], dtype: type) -> Array:
        """One value for each row, in the rows' order and in memory."""
        values: Array = np.empty(len(self), dtype)

        def fill(at: slice) -> None:
            for picked, batch in _by_precision(self[at]):
                values[at][picked] = work(batch)

        for_slices(fill, len(self), CHUNK_ROWS)
        return values

    def size(self) -> int:
        return len(self.known)

    def sizes(self) -> Array:
        """How many rows each group has."""
        return sum(
            self.map(lambda rows: np.bincount(rows.group, minlength=self.size())), np.zeros(self.size(), int)
        )

    def keys(self) -> pl.DataFrame:
        return self.known.keys

    def groups(self) -> Groups:
        return self.known

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return DataError(f"The result would have {what}. {remedy}Group by fewer or coarser columns.")

    def view(self, names: Sequence[str]) -> "Rows":
        """The same arrays, grouped by only these keys. It can be counted and copied, but not sorted."""
        groups, parents = self.known.merged(names)
        return replace(self, known=groups, in_order=False, parents=parents)

    def without(self, extras: Collection[str]) -> "Rows":
        """The same arrays, less these extras."""
        kept = {name: values for name, values in self.data.extras.items() if name not in extras}
        return replace(self, data=replace(self.data, extras=kept))

    def blank(self, like: Batch | None = None) -> Batch:
        """Arrays as long as these, to be filled."""
        arrays = (self.data if like is None else like).arrays()
        return self.data.with_arrays(
            {name: new_array(len(self), own.dtype, on_disk=self.on_disk) for name, own in arrays.items()}
        )

    def copy(self, change: Callable[[Batch], Batch] = lambda batch: batch) -> "Rows":
        """Rows with arrays of their own."""
        data = self.blank(change(self[:0]))
        for_slices(lambda at: data.put(at, change(self[at])), len(self), CHUNK_ROWS)
        return replace(self, data=data, parents=None)

    def only(self, kept: Array) -> "Rows":
        """The rows of the groups that this mask keeps. On disk, only groups with no rows can go."""
        numbers = np.cumsum(kept, dtype=np.int32) - 1
        if self.on_disk:
            assert not self.sizes()[~kept].any()
            rows = self.copy(lambda batch: replace(batch, group=numbers[batch.group]))
        else:
            data = self.data[kept[self.data.group]]
            rows = replace(self, data=replace(data, group=numbers[data.group]))
        return replace(rows, known=self.known.only(kept))

    def score_sizes(self) -> Array:
        """For each group, the bytes of its scores' type. Where that is mixed, it counts as Float64."""
        if PRECISION not in self.data.extras:
            return np.full(self.size(), self.data.score.itemsize)
        sizes = np.zeros(self.size(), np.uint8)
        for at in slices(len(self), CHUNK_ROWS):
            np.bitwise_or.at(sizes, self.data.group[at], self.data.extras[PRECISION][at])
        return np.where(np.isin(sizes, (2, 4)), sizes, 8)

    def comparable(self, rule: Rule) -> "Rows":
        """Where a group mixes types, each narrow score moved to the Float64 at which its comparison flips."""
        if PRECISION not in self.data.extras:
            return self
        is_wide, outward = self.score_sizes() == 8, -np.inf if rule == "gt" else np.inf

        def widened(rows: Batch) -> Batch:
            own, score, wanted = rows.extras[PRECISION], rows.score.copy(), is_wide[rows.group]
            for size in (2, 4):
                moved = np.flatnonzero((own == size) & wanted & np.isfinite(score))
                narrow = score[moved].astype(f"f{size}")
                with np.errstate(over="ignore"):
                    middle = (score[moved] + np.nextafter(narrow, narrow.dtype.type(outward))) / 2
                is_inside = in_precision(middle, narrow.dtype) == narrow
                score[moved] = np.where(is_inside, middle, np.nextafter(middle, -outward))
            return replace(rows, score=score).with_extras(**{PRECISION: np.where(wanted, np.uint8(8), own)})

        return replace(self.copy(widened), in_order=False)


def _by_precision(rows: Batch) -> Iterator[tuple[slice | Array, Batch]]:
    """The rows of each type of score, with their positions."""
    if PRECISION not in rows.extras:
        yield slice(None), rows
        return
    for size in np.unique(rows.extras[PRECISION]):
        batch = rows[picked := np.flatnonzero(rows.extras[PRECISION] == size)]
        yield picked, replace(batch, score=batch.score.astype(f"f{size}"))
