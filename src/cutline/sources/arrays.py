"""The columns of a chunk. They are Arrow arrays, and a column with few values is a dictionary array."""

from collections.abc import Callable

import polars as pl
import pyarrow as pa

from cutline.metrics.record import Array

_PROBED = 1 << 12


def coded(codes: pl.Series | Array, values: pl.Series) -> pa.Array:
    """The column `values[codes]`. Values may repeat or go unused."""
    plain = values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum, pl.Null) else values
    return pa.DictionaryArray.from_arrays(pl.Series(codes).to_arrow(), plain.to_arrow(), safe=False)


def decoded(array: pa.Array) -> pl.Series:
    """A value for each row."""
    if pa.types.is_dictionary(array.type):
        return pl.Series(array.dictionary).gather(pl.Series(array.indices))
    return pl.Series(array)


def filtered(array: pa.Array, kept: pl.Series) -> pa.Array:
    """Some of the rows. Polars picks them up to five times as fast as pyarrow."""
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(filtered(array.indices, kept), array.dictionary, safe=False)
    return pl.Series(array).filter(kept).to_arrow()


def mapped(array: pa.Array, function: Callable[[pl.Series], pl.Series]) -> pa.Array:
    """A function of each row's value. Of a dictionary array it sees only the values, null among them."""
    if not pa.types.is_dictionary(array.type):
        return function(pl.Series(array)).to_arrow()
    codes, values = pl.Series(array.indices), pl.Series(array.dictionary)
    if codes.has_nulls():
        codes, values = codes.cast(pl.Int32).fill_null(len(values)), values.extend_constant(None, 1)
    return coded(codes, function(values))


def is_mostly_distinct(values: pl.Series | pa.Array) -> bool:
    """Whether the first rows repeat so seldom that a dictionary would cost more than it saves."""
    return len(values) >= _PROBED and pl.Series(values[:_PROBED]).n_unique() > 0.95 * _PROBED
