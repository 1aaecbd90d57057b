"""A hash table that numbers rows, a chunk at a time. Polars and pyarrow keep none between calls."""

import threading
from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.metrics.record import Array

_FREE = -1
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Numbering:
    """Gives distinct rows the numbers 0, 1, 2, … as they come. Threads may share it.

    A row's number lies in the slot that its hash names, or in the first after that which was free. Rows are
    compared by their values, so two with one hash stay apart.
    """

    def __init__(self, columns: Sequence[pl.Series]) -> None:
        """The columns are empty, and give the types."""
        self.columns = list(columns)  # The rows so far, in the order of their numbers.
        self._hashes = np.zeros(1, np.uint64)  # Theirs, and one more for `_FREE` to index.
        self._slots = np.full(1 << 10, _FREE, np.int32)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.columns[0])

    def of(self, columns: Sequence[pl.Series]) -> Array:
        """The number of each row, as Int32."""
        hashes = _hashes(columns)
        numbers = self._find(columns, hashes)
        if len(rows := np.flatnonzero(numbers == _FREE)):
            columns, hashes = [values[rows] for values in columns], hashes[rows]
            with self._lock:
                found = self._find(columns, hashes)  # Another thread may have added some.
                while len(new := np.flatnonzero(found == _FREE)):
                    firsts = new[pl.Series(hashes[new]).arg_unique().to_numpy()]
                    self._add([values[firsts] for values in columns], hashes[firsts])
                    found[new] = self._find([values[new] for values in columns], hashes[new])
            numbers[rows] = found
        return numbers

    def _find(self, columns: Sequence[pl.Series], hashes: Array) -> Array:
        # The slots are taken first, since another thread fills them last.
        slots = self._slots
        at = _places(hashes, slots)
        numbers = found = self._probe(slots, at, hashes)
        rows = np.arange(len(at))
        while (is_taken := found != _FREE).any():
            others = pl.Series(np.maximum(found, 0).view(np.uint32))
            pairs = zip(self.columns, columns, strict=True)
            differs = [known[others].ne_missing(values).to_numpy() for known, values in pairs]
            if not len(left := np.flatnonzero(np.logical_or.reduce(differs) & is_taken)):
                break
            rows, at, columns = rows[left], at[left] + 1, [values[left] for values in columns]
            numbers[rows] = found = self._probe(slots, at, hashes[rows])
        return numbers

    def _probe(self, slots: Array, at: Array, hashes: Array) -> Array:
        """Move each place on to the first slot that is free or has its hash. Gives what those slots hold."""
        numbers = slots.take(at, mode="wrap")
        rows = np.flatnonzero((self._hashes.take(numbers, mode="wrap") != hashes) & (numbers != _FREE))
        while len(rows):
            at[rows] += 1
            numbers[rows] = found = slots.take(at[rows], mode="wrap")
            rows = rows[(self._hashes.take(found, mode="wrap") != hashes[rows]) & (found != _FREE)]
        return numbers

    def _add(self, new: Sequence[pl.Series], hashes: Array) -> None:
        first, slots = len(self), self._slots
        # Through Arrow, since gathered text still holds on to all the text of its chunk.
        pairs = zip(self.columns, (pl.Series(values.to_arrow()) for values in new), strict=True)
        self.columns = [pl.concat(pair, rechunk=True) for pair in pairs]
        self._hashes = np.concatenate([self._hashes[:-1], hashes, self._hashes[-1:]])
        if 2 * len(self) > len(slots):
            first, slots = 0, np.full(1 << (3 * len(self)).bit_length(), _FREE, np.int32)
        at, numbers = _places(self._hashes[first:-1], slots), np.arange(first, len(self), dtype=np.int32)
        while len(at):
            free = np.flatnonzero(slots[at] == _FREE)
            slots[at[free]] = numbers[free]  # Of several that want one slot, one gets it.
            left = np.flatnonzero(slots[at] != numbers)
            at, numbers = (at[left] + 1) % len(slots), numbers[left]
        self._slots = slots


def _hashes(columns: Sequence[pl.Series]) -> Array:
    mixed = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        mixed ^= (mixed >> np.uint64(32)) ^ values.hash().to_numpy()
        mixed *= _ODD
    return mixed


def _places(hashes: Array, slots: Array) -> Array:
    """The top bits, as many as number the slots."""
    return (hashes >> np.uint64(65 - len(slots).bit_length())).view(np.int64)
