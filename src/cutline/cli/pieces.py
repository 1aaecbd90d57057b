"""Writing a table that comes in pieces, as the same file that the whole table would give."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, BinaryIO

import polars as pl

from cutline.cli.formats import write_csv, write_json
from cutline.sources.unstable import scan_batches


def write_pieces(format: str, pieces: Iterator[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    """No piece is empty."""
    if format == "parquet":
        _sink_parquet(scan_batches(lambda _: pieces, schema), file)
        return
    # What is written for no rows is what the pieces share: a header, or the brackets of an array.
    write = write_csv if format == "csv" else write_json
    shared = _written(write, schema.to_frame())
    opening, between, closing = (shared, b"", b"") if format == "csv" else (shared[:1], b",", shared[1:])
    for order, piece in enumerate(pieces):
        file.write(between if order else opening)
        file.write(_written(write, piece).removeprefix(opening).removesuffix(closing))
    file.write(closing)


def _written(write: Callable[[pl.DataFrame, BinaryIO], None], table: pl.DataFrame) -> bytes:
    write(table, buffer := io.BytesIO())
    return buffer.getvalue()


@dataclass
class _Sink:
    """Keeps a full disk's error, which Polars would turn into one of its own."""

    file: BinaryIO
    error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self.file.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        """Whoever opened the file does that."""


def _sink_parquet(rows: pl.LazyFrame, file: BinaryIO) -> None:
    sink: Any = _Sink(file)
    try:
        with ThreadPoolExecutor(1) as pool:  # The main thread has to stay free for signals.
            pool.submit(rows.sink_parquet, sink).result()
    except Exception as error:
        raise sink.error or error from None
