"""Some groups' metrics, measured and estimated, and how one more row of each kind would move them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from cutline.engine.parallel import slices
from cutline.engine.sums import KINDS, UNLABELLED_ROWS
from cutline.metrics.record import Array, Metric
from cutline.stats.draws import row_weights
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.histograms import Bins, Histograms
from cutline.stats.monitoring.reference import STEPS, Place, Reference, step_cells, step_means

# On the labels; from the calibration, on all rows; and from the calibration, on the rows that have labels.
Way: TypeAlias = Literal["measured", "estimated", "expected"]
_NUDGE = 1e-6  # Of a class's weight.
_GROUPS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Sample:
    """Periods, or the reference itself. Tables are groups × `STEPS` × `KINDS`."""

    histograms: Histograms
    reference: Reference
    series: Array  # Each group's number in the reference.
    metrics: Sequence[Metric]

    @cached_property
    def place(self) -> Place:
        return self.reference.place(self.series[self.histograms.group], self.histograms.bin)

    @cached_property
    def values(self) -> dict[Way, dict[str, Array]]:
        own, is_calibrated = self.histograms, self.reference.has_both_classes[self.series]

        def estimates(way: Way) -> dict[str, Array]:
            found = own.metrics(self.metrics, self._classes(way))
            return {name: np.where(is_calibrated, values, np.nan) for name, values in found.items()}

        estimated = estimates("estimated")
        expected = estimates("expected") if own.weight[UNLABELLED_ROWS].any() else estimated
        return {
            "measured": own.metrics(self.metrics, own.classes),
            "estimated": estimated,
            "expected": expected,
        }

    @cached_property
    def flag_rate(self) -> Array:
        own = self.histograms
        return np.asarray(own.total(own.whole * own.flagged) / own.size)

    def size(self, way: Way) -> Array:
        """The weight that each group's value rests on."""
        return np.asarray(
            self.weight[..., : KINDS if way == "estimated" else UNLABELLED_ROWS].sum(axis=(1, 2))
        )

    def _classes(self, way: Way) -> Array:
        own = self.histograms
        if way == "measured":
            return own.classes
        weight = own.whole if way == "estimated" else own.classes.sum(axis=0)
        return np.array([weight * (1 - self._rate), weight * self._rate])

    @cached_property
    def _rate(self) -> Array:
        return self.place.rate(self.histograms.edge)

    # The steps

    @cached_property
    def _cell(self) -> Array:
        return step_cells(self.histograms, self.place.step)

    def _stepped(self, values: Array) -> Array:
        """From columns × bins to groups × steps × columns."""
        size = len(self.series) * STEPS
        return np.stack([np.bincount(self._cell, own, size) for own in values], -1).reshape(
            -1, STEPS, len(values)
        )

    @cached_property
    def weight(self) -> Array:
        return self._stepped(self.histograms.weight)

    @cached_property
    def row_weight(self) -> Array:
        """What one row weighs."""
        own = self.histograms
        if own.weight is own.rows:
            return np.ones(self.weight.shape)
        sums, squares, rows = (
            self._stepped(a).reshape(len(self.series), -1).T for a in (own.weight, own.squares, own.rows)
        )
        return row_weights(sums, squares, np.tile(np.arange(KINDS), STEPS), rows).T.reshape(self.weight.shape)

    @cached_property
    def classes(self) -> dict[Way, Array]:
        """As groups × steps × classes."""
        estimated = self._stepped(self._classes("estimated"))
        expected = self._stepped(self._classes("expected"))
        return {"measured": self.weight[..., :UNLABELLED_ROWS], "estimated": estimated, "expected": expected}

    def _mean(self, values: Array, of_reference: Array) -> Array:
        """Of something that rises with the score. An empty step takes the reference's, or a neighbour's."""
        mean = step_means(self.histograms, self.place.step, values)
        mean = np.where(np.isnan(mean), of_reference[self.series], mean)
        filled = np.where(np.isnan(mean), np.fmax.accumulate(mean, axis=1), mean)
        return np.where(np.isnan(filled), np.nanmin(mean, axis=1, keepdims=True), filled)

    @cached_property
    def rate(self) -> Array:
        """The calibration in each step."""
        return self._mean(self._rate, self.reference.step_rates)

    @cached_property
    def _score(self) -> Array:
        return self._mean(self.histograms.probability, self.reference.step_scores)

    @cached_property
    def flagged(self) -> Array:
        """Whether each step is."""
        place = self.reference.place(self.series, self.histograms.first_flagged)
        return np.asarray(np.arange(STEPS) > place.step[:, np.newaxis])

    def slopes(self, metric: Metric, way: Way, groups: Array) -> Array:
        """How the metric moves with the weight of each step and class, as groups × steps × classes."""
        groups, places = np.unique(groups, return_inverse=True)
        found = [self._slopes(metric, way, groups[at]) for at in slices(len(groups), _GROUPS_AT_ONCE)]
        return np.concatenate([np.zeros((0, STEPS, 2)), *found])[places]

    def _slopes(self, metric: Metric, way: Way, groups: Array) -> Array:
        """By nudging each cell in turn, so that any metric's own formula serves."""
        table, flagged, score = self.classes[way][groups], self.flagged[groups], self._score[groups]
        if metric.reads_counts:  # Two steps are enough.
            table = np.stack([(table * (flagged == side)[..., np.newaxis]).sum(axis=1) for side in (0, 1)], 1)
            place, flagged, score = (
                flagged.astype(np.intp),
                np.tile([False, True], (len(groups), 1)),
                score[:, :2],
            )
        steps, by_class = table.shape[1], table.sum(axis=1, keepdims=True)
        nudge = _NUDGE * np.where(by_class > 0, by_class, by_class.sum(axis=2, keepdims=True))
        tries = np.eye(2 * steps + 1, 2 * steps, -1).reshape(-1, steps, 2)
        tables = table[:, np.newaxis] + nudge[:, np.newaxis] * tries
        score, flagged = (np.repeat(a, len(tries), axis=0).ravel() for a in (score, flagged))
        group = np.arange(len(groups) * len(tries)).repeat(steps)
        own = self.histograms
        bins = Bins(own.facts[groups.repeat(len(tries))], own.rule, group, score, score, flagged)
        values = bins.metrics([metric], np.moveaxis(tables, -1, 0).reshape(2, -1))[metric.name]
        values = values.reshape(len(groups), -1)
        slopes = quotient((values[:, 1:] - values[:, :1]).reshape(table.shape), nudge)
        return np.take_along_axis(slopes, place[..., np.newaxis], 1) if metric.reads_counts else slopes
