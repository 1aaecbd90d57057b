"""Intervals at a pair of thresholds, where the reviewed rows are two more cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import REVIEWED, ROW_COST
from cutline.engine.counting.confusion import Confusion
from cutline.engine.parallel import in_threads, slices
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.stats.draws import Level, bucket_weights, small_sample_factor
from cutline.stats.evidence import effective_buckets
from cutline.stats.threshold_intervals import (
    BLOCK,
    CELL_CLASSES,
    CellSums,
    clipped_interval,
    cost_draws,
    interval_columns,
    metrics_at_size,
    percentiles,
)


def review_intervals(
    confusion: Confusion, frame: pl.DataFrame, metrics: Sequence[Metric], level: Level, *, clustered: bool
) -> pl.DataFrame:
    """As `interval_columns`, which serves the proportions of the automatic decisions."""
    shares = [metric for metric in metrics if metric.interval == "wilson"]
    rest = [metric for metric in metrics if metric not in shares]

    def block(at: slice) -> pl.DataFrame:
        part, point, found = confusion[at], with_metrics(frame[at], rest), []
        spread = CellSums.of(part.cells, np.append(CELL_CLASSES, [1, 0]), clustered=clustered)
        stretch = np.ones(len(part))
        if clustered and spread.buckets is not None:
            by_class = [spread.buckets[cells].sum(axis=0) for cells in ([0, 2, 4], [1, 3, 5])]
            stretch = small_sample_factor(np.minimum(*map(effective_buckets, by_class)), level)
        for metric in rest:
            is_priced = ROW_COST in metric.reads()
            costs: list[Array | None] = [None]
            if is_priced and spread.buckets is None:
                found += clipped_interval(metric, point[metric.name], *[np.full(len(part), np.nan)] * 2)
                continue
            if is_priced:
                costs = [cost_draws(part.after_review()), part.columns()[ROW_COST] @ bucket_weights()]
            draws, size = spread.draws(by_bucket=clustered or is_priced), spread.sums.sum(axis=0)
            drawn = (metrics_at_size(point, size, draws, cost, [metric])[metric.name] for cost in costs)
            lows, highs = zip(*(percentiles(own, stretch, level) for own in drawn), strict=True)
            found += clipped_interval(metric, point[metric.name], np.min(lows, 0), np.max(highs, 0))
        return pl.DataFrame(found)

    columns = list(pl.concat(in_threads(block, slices(len(confusion), BLOCK)))) if rest else []
    if shares:
        cells = {name: six[: -len(REVIEWED)] for name, six in confusion.cells.items()}
        automatic = replace(confusion, cells=cells, review_threshold=None)
        columns.extend(interval_columns(automatic, frame, shares, level, clustered=clustered))
    return pl.DataFrame(columns)
