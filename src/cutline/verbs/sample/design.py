"""The two passes of `sample`: a pilot from which the strata are made, and the draw from each of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.counting.bins import GridBins, thresholds_of
from cutline.engine.reading.passes import fetch
from cutline.engine.sampling import CaseReader, Cases, Draw, draw, lots_of
from cutline.errors import ArgumentError, DataError, plural
from cutline.evaluation.cautions import check_policy
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, Metric
from cutline.policies.policy import Policy
from cutline.policies.positions import positions
from cutline.sources.roles import find_column
from cutline.spelling import spell
from cutline.stats import allocation

ADDED = {"stratum": pl.Int64(), "weight": pl.Float64()}
_SOURCE_PREFIX = "source_"  # For a column of the source that is named like one of those.
_PILOT_CASES = 30_000  # Of all segments together.
_FEWEST_PILOT_CASES = 500  # Of each.
_PILOT_SEED = 2**62  # No user's. So the strata do not depend on the seed, and neither do their sizes.
_BINS = 256
_ENOUGH_LABELS = 30  # In a segment.
_DISAGREEING = 2  # A case's pattern is the first model's flag, plus this if another model differs.


@dataclass(frozen=True)
class Sampling:
    """What is asked for."""

    size: int
    metrics: Sequence[Metric]
    seed: int
    source_schema: pl.Schema

    @cached_property
    def shown_as(self) -> dict[str, str]:
        """The source's columns, with new names for any that would be taken for the `ADDED` ones."""
        names = {}
        for name in self.source_schema:
            names[name] = name
            while find_column(ADDED, names[name]) or (
                names[name] != name and names[name] in self.source_schema
            ):
                names[name] = _SOURCE_PREFIX + names[name]
        return names

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({self.shown_as[name]: dtype for name, dtype in self.source_schema.items()} | ADDED)

    def draw(self, evaluation: Evaluation) -> "Drawn":
        predictions = evaluation.predictions
        pilot = _Pilot(predictions, evaluation.policy, self.metrics)
        labels = self._labels_by_segment(predictions, pilot.sizes)
        strata = pilot.strata(labels)
        first_strata = strata.min(axis=(1, 2))
        reader = CaseReader(predictions.quietly(), evaluation.policy)

        def stratum_of(cases: Cases) -> Array:
            segment = pilot.segment_of(reader)[cases.group] if len(strata) > 1 else 0
            return strata.ravel().take(pilot.cell_of(cases, segment))

        drawn = draw(reader, stratum_of, lambda: int(labels.max()), self.seed)
        sizes = np.append(drawn.sizes, np.zeros(strata.max() + 1 - len(drawn.sizes), np.int64))
        wishes = pilot.wishes(strata, sizes)
        counts = np.zeros(len(sizes), np.int64)
        for count, first, end in zip(
            labels.tolist(), first_strata, [*first_strata[1:], len(sizes)], strict=True
        ):
            counts[first:end] = allocation.shared_out(count, wishes[first:end], sizes[first:end])

        cases = drawn.cases[np.flatnonzero(drawn.ranks < counts[drawn.cases.group])]
        # Other lots than those of the draw, which are lowest in the large strata.
        cases = cases[np.argsort(lots_of(cases.position, _PILOT_SEED + 1 + self.seed))]
        segment = np.searchsorted(first_strata, cases.group, side="right") - 1
        weight = cases.weight * sizes[cases.group] / counts[cases.group]
        stratum = np.cumsum(counts > 0)[cases.group]
        return Drawn(self, predictions, cases, stratum, weight, segment, pilot)

    def _labels_by_segment(self, predictions: BoundPredictions, sizes: Array) -> Array:
        """Equal shares, and what small segments cannot use goes to the others."""
        if self.size >= sizes.sum():
            predictions.observer.note(
                f"There are only {plural(int(sizes.sum()), 'case')}, so all are picked."
            )
            return sizes
        if len(sizes) > 1 and self.size < np.minimum(sizes, 2).sum():
            raise DataError(
                f"{spell('--size', self.size)} cannot give each of {len(sizes):,} segments two labels. Raise "
                "it, or give fewer segments."
            )
        labels = allocation.shared_out(self.size, np.ones(len(sizes)), sizes)
        if len(sizes) > 1 and labels.max() < _ENOUGH_LABELS:
            predictions.observer.warn(
                f"Each of {len(sizes):,} segments gets only about {labels.max()} labels, which say little. "
                f"Raise {spell('--size')} to {_ENOUGH_LABELS * len(sizes):,} or more."
            )
        return labels


class _Pilot:
    """A random part of each segment, from which it is guessed where labels tell most."""

    def __init__(self, predictions: BoundPredictions, policy: Policy, metrics: Sequence[Metric]) -> None:
        self._predictions = predictions
        reader = CaseReader(predictions, policy)

        def most() -> int:
            return max(
                _PILOT_CASES * len(predictions.scores) // max(reader.batches.size(), 1), _FEWEST_PILOT_CASES
            )

        drawn = draw(reader, lambda cases: cases.group, most, _PILOT_SEED)
        groups = reader.batches.groups()
        models, _ = groups.merged(predictions.keys.model_names)
        if len(models) > len(drawn.cases.scores):
            raise ArgumentError(
                f"One sample for {len(models)} models needs {spell('--id')}, the column that names each "
                f"case. Or keep one model with {spell('--where')}."
            )
        segments, segment_of_group = groups.merged([key.name for key in predictions.keys.segments])
        sizes = np.bincount(segment_of_group[: len(drawn.sizes)], drawn.sizes, len(segments)).astype(np.int64)
        self.segments = segments.only(sizes > 0).keys
        self.sizes = sizes[sizes > 0]
        segment = (np.cumsum(sizes > 0) - 1)[segment_of_group[drawn.cases.group]]
        # Groups are numbered as threads meet them, so only this order is the same in every run.
        order = np.lexsort([drawn.cases.position, segment])
        self._cases = drawn.cases[order]
        self._segment = segment[order]
        self._check_policy(policy, reader, drawn)

        self.are_probabilities = bool(groups.described()[PROBABILITIES].all())
        self.thresholds = np.nan_to_num(thresholds_of(policy, groups.keys)[drawn.cases.group[order], 0])
        self._claims = np.empty(len(order))
        self.chances = np.empty(len(order))
        for number in range(len(self.sizes)):
            rows = np.arange(*np.searchsorted(self._segment, [number, number + 1]))
            cases = self._cases[rows]
            self.chances[rows] = self._chances(cases)
            thresholds = self.thresholds[rows[:1]].repeat(len(cases.scores))
            variance = allocation.variances(
                metrics, cases.scores, cases.flags, cases.weight, self.chances[rows], thresholds
            )
            self._claims[rows] = allocation.claims(variance, cases.weight)

    def _check_policy(self, policy: Policy, reader: CaseReader, drawn: Draw) -> None:
        groups = reader.batches.groups()
        flagged = np.bincount(drawn.cases.group, drawn.cases.flags[0], len(groups))
        passed = np.bincount(drawn.cases.group, minlength=len(groups)) - flagged
        is_read = flagged + passed > 0
        if len(drawn.cases.scores) == 1:
            check_policy(self._predictions, policy, groups.only(is_read), passed[is_read], flagged[is_read])

    def _chances(self, cases: Cases) -> Array:
        by_model = [
            allocation.chances(
                *model, are_probabilities=self.are_probabilities, is_hard=self._predictions.hard
            )
            for model in zip(cases.scores, cases.flags, strict=True)
        ]
        return np.asarray(np.mean(by_model, axis=0))

    # A case's cell is its segment, the pattern of its flags, and the bin of its level.

    @cached_property
    def _scales(self) -> Array:
        """What makes the models' scores alike in spread."""
        finite = np.nan_to_num(self._cases.scores.astype(np.float64), posinf=0, neginf=0)
        spread = np.ones(len(finite)) if self.are_probabilities else finite.std(axis=1)
        return np.asarray(1 / np.where(spread > 0, spread, 1))

    def level_of(self, cases: Cases) -> Array:
        """One score for all the models."""
        if len(cases.scores) == 1:
            return np.asarray(cases.scores[0])
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self._scales @ cases.scores)

    @cached_property
    def _bins(self) -> tuple[GridBins, int]:
        shares = np.arange(1, _BINS) / _BINS
        edges = np.quantile(self.level_of(self._cases), shares, weights=self._claims, method="inverted_cdf")
        grid = tuple(np.unique(edges).tolist())
        return GridBins(grid, "gt"), len(grid) + 1

    @property
    def _pattern_count(self) -> int:
        return 2 if len(self._cases.scores) == 1 else 4

    def cell_of(self, cases: Cases, segment: Array | int) -> Array:
        bins, bin_count = self._bins
        pattern = cases.flags[0].view(np.uint8)
        if len(cases.flags) > 1:
            pattern = pattern + np.uint8(_DISAGREEING) * (cases.flags != cases.flags[0]).any(axis=0)
        cell = bins.place(self.level_of(cases))
        cell += (pattern + segment * self._pattern_count).astype(np.int32) * np.int32(bin_count)
        return cell

    def segment_of(self, reader: CaseReader) -> Array:
        """For each group that a pass has met so far."""
        return np.nan_to_num(positions(reader.batches.keys(), self.segments)).astype(np.int32)

    @cached_property
    def _cells(self) -> Array:
        return self.cell_of(self._cases, self._segment)

    def strata(self, labels: Array) -> Array:
        """The stratum of each cell, as segments × patterns × bins. Each segment has its own."""
        shape = (len(self.sizes), self._pattern_count, self._bins[1])
        claims = np.bincount(self._cells, self._claims, np.prod(shape)).reshape(shape)
        strata = np.array(
            [allocation.strata_of_bins(*segment) for segment in zip(claims, labels, strict=True)]
        )
        counts = strata.max(axis=(1, 2)) + 1
        return np.asarray(strata + (np.cumsum(counts) - counts)[:, np.newaxis, np.newaxis])

    def wishes(self, strata: Array, sizes: Array) -> Array:
        """Each stratum's claim, given its true size.

        The cases of one that the pilot missed claim the most.
        """
        stratum = strata.ravel()[self._cells]
        seen = np.bincount(stratum, minlength=len(sizes))
        per_case = np.sqrt(np.bincount(stratum, np.square(self._claims), len(sizes)) / np.maximum(seen, 1))
        return np.asarray(sizes * np.where(seen > 0, per_case, per_case.max()))

    def chances_of(self, cases: Cases, segment: Array) -> Array:
        """For other cases, those of the pilot's cases at the same level."""
        chances = np.empty(len(cases))
        known = np.nan_to_num(self.level_of(self._cases))
        level = np.nan_to_num(self.level_of(cases))
        for number in np.unique(segment):
            rows = np.flatnonzero(self._segment == number)
            rows = rows[np.argsort(known[rows])]
            chances[segment == number] = np.interp(level[segment == number], known[rows], self.chances[rows])
        return chances


@dataclass(frozen=True)
class Drawn:
    """The cases that were picked, in random order."""

    sampling: Sampling
    predictions: BoundPredictions
    cases: Cases
    stratum: Array
    weight: Array
    segment: Array
    pilot: _Pilot

    def rows(self) -> pl.DataFrame:
        """The verb's result."""
        schema = self.sampling.source_schema
        rows = fetch(self.predictions, self.cases.position, schema).cast(schema)
        return rows.rename(self.sampling.shown_as).with_columns(stratum=self.stratum, weight=self.weight)
