"""A curve's corners, with only the positives held in order.

The curve turns only at a positive's score. So it is enough to count the negatives between those scores and at
them. That is a sweep on an uneven grid: it takes any rows at a time, and adds up across threads and workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from cutline.engine.batches import Batch, Batches
from cutline.engine.curves.blocks import PointSums, by_class, run_starts
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import (
    KeyLayout,
    bisect_each,
    numpy_sorts_faster,
    sort_batch,
    spans_between,
)
from cutline.engine.groups import Groups
from cutline.engine.memory import room_for
from cutline.engine.parallel import Result, in_threads, slices
from cutline.engine.reading.passes import in_pieces
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.grids import ordered_bits
from cutline.policies.positions import positions
from cutline.sources.parts import CHUNK_ROWS

# The rows that are counted together, for each score of the grid: the aim, and the least. With fewer, or with
# a larger share of positives, sorting all the rows is as quick.
_ROWS_PER_SCORE = 4
_LEAST_ROWS_PER_SCORE = 1
_MOST_POSITIVES = 0.2
# Memory for each score of the grid: in all, and more in each thread that counts.
_BYTES_PER_SCORE = 100
_BYTES_PER_LOOKUP = 32

_CELLS_PER_SCORE = 4  # In a `ScoreLookup`.
_LINEAR_STEPS = 3  # From a cell's first score to its next ones, before a binary search takes over.
_HALF = 16  # Of a Float32's bits.


@dataclass(frozen=True)
class Corners:
    """Every group's points, by rising score. The negatives between two positives' scores are one point."""

    group: Array
    at: Array  # Weights as classes × points, the negatives first.

    def points(self, work: Callable[[PointSums, Array], Result]) -> Iterator[Result]:
        """As `Curves.points`. No group is split."""

        def run(span: slice) -> Result:
            group = self.group[span]
            return work(PointSums(self.at[:, span], run_starts(group)), group)

        starts = np.unique(np.searchsorted(self.group, self.group[::CHUNK_ROWS])).tolist()
        return in_threads(run, spans_between([*starts, len(self.group)]))


def corners_of(rows: Rows) -> Corners | None:
    """The corners, or None if there are so many positives that sorting all the rows is the better way."""
    rows = rows.without(rows.data.extras)
    spans = _counting_spans(rows)
    if spans is None:
        return None
    grid, positives = _Grid.of(list(rows.map(_positives)), rows.size())
    negatives = np.zeros(2 * len(positives), positives.dtype)
    count_negatives = grid.counter(weighted=rows.data.weight is not None)
    for sums in in_threads(lambda span: count_negatives(rows[span]), spans):
        negatives += sums
    return grid.corners(positives, negatives)


def _counting_spans(rows: Rows) -> Iterator[slice] | None:
    """The rows that are counted together, in equal pieces for the threads. None if counting would not pay."""
    threads = pl.thread_pool_size()
    scores = rows.size() + sum(np.count_nonzero(rows.data.positive[span]) for span in rows.spans())
    room_per_thread = (rows.room - scores * _BYTES_PER_SCORE) / threads - scores * _BYTES_PER_LOOKUP
    bytes_per_row = 8 + (rows.data.bytes_per_row if rows.on_disk else 4)
    fitting = room_per_thread / bytes_per_row
    if scores > _MOST_POSITIVES * len(rows):
        return None
    if fitting < min(_LEAST_ROWS_PER_SCORE * scores, len(rows) / threads):
        return None
    rounds_for_speed = max(len(rows) // (threads * max(_ROWS_PER_SCORE * scores, CHUNK_ROWS)), 1)
    rounds_for_memory = math.ceil(len(rows) / (threads * fitting))
    pieces = threads * max(rounds_for_speed, rounds_for_memory)
    return slices(len(rows), math.ceil(len(rows) / pieces))


def _positives(rows: Batch) -> Batch:
    return replace(rows, extras={})[np.flatnonzero(rows.positive)]


def corners_on_cluster(predictions: BoundPredictions, groups: Groups) -> Corners | None:
    """The corners from two passes. Only the positives' scores come here. None if even those would not fit."""
    predictions = predictions.quietly()
    most_scores = room_for(predictions) / (_BYTES_PER_SCORE + _BYTES_PER_LOOKUP)
    pieces = []
    scores = 0
    for keys, piece in in_pieces(predictions, _distinct_positives):
        if piece is None:
            continue
        pieces.append(_renumbered(piece, keys, groups.keys))
        scores += len(piece)
        if scores > most_scores:
            return None

    grid, positives = _Grid.of(pieces, len(groups))
    if not predictions.weighted:
        positives = positives.astype(np.int64)
    negatives = np.zeros(2 * len(positives), positives.dtype)
    count = partial(_count_negatives, grid, groups.keys, weighted=predictions.weighted)
    # The grid goes out with each task and its counts come back, so each worker gets only one task.
    for sums in in_pieces(predictions, count, one_each=True):
        negatives += sums
    return grid.corners(positives, negatives)


def _distinct_positives(batches: Batches) -> tuple[pl.DataFrame, Batch | None]:
    """On a worker: its groups' keys, and one weighted row for each score that its positives have."""
    positives = list(batches.map(_positives))
    if not positives:
        return batches.keys(), None
    rows = Batch.joined(positives)
    weight = np.zeros(0, np.int64)
    if len(rows):
        sort_batch(rows, batches.size())
        firsts = run_starts(rows.group, rows.score)
        weight = by_class(rows, "weight", firsts)[1]
        rows = rows[firsts]
    return batches.keys(), replace(rows, weight=_narrowed(weight))


def _count_negatives(grid: "_Grid", keys: pl.DataFrame, batches: Batches, *, weighted: bool) -> Array:
    """On a worker: the sums of `_Grid.counter`. The grid's groups have these keys."""
    count_negatives = grid.counter(weighted=weighted)
    enough_rows = max(_LEAST_ROWS_PER_SCORE * len(grid.score), 4 * CHUNK_ROWS)
    total = np.zeros(2 * len(grid.score), np.int64)
    waiting: list[Batch] = []

    def count_waiting() -> Array:
        rows = Batch.joined(waiting)
        waiting.clear()
        return count_negatives(_renumbered(rows, batches.keys(), keys))

    for batch in batches.map(lambda batch: replace(batch, extras={})):
        waiting.append(batch)
        if sum(map(len, waiting)) >= enough_rows:
            total = total + count_waiting()  # Not in place, since weighted sums are floats.
    if waiting:
        total = total + count_waiting()
    return _narrowed(total)


def _renumbered(rows: Batch, worker_keys: pl.DataFrame, driver_keys: pl.DataFrame) -> Batch:
    """A worker's rows with the driver's numbers for their groups."""
    return replace(rows, group=positions(worker_keys, driver_keys).astype(np.int32).take(rows.group))


def _narrowed(sums: Array) -> Array:
    """Counts in the smallest signed type that holds them, for the way to the driver."""
    if sums.dtype.kind != "i":
        return sums
    return sums.astype(np.min_scalar_type(-1 - sums.max(initial=0)))


@dataclass(frozen=True)
class _Grid:
    """The positives' distinct scores, by group. Each group ends in ∞, so that no row lies beyond it."""

    group: Array
    score: Array

    @classmethod
    def of(cls, positives: Sequence[Batch], groups: int) -> tuple["_Grid", Array]:
        """The grid, and the positives' weight at each of its scores."""
        ends = Batch(
            group=np.arange(groups, dtype=np.int32),
            positive=np.zeros(groups, bool),
            score=np.full(groups, np.inf, np.float32),
            weight=None if positives[0].weight is None else np.ones(groups),
        )
        rows = Batch.joined([*positives, ends])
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

    def _by_lookup(self, lookup: "ScoreLookup", rows: Batch) -> Array:
        size = 2 * len(self.score)
        cells = np.empty(len(rows), np.intp)
        for span in slices(len(rows), CHUNK_ROWS // 4):
            places = lookup.places(rows.group[span], rows.score[span])
            places[np.flatnonzero(rows.positive[span])] = size  # Past every score, so they are not counted.
            cells[span] = places
        return np.bincount(cells, rows.weight, size)[:size]

    def _by_sorting(self, rows: Batch) -> Array:
        layout = KeyLayout.of(groups=int(self.group[-1]) + 1, rows=0)
        keys = np.empty(len(rows), np.uint64)
        for span in slices(len(rows), CHUNK_ROWS // 4):
            score = rows.score[span].astype(np.float32, casting="safe", copy=False)
            key = layout.keys(rows.group[span], score)
            key[np.flatnonzero(rows.positive[span])] = np.iinfo(np.uint64).max  # Past every score, as above.
            keys[span] = key
        keys.sort()

        # For each score, the negatives below it and up to it. Only a score that one has is searched twice.
        grid_keys = layout.keys(self.group, self.score)
        cumulative = np.repeat(np.searchsorted(keys, grid_keys), 2)
        tied = np.flatnonzero(keys.take(cumulative[::2], mode="clip") == grid_keys)
        cumulative[2 * tied + 1] = np.searchsorted(keys, grid_keys[tied], side="right")
        return np.diff(cumulative, prepend=0)

    def corners(self, positives: Array, negatives: Array) -> Corners:
        """From the sums of `of` and of `counter`. Points with no weight are left out."""
        weights = np.zeros((2, len(negatives)), positives.dtype)
        weights[0] = negatives
        weights[1, 1::2] = positives
        kept = np.flatnonzero(np.logical_or(weights[0], weights[1]))
        return Corners(self.group.take(kept >> 1), weights.take(kept, axis=1))


class ScoreLookup:
    """Finds where rows fall among their group's sorted scores, by a table and a comparison or two.

    Each group's scores rise and end in ∞. A score's cell in the table goes by its rough rank among the scores
    of all groups, so cells are about equally full whether the scores are probabilities, logits or counts.
    The rank is interpolated within a stretch: the Float32 numbers that share their top 16 bits.
    """

    def __init__(self, group: Array, score: Array) -> None:
        self._score = score
        self._in_stretch = np.bincount(_float32_bits(score) >> _HALF, minlength=1 << _HALF).astype(np.float64)
        self._before_stretch = (np.cumsum(self._in_stretch) - self._in_stretch) * (1 << _HALF)
        cells = _CELLS_PER_SCORE * np.bincount(group)
        self._cells_per_rank = cells / (len(score) << _HALF)
        cells += 2  # For rows above all the scores, and for rounding.
        self._first_cell = np.cumsum(cells, dtype=np.float64) - cells
        # For each cell, the position of the first score that is in it or after it.
        gaps = np.diff(self._cells(group, score), prepend=-1, append=cells.sum())
        self._first_score = np.repeat(np.arange(len(score) + 1, dtype=np.int32), gaps)

    def _cells(self, group: Array, score: Array) -> Array:
        """Each row's cell. Within a group, a higher score never has a lower cell."""
        bits = _float32_bits(score)
        group = group.astype(np.intp)
        stretch = (bits >> _HALF).astype(np.intp)
        # In place, since this is the hot loop. The array is first a rank, in units of 2^-16, and then a cell.
        cell: Array = self._in_stretch.take(stretch, mode="wrap")
        cell *= bits.astype(np.uint16)
        cell += self._before_stretch.take(stretch, mode="wrap")
        cell *= self._cells_per_rank.take(group, mode="wrap")
        cell += self._first_cell.take(group, mode="wrap")
        return cell.astype(np.intp)

    def places(self, group: Array, score: Array) -> Array:
        """Twice the position of the first score that is at least the row's, plus 1 if the two are equal."""
        cell = self._cells(group, score)
        place: Array = self._first_score.take(cell, mode="wrap").astype(np.intp)
        grid_score = self._score.take(place, mode="wrap")
        unsettled = np.flatnonzero(grid_score < score)
        for step in range(_LINEAR_STEPS + 1):
            wanted = score.take(unsettled)
            next_place = place.take(unsettled) + 1
            if step == _LINEAR_STEPS:
                end_of_cell = self._first_score[cell[unsettled] + 1].astype(np.intp)
                next_place = bisect_each(self._score, wanted, next_place, end_of_cell)
            next_score = self._score.take(next_place)
            place[unsettled] = next_place
            grid_score[unsettled] = next_score
            unsettled = unsettled.compress(next_score < wanted)
        place += place
        place += grid_score == score
        return place


def _float32_bits(score: Array) -> Array:
    with np.errstate(over="ignore"):
        return ordered_bits(score.astype(np.float32, copy=False))
