"""DeLong's variance of ROC AUC, and of a difference of two, for plain, weighted and clustered rows."""

from dataclasses import dataclass, replace

import numpy as np

from cutline.columns import POSITIVE
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.curves.rows import Rows
from cutline.engine.sums import BUCKET, CountSpec
from cutline.metrics.record import Array
from cutline.stats.draws import Level
from cutline.stats.evidence import effective_buckets, least_mean, unit_weight

_FEW_ERRORS, _AMPLE_ERRORS = 3, 7


@dataclass(frozen=True)
class Variance:
    """By group. NaN where a class has fewer than two rows."""

    value: Array
    samples: Array  # For Student's t: the buckets that it was estimated from, or infinity.
    rarer: Array  # How many independent rows or units the smaller class amounts to.
    by_bucket: Array | None = None  # The influences' sums, where rows are clustered.


def influence(curves: Curves, auc: Array) -> Array:
    """For each sorted row, by how much a unit of weight there moves its group's AUC."""

    def of_rows(block: CurveBlock) -> Array:
        curve = block.sums("weight")
        with np.errstate(divide="ignore", invalid="ignore"):
            outranked_by = (curve.above + curve.at / 2) / curve.totals
            by_class = (np.array([outranked_by[1], 1 - outranked_by[0]]) - auc[block.group]) / curve.totals
        by_row = block.by_row(by_class)
        return np.where(block.rows.positive, by_row[1], by_row[0])

    return curves.by_row(of_rows, np.float64, corners=True)


def thinness(auc: Array, rarer: Array) -> Array:
    """From 0 to 1. DeLong's interval fails where the misordered pairs amount to only a few rows."""
    return np.clip((_AMPLE_ERRORS - rarer * np.minimum(auc, 1 - auc)) / (_AMPLE_ERRORS - _FEW_ERRORS), 0, 1)


def margins(auc: Array, found: Variance, half: Array, level: Level) -> tuple[Array, Array]:
    """Below and above the AUC: `half` where evidence is ample, and a bound for any distribution where not."""
    variance, share = np.square(half / level.z), thinness(auc, found.rarer)
    below, above = (
        np.where(
            share > 0, half + share * (side - least_mean(side, variance, found.rarer, level) - half), half
        )
        for side in (auc, 1 - auc)
    )
    return np.where(np.isnan(half), np.nan, below), np.where(np.isnan(half), np.nan, above)


def from_buckets(sums: Array, used: Array) -> Array:
    """The variance from influences summed by bucket, as groups × buckets (Obuchowski)."""
    return np.square(sums).sum(axis=1) * used / np.where(used > 1, used - 1, np.nan)


def variance(rows: Rows, influences: Array, *, clustered: bool) -> Variance:
    """The variance of a statistic with these influences. For a paired difference, give their differences."""
    data = rows.data.with_extras(influence=influences)
    names = ("rows", "weight", "weight_squared", "influence" if clustered else "influence_squared")
    spec = CountSpec((), names, "unit" if clustered else None)
    (sums,) = count_batches(replace(rows, data=data), [spec])
    counted, weight, squares, spread = (sums.array(name, BUCKET, POSITIVE) for name in names)
    with np.errstate(divide="ignore", invalid="ignore"):
        if clustered:
            by_class = weight.swapaxes(1, 2)
            heavy = np.maximum(unit_weight(by_class), squares.sum(axis=1) / weight.sum(axis=1))
            used, rarer = effective_buckets(by_class).min(axis=1), (weight.sum(axis=1) / heavy).min(axis=1)
            return Variance(from_buckets(spread.sum(axis=2), used), used, rarer, spread.sum(axis=2))
        size = weight[:, 0] / squares[:, 0] * weight[:, 0]  # Kish's: the number of rows, without weights.
        value = (spread[:, 0] * size / (size - 1)).sum(axis=1)
    # Unequal weights make the variance itself uncertain.
    rarer, is_even = size.min(axis=1), np.isclose(size, counted[:, 0], rtol=1e-9).all(axis=1)
    return Variance(np.where(rarer > 1 + 1e-9, value, np.nan), np.where(is_even, np.inf, rarer), rarer)
