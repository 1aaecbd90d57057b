"""Converting a column of text to numbers, dates, classes or keys.

The first rows only choose how to read. Every value is checked as it is read, so a surprise further down
is either read rightly or refused by name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Literal, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, DataError
from cutline.sources.text import advice
from cutline.sources.text.dates import ISO, read_dates
from cutline.sources.text.numbers import (
    MARKS,
    MISSING,
    NO_NUMBER,
    beyond_float,
    is_missing,
    read_numbers,
    read_unmarked,
)

# What a role reads a column as: a score or weight; a label; a segment or identifier; a date or datetime.
_OfRole: TypeAlias = Literal["number", "class", "key", "time"]
# Inside an expression: its own type, or what its neighbour calls for, which may be text, text in a label,
# a number, or a date in quotes.
_InExpression: TypeAlias = Literal["value", "text", "word", "operand", "moment"]
# For a query of the user's own it has the type that suits all of its rows.
Kind: TypeAlias = _OfRole | _InExpression | Literal["natural", "stored"]


@dataclass(frozen=True)
class Notation:
    """The options that say how text is written."""

    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, *MARKS):
            raise ArgumentError(f'--decimal is "." or ",", not "{self.decimal}".')
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ArgumentError(f'--encoding "{self.encoding}" is unknown. Try cp1252 or utf-16.') from None
        if self.date_format is not None and "%" not in self.date_format:
            raise ArgumentError(f'--date-format is a pattern such as %d/%m/%Y, not "{self.date_format}".')


class _ConversionError(DataError):
    """Raised inside a query, from where Polars raises it anew with its plan added."""

    def __init__(self, message: str) -> None:
        super().__init__(message.partition("\n\nThis error occurred")[0])


@dataclass(frozen=True)
class TextFormat:
    """How one column of one file writes its values."""

    column: str
    file: str
    example: str
    decimal: str | None
    point_is_usual: bool  # Whether `1.234` is a decimal when nothing else tells.
    complete: bool  # Whether every row was seen.
    natural: pl.DataType = pl.String()  # noqa: RUF009
    date_formats: tuple[str, ...] = (ISO,)  # Several, where day and month could be swapped.
    date_type: pl.DataType = pl.Date()  # noqa: RUF009

    @property
    def place(self) -> str:
        return f'The column "{self.column}" of {self.file}'

    def convert(self, stored: pl.Expr, kind: Kind) -> pl.Expr:
        """The text as this kind of use needs it."""
        if kind == "stored":
            return stored
        if kind == "time" and self.natural.is_numeric() and not self.date_formats:
            raise ArgumentError(self.numbers_as_time())
        read, dtype = self._reader(kind)
        return stored.alias("text").map_batches(read, dtype, is_elementwise=True)

    def numbers_as_time(self) -> str:
        """Why a column of numbers cannot serve as the time, and an expression that does."""
        example = read_unmarked(pl.Series([self.example]), point_is_usual=True).item() or 0
        return f"{self.place} must hold dates, not numbers. {advice.for_time(self.column, example)}."

    def plain_type(self, kind: Kind) -> pl.DataType | None:
        """A type that Polars can parse the column as while it scans, with the same values as `convert`."""
        if kind == "class":
            return pl.Int8() if self.natural == pl.Int64 else None
        is_float = kind != "stored" and self.natural.is_numeric() and self._reader(kind)[1] == pl.Float64
        return pl.Float64() if is_float and self.decimal == "." else None

    def _reader(self, kind: Kind) -> tuple[Callable[[pl.Series], pl.Series], pl.DataType]:
        natural, is_text = self.natural, self.natural == pl.String
        dated = natural.is_temporal() or (is_text and len(self.date_formats) > 1)
        # ISO dates among other text can be compared as text. No other spelling can.
        if kind == "moment" and (self.date_formats != (ISO,) or not is_text):
            kind = "time"
        if kind in ("class", "word"):
            return self._classes, pl.String()
        if (kind == "time" and self.date_formats) or (kind in ("value", "operand") and dated):
            return self._dates, self.date_type
        if kind in ("key", "text") or (is_text and kind not in ("number", "operand")):
            return tidied, pl.String()
        if natural == pl.Boolean:
            return self._booleans, natural
        if natural == pl.Int64 and kind != "number" and self.complete:
            return self._integers, natural
        return self._numbers, pl.Float64()  # Rows below the sample may have decimals.

    def _numbers(self, text: pl.Series) -> pl.Series:
        if self.decimal is None:
            numbers = read_unmarked(text, point_is_usual=self.point_is_usual)
        else:
            numbers = read_numbers(self.decimal, text)
        for long in text.filter(beyond_float(numbers)).str.extract(r"^\s*(-?\d+)\s*$").drop_nulls():
            raise _ConversionError(
                f"{self.place} holds {long}, too long to be exact as a number. Use it as text."
            )
        if (value := _first_failure(text, numbers)) is None:
            return numbers
        readings = [read_numbers(mark, pl.Series([value])).item() for mark in MARKS]
        if None not in readings:
            cause = f"which could be {readings[0]:g} or {readings[1]:g}. Give the decimal mark with --decimal"
        elif readings != [None, None]:
            cause = f'but its decimal mark is "{self.decimal}". Write all of its numbers in one way'
        else:
            usual = "Mend it, write NA if it is missing, or leave it out with --where"
            cause = f"which is not a number. {advice.for_number(self.column, value) or usual}"
        raise _ConversionError(f'{self.place} holds "{value}", {cause}.')

    def _integers(self, text: pl.Series) -> pl.Series:
        integers = text.str.strip_chars().cast(pl.Int64, strict=False)
        if (value := _first_failure(text, integers)) is not None:
            raise _ConversionError(
                f'{self.place} holds "{value}" below whole numbers. Use CAST(… AS DOUBLE).'
            )
        return integers

    def _booleans(self, text: pl.Series) -> pl.Series:
        truths = read_booleans(text)
        if (value := _first_failure(text, truths)) is not None:
            raise _ConversionError(f'{self.place} holds "{value}" among true and false. Mend it.')
        return truths

    def _dates(self, text: pl.Series) -> pl.Series:
        if len(self.date_formats) > 1 and len(given := text.filter(~is_missing(text))):
            options = " or ".join(f"--date-format {format}" for format in self.date_formats)
            raise _ConversionError(
                f'{self.place} is ambiguous: in "{given[0]}", day and month could be either way round. '
                f"Give {options}."
            )
        dates = _by_value(text, partial(read_dates, format=self.date_formats[0], dtype=self.date_type))
        if (value := _first_failure(text, dates)) is not None:
            raise _ConversionError(
                f'{self.place} holds "{value}", which is not a date like the others '
                f"({self.date_formats[0]}). Mend it, or give the pattern with --date-format."
            )
        return dates

    def _classes(self, text: pl.Series) -> pl.Series:
        if text.str.len_bytes().max() == 1 and not text.is_in([".", "?"]).any():
            return text

        def read(values: pl.Series) -> pl.Series:
            values = values.set(is_missing(values, MISSING if self.natural == pl.String else NO_NUMBER), None)
            return _tidied(values).str.replace(r"^(-?\d+),0{1,2}$", "$1")

        return _by_value(text, read)


def in_calendar(times: pl.Series) -> pl.Series:
    """The times, unless one lies outside the years that Python has dates for."""
    if not times.cast(pl.Date).is_between(date.min, date.max).all():
        raise _ConversionError(
            "--time gives dates outside the years 1 to 9999. Give it the bare column for advice."
        )
    return times


def tidied(text: pl.Series) -> pl.Series:
    """Text without outer spaces, and with its accents composed in one way (NFC)."""
    repeats = text.head(1000).n_unique() < 500
    return _by_value(text, _tidied) if repeats else _tidied(text)


def _tidied(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    lengths = text.str.len_bytes()
    if lengths.sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    return text.replace("", None) if lengths.min() == 0 else text


def read_booleans(text: pl.Series) -> pl.Series:
    """Null for what is neither true nor false."""
    words = text.str.strip_chars().str.to_lowercase()
    return words.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)


def _by_value(text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Read each distinct value once."""
    values = text.unique().drop_nulls()
    found = read(values)
    if found.equals(values, check_dtypes=True):
        return text
    return text.replace_strict(values, found, default=None, return_dtype=found.dtype)


def _first_failure(text: pl.Series, found: pl.Series) -> str | None:
    """The first value that could not be converted, other than a word such as `NA`."""
    if found.null_count() == text.null_count():
        return None
    rest = text.filter(found.is_null())
    return next((value.strip()[:60] for value in rest.filter(~is_missing(rest)).head(1)), None)
