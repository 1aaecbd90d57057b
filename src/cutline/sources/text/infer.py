"""The type, decimal mark and date format of each column of text, inferred from a sample of its rows."""

from dataclasses import replace

import polars as pl

from cutline.sources.text.convert import Notation, TextFormat, read_booleans
from cutline.sources.text.dates import best_formats, date_type, read_dates
from cutline.sources.text.numbers import are_numbers, decimal_marks, is_missing

SAMPLE_ROWS = 10_000


def infer_formats(
    sample: pl.DataFrame, file: str, notation: Notation, *, point_is_usual: bool, complete: bool
) -> dict[str, TextFormat]:
    """The format of each column of a sample."""
    values = {column.name: _present(column.alias("text")) for column in sample}
    shown = {name: decimal_marks(text) for name, text in values.items()}
    in_file = set().union(*shown.values())
    found = {}
    for name, text in values.items():
        marks = shown[name] or in_file
        # A column that proves both marks is read by the point, and refused at its first comma.
        decimal = notation.decimal or (max(marks) if len(marks) == 1 or shown[name] else None)
        example = text[len(text) // 2] if len(text) else ""
        found[name] = _with_type(
            TextFormat(name, file, example, decimal, point_is_usual, complete), text, notation
        )
    return found


def representatives(text: pl.Series, format: TextFormat) -> pl.Series:
    """A few values from which the same format is inferred as from all: one of each shape, or of each day."""
    text = text.alias("text").drop_nulls()
    if format.date_formats:
        text = text.unique()
        shapes = text.str.head(10) + text.str.slice(10).str.replace_all(r"\d", "0")
        return text.filter(shapes.is_first_distinct())
    odd = text.cast(pl.Float64, strict=False).is_null() | text.str.contains(r"^[+-]?0\d+$")
    whole = text.cast(pl.Int64, strict=False).is_not_null()
    others = text.filter(odd).unique()
    others = others.filter(others.str.replace_all("[1-9]", "1").is_first_distinct())
    return pl.concat([others, text.filter(whole).head(1), text.filter(~odd & ~whole).head(1)])


def _present(text: pl.Series) -> pl.Series:
    text = text.drop_nulls()
    if (numbers := text.cast(pl.Float64, strict=False)).is_not_nan().sum() == len(numbers):
        return text
    text = text.unique(maintain_order=True).str.strip_chars()
    return text.filter(~is_missing(text))


def _with_type(format: TextFormat, text: pl.Series, notation: Notation) -> TextFormat:
    if text.is_empty():
        return format
    formats = best_formats(text, notation.date_format)
    format = replace(format, date_formats=formats, date_type=date_type(text) if formats else pl.Date())
    if text[0].lower() in ("true", "false") and not read_booleans(text).has_nulls():
        return replace(format, natural=pl.Boolean())
    if text.str.contains("^[+-]?0[0-9]+$").any():
        return format  # A code, whose zeros a number would lose.
    if not (integers := text.cast(pl.Int64, strict=False)).has_nulls():
        long = not integers.is_between(-(2**53), 2**53).all()  # Identifiers, which Float64 would merge.
        return replace(format, natural=pl.Int64(), complete=format.complete or long)
    if not text.cast(pl.Float64, strict=False).has_nulls() or are_numbers(text):
        return format if text.str.contains("^[0-9]+$").all() else replace(format, natural=pl.Float64())
    if len(formats) == 1 and not read_dates(text, formats[0], format.date_type).has_nulls():
        return replace(format, natural=format.date_type)
    return format
