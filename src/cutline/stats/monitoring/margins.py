"""How far noise can have moved a figure, given how much one more row of each kind would move it.

The counts of rows are taken as Poisson's, and the margin is where their likelihood ratio reaches z² / 2.
Unlike z standard errors, that holds far out in the tail and on a handful of positives, and it allows for a
kind of row that the sample lacks.
"""

import numpy as np

from cutline.metrics.record import Array

_HALVINGS, _REACH = 9, 4.0


def standard_error(rows: Array, effects: Array) -> Array:
    """The arrays are figures × kinds of rows."""
    return np.asarray(np.sqrt((rows * np.square(effects)).sum(axis=1)))


def margin_below(rows: Array, effects: Array, z: float) -> Array:
    """By how much the truth may lie below each figure. NaN if nothing moves it."""
    with np.errstate(divide="ignore", invalid="ignore"):
        # The likeliest counts that give a lower figure are rows / (1 + tilt × effects), for some tilt.
        most = (1 - 1e-9) / np.abs(np.minimum(effects.min(axis=1), 0))
        usual = np.minimum(z / standard_error(rows, effects), most)
        low, high = usual / _REACH, np.minimum(usual * _REACH**2, most)
        for _ in range(_HALVINGS):
            tilt = np.sqrt(low * high)
            moved = tilt[:, np.newaxis] * effects
            is_short = (rows * (np.log1p(moved) - moved / (1 + moved))).sum(axis=1) < z**2 / 2
            low, high = np.where(is_short, tilt, low), np.where(is_short, high, tilt)
        # Every tilt gives a bound, and the one that was sought gives the least.
        moved = low[:, np.newaxis] * effects
        margin = (z**2 / 2 + (rows * (moved - np.log1p(moved))).sum(axis=1)) / low
    return np.where(np.isinf(usual) & effects.any(axis=1), 0, margin)  # A row could only raise it.
