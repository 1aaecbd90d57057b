"""`choose`: the threshold that best meets a goal, exactly, for each model and segment."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated, Any, Unpack

import numpy as np
import polars as pl

from cutline.columns import CELLS, CLASS, HOLDOUT
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.search import Search
from cutline.engine.reading.scan import HashColumn
from cutline.errors import ArgumentError, listing
from cutline.evaluation import Evaluation
from cutline.evaluation.lazy import deferred
from cutline.evaluation.schema import sweep_columns, threshold_spec, with_ends
from cutline.evaluation.tables import warn_of_thin
from cutline.expressions import Column, Columns, column
from cutline.metrics.conditions import all_hold
from cutline.metrics.record import Array, Metric, distinct, with_metrics
from cutline.options import Option, verb
from cutline.sources.parts import Role
from cutline.spec.job import Input, Job, Schema, make_job
from cutline.spec.options import Options
from cutline.stats.choice_intervals import ChosenMetric
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import clipped_interval
from cutline.thresholds.policy import CLASS_NUMBER, Policy
from cutline.verbs.choose.folds import Folds
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.guarantees import class_weights
from cutline.verbs.choose.shortfalls import explain, unused_budgets
from cutline.verbs.holdout import bind_holdout, holdout_sides
from cutline.verbs.options import Confidence, Holdout, Interval, Maximize, Metrics, Minimize, Require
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
    jointly: Annotated[
        bool, Option("", "Make --confidence hold in all of a model's segments at once.", bool)
    ] = False,
    folds: Annotated[
        Column | int | None,
        Option("COL|N", "Choose on the other folds, and report on each. A number makes so many at random."),
    ] = None,
    metrics: Metrics = None,
    interval: Interval = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The threshold that best meets a goal. The command exits with 1 if none is feasible.

    One row for each model and segment, with the best threshold over all scores. Among equal optima it takes
    the one that flags fewest, as the shortest decimal that flags those rows. Where nothing is `feasible`, the
    threshold is null and `unmet` says why. The figures of held-out rows are named `holdout_NAME`.
    `interval` gives those their intervals, and the threshold and the objective too, by choosing again in each
    resample. With `folds` there is a row for each, with that fold held out.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.43, 0.62, 0.12]})
    >>> choice = cl.choose(rows, maximize="precision", require="recall >= 0.9").collect()
    >>> choice.select("threshold", "fp").row(0)
    (0.3, 1)
    """
    job = make_job(predictions, options)
    goal = Goal.of(job, maximize, minimize, require, confidence, jointly)
    plan = Chooser.of(job, goal, metrics, holdout, folds, Level.of(interval))
    return deferred(plan.job, plan.table, job.schema(plan.columns(job)))


@dataclass(frozen=True)
class Chooser:
    """A goal, and what to show of the choice."""

    job: Job  # With any key that holds the folds.
    goal: Goal
    metrics: list[Metric]
    holdout: Role | None
    folds: Folds | None = None
    level: Level | None = None

    @classmethod
    def of(
        cls,
        job: Job,
        goal: Goal,
        metrics: Columns | None,
        holdout: Column | None,
        folds: Column | int | None = None,
        level: Level | None = None,
    ) -> "Chooser":
        if holdout is not None and folds is not None:
            raise ArgumentError("Give --holdout or --folds, not both: each fold is held out in turn.")
        catalog = job.threshold_metrics
        shown = [
            m for m in distinct([*goal.metrics, *catalog.resolve(metrics)]) if m.name not in catalog.columns
        ]
        job.reserve(shown)
        role = bind_holdout(job, holdout)
        read, split = (job, None) if folds is None else Folds.of(job, folds)
        return cls(read, goal, shown, role, split, level)

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.folds is not None

    @property
    def _estimated(self) -> list[str]:
        """The figures of the rows that choose which get an interval."""
        objective = self.goal.objective.name
        return ["threshold", *[objective] * (objective not in ("threshold", *CELLS))] if self.level else []

    def columns(self, job: Job) -> Schema:
        own: dict[str, Any] = {**(self.folds.columns if self.folds else {}), "feasible": pl.Boolean}
        for name, dtype in sweep_columns(job, self.metrics, None).items():
            own |= with_ends({name: dtype}, self.level if name in self._estimated else None)
            own |= {"rule": pl.String}
        held = {"feasible": pl.Boolean, **sweep_columns(job, self.metrics, self.level)}
        return {
            **own,
            **{
                HOLDOUT + name: dtype
                for name, dtype in held.items()
                if self.is_held_out and name != "threshold"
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
            def table(groups: Evaluation) -> pl.DataFrame:
                choice = self.choice(groups, held)
                return choice.hstack(self.goal.alternatives(groups)) if alternatives else choice

            return choosing.with_totals(table)

        job = evaluation.job
        if self.folds is None:
            found = choose(*self.sides(evaluation))
        else:
            names = [name for name in job.names if name != self.folds.name]
            found = self.folds.table(evaluation, replace(job.by(names), totals=job.totals), choose)
        origin = {name: pl.lit(text) for name, text in evaluation.job.made_for.items()}
        if evaluation.job.classes:
            origin[CLASS_NUMBER] = pl.col(CLASS).to_physical().cast(pl.Int64) + 1
        return found.with_columns(**origin)

    def choice(self, choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        """A row for each of these groups."""
        job, goal = choosing.job, self.goal
        if job.binding.stored is not None:
            job.observer.note("From stored counts, the threshold is the best one on their grid.")
        units: list[HashColumn] = ["unit"] if self.level else []
        curves = choosing.curves(threshold_spec(job, (), [], None).sums, *units, for_thresholds=True)
        search, groups = Search(curves, job.binding, goal.reads()), curves.rows.groups().described()
        weights = class_weights(job, curves) if goal.guarantees else np.empty(0)
        certified = [
            guarantee.certify(curves, weights, jointly=goal.jointly) for guarantee in goal.guarantees
        ]

        def merit(frame: pl.DataFrame, group: Array) -> Array:
            allowed = np.logical_and.reduce([own.holds(frame, group) for own in certified])
            return np.where(allowed, goal.merit(frame), np.nan)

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
            unmet=pl.Series(explain(search, row.is_null().to_numpy(), goal, certified), dtype=pl.String),
        )
        table = self._with_intervals(job, table, curves) if self.level else table
        return table if held is None else self._with_holdout(table, held.by(job.names))

    def _with_intervals(self, job: Job, choice: pl.DataFrame, curves: Curves) -> pl.DataFrame:
        assert self.level is not None
        names, ends = self._estimated, np.full((4, len(choice)), np.nan)
        if job.binding.stored is not None:
            job.observer.warn(f"Intervals for {listing(names)} need the rows, so stored counts give none.")
        else:
            ends = chosen_ends(self.goal, curves, choice, self.level, clustered=job.binding.unit is not None)
        if self.goal.guarantees:
            ends[2:] = np.nan
            job.observer.warn("Under --confidence the threshold is itself a bound, and so has no interval.")
        choice = choice.hstack(
            clipped_interval(Metric("threshold", pl.col("threshold")), choice["threshold"], *ends[2:])
        )
        for name in names[1:]:
            choice = choice.hstack(clipped_interval(self.goal.objective, choice[name], *ends[:2]))
        warn_of_thin(job, choice, names[bool(self.goal.guarantees) :])
        return choice

    def _with_holdout(self, choice: pl.DataFrame, held: Evaluation) -> pl.DataFrame:
        """The thresholds are counted on the held-out rows. A group with no threshold stays null."""
        job, names = held.job, held.job.names
        frame = held.table(self.metrics, self.level, policy=policy_of(job, choice, otherwise=np.nan))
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


def chosen_ends(goal: Goal, curves: Curves, choice: pl.DataFrame, level: Level, *, clustered: bool) -> Array:
    """As `ChosenMetric.ends`, for a table with each group's counts at its threshold."""
    flagged = choice["fp", "tp"].cast(pl.Float64).to_numpy().T
    chosen = ChosenMetric(curves, goal.chosen, flagged, "unit" if clustered else None)
    return chosen.ends(goal.value(choice), choice["threshold"].to_numpy(), level)


def policy_of(job: Job, choice: pl.DataFrame, otherwise: float) -> Policy:
    """The thresholds of `Chooser.choice`, with another for the groups that have none."""
    return Policy(
        choice.select(*map(column, job.names), "threshold"), "The choice", job.binding.rule, otherwise
    )
