"""`backtest`: would this goal have held, had its threshold been chosen anew for each period?

`plan` checks the options. `windows` reads the rows once and regroups them by the period that they serve.
`table` lets `choose` pick the thresholds there and judges them, and `record` sums up the result.
"""

from functools import partial
from typing import Annotated, Any, Unpack

import polars as pl

from cutline.evaluation.running import deferred
from cutline.inputs.opening import Input
from cutline.inputs.options import Options
from cutline.options import Option, verb_without
from cutline.verbs.backtest.plan import BacktestPlan
from cutline.verbs.backtest.table import backtest_table
from cutline.verbs.options import (
    Confidence,
    Jointly,
    Maximize,
    Metrics,
    Minimize,
    Require,
    RequireTotal,
    Review,
    ReviewTop,
    TopPer,
)


@verb_without(totals="For one threshold over all segments, leave `by=` out.")
def backtest(
    predictions: Input,
    *,
    window: Annotated[
        str | None, Option("8w", "Choose on the rows of this length of time. Default: all earlier rows.")
    ] = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
    require: Require = None,
    require_total: RequireTotal = None,
    review: Review = False,
    review_top: ReviewTop = None,
    top_per: TopPer = None,
    confidence: Confidence = None,
    jointly: Jointly = False,
    metrics: Metrics = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Replay a goal over the past: choose on earlier rows, and apply that to each period.

    For a period of `time` that starts at P, the threshold is chosen on the rows from P − delay − window up to
    P − delay. There is a row for each model, segment and period, with that `threshold`, the period's counts
    and metrics, and whether the conditions `held`, or else what is `unmet`. A condition on a count is for one
    period. Where there was nothing to choose on, the threshold is null.

    `best_NAME` is the objective that hindsight would have reached. `kept_NAME` and `kept_held` say what would
    have come of keeping the first threshold. With `delay`, `final` says whether a period's labels are.

    >>> import datetime, polars as pl, cutline as cl
    >>> days = [datetime.date(2025, 3, 3)] * 3 + [datetime.date(2025, 3, 4)] * 3
    >>> rows = pl.DataFrame({"day": days, "label": [1, 1, 0] * 2, "score": [0.9, 0.7, 0.3, 0.8, 0.4, 0.2]})
    >>> result = cl.backtest(rows, time="day", maximize="precision", require="recall >= 0.9")
    >>> result.select("threshold", "recall", "held").collect().rows()
    [(None, None, None), (0.5, 0.5, False)]
    """
    goal = {name: value for name, value in locals().items() if name not in ("predictions", "options")}
    return backtest_of(BacktestPlan.of(predictions, options, **goal))


def plan_backtest(predictions: Input, **arguments: Any) -> BacktestPlan:
    """What `backtest` would do with these arguments. No row is read."""
    options = {name: arguments.pop(name) for name in Options.__annotations__ if name in arguments}
    return BacktestPlan.of(predictions, options, **arguments)


def backtest_of(plan: BacktestPlan) -> pl.LazyFrame:
    return deferred(plan.to_read, partial(backtest_table, plan=plan), plan.schema())
