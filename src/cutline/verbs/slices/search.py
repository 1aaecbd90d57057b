"""The search for slices: counting them, testing them, and describing those that were found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES, ROW_COST, working
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.case_cells import CaseCells
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.crossings import Crossings, count_crossings
from cutline.errors import ArgumentError, plural
from cutline.evaluation.defaults import check_policy
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import count_type, metric_columns
from cutline.expressions import Columns, as_list, split_commas
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.catalogs import all_metrics, threshold_metrics, usual_curve_metrics
from cutline.inputs.keys import Key, bind_columns, plain_key
from cutline.metrics.record import Array, Metric
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import interval_columns
from cutline.verbs.slices.candidates import FREE, Candidates, candidates_of, discoveries
from cutline.verbs.slices.predicates import Conditions
from cutline.verbs.slices.slice_test import Measure, SliceMetric

MAX_COMBINATIONS = 2_000
DEPTH, MIN_ROWS, ALPHA = 2, 30, 0.05
_MODEL = working("model")


@dataclass(frozen=True)
class SliceSearch:
    """What to search."""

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
        predictions.needs_rows("The search for slices")
        keys = _searched(predictions, over)
        depth, min_rows = DEPTH if depth is None else depth, MIN_ROWS if min_rows is None else min_rows
        alpha = ALPHA if alpha is None else alpha
        for option, value in (("--depth", depth), ("--min-rows", min_rows)):
            if not isinstance(value, int) or value < 1:
                raise ArgumentError(f"{option} is a whole number from 1 up, not {value}.")
        if not 0 < alpha <= 0.5:
            raise ArgumentError(f"--alpha is a rate above 0 and up to 0.5, such as 0.05, not {alpha}.")
        depth = min(depth, len(keys))
        if (count := sum(math.comb(len(keys), n) for n in range(1, depth + 1))) > MAX_COMBINATIONS:
            raise ArgumentError(
                f"{len(keys)} columns at --depth {depth} make {count:,} combinations, more than the limit "
                f"of {MAX_COMBINATIONS:,}. Search fewer columns, or lower --depth."
            )
        return cls(keys, _directed(predictions, metrics), depth, min_rows, alpha, level)

    def columns(self, predictions: BoundPredictions, policy: Policy) -> Schema:
        """The result's columns after its keys."""
        ends = ("", "_low", "_high", "_rest")
        figures = [
            *(m.name + end for m in self.metrics for end in ends),
            "added_errors",
            "p_value",
            "p_adjusted",
        ]
        return {
            **{"slice": pl.String, "metric": pl.String, "rows": pl.Int64},
            **self._counts(predictions, policy),
            **dict.fromkeys(figures, pl.Float64),
        }

    def _counts(self, predictions: BoundPredictions, policy: Policy) -> dict[str, pl.DataType]:
        return {"threshold": pl.Float64(), **dict.fromkeys(CELLS, count_type(predictions, policy))}

    def _crossings(self, evaluation: Evaluation, policy: Policy) -> Crossings:
        return crossings_of(evaluation, self.over, self.depth, policy)

    def _measures(
        self, predictions: BoundPredictions, policy: Policy, keys: pl.DataFrame, every: Candidates
    ) -> Sequence[Measure]:
        return _scorers(self.metrics, keys, len(every.codes))

    def table(self, evaluation: Evaluation, policy: Policy) -> pl.DataFrame:
        """The slices within each of the evaluation's groups."""
        predictions, crossings = evaluation.predictions, self._crossings(evaluation, policy)
        conditions = [
            Conditions(predictions, *pair) for pair in zip(crossings.keys, crossings.values, strict=True)
        ]
        groups, parents = crossings.groups.merged(predictions.keys.names)
        thresholds = thresholds_of(policy, groups.keys)[:, 0]
        threshold = pl.Series(thresholds * np.nan if predictions.hard else thresholds, nan_to_null=True)
        described = groups.described().with_columns(threshold=threshold)
        models = groups.merged(["model"] if predictions.keys.model else [])[1]
        schema, tested = predictions.schema(self.columns(predictions, policy)), 0
        frames = [pl.DataFrame(schema={**schema, **{key.name: key.dtype for key in predictions.keys}})]
        for model in np.unique(models):
            searches = []
            for group in np.flatnonzero(models == model).tolist():
                every = candidates_of(crossings, np.flatnonzero(parents == group), self.min_rows)
                searches += [(g, every) for g in self._measures(predictions, policy, described[group], every)]
            places = np.flatnonzero(models == model).repeat(len(self.metrics)).tolist()
            results = discoveries(searches, self.alpha)
            for group, (measure, every), (p_values, adjusted) in zip(places, searches, results, strict=True):
                tested += int(np.count_nonzero(~np.isnan(p_values)))
                if len(at := np.flatnonzero(adjusted <= self.alpha)):
                    frame = self._figures(predictions, policy, described[group], every[at])
                    frame = _described(frame, measure[at], every[at], conditions)
                    frames.append(
                        frame.with_columns(p_value=p_values[at], p_adjusted=adjusted[at], **{_MODEL: model})
                    )
        predictions.observer.note(
            f"Made {plural(tested, 'test')} of slices with {self.min_rows:,} rows or more, "
            f"at a false discovery rate of {self.alpha:g}."
        )
        table = pl.concat(frames, how="diagonal_relaxed")
        if table.height:
            table = table.sort(_MODEL, -pl.col("added_errors"), "p_value", "slice", maintain_order=True)
        return table[schema.names()]

    def _figures(
        self, predictions: BoundPredictions, policy: Policy, keys: pl.DataFrame, found: Candidates
    ) -> pl.DataFrame:
        """The keys, and each metric on these slices and on their rests."""
        size, rests = len(found.codes), found.rests()
        confusion = Confusion(
            np.zeros(size, np.uint32), keys["threshold"].to_numpy().repeat(size), found.sets.sums()
        )
        frame = confusion.frame(keys.drop("threshold"))
        clustered = predictions.unit is not None
        frame = frame.hstack(
            interval_columns(confusion, frame, self.metrics, self.level, clustered=clustered)
        )
        cells: Array = found.sets.cells()
        # At the slice's size, which changes no rate and makes a total such as cost comparable.
        rest = rests.cells() * (cells.sum(axis=0) / rests.cells().sum(axis=0))
        for each in _scorers(self.metrics, keys, size):
            values = {each.metric.name: each.value(cells), f"{each.metric.name}_rest": each.value(rest)}
            frame = frame.hstack(pl.DataFrame(values, nan_to_null=True))
        return frame


def crossings_of(
    evaluation: Evaluation, over: Sequence[Key], depth: int, policy: Policy, cells: CaseCells | None = None
) -> Crossings:
    """Counts by each value of these columns, and by their combinations, from a pass of their own."""
    root = evaluation.root.predictions
    settled = {key.name: key for key in root.keys.segments}
    predictions = root.by([*evaluation.keys.names, *policy.names])
    found = count_crossings(predictions, policy, [settled.get(key.name, key) for key in over], depth, cells)
    sums = found.sums[0,]["rows"].sum(axis=(1, 3)).reshape(len(found.groups), -1, 4)
    matrices = cells.places(policy) if cells and policy in cells.policies else slice(1)
    tp, fp, fn, tn = sums[:, matrices].sum(axis=1).T
    check_policy(evaluation.predictions, policy, found.groups, fn + tn, tp + fp)
    return found


def _described(
    figures: pl.DataFrame, measure: Measure, found: Candidates, conditions: Sequence[Conditions]
) -> pl.DataFrame:
    """The result's rows for these slices, but for their p-values."""
    texts = [
        " AND ".join(conditions[k][code] for k, code in enumerate(row) if code != FREE)
        for row in found.codes.tolist()
    ]
    return figures.with_columns(
        slice=pl.Series(texts),
        metric=pl.lit(measure.metric.name),
        rows=found.sets.sizes(),
        added_errors=measure.added_errors(found.sets, found.rests()),
    )


def _scorers(metrics: Sequence[Metric], keys: pl.DataFrame, size: int) -> list[SliceMetric]:
    fixed = keys["threshold", PROBABILITIES][np.zeros(size, np.uint32)]
    return [SliceMetric(metric, fixed) for metric in metrics]


def _searched(predictions: BoundPredictions, over: Columns | None) -> list[Key]:
    table, segments = predictions.table, {key.name: key for key in predictions.keys.segments}
    keys = []
    for item in as_list(over):
        whole = not isinstance(item, str) or item in segments or table.has(item)
        for piece in [item] if whole else split_commas(str(item)):
            if isinstance(piece, str) and piece in segments:
                keys.append(segments[piece])
                continue
            # A condition has to spell the expression out, so a name given with AS is of no use.
            if isinstance(piece, str) and not table.has(piece):
                from cutline.expressions.syntax import without_alias

                piece = without_alias(piece)
            role = bind_columns(table, piece, "--over")[0]
            keys.append(segments.get(role.name) or plain_key(table, role))
    if predictions.keys.model and any(key.name == "model" for key in keys):
        raise ArgumentError('Each model is searched on its own. Leave "model" out of --over.')
    if not keys:
        raise ArgumentError("Name the columns to search, as in --over country,channel.")
    return list(predictions.by(()).with_segments(keys).keys.segments)


def _directed(predictions: BoundPredictions, metrics: Columns | None) -> list[Metric]:
    policy = predictions.default_policy
    catalog = (
        all_metrics(predictions, policy, usual_curve_metrics())
        if predictions.is_over_classes
        else threshold_metrics(predictions, policy)
    )
    usual = (
        "f1"
        if predictions.keys.per_class
        else "selective_accuracy"
        if catalog.find("coverage")
        else "accuracy"
    )
    metric_columns(
        predictions, policy, asked := catalog.resolve(metrics if as_list(metrics) else usual), None
    )
    for metric in asked:
        parts = [part for statistic in metric.over_classes for part in statistic.parts]
        if not all(part.reads_counts for part in parts):
            raise ArgumentError(
                f"slices tests metrics of the counts, such as accuracy or macro_f1, and not {metric.name}."
            )
        if metric.best is None:
            raise ArgumentError(
                f'--metrics "{metric.name}" has no direction, so no slice is worse at it. '
                "Name metrics such as recall, precision, fpr or f1."
            )
        if any(ROW_COST in own.reads() for own in (metric, *parts)):
            raise ArgumentError(
                "slices cannot test a cost that comes from a column. Give the costs as numbers, "
                "or weigh the rows by that column with --weight."
            )
    return asked
