"""Plain Altair charts of the verbs' results, lazy or collected.

>>> import polars as pl, cutline as cl
>>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
>>> chart = cl.charts.roc(cl.sweep(rows, thresholds="all")).properties(title="Last week")

Each model has a colour, and each segment a panel. Colours go by the sorted names of the frame's models. To
keep them the same in charts of different frames, give each chart the same list of names as `models`.
With `overlay=True`, the segments or folds share one panel. `threshold` marks an operating point: a number, or
a result of `choose`.
"""

from cutline.charts.curves import (
    cost,
    decision_curve,
    distribution,
    gain,
    lift,
    precision_recall,
    risk_coverage,
    roc,
    sweep,
)
from cutline.charts.estimates import differences, intervals, reliability
from cutline.charts.explanations import explain
from cutline.charts.matrices import confusion, matrix
from cutline.charts.trends import backtest, monitor, trend

__all__ = [
    "backtest",
    "confusion",
    "cost",
    "decision_curve",
    "differences",
    "distribution",
    "explain",
    "gain",
    "intervals",
    "lift",
    "matrix",
    "monitor",
    "precision_recall",
    "reliability",
    "risk_coverage",
    "roc",
    "sweep",
    "trend",
]
