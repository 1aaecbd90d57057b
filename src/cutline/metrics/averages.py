"""What stands in an average for a class, or a fold, whose own value is undefined."""

import math
from dataclasses import replace

import polars as pl

from cutline.metrics.record import Metric
from cutline.metrics.threshold import FN, FP, TN, TP


def or_worst(metric: Metric) -> Metric:
    """The metric with its worst value where it is undefined only because the model gives one answer.

    Were such a class left out, a model would raise its macro precision by never predicting it.
    """
    worst = metric.range[0] if metric.best == "high" else metric.range[1]
    if metric.best is None or not metric.reads_counts or not math.isfinite(worst):
        return metric
    is_never_flagged = (TP + FP == 0) & (FN > 0)
    is_always_flagged = (TN + FN == 0) & (TP > 0) & (FP > 0)
    value = pl.coalesce(metric.expr, pl.when(is_never_flagged | is_always_flagged).then(float(worst)))
    return replace(metric, expr=value, interval="draws")  # It is no longer a plain proportion.
