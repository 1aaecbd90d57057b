"""Conditions that hold on new data with a given confidence, by exact binomial tests.

The risk, 1 − confidence, is shared equally among the conditions. Recall and specificity move one way with
the threshold, so testing every threshold costs nothing: if a bad one passes, so does the first bad one.
Precision does not. Its thresholds are tested in order from the top, stopping at the first failure (a fixed
sequence), with fresh starts at a few ranks that are set before any label is seen. The starts share the risk,
and a sequence that reaches the next start hands its share on (Wiens' fallback procedure).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist

import numpy as np
import polars as pl

from cutline.columns import CELLS
from cutline.engine.batches import Batch
from cutline.engine.curves.blocks import Curves, by_class, class_sizes, run_starts
from cutline.errors import ArgumentError
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array
from cutline.spec.job import Job

# The rates that can be guaranteed, each as the cells of its hits and of its misses.
_RECALL, _SPECIFICITY, _PRECISION = _RATES = ("tp", "fn"), ("tn", "fp"), ("tp", "fp")
_FIRST_START, _START_RATIO = 2, 4


@dataclass(frozen=True)
class Guarantee:
    """That a rate is at least `floor`, but for a chance of `risk`."""

    text: str
    rate: tuple[str, ...]
    floor: float
    risk: float

    def cells(self, frame: pl.DataFrame) -> tuple[Array, Array]:
        """The rate's hits and trials."""
        hits, misses = (frame[cell].to_numpy() for cell in self.rate)
        return hits, hits + misses

    def certify(self, curves: Curves) -> "Certified":
        """The cuts that pass, in each group."""
        from scipy.stats import binom

        groups = (curves.of_group(group)[::-1] for group in range(curves.rows.size()))
        if self.rate == _PRECISION:
            found = list(map(self._passing_ranks, groups))
            ranges = np.full((len(found), max(1, *map(len, found)), 2), -1)
            for group, own in enumerate(found):
                ranges[group, : len(own)] = np.reshape(own, (-1, 2))
            return Certified(self, ranges)
        trials = np.array([class_sizes(rows)[int(self.rate == _RECALL)] for rows in groups])
        least = binom.isf(self.risk, trials, self.floor) + 1
        return Certified(self, np.stack([least, trials], axis=1)[:, np.newaxis])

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

    def _passing_ranks(self, rows: Batch) -> list[tuple[int, int]]:
        """Ranges of the number of flagged rows, given a group's rows from the highest score down."""
        from scipy.special import bdtrc

        if not len(rows):
            return []
        sizes = class_sizes(rows)
        starts = self._starts(int(sizes.sum()))
        # Past this rank precision is below the floor even with every positive found, so a split tie fails.
        rows = rows[: int(sizes[1] / self.floor) + 2]
        points = by_class(rows, "rows", run_starts(rows.score))
        flagged, hits = np.cumsum(points.sum(axis=0)), np.cumsum(points[1])
        ranges, shares = [], 0
        ends = [*np.searchsorted(flagged, starts).tolist(), len(flagged)]
        for first, end in pairwise(ends):
            shares += 1
            risk, size, found = self.risk * shares / len(starts), flagged[first:end], hits[first:end]
            # Hoeffding's bound clears most ranks without the exact tail, and a rate below the floor fails.
            margin = found / size - self.floor
            stop = int(np.argmax(np.append(margin <= 0, True)))
            doubtful = np.flatnonzero(2 * size[:stop] * np.square(margin[:stop]) < -math.log(risk))
            failed = doubtful[bdtrc(found[doubtful] - 1, size[doubtful], self.floor) > risk]
            stop = int(failed[0]) if len(failed) else stop
            if stop:
                ranges.append((int(size[0]), int(size[stop - 1])))
            if stop < len(size):
                shares = 0
        return ranges

    def growth(self, frame: pl.DataFrame) -> Array:
        """By what factor the sample would have to grow to pass at each cut, if its rates stayed."""
        hits, trials = self.cells(frame)
        risk, fewest = self.risk, 1
        if self.rate == _PRECISION:
            rows = int(frame.select(pl.sum_horizontal("tp", "fp", "fn", "tn").max()).item())
            risk, fewest = risk / len(self._starts(rows)), _FIRST_START
        with np.errstate(divide="ignore", invalid="ignore"):
            margin = hits / trials - self.floor
            normal = NormalDist().inv_cdf(risk) ** 2 * self.floor * (1 - self.floor) / np.square(margin)
            needed = np.where(hits == trials, 0, normal + 1 / margin)
            return np.where(
                margin > 0, np.maximum(needed, fewest * self._perfect_trials(risk)) / trials, np.nan
            )


@dataclass(frozen=True)
class Certified:
    """For each group, the ranges of hits (or for precision, of flagged rows) in which a guarantee holds."""

    guarantee: Guarantee
    ranges: Array  # Groups × ranges × their two ends.

    def holds(self, frame: pl.DataFrame, group: Array) -> Array:
        hits, trials = self.guarantee.cells(frame)
        size = trials if self.guarantee.rate == _PRECISION else hits
        inside = [
            (size >= low[group]) & (size <= high[group]) for low, high in self.ranges.transpose(1, 2, 0)
        ]
        return np.logical_or.reduce(inside)


def guarantees_of(job: Job, conditions: Sequence[Condition], confidence: float) -> list[Guarantee]:
    """Each condition as a guarantee, or a refusal of what cannot be guaranteed."""
    if not 0.5 <= confidence < 1:
        raise ArgumentError(
            f"--confidence is a probability from 0.5 to below 1, such as 0.95, not {confidence}."
        )
    if not conditions:
        raise ArgumentError('--confidence needs a condition to guarantee, such as --require "recall >= 0.9".')
    if role := job.binding.weight or job.binding.unit:
        raise ArgumentError(
            f"--confidence cannot be guaranteed with {role.option}: exact binomial bounds need "
            "independent rows of equal weight. Use --holdout to see how the choice fares on other rows."
        )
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
