"""Metrics of a model of many classes as a whole, from tables of its classes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BOUNDS, CLASS, ENDS, POSITIVE, PROBABILITIES, UNLABELLED
from cutline.engine.batches import Batch, HashColumn
from cutline.engine.counting.bins import threshold_column
from cutline.engine.counting.confusion import confusion_of
from cutline.engine.counting.counter import ClassSpec
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.many_classes import CASES
from cutline.engine.reading.scan import Extra
from cutline.engine.sums import POSITIVE_ROWS, CountSpec
from cutline.evaluation.cautions import has_rows_for, note_methods, warn_of_missing_ends
from cutline.evaluation.curve_influences import CurveInfluences
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import curve_specs, is_bounded, threshold_spec
from cutline.evaluation.two_class import two_class_table
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, ClassStatistic, Metric, distinct, with_metrics
from cutline.policies.policy import DEFAULT_POLICY, TOP_CLASS, Policy
from cutline.stats.cells import CellSums, Matrix
from cutline.stats.classes import at_threshold, has_step, on_curves, slopes_in_parts
from cutline.stats.inference import Level, clipped_interval
from cutline.stats.influence import Influence, values_of
from cutline.stats.intervals import interval
from cutline.wording import groups_text

_CLASSES_AT_ONCE = 512  # Classes, of as many groups as that makes.


@cache
def _within_top(classes: int) -> Policy:
    """Flags the cases whose true class is among so many. A case's score is minus the classes above it."""
    return Policy.fixed(0.5 - classes)


class Need(NamedTuple):
    """What the two-class parts of a statistic are taken on."""

    rows: str  # As `ClassStatistic` names them.
    policy: Policy | None  # None for parts over all thresholds.

    @classmethod
    def of(cls, statistic: ClassStatistic, policy: Policy) -> "Need":
        if statistic.top is None:
            # Cases have met the policy as they were read.
            is_counted_at_policy = statistic.needs_threshold and statistic.rows != "cases"
            return cls(statistic.rows, policy if is_counted_at_policy else None)
        if statistic.rows == "cases":
            return cls(statistic.rows, _within_top(statistic.top))
        return cls(statistic.rows, TOP_CLASS)

    @property
    def is_by_score(self) -> bool:
        """Whether it takes every class's scores."""
        return self.rows != "cases" and self.policy is not TOP_CLASS


def needs_of(metrics: Iterable[Metric], policy: Policy) -> dict[Need, list[Metric]]:
    """The two-class parts that these metrics are made from."""

    parts_by_need: defaultdict[Need, list[Metric]] = defaultdict(list)
    for metric in metrics:
        for statistic in metric.over_classes:
            parts_by_need[Need.of(statistic, policy)] += statistic.parts
    return {need: distinct(parts) for need, parts in parts_by_need.items()}


@dataclass(frozen=True)
class Wanted:
    """Some metrics, and which of them get intervals or tests."""

    predictions: BoundPredictions
    metrics: Sequence[Metric]
    policy: Policy
    level: Level | None = None
    estimated: Sequence[Metric] = ()
    hashes: HashColumn = "row"  # What picks a case's bucket.

    @classmethod
    def of(
        cls,
        evaluation: Evaluation,
        metrics: Sequence[Metric],
        policy: Policy | None = None,
        level: Level | None = None,
        estimated: Sequence[Metric] = (),
    ) -> "Wanted":
        policy = policy or evaluation.policy
        # Whether all of a case's labels are right is settled as it is read, by the evaluation's own policy.
        statistics = [statistic for metric in metrics for statistic in metric.over_classes]
        is_settled = any(statistic.rows == "cases" and statistic.needs_threshold for statistic in statistics)
        assert policy is evaluation.policy or not is_settled
        predictions = evaluation.predictions
        return cls(predictions, metrics, policy, level, estimated, "unit" if predictions.unit else "row")

    @cached_property
    def needs(self) -> dict[Need, list[Metric]]:
        return needs_of(self.metrics, self.policy)

    @property
    def shares(self) -> list[Metric]:
        """The estimated metrics that are shares of the cases, for which the two-class methods are exact."""
        return [metric for metric in self.estimated if metric.interval == "wilson"]

    @cached_property
    def in_buckets(self) -> list[Metric]:
        """The other estimated metrics, for which the cases are hashed into buckets."""
        metrics = [metric for metric in self.estimated if metric.interval != "wilson"]
        # Stored counts keep how the cases differ in their true class, top class and rank, and in no more.
        need_rows = []
        for metric in metrics:
            if any(need.policy is None or need.is_by_score for need in needs_of([metric], self.policy)):
                need_rows.append(metric.name)
        if has_rows_for(self.predictions, need_rows):
            return metrics
        return [metric for metric in metrics if metric.name not in need_rows]

    def bucketed(self, view: Evaluation, policy: Policy) -> CountSpec:
        """What to count for the metrics that are `in_buckets`."""
        return replace(threshold_spec(view.predictions, policy, [], self.level), buckets=self.hashes)

    def specs(self, need: Need, view: Evaluation) -> list[CountSpec]:
        """All that will be counted on this view."""
        if need.policy is None:
            return list(curve_specs(view.predictions, self.needs[need], []).values())
        specs = [threshold_spec(view.predictions, need.policy, [], None)]
        if need in needs_of(self.shares, self.policy):
            specs.append(threshold_spec(view.predictions, need.policy, [], self.level))
        if need in needs_of(self.in_buckets, self.policy):
            specs.append(self.bucketed(view, need.policy))
        return specs


def case_view(evaluation: Evaluation) -> Evaluation:
    """The cases as rows of two classes. A case has no cost of its own, only its classes have."""
    return evaluation.view(replace(evaluation.predictions, costs={}))


def _view(evaluation: Evaluation, rows: str) -> Evaluation:
    """For a kind of rows that `ClassStatistic` names."""
    if rows == "cases":
        return case_view(evaluation)
    if rows == "pooled":
        return evaluation.root.by_class(True).view(evaluation.predictions)
    by_class = evaluation.by_class(True)
    return by_class if rows == "classes" else _balanced(by_class)


def _balanced(by_class: Evaluation) -> Evaluation:
    """The rows, weighted so that every class of a group has the same weight."""
    assert by_class.predictions.classes is not None
    classes = len(by_class.predictions.classes.known)
    (sums,) = by_class.sums(CountSpec())
    class_weights = sums.array("weight", POSITIVE)[:, POSITIVE_ROWS]

    def weighted(rows: Batch) -> Batch:
        extras = dict(rows.extras)
        total = class_weights[rows.group - rows.group % classes + extras.pop(ACTUAL)]
        return replace(rows, weight=(1 if rows.weight is None else rows.weight) / total, extras=extras)

    rows = by_class.rows(ACTUAL).view(by_class.keys.names).copy(weighted)
    return Evaluation(replace(by_class.predictions, cluster=None), by_class.policy).of_rows(rows)


def pair_spec(evaluation: Evaluation) -> ClassSpec:
    """What to count of the cases for the full matrix."""
    assert evaluation.predictions.classes is not None
    return replace(evaluation.class_spec(CountSpec()), pairs=len(evaluation.predictions.classes.known))


def read_once(evaluation: Evaluation, wanted: Wanted, more: Sequence[CountSpec] = ()) -> None:
    """Hold what must be sorted and count the rest, with any `more` sums of the cases, in one pass."""
    root = evaluation.root
    bucketed = needs_of(wanted.in_buckets, wanted.policy)
    hashes: list[Extra] = []
    if bucketed:
        hashes.append(wanted.hashes)
    if wanted.shares:
        hashes.append("unit")
    with_curves = set()
    for need, parts in wanted.needs.items():
        if need.policy is None and any(part.needs_curve for part in parts):
            with_curves.add(need.rows)
    if root.predictions.cluster and not any(metric.is_fitted for metric in wanted.metrics):
        with_curves.discard("classes")  # Those can be counted where the rows are.
    to_sort = with_curves | {need.rows for need in bucketed if need.policy is None}
    if to_sort - {"cases"}:
        extras = list(hashes)
        if "balanced" in with_curves:
            extras.append(ACTUAL)
        if more or not all(need.is_by_score for need in wanted.needs):
            extras.append(CASES)
        root.by_class(True).rows(*extras)
    elif to_sort:
        root.rows(*hashes)
    specs = list(more)
    for need in wanted.needs:
        if need.rows == "cases":
            specs += wanted.specs(need, case_view(evaluation))
        elif need.rows != "balanced":
            specs += evaluation.from_cases(wanted.specs(need, _view(evaluation, need.rows))).values()
    root.sums(*specs)


class OverClasses:
    """The figures for each model and segment."""

    def __init__(self, evaluation: Evaluation, wanted: Wanted) -> None:
        read_once(evaluation, wanted)
        self.wanted = wanted
        self.predictions = wanted.predictions
        self._views = {rows: _view(evaluation, rows) for rows in {need.rows for need in wanted.needs}}
        self._tables = {
            need: two_class_table(self._views[need.rows], parts, need.policy)
            for need, parts in wanted.needs.items()
        }
        need, table = next(iter(self._tables.items()))
        described = map(column, [*self.predictions.keys.names, UNLABELLED, PROBABILITIES])
        self.groups = table.gather_every(self._width(need)).select(described)

    def _width(self, need: Need) -> int:
        """How many rows each group has in the table of these parts."""
        assert self.predictions.classes is not None
        return len(self.predictions.classes.known) if need.rows in ("classes", "balanced") else 1

    def _values(self, need: Need, name: str) -> Array:
        """A column of a table of parts, as groups × classes."""
        return self._tables[need][name].cast(pl.Float64).to_numpy().reshape(-1, self._width(need))

    def _statistics(self, metrics: Iterable[Metric]) -> dict[ClassStatistic, Need]:
        statistics = (statistic for metric in metrics for statistic in metric.over_classes)
        return {statistic: Need.of(statistic, self.wanted.policy) for statistic in statistics}

    def _computed(self, metrics: Sequence[Metric], bound: str = "") -> pl.DataFrame:
        """With a `bound`, from that bound of the parts that have one. Averages rise with their parts."""
        columns = {}
        for statistic, need in self._statistics(metrics).items():
            parts = []
            for part in statistic.parts:
                name = part.name + bound if is_bounded(self.predictions, part) else part.name
                parts.append(self._values(need, name))
            columns[statistic.column] = statistic.of(*parts)
        return with_metrics(pl.DataFrame(columns, nan_to_null=True), metrics)

    def table(self, *, with_threshold: bool) -> pl.DataFrame:
        """As `metric_table`. The threshold is null unless all classes share it."""
        wanted = self.wanted
        table = self.groups.hstack(self._computed(wanted.metrics))
        self.warn()
        if bounded := [metric for metric in wanted.metrics if is_bounded(self.predictions, metric)]:
            for bound in BOUNDS:
                bounds = self._computed(bounded, bound)
                table = table.with_columns(
                    bounds[metric.name].alias(metric.name + bound) for metric in bounded
                )
        if with_threshold:
            table = table.with_columns(threshold_column(wanted.policy, table))
        return table if wanted.level is None else self._with_intervals(table, wanted.level)

    def _with_intervals(self, table: pl.DataFrame, level: Level) -> pl.DataFrame:
        unknown = np.full(len(table), np.nan)
        ends = {metric.name: (unknown, unknown) for metric in self.wanted.estimated}
        for metric, value, influence in self.influences():
            ends[metric.name] = interval(value, influence, level)
        for metric in self.wanted.shares:
            ((statistic, need),) = self._statistics([metric]).items()
            parts = [replace(statistic.parts[0], name=metric.name)]
            shares = two_class_table(self._views[need.rows], parts, need.policy, level, parts)
            low, high = (shares[metric.name + end].to_numpy() for end in ENDS)
            ends[metric.name] = low, high
        for metric in self.wanted.estimated:
            table = table.with_columns(clipped_interval(metric, table[metric.name], *ends[metric.name]))
        note_methods(self.predictions, self.wanted.in_buckets, level)
        warn_of_missing_ends(self.predictions, table, self.wanted.in_buckets)
        return table

    def warn(self) -> None:
        """Of the classes that an average leaves out, and of a threshold that is only the default."""
        is_flagged = any(metric.needs_threshold for metric in self.wanted.metrics)
        if is_flagged and self.wanted.policy is DEFAULT_POLICY:
            self.predictions.observer.used_default = True
        for expression in self.wanted.metrics:
            for metric in expression.uses or [expression]:
                self._warn_of_left_out(metric)

    def _warn_of_left_out(self, metric: Metric) -> None:
        for statistic, need in self._statistics([metric]).items():
            if statistic.rows == "cases":
                self._warn_of_cases_left_out(metric, statistic, need)
                continue
            averaged, *weights = statistic.parts
            is_left_out = np.isnan(self._values(need, averaged.name))
            is_left_out &= ~is_left_out.all(axis=1, keepdims=True)
            if statistic.is_average and self.predictions.classes is not None:
                is_left_out[:, list(self.predictions.classes.ignored)] = False
            for weight in weights:
                is_left_out &= self._values(need, weight.name) > 0
            if statistic.is_average and is_left_out.any():
                classes = self._tables[need].filter(is_left_out.ravel())
                where = groups_text(classes, [*self.predictions.keys.names, CLASS])
                self.predictions.observer.warn(
                    f"{metric.name} leaves out where {averaged.name} is undefined: {where}."
                )

    def _warn_of_cases_left_out(self, metric: Metric, statistic: ClassStatistic, need: Need) -> None:
        for undefined in statistic.parts[1:]:
            share = np.nan_to_num(self._values(need, undefined.name)).max()
            if share > 0:
                most = "up to " if len(self.groups) > 1 else ""
                self.predictions.observer.warn(
                    f"{metric.name} leaves out {most}{100 * share:.3g}% of the cases, for which it is "
                    "undefined, as where a case has no label."
                )

    def influences(self) -> Iterator[tuple[Metric, Array, Influence]]:
        """Each metric that is `in_buckets`, with its values and the cases' influence on them."""
        metrics = self.wanted.in_buckets
        if not metrics:
            return
        values = self._computed(metrics)
        on_parts = {}
        for need, parts in needs_of(metrics, self.wanted.policy).items():
            if need.policy is None:
                on_parts[need] = self._influences_on_curves(need, parts)
        for metric in metrics:
            needs = self._statistics([metric])
            part_values = {
                statistic: [self._values(need, part.name) for part in statistic.parts]
                for statistic, need in needs.items()
            }
            influences = []
            for statistic, slopes in slopes_in_parts(metric, part_values, self.groups).items():
                need = needs[statistic]
                if need.policy is None:
                    on_its_parts = [on_parts[need][part.name] for part in statistic.parts]
                    influences.append(on_curves(statistic, slopes, on_its_parts))
                else:
                    influences.append(self._influence_at_threshold(statistic, slopes, need))
            influence = reduce(Influence.plus, influences).unless(has_step(metric, part_values, self.groups))
            yield metric, values_of(metric, values), influence

    def _influences_on_curves(self, need: Need, parts: Sequence[Metric]) -> dict[str, Influence]:
        wanted = self.wanted
        assert wanted.level is not None
        view = self._views[need.rows]
        specs = curve_specs(view.predictions, wanted.needs[need], [])
        (sums,) = view.sums(specs[max(specs)])
        curves = view.curves(("weight",), wanted.hashes)
        table = self._tables[need]
        rule = self.predictions.rule
        return CurveInfluences(curves, parts, table, sums, rule, wanted.hashes, wanted.level).influences()

    def _influence_at_threshold(
        self, statistic: ClassStatistic, slopes: Sequence[Array], need: Need
    ) -> Influence:
        assert need.policy is not None
        view = self._views[need.rows]
        (sums,) = view.sums(self.wanted.bucketed(view, need.policy))
        width = self._width(need)

        def block(groups: slice) -> Influence:
            rows = slice(groups.start * width, groups.stop * width)
            confusion = confusion_of(sums.of_groups(rows))
            cells = CellSums.of(confusion.cells, clustered=self.wanted.hashes == "unit", by_case=True)
            matrix = Matrix.of(cells, self._tables[need][rows])
            return at_threshold(statistic, [slope[groups] for slope in slopes], matrix)

        step = max(_CLASSES_AT_ONCE // width, 1)
        return Influence.joined(list(in_threads(block, slices(len(self.groups), step))))
