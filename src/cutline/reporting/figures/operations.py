"""What running a rule would be like: the reviews in each period, and a backtest of the goal."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import polars as pl

from cutline.errors import CutlineError
from cutline.inputs.opening import Input
from cutline.inputs.threshold import PERIODS
from cutline.reporting.figures.models import Leaderboard
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.figures.segments import MOST_PERIODS, Trend
from cutline.spelling import spell
from cutline.verbs.backtest import backtest_of, plan_backtest
from cutline.verbs.backtest.plan import BacktestPlan
from cutline.verbs.report_companions import reviews_by
from cutline.verbs.sharing import SharedRows

_FEWEST_PERIODS = 3  # For a backtest.


@dataclass(frozen=True)
class ReviewLoads:
    each: str  # What a row of the table is, such as `day`.
    keys: list[str]
    table: pl.DataFrame  # The leader's, with `reviewed`.


def review_loads_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> ReviewLoads | None:
    """For each period or, with no `time`, for each queue."""
    policy = leaderboard.policy
    if not policy.has_review:
        return None
    period = plan.predictions.keys.period
    if period is not None:
        keys = [period.name]
        each = PERIODS.get(period.every or "", "period")
    else:
        keys = [name for name in policy.queue.names if name != "model"] if policy.queue else []
        each = " and ".join(keys)
    if not keys:
        return None
    return ReviewLoads(each, keys, leaderboard.of_leader(reviews_by(rows, keys, policy)))


class Backtest(NamedTuple):
    plan: BacktestPlan
    table: pl.DataFrame


def backtest_from(plan: ReportPlan, rows: SharedRows, trend: Trend | None) -> Backtest | None:
    """From a pass of its own. Where the goal cannot be replayed, a note says why."""
    period = plan.predictions.keys.period
    if plan.goal is None or period is None or trend is None or trend.periods < _FEWEST_PERIODS:
        return None
    goal = {name: value for name, value in plan.goal_options.items() if name not in ("holdout", "totals")}
    goal["by"] = [*goal["by"], period.name]
    try:
        predictions = rows.predictions.quietly().with_keys(hidden=plan.predictions.keys.hidden)
        backtest = plan_backtest(cast(Input, predictions), **goal)
        if backtest.is_on_counts:
            cause = "A condition on a count is for all rows here, and for one period in backtest."
        elif trend.periods > MOST_PERIODS:
            cause = f"There are over {MOST_PERIODS} periods. Give a longer {spell('--every')}."
        else:
            return Backtest(backtest, backtest_of(backtest).collect())
    except CutlineError as error:
        cause = str(error)
    plan.predictions.observer.note(f"The page has no backtest. {cause}")
    return None
