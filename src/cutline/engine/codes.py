"""Column values as small integers, so that grouping is arithmetic."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.metrics.record import Array
from cutline.sources.arrays import is_mostly_distinct


class Coded(NamedTuple):
    """A column as `values[codes]`. Null is a value like any other, and some values may be unused."""

    codes: Array
    values: pa.Array


_BOOLEANS = pl.Series([False, True]).to_arrow()


def to_numpy(array: pa.Array) -> Array:
    """Numbers, with nulls as NaN. pyarrow's own method would import pandas."""
    if array.null_count or pa.types.is_boolean(array.type):
        return pl.Series(array).to_numpy()
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    size = array.type.byte_width
    return np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), array.offset * size)


def encode(array: pa.Array) -> Coded:
    """Code a column that has at least one row."""
    if not array.null_count and pa.types.is_boolean(array.type):
        return Coded(to_numpy(array).view(np.uint8), _BOOLEANS)
    if not array.null_count and pa.types.is_integer(array.type):
        numbers = to_numpy(array)
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < 128:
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
    """As `encode`, but equal values may have different codes."""
    if not pa.types.is_dictionary(array.type) and is_mostly_distinct(array):
        return Coded(np.arange(len(array), dtype=np.int32), array)
    return encode(array)


def scramble(numbers: Array) -> Array:
    """The SplitMix64 finaliser: integers to well-spread UInt64 values, the same on every machine."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))
