"""Results that Cutline saved, read back; and the guard that keeps text in their CSV form from running."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, DataError, first_line
from cutline.sources.dialects import Layout
from cutline.sources.notation import ISO, MISSING, Notation, best_date_formats, date_type, read_dates
from cutline.sources.opening import Opening, open_table
from cutline.sources.parts import Request
from cutline.sources.roles import Role, find_column

Saved: TypeAlias = pl.DataFrame | pl.LazyFrame | str | os.PathLike[str]
TABLE_ENDINGS = (".csv", ".json", ".parquet", ".tsv", ".xlsx")

_CODE_PAGES = [f"cp{number}" for number in (1252, 1250, 1251, *range(1253, 1259), 874, 932, 936, 949, 950)]

# Quotes before the sign are matched too, so that taking one quote off restores any text.
_FORMULA_START = r"'*[=+\-@\t\r]"


def guarded(text: pl.Expr) -> pl.Expr:
    """Text that a spreadsheet would run as a formula, behind a single quote. Plain numbers stay."""
    is_formula = text.str.contains(f"^{_FORMULA_START}") & ~text.str.contains(
        r"^[+-]?(\d+([.,]\d+)?([eE][+-]?\d+)?)$"
    )
    return pl.when(is_formula).then("'" + text).otherwise(text)


def _unguarded(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^'({_FORMULA_START})", "${1}")


def saved_table(
    saved: Saved, unnamed: str, signs: Collection[str], numbers: Collection[str]
) -> tuple[pl.DataFrame, str]:
    """A frame or a file, and its name. A text file's columns come as text, but for any of the `numbers`.

    A CSV file whose header has all the `signs` is taken to be as Cutline wrote it, and is read to the letter.
    One that a person has typed or saved again is read as predictions are.
    """
    if isinstance(saved, pl.DataFrame | pl.LazyFrame):
        return saved.lazy().collect(), unnamed
    path = Path(saved)
    try:
        return _read(path, signs, numbers), str(saved)
    except (pl.exceptions.PolarsError, OSError, ValueError, TypeError) as error:
        raise ArgumentError(f"Cannot read {path}: {first_line(error)}.") from error


def with_names(table: pl.DataFrame, names: Iterable[str], keys: Collection[str] = ()) -> pl.DataFrame:
    """With these columns in Cutline's own spelling, whatever letter case they were saved in. Keys stay."""
    columns = dict.fromkeys(name for name in table.columns if name not in keys)
    renames = {}
    for name in names:
        saved_name = find_column(columns, name)
        if saved_name and name not in keys:
            renames[saved_name] = name
    return table.rename(renames)


def _read(path: Path, signs: Collection[str], numbers: Collection[str]) -> pl.DataFrame:
    if path.suffix.lower() == ".parquet":
        return pl.scan_parquet(path, glob=False, hive_partitioning=False).collect()
    if path.suffix.lower() == ".json":
        rows = json.loads(path.read_bytes(), parse_float=str, parse_int=str)
        return pl.DataFrame(rows, infer_schema_length=None).cast(pl.String)
    content = path.read_bytes()
    header = content.partition(b"\n")[0].strip()
    has_signs = bool(signs) and {sign.encode() for sign in signs} <= set(header.split(b","))
    is_utf8 = content.decode(errors="ignore").encode() == content
    if has_signs and is_utf8 and b"\r" not in header:
        table = _read_verbatim(path)
    else:
        table = _read_leniently(path, numbers, None if is_utf8 else _code_page(content))
    return table.with_columns(_unguarded(pl.col(pl.String)))


def _code_page(content: bytes) -> str | None:
    """That in which the file has the letters that its `exact_keys` escape. A guess can take è for č."""
    letters = {chr(int(code, 16)) for code in re.findall(rb"\\u([0-9a-f]{4})", content)}
    fitting = (name for name in _CODE_PAGES if letters <= set(content.decode(name, errors="ignore")))
    return next(fitting, None) if letters else None


def _read_verbatim(path: Path) -> pl.DataFrame:
    """All but the empty rows, which an editor or a spreadsheet adds."""
    table = pl.read_csv(path, glob=False, infer_schema=False)
    return table.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))


def _read_leniently(path: Path, numbers: Collection[str], encoding: str | None) -> pl.DataFrame:
    (part,) = open_table(path, Opening(Notation(encoding=encoding), layout=Layout(expected=numbers))).parts
    roles = {}
    renames = {}
    for name, dtype in part.schema.items():
        if name in part.hive:
            continue
        plain_name = "_".join(name.casefold().split())  # `Review threshold` is `review_threshold`.
        if plain_name in numbers:
            roles[name] = Role("SOURCE", name, name, "number")
            renames[name] = plain_name
        else:
            roles[name] = Role("SOURCE", name, name, "natural" if dtype.is_temporal() else "key")
    with part.reading():
        table = part.select(Request(roles)).collect().cast({pl.Date: pl.String}).rename(renames)
    # A separator at the end of each line makes a column with no name and no values.
    columns = [values for values in table if values.count() or not values.name.startswith("column_")]
    return pl.DataFrame(columns)


# Keys, which a spreadsheet rewrites


def exact_keys(keys: pl.DataFrame) -> pl.Series:
    """Each row's keys as a JSON list of text, which no spreadsheet takes for a number or a date."""
    texts = [_as_text(key) for key in keys]
    rows = zip(*texts, strict=True)
    return pl.Series([json.dumps(row) for row in rows], dtype=pl.String)


def _as_text(key: pl.Series) -> pl.Series:
    if key.dtype == pl.Binary:
        return key.bin.encode("hex")
    return key.dt.to_string() if key.dtype == pl.Duration else key.cast(pl.String)


def with_exact_keys(table: pl.DataFrame, names: Sequence[str], exact: pl.Series) -> pl.DataFrame:
    """The table with those keys put back that a spreadsheet has rewritten. One that was edited stays."""
    originals = [_list_of(text, len(names)) for text in exact.cast(pl.String)]
    restored = []
    for place, name in enumerate(names):
        if table.schema[name] == pl.String:
            pairs = zip(table[name], (row[place] for row in originals), strict=True)
            texts = [old if old is not None and _is_rewritten(old, new) else new for new, old in pairs]
            restored.append(pl.Series(name, texts, pl.String))
    return table.with_columns(restored)


def _list_of(text: str | None, length: int) -> list[str | None]:
    """The keys of `exact_keys`. They tell nothing once a key's column has been added or taken out."""
    with suppress(ValueError):
        keys = json.loads(text or "")
        if isinstance(keys, list) and len(keys) == length:
            return [key if isinstance(key, str) else None for key in keys]
    return [None] * length


def _is_rewritten(old: str, new: str | None) -> bool:
    """Whether the new text is how a spreadsheet, or the reader of its file, spells the old one."""
    tidy = unicodedata.normalize("NFC", old.strip())
    if new is None or not new.strip():
        return tidy.lower() in MISSING
    if new in (old, tidy, old.encode().decode("cp1252", errors="replace")) or (
        new.lower() == tidy.lower() and tidy.lower() in ("true", "false")
    ):
        return True
    with suppress(ValueError):
        number = float(new.replace(",", "."))
        if "e+" in new.lower():  # A long number keeps as few as three digits.
            return math.isclose(number, float(old), rel_tol=0.005)
        return number == float(f"{float(old):.15g}")
    with suppress(ValueError):
        return _is_same_time(datetime.fromisoformat(old), new)
    return False


def _is_same_time(time: datetime, text: str) -> bool:
    """In any order of day, month and year, and with the month by its number or its English name."""
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    if time.strftime("%b").lower() in text.lower():
        numbers.insert(0, time.month)
    is_iso = re.match(r"\d{4}-\d\d-\d\d", text)
    if is_iso and numbers[:3] != [time.year, time.month, time.day]:
        return False
    days = [sorted([year, time.month, time.day]) for year in (time.year, time.year % 100)]
    hour, minute, *_ = [*numbers[3:], 0, 0]
    if re.search(r"[ap]m", text.lower()):
        hour = hour % 12 + (12 if "pm" in text.lower() else 0)
    return sorted(numbers[:3]) in days and (hour, minute) == (time.hour, time.minute)


def saved_dates(text: pl.Series, dtype: pl.DataType, origin: str) -> pl.Series | None:
    """A key's text as dates or times, or None if it is not that. Refuses to guess which is the month."""
    present = text.drop_nulls()
    if present.is_empty():
        return text.cast(dtype)
    formats = best_date_formats(present, None)
    if formats in ((), (ISO,)):
        if isinstance(dtype, pl.Datetime):
            return text.str.to_datetime(time_zone=dtype.time_zone).cast(dtype)
        return text.str.to_date(ISO)
    dates, *others = (read_dates(text, format, date_type(present)) for format in formats)
    if not all(dates.equals(other) for other in others):
        raise DataError(
            f'In {origin}, "{text.name}" has dates such as {present[0]}, in which day and month could be '
            "either way round. Write them as in 2025-01-31."
        )
    if dates.count() < len(present):
        return None
    if isinstance(dtype, pl.Datetime) and getattr(dates.dtype, "time_zone", None) is None:
        dates = dates.cast(pl.Datetime).dt.replace_time_zone(dtype.time_zone)
    return dates.cast(dtype).alias(text.name)


# Types of columns

_PLAIN_TYPES: dict[str, pl.DataType] = {
    str(dtype()).lower(): dtype()
    for dtype in (
        *(pl.Boolean, pl.Date, pl.Time, pl.String, pl.Float16, pl.Float32, pl.Float64),
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
    )
}


def type_to_json(dtype: Any) -> Any:
    """A type as text, or as JSON if it has parts. One that no rule computes with is written as text's."""
    if isinstance(dtype, pl.Datetime):
        return ["Datetime", dtype.time_unit, dtype.time_zone or ""]
    if isinstance(dtype, pl.Decimal):
        return ["Decimal", dtype.precision or 38, dtype.scale]
    if isinstance(dtype, pl.Array):
        return ["Array", type_to_json(dtype.inner), dtype.size]
    if isinstance(dtype, pl.List):
        return ["List", type_to_json(dtype.inner)]
    if isinstance(dtype, pl.Struct):
        return {field.name: type_to_json(field.dtype) for field in dtype.fields}
    return str(dtype) if str(dtype).lower() in _PLAIN_TYPES else "String"


def type_from_json(value: Any) -> pl.DataType:
    """The inverse of `type_to_json`."""
    if isinstance(value, str):
        return _PLAIN_TYPES[value.lower()]
    if isinstance(value, dict):
        return pl.Struct({name: type_from_json(field) for name, field in value.items()})
    kind, *parts = value
    if kind == "Datetime":
        return pl.Datetime(parts[0], parts[1] or None)
    if kind == "Decimal":
        return pl.Decimal(*parts)
    inner = type_from_json(parts[0])
    return pl.Array(inner, parts[1]) if kind == "Array" else pl.List(inner)
