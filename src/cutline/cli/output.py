"""Where a result goes, and in which format."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import polars as pl

from cutline.cli.formats import write_csv, write_json, write_parquet
from cutline.cli.pieces import write_pieces
from cutline.errors import ArgumentError, listing
from cutline.results.blocks import Block, KeyedTable, blocks_of
from cutline.results.junit import junit_of
from cutline.results.markdown import markdown_lines, markdown_of
from cutline.results.text import printable, table_lines
from cutline.saving import replacing
from cutline.sources.unstable import batches

EXTENSIONS = {".csv": "csv", ".json": "json", ".parquet": "parquet", ".md": "markdown", ".txt": "table"}
FORMATS = ("table", "csv", "json", "markdown")
_PIECE_ROWS = 50_000


@dataclass(frozen=True)
class Output:
    """Standard output, or a file whose extension gives the format."""

    format: str
    path: Path | None

    @classmethod
    def of(cls, format: str | None, path: Path | None, *, has_junit: bool = False) -> "Output":
        if path is None:
            return cls(format or "table", None)
        extensions = EXTENSIONS | ({".xml": "junit"} if has_junit else {})
        if (found := extensions.get(path.suffix.lower(), format)) is None:
            raise ArgumentError(
                f"Cannot tell the format of {path}. End its name in one of: {listing(extensions)}."
            )
        return cls(found, path)

    @property
    def for_people(self) -> bool:
        return self.format in ("table", "markdown")

    @property
    def width(self) -> int:
        return shutil.get_terminal_size().columns if self.path is None else 120

    def write_junit(self, gate: pl.DataFrame, keys: Sequence[str], verb: str) -> None:
        with self._opened() as file:
            file.write(junit_of(gate, keys, verb))

    def write(self, table: pl.DataFrame, keys: Sequence[str] = (), *, after: Iterable[str] = ()) -> None:
        """A result. The sentences after it appear only in the formats for people."""
        if self.for_people:
            self.write_blocks([*self.result(table, keys), *map(self.sentence, after)])
            return
        with self._opened() as file:
            if self.format == "parquet":
                write_parquet(table, file)
            elif self.format == "junit":
                file.write(junit_of(table, keys))
            else:
                (write_csv if self.format == "csv" else write_json)(table, file)

    def write_lazily(self, rows: pl.LazyFrame, started: Callable[[], None]) -> None:
        """In a format for programs, a piece at a time. Nothing is opened before the first piece is there."""
        pieces = batches(rows, _PIECE_ROWS)
        first, schema = list(islice(pieces, 2)), rows.collect_schema()
        started()
        if len(first) < 2:
            self.write(first[0] if first else schema.to_frame())
            return
        with self._opened() as file:
            write_pieces(self.format, chain(first, pieces), schema, file)

    def result(self, table: pl.DataFrame, keys: Sequence[str]) -> list[Iterable[str]]:
        """A verb's tables and sentences, for `write_blocks`."""
        if self.format == "markdown":
            return markdown_of(table, keys)
        return list(map(self._lines, blocks_of(table, keys)))

    def table(self, table: pl.DataFrame, keys: Sequence[str] = ()) -> Iterable[str]:
        """A table's lines."""
        return self._lines(KeyedTable(table, keys))

    def sentence(self, text: str) -> Iterable[str]:
        """A paragraph's lines."""
        return self._lines(text)

    def _lines(self, block: Block) -> Iterable[str]:
        if self.format == "markdown":
            return markdown_lines(block)
        if isinstance(block, str):
            return textwrap.wrap(printable(block), min(self.width, 100), break_on_hyphens=False)
        return table_lines(*block, self.width)

    def write_blocks(self, blocks: Iterable[Iterable[str]]) -> None:
        """Blocks of lines, with an empty line between them."""
        with self._opened() as file:
            encoding = "utf-8" if self.path else sys.stdout.encoding
            for order, lines in enumerate(blocks):
                file.write(b"\n" if order else b"")
                file.writelines(f"{line}\n".encode(encoding, "replace") for line in lines)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        if self.path is None:
            if sys.stdout is None:
                raise ArgumentError("Standard output is closed. Give -o a file.")
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        else:
            with replacing(self.path) as file:
                yield file


def check_destination(path: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that is one of the inputs."""
    nearest = next(folder for folder in path.expanduser().resolve().parents if folder.exists())
    if not nearest.is_dir():
        raise ArgumentError(f"Cannot write {path}: {nearest} is not a folder.")
    if path.exists() and any(Path(name).is_file() and path.samefile(name) for name in inputs):
        raise ArgumentError(f"{path} is an input of this command. Give -o another file.")
