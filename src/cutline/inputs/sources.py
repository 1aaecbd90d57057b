"""Paths and frames become a table."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias
from urllib.parse import unquote

import polars as pl

from cutline.errors import ArgumentError, listing
from cutline.inputs.parquet import open_parquet
from cutline.inputs.parts import FramePart, Part, Table
from cutline.inputs.text import open_text


class ArrowStream(Protocol):
    """A pandas or pyarrow table, or anything else that exports Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


PathLike: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = PathLike | Sequence[PathLike] | pl.DataFrame | pl.LazyFrame | ArrowStream


def open_table(source: Source) -> Table:
    """Find the files and their schemas. Reads no rows of a Parquet file."""
    if isinstance(source, str | os.PathLike):
        source = [source]
    if not isinstance(source, Sequence):
        return Table("the frame", (_frame_part(source),))
    if not source or not all(isinstance(item, str | os.PathLike) for item in source):
        raise ArgumentError("The source must be a path, a list of paths, or one frame.")
    paths = list({path.resolve(): path for item in source for path in _files(Path(item))}.values())
    hive = _hive_keys(paths)
    parts = [
        open_text(path) if path.suffix.lower() == ".csv" else open_parquet(path, hive[index : index + 1])
        for index, path in enumerate(paths)
    ]
    return Table(listing(source, most=3), tuple(parts))


def _frame_part(source: object) -> Part:
    if isinstance(source, pl.LazyFrame):
        return FramePart("the frame", source.collect_schema(), None, source)
    if not hasattr(source, "__arrow_c_stream__"):
        raise ArgumentError(f"Cannot read a {type(source).__name__}. Give paths, or a table.")
    frame = pl.DataFrame(source)
    return FramePart("the frame", frame.schema, frame.height, frame.lazy())


def _files(path: Path) -> list[Path]:
    """A name that exists is taken literally, even with brackets in it. Otherwise it is a pattern."""
    path = path.expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [f for f in sorted(path.rglob("*")) if f.suffix in (".parquet", ".csv") and f.is_file()]
    else:
        matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [file for match in matches for file in _files(Path(match))]
    if not found:
        raise ArgumentError(f"Found no file at {path}.")
    return found


def _hive_keys(paths: list[Path]) -> pl.DataFrame:
    """A row for each file, with the keys of its `key=value` folders."""
    rows = [
        {unquote(k): unquote(v) for k, _, v in (name.partition("=") for name in path.parent.parts) if v}
        for path in paths
    ]
    keys = pl.DataFrame(rows, infer_schema_length=None)
    return pl.DataFrame([_narrowed(key.replace("__HIVE_DEFAULT_PARTITION__", None)) for key in keys])


def _narrowed(text: pl.Series) -> pl.Series:
    """Integers or dates where nothing of the spelling is lost, so that `01` stays text."""
    for typed in (text.cast(pl.Int64, strict=False), text.str.to_date("%Y-%m-%d", strict=False)):
        if typed.cast(pl.String).equals(text):
            return typed
    return text
