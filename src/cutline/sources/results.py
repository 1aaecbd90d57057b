"""Results that Cutline saved, read back; and the guard that keeps text in their CSV form from running."""

import json
from pathlib import Path

import polars as pl

from cutline.errors import ArgumentError, first_line

# Quotes before the sign are matched too, so that taking one quote off restores any text.
_FORMULA = r"^'*[=+\-@\t\r]"


def guarded(text: pl.Expr) -> pl.Expr:
    """Text that a spreadsheet would run as a formula, behind a single quote. Plain numbers stay."""
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(r"^[+-]?\d+(\.\d+)?$")
    return pl.when(is_formula).then("'" + text).otherwise(text)


def read_result(path: Path) -> pl.DataFrame:
    """A table that `-o` wrote. From CSV and JSON every column comes as text."""
    try:
        if path.suffix.lower() == ".parquet":
            return pl.scan_parquet(path, glob=False, hive_partitioning=False).collect()
        if path.suffix.lower() == ".json":
            rows = json.loads(path.read_bytes(), parse_float=str, parse_int=str)
            return pl.DataFrame(rows, infer_schema_length=None).cast(pl.String)
        table = pl.read_csv(path, glob=False, infer_schema=False)
    except (pl.exceptions.PolarsError, OSError, ValueError, TypeError) as error:
        raise ArgumentError(f"Cannot read {path}: {first_line(error)}.") from error
    return table.select(pl.all().str.replace(f"^'({_FORMULA[1:]})", "${1}"))
