"""Metrics that grow with the number of rows, such as counts and costs."""

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.metrics.record import Metric, with_metrics

SUMS = (*CELLS, *REVIEWED, ROW_COST)  # The columns of a confusion frame that add up over rows.


def is_total(metric: Metric) -> bool:
    """Whether it grows with the number of rows, as a cost does."""
    if metric.over_classes:
        return metric.needs_threshold and any(is_total(each.parts[0]) for each in metric.over_classes)
    if not metric.needs_threshold:
        return False
    sums = {name: [value, 2 * value] for name, value in zip(SUMS, (7.0, 3, 2, 11, 13, 17, 5), strict=True)}
    frame = pl.DataFrame(sums).with_columns(threshold=0.25, **{REVIEW_THRESHOLD: 0.125, PROBABILITIES: True})
    if not metric.reads() <= set(frame.columns):
        return False
    once, twice = with_metrics(frame, [metric])[metric.name].cast(pl.Float64).to_numpy()
    return not np.isclose(once, twice, rtol=1e-9, atol=0, equal_nan=True)
