"""Proven bounds on the `shapes` of a curve whose points are bins, within which the order is unknown.

Every order of a bin's rows gives a ROC curve between two extremes: its positives all above its negatives, and
all below them. The areas, the crossing and the convex hull move one way between those.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.analysis.shapes import ISOTONIC, Partial, Shapes
from cutline.catalog import Metric, with_metrics
from cutline.counting.curves import Curves, Split, Stretch, run_starts
from cutline.counting.grids import Array

BOUNDS = ("_min", "_max")


def bound_columns(
    table: pl.DataFrame, metrics: Sequence[Metric], curves: Curves, shapes: Shapes
) -> list[pl.Series]:
    """`NAME_min` and `NAME_max`, given the table of `Summary.values`, in which each bin's rows tie."""

    def extremes(stretch: Stretch) -> list[Partial]:
        curve = stretch.split("weight")
        best, worst = (shapes.gather(*_arranged(curve, stretch.group, top)) for top in (1, 0))
        if "_precision_sum" in worst:
            worst["_precision_sum"] = stretch.group, _least_precision_sum(curve)
        return [best, worst]

    best, worst = (
        shapes.combine(side, curves.rows.size()) for side in zip(*curves.map(extremes), strict=True)
    )
    if (gap := "_widest_gap") in best:  # It counts to either side, and the bins' edges are on every curve.
        best[gap], worst[gap] = np.maximum(best[gap], worst[gap]), table[gap].to_numpy()
    if ISOTONIC in worst:
        worst[ISOTONIC] = table[ISOTONIC].to_numpy()
    ends = [with_metrics(table.with_columns(**side), metrics) for side in (best, worst)]
    return [
        pl.Series(
            metric.name + end,
            pick([t[metric.name].to_numpy() for t in (table, *ends)], axis=0),
            nan_to_null=True,
        )
        for metric in metrics
        for end, pick in zip(BOUNDS, (np.min, np.max), strict=True)
    ]


def _arranged(curve: Split, group: Array, top: int) -> tuple[Split, Array]:
    """Each point as two, with the class `top` above the other."""
    at = np.zeros((2, 2 * len(group)), curve.at.dtype)
    at[1 - top, 0::2], at[top, 1::2] = curve.at[1 - top], curve.at[top]
    kept = np.flatnonzero(at.sum(axis=0))
    group = np.repeat(group, 2)[kept]
    return Split(at[:, kept], run_starts(group), curve.beyond), group


def _least_precision_sum(curve: Split) -> Array:
    """A bin's negatives come first, and its positives in ever smaller steps: ∫ tp / (tp + fp) over tp."""
    (fp, tp), (negatives, positives) = curve.above, curve.at
    alarms = fp + negatives
    return positives - alarms * np.log1p(positives / np.where(alarms > 0, tp + alarms, 1))
