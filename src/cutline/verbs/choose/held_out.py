"""Trying a choice on held-out rows: its figures there, and whether it still meets the conditions.

There are fewer held-out rows than rows that chose, so their counts are scaled before they meet a budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import CELLS, HOLDOUT, LOADS, REVIEWED, TOTAL_OVER, UNSCORED, working
from cutline.engine.sums import CountSpec
from cutline.evaluation.loads import has_unlabelled, with_loads
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.tables import metric_table
from cutline.expressions.terms import Term, column, placeholder
from cutline.gate.expected import MOST_UNSCORED, Expected
from cutline.gate.judging import LACK, unmet
from cutline.inputs.keys import Key
from cutline.metrics.conditions import SUMS, Condition, is_on_count
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by
from cutline.sources.roles import Role
from cutline.verbs.choose.alone import NO_ROWS
from cutline.verbs.choose.goal import TotalCondition, by_model
from cutline.verbs.choose.plan import ChoicePlan
from cutline.verbs.holdout import is_by_date

NO_HELD_OUT_ROWS = "no held-out row has a label and a score"

_LABELLED = working("labelled")  # Of a model: the weight of its labelled rows, or the factor for their sums.
_ALL_ROWS = working("all rows")  # The same for all the rows that count in a load.
_IS_UNDATED = working("is undated")
_UNDATED = working("undated")
_UNMET_IN_TOTAL = working("unmet in total")


@dataclass(frozen=True)
class Trial:
    """The thresholds that some rows chose, and the held-out rows on which they are tried."""

    plan: ChoicePlan
    choosing: Evaluation
    held_out: Evaluation
    policy: Policy

    def judged_groups(self, choice: pl.DataFrame) -> pl.DataFrame:
        """The held-out figures of the groups that have a threshold, with the conditions that are `unmet`."""
        figures = self._figures(choice, self.held_out.by(self.choosing.keys.names))
        if not self.plan.is_gated:
            return figures.with_columns(unmet=pl.lit(None, pl.String))
        figures = figures.with_columns(unmet=self._unmet(self.plan.goal.conditions, figures))

        holdout = self.plan.holdout
        if holdout is not None and is_by_date(holdout):
            undated = _undated_models(self.choosing, self.held_out, holdout)
            figures = _failed_for_lack(figures, undated, self.choosing.keys.model_names)
        if self.plan.folds is None:
            names = self.choosing.predictions.by_class(False).keys.names
            unscored = _unscored_groups(self.held_out.by(names), self.plan.goal.on_unscored)
            figures = _failed_for_lack(figures, unscored, names)
        return figures

    def judged_models(
        self, in_total: TotalCondition, choice: pl.DataFrame, groups: pl.DataFrame
    ) -> pl.DataFrame:
        """From the `judged_groups`, each model's held-out totals, and why they break the total condition."""
        predictions = self.choosing.predictions
        reasons = self._unmet([in_total.condition], in_total.model_counts(predictions, groups))
        models = in_total.model_totals(predictions, groups).with_columns(reasons.alias(_UNMET_IN_TOTAL))
        if not predictions.keys.segments:
            return models

        keys = [column(name) for name in predictions.keys.names]
        sides = [choice.filter("feasible").select(keys), _group_keys(self.held_out).select(keys)]
        both_sides = pl.concat(sides, how="vertical_relaxed")
        lack = pl.lit("some segments have rows on only one side of the holdout").alias(LACK)
        one_sided = both_sides.filter(both_sides.is_unique()).with_columns(lack)
        models = joined_by(models, one_sided, predictions.keys.model_names, [LACK])
        return models.with_columns(pl.coalesce(_UNMET_IN_TOTAL, LACK))

    def judged_totals(self, choice: pl.DataFrame, names: Sequence[str], groups: pl.DataFrame) -> pl.DataFrame:
        """The `judged_groups` by fewer keys. A total meets the conditions if all of its segments do."""
        figures = self._figures(choice, self.held_out.by(names))
        failures_first = groups.sort("unmet", nulls_last=True)
        return joined_by(figures, failures_first, names, ["unmet"])

    def with_figures(self, choice: pl.DataFrame, names: Sequence[str], judged: pl.DataFrame) -> pl.DataFrame:
        """The choice with the judged figures as `holdout_NAME`. They are null where it has no threshold."""
        judged = judged.with_columns(feasible=pl.col("unmet").is_null())
        figures = {HOLDOUT + name: column(name) for name in self.plan.held_out_columns()}
        table = joined_by(choice, judged.with_columns(**figures), names, list(figures))
        if not self.plan.is_gated:
            return table

        # A group with no held-out rows has not met any condition.
        feasible = HOLDOUT + "feasible"
        reason = HOLDOUT + "unmet"
        is_untried = pl.col("feasible") & pl.col(feasible).is_null()
        return table.with_columns(
            pl.when(is_untried).then(False).otherwise(feasible).alias(feasible),
            pl.when(is_untried).then(pl.lit(NO_HELD_OUT_ROWS)).otherwise(reason).alias(reason),
        )

    def _figures(self, choice: pl.DataFrame, held_out: Evaluation) -> pl.DataFrame:
        observer = held_out.predictions.observer
        figures = metric_table(held_out, self.plan.metrics, self.plan.level, policy=self.policy)
        figures = joined_by(figures, choice, held_out.keys.names, ["feasible"])
        if unseen := figures["feasible"].null_count():
            observer.warn(f"Groups with rows only in the holdout get no threshold: {unseen:,} of them.")
        on_counts = [condition for condition in self.plan.conditions if is_on_count(condition)]
        if on_counts:
            observer.note(
                f"{on_counts[0].text} is for the rows that chose. On the held-out rows it is scaled to their "
                "weight."
            )
        return figures.filter("feasible")

    def _unmet(self, conditions: Sequence[Condition], counts: pl.DataFrame) -> pl.Series:
        """For each row of held-out counts, why it breaks the conditions. Null where it meets them."""
        is_empty = pl.sum_horizontal(name for name in (*CELLS, *REVIEWED) if name in counts) == 0
        counts = counts.with_columns(pl.when(is_empty).then(pl.lit(NO_HELD_OUT_ROWS)).alias(LACK))
        return unmet(conditions, scaled(counts, scales(self.choosing, self.held_out, conditions)))


def with_model_verdicts(
    judged: pl.DataFrame, models: pl.DataFrame, in_total: TotalCondition, model_names: Sequence[str]
) -> pl.DataFrame:
    """Judged figures with those of `Trial.judged_models`. A broken total is `unmet` in all of its rows."""
    judged = joined_by(judged, models, model_names, [*in_total.totals, _UNMET_IN_TOTAL])
    reasons = pl.concat_str("unmet", _UNMET_IN_TOTAL, separator="; ", ignore_nulls=True)
    return judged.with_columns(unmet=reasons.replace("", None))


def with_unchosen_groups(choice: pl.DataFrame, held_out: Evaluation) -> pl.DataFrame:
    """With an infeasible row for each group that has only held-out rows, and so was never judged."""
    keys = held_out.keys
    if not keys.names:
        return choice
    segments = choice.filter(pl.col(TOTAL_OVER).is_null()) if keys.totals else choice
    key_columns = [column(name) for name in keys.names]
    unchosen = _group_keys(held_out).join(segments, key_columns, "anti", nulls_equal=True)
    rule = held_out.predictions.rule
    unchosen = unchosen.with_columns(feasible=False, rule=pl.lit(rule), unmet=pl.lit(NO_ROWS))
    return pl.concat([choice, unchosen], how="diagonal_relaxed")


def _group_keys(evaluation: Evaluation) -> pl.DataFrame:
    (sums,) = evaluation.sums(CountSpec())
    return sums.groups.keys


# Scaling counts


def scales(choosing: Evaluation, held_out: Evaluation, conditions: Sequence[Condition]) -> pl.DataFrame:
    """For each model, the factors that bring its held-out counts to the weight of the rows that chose."""
    reads_load = any(condition.test.reads_load for condition in conditions)
    model_names = held_out.keys.model_names
    held_out_names = {name: name + " held out" for name in (_LABELLED, _ALL_ROWS)}
    weights = joined_by(
        _model_weights(choosing, reads_load=reads_load),
        _model_weights(held_out, reads_load=reads_load).rename(held_out_names),
        model_names,
        list(held_out_names.values()),
    )
    factors = [pl.col(name) / pl.col(held_out_name) for name, held_out_name in held_out_names.items()]
    return weights.select(*model_names, *factors)


def scaled(counts: pl.DataFrame, factors: pl.DataFrame) -> pl.DataFrame:
    """Held-out counts times their `scales`, as a goal's conditions are checked on them."""
    model_names = factors.drop(_LABELLED, _ALL_ROWS).columns
    counts = joined_by(with_loads(counts), factors, model_names, [_LABELLED, _ALL_ROWS])
    return counts.with_columns(
        *(pl.col(name) * pl.col(_LABELLED) for name in SUMS if name in counts),
        pl.col(LOADS) * pl.col(_ALL_ROWS),
    )


def _model_weights(evaluation: Evaluation, *, reads_load: bool) -> pl.DataFrame:
    """Each model's weight: that of its labelled rows, and that of all that count in a load."""
    (labelled,) = evaluation.sums(CountSpec())
    all_rows = labelled
    if reads_load and has_unlabelled(evaluation.predictions, labelled.groups):
        (all_rows,) = evaluation.all_rows().sums(CountSpec())
    models, model_of_group = labelled.groups.merged(evaluation.keys.model_names)
    weights = {
        _LABELLED: np.bincount(model_of_group, labelled.array("weight")),
        _ALL_ROWS: np.bincount(model_of_group, all_rows.array("weight")),
    }
    return pl.DataFrame(models.keys.to_dict() | weights)


# What keeps held-out rows from being judged at all


def _failed_for_lack(figures: pl.DataFrame, lacks: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Where a group has a `LACK`, that is what is `unmet`."""
    figures = joined_by(figures, lacks, names, [LACK])
    return figures.with_columns(unmet=pl.coalesce(LACK, "unmet")).drop(LACK)


def _undated_models(choosing: Evaluation, held_out: Evaluation, holdout: Role) -> pl.DataFrame:
    """For each model, a `LACK` if many of the rows that chose have no date: they may be held-out ones."""
    assert isinstance(holdout.source, Term)
    is_null = Term("call", (holdout.source,), template=pl.col(placeholder(0)).is_null())
    key = Key(_IS_UNDATED, pl.Boolean(), replace(holdout, source=is_null))
    by_having_date = by_model(choosing.predictions).quietly().with_keys(segments=(key,))
    (sums,) = Evaluation(by_having_date).sums(CountSpec())
    undated = sums.groups.keys.with_columns(pl.Series(_UNDATED, sums.array("weight"))).filter(_IS_UNDATED)

    models = _model_weights(held_out, reads_load=False)
    models = joined_by(models, undated, choosing.keys.model_names, [_UNDATED])
    has_too_many = pl.col(_UNDATED) > MOST_UNSCORED * pl.col(_LABELLED)
    lack = pl.lit("rows with no date chose the threshold, and may belong to the holdout")
    return models.with_columns(pl.when(has_too_many).then(lack).alias(LACK))


def _unscored_groups(held_out: Evaluation, bounds: Sequence[Condition]) -> pl.DataFrame:
    """The groups with too many unscored cases, and their `LACK`: by these bounds, or else the usual one."""
    expected = Expected.of(held_out)
    if not bounds:
        return expected.unscored()
    groups = expected.by(expected.predictions.keys.names, allows_unscored=True)
    groups = groups.drop(LACK).drop_nulls(UNSCORED)
    return groups.with_columns(unmet(bounds, groups).alias(LACK)).drop_nulls(LACK)
