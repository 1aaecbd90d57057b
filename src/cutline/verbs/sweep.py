"""`sweep`: counts and metrics for every model, segment and threshold."""

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from cutline.errors import ArgumentError
from cutline.evaluation.pieces import Sweep, counted_columns, to_hold
from cutline.evaluation.running import deferred_pieces
from cutline.evaluation.schema import reserve, sweep_columns, threshold_spec
from cutline.expressions import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.metrics.record import Metric, with_metrics
from cutline.options import verb
from cutline.policies.grids import Grid, Thresholds, parse_grid
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.verbs.options import Interval, ManyThresholds, Metrics


@verb
def sweep(
    predictions: Input,
    *,
    thresholds: ManyThresholds = "auto",
    metrics: Metrics = None,
    interval: Interval = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Counts and metrics at many thresholds.

    One row for each model, segment and threshold, with tp, fp, fn and tn. The default metrics are accuracy,
    precision, recall and f1. To count only some groups, give `where`: a filter on the result saves no work,
    since every row is still read and checked.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.sweep(rows, thresholds=[0.3, 0.7], metrics="recall").collect().rows()
    [(0.3, 2, 1, 0, 1, 1.0), (0.7, 1, 0, 1, 2, 0.5)]
    """
    bound, level = bind(predictions, options), Level.of(interval)
    asked = threshold_metrics(bound, bound.default_policy).beside_counts(metrics)
    return lazy_sweep(bound, bound.default_policy, sweep_grid(bound, thresholds, asked, level), asked, level)


def sweep_grid(
    predictions: BoundPredictions,
    thresholds: Thresholds | None,
    metrics: Sequence[Metric],
    level: Level | None,
) -> Grid:
    """The grid, if the job can be swept on it."""
    grid = parse_grid("auto" if thresholds is None else thresholds)
    if grid != "auto":
        predictions.needs_scores("--thresholds")
    if grid == "all" and threshold_spec(predictions, (), metrics, level).buckets:
        raise ArgumentError(
            "Intervals under --unit or with a cost column are resampled at each threshold, which is too much "
            "for --thresholds all. Use a grid, such as quantiles:200."
        )
    return grid


def lazy_sweep(
    predictions: BoundPredictions,
    policy: Policy,
    thresholds: Grid | None,
    metrics: Sequence[Metric],
    level: Level | None,
) -> pl.LazyFrame:
    """With no grid, at the job's policy.

    The metrics stay expressions in the plan, so that those that a query drops are never computed.
    """
    schema = predictions.schema(sweep_columns(predictions, policy, metrics, level))
    reserve(predictions, metrics)
    counted, held = counted_columns(predictions, policy, metrics, level), to_hold(schema)
    counts = deferred_pieces(
        predictions, lambda e: Sweep(e, thresholds or e.policy, metrics, level).pieces(held), counted, policy
    )
    return with_metrics(counts, metrics).select(map(column, schema))
