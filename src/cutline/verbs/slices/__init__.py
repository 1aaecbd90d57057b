"""`slices`: the values and combinations of some columns on which a model does worse than elsewhere.

The rows are counted by slice (`engine/counting/by_slice.py`). Each slice that is large enough is tested
against the other rows (`significance.py`, `classes.py`), and those that restate another are left out
(`candidates.py`).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import BIN, CELLS, PROBABILITIES, ROW_COST
from cutline.engine.counting.bins import threshold_column
from cutline.engine.counting.by_slice import MATRIX, ClassMatrices, SliceSums, count_slices
from cutline.engine.counting.confusion import Confusion
from cutline.errors import ArgumentError, plural
from cutline.evaluation.cautions import check_method, check_policy, note_methods
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import count_type, metric_columns
from cutline.expressions import Column, Columns, as_list, split_commas
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import all_metrics, threshold_metrics, usual_curve_metrics
from cutline.inputs.keys import Key, bind_columns, period_key, plain_key
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.roles import bind_role
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Metric
from cutline.options import verb_without
from cutline.policies.policy import Policy
from cutline.sources.roles import find_column
from cutline.spelling import spell, spell_quoted
from cutline.stats.inference import USUAL_LEVEL, Level
from cutline.stats.threshold_intervals import interval_columns
from cutline.verbs.options import (
    Alpha,
    Depth,
    Interval,
    IntervalMethod,
    Metrics,
    MinRows,
    OneThreshold,
    Over,
    PerClass,
    ReviewTop,
    Top,
    TopPer,
    refuse_unused_costs,
)
from cutline.verbs.slices.candidates import (
    Candidates,
    Conditions,
    candidates_by,
    p_values_of,
    slice_conditions,
)
from cutline.verbs.slices.classes import ClassMeasure, matrices_for, policy_of
from cutline.verbs.slices.significance import Measure, TwoClassMeasure

MAX_COMBINATIONS = 2_000
DEPTH = 2
MIN_ROWS = 30
ALPHA = 0.05


@verb_without(totals="For the search over all rows, leave `by=` out.")
def slices(
    predictions: Input,
    *,
    over: Over,
    depth: Depth = DEPTH,
    metrics: Metrics = None,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    min_rows: MinRows = MIN_ROWS,
    alpha: Alpha = ALPHA,
    interval: Interval = USUAL_LEVEL,
    interval_method: IntervalMethod = None,
    per_class: PerClass = False,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Search for the slices on which a model does worse.

    One row for each slice that is significantly worse than the model's other rows, worst first. The metrics
    are any that have a direction, by default accuracy, or f1 for each class. A column that `bands` or `time`
    cuts is searched in those pieces, and each other segment is searched on its own.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"os": ["ios", "web"] * 50, "label": 1, "score": [0.2, 0.9] * 50})
    >>> cl.slices(rows, over="os", metrics="recall").select("slice", "recall", "recall_rest").collect().rows()
    [("os = 'ios'", 0.0, 1.0)]
    """
    bound = bind(predictions, options, threshold=threshold, per_class=bool(per_class))
    level = Level.usual(interval, interval_method)
    search = SliceSearch.of(bound, over, metrics, level, depth, min_rows, alpha)
    refuse_unused_costs(bound, options, search.metrics, "ask for the metric cost")
    segments = [key.name for key in bound.keys.segments if key not in search.over]
    counted, policy = at_threshold(bound, threshold, top, top_per, review_top=review_top)
    schema = bound.by(segments).schema(search.columns(counted, policy))

    def compute(evaluation: Evaluation) -> pl.DataFrame:
        return search.table(evaluation.by(segments), evaluation.policy)

    return deferred(counted, compute, schema, policy)


@dataclass(frozen=True)
class SliceSearch:
    """What to search, and how."""

    over: list[Key]
    metrics: list[Metric]
    depth: int
    min_rows: int
    alpha: float
    level: Level

    @classmethod
    def of(
        cls,
        predictions: BoundPredictions,
        over: Columns | None,
        metrics: Columns | None,
        level: Level,
        depth: int | None,
        min_rows: int | None,
        alpha: float | None,
    ) -> "SliceSearch":
        """From the verb's arguments. Refuses those that cannot serve."""
        if predictions.classes is not None:
            predictions.needs_rows("Among many classes, the search for slices")
        keys = searched_keys(predictions, over)
        depth = min(_whole_number("--depth", depth, DEPTH), len(keys))
        min_rows = _whole_number("--min-rows", min_rows, MIN_ROWS)
        if alpha is None:
            alpha = ALPHA
        if not 0 < alpha <= 0.5:
            raise ArgumentError(
                f"{spell('--alpha')} is a rate above 0 and up to 0.5, such as 0.05, not {alpha}."
            )
        combination_count = sum(math.comb(len(keys), size) for size in range(1, depth + 1))
        if combination_count > MAX_COMBINATIONS:
            raise ArgumentError(
                f"{len(keys)} columns at {spell('--depth', depth)} make {combination_count:,} combinations, "
                f"more than the limit of {MAX_COMBINATIONS:,}. "
                f"Search fewer columns, or lower {spell('--depth')}."
            )
        searched = searched_metrics(predictions, metrics)
        check_method(predictions, searched, level)
        return cls(keys, searched, depth, min_rows, alpha, level)

    def columns(self, predictions: BoundPredictions, policy: Policy) -> Schema:
        """The result's columns after its keys."""
        columns: dict[str, pl.DataType] = {"slice": pl.String(), "metric": pl.String(), "rows": pl.Int64()}
        if not predictions.is_over_classes:  # Of many classes, each has counts of its own.
            columns["threshold"] = pl.Float64()
            columns |= dict.fromkeys(CELLS, count_type(predictions, policy))
        for metric in self.metrics:
            for suffix in ("", "_low", "_high", "_rest"):
                columns[metric.name + suffix] = pl.Float64()
        return columns | dict.fromkeys(["added_errors", "p_value", "p_adjusted"], pl.Float64())

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """The weak slices within each of the evaluation's groups, from a pass of their own."""
        predictions = evaluation.predictions
        note_methods(predictions, self.metrics, self.level)
        matrices = None
        if predictions.classes and predictions.is_over_classes:
            matrices = matrices_for(predictions.classes, self.metrics, policy)
        sums = self._count(evaluation, policy, matrices)
        groups, candidates = candidates_by(sums, predictions.keys.names, self.min_rows)
        conditions = []
        for key, values in zip(sums.keys, sums.values, strict=True):
            conditions.append(Conditions(key, values, predictions.table, predictions.observer))

        group_rows = groups.described().with_columns(threshold_column(policy, groups.keys))
        clustered = predictions.unit is not None

        schema = predictions.schema(self.columns(predictions, policy))
        key_types = {key.name: key.dtype for key in predictions.keys}
        frames = [pl.DataFrame(schema={**schema, **key_types})]
        test_count = 0
        models, model_of_group = groups.merged(predictions.keys.model_names)
        for model in range(len(models)):
            searches = []
            for group in np.flatnonzero(model_of_group == model).tolist():
                searches.append(
                    _GroupSearch(self, group_rows[group], candidates[group], policy, matrices, clustered)
                )
            weak_slices, tests = _weak_slices(searches, conditions, self.alpha)
            frames += weak_slices
            test_count += tests
        predictions.observer.note(
            f"Made {plural(test_count, 'test')} of slices with {self.min_rows:,} rows or more, "
            f"at a false discovery rate of {self.alpha:g}."
        )
        return pl.concat(frames, how="diagonal_relaxed")[schema.names()]

    def _count(self, evaluation: Evaluation, policy: Policy, matrices: ClassMatrices | None) -> SliceSums:
        root = evaluation.root.predictions
        # A searched column that is a segment too keeps the edges that were found for it.
        segments = {key.name: key for key in root.keys.segments}
        over = [segments.get(key.name, key) for key in self.over]
        grouped = root.by([*evaluation.keys.names, *policy.names])
        sums = count_slices(grouped, policy, over, self.depth, matrices)

        under_policy = slice(1)
        if matrices and policy in matrices.class_policies:
            under_policy = matrices.under(policy)
        passed, flagged = sums.whole.array("rows", MATRIX, BIN)[:, under_policy].sum(axis=1).T
        check_policy(evaluation.predictions, policy, sums.whole.groups, passed, flagged)
        return sums


@dataclass(frozen=True)
class _GroupSearch:
    """The search within one model and segment."""

    settings: SliceSearch
    group: pl.DataFrame  # One row: the keys, the threshold, and what else `Groups.described` tells.
    candidates: Candidates
    policy: Policy
    matrices: ClassMatrices | None
    clustered: bool

    def measures(self) -> Sequence[Measure]:
        """One for each metric."""
        if self.matrices:
            return self._class_measures(self.matrices)
        return self._two_class_measures()

    def figures(self, slices: Candidates) -> pl.DataFrame:
        """The keys, and every metric on these slices and on their rests."""
        first_row = np.zeros(len(slices), np.uint32)
        rests = slices.rests()
        if self.matrices:
            frame = self.group[first_row]
            for class_measure in self._class_measures(self.matrices):
                frame = frame.hstack(class_measure.figures(slices.counts, rests, self.settings.level))
            return frame

        thresholds = self.group["threshold"].to_numpy()[first_row]
        confusion = Confusion(first_row, thresholds, slices.counts.by_summand())
        frame = confusion.frame(self.group.drop("threshold"))
        intervals = interval_columns(
            confusion, frame, self.settings.metrics, self.settings.level, clustered=self.clustered
        )
        cells = slices.counts.cells()
        # At the slice's size, which changes no rate and makes a total such as cost comparable.
        rest_cells = rests.cells() * (cells.sum(axis=0) / rests.cells().sum(axis=0))
        values = {}
        for measure in self._two_class_measures():
            values[measure.metric.name] = measure.value(cells)
            values[f"{measure.metric.name}_rest"] = measure.value(rest_cells)
        return frame.hstack(intervals).hstack(pl.DataFrame(values, nan_to_null=True))

    @property
    def _constants(self) -> pl.DataFrame:
        return self.group["threshold", PROBABILITIES]

    def _two_class_measures(self) -> list[TwoClassMeasure]:
        return [TwoClassMeasure(metric, self._constants) for metric in self.settings.metrics]

    def _class_measures(self, matrices: ClassMatrices) -> list[ClassMeasure]:
        measures = []
        for metric in self.settings.metrics:
            policy = policy_of(metric, self.policy)
            measure = ClassMeasure(
                metric,
                matrices.under(policy),
                self.candidates.whole,
                self._constants,
                at_top_class=policy.is_top_class,
                clustered=self.clustered,
            )
            measures.append(measure)
        return measures


def _weak_slices(
    searches: Sequence[_GroupSearch], conditions: Sequence[Conditions], alpha: float
) -> tuple[list[pl.DataFrame], int]:
    """One model's rows of the result, if it has any, and the number of tests that were made."""
    tested = [(search, measure) for search in searches for measure in search.measures()]
    all_p_values = p_values_of([(measure, search.candidates) for search, measure in tested], alpha)
    frames = []
    test_count = 0
    for (search, measure), (p_values, adjusted) in zip(tested, all_p_values, strict=True):
        test_count += int(np.count_nonzero(~np.isnan(p_values)))
        discoveries = np.flatnonzero(adjusted <= alpha)
        if not len(discoveries):
            continue
        weak = search.candidates[discoveries]
        frame = search.figures(weak).with_columns(
            slice=pl.Series(slice_conditions(weak.codes, conditions)),
            metric=pl.lit(measure.metric.name),
            rows=weak.counts.sizes(),
            added_errors=measure.added_errors(weak.counts, weak.rests()),
            p_value=p_values[discoveries],
            p_adjusted=adjusted[discoveries],
        )
        frames.append(frame)
    if not frames:
        return [], test_count
    table = pl.concat(frames, how="diagonal_relaxed")
    return [table.sort(-pl.col("added_errors"), "p_value", "slice", maintain_order=True)], test_count


# The verb's arguments


def _whole_number(option: str, value: int | None, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, int) or value < 1:
        raise ArgumentError(f"{spell(option)} is a whole number from 1 up, not {value}.")
    return value


def searched_keys(predictions: BoundPredictions, over: Columns | None) -> list[Key]:
    """A column that is a segment already is searched as that, in its bands or periods."""
    table = predictions.table
    segments = {key.name: key for key in predictions.keys.segments}
    columns: list[Column] = []
    for column in as_list(over):
        if isinstance(column, str) and column not in segments and not table.has(column):
            columns += split_commas(column)
        else:
            columns.append(column)
    keys = [_searched_key(predictions, segments, column) for column in columns]
    if predictions.keys.model and any(key.name == "model" for key in keys):
        raise ArgumentError(f'Each model is searched on its own. Leave "model" out of {spell("--over")}.')
    if not keys:
        raise ArgumentError(f"Name the columns to search, as in {spell('--over', 'country,channel')}.")
    return list(predictions.by(()).with_segments(keys).keys.segments)


def _searched_key(predictions: BoundPredictions, segments: dict[str, Key], column: Column) -> Key:
    table = predictions.table
    if isinstance(column, str) and column in segments:
        return segments[column]
    if isinstance(column, str) and not table.has(column):
        from cutline.expressions.queries import without_alias

        # A condition has to spell the expression out, so a name given with AS is of no use.
        column = without_alias(column)
    role = bind_columns(table, column, "--over")[0]
    if role.name in segments:
        return segments[role.name]
    stored = predictions.stored
    if stored is not None and isinstance(role.source, str):
        # A stored period is known by its start, and a slice's condition must take in all of it.
        name = find_column(stored.cuts, role.source)
        if name is not None and name == stored.period and stored.cuts[name] != "1d":
            return period_key(table, bind_role(table, name, "--time", "time"), stored.cuts[name])
    return plain_key(table, role)


def searched_metrics(predictions: BoundPredictions, names: Columns | None) -> list[Metric]:
    policy = predictions.default_policy
    if predictions.is_over_classes:
        catalog = all_metrics(predictions, policy, usual_curve_metrics())
    else:
        catalog = threshold_metrics(predictions, policy)
    if predictions.keys.per_class:
        default = "f1"
    elif catalog.find("coverage"):
        default = "selective_accuracy"
    else:
        default = "accuracy"
    metrics = catalog.resolve(names if as_list(names) else default)
    metric_columns(predictions, policy, metrics, None)  # Refuses those that these predictions cannot give.
    for metric in metrics:
        _check_testable(metric)
        is_pooled = any(statistic.rows == "pooled" for statistic in metric.over_classes)
        if is_pooled and predictions.classes and predictions.classes.ignored:
            raise ArgumentError(
                f"Under {spell('--ignore-class')}, slices tests macro and weighted averages, not "
                f"{metric.name}."
            )
    return metrics


def _check_testable(metric: Metric) -> None:
    parts = [part for statistic in metric.over_classes for part in statistic.parts]
    if not all(part.reads_counts for part in parts):
        raise ArgumentError(
            f"slices tests metrics of the counts, such as accuracy or macro_f1, and not {metric.name}."
        )
    if metric.best is None:
        raise ArgumentError(
            f"{spell_quoted('--metrics', metric.name)} has no direction, so no slice is worse at it. "
            "Name metrics such as recall, precision, fpr or f1."
        )
    if any(ROW_COST in part.reads() for part in (metric, *parts)):
        raise ArgumentError(
            "slices cannot test a cost that comes from a column. Give the costs as numbers, "
            f"or weigh the rows by that column with {spell('--weight')}."
        )
