"""`ChoicePlan`: the options of `choose`, checked, and the columns of its result. Nothing here reads a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from cutline.columns import HOLDOUT
from cutline.errors import ArgumentError
from cutline.evaluation.schema import reserve, sweep_columns, threshold_columns, with_ends
from cutline.expressions import Column, Columns, as_list
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.recording import settings_of
from cutline.inputs.threshold import note_counts_of_sample, warn_of_unused_review_price
from cutline.metrics.conditions import Condition, is_on_count
from cutline.metrics.record import Metric, distinct
from cutline.policies.policy import CLASS_NUMBER
from cutline.policies.settings import Settings, is_setting
from cutline.sources.roles import Role
from cutline.spelling import spell
from cutline.stats.inference import Level
from cutline.verbs.choose.alone import estimated_figures
from cutline.verbs.choose.folds import Folds
from cutline.verbs.choose.goal import Goal, TotalCondition
from cutline.verbs.choose.queues import check_queues
from cutline.verbs.holdout import bind_holdout


@dataclass(frozen=True)
class ChoicePlan:
    """A goal, the rows to try it on, and what to show of the choice."""

    predictions: BoundPredictions
    goal: Goal
    metrics: list[Metric]  # Those to show: the goal's, and any others that were asked for.
    holdout: Role | None
    folds: Folds | None = None
    level: Level | None = None
    in_total: TotalCondition | None = None

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        goal: Goal,
        metrics: Columns | None,
        holdout: Column | None,
        folds: Column | int | None = None,
        level: Level | None = None,
        require_total: Columns | None = None,
    ) -> Self:
        """Refuses options that do not go together."""
        if holdout is not None and folds is not None:
            raise ArgumentError(
                f"Give {spell('--holdout')} or {spell('--folds')}, not both: each fold is held out in turn."
            )
        in_total = None
        if total_conditions := as_list(require_total):
            in_total = TotalCondition.of(predictions, goal, total_conditions)
        if level and (in_total or goal.policy.has_review) and holdout is None and folds is None:
            raise ArgumentError(
                f"With {goal.review_option or spell('--require-total')}, {spell('--interval')} is for "
                f"held-out rows. Add {spell('--holdout')} or {spell('--folds')}."
            )
        warn_of_unused_review_price(predictions, goal.policy)
        if goal.on_unscored and holdout is None:
            raise ArgumentError(
                f"In a goal, unscored is judged on the rows of {spell('--holdout')}. Use check for others."
            )
        if goal.policy.queue is not None:
            check_queues(predictions, goal, goal.policy.queue)
        _note_conditions_on_counts(predictions, goal, in_total)

        catalog = threshold_metrics(predictions, goal.policy)
        named = [*goal.metrics, *(in_total.metrics if in_total else ()), *catalog.resolve(metrics)]
        shown = [metric for metric in distinct(named) if metric.name not in catalog.columns]
        reserve(predictions, shown)
        if taken := [metric.name for metric in shown if is_setting(metric.name)]:
            raise ArgumentError(
                f'A choice keeps its rule in columns such as "{taken[0]}". Rename that metric.'
            )
        held_out = bind_holdout(predictions, holdout)
        return cls(
            replace(predictions, sides=held_out),
            goal,
            shown,
            holdout=held_out,
            folds=None if folds is None else Folds.of(predictions, folds),
            level=level,
            in_total=in_total,
        )

    @property
    def to_read(self) -> BoundPredictions:
        """The predictions to evaluate, which have any column of folds among their keys."""
        return self.folds.to_read(self.predictions) if self.folds else self.predictions

    @cached_property
    def settings(self) -> Settings:
        """What the result records of the rule, beside the thresholds."""
        return settings_of(self.predictions, self.goal.policy)

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.folds is not None

    @property
    def conditions(self) -> list[Condition]:
        """Those on each group, and any on the total."""
        return _all_conditions(self.goal, self.in_total)

    @property
    def is_gated(self) -> bool:
        """Whether held-out rows can break the goal."""
        return bool(self.conditions or self.goal.on_unscored)

    def schema(self) -> pl.Schema:
        """The result's columns."""
        columns: dict[str, Any] = {}
        if self.folds:
            columns[self.folds.key.name] = self.folds.key.dtype
        columns |= self._choice_columns()
        if self.is_held_out:
            columns |= {HOLDOUT + name: dtype for name, dtype in self.held_out_columns().items()}
        columns["unmet"] = pl.String
        if self.predictions.keys.per_class:
            columns[CLASS_NUMBER] = pl.Int64
        keys = pl.DataFrame(schema={key.name: key.dtype for key in self.predictions.keys})
        columns |= self.settings.columns(keys).schema
        return self.predictions.schema(columns)

    def _choice_columns(self) -> Schema:
        """The thresholds and their rule, and the figures of the rows that chose."""
        policy = self.goal.policy
        estimated = [] if self.in_total or policy.has_review else estimated_figures(self.goal)
        columns: dict[str, Any] = {"feasible": pl.Boolean}
        for name, dtype in sweep_columns(self.predictions, policy, self.metrics, None).items():
            columns |= with_ends({name: dtype}, self.level if name in estimated else None)
            if name == threshold_columns(policy)[-1]:
                columns["rule"] = pl.String
        if self.in_total:
            columns |= self.in_total.columns
        return columns

    def held_out_columns(self) -> Schema:
        """The figures of the held-out rows, under their names without the prefix."""
        policy = self.goal.policy
        columns: dict[str, Any] = {"feasible": pl.Boolean}
        for name, dtype in sweep_columns(self.predictions, policy, self.metrics, self.level).items():
            if name not in threshold_columns(policy):
                columns[name] = dtype
        if self.in_total:
            columns |= dict.fromkeys(self.in_total.totals, pl.Float64)
        columns["unmet"] = pl.String
        return columns


def _all_conditions(goal: Goal, in_total: TotalCondition | None) -> list[Condition]:
    if in_total is None:
        return list(goal.conditions)
    return [*goal.conditions, in_total.condition]


def _note_conditions_on_counts(
    predictions: BoundPredictions, goal: Goal, in_total: TotalCondition | None
) -> None:
    """A bound on a count, unlike one on a rate, depends on which rows are counted."""
    on_counts = [condition for condition in _all_conditions(goal, in_total) if is_on_count(condition)]
    for condition in on_counts:
        note_counts_of_sample(predictions, condition.text)
    if on_counts and predictions.keys.segments and in_total is None:
        is_by_time = predictions.keys.segments == (predictions.keys.period,)
        note = f"{on_counts[0].text} holds for each {'period' if is_by_time else 'segment'} alone."
        if not goal.policy.has_review and not is_by_time:
            note += f" For one budget over all of them, use {spell('--require-total')}."
        predictions.observer.note(note)
