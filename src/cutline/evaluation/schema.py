"""The columns of a table of metrics, and what has to be counted for them. Nothing here reads a row."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from cutline.columns import BOUNDS, CELLS, ENDS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.engine.batches import BY_STRATUM, COSTS, STRATUM, HashColumn
from cutline.engine.counting.bins import Fixed
from cutline.engine.curves.statistics import fits_of, statistics_of, summands_by_bins
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError
from cutline.evaluation.cautions import check_method
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import lack_for
from cutline.inputs.class_columns import flag_for
from cutline.metrics.record import Metric, with_metrics
from cutline.policies.grids import even_edges, turned_grid
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level


def with_ends(types: Schema, level: Level | None) -> Schema:
    """Each column, followed by the ends of its interval if one is asked for."""
    columns: dict[str, Any] = {}
    for name, dtype in types.items():
        columns[name] = dtype
        if level:
            columns |= {name + end: pl.Float64 for end in ENDS}
    return columns


def count_type(predictions: BoundPredictions, policy: Policy) -> pl.DataType:
    return pl.Float64() if predictions.weighted or policy.splits_ties else pl.Int64()


def threshold_columns(policy: Policy) -> tuple[str, ...]:
    return ("threshold", REVIEW_THRESHOLD) if policy.has_review else ("threshold",)


def confusion_columns(predictions: BoundPredictions, policy: Policy) -> Schema:
    """The columns that metrics at a threshold are computed from."""
    cells = (*CELLS, *REVIEWED) if policy.has_review else CELLS
    columns: dict[str, Any] = dict.fromkeys(threshold_columns(policy), pl.Float64)
    columns |= dict.fromkeys(cells, count_type(predictions, policy))
    columns[PROBABILITIES] = pl.Boolean
    if predictions.costs:
        columns[ROW_COST] = pl.Float64
    return columns


def metric_columns(
    predictions: BoundPredictions, policy: Policy, metrics: Sequence[Metric], level: Level | None
) -> Schema:
    """The metrics, each with its interval and its bounds. Refuses those that the predictions cannot give."""
    inputs: dict[str, Any] = dict(confusion_columns(predictions, policy))
    for metric in metrics:
        _check_metric(predictions, metric)
        of_sums, of_curve = statistics_of([metric])
        for statistic in of_sums:
            counts_rows = statistic.summands == ("weight",) and not predictions.weighted
            inputs[statistic.column] = (
                pl.Int64 if counts_rows or statistic.summands == ("rows",) else pl.Float64
            )
        inputs |= {statistic.column: pl.Float64 for statistic in of_curve}
        inputs |= {statistic.column: pl.Float64 for statistic in fits_of([metric])}
        inputs |= {statistic.column: pl.Float64 for statistic in metric.over_classes}
    if level:
        check_method(predictions, metrics, level)
    types = with_metrics(pl.DataFrame(schema=inputs), metrics).schema
    columns: dict[str, Any] = {}
    for metric in metrics:
        columns |= with_ends({metric.name: types[metric.name]}, level if metric.interval else None)
        if is_bounded(predictions, metric):
            columns |= {metric.name + end: pl.Float64 for end in BOUNDS}
    return columns


def sweep_columns(
    predictions: BoundPredictions, policy: Policy, metrics: Sequence[Metric], level: Level | None
) -> Schema:
    """A sweep's columns after its keys."""
    return {
        **dict.fromkeys(threshold_columns(policy), pl.Float64),
        **dict.fromkeys(CELLS, count_type(predictions, policy)),
        **metric_columns(predictions, policy, metrics, level),
    }


def reserve(predictions: BoundPredictions, metrics: Iterable[Metric], *names: str) -> None:
    """Refuse a key named like a column that is computed on the way to the result."""
    used = [each.name for metric in metrics for each in (metric, *metric.uses)]
    predictions.schema(dict.fromkeys([*names, *used], pl.Float64))


def _check_metric(predictions: BoundPredictions, metric: Metric) -> None:
    if predictions.why_no_labels and not metric.is_load and metric.canonical != "rows":
        predictions.needs_label_column()
    lack = lack_for(predictions, metric)
    if lack == "scores":
        predictions.needs_scores(metric.name)
    if lack == "guesses":
        raise ArgumentError(
            f"{metric.name} needs scores, or rows with ranked lists of at least that many guesses. "
            f"{spell('--predicted')} gives fewer."
        )
    if lack == "rows" or metric.is_fitted:
        predictions.needs_rows(metric.name)
    many = predictions.classes
    if many and not many.is_ordered and any(used.needs_order for used in (metric, *metric.uses)):
        # In the alphabet's order, `high` comes before `low`.
        raise ArgumentError(
            f"{metric.name} depends on the order of the classes, and these are only sorted as text. "
            f"Name them in their order, as in {flag_for(many.known.names)}."
        )
    for statistic in metric.over_classes:
        for part in statistic.parts:
            _check_metric(predictions, part)
    if metric.reads_scores:
        predictions.needs_scores(metric.name)
    if metric.needs_curve and metric.canonical is None:
        predictions.needs_rows(f'An expression over curve measures, such as "{metric.name}",')
    for of_sums in statistics_of([metric])[0]:
        needs_even_bins(predictions, of_sums.bins or 1)


def needs_even_bins(predictions: BoundPredictions, bins: int) -> None:
    """Refuse stored counts that do not have their edges."""
    edges = turned_grid(even_edges(bins), predictions.rule)
    if predictions.grid is not None and not set(edges) <= set(predictions.grid):
        raise ArgumentError(
            f"ece and calibration need the edges of {bins} even bins, which are not all on the grid of "
            f"these counts. Give other {spell('--bins')}, or count again on the default grid."
        )


def is_bounded(predictions: BoundPredictions, metric: Metric) -> bool:
    """Whether stored counts give it only within bounds."""
    return predictions.stored is not None and metric.needs_curve


def threshold_spec(
    predictions: BoundPredictions, thresholds: Fixed, metrics: Sequence[Metric], level: Level | None
) -> CountSpec:
    """What to count for metrics at these thresholds.

    Their intervals need the weights' squares, and buckets where the four cells do not tell how they vary.
    """
    summands = ["weight"]
    if level and (predictions.weighted or predictions.has_strata):
        summands += ["weight_squared", "rows"]
    if level and predictions.has_strata:
        summands.append(BY_STRATUM)
    if predictions.costs:
        summands += COSTS
    buckets: HashColumn | None = None
    if level and predictions.unit:
        buckets = "unit"
    elif level and predictions.stored is None and any(ROW_COST in metric.reads() for metric in metrics):
        buckets = "row"
    elif level and predictions.has_strata:
        buckets = STRATUM
    if isinstance(thresholds, tuple):
        thresholds = turned_grid(thresholds, predictions.rule)
    return CountSpec(thresholds, tuple(summands), buckets)


def curve_specs(
    predictions: BoundPredictions, metrics: Sequence[Metric], estimated: Sequence[Metric]
) -> dict[int, CountSpec]:
    """What to count for metrics over all thresholds, by the number of even bins."""
    has_share = any(metric.interval == "wilson" for metric in estimated)
    buckets: HashColumn | None = "unit" if has_share and predictions.unit else None
    for_intervals = ["weight_squared"] if has_share else []
    if has_share and predictions.has_strata:
        buckets = buckets or STRATUM
        for_intervals.append(BY_STRATUM)
    return {
        bins: CountSpec(even_edges(bins), (*summands, *for_intervals), buckets)
        for bins, summands in summands_by_bins(statistics_of(metrics)[0]).items()
    }
