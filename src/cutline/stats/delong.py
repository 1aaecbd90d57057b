"""DeLong's variance of ROC AUC, and of a difference of two, for plain, weighted and clustered rows."""

from dataclasses import dataclass, replace

import numpy as np

from cutline.engine.counting.counts import CountSpec, count_batches
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.curves.rows import Rows
from cutline.metrics.record import Array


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


def perfect_margin(rarer: Array, tail: float) -> Array:
    """How far below 1 the true AUC of a perfect ranking may lie, with that many disjoint pairs in order."""
    with np.errstate(divide="ignore"):
        return 1 - tail ** (1 / rarer)


def from_buckets(sums: Array, used: Array) -> Array:
    """The variance from influences summed by bucket, as groups × buckets (Obuchowski)."""
    return np.square(sums).sum(axis=1) * used / np.where(used > 1, used - 1, np.nan)


def variance(rows: Rows, influences: Array, *, clustered: bool) -> Variance:
    """The variance of a statistic with these influences. For a paired difference, give their differences."""
    data = rows.data.with_extras(influence=influences)
    names = ("weight", "weight_squared", "influence" if clustered else "influence_squared")
    spec = CountSpec((), names, "unit" if clustered else None)
    weight, squares, spread = (
        s[:, :, 0] for s in count_batches(replace(rows, data=data), [spec])[0].sums.values()
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        if clustered:
            used = np.count_nonzero(weight, axis=1).min(axis=1)
            return Variance(from_buckets(spread.sum(axis=2), used), used, used, spread.sum(axis=2))
        size = weight[:, 0] / squares[:, 0] * weight[:, 0]  # Kish's: the number of rows, without weights.
        value = (spread[:, 0] * size / (size - 1)).sum(axis=1)
    rarer = size.min(axis=1)
    return Variance(np.where(rarer > 1 + 1e-9, value, np.nan), np.full(len(value), np.inf), rarer)
