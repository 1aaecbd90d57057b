"""Where a few labels tell most: the strata of a segment, and how many labels each gets (Neyman's allocation).

A case is worth labelling as far as its label is in doubt, and as far as that would move the metrics. Its
chance of being positive is only guessed from its scores. A wrong guess costs precision and never causes bias.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.metrics.record import Array, Metric
from cutline.stats.monitoring.histograms import step_slopes

_STEPS = 12  # Of the curve on either side of the threshold, within which rows move a metric alike.
_DOUBT = 0.02  # No guess is taken to be surer than this share of the mean one.
_FAIR_SHARE = 0.15  # Of the labels, which go to the strata by their size alone.
_PER_STRATUM = 12
_MOST_STRATA = 14  # Or so, in one segment.
_HARD_GUESSES = (0.05, 0.85)


def chances(scores: Array, flags: Array, *, are_probabilities: bool, is_hard: bool) -> Array:
    """A guess at each case's chance of being positive, from one model."""
    from scipy.special import expit, ndtri

    if is_hard:
        return np.take(_HARD_GUESSES, flags.astype(np.intp))
    if are_probabilities:
        return scores.astype(np.float64).clip(0, 1)
    # As for a good model on normal scores, whose threshold lies where the two classes are equally likely.
    rank = (pl.Series(scores).rank().to_numpy() - 0.5) / len(scores)
    return np.asarray(expit(2.5 * (ndtri(rank) - ndtri(np.clip(1 - flags.mean(), 0.01, 0.99)))))


def variances(
    metrics: Sequence[Metric], scores: Array, flags: Array, weight: Array, chance: Array, thresholds: Array
) -> Array:
    """What each case's unknown label adds to the metrics' variance. The first two are models × cases.

    Each metric counts alike. With several models, so do the differences between them.
    """
    chance = (1 - _DOUBT) * chance + _DOUBT * np.average(chance, weights=weight).clip(0.01, 0.99)
    doubt = np.square(weight) * chance * (1 - chance)
    total = np.zeros(len(weight))
    for metric in metrics:
        stakes = np.array(
            [_stakes(metric, *model, weight, chance) for model in zip(scores, flags, thresholds, strict=True)]
        )
        variance = doubt * (np.square(stakes).mean(axis=0) + 4 * stakes.var(axis=0))
        if variance.sum() > 0:
            total += variance / variance.sum()
    return total


def _stakes(
    metric: Metric, score: Array, flag: Array, threshold: float, weight: Array, chance: Array
) -> Array:
    """By how much the metric differs, for each unit of weight, if a case is positive and not negative."""
    step = np.zeros(len(score), np.intp)
    for side in np.unique(flag):
        # Even steps of the positives, which most curves turn on.
        rows = np.flatnonzero(flag == side)
        shares = np.arange(1, _STEPS) / _STEPS
        edges = np.quantile(score[rows], shares, weights=(weight * chance)[rows], method="inverted_cdf")
        step[rows] = np.searchsorted(edges, score[rows]) + _STEPS * side
    table = np.column_stack([np.bincount(step, weight * share, 2 * _STEPS) for share in (1 - chance, chance)])
    means = np.bincount(step, weight * chance, 2 * _STEPS) / np.maximum(table.sum(axis=1), 1e-300)
    group = pl.DataFrame({"threshold": [threshold], PROBABILITIES: True})
    flagged = np.arange(2 * _STEPS) >= _STEPS
    (slopes,) = step_slopes(metric, group, "gt", table[np.newaxis], flagged[np.newaxis], means[np.newaxis])
    return np.asarray(np.nan_to_num(slopes[:, 1] - slopes[:, 0])[step])


def claims(variance: Array, weight: Array) -> Array:
    """Each case's share of a segment's labels, if it could have a stratum of its own."""
    error = np.sqrt(variance)
    fair = weight / weight.sum()
    return fair if not error.any() else _FAIR_SHARE * fair + (1 - _FAIR_SHARE) * error / error.sum()


def strata_of_bins(by_bin: Array, labels: int) -> Array:
    """From claims as patterns × bins to each one's stratum.

    Strata are runs of bins with like claims in all.
    """
    if labels < 2 * len(by_bin):
        return np.zeros(by_bin.shape, np.intp)
    shares = by_bin.sum(axis=1, keepdims=True)
    counts = np.maximum(np.rint(shares * min(labels / _PER_STRATUM, _MOST_STRATA)), 1)
    middle = (np.cumsum(by_bin, axis=1) - by_bin / 2) / np.maximum(shares, 1e-300)
    within = np.minimum(middle * counts, counts - 1).astype(np.intp)
    # An empty bin joins the stratum below it, since a rare case may yet fall into it.
    lowest = np.take_along_axis(within, (by_bin > 0).argmax(axis=1, keepdims=True), axis=1)
    within = np.maximum.accumulate(np.where(by_bin > 0, within, lowest), axis=1)
    _, numbers = np.unique(within + _MOST_STRATA * np.arange(len(by_bin))[:, np.newaxis], return_inverse=True)
    return numbers.reshape(by_bin.shape)


def shared_out(labels: int, wishes: Array, sizes: Array) -> Array:
    """Whole numbers that add up to `labels`, in proportion to the wishes, within 2 and each size."""
    least = np.minimum(sizes, 2 if labels >= np.minimum(sizes, 2).sum() else 1)
    wishes = np.maximum(wishes, 1e-9 * wishes.max(initial=1e-100))
    low, high = 0.0, float((sizes / wishes).max())
    for _ in range(200):
        scale = (low + high) / 2
        low, high = (scale, high) if np.clip(scale * wishes, least, sizes).sum() <= labels else (low, scale)
    exact = np.clip(low * wishes, least, sizes)
    counts = np.floor(exact).astype(np.int64)
    # The largest remainders get what is left.
    remainders = np.where(counts < sizes, exact - counts, -1)
    counts[np.argsort(-remainders, kind="stable")[: labels - counts.sum()]] += 1
    return counts
