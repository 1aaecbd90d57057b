"""`samples_f1` and its like: a two-class metric of each case's own labels, averaged over the cases."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from cutline.columns import CELLS, OVER_LABELS
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS, or_worst

# Before a metric's name, these make a summand: its value for each case, or 1 where that is undefined.
VALUE = OVER_LABELS + "value of "
UNDEFINED = OVER_LABELS + "undefined "


@cache
def of_one_case(name: str) -> Metric | None:
    """The metric of this name, if a case's counts are all that it needs."""
    metric = THRESHOLD_METRICS.find(name)
    if metric is None or metric.interval is None or not metric.reads() <= set(CELLS):
        return None
    return or_worst(metric)


def over_labels(summand: str, cells: Sequence[Array]) -> Array:
    """Each case's summand, from its `CELLS`."""
    metric = of_one_case(summand.removeprefix(VALUE).removeprefix(UNDEFINED))
    assert metric is not None
    counts = pl.DataFrame(dict(zip(CELLS, cells, strict=True))).cast(pl.Float64)
    values = with_metrics(counts, [metric])[metric.name].cast(pl.Float64).to_numpy()
    is_defined = np.isfinite(values)
    return np.where(is_defined, values, 0) if summand.startswith(VALUE) else 1.0 - is_defined
