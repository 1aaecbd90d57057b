"""`check`: a release gate. Every condition must hold for every model and segment."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import polars as pl

from cutline.columns import TOTAL_OVER, working
from cutline.engine.groups import key_order
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.classes import ClassEvaluation
from cutline.evaluation.lazy import deferred
from cutline.expressions import Columns
from cutline.options import verb
from cutline.spec.job import Input, Job, Schema, make_job
from cutline.spec.options import OptionsWithCurves
from cutline.spec.threshold import at_threshold
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.thresholds.policy import Policy
from cutline.verbs.check.coverage import (
    ABSENT,
    JUDGED,
    LARGEST,
    MODEL,
    NO_BASELINE,
    warn_of_unused_thresholds,
    with_coverage,
)
from cutline.verbs.check.figures import Figures, on_shared_cases
from cutline.verbs.check.needed import rows_needed
from cutline.verbs.fairness import SECOND_LARGEST, compared_within
from cutline.verbs.options import (
    Baseline,
    Candidate,
    Interval,
    MinRows,
    OneThreshold,
    PerClass,
    Require,
    Top,
    TopPer,
)
from cutline.wording import key_text

_ORDER = working("order")


@verb
def check(
    predictions: Input,
    *,
    require: Require,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    baseline: Baseline = None,
    candidate: Candidate = None,
    min_rows: MinRows = 0,
    interval: Interval = USUAL_LEVEL,
    per_class: PerClass = False,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """A release gate. The command exits with 1 if a condition fails in any group.

    One row for each group and condition, with its `value`, what that is `compared_with`, any `threshold`,
    and whether it `passed`. Where only an interval is too wide, `rows_needed` says about how many would do.

    Conditions name the metrics of `sweep` and `summary`, ends such as `recall_low`, and the shares
    `unlabelled` and `unscored`. With a baseline they may also name `baseline_recall`, `recall_difference`,
    its `_low` and `_high`, `recall_p_value` and `recall_p_adjusted`, and likewise for any metric.

    They may also name the gaps of `fairness`, such as `equal_opportunity_difference_high`.
    With `classes`, a condition on macro_f1 or accuracy is put to the model, and one on recall to each class.

    An undefined value does not pass. A segment is skipped if no model has `min_rows` rows in it, and `passed`
    is then null; but a model with nothing checked fails. So `result["passed"].all()` is the gate's verdict.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.check(rows, require=["roc_auc > 0.7", "recall > 0.7"]).select("value", "passed").collect().rows()
    [(0.75, True), (0.5, False)]
    """
    job = at_threshold(
        make_job(predictions, options).over_classes(per_class=per_class),
        threshold,
        top,
        top_per,
        takes_review=True,
    )
    gate = Gate.of(job, require, Level.usual(interval), baseline, candidate, min_rows or 0)
    if baseline is not None and gate.baseline is None:
        raise ArgumentError(
            'No condition uses --baseline. Name its figures, as in --require "recall >= baseline_recall" '
            'or --require "roc_auc_difference_low > -0.01".'
        )
    schema = replace(job, per_class=gate.per_class).schema(gate.columns())
    return deferred(job, lambda evaluation: gate.table(evaluation, evaluation.job.policy), schema)


@dataclass(frozen=True)
class Gate:
    """Conditions, and the models and segments that they are put to."""

    figures: list[Figures]
    baseline: str | None  # None unless a condition uses it.
    candidates: list[str]
    min_rows: int

    @classmethod
    def of(
        cls,
        job: Job,
        require: Columns | None,
        level: Level,
        baseline: object,
        candidate: object,
        min_rows: int,
    ) -> "Gate":
        given = candidate if isinstance(candidate, list | tuple) else [candidate]
        if candidates := [key_text(name) for name in given if name is not None]:
            job.needs_models("--candidate")
        figures = Figures.of(job, require, level, baseline, candidates)
        name = next((own.comparison.baseline for own in figures if own.comparison), None)
        is_compared = (own.is_against_baseline(condition) for own in figures for condition in own.conditions)
        if name in candidates and (len(candidates) == 1 or all(is_compared)):
            raise ArgumentError(f'--candidate "{name}" is the baseline, which is not compared with itself.')
        return cls(figures, name, candidates, min_rows)

    @property
    def per_class(self) -> bool:
        return any(figures.per_class for figures in self.figures)

    @property
    def _has_totals(self) -> bool:
        """A condition that is not put to each segment, or each class, is marked as a total over those."""
        return len(self.figures) > 1 or self.figures[0].are_gaps

    def columns(self) -> Schema:
        return {
            **({TOTAL_OVER: pl.String} if self._has_totals else {}),
            "condition": pl.String,
            "rows": pl.Int64,
            "value": pl.Float64,
            "passed": pl.Boolean,
            "status": pl.String,
            "compared_with": pl.Float64,
            "threshold": pl.Float64,
            "rows_needed": pl.Int64,
        }

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        keys = replace(evaluation.job, per_class=self.per_class).keys
        tables = [pl.DataFrame(schema={key.name: key.dtype for key in keys})]
        for figures in self.figures:
            rows = (
                evaluation.at(per_class=figures.per_class)
                if isinstance(evaluation, ClassEvaluation)
                else evaluation
            )
            table = self._judged(figures, rows, policy)
            if self._has_totals:
                marks = [
                    table.get_column(
                        TOTAL_OVER, default=pl.Series(TOTAL_OVER, [None] * len(table), pl.String)
                    )
                ]
                over = pl.concat_str(
                    *marks,
                    *(pl.lit(key.name) for key in keys if key.name not in table.columns),
                    separator=", ",
                    ignore_nulls=True,
                )
                table = table.with_columns(over.replace("", None).alias(TOTAL_OVER))
            tables.append(table)
        table, skipped = pl.concat(tables, how="diagonal_relaxed"), pl.col(LARGEST) < self.min_rows
        if len(self.figures) > 1 and evaluation.job.model:
            table = table.sort(key_order(table["model"]), nulls_last=True, maintain_order=True)
        outcome = pl.when("passed").then(pl.lit("passed")).otherwise(pl.lit("failed"))
        return table.with_columns(
            passed=pl.when(~skipped).then("passed").when(skipped.all().over(MODEL)).then(False),
            rows_needed=pl.when(~skipped).then("rows_needed"),
            status=pl.when(skipped).then(pl.lit("skipped")).otherwise(outcome),
        )

    def _judged(self, figures: Figures, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        job = evaluation.job
        if figures.are_gaps:
            own = figures.gaps(evaluation.by(job.names) if job.totals else evaluation, policy, self.min_rows)
            frame = with_coverage(compared_within(job), own, self.candidates, None).with_columns(
                pl.col(SECOND_LARGEST).fill_null(pl.col(LARGEST)).alias(LARGEST),
                (pl.col(ABSENT) | (pl.col("groups") < 2)).alias(ABSENT),  # One group has no gap to check.
            )
        else:
            own = figures.own(evaluation, policy)
            warn_of_unused_thresholds(job, policy, own)
            frame = with_coverage(job, own, self.candidates, self.baseline)
            frame = figures.with_compared(frame, evaluation, policy)
        frame, tables = frame.with_row_index(_ORDER).filter(JUDGED), []
        for condition in figures.conditions:
            rows, lacking = frame, pl.col(ABSENT)
            if figures.is_against_baseline(condition):
                rows = on_shared_cases(frame.filter(pl.col(MODEL) != self.baseline))
                lacking |= pl.col(NO_BASELINE)
            rows = rows.with_columns(passed=~lacking & figures.holds(condition, rows))
            needed = pl.repeat(None, len(rows), dtype=pl.Int64, eager=True)
            failed = rows.select(~pl.col("passed") & ~lacking).to_series().arg_true()
            if len(failed) and (ends := figures.ends(condition)):
                holds = partial(figures.holds, condition)
                needed = needed.scatter(failed, rows_needed(rows[failed], ends, holds, figures.level))
            is_at_threshold = figures.needs_threshold(condition)
            tables.append(
                rows.with_columns(
                    value=condition.value(rows),
                    compared_with=condition.compared_with(rows),
                    threshold=pl.col("threshold") if is_at_threshold else pl.lit(None, pl.Float64),
                    rows_needed=needed,
                    condition=pl.lit(condition.text),
                )
            )
        return pl.concat(tables).sort(_ORDER, maintain_order=True)
