"""Parquet files.

A local file is read through pyarrow, which hands over a text column as the dictionary codes that the file
already holds. Polars would build every string first, which alone costs more than all the counting. It reads
only the columns of other types, such as lists and decimals, and the requests that need them.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cutline.sources.arrays import coded
from cutline.sources.computing import Computation, FormulaError
from cutline.sources.files.streams import Bytes, Local, opened, scannable
from cutline.sources.files.urls import Url
from cutline.sources.footers import Footer
from cutline.sources.parts import CHUNK_ROWS, Chunk, Part, Request, Role, as_arrays
from cutline.sources.schemas import as_in_pandas, fits_polars, to_polars, unique_names
from cutline.sources.text.scanned import ScannedPart
from cutline.sources.unstable import scan_batches

_LARGE_ROW_GROUP = 8  # Chunks.
_MANY_COLUMNS = 64


@dataclass(frozen=True)
class ParquetScan:
    """A Polars scan that is made on demand. Given the schema, planning opens no file."""

    source: Bytes | list[Path]
    schema: dict[str, pl.DataType]
    pandas: str | None
    rows: int

    def __call__(self) -> pl.LazyFrame:
        source = {"source": self.source} if isinstance(self.source, list) else scannable(self.source)
        frame = pl.scan_parquet(
            **source, glob=False, hive_partitioning=False, schema=self.schema, extra_columns="ignore"
        )
        return as_in_pandas(frame, self.pandas, self.rows)


@dataclass(frozen=True, eq=False)
class ParquetPart(Part):
    """One local file that Polars and pyarrow read alike."""

    path: Path
    scanner: ParquetScan
    span: range | None = None  # The row groups of a piece of the file.
    skipped: int = 0  # The rows before them.

    def scan(self) -> pl.LazyFrame:
        return self.scanner() if self.span is None else self.scanner().slice(self.skipped, self.rows)

    def pieces(self, rows: int) -> list[Part]:
        if self.rows is None or self.rows <= rows:
            return [self]
        with self.reading():
            footer = self._footer()
        return [self._piece(footer, span) for span in footer.runs(footer.span, rows)]

    def _footer(self) -> Footer:
        return Footer(pq.read_metadata(self.path), self.schema, self.span)

    def _piece(self, footer: Footer, span: range) -> "ParquetPart":
        first = footer.starts[span.start]
        return replace(self, span=span, skipped=first, rows=footer.starts[span.stop] - first)

    def bounds(self, role: Role) -> tuple[pl.Series, pl.Series] | None:
        if not isinstance(role.source, str) or (name := self.actual(role.source, role)) in self.hive:
            return None
        with self.reading():
            return self._footer().bounds(name)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if (matches := self.partition_matches(request.where)) is False:
            return iter(())
        own, footer = replace(request, where=None) if matches else request, self._footer()
        computation = None if own.where and own.exact_sizes else Computation.of(self, own)
        # pyarrow streams a list of scores page by page, where Polars would hold its whole row group.
        lists = [pl.List(pl.Float32), pl.List(pl.Float64)] * (request.width > 1)
        if computation and all(
            name in self.hive or footer.suits_pyarrow(name) or self.schema[name] in lists
            for name in computation.names
        ):
            return self._row_groups(footer, computation)
        return super().chunks(request)

    def _row_groups(self, footer: Footer, computation: Computation) -> Iterator[Chunk]:
        request, stored = computation.request, [name for name in computation.names if name not in self.hive]
        text = [name for name in stored if footer.has_codes(name)]
        open_file = partial(pq.ParquetFile, self.path, metadata=footer.metadata, read_dictionary=text)
        readers: dict[int, pq.ParquetFile] = {}  # One for each thread. They close with the last chunk.

        def read(span: range, names: list[str]) -> pa.Table:
            if (thread := threading.get_ident()) not in readers:
                readers[thread] = open_file(pre_buffer=False)
            return readers[thread].read_row_groups(list(span), names, use_threads=False)

        # Two chunks' worth: here Python's share of each chunk, under its lock, is what holds threads up.
        for span in footer.runs(footer.worth_reading(self, request.where), request.rows_in(2)):
            first, rows = footer.starts[span.start], footer.starts[span.stop] - footer.starts[span.start]
            if rows <= request.rows_in(_LARGE_ROW_GROUP):
                yield Chunk(rows, partial(self._load, computation, first, rows, partial(read, span)))
                continue
            with open_file(buffer_size=1 << 20, pre_buffer=False) as file:
                for table in map(pa.table, _batches(file, span, stored, rows, request.rows_in(1))):
                    yield Chunk(len(table), partial(self._load, computation, first, len(table), table.select))
                    first += len(table)

    def _load(
        self, computation: Computation, first: int, rows: int, read: Callable[[list[str]], pa.Table]
    ) -> dict[str, pa.Array]:
        def columns(names: Sequence[str]) -> dict[str, pa.Array]:
            keys = {n: coded(np.zeros(rows, np.uint8), self.hive[n]) for n in names if n in self.hive}
            stored = [name for name in names if name not in keys]
            pieces = zip(stored, read(stored).columns if stored else (), strict=True)
            return keys | {n: c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for n, c in pieces}

        with suppress(FormulaError):
            return computation.run(columns)
        # Only a query over the rows themselves tells whether the value at fault is in one that is kept.
        request, piece = computation.request, replace(self, span=range(0), skipped=first, rows=rows)
        return as_arrays(piece.select(request.uncut).collect(), request.roles)


def _batches(
    file: pq.ParquetFile, span: range, names: list[str], rows: int, size: int
) -> Iterator[pa.RecordBatch]:
    """A stream holds a page of every column twice, packed and unpacked. Many short ones are smaller whole."""
    if rows > CHUNK_ROWS or len(names) < _MANY_COLUMNS:
        return iter(file.iter_batches(size, list(span), names))
    read = (file.read_row_groups(list(span), [name], use_threads=False).column(0) for name in names)
    # Copied to another allocator, or the reader's buffers would be stranded between them.
    columns = [pa.concat_arrays(column.chunks, memory_pool=pa.system_memory_pool()) for column in read]
    return iter(pa.table(columns, names).to_batches(size))


def open_parquet(source: Bytes, name: str) -> Part:
    """Read a file's footer. Polars and pyarrow each have types that the other fails on."""
    metadata = None
    if not isinstance(source, Url):
        with suppress(pa.ArrowNotImplementedError), opened(source) as stream:  # Polars' Int128.
            metadata = pq.read_metadata(stream)
    frame = pl.scan_parquet(**scannable(source), glob=False, hive_partitioning=False)
    if isinstance(source, Url) or metadata is None:
        pandas = pl.read_parquet_metadata(**scannable(source)).get("pandas")
        schema, rows = frame.collect_schema(), frame.select(pl.len()).collect().item()
    else:
        pandas, rows = (metadata.metadata or {}).get(b"pandas"), metadata.num_rows
        if "(Interval)" in str(metadata.schema) or not fits_polars(metadata.schema.to_arrow_schema()):
            return ScannedPart.of(name, partial(_scan_with_pyarrow, source, pandas, rows), rows)
        schema = frame.collect_schema()
    readable = {name: dtype for name, dtype in schema.items() if getattr(dtype, "precision", 0) <= 38}
    scan = ParquetScan(source, readable, pandas, rows)
    if metadata is None or not isinstance(source, Path):
        return ScannedPart.of(name, scan, rows)
    return ParquetPart(name, scan().collect_schema() if pandas else schema, rows, source, scan)


def _scan_with_pyarrow(source: Local, pandas: str | None, rows: int) -> pl.LazyFrame:
    with opened(source) as stream:
        schema = pq.ParquetFile(stream).schema_arrow
    written = dict(zip(unique_names(schema.names), schema.names, strict=True))

    def read(names: list[str]) -> Iterator[pl.DataFrame]:
        with opened(source) as stream:
            for batch in pq.ParquetFile(stream).iter_batches(CHUNK_ROWS, None, [*{*map(written.get, names)}]):
                yield to_polars(pa.table(batch))

    return as_in_pandas(scan_batches(read, to_polars(schema.empty_table()).schema), pandas, rows)
