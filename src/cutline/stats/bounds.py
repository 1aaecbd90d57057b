"""Proven bounds on the metrics of a curve whose points are bins, within which the order is unknown.

Every order of a bin's rows gives a ROC curve between two extremes: its positives all above its negatives, and
all below them. The areas, the crossing and the convex hull move one way between those.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import BOUNDS
from cutline.engine.curves.blocks import CurveBlock, Curves, PointSums, run_starts
from cutline.engine.curves.statistics import Partial, block_statistics, merge_blocks, statistics_of
from cutline.metrics.record import Array, Metric, with_metrics


def bound_columns(table: pl.DataFrame, metrics: Sequence[Metric], curves: Curves) -> list[pl.Series]:
    """`NAME_min` and `NAME_max`, given the table of values in which each bin's rows tie."""
    _, statistics = statistics_of(metrics)

    def extremes(block: CurveBlock) -> tuple[Partial, Partial]:
        points = block.sums("weight")
        best = block_statistics(statistics, *_untied(points, block.group, upper_label=1))
        worst = block_statistics(statistics, *_untied(points, block.group, upper_label=0))
        for statistic in statistics:
            if statistic.least is not None:
                worst[statistic] = block.group, statistic.least(points)
        return best, worst

    tables = [table]
    for blocks in zip(*curves.map(extremes), strict=True):
        extreme = merge_blocks(blocks, curves.rows.size())
        tables.append(with_metrics(table.with_columns(**extreme), metrics))

    columns = []
    for metric in metrics:
        values = np.array([version[metric.name].to_numpy() for version in tables])
        columns.append(pl.Series(metric.name + BOUNDS[0], values.min(axis=0), nan_to_null=True))
        columns.append(pl.Series(metric.name + BOUNDS[1], values.max(axis=0), nan_to_null=True))
    return columns


def _untied(points: PointSums, group: Array, upper_label: int) -> tuple[PointSums, Array]:
    """Each point as two, with one class above the other, and the group of each new point."""
    lower_label = 1 - upper_label
    weights = np.zeros((2, 2 * len(group)), points.at.dtype)
    weights[lower_label, 0::2] = points.at[lower_label]
    weights[upper_label, 1::2] = points.at[upper_label]
    filled = np.flatnonzero(weights.sum(axis=0))
    group = np.repeat(group, 2)[filled]
    return PointSums(weights[:, filled], run_starts(group), points.beyond), group
