"""Group and score as one integer. Sorting plain integers is many times faster than sorting rows."""

import timeit
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from cutline.engine.codes import scramble
from cutline.engine.parallel import in_threads
from cutline.metrics.record import Array
from cutline.policies.grids import ordered_bits

_WORTH_TIMING = 1 << 18


@dataclass(frozen=True)
class KeyLayout:
    """From the top of a UInt64: the group, as much of the score as fits, and room for the row's position."""

    group_bits: int
    row_bits: int

    @classmethod
    def of(cls, groups: int, rows: int) -> "KeyLayout":
        return cls(max(groups - 1, 1).bit_length(), max(rows - 1, 0).bit_length())

    @property
    def positions(self) -> np.uint64:
        """The mask of the position's bits."""
        return np.uint64((1 << self.row_bits) - 1)

    def is_exact(self, score: Array) -> bool:
        """Whether scores of this type fit whole."""
        return self.group_bits + 8 * score.itemsize + self.row_bits <= 64

    def keys(self, group: Array, score: Array) -> Array:
        """With 0 for the position."""
        key = ordered_bits(score).astype(np.uint64, copy=False)
        if (shift := 64 - self.group_bits - 8 * score.itemsize) > 0:
            key <<= np.uint64(shift)
        else:
            key >>= np.uint64(-shift)
        if self.row_bits and not self.is_exact(score):
            key &= ~self.positions
        top = group.astype(np.uint64)
        top <<= np.uint64(64 - self.group_bits)
        key |= top
        return key


@cache
def numpy_sorts_faster() -> bool:
    """It usually does, by a quarter. But on some processors, such as AMD's Zen 4, it is four times slower."""
    keys = scramble(np.arange(1 << 15))
    ways = (lambda: np.sort(keys)), (lambda: pl.Series(keys).sort(multithreaded=False))
    by_numpy, by_polars = (min(timeit.repeat(way, number=1, repeat=3)) for way in ways)
    return by_numpy < by_polars


def sort_keys(keys: Array, threads: int = 1) -> None:
    """In place. For several threads, numpy splits the keys around medians until each has a piece."""
    if len(keys) < _WORTH_TIMING:
        keys.sort()
    elif not numpy_sorts_faster():
        keys[:] = pl.Series(keys).sort(multithreaded=threads > 1).to_numpy()
    elif threads == 1:
        keys.sort()
    else:
        keys.partition(middle := len(keys) // 2)
        list(in_threads(lambda half: sort_keys(half, (threads + 1) // 2), (keys[:middle], keys[middle:])))


def bisect_each(values: Array, wanted: Array, low: Array, high: Array, *, above: bool = False) -> Array:
    """For each wanted value, the first place in `values[low:high]` that is at least it, or `above` it."""
    low, high = low.copy(), high.copy()
    open_ = np.flatnonzero(low < high)
    while len(open_):
        middle = (low[open_] + high[open_]) // 2
        is_past = values[middle] > wanted[open_] if above else values[middle] >= wanted[open_]
        high[open_[is_past]], low[open_[~is_past]] = middle[is_past], middle[~is_past] + 1
        open_ = open_[low[open_] < high[open_]]
    return low
