"""Tables for programs: CSV, JSON and Parquet, with every digit."""

import io
import json
from typing import BinaryIO

import polars as pl

from cutline.sources.results import guarded

_SLICE = 100_000


def write_csv(table: pl.DataFrame, file: BinaryIO) -> None:
    """Users' text, in the header too, is guarded against being run as a formula."""
    table = _writable(table)
    header = pl.Series("name", table.columns).to_frame().select(guarded(pl.col("name"))).to_series()
    cells = []
    for index, (name, dtype) in enumerate(zip(header, table.dtypes, strict=True)):
        cell = _as_json(pl.nth(index), dtype) if dtype.is_nested() else pl.nth(index)
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum)
        cells.append((guarded(cell.cast(pl.String)) if is_text else cell).alias(name))
    for first in range(0, max(table.height, 1), _SLICE):
        file.write(table.slice(first, _SLICE).select(cells).write_csv(include_header=not first).encode())


def write_json(table: pl.DataFrame, file: BinaryIO) -> None:
    """An array of objects, one to a line."""
    table = _writable(table)
    members = [
        json.dumps(name, ensure_ascii=False) + pl.lit(": ") + _as_json(pl.nth(index), dtype)
        for index, (name, dtype) in enumerate(table.schema.items())
    ]
    line = "{" + pl.concat_str(members, separator=", ") + "}"
    file.write(b"[")
    for order, rows in enumerate(table.iter_slices(_SLICE)):
        file.write((",\n" if order else "\n").encode() + rows.select(line.str.join(",\n")).item().encode())
    file.write(b"\n]\n")


def write_parquet(table: pl.DataFrame, file: BinaryIO) -> None:
    """Through memory, because Polars would turn a full disk's error into one of its own."""
    table.write_parquet(buffer := io.BytesIO())
    file.write(buffer.getbuffer())


def _writable(table: pl.DataFrame) -> pl.DataFrame:
    """Bytes as hexadecimal, and durations in ISO 8601."""
    return table.with_columns(pl.selectors.binary().bin.encode("hex"), pl.selectors.duration().dt.to_string())


def _as_json(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """JSON has no infinities, so they are text. Polars would write null, which means undefined."""
    text = pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    if not dtype.is_float():
        return text
    return pl.when(value.is_infinite()).then('"' + value.cast(pl.String) + '"').otherwise(text)
