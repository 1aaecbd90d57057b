"""Some groups' metrics, measured and estimated, and how one more row of each kind would move them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES
from cutline.engine.parallel import slices
from cutline.engine.sums import KINDS, UNLABELLED_ROWS
from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import row_weights
from cutline.stats.monitoring.histograms import STEPS, Bins, Histograms, Placement, ReferenceFit, step_slopes

# The ways to take a metric:
#   measured   from the labels
#   estimated  from the reference's calibration, on all rows
#   expected   from the reference's calibration, on the rows that have labels
Way: TypeAlias = Literal["measured", "estimated", "expected"]

_GROUPS_AT_ONCE = 256


@lru_cache(256)
def growth(metric: Metric) -> Literal["rate", "total"] | None:
    """With twice the rows a rate stays the same, and a total such as cost doubles. Anything else is None."""
    classes = np.array([[53.0, 17, 11], [3, 7, 29]])
    score = np.tile([0.1, 0.4, 0.8], 2)
    groups = pl.DataFrame({"threshold": [0.5, 0.5], PROBABILITIES: True})
    bins = Bins(groups, "gt", np.arange(2).repeat(3), score, score, score > 0.5)
    once, twice = bins.metrics([metric], np.hstack([classes, 2 * classes]))[metric.name]
    if np.isclose(twice, once, equal_nan=True):
        return "rate"
    if np.isclose(twice, 2 * once):
        return "total"
    return None


def is_smooth(metric: Metric) -> bool:
    """Whether its noise follows from its slopes. That of a best value or of a condition does not."""
    cells = pl.DataFrame(schema=dict.fromkeys([*CELLS, *metric.expr.meta.root_names()], pl.Float64))
    is_condition = metric.term is not None and cells.select(metric.expr).dtypes[0] == pl.Boolean
    is_raised_by_noise = any(part.is_raised_by_noise for part in (metric, *metric.uses))
    if metric.interval is None or is_condition or is_raised_by_noise:
        return False
    return growth(metric) is not None


@dataclass(frozen=True, eq=False)
class Sample:
    """Some periods, or the reference itself."""

    histograms: Histograms
    fit: ReferenceFit
    series: Array  # Each group's number in the reference.
    metrics: Sequence[Metric]

    @cached_property
    def placement(self) -> Placement:
        return self.fit.place(self.series[self.histograms.group], self.histograms.bin)

    @cached_property
    def values(self) -> dict[Way, dict[str, Array]]:
        """Each group's metrics, taken in each way."""
        estimated = self._calibrated_metrics("estimated")
        has_unlabelled = self.histograms.weight[UNLABELLED_ROWS].any()
        return {
            "measured": self.histograms.metrics(self.metrics, self.histograms.classes),
            "estimated": estimated,
            "expected": self._calibrated_metrics("expected") if has_unlabelled else estimated,
        }

    @cached_property
    def flag_rate(self) -> Array:
        bins = self.histograms
        return np.asarray(bins.total(bins.whole * bins.flagged) / bins.size)

    def size(self, way: Way) -> Array:
        """The weight that each group's value rests on."""
        weight = self.weight if way == "estimated" else self.weight[..., :UNLABELLED_ROWS]
        return np.asarray(weight.sum(axis=(1, 2)))

    def _calibrated_metrics(self, way: Way) -> dict[str, Array]:
        is_calibrated = self.fit.has_both_classes[self.series]
        metrics = self.histograms.metrics(self.metrics, self._calibrated_classes(way))
        return {name: np.where(is_calibrated, values, np.nan) for name, values in metrics.items()}

    def _calibrated_classes(self, way: Way) -> Array:
        """The negatives and positives that the calibration expects, as classes × bins."""
        weight = self.histograms.whole if way == "estimated" else self.histograms.classes.sum(axis=0)
        return np.array([weight * (1 - self._bin_rate), weight * self._bin_rate])

    @cached_property
    def _bin_rate(self) -> Array:
        return self.placement.rate(self.histograms.edge)

    # The same rows in a few steps of the curve. Arrays are groups × `STEPS`, and some also × `KINDS`.

    def _by_step(self, summands: Array) -> Array:
        """From summands × bins to groups × steps × summands."""
        return np.stack(self.histograms.by_step(self._step, summands), axis=-1)

    @cached_property
    def _step(self) -> Array:
        return self.placement.step

    @cached_property
    def weight(self) -> Array:
        return self._by_step(self.histograms.weight)

    @cached_property
    def row_weight(self) -> Array:
        """What one row of each step and kind weighs."""
        bins = self.histograms
        if bins.weight is bins.rows:
            return np.ones(self.weight.shape)

        def cells_by_group(table: Array) -> Array:
            return table.reshape(len(self.series), -1).T

        weights = row_weights(
            cells_by_group(self.weight),
            cells_by_group(self._by_step(bins.squares)),
            np.tile(np.arange(KINDS), STEPS),
            cells_by_group(self._by_step(bins.rows)),
        )
        return weights.T.reshape(self.weight.shape)

    @cached_property
    def classes(self) -> dict[Way, Array]:
        """The weights of the negatives and positives, as groups × steps × classes."""
        return {
            "measured": self.weight[..., :UNLABELLED_ROWS],
            "estimated": self._by_step(self._calibrated_classes("estimated")),
            "expected": self._by_step(self._calibrated_classes("expected")),
        }

    @cached_property
    def rate(self) -> Array:
        """The calibration in each step."""
        return self._step_means(self._bin_rate, self.fit.step_rates)

    @cached_property
    def _score(self) -> Array:
        return self._step_means(self.histograms.probability, self.fit.step_scores)

    def _step_means(self, values: Array, reference_means: Array) -> Array:
        """The means of something that rises with the score.

        An empty step takes the reference's mean, or else a neighbour's.
        """
        means = self.histograms.step_means(self._step, values)
        means = np.where(np.isnan(means), reference_means[self.series], means)
        filled = np.where(np.isnan(means), np.fmax.accumulate(means, axis=1), means)
        return np.where(np.isnan(filled), np.nanmin(means, axis=1, keepdims=True), filled)

    @cached_property
    def flagged(self) -> Array:
        """Whether each step is flagged."""
        at_threshold = self.fit.place(self.series, self.histograms.first_flagged)
        return np.asarray(np.arange(STEPS) > at_threshold.step[:, np.newaxis])

    def slopes(self, metric: Metric, way: Way, groups: Array) -> Array:
        """How the metric moves with the weight of each step and class, as groups × steps × classes."""
        distinct, places = np.unique(groups, return_inverse=True)
        blocks = [np.zeros((0, STEPS, 2))]
        for block in slices(len(distinct), _GROUPS_AT_ONCE):
            blocks.append(self._block_slopes(metric, way, distinct[block]))
        return np.concatenate(blocks)[places]

    def _block_slopes(self, metric: Metric, way: Way, groups: Array) -> Array:
        table = self.classes[way][groups]
        flagged = self.flagged[groups]
        score = self._score[groups]
        if not metric.reads_counts:
            return self._step_slopes(metric, groups, table, flagged, score)

        # A metric at a threshold needs only two steps: the rows that are not flagged, and those that are.
        sides = [(table * is_on_side[..., np.newaxis]).sum(axis=1) for is_on_side in (~flagged, flagged)]
        side_flagged = np.tile([False, True], (len(groups), 1))
        slopes = self._step_slopes(metric, groups, np.stack(sides, axis=1), side_flagged, score[:, :2])
        return np.take_along_axis(slopes, flagged.astype(np.intp)[..., np.newaxis], axis=1)

    def _step_slopes(
        self, metric: Metric, groups: Array, table: Array, flagged: Array, score: Array
    ) -> Array:
        bins = self.histograms
        return step_slopes(metric, bins.groups[groups], bins.rule, table, flagged, score)
