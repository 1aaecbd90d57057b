"""Sorting rows by group and score, in memory or on disk. Both give the same order, ties included.

Each row becomes one UInt64 key, since sorting plain integers is many times faster than sorting rows.
"""

import math
import timeit
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.memory import new_array
from cutline.engine.numbering import scramble
from cutline.engine.parallel import for_each, in_threads, slices
from cutline.metrics.record import Array
from cutline.policies.grids import ordered_bits
from cutline.sources.parts import CHUNK_ROWS

_WORTH_TIMING = 1 << 18  # Fewer keys are sorted before it could be found which library is the faster.
_SAMPLES = 256  # For each range of a sort on disk. Its size is then within a fifth of the aim.
_READ_ROWS = 1 << 16  # What a range should take from each run, for reading to be worth its overhead.


@dataclass(frozen=True)
class KeyLayout:
    """From the top of a UInt64: the group, as much of the score as fits, and room for the row's position."""

    group_bits: int
    row_bits: int

    @classmethod
    def of(cls, groups: int, rows: int) -> "KeyLayout":
        return cls(max(groups - 1, 1).bit_length(), max(rows - 1, 0).bit_length())

    @property
    def position_mask(self) -> np.uint64:
        return np.uint64((1 << self.row_bits) - 1)

    def is_exact(self, score: Array) -> bool:
        """Whether all the bits of this type of score fit."""
        return self.group_bits + 8 * score.itemsize + self.row_bits <= 64

    def keys(self, group: Array, score: Array) -> Array:
        """The keys, with 0 for the position."""
        keys = ordered_bits(score).astype(np.uint64, copy=False)
        shift = 64 - self.group_bits - 8 * score.itemsize
        if shift > 0:
            keys <<= np.uint64(shift)
        else:
            keys >>= np.uint64(-shift)
        if self.row_bits and not self.is_exact(score):
            keys &= ~self.position_mask
        top_bits = group.astype(np.uint64)
        top_bits <<= np.uint64(64 - self.group_bits)
        keys |= top_bits
        return keys


@cache
def numpy_sorts_faster() -> bool:
    """Whether it beats Polars. It usually does, by a quarter, but on AMD's Zen 4 it is four times slower."""
    keys = scramble(np.arange(1 << 15))
    by_numpy = min(timeit.repeat(lambda: np.sort(keys), number=1, repeat=3))
    by_polars = min(timeit.repeat(lambda: pl.Series(keys).sort(multithreaded=False), number=1, repeat=3))
    return by_numpy < by_polars


def _sort_keys(keys: Array, threads: int) -> None:
    """Sort in place. numpy sorts in one thread, so the keys are split at medians until each has a piece."""
    if len(keys) < _WORTH_TIMING:
        keys.sort()
    elif not numpy_sorts_faster():
        keys[:] = pl.Series(keys).sort(multithreaded=threads > 1).to_numpy()
    elif threads == 1:
        keys.sort()
    else:
        middle = len(keys) // 2
        keys.partition(middle)
        for_each(lambda half: _sort_keys(half, (threads + 1) // 2), (keys[:middle], keys[middle:]))


def sort_batch(rows: Batch, groups: int, threads: int = 1) -> None:
    """Sort in place. Tied rows keep their order, or go by class if nothing else tells them apart."""
    if _fits_in_key(rows):
        _sort_packed(rows, threads)
    else:
        _sort_indexed(rows, groups, threads)


def bytes_to_sort(rows: Batch) -> int:
    """The bytes for each row at the peak: its arrays, its key, and perhaps a copy of one or the other."""
    needs_copy = not (_fits_in_key(rows) and numpy_sorts_faster())
    return rows.bytes_per_row + (16 if needs_copy else 8)


def _fits_in_key(rows: Batch) -> bool:
    return rows.score.itemsize <= 4 and rows.weight is None and not rows.extras


def _sort_packed(rows: Batch, threads: int) -> None:
    """Sort by keys that hold the whole row: the group, 32 bits of score, and one bit of class."""
    keys = np.empty(len(rows), np.uint64)

    def pack(span: slice) -> None:
        key = keys[span]
        key[:] = rows.group[span]
        key <<= np.uint64(32)
        key |= ordered_bits(rows.score[span].astype(np.float32, copy=False))
        key <<= np.uint64(1)
        key |= rows.positive[span]

    def unpack(span: slice) -> None:
        key = keys[span]
        rows.positive[span] = key.astype(np.uint8) & 1
        key >>= np.uint64(1)
        bits = key.astype(np.uint32).view(np.int32)
        bits ^= (~bits >> 31) | np.iinfo(np.int32).min  # Undoes `ordered_bits`.
        rows.score[span] = bits.view(np.float32)
        key >>= np.uint64(32)
        rows.group[span] = key

    for_each(pack, slices(len(keys), CHUNK_ROWS), threads)
    _sort_keys(keys, threads)
    for_each(unpack, slices(len(keys), CHUNK_ROWS), threads)


def _sort_indexed(rows: Batch, groups: int, threads: int) -> None:
    """Sort by keys that end in the row's position, and then gather each array by those positions."""
    layout = KeyLayout.of(groups, len(rows))
    keys = np.empty(len(rows), np.uint64)

    def pack(span: slice) -> None:
        key = layout.keys(rows.group[span], rows.score[span])
        key |= np.arange(span.start, span.stop, dtype=np.uint64)
        keys[span] = key

    for_each(pack, slices(len(keys), CHUNK_ROWS), threads)
    _sort_keys(keys, threads)
    # Keys that differ only in their positions stay in one span.
    starts = np.unique(np.searchsorted(keys, keys[::CHUNK_ROWS] & ~layout.position_mask))
    spans = spans_between([*starts, len(keys)])
    for_each(lambda span: _to_positions(keys[span], rows.score, layout), spans, threads)
    for values in rows.arrays().values():
        _reorder(values, keys.view(np.int64), threads)


def _to_positions(keys: Array, scores: Array, layout: KeyLayout) -> None:
    """Turn sorted keys into their rows' positions, in place.

    Rows whose scores agree in the bits that fitted are put in the order of their full scores.
    """
    is_like_next = (keys[1:] ^ keys[:-1]) <= layout.position_mask
    keys &= layout.position_mask
    if layout.is_exact(scores):
        return
    is_like_previous = np.append(False, is_like_next)
    tied = np.flatnonzero(np.append(is_like_next, False) | is_like_previous)
    continues_tie = is_like_previous[tied]
    tied_scores = scores[keys[tied].view(np.int64)]
    if ((tied_scores[1:] < tied_scores[:-1]) & continues_tie[1:]).any():
        tie_numbers = np.cumsum(~continues_tie)
        keys[tied] = keys[tied[np.lexsort((tied_scores, tie_numbers))]]


def _reorder(values: Array, order: Array, threads: int) -> None:
    unsorted = values.copy()

    def gather(span: slice) -> None:
        np.take(unsorted, order[span], out=values[span], mode="wrap")

    for_each(gather, slices(len(values), CHUNK_ROWS), threads)


def empty_like(rows: Batch, length: int, *, on_disk: bool) -> Batch:
    """A batch with the same arrays, of this length and yet to be filled."""
    arrays = rows.arrays()
    return rows.with_arrays({name: new_array(length, arrays[name].dtype, on_disk=on_disk) for name in arrays})


def sorted_on_disk(rows: Batch, groups: int, room: float) -> Batch:
    """Sort rows that are on disk into new files, within so many bytes of memory.

    First, runs that fit in memory are sorted where they lie. Then each range of values is gathered from all
    the runs, and sorted.
    """
    # A range can be twice as long as a run, where one score has that many rows.
    fitting = room / (2.5 * pl.thread_pool_size() * bytes_to_sort(rows))
    run_length = max(int(min(fitting, math.sqrt(len(rows) * _READ_ROWS))), CHUNK_ROWS)
    runs = list(slices(len(rows), run_length))
    edges = _range_edges(rows, runs)

    def sort_run(number: int) -> list[int]:
        """Return where each range begins in the run, and where the last one ends."""
        run = rows[runs[number]]
        sort_batch(run, groups)
        rows.put(runs[number], run)
        columns = _sort_columns(run)
        places = [_place(columns, values, after=number < edge_run) for *values, edge_run in edges]
        return [0, *places, len(run)]

    bounds = np.array(list(in_threads(sort_run, range(len(runs)))))  # As runs × ranges.
    targets = spans_between(bounds.sum(axis=0).tolist())
    bounds += np.array([[run.start] for run in runs])
    ordered = empty_like(rows, len(rows), on_disk=True)

    def sort_range(number: int) -> None:
        gathered = _gathered(rows, bounds[:, number], bounds[:, number + 1])
        if len(gathered):
            sort_batch(gathered, groups)
            ordered.put(targets[number], gathered)

    for_each(sort_range, range(len(targets)))
    return ordered


def _gathered(rows: Batch, firsts: Array, ends: Array) -> Batch:
    """Read these spans of the rows into one batch in memory."""
    gathered = empty_like(rows, int((ends - firsts).sum()), on_disk=False)
    filled = 0
    for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        if first < end:
            gathered.put(slice(filled, filled + end - first), rows[first:end])
            filled += end - first
    return gathered


def _sort_columns(rows: Batch) -> list[Array]:
    """The columns by which `sort_batch` orders rows."""
    if _fits_in_key(rows):
        return [rows.group, rows.score, rows.positive]
    return [rows.group, rows.score]


def _range_edges(rows: Batch, runs: Sequence[slice]) -> list[tuple[float, ...]]:
    """Sampled rows that split all the rows into about as many ranges as there are runs.

    Each is its `_sort_columns` followed by the number of its run, so that a long tie is split too.
    """
    run_length = runs[0].stop - runs[0].start

    def sample(number: int) -> list[Array]:
        run = rows[runs[number]]
        size = math.ceil(_SAMPLES * len(run) / run_length)
        picked = run[np.random.default_rng(number).integers(0, len(run), size)]
        return [*_sort_columns(picked), np.full(size, number)]

    samples = in_threads(sample, range(len(runs)))
    columns = [np.concatenate(pieces) for pieces in zip(*samples, strict=True)]
    picks = np.lexsort(columns[::-1])[_SAMPLES::_SAMPLES]
    return list(zip(*(column[picks] for column in columns), strict=True))


def _place(columns: Sequence[Array], values: Sequence[float], *, after: bool) -> int:
    """Where a row with these values belongs among sorted rows: before its equals, or `after` them."""
    span = slice(0, len(columns[0]))
    for column, value in zip(columns, values, strict=True):
        span = span_of(value, column, span)
    return int(span.stop if after else span.start)


def spans_between(bounds: Sequence[int]) -> list[slice]:
    """The slice from each bound to the next."""
    return [slice(first, end) for first, end in pairwise(bounds)]


def span_of(value: float, values: Array, within: slice) -> slice:
    """Where the value lies within a sorted span of an array, which may be on disk."""
    first = bisect_left(values, value, within.start, within.stop)
    return slice(first, bisect_right(values, value, first, within.stop))


def bisect_each(values: Array, wanted: Array, low: Array, high: Array, *, above: bool = False) -> Array:
    """For each wanted value, the first place in its `values[low:high]` that is at least it, or `above` it."""
    low = low.copy()
    high = high.copy()
    unsettled = np.flatnonzero(low < high)
    while len(unsettled):
        middle = (low[unsettled] + high[unsettled]) // 2
        is_past = values[middle] > wanted[unsettled] if above else values[middle] >= wanted[unsettled]
        high[unsettled[is_past]] = middle[is_past]
        low[unsettled[~is_past]] = middle[~is_past] + 1
        unsettled = unsettled[low[unsettled] < high[unsettled]]
    return low
