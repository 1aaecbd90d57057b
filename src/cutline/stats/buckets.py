"""The buckets of a group's sorted rows, and the evidence that each class has in them."""

from typing import Any, NamedTuple

import numpy as np

from cutline.engine.batches import BUCKETS, Batch
from cutline.engine.codes import scramble
from cutline.engine.counting.counter import bucket_of
from cutline.metrics.record import Array
from cutline.stats.evidence import effective_buckets, quotient, unit_weight

# The four rows that a sample may lack, each as its label and whether it has the top score or the lowest.
UNSEEN = ((0, True), (1, False), (0, False), (1, True))
_FEW_UNITS = (10, 50)


def buckets_of(rows: Batch, hashes: str | None, group: int, ranks: slice) -> Array:
    """By this extra, or else by the rows' ranks in their group."""
    by_rank = None if hashes else scramble(np.arange(ranks.start, ranks.stop) + (group << 40))
    return bucket_of(rows.extras[hashes or ""] if by_rank is None else by_rank)


class Evidence(NamedTuple):
    """Of one group, or with arrays of several."""

    buckets: Any  # The effective ones of the scarcer class.
    rarer: Any  # That class.
    size: Any  # How many of the heavier class's rows the lighter class amounts to.


class ClassSums:
    """Sums of one group's rows, from which its evidence is judged."""

    def __init__(self, hashes: str | None) -> None:
        self.squares = np.zeros(2)  # Of the weights, by class.
        self.scores = np.zeros((2, 2 * BUCKETS)) if hashes == "unit" else None  # Their sums, and squares.

    def add(self, rows: Batch, bucket: Array) -> None:
        self.squares += np.bincount(rows.positive, rows.summand("weight_squared"), 2)
        if self.scores is not None:
            cell, weight = bucket + rows.positive * np.intp(BUCKETS), rows.summand("weight")
            score = np.arcsinh(rows.score.astype(np.float64).clip(-1e300, 1e300))  # Tames far-off ones.
            for power, sums in enumerate(self.scores, 1):
                sums += np.bincount(cell, score**power * (1 if weight is None else weight), len(sums))

    def evidence(self, weights: Array) -> tuple[Evidence, Array]:
        """With what an unseen row of each class weighs. `weights` are classes × buckets."""
        totals, buckets = weights.sum(axis=1), effective_buckets(weights)
        heavy = quotient(self.squares, totals)
        if self.scores is not None:
            # Among few units, the unseen row brings along those of its unit that would be like it.
            alike = np.maximum(quotient(_alike(weights, *self.scores.reshape(2, 2, -1)), heavy), 1)
            heavy = heavy * alike ** np.interp(buckets, _FEW_UNITS, [1, 0])
        if not len(found := np.flatnonzero(totals)):
            return Evidence(0, 0, 0), heavy
        rarer = found[np.argmin(totals[found] / heavy[found])]
        return Evidence(buckets[found].min(), rarer, totals[found].min() / heavy.max()), heavy


def _alike(weights: Array, sums: Array, squares: Array) -> Array:
    """By class, the weight of rows that act as one: the design effect of the mean score, up to a unit."""
    mean = quotient(sums.sum(axis=1), weights.sum(axis=1))[:, np.newaxis]
    between, total = np.square(sums - mean * weights).sum(axis=1), (squares - mean * sums).sum(axis=1)
    is_varied = total > 1e-9 * squares.sum(axis=1)
    return np.minimum(np.where(is_varied, 1.5 * quotient(between, total), np.inf), unit_weight(weights))
