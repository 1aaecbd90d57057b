"""What a reference says of a bin of scores: how much lies below it, and how many of its rows are positive."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutline.engine.sums import UNLABELLED_ROWS
from cutline.metrics.curve import isotonic_blocks
from cutline.metrics.record import Array
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.histograms import Histograms

FEWEST_ROWS = 10  # Of each class.
# Noise is worked out on a few steps of the curve. One ends where the reference passes any of these.
_CLASS_SHARES = np.arange(1, 6) / 6
_ROW_SHARES = np.array([0.02, 0.98])
_RATES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
STEPS = 2 * len(_CLASS_SHARES) + len(_ROW_SHARES) + len(_RATES) + 2  # One more ends at the threshold.


@dataclass(frozen=True)
class Reference:
    """Each of its groups is a model and segment, and has rows."""

    histograms: Histograms

    def place(self, group: Array, bin: Array) -> "Place":
        """Where some bins lie among those of these groups."""
        own = self.histograms
        after = np.searchsorted(own.group << 32 | own.bin, group << 32 | bin)
        first, last = self._ends[group], self._ends[group + 1] - 1
        upper = np.minimum(after, last)
        is_own = own.bin[upper] == bin
        return Place(self, np.maximum(after - 1, first), upper, is_own, after > last)

    @cached_property
    def _ends(self) -> Array:
        return np.searchsorted(self.histograms.group, np.arange(len(self.histograms.facts) + 1))

    @cached_property
    def has_both_classes(self) -> Array:
        """By group."""
        return np.all([self.histograms.total(own) > 0 for own in self.histograms.classes], axis=0)

    @cached_property
    def is_ample(self) -> Array:
        """By group: whether its calibration rests on enough rows for the noise of that to be told."""
        rows = self.histograms.rows[:UNLABELLED_ROWS]
        return np.all([self.histograms.total(own) >= FEWEST_ROWS for own in rows], axis=0)

    @cached_property
    def below(self) -> Array:
        return self.histograms.share_below(self.histograms.whole)

    @cached_property
    def share(self) -> Array:
        return np.asarray(self.histograms.whole / self.histograms.size[self.histograms.group])

    @cached_property
    def rate(self) -> Array:
        """The isotonic calibration at each bin. 0 in a group that has no labels."""
        own, rate = self.histograms, np.zeros(len(self.histograms.bin))
        if not len(known := np.flatnonzero(own.classes.sum(axis=0))):
            return rate
        classes, group = own.classes[:, known], own.group[known]
        firsts = isotonic_blocks(group, classes)
        negatives, positives = np.add.reduceat(classes, firsts, axis=1)
        rate[known] = np.repeat(positives / (negatives + positives), np.diff(firsts, append=len(known)))
        # A bin that has only unlabelled rows lies between two of its group's others, or beyond them.
        rest = np.flatnonzero((own.classes.sum(axis=0) == 0) & np.isin(own.group, group))
        after, mine = np.searchsorted(known, rest), own.group[rest]
        first, last = np.searchsorted(group, mine), np.searchsorted(group, mine, "right") - 1
        lower, upper = known[np.maximum(after - 1, first)], known[np.minimum(after, last)]
        rate[rest] = _between(own.edge[rest], own.edge, rate, lower, upper)
        return rate

    @cached_property
    def step(self) -> Array:
        """Each bin's step, before the one at the threshold is added."""
        own = self.histograms
        passed = [np.searchsorted(_CLASS_SHARES, own.share_below(side) + 1e-12) for side in own.classes]
        return np.asarray(
            sum(passed) + np.searchsorted(_ROW_SHARES, self.below) + np.searchsorted(_RATES, self.rate)
        )

    @cached_property
    def step_rates(self) -> Array:
        return step_means(self.histograms, self.step, self.rate)

    @cached_property
    def step_scores(self) -> Array:
        return step_means(self.histograms, self.step, self.histograms.probability)


def step_cells(own: Histograms, step: Array) -> Array:
    """Each bin's place in a table of groups × `STEPS`."""
    return np.asarray(own.group * STEPS + step + own.flagged)


def step_means(own: Histograms, step: Array, values: Array) -> Array:
    """As groups × `STEPS`. NaN where there are no rows."""
    cells, size = step_cells(own, step), len(own.facts) * STEPS
    with np.errstate(invalid="ignore"):
        means = np.bincount(cells, values * own.whole, size) / np.bincount(cells, own.whole, size)
    return np.asarray(means.reshape(-1, STEPS))


@dataclass(frozen=True)
class Place:
    """For each of some bins, the reference's nearest: the last below it, and the first that is not."""

    reference: Reference
    lower: Array
    upper: Array
    is_own: Array  # Whether the reference has rows in that very bin.
    is_beyond: Array  # Whether all its rows lie below.

    @cached_property
    def below(self) -> Array:
        """The share of the reference in lower bins."""
        return np.where(self.is_beyond, 1, self.reference.below[self.upper])

    @property
    def within(self) -> Array:
        """The share of the reference in that bin."""
        return np.asarray(self.reference.share[self.upper] * self.is_own)

    @property
    def step(self) -> Array:
        return np.asarray(self.reference.step[self.upper])

    def rate(self, edge: Array) -> Array:
        """The calibration: straight between the reference's bins, and level beyond them."""
        rate, edges = self.reference.rate, self.reference.histograms.edge
        found, rest = rate[self.upper], np.flatnonzero(~self.is_own)
        found[rest] = _between(edge[rest], edges, rate, self.lower[rest], self.upper[rest])
        return np.asarray(found)


def _between(at: Array, edges: Array, values: Array, lower: Array, upper: Array) -> Array:
    way = quotient(at - edges[lower], edges[upper] - edges[lower])
    return np.asarray(values[lower] + way * (values[upper] - values[lower]))
