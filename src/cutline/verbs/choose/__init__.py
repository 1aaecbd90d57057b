"""`choose`: the threshold that best meets a goal, exactly, for each model and segment.

`goal` and `plan` check the options. `tables` then makes the result from one of four searches: `alone`,
`together` (which calls `knapsack` or `parity`), `zones` or `queues`. `held_out` tries the thresholds on other
rows.
"""

from functools import partial
from typing import Annotated, Unpack

import polars as pl

from cutline.columns import working
from cutline.evaluation.running import conformed, deferred, evaluate
from cutline.expressions import Column, Columns
from cutline.inputs.catalogs import ConditionKeys
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import policy_to_choose
from cutline.options import Option, verb
from cutline.stats.inference import Level, refuse_exact
from cutline.verbs.choose.goal import ALTERNATIVES, Goal, meets
from cutline.verbs.choose.plan import ChoicePlan
from cutline.verbs.choose.tables import choice_table
from cutline.verbs.options import (
    Confidence,
    Holdout,
    Interval,
    IntervalMethod,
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


@verb
def choose(
    predictions: Input,
    *,
    maximize: Maximize = None,
    minimize: Minimize = None,
    require: Require = None,
    require_total: RequireTotal = None,
    review: Review = False,
    review_top: ReviewTop = None,
    top_per: TopPer = None,
    holdout: Holdout = None,
    confidence: Confidence = None,
    jointly: Jointly = False,
    folds: Annotated[
        Column | int | None,
        Option("COL|N", "Choose on the other folds, and report on each. A number makes so many at random."),
    ] = None,
    metrics: Metrics = None,
    interval: Interval = None,
    interval_method: IntervalMethod = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The threshold that best meets a goal. The command exits with 1 if none does, or if a holdout breaks it.

    One row for each model and segment, with the best threshold over all scores. Among equal optima it takes
    the one that flags fewest. It is the shortest decimal strictly between two scores, or may be a score if
    all are whole numbers. Where nothing is `feasible`, the threshold is null and `unmet` says why. The
    figures of held-out rows are named `holdout_NAME`, and `holdout_unmet` says which conditions broke there.
    `interval` gives those their intervals, and the threshold and the objective too, by choosing again in each
    resample. With `folds` there is a row for each, with that fold held out.

    `require_total` chooses a model's thresholds together, and adds `total_NAME`, `unconstrained_NAME` and
    `optimality_gap`. `review` adds a `review_threshold`, above which a person decides. With `review_top`, a
    person decides the next so many rows of each `top_per`.

    The columns after `unmet` hold the rest of the rule, so that the result serves as a `threshold`, or in
    `flag`, with no option repeated.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.43, 0.62, 0.12]})
    >>> choice = cl.choose(rows, maximize="precision", require="recall >= 0.9").collect()
    >>> choice.select("threshold", "fp").row(0)
    (0.3, 1)
    """
    plan = plan_choice(
        predictions,
        maximize=maximize,
        minimize=minimize,
        require=require,
        require_total=require_total,
        review=review,
        review_top=review_top,
        top_per=top_per,
        holdout=holdout,
        confidence=confidence,
        jointly=jointly,
        folds=folds,
        metrics=metrics,
        interval=interval,
        interval_method=interval_method,
        **options,
    )
    return deferred(plan.to_read, partial(choice_table, plan=plan), plan.schema())


def plan_choice(
    predictions: Input,
    *,
    maximize: Column | None = None,
    minimize: Column | None = None,
    require: Columns | None = None,
    require_total: Columns | None = None,
    review: bool = False,
    review_top: int | None = None,
    top_per: Columns | None = None,
    holdout: Column | None = None,
    confidence: float | None = None,
    jointly: bool = False,
    folds: Column | int | None = None,
    metrics: Columns | None = None,
    interval: float | None = None,
    interval_method: IntervalMethod = None,
    **options: Unpack[Options],
) -> ChoicePlan:
    """What `choose` would do with these arguments. No row is read."""
    bound = bind(predictions, options)
    if interval_method == "exact":
        refuse_exact("a threshold that is chosen")
    bound, policy = policy_to_choose(bound, review=review, review_top=review_top, top_per=top_per)
    goal = Goal.of(bound, policy, maximize, minimize, require, confidence, jointly, ConditionKeys(bound))
    level = Level.of(interval, interval_method)
    return ChoicePlan.of(bound, goal, metrics, holdout, folds, level, require_total)


def choose_with_alternatives(plan: ChoicePlan) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The result of `choose`, and from the same pass, the `Goal.alternatives` of each of its rows.

    The plan is one in which each group chooses alone, with no folds.
    """
    schema = plan.schema()
    table = evaluate(plan.to_read, partial(choice_table, plan=plan, alternatives=True))
    return conformed(table, schema), table.select(*map(working, ALTERNATIVES), *map(meets, ALTERNATIVES))
