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
from cutline.cli.text import markdown_lines, markdown_text, printable, table_lines
from cutline.errors import ArgumentError, listing
from cutline.saving import replacing
from cutline.sources.unstable import batches

EXTENSIONS = {".csv": "csv", ".json": "json", ".parquet": "parquet", ".md": "markdown", ".txt": "table"}
_PIECE_ROWS = 50_000


@dataclass(frozen=True)
class Output:
    """Standard output, or a file whose extension gives the format."""

    format: str
    path: Path | None

    @classmethod
    def of(cls, format: str | None, path: Path | None) -> "Output":
        if path is None:
            return cls(format or "table", None)
        if (found := EXTENSIONS.get(path.suffix.lower(), format)) is None:
            raise ArgumentError(
                f"Cannot tell the format of {path}. End its name in one of: {listing(EXTENSIONS)}."
            )
        return cls(found, path)

    @property
    def for_people(self) -> bool:
        return self.format in ("table", "markdown")

    @property
    def width(self) -> int:
        return shutil.get_terminal_size().columns if self.path is None else 120

    def write(self, table: pl.DataFrame, keys: Sequence[str] = (), *, after: Iterable[str] = ()) -> None:
        """The table. The sentences after it appear only in the formats for people."""
        if self.for_people:
            self.write_blocks([self.table(table, keys), *map(self.sentence, after)])
            return
        with self._opened() as file:
            if self.format == "parquet":
                write_parquet(table, file)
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

    def table(self, table: pl.DataFrame, keys: Sequence[str] = ()) -> Iterable[str]:
        """A table's lines, for `write_blocks`."""
        if self.format == "markdown":
            # In slices, since each cell becomes a Python string. Only the first keeps its heading.
            starts = range(0, max(table.height, 1), _PIECE_ROWS)
            slices = (
                islice(markdown_lines(table.slice(at, _PIECE_ROWS), keys), 2 * bool(at), None)
                for at in starts
            )
            return chain.from_iterable(slices)
        return table_lines(table, keys, self.width)

    def sentence(self, text: str) -> Iterable[str]:
        """A paragraph's lines, for `write_blocks`."""
        if self.format == "markdown":
            return [markdown_text(text)]
        return textwrap.wrap(printable(text), min(self.width, 100), break_on_hyphens=False)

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
    if not path.expanduser().resolve().parent.is_dir():
        raise ArgumentError(f"Cannot write {path}: its folder does not exist.")
    if path.exists() and any(Path(name).is_file() and path.samefile(name) for name in inputs):
        raise ArgumentError(f"{path} is an input of this command. Give -o another file.")
