"""The rows of delimited text. Columns are scanned as text, and converted for the use that they are put to."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial

import polars as pl
import pyarrow as pa

from cutline.errors import DataError
from cutline.expressions import column
from cutline.sources.files.streams import Bytes, scannable
from cutline.sources.files.urls import Url
from cutline.sources.parts import CHUNK_ROWS, Chunk, Kind, Request
from cutline.sources.text.dialect import Dialect
from cutline.sources.text.infer import SAMPLE_ROWS
from cutline.sources.text.numbers import beyond_float
from cutline.sources.text.scanned import InferredPart
from cutline.sources.unstable import in_batches
from cutline.sources.uses import Read

BOM = "\ufeff"
_SPILL = "\0spill"  # One column more than the header. Polars overlooks extra fields when it skips columns.
NOT_DECODED = "part of it is not in {}. Name its encoding, as in --encoding cp1252, or save it as UTF-8"


@dataclass(frozen=True, eq=False)
class CsvPart(InferredPart):
    """One CSV file."""

    source: Bytes
    dialect: Dialect

    def scan(self, batch: int = SAMPLE_ROWS + 1) -> pl.LazyFrame:
        return self._rows(self.dialect.names, batch)

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        names = self.dialect.names
        # A row is judged empty by these columns alone, since reading all others would slow a wide table.
        watched = {*names[:2], names[-1], *(read.name for read in reads.values())}
        return self.picked(self._rows([name for name in names if name in watched], CHUNK_ROWS), reads)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        """Polars parses the numbers itself, up to the first irregular row. The rest is read as text."""
        done = 0
        if self.rows is None and (dtypes := self._plain_types(request)):
            own = {field.name: getattr(self, field.name) for field in fields(self)}
            with suppress(pl.exceptions.ComputeError, _IrregularError):
                for chunk in InferredPart.chunks(_CleanCsvPart(**own, dtypes=dtypes), request):
                    yield chunk
                    done += chunk.rows
                return
        for chunk in super().chunks(request):
            if done < chunk.rows:
                yield Chunk(chunk.rows - done, partial(_from_row, done, chunk))
            done = max(done - chunk.rows, 0)

    def _plain_types(self, request: Request) -> dict[str, pl.DataType]:
        """The columns that Polars can parse as it scans, which is faster than converting their text."""
        found: dict[str, set[pl.DataType | None]] = {}
        for role in filter(None, [*request.roles.values(), request.where]):
            for name, kind in self._fit(role)[1].values():
                format = self.formats.get(name)
                found.setdefault(name, set()).add(format.plain_type(kind) if format else None)
        return {name: dtype for name, (dtype, *others) in found.items() if dtype is not None and not others}

    def _rows(self, names: list[str], size: int, dtypes: Mapping[str, pl.DataType] = {}) -> pl.LazyFrame:
        """These columns, without empty rows and repeats of the header."""
        schema = {name: dtypes.get(name, pl.String()) for name in [*self.dialect.names, _SPILL]}
        frame = pl.scan_csv(
            **scannable(self.source),
            has_header=False,
            skip_lines=self.dialect.lines,
            separator=self.dialect.separator,
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            glob=False,
        )
        kept = pl.Schema({name: schema[name] for name in names})
        return in_batches(frame.select(map(column, [*names, _SPILL])), self._checked, kept, size)

    def _checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        spill, cells = rows[_SPILL], rows.drop(_SPILL)
        if spill.count() and len(extra := spill.filter(spill.str.strip_chars() != "")):
            raise DataError(
                f"{self.name} has a row with more fields than its header's {len(self.dialect.header)}, "
                f'the extra one being "{extra[0][:60]}". Put quotes around any value that contains '
                f"{self.dialect.separator!r}."
            )
        header = dict(zip(self.dialect.names, self.dialect.header, strict=True))
        probe = min(cells, key=pl.Series.null_count)
        written = header[probe.name]
        # Only a row that is blank or the header in this one column can be so in all.
        if not (probe.has_nulls() or ((probe < "!") | (probe == written) | (probe == BOM + written)).any()):
            return cells
        bare = {name: column(name).str.strip_chars(" \t\r" + BOM).fill_null("") for name in cells.columns}
        empty = pl.all_horizontal(text == "" for text in bare.values())
        repeat = pl.all_horizontal(text == header[name].strip() for name, text in bare.items())
        return cells.filter(~empty & ~repeat)

    def cause(self, error: BaseException) -> str:
        if "invalid utf-8" in str(error) and not isinstance(self.source, Url):
            return NOT_DECODED.format("UTF-8")
        if "CSV malformed" in str(error) or "not properly escaped" in str(error):
            return (
                'a quote (") is not closed, or stands inside a field. Quote that field, and double the quote'
            )
        return super().cause(error)


class _IrregularError(Exception):
    """A row is empty, has an extra field, or holds a number that Float64 cannot tell from the next."""


@dataclass(frozen=True, eq=False)
class _CleanCsvPart(CsvPart):
    """The fast way to read a file. It fails at any irregular row, such as a repeated header."""

    dtypes: Mapping[str, pl.DataType]

    def stored(self, reads: Mapping[str, Read]) -> pl.LazyFrame:
        wanted = {*self.dtypes, *(read.name for read in reads.values())}
        names = [name for name in self.dialect.names if name in wanted]
        return self.picked(self._rows(names, CHUNK_ROWS, self.dtypes), reads)

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        return stored if name in self.dtypes else super().convert(stored, name, kind)

    def _checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        numberless = pl.all_horizontal(column(name).is_null() for name in self.dtypes)
        long = any(beyond_float(values).any() for values in rows if values.dtype == pl.Float64)
        if long or rows[_SPILL].count() or rows.select(numberless.any()).item():
            raise _IrregularError
        return rows


def _from_row(first: int, chunk: Chunk) -> dict[str, pa.Array]:
    return {alias: values.slice(first) for alias, values in chunk.load().items()}
