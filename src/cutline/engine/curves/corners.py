"""A curve's corners, with only the positives held in order.

The curve turns only at a positive's score. So it is enough to count the negatives between those scores and at
them, which is a sweep on an uneven grid: it takes any rows at a time, and adds up across threads and workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.engine.batches import Batch, Batches
from cutline.engine.curves.blocks import PointSums, by_class, run_starts
from cutline.engine.curves.keys import KeyLayout, numpy_sorts_faster
from cutline.engine.curves.lookup import ScoreLookup
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import sort_batch
from cutline.engine.groups import Groups
from cutline.engine.memory import room_for
from cutline.engine.parallel import Result, in_threads, slices
from cutline.engine.positions import positions
from cutline.engine.reading.passes import in_pieces
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS

# Rows that are counted together, for each of the positives' scores. With fewer than the least, sorting all
# rows is as quick.
_ROWS_PER_SCORE, _LEAST_ROWS_PER_SCORE = 4, 1
_MOST_POSITIVES = 0.2  # Of the rows, for the same reason.
_BYTES_PER_SCORE, _BYTES_PER_LOOKUP = 100, 32


@dataclass(frozen=True)
class Corners:
    """Every group's points, by rising score. The negatives between two positives' scores are one point."""

    group: Array
    at: Array  # Weights as classes × points, the negatives first.

    def points(self, work: Callable[[PointSums, Array], Result]) -> Iterator[Result]:
        """As `Curves.points`."""

        def run(span: slice) -> Result:
            return work(PointSums(self.at[:, span], run_starts(self.group[span])), self.group[span])

        cuts = np.unique(np.searchsorted(self.group, self.group[::CHUNK_ROWS])).tolist()
        return in_threads(run, (slice(*ends) for ends in pairwise([*cuts, len(self.group)])))


@dataclass(frozen=True)
class _Grid:
    """The positives' distinct scores, by group. Each group ends in ∞, so that no row lies beyond it."""

    group: Array
    score: Array

    @classmethod
    def of(cls, positives: Sequence[Batch], groups: int) -> tuple["_Grid", Array]:
        """With the positives' weight at each score."""
        weight = None if positives[0].weight is None else np.ones(groups)
        ends = np.arange(groups, dtype=np.int32), np.zeros(groups, bool), np.full(groups, np.inf, np.float32)
        rows = Batch.joined([*positives, Batch(*ends, weight)])
        sort_batch(rows, groups, pl.thread_pool_size())
        firsts = run_starts(rows.group, rows.score)
        return cls(rows.group[firsts], rows.score[firsts]), by_class(rows, "weight", firsts)[1]

    def counter(self, *, weighted: bool) -> Callable[[Batch], Array]:
        """From rows to two sums for each score: the negatives since the score before it, and those at it.

        Both ways give the same sums. Sorting wins only where a row fits in a key and numpy sorts well.
        """
        if not weighted and self.score.itemsize == 4 and numpy_sorts_faster():
            return self._by_sorting
        return partial(self._by_lookup, ScoreLookup(self.group, self.score))

    def _by_lookup(self, lookup: ScoreLookup, rows: Batch) -> Array:
        cell, size = np.empty(len(rows), np.intp), 2 * len(self.score)
        for at in slices(len(rows), CHUNK_ROWS // 4):
            places = lookup.places(rows.group[at], rows.score[at])
            places[np.flatnonzero(rows.positive[at])] = size  # Past every score.
            cell[at] = places
        return np.bincount(cell, rows.weight, size)[:size]

    def _by_sorting(self, rows: Batch) -> Array:
        layout, keys = KeyLayout.of(int(self.group[-1]) + 1, 0), np.empty(len(rows), np.uint64)
        for at in slices(len(rows), CHUNK_ROWS // 4):
            key = layout.keys(rows.group[at], rows.score[at].astype(np.float32, casting="safe", copy=False))
            key[np.flatnonzero(rows.positive[at])] = np.iinfo(np.uint64).max  # Past every score.
            keys[at] = key
        keys.sort()
        own = layout.keys(self.group, self.score)
        edges = np.repeat(np.searchsorted(keys, own), 2)
        met = np.flatnonzero(keys.take(edges[::2], mode="clip") == own)
        edges[2 * met + 1] = np.searchsorted(keys, own[met], side="right")
        return np.diff(edges, prepend=0)

    def corners(self, positives: Array, negatives: Array) -> Corners:
        at = np.zeros((2, len(negatives)), positives.dtype)
        at[0], at[1, 1::2] = negatives, positives
        kept = np.flatnonzero(np.logical_or(at[0], at[1]))
        return Corners(self.group.take(kept >> 1), at.take(kept, axis=1))


def _positives(rows: Batch) -> Batch:
    return replace(rows, extras={})[np.flatnonzero(rows.positive)]


def corners_of(rows: Rows) -> Corners | None:
    """None where there are so many positives that sorting all rows is the better way."""
    threads, rows = pl.thread_pool_size(), rows.without(rows.data.extras)
    scores = rows.size() + sum(
        np.count_nonzero(rows.data.positive[at]) for at in slices(len(rows), CHUNK_ROWS)
    )
    room = (rows.room - scores * _BYTES_PER_SCORE) / threads - scores * _BYTES_PER_LOOKUP
    fitting = room / (8 + (rows.data.bytes_per_row if rows.on_disk else 4))
    if scores > _MOST_POSITIVES * len(rows) or fitting < min(
        _LEAST_ROWS_PER_SCORE * scores, len(rows) / threads
    ):
        return None
    grid, positives = _Grid.of(list(rows.map(_positives)), rows.size())
    rounds = max(len(rows) // (threads * max(_ROWS_PER_SCORE * scores, CHUNK_ROWS)), 1)
    pieces = threads * max(rounds, math.ceil(len(rows) / (threads * fitting)))
    spans = slices(len(rows), math.ceil(len(rows) / pieces))
    negatives = np.zeros(2 * len(positives), positives.dtype)
    count = grid.counter(weighted=rows.data.weight is not None)
    for sums in in_threads(lambda at: count(rows[at]), spans):
        negatives += sums
    return grid.corners(positives, negatives)


def corners_on_cluster(predictions: BoundPredictions, groups: Groups) -> Corners | None:
    """In two passes. Only the positives' scores come here. None if even those would not fit."""
    predictions, found, scores = predictions.quietly(), [], 0
    most = room_for(predictions) / (_BYTES_PER_SCORE + _BYTES_PER_LOOKUP)
    for keys, piece in in_pieces(predictions, _distinct_positives):
        if piece is not None:
            found.append(replace(piece, group=positions(keys, groups.keys).astype(np.int32)[piece.group]))
            if (scores := scores + len(piece)) > most:
                return None
    grid, positives = _Grid.of(found, len(groups))
    positives = positives if predictions.weighted else positives.astype(np.int64)
    negatives = np.zeros(2 * len(positives), positives.dtype)
    count = partial(_count_negatives, grid, groups.keys, weighted=predictions.weighted)
    # The grid goes out with each task and its counts come back, so each worker gets only one.
    for sums in in_pieces(predictions, count, one_each=True):
        negatives += sums
    return grid.corners(positives, negatives)


def _distinct_positives(batches: Batches) -> tuple[pl.DataFrame, Batch | None]:
    """On a worker: its groups' keys, and one heavy row for each score that its positives have."""
    if not (found := list(batches.map(_positives))):
        return batches.keys(), None
    rows = Batch.joined(found)
    if len(rows):
        sort_batch(rows, batches.size())
    firsts = run_starts(rows.group, rows.score)[: len(rows)]
    weight = by_class(rows, "weight", firsts)[1] if len(rows) else np.zeros(0, np.int64)
    return batches.keys(), replace(rows[firsts], weight=_narrowed(weight))


def _count_negatives(grid: _Grid, keys: pl.DataFrame, batches: Batches, *, weighted: bool) -> Array:
    """On a worker, whose groups have numbers of its own."""
    total, held = np.zeros(2 * len(grid.score), np.int64), list[Batch]()
    negatives = grid.counter(weighted=weighted)

    def count() -> Array:
        rows, numbers = Batch.joined(held), positions(batches.keys(), keys).astype(np.int32)
        held.clear()
        return total + negatives(replace(rows, group=numbers.take(rows.group)))

    for batch in batches.map(lambda batch: replace(batch, extras={})):
        held.append(batch)
        if sum(map(len, held)) >= max(_LEAST_ROWS_PER_SCORE * len(grid.score), 4 * CHUNK_ROWS):
            total = count()
    return _narrowed(count() if held else total)


def _narrowed(sums: Array) -> Array:
    """Counts in the fewest bytes, for the way to the driver."""
    return sums.astype(np.min_scalar_type(-1 - sums.max(initial=0))) if sums.dtype.kind == "i" else sums
