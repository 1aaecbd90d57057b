"""Reading a job's rows into arrays: in memory while they fit, and otherwise on disk."""

from collections.abc import Callable, Collection
from itertools import accumulate
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from cutline.engine.batches import Batch
from cutline.engine.curves.disk import DiskArray, new_array
from cutline.engine.curves.rows import PRECISION, Rows
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.groups import Groups
from cutline.engine.memory import check_room, room_for
from cutline.engine.parallel import for_slices, slices
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.scan import Extra, Scan
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import CHUNK_ROWS

Peak: TypeAlias = Callable[[Batch], float]
_ENDLESS = 1 << 62  # A file grows as it is written.


def load(
    predictions: BoundPredictions, policy: Policy, extras: Collection[Extra] = (), peak: Peak | None = None
) -> list[Rows]:
    """Read the rows. `peak` is for work that needs them in memory: its bytes for each of a batch's rows.

    Where each class is set against the rest and `CASES` are asked for, those come second.
    """
    if predictions.cluster is not None:
        predictions.observer.warn(
            "This needs every score in one place, so the rows are read here and not on the cluster. "
            "Stored counts give bounded results."
        )
    scan, room = Scan(predictions, extras, policy=policy), room_for(predictions)
    expected = (scan.expected_rows() or 0) * len(predictions.scores)
    classes = len(predictions.classes.known) if predictions.classes and predictions.keys.per_class else 1
    # A case takes about as much memory as four rows of its classes.
    share = 4 / (4 + classes) if classes > 1 and CASES in extras else 0
    own = _Arrays(predictions, expected * (1 if predictions.stored else classes), room * (1 - share), peak)
    cases = _Arrays(predictions, expected, room * share, peak)
    batches = scan.by_keys(cases.add if share else None)
    for batch in batches.map(lambda batch: batch[:]):
        own.add(batch)
    pa.default_memory_pool().release_unused()  # The reader's buffers make room for the sort.
    return [own.rows(batches.groups()), *([cases.rows(scan.groups())] if share else [])]


class _Arrays:
    """Batches, end to end."""

    def __init__(self, predictions: BoundPredictions, expected: int, room: float, peak: Peak | None) -> None:
        self.predictions, self.expected, self.room, self.peak = predictions, expected, room, peak
        self.arrays: dict[str, Array] = {}
        self.precisions: list[tuple[int, int]] = []
        self.used, self.on_disk = 0, False

    def add(self, batch: Batch) -> None:
        arrays, expected, used = self.arrays, self.expected, self.used
        end = used + len(batch)
        each = (self.peak or bytes_to_sort)(batch) + batch.bytes_per_row * self.predictions.keys.totals
        if not self.on_disk and (needed := max(end, expected) * each) > self.room:
            if self.peak is not None:
                what = f"Tests between models and the report hold the rows. {max(end, expected):,} of them"
                check_room(self.predictions, needed, what, "Or take fewer with --where.", self.room)
            self.on_disk = True
        for name, values in batch.arrays().items():
            held = arrays.get(name, values[:0])
            is_misplaced = self.on_disk != isinstance(held, DiskArray)
            if len(held) < end or held.itemsize < values.itemsize or is_misplaced:
                size = len(held) if len(held) >= end else expected if expected >= end else 2 * end
                dtype = np.result_type(held.dtype, values.dtype)
                arrays[name] = new_array(_ENDLESS if self.on_disk else size, dtype, on_disk=self.on_disk)
                for at in slices(used, CHUNK_ROWS):
                    arrays[name][at] = held[at]
            arrays.setdefault(name, held)[used:end] = values
        self.precisions.append((batch.score.itemsize, len(batch)))
        self.used, self.last = end, batch

    def rows(self, groups: Groups) -> Rows:
        arrays, used = self.arrays, self.used
        sizes, lengths = zip(*self.precisions, strict=True)
        if len(set(sizes)) > 1:
            arrays[PRECISION] = new_array(used, np.uint8, on_disk=self.on_disk)
            for size, length, end in zip(sizes, lengths, accumulate(lengths), strict=True):
                arrays[PRECISION][end - length : end] = np.full(length, size, np.uint8)
        data = self.last.with_arrays({name: _first(values, used) for name, values in arrays.items()})
        ordered, numbers = groups.merged(groups.names)

        def renumber(at: slice) -> None:
            data.group[at] = numbers.take(data.group[at], mode="wrap")

        if (numbers != np.arange(len(numbers))).any():
            for_slices(renumber, used, CHUNK_ROWS)
        return Rows(data, ordered, room=self.room - (0 if self.on_disk else used * data.bytes_per_row))


def _first(values: Array, length: int) -> Array:
    if isinstance(values, DiskArray):
        values.length = length
        return values
    return values[:length]
