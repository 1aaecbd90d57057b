"""Which bin between thresholds a score falls in, exactly as a direct comparison would have it."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import polars as pl

from cutline.counting.batches import Batch, Feed
from cutline.counting.grids import Array, in_precision, ordered_bits
from cutline.inputs.binding import Rule

FLAGS = {"gt": np.greater, "ge": np.greater_equal}

_SHIFT = 12  # Keeps eleven bits of a Float32's fraction, so that cells near 1 are 1/4096 wide.
_CROWDED = -(1 << 30)  # Marks a cell with several thresholds. One with the threshold k alone is marked ~k.
_WORTH_A_TABLE = 20_000


class Bins(Protocol):
    """A row's bin is the number of thresholds at which it is flagged."""

    size: int  # The number of thresholds.

    def of(self, batch: Batch, feed: Feed) -> Array:
        """A new array with each row's bin."""

    def thresholds(self, keys: pl.DataFrame) -> Array:
        """The thresholds of these groups, in a shape that broadcasts to groups × thresholds."""


class GridBins:
    """The same rising thresholds for every group."""

    def __init__(self, grid: tuple[float, ...], rule: Rule) -> None:
        self.grid, self.rule, self.size = grid, rule, len(grid)
        self._lookups: dict[np.dtype[Any], _Lookup] = {}

    def of(self, batch: Batch, feed: Feed) -> Array:
        return self.place(batch.score)

    def place(self, score: Array) -> Array:
        """A new array with each score's bin."""
        if self.size == 0:
            return np.zeros(len(score), np.int32)
        if self.size == 1:
            return FLAGS[self.rule](score, in_precision(self.grid, score.dtype)[0]).astype(np.int32)
        if score.dtype not in self._lookups:
            edges = in_precision(self.grid, score.dtype)
            if len(score) < _WORTH_A_TABLE:
                return _search(edges, score, self.rule)
            self._lookups[score.dtype] = _Lookup(edges, self.rule)
        return self._lookups[score.dtype].place(score)

    def thresholds(self, keys: pl.DataFrame) -> Array:
        return np.array(self.grid)[np.newaxis]


class DefaultBins(GridBins):
    """The one threshold that applies where nobody gave one."""


class GroupBins:
    """One threshold for each group, looked up from its keys as groups appear."""

    size = 1

    def __init__(self, lookup: Callable[[pl.DataFrame], Array], rule: Rule) -> None:
        self._lookup, self._rule = lookup, rule
        self._known: tuple[Feed | None, Array] = (None, np.empty(0))

    def of(self, batch: Batch, feed: Feed) -> Array:
        known = self._known  # Taken once, since other threads may replace it.
        if known[0] is not feed or len(known[1]) < feed.size():
            known = self._known = feed, self._lookup(feed.keys())
        thresholds = in_precision(known[1], batch.score.dtype)
        return FLAGS[self._rule](batch.score, thresholds[batch.group]).astype(np.int32)

    def thresholds(self, keys: pl.DataFrame) -> Array:
        return self._lookup(keys)[:, np.newaxis]


def _search(edges: Array, score: Array, rule: Rule) -> Array:
    return np.searchsorted(edges, score, side="left" if rule == "gt" else "right")


class _Lookup:
    """A binary search mispredicts at every step. This takes one table lookup for nearly every score.

    The top bits of a score, as a Float32, name a narrow cell of the number line. A cell with no threshold
    in it has one bin. For the others the table holds a negative mark, and a comparison settles it.
    """

    def __init__(self, edges: Array, rule: Rule) -> None:
        self._edges, self._rule = edges, rule
        with np.errstate(over="ignore"):
            narrow = edges.astype(np.float32)
            # One step to each side, for both zeros and for Float64 scores that round past a threshold.
            ends = [np.nextafter(narrow, np.float32(end)) for end in (-np.inf, np.inf)]
        low, high = ((ordered_bits(end) >> _SHIFT).astype(np.intp) for end in ends)
        cells = 1 << (32 - _SHIFT)
        table = np.repeat(
            np.arange(len(edges) + 1, dtype=np.int32), np.diff(high + 1, prepend=0, append=cells)
        )
        near = np.unique([low, high])
        first, last = np.searchsorted(high, near), np.searchsorted(low, near, side="right")
        table[near] = np.where(last - first == 1, ~first, _CROWDED)
        # From the order of the number line to the order of the raw bits, in which the sign comes first.
        self._table = np.concatenate([table[cells // 2 :], table[: cells // 2][::-1]])

    def place(self, score: Array) -> Array:
        with np.errstate(over="ignore"):
            bits = score.astype(np.float32, copy=False).view(np.uint32)
        bins: Array = self._table.take(bits >> _SHIFT, mode="wrap")
        rows = np.flatnonzero(bins < 0)
        marks, near = bins[rows], score[rows]
        found = ~marks + FLAGS[self._rule](near, self._edges.take(~marks, mode="clip"))
        crowded = np.flatnonzero(marks == _CROWDED)
        found[crowded] = _search(self._edges, near[crowded], self._rule)
        bins[rows] = found
        return bins
