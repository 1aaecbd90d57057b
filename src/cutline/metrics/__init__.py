"""Metrics at a threshold: expressions over the columns tp, fp, fn and tn of any frame.

>>> import polars as pl, cutline as cl
>>> pl.DataFrame({"tp": 6, "fp": 2, "fn": 4, "tn": 88}).select(cl.metrics.precision()).item()
0.75

Aliases work too, as in `cl.metrics.sensitivity()` and `cl.metrics.f2()`.
"""

from collections.abc import Callable

import polars as pl

from cutline.metrics.threshold import *  # noqa: F403
from cutline.metrics.threshold import THRESHOLD_METRICS

__all__ = [*THRESHOLD_METRICS.entries, "cost", "fbeta"]  # noqa: F405


def __getattr__(name: str) -> Callable[[], pl.Expr]:
    metric = THRESHOLD_METRICS.find(name)
    if metric is None:
        raise AttributeError(f"cutline.metrics has no metric {name!r}")
    return lambda: metric.expr.alias(name)


def __dir__() -> list[str]:
    return __all__
