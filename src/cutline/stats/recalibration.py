"""Fitting each group's function from scores to probabilities."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from cutline.engine.batches import Batch
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.curves.rows import Rows
from cutline.metrics.curve import isotonic_blocks
from cutline.metrics.record import Array
from cutline.policies.recalibration import Sigmoid, Steps, log_odds

_MOST_STEPS, _SETTLED = 100, 1e-10


def fit_isotonic(curves: Curves) -> list[Steps]:
    """The rising function that is nearest to the labels. Each level keeps its lowest and highest score."""

    def pooled(group: Array, classes: Array, ends: Array) -> tuple[Array, Array, Array]:
        firsts = isotonic_blocks(group, classes)
        lasts = np.append(firsts[1:], len(group)) - 1
        return (
            group[firsts],
            np.add.reduceat(classes, firsts, axis=1),
            np.array([ends[0, firsts], ends[1, lasts]]),
        )

    def local(block: CurveBlock) -> tuple[Array, Array, Array]:
        return pooled(
            block.group, block.sums("weight").at, np.broadcast_to(block.score, (2, len(block.score)))
        )

    group, classes, ends = pooled(
        *(np.concatenate(own, axis=-1) for own in zip(*curves.map(local), strict=True))
    )
    scores, levels = np.nan_to_num(ends.T.astype(np.float64)), classes[1] / classes.sum(axis=0)
    found = []
    for first, end in pairwise(np.searchsorted(group, np.arange(curves.rows.size() + 1)).tolist()):
        score, places = np.unique(scores[first:end], return_index=True)
        found.append(Steps(score, levels[first:end][places // 2]))
    return found


def fit_sigmoid(rows: Rows, probabilities: Array, sizes: Array) -> list[Sigmoid]:
    """Platt's scaling, by Newton's method. `probabilities` says which groups' scores are such.

    His targets stop short of 0 and 1, which keeps the slope finite where the classes do not overlap.
    They depend on the size of the sample, so the weights are scaled by `sizes`, the rows as groups × classes,
    until a row of the lighter class weighs 1.
    """
    from scipy.special import expit

    def summed(terms: Callable[[Batch, Array], list[Array]]) -> Array:
        def work(batch: Batch) -> Array:
            score, weight = batch.score.astype(np.float64), 1 if batch.weight is None else batch.weight
            scaled = np.where(probabilities[batch.group], log_odds(score), score)
            return np.array(
                [np.bincount(batch.group, weight * own, rows.size()) for own in terms(batch, scaled)]
            )

        return np.sum(list(rows.map(work)), axis=0)

    negatives, positives, total = summed(lambda batch, x: [~batch.positive, batch.positive, x])
    with np.errstate(invalid="ignore"):
        lighter = np.fmin(negatives / sizes[:, 0], positives / sizes[:, 1])
    weight = negatives + positives
    negatives, positives = negatives / lighter, positives / lighter
    mean = total / weight
    spread = np.sqrt(summed(lambda batch, x: [np.square(x - mean[batch.group])])[0] / weight)
    spread = np.where(spread > 1e-12 * np.abs(mean), spread, np.inf)  # One score gives no slope.
    targets = np.array([1 / (negatives + 2), (positives + 1) / (positives + 2)])

    def loss_and_slopes(batch: Batch, x: Array) -> list[Array]:
        x = (x - mean[batch.group]) / spread[batch.group]
        odds, target = (
            line[0, batch.group] * x + line[1, batch.group],
            targets[batch.positive * 1, batch.group],
        )
        chance = expit(odds)
        error, curvature = chance - target, chance * (1 - chance)
        return [
            np.logaddexp(0, odds) - target * odds,
            error * x,
            error,
            curvature * x * x,
            curvature * x,
            curvature,
        ]

    best = np.array([np.zeros(len(mean)), np.log((positives + 1) / (negatives + 1))])
    step, lowest = np.zeros_like(best), np.full(len(mean), np.inf)
    for _ in range(_MOST_STEPS):
        line = best + step
        loss, by_slope, by_intercept, xx, x1, ones = summed(loss_and_slopes) / weight
        is_lower, xx = loss <= lowest * (1 + 1e-13), xx + 1e-14 * ones
        newton = np.array([x1 * by_intercept - ones * by_slope, x1 * by_slope - xx * by_intercept])
        best, lowest = np.where(is_lower, line, best), np.where(is_lower, loss, lowest)
        step = np.where(is_lower, newton / np.maximum(xx * ones - x1 * x1, 1e-300), step / 2)
        if np.abs(step).max() < _SETTLED:
            break
    slope = best[0] / spread
    return list(map(Sigmoid, slope.tolist(), (best[1] - slope * mean).tolist(), probabilities.tolist()))


def fit_prior(sampled: Array, true: Array) -> list[Sigmoid]:
    """Bayes' rule, from the odds of the rows to those of their weights. Both are groups × classes."""
    negative, positive = np.log(true / sampled).T
    return [Sigmoid(1.0, shift, True) for shift in (positive - negative).tolist()]
