"""Metrics of a model of many classes as a whole, from tables of its classes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BOUNDS, CLASS, ENDS, POSITIVE, PROBABILITIES, UNLABELLED
from cutline.engine.batches import Batch
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.confusion import confusion_of
from cutline.engine.counting.counter import ClassSpec
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.scan import Extra, HashColumn
from cutline.engine.sums import POSITIVE_ROWS, CountSpec, Sums
from cutline.evaluation.cautions import warn_of_no_interval, warn_of_thin
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import curve_specs, is_bounded, threshold_spec
from cutline.evaluation.two_class import two_class_table
from cutline.expressions import column
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, ClassStatistic, Metric, distinct, with_metrics
from cutline.policies.policy import DEFAULT_POLICY, TOP_CLASS, Policy
from cutline.stats.class_draws import Drawn, drawn_at_threshold, drawn_on_curves, made_up_rows
from cutline.stats.curve_draws import GROUPS_AT_ONCE, CurveDraws, Deviations
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import clipped_interval
from cutline.wording import groups_text

_DRAWN_TOGETHER = 512  # Classes, of as many groups as that makes.


@cache
def within_top(classes: int) -> Policy:
    """Flags the cases whose true class is among so many. A case's score is minus the classes above it."""
    return Policy.fixed(0.5 - classes)


class Need(NamedTuple):
    """What a statistic's parts are taken on."""

    rows: str
    policy: Policy | None  # None for parts over all thresholds.

    @classmethod
    def of(cls, statistic: ClassStatistic, policy: Policy) -> "Need":
        if statistic.top is not None:
            return cls(statistic.rows, within_top(statistic.top) if statistic.rows == "cases" else TOP_CLASS)
        return cls(statistic.rows, policy if statistic.needs_threshold else None)

    @property
    def is_by_score(self) -> bool:
        """Whether it takes every class's scores."""
        return self.rows != "cases" and self.policy is not TOP_CLASS


def needs_of(metrics: Iterable[Metric], policy: Policy) -> dict[Need, list[Metric]]:
    """The parts that these metrics are made from."""
    found: dict[Need, list[Metric]] = {}
    for statistic in (statistic for metric in metrics for statistic in metric.over_classes):
        found.setdefault(Need.of(statistic, policy), []).extend(statistic.parts)
    return {need: distinct(parts) for need, parts in found.items()}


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
        """Those that are shares of the cases, for which the two-class methods are exact."""
        return [metric for metric in self.estimated if metric.interval == "wilson"]

    @cached_property
    def drawn(self) -> list[Metric]:
        """Stored counts keep how the cases differ in their true class, top class and rank, and in no more."""
        others = [metric for metric in self.estimated if metric.interval != "wilson"]
        if self.predictions.stored is None:
            return others
        kept = [m for m in others if all(n.policy and not n.is_by_score for n in needs_of([m], self.policy))]
        warn_of_no_interval(self.predictions, [metric for metric in others if metric not in kept])
        return kept

    def bucketed(self, view: Evaluation, policy: Policy) -> CountSpec:
        return replace(threshold_spec(view.predictions, policy, [], self.level), buckets=self.hashes)

    def specs(self, need: Need, view: Evaluation) -> list[CountSpec]:
        """All that will be counted on this view."""
        if need.policy is None:
            return list(curve_specs(view.predictions, self.needs[need], []).values())
        found = [threshold_spec(view.predictions, need.policy, [], None)]
        if need in needs_of(self.shares, self.policy):
            found.append(threshold_spec(view.predictions, need.policy, [], self.level))
        return found + [self.bucketed(view, need.policy)] * (need in needs_of(self.drawn, self.policy))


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
    drawn = needs_of(wanted.drawn, wanted.policy)
    hashes: list[Extra] = []
    if drawn:
        hashes.append(wanted.hashes)
    if wanted.shares:
        hashes.append("unit")
    with_curves = set()
    for need, parts in wanted.needs.items():
        if need.policy is None and any(part.needs_curve for part in parts):
            with_curves.add(need.rows)
    if root.predictions.cluster:
        with_curves.discard("classes")  # Those can be counted where the rows are.
    to_sort = with_curves | {need.rows for need in drawn if need.policy is None}
    if to_sort - {"cases"}:
        extras = list(hashes) if root.predictions.stored is None else []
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
        need, first = next(iter(self._tables.items()))
        described = map(column, [*self.predictions.keys.names, UNLABELLED, PROBABILITIES])
        self.groups = first.gather_every(self._width(need)).select(described)

    def _width(self, need: Need) -> int:
        assert self.predictions.classes is not None
        return len(self.predictions.classes.known) if need.rows in ("classes", "balanced") else 1

    def _values(self, need: Need, name: str) -> Array:
        """A column of a table of parts, as groups × classes."""
        return self._tables[need][name].cast(pl.Float64).to_numpy().reshape(-1, self._width(need))

    def _statistics(self, metrics: Iterable[Metric]) -> dict[ClassStatistic, Need]:
        return {each: Need.of(each, self.wanted.policy) for metric in metrics for each in metric.over_classes}

    def _computed(self, metrics: Sequence[Metric], end: str = "") -> pl.DataFrame:
        """With an `end`, from that bound of the parts that have one. Averages rise with their parts."""
        columns = {}
        for each, need in self._statistics(metrics).items():
            names = (part.name + end * is_bounded(self.predictions, part) for part in each.parts)
            columns[each.column] = each.of(*(self._values(need, name) for name in names))
        return with_metrics(pl.DataFrame(columns, nan_to_null=True), metrics)

    def table(self, *, with_threshold: bool) -> pl.DataFrame:
        """As `Evaluation.table`, with no counts. The threshold is null unless all classes share it."""
        wanted, predictions, level = self.wanted, self.predictions, self.wanted.level
        table = self.groups.hstack(self._computed(wanted.metrics))
        self.warn()
        for end in BOUNDS:
            if bounded := [metric for metric in wanted.metrics if is_bounded(predictions, metric)]:
                found = self._computed(bounded, end)
                table = table.with_columns(found[m.name].alias(m.name + end) for m in bounded)
        if with_threshold:
            thresholds = thresholds_of(wanted.policy, table)[:, 0] * (np.nan if predictions.hard else 1)
            table = table.with_columns(threshold=pl.Series(thresholds, nan_to_null=True))
        if level is None:
            return table
        ends = {metric.name: drawn.ends(metric, level) for metric, drawn in self.draws()}
        for metric in wanted.shares:
            ((each, need),) = self._statistics([metric]).items()
            own = two_class_table(self._views[need.rows], each.parts, need.policy, level, each.parts)
            low, high = (own[each.parts[0].name + end].to_numpy() for end in ENDS)
            ends[metric.name] = low, high
        unknown = (np.full(len(table), np.nan),) * 2
        table = table.with_columns(
            end
            for metric in wanted.estimated
            for end in clipped_interval(metric, table[metric.name], *ends.get(metric.name, unknown))
        )
        warn_of_thin(predictions, table, [metric.name for metric in wanted.drawn])
        return table

    def warn(self) -> None:
        """Of the classes that an average leaves out, and of a threshold that is only the default."""
        predictions, names = self.predictions, [*self.predictions.keys.names, CLASS]
        is_flagged = any(metric.needs_threshold for metric in self.wanted.metrics)
        predictions.observer.used_default |= (
            is_flagged and self.wanted.policy is DEFAULT_POLICY and not predictions.hard
        )
        for metric in (own for asked in self.wanted.metrics for own in asked.uses or [asked]):
            for each, need in self._statistics([metric]).items():
                undefined = np.isnan(self._values(need, each.parts[0].name))
                undefined &= ~undefined.all(axis=1, keepdims=True)
                for sizes in each.parts[1:]:
                    undefined &= self._values(need, sizes.name) > 0
                if each.is_average and undefined.any():
                    where = groups_text(self._tables[need].filter(undefined.ravel()), names)
                    predictions.observer.warn(
                        f"{metric.name} leaves out where {each.parts[0].name} is undefined: {where}."
                    )

    def draws(self) -> Iterator[tuple[Metric, Drawn]]:
        """For each metric that is resampled."""
        if not (metrics := self.wanted.drawn):
            return
        statistics, values = self._statistics(metrics), self._computed(metrics)
        needs = needs_of(metrics, self.wanted.policy)
        sources = {need: self._source(need, parts) for need, parts in needs.items()}

        def block(at: slice) -> tuple[Array, Array]:
            columns, buckets, found = {}, {}, {}
            for each, need in statistics.items():
                made_up = made_up_rows(each, self._width(need))
                if (key := (need, made_up if need.policy else 0)) not in found:
                    found[key] = self._drawn_parts(need, needs[need], sources[need], at, made_up)
                parts, buckets[each] = found[key]
                columns[each.column] = each.of(*(parts[part.name] for part in each.parts)).ravel()
            frame = with_metrics(pl.DataFrame(columns, nan_to_null=True), metrics)
            drawn = frame[[metric.name for metric in metrics]].cast(pl.Float64).to_numpy().T
            used = [np.min([buckets[each] for each in metric.over_classes], axis=0) for metric in metrics]
            return drawn.reshape(len(metrics), 2, at.stop - at.start, -1), np.array(used)

        step = max(_DRAWN_TOGETHER // max(map(self._width, sources)), 1)
        blocks, buckets = zip(*in_threads(block, slices(len(self.groups), step)), strict=True)
        drawn, used = np.concatenate(blocks, axis=2), np.concatenate(buckets, axis=1)
        for metric, (plain, padded), own in zip(metrics, drawn, used, strict=True):
            yield metric, Drawn(values[metric.name].cast(pl.Float64).to_numpy(), plain, padded, own)

    def _source(self, need: Need, parts: Sequence[Metric]) -> Sums | CurveDraws:
        view, hashes = self._views[need.rows], self.wanted.hashes
        if need.policy is None:
            return CurveDraws(view.curves(("weight",), hashes), parts, self.predictions.rule, hashes)
        return view.sums(self.wanted.bucketed(view, need.policy))[0]

    def _drawn_parts(
        self, need: Need, parts: Sequence[Metric], source: Sums | CurveDraws, at: slice, made_up: float
    ) -> tuple[dict[str, Array], Array]:
        """For some groups: each part as 2 × groups × draws × classes, and the buckets in use."""
        width = self._width(need)
        rows = slice(at.start * width, at.stop * width)
        if isinstance(source, Sums):
            confusion = confusion_of(source.of_groups(rows))
            return drawn_at_threshold(confusion, self._tables[need][rows], parts, width, made_up)
        pieces = (range(rows.stop)[rows][own] for own in slices(rows.stop - rows.start, GROUPS_AT_ONCE))
        moved = Deviations.joined(map(source.deviations, pieces))
        found = drawn_on_curves(moved, [self._values(need, part.name)[at].ravel() for part in parts], width)
        # Each class's unseen row allows for a scarce class, so Student's t goes by the largest.
        return dict(zip((part.name for part in parts), found, strict=True)), moved.evidence.buckets.reshape(
            -1, width
        ).max(axis=1)
