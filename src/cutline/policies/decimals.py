"""The shortest decimal among the thresholds that flag the same rows."""

from typing import Any

import numpy as np
import polars as pl

from cutline.metrics.record import Array
from cutline.policies.grids import FLAGS, Rule, as_printed, in_precision


def shortest_between(passed: Array, flagged: Array, dtype: np.dtype[Any], rule: Rule) -> Array:
    """Thresholds that flag each score of `flagged` and not the one of `passed`. NaN stands for no such score.

    It is a multiple of the largest power of ten that will do, and of those the nearest to the gap's middle.
    """
    passed, flagged, flags = passed.astype(dtype), flagged.astype(dtype), FLAGS[rule]
    low, high = passed.astype(np.float64), flagged.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        # An open end reaches just far enough to take in a round number.
        low = np.where(np.isfinite(low), low, np.nan_to_num(high - np.maximum(np.abs(high), 1), nan=-1))
        high = np.where(np.isfinite(high), high, np.nan_to_num(low + np.maximum(np.abs(low), 1)))
        exponent = np.floor(np.log10(np.maximum(np.abs(low), np.abs(high)).clip(1e-300))).astype(np.int64) + 1
    own, end = (passed, -np.inf) if rule == "gt" else (flagged, np.inf)
    middle, left = low / 2 + high / 2, np.arange(len(own))

    def parts(threshold: Array, at: Array) -> Array:
        """In the scores' own type and in Float64, as a join with the saved threshold would compare them."""
        cuts = in_precision(threshold, dtype), threshold
        sides = [~flags(passed[at], cut) & (flags(flagged[at], cut) | np.isnan(flagged[at])) for cut in cuts]
        return sides[0] & sides[1]

    printed = as_printed(own)  # The score itself is always right, and is kept where nothing is shorter.
    found = np.where(np.isnan(own), end, np.where(parts(printed, left), printed, own.astype(np.float64)))
    for digits in range(17):
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            scaled = np.nan_to_num(middle[left] / 10.0 ** (exponent[left] - digits), posinf=0, neginf=0)
        nearest = np.round(scaled)
        settled = np.zeros(len(left), bool)
        for multiple in (nearest + np.where(scaled >= nearest, 1, -1), nearest):
            decimal = _decimal(multiple, exponent[left] - digits)
            cut = in_precision(decimal, dtype)
            fits = parts(decimal, left) & np.isfinite(decimal) & (cut >= low[left]) & (cut <= high[left])
            found[left[fits]] = decimal[fits]
            settled |= fits
        if not len(left := left[~settled]):
            break
    return found + 0.0


def _decimal(multiple: Array, exponent: Array) -> Array:
    """Through text, which gives the nearest double where a product need not."""
    parts = pl.DataFrame({"multiple": multiple.astype(np.int64), "exponent": exponent})
    return parts.select(pl.format("{}e{}", "multiple", "exponent").cast(pl.Float64)).to_series().to_numpy()
