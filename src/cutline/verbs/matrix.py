"""`matrix`: the confusion matrix at one threshold."""

from typing import Unpack

import polars as pl

from cutline.evaluation.schema import reserve, sweep_columns
from cutline.evaluation.tables import metric_table
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import verb
from cutline.stats.draws import Level
from cutline.verbs.folds import OverFolds, in_each_fold, with_folds
from cutline.verbs.options import Folds, Interval, Metrics, OneThreshold, Top, TopPer
from cutline.verbs.sweep import lazy_sweep


@verb
def matrix(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    metrics: Metrics = None,
    interval: Interval = None,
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
    level = Level.of(interval)
    bound, fold_keys = with_folds(bind(predictions, options), folds, level)
    bound, policy = at_threshold(
        bound, threshold, top, in_each_fold(top, top_per, fold_keys), takes_review=True
    )
    asked = threshold_metrics(bound, policy).beside_counts(metrics)
    if not fold_keys:
        return lazy_sweep(bound, policy, None, asked, level)
    reserve(bound, asked)
    columns = sweep_columns(bound, policy, asked, None)
    return OverFolds(
        fold_keys, asked, columns, lambda rows: metric_table(rows, asked, policy=rows.policy)
    ).lazily(bound, policy)
