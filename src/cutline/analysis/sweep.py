"""`sweep`: counts and metrics for every model, segment and threshold."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis.intervals import buckets_for
from cutline.analysis.tables import MetricTable
from cutline.counting.bins import GridBins
from cutline.counting.confusion import from_stretch, unify_precision
from cutline.counting.counts import MAX_RESULT_ROWS
from cutline.counting.curves import Curves, Stretch
from cutline.counting.grids import Grid, Quantiles, Thresholds, as_printed, parse_grid
from cutline.counting.job import Input, Job, Options, make_job
from cutline.counting.looks import auto_grid, look, quantile_grid
from cutline.counting.rows import Rows, load
from cutline.counting.totals import with_totals
from cutline.errors import ArgumentError, DataError
from cutline.expressions import Columns

HARD_CUT = 0.5  # Hard predictions are counted as scores of 0 and 1.


def sweep(
    predictions: Input,
    *,
    thresholds: Thresholds = "auto",
    metrics: Columns | None = None,
    interval: float | None = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each model, segment and threshold, with tp, fp, fn, tn and the metrics.

    Args:
        thresholds: Numbers, or `auto`, `0:1:0.05`, `quantiles:100`, or `all` for the exact curve.
        metrics: Names, aliases, expressions or `all`. Default: accuracy, precision, recall and f1.
        interval: A level such as 0.95, which adds `NAME_low` and `NAME_high`.
        options: The segments (`by`, `time`, `every`, `bands`, `totals`) and any option of `Predictions`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.sweep(rows, thresholds=[0.3, 0.7], metrics="recall").collect().rows()
    [(0.3, 2, 1, 0, 1, 1.0), (0.7, 1, 0, 1, 2, 0.5)]
    """
    return sweep_of(MetricTable.of(make_job(predictions, options), metrics, interval), parse_grid(thresholds))


def sweep_of(table: MetricTable, grid: Grid) -> pl.LazyFrame:
    """The sweep of a job that is already bound."""
    job = table.job
    if grid != "auto":
        job.needs_scores("--thresholds")
    if grid != "all":
        return table.lazy(lambda: table.at(GridBins(settled_grid(job, grid), job.binding.rule)))
    if table.level and buckets_for(job, table.metrics):
        raise ArgumentError(
            "Intervals under --unit or with a cost column are resampled at each threshold, which is too much "
            "for --thresholds all. Use a grid, such as quantiles:200."
        )
    return table.lazy(lambda: with_totals(job, load(job), lambda rows: _every_score(table, rows)))


def settled_grid(job: Job, grid: Grid) -> tuple[float, ...]:
    """The thresholds of any grid but `all`."""
    if isinstance(grid, tuple):
        return grid
    if job.binding.hard:
        return (HARD_CUT,)
    if isinstance(grid, Quantiles):
        return quantile_grid(look(job), grid, job.binding.rule)
    return auto_grid(look(job))


def _every_score(table: MetricTable, rows: Rows) -> pl.DataFrame:
    rule = table.job.binding.rule
    rows = rows.copy() if table.job.totals else rows
    sizes = unify_precision(rows, rule)
    curves, groups = Curves(rows, table.sums), rows.groups().described()
    points = sum(curves.map(lambda stretch: len(stretch.firsts)))
    if points > MAX_RESULT_ROWS:
        raise DataError(
            f"--thresholds all would give {points:,} rows, more than the limit of {MAX_RESULT_ROWS:,}. "
            "Use a grid such as quantiles:1000. `summary` and `choose` are exact without this table."
        )

    def frame(stretch: Stretch) -> pl.DataFrame:
        confusion = from_stretch(stretch, table.sums, rule)
        printed = confusion.threshold.astype(np.float64)
        for size in (2, 4):
            narrow = np.flatnonzero(sizes[confusion.group] == size)
            printed[narrow] = as_printed(printed[narrow].astype(f"f{size}"))
        return table.frame(replace(confusion, threshold=printed + 0.0), groups)

    return pl.concat(curves.map(frame))
