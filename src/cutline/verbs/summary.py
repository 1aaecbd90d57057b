"""`summary`: how good each model is over all thresholds, and at one."""

from dataclasses import replace
from typing import Annotated, Unpack

import polars as pl

from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import metric_columns, reserve
from cutline.evaluation.tables import metric_table
from cutline.expressions import Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold
from cutline.metrics.catalog import Catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.options import Option, verb
from cutline.policies.parsing import Threshold
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.verbs.folds import OverFolds, in_each_fold, with_folds
from cutline.verbs.options import Folds, Interval, Metrics, PerClass, Top, TopPer
from cutline.verbs.prices import refuse_unused_costs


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
    interval: Interval = None,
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
    level = Level.of(interval)
    bound, fold_keys = with_folds(bind(predictions, options, per_class=bool(per_class)), folds, level)
    bound, policy = at_threshold(bound, threshold, top, in_each_fold(top, top_per, fold_keys))
    is_cut = threshold is not None or top is not None
    if not (asked := _resolved(bound, policy, curve_catalog(options), metrics, has_threshold=is_cut)):
        raise ArgumentError("--metrics names no measure.")
    refuse_unused_costs(bound, options, asked, "ask for the metric cost at a --threshold")
    is_flagged = is_cut or any(metric.needs_threshold for metric in asked)
    reserve(bound, asked, *(("threshold", *CELLS) if is_flagged else ()))
    columns = {
        **({"threshold": pl.Float64} if is_cut else {}),
        **metric_columns(bound, policy, asked, level),
    }

    def table(groups: Evaluation) -> pl.DataFrame:
        return metric_table(groups, asked, level, policy=groups.policy if is_flagged else None)

    if fold_keys:
        return OverFolds(fold_keys, asked, columns, table).lazily(bound, policy)
    return deferred(bound, lambda evaluation: evaluation.with_totals(table), bound.schema(columns), policy)


def _resolved(
    predictions: BoundPredictions,
    policy: Policy,
    curve_metrics: Catalog,
    metrics: Columns | None,
    *,
    has_threshold: bool,
) -> list[Metric]:
    """Metrics at a threshold need one to be named, unless the predictions are classes already."""
    overall, flagging = curve_metrics, threshold_metrics(predictions, policy)
    is_decided = has_threshold or policy.is_top_class or predictions.hard
    if predictions.is_over_classes:
        catalog = all_metrics(predictions, policy, curve_metrics)
        asked = (catalog if is_decided else catalog.keeping(lambda m: not m.needs_threshold)).resolve(metrics)
        for metric in (metric for metric in asked if metric.needs_threshold and not is_decided):
            raise ArgumentError(_needs_threshold(metric.name))
        return asked
    if is_decided and (has_threshold or metrics is not None or predictions.keys.per_class):
        known = all_metrics(predictions, policy, curve_metrics)
        defaults = (*overall.defaults, *flagging.defaults)
        both = replace(known, defaults=tuple(name for name in defaults if name in known.entries))
        if has_threshold:  # So that `all` keeps the order of the defaults.
            both = replace(both, entries=overall.entries | both.entries)
        return [replace(m, interval=None) if m.name in both.columns else m for m in both.resolve(metrics)]
    names = [*CELLS, "cost", *(name for metric in flagging for name in (metric.name, *metric.aliases))]
    hints = {name: _needs_threshold(name) for name in names}
    elsewhere = " Metrics at a threshold, such as recall and f2, need --threshold."
    return replace(overall, hints=hints, elsewhere=elsewhere).resolve(metrics)


def _needs_threshold(name: str) -> str:
    return f"{name} is a metric at a threshold. Give one, as in --threshold 0.5."
