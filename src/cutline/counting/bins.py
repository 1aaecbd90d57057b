"""Which bin between thresholds a score falls in, exactly as a direct comparison would have it."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import polars as pl

from cutline.counting.batches import Batch, Feed
from cutline.counting.grids import Array, in_precision
from cutline.inputs.predictions import Rule

FLAGS = {"gt": np.greater, "ge": np.greater_equal}

_SHIFT = 14  # Keeps nine bits of a Float32's fraction, enough to tell 0.998 from 0.999.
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
            return np.zeros(len(score), np.intp)
        if self.size == 1:
            return FLAGS[self.rule](score, in_precision(self.grid, score.dtype)[0]).astype(np.intp)
        if score.dtype not in self._lookups:
            edges = in_precision(self.grid, score.dtype)
            if len(score) < _WORTH_A_TABLE:
                return _search(edges, score, self.rule)
            self._lookups[score.dtype] = _Lookup(edges, self.rule)
        return self._lookups[score.dtype].place(score)

    def thresholds(self, keys: pl.DataFrame) -> Array:
        return np.array(self.grid)[np.newaxis]


class GroupBins:
    """One threshold for each group, looked up from its keys as groups appear."""

    size = 1

    def __init__(self, lookup: Callable[[pl.DataFrame], Array], rule: Rule) -> None:
        self._lookup, self._rule = lookup, rule
        self._known: tuple[Feed | None, Array] = (None, np.empty(0))
        self._lock = threading.Lock()

    def of(self, batch: Batch, feed: Feed) -> Array:
        with self._lock:
            if self._known[0] is not feed or len(self._known[1]) < feed.size():
                self._known = feed, self._lookup(feed.keys())
            thresholds = in_precision(self._known[1], batch.score.dtype)
        return FLAGS[self._rule](batch.score, thresholds[batch.group]).astype(np.intp)

    def thresholds(self, keys: pl.DataFrame) -> Array:
        return self._lookup(keys)[:, np.newaxis]


def _search(edges: Array, score: Array, rule: Rule) -> Array:
    return np.searchsorted(edges, score, side="left" if rule == "gt" else "right")


class _Lookup:
    """A binary search mispredicts at every step. This takes a table lookup and one comparison instead.

    The top bits of a score, as a Float32, name a narrow cell of the number line. Most cells hold at most one
    threshold, so the table gives the bin at the cell's low end, and the comparison settles the rest.
    """

    def __init__(self, edges: Array, rule: Rule) -> None:
        self._edges, self._rule = edges, rule
        first = np.arange(1 << (32 - _SHIFT), dtype=np.uint32) << _SHIFT
        ends = first.view(np.float32), (first | ((1 << _SHIFT) - 1)).view(np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            # One step wider on each side, for Float64 scores that round into the cell.
            low = np.nextafter(np.fmin(*ends), np.float32(-np.inf)).astype(np.float64)
            high = np.nextafter(np.fmax(*ends), np.float32(np.inf)).astype(np.float64)
        wide = edges.astype(np.float64)
        lowest = _search(wide, low, rule)
        crowded = (_search(wide, high, rule) - lowest > 1) | ~np.isfinite(low) | ~np.isfinite(high)
        self._crowded = len(edges) + 1
        self._table = np.where(crowded, self._crowded, lowest)
        self._next_edge = np.append(edges, np.full(2, np.nan, edges.dtype))

    def place(self, score: Array) -> Array:
        with np.errstate(over="ignore"):
            bits = score.astype(np.float32, copy=False).view(np.uint32)
        bins: Array = self._table.take((bits >> _SHIFT).astype(np.intp), mode="wrap")
        bins += FLAGS[self._rule](score, self._next_edge.take(bins, mode="wrap"))
        if bins.max() == self._crowded:
            rows = np.flatnonzero(bins == self._crowded)
            bins[rows] = _search(self._edges, score[rows], self._rule)
        return bins
