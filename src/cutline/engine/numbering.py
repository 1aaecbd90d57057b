"""Values as small integers, so that grouping is arithmetic.

`encode` numbers the values of one chunk. A `Numbering` keeps its numbers from chunk to chunk.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.metrics.record import Array
from cutline.sources.arrays import is_mostly_distinct

_BOOLEANS = pl.Series([False, True]).to_arrow()
_NARROW_RANGE = 128  # Integers within such a range serve as their own codes, which fit even Int8.
_FREE = -1  # In a slot of the hash table.
_CACHED_VALUES = 1 << 15
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # As a fraction of 2^64. Multiplying by it spreads the bits.


class Coded(NamedTuple):
    """A column as `values[codes]`. Null is a value like any other, and some values may be unused."""

    codes: Array
    values: pa.Array


def to_numpy(array: pa.Array) -> Array:
    """Numbers, with nulls as NaN. pyarrow's own method would import pandas."""
    if array.null_count or pa.types.is_boolean(array.type):
        return pl.Series(array).to_numpy()
    if pa.types.is_floating(array.type):
        kind = "f"
    elif pa.types.is_signed_integer(array.type):
        kind = "i"
    else:
        kind = "u"
    size = array.type.byte_width
    return np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), array.offset * size)


def encode(array: pa.Array) -> Coded:
    """Code a column that has at least one row."""
    if not array.null_count and pa.types.is_boolean(array.type):
        return Coded(to_numpy(array).view(np.uint8), _BOOLEANS)
    if not array.null_count and pa.types.is_integer(array.type):
        numbers = to_numpy(array)
        low = int(numbers.min())
        high = int(numbers.max())
        if high - low < _NARROW_RANGE:
            values = pa.py_buffer(np.array(range(low, high + 1), numbers.dtype))
            codes = numbers - low if low else numbers
            return Coded(codes, pa.Array.from_buffers(array.type, high - low + 1, [None, values]))
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    if not array.null_count:
        return Coded(to_numpy(array.indices), array.dictionary)
    filled = pl.Series(array.indices).cast(pl.Int32).fill_null(len(array.dictionary))
    return Coded(filled.to_numpy(), pl.Series(array.dictionary).extend_constant(None, 1).to_arrow())


def encode_key(array: pa.Array) -> Coded:
    """As `encode`, but equal values may get different codes, which saves hashing a column of ids."""
    if not pa.types.is_dictionary(array.type) and is_mostly_distinct(array):
        return Coded(np.arange(len(array), dtype=np.int32), array)
    return encode(array)


def scramble(numbers: Array, start: int = 0) -> Array:
    """The SplitMix64 finaliser: integers to well-spread UInt64 values, the same on every machine.

    Another `start` gives other values.
    """
    mixed = np.empty(len(numbers), np.uint64)
    offset = np.uint64((int(_GOLDEN_RATIO) + start) % 2**64)
    # In place and in pieces that stay in the cache, which is three times as fast.
    for first in range(0, len(mixed), _CACHED_VALUES):
        piece = mixed[first : first + _CACHED_VALUES]
        piece[:] = numbers[first : first + _CACHED_VALUES]
        piece += offset
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            piece ^= piece >> np.uint64(shift)
            piece *= np.uint64(factor)
        piece ^= piece >> np.uint64(31)
    return mixed


class Numbering:
    """Gives distinct rows the numbers 0, 1, 2, … as they come. Threads may share it.

    It is a hash table with linear probing, since Polars and pyarrow keep none between calls. A row's number
    is in the slot that its hash names, or in the first later slot that was free. Rows are compared by their
    values, so two rows with the same hash stay apart.
    """

    def __init__(self, columns: Sequence[pl.Series]) -> None:
        """The columns are empty, and give the types."""
        self.columns = list(columns)  # The rows so far, in the order of their numbers.
        self._hashes = np.zeros(1, np.uint64)  # One for each of those rows, and a last for `_FREE` to index.
        self._slots = np.full(1 << 10, _FREE, np.int32)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.columns[0])

    def of(self, columns: Sequence[pl.Series]) -> Array:
        """The number of each row, as Int32."""
        hashes = _hashes(columns)
        numbers = self._find(columns, hashes)
        unknown = np.flatnonzero(numbers == _FREE)
        if len(unknown):
            numbers[unknown] = self._find_or_add(_take(columns, unknown), hashes[unknown])
        return numbers

    def _find_or_add(self, columns: Sequence[pl.Series], hashes: Array) -> Array:
        with self._lock:
            numbers = self._find(columns, hashes)  # Another thread may have added some.
            # Each round adds one row for each hash, so only rows that share a hash need a second.
            while len(new := np.flatnonzero(numbers == _FREE)):
                firsts = new[pl.Series(hashes[new]).arg_unique().to_numpy()]
                self._add(_take(columns, firsts), hashes[firsts])
                numbers[new] = self._find(_take(columns, new), hashes[new])
        return numbers

    def _find(self, columns: Sequence[pl.Series], hashes: Array) -> Array:
        """The number of each row, or `_FREE`. It needs no lock."""
        # The slots are read first, since a thread that adds rows fills them last.
        slots = self._slots
        places = _first_places(hashes, slots)
        numbers = self._probe(slots, places, hashes)
        rows = np.arange(len(places))
        candidates = numbers
        while (is_taken := candidates != _FREE).any():
            collided = np.flatnonzero(self._differ(columns, candidates) & is_taken)
            if not len(collided):
                break
            rows = rows[collided]
            places = places[collided] + 1
            columns = _take(columns, collided)
            candidates = self._probe(slots, places, hashes[rows])
            numbers[rows] = candidates
        return numbers

    def _differ(self, columns: Sequence[pl.Series], numbers: Array) -> Array:
        """Whether each row's values differ from those of the known row with that number."""
        known_rows = pl.Series(np.maximum(numbers, 0).view(np.uint32))
        pairs = zip(self.columns, columns, strict=True)
        differences = [known[known_rows].ne_missing(values).to_numpy() for known, values in pairs]
        return np.asarray(np.logical_or.reduce(differences))

    def _probe(self, slots: Array, places: Array, hashes: Array) -> Array:
        """Move each place on to the first slot that is free or has its hash. Return what those slots hold."""
        numbers = slots.take(places, mode="wrap")
        rows = np.flatnonzero(self._has_other_hash(numbers, hashes))
        while len(rows):
            places[rows] += 1
            candidates = slots.take(places[rows], mode="wrap")
            numbers[rows] = candidates
            rows = rows[self._has_other_hash(candidates, hashes[rows])]
        return numbers

    def _has_other_hash(self, numbers: Array, hashes: Array) -> Array:
        return np.asarray((self._hashes.take(numbers, mode="wrap") != hashes) & (numbers != _FREE))

    def _add(self, columns: Sequence[pl.Series], hashes: Array) -> None:
        first = len(self)
        # Copied through Arrow, since gathered text would keep all the text of its chunk alive.
        copies = [pl.Series(values.to_arrow()) for values in columns]
        self.columns = [pl.concat(pair, rechunk=True) for pair in zip(self.columns, copies, strict=True)]
        self._hashes = np.concatenate([self._hashes[:-1], hashes, self._hashes[-1:]])

        slots = self._slots
        if 2 * len(self) > len(slots):  # Over half full, so all rows go into a larger table.
            slots = np.full(1 << (3 * len(self)).bit_length(), _FREE, np.int32)
            first = 0
        places = _first_places(self._hashes[first:-1], slots)
        numbers = np.arange(first, len(self), dtype=np.int32)
        while len(places):
            free = np.flatnonzero(slots[places] == _FREE)
            slots[places[free]] = numbers[free]  # Of several rows that want one slot, one gets it.
            unplaced = np.flatnonzero(slots[places] != numbers)
            places = (places[unplaced] + 1) % len(slots)
            numbers = numbers[unplaced]
        self._slots = slots


def _take(columns: Sequence[pl.Series], rows: Array) -> list[pl.Series]:
    return [values[rows] for values in columns]


def _hashes(columns: Sequence[pl.Series]) -> Array:
    mixed = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        mixed ^= (mixed >> np.uint64(32)) ^ values.hash().to_numpy()
        mixed *= _GOLDEN_RATIO
    return mixed


def _first_places(hashes: Array, slots: Array) -> Array:
    """The slot that each hash names: its top bits. The number of slots is a power of two."""
    return (hashes >> np.uint64(65 - len(slots).bit_length())).view(np.int64)
