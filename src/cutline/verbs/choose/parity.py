"""One cut from each group, for the highest total value while the groups' rates stay close together.

Given the lowest rate, all rates lie in a window, and each group simply takes its best cut in there. For a
whole range of lowest rates, the union of their windows gives an upper bound. If the cuts that reach that
bound are close enough, they settle the range; if not, it is split between them (branch and bound).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutline.engine.curves.keys import bisect_each
from cutline.metrics.record import Array
from cutline.verbs.choose.knapsack import Solution

_WORK, _AT_ONCE = 2_000_000, 20_000  # Windows × groups that are looked up: in all, and together.


@dataclass(frozen=True)
class Window:
    """The highest rate may be `factor` times the lowest, plus `width`. The first rate is at least `floor`."""

    factor: float
    width: float
    floor: float = 0

    def top(self, lowest: Array) -> Array:
        return lowest * self.factor + self.width


class _Maxima:
    """Finds the place of the highest value in many ranges at once, by a tree of winners."""

    def __init__(self, values: Array) -> None:
        self._values, self._levels = values, [np.arange(len(values), dtype=np.min_scalar_type(len(values)))]
        while len(below := self._levels[-1]) > 1:
            left, right = values[:-1:2], values[1::2]
            self._levels.append(np.where(right > left, below[1::2], below[:-1:2]))
            values = np.maximum(left, right)

    def _better(self, first: Array, second: Array) -> Array:
        return np.where(self._values[second] > self._values[first], second, first)

    def places(self, first: Array, end: Array) -> Array:
        """No range may be empty."""
        best, first, end = first.copy(), first.copy(), end.copy()
        for level in self._levels:
            odd = np.flatnonzero((first < end) & (first % 2 == 1))
            best[odd] = self._better(best[odd], level[first[odd]])
            first[odd] += 1
            odd = np.flatnonzero((first < end) & (end % 2 == 1))
            best[odd] = self._better(best[odd], level[end[odd] - 1])
            first, end = first // 2, np.where(first < end, end, 0) // 2
        return best


def solve_parity(rates: Sequence[Array], value: Sequence[Array], window: Window) -> Solution | None:
    """Each group's rates are as rates × cuts, in an order of the cuts in which they all rise.

    With no `picks`, the search ran out of room before it found a choice. None if there is no choice.
    """
    offsets = np.cumsum([0, *map(len, value)])
    each, values = np.concatenate(rates, axis=1), np.concatenate(value)
    maxima, groups = _Maxima(values), len(value)
    best, picks = -np.inf, np.zeros(0, np.intp)

    def bounded(low: Array, high: Array) -> tuple[Array, ...]:
        """Those of these ranges of lowest rates that stay open, with their bounds and extreme rates."""
        nonlocal best, picks
        first, end = np.tile(offsets[:-1], len(low)), np.tile(offsets[1:], len(low))
        for own, least, most in zip(each, low.T, window.top(high).T, strict=True):
            first = bisect_each(own, least.repeat(groups), first, end)
            end = bisect_each(own, most.repeat(groups), first, end, above=True)
        filled = (first < end).reshape(-1, groups).all(axis=1)
        places = maxima.places(first[filled.repeat(groups)], end[filled.repeat(groups)]).reshape(-1, groups)
        bound, lowest, highest = (
            values[places].sum(axis=1),
            each[:, places].min(axis=2).T,
            each[:, places].max(axis=2).T,
        )
        settled = (highest <= window.top(lowest)).all(axis=1)
        if (found := np.where(settled, bound, -np.inf)).max(initial=-np.inf) > best:
            best, picks = found.max(), places[np.argmax(found)] - offsets[:-1]
        return tuple(own[~settled] for own in (bound, low[filled], high[filled], lowest, highest))

    start, ones = np.pad([[float(window.floor)]], [(0, 0), (0, len(each) - 1)]), np.ones((1, len(each)))
    bounded(np.vstack([start, ones]), np.vstack([start, ones]))  # Flagging nothing or everything is a start.
    ranges, work, step = bounded(start, ones), 0, 1
    while len(order := np.flatnonzero(ranges[0] > best)) and work < _WORK:
        order = order[np.argsort(-ranges[0][order], kind="stable")]
        _, low, high, lowest, highest = (own[order[:step]] for own in ranges)
        rate = np.arange(len(low)), np.argmax(highest - window.top(lowest), axis=1)
        # At or below this lowest rate the highest cut is out of the window, and above it the lowest cut is.
        middle = (lowest[rate] + (highest[rate] - window.width) / window.factor) / 2
        middle = np.where(window.top(middle) < highest[rate], np.maximum(middle, lowest[rate]), lowest[rate])
        below, above, single = high.copy(), low.copy(), (low + high) / 2
        below[rate], above[rate], single[rate] = middle, np.nextafter(middle, 2), middle
        bounded(single, single)
        halves = bounded(np.vstack([low, above]), np.vstack([below, high]))
        ranges = tuple(
            np.concatenate([own[order[step:]], new]) for own, new in zip(ranges, halves, strict=True)
        )
        work, step = work + 3 * len(low) * groups, min(2 * step, max(_AT_ONCE // groups, 1))
    if not len(picks) and not len(order):
        return None
    return Solution(picks, float(ranges[0].max(initial=best) - best))
