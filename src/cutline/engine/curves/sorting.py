"""Sorting rows by group and score, in memory or on disk. Both give the same order, ties included."""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.curves.keys import KeyLayout, numpy_sorts_faster, sort_keys
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import for_slices, in_threads, slices
from cutline.metrics.record import Array
from cutline.policies.grids import ordered_bits
from cutline.sources.parts import CHUNK_ROWS

_SAMPLES = 256  # For each range. Its size is then within a fifth of the aim.
_READ_ROWS = 1 << 16  # What a range should take from each run, for reading to be worth its overhead.


def sort_rows(rows: Rows) -> None:
    """Put the rows in order of group, then rising score."""
    if rows.in_order:
        return
    if rows.on_disk:
        rows.data = _sorted_on_disk(rows)
    else:
        sort_batch(rows.data, rows.size(), pl.thread_pool_size())
    rows.in_order = True


def sort_batch(data: Batch, groups: int, threads: int = 1) -> None:
    """In place. Tied rows keep their order, or go by class where nothing else tells them apart."""
    if _fits_one_word(data):
        _sort_packed(data, threads)
    else:
        _sort_indexed(data, groups, threads)


def bytes_to_sort(batch: Batch) -> int:
    """For each row, at the peak: the arrays, the key, and a copy of one or the other."""
    return batch.bytes_per_row + (8 if _fits_one_word(batch) and numpy_sorts_faster() else 16)


def _fits_one_word(batch: Batch) -> bool:
    return batch.score.itemsize <= 4 and batch.weight is None and not batch.extras


def _sort_packed(data: Batch, threads: int) -> None:
    """The key holds the whole row: group, score and class."""
    keys = np.empty(len(data), np.uint64)

    def pack(at: slice) -> None:
        key = keys[at]
        key[:] = data.group[at]
        key <<= np.uint64(32)
        key |= ordered_bits(data.score[at].astype(np.float32, copy=False))
        key <<= np.uint64(1)
        key |= data.positive[at]

    def unpack(at: slice) -> None:
        key = keys[at]
        data.positive[at] = key.astype(np.uint8) & 1
        key >>= np.uint64(1)
        bits = key.astype(np.uint32).view(np.int32)
        bits ^= (~bits >> 31) | np.iinfo(np.int32).min
        data.score[at] = bits.view(np.float32)
        key >>= np.uint64(32)
        data.group[at] = key

    for_slices(pack, len(keys), CHUNK_ROWS, threads)
    sort_keys(keys, threads)
    for_slices(unpack, len(keys), CHUNK_ROWS, threads)


def _sort_indexed(data: Batch, groups: int, threads: int) -> None:
    """The key ends in the row's position."""
    layout, keys = KeyLayout.of(groups, len(data)), np.empty(len(data), np.uint64)

    def pack(at: slice) -> None:
        keys[at] = layout.keys(data.group[at], data.score[at]) | np.arange(at.start, at.stop, dtype=np.uint64)

    def settle(at: slice) -> None:
        """Scores that agree in the bits that fitted are ordered by their full values."""
        key = keys[at]
        same = (key[1:] ^ key[:-1]) <= layout.positions
        key &= layout.positions
        if layout.is_exact(data.score):
            return
        shared = np.flatnonzero(np.append(same, False) | np.append(False, same))
        continues, score = np.append(False, same)[shared], data.score[key[shared].view(np.int64)]
        if ((score[1:] < score[:-1]) & continues[1:]).any():
            key[shared] = key[shared[np.lexsort((score, np.cumsum(~continues)))]]

    for_slices(pack, len(keys), CHUNK_ROWS, threads)
    sort_keys(keys, threads)
    cuts = [*np.unique(np.searchsorted(keys, keys[::CHUNK_ROWS] & ~layout.positions)), len(keys)]
    list(in_threads(settle, map(slice, cuts, cuts[1:]), threads))
    for values in data.arrays().values():
        _reorder(values, keys.view(np.int64), threads)


def _reorder(values: Array, order: Array, threads: int) -> None:
    old = values.copy()
    for_slices(lambda at: np.take(old, order[at], out=values[at], mode="wrap"), len(old), CHUNK_ROWS, threads)


def _sorted_on_disk(rows: Rows) -> Batch:
    """Sort runs that fit in memory. Then gather each range of values from all the runs, and sort that."""
    data, groups = rows.data, rows.size()
    # A range can be twice as long as a run, where one score has that many rows.
    fitting = rows.room / (2.5 * pl.thread_pool_size() * bytes_to_sort(data))
    size = max(int(min(fitting, math.sqrt(len(data) * _READ_ROWS))), CHUNK_ROWS)
    runs = list(slices(len(data), size))
    edges = _range_edges(data, runs)

    def sort_run(number: int) -> list[int]:
        run = data[runs[number]]
        sort_batch(run, groups)
        data.put(runs[number], run)
        columns = _order_of(run)
        return [0, *(_place(columns, values, after=number < own) for *values, own in edges), len(run)]

    cuts = np.array(list(in_threads(sort_run, range(len(runs)))))
    ordered, ends = rows.blank(), cuts.sum(axis=0).tolist()
    cuts += np.array([[run.start] for run in runs])

    def sort_range(number: int) -> None:
        if ends[number] == ends[number + 1]:
            return
        firsts, lasts = cuts[:, number], cuts[:, number + 1]
        length = ends[number + 1] - ends[number]
        gathered = data.with_arrays({n: np.empty(length, a.dtype) for n, a in data.arrays().items()})
        for first, last, end in zip(firsts, lasts, accumulate(lasts - firsts), strict=True):
            if first < last:
                gathered.put(slice(end - (last - first), end), data[first:last])
        sort_batch(gathered, groups)
        ordered.put(slice(ends[number], ends[number + 1]), gathered)

    list(in_threads(sort_range, range(len(ends) - 1)))
    return ordered


def _order_of(rows: Batch) -> list[Array]:
    """The columns by which `sort_batch` orders rows."""
    return [rows.group, rows.score, *[rows.positive] * _fits_one_word(rows)]


def _range_edges(data: Batch, runs: list[slice]) -> list[tuple[float, ...]]:
    """Rows that part all into as many ranges as there are runs. Each ends in its run, which splits a tie."""

    def sample(number: int) -> list[Array]:
        run = data[runs[number]]
        size = math.ceil(_SAMPLES * len(run) / (runs[0].stop - runs[0].start))
        picked = run[np.random.default_rng(number).integers(0, len(run), size)]
        return [*_order_of(picked), np.full(size, number)]

    columns = [np.concatenate(each) for each in zip(*in_threads(sample, range(len(runs))), strict=True)]
    picks = np.lexsort(columns[::-1])[_SAMPLES::_SAMPLES]
    return list(zip(*(column[picks] for column in columns), strict=True))


def _place(columns: list[Array], values: list[float], *, after: bool) -> int:
    """Where a row with these values belongs among sorted ones: before its equals, or `after` them."""
    low, high = 0, len(columns[0])
    for column, value in zip(columns, values, strict=True):
        low, high = bisect_left(column, value, low, high), bisect_right(column, value, low, high)
    return high if after else low
