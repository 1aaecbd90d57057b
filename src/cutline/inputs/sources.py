"""Paths, addresses and frames become a table."""

import os
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl
import pyarrow as pa

from cutline.errors import ArgumentError, DataError, first_line, listing, plural
from cutline.inputs.folders import absolute, find_files, is_marker
from cutline.inputs.formats import open_file
from cutline.inputs.hive import keys_in, with_keys
from cutline.inputs.parts import FramePart, Part, Table
from cutline.inputs.remote import StorageOptions, is_address, open_addresses, shown
from cutline.inputs.streams import Bytes, copied
from cutline.inputs.text.convert import Notation
from cutline.observer import current_observer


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


def open_table(source: Source | Table, opening: Opening | None = None) -> Table:
    """Find the files and their schemas. Reads no rows of a Parquet file, and the first of a CSV file."""
    if isinstance(source, Table):
        return source
    opening = opening or Opening()
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, Sequence):
        return Table("the frame", (replace(_frame_part(source), notation=opening.notation),))
    if not source or not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in source):
        raise ArgumentError("The source must be a path, a list of paths, or one frame.")
    items = list(dict.fromkeys(os.fspath(item) for item in source))
    parts = _local_parts([item for item in items if item != "-" and not is_address(item)], opening)
    files = tuple(part.name for part in parts)
    parts += open_addresses(list(filter(is_address, items)), opening.storage_options, opening.notation)
    if "-" in items:
        stdin = copied(sys.stdin.buffer)
        parts.append(open_file(stdin, "standard input", None, opening.notation, opening.expected))
    name = listing(("standard input" if item == "-" else shown(item) for item in items), 3)
    parts = [replace(part, notation=opening.notation) for part in parts]
    return Table(name, _with_rows(parts, name), files)


def _frame_part(source: object) -> Part:
    if not isinstance(source, pl.LazyFrame) and not hasattr(source, "__arrow_c_stream__"):
        raise ArgumentError(f"Cannot read a {type(source).__name__}. Give paths, or a table.")
    try:
        if isinstance(source, pl.LazyFrame):
            return FramePart("the frame", source.collect_schema(), None, source)
        # Through Arrow, so that a pandas index is a column too.
        frame = source if isinstance(source, pl.DataFrame) else pl.DataFrame(pa.table(source))
    except (pl.exceptions.PolarsError, pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise DataError(f"Cannot read the frame: {first_line(error)}.") from error
    return FramePart("the frame", frame.schema, frame.height, frame.lazy())


def _local_parts(items: list[str], opening: Opening) -> list[Part]:
    found: list[tuple[Path, str | None]] = []
    roots = []
    for item in items:
        path, sheet = _split_sheet(item)
        if len(items) == 1 or not is_marker(path):
            try:
                root, files = find_files(path)
            except OSError as error:
                raise DataError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
            roots.append(root)
            found += [(file, sheet) for file in files]
    if not found:
        return []
    top = Path(os.path.commonpath([absolute(root) for root in roots]))
    keys = [keys_in(absolute(path), top) for path, _ in found]
    # Of two ways to one file, the one with more keys is kept: `day=3/` and not the link `latest/`.
    chosen: dict[tuple[Path, str | None], int] = {}
    for index, (path, sheet) in enumerate(found):
        first = chosen.setdefault(identity := (path.resolve(), sheet), index)
        chosen[identity] = index if len(keys[index]) > len(keys[first]) else first
    parts = [_open(*found[index], opening) for index in chosen.values()]
    return with_keys(parts, [keys[index] for index in chosen.values()])


def _split_sheet(item: str) -> tuple[Path, str | None]:
    """`book.xlsx#March` names a sheet."""
    path, named = Path(item).expanduser(), re.fullmatch(r"(?i)(.*\.(?:xls[xmb]?|ods))#(.+)", item)
    return (Path(named[1]).expanduser(), named[2]) if named and not path.exists() else (path, None)


def _open(path: Path, sheet: str | None, opening: Opening) -> Part:
    source: Bytes = path.absolute()
    if path.exists() and not path.is_file():  # A pipe can be read only once.
        with path.open("rb") as pipe:
            source = copied(pipe)
    return open_file(source, str(path), sheet, opening.notation, opening.expected)


def _with_rows(parts: list[Part], name: str) -> tuple[Part, ...]:
    """Writers leave empty parts, whose columns are often missing or of no type."""
    blank = [part.name for part in parts if len(part.schema) == part.hive.width]
    kept = [part for part in parts if part.name not in blank or part.rows]
    if not kept:
        raise DataError(f"{name} is empty: it has no header and no rows.")
    if len(kept) < len(parts):
        current_observer().note(f"Skipped {plural(len(blank), 'empty file')}: {listing(blank, 3)}.")
    return tuple(part for part in kept if part.rows != 0) or (kept[0],)
