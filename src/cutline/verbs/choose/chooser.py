"""`Chooser`: finds the thresholds that a goal asks for, and makes their table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import CLASS, HOLDOUT, REVIEW_THRESHOLD, TOTAL_OVER, working
from cutline.engine.positions import joined_by
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError
from cutline.evaluation.loads import has_unlabelled
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import reserve, sweep_columns, threshold_columns, with_ends
from cutline.evaluation.tables import metric_table
from cutline.expressions import Column, Columns, as_list, column
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.saved import made_for
from cutline.inputs.threshold import note_counts_of_sample, warn_of_unused_review_price
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Metric, distinct
from cutline.metrics.totals import is_on_count
from cutline.policies.policy import CLASS_NUMBER, Policy
from cutline.sources.parts import Role
from cutline.stats.draws import Level
from cutline.verbs.choose.alone import choose_alone, estimated
from cutline.verbs.choose.folds import Folds
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.held_out import NO_HELD_OUT_ROWS, scales, undated_on, unmet_on, unscored_on
from cutline.verbs.choose.shortfalls import NO_ROWS
from cutline.verbs.choose.together import choose_together
from cutline.verbs.choose.total_condition import TotalCondition, by_model
from cutline.verbs.choose.zones import choose_zones
from cutline.verbs.holdout import bind_holdout, holdout_sides, is_by_date

_UNMET_IN_TOTAL = working("unmet in total")


@dataclass(frozen=True)
class Chooser:
    """A goal, and what to show of the choice."""

    predictions: BoundPredictions  # With any key that holds the folds.
    goal: Goal
    metrics: list[Metric]
    holdout: Role | None
    folds: Folds | None = None
    level: Level | None = None
    in_total: TotalCondition | None = None
    leaves_unscored: bool = False  # Whether the caller's own checks bound the unscored cases.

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
    ) -> "Chooser":

        policy = goal.policy
        if holdout is not None and folds is not None:
            raise ArgumentError("Give --holdout or --folds, not both: each fold is held out in turn.")
        in_total = TotalCondition.of(predictions, goal, asked) if (asked := as_list(require_total)) else None
        if level and (in_total or policy.has_review) and holdout is None and folds is None:
            option = "--require-total" if in_total else "--review"
            raise ArgumentError(f"With {option}, --interval is for held-out rows. Add --holdout or --folds.")
        warn_of_unused_review_price(predictions, policy)
        if goal.on_unscored and holdout is None:
            raise ArgumentError(
                "In a goal, unscored is judged on the rows of --holdout. Use check for others."
            )
        for count in filter(is_on_count, _conditions(goal, in_total)):
            note_counts_of_sample(predictions, count.text)
        for count in [
            c for c in goal.conditions if is_on_count(c) and predictions.keys.segments and not in_total
        ][:1]:
            predictions.observer.note(
                f"{count.text} holds for each segment alone."
                + " For one budget over all of them, use --require-total." * (not policy.has_review)
            )
        catalog = threshold_metrics(predictions, policy)
        named = [*goal.metrics, *(in_total.metrics if in_total else ()), *catalog.resolve(metrics)]
        shown = [metric for metric in distinct(named) if metric.name not in catalog.columns]
        reserve(predictions, shown)
        role = bind_holdout(predictions, holdout)
        read, split = (predictions, None) if folds is None else Folds.of(predictions, folds)
        return cls(read, goal, shown, role, split, level, in_total)

    @property
    def is_held_out(self) -> bool:
        return self.holdout is not None or self.folds is not None

    @property
    def conditions(self) -> list[Condition]:
        return _conditions(self.goal, self.in_total)

    @property
    def is_gated(self) -> bool:
        """Whether held-out rows can break the goal."""
        return bool(self.conditions or self.goal.on_unscored)

    def columns(self, predictions: BoundPredictions) -> Schema:
        policy = self.goal.policy
        own: dict[str, Any] = {**(self.folds.columns if self.folds else {}), "feasible": pl.Boolean}
        with_interval = [] if self.in_total or policy.has_review else estimated(self.goal)
        for name, dtype in sweep_columns(predictions, policy, self.metrics, None).items():
            own |= with_ends({name: dtype}, self.level if name in with_interval else None)
            own |= {"rule": pl.String} if name == threshold_columns(policy)[-1] else {}
        held = {"feasible": pl.Boolean, **sweep_columns(predictions, policy, self.metrics, self.level)}
        if self.in_total:
            own, held = (
                {**own, **self.in_total.columns},
                held | dict.fromkeys(self.in_total.totals, pl.Float64),
            )
        held["unmet"] = pl.String
        return {
            **own,
            **{
                HOLDOUT + name: dtype
                for name, dtype in held.items()
                if self.is_held_out and name not in threshold_columns(policy)
            },
            **dict.fromkeys(["unmet", *made_for(predictions)], pl.String),
            **({CLASS_NUMBER: pl.Int64} if predictions.classes else {}),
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

        predictions, (choosing, held) = evaluation.predictions, self.sides(evaluation)
        if self.folds is None:
            found = choose(choosing, held)
        else:
            names = [name for name in predictions.keys.names if name != self.folds.name]
            found = self.folds.table(
                evaluation, predictions.by(names, totals=predictions.keys.totals), choose
            )
        if self.holdout is not None and held is not None:
            found = self._with_unchosen(predictions, found, held)
        origin = {name: pl.lit(text) for name, text in made_for(evaluation.predictions).items()}
        if evaluation.predictions.classes:
            origin[CLASS_NUMBER] = pl.col(CLASS).to_physical().cast(pl.Int64) + 1
        return found.with_columns(**origin)

    def choice(self, choosing: Evaluation, held: Evaluation | None) -> pl.DataFrame:
        """A row for each of these groups."""
        predictions = choosing.predictions
        if self.goal.policy.has_review:
            found = choose_zones(choosing, self.goal)
            policy = policy_of(predictions, choosing.groups().described().hstack(found), np.nan)
            table = self._counted(choosing, policy, found["unmet"].is_null()).hstack(found[["unmet"]])
        else:
            table = choose_alone(choosing, self.goal, self.metrics, self.level)
            table = self._with_loads(choosing, table)
        if held is None:
            return table
        tried = self._tried(table, held.by(predictions.keys.names), policy_of(predictions, table, np.nan))
        return self._with_holdout(predictions, table, self._with_verdict(tried, choosing, held))

    def _with_loads(self, choosing: Evaluation, choice: pl.DataFrame) -> pl.DataFrame:
        """A search for a goal that names no load has seen only the labelled rows."""
        loads = [metric for metric in self.metrics if metric.reads_load]
        if not loads or self.goal.reads_load or not has_unlabelled(choosing.predictions, choosing.groups()):
            return choice
        table = metric_table(choosing, loads, policy=policy_of(choosing.predictions, choice, np.nan))
        return choice.with_columns(pl.when("feasible").then(table[m.name]).alias(m.name) for m in loads)

    def _counted(self, evaluation: Evaluation, policy: Policy, feasible: pl.Series) -> pl.DataFrame:
        """The groups' figures at these thresholds. Those that are not feasible have none."""
        table, kept = (
            metric_table(evaluation, self.metrics, policy=policy),
            evaluation.groups().described().columns,
        )
        figures = (pl.when(feasible).then(column(name)) for name in table.columns if name not in kept)
        return table.with_columns(*figures, feasible=feasible, rule=pl.lit(evaluation.predictions.rule))

    def together(
        self, in_total: TotalCondition, choosing: Evaluation, held: Evaluation | None
    ) -> pl.DataFrame:
        """A total's row has the sum of its segments, each at its own threshold."""
        predictions, found = choosing.predictions, choose_together(choosing, in_total)
        groups, model = choosing.groups().described().hstack(found), by_model(predictions).keys.names
        policy, feasible = policy_of(predictions, groups, np.nan), found["unmet"].is_null()
        own = self._counted(choosing, policy, feasible)
        models = joined_by(
            in_total.figures(predictions, own.filter("feasible")),
            groups.filter(feasible),
            model,
            [name for name in in_total.columns if name in found],
        )
        if held is not None:
            frame = self._with_verdict(self._tried(own, held, policy), choosing, held)
            held_models = self._total_on(in_total, frame, own, choosing, held)

        def table(view: Evaluation) -> pl.DataFrame:
            names, rows = view.predictions.keys.names, own.hstack(found[["unmet"]])
            if view is not choosing:
                is_met = pl.Series(np.bincount(choosing.groups().merged(names)[1], feasible.to_numpy()) > 0)
                rows = self._counted(view, policy, is_met)
                rows = joined_by(rows, groups.filter(~feasible), names, ["unmet"]).with_columns(
                    pl.when(~is_met).then("unmet")
                )
            rows = joined_by(rows, models, model, list(in_total.columns))
            if held is None:
                return rows
            tried = frame
            if view is not choosing:  # A total keeps the conditions of `--require` if all its segments do.
                broken = frame.sort("unmet", nulls_last=True)
                tried = joined_by(self._tried(rows, held.by(names), policy), broken, names, ["unmet"])
            tried = joined_by(tried, held_models, model, [*in_total.totals, _UNMET_IN_TOTAL])
            both = pl.concat_str("unmet", _UNMET_IN_TOTAL, separator="; ", ignore_nulls=True)
            return self._with_holdout(
                view.predictions, rows, tried.with_columns(unmet=both.replace("", None))
            )

        return choosing.with_totals(table)

    def _tried(self, choice: pl.DataFrame, held: Evaluation, policy: Policy) -> pl.DataFrame:
        """The held-out figures of the groups that have a threshold."""
        predictions = held.predictions
        frame = joined_by(
            metric_table(held, self.metrics, self.level, policy=policy),
            choice,
            predictions.keys.names,
            ["feasible"],
        )
        if unseen := frame["feasible"].null_count():
            predictions.observer.warn(
                f"Groups with rows only in the holdout get no threshold: {unseen:,} of them."
            )
        for count in list(filter(is_on_count, self.conditions))[:1]:
            predictions.observer.note(
                f"{count.text} is for the rows that chose. On the held-out rows it is scaled to their weight."
            )
        return frame.filter("feasible")

    def _with_verdict(self, tried: pl.DataFrame, choosing: Evaluation, held: Evaluation) -> pl.DataFrame:
        """With what is `unmet` of the conditions on each group."""
        if not self.is_gated:
            return tried.with_columns(unmet=pl.lit(None, pl.String))
        conditions = self.goal.conditions
        tried = tried.with_columns(unmet=unmet_on(tried, conditions, scales(choosing, held, conditions)))
        if self.holdout is not None and is_by_date(self.holdout):
            undated = undated_on(held, choosing, self.holdout)
            tried = joined_by(tried, undated, by_model(held.predictions).keys.names, [LACK])
            tried = tried.with_columns(unmet=pl.coalesce(LACK, "unmet")).drop(LACK)
        if self.folds is not None or self.leaves_unscored:
            return tried
        predictions = choosing.predictions.by_class(False)
        lacking = unscored_on(held.by(predictions.keys.names), self.goal.on_unscored)
        return joined_by(tried, lacking, predictions.keys.names, [LACK]).with_columns(
            unmet=pl.coalesce(LACK, "unmet")
        )

    def _total_on(
        self,
        in_total: TotalCondition,
        tried: pl.DataFrame,
        choice: pl.DataFrame,
        choosing: Evaluation,
        held: Evaluation,
    ) -> pl.DataFrame:
        """For each model: its held-out totals, and why they break the condition on them."""
        predictions, conditions = choosing.predictions, [in_total.condition]
        unmet = unmet_on(
            in_total.by_model(predictions, tried), conditions, scales(choosing, held, conditions)
        )
        models = in_total.figures(predictions, tried).with_columns(unmet.alias(_UNMET_IN_TOTAL))
        if not predictions.keys.segments:
            return models
        sides = [choice.filter("feasible"), held.sums(CountSpec())[0].groups.keys]
        groups = pl.concat(
            [side.select(map(column, predictions.keys.names)) for side in sides], how="vertical_relaxed"
        )
        lack = pl.lit("some segments have rows on only one side of the holdout").alias(LACK)
        one_sided = groups.filter(groups.is_unique()).with_columns(lack)
        models = joined_by(models, one_sided, by_model(predictions).keys.names, [LACK])
        return models.with_columns(pl.coalesce(_UNMET_IN_TOTAL, LACK))

    def _with_holdout(
        self, predictions: BoundPredictions, choice: pl.DataFrame, held: pl.DataFrame
    ) -> pl.DataFrame:
        """A group with no threshold stays null. One with no held-out rows has not kept any condition."""
        held = held.with_columns(feasible=pl.col("unmet").is_null())
        figures = {
            n: column(n.removeprefix(HOLDOUT)) for n in self.columns(predictions) if n.startswith(HOLDOUT)
        }
        table = joined_by(choice, held.with_columns(**figures), predictions.keys.names, list(figures))
        if not self.is_gated:
            return table
        is_untried = pl.col("feasible") & pl.col(HOLDOUT + "feasible").is_null()
        return table.with_columns(
            pl.when(is_untried).then(value).otherwise(HOLDOUT + name).alias(HOLDOUT + name)
            for name, value in (("feasible", pl.lit(False)), ("unmet", pl.lit(NO_HELD_OUT_ROWS)))
        )

    def _with_unchosen(
        self, predictions: BoundPredictions, choice: pl.DataFrame, held: Evaluation
    ) -> pl.DataFrame:
        """The conditions were not judged in a group that has only held-out rows."""
        if not self.is_gated or not predictions.keys.names:
            return choice
        chosen = choice.filter(pl.col(TOTAL_OVER).is_null()) if predictions.keys.totals else choice
        keys = list(map(column, predictions.keys.names))
        groups = held.sums(CountSpec())[0].groups.keys.join(chosen, keys, "anti", nulls_equal=True)
        unchosen = groups.with_columns(feasible=False, rule=pl.lit(predictions.rule), unmet=pl.lit(NO_ROWS))
        return pl.concat([choice, unchosen], how="diagonal_relaxed")


def _conditions(goal: Goal, in_total: TotalCondition | None) -> list[Condition]:
    return [*goal.conditions, *([in_total.condition] if in_total else ())]


def policy_of(predictions: BoundPredictions, choice: pl.DataFrame, otherwise: float) -> Policy:
    """The thresholds of `Chooser.choice`, with another for the groups that have none."""
    cuts = [
        name
        for name in ("threshold", REVIEW_THRESHOLD)
        if name in choice and name not in predictions.keys.names
    ]
    return Policy(
        choice.select(*map(column, predictions.keys.names), *cuts),
        "The choice",
        predictions.rule,
        otherwise,
    )
