"""What may have changed between a reference and each period, and whether that is beyond noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cutline.engine.sums import KINDS
from cutline.metrics.record import Array, Metric
from cutline.stats.monitoring.figures import Figure, Slopes, kinds_of
from cutline.stats.monitoring.margins import margin_below, standard_error
from cutline.stats.monitoring.sample import Sample, Way

_ALONE = 2.0  # To be judged with the period before, a period must be this many errors off by itself.


@dataclass(frozen=True)
class Change:
    """For each period, a figure and what it is set beside."""

    before: Array
    now: Array
    tested: Array  # Their difference, less what is known to be no change.
    slopes: Callable[[Array], Slopes]  # Of that, for some of the periods.

    @property
    def size(self) -> Array:
        """As much of the difference as is both seen and tested."""
        return _lesser(self.now - self.before, self.tested)


@dataclass(frozen=True)
class Changes:
    """Of some periods."""

    periods: Sample
    reference: Sample
    follows: Array  # Whether each comes right after another period of its model and segment.

    def in_flag_rate(self) -> Change:
        def moved(sample: Sample, groups: Array) -> Array:
            gaps = sample.flagged[groups] - sample.flag_rate[groups, None]
            return np.repeat((gaps / sample.histograms.size[groups, None])[..., None], KINDS, axis=-1)

        def slopes(groups: Array) -> Slopes:
            return Slopes(moved(self.periods, groups), -moved(self.reference, self.periods.series[groups]))

        before, now = self.reference.flag_rate[self.periods.series], self.periods.flag_rate
        return Change(before, now, now - before, slopes)

    def in_estimate(self, metric: Metric) -> Change:
        """Tested against the reference's own estimate, which the fitted calibration flatters alike."""
        now, tested = self._now(metric, "estimated").value, self._difference(metric, "estimated")
        return Change(
            self.before(metric),
            now,
            tested * self._is_ample,
            lambda at: self._slopes(metric, "estimated", at),
        )

    def in_measured(self, metric: Metric) -> Change:
        """Labels may come first for the high scores. What that alone explains is no change."""
        picking = self._difference(metric, "expected") - self._difference(metric, "estimated")
        seen, now = self._difference(metric, "measured"), self._now(metric, "measured").value
        tested = _lesser(seen, seen - np.nan_to_num(picking))
        return Change(self.before(metric), now, tested, lambda at: self._slopes(metric, "measured", at))

    def in_calibration(self, metric: Metric) -> Change:
        """The measured value beside the estimate for the same rows, less that gap in the reference."""

        def slopes(groups: Array) -> Slopes:
            return self._slopes(metric, "measured", groups) - self._slopes(metric, "expected", groups)

        tested = (
            self._difference(metric, "measured") - self._difference(metric, "expected")
        ) * self._is_ample
        return Change(
            self._now(metric, "expected").value, self._now(metric, "measured").value, tested, slopes
        )

    def before(self, metric: Metric, way: Way = "measured") -> Array:
        """The reference's value, for each period."""
        return np.asarray(self._then(metric, way).value[self.periods.series])

    @property
    def _is_ample(self) -> Array:
        return np.asarray(self.reference.reference.is_ample[self.periods.series])

    def _now(self, metric: Metric, way: Way) -> Figure:
        return Figure(metric, self.periods, way, self.reference)

    def _then(self, metric: Metric, way: Way) -> Figure:
        return Figure(metric, self.reference, way, self.reference)

    def _difference(self, metric: Metric, way: Way) -> Array:
        return np.asarray(self._now(metric, way).value - self.before(metric, way))

    def _slopes(self, metric: Metric, way: Way, groups: Array) -> Slopes:
        series = self.periods.series[groups]
        return self._now(metric, way).slopes(groups) - self._then(metric, way).slopes(series)

    def periods_needed(self, change: Change, groups: Array, z: float, *, in_pairs: bool) -> Array:
        """For each of these: 1 if its change is beyond noise, 2 if it is with the one before, or else 0."""
        tested, slopes = change.tested[groups], change.slopes(groups)
        sign, size = np.sign(tested)[:, None, None], np.abs(tested)
        own = kinds_of(self.periods, groups, sign * slopes.period)
        shared = kinds_of(self.reference, self.periods.series[groups], sign * slopes.reference)
        alone = np.concatenate([own, shared], axis=2)
        found = _exceeds(size, alone, z).astype(np.int8)
        if not in_pairs:
            return found
        is_second = (np.diff(groups) == 1) & self.follows[groups[1:]] & (tested[1:] * tested[:-1] > 0)
        second = np.flatnonzero(is_second) + 1
        second = second[(found[second] == 0) & _exceeds(size[second], alone[:, second], _ALONE)]
        # The mean of the two changes, by their labels. They share the reference's rows.
        labelled = self.periods.size("measured")[groups]
        share = labelled[second] / (labelled[second] + labelled[second - 1])
        pair = ((second, share), (second - 1, 1 - share))
        parts = [np.array([own[0, at], own[1, at] * part[:, None]]) for at, part in pair]
        parts.append(np.array([shared[0, second], sum(shared[1, at] * part[:, None] for at, part in pair)]))
        together = np.asarray(sum(size[at] * part for at, part in pair))
        found[second[_exceeds(together, np.concatenate(parts, axis=2), z)]] = 2
        return found


def _exceeds(size: Array, kinds: Array, z: float) -> Array:
    found = size > z / 2 * standard_error(*kinds)  # Spares most of the work.
    found[found] = size[found] > margin_below(kinds[0, found], kinds[1, found], z)
    return np.asarray(found)


def _lesser(first: Array, second: Array) -> Array:
    """Whichever is nearer 0. It is 0 where their signs differ, or either is undefined."""
    return np.where(first * second > 0, np.where(np.abs(first) < np.abs(second), first, second), 0)
