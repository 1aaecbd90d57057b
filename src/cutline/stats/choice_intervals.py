"""Intervals and tests for a metric at a threshold that was chosen for it on the same rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from cutline.engine.batches import BUCKETS
from cutline.engine.curves.blocks import Curves
from cutline.engine.parallel import in_threads
from cutline.metrics.record import Array, Metric
from cutline.stats.choice_draws import ChoiceDraws, Choices
from cutline.stats.curve_draws import Deviations
from cutline.stats.curve_intervals import ends_of
from cutline.stats.draws import Level

_DRAWN, _WIDER = slice(1, BUCKETS + 1), 2


class ChosenMetric:
    """The metric has the `merit` that chose. `flagged` are the weights at the choice, as classes × groups."""

    def __init__(self, curves: Curves, metric: Metric, flagged: Array, hashes: str | None) -> None:
        assert metric.merit is not None
        self.metric, self.sign = metric, 1 if metric.best == "high" else -1
        self.draws = ChoiceDraws(curves, metric.merit, np.nan_to_num(flagged), hashes)

    def deviations(self, groups: Iterable[int]) -> Deviations:
        moved = _deviations(list(map(self.draws.of, groups)))
        return moved._replace(drawn=self.sign * moved.drawn, unseen=self.sign * moved.unseen)

    def ends(self, values: Array, thresholds: Array, level: Level) -> Array:
        """By group: the two ends for the metric on new rows, and the two for the best threshold."""
        low, high = sorted(self.sign * end for end in self.metric.range)
        merit = replace(self.metric, range=(low, high), interval="chosen draws")

        def of_group(group: int) -> list[float]:
            choices = self.draws.of(group)
            with np.errstate(invalid="ignore"):
                ((lower, upper),) = ends_of(
                    [merit], self.sign * values[None, [group]], _deviations([choices]), level
                )
            # What a draw gains by its own choice over the sample, the sample has gained over new rows.
            optimism = np.nan_to_num(choices.merit - choices.in_sample)[_DRAWN].mean().clip(0)
            ends = [self.sign * (lower[0] - optimism), self.sign * upper[0]][:: self.sign]
            return [*ends, *_threshold_ends(choices, thresholds[group], level)]

        found = np.full((len(values), 4), np.nan)
        chosen = np.flatnonzero(~np.isnan(values))
        found[chosen] = np.reshape(list(in_threads(of_group, chosen.tolist())), (-1, 4))
        return found.T


def _deviations(choices: Sequence[Choices]) -> Deviations:
    """A draw in which no cut is allowed counts as the worst of the others."""
    merits = np.array([own.merit for own in choices])
    worst = np.fmin.reduce(merits, axis=1, keepdims=True)
    return Deviations.of(
        np.where(np.isnan(merits), worst, merits)[np.newaxis], [own.evidence for own in choices]
    )


def _threshold_ends(choices: Choices, chosen: float, level: Level) -> list[float]:
    """Draws cling to the sample's own peaks, and so spread too little. They are taken at a wider level."""
    drawn = np.sort(choices.threshold[_DRAWN])
    if not (size := np.count_nonzero(~np.isnan(drawn))) or not choices.evidence.buckets:
        return [np.nan, np.nan]
    beyond = int(size * level.tail / _WIDER)
    return [min(drawn[beyond], chosen), max(choices.above(drawn[size - 1 - beyond]), chosen)]
