"""Rows held in memory as arrays, for the measures that need every score in order."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pyarrow as pa

from cutline.counting.batches import Batch, Result
from cutline.counting.grids import Array
from cutline.counting.groups import FACTS, Groups
from cutline.counting.job import Job
from cutline.counting.parallel import for_slices, in_threads
from cutline.counting.scan import Extra, Scan
from cutline.errors import DataError
from cutline.inputs.parts import CHUNK_ROWS

# An extra that exists only when scores of several types were read: the bytes of each row's own type.
PRECISION = "precision"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass
class Rows:
    """A feed in memory. Its groups are numbered in sorted order."""

    data: Batch
    known: Groups
    in_order: bool = False  # Whether the rows are sorted by group, then by score.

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
            if PRECISION not in self.data.extras:
                yield rows, self.data[rows]
                continue
            sizes = self.data.extras[PRECISION][rows]
            for size in np.unique(sizes):
                batch = self.data[picked := first + np.flatnonzero(sizes == size)]
                yield picked, replace(batch, score=batch.score.astype(f"f{size}"))

    def size(self) -> int:
        return len(self.known)

    def keys(self) -> pl.DataFrame:
        return self.known.frame.drop(FACTS)

    def groups(self) -> Groups:
        return self.known

    def too_many(self, what: str, remedy: str = "") -> DataError:
        return DataError(f"The result would have {what}. {remedy}Group by fewer or coarser columns.")

    def rolled(self, names: Sequence[str]) -> "Rows":
        """The rows grouped by only these keys. They take over the arrays: use the old ones no further."""
        groups, parents = self.known.merged(names)
        group = self.data.group
        for_slices(lambda at: np.take(parents, group[at], out=group[at]), len(group), CHUNK_ROWS)
        return Rows(self.data, groups)

    def copy(self) -> "Rows":
        return replace(self, data=_rebuilt(self.data, {n: v.copy() for n, v in arrays_of(self.data).items()}))


def load(job: Job, extras: Collection[Extra] = (), *, copies: int = 1) -> Rows:
    """Read a job's rows into memory, or refuse if so many copies of them would not fit."""
    copies += job.totals
    if job.cluster is not None:
        job.observer.warn(
            "Exact curves need every score in one place, so these rows are read here and not on "
            "the cluster. Stored counts give bounded ones."
        )
    scan, room = Scan(job, extras), available_memory()
    expected = (scan.expected_rows() or 0) * len(job.binding.scores)
    arrays: dict[str, Array] = {}
    precisions: list[tuple[int, int]] = []
    used = 0
    for batch in scan.map(lambda batch: batch):
        end = used + len(batch)
        _check_room(max(end, expected), bytes_per_row(batch) * copies, room)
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
    return Rows(_rebuilt(batch, arrays), groups).rolled(groups.names)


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


def available_memory() -> int:
    """Bytes that this process can still take, within its container's limit if it has one."""
    free = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdecimal() else free


def _check_room(rows: int, each: int, room: int) -> None:
    if rows * each > 0.9 * room:
        raise DataError(
            f"Exact results hold every score in memory: at least {rows:,} rows at {each} bytes each need "
            f"{rows * each / 1e9:.2f} GB, and {room / 1e9:.2f} GB are free. Take one model at a time with "
            "--where, or work from `cutline count`, which needs no such memory."
        )
