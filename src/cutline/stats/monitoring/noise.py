"""How far noise can have moved a figure, and whether a change from the reference goes beyond that.

The number of rows of each kind is taken to be Poisson, and a margin ends where the likelihood ratio of those
numbers reaches z² / 2. Unlike z standard errors, that holds far out in the tail and on a handful of
positives, and it allows for a kind of row that the sample lacks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutline.engine.sums import KINDS, UNLABELLED_ROWS
from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.sample import Sample, Way, growth

_HALVINGS = 9
_REACH = 4.0  # The search starts within this factor below the normal approximation, and its square above.
_Z_ALONE = 2.0  # To be judged with the period before, a period must be this many errors off by itself.


@dataclass(frozen=True)
class Influence:
    """The rows that some figures rest on. Both arrays are figures × kinds of rows."""

    rows: Array
    effects: Array  # How much one more row would move the figure.

    @classmethod
    def of(cls, weight: Array, row_weight: Array, slopes: Array) -> "Influence":
        """From arrays of figures × steps × kinds."""
        figures, steps, kinds = weight.shape
        shape = (figures, steps * kinds)
        return cls((weight / row_weight).reshape(shape), (slopes * row_weight).reshape(shape))

    @classmethod
    def in_sample(cls, sample: Sample, groups: Array, slopes: Array) -> "Influence":
        return cls.of(sample.weight[groups], sample.row_weight[groups], slopes)

    def __getitem__(self, figures: Array) -> "Influence":
        return Influence(self.rows[figures], self.effects[figures])

    def joined(self, other: "Influence") -> "Influence":
        """For figures that rest on the rows of both."""
        return Influence(np.hstack([self.rows, other.rows]), np.hstack([self.effects, other.effects]))

    def scaled(self, factors: Array) -> "Influence":
        """For each figure times its factor."""
        return Influence(self.rows, self.effects * factors[:, np.newaxis])

    @property
    def variance(self) -> Array:
        return np.square(_standard_error(self.rows, self.effects))

    def is_exceeded_by(self, size: Array, z: float) -> Array:
        """Whether each figure of this size is further above 0 than noise explains."""
        is_beyond = size > z / 2 * _standard_error(self.rows, self.effects)  # This spares most of the work.
        doubtful = self[is_beyond]
        is_beyond[is_beyond] = size[is_beyond] > margin_below(doubtful.rows, doubtful.effects, z)
        return np.asarray(is_beyond)


def _standard_error(rows: Array, effects: Array) -> Array:
    return np.asarray(np.sqrt((rows * np.square(effects)).sum(axis=1)))


def margin_below(rows: Array, effects: Array, z: float) -> Array:
    """By how much the truth may lie below each figure. It is NaN if no row moves the figure."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # The likeliest counts that give a lower figure are rows / (1 + tilt × effects), for some tilt.
        largest_tilt = (1 - 1e-9) / np.abs(np.minimum(effects.min(axis=1), 0))
        normal_tilt = np.minimum(z / _standard_error(rows, effects), largest_tilt)
        low = normal_tilt / _REACH
        high = np.minimum(normal_tilt * _REACH**2, largest_tilt)
        for _ in range(_HALVINGS):
            tilt = np.sqrt(low * high)
            moved = tilt[:, np.newaxis] * effects
            is_short = (rows * (np.log1p(moved) - moved / (1 + moved))).sum(axis=1) < z**2 / 2
            low = np.where(is_short, tilt, low)
            high = np.where(is_short, high, tilt)
        # Every tilt gives a bound on the margin, and the one that was sought gives the least.
        moved = low[:, np.newaxis] * effects
        margin = (z**2 / 2 + (rows * (moved - np.log1p(moved))).sum(axis=1)) / low
    can_only_rise = np.isinf(normal_tilt) & effects.any(axis=1)
    return np.where(can_only_rise, 0, margin)


# Figures


@dataclass(frozen=True)
class Slopes:
    """How a figure moves with the weight of each step and kind of row, in its period and in the reference."""

    period: Array
    reference: Array

    def __sub__(self, other: "Slopes") -> "Slopes":
        return Slopes(self.period - other.period, self.reference - other.reference)


@dataclass(frozen=True, eq=False)
class Figure:
    """A metric of one sample, taken in one way. A total is taken per row, so that sizes do not matter."""

    metric: Metric
    sample: Sample
    way: Way
    reference: Sample

    @property
    def _is_total(self) -> bool:
        return growth(self.metric) == "total"

    @cached_property
    def value(self) -> Array:
        value = self.sample.values[self.way][self.metric.name]
        if self._is_total:
            return np.asarray(value * quotient(np.ones(1), self.sample.size(self.way)))
        return value

    def slopes(self, groups: Array) -> Slopes:
        by_class = self._slopes_by_class(groups)
        direct = np.zeros((*by_class.shape[:2], KINDS))
        if self.way == "measured":
            direct[..., :UNLABELLED_ROWS] = by_class
            through_calibration = np.zeros(direct.shape)
        else:
            # Whatever its label, a row counts as a mix of the two classes at the calibrated rate.
            mixed = by_class[..., 0] + self.sample.rate[groups] * (by_class[..., 1] - by_class[..., 0])
            kinds = KINDS if self.way == "estimated" else UNLABELLED_ROWS
            direct[..., :kinds] = mixed[..., np.newaxis]
            through_calibration = self._through_calibration(by_class, groups)
        if self.sample is self.reference:
            return Slopes(0 * direct, direct + through_calibration)
        return Slopes(direct, through_calibration)

    def margins(self, z: float) -> tuple[Array, Array]:
        """Below and above the value. Those of an estimate allow for the labels that are yet to be drawn."""
        groups = np.flatnonzero(np.isfinite(self.value))
        by_class = self._slopes_by_class(groups)
        row_weight = self._row_weight()[groups, :, :UNLABELLED_ROWS]
        influence = Influence.of(self.sample.classes[self.way][groups], row_weight, by_class)
        if self.way != "measured":
            slopes = self._through_calibration(by_class, groups)
            influence = influence.joined(
                Influence.in_sample(self.reference, self.sample.series[groups], slopes)
            )

        margins = np.full((2, len(self.value)), np.nan)
        margins[0, groups] = margin_below(influence.rows, influence.effects, z)
        margins[1, groups] = margin_below(influence.rows, -influence.effects, z)
        if self._is_total:
            margins *= self.sample.size(self.way)
        return margins[0], margins[1]

    def _slopes_by_class(self, groups: Array) -> Array:
        slopes = self.sample.slopes(self.metric, self.way, groups)
        if not self._is_total:
            return slopes
        size = self.sample.size(self.way)
        return quotient(slopes - self.value[groups, None, None], size[groups, None, None])

    def _through_calibration(self, by_class: Array, groups: Array) -> Array:
        """A row of the reference moves its step's rate, and so all of the sample's rows in that step."""
        series = self.sample.series[groups]
        classes = self.reference.weight[series, :, :UNLABELLED_ROWS]
        row_weight = self.reference.row_weight[series, :, :UNLABELLED_ROWS]
        has_labels = classes.any(axis=-1)
        labelled = classes.sum(axis=-1)

        moved = (by_class[..., 1] - by_class[..., 0]) * self.sample.classes[self.way][groups].sum(axis=-1)
        moved /= np.where(has_labels, labelled, row_weight.max(axis=-1))
        rate = np.where(has_labels, quotient(classes[..., 1], labelled), self.sample.rate[groups])
        return np.stack([-rate * moved, (1 - rate) * moved, 0 * moved], axis=-1)

    def _row_weight(self) -> Array:
        """Weights often go by the label. For rows that have none, the reference shows how."""
        if self.way == "measured":
            return self.sample.row_weight
        series = self.sample.series
        typical = self.sample.histograms.size / self.sample.histograms.effective_rows
        typical_in_reference = self.reference.histograms.size / self.reference.histograms.effective_rows
        scale = typical / typical_in_reference[series]
        return np.asarray(self.reference.row_weight[series] * scale[:, None, None])


# Changes


@dataclass(frozen=True)
class Change:
    """For each period, a figure and what it is compared with."""

    before: Array
    now: Array
    tested: Array  # Their difference, less what is known to be no change.
    slopes: Callable[[Array], Slopes]  # Of `tested`, for some of the periods.
    weight: Array  # Of the period's rows that it rests on.

    @property
    def size(self) -> Array:
        """As much of the difference as is both seen and tested."""
        return _nearer_zero(self.now - self.before, self.tested)


@dataclass(frozen=True)
class Changes:
    """What may have changed between the reference and each of some periods."""

    periods: Sample
    reference: Sample
    follows: Array  # Whether each comes right after another period of its model and segment.

    def in_flag_rate(self) -> Change:
        def slopes(groups: Array) -> Slopes:
            series = self.periods.series[groups]
            return Slopes(_flag_rate_slopes(self.periods, groups), -_flag_rate_slopes(self.reference, series))

        before = self.reference.flag_rate[self.periods.series]
        now = self.periods.flag_rate
        return Change(before, now, now - before, slopes, self.periods.size("estimated"))

    def in_estimate(self, metric: Metric) -> Change:
        """It is tested against the reference's own estimate, which the fitted calibration flatters alike."""

        def slopes(groups: Array) -> Slopes:
            return self._slopes(metric, "estimated", groups)

        tested = self._difference(metric, "estimated") * self._is_ample
        now = self._of_periods(metric, "estimated").value
        return Change(self.before(metric), now, tested, slopes, self.periods.size("estimated"))

    def in_measured(self, metric: Metric) -> Change:
        """Labels may come first for the high scores. What that alone explains is no change."""

        def slopes(groups: Array) -> Slopes:
            return self._slopes(metric, "measured", groups)

        selection_bias = self._difference(metric, "expected") - self._difference(metric, "estimated")
        seen = self._difference(metric, "measured")
        tested = _nearer_zero(seen, seen - np.nan_to_num(selection_bias))
        now = self._of_periods(metric, "measured").value
        return Change(self.before(metric), now, tested, slopes, self.periods.size("measured"))

    def in_calibration(self, metric: Metric) -> Change:
        """The measured value against the estimate for the same rows, less that gap in the reference."""

        def slopes(groups: Array) -> Slopes:
            return self._slopes(metric, "measured", groups) - self._slopes(metric, "expected", groups)

        gap = self._difference(metric, "measured") - self._difference(metric, "expected")
        expected = self._of_periods(metric, "expected").value
        measured = self._of_periods(metric, "measured").value
        return Change(expected, measured, gap * self._is_ample, slopes, self.periods.size("measured"))

    def before(self, metric: Metric, way: Way = "measured") -> Array:
        """The reference's value, for each period."""
        return np.asarray(self._of_reference(metric, way).value[self.periods.series])

    def periods_needed(self, change: Change, groups: Array, z: float, *, in_pairs: bool) -> Array:
        """How many periods it takes to show the change in each of these groups.

        That is 1 if it is beyond noise alone, 2 if it is together with the period before, and otherwise 0.
        """
        tested = change.tested[groups]
        size = np.abs(tested)
        sign = np.sign(tested)[:, None, None]
        slopes = change.slopes(groups)
        of_period = Influence.in_sample(self.periods, groups, sign * slopes.period)
        of_reference = Influence.in_sample(
            self.reference, self.periods.series[groups], sign * slopes.reference
        )
        alone = of_period.joined(of_reference)
        needed = alone.is_exceeded_by(size, z).astype(np.int8)
        if not in_pairs:
            return needed

        continues = (np.diff(groups) == 1) & self.follows[groups[1:]] & (tested[1:] * tested[:-1] > 0)
        second = np.flatnonzero(continues) + 1
        second = second[(needed[second] == 0) & alone[second].is_exceeded_by(size[second], _Z_ALONE)]
        first = second - 1

        # The mean of the two changes, weighted by their labels. They share the reference's rows.
        labelled = self.periods.size("measured")[groups]
        share = labelled[second] / (labelled[second] + labelled[first])
        mean_size = size[second] * share + size[first] * (1 - share)
        shared_effects = (
            of_reference[second].scaled(share).effects + of_reference[first].scaled(1 - share).effects
        )
        together = (
            of_period[second]
            .scaled(share)
            .joined(of_period[first].scaled(1 - share))
            .joined(Influence(of_reference.rows[second], shared_effects))
        )
        needed[second[together.is_exceeded_by(mean_size, z)]] = 2
        return needed

    @property
    def _is_ample(self) -> Array:
        return np.asarray(self.reference.fit.is_ample[self.periods.series])

    def _of_periods(self, metric: Metric, way: Way) -> Figure:
        return Figure(metric, self.periods, way, self.reference)

    def _of_reference(self, metric: Metric, way: Way) -> Figure:
        return Figure(metric, self.reference, way, self.reference)

    def _difference(self, metric: Metric, way: Way) -> Array:
        return np.asarray(self._of_periods(metric, way).value - self.before(metric, way))

    def _slopes(self, metric: Metric, way: Way, groups: Array) -> Slopes:
        series = self.periods.series[groups]
        return self._of_periods(metric, way).slopes(groups) - self._of_reference(metric, way).slopes(series)


def _flag_rate_slopes(sample: Sample, groups: Array) -> Array:
    """As groups × steps × kinds. Every kind of row counts alike."""
    slopes = (sample.flagged[groups] - sample.flag_rate[groups, None]) / sample.histograms.size[groups, None]
    return np.repeat(slopes[..., None], KINDS, axis=-1)


def _nearer_zero(first: Array, second: Array) -> Array:
    """Whichever is nearer 0. It is 0 where their signs differ, or either is undefined."""
    nearer = np.where(np.abs(first) < np.abs(second), first, second)
    return np.where(first * second > 0, nearer, 0)
