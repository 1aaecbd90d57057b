"""Where rows fall among their group's sorted scores, by a table and a comparison or two, with no sort."""

import numpy as np

from cutline.engine.curves.keys import bisect_each
from cutline.metrics.record import Array
from cutline.policies.grids import ordered_bits

_CELLS_PER_SCORE = 4
_STEPS = 3  # From a cell's first score to its next ones, before a binary search takes over.
_HALF = 16  # Of a Float32's bits.


class ScoreLookup:
    """Each group's scores rise and end in ∞.

    A score's cell goes by its rough rank among the scores of all groups. So cells are about equally full,
    whether the scores are probabilities, logits or counts.
    """

    def __init__(self, group: Array, score: Array) -> None:
        self._score = score
        self._in_stretch = np.bincount(_bits(score) >> _HALF, minlength=1 << _HALF).astype(np.float64)
        self._before_stretch = (np.cumsum(self._in_stretch) - self._in_stretch) * (1 << _HALF)
        cells = _CELLS_PER_SCORE * np.bincount(group)
        self._scale, self._first_cell = cells / (len(score) << _HALF), np.cumsum(cells + 2.0) - (cells + 2)
        # For each cell, the first score in it or after it.
        gaps = np.diff(self._cells(group, score), prepend=-1, append=(cells + 2).sum())
        self._first = np.repeat(np.arange(len(score) + 1, dtype=np.int32), gaps)

    def _cells(self, group: Array, score: Array) -> Array:
        """Within a group, a higher score never has a lower cell. A stretch is one value of the top bits."""
        bits, group = _bits(score), group.astype(np.intp)
        stretch = (bits >> _HALF).astype(np.intp)
        rank: Array = self._in_stretch.take(stretch, mode="wrap")
        rank *= bits.astype(np.uint16)
        rank += self._before_stretch.take(stretch, mode="wrap")
        rank *= self._scale.take(group, mode="wrap")
        rank += self._first_cell.take(group, mode="wrap")
        return rank.astype(np.intp)

    def places(self, group: Array, score: Array) -> Array:
        """Twice the position of the first score that is at least the row's, plus 1 if the two are equal."""
        cell = self._cells(group, score)
        at: Array = self._first.take(cell, mode="wrap").astype(np.intp)
        near = self._score.take(at, mode="wrap")
        rows = np.flatnonzero(near < score)
        for step in range(_STEPS + 1):
            own, further = score.take(rows), at.take(rows) + 1
            if step == _STEPS:
                further = bisect_each(self._score, own, further, self._first[cell[rows] + 1].astype(np.intp))
            at[rows], near[rows] = further, (found := self._score.take(further))
            rows = rows.compress(found < own)
        at += at
        at += near == score
        return at


def _bits(score: Array) -> Array:
    with np.errstate(over="ignore"):
        return ordered_bits(score.astype(np.float32, copy=False))
