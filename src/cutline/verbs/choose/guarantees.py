"""Conditions that hold on new data with a given confidence, by exact binomial tests.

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

import numpy as np
import polars as pl

from cutline.columns import CELLS, POSITIVE
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import Curves, by_class, run_starts
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, DataError
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array
from cutline.wording import groups_text

# The rates that can be guaranteed, each as the cells of its hits and of its misses.
_RECALL, _SPECIFICITY, _PRECISION = _RATES = ("tp", "fn"), ("tn", "fp"), ("tp", "fp")
_NEEDS = (
    "exact binomial bounds need independent rows, with one weight for each class. "
    "Use --holdout or --folds to see how the choice fares on other rows."
)
_FIRST_START, _START_RATIO = 2, 4


@dataclass(frozen=True)
class Guarantee:
    """That a rate is at least `floor`, but for a chance of `risk`."""

    text: str
    rate: tuple[str, ...]
    floor: float
    risk: float

    def certify(self, curves: Curves, weights: Array, *, jointly: bool) -> "Certified":
        """The cuts that pass, in each group. `weights` are those of `class_weights`."""
        from scipy.stats import binom

        groups = curves.rows.groups()
        segments = np.bincount(groups.merged(["model"] * groups.modelled)[1]).max() if jointly else 1
        own, floors = replace(self, risk=self.risk / segments), np.full(len(groups), self.floor)
        if self.rate == _PRECISION:
            odds = self.floor / (1 - self.floor) * weights[:, 0] / weights[:, 1]
            floors = np.where(weights[:, 0] == weights[:, 1], self.floor, odds / (1 + odds))
            found = [replace(own, floor=floor)._passing_ranks(curves, k) for k, floor in enumerate(floors)]
            ranges = np.full((len(found), max(1, *map(len, found)), 2), -1)
            for group, passing in enumerate(found):
                ranges[group, : len(passing)] = np.reshape(passing, (-1, 2))
            return Certified(own, ranges, weights, floors, curves.class_sizes.sum(axis=1))
        trials = curves.class_sizes[:, int(self.rate == _RECALL)]
        ranges = np.stack([binom.isf(own.risk, trials, self.floor) + 1, trials], axis=1)[:, np.newaxis]
        return Certified(own, ranges, weights, floors, curves.class_sizes.sum(axis=1))

    def _starts(self, rows: int) -> list[int]:
        """Ranks at which a sequence begins. The first leaves room for a few false alarms."""
        shares = 1
        while True:
            first = _FIRST_START * self._perfect_trials(self.risk / shares)
            if first * _START_RATIO**shares > rows:
                return [min(first * _START_RATIO**k, rows) for k in range(shares)]
            shares += 1

    def _perfect_trials(self, risk: float) -> int:
        return math.ceil(math.log(risk) / math.log(self.floor))

    def _passing_ranks(self, curves: Curves, group: int) -> list[list[int]]:
        """Ranges of the number of flagged rows: one for each sequence, up to its first failure."""
        sizes = curves.class_sizes[group]
        starts, ranges, failed = self._starts(int(sizes.sum())), dict[int, list[int]](), -1
        for flagged, hits in _from_the_top(curves, group):
            ends = [*np.searchsorted(flagged, starts).tolist(), len(flagged)]
            for number, (first, end) in enumerate(pairwise(ends)):
                if number <= failed or first == end:
                    continue
                risk = self.risk * (number - failed) / len(starts)
                stop = first + self._passes(flagged[first:end], hits[first:end], risk)
                if stop > first:
                    ranges.setdefault(number, [int(flagged[first]), 0])[1] = int(flagged[stop - 1])
                if stop < end:
                    failed = number
            if len(flagged) and flagged[-1] * self.floor > sizes[1]:  # Even every positive would not do.
                break
        return list(ranges.values())

    def _passes(self, size: Array, found: Array, risk: float) -> int:
        """How many of these cuts pass before the first one fails."""
        from scipy.special import bdtrc

        # Hoeffding's bound clears most ranks without the exact tail, and a rate below the floor fails.
        margin = found / size - self.floor
        stop = int(np.argmax(np.append(margin <= 0, True)))
        doubtful = np.flatnonzero(2 * size[:stop] * np.square(margin[:stop]) < -math.log(risk))
        failed = doubtful[bdtrc(found[doubtful] - 1, size[doubtful], self.floor) > risk]
        return int(failed[0]) if len(failed) else stop

    def growth(self, hits: Array, trials: Array, rows: int) -> Array:
        """By what factor so many rows would have to grow to pass at each cut, at their own rates."""
        risk, fewest = self.risk, 1
        if self.rate == _PRECISION:
            risk, fewest = risk / len(self._starts(rows)), _FIRST_START
        with np.errstate(divide="ignore", invalid="ignore"):
            margin = hits / trials - self.floor
            normal = NormalDist().inv_cdf(risk) ** 2 * self.floor * (1 - self.floor) / np.square(margin)
            needed = np.where(hits == trials, 0, normal + 1 / margin)
            return np.where(
                margin > 0, np.maximum(needed, fewest * self._perfect_trials(risk)) / trials, np.nan
            )


def _from_the_top(curves: Curves, group: int) -> Iterator[tuple[Array, Array]]:
    """The flagged rows and the hits at each of the group's cuts, some cuts at a time."""
    (first, end), so_far = curves.offsets[group : group + 2].tolist(), np.zeros((2, 1), np.int64)
    for rows in curves.chunks(first, end, falling=True):
        sums = so_far + np.cumsum(by_class(rows, "rows", run_starts(rows.score)), axis=1)
        so_far, end = sums[:, -1:], end - len(rows)
        if end > first and curves.rows.data.score[end - 1] == rows.score[-1]:
            sums = sums[:, :-1]  # The tie goes on.
        yield sums.sum(axis=0), sums[1]


@dataclass(frozen=True)
class Certified:
    """For each group, the ranges of hits (or for precision, of flagged rows) in which a guarantee holds."""

    guarantee: Guarantee
    ranges: Array  # Groups × ranges × their two ends.
    weights: Array  # Groups × classes.
    floors: Array  # By group, on the rows themselves.
    rows: Array

    def _cells(self, frame: pl.DataFrame, group: Array) -> tuple[Array, Array]:
        """The rate's hits and trials, in rows."""
        hits, misses = (
            np.rint(frame[cell].to_numpy() / self.weights[group, int(cell in ("tp", "fn"))])
            for cell in self.guarantee.rate
        )
        return hits, hits + misses

    def growth(self, frame: pl.DataFrame, group: Array) -> Array:
        """As `Guarantee.growth`."""
        (hits, trials), found = self._cells(frame, group), np.empty(len(group))
        for first, end in pairwise([*run_starts(group), len(group)]):
            own = replace(self.guarantee, floor=self.floors[group[first]])
            found[first:end] = own.growth(hits[first:end], trials[first:end], self.rows[group[first]])
        return found

    def holds(self, frame: pl.DataFrame, group: Array) -> Array:
        hits, trials = self._cells(frame, group)
        size = trials if self.guarantee.rate == _PRECISION else hits
        inside = [
            (size >= low[group]) & (size <= high[group]) for low, high in self.ranges.transpose(1, 2, 0)
        ]
        return np.logical_or.reduce(inside)


def class_weights(predictions: BoundPredictions, curves: Curves) -> Array:
    """The one weight of each group's negatives, and of its positives. Refuses weights that differ within."""
    if not predictions.weighted:
        return np.ones((curves.rows.size(), 2))
    (counts,) = count_batches(curves.rows, [CountSpec((), ("rows", "weight", "weight_squared"))])
    rows, total, squares = (counts.array(name, POSITIVE) for name in counts.spec.summands)
    mean = np.where(rows > 0, total / np.maximum(rows, 1), 1)
    if len(uneven := np.flatnonzero((squares > mean * total * (1 + 1e-9)).any(axis=1))):
        where = (
            f" in {groups_text(counts.groups.keys[uneven], predictions.keys.names)}"
            if predictions.keys.names
            else ""
        )
        raise DataError(
            f"--confidence cannot be guaranteed, since --weight differs within a class{where}: {_NEEDS}"
        )
    return mean


def guarantees_of(
    predictions: BoundPredictions, conditions: Sequence[Condition], confidence: float
) -> list[Guarantee]:
    """Each condition as a guarantee, or a refusal of what cannot be guaranteed."""
    if not 0.5 <= confidence < 1:
        raise ArgumentError(
            f"--confidence is a probability from 0.5 to below 1, such as 0.95, not {confidence}."
        )
    if not conditions:
        raise ArgumentError('--confidence needs a condition to guarantee, such as --require "recall >= 0.9".')
    if predictions.unit:
        raise ArgumentError(f"--confidence cannot be guaranteed with --unit: {_NEEDS}")
    return [_guarantee(condition, (1 - confidence) / len(conditions)) for condition in conditions]


def _guarantee(condition: Condition, risk: float) -> Guarantee:
    subject, bound, is_floor = condition.subject, condition.bound, condition.sign in (">", ">=")
    if subject and subject.interval == "wilson" and bound is not None and condition.sign != "=":
        # A ceiling on a share of misses is a floor on the share of hits.
        sides = subject.proportion_cells[:: 1 if is_floor else -1]
        if (rate := tuple("+".join(np.array(CELLS)[side]) for side in sides)) in _RATES:
            if not 0 < bound < 1:
                raise ArgumentError(f'No sample can test "{condition.text}". Give a bound between 0 and 1.')
            return Guarantee(condition.text, rate, bound if is_floor else 1 - bound, risk)
    raise ArgumentError(
        f'--confidence cannot guarantee "{condition.text}". It takes a floor on recall, specificity or '
        "precision, or a ceiling on fnr, fpr or fdr."
    )
