"""Paths, URLs and frames become a table."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, DataError, first_line, listing, plural
from cutline.observer import Quiet, current_observer, observing
from cutline.sources.bundles import open_in_bundles
from cutline.sources.files.formats import NOT_READ, format_of
from cutline.sources.files.hive import key_type
from cutline.sources.files.lakes import Lake
from cutline.sources.files.listing import File, for_each, list_files
from cutline.sources.files.streams import (
    Bytes,
    Copy,
    Local,
    content,
    copied,
    downloaded,
    fetched,
    opened,
    reading,
    scannable,
    start_of,
    unpacked,
)
from cutline.sources.files.urls import StorageOptions, Url, is_url, parse_options, shown
from cutline.sources.parquet import open_parquet
from cutline.sources.parts import FramePart, Part, Table
from cutline.sources.schemas import as_in_pandas, fits_polars, to_polars
from cutline.sources.text.convert import Notation
from cutline.sources.text.delimited import in_utf8, open_csv
from cutline.sources.text.scanned import ScannedPart
from cutline.sources.text.workbooks import sheet_as_text
from cutline.sources.unstable import scan_batches


class ArrowStream(Protocol):
    """A pandas or pyarrow table, or anything else that exports Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Sequence[PathLike] | pl.DataFrame | pl.LazyFrame | ArrowStream


@dataclass(frozen=True)
class Opening:
    """What the user has said that bears on opening files."""

    notation: Notation = field(default_factory=Notation)
    storage_options: StorageOptions | None = field(default=None, repr=False)
    expected: Collection[str] = ("label", "score")  # Names that tell a header from a title. None is required.
    # Given one file with the hive keys of all, which are needed. None for all of them.
    needed: Callable[[Part], pl.Series | None] = lambda _: None


def open_table(source: Source | Table, opening: Opening | None = None) -> Table:
    """Find the files and their schemas. Reads no rows of a Parquet file, and the first of a CSV file."""
    if isinstance(source, Table):
        return source
    opening = opening or Opening()
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, Sequence):
        return Table("the frame", (replace(_open_frame(source), notation=opening.notation),))
    if not source or not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in source):
        raise ArgumentError("The source must be a path, a list of paths, or one frame.")
    items = list(dict.fromkeys(os.fspath(item) for item in source))
    name = listing(("standard input" if item == "-" else shown(item) for item in items), 3)
    # Paths come before URLs, since resampling draws rows by their position.
    found = list_files(
        sorted((i for i in items if i != "-"), key=is_url), parse_options(opening.storage_options)
    )
    parts = _open_files(*found.keyed(), opening)
    if "-" in items:
        piped = _open(copied(sys.stdin.buffer), "standard input", None, opening)
        parts.append(replace(piped, notation=opening.notation))
    return Table(name, _with_rows(parts, name), (found,))


def _open_frame(source: object) -> Part:
    if not isinstance(source, pl.LazyFrame) and not hasattr(source, "__arrow_c_stream__"):
        raise ArgumentError(f"Cannot read a {type(source).__name__}. Give paths, or a table.")
    try:
        if isinstance(source, pl.LazyFrame | pl.DataFrame):
            frame, rows = source.lazy(), getattr(source, "height", None)
        else:
            table = pa.table(source)  # Through Arrow, so that a pandas index is a column too.
            pandas, rows = (table.schema.metadata or {}).get(b"pandas"), len(table)
            frame = as_in_pandas(to_polars(table).lazy(), pandas, rows)
        return FramePart("the frame", frame.collect_schema(), rows, frame)
    except (pl.exceptions.PolarsError, pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise DataError(f"Cannot read the frame: {first_line(error)}.") from error


def _open_files(files: list[File], keys: pl.DataFrame, opening: Opening) -> list[Part]:
    """The files that are needed, with their hive keys."""
    dtypes = {key.name: key_type(key) for key in keys}
    open_file = partial(_open_file, opening=Opening(opening.notation, None, opening.expected))
    if keys.height > 1 and all(file.stamp for file in files):  # A pipe can be opened only once.
        with observing(Quiet()):
            needed = opening.needed(open_file(files[0]).with_keys(keys, dtypes))
        if needed is not None:
            kept = needed.arg_true().to_list() or [0]
            files, keys = [files[index] for index in kept], keys[kept]
    if any(isinstance(file.path, Url) for file in files):
        parts = for_each(open_file, files, remote=True)
    else:
        parts = open_in_bundles(files, open_file)
    sizes = [len(part.members) or 1 for part in parts]
    return [
        part.with_keys(keys.slice(end - size, size), dtypes)
        for part, size, end in zip(parts, sizes, accumulate(sizes), strict=True)
    ]


def _open_file(file: File, opening: Opening) -> Part:
    return replace(_open_source(file, opening), notation=opening.notation)


def _open_source(file: File, opening: Opening) -> Part:
    source = file.source
    if isinstance(source, Lake):
        frame = source.scan()
        return FramePart(file.name, frame.collect_schema(), None, frame)
    if isinstance(source, Path) and not source.is_file():  # A pipe can be read only once.
        with reading(file.name), source.open("rb") as pipe:
            return _open(copied(pipe), file.name, file.sheet, opening)
    try:
        return _open(source, file.name, file.sheet, opening)
    except DataError:
        # Polars reads only some formats at a URL, and needs a server that sends parts of files.
        if isinstance(source, Url) and source.is_web and (copy := downloaded(source)):
            return _open(copy, file.name, file.sheet, opening)
        raise


def _open(source: Bytes, name: str, sheet: str | None, opening: Opening) -> Part:
    """Read as much of a file as shows its columns."""
    notation = opening.notation
    with reading(name):
        source = source if isinstance(source, Url) else unpacked(source, name)
        format = format_of(source, name)
    if format in NOT_READ:
        raise DataError(
            f"{name} is in {format} format, which Cutline does not read. Save it as Parquet or CSV."
        )
    if format in ("Parquet", "Arrow IPC"):
        with reading(f"{name} as {format}"):
            return open_parquet(source, name) if format == "Parquet" else _open_ipc(source, name)
    with reading(name):
        if format == "xlsx":
            source = sheet_as_text(source, name, sheet, opening.expected)
            notation = replace(notation, encoding="utf-8")
        source, head = in_utf8(source, name, notation)
        if (format == "JSON Lines" and head.strip()) or re.match(r'\s*(\{\s*"|\[\s*\{)', head):
            with reading(f"{name} as JSON", _json_fault):
                return _open_json(source, name, is_array=head.lstrip().startswith("[")).sampled(notation)
        return open_csv(source, head, name, notation, opening.expected)


def _open_ipc(source: Bytes, name: str) -> Part:
    if not isinstance(source, Url):
        is_file = start_of(source).startswith(b"ARROW1")
        with suppress(*[pa.ArrowNotImplementedError] * is_file), opened(source) as stream:  # Polars' Int128.
            schema = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream).schema
            if not is_file or not fits_polars(schema):
                return ScannedPart.of(name, partial(_scan_ipc_with_pyarrow, source, schema, is_file))
    return ScannedPart.of(name, partial(_scan, pl.scan_ipc, source, glob=False, hive_partitioning=False))


def _scan_ipc_with_pyarrow(source: Local, schema: pa.Schema, is_file: bool) -> pl.LazyFrame:
    def read(_: object) -> list[pl.DataFrame]:
        with opened(source) as stream:
            return [to_polars((pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream).read_all())]

    return scan_batches(read, to_polars(schema.empty_table()).schema)


def _scan(scan: Any, source: Bytes, **options: Any) -> pl.LazyFrame:
    return scan(**scannable(source), **options)


def _open_json(source: Bytes, name: str, *, is_array: bool) -> ScannedPart:
    with content(fetched(source, 1)) as stream:
        skipped = 3 * stream.read(3).startswith(codecs.BOM_UTF8)
    # Polars' scan knows no byte-order mark, and takes a name with a bracket for a pattern.
    if is_array or skipped or re.search(r"[*?[]", str(source)):
        with content(fetched(source)) as stream:
            stream.read(skipped)
            array = pl.read_json(stream.read(), infer_schema_length=None) if is_array else None
            source = copied(stream) if array is None else Copy(array.write_ndjson)
    # By all rows, since a key or a decimal that first appears further down would be lost without a word.
    schema = _scan(pl.scan_ndjson, source, infer_schema_length=None).collect_schema()
    return ScannedPart.of(name, partial(_scan, pl.scan_ndjson, source, schema=schema))


def _json_fault(error: BaseException) -> str:
    if re.search(r"TapeError.*\('[NI-]'\)", str(error)):  # Python's json module writes them.
        return "NaN and Infinity are not JSON. Write null for a missing number"
    return first_line(error)


def _with_rows(parts: list[Part], name: str) -> tuple[Part, ...]:
    """Writers leave empty parts, whose columns are often missing or of no type."""
    blank = [part.name for part in parts if len(part.schema) == part.hive.width]
    kept = [part for part in parts if part.name not in blank or part.rows]
    if not kept:
        raise DataError(f"{name} is empty: it has no header and no rows.")
    if len(kept) < len(parts):
        current_observer().note(f"Skipped {plural(len(blank), 'empty file')}: {listing(blank, 3)}.")
    return tuple(part for part in kept if part.rows != 0) or (kept[0],)
