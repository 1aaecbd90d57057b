"""Puts each condition to the groups that ought to be there."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from cutline.columns import BIN, PROBABILITIES, TOTAL_OVER, UNSCORED, working
from cutline.engine.by_class import classes_of
from cutline.engine.groups import key_order
from cutline.engine.positions import joined_by
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError
from cutline.evaluation.defaults import odd_defaults
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import Holding
from cutline.evaluation.totals import with_total_marks
from cutline.expressions import Columns
from cutline.gate.expected import (
    IS_JUDGED,
    LARGEST,
    LARGEST_LOAD,
    MODEL,
    MOST_UNSCORED,
    NO_BASELINE,
    UNSCORED_BOUND,
    Expected,
    bounds_unscored,
)
from cutline.gate.judging import LACK, holds, judged
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.keys import Keys
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.stats.draws import Level
from cutline.verbs.check.figures import Figures, on_shared_cases
from cutline.verbs.check.needed import rows_needed
from cutline.verbs.fairness import SECOND_LARGEST, compared_within
from cutline.wording import group_text, key_text

_ORDER, _SIZE, _MISSING = map(working, ("order", "size", "missing segment"))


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
        predictions: BoundPredictions,
        policy: Policy,
        curve_metrics: Catalog,
        require: Columns | None,
        level: Level,
        baseline: object,
        candidate: object,
        min_rows: int,
    ) -> "Gate":
        given = candidate if isinstance(candidate, list | tuple) else [candidate]
        if candidates := [key_text(name) for name in given if name is not None]:
            predictions.keys.needs_models("--candidate")
        figures = Figures.of(predictions, policy, curve_metrics, require, level, baseline, candidates)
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
            "why_failed": pl.String,
        }

    @property
    def conditions(self) -> list[Condition]:
        return [condition for figures in self.figures for condition in figures.conditions]

    def holdings(self, predictions: BoundPredictions, policy: Policy) -> list[Holding]:
        return [holding for figures in self.figures if (holding := figures.holding(predictions, policy))]

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        keys = evaluation.predictions.by_class(self.per_class).keys
        views = [evaluation.by_class(figures.per_class) for figures in self.figures]
        frames = [f.own(view, policy, self.min_rows) for f, view in zip(self.figures, views, strict=True)]
        expected = Expected.of(views[0], policy, self.candidates, self.baseline)
        tables = [
            self._judged(figures, view, policy, self._completed(figures, view.predictions, frame, expected))
            for figures, view, frame in zip(self.figures, views, frames, strict=True)
        ]
        is_skipped = pl.col(_SIZE) < self.min_rows
        outcome = pl.when("passed").then(pl.lit("passed")).otherwise(pl.lit("failed"))
        table = self._stacked(tables, keys).with_columns(
            pl.when(~is_skipped).then(pl.col("rows_needed", "why_failed")),
            passed=pl.when(~is_skipped)
            .then("passed")
            .when(is_skipped.all().over(MODEL, "condition"))
            .then(False),
            status=pl.when(is_skipped).then(pl.lit("skipped")).otherwise(outcome),
        )
        if not bounds_unscored(self.conditions):
            table = pl.concat([table, self._stacked([_unscored(expected)], keys)], how="diagonal_relaxed")
        if evaluation.predictions.keys.model:
            table = table.sort(key_order(table["model"]), nulls_last=True, maintain_order=True)
        return table

    def _stacked(self, tables: list[pl.DataFrame], keys: Keys) -> pl.DataFrame:
        """One table with all the keys. Those that a part lacks are marked as added up."""
        parts = [pl.DataFrame(schema={key.name: key.dtype for key in keys} | {TOTAL_OVER: pl.String})]
        for table in tables:
            marks = [pl.col(TOTAL_OVER) if TOTAL_OVER in table else pl.lit(None, pl.String)]
            marks += [pl.lit(key.name) for key in keys if key.name not in table]
            over = pl.concat_str(marks, separator=", ", ignore_nulls=True)
            parts.append(table.with_columns(over.replace("", None).alias(TOTAL_OVER)))
        return pl.concat(parts, how="diagonal_relaxed")

    def _completed(
        self, figures: Figures, predictions: BoundPredictions, frame: pl.DataFrame, expected: Expected
    ) -> pl.DataFrame:
        """The figures of the groups that ought to be there, with what each lacks."""
        by = partial(expected.by, allows_unscored=bounds_unscored(self.conditions))
        if figures.are_gaps:
            predictions = compared_within(predictions)
            return _with_missing_segments(
                predictions,
                _beside(predictions, frame, by(predictions.keys.names)),
                by(expected.predictions.keys.names),
                self.min_rows,
            )
        if not predictions.keys.totals:
            return _beside(predictions, frame, by(predictions.keys.names))
        parts = {tuple(names): by(predictions.by(names).keys.names) for names in predictions.keys.groupings}
        return _beside(predictions, frame, with_total_marks(predictions.keys, parts))

    def _judged(
        self, figures: Figures, evaluation: Evaluation, policy: Policy, frame: pl.DataFrame
    ) -> pl.DataFrame:
        frame = figures.without_unseen(figures.with_compared(frame, evaluation, policy))
        frame, tables = frame.with_row_index(_ORDER).filter(IS_JUDGED), []
        odd_default = pl.col(MODEL).replace_strict(
            _odd_defaults(evaluation, policy, figures, frame), default=None, return_dtype=pl.String
        )
        for condition in figures.conditions:
            groups, lacks = frame, [pl.col(LACK)]
            if figures.is_against_baseline(condition):
                groups = on_shared_cases(frame.filter(pl.col(MODEL) != self.baseline))
                lacks.append(pl.when(NO_BASELINE).then(pl.lit("the baseline has no rows")))
            if figures.needs_threshold(condition):
                lacks.append(odd_default)
            else:
                groups = groups.with_columns(threshold=pl.lit(None, pl.Float64))
            if figures.is_on_count(condition):
                groups = _without_sums_of_periods(evaluation.predictions, groups)
            size = pl.col(LARGEST if figures.needs_labels(condition) else LARGEST_LOAD)
            cases = judged(condition, groups.with_columns(pl.coalesce(lacks), size.alias(_SIZE)))
            tables.append(cases.with_columns(rows_needed=_rows_needed(figures, condition, cases)))
        return pl.concat(tables).sort(_ORDER, maintain_order=True)


def _beside(predictions: BoundPredictions, frame: pl.DataFrame, expected: pl.DataFrame) -> pl.DataFrame:
    """The groups that have figures, and then those that only ought to."""
    if predictions.classes and predictions.keys.per_class:
        expected = expected.join(classes_of(predictions.classes.key).to_frame(), how="cross")
    keys = [*predictions.keys.names, *[TOTAL_OVER] * predictions.keys.totals]
    if not keys:
        return frame.hstack(expected)
    both = frame.join(expected, keys, "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    return both.with_columns(pl.col("rows").fill_null(0))


def _with_missing_segments(
    predictions: BoundPredictions, gaps: pl.DataFrame, segments: pl.DataFrame, min_rows: int
) -> pl.DataFrame:
    """A gap says nothing of a segment that it does not take in, and one segment has no gap."""
    outer = predictions.by_class(False).keys.names
    names = [name for name in segments.columns[: segments.columns.index(MODEL)] if name not in outer]
    lacking = segments.filter(IS_JUDGED, pl.col(LACK).is_not_null(), pl.col(LARGEST) >= min_rows)
    texts = [f"{group_text(row, names)} has {row[LACK]}" for row in lacking.iter_rows(named=True)]
    gaps = joined_by(gaps, lacking.with_columns(pl.Series(_MISSING, texts, pl.String)), outer, [_MISSING])
    alone = pl.when(pl.col("groups") < 2).then(pl.lit("one segment, so no gap"))
    # A segment that is missing could have been compared with the largest.
    size = pl.when(pl.col(_MISSING).is_null()).then(SECOND_LARGEST)
    return gaps.with_columns(
        pl.coalesce(LACK, _MISSING, alone),
        *(pl.coalesce(size, name).alias(name) for name in (LARGEST, LARGEST_LOAD)),
    )


def _without_sums_of_periods(predictions: BoundPredictions, groups: pl.DataFrame) -> pl.DataFrame:
    """A limit on a count is for one period, and so not for their total."""
    if predictions.keys.period is None or TOTAL_OVER not in groups:
        return groups
    over_periods = [
        predictions.keys.total_over(names)
        for names in predictions.keys.groupings
        if predictions.keys.period.name not in names
    ]
    return groups.filter(~pl.col(TOTAL_OVER).is_in(over_periods).fill_null(False))


def _odd_defaults(
    evaluation: Evaluation, policy: Policy, figures: Figures, frame: pl.DataFrame
) -> dict[str, str]:
    """A threshold that nobody chose, and that flags all or nothing, judges no model."""
    is_used = policy is DEFAULT_POLICY and any(map(figures.needs_threshold, figures.conditions))
    if not is_used or evaluation.predictions.hard or frame[PROBABILITIES].all():
        return {}
    evaluation = evaluation.by_class(True)
    (counts,) = evaluation.sums(CountSpec(policy))
    passed, flagged = counts.array("weight", BIN).T
    return odd_defaults(counts.groups, passed, flagged)


def _rows_needed(figures: Figures, condition: Condition, cases: pl.DataFrame) -> pl.Series:
    needed = pl.repeat(None, len(cases), dtype=pl.Int64, eager=True)
    failed = (~cases["passed"] & cases[LACK].is_null()).arg_true()
    if len(failed) and (ends := figures.ends(condition)):
        return needed.scatter(
            failed, rows_needed(cases[failed], ends, partial(holds, condition), figures.level)
        )
    return needed


def _unscored(expected: Expected) -> pl.DataFrame:
    """The failures of the condition that holds unless another names `unscored`."""
    return (
        expected.unscored()
        .rename({UNSCORED: "value", LACK: "why_failed"})
        .with_columns(
            condition=pl.lit(UNSCORED_BOUND),
            compared_with=MOST_UNSCORED,
            passed=False,
            status=pl.lit("failed"),
        )
    )
