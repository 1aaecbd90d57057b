"""The columns of a table of metrics, and what has to be counted for them. Nothing here reads a row."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from cutline.columns import BOUNDS, CELLS, ENDS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.engine.batches import COSTS
from cutline.engine.counting.bins import Fixed
from cutline.engine.counting.counts import CountSpec
from cutline.engine.curves.statistics import statistics_of, summands_by_bins
from cutline.engine.reading.scan import HashColumn
from cutline.inputs.job import Job, Schema
from cutline.metrics.record import Metric, with_metrics
from cutline.policies.grids import even_edges
from cutline.stats.draws import Level


def with_ends(types: Schema, level: Level | None) -> Schema:
    """Each column, followed by the ends of its interval if one is asked for."""
    ends = ENDS if level else ()
    return {name + end: pl.Float64 if end else dtype for name, dtype in types.items() for end in ("", *ends)}


def threshold_columns(job: Job) -> tuple[str, ...]:
    return ("threshold", REVIEW_THRESHOLD) if job.has_review else ("threshold",)


def confusion_columns(job: Job) -> Schema:
    """The columns that metrics at a threshold are computed from."""
    cost = {ROW_COST: pl.Float64} if job.binding.costs else {}
    return {
        **dict.fromkeys(threshold_columns(job), pl.Float64),
        **dict.fromkeys((*CELLS, *REVIEWED * job.has_review), job.count_type),
        PROBABILITIES: pl.Boolean,
        **cost,
    }


def metric_columns(job: Job, metrics: Sequence[Metric], level: Level | None) -> Schema:
    """The metrics, each with its interval and its bounds. Refuses those that the job cannot give."""
    inputs: dict[str, Any] = dict(confusion_columns(job))
    for metric in metrics:
        of_sums, of_curve = statistics_of([metric])
        if lack := job.lack_for(metric):
            (job.needs_scores if lack == "scores" else job.needs_rows)(metric.name)
        if any(named.needs_order for named in (metric, *metric.uses)):
            job.needs_ordered_classes(metric.name)
        for statistic in metric.over_classes:
            metric_columns(job, statistic.parts, None)
            inputs[statistic.column] = pl.Float64
        if metric.reads_scores:
            job.needs_scores(metric.name)
        if metric.needs_curve and metric.canonical is None:
            job.needs_rows(f'An expression over curve measures, such as "{metric.name}",')
        for each in of_sums:
            job.needs_even_bins(each.bins or 1)
            is_count = each.summands == ("rows",) or (each.summands == ("weight",) and not job.weighted)
            inputs[each.column] = pl.Int64 if is_count else pl.Float64
        inputs |= {each.column: pl.Float64 for each in of_curve}
    types, columns = with_metrics(pl.DataFrame(schema=inputs), metrics).schema, dict[str, Any]()
    for metric in metrics:
        columns |= with_ends({metric.name: types[metric.name]}, level if metric.interval else None)
        columns |= {metric.name + end: pl.Float64 for end in BOUNDS if is_bounded(job, metric)}
    return columns


def sweep_columns(job: Job, metrics: Sequence[Metric], level: Level | None) -> Schema:
    """A sweep's columns after its keys."""
    counts = {
        name: dtype
        for name, dtype in confusion_columns(job).items()
        if name in (*threshold_columns(job), *CELLS)
    }
    return {**counts, **metric_columns(job, metrics, level)}


def is_bounded(job: Job, metric: Metric) -> bool:
    """Whether stored counts give it only within bounds."""
    return job.binding.stored is not None and metric.needs_curve


def threshold_spec(job: Job, thresholds: Fixed, metrics: Sequence[Metric], level: Level | None) -> CountSpec:
    """What to count for metrics at these thresholds.

    Their intervals need the weights' squares, and buckets where the four cells do not tell how they vary.
    """
    sums = (
        "weight",
        *["weight_squared", "rows"] * bool(level and job.weighted),
        *(COSTS if job.binding.costs else ()),
    )
    by_row = job.binding.stored is None and any(ROW_COST in metric.reads() for metric in metrics)
    buckets: HashColumn | None = "unit" if job.binding.unit else "row" if by_row else None
    return CountSpec(thresholds, sums, buckets if level else None)


def curve_specs(job: Job, metrics: Sequence[Metric], estimated: Sequence[Metric]) -> dict[int, CountSpec]:
    """What to count for metrics over all thresholds, by the number of even bins."""
    is_share = any(metric.interval == "wilson" for metric in estimated)
    buckets: HashColumn | None = "unit" if is_share and job.binding.unit else None
    return {
        bins: CountSpec(even_edges(bins), (*summands, *["weight_squared"] * is_share), buckets)
        for bins, summands in summands_by_bins(statistics_of(metrics)[0]).items()
    }
