"""`Chooser`: finds the thresholds that a goal asks for, and makes their table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import CLASS, HOLDOUT, working
from cutline.engine.counting.counts import CountSpec
from cutline.engine.positions import joined_by
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.schema import sweep_columns, threshold_columns, with_ends
from cutline.evaluation.tables import warn_of_budget_on_some
from cutline.expressions import Column, Columns, as_list, column
from cutline.metrics.conditions import Condition, all_hold
from cutline.metrics.record import Metric, distinct
from cutline.sources.parts import Role
from cutline.spec.job import Job, Schema
from cutline.stats.draws import Level
from cutline.thresholds.policy import CLASS_NUMBER, Policy
from cutline.verbs.choose.alone import choose_alone, estimated
from cutline.verbs.choose.folds import Folds
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.held_out import SCALE, held_out, is_on_count, scaled
from cutline.verbs.choose.together import choose_together
from cutline.verbs.choose.total_condition import HOLDS, TotalCondition, by_model
from cutline.verbs.choose.zones import choose_zones
from cutline.verbs.holdout import bind_holdout, holdout_sides

_KEPT = working("conditions kept")


@dataclass(frozen=True)
class Chooser:
    """A goal, and what to show of the choice."""

    job: Job  # With any key that holds the folds.
    goal: Goal
    metrics: list[Metric]
    holdout: Role | None
    folds: Folds | None = None
    level: Level | None = None
    in_total: TotalCondition | None = None

    @classmethod
    def of(
        cls,
        job: Job,
        goal: Goal,
        metrics: Columns | None,
        holdout: Column | None,
        folds: Column | int | None = None,
        level: Level | None = None,
        require_total: Columns | None = None,
    ) -> "Chooser":
        if holdout is not None and folds is not None:
            raise ArgumentError("Give --holdout or --folds, not both: each fold is held out in turn.")
        in_total = TotalCondition.of(job, goal, asked) if (asked := as_list(require_total)) else None
        if level and (in_total or job.has_review) and holdout is None and folds is None:
            option = "--require-total" if in_total else "--review"
            raise ArgumentError(f"With {option}, --interval is for held-out rows. Add --holdout or --folds.")
        job.warn_of_unused_review_price()
        for count in filter(is_on_count, _conditions(goal, in_total)):
            job.note_counts_of_sample(count.text)
        for count in [c for c in goal.conditions if is_on_count(c) and job.segments and not in_total][:1]:
            job.observer.note(
                f"{count.text} holds for each segment alone."
                + " For one budget over all of them, use --require-total." * (not job.has_review)
            )
        catalog = job.threshold_metrics
        named = [*goal.metrics, *(in_total.metrics if in_total else ()), *catalog.resolve(metrics)]
        shown = [metric for metric in distinct(named) if metric.name not in catalog.columns]
        job.reserve(shown)
        role = bind_holdout(job, holdout)
        read, split = (job, None) if folds is None else Folds.of(job, folds)
        return cls(read, goal, shown, role, split, level, in_total)

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.folds is not None

    def columns(self, job: Job) -> Schema:
        own: dict[str, Any] = {**(self.folds.columns if self.folds else {}), "feasible": pl.Boolean}
        with_interval = [] if self.in_total or job.has_review else estimated(self.goal)
        for name, dtype in sweep_columns(job, self.metrics, None).items():
            own |= with_ends({name: dtype}, self.level if name in with_interval else None)
            own |= {"rule": pl.String} if name == threshold_columns(job)[-1] else {}
        held = {"feasible": pl.Boolean, **sweep_columns(job, self.metrics, self.level)}
        if self.in_total:
            own, held = (
                {**own, **self.in_total.columns},
                held | dict.fromkeys(self.in_total.totals, pl.Float64),
            )
        return {
            **own,
            **{
                HOLDOUT + name: dtype
                for name, dtype in held.items()
                if self.is_held_out and name not in threshold_columns(job)
            },
            **dict.fromkeys(["unmet", *job.made_for], pl.String),
            **({CLASS_NUMBER: pl.Int64} if job.classes else {}),
        }

    def sides(self, evaluation: Evaluation) -> tuple[Evaluation, Evaluation | None]:
        """The rows that choose, and those that are held out."""
        return holdout_sides(evaluation, self.holdout)

    def table(self, evaluation: Evaluation, *, alternatives: bool = False) -> pl.DataFrame:
        """The verb's result, and perhaps the columns of `Goal.alternatives`."""

        def choose(choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
            if self.in_total:
                return self.together(self.in_total, choosing, held)

            def table(groups: Evaluation) -> pl.DataFrame:
                choice = self.choice(groups, held)
                return choice.hstack(self.goal.alternatives(groups)) if alternatives else choice

            return choosing.with_totals(table)

        job, (choosing, held) = evaluation.job, self.sides(evaluation)
        if self.folds is None:
            found = choose(choosing, held)
        else:
            names = [name for name in job.names if name != self.folds.name]
            found = self.folds.table(evaluation, replace(job.by(names), totals=job.totals), choose)
        budget = next(filter(is_on_count, _conditions(self.goal, self.in_total)), None)
        if budget is not None and job.binding.missing == "drop":
            groups = choosing.groups()
            if held is not None:  # `held_out` has made these counts.
                groups = groups.followed_by(held.counts(CountSpec())[0].groups).merged(job.names)[0]
            warn_of_budget_on_some(job, groups, budget.text)
        origin = {name: pl.lit(text) for name, text in evaluation.job.made_for.items()}
        if evaluation.job.classes:
            origin[CLASS_NUMBER] = pl.col(CLASS).to_physical().cast(pl.Int64) + 1
        return found.with_columns(**origin)

    def choice(self, choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        """A row for each of these groups."""
        job = choosing.job
        if job.has_review:
            found = choose_zones(choosing, self.goal)
            policy = policy_of(job, choosing.groups().described().hstack(found), np.nan)
            table = self._counted(choosing, policy, found["unmet"].is_null()).hstack(found[["unmet"]])
        else:
            table = choose_alone(choosing, self.goal, self.metrics, self.level)
        if held is None:
            return table
        frame = self._held_out(table, choosing, held.by(job.names), policy_of(job, table, np.nan))
        return self._with_holdout(
            job, table, frame.with_columns(feasible=all_hold(self.goal.conditions, scaled(frame)))
        )

    def _counted(self, evaluation: Evaluation, policy: Policy, feasible: pl.Series) -> pl.DataFrame:
        """The groups' figures at these thresholds. Those that are not feasible have none."""
        table, kept = evaluation.table(self.metrics, policy=policy), evaluation.groups().described().columns
        figures = (pl.when(feasible).then(column(name)) for name in table.columns if name not in kept)
        return table.with_columns(*figures, feasible=feasible, rule=pl.lit(evaluation.job.binding.rule))

    def together(
        self, in_total: TotalCondition, choosing: Evaluation, held: Evaluation | None
    ) -> pl.DataFrame:
        """A total's row has the sum of its segments, each at its own threshold."""
        job, found = choosing.job, choose_together(choosing, in_total)
        groups, model = choosing.groups().described().hstack(found), by_model(job).names
        policy, feasible = policy_of(job, groups, np.nan), found["unmet"].is_null()
        own = self._counted(choosing, policy, feasible)
        models = joined_by(
            in_total.figures(job, own.filter("feasible"), pl.lit(1)),
            groups.filter(feasible),
            model,
            [name for name in in_total.columns if name in found],
        )
        if held is not None:
            frame = self._held_out(own, choosing, held, policy)
            frame = frame.with_columns(**{_KEPT: all_hold(self.goal.conditions, scaled(frame))})
            held_models = in_total.figures(job, frame, pl.col(SCALE))

        def table(view: Evaluation) -> pl.DataFrame:
            names, rows = view.job.names, own.hstack(found[["unmet"]])
            if view is not choosing:
                is_met = pl.Series(np.bincount(choosing.groups().merged(names)[1], feasible.to_numpy()) > 0)
                rows = self._counted(view, policy, is_met)
                rows = joined_by(rows, groups.filter(~feasible), names, ["unmet"]).with_columns(
                    pl.when(~is_met).then("unmet")
                )
            rows = joined_by(rows, models, model, list(in_total.columns))
            if held is None:
                return rows
            tried = frame if view is choosing else self._held_out(rows, choosing, held.by(names), policy)
            # A total keeps the conditions of `--require` if all its segments do.
            tried = tried if view is choosing else joined_by(tried, frame.sort(_KEPT), names, [_KEPT])
            tried = joined_by(tried, held_models, model, [*in_total.totals, HOLDS])
            return self._with_holdout(
                view.job, rows, tried.with_columns(feasible=pl.col(HOLDS) & pl.col(_KEPT))
            )

        return choosing.with_totals(table)

    def _held_out(
        self, choice: pl.DataFrame, choosing: Evaluation, held: Evaluation, policy: Policy
    ) -> pl.DataFrame:
        conditions = _conditions(self.goal, self.in_total)
        return held_out(
            held.table(self.metrics, self.level, policy=policy), choice, choosing, held, conditions
        )

    def _with_holdout(self, job: Job, choice: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
        """A group with no threshold stays null."""
        figures = {n: column(n.removeprefix(HOLDOUT)) for n in self.columns(job) if n.startswith(HOLDOUT)}
        return joined_by(choice, held.with_columns(**figures), job.names, list(figures))


def policy_of(job: Job, choice: pl.DataFrame, otherwise: float) -> Policy:
    """The thresholds of `Chooser.choice`, with another for the groups that have none."""
    return Policy(
        choice.select(*map(column, job.names), *threshold_columns(job)),
        "The choice",
        job.binding.rule,
        otherwise,
    )


def _conditions(goal: Goal, in_total: TotalCondition | None) -> list[Condition]:
    return [*goal.conditions, *([in_total.condition] if in_total else ())]
