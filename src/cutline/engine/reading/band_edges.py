"""The edges of bands at quantiles. They are exact, and are found in passes that hold few values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cutline.engine.parallel import Result, in_threads
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, banded
from cutline.metrics.record import Array
from cutline.observer import Quiet
from cutline.policies.grids import as_printed, ordered_bits
from cutline.sources.parts import Chunk, Part, Request, Role

_HELD = 1 << 21  # Values, at 8 bytes each.
_TABLE_BITS = 19  # A pass counts the values in up to 2^19 cells.
_SIGN, _LAST = np.uint64(1 << 63), np.uint64(2**64 - 1)


def with_edges(key: Key, binding: BoundPredictions) -> Key:
    """The key, ready to read."""
    if key.quantiles is None or key.role is None:
        return key
    return banded(key.role, _quantile_edges(_Column(binding, key.role), key.quantiles))


@dataclass
class _Column:
    """The values in the rows that count, as UInt64 in the same order."""

    binding: BoundPredictions
    role: Role
    dtypes: set[np.dtype[np.floating]] = field(default_factory=set)  # Those that a pass has met.

    def map(self, work: Callable[[Array], Result]) -> Iterator[Result]:
        def process(item: tuple[Part, Chunk]) -> list[Result]:
            with item[0].reading():
                columns = {name: pl.Series(values) for name, values in item[1].load().items()}
            if not columns:
                return []
            value = columns["value"]
            numbers = (value if value.dtype.is_float() else value.cast(pl.Float64)).to_numpy()
            self.dtypes.add(numbers.dtype)
            counts = ~np.isnan(numbers)
            if "weight" in columns:
                counts &= columns["weight"].cast(pl.Float64).to_numpy() > 0
            return [work(ordered_bits(numbers[counts].astype(np.float64, copy=False)))]

        weight = {"weight": self.binding.weight} if self.binding.weight else {}
        request = Request({"value": self.role} | weight, self.binding.where, Quiet())
        return (result for found in in_threads(process, self._chunks(request)) for result in found)

    def _chunks(self, request: Request) -> Iterator[tuple[Part, Chunk]]:
        for part in self.binding.table.parts_for(request):
            with part.reading():
                yield from ((part, chunk) for chunk in part.chunks(request))

    def numbers(self, bits: Array) -> Array:
        """The values that these stand for, in the widest of the column's types."""
        return (
            np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float64).astype(np.result_type(*self.dtypes))
        )


def _quantile_edges(column: _Column, count: int) -> tuple[float, ...]:
    """Values that split the rows into equal shares, as nearly as ties allow. No band is empty."""
    shift = 64 - _TABLE_BITS
    sizes, lowest, held = np.zeros(1 << _TABLE_BITS, np.int64), np.empty(0, np.uint64), list[Array]()
    total = 0
    for bits, own in column.map(lambda bits: (bits, _lowest_two(bits))):
        np.add.at(sizes, (bits >> np.uint64(shift)).view(np.int64), 1)
        total, lowest = total + len(bits), _lowest_two(np.append(lowest, own))
        held = [*held, bits] if total <= _HELD else []
    if len(lowest) < 2:
        return ()
    ranks = (np.arange(1, count) * total + count - 1) // count % total
    picked = np.sort(np.concatenate(held))[ranks] if held else _selected(column, ranks, sizes)
    # An edge on the lowest value would part nothing. The next value up sets that large tie apart.
    edges = column.numbers(np.unique(np.maximum(picked, lowest[1])))
    return tuple(as_printed(edges[np.isfinite(edges)]).tolist())


def _lowest_two(bits: Array) -> Array:
    """The two least distinct values, or as many as there are. The last UInt64 stands for no number."""
    first = bits.min(initial=_LAST)
    found = np.array([first, bits.min(initial=_LAST, where=bits > first)])
    return found[found < _LAST]


def _selected(column: _Column, ranks: Array, sizes: Array) -> Array:
    """The values at these ranks, by radix selection. `sizes` counts the values by their top bits.

    Each pass looks only into the cells that hold the ranks. It keeps their values if they are few, and
    otherwise counts them by their next bits.
    """
    prefixes, width, shift = np.zeros(1, np.uint64), _TABLE_BITS, 64 - _TABLE_BITS
    is_near = np.zeros(len(sizes), bool)
    while True:
        ends = np.cumsum(sizes)
        cells, cell_of = np.unique(np.searchsorted(ends, ranks, side="right"), return_inverse=True)
        prefixes = prefixes[cells >> width] << np.uint64(width) | (cells % (1 << width)).astype(np.uint64)
        if not shift:
            return prefixes[cell_of]
        ranks = ranks - (ends[cells] - np.cumsum(sizes[cells]))[cell_of]
        is_near[prefixes >> np.uint64(64 - _TABLE_BITS - shift)] = True

        def inside(bits: Array, prefixes: Array = prefixes, shift: int = shift) -> tuple[Array, Array]:
            near = bits[is_near[(bits >> np.uint64(64 - _TABLE_BITS)).view(np.int64)]]
            place = np.searchsorted(prefixes, own := near >> np.uint64(shift))
            found = prefixes.take(place, mode="clip") == own
            return near[found], place[found]

        if sizes[cells].sum() <= _HELD:
            return np.sort(np.concatenate([bits for bits, _ in column.map(inside)]))[ranks]
        width = min(shift, _TABLE_BITS - (len(cells) - 1).bit_length())
        shift, sizes = shift - width, np.zeros(len(cells) << width, np.int64)
        for bits, place in column.map(inside):
            np.add.at(sizes, place << width | (bits >> np.uint64(shift)).view(np.int64) % (1 << width), 1)
