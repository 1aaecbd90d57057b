"""Many small files of one layout, read as one part. Each would cost more to open than its rows do to count.

Files join a bundle only where reading them together gives the values that reading each alone does.
"""

import codecs
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cutline.columns import MARKER
from cutline.errors import DataError, plural
from cutline.sources.files.listing import File
from cutline.sources.files.streams import Copy
from cutline.sources.parquet import ParquetPart
from cutline.sources.parts import Member, Part
from cutline.sources.text.convert import TextFormat
from cutline.sources.text.dates import is_unambiguous
from cutline.sources.text.dialect import read_rows
from cutline.sources.text.rows import CsvPart
from cutline.sources.text.scanned import ScannedPart
from cutline.sources.uses import Read

_FEWEST = 16  # Files that are worth a bundle.
_SMALL, _BUNDLE = 1 << 18, 1 << 24  # Bytes in a small file, and in a bundle.


def open_in_bundles(files: Sequence[File], open_file: Callable[[File], Part]) -> list[Part]:
    """A part for each run of small files alike, and for each other file."""
    parts: list[Part] = []
    done = alone_until = 0
    while done < len(files):
        part = open_file(files[done])
        if done >= alone_until and (layout := _layout_of(part)):
            run = list(takewhile(layout.admits, _small(files, done)))
            name = f"{part.name} and {plural(len(run) - 1, 'more file')}"
            if len(run) >= _FEWEST and (joined := layout.joined(run, name)):
                sized = zip(run, layout.sizes, strict=True)
                members = (Member(file.name, rows, partial(open_file, file)) for file, rows in sized)
                part = replace(joined, members=tuple(members))
            alone_until = done + len(run)
        parts.append(part)
        done += len(part.members) or 1
    return parts


def _small(files: Sequence[File], first: int) -> Iterator[File]:
    """The local files from this one on, for as long as they are small and fit one bundle."""
    total = 0
    for file in map(files.__getitem__, range(first, len(files))):
        if file.size is None or file.size > _SMALL or (total := total + file.size) > _BUNDLE:
            return
        yield file


def _layout_of(part: Part) -> "_Parquet | _Text | None":
    if MARKER in part.schema:  # Stored counts are checked file by file.
        return None
    if isinstance(part, ParquetPart):
        return _Parquet(part, [])
    if isinstance(part, CsvPart) and part.dialect.lines == 1:
        return _Text(part, [], [])
    return None


@dataclass
class _Parquet:
    """Files with the schema of the first. `admits` is asked about each in turn, from the first on."""

    first: ParquetPart
    sizes: list[int]
    footer: pq.FileMetaData | None = None
    notes: dict[bytes, bytes] | None = None

    def admits(self, file: File) -> bool:
        assert isinstance(file.source, Path)
        reader = pq.ParquetReader()  # `read_metadata` takes three times as long.
        try:
            reader.open(pa.BufferReader(file.source.read_bytes()))
        except (OSError, pa.ArrowException):
            return False
        footer = reader.metadata
        if self.footer is None:
            self.footer, self.notes = footer, footer.metadata
        # A column that is not stored is a pandas `RangeIndex`, which each file numbers for itself.
        is_alike = (
            footer.schema.equals(self.footer.schema)
            and (footer.metadata == self.notes or _types(footer) == _types(self.footer))
            and (self.sizes or not _range_index(footer))
        )
        self.sizes += [footer.num_rows] if is_alike else []
        return bool(is_alike)

    def joined(self, files: list[File], name: str) -> Part | None:
        paths, rows = [file.source for file in files if isinstance(file.source, Path)], sum(self.sizes)
        scanner = replace(self.first.scanner, source=paths, rows=rows)
        return ScannedPart(name, self.first.schema, rows, scanner)


def _pandas(footer: pq.FileMetaData) -> dict[str, object]:
    with suppress(ValueError, TypeError):
        return dict(json.loads((footer.metadata or {}).get(b"pandas", "{}")))
    return {}


def _range_index(footer: pq.FileMetaData) -> bool:
    indices = _pandas(footer).get("index_columns")
    return isinstance(indices, list) and any(isinstance(i, dict) and i.get("name") for i in indices)


def _types(footer: pq.FileMetaData) -> object:
    """What the footer's notes add to the schema, such as enums and time zones."""
    fields = [(field, field.metadata) for field in footer.schema.to_arrow_schema()]
    return fields, _pandas(footer).get("columns"), _range_index(footer)


@dataclass
class _Text:
    """Files in UTF-8 that start with the line that the first does, and have one row on each other line."""

    first: CsvPart
    sizes: list[int]
    bodies: list[str]
    header: str | None = None

    def admits(self, file: File) -> bool:
        assert isinstance(file.source, Path)
        dialect = self.first.dialect
        try:
            text = file.source.read_text(encoding="utf-8-sig")
            dialect.check_end(text, text, file.name)
        except (OSError, UnicodeError, DataError):
            return False
        header, _, body = text.partition("\n")
        if self.header is None and tuple(next(read_rows([header], dialect.separator), ())) == dialect.header:
            self.header = header
        if header != self.header or "\0" in body or ('"' in body and dialect.has_stray_quotes(body)):
            return False
        self.bodies.append(body + "\n" if (body := body.rstrip("\n")) else "")
        self.sizes.append(self.bodies[-1].count("\n"))
        return True

    def joined(self, files: list[File], name: str) -> Part | None:
        first, rows, text = self.first, sum(self.sizes), "".join([f"{self.header}\n", *self.bodies])
        notation, (column, *_) = first.notation, first.dialect.names
        if codecs.lookup(notation.encoding or "utf-8").name not in ("utf-8", "utf-8-sig"):
            return None
        part = replace(first, name=name, source=Copy(lambda file: file.write(text.encode())), formats={})
        with suppress(DataError), part.reading():
            sample = part.scan(rows + 1).collect()
            kept = part.stored({column: Read(column, "stored")}).select(pl.len()).collect().item()
            # Each file has its own decimal mark, which another's rows must not settle.
            has_commas = notation.decimal is None and any(
                values.str.contains(r"^\W*[\d. ]*\d,\d[\d.,eE+-]*\W*$").any() for values in sample
            )
            if sample.height == kept == rows and not has_commas:
                usual = all(format.point_is_usual for format in first.formats.values())
                part = part.judged_by(sample, notation, point_is_usual=usual, complete=True)
                is_told = notation.date_format is not None
                return part if all(_has_one_reading(f, is_told) for f in part.formats.values()) else None
        return None


def _has_one_reading(format: TextFormat, is_told: bool) -> bool:
    """Whether the column holds no dates, or dates that no file could spell in its own way."""
    if not format.date_formats or not format.example:
        return True
    return format.natural != pl.String and (is_told or is_unambiguous(format.date_formats[0]))
