"""`summary`: how good each model is over all thresholds, and at one."""

from dataclasses import replace
from typing import Annotated, Unpack

import polars as pl

from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import metric_columns, reserve, threshold_columns
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, curve_metrics_for, threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold, check_review_price
from cutline.metrics.catalog import Catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.options import Option, verb
from cutline.policies.parsing import Threshold
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level
from cutline.verbs.folds import OverFolds, with_folds
from cutline.verbs.options import (
    Folds,
    Interval,
    IntervalMethod,
    Metrics,
    PerClass,
    ReviewTop,
    Top,
    TopPer,
    refuse_unused_costs,
    uses_costs,
)


@verb
def summary(
    predictions: Input,
    *,
    metrics: Metrics = None,
    threshold: Annotated[
        Threshold | None,
        Option("T", "For metrics such as f1: a number, MODEL=T, or what choose gave or saved.", repeats=True),
    ] = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    folds: Folds = None,
    per_class: PerClass = False,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """ROC AUC, average precision and other exact metrics; with a threshold, F1 and its kin too.

    One row for each model and segment. The default metrics are rows, positives, prevalence, roc_auc,
    average_precision, ks, brier and log_loss. A threshold adds those of `matrix`. With `classes`, the metrics
    are those of the model as a whole, such as accuracy, log_loss and macro_f1.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.summary(rows, metrics="roc_auc").collect().item()
    0.75
    >>> cl.summary(rows, metrics="roc_auc, f1", threshold=0.3).collect().row(0, named=True)
    {'threshold': 0.3, 'roc_auc': 0.75, 'f1': 0.8}
    """
    level = Level.of(interval, interval_method)
    bound = bind(
        predictions, options, threshold=threshold, per_class=bool(per_class), needs_labels="for some figures"
    )
    bound, fold_keys = with_folds(bound, folds, level)
    bound, policy = at_threshold(
        bound,
        threshold,
        top,
        top_per,
        review_top=review_top,
        folds=fold_keys,
        takes_review=True,
        checks_price=False,
    )
    has_threshold = threshold is not None or top is not None
    curve_metrics = curve_metrics_for(bound, curve_catalog(options))
    resolved = _resolve_metrics(bound, policy, curve_metrics, metrics, has_threshold=has_threshold)
    if not resolved:
        raise ArgumentError(f"{spell('--metrics')} names no measure.")
    way_to_use_costs = f"ask for the metric cost at a {spell('--threshold')}"
    refuse_unused_costs(bound, options, resolved, way_to_use_costs, has_review=policy.has_review)
    if policy.has_review and any(map(uses_costs, resolved)):
        check_review_price(bound)

    needs_counts = has_threshold or any(metric.needs_threshold for metric in resolved)
    count_columns = (*threshold_columns(policy), *CELLS) if needs_counts else ()
    reserve(bound, resolved, *count_columns)
    columns = metric_columns(bound, policy, resolved, level)
    if has_threshold:
        columns = {"threshold": pl.Float64, **columns}

    def table(evaluation: Evaluation) -> pl.DataFrame:
        return metric_table(evaluation, resolved, level, policy=evaluation.policy if needs_counts else None)

    if fold_keys:
        return OverFolds(fold_keys, resolved, columns, table).lazily(bound, policy)
    bound = replace(bound, allows_unknown=True)
    return deferred(bound, lambda evaluation: evaluation.with_totals(table), bound.schema(columns), policy)


def _resolve_metrics(
    predictions: BoundPredictions,
    policy: Policy,
    curve_metrics: Catalog,
    names: Columns | None,
    *,
    has_threshold: bool,
) -> list[Metric]:
    """Metrics at a threshold need one to be given, unless the predictions are classes already."""
    can_flag = has_threshold or policy.is_predicted
    if predictions.is_over_classes:
        catalog = all_metrics(predictions, policy, curve_metrics)
        return catalog.resolve(names) if can_flag else _resolve_without_threshold(catalog, names)

    count_metrics = threshold_metrics(predictions, policy)
    # With nothing named, the summary of hard predictions of two classes has no metric of the counts.
    wants_counts = has_threshold or names is not None or predictions.keys.per_class
    if not (can_flag and wants_counts):
        return _with_threshold_hints(curve_metrics, count_metrics).resolve(names)

    catalog = all_metrics(predictions, policy, curve_metrics)
    defaults = [
        name for name in (*curve_metrics.defaults, *count_metrics.defaults) if name in catalog.entries
    ]
    catalog = replace(catalog, defaults=tuple(defaults))
    if has_threshold:  # So that `all` keeps the order of the defaults.
        catalog = replace(catalog, entries=curve_metrics.entries | catalog.entries)
    # A count such as tp describes the sample, and has no interval.
    return [
        replace(metric, interval=None) if metric.name in catalog.columns else metric
        for metric in catalog.resolve(names)
    ]


def _resolve_without_threshold(catalog: Catalog, names: Columns | None) -> list[Metric]:
    metrics = catalog.keeping(lambda metric: not metric.needs_threshold).resolve(names)
    at_a_threshold = [metric.name for metric in metrics if metric.needs_threshold]
    if at_a_threshold:
        raise ArgumentError(f"{at_a_threshold[0]} {_needs_threshold()}")
    return metrics


def _with_threshold_hints(curve_metrics: Catalog, count_metrics: Catalog) -> Catalog:
    """The metrics over all thresholds, with an error that asks for a threshold in place of the others."""
    names = [*CELLS, "cost"]
    for metric in count_metrics:
        names += [metric.name, *metric.aliases]
    reason = _needs_threshold()
    hints = {name: f"{name} {reason}" for name in names}
    elsewhere = f" Metrics at a threshold, such as recall and f2, need {spell('--threshold')}."
    return replace(curve_metrics, hints=hints, elsewhere=elsewhere)


def _needs_threshold() -> str:
    """The error that follows the name of such a metric."""
    return f"is a metric at a threshold. Give one, as in {spell('--threshold', 0.5)}."
