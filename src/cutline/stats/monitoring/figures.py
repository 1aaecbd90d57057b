"""A metric of some periods or of their reference, with the rows that it rests on, and its interval."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES
from cutline.engine.sums import KINDS
from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.histograms import Bins
from cutline.stats.monitoring.margins import margin_below
from cutline.stats.monitoring.sample import Sample, Way


@lru_cache(256)
def growth(metric: Metric) -> int | None:
    """0 for a rate, and 1 for a total such as cost, which doubles with the rows. None for anything else."""
    classes, score = np.array([[53.0, 17, 11], [3, 7, 29]]), np.tile([0.1, 0.4, 0.8], 2)
    facts = pl.DataFrame({"threshold": [0.5, 0.5], PROBABILITIES: True})
    bins = Bins(facts, "gt", np.arange(2).repeat(3), score, score, score > 0.5)
    once, twice = bins.metrics([metric], np.hstack([classes, 2 * classes]))[metric.name]
    return next((power for power in (0, 1) if np.isclose(twice, once * 2**power, equal_nan=True)), None)


def is_smooth(metric: Metric) -> bool:
    """Whether its noise can be told from its slopes. That of a best value or of a condition cannot."""
    cells = pl.DataFrame(schema=dict.fromkeys([*CELLS, *metric.expr.meta.root_names()], pl.Float64))
    is_condition = metric.term is not None and cells.select(metric.expr).dtypes[0] == pl.Boolean
    is_raised = any(own.is_raised_by_noise for own in (metric, *metric.uses))
    return metric.interval is not None and not (is_condition or is_raised) and growth(metric) is not None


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
    def is_total(self) -> bool:
        return growth(self.metric) == 1

    @cached_property
    def value(self) -> Array:
        value = self.sample.values[self.way][self.metric.name]
        return value * quotient(np.ones(1), self.sample.size(self.way)) if self.is_total else value

    def _by_class(self, groups: Array) -> Array:
        slopes = self.sample.slopes(self.metric, self.way, groups)
        if not self.is_total:
            return slopes
        return quotient(
            slopes - self.value[groups, None, None], self.sample.size(self.way)[groups, None, None]
        )

    def slopes(self, groups: Array) -> Slopes:
        by_class = self._by_class(groups)
        own = np.zeros((*by_class.shape[:2], KINDS))
        if self.way == "measured":
            own[..., :2], calibration = by_class, np.zeros(own.shape)
        else:
            mixed = by_class[..., 0] + self.sample.rate[groups] * (by_class[..., 1] - by_class[..., 0])
            own[..., : KINDS if self.way == "estimated" else 2] = mixed[..., np.newaxis]
            calibration = self._through_calibration(by_class, groups)
        return (
            Slopes(0 * own, own + calibration) if self.sample is self.reference else Slopes(own, calibration)
        )

    def _through_calibration(self, by_class: Array, groups: Array) -> Array:
        """A row of the reference moves its step's rate, and so all of the sample's rows in that step."""
        series = self.sample.series[groups]
        known, row = self.reference.weight[series, :, :2], self.reference.row_weight[series, :, :2]
        moved = (by_class[..., 1] - by_class[..., 0]) * self.sample.classes[self.way][groups].sum(axis=-1)
        moved /= np.where(known.any(axis=-1), known.sum(axis=-1), row.max(axis=-1))
        rate = np.where(
            known.any(axis=-1), quotient(known[..., 1], known.sum(axis=-1)), self.sample.rate[groups]
        )
        return np.stack([-rate * moved, (1 - rate) * moved, 0 * moved], axis=-1)

    def _row_weight(self) -> Array:
        """Weights often go by the label. For rows that have none, the reference shows how."""
        if self.way == "measured":
            return self.sample.row_weight
        sides = (self.sample.histograms, self.reference.histograms)
        ours, theirs = (side.size / side.effective_rows for side in sides)
        series = self.sample.series
        return np.asarray(self.reference.row_weight[series] * (ours / theirs[series])[:, None, None])

    def margins(self, z: float) -> tuple[Array, Array]:
        """Below and above the value. An estimate's allow for the labels that are yet to be drawn."""
        sample, found = self.sample, np.full((2, len(self.value)), np.nan)
        groups = np.flatnonzero(np.isfinite(self.value))
        by_class = self._by_class(groups)
        parts = [_kinds(sample.classes[self.way][groups], self._row_weight()[groups, :, :2], by_class)]
        if self.way != "measured":
            slopes = self._through_calibration(by_class, groups)
            parts.append(kinds_of(self.reference, sample.series[groups], slopes))
        rows, effects = np.concatenate(parts, axis=2)
        found[:, groups] = margin_below(rows, effects, z), margin_below(rows, -effects, z)
        below, above = found * sample.size(self.way) if self.is_total else found
        return below, above


def _kinds(weight: Array, row_weight: Array, slopes: Array) -> Array:
    """The numbers of rows and the effects of one, each as groups × kinds of rows."""
    return np.array([weight / row_weight, slopes * row_weight]).reshape(
        2, len(weight), np.prod(weight.shape[1:])
    )


def kinds_of(sample: Sample, groups: Array, slopes: Array) -> Array:
    return _kinds(sample.weight[groups], sample.row_weight[groups], slopes)
