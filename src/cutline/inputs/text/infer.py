"""What the first rows of a column of text show it to be."""

from dataclasses import replace

import polars as pl

from cutline.inputs.text.convert import Notation, Spelling, truths_of
from cutline.inputs.text.dates import ISO, best_formats, date_type, read_dates
from cutline.inputs.text.numbers import are_numbers, is_missing, marks_shown

SAMPLE_ROWS = 10_000


def spell(
    sample: pl.DataFrame, place: str, notation: Notation, *, point_is_usual: bool, complete: bool
) -> dict[str, Spelling]:
    """The spelling of each column of a sample."""
    values = {column.name: _present(column.alias("text")) for column in sample}
    shown = {name: marks_shown(text) for name, text in values.items()}
    in_file = set().union(*shown.values())
    found = {}
    for name, text in values.items():
        marks = shown[name] or in_file
        # A column that proves both marks is read by the point, and refused at its first comma.
        decimal = notation.decimal or (max(marks) if len(marks) == 1 or shown[name] else None)
        blank = Spelling(
            f'The column "{name}" of {place}',
            pl.String(),
            decimal,
            point_is_usual,
            (ISO,),
            pl.Date(),
            complete,
        )
        found[name] = _judged(blank, text, notation)
    return found


def witnesses(text: pl.Series, spelling: Spelling) -> pl.Series:
    """A few values that are spelled in all the ways of the rest: one of each shape, or of each day."""
    text = text.alias("text").drop_nulls()
    if spelling.formats:
        text = text.unique()
        shapes = text.str.head(10) + text.str.slice(10).str.replace_all(r"\d", "0")
        return text.filter(shapes.is_first_distinct())
    odd = text.cast(pl.Float64, strict=False).is_null() | text.str.contains(r"^[+-]?0\d+$")
    whole = text.cast(pl.Int64, strict=False).is_not_null()
    others = text.filter(odd).unique()
    others = others.filter(others.str.replace_all("[1-9]", "1").is_first_distinct())
    return pl.concat([others, text.filter(whole).head(1), text.filter(~odd & ~whole).head(1)])


def revised(spelling: Spelling, values: pl.Series, notation: Notation) -> Spelling:
    """The spelling of the whole column, given its `witnesses`."""
    given = replace(notation, decimal=spelling.decimal)
    found = spell(values.to_frame("text"), "", given, point_is_usual=spelling.point_is_usual, complete=True)
    return replace(found["text"], place=spelling.place)


def _present(text: pl.Series) -> pl.Series:
    text = text.drop_nulls()
    if (numbers := text.cast(pl.Float64, strict=False)).is_not_nan().sum() == len(numbers):
        return text
    text = text.unique(maintain_order=True).str.strip_chars()
    return text.filter(~is_missing(text))


def _judged(spelling: Spelling, text: pl.Series, notation: Notation) -> Spelling:
    if text.is_empty():
        return spelling
    formats = best_formats(text, notation.date_format)
    spelling = replace(spelling, formats=formats, dates=date_type(text) if formats else pl.Date())
    if text[0].lower() in ("true", "false") and not truths_of(text).has_nulls():
        return replace(spelling, natural=pl.Boolean())
    if text.str.contains("^[+-]?0[0-9]+$").any():
        return spelling  # A code, whose zeros a number would lose.
    if not (integers := text.cast(pl.Int64, strict=False)).has_nulls():
        long = not integers.is_between(-(2**53), 2**53).all()  # Identifiers, which Float64 would merge.
        return replace(spelling, natural=pl.Int64(), complete=spelling.complete or long)
    if not text.cast(pl.Float64, strict=False).has_nulls() or are_numbers(text):
        return spelling if text.str.contains("^[0-9]+$").all() else replace(spelling, natural=pl.Float64())
    if len(formats) == 1 and not read_dates(text, formats[0], spelling.dates).has_nulls():
        return replace(spelling, natural=spelling.dates)
    return spelling
