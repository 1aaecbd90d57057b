"""`Chooser`: finds the thresholds that a goal asks for, and makes their table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import CELLS, CLASS, HOLDOUT, working
from cutline.engine.counting.counts import CountSpec
from cutline.engine.curves.blocks import Curves
from cutline.engine.reading.scan import HashColumn
from cutline.errors import ArgumentError, listing
from cutline.evaluation import Evaluation
from cutline.evaluation.schema import sweep_columns, threshold_columns, with_ends
from cutline.evaluation.tables import warn_of_thin
from cutline.expressions import Column, Columns, as_list, column
from cutline.metrics.conditions import Condition, all_hold
from cutline.metrics.record import Array, Metric, distinct, with_metrics
from cutline.metrics.totals import SUMS, is_total
from cutline.sources.parts import Role
from cutline.spec.job import Job, Schema
from cutline.stats.choice_intervals import ChosenMetric
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import clipped_interval
from cutline.thresholds.policy import CLASS_NUMBER, Policy
from cutline.verbs.choose.folds import Folds
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.guarantees import class_weights
from cutline.verbs.choose.shortfalls import explain, unused_budgets
from cutline.verbs.choose.solving import search_of
from cutline.verbs.choose.together import choose_together
from cutline.verbs.choose.whole import HOLDS, Whole, by_model
from cutline.verbs.choose.zones import choose_zones
from cutline.verbs.holdout import bind_holdout, holdout_sides
from cutline.wording import group_text

_MOST_WARNINGS = 5
_SCALE = working("scale")


@dataclass(frozen=True)
class Chooser:
    """A goal, and what to show of the choice."""

    job: Job  # With any key that holds the folds.
    goal: Goal
    metrics: list[Metric]
    holdout: Role | None
    folds: Folds | None = None
    level: Level | None = None
    whole: Whole | None = None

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
        whole = (
            Whole.of(job, goal, require_total)
            if require_total is not None and as_list(require_total)
            else None
        )
        if level and (whole or job.has_review) and holdout is None and folds is None:
            option = "--require-total" if whole else "--review"
            raise ArgumentError(f"With {option}, --interval is for held-out rows. Add --holdout or --folds.")
        if job.binding.review_price is not None and not job.has_review:
            job.observer.warn("--cost-review is not used without --review.")
        for count in [c for c in goal.conditions if _is_on_count(c) and job.segments and not whole][:1]:
            job.observer.note(
                f"{count.text} holds for each segment alone."
                + " For one budget over all of them, use --require-total." * (not job.has_review)
            )
        catalog = job.threshold_metrics
        named = [*goal.metrics, *(whole.metrics if whole else ()), *catalog.resolve(metrics)]
        shown = [metric for metric in distinct(named) if metric.name not in catalog.columns]
        job.reserve(shown)
        role = bind_holdout(job, holdout)
        read, split = (job, None) if folds is None else Folds.of(job, folds)
        return cls(read, goal, shown, role, split, level, whole)

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.folds is not None

    @property
    def _estimated(self) -> list[str]:
        """The figures of the rows that choose which get an interval."""
        if self.level is None or self.whole or self.job.has_review:
            return []
        objective = self.goal.objective.name
        return ["threshold", *[objective] * (objective not in ("threshold", *CELLS))]

    def columns(self, job: Job) -> Schema:
        own: dict[str, Any] = {**(self.folds.columns if self.folds else {}), "feasible": pl.Boolean}
        for name, dtype in sweep_columns(job, self.metrics, None).items():
            own |= with_ends({name: dtype}, self.level if name in self._estimated else None)
            own |= {"rule": pl.String} if name == threshold_columns(job)[-1] else {}
        held = {"feasible": pl.Boolean, **sweep_columns(job, self.metrics, self.level)}
        if self.whole:
            own, held = {**own, **self.whole.columns}, held | dict.fromkeys(self.whole.totals, pl.Float64)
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
            if self.whole:
                return self._together(self.whole, choosing, held)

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
        job = choosing.job
        if job.has_review:
            found = choose_zones(choosing, self.goal)
            policy = policy_of(job, choosing.groups().described().hstack(found), np.nan)
            table = self._counted(choosing, policy, found["unmet"].is_null()).hstack(found[["unmet"]])
        else:
            table = self._alone(choosing)
        if held is None:
            return table
        frame = self._held_out(table, choosing, held.by(job.names), policy_of(job, table, np.nan))
        return self._with_holdout(
            job, table, frame.with_columns(feasible=all_hold(self.goal.conditions, _scaled(frame)))
        )

    def _counted(self, evaluation: Evaluation, policy: Policy, feasible: pl.Series) -> pl.DataFrame:
        """The groups' figures at these thresholds. Those that are not feasible have none."""
        table, kept = evaluation.table(self.metrics, policy=policy), evaluation.groups().described().columns
        figures = (pl.when(feasible).then(column(name)) for name in table.columns if name not in kept)
        return table.with_columns(*figures, feasible=feasible, rule=pl.lit(evaluation.job.binding.rule))

    def _together(self, whole: Whole, choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        """A total's row has the sum of its segments, each at its own threshold."""
        job, found = choosing.job, choose_together(choosing, whole)
        groups, model = choosing.groups().described().hstack(found), by_model(job).names
        policy, feasible = policy_of(job, groups, np.nan), found["unmet"].is_null()
        own = self._counted(choosing, policy, feasible)
        models = _joined(
            whole.figures(job, own.filter("feasible"), pl.lit(1)),
            groups.filter(feasible),
            model,
            found.columns[1:-1],
        )
        if held is not None:
            frame = self._held_out(own, choosing, held, policy)
            held_models = whole.figures(job, frame, pl.col(_SCALE))

        def table(view: Evaluation) -> pl.DataFrame:
            names, rows = view.job.names, own.hstack(found[["unmet"]])
            if view is not choosing:
                is_met = pl.Series(np.bincount(choosing.groups().merged(names)[1], feasible.to_numpy()) > 0)
                rows = self._counted(view, policy, is_met)
                rows = _joined(rows, groups.filter(~feasible), names, ["unmet"]).with_columns(
                    pl.when(~is_met).then("unmet")
                )
            rows = _joined(rows, models, model, list(whole.columns))
            if held is None:
                return rows
            tried = frame if view is choosing else self._held_out(rows, choosing, held.by(names), policy)
            each = all_hold(self.goal.conditions if view is choosing else (), _scaled(tried))
            tried = _joined(tried, held_models, model, [*whole.totals, HOLDS])
            return self._with_holdout(
                view.job, rows, tried.with_columns(feasible=pl.col(HOLDS) & pl.Series(each))
            )

        return choosing.with_totals(table)

    def _alone(self, choosing: Evaluation) -> pl.DataFrame:
        """Each group's own best threshold."""
        job, goal = choosing.job, self.goal
        units: list[HashColumn] = ["unit"] if self.level else []
        search = search_of(choosing, goal.reads(), *units)
        curves, groups = search.curves, search.curves.rows.groups().described()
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
        return self._with_intervals(job, table, curves) if self.level else table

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

    def _held_out(
        self, choice: pl.DataFrame, choosing: Evaluation, held: Evaluation, policy: Policy
    ) -> pl.DataFrame:
        """The held-out figures of the groups that have a choice.

        With them comes a `_SCALE`, by which their counts would be those of as many rows as chose.
        """
        job, model = held.job, by_model(held.job).names
        frame = _joined(held.table(self.metrics, self.level, policy=policy), choice, job.names, ["feasible"])
        if unseen := frame["feasible"].null_count():
            job.observer.warn(f"Groups with rows only in the holdout get no threshold: {unseen:,} of them.")
        frame = frame.filter("feasible")
        conditions = [*self.goal.conditions, *([self.whole.condition] if self.whole else ())]
        if not (counts := list(filter(_is_on_count, conditions))):
            return frame.with_columns(**{_SCALE: 1.0})
        job.observer.note(
            f"{counts[0].text} is for the rows that chose. On the held-out rows it is scaled to their weight."
        )
        for name, side in ((_SCALE, choosing), (HOLDS, held)):
            (sums,) = side.counts(CountSpec())
            models, number = sums.groups.merged(model)
            weights = pl.Series(name, np.bincount(number, sums.sums["weight"].sum(axis=(1, 2, 3))))
            frame = _joined(frame, models.frame.with_columns(weights), model, [name])
        return frame.with_columns(pl.col(_SCALE) / pl.col(HOLDS)).drop(HOLDS)

    def _with_holdout(self, job: Job, choice: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
        """A group with no threshold stays null."""
        figures = {n: column(n.removeprefix(HOLDOUT)) for n in self.columns(job) if n.startswith(HOLDOUT)}
        return _joined(choice, held.with_columns(**figures), job.names, list(figures))


def _joined(
    rows: pl.DataFrame, other: pl.DataFrame, keys: Sequence[str], names: Sequence[str]
) -> pl.DataFrame:
    """The rows with these columns of the first of the others that has their keys."""
    on = list(map(column, keys)) or [pl.lit(0)]
    first = other.unique(on, keep="first") if keys else other.head(1)
    found = first.select(map(column, [*keys, *names]))
    return rows.join(found, on, "left", nulls_equal=True, maintain_order="left", coalesce=bool(keys))


def _scaled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.col(name) * pl.col(_SCALE) for name in SUMS if name in frame)


def _is_on_count(condition: Condition) -> bool:
    """Whether more rows would make it harder or easier, as they do `flagged <= 500`."""
    sides = [side is not None and is_total(side) for side in (condition.subject, condition.other)]
    return sum(sides) == 1 and condition.bound != 0


def chosen_ends(goal: Goal, curves: Curves, choice: pl.DataFrame, level: Level, *, clustered: bool) -> Array:
    """As `ChosenMetric.ends`, for a table with each group's counts at its threshold."""
    flagged = choice["fp", "tp"].cast(pl.Float64).to_numpy().T
    chosen = ChosenMetric(curves, goal.chosen, flagged, "unit" if clustered else None)
    return chosen.ends(goal.value(choice), choice["threshold"].to_numpy(), level)


def policy_of(job: Job, choice: pl.DataFrame, otherwise: float) -> Policy:
    """The thresholds of `Chooser.choice`, with another for the groups that have none."""
    return Policy(
        choice.select(*map(column, job.names), *threshold_columns(job)),
        "The choice",
        job.binding.rule,
        otherwise,
    )
