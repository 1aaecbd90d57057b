"""Proven bounds on the metrics of a curve whose points are bins, within which the order is unknown.

Every order of a bin's rows gives a ROC curve between two extremes: its positives all above its negatives, and
all below them. The areas, the crossing and the convex hull move one way between those.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import BOUNDS
from cutline.engine.curves.blocks import Curves, PointSums, run_starts
from cutline.engine.curves.statistics import Partial, block_statistics, merge_blocks, statistics_of
from cutline.metrics.record import Array, Metric, with_metrics


def bound_columns(table: pl.DataFrame, metrics: Sequence[Metric], curves: Curves) -> list[pl.Series]:
    """`NAME_min` and `NAME_max`, given the table of values in which each bin's rows tie."""
    statistics = statistics_of(metrics)[1]

    def extremes(points: PointSums, group: Array) -> list[Partial]:
        best, worst = (block_statistics(statistics, *_arranged(points, group, top)) for top in (1, 0))
        return [best, worst | {each: (group, each.least(points)) for each in statistics if each.least}]

    sides = (
        merge_blocks(side, curves.rows.size())
        for side in zip(*curves.map(lambda block: extremes(block.sums("weight"), block.group)), strict=True)
    )
    tables = [table, *(with_metrics(table.with_columns(**side), metrics) for side in sides)]
    return [
        pl.Series(
            metric.name + end, pick([t[metric.name].to_numpy() for t in tables], axis=0), nan_to_null=True
        )
        for metric in metrics
        for end, pick in zip(BOUNDS, (np.min, np.max), strict=True)
    ]


def _arranged(points: PointSums, group: Array, top: int) -> tuple[PointSums, Array]:
    """Each point as two, with the class `top` above the other."""
    at = np.zeros((2, 2 * len(group)), points.at.dtype)
    at[1 - top, 0::2], at[top, 1::2] = points.at[1 - top], points.at[top]
    kept = np.flatnonzero(at.sum(axis=0))
    group = np.repeat(group, 2)[kept]
    return PointSums(at[:, kept], run_starts(group), points.beyond), group
