"""The edges of bands at quantiles. They are exact, and are found in passes that hold few values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from cutline.engine.parallel import Result, in_threads
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, banded
from cutline.metrics.record import Array
from cutline.observer import Quiet
from cutline.policies.grids import as_printed, ordered_bits
from cutline.sources.parts import Chunk, Part, Request, Table
from cutline.sources.roles import Role

_HELD = 1 << 21  # Values, at 8 bytes each.
_TABLE_BITS = 19  # A pass counts the values in up to 2^19 cells.
_TOP_SHIFT = 64 - _TABLE_BITS
_SIGN = np.uint64(1 << 63)
_NO_NUMBER = np.uint64(2**64 - 1)


def with_edges(key: Key, predictions: BoundPredictions) -> Key:
    """The key, ready to read."""
    if key.quantiles is None or key.role is None:
        return key
    roles: dict[str, Role] = {"value": key.role}
    if predictions.weight is not None:
        roles["weight"] = predictions.weight
    column = _Column(predictions.table, Request(roles, predictions.where, Quiet()))
    return banded(key.role, _quantile_edges(column, key.quantiles))


@dataclass
class _Column:
    """The values in the rows that count, as UInt64 in the same order."""

    table: Table
    request: Request
    dtypes: set[np.dtype[np.floating]] = field(default_factory=set)  # Those that a pass has met.

    def map(self, work: Callable[[Array], Result]) -> Iterator[Result]:
        """One pass, which does the work on each chunk's values."""

        def process(part_and_chunk: tuple[Part, Chunk]) -> list[Result]:
            part, chunk = part_and_chunk
            with part.reading():
                columns = {name: pl.Series(values) for name, values in chunk.load().items()}
            return [work(self._bits(columns))] if columns else []

        return chain.from_iterable(in_threads(process, self._chunks()))

    def _chunks(self) -> Iterator[tuple[Part, Chunk]]:
        for part in self.table.parts_for(self.request):
            with part.reading():
                for chunk in part.chunks(self.request):
                    yield part, chunk

    def _bits(self, columns: dict[str, pl.Series]) -> Array:
        values = columns["value"]
        numbers = (values if values.dtype.is_float() else values.cast(pl.Float64)).to_numpy()
        self.dtypes.add(numbers.dtype)
        is_counted = ~np.isnan(numbers)
        if "weight" in columns:
            is_counted &= columns["weight"].cast(pl.Float64).to_numpy() > 0
        return ordered_bits(numbers[is_counted].astype(np.float64, copy=False))

    def numbers(self, bits: Array) -> Array:
        """The values that these stand for, in the widest of the column's types."""
        values = np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float64)
        return values.astype(np.result_type(*self.dtypes))


def _quantile_edges(column: _Column, bands: int) -> tuple[float, ...]:
    """Values that split the rows into equal shares, as nearly as ties allow. No band is empty."""
    sizes = np.zeros(1 << _TABLE_BITS, np.int64)
    lowest = np.empty(0, np.uint64)
    chunks: list[Array] = []  # All the values, while they are few.
    total = 0
    for bits, lowest_of_chunk in column.map(lambda bits: (bits, _lowest_two(bits))):
        np.add.at(sizes, _top_bits(bits), 1)
        lowest = _lowest_two(np.append(lowest, lowest_of_chunk))
        total += len(bits)
        chunks.append(bits)
        if total > _HELD:
            chunks.clear()
    if len(lowest) < 2:
        return ()
    ranks = (np.arange(1, bands) * total + bands - 1) // bands % total
    quantiles = np.sort(np.concatenate(chunks))[ranks] if chunks else _select(column, ranks, sizes)
    # An edge on the lowest value would part nothing. The next value up sets that large tie apart.
    edges = column.numbers(np.unique(np.maximum(quantiles, lowest[1])))
    return tuple(as_printed(edges[np.isfinite(edges)]).tolist())


def _top_bits(bits: Array) -> Array:
    return (bits >> np.uint64(_TOP_SHIFT)).view(np.int64)


def _lowest_two(bits: Array) -> Array:
    """The two least distinct values, or as many as there are."""
    first = bits.min(initial=_NO_NUMBER)
    second = bits.min(initial=_NO_NUMBER, where=bits > first)
    lowest = np.array([first, second])
    return lowest[lowest < _NO_NUMBER]


def _select(column: _Column, ranks: Array, sizes: Array) -> Array:
    """The values at these ranks, by radix selection. `sizes` counts the values by their top bits.

    Each pass looks only into the cells that hold the ranks. It keeps their values if they are few, and
    otherwise counts them by their next bits.
    """
    prefixes = np.zeros(1, np.uint64)  # The leading bits of each cell that holds a rank.
    width = _TABLE_BITS  # How many bits the last pass counted by.
    shift = _TOP_SHIFT  # How many bits come after those.
    is_near = np.zeros(len(sizes), bool)  # By the top bits: a quick first filter.
    while True:
        ends = np.cumsum(sizes)
        cells, cell_of_rank = np.unique(np.searchsorted(ends, ranks, side="right"), return_inverse=True)
        prefixes = prefixes[cells >> width] << np.uint64(width) | (cells % (1 << width)).astype(np.uint64)
        if not shift:
            return prefixes[cell_of_rank]
        # From here on, ranks count only the values in those cells.
        ranks = ranks - (ends[cells] - np.cumsum(sizes[cells]))[cell_of_rank]
        is_near[prefixes >> np.uint64(_TOP_SHIFT - shift)] = True
        chunks = column.map(partial(_with_prefixes, prefixes, shift, is_near))
        if sizes[cells].sum() <= _HELD:
            return np.sort(np.concatenate([bits for bits, _ in chunks]))[ranks]
        width = min(shift, _TABLE_BITS - (len(cells) - 1).bit_length())
        shift -= width
        sizes = np.zeros(len(cells) << width, np.int64)
        for bits, cell in chunks:
            np.add.at(sizes, cell << width | (bits >> np.uint64(shift)).view(np.int64) % (1 << width), 1)


def _with_prefixes(prefixes: Array, shift: int, is_near: Array, bits: Array) -> tuple[Array, Array]:
    """The values that start with one of the prefixes, and the place of that prefix."""
    near = bits[is_near[_top_bits(bits)]]
    leading = near >> np.uint64(shift)
    place = np.searchsorted(prefixes, leading)
    matches = prefixes.take(place, mode="clip") == leading
    return near[matches], place[matches]
