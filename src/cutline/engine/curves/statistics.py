"""The statistics that curve metrics ask for, gathered a block of the curve at a time."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cutline.engine.curves.blocks import Curves, PointSums, run_starts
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
    wanted = sorted(statistics, key=lambda statistic: -statistic.bins)
    found: dict[int, dict[str, None]] = {wanted[0].bins if wanted else 1: {"weight": None}}
    for statistic in wanted:
        summands = found.setdefault(statistic.bins if statistic.bins > 1 else max(found), {"weight": None})
        summands |= dict.fromkeys(statistic.summands)
    return {bins: tuple(summands) for bins, summands in found.items()}


def from_sums(
    statistics: Iterable[SumStatistic], sums: Mapping[int, Mapping[str, Array]]
) -> dict[str, Array]:
    """Their columns, from the sums of `summands_by_bins` as … × bins × classes."""
    return {
        statistic.column: statistic.of(sums.get(statistic.bins) or sums[max(sums)])
        for statistic in statistics
    }


def gathered(statistics: Collection[CurveStatistic], points: PointSums, group: Array) -> Partial:
    """From some points, given the group of each."""
    found = {}
    with np.errstate(divide="ignore", invalid="ignore"):  # A group of one class is set to null later.
        for each in statistics:
            if each.pool is None:
                found[each] = group[points.starts], each.combine.reduceat(each.kernel(points), points.starts)
            else:
                found[each] = each.pool(group, points.at)
    return found


def combined(partials: Sequence[Partial], groups: int) -> dict[str, Array]:
    """One value for each group, from its blocks in order."""
    columns = {}
    for each in partials[0] if partials else ():
        group, values = (np.concatenate(a, axis=-1) for a in zip(*(p[each] for p in partials), strict=True))
        if each.pool is not None:
            group, pooled = each.pool(group, values)
            values = each.kernel(PointSums(pooled, run_starts(group)))
        columns[each.column] = np.zeros(groups)
        each.combine.at(columns[each.column], group, np.nan_to_num(values))
    return columns


def from_curves(statistics: Collection[CurveStatistic], curves: Curves) -> dict[str, Array]:
    """Their columns, exactly."""
    partials = curves.map(lambda block: gathered(statistics, block.sums("weight"), block.group), corners=True)
    return combined(list(partials), curves.rows.size())
