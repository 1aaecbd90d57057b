"""Intervals for the gap between the highest and the lowest of several rates.

The extremes of many noisy rates lie apart by chance. So the end that claims a gap holds for all pairs of
groups at once. The other end needs no such allowance: it holds if it does for the one pair that is truly
furthest apart. Two rates' own intervals are joined by Newcombe's method, on a log scale for the ratio.
"""

from typing import NamedTuple

import numpy as np

from cutline.engine.parallel import slices
from cutline.metrics.record import Array

_CONTENDERS, _STEPS = 24, 2048  # Groups that can be an extreme; and thresholds that are taken together.
_NO_RATE = 1e-12  # Stands for 0, whose logarithm is needed.


class Rates(NamedTuple):
    """Each as groups × thresholds. The wide ends hold for all pairs at once."""

    value: Array
    low: Array
    high: Array
    wide_low: Array
    wide_high: Array


def gap_ends(rates: Rates) -> dict[str, Array]:
    """The ends of the difference and of the ratio, for each threshold."""
    least, most = _ends(rates)
    log_least, log_most = _ends(Rates(*(np.log(own.clip(_NO_RATE)) for own in rates)))
    ratio_low = np.exp(-log_most)
    return {
        "difference_low": least,
        "difference_high": most.clip(None, 1),
        "ratio_low": np.where(ratio_low < np.sqrt(_NO_RATE), 0, ratio_low),
        "ratio_high": np.exp(-log_least),
    }


def _ends(rates: Rates) -> tuple[Array, Array]:
    pieces = [Rates(*(own[:, at] for own in rates)) for at in slices(rates.value.shape[1], _STEPS)]
    least = np.concatenate([_widest(own.value, own.wide_low, own.wide_high, -1) for own in pieces])
    most = np.concatenate([_widest(own.value, own.high, own.low, 1) for own in pieces])
    unknown = np.where(np.isnan(rates).any(axis=(0, 1)), np.nan, 0)
    return least.clip(0) + unknown, most.clip(0) + unknown


def _widest(value: Array, of_upper: Array, of_lower: Array, sign: int) -> Array:
    """The largest end of any pair's difference, from the ends that the upper and the lower rate take."""
    upper, lower = (
        np.argsort(-of_upper, axis=0)[:_CONTENDERS, None],
        np.argsort(of_lower, axis=0)[None, :_CONTENDERS],
    )
    steps = np.arange(value.shape[1])
    margin = np.hypot((of_upper - value)[upper, steps], (of_lower - value)[lower, steps])
    ends = value[upper, steps] - value[lower, steps] + sign * margin
    return np.asarray(np.where(upper == lower, -np.inf, ends).max(axis=(0, 1)))
