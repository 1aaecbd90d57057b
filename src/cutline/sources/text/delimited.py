"""Opening delimited text. A file that is not in UTF-8, or has stray quotes, is read through a copy."""

import codecs
import csv
import io
import shutil
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from typing import IO

import polars as pl

from cutline.errors import DataError
from cutline.observer import current_observer
from cutline.sources.files.streams import (
    PREVIEW_LINES,
    Bytes,
    Copy,
    Local,
    codec_of,
    content,
    fetched,
    opened,
)
from cutline.sources.files.urls import Url
from cutline.sources.parts import FramePart, Part
from cutline.sources.text.convert import Notation
from cutline.sources.text.dialect import Dialect, find_dialect, read_rows
from cutline.sources.text.rows import BOM, NOT_DECODED, CsvPart

_HEAD = 1 << 18  # Characters, in which the header is sought.
_DETECTED = 1 << 22  # Bytes, by which the encoding is judged.


def in_utf8(source: Bytes, name: str, notation: Notation) -> tuple[Bytes, str]:
    """The source in UTF-8 with line ends that Polars knows, and the start of its text."""
    # Polars hands over text at a URL only if it is UTF-8.
    encoding = codecs.lookup(
        "utf-8" if isinstance(source, Url) else notation.encoding or _detect(source)
    ).name
    if notation.encoding is None and not encoding.startswith(("utf", "ascii")):
        current_observer().warn(
            f"{name} is not in UTF-8, and was read as {encoding}. If its letters look wrong, give --encoding."
        )
    encoding = "utf-8-sig" if encoding in ("utf-8", "ascii") else encoding

    def write(file: IO[bytes]) -> None:
        with _text(source, encoding) as text:
            shutil.copyfileobj(text, codecs.getwriter("utf-8")(file))

    try:
        with _text(fetched(source, PREVIEW_LINES), encoding) as text:
            head = text.read(_HEAD + 1).removeprefix(BOM)
            ends = text.newlines if isinstance(text.newlines, tuple) else (text.newlines,)
        return source if encoding == "utf-8-sig" and "\r" not in ends else Copy(write), head
    except UnicodeError:
        raise DataError(f"Cannot read {name}: {NOT_DECODED.format(encoding.removesuffix('-sig'))}.") from None


def _detect(source: Local) -> str:
    import chardet

    with content(source) as stream:
        start = stream.read(_DETECTED + 1)
    era = chardet.EncodingEra.MODERN_WEB
    return (
        chardet.detect(start, max_bytes=_DETECTED, encoding_era=era, prefer_superset=False)["encoding"]
        or "utf-8"
    )


def _text(source: Bytes, encoding: str) -> io.TextIOWrapper:
    """The text, with every kind of line end as a line feed."""
    return io.TextIOWrapper(content(fetched(source)), encoding)


def open_csv(source: Bytes, head: str, name: str, notation: Notation, expected: Collection[str]) -> Part:
    """Find the header of UTF-8 text, and the types of its first rows. `expected` names help to find it."""
    is_whole = len(head) < _HEAD and not (isinstance(source, Url) and head.count("\n") >= PREVIEW_LINES)
    if (dialect := find_dialect(head if is_whole else head.rpartition("\n")[0] or head, expected)) is None:
        return FramePart(name, pl.Schema(), 0, pl.LazyFrame())
    if is_whole:
        dialect.check_end(head, head, name)
    elif not isinstance(source, Url) and not codec_of(source):  # Or the end is not within reach.
        with opened(source) as stream:
            stream.seek(-_HEAD, io.SEEK_END)
            dialect.check_end(head, stream.read().decode(errors="replace"), name)
    if dialect.has_stray_quotes(head.split("\n", dialect.lines)[-1]):
        source, dialect = _requoted(source, dialect, name), replace(dialect, lines=0)
    part = CsvPart(name, pl.Schema(dict.fromkeys(dialect.names, pl.String)), None, source, dialect)
    return part.sampled(notation, point_is_usual=dialect.separator != ";")


def _requoted(source: Bytes, dialect: Dialect, name: str) -> Copy:
    """A copy in which fields are quoted by the rules, having been split as a spreadsheet would."""

    def write(file: IO[bytes]) -> None:
        csv.writer(codecs.getwriter("utf-8")(file), delimiter=dialect.separator).writerows(rows)

    with _text(source, "utf-8-sig") as text:
        rows = read_rows(islice(text, dialect.lines, None), dialect.separator, strict=True)
        try:
            return Copy(write)
        except csv.Error:
            raise DataError(
                f'Cannot read {name}: a quote (") at or above line {dialect.lines + rows.line_num:,} is not '
                "closed where its field ends. Close it, and double any quote inside the field."
            ) from None
