"""Slices for a model of many classes as a whole.

A share of the cases, such as accuracy, gets the two-class test. An average over the classes is biased in a
small slice, so its gap is not tested as it stands. Each case is scored by how far it moves the average of
all the rows, and the slice's mean of that is set against the others'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import CELLS, ENDS, PROBABILITIES
from cutline.engine.batches import BUCKETS
from cutline.engine.counting.case_cells import CaseCells
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.crossings import Crossings
from cutline.evaluation.over_classes import Need, needs_of
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, ClassStatistic, Metric, with_metrics
from cutline.policies.policy import Policy
from cutline.stats.class_draws import Drawn, drawn_at_threshold, made_up_rows
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import NUDGE, clipped_interval, interval_columns
from cutline.verbs.slices.candidates import Candidates
from cutline.verbs.slices.search import SliceSearch, crossings_of
from cutline.verbs.slices.slice_test import SliceCounts, SliceMetric, least_share


@dataclass(frozen=True)
class ClassMeasure:
    """As `SliceMetric`, for sets with the cells of several matrices."""

    metric: Metric
    matrices: slice  # Those that it is made from.
    whole: SliceCounts
    fixed: pl.DataFrame  # One row.
    clustered: bool

    def __getitem__(self, sets: slice | Array) -> "ClassMeasure":
        return self

    @property
    def statistic(self) -> ClassStatistic:
        return self.metric.over_classes[0]

    def _own(self, sums: Array) -> Array:
        """Sums as cells × … become classes × 4 × …."""
        own = sums.reshape(len(sums) // 4, 4, *sums.shape[1:])[self.matrices]
        return own.sum(axis=0, keepdims=True) if self.statistic.rows == "pooled" else own

    def _as_two_class(self, *sets: SliceCounts) -> tuple[SliceMetric, list[SliceCounts]]:
        """For a share of the cases. Independent ones need no buckets."""

        def own(sums: Array) -> Array:
            return self._own(sums)[0] if self.clustered else self._own(sums)[0].sum(axis=2, keepdims=True)

        measure = SliceMetric(self.statistic.parts[0], self.fixed[np.zeros(len(sets[0]), np.uint32)])
        return measure, [SliceCounts(own(s.rows), own(s.weight), own(s.weight_squared)) for s in sets]

    def _parts(self, own: Array) -> pl.DataFrame:
        """From classes × 4 × sets, a row for each set and class."""
        frame = pl.DataFrame({cell: own[:, k].T.ravel() for k, cell in enumerate(CELLS)})
        return with_metrics(frame.join(self.fixed, how="cross"), self.statistic.parts)

    def _value(self, own: Array) -> Array:
        frame, parts = self._parts(own), self.statistic.parts
        values = (frame[part.name].cast(pl.Float64).to_numpy().reshape(-1, len(own)) for part in parts)
        return np.clip(self.statistic.of(*values), *self.metric.range)

    def _badness(self, own: Array) -> Array:
        """Per row, so that a total such as cost compares across sizes."""
        with np.errstate(invalid="ignore"):
            return self._value(own / own.sum(axis=1).mean(axis=0)) * (1 if self.metric.best == "low" else -1)

    @cached_property
    def _slopes(self) -> Array:
        """By how much a unit of weight in each class's cell makes all the rows worse, as classes × 4."""
        own = self._own(self.whole.cells()).astype(np.float64)
        nudged = own * (1 + NUDGE * np.eye(own.size).reshape(*own.shape[:2], -1))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(
                (self._badness(nudged) - self._badness(own)).reshape(-1, 4) / own[..., 0] / NUDGE
            )

    def _harm(self, sets: SliceCounts) -> tuple[Array, Array, Array, Array]:
        """The mean of the cases' effects; its variance; their effective number; and the buckets in use."""
        own = self._own(sets.weight)
        effects, sizes = np.einsum("kc,kcsb->sb", self._slopes, own), own[0].sum(axis=0)
        total, used = sizes.sum(axis=1), np.count_nonzero(sizes, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = effects.sum(axis=1) / total
            spread = np.square(effects - mean[:, np.newaxis] * sizes).sum(axis=1) * used / (used - 1)
            return (
                mean,
                spread / total**2,
                total**2 / self._own(sets.weight_squared)[0].sum(axis=(0, 2)),
                used,
            )

    def z_scores(self, sets: SliceCounts, others: SliceCounts) -> Array:
        if self.metric.interval == "wilson":
            measure, own = self._as_two_class(sets, others)
            return measure.z_scores(*own)
        from scipy.special import ndtri, stdtr

        (_, usual, size, _), sides = self._harm(self.whole), [self._harm(sets), self._harm(others)]
        # A small set that happens to be alike must not look certain, so it varies at least as all rows do.
        error = np.sqrt(sum(np.maximum(own, usual * size / cases) for _, own, cases, _ in sides))
        with np.errstate(divide="ignore", invalid="ignore"):
            t = (sides[0][0] - sides[1][0]) / error
            deviates = -ndtri(stdtr(np.minimum(sides[0][3], sides[1][3]) - 1, -t))
        gap = self._badness(self._own(sets.cells())) - self._badness(self._own(others.cells()))
        return np.where(np.isnan(gap), np.nan, np.where(gap > 0, deviates, -np.inf))

    def added_errors(self, sets: SliceCounts, others: SliceCounts) -> Array:
        """At the top class, a wrong case is one error, though it is both a miss and a false alarm."""
        if self.metric.interval == "wilson":
            measure, sides = self._as_two_class(sets, others)
            return measure.added_errors(*sides)
        own, target = self._own(sets.cells()).astype(np.float64), self._badness(self._own(others.cells()))
        fp, fn = own[:, 1], own[:, 2]
        fix = np.stack([fn, -fp, -fn, fp], axis=1)
        share = least_share(lambda share: self._badness(own + share * fix) > target, len(sets))
        return share * (fp + fn).sum(axis=0) / (2 if self.fixed["top"].item() else 1)

    def figures(self, sets: SliceCounts, rests: SliceCounts, level: Level) -> list[pl.Series]:
        """The value, its interval, and the value on the rest at the slice's size."""
        own, rest, name = self._own(sets.cells()), self._own(rests.cells()), self.metric.name
        value = pl.Series(name, self._value(own), nan_to_null=True)
        on_rest = pl.Series(
            f"{name}_rest", self._value(rest * (own[0].sum(0) / rest[0].sum(0))), nan_to_null=True
        )
        return [value, *clipped_interval(self.metric, value, *self._ends(sets, own, level)), on_rest]

    def _ends(self, sets: SliceCounts, own: Array, level: Level) -> Sequence[Array]:
        frame, parts, classes = self._parts(own), self.statistic.parts, len(own)
        none = np.zeros(len(frame), np.uint32)
        if self.metric.interval == "wilson":
            confusion = Confusion(none, none, self._as_two_class(sets)[1][0].sums())
            ends = interval_columns(confusion, frame, parts, level, clustered=self.clustered)
            return [ends[parts[0].name + end].to_numpy() for end in ENDS]

        def by_class(sums: Array) -> list[Array]:
            rows = self._own(sums).transpose(1, 2, 0, 3).reshape(4, len(frame), -1)
            return list(np.pad(rows, [(0, 0), (0, 0), (0, BUCKETS - rows.shape[2])]))

        sums = {"weight": by_class(sets.weight), "weight_squared": by_class(sets.weight_squared)}
        made_up = made_up_rows(self.statistic, classes)
        drawn, used = drawn_at_threshold(Confusion(none, none, sums), frame, parts, classes, made_up)
        plain, padded = self.statistic.of(*(drawn[part.name] for part in parts))
        return Drawn(self._value(own), plain, padded, used).ends(self.metric, level)


@dataclass(frozen=True)
class ClassSliceSearch(SliceSearch):
    """Its result has no counts, since each class has its own."""

    def _counts(self, predictions: BoundPredictions, policy: Policy) -> dict[str, pl.DataType]:
        return {}

    def _cells(self, predictions: BoundPredictions, policy: Policy) -> CaseCells:
        assert predictions.classes is not None
        needs = [need for need in needs_of(self.metrics, policy) if need.policy]
        cuts, policies = (
            list(dict.fromkeys(n.policy for n in needs if n.policy and (n.rows == "cases") == side))
            for side in (True, False)
        )
        return CaseCells(predictions.classes, cuts, policies)

    def _crossings(self, evaluation: Evaluation, policy: Policy) -> Crossings:
        return crossings_of(
            evaluation, self.over, self.depth, policy, self._cells(evaluation.predictions, policy)
        )

    def _measures(
        self, predictions: BoundPredictions, policy: Policy, keys: pl.DataFrame, every: Candidates
    ) -> list[ClassMeasure]:
        cells, found = self._cells(predictions, policy), []
        for metric in self.metrics:
            own = Need.of(metric.over_classes[0], policy).policy
            assert own is not None
            fixed = keys["threshold", PROBABILITIES].with_columns(top=own.is_top_class)
            found.append(ClassMeasure(metric, cells.places(own), every.whole, fixed, bool(predictions.unit)))
        return found

    def _figures(
        self, predictions: BoundPredictions, policy: Policy, keys: pl.DataFrame, found: Candidates
    ) -> pl.DataFrame:
        measures = self._measures(predictions, policy, keys, found)
        figures = [
            own for measure in measures for own in measure.figures(found.sets, found.rests(), self.level)
        ]
        return keys[np.zeros(len(found.codes), np.uint32)].hstack(figures)
