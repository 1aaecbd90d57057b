"""`summary`: how good each model is over all thresholds."""

from typing import Unpack

import polars as pl

from cutline.errors import ArgumentError
from cutline.evaluation.lazy import deferred
from cutline.evaluation.schema import metric_columns
from cutline.options import verb
from cutline.spec.job import Input, make_job
from cutline.spec.options import OptionsWithCurves
from cutline.stats.draws import Level
from cutline.verbs.options import Interval, Metrics


@verb
def summary(
    predictions: Input,
    *,
    metrics: Metrics = None,
    interval: Interval = None,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """ROC AUC, average precision and other exact metrics that need no threshold.

    One row for each model and segment. The default metrics are rows, positives, prevalence, roc_auc,
    average_precision, ks, brier and log_loss.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.summary(rows, metrics="roc_auc").collect().item()
    0.75
    """
    job, level = make_job(predictions, options), Level.of(interval)
    if not (asked := job.curve_metrics.resolve(metrics)):
        raise ArgumentError("--metrics names no measure.")
    job.reserve(asked)
    schema = job.schema(metric_columns(job, asked, level))
    return deferred(
        job, lambda evaluation: evaluation.with_totals(lambda groups: groups.table(asked, level)), schema
    )
