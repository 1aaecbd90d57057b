"""Rows held in memory as arrays, for the measures that need every score in order."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.engine.batches import Batch
from cutline.engine.groups import Groups
from cutline.engine.memory import check_room
from cutline.engine.parallel import Result, for_slices, in_threads
from cutline.engine.reading.scan import HashColumn, Scan
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS
from cutline.spec.job import Job
from cutline.thresholds.grids import Rule, in_precision

# An extra that exists only when scores of several types were read: the bytes of each row's own type.
PRECISION = "precision"


@dataclass
class Rows:
    """Rows in memory. Their groups are numbered in sorted order."""

    data: Batch
    known: Groups
    in_order: bool = False  # Whether the rows are sorted by group, then by score.
    parents: Array | None = None  # In a view by fewer keys, the view's group for each of the data's own.

    @property
    def grid(self) -> tuple[float, ...] | None:
        return self.data.grid

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        return in_threads(work, (batch for _, batch in self._batches()))

    def each(self, work: Callable[[Batch], Array], dtype: type) -> Array:
        """One value for each row, in the rows' order."""
        values: Array = np.empty(len(self.data), dtype)
        for rows, found in in_threads(lambda item: (item[0], work(item[1])), self._batches()):
            values[rows] = found
        return values

    def _batches(self) -> Iterator[tuple[slice | Array, Batch]]:
        for first in range(0, len(self.data), CHUNK_ROWS):
            rows = slice(first, first + CHUNK_ROWS)
            whole = self.data[rows]
            if self.parents is not None:
                whole = replace(whole, group=self.parents.take(whole.group))
            if PRECISION not in whole.extras:
                yield rows, whole
                continue
            for size in np.unique(whole.extras[PRECISION]):
                batch = whole[picked := np.flatnonzero(whole.extras[PRECISION] == size)]
                yield first + picked, replace(batch, score=batch.score.astype(f"f{size}"))

    def size(self) -> int:
        return len(self.known)

    def keys(self) -> pl.DataFrame:
        return self.known.keys

    def groups(self) -> Groups:
        return self.known

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return DataError(f"The result would have {what}. {remedy}Group by fewer or coarser columns.")

    def view(self, names: Sequence[str]) -> "Rows":
        """The same arrays, grouped by only these keys. It can be counted and copied, but not sorted."""
        groups, parents = self.known.merged(names)
        return Rows(self.data, groups, parents=parents)

    def copy(self, without: Collection[str] = ()) -> "Rows":
        """Rows with arrays of their own, less these extras."""
        arrays = {name: values for name, values in arrays_of(self.data).items() if name not in without}
        group = arrays.pop("group")
        arrays = {name: values.copy() for name, values in arrays.items()}
        arrays["group"] = group.copy() if self.parents is None else self.parents[group]
        return Rows(_rebuilt(self.data, arrays), self.known, self.in_order)

    def only(self, kept: Array) -> "Rows":
        """The rows of the groups that this mask keeps."""
        data = self.data[np.flatnonzero(kept[self.data.group])]
        data = replace(data, group=(np.cumsum(kept, dtype=np.int32) - 1)[data.group])
        return Rows(data, replace(self.known, frame=self.known.frame.filter(kept)), self.in_order)

    def score_sizes(self) -> Array:
        """For each group, the bytes of its scores' type. Where that is mixed, it counts as Float64."""
        data, sizes = self.data, np.full(self.size(), self.data.score.itemsize)
        if (own := data.extras.get(PRECISION)) is not None:
            sizes[:] = 2
            np.maximum.at(sizes, data.group, own)
            sizes[data.group[own < sizes[data.group]]] = 8
        return sizes

    def comparable(self, rule: Rule) -> "Rows":
        """Where a group mixes types, each narrow score moved to the Float64 at which its comparison flips."""
        if PRECISION not in self.data.extras:
            return self
        data, sizes = self.copy().data, self.score_sizes()
        own, score, outward = (
            data.extras[PRECISION],
            data.score.astype(np.float64),
            -np.inf if rule == "gt" else np.inf,
        )
        for size in (2, 4):
            moved = np.flatnonzero((own == size) & (sizes[data.group] == 8) & np.isfinite(score))
            narrow = score[moved].astype(f"f{size}")
            with np.errstate(over="ignore"):
                middle = (score[moved] + np.nextafter(narrow, narrow.dtype.type(outward))) / 2
            is_inside = in_precision(middle, narrow.dtype) == narrow
            score[moved] = np.where(is_inside, middle, np.nextafter(middle, -outward))
        own[sizes[data.group] == 8] = 8
        return Rows(replace(data, score=score), self.known)


def load(job: Job, extras: Collection[HashColumn] = (), *, copies: int = 1) -> Rows:
    """Read a job's rows into memory, or refuse if so many copies of them would not fit."""
    if job.cluster is not None:
        job.observer.warn(
            "Exact curves need every score in one place, so these rows are read here and not on "
            "the cluster. Stored counts give bounded ones."
        )
    scan = Scan(job, extras)
    expected = (scan.expected_rows() or 0) * len(job.binding.scores)
    arrays: dict[str, Array] = {}
    precisions: list[tuple[int, int]] = []
    used = 0
    for batch in scan.map(lambda batch: batch):
        end = used + len(batch)
        if not used or end > expected:
            needed = max(end, expected) * bytes_per_row(batch) * copies
            check_room(job, needed, "Holding every score", "Take one model at a time with --where.")
        for name, values in arrays_of(batch).items():
            held = arrays.get(name, values[:0])
            if len(held) < end or held.itemsize < values.itemsize:
                size = len(held) if len(held) >= end else expected if expected >= end else 2 * end
                arrays[name] = np.empty(size, np.result_type(held, values))
                arrays[name][:used] = held[:used]
            arrays[name][used:end] = values
        precisions.append((batch.score.itemsize, len(batch)))
        used = end
    arrays = {name: values[:used] for name, values in arrays.items()}
    sizes, lengths = zip(*precisions, strict=True)
    if len(set(sizes)) > 1:
        arrays[PRECISION] = np.repeat(np.array(sizes, np.uint8), lengths)
    pa.default_memory_pool().release_unused()  # The reader's buffers make room for the sort.
    groups = scan.groups()
    ordered, numbers = groups.merged(groups.names)
    group = arrays["group"]
    for_slices(lambda at: np.take(numbers, group[at], out=group[at]), len(group), CHUNK_ROWS)
    return Rows(_rebuilt(batch, arrays), ordered)


def arrays_of(batch: Batch) -> dict[str, Array]:
    weight = {} if batch.weight is None else {"weight": batch.weight}
    return {"group": batch.group, "positive": batch.positive, "score": batch.score, **weight, **batch.extras}


def _rebuilt(like: Batch, arrays: dict[str, Array]) -> Batch:
    fields = {name: arrays.pop(name, None) for name in ("group", "positive", "score", "weight")}
    return replace(like, **fields, extras=arrays)  # type: ignore[arg-type]


def fits_one_word(batch: Batch) -> bool:
    """Whether a whole row can be packed into the 64 bits by which it is sorted."""
    return batch.score.itemsize <= 4 and batch.weight is None and not batch.extras


def bytes_per_row(batch: Batch) -> int:
    """At the peak: the arrays, the sort key, and one more column while the arrays are put in order."""
    return sum(values.itemsize for values in arrays_of(batch).values()) + (8 if fits_one_word(batch) else 16)
