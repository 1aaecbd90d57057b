"""Hive keys. Given `data/year=2025/month=03/`, both `year` and `month` become columns."""

from collections.abc import Sequence
from urllib.parse import unquote

import polars as pl

from cutline.sources.text.dates import ISO, date_type, read_dates

NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.0|\.[0-9]*[1-9])?([eE]-[0-9]+)?$"  # Not `01`, nor the version `1.10`.


def keys_in(folder: Sequence[str], start: int) -> dict[str, str]:
    """The keys in a folder's names from `start` on, and in the `key=value` names just before those."""
    while start and "=" in folder[start - 1]:
        start -= 1
    pairs = [name.split("=", 1) for name in folder[start:] if "=" in name[1:]]
    return {unquote(key): unquote(value) for key, value in pairs}


def key_columns(keys: Sequence[dict[str, str]]) -> pl.DataFrame:
    """A column for each key, with a row for each file. It stays text unless a type keeps its spelling."""
    names = dict.fromkeys(name for found in keys for name in found)
    return pl.DataFrame([_narrowed(pl.Series(n, [found.get(n) for found in keys], pl.String)) for n in names])


def key_type(key: pl.Series) -> pl.DataType:
    """The type in which a key is compared: the text `0.5` and `1` as numbers, and timestamps as such."""
    if key.dtype != pl.String:
        return key.dtype
    if key.str.contains(_NUMBER).all():
        return pl.Float64()
    dtype = date_type(key)
    return dtype if dtype == pl.Datetime and key_as(key, dtype).count() == key.count() else key.dtype


def key_as(key: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A key that is text, in its `key_type`."""
    return read_dates(key, ISO, dtype) if dtype == pl.Datetime else key.cast(dtype)


def _narrowed(text: pl.Series) -> pl.Series:
    text = text.replace([NULL, ""], None)
    truths = text.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)
    numbers = [text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64)]
    for typed in (*numbers, text.str.to_date(ISO, strict=False), truths):
        if typed.cast(pl.String).equals(text):
            return typed
    return text
