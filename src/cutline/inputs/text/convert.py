"""A column of text: its values in the type that a use needs.

The first rows only choose how to read. Every value is checked as it is read, so a surprise further down
is either read rightly or refused by name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, DataError
from cutline.inputs.text.dates import ISO, read_dates
from cutline.inputs.text.numbers import MARKS, MISSING, NO_NUMBER, beyond_float, is_missing, undecided, under

# What a role reads a column as: a score or weight; a label; a segment or identifier; a date or datetime.
_OfRole: TypeAlias = Literal["number", "class", "key", "time"]
# Inside an expression it is what it naturally is, unless it stands beside text, beside text in a label,
# beside a number, or beside a date in quotes.
_InExpression: TypeAlias = Literal["value", "text", "word", "operand", "moment"]
# For a query of the user's own it has the type that suits all of its rows.
Kind: TypeAlias = _OfRole | _InExpression | Literal["natural", "stored"]


@dataclass(frozen=True)
class Notation:
    """What the user has said of how text is written."""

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


class _UnreadError(DataError):
    """Raised inside a query, from where Polars raises it anew with its plan added."""

    def __init__(self, message: str) -> None:
        super().__init__(message.partition("\n\nThis error occurred")[0])


@dataclass(frozen=True)
class Spelling:
    """How one column of one file writes its values."""

    place: str  # The column and the file, for messages.
    natural: pl.DataType
    decimal: str | None
    point_is_usual: bool  # Whether `1.234` is a decimal when nothing else tells.
    formats: tuple[str, ...]
    dates: pl.DataType
    complete: bool  # Whether every row was seen.

    def convert(self, stored: pl.Expr, kind: Kind) -> pl.Expr:
        """The text as this kind of use needs it."""
        if kind == "stored":
            return stored
        if kind == "time" and self.natural.is_numeric() and not self.formats:
            raise ArgumentError(
                f"{self.place} holds numbers, not dates. If a spreadsheet saved its dates so, format them "
                'as dates there, or use "CAST(CAST(COLUMN AS INT) - 25569 AS DATE)".'
            )
        read, dtype = self._reader(kind)
        return stored.alias("text").map_batches(read, dtype, is_elementwise=True)

    def plain_type(self, kind: Kind) -> pl.DataType | None:
        """A type in which Polars' own parser gives this use the same values, wherever it gives any."""
        if kind == "class":
            return pl.Int8() if self.natural == pl.Int64 else None
        is_float = kind != "stored" and self.natural.is_numeric() and self._reader(kind)[1] == pl.Float64
        return pl.Float64() if is_float and self.decimal == "." else None

    def _reader(self, kind: Kind) -> tuple[Callable[[pl.Series], pl.Series], pl.DataType]:
        natural, is_text = self.natural, self.natural == pl.String
        dated = natural.is_temporal() or (is_text and len(self.formats) > 1)
        # ISO dates among other text can be compared as text. No other spelling can.
        if kind == "moment" and (self.formats != (ISO,) or not is_text):
            kind = "time"
        if kind in ("class", "word"):
            return self._classes, pl.String()
        if (kind == "time" and self.formats) or (kind in ("value", "operand") and dated):
            return self._dates, self.dates
        if kind in ("key", "text") or (is_text and kind not in ("number", "operand")):
            return tidied, pl.String()
        if natural == pl.Boolean:
            return self._booleans, natural
        if natural == pl.Int64 and kind != "number" and self.complete:
            return self._integers, natural
        return self._numbers, pl.Float64()  # Below a run of whole numbers there may be any other.

    def numbers(self, text: pl.Series) -> pl.Series:
        """Null for what is no number."""
        if self.decimal is None:
            return undecided(text, point_is_usual=self.point_is_usual)
        return under(self.decimal, text)

    def _numbers(self, text: pl.Series) -> pl.Series:
        numbers = self.numbers(text)
        for long in text.filter(beyond_float(numbers)).str.extract(r"^\s*(-?\d+)\s*$").drop_nulls():
            raise _UnreadError(
                f"{self.place} holds {long}, too long to be exact as a number. Use it as text."
            )
        if (value := _unread(text, numbers)) is None:
            return numbers
        readings = [under(mark, pl.Series([value])).item() for mark in MARKS]
        if None not in readings:
            cause = f"which could be {readings[0]:g} or {readings[1]:g}. Give the decimal mark with --decimal"
        elif readings != [None, None]:
            cause = f'but its decimal mark is "{self.decimal}". Write all of its numbers in one way'
        else:
            cause = "which is not a number. Mend it, write NA if it is missing, or leave it out with --where"
        raise _UnreadError(f'{self.place} holds "{value}", {cause}.')

    def _integers(self, text: pl.Series) -> pl.Series:
        integers = text.str.strip_chars().cast(pl.Int64, strict=False)
        if (value := _unread(text, integers)) is not None:
            raise _UnreadError(f'{self.place} holds "{value}" below whole numbers. Use CAST(… AS DOUBLE).')
        return integers

    def _booleans(self, text: pl.Series) -> pl.Series:
        truths = truths_of(text)
        if (value := _unread(text, truths)) is not None:
            raise _UnreadError(f'{self.place} holds "{value}" among true and false. Mend it.')
        return truths

    def _dates(self, text: pl.Series) -> pl.Series:
        if len(self.formats) > 1 and len(given := text.filter(~is_missing(text))):
            options = " or ".join(f"--date-format {format}" for format in self.formats)
            raise _UnreadError(
                f'{self.place} is ambiguous: in "{given[0]}", day and month could be either way round. '
                f"Give {options}."
            )
        dates = _by_value(text, partial(read_dates, format=self.formats[0], dtype=self.dates))
        if (value := _unread(text, dates)) is not None:
            raise _UnreadError(
                f'{self.place} holds "{value}", which is not a date like the others ({self.formats[0]}). '
                "Mend it, or give the pattern with --date-format."
            )
        return dates

    def _classes(self, text: pl.Series) -> pl.Series:
        if text.str.len_bytes().max() == 1 and not (text == ".").any():
            return text

        def read(values: pl.Series) -> pl.Series:
            values = values.set(is_missing(values, MISSING if self.natural == pl.String else NO_NUMBER), None)
            return _tidied(values).str.replace(r"^(-?\d+),0{1,2}$", "$1")

        return _by_value(text, read)


def tidied(text: pl.Series) -> pl.Series:
    """Text without the differences that nobody can see: outer spaces, and how accents are composed."""
    repeats = text.head(1000).n_unique() < 500
    return _by_value(text, _tidied) if repeats else _tidied(text)


def _tidied(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    lengths = text.str.len_bytes()
    if lengths.sum() != text.str.len_chars().sum():
        text = text.str.normalize("NFC")
    return text.replace("", None) if lengths.min() == 0 else text


def truths_of(text: pl.Series) -> pl.Series:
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


def _unread(text: pl.Series, found: pl.Series) -> str | None:
    """The first value that gave null and is no word for a missing one."""
    if found.null_count() == text.null_count():
        return None
    rest = text.filter(found.is_null())
    return next((value.strip()[:60] for value in rest.filter(~is_missing(rest)).head(1)), None)
