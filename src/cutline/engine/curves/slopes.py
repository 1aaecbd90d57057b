"""How the statistics of curves move: with the weight at each point, and with rows beyond a curve's ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.columns import CASE_COST, DISTANCE, LABEL_CELLS
from cutline.engine.batches import Batch
from cutline.engine.curves.blocks import CurveBlock, Curves, PointSums, run_starts, running
from cutline.metrics.record import Array, CurveStatistic, Slopes
from cutline.stored import STORED

# The four kinds of unseen row, in the order of `CELLS`: the label of each, and whether it has the top score.
UNSEEN_LABELS = np.array([1, 0, 1, 0])
UNSEEN_IS_TOP = np.array([True, True, False, False])


def unseen_rows(lowest: Array, highest: Array, weights: Array, seen: Batch) -> Batch:
    """The four kinds for each group, from its extreme scores and `weights` as groups × kinds."""
    group = np.arange(len(weights)).repeat(len(UNSEEN_LABELS))
    positive = np.tile(UNSEEN_LABELS == 1, len(weights))
    score = np.where(UNSEEN_IS_TOP, highest[:, np.newaxis], lowest[:, np.newaxis]).astype(seen.score.dtype)
    # Of a case with many labels, they are all right or all wrong.
    extras: dict[str, Array] = dict(zip(LABEL_CELLS, [positive, ~positive, ~positive, positive], strict=True))
    extras[DISTANCE] = np.ones(len(group))
    if STORED + "log_error" in seen.extras and seen.grid is None:
        # These are cases of many classes, whose scores do not tell their loss.
        extras |= {STORED + loss: np.full(len(group), np.nan) for loss in ("log_error", "squared_error")}
    if CASE_COST in seen.extras:
        extras[CASE_COST] = np.full(len(group), seen.extras[CASE_COST].max(initial=0))
    return Batch(group, positive, score.ravel(), weights.ravel(), extras)


class _Points(NamedTuple):
    at: Array
    above: Array
    totals: Array


class _Survey(NamedTuple):
    """What a first look at one block finds, for each of its groups."""

    start: int  # Its first row.
    groups: Array
    lowest: Array  # Of the scores.
    highest: Array
    with_unseen: Array  # What its points add once the curve has unseen rows, as statistics × kinds × groups.
    above: Array  # The sums of `Slopes.above`, as statistics × classes × groups.
    anywhere: Array


class StatisticSlopes:
    """A point's slope may depend on points in other blocks, so it starts with a look at all of them."""

    def __init__(self, curves: Curves, statistics: Sequence[CurveStatistic], unseen_weights: Array) -> None:
        """`unseen_weights` are groups × the kinds of unseen row."""
        self._statistics = statistics
        self._unseen_weights = unseen_weights
        surveys = list(curves.map(self._survey, corners=True))
        groups = len(unseen_weights)

        self._starts = np.array([survey.start for survey in surveys])
        self._from_below = np.zeros((len(statistics), 2, len(surveys)))
        self._anywhere = np.zeros((len(statistics), 2, groups))
        self._with_unseen = np.zeros((len(statistics), len(UNSEEN_LABELS), groups))
        above = np.zeros(self._anywhere.shape)
        lowest = np.zeros(groups)
        highest = np.zeros(groups)
        for number, survey in enumerate(surveys):
            self._from_below[..., number] = above[..., survey.groups[0]]
            above[..., survey.groups] += survey.above
            self._anywhere[..., survey.groups] += survey.anywhere
            self._with_unseen[..., survey.groups] += survey.with_unseen
            highest[survey.groups] = survey.highest
        for survey in reversed(surveys):
            lowest[survey.groups] = survey.lowest
        self.unseen = unseen_rows(lowest, highest, unseen_weights, curves.rows.data)

    def _survey(self, block: CurveBlock) -> _Survey:
        starts = run_starts(block.rows.group)
        scores = block.rows.score
        highest = scores[np.append(starts[1:], len(scores)) - 1]
        with_unseen = np.zeros((len(self._statistics), len(UNSEEN_LABELS), len(starts)))
        above, anywhere = np.zeros((2, len(self._statistics), 2, len(starts)))
        if self._statistics:
            points = block.sums("weight")
            for number, statistic in enumerate(self._statistics):
                slopes = _slopes(statistic, points)
                if slopes.above is not None:
                    above[number] = np.add.reduceat(slopes.above, points.starts, axis=1)
                if slopes.anywhere is not None:
                    anywhere[number] = np.add.reduceat(slopes.anywhere, points.starts, axis=1)
            for kind, (label, is_top) in enumerate(zip(UNSEEN_LABELS, UNSEEN_IS_TOP, strict=True)):
                added = np.zeros(points.at.shape)
                added[label] = self._unseen_weights[:, kind].take(block.group)
                moved = _Points(
                    points.at, points.above + added if is_top else points.above, points.totals + added
                )
                for number, statistic in enumerate(self._statistics):
                    with_unseen[number, kind] = np.add.reduceat(_terms(statistic, moved), points.starts)
        groups = block.rows.group[starts]
        return _Survey(block.span.start, groups, scores[starts], highest, with_unseen, above, anywhere)

    def at_points(self, block: CurveBlock, points: PointSums, statistic: CurveStatistic) -> Array:
        """How the statistic moves with the weight at each of the block's points, as classes × points."""
        number = self._statistics.index(statistic)
        slopes, above, anywhere = _slopes(statistic, points)
        if above is not None:
            # Later pieces of a large point were not surveyed, and go by its first.
            survey = np.searchsorted(self._starts, block.span.start, side="right") - 1
            slopes = slopes + running(above, points.starts, reverse=False)
            slopes += self._from_below[number, :, survey, np.newaxis]
        if anywhere is not None:
            slopes = slopes + self._anywhere[number][:, block.group]
        return slopes

    def with_unseen(self, statistic: CurveStatistic, totals: Array) -> Array:
        """Its values with each kind of unseen row in turn, as groups × kinds.

        `totals` are groups × classes.
        """
        unseen = self.unseen
        at = np.array([~unseen.positive, unseen.positive]) * self._unseen_weights.ravel()
        totals = totals.T[:, unseen.group]
        own_points = _Points(at, totals * ~np.tile(UNSEEN_IS_TOP, len(self._unseen_weights)), totals + at)
        of_others = self._with_unseen[self._statistics.index(statistic)].T
        return np.asarray(of_others + _terms(statistic, own_points).reshape(of_others.shape))


def _slopes(statistic: CurveStatistic, points: PointSums) -> Slopes:
    """They are NaN in a group of one class, which has no value either."""
    assert statistic.slopes is not None
    with np.errstate(divide="ignore", invalid="ignore"):
        return statistic.slopes(points)


def _terms(statistic: CurveStatistic, points: _Points) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return statistic.kernel(points)
