"""Delimited text. Every column is read as typed, and converted for the role that it plays."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cutline.errors import DataError, first_line
from cutline.inputs.parts import Kind, Part


@dataclass(frozen=True, eq=False)
class TextPart(Part):
    """One CSV file."""

    path: Path

    def scan(self) -> pl.LazyFrame:
        return pl.scan_csv(self.path, glob=False, infer_schema=False)

    def convert(self, stored: pl.Expr, name: str, kind: Kind) -> pl.Expr:
        dtype = self.schema[name]
        if kind == "number" or (kind == "value" and dtype.is_numeric()):
            return stored.cast(pl.Float64)
        if kind in ("time", "value") and dtype.is_temporal():
            return stored.str.strptime(dtype)  # type: ignore[arg-type]
        return stored


def open_text(path: Path) -> TextPart:
    """Read a file's header, and the types of its first rows."""
    try:
        schema = pl.scan_csv(path, glob=False, try_parse_dates=True).collect_schema()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"Cannot read {path} as CSV: {first_line(error)}.") from error
    return TextPart(str(path), schema, None, path.absolute())
