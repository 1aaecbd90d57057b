"""Opening delimited text: into UTF-8 and regular quotes, through a copy only where the file needs it."""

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
from cutline.inputs.parts import FramePart, Part
from cutline.inputs.streams import Bytes, Copy, codec_of, encoding_of, opened, text_of
from cutline.inputs.text.convert import Notation
from cutline.inputs.text.dialect import Layout, find_layout
from cutline.inputs.text.rows import BOM, NOT_DECODED, TextPart
from cutline.observer import current_observer

_HEAD = 1 << 18


def in_utf8(source: Bytes, name: str, notation: Notation) -> tuple[Bytes, str]:
    """The source in UTF-8 with line ends that Polars knows, and the start of its text."""
    encoding = codecs.lookup(notation.encoding or encoding_of(source)).name
    if notation.encoding is None and not encoding.startswith(("utf", "ascii")):
        current_observer().warn(
            f"{name} is not in UTF-8, and was read as {encoding}. If its letters look wrong, give --encoding."
        )
    encoding = "utf-8-sig" if encoding in ("utf-8", "ascii") else encoding
    try:
        with text_of(source, encoding) as text:
            head = text.read(_HEAD + 1).removeprefix(BOM)
            ends = text.newlines if isinstance(text.newlines, tuple) else (text.newlines,)
            if encoding == "utf-8-sig" and "\r" not in ends:
                return source, head

            def write(file: IO[bytes]) -> None:
                file.write(head.encode())
                shutil.copyfileobj(text, codecs.getwriter("utf-8")(file))

            return Copy(write), head
    except UnicodeError:
        raise DataError(f"Cannot read {name}: {NOT_DECODED.format(encoding.removesuffix('-sig'))}.") from None


def open_text(source: Bytes, head: str, name: str, notation: Notation, expected: Collection[str]) -> Part:
    """Find the header of UTF-8 text, and the types of its first rows. `expected` names help to find it."""
    if (layout := find_layout(head, expected)) is None:
        return FramePart(name, pl.Schema(), 0, pl.LazyFrame())
    if len(head) < _HEAD or not codec_of(source):
        layout.check_end(head, head if len(head) < _HEAD else _tail(source), name)
    if layout.has_stray_quotes(head.split("\n", layout.lines)[-1]):
        source, layout = _requoted(source, layout, name), replace(layout, lines=0)
    part = TextPart(name, pl.Schema(dict.fromkeys(layout.names, pl.String)), None, source, layout)
    return part.sampled(notation, point_is_usual=layout.separator != ";")


def _tail(source: Bytes) -> str:
    with opened(source) as stream:
        stream.seek(-_HEAD, io.SEEK_END)
        return stream.read().decode(errors="replace")


def _requoted(source: Bytes, layout: Layout, name: str) -> Copy:
    """The rows as a spreadsheet would take their quotes, written by the rules."""
    with text_of(source, "utf-8-sig") as text:
        lines = islice(text, layout.lines, None)
        rows = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True)
        try:
            return Copy(
                lambda file: csv.writer(
                    codecs.getwriter("utf-8")(file), delimiter=layout.separator
                ).writerows(rows)
            )
        except csv.Error:
            raise DataError(
                f'Cannot read {name}: a quote (") at or above line {layout.lines + rows.line_num:,} is not '
                "closed where its field ends. Close it, and double any quote inside the field."
            ) from None
