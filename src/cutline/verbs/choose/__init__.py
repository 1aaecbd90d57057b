"""`choose`: the threshold that best meets a goal, exactly, for each model and segment."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import CLASS, HOLDOUT
from cutline.engine.curves.search import Search
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import deferred
from cutline.evaluation.schema import sweep_columns, threshold_spec
from cutline.expressions import Column, Columns, column
from cutline.expressions.terms import Term, placeholder
from cutline.metrics.conditions import all_hold
from cutline.metrics.record import Array, Metric, distinct, with_metrics
from cutline.options import verb
from cutline.sources.parts import Role
from cutline.spec.job import Input, Job, Schema, make_job
from cutline.spec.options import Options
from cutline.spec.roles import bind_condition
from cutline.thresholds.policy import CLASS_NUMBER, PERIOD_LENGTH, SCORE_COLUMN, Policy
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.shortfalls import explain, unused_budgets
from cutline.verbs.options import Confidence, Holdout, Maximize, Metrics, Minimize, Require
from cutline.wording import group_text

_MOST_WARNINGS = 5


@verb
def choose(
    predictions: Input,
    *,
    maximize: Maximize = None,
    minimize: Minimize = None,
    require: Require = None,
    holdout: Holdout = None,
    confidence: Confidence = None,
    metrics: Metrics = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The threshold that best meets a goal. The command exits with 1 if none is feasible.

    One row for each model and segment, with the best threshold over all scores. Among equal optima it takes
    the one that flags fewest, as the shortest decimal that flags those rows. Where nothing is `feasible`, the
    threshold is null and `unmet` says why. The figures of held-out rows are named `holdout_NAME`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.43, 0.62, 0.12]})
    >>> choice = cl.choose(rows, maximize="precision", require="recall >= 0.9").collect()
    >>> choice.select("threshold", "fp").row(0)
    (0.3, 1)
    """
    job = make_job(predictions, options)
    plan = Chooser.of(job, Goal.of(job, maximize, minimize, require, confidence), metrics, holdout)
    return deferred(job, plan.table, job.schema(plan.columns(job)))


@dataclass(frozen=True)
class Chooser:
    """A goal, and what to show of the choice."""

    goal: Goal
    metrics: list[Metric]
    holdout: Role | None

    @classmethod
    def of(cls, job: Job, goal: Goal, metrics: Columns | None, holdout: Column | None) -> "Chooser":
        catalog = job.threshold_metrics
        shown = [
            m for m in distinct([*goal.metrics, *catalog.resolve(metrics)]) if m.name not in catalog.columns
        ]
        job.reserve(shown)
        if (role := bind_condition(job.binding.table, holdout, "--holdout")) is not None:
            job.binding.check_stored(role)
        return cls(goal, shown, role)

    def columns(self, job: Job) -> Schema:
        threshold, *figures = sweep_columns(job, self.metrics, None).items()
        own: Schema = {"feasible": pl.Boolean, **dict([threshold]), "rule": pl.String, **dict(figures)}
        held = {HOLDOUT + name: dtype for name, dtype in own.items() if name not in ("threshold", "rule")}
        return {
            **own,
            **(held if self.holdout else {}),
            **dict.fromkeys(["unmet", *chosen_for(job)], pl.String),
            **({CLASS_NUMBER: pl.Int64} if job.classes else {}),
        }

    def sides(self, evaluation: Evaluation) -> tuple[Evaluation, Evaluation | None]:
        """The rows that choose, and those that are held out."""
        if (holdout := self.holdout) is None:
            return evaluation, None
        assert isinstance(holdout.source, Term)
        rest = Term("call", (holdout.source,), template=~pl.col(placeholder(0)).fill_null(False))
        return evaluation.where(
            replace(holdout, option="the opposite of --holdout", source=rest)
        ), evaluation.where(holdout)

    def table(self, evaluation: Evaluation, *, alternatives: bool = False) -> pl.DataFrame:
        """The verb's result, and perhaps the columns of `Goal.alternatives`."""
        choosing, held = self.sides(evaluation)

        def table(groups: Evaluation) -> pl.DataFrame:
            choice = self.choice(groups, held)
            return choice.hstack(self.goal.alternatives(groups)) if alternatives else choice

        origin = {name: pl.lit(text) for name, text in chosen_for(evaluation.job).items()}
        if evaluation.job.classes:
            origin[CLASS_NUMBER] = pl.col(CLASS).to_physical().cast(pl.Int64) + 1
        return choosing.with_totals(table).with_columns(**origin)

    def choice(self, choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        """A row for each of these groups."""
        job, goal = choosing.job, self.goal
        if job.binding.stored is not None:
            job.observer.note("From stored counts, the threshold is the best one on their grid.")
        curves = choosing.curves(threshold_spec(job, (), [], None).sums, for_thresholds=True)
        search, groups = Search(curves, job.binding, goal.reads()), curves.rows.groups().described()
        certified = [guarantee.certify(curves) for guarantee in goal.guarantees]

        def merit(frame: pl.DataFrame, group: Array) -> Array:
            allowed = all_hold(goal.conditions, frame)
            for passing in certified:
                allowed &= passing.holds(frame, group)
            return np.where(allowed, goal.sign * goal.value(frame), np.nan)

        best = search.best(merit)
        for group, text in islice(unused_budgets(search, best, goal), _MOST_WARNINGS):
            whose = group_text(groups.row(group, named=True), job.names)
            job.observer.warn(f"For {whose}, {text}" if whose else text)
        chosen = best.confusion
        found = with_metrics(chosen.frame(groups), self.metrics).drop(groups.columns, strict=False)
        row = pl.repeat(None, groups.height, dtype=pl.UInt32, eager=True).scatter(
            chosen.group, range(len(chosen))
        )
        table = groups.hstack(found.select(pl.all().gather(row))).with_columns(
            feasible=row.is_not_null(),
            rule=pl.lit(job.binding.rule),
            unmet=pl.Series(explain(search, row.is_null().to_numpy(), goal), dtype=pl.String),
        )
        return table if held is None else self._with_holdout(table, held.by(job.names))

    def _with_holdout(self, choice: pl.DataFrame, held: Evaluation) -> pl.DataFrame:
        """The thresholds are counted on the held-out rows. A group with no threshold stays null."""
        job, names = held.job, held.job.names
        frame = held.table(self.metrics, policy=policy_of(job, choice, otherwise=np.nan))
        keys = list(map(column, names)) or [pl.lit(0)]
        if unseen := frame.join(choice, keys, "anti", nulls_equal=True).height:
            job.observer.warn(f"Groups with rows only in the holdout get no threshold: {unseen:,} of them.")
        frame = frame.filter(pl.col("threshold").is_not_null())
        frame = frame.with_columns(feasible=all_hold(self.goal.conditions, frame))
        figures = {
            name: column(name.removeprefix(HOLDOUT)) for name in self.columns(job) if name.startswith(HOLDOUT)
        }
        frame = frame.select(*map(column, names), **figures)
        return choice.join(frame, keys, "left", nulls_equal=True, maintain_order="left", coalesce=bool(names))


def policy_of(job: Job, choice: pl.DataFrame, otherwise: float) -> Policy:
    """The thresholds of `Chooser.choice`, with another for the groups that have none."""
    return Policy(
        choice.select(*map(column, job.names), "threshold"), "The choice", job.binding.rule, otherwise
    )


def chosen_for(job: Job) -> dict[str, str]:
    """What a saved choice must remember, so that it is not used on other scores or periods."""
    score = {} if job.binding.wide else {SCORE_COLUMN: job.binding.score_name}
    return score | ({PERIOD_LENGTH: job.period.every} if job.period and job.period.every else {})
