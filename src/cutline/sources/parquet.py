"""Parquet files.

Plain columns of a local file are read through pyarrow, which hands over a text column as the dictionary
codes that the file already holds. Polars would build every string first, which alone costs more than all
the counting. Filters and expressions go through Polars, which pushes them into the scan.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cutline.sources.files.streams import Bytes, Local, opened, scannable
from cutline.sources.files.urls import Url
from cutline.sources.parts import CHUNK_ROWS, Chunk, Part, Request, Role
from cutline.sources.schemas import as_in_pandas, fits_polars, to_polars, unique_names
from cutline.sources.text.scanned import ScannedPart
from cutline.sources.unstable import scan_batches

_LARGE_ROW_GROUP = 8 * CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class ParquetPart(Part):
    """One local file that Polars and pyarrow read alike."""

    path: Path
    scanner: Callable[[], pl.LazyFrame]
    span: range | None = None  # The row groups of a piece of the file.
    skipped: int = 0  # The rows before them.

    def scan(self) -> pl.LazyFrame:
        return self.scanner() if self.span is None else self.scanner().slice(self.skipped, self.rows)

    def pieces(self, rows: int) -> list[Part]:
        if self.rows is None or self.rows <= rows:
            return [self]
        with self.reading():
            runs = list(_runs(pq.read_metadata(self.path), None, rows))
        starts = accumulate((size for _, size in runs), initial=0)
        return [replace(self, rows=size, span=span, skipped=next(starts)) for span, size in runs]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        names = {alias: self._plain(role) for alias, role in request.roles.items()}
        if None not in names.values() and self.partition_matches(request.where):
            metadata = pq.read_metadata(self.path)
            if all(
                name in self.hive or self._suits_pyarrow(metadata, name) for name in names.values() if name
            ):
                return self._row_groups(metadata, {alias: name for alias, name in names.items() if name})
        return super().chunks(request)

    def _suits_pyarrow(self, metadata: pq.FileMetaData, name: str) -> bool:
        """Whether pyarrow can hand the column over. It makes no dictionary codes of delta-encoded text."""
        paths = [found.path for found in metadata.schema]
        if name not in paths or self.schema[name].is_numeric():
            return name in paths  # A `RangeIndex` is not stored.
        groups = map(metadata.row_group, self.span or range(metadata.num_row_groups))
        return not any("_BYTE_ARRAY" in str(group.column(paths.index(name)).encodings) for group in groups)

    def _plain(self, role: Role) -> str | None:
        """The role's column, if it can be used just as it is stored."""
        if not isinstance(role.source, str) or role.then is not None:
            return None
        name = self.actual(role.source, role)
        dtype = self.schema[name]
        if name in self.hive and self.hive[name].dtype != dtype:
            return None
        if role.kind == "number":
            return name if name not in self.hive and (dtype.is_float() or dtype.is_integer()) else None
        if role.kind == "time":
            return None
        simple = dtype.is_integer() or dtype in (pl.Boolean, pl.Float32, pl.Float64, pl.Date)
        return name if simple or dtype in (pl.String, pl.Categorical, pl.Enum) else None

    def _row_groups(self, metadata: pq.FileMetaData, names: dict[str, str]) -> Iterator[Chunk]:
        stored = [name for name in dict.fromkeys(names.values()) if name not in self.hive]
        text = [name for name in stored if self.schema[name] == pl.String]
        open_file = partial(pq.ParquetFile, self.path, metadata=metadata, read_dictionary=text)

        readers: dict[int, pq.ParquetFile] = {}  # One for each thread. They close with the last chunk.

        def read(indices: list[int]) -> dict[str, pa.Array]:
            if (thread := threading.get_ident()) not in readers:
                readers[thread] = open_file(pre_buffer=False)
            return self._columns(readers[thread].read_row_groups(indices, stored, use_threads=False), names)

        # Two chunks' worth: here Python's share of each chunk, under its lock, is what holds threads up.
        for indices, rows in _runs(metadata, self.span, 2 * CHUNK_ROWS):
            if rows <= _LARGE_ROW_GROUP:
                yield Chunk(rows, partial(read, list(indices)))
                continue
            with open_file(buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(CHUNK_ROWS, list(indices), stored):
                    yield Chunk(batch.num_rows, partial(self._columns, pa.table(batch), names))

    def _columns(self, table: pa.Table, names: dict[str, str]) -> dict[str, pa.Array]:
        def values(name: str) -> pa.Array:
            if name in self.hive:
                codes = pl.Series(np.zeros(table.num_rows, np.int32)).to_arrow()
                return pa.DictionaryArray.from_arrays(codes, self.hive[name].to_arrow(), safe=False)
            chunked = table.column(name)
            return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()

        return {alias: values(name) for alias, name in names.items()}


def _runs(metadata: pq.FileMetaData, span: range | None, most: int) -> Iterator[tuple[range, int]]:
    """Runs of row groups with their rows, which pass `most` only where one row group does."""
    span = span or range(metadata.num_row_groups)
    first, rows = span.start, 0
    for index in span:
        size = metadata.row_group(index).num_rows
        if rows and rows + size > most:
            yield range(first, index), rows
            first, rows = index, 0
        rows += size
    if rows:
        yield range(first, span.stop), rows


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
    scan = partial(_scan, source, readable, pandas, rows)
    if metadata is None or not isinstance(source, Path):
        return ScannedPart.of(name, scan, rows)
    return ParquetPart(name, scan().collect_schema() if pandas else schema, rows, source, scan)


def _scan(source: Bytes, schema: dict[str, pl.DataType], pandas: str | None, rows: int) -> pl.LazyFrame:
    # Given the schema, planning opens no file.
    frame = pl.scan_parquet(
        **scannable(source), glob=False, hive_partitioning=False, schema=schema, extra_columns="ignore"
    )
    return as_in_pandas(frame, pandas, rows)


def _scan_with_pyarrow(source: Local, pandas: str | None, rows: int) -> pl.LazyFrame:
    with opened(source) as stream:
        schema = pq.ParquetFile(stream).schema_arrow
    written = dict(zip(unique_names(schema.names), schema.names, strict=True))

    def read(names: list[str]) -> Iterator[pl.DataFrame]:
        with opened(source) as stream:
            for batch in pq.ParquetFile(stream).iter_batches(CHUNK_ROWS, None, [*{*map(written.get, names)}]):
                yield to_polars(pa.table(batch))

    return as_in_pandas(scan_batches(read, to_polars(schema.empty_table()).schema), pandas, rows)
