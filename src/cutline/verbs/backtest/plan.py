"""`BacktestPlan`: the options of `backtest`, checked, and the columns of its result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from cutline.columns import BEST, FINAL, KEPT
from cutline.errors import ArgumentError
from cutline.evaluation.schema import sweep_columns, threshold_columns
from cutline.expressions import Column, Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import ConditionKeys, threshold_metrics
from cutline.inputs.keys import Key, check_length, length_parts, period_key, time_types
from cutline.inputs.opening import Input, bind
from cutline.inputs.threshold import policy_to_choose
from cutline.metrics.conditions import Condition, averaged_over, is_on_count
from cutline.metrics.record import Metric, distinct
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.plan import ChoicePlan

_MINUTES = {"m": 1, "h": 60}


@dataclass(frozen=True)
class BacktestPlan:
    """A goal for each model, segment and period, and the earlier rows that choose for it."""

    choice: ChoicePlan  # Its predictions have the result's keys.
    window: str | None
    step: Key  # The periods by which rows are read. Every window is made of whole ones.

    @classmethod
    def of(
        cls,
        source: Input,
        options: Mapping[str, Any],
        *,
        window: str | None = None,
        maximize: Column | None = None,
        minimize: Column | None = None,
        require: Columns | None = None,
        require_total: Columns | None = None,
        review: bool = False,
        review_top: int | Policy | None = None,
        top_per: Columns | None = None,
        confidence: float | None = None,
        jointly: bool = False,
        metrics: Columns | None = None,
    ) -> "BacktestPlan":
        predictions = bind(source, options)
        if predictions.keys.period is None:
            raise ArgumentError(
                f"backtest needs {spell('--time')}, the column that holds the dates, and a length of periods "
                f"such as {spell('--every', '1w')}."
            )
        if window is not None:
            check_length(window, "--window")
        predictions.needs_scores("backtest")
        if predictions.delay is not None and predictions.delay.as_of is None:
            predictions = replace(predictions, delay=replace(predictions.delay, trusts_early_labels=True))

        predictions, policy = policy_to_choose(
            predictions, review=review, review_top=review_top, top_per=top_per
        )
        predictions, policy = _with_queues_apart(predictions, policy)
        keys = ConditionKeys(predictions)
        goal = Goal.of(predictions, policy, maximize, minimize, require, confidence, jointly, keys)
        if goal.on_unscored:
            raise ArgumentError("backtest judges conditions on metrics. For unscored, use check or monitor.")
        choice = ChoicePlan.of(predictions, goal, metrics, None, require_total=require_total)
        return cls(choice, window, _step_key(predictions, window))

    @property
    def predictions(self) -> BoundPredictions:
        return self.choice.predictions

    @property
    def period(self) -> Key:
        period = self.predictions.keys.period
        assert period is not None
        return period

    @property
    def to_read(self) -> BoundPredictions:
        """The predictions by `step`, under the name of the period."""
        segments = self.predictions.keys.segments
        return self.predictions.with_keys(
            segments=tuple(self.step if key is self.period else key for key in segments)
        )

    # The goal

    @property
    def objective(self) -> Metric:
        return self.choice.goal.objective

    @property
    def goal_metrics(self) -> list[Metric]:
        """The objective, and the metrics that the conditions name."""
        in_total = self.choice.in_total
        named = [*self.choice.goal.metrics, *(in_total.metrics if in_total else ())]
        return [metric for metric in distinct(named) if metric.name not in threshold_columns(self.policy)]

    @property
    def policy(self) -> Policy:
        return self.choice.goal.policy

    @property
    def ties_segments(self) -> bool:
        """Whether a model's segments choose together, so that each period needs a search of its own."""
        return self.choice.in_total is not None or self.choice.goal.jointly

    @property
    def is_on_counts(self) -> bool:
        return any(map(is_on_count, self.choice.conditions))

    def choice_on(self, periods: float, labelled_periods: float) -> ChoicePlan:
        """For a window of so many periods, whose counts must meet the conditions on average.

        A period with no labels adds nothing to a count such as fp.
        """
        choice = replace(self.choice, metrics=[])
        catalog = threshold_metrics(self.predictions, self.policy)

        def for_window(condition: Condition) -> Condition:
            length = periods if condition.test.is_load else labelled_periods
            return averaged_over(condition, length, catalog) if is_on_count(condition) else condition

        goal = replace(choice.goal, conditions=list(map(for_window, choice.goal.conditions)))
        if choice.in_total is None:
            return replace(choice, goal=goal)
        in_total = replace(choice.in_total, goal=goal, condition=for_window(choice.in_total.condition))
        return replace(choice, goal=goal, in_total=in_total, metrics=self.goal_metrics)

    @property
    def in_hindsight(self) -> ChoicePlan:
        """On a period's own rows there is nothing to guarantee."""
        goal = replace(self.choice.goal, guarantees=(), jointly=False)
        return replace(self.choice, goal=goal, metrics=self.goal_metrics)

    def schema(self) -> pl.Schema:
        """The result's columns."""
        figures = sweep_columns(self.predictions, self.policy, self.choice.metrics, None)
        columns: dict[str, Any] = {**figures, "held": pl.Boolean, "unmet": pl.String}
        columns[BEST + self.objective.name] = figures[self.objective.name]
        columns |= {KEPT + metric.name: figures[metric.name] for metric in self.goal_metrics}
        columns[KEPT + "held"] = pl.Boolean
        if self.predictions.delay is not None:
            columns[FINAL] = pl.Boolean
        if taken := [name for name in figures if name in ("held", FINAL) or name.startswith((BEST, KEPT))]:
            raise ArgumentError(
                f'{spell("--metrics")} gives the name "{taken[0]}" to something else. Choose another name.'
            )
        return self.predictions.schema(columns)


def _with_queues_apart(predictions: BoundPredictions, policy: Policy) -> tuple[BoundPredictions, Policy]:
    """Where each period has its own review queue, the days of a window must still have theirs."""
    period = predictions.keys.period
    if policy.queue is None or period is None or period.name not in policy.queue.names:
        return predictions, policy
    day = replace(period, name=f"day of {period.name}")
    queue = replace(policy.queue, table=policy.queue.table.rename({period.name: day.name}))
    return predictions.with_keys(hidden=(*predictions.keys.hidden, day)), replace(policy, queue=queue)


def _step_key(predictions: BoundPredictions, window: str | None) -> Key:
    """The longest periods on whose starts all the windows and periods start and end."""
    period = predictions.keys.period
    assert period is not None and period.role is not None and period.every is not None
    lengths = [period.every, window, predictions.delay and predictions.delay.length]
    parts = [length_parts(length) for length in lengths if length]
    units = {unit for count, unit in parts if count}
    role = period.role.uncut
    dtypes, _ = time_types(predictions.table, role)

    if not parts[1:]:
        step = period.every
    elif units == {"w"}:
        step = "1w"
    elif units <= {"mo", "q", "y"}:
        step = "1mo"
    elif units.isdisjoint(_MINUTES) or pl.Date() in dtypes:
        step = "1d"
    else:
        minutes = math.gcd(60, *(count * _MINUTES[unit] for count, unit in parts if unit in _MINUTES))
        step = "1h" if minutes == 60 else f"{minutes}m"

    stored = predictions.stored
    if stored is not None and stored.period is not None and not stored.nests(stored.period, step):
        counted = spell("--every", stored.cuts[stored.period])
        raise ArgumentError(
            f"{predictions.table.name} was counted with {counted}, and these windows would split its "
            f"periods. Give {spell('--window')} and {spell('--delay')} in the same unit, or count by day."
        )
    return period_key(predictions.table, role, step)
