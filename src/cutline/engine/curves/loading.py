"""Reading a job's rows into arrays: in memory while they fit, and otherwise on disk."""

from collections.abc import Callable, Collection
from itertools import accumulate

import numpy as np
import pyarrow as pa

from cutline.engine.batches import Batch
from cutline.engine.curves.disk import DiskArray, new_array
from cutline.engine.curves.rows import PRECISION, Rows
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.memory import check_room, room_for
from cutline.engine.parallel import for_slices, slices
from cutline.engine.reading.scan import HashColumn, Scan
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS
from cutline.spec.job import Job

_ENDLESS = 1 << 62  # A file grows as it is written.


def load(job: Job, extras: Collection[HashColumn] = (), peak: Callable[[Batch], float] | None = None) -> Rows:
    """Read the rows. `peak` is for work that needs them in memory: its bytes for each of a batch's rows."""
    if job.cluster is not None:
        job.observer.warn(
            "This needs every score in one place, so the rows are read here and not on the cluster. "
            "Stored counts give bounded results."
        )
    scan, room = Scan(job, extras), room_for(job)
    expected = (scan.expected_rows() or 0) * len(job.binding.scores)
    arrays: dict[str, Array] = {}
    precisions: list[tuple[int, int]] = []
    used, on_disk = 0, False
    for batch in scan.map(lambda batch: batch):
        end = used + len(batch)
        each = (peak or bytes_to_sort)(batch) + batch.bytes_per_row * job.totals
        if not on_disk and (needed := max(end, expected) * each) > room:
            if peak is not None:
                what = f"Tests between models and the report hold the rows. {max(end, expected):,} of them"
                check_room(job, needed, what, "Or take fewer with --where.", room)
            on_disk = True
        for name, values in batch.arrays().items():
            held = arrays.get(name, values[:0])
            if len(held) < end or held.itemsize < values.itemsize or on_disk != isinstance(held, DiskArray):
                size = len(held) if len(held) >= end else expected if expected >= end else 2 * end
                dtype = np.result_type(held.dtype, values.dtype)
                arrays[name] = new_array(_ENDLESS if on_disk else size, dtype, on_disk=on_disk)
                for at in slices(used, CHUNK_ROWS):
                    arrays[name][at] = held[at]
            arrays[name][used:end] = values
        precisions.append((batch.score.itemsize, len(batch)))
        used = end
    sizes, lengths = zip(*precisions, strict=True)
    if len(set(sizes)) > 1:
        arrays[PRECISION] = new_array(used, np.uint8, on_disk=on_disk)
        for size, length, end in zip(sizes, lengths, accumulate(lengths), strict=True):
            arrays[PRECISION][end - length : end] = np.full(length, size, np.uint8)
    data = batch.with_arrays({name: _first(values, used) for name, values in arrays.items()})
    pa.default_memory_pool().release_unused()  # The reader's buffers make room for the sort.
    groups = scan.groups()
    ordered, numbers = groups.merged(groups.names)

    def renumber(at: slice) -> None:
        data.group[at] = numbers.take(data.group[at], mode="wrap")

    if (numbers != np.arange(len(numbers))).any():
        for_slices(renumber, used, CHUNK_ROWS)
    return Rows(data, ordered, room=room - (0 if on_disk else used * data.bytes_per_row))


def _first(values: Array, length: int) -> Array:
    if isinstance(values, DiskArray):
        values.length = length
        return values
    return values[:length]
