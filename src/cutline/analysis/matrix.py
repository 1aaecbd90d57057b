"""`matrix`: the confusion matrix at one threshold."""

from typing import Unpack

import polars as pl

from cutline.analysis.cuts import Threshold, resolve_cut
from cutline.analysis.tables import MetricTable
from cutline.counting.job import Input, Options, make_job
from cutline.expressions import Columns


def matrix(
    predictions: Input,
    *,
    threshold: Threshold | None = None,
    metrics: Columns | None = None,
    interval: float | None = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The sweep's row for each model and segment at one threshold.

    Args:
        threshold: A number (default 0.5), a number for each model, or a result of `choose` or its file.
        metrics, interval, options: As for `sweep`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.matrix(rows, threshold=0.7).select("tp", "fp", "fn", "tn", "accuracy").collect().row(0)
    (1, 0, 1, 2, 0.75)
    """
    job, cut = resolve_cut(make_job(predictions, options), threshold)
    table = MetricTable.of(job, metrics, interval)
    return table.lazy(lambda: table.at(cut))
