"""`choose`: the threshold that best meets a goal, exactly, for each model and segment."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis.conditions import Condition, parse_conditions
from cutline.analysis.cuts import DEFAULT_THRESHOLD, PERIOD_LENGTH, SCORE_COLUMN, Policy
from cutline.analysis.guarantees import Guarantee, guarantees_of
from cutline.analysis.pricing import catalog_of
from cutline.analysis.search import Search
from cutline.analysis.shortfalls import all_hold, explain, unused_budgets
from cutline.analysis.tables import MetricTable
from cutline.catalog import Metric, with_metrics
from cutline.counting.bins import GridBins, GroupBins
from cutline.counting.confusion import Confusion, from_counts
from cutline.counting.counts import count_feed
from cutline.counting.grids import Array
from cutline.counting.job import TOTAL_OVER, Input, Job, Options, Schema, make_job
from cutline.counting.rows import Rows, load
from cutline.counting.totals import levels, stacked, with_totals
from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, column
from cutline.expressions.terms import Term, placeholder
from cutline.inputs.parts import Role
from cutline.inputs.roles import all_of, bind_condition
from cutline.wording import group_text

_MOST_WARNINGS = 5
HOLDOUT = "holdout_"
ALTERNATIVES = ("default 0.5", "flag nothing", "flag everything")


def choose(
    predictions: Input,
    *,
    maximize: Column | None = None,
    minimize: Column | None = None,
    require: Columns | None = None,
    holdout: Column | None = None,
    confidence: float | None = None,
    metrics: Columns | None = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each model and segment, with the best threshold over all scores.

    Among equal optima it takes the one that flags fewest, as the shortest decimal that flags those rows.
    Where nothing is `feasible`, the threshold is null and `unmet` says why.

    Args:
        maximize, minimize: A metric or expression. Where costs are given, the default is to minimize cost.
        require: Conditions such as `precision >= 0.9`.
        holdout: A condition on rows. It chooses on the others, and reports on these as `holdout_NAME`.
        confidence: The probability with which the conditions are to hold on new data.
        metrics: What to show besides the goal's own metrics. Default: those of `sweep`.
        options: As for `sweep`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.91, 0.43, 0.62, 0.12]})
    >>> choice = cl.choose(rows, maximize="precision", require="recall >= 0.9").collect()
    >>> choice.select("threshold", "fp").row(0)
    (0.3, 1)
    """
    job = make_job(predictions, options)
    plan = Chooser.of(job, Goal.of(job, maximize, minimize, require, confidence), metrics, holdout)
    return job.defer(plan.run, plan.columns())


@dataclass(frozen=True)
class Goal:
    """What makes one threshold better than another."""

    objective: Metric
    sign: int  # 1 to maximize, −1 to minimize.
    conditions: list[Condition]
    guarantees: list[Guarantee]

    @classmethod
    def of(
        cls,
        job: Job,
        maximize: Column | None = None,
        minimize: Column | None = None,
        require: Columns | None = None,
        confidence: float | None = None,
    ) -> "Goal":
        job.needs_scores("choose")
        catalog = catalog_of(job)
        if maximize is None and minimize is None and catalog.find("cost"):
            minimize = "cost"
        if maximize is not None and minimize is None:
            objective, sign = catalog.one(maximize, "--maximize"), 1
        elif minimize is not None and maximize is None:
            objective, sign = catalog.one(minimize, "--minimize"), -1
        else:
            raise ArgumentError(
                "Give one goal: --maximize METRIC, --minimize METRIC, or costs such as --cost-fn."
            )
        conditions = parse_conditions(require, catalog)
        guarantees = [] if confidence is None else guarantees_of(job, conditions, confidence)
        return cls(objective, sign, conditions, guarantees)

    def value(self, frame: pl.DataFrame) -> Array:
        return with_metrics(frame, [self.objective])[self.objective.name].cast(pl.Float64).to_numpy()


@dataclass(frozen=True)
class Chooser:
    """A goal for a job, and what to show of the choice."""

    shown: MetricTable
    goal: Goal
    holdout: Role | None = None

    @classmethod
    def of(
        cls, job: Job, goal: Goal, metrics: Columns | None = None, holdout: Column | None = None
    ) -> "Chooser":
        named = [goal.objective, *(used for condition in goal.conditions for used in condition.test.uses)]
        shown: dict[str, Metric] = {}
        for metric in [*named, *MetricTable.of(job, metrics, None).metrics]:
            if metric.name not in catalog_of(job).columns:
                shown.setdefault(metric.name, metric)
        role = bind_condition(job.binding.table, holdout, "--holdout")
        if role is not None:
            job.binding.check_stored(role)
        return cls(MetricTable(job, list(shown.values())), goal, role)

    def columns(self) -> Schema:
        threshold, *figures = self.shown.columns().items()
        own: Schema = {"feasible": pl.Boolean, **dict([threshold]), "rule": pl.String, **dict(figures)}
        held = {HOLDOUT + name: dtype for name, dtype in own.items() if name not in ("threshold", "rule")}
        return {
            **own,
            **(held if self.holdout else {}),
            "unmet": pl.String,
            **dict.fromkeys(self.origin(), pl.String),
        }

    def origin(self) -> dict[str, str]:
        """What a saved choice must remember, so that it is not used on other scores or periods."""
        job = self.shown.job
        score = {} if job.binding.wide else {SCORE_COLUMN: job.binding.scores[0].name}
        every = next((key.every for key in job.segments if key.every), None)
        return score | ({PERIOD_LENGTH: every} if every else {})

    def run(self, *, alternatives: bool = False) -> pl.DataFrame:
        """With `alternatives`, also the objective under each of the `ALTERNATIVES`, and `_meets NAME`."""
        job = self._part(held=False)
        if job.binding.stored is not None:
            job.observer.note("From stored counts, the threshold is the best one on their grid.")

        def table(rows: Rows) -> pl.DataFrame:
            others = self.alternatives(rows) if alternatives else []
            return self.table(rows.copy() if job.totals else rows).hstack(others)

        chosen = with_totals(job, load(job), table)
        chosen = chosen.with_columns(**{name: pl.lit(text) for name, text in self.origin().items()})
        return self._with_holdout(chosen) if self.holdout else chosen

    def table(self, rows: Rows) -> pl.DataFrame:
        """The choice for these rows, without totals or holdout. It sorts them, and may change their type."""
        goal, rule = self.goal, self.shown.job.binding.rule
        reads = goal.objective.reads().union(*(condition.test.reads() for condition in goal.conditions))
        job = self.shown.job
        narrow = job.binding.stored is not None and "float32" in job.binding.stored.score_type
        search = Search(rows, self.shown.sums, rule, reads, narrow=narrow)
        certified = [guarantee.certify(search.curves) for guarantee in goal.guarantees]

        def merit(frame: pl.DataFrame, group: Array) -> Array:
            allowed = all_hold(goal.conditions, frame)
            for passing in certified:
                allowed &= passing.holds(frame, group)
            return np.where(allowed, goal.sign * goal.value(frame), np.nan)

        chosen, groups = search.best(merit), rows.groups().described()
        best = search.rounded(chosen.confusion)
        unused = unused_budgets(
            search, chosen, lambda frame, _: goal.sign * goal.value(frame), goal.conditions
        )
        for group, text in islice(unused, _MOST_WARNINGS):
            whose = group_text(groups.row(group, named=True), rows.groups().names)
            job.observer.warn(
                f"{f'For {whose}, ' if whose else ''}{text}. Finer scores would get more from the same "
                "budget, so break the ties before you compare models by it."
            )
        found = with_metrics(best.frame(groups), self.shown.metrics).drop(groups.columns, strict=False)
        row = pl.repeat(None, groups.height, dtype=pl.UInt32, eager=True).scatter(
            best.group, range(len(best))
        )
        unmet = explain(
            search, row.is_null().to_numpy(), goal.objective.name, goal.conditions, goal.guarantees
        )
        return groups.hstack(found.select(pl.all().gather(row))).with_columns(
            feasible=row.is_not_null(), rule=pl.lit(rule), unmet=pl.Series(unmet, dtype=pl.String)
        )

    def alternatives(self, rows: Rows) -> list[pl.Series]:
        """The objective at the default threshold, flagging nothing and flagging everything."""
        bins = GridBins((DEFAULT_THRESHOLD,), self.shown.job.binding.rule)
        default = from_counts(count_feed(rows, self.shown.tally(bins)), bins)

        def moved(threshold: float, *, flagged: bool) -> Confusion:
            whole = {n: [tp + fn, fp + tn] for n, (tp, fp, fn, tn) in default.cells.items()}
            cells = {
                n: [*c, *np.zeros_like(c)] if flagged else [*np.zeros_like(c), *c] for n, c in whole.items()
            }
            return Confusion(default.group, np.full(len(default), threshold), cells)

        columns, cuts = [], (default, moved(np.inf, flagged=False), moved(-np.inf, flagged=True))
        for name, confusion in zip(ALTERNATIVES, cuts, strict=True):
            frame = confusion.frame(rows.groups().described())
            columns.append(pl.Series(name, self.goal.value(frame), nan_to_null=True))
            columns.append(pl.Series(f"_meets {name}", all_hold(self.goal.conditions, frame)))
        return columns

    def _part(self, *, held: bool) -> Job:
        """The job on one side of the holdout. Bands keep the edges that all the rows give them."""
        job, where = self.shown.job, self.shown.job.binding.where
        if self.holdout is None:
            return job
        assert isinstance(self.holdout.source, Term)
        side = Term("call", (self.holdout.source,), template=pl.col(placeholder(0)).fill_null(False) == held)
        option = "--holdout" if held else "the opposite of --holdout"
        where = all_of([replace(self.holdout, option=option, source=side), *filter(None, [where])])
        return replace(job.settled(), binding=replace(job.binding, where=where))

    def _with_holdout(self, chosen: pl.DataFrame) -> pl.DataFrame:
        """Each level's thresholds are counted on the held-out rows. A group with no threshold stays null."""
        held, tables = self._part(held=True), []
        for names in levels(held):
            own = chosen
            if held.totals:
                over = ", ".join(name for name in held.names if name not in names) or None
                own = chosen.filter(pl.col(TOTAL_OVER).eq_missing(over))
            policy = Policy(own[[*names, "threshold"]], "The choice", otherwise=np.nan)
            job = replace(
                held, segments=tuple(key for key in held.segments if key.name in names), totals=False
            )
            frame = replace(self.shown, job=job).at(GroupBins(policy.lookup, job.binding.rule))
            if (
                unseen := frame.height - _joined(own, frame.with_columns(_seen=True), names)["_seen"].sum()
            ) > 0:
                held.observer.warn(
                    f"Groups with rows only in the holdout get no threshold: {unseen:,} of them."
                )
            frame = frame.filter(pl.col("threshold").is_not_null())
            frame = with_metrics(frame, self.shown.metrics).with_columns(
                feasible=all_hold(self.goal.conditions, frame)
            )
            figures = [name.removeprefix(HOLDOUT) for name in self.columns() if name.startswith(HOLDOUT)]
            frame = frame.select(
                *map(column, names), *(column(name).alias(HOLDOUT + name) for name in figures)
            )
            tables.append(_joined(own, frame, names))
        return stacked(held, tables)


def _joined(chosen: pl.DataFrame, other: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    keys = [*names, "_one"]
    left, right = (frame.with_columns(_one=1) for frame in (chosen, other))
    return left.join(right, keys, "left", nulls_equal=True, maintain_order="left").drop("_one")
