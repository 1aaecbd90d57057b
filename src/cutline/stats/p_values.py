"""P-values, and their adjustment for many tests. NaN stands for a test that could not be made."""

import numpy as np

from cutline.metrics.record import Array


def two_sided(difference: Array, error: Array, samples: Array) -> Array:
    """Student's test of no difference. With infinitely many samples it is the normal one."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stdtr(np.where(samples > 1, samples - 1, np.nan), -np.abs(difference) / error)
    # With no spread to go by, equal values are equal and unequal ones cannot be judged.
    return np.where(error > 0, p, np.where((difference == 0) & (error == 0), 1, np.nan))


def holm(p: Array) -> Array:
    """Holm's adjustment: the chance of any false alarm among the tests stays below the level."""
    order, adjusted = _tested(p), np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def benjamini_hochberg(p: Array) -> Array:
    """Benjamini and Hochberg's adjustment: the expected share of false discoveries stays below the level."""
    order, adjusted = _tested(p)[::-1], np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(p[order] * len(order) / np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _tested(p: Array) -> Array:
    return np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
