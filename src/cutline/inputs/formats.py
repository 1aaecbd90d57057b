"""One file becomes a part, in the format that its first bytes show."""

import codecs
import csv
import lzma
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from cutline.errors import DataError, first_line
from cutline.inputs.parquet import open_parquet
from cutline.inputs.parts import Part
from cutline.inputs.streams import Bytes, Copy, content, copied, opened, scannable, start_of, unpacked
from cutline.inputs.text.convert import Notation
from cutline.inputs.text.delimited import in_utf8, open_text
from cutline.inputs.text.scanned import ScannedPart
from cutline.inputs.text.workbooks import sheet_as_text

PARQUET = (".parquet", ".parq", ".pq")
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
JSON = (".jsonl", ".ndjson")
_FAILURES = (
    *(pl.exceptions.PolarsError, pa.ArrowException, OSError, EOFError, UnicodeError),
    *(lzma.LZMAError, zipfile.BadZipFile, csv.Error),
)


def open_file(
    source: Bytes, name: str, sheet: str | None, notation: Notation, expected: Collection[str]
) -> Part:
    """Read as much of a file as shows its columns. `expected` names help to find a header."""
    suffix, format = Path(name).suffix.lower(), ""
    try:
        source = unpacked(source, name)
        start = start_of(source)
        if start.startswith(b"PAR1") or suffix in PARQUET:
            format = " as Parquet"
            return (
                open_parquet(source, name) if isinstance(source, Path) else _scanned(name, _parquet, source)
            )
        if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")) or suffix in ARROW:
            format = " as Arrow IPC"
            return _scanned(name, _ipc if start.startswith(b"ARROW1") else _ipc_stream, source)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            source, notation = (
                sheet_as_text(source, name, sheet, expected),
                replace(notation, encoding="utf-8"),
            )
        source, head = in_utf8(source, name, notation)
        if (suffix in JSON and head.strip()) or re.match(r'\s*(\{\s*"|\[\s*\{)', head):
            format = " as JSON"
            return _json(source, name, notation, is_array=head.lstrip().startswith("["))
        return open_text(source, head, name, notation, expected)
    except _FAILURES as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        if re.search(r"TapeError.*\('[NI-]'\)", cause):  # Python's json module writes them.
            cause = "NaN and Infinity are not JSON. Write null for a missing number"
        raise DataError(f"Cannot read {name}{format}: {cause}.") from error


def _scanned(name: str, scan: Callable[[Bytes], pl.LazyFrame], source: Bytes) -> ScannedPart:
    return ScannedPart(name, scan(source).collect_schema(), None, partial(scan, source))


def _parquet(source: Bytes) -> pl.LazyFrame:
    return pl.scan_parquet(scannable(source))


def _ipc(source: Bytes) -> pl.LazyFrame:
    return pl.scan_ipc(scannable(source), glob=False, hive_partitioning=False)


def _ipc_stream(source: Bytes) -> pl.LazyFrame:
    with opened(source) as stream:
        schema = pl.DataFrame(pa.ipc.open_stream(stream).schema.empty_table()).schema
    return pl.defer(lambda: pl.read_ipc_stream(scannable(source)), schema=schema)


def _json_lines(source: Bytes, **options: Any) -> pl.LazyFrame:
    return pl.scan_ndjson(scannable(source), **options)


def _json(source: Bytes, name: str, notation: Notation, *, is_array: bool) -> Part:
    with content(source) as stream:
        if is_array:
            source = Copy(pl.read_json(stream.read(), infer_schema_length=None).write_ndjson)
        elif stream.peek(3).startswith(codecs.BOM_UTF8) or re.search(r"[*?[]", str(source)):
            # This scan knows no byte-order mark, and takes any such name for a pattern.
            stream.read(3 * stream.peek(3).startswith(codecs.BOM_UTF8))
            source = copied(stream)
    # By all rows, since a key or a decimal that first appears further down would be lost without a word.
    schema = _json_lines(source, infer_schema_length=None).collect_schema()
    return _scanned(name, partial(_json_lines, schema=schema), source).sampled(notation)
