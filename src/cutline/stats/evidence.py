"""How much independent evidence some rows amount to, and what a row that the sample lacks could change.

A small sample that happens to hold no hard case looks more certain than a large one. So where evidence is
thin, each end of an interval allows for one more row, of the kind that would move it furthest.
"""

import numpy as np

from cutline.metrics.record import Array
from cutline.stats.draws import Level

FEWEST_UNITS = 2  # Effective ones. With fewer, nothing shows how units differ.


def quotient(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator is."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))


def effective_buckets(sums: Array) -> Array:
    """How many equal buckets these amount to, along the last axis (Kish). It is 0 for too few to go by."""
    size = np.square(quotient(sums.sum(axis=-1), np.linalg.norm(sums, axis=-1)))
    return np.where(size > FEWEST_UNITS - 1e-9, size, 0)


def unit_weight(sums: Array) -> Array:
    """What the unit of a typical row weighs, from how unevenly the hash has filled the buckets."""
    return quotient(sums.var(axis=-1, ddof=1), np.abs(sums).mean(axis=-1))


def largest_weight(sums: Array) -> Array:
    """As `unit_weight`, but drawn further toward the largest units. It is Σw³ / Σw²."""
    centred = sums - sums.mean(axis=-1, keepdims=True)
    return np.maximum(quotient((centred**3).sum(axis=-1), (centred**2).sum(axis=-1)), unit_weight(sums))


def scarcity(size: Array) -> Array:
    """From 1 where the scarcer class amounts to few rows, to 0 where it has plenty."""
    return np.asarray(np.interp(size, [30, 150], [1, 0]))


def unseen_share(effect: Array, error: Array, size: Array) -> Array:
    """How much of an unseen row to allow for: none until its effect nears the standard error.

    The more rows the scarcer class amounts to, the less likely it is that the sample lacks such a one.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.clip(np.abs(effect) / error / (0.6 * np.clip(size / 25, 1, 5)) - 1, 0, 1))


def unseen_margin(effect: Array, share: Array, half: Array, level: Level) -> Array:
    """Half an interval's width, with so much of an unseen row. That row's own weight is exponential."""
    rows = -np.log(level.tail) - 1  # With no other spread, the end lies at that quantile.
    return np.asarray(share * np.abs(effect) + np.hypot(half, np.sqrt(share) * rows * effect))


def least_mean(mean: Array, variance: Array, rows: Array, level: Level) -> Array:
    """The lower end for a mean of so many values from 0 to 1, with one more value of 0 among them.

    That is Gaffke's bound, through a beta distribution with its mean and variance. For values of 0 and 1 it
    is Clopper and Pearson's, and so tail^(1/rows) if all are 1.
    """
    from scipy.special import betaincinv

    with np.errstate(divide="ignore", invalid="ignore"):
        centre = mean * rows / (rows + 1)
        squares = np.minimum(variance * (rows - 1) + np.square(mean), mean) * rows / (rows + 1)
        size = centre * (1 - centre) * (rows + 2) / (squares - np.square(centre)) - 1
        return np.where(mean > 0, betaincinv(centre * size, (1 - centre) * size, level.tail), 0)
