"""`Gate` checks each condition in the groups that ought to be there."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import BIN, PROBABILITIES, TOTAL_OVER, UNSCORED, working
from cutline.engine.by_class import classes_of
from cutline.engine.groups import key_order
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError
from cutline.evaluation.cautions import odd_defaults
from cutline.evaluation.passes import Evaluation, with_total_marks
from cutline.evaluation.running import Holding
from cutline.expressions import Columns
from cutline.expressions.terms import column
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
from cutline.gate.judging import LACK, STATUS, holds, judged
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.keys import Keys
from cutline.metrics.catalog import Catalog
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.policies.positions import joined_by
from cutline.spelling import spell, spell_quoted
from cutline.stats.inference import Level, wilson_ends
from cutline.verbs.adverse_impact import AdverseImpact, compared_within
from cutline.verbs.check.figures import End, Figures, is_on_impact, on_shared_cases, plan_figures, row_keys
from cutline.verbs.fairness import SECOND_LARGEST
from cutline.wording import group_text, key_text

_ORDER = working("order")
_SIZE = working("size")  # What `--min-rows` is compared with.
_MISSING_SEGMENT = working("missing segment")
_MOST_GROWTH = 1e6  # If so many times the rows would not do, `rows_needed` is null.
_HALVINGS = 16


@dataclass(frozen=True)
class Gate:
    """Conditions, and the models and segments that they apply to."""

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
        impact: AdverseImpact | None,
    ) -> "Gate":
        names = candidate if isinstance(candidate, list | tuple) else [candidate]
        candidates = [key_text(name) for name in names if name is not None]
        if candidates:
            predictions.keys.needs_models(spell("--candidate"))
        sets = plan_figures(predictions, policy, curve_metrics, require, level, baseline, candidates, impact)

        used_baseline = next((figures.comparison.baseline for figures in sets if figures.comparison), None)
        are_all_compared = all(
            figures.is_against_baseline(condition) for figures in sets for condition in figures.conditions
        )
        if used_baseline in candidates and (len(candidates) == 1 or are_all_compared):
            raise ArgumentError(
                f"{spell_quoted('--candidate', used_baseline)} is the baseline, which is not compared with "
                "itself."
            )
        return cls(sets, used_baseline, candidates, min_rows)

    @property
    def conditions(self) -> list[Condition]:
        return [condition for figures in self.figures for condition in figures.conditions]

    @property
    def per_class(self) -> bool:
        return any(figures.per_class for figures in self.figures)

    def columns(self) -> Schema:
        """The result's columns, after its keys."""
        # A condition that does not apply to each segment, or each class, is marked as a total over those.
        has_totals = len(self.figures) > 1 or self.figures[0].are_gaps or self.figures[0].is_pooled
        marks = {TOTAL_OVER: pl.String} if has_totals else {}
        return {
            **marks,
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

    def holdings(self, predictions: BoundPredictions, policy: Policy) -> list[Holding]:
        holdings = [figures.holding(predictions, policy) for figures in self.figures]
        return [holding for holding in holdings if holding is not None]

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """A row for each group and condition."""
        views = [figures.view(evaluation) for figures in self.figures]
        # The figures come first, because their sums also give the sizes that `Expected` needs.
        tables = [
            figures.table(view, policy, self.min_rows)
            for figures, view in zip(self.figures, views, strict=True)
        ]
        expected = Expected.of(
            evaluation.by_class(self.figures[0].per_class), policy, self.candidates, self.baseline
        )
        verdicts = []
        for figures, view, table in zip(self.figures, views, tables, strict=True):
            groups = self._with_expected(table, figures, view.predictions, expected)
            verdicts.append(self._verdicts(groups, figures, view, policy))

        keys = evaluation.predictions.by_class(self.per_class).keys
        table = self._with_skips(_stacked(verdicts, keys))
        if not bounds_unscored(self.conditions):
            table = pl.concat([table, _stacked([_unscored_failures(expected)], keys)], how="diagonal_relaxed")
        if keys.model:
            table = table.sort(key_order(table["model"]), nulls_last=True, maintain_order=True)
        return table

    def _with_expected(
        self, table: pl.DataFrame, figures: Figures, predictions: BoundPredictions, expected: Expected
    ) -> pl.DataFrame:
        """The figures of the groups that ought to be there, with what each lacks."""

        def expected_by(keys: Keys) -> pl.DataFrame:
            return expected.by(keys.names, allows_unscored=bounds_unscored(self.conditions))

        if figures.are_gaps:
            within = compared_within(predictions)
            gaps = _joined(table, expected_by(within.keys), within)
            all_keys = expected.predictions.keys
            return self._with_missing_segments(
                gaps, within.by_class(False).keys, expected_by(all_keys), all_keys
            )
        keys = predictions.keys
        if not keys.totals:
            return _joined(table, expected_by(keys), predictions)
        parts = {tuple(names): expected_by(keys.by(names)) for names in keys.groupings}
        return _joined(table, with_total_marks(keys, parts), predictions)

    def _with_missing_segments(
        self, gaps: pl.DataFrame, gap_keys: Keys, segments: pl.DataFrame, segment_keys: Keys
    ) -> pl.DataFrame:
        """A gap says nothing of a segment that it does not take in, and one segment has no gap."""
        names = [name for name in segment_keys.names if name not in gap_keys.names]
        missing = segments.filter(IS_JUDGED, pl.col(LACK).is_not_null(), pl.col(LARGEST) >= self.min_rows)
        texts = [f"{group_text(row, names)} has {row[LACK]}" for row in missing.iter_rows(named=True)]
        missing = missing.with_columns(pl.Series(_MISSING_SEGMENT, texts, pl.String))
        gaps = joined_by(gaps, missing, gap_keys.names, [_MISSING_SEGMENT])

        alone = pl.when(pl.col("groups") < 2).then(pl.lit("one segment, so no gap"))
        # A gap takes two segments. But one that is missing could have been compared with the largest.
        size = pl.when(pl.col(_MISSING_SEGMENT).is_null()).then(SECOND_LARGEST)
        return gaps.with_columns(
            pl.coalesce(LACK, _MISSING_SEGMENT, alone),
            pl.coalesce(size, LARGEST).alias(LARGEST),
            pl.coalesce(size, LARGEST_LOAD).alias(LARGEST_LOAD),
        )

    def _verdicts(
        self, table: pl.DataFrame, figures: Figures, evaluation: Evaluation, policy: Policy
    ) -> pl.DataFrame:
        """A row for each of the table's groups and each of these conditions."""
        table = figures.undefined_without_labels(figures.with_compared(table, evaluation, policy))
        table = table.with_row_index(_ORDER).filter(IS_JUDGED)
        complaints = _complaints_of_default_threshold(table, figures, evaluation, policy)
        odd_threshold = pl.col(MODEL).replace_strict(complaints, default=None, return_dtype=pl.String)

        parts = []
        for condition in figures.conditions:
            groups = table
            lacks = [pl.col(LACK)]
            if figures.is_against_baseline(condition):
                groups = on_shared_cases(table.filter(pl.col(MODEL) != self.baseline))
                lacks.append(pl.when(NO_BASELINE).then(pl.lit("the baseline has no rows")))
            if figures.needs_threshold(condition):
                lacks.append(odd_threshold)
            else:
                groups = groups.with_columns(threshold=pl.lit(None, pl.Float64))
            if is_on_impact(condition) and TOTAL_OVER in groups:  # A total is no group to compare.
                groups = groups.filter(pl.col(TOTAL_OVER).is_null())
            if figures.is_on_count(condition):
                groups = _without_totals_over_periods(groups, evaluation.keys)
            size = pl.col(LARGEST if figures.needs_labels(condition) else LARGEST_LOAD)
            if figures.needs_labels(condition):
                size = pl.when(_is_too_recent(groups, evaluation.predictions)).then(-1).otherwise(size)
            verdicts = judged(condition, groups.with_columns(pl.coalesce(lacks), size.alias(_SIZE)))
            needed = _rows_needed(verdicts, condition, figures.ends(condition), figures.level)
            parts.append(verdicts.with_columns(rows_needed=needed))
        return pl.concat(parts).sort(_ORDER, maintain_order=True)

    def _with_skips(self, verdicts: pl.DataFrame) -> pl.DataFrame:
        """Small segments are skipped. But a condition that is skipped in all of a model's segments fails."""
        is_skipped = pl.col(_SIZE) < self.min_rows
        is_never_checked = is_skipped.all().over(MODEL, "condition")
        return verdicts.with_columns(
            pl.when(~is_skipped).then(pl.col("rows_needed", "why_failed")),
            passed=pl.when(~is_skipped).then("passed").when(is_never_checked).then(False),
            status=pl.when(is_skipped).then(pl.lit("skipped")).otherwise(STATUS),
        )


def _stacked(tables: list[pl.DataFrame], keys: Keys) -> pl.DataFrame:
    """One table with all the keys. Those that a part lacks are marked as added up."""
    parts = [pl.DataFrame(schema={key.name: key.dtype for key in keys} | {TOTAL_OVER: pl.String})]
    for table in tables:
        marks = [pl.col(TOTAL_OVER) if TOTAL_OVER in table else pl.lit(None, pl.String)]
        marks += [pl.lit(key.name) for key in keys if key.name not in table]
        total_over = pl.concat_str(marks, separator=", ", ignore_nulls=True)
        parts.append(table.with_columns(total_over.replace("", None).alias(TOTAL_OVER)))
    return pl.concat(parts, how="diagonal_relaxed")


def _joined(table: pl.DataFrame, expected: pl.DataFrame, predictions: BoundPredictions) -> pl.DataFrame:
    """The groups that have figures, and then those that only ought to."""
    if predictions.keys.class_key is not None:
        expected = expected.join(classes_of(predictions.keys.class_key).to_frame(), how="cross")
    keys = row_keys(predictions.keys)
    if not keys:
        return table.hstack(expected)
    both = table.join(expected, keys, "full", nulls_equal=True, coalesce=True, maintain_order="left_right")
    return both.with_columns(pl.col("rows").fill_null(0))


def _is_too_recent(groups: pl.DataFrame, predictions: BoundPredictions) -> pl.Expr:
    """Whether a group is a period in which no label is final. It is skipped, as a small one is."""
    period = predictions.keys.period
    if predictions.delay is None or period is None or period.name not in groups:
        return pl.lit(False)
    return predictions.delay.is_after(column(period.name), period.dtype)


def _without_totals_over_periods(groups: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """A limit on a count is for one period, and so not for their total."""
    if keys.period is None or TOTAL_OVER not in groups:
        return groups
    marks = [keys.total_over(names) for names in keys.groupings if keys.period.name not in names]
    return groups.filter(~pl.col(TOTAL_OVER).is_in(marks).fill_null(False))


def _complaints_of_default_threshold(
    table: pl.DataFrame, figures: Figures, evaluation: Evaluation, policy: Policy
) -> dict[str, str]:
    """By model. A threshold that nobody chose, and that flags all or nothing, judges no model."""
    is_used = policy is DEFAULT_POLICY and any(map(figures.needs_threshold, figures.conditions))
    if not is_used or table[PROBABILITIES].all():
        return {}
    (sums,) = evaluation.by_class(True).sums(CountSpec(policy))
    passed, flagged = sums.array("weight", BIN).T
    return odd_defaults(sums.groups, passed, flagged)


def _unscored_failures(expected: Expected) -> pl.DataFrame:
    """The failures of the condition that applies unless another names `unscored`."""
    failures = expected.unscored().rename({UNSCORED: "value", LACK: "why_failed"})
    return failures.with_columns(
        condition=pl.lit(UNSCORED_BOUND), compared_with=MOST_UNSCORED, passed=False, status=pl.lit("failed")
    )


# How many rows a condition on the ends of intervals would take, if the figures themselves stayed


def _rows_needed(
    verdicts: pl.DataFrame, condition: Condition, ends: Mapping[str, End], level: Level
) -> pl.Series:
    """Rounded up to two digits. Null but for the groups that failed, and in which more rows would do."""
    needed = pl.repeat(None, len(verdicts), dtype=pl.Int64, eager=True)
    places = (~verdicts["passed"] & verdicts[LACK].is_null()).arg_true()
    if not len(places) or not ends:
        return needed
    failures = verdicts[places]

    def passes_with(growth: Array) -> Array:
        narrowed = []
        for name, end in ends.items():
            value = failures[name].cast(pl.Float64).to_numpy()
            centre = failures[end.centre].cast(pl.Float64).to_numpy()
            moved = _end_with_more_rows(value, centre, end.range, growth, level)
            narrowed.append(pl.Series(name, moved, nan_to_null=True))
        return holds(condition, failures.with_columns(narrowed)).to_numpy()

    too_little = np.ones(len(failures))
    enough = np.full(len(failures), _MOST_GROWTH)
    is_within_reach = passes_with(enough)
    for _ in range(_HALVINGS):
        middle = np.sqrt(too_little * enough)
        passes = passes_with(middle)
        too_little = np.where(passes, too_little, middle)
        enough = np.where(passes, middle, enough)

    rows = (enough * failures["rows"].to_numpy()).clip(1)
    step = 10 ** np.floor(np.log10(rows) - 1).clip(0)
    rounded = np.where(is_within_reach, np.ceil(rows / step) * step, np.nan)
    return needed.scatter(places, pl.Series(rounded, nan_to_null=True).cast(pl.Int64))


def _end_with_more_rows(
    end: Array, centre: Array, range: tuple[float, float], growth: Array, level: Level
) -> Array:
    """Where the end of an interval would lie with `growth` times the rows.

    Within a fixed range it closes in as Wilson's does, which near a bound is faster than the square root.
    """
    by_square_root = centre + (end - centre) / np.sqrt(growth)
    least, most = range
    width = most - least
    if not np.isfinite(width):
        return np.asarray(by_square_root)
    share = (centre - least) / width
    end_share = (end - least) / width
    with np.errstate(divide="ignore", invalid="ignore"):
        # The number of rows at which Wilson's interval has this very end.
        size = level.z**2 * end_share * (1 - end_share) / np.square(share - end_share)
    low, high = wilson_ends(share, size * growth, level.z)
    return np.where(size > 0, least + width * np.where(end < centre, low, high), by_square_root)
