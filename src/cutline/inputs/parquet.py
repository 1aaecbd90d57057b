"""Local Parquet files.

Plain columns are read through pyarrow, which hands over a text column as the dictionary codes that the
file already holds. Polars would build every string first, which alone costs more than all the counting.
Filters and expressions go through Polars, which pushes them into the scan.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cutline.inputs.parts import CHUNK_ROWS, Chunk, Part, Request, Role

_LARGE_ROW_GROUP = 8 * CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class ParquetPart(Part):
    """One file."""

    path: Path
    span: range | None = None  # The row groups of a piece of the file.
    skipped: int = 0  # The rows before them.

    def scan(self) -> pl.LazyFrame:
        # Given the schema, planning opens no file.
        schema = {name: dtype for name, dtype in self.schema.items() if name not in self.hive}
        frame = pl.scan_parquet(self.path, glob=False, hive_partitioning=False, schema=schema)
        return frame if self.span is None else frame.slice(self.skipped, self.rows)

    def pieces(self, rows: int) -> list[Part]:
        if self.rows is None or self.rows <= rows:
            return [self]
        with self.reading():
            runs = list(_runs(pq.read_metadata(self.path), None, rows))
        starts = accumulate((size for _, size in runs), initial=0)
        return [replace(self, rows=size, span=span, skipped=next(starts)) for span, size in runs]

    def chunks(self, request: Request) -> Iterator[Chunk]:
        names = {alias: self._plain(role) for alias, role in request.roles.items()}
        if None in names.values() or not self.verdict(request.where):
            return super().chunks(request)
        return self._row_groups({alias: name for alias, name in names.items() if name is not None})

    def _plain(self, role: Role) -> str | None:
        """The role's column, if it can be used just as it is stored."""
        if not isinstance(role.source, str) or role.then is not None:
            return None
        name = self.actual(role.source, role)
        dtype = self.schema[name]
        if role.kind == "number":
            return name if name not in self.hive and (dtype.is_float() or dtype.is_integer()) else None
        if role.kind == "time":
            return None
        simple = dtype.is_integer() or dtype in (pl.Boolean, pl.Float32, pl.Float64, pl.Date)
        return name if simple or dtype in (pl.String, pl.Categorical, pl.Enum) else None

    def _row_groups(self, names: dict[str, str]) -> Iterator[Chunk]:
        metadata = pq.read_metadata(self.path)
        stored = [name for name in dict.fromkeys(names.values()) if name not in self.hive]
        text = [name for name in stored if self.schema[name] == pl.String]
        open_file = partial(pq.ParquetFile, self.path, metadata=metadata, read_dictionary=text)

        readers: dict[int, pq.ParquetFile] = {}  # One for each thread. They close with the last chunk.

        def read(indices: list[int]) -> dict[str, pa.Array]:
            if (thread := threading.get_ident()) not in readers:
                readers[thread] = open_file(pre_buffer=False)
            return self._columns(readers[thread].read_row_groups(indices, stored, use_threads=False), names)

        for indices, rows in _runs(metadata, self.span, CHUNK_ROWS):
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


def open_parquet(path: Path, name: str) -> ParquetPart:
    """Read a file's footer."""
    rows = pq.read_metadata(path).num_rows
    schema = pl.scan_parquet(path, glob=False, hive_partitioning=False).collect_schema()
    return ParquetPart(name, schema, rows, path)
