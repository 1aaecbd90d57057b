"""`fairness`: how far apart the groups' rates are."""

from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import deferred
from cutline.evaluation.schema import sweep_columns, threshold_spec
from cutline.expressions import column
from cutline.metrics.record import Metric, ratio, with_metrics
from cutline.options import verb
from cutline.spec.job import Input, Job, make_job
from cutline.spec.options import Options
from cutline.spec.threshold import at_threshold
from cutline.thresholds.grids import Grid, parse_grid
from cutline.thresholds.policy import Policy
from cutline.verbs.options import ManyThresholds, OneThreshold
from cutline.wording import group_text, groups_text

# Each measure, with the rates that it asks to be the same in every group.
MEASURES = {
    "demographic_parity": ("flag_rate",),
    "equal_opportunity": ("recall",),
    "equalized_odds": ("recall", "fpr"),
    "predictive_parity": ("precision",),
}
_LACKS = {"recall": "no positives", "fpr": "no negatives", "precision": "no flagged rows"}
_RATES = ("flag_rate", *_LACKS)
_GROUP, _PLACE, _STEP = map(working, ("group", "place", "step"))


@verb
def fairness(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    thresholds: ManyThresholds = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """How far apart the groups' rates are.

    One row for each model and threshold, with each measure's difference, ratio and extreme groups. `by` and
    `bands` give the groups, and with `time` they are compared within each period. A measure is null, with a
    warning, where one group's rate is undefined.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"group": [*"aabb"], "label": [1, 0, 1, 0], "score": [0.9, 0.6, 0.8, 0.1]})
    >>> cl.fairness(rows, by="group").select("demographic_parity_ratio").collect().item()
    0.5
    """
    job = make_job(predictions, options)
    if all(key is job.period for key in job.segments):
        raise ArgumentError("Name the groups to compare, with --by or --bands.")
    if job.totals:
        raise ArgumentError("fairness has no totals. For the groups of one column, give only that --by.")
    if threshold is not None and thresholds is not None:
        raise ArgumentError("Give --threshold for one cut or --thresholds for many, not both.")
    rates, counted = job.threshold_metrics.resolve(_RATES), at_threshold(job, threshold)
    job.schema(sweep_columns(job, rates, None))
    if thresholds is not None:
        job.needs_scores("--thresholds")
    asked = counted.policy if thresholds is None else parse_grid(thresholds)
    figures = {f"{name}_{kind}": pl.Float64 for name in MEASURES for kind in ("difference", "ratio")}
    extremes = {f"{name}_{end}": pl.String for name in MEASURES for end in ("lowest", "highest")}
    outer = job.by([job.period.name] if job.period else [])
    schema = outer.schema({"threshold": pl.Float64, "groups": pl.Int64, **figures, **extremes})
    return deferred(
        counted, lambda evaluation: _table(evaluation.by(job.names), outer.names, asked, rates), schema
    )


def _table(
    evaluation: Evaluation, kept: list[str], thresholds: Grid | Policy, metrics: list[Metric]
) -> pl.DataFrame:
    """The result, by the keys that are `kept`. The other keys tell the groups apart."""
    job = evaluation.job
    if thresholds == "all":  # Groups are compared at the same threshold, so that is every score of the model.
        own = evaluation.by(kept).sweep("all", [])
        table = _table(evaluation, kept, tuple(own["threshold"].unique().sort()), metrics)
        return table.join(own, [*kept, "threshold"], "semi", nulls_equal=True, maintain_order="left")
    fixed = thresholds if isinstance(thresholds, Policy) else evaluation.grid(thresholds)
    rates = with_metrics(evaluation.sweep(fixed, []), metrics)
    groups = evaluation.counts(threshold_spec(job, fixed, [], None))[0].groups
    names = [
        group_text(row, [n for n in job.names if n not in kept]) for row in groups.keys.iter_rows(named=True)
    ]
    group, step = np.divmod(np.arange(rates.height), rates.height // len(groups))
    places = {
        _GROUP: pl.Series(names, dtype=pl.String)[group],
        _PLACE: groups.merged(kept)[1][group],
        _STEP: step,
    }
    rates = rates.hstack(pl.DataFrame(places))
    threshold = pl.col("threshold")
    gaps = rates.group_by(_PLACE, _STEP).agg(
        *(column(name).first() for name in kept),
        *(figure for rate in _RATES for figure in _extremes(rate)),
        threshold=pl.when(threshold.n_unique() == 1).then(threshold.first()),
        groups=pl.len(),
    )
    _warn(job, rates, gaps)
    return gaps.sort(_PLACE, _STEP).with_columns(
        figure for name, among in MEASURES.items() for figure in _measure(name, among)
    )


def _warn(job: Job, rates: pl.DataFrame, gaps: pl.DataFrame) -> None:
    if (gaps["groups"] == 1).any():
        job.observer.warn("Where `groups` is 1 there is nothing to compare: differences are 0, and ratios 1.")
    for rate, lack in _LACKS.items():
        lacking = (
            rates.filter(pl.col(rate).is_null()).select(map(column, job.names)).unique(maintain_order=True)
        )
        if lacking.height:
            where = " at some thresholds" if rate == "precision" and gaps[_STEP].max() else ""
            affected = " and ".join(name for name, among in MEASURES.items() if rate in among)
            job.observer.warn(
                f"There are {lack}{where} in {groups_text(lacking, job.names)}, so {rate} is undefined "
                f"there, and with it {affected}. To compare the other groups, leave those out with --where."
            )


def _extremes(rate: str) -> list[pl.Expr]:
    """One rate's spread over the groups, which is unknown if the rate of any group is."""
    value = pl.col(rate)
    low, high, known = value.min(), value.max(), value.null_count() == 0
    figures = {
        "difference": high - low,
        "ratio": ratio(low, high),
        "lowest": pl.when(low < high).then(pl.col(_GROUP).filter(value == low).first()),
        "highest": pl.when(low < high).then(pl.col(_GROUP).filter(value == high).first()),
    }
    return [pl.when(known).then(figure).alias(working(f"{rate} {kind}")) for kind, figure in figures.items()]


def _measure(name: str, rates: tuple[str, ...]) -> list[pl.Expr]:
    """The worse of a measure's first and last rate, which may be the same one."""

    def pair(kind: str) -> list[pl.Expr]:
        return [pl.col(working(f"{rate} {kind}")) for rate in (rates[0], rates[-1])]

    first, last = pair("difference")
    figures = {
        kind: pl.when(first >= last).then(pair(kind)[0]).otherwise(pair(kind)[1])
        for kind in ("difference", "lowest", "highest")
    }
    # As in Fairlearn, false alarms that no group has leave the ratio to recall.
    figures["ratio"] = pl.when(pair("ratio")[0].is_not_null()).then(pl.min_horizontal(pair("ratio")))
    known = first.is_not_null() & last.is_not_null()
    return [pl.when(known).then(figure).alias(f"{name}_{kind}") for kind, figure in figures.items()]
