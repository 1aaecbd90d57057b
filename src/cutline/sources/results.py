"""Results that Cutline saved, read back; and the guard that keeps text in their CSV form from running."""

import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeAlias

import polars as pl

from cutline.errors import ArgumentError, first_line
from cutline.sources.parts import Request, Role, find_column
from cutline.sources.sources import Opening, open_table

Saved: TypeAlias = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str]
TABLE_ENDINGS = (".csv", ".json", ".parquet", ".tsv", ".xlsx")

# Quotes before the sign are matched too, so that taking one quote off restores any text.
_FORMULA = r"^'*[=+\-@\t\r]"


def guarded(text: pl.Expr) -> pl.Expr:
    """Text that a spreadsheet would run as a formula, behind a single quote. Plain numbers stay."""
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(r"^[+-]?\d+(\.\d+)?$")
    return pl.when(is_formula).then("'" + text).otherwise(text)


def saved_table(
    saved: Saved, unnamed: str, signs: Collection[str], numbers: Collection[str]
) -> tuple[pl.DataFrame, str]:
    """A frame or a file, and its name. A text file's columns come as text, but for any of the `numbers`.

    A CSV file that starts with the header of `-o`, which has the `signs`, is read to the letter. One that a
    person has typed or saved again is read as predictions are.
    """
    if isinstance(saved, pl.DataFrame | pl.LazyFrame):
        return saved.lazy().collect(), unnamed
    path = Path(saved)
    try:
        if path.suffix.lower() == ".parquet":
            return pl.scan_parquet(path, glob=False, hive_partitioning=False).collect(), str(saved)
        if path.suffix.lower() == ".json":
            rows = json.loads(path.read_bytes(), parse_float=str, parse_int=str)
            return pl.DataFrame(rows, infer_schema_length=None).cast(pl.String), str(saved)
        with path.open("rb") as file:
            header = file.readline().strip()
        is_own = b"\r" not in header and {sign.encode() for sign in signs} <= set(header.split(b","))
        table = _as_written(path) if is_own else _typed(path, numbers)
    except (pl.exceptions.PolarsError, OSError, ValueError, TypeError) as error:
        raise ArgumentError(f"Cannot read {path}: {first_line(error)}.") from error
    return table.with_columns(pl.col(pl.String).str.replace(f"^'({_FORMULA[1:]})", "${1}")), str(saved)


def with_names(table: pl.DataFrame, names: Iterable[str], keys: Collection[str] = ()) -> pl.DataFrame:
    """With these columns in Cutline's own spelling, whatever letter case they were saved in. Keys stay."""
    own = dict.fromkeys(name for name in table.columns if name not in keys)
    return table.rename({found: n for n in names if n not in keys and (found := find_column(own, n))})


def _as_written(path: Path) -> pl.DataFrame:
    """All but the empty rows, which an editor or a spreadsheet adds."""
    table = pl.read_csv(path, glob=False, infer_schema=False)
    return table.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))


def _typed(path: Path, numbers: Collection[str]) -> pl.DataFrame:
    (part,) = open_table(path, Opening(expected=numbers)).parts
    own = {name: dtype for name, dtype in part.schema.items() if name not in part.hive}
    roles = {
        name: Role("SOURCE", name, name, "natural" if dtype.is_temporal() else "key")
        for name, dtype in own.items()
    }
    spelled = {name: "_".join(name.casefold().split()) for name in own}  # Such as `Review threshold`.
    spelled = {name: known for name, known in spelled.items() if known in numbers}
    roles |= {name: Role("SOURCE", name, name, "number") for name in spelled}
    with part.reading():
        table = part.select(Request(roles)).collect().cast({pl.Date: pl.String}).rename(spelled)
    # A separator at the end of each line makes a column with no name and no values.
    return pl.DataFrame(
        [values for values in table if values.count() or not values.name.startswith("column_")]
    )
