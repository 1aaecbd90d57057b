"""`--confidence`: conditions that hold on new data with a given probability, by exact binomial tests.

The risk, 1 − confidence, is shared equally among the conditions. Recall and specificity move one way with
the threshold, so testing every threshold costs nothing: if a bad one passes, so does the first bad one.
Precision does not. Its thresholds are tested in order from the top, stopping at the first failure (a fixed
sequence), with fresh starts at a few ranks that are set before any label is seen. The starts share the risk,
and a sequence that reaches the next start hands its share on (Wiens' fallback procedure).

Where each class has one weight, the rows are what is tested. A floor on weighted precision is then another
floor on the share of positives among the flagged rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, POSITIVE
from cutline.engine.batches import BY_STRATUM
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import Curves, by_class, run_starts
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array
from cutline.spelling import spell, spell_quoted
from cutline.wording import groups_text


class _Rate(NamedTuple):
    """A proportion, by the cells that hold its hits and its misses."""

    hits: str
    misses: str


_RECALL = _Rate("tp", "fn")
_SPECIFICITY = _Rate("tn", "fp")
_PRECISION = _Rate("tp", "fp")

_FIRST_START = 2  # The first sequence starts at this multiple of the fewest rows that could pass.
_START_RATIO = 4  # Each further one starts at this multiple of the one before.


@dataclass(frozen=True)
class Guarantee:
    """That a rate is at least `floor`, but for a chance of `risk`."""

    text: str
    rate: _Rate
    floor: float
    risk: float

    def certify(self, curves: Curves, weights: Array, *, jointly: bool) -> "Certified":
        """The cuts that pass, in each group. `weights` are those of `class_weights`."""
        from scipy.stats import binom

        groups = curves.rows.groups()
        guarantee = self
        if jointly:
            _, model_of_group = groups.merged(["model"] if groups.modelled else [])
            guarantee = replace(self, risk=self.risk / np.bincount(model_of_group).max())

        if self.rate == _PRECISION:
            floors = _precision_floors(self.floor, weights)
            ranges = _padded_ranges(
                [
                    replace(guarantee, floor=floor)._passing_ranks(curves, group)
                    for group, floor in enumerate(floors)
                ]
            )
        else:
            floors = np.full(len(groups), self.floor)
            trials = curves.class_sizes[:, 1 if self.rate == _RECALL else 0]
            fewest_hits = binom.isf(guarantee.risk, trials, self.floor) + 1
            ranges = np.stack([fewest_hits, trials], axis=1)[:, np.newaxis]
        return Certified(guarantee, ranges, weights, floors, curves.class_sizes.sum(axis=1))

    def growth_needed(self, hits: Array, trials: Array, rows: int) -> Array:
        """At each cut, the factor by which a sample of so many rows must grow to pass at the same rates."""
        risk = self.risk
        headroom = 1
        if self.rate == _PRECISION:
            risk /= len(self._sequence_starts(rows))
            headroom = _FIRST_START
        with np.errstate(divide="ignore", invalid="ignore"):
            margin = hits / trials - self.floor
            # The normal approximation to the sample size, with a continuity correction.
            approximate = NormalDist().inv_cdf(risk) ** 2 * self.floor * (1 - self.floor) / np.square(margin)
            needed = np.where(hits == trials, 0, approximate + 1 / margin)
            needed = np.maximum(needed, headroom * self._fewest_trials(risk))
            return np.where(margin > 0, needed / trials, np.nan)

    def _fewest_trials(self, risk: float) -> int:
        """How many trials it takes to pass if all of them are hits."""
        return math.ceil(math.log(risk) / math.log(self.floor))

    def _sequence_starts(self, rows: int) -> list[int]:
        """The ranks at which a sequence of tests begins. The first leaves room for a few false alarms."""
        sequences = 1
        while True:
            first = _FIRST_START * self._fewest_trials(self.risk / sequences)
            if first * _START_RATIO**sequences > rows:
                return [min(first * _START_RATIO**sequence, rows) for sequence in range(sequences)]
            sequences += 1

    def _passing_ranks(self, curves: Curves, group: int) -> list[list[int]]:
        """For precision: each sequence's least and greatest number of flagged rows before it fails."""
        negatives, positives = curves.class_sizes[group]
        starts = self._sequence_starts(int(negatives + positives))
        ranges: dict[int, list[int]] = {}
        last_failed = -1
        for flagged, hits in _cuts_from_the_top(curves, group):
            borders = [*np.searchsorted(flagged, starts).tolist(), len(flagged)]
            for sequence, (first, end) in enumerate(pairwise(borders)):
                if sequence <= last_failed or first == end:
                    continue
                # It has its own share of the risk, and those of the sequences since the last failure.
                risk = self.risk * (sequence - last_failed) / len(starts)
                stop = first + self._count_passing(flagged[first:end], hits[first:end], risk)
                if stop > first:
                    passing = ranges.setdefault(sequence, [int(flagged[first]), 0])
                    passing[1] = int(flagged[stop - 1])
                if stop < end:
                    last_failed = sequence
            if len(flagged) and flagged[-1] * self.floor > positives:  # Even every positive would not do.
                break
        return list(ranges.values())

    def _count_passing(self, trials: Array, hits: Array, risk: float) -> int:
        """How many of these cuts pass before the first one fails."""
        from scipy.special import bdtrc

        # A rate that is not above the floor fails, and Hoeffding's bound clears most of the others.
        margin = hits / trials - self.floor
        stop = int(np.argmax(np.append(margin <= 0, True)))
        doubtful = np.flatnonzero(2 * trials[:stop] * np.square(margin[:stop]) < -math.log(risk))
        p_values = bdtrc(hits[doubtful] - 1, trials[doubtful], self.floor)
        failed = doubtful[p_values > risk]
        return int(failed[0]) if len(failed) else stop


def _precision_floors(floor: float, weights: Array) -> Array:
    """For each group, the precision on unweighted rows at which the weighted precision is `floor`."""
    negative_weight, positive_weight = weights.T
    odds = floor / (1 - floor) * negative_weight / positive_weight
    return np.where(negative_weight == positive_weight, floor, odds / (1 + odds))


def _padded_ranges(ranges_by_group: Sequence[list[list[int]]]) -> Array:
    """As groups × ranges × their two ends, filled up with ranges that hold no count."""
    padded = np.full((len(ranges_by_group), max(1, *map(len, ranges_by_group)), 2), -1)
    for group, ranges in enumerate(ranges_by_group):
        padded[group, : len(ranges)] = np.reshape(ranges, (-1, 2))
    return padded


def _cuts_from_the_top(curves: Curves, group: int) -> Iterator[tuple[Array, Array]]:
    """The flagged rows and the positives among them at each of the group's cuts, a chunk at a time."""
    first, end = curves.offsets[group : group + 2].tolist()
    above = np.zeros((2, 1), np.int64)
    for rows in curves.chunks(first, end, falling=True):
        flagged_by_class = above + np.cumsum(by_class(rows, "rows", run_starts(rows.score)), axis=1)
        above = flagged_by_class[:, -1:]
        end -= len(rows)
        tie_goes_on = end > first and curves.rows.data.score[end - 1] == rows.score[-1]
        if tie_goes_on:
            flagged_by_class = flagged_by_class[:, :-1]
        yield flagged_by_class.sum(axis=0), flagged_by_class[1]


@dataclass(frozen=True)
class Certified:
    """For each group, the ranges of hits (or for precision, of flagged rows) in which a guarantee holds.

    The methods take a confusion frame with a row for each cut, and each row's group.
    """

    guarantee: Guarantee
    ranges: Array  # Groups × ranges × their two ends.
    weights: Array  # Groups × classes.
    floors: Array  # Each group's floor on its unweighted rows.
    row_counts: Array

    def holds(self, frame: pl.DataFrame, group: Array) -> Array:
        hits, trials = self._hits_and_trials(frame, group)
        count = trials if self.guarantee.rate == _PRECISION else hits
        is_inside = np.zeros(len(count), bool)
        for low, high in self.ranges.transpose(1, 2, 0):
            is_inside |= (count >= low[group]) & (count <= high[group])
        return is_inside

    def growth_needed(self, frame: pl.DataFrame, group: Array) -> Array:
        """As `Guarantee.growth_needed`."""
        hits, trials = self._hits_and_trials(frame, group)
        growth = np.empty(len(group))
        for first, end in pairwise([*run_starts(group), len(group)]):
            guarantee = replace(self.guarantee, floor=self.floors[group[first]])
            rows = self.row_counts[group[first]]
            growth[first:end] = guarantee.growth_needed(hits[first:end], trials[first:end], rows)
        return growth

    def _hits_and_trials(self, frame: pl.DataFrame, group: Array) -> tuple[Array, Array]:
        hits = self._rows_in(self.guarantee.rate.hits, frame, group)
        misses = self._rows_in(self.guarantee.rate.misses, frame, group)
        return hits, hits + misses

    def _rows_in(self, cell: str, frame: pl.DataFrame, group: Array) -> Array:
        class_weight = self.weights[group, 1 if cell in ("tp", "fn") else 0]
        return np.asarray(np.rint(frame[cell].to_numpy() / class_weight))


def class_weights(predictions: BoundPredictions, curves: Curves) -> Array:
    """The one weight of each group's negatives, and of its positives. Refuses any that varies in a class."""
    if not predictions.weighted:
        return np.ones((curves.rows.size(), 2))
    (sums,) = count_batches(
        curves.rows.without([BY_STRATUM]), [CountSpec((), ("rows", "weight", "weight_squared"))]
    )
    rows = sums.array("rows", POSITIVE)
    weight = sums.array("weight", POSITIVE)
    mean_weight = np.where(rows > 0, weight / np.maximum(rows, 1), 1)

    varies = sums.array("weight_squared", POSITIVE) > mean_weight * weight * (1 + 1e-9)
    if varies.any():
        where = ""
        if predictions.keys.names:
            where = f" in {groups_text(sums.groups.keys.filter(varies.any(axis=1)), predictions.keys.names)}"
        raise DataError(
            f"{spell('--confidence')} cannot be guaranteed, since {spell('--weight')} differs within a "
            f"class{where}: {_what_bounds_need()}"
        )
    return mean_weight


def guarantees_of(
    predictions: BoundPredictions, conditions: Sequence[Condition], confidence: float
) -> list[Guarantee]:
    """Each condition as a guarantee. Refuses what cannot be guaranteed."""
    option = spell("--confidence")
    if not 0.5 <= confidence < 1:
        raise ArgumentError(f"{option} is a probability from 0.5 to below 1, such as 0.95, not {confidence}.")
    if not conditions:
        example = spell_quoted("--require", "recall >= 0.9")
        raise ArgumentError(f"{option} needs a condition to guarantee, such as {example}.")
    if predictions.unit:
        raise ArgumentError(f"{option} cannot be guaranteed with {spell('--unit')}: {_what_bounds_need()}")
    risk = (1 - confidence) / len(conditions)
    return [_guarantee(condition, risk) for condition in conditions]


def _guarantee(condition: Condition, risk: float) -> Guarantee:
    is_floor = condition.sign in (">", ">=")
    rate = _rate_with_floor(condition, is_floor=is_floor)
    if rate is None or condition.bound is None:
        raise ArgumentError(
            f'{spell("--confidence")} cannot guarantee "{condition.text}". It takes a floor on recall, '
            "specificity or precision, or a ceiling on fnr, fpr or fdr."
        )
    if not 0 < condition.bound < 1:
        raise ArgumentError(f'No sample can test "{condition.text}". Give a bound between 0 and 1.')
    return Guarantee(condition.text, rate, condition.bound if is_floor else 1 - condition.bound, risk)


def _rate_with_floor(condition: Condition, *, is_floor: bool) -> _Rate | None:
    """The rate that the condition keeps from falling, if it is one that can be guaranteed."""
    subject = condition.subject
    if subject is None or subject.interval != "wilson" or condition.sign == "=":
        return None
    in_hits, in_misses = subject.proportion_cells
    hits = "+".join(np.array(CELLS)[in_hits])
    misses = "+".join(np.array(CELLS)[in_misses])
    # A ceiling on a share of misses is a floor on the share of hits.
    rate = _Rate(hits, misses) if is_floor else _Rate(misses, hits)
    return rate if rate in (_RECALL, _SPECIFICITY, _PRECISION) else None


def _what_bounds_need() -> str:
    return (
        "exact binomial bounds need independent rows, with one weight for each class. "
        f"Use {spell('--holdout')} or {spell('--folds')} to see how the choice fares on other rows."
    )
