"""Sorting rows by group and score. Sorting plain integers is many times faster than sorting rows."""

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.curves.rows import Rows, arrays_of, fits_one_word
from cutline.engine.parallel import for_slices, in_threads
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS
from cutline.thresholds.grids import ordered_bits


def sort_rows(rows: Rows) -> None:
    """Put the rows in order of group, then rising score, in place."""
    if not rows.in_order:
        (_sort_packed if fits_one_word(rows.data) else _sort_indexed)(rows.data, rows.size())
        rows.in_order = True


def _sort_packed(data: Batch, groups: int) -> None:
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

    for_slices(pack, len(keys), CHUNK_ROWS)
    _sort(keys)
    for_slices(unpack, len(keys), CHUNK_ROWS)


def _sort_indexed(data: Batch, groups: int) -> None:
    """The key holds the group, as much of the score as fits, and the row's position."""
    row_bits, group_bits = (np.uint64(max(size - 1, 1).bit_length()) for size in (len(data), groups))
    keys = np.empty(len(data), np.uint64)
    positions = (np.uint64(1) << row_bits) - np.uint64(1)

    def pack(at: slice) -> None:
        key = ordered_bits(data.score[at].astype(np.float64, copy=False))
        key >>= group_bits
        key &= ~positions
        key |= data.group[at].astype(np.uint64) << (np.uint64(64) - group_bits)
        keys[at] = key | np.arange(at.start, at.stop, dtype=np.uint64)

    def settle(at: slice) -> None:
        """Scores that agree in the bits that fitted are ordered by their full values."""
        key = keys[at]
        run = np.cumsum(np.diff(key >> row_bits, prepend=np.uint64(0)) != 0)
        key &= positions
        same = run[1:] == run[:-1]
        shared = np.flatnonzero(np.append(same, False) | np.append(False, same))
        run, score = run[shared], data.score[key[shared].view(np.int64)]
        if ((score[1:] < score[:-1]) & (run[1:] == run[:-1])).any():
            key[shared] = key[shared[np.lexsort((score, run))]]

    for_slices(pack, len(keys), CHUNK_ROWS)
    _sort(keys)
    cuts = [*np.unique(np.searchsorted(keys, keys[::CHUNK_ROWS] & ~positions)), len(keys)]
    list(in_threads(settle, map(slice, cuts, cuts[1:])))
    for values in arrays_of(data).values():
        _reorder(values, keys.view(np.int64))


def _reorder(values: Array, order: Array) -> None:
    old = values.copy()
    for_slices(lambda at: np.take(old, order[at], out=values[at], mode="wrap"), len(values), CHUNK_ROWS)


def _sort(keys: Array) -> None:
    """Split around medians until each thread has a piece, then sort the pieces."""

    def halves(piece: Array) -> list[Array]:
        piece.partition(len(piece) // 2)
        return [piece[: len(piece) // 2], piece[len(piece) // 2 :]]

    pieces = [keys]
    while len(pieces) < pl.thread_pool_size() and len(pieces[0]) > CHUNK_ROWS:
        pieces = [half for pair in in_threads(halves, pieces) for half in pair]
    list(in_threads(lambda piece: piece.sort(), pieces))
