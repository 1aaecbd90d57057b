"""Fitting each group's function from scores to probabilities."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cutline.engine.batches import Batch
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.curves.rows import Rows
from cutline.metrics.curve import isotonic_blocks
from cutline.metrics.record import Array
from cutline.policies.recalibration import Sigmoid, Steps, log_odds

_MOST_STEPS = 100  # Of Newton's method.
_SETTLED = 1e-10  # A step this small ends it.


class _Pools(NamedTuple):
    """Runs of neighbouring scores, in the order of the rows."""

    group: Array
    weights: Array  # As classes × pools.
    lowest: Array  # Each pool's lowest score.
    highest: Array

    def merged(self) -> "_Pools":
        """With neighbours merged until the share of positives rises within each group."""
        firsts = isotonic_blocks(self.group, self.weights)
        lasts = np.append(firsts[1:], len(self.group)) - 1
        weights = np.add.reduceat(self.weights, firsts, axis=1)
        return _Pools(self.group[firsts], weights, self.lowest[firsts], self.highest[lasts])


def fit_isotonic(curves: Curves) -> list[Steps]:
    """The rising function that is nearest to the labels. Each level keeps its lowest and highest score."""

    def pools_of(block: CurveBlock) -> _Pools:
        return _Pools(block.group, block.sums("weight").at, block.score, block.score).merged()

    fields = [np.concatenate(blocks, axis=-1) for blocks in zip(*curves.map(pools_of), strict=True)]
    pools = _Pools(*fields).merged()
    score_ranges = np.nan_to_num(np.column_stack([pools.lowest, pools.highest]).astype(np.float64))
    levels = pools.weights[1] / pools.weights.sum(axis=0)
    offsets = np.searchsorted(pools.group, np.arange(curves.rows.size() + 1))
    functions = []
    for first, end in pairwise(offsets.tolist()):
        scores, places = np.unique(score_ranges[first:end], return_index=True)
        functions.append(Steps(scores, levels[first:end][places // 2]))
    return functions


def fit_sigmoid(rows: Rows, probabilities: Array, sizes: Array) -> list[Sigmoid]:
    """Platt's scaling. `probabilities` says which groups' scores are such, and are taken as log odds.

    His targets stop short of 0 and 1, which keeps the slope finite where the classes do not overlap.
    They depend on the size of the sample, so the weights are scaled by `sizes`, the rows as groups × classes,
    until a row of the lighter class weighs 1.
    """
    from scipy.special import expit

    def sum_by_group(terms: Callable[[Batch, Array], list[Array]]) -> Array:
        """One pass over the rows. `terms` takes a batch and its scores on the scale of the fit."""

        def of_batch(batch: Batch) -> Array:
            score = batch.score.astype(np.float64)
            x = np.where(probabilities[batch.group], log_odds(score), score)
            weight = 1 if batch.weight is None else batch.weight
            return np.array(
                [np.bincount(batch.group, weight * term, rows.size()) for term in terms(batch, x)]
            )

        return np.sum(list(rows.map(of_batch)), axis=0)

    negatives, positives, sum_of_x = sum_by_group(lambda batch, x: [~batch.positive, batch.positive, x])
    total = negatives + positives
    mean = sum_of_x / total
    (sum_of_squares,) = sum_by_group(lambda batch, x: [np.square(x - mean[batch.group])])
    spread = np.sqrt(sum_of_squares / total)
    spread = np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)  # A single score gives no slope.

    with np.errstate(invalid="ignore"):
        lighter_row = np.fmin(negatives / sizes[:, 0], positives / sizes[:, 1])
    negatives = negatives / lighter_row
    positives = positives / lighter_row
    targets = np.array([1 / (negatives + 2), (positives + 1) / (positives + 2)])

    def loss_and_derivatives(line: Array) -> Array:
        def terms(batch: Batch, x: Array) -> list[Array]:
            x = (x - mean[batch.group]) / spread[batch.group]
            logit = line[0, batch.group] * x + line[1, batch.group]
            target = targets[batch.positive.astype(np.intp), batch.group]
            probability = expit(logit)
            loss = np.logaddexp(0, logit) - target * logit
            error = probability - target
            curvature = probability * (1 - probability)
            return [loss, error * x, error, curvature * x * x, curvature * x, curvature]

        return sum_by_group(terms) / total

    flat_line = np.array([np.zeros(len(mean)), np.log((positives + 1) / (negatives + 1))])
    standardised_slope, intercept = _best_lines(loss_and_derivatives, flat_line)
    slope = standardised_slope / spread
    intercept = intercept - slope * mean
    return list(map(Sigmoid, slope.tolist(), intercept.tolist(), probabilities.tolist()))


def _best_lines(loss_and_derivatives: Callable[[Array], Array], start: Array) -> Array:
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


def fit_prior(sampled: Array, true: Array) -> list[Sigmoid]:
    """Bayes' rule, from the odds of the rows to those of their weights. Both are groups × classes."""
    negative, positive = np.log(true / sampled).T
    return [Sigmoid(1.0, shift, True) for shift in (positive - negative).tolist()]
