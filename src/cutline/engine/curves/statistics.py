"""The statistics that curve metrics ask for, gathered a block of the curve at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from cutline.engine.curves.blocks import Curves, PointSums, run_starts
from cutline.engine.curves.corners import Corners
from cutline.metrics.record import Array, CurveStatistic, Metric, SumStatistic

# For each statistic: some groups, and what they have of it so far.
Partial: TypeAlias = dict[CurveStatistic, tuple[Array, Array]]


def statistics_of(metrics: Iterable[Metric]) -> tuple[list[SumStatistic], list[CurveStatistic]]:
    """What these metrics read, each once."""
    found = dict.fromkeys(statistic for metric in metrics for statistic in metric.statistics)
    return [s for s in found if isinstance(s, SumStatistic)], [
        s for s in found if isinstance(s, CurveStatistic)
    ]


def summands_by_bins(statistics: Iterable[SumStatistic]) -> dict[int, tuple[str, ...]]:
    """What to sum, by the number of even bins. Sums that need no bins go along with some that do."""
    wanted = list(statistics)
    found = {bins: {"weight": None} for bins in sorted({each.bins for each in wanted if each.bins}) or [1]}
    for statistic in wanted:
        found[statistic.bins or max(found)] |= dict.fromkeys(statistic.summands)
    return {bins: tuple(summands) for bins, summands in found.items()}


def from_sums(
    statistics: Iterable[SumStatistic], sums: Mapping[int, Mapping[str, Array]]
) -> dict[str, Array]:
    """Their columns, from the sums of `summands_by_bins` as … × bins × classes."""
    return {statistic.column: statistic.of(sums[statistic.bins or max(sums)]) for statistic in statistics}


def block_statistics(statistics: Collection[CurveStatistic], points: PointSums, group: Array) -> Partial:
    """From some points, given the group of each."""
    found = {}
    with np.errstate(divide="ignore", invalid="ignore"):  # A group of one class is set to null later.
        for each in statistics:
            if each.pool is None:
                found[each] = group[points.starts], each.combine.reduceat(each.kernel(points), points.starts)
            else:
                found[each] = each.pool(group, points.at)
    return found


def merge_blocks(partials: Sequence[Partial], groups: int) -> dict[str, Array]:
    """One value for each group, from its blocks in order."""
    columns = {}
    for each in partials[0] if partials else ():
        group, values = (np.concatenate(a, axis=-1) for a in zip(*(p[each] for p in partials), strict=True))
        if each.pool is not None:
            group, pooled = each.pool(group, values)
            values = each.kernel(PointSums(pooled, run_starts(group)))
        starts, columns[each.column] = run_starts(group), np.zeros(groups)
        columns[each.column][group[starts]] = each.combine.reduceat(np.nan_to_num(values), starts)
    return columns


def from_curves(
    statistics: Collection[CurveStatistic], curves: Curves | Corners, groups: int
) -> dict[str, Array]:
    """Their columns, exactly."""
    return merge_blocks(list(curves.points(partial(block_statistics, statistics))), groups)
