"""The verbs that give confusion counts: `sweep` at many thresholds, `matrix` at one, and `confusion`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import polars as pl

from cutline.columns import ACTUAL, CELLS, PREDICTED
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.pieces import Sweep, counted_columns, to_hold, written_in_pieces
from cutline.evaluation.running import deferred, deferred_pieces
from cutline.evaluation.schema import count_type, reserve, sweep_columns, threshold_spec
from cutline.evaluation.tables import metric_table, pair_table
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Metric, with_metrics
from cutline.options import verb
from cutline.policies.grids import Grid, Thresholds, parse_grid
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level
from cutline.verbs.folds import OverFolds, with_folds
from cutline.verbs.options import (
    Folds,
    Interval,
    IntervalMethod,
    ManyThresholds,
    Metrics,
    OneThreshold,
    ReviewTop,
    Top,
    TopPer,
    refuse_unused_costs,
)


@verb
def sweep(
    predictions: Input,
    *,
    thresholds: ManyThresholds = "auto",
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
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
    bound = bind(predictions, options, needs_labels="for some figures")
    bound.needs_top_class("sweep")
    level = Level.of(interval, interval_method)
    resolved = threshold_metrics(bound, bound.default_policy).beside_counts(metrics)
    grid = sweep_grid(bound, thresholds, resolved, level)
    return _lazy_sweep(bound, bound.default_policy, grid, resolved, level)


def sweep_to_write(predictions: Input, **arguments: Any) -> pl.LazyFrame:
    """`sweep`, for a caller that writes the rows as they come. It is not refused for want of memory."""
    with written_in_pieces():
        return sweep(predictions, **arguments)


def sweep_grid(
    predictions: BoundPredictions,
    thresholds: Thresholds | None,
    metrics: Sequence[Metric],
    level: Level | None,
) -> Grid:
    """The grid. Refuses one on which these predictions cannot be swept."""
    grid = parse_grid("auto" if thresholds is None else thresholds)
    if grid != "auto":
        predictions.needs_scores(spell("--thresholds"))
    if grid == "all" and threshold_spec(predictions, (), metrics, level).buckets:
        raise ArgumentError(
            "Intervals with units, strata or a cost column keep 256 sums for each threshold, "
            f"which is too much for {spell('--thresholds', 'all')}. Use a grid, such as quantiles:200."
        )
    return grid


def _lazy_sweep(
    predictions: BoundPredictions,
    policy: Policy,
    grid: Grid | None,
    metrics: Sequence[Metric],
    level: Level | None,
) -> pl.LazyFrame:
    """On the grid or, if there is none, at the policy's thresholds.

    The metrics stay expressions in the plan, so that those that a query drops are never computed.
    """
    schema = predictions.schema(sweep_columns(predictions, policy, metrics, level))
    reserve(predictions, metrics)
    kept_columns = to_hold(schema)

    def pieces(evaluation: Evaluation) -> Iterator[pl.DataFrame]:
        return Sweep(evaluation, grid or evaluation.policy, metrics, level).pieces(kept_columns)

    counts_schema = counted_columns(predictions, policy, metrics, level)
    counts = deferred_pieces(replace(predictions, allows_unknown=True), pieces, counts_schema, policy)
    table = with_metrics(counts, metrics).select(map(column, schema))
    if predictions.why_no_labels is None:
        return table
    if not metrics:
        predictions.needs_label_column()
    return table.with_columns(pl.lit(None, schema[cell]).alias(cell) for cell in CELLS)


@verb
def matrix(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    folds: Folds = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The confusion matrix at one threshold, beside the baselines.

    The result is the sweep's row for each model and segment. With `folds`, the counts are their sums.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.matrix(rows, threshold=0.7).select("tp", "fp", "fn", "tn", "accuracy").collect().row(0)
    (1, 0, 1, 2, 0.75)
    """
    plan = plan_matrix(
        predictions,
        threshold=threshold,
        top=top,
        top_per=top_per,
        review_top=review_top,
        metrics=metrics,
        interval=interval,
        interval_method=interval_method,
        folds=folds,
        **options,
    )
    if not plan.fold_keys:
        return _lazy_sweep(plan.predictions, plan.policy, None, plan.metrics, plan.level)

    def table(evaluation: Evaluation) -> pl.DataFrame:
        return metric_table(evaluation, plan.metrics, policy=evaluation.policy)

    reserve(plan.predictions, plan.metrics)
    columns = sweep_columns(plan.predictions, plan.policy, plan.metrics, None)
    return OverFolds(plan.fold_keys, plan.metrics, columns, table).lazily(plan.predictions, plan.policy)


@dataclass(frozen=True)
class MatrixPlan:
    """The arguments of `matrix`, checked against the predictions."""

    predictions: BoundPredictions
    policy: Policy
    metrics: list[Metric]
    level: Level | None
    fold_keys: list[str]


def plan_matrix(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    folds: Folds = None,
    **options: Unpack[Options],
) -> MatrixPlan:
    """What `matrix` would do with these arguments. No row is read."""
    level = Level.of(interval, interval_method)
    bound = bind(
        predictions, options, threshold=threshold, needs_labels=True if folds else "for some figures"
    )
    bound, fold_keys = with_folds(bound, folds, level)
    bound, policy = at_threshold(
        bound, threshold, top, top_per, review_top=review_top, folds=fold_keys, takes_review=True
    )
    resolved = threshold_metrics(bound, policy).beside_counts(metrics)
    return MatrixPlan(bound, policy, resolved, level, fold_keys)


@verb
def confusion(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The full confusion matrix: a count for every pair of actual and predicted class.

    One row for each model, segment and pair, those with no case too. Among many classes the predicted one has
    the top score, and is the first of tied ones. `threshold` is for two classes.

    >>> import cutline as cl
    >>> pets = cl.from_arrays(["cat", "dog", "eel"], predicted=["cat", "cat", "eel"], classes="all")
    >>> cl.confusion(pets).filter(actual="dog").collect().rows()
    [('dog', 'cat', 1), ('dog', 'dog', 0), ('dog', 'eel', 0)]
    """
    bound = bind(predictions, options, threshold=threshold, per_class=False)
    refuse_unused_costs(bound, options)
    if bound.classes and threshold is not None:
        raise ArgumentError(
            "At a threshold a case can be flagged for several classes, or for none. matrix gives each "
            f"class's counts there. For the full matrix, leave {spell('--threshold')} out."
        )
    bound, policy = at_threshold(bound, threshold, top, top_per, review_top=review_top)
    schema = bound.schema(pair_columns(bound, policy))
    return deferred(bound, lambda evaluation: evaluation.with_totals(pair_table), schema, policy)


def pair_columns(predictions: BoundPredictions, policy: Policy) -> Schema:
    """The columns of `confusion` after its keys."""
    if predictions.classes and predictions.classes.multilabel:
        raise ArgumentError(
            "A case with several labels has no one cell in a full matrix. matrix gives each label's counts."
        )
    return {ACTUAL: pl.String, PREDICTED: pl.String, "count": count_type(predictions, policy)}
