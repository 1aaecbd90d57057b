"""One cut from each group, for the highest total value while the groups' rates stay close together.

The search is a branch and bound over the lowest of the groups' rates.

1. Given the lowest rate, all rates lie in a window, and each group simply takes its best cut in there.
2. For a whole range of lowest rates, the best cuts in the union of their windows give an upper bound.
3. If those cuts are close enough together, they settle the range. If not, it is split between them.

A measure may have several rates, as equalized odds has two. A range then has two ends for each rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cutline.engine.curves.sorting import bisect_each
from cutline.metrics.record import Array
from cutline.verbs.choose.knapsack import Solution

_WORK = 2_000_000  # The windows × groups that are looked up, in all.
_AT_ONCE = 20_000  # Those that are looked up together.


@dataclass(frozen=True)
class Window:
    """The highest rate may be `factor` times the lowest, plus `width`. The first rate is at least `floor`."""

    factor: float
    width: float
    floor: float = 0

    def top(self, lowest: Array) -> Array:
        return lowest * self.factor + self.width


class _Ranges(NamedTuple):
    """Ranges of the lowest rates that are not settled. All but the bound are ranges × rates."""

    bound: Array  # No choice in the range is worth more.
    start: Array
    end: Array
    lowest: Array  # The lowest and the highest rate among the cuts that reach the bound.
    highest: Array

    def take(self, positions: Array) -> "_Ranges":
        return _Ranges(*(field[positions] for field in self))

    def followed_by(self, others: "_Ranges") -> "_Ranges":
        return _Ranges(*map(np.concatenate, zip(self, others, strict=True)))


def solve_parity(rates: Sequence[Array], values: Sequence[Array], window: Window) -> Solution | None:
    """The best choice, or None if there is none. With no `picks`, the search ran out of room first.

    Each group's rates are an array of rates × cuts, with the cuts in an order in which all rates rise.
    """
    search = _WindowSearch(rates, values, window)
    start = np.zeros((1, len(rates[0])))
    start[0, 0] = window.floor
    end = np.ones_like(start)

    # Flagging nothing or everything gives a first choice to beat.
    extremes = np.vstack([start, end])
    search.explore(extremes, extremes)

    ranges = search.explore(start, end)
    work = 0
    batch_size = 1
    while True:
        promising = np.flatnonzero(ranges.bound > search.best_value)
        if not len(promising) or work >= _WORK:
            break
        promising = promising[np.argsort(-ranges.bound[promising], kind="stable")]
        batch = ranges.take(promising[:batch_size])
        ranges = ranges.take(promising[batch_size:]).followed_by(search.split(batch))
        work += 3 * len(batch.bound) * len(values)
        batch_size = min(2 * batch_size, max(_AT_ONCE // len(values), 1))

    if not len(search.best_picks) and not len(promising):
        return None
    gap = ranges.bound.max(initial=search.best_value) - search.best_value
    return Solution(search.best_picks, float(gap))


class _WindowSearch:
    """Bounds ranges of lowest rates, and keeps the best choice that it comes across."""

    def __init__(self, rates: Sequence[Array], values: Sequence[Array], window: Window) -> None:
        self._window = window
        self._group_count = len(values)
        # The cuts of all groups lie end to end.
        self._offsets = np.cumsum([0, *map(len, values)])
        self._rates = np.concatenate(rates, axis=1)
        self._values = np.concatenate(values)
        self._maxima = _RangeMaxima(self._values)
        self.best_value = -np.inf
        self.best_picks = np.zeros(0, np.intp)

    def explore(self, start: Array, end: Array) -> _Ranges:
        """Settle those of these ranges that can be settled, and return the others."""
        has_cuts, best_cuts = self._best_cuts(start, self._window.top(end))
        bound = self._values[best_cuts].sum(axis=1)
        lowest = self._rates[:, best_cuts].min(axis=2).T
        highest = self._rates[:, best_cuts].max(axis=2).T

        is_settled = (highest <= self._window.top(lowest)).all(axis=1)
        settled_value = np.where(is_settled, bound, -np.inf)
        if settled_value.max(initial=-np.inf) > self.best_value:
            self.best_value = settled_value.max()
            self.best_picks = best_cuts[np.argmax(settled_value)] - self._offsets[:-1]
        return _Ranges(bound, start[has_cuts], end[has_cuts], lowest, highest).take(~is_settled)

    def split(self, ranges: _Ranges) -> _Ranges:
        """Halve each range in the rate that is furthest out of its window, and explore the halves."""
        window = self._window
        worst_rate = np.argmax(ranges.highest - window.top(ranges.lowest), axis=1)
        worst = (np.arange(len(worst_rate)), worst_rate)
        lowest = ranges.lowest[worst]
        highest = ranges.highest[worst]

        # At or below this lowest rate the highest cut is out of the window, and above it the lowest cut is.
        middle = (lowest + (highest - window.width) / window.factor) / 2
        middle = np.where(window.top(middle) < highest, np.maximum(middle, lowest), lowest)

        # A single window gives a choice at once, which raises the value to beat.
        centre = (ranges.start + ranges.end) / 2
        centre[worst] = middle
        self.explore(centre, centre)

        lower_end = ranges.end.copy()
        lower_end[worst] = middle
        upper_start = ranges.start.copy()
        upper_start[worst] = np.nextafter(middle, 2)
        return self.explore(np.vstack([ranges.start, upper_start]), np.vstack([lower_end, ranges.end]))

    def _best_cuts(self, least: Array, most: Array) -> tuple[Array, Array]:
        """In which of these spans of rates every group has a cut; and for those, each group's best cut."""
        groups = self._group_count
        first = np.tile(self._offsets[:-1], len(least))
        end = np.tile(self._offsets[1:], len(least))
        for rate, least_rate, most_rate in zip(self._rates, least.T, most.T, strict=True):
            first = bisect_each(rate, least_rate.repeat(groups), first, end)
            end = bisect_each(rate, most_rate.repeat(groups), first, end, above=True)
        has_cuts = np.asarray((first < end).reshape(-1, groups).all(axis=1))
        is_searched = has_cuts.repeat(groups)
        return has_cuts, self._maxima.positions(first[is_searched], end[is_searched]).reshape(-1, groups)


class _RangeMaxima:
    """A tournament tree, which finds the position of the highest value in many ranges at once."""

    def __init__(self, values: Array) -> None:
        self._values = values
        winners = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
        self._levels = [winners]
        while len(winners) > 1:
            left = values[:-1:2]
            right = values[1::2]
            winners = np.where(right > left, winners[1::2], winners[:-1:2])
            self._levels.append(winners)
            values = np.maximum(left, right)

    def positions(self, first: Array, end: Array) -> Array:
        """Each range runs from `first` to just before `end`, and none may be empty."""
        best = first.copy()
        first = first.copy()
        for winners in self._levels:
            # A node at either end whose sibling is outside the range is read here. The rest move up a level.
            unpaired = np.flatnonzero((first < end) & (first % 2 == 1))
            best[unpaired] = self._better(best[unpaired], winners[first[unpaired]])
            first[unpaired] += 1
            unpaired = np.flatnonzero((first < end) & (end % 2 == 1))
            best[unpaired] = self._better(best[unpaired], winners[end[unpaired] - 1])
            end = np.where(first < end, end, 0) // 2
            first = first // 2
        return best

    def _better(self, first: Array, second: Array) -> Array:
        return np.where(self._values[second] > self._values[first], second, first)
