"""Columns that Polars or the counting cannot take as they were written, in names and types that they can."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import count

import polars as pl
import pyarrow as pa

from cutline.expressions import column

_ODD_OFFSET = r"[+-]\d\d:(?!00)\d\d"
_NOT_IN_POLARS = re.compile(rf"tz={_ODD_OFFSET}|decimal256|month_day_nano_interval")
# Polars knows offsets of whole hours only. These zones have kept theirs for decades.
_ZONES = {
    **{"+04:30": "Asia/Kabul", "+05:30": "Asia/Kolkata", "+05:45": "Asia/Kathmandu"},
    **{"+06:30": "Asia/Yangon", "+09:30": "Australia/Darwin"},
}
_PERIODS = {"Y-DEC": "y", "A-DEC": "y", "Q-DEC": "q", "M": "mo", "W-SUN": "w", "D": "d"}


def unique_names(names: Sequence[str]) -> list[str]:
    """Repeats become `score#1` and `score#2`, so that neither is just taken."""
    numbers = {name: count(1) for name, times in Counter(names).items() if times > 1}
    return [f"{name}#{next(numbers[name])}" if name in numbers else name for name in names]


def fits_polars(schema: pa.Schema) -> bool:
    """Whether Polars can take these columns as they are. For some that it cannot, it panics."""
    return len(set(schema.names)) == len(schema) and not _NOT_IN_POLARS.search(
        " ".join(map(str, schema.types))
    )


def to_polars(table: pa.Table) -> pl.DataFrame:
    """An Arrow table as a frame. A column that Polars has no type for is left out."""
    if fits_polars(table.schema):
        return pl.DataFrame(table)
    columns = []
    for name, values in zip(unique_names(table.column_names), table.columns, strict=True):
        if not _NOT_IN_POLARS.search(str(dtype := values.type)):
            columns.append(pl.Series(name, values))
        elif pa.types.is_timestamp(dtype):
            utc = pl.Series(name, values.cast(pa.timestamp(dtype.unit, "UTC")))
            columns.append(pl.select(_in_zone(pl.lit(utc), dtype.tz)).to_series())
        elif pa.types.is_decimal(dtype):  # Through text, which gives the nearest double. Ids stay text.
            columns.append(pl.Series(name, values.cast(pa.string())).cast(pl.Float64 if dtype.scale else str))
    return pl.DataFrame(columns)


def as_in_pandas(frame: pl.LazyFrame, metadata: str | bytes | None, rows: int) -> pl.LazyFrame:
    """The frame with what pandas wrote only in its metadata: a named `RangeIndex`, and time zones."""
    # Other writers imitate this metadata loosely, and some zones have no name, such as `tzlocal()`.
    with suppress(ValueError, KeyError, TypeError, pl.exceptions.ComputeError):
        pandas = json.loads(metadata or "{}")
        for index in pandas["index_columns"]:
            if isinstance(index, dict) and isinstance(name := index["name"], str):
                ids = range(index["start"], index["stop"], index["step"])
                # Each file of a partitioned table carries the range of the whole.
                if rows == len(ids) and name.casefold() not in map(str.casefold, frame.collect_schema()):
                    numbers = column(name).cast(pl.Int64) * ids.step + ids.start
                    frame = frame.with_row_index(name).with_columns(numbers)
        for found in pandas["columns"]:
            zone, name = (found.get("metadata") or {}).get("timezone"), found["name"]
            if zone and getattr(frame.collect_schema().get(name), "time_zone", None) == "UTC":
                (local := frame.with_columns(_in_zone(column(name), zone))).collect_schema()
                frame = local
    return frame


def _in_zone(utc: pl.Expr, zone: str) -> pl.Expr:
    """Times in this zone, or as its clocks show them if Polars has no name for it."""
    zone = _ZONES.get(zone, zone.removeprefix("dateutil/").rpartition("zoneinfo/")[2])
    if re.fullmatch(_ODD_OFFSET, zone):
        return utc.dt.replace_time_zone(None) + datetime.strptime(zone, "%z").utcoffset()
    return utc.dt.convert_time_zone(zone)


def from_extension(stored: pl.Expr, dtype: pl.BaseExtension) -> pl.Expr:
    """Plain values: a pandas `Period` as its first day, an `Interval` as `(0, 5]`, the rest as stored."""
    values, name = stored.ext.storage(), dtype.ext_name()
    details = json.loads(dtype.ext_metadata() or "{}") if name.startswith("pandas.") else {}
    if unit := _PERIODS.get(details.get("freq", "")):
        first = date(1969, 12, 22) if unit == "w" else date(1970, 1, 1)
        return pl.lit(first).dt.offset_by(values.cast(pl.String) + unit)
    if closed := details.get("closed"):
        opening, closing = "(["[closed in ("left", "both")], ")]"[closed in ("right", "both")]
        return pl.format(opening + "{}, {}" + closing, values.struct["left"], values.struct["right"])
    return values != 0 if name == "arrow.bool8" else values
