"""Logistic regression of the labels on one number, for all groups at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.curves.blocks import Curves, PointSums
from cutline.engine.curves.rows import Rows
from cutline.metrics.record import EPSILON, Array, FitStatistic
from cutline.policies.recalibration import log_odds

_MOST_STEPS = 100  # Of Newton's method.
_SETTLED = 1e-10  # A step this small ends it.
_LONGEST_STEP = 10  # Of an intercept that is fitted alone, in log odds.


def sums_by_group(rows: Rows, terms: Callable[[Batch], Sequence[Array]]) -> Array:
    """The weighted sums of some terms, as terms × groups, from one pass over the rows."""

    def of_batch(batch: Batch) -> Array:
        weight = 1 if batch.weight is None else batch.weight
        return np.array([np.bincount(batch.group, weight * term, rows.size()) for term in terms(batch)])

    return sum(rows.map(of_batch), np.zeros((len(terms(rows[:0])), rows.size())))


def loss_terms(line: Array, batch: Batch, x: Array, target: Array) -> list[Array]:
    """Each row's log loss under its group's line, then its gradient and the three entries of its Hessian."""
    from scipy.special import expit

    logit = line[0, batch.group] * x + line[1, batch.group]
    probability = expit(logit)
    error = probability - target
    curvature = probability * (1 - probability)
    loss = np.logaddexp(0, logit) - target * logit
    return [loss, error * x, error, curvature * x * x, curvature * x, curvature]


def best_lines(loss_and_derivatives: Callable[[Array], Array], start: Array) -> Array:
    """The slopes and intercepts of least loss, as 2 × groups, by Newton's method.

    All groups take each step in one pass over the rows, which SciPy's optimizers cannot do.
    """
    best = start
    step = np.zeros_like(best)
    least_loss = np.full(best.shape[1], np.inf)
    for _ in range(_MOST_STEPS):
        line = best + step
        # The gradient, and the three entries of the Hessian: a is the slope and b the intercept.
        loss, d_a, d_b, d_aa, d_ab, d_bb = loss_and_derivatives(line)
        d_aa = d_aa + 1e-14 * d_bb  # Keeps the Hessian invertible where all scores are equal.
        determinant = np.maximum(d_aa * d_bb - d_ab * d_ab, 1e-300)
        newton_step = np.array([d_ab * d_b - d_bb * d_a, d_ab * d_a - d_aa * d_b]) / determinant
        is_better = loss <= least_loss * (1 + 1e-13)
        best = np.where(is_better, line, best)
        least_loss = np.where(is_better, loss, least_loss)
        step = np.where(is_better, newton_step, step / 2)
        if np.abs(step).max() < _SETTLED:
            break
    return best


class Lines(NamedTuple):
    """For each group, the line from the scores' log odds to the labels'. NaN where there is no best one."""

    slope: Array
    intercept: Array
    # How the statistic moves with a row's error: that times the row's log odds, and that alone.
    by_log_odds: Array
    by_error: Array

    @classmethod
    def fitted(cls, fit: FitStatistic, curves: Curves, groups: pl.DataFrame) -> "Lines":
        rows = curves.rows
        negatives, positives = sums_by_group(rows, lambda batch: [~batch.positive, batch.positive])
        total = np.maximum(negatives + positives, np.finfo(np.float64).tiny)
        is_defined = groups[PROBABILITIES].fill_null(False).to_numpy() & (negatives > 0) & (positives > 0)
        start = np.array([np.ones(rows.size()), np.zeros(rows.size())])
        if fit.has_slope:
            is_defined &= _classes_overlap(curves)
            # A wrong score of 0 or 1 has infinite log odds,
            # so the slope would tell only how they are clipped.
            is_defined &= sums_by_group(rows, _is_certain_and_wrong)[0] == 0
            odds = np.divide(positives, negatives, out=np.ones(rows.size()), where=is_defined)
            start = np.array([np.zeros(rows.size()), np.log(odds)])
        at_rest = np.array([[0], [0], [0], [1], [0], [1]])

        def loss_and_derivatives(line: Array) -> Array:
            sums = sums_by_group(
                rows, lambda batch: loss_terms(line, batch, log_odds(batch.score), batch.positive)
            )
            sums = np.where(is_defined, sums / total, at_rest)
            if not fit.has_slope:
                sums[[1, 3, 4]] = at_rest[[1, 3, 4]]
                sums[5] = np.maximum(sums[5], np.abs(sums[2]) / _LONGEST_STEP)
            return sums

        line = best_lines(loss_and_derivatives, start)
        _, d_a, d_b, d_aa, d_ab, d_bb = loss_and_derivatives(line)
        determinant = d_aa * d_bb - d_ab * d_ab
        # The statistic's row of the inverse Hessian.
        inverse = np.array([d_bb, -d_ab] if fit.has_slope else [-d_ab, d_aa])
        inverse /= np.where(determinant > 0, determinant, np.nan)
        is_settled = np.abs(inverse[0] * d_a + inverse[1] * d_b) < 1e-6
        return cls(*np.where(is_defined & is_settled, [*line, *(inverse / total)], np.nan))

    def columns(self, fit: FitStatistic) -> list[pl.Series]:
        """The statistic, and what `in_table` needs."""
        value = pl.Series(fit.column, self.slope if fit.has_slope else self.intercept, nan_to_null=True)
        return [
            value,
            *(pl.Series(f"{fit.column} {name}", values) for name, values in self._asdict().items()),
        ]

    @classmethod
    def in_table(cls, fit: FitStatistic, table: pl.DataFrame) -> "Lines":
        return cls(*(table[f"{fit.column} {name}"].to_numpy() for name in cls._fields))

    def with_rows(self, fit: FitStatistic, rows: Batch) -> Array:
        """About what the statistic would be with each of these rows added to its group."""
        change = rows.weight * self.slopes(rows)
        if not fit.has_slope:
            return np.asarray(self.intercept[rows.group] + change)
        # Wrong rows at the ends flatten the line, ever less so, and do not turn it round.
        slope = self.slope[rows.group]
        flattening = np.where(change * slope < 0, np.abs(change), 0)
        return np.asarray(slope + change / (1 + flattening / np.maximum(np.abs(slope), EPSILON)))

    def slopes(self, rows: Batch) -> Array:
        """How the statistic moves with each row's weight."""
        from scipy.special import expit

        slope, intercept, by_log_odds, by_error = (values[rows.group] for values in self)
        x = log_odds(rows.score)
        return np.nan_to_num((rows.positive - expit(slope * x + intercept)) * (by_log_odds * x + by_error))


def _is_certain_and_wrong(rows: Batch) -> list[Array]:
    return [np.where(rows.positive, rows.score <= 0, rows.score >= 1)]


def _classes_overlap(curves: Curves) -> Array:
    """By group, whether each class has a row above one of the other. If not, no slope is steep enough."""

    def pairs(points: PointSums, group: Array) -> Array:
        return np.array(
            [np.bincount(group, terms, curves.rows.size()) for terms in points.at * points.above[::-1]]
        )

    return np.asarray((sum(curves.points(pairs), np.zeros((2, curves.rows.size()))) > 0).all(axis=0))
