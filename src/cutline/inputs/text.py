"""Delimited text. Every column is scanned as it was typed, and converted for the use that it is put to."""

import codecs
import csv
import io
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO

import polars as pl

from cutline.errors import DataError, first_line
from cutline.expressions import column
from cutline.inputs.batching import in_batches
from cutline.inputs.layout import Layout, find_layout
from cutline.inputs.parts import CHUNK_ROWS, FramePart, Part
from cutline.inputs.spelled import SpelledPart
from cutline.inputs.spelling import SAMPLE_ROWS, Notation
from cutline.inputs.streams import Bytes, Copy, codec_of, encoding_of, opened, scannable, text_of
from cutline.inputs.uses import Read
from cutline.observer import current_observer

BOM = "\ufeff"
_HEAD = 1 << 18
_SPILL = "\0spill"  # One column more than the header. Polars overlooks extra fields when it skips columns.
_NOT_UTF8 = "part of it is not in {}. Name its encoding, as in --encoding cp1252, or save it as UTF-8"


@dataclass(frozen=True, eq=False)
class TextPart(SpelledPart):
    """One CSV file."""

    source: Bytes
    layout: Layout

    def scan(self) -> pl.LazyFrame:
        return self._cases(self.layout.names, SAMPLE_ROWS + 1)

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        names = self.layout.names
        # A row is judged empty by these columns alone, since reading all others would slow a wide table.
        watched = {*names[:2], names[-1], *(read.name for read in reads.values())}
        return self.picked(self._cases([name for name in names if name in watched], CHUNK_ROWS), reads)

    def _cases(self, names: list[str], size: int) -> pl.LazyFrame:
        """These columns, without empty rows and repeats of the header."""
        frame = pl.scan_csv(
            scannable(self.source),
            has_header=False,
            skip_lines=self.layout.lines,
            separator=self.layout.separator,
            schema=dict.fromkeys([*self.layout.names, _SPILL], pl.String),
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            glob=False,
        )
        schema = pl.Schema(dict.fromkeys(names, pl.String))
        return in_batches(frame.select(map(column, [*names, _SPILL])), self._checked, schema, size)

    def _checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        spill, cells = rows[_SPILL], rows.drop(_SPILL)
        if spill.count() and len(extra := spill.filter(spill.str.strip_chars() != "")):
            raise DataError(
                f"{self.name} has a row with more fields than its header's {len(self.layout.header)}, "
                f'the extra one being "{extra[0][:60]}". Put quotes around any value that contains '
                f"{self.layout.separator!r}."
            )
        header = dict(zip(self.layout.names, self.layout.header, strict=True))
        probe = min(cells, key=pl.Series.null_count)
        written = header[probe.name]
        # Only a row that is blank or the header in this one column can be so in all.
        if not (probe.has_nulls() or ((probe < "!") | (probe == written) | (probe == BOM + written)).any()):
            return cells
        bare = {name: column(name).str.strip_chars(" \t\r" + BOM).fill_null("") for name in cells.columns}
        empty = pl.all_horizontal(text == "" for text in bare.values())
        repeat = pl.all_horizontal(text == header[name].strip() for name, text in bare.items())
        return cells.filter(~empty & ~repeat)

    def cause(self, error: Exception) -> str:
        if "invalid utf-8" in str(error):
            return _NOT_UTF8.format("UTF-8")
        if "CSV malformed" in str(error) or "not properly escaped" in str(error):
            return (
                'a quote (") is not closed, or stands inside a field. Quote that field, and double the quote'
            )
        return first_line(error)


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
            head = text.read(_HEAD).removeprefix(BOM)
            ends = text.newlines if isinstance(text.newlines, tuple) else (text.newlines,)
            if encoding == "utf-8-sig" and "\r" not in ends:
                return source, head

            def write(file: IO[bytes]) -> None:
                file.write(head.encode())
                shutil.copyfileobj(text, codecs.getwriter("utf-8")(file))

            return Copy(write), head
    except UnicodeError:
        raise DataError(f"Cannot read {name}: {_NOT_UTF8.format(encoding.removesuffix('-sig'))}.") from None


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
