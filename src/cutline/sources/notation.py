"""Values as people and spreadsheets write them: `0,73`, `73%`, `1 234.5`, `NA`, `25 Mar 2024`, `TRUE`.

Each reader takes a column of text, and gives null for a value that it cannot read.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from cutline.errors import ArgumentError
from cutline.spelling import spell, spell_quoted

DECIMAL_MARKS = (".", ",")
# No class is likely to have one of these names, so they stand for a missing label too.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
NO_NUMBER = (*MISSING, "none", ".", "?")


@dataclass(frozen=True)
class Notation:
    """The options that say how text is written."""

    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise ArgumentError(f'{spell("--decimal")} is "." or ",", not "{self.decimal}".')
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            option = spell_quoted("--encoding", str(self.encoding))
            raise ArgumentError(f"{option} is unknown. Try cp1252 or utf-16.") from None
        if self.date_format is not None and "%" not in self.date_format:
            raise ArgumentError(
                f'{spell("--date-format")} is a pattern such as %d/%m/%Y, not "{self.date_format}".'
            )


# Words


def is_missing(text: pl.Series, words: tuple[str, ...] = NO_NUMBER) -> pl.Series:
    """Which values are null, or a word for it."""
    return text.str.strip_chars().str.to_lowercase().is_in(words).fill_null(True)


def read_booleans(text: pl.Series) -> pl.Series:
    """`true` and `false`, in any letter case."""
    words = text.str.strip_chars().str.to_lowercase()
    return words.replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)


def read_classes(text: pl.Series, missing_words: tuple[str, ...]) -> pl.Series:
    """Labels as tidy text, in which `1,0` is `1`."""
    if text.str.len_bytes().max() == 1 and not text.is_in([".", "?"]).any():
        return text

    def read(labels: pl.Series) -> pl.Series:
        labels = labels.set(is_missing(labels, missing_words), None)
        return _tidy_each(labels).str.replace(r"^(-?\d+),0{1,2}$", "$1")

    return by_distinct_value(text, read)


def tidied(text: pl.Series) -> pl.Series:
    """Text without outer spaces, and with its accents composed in one way (NFC). Empty text is null."""
    repeats_often = text.head(1000).n_unique() < 500
    return by_distinct_value(text, _tidy_each) if repeats_often else _tidy_each(text)


def _tidy_each(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    lengths = text.str.len_bytes()
    is_ascii = lengths.sum() == text.str.len_chars().sum()
    if not is_ascii:
        text = text.str.normalize("NFC")
    return text.replace("", None) if lengths.min() == 0 else text


def by_distinct_value(text: pl.Series, read: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """The same as `read(text)`, but each distinct value is read only once."""
    spellings = text.unique().drop_nulls()
    values = read(spellings)
    if values.equals(spellings, check_dtypes=True):
        return text
    return text.replace_strict(spellings, values, default=None, return_dtype=values.dtype)


# Numbers


def read_numbers(mark: str, text: pl.Series) -> pl.Series:
    """The numbers under this decimal mark."""
    with_point = text
    if mark == ",":  # A point is no decimal mark here, so it has to make the cast fail.
        with_point = text.str.replace(".", "?", literal=True).str.replace(",", ".")
    numbers = with_point.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    unread = (numbers.is_null() & text.is_not_null()).arg_true()
    return numbers.scatter(unread, _read_formatted_numbers(mark, text.gather(unread)))


def _read_formatted_numbers(mark: str, text: pl.Series) -> pl.Series:
    """Numbers with thousands separators, a percent sign, outer spaces or a typographic minus."""
    separator = "[, '’]" if mark == "." else "[. '’]"  # noqa: RUF001
    in_thousands = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"  # 1,234,567
    in_lakhs = rf"[1-9][0-9]?(?:{separator}[0-9]{{2}})+{separator}[0-9]{{3}}"  # 12,34,567
    finite = rf"(?:[0-9]*|{in_thousands}|{in_lakhs})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+| ?%)?"
    number = rf"^[+-]?(?:{finite}|[iI]nf(?:inity)?)$"

    tidy = pl.first().str.replace_all(r"\s", " ").str.strip_chars().str.replace("−", "-")
    # A percentage goes through an exponent, since 7.3 / 100 is not the double nearest to 0.073.
    plain = tidy.str.replace_all(separator, "").str.replace(",", ".").str.replace("%", "e-2")
    numbers = pl.when(tidy.str.contains(number)).then(plain).cast(pl.Float64, strict=False)
    return text.to_frame().select(numbers).to_series()


def read_unmarked_numbers(text: pl.Series, *, point_is_usual: bool) -> pl.Series:
    """The numbers, where no decimal mark is known. A value that could be read in two ways is not read."""
    by_point = read_numbers(".", text)
    if not text.str.contains("," if point_is_usual else "[.,]").any():
        return by_point
    by_comma = read_numbers(",", text)
    is_ambiguous = (by_point != by_comma).fill_null(False)
    if point_is_usual:
        is_ambiguous &= text.str.contains(",")
    return by_point.fill_null(by_comma).set(is_ambiguous, None)


def beyond_float(numbers: pl.Series) -> pl.Series:
    """Which numbers are so large that Float64 cannot tell one integer from the next."""
    return (numbers.abs() >= 2**53) & numbers.is_finite()


def are_numbers(text: pl.Series) -> bool:
    """Whether every value is a number, under one decimal mark or the other."""
    if text.str.contains(r"^[a-hj-zA-HJ-Z]|[0-9][-/:][0-9]").any():  # Words and dates, which are slow to try.
        return False
    return not read_numbers(".", text).fill_null(read_numbers(",", text)).has_nulls()


def decimal_marks(text: pl.Series) -> set[str]:
    """The decimal marks that a column of numbers proves. `0,123` proves one, and `1,234` does not."""
    if not text.cast(pl.Float64, strict=False).has_nulls():
        could_be_thousands = text.str.contains(r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$")
        proves_point = text.str.contains(".", literal=True) & ~could_be_thousands
        return {"."} if proves_point.any() else set()
    if not text.str.contains("[.,]").any():
        return set()
    fits_point = read_numbers(".", text).is_not_null()
    fits_comma = read_numbers(",", text).is_not_null()
    if (fits_point | fits_comma).sum() * 2 <= len(text):  # It is mostly words.
        return set()
    marks = set()
    if (fits_point & ~fits_comma).any():
        marks.add(".")
    if (fits_comma & ~fits_point).any():
        marks.add(",")
    return marks


# Dates

ISO = "%Y-%m-%d"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ZONED_CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M%#z")
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"

# A format is tried only on text of its shape, since the parser's %Y would take `24` for the year 24.
_FORMATS_BY_SHAPE = {
    r"\d{4}-\d\d?-\d\d?": [ISO],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d?\.\d\d?": ["%Y.%m.%d"],
    r"(19|20)\d{6}": ["%Y%m%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"],
    r"\d\d?-\d\d?-\d\d": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[A-Za-z]{3}-\d\d": ["%d-%b-%y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%B %d, %Y"],
}
_SHAPE_OF = {
    format: f"^{shape}($|[ T,])".replace(r"\d", "[0-9]")
    for shape, formats in _FORMATS_BY_SHAPE.items()
    for format in formats
}
_ANY_SHAPE = "|".join(dict.fromkeys(_SHAPE_OF.values()))


def date_type(text: pl.Series) -> pl.DataType:
    """Times that state their offset are taken to UTC, since a column has only one zone."""
    if text.str.contains(_ZONE).any():
        return pl.Datetime("us", "UTC")
    if text.str.contains(r"\d:\d\d").any():
        return pl.Datetime("us")
    return pl.Date()


def read_dates(text: pl.Series, format: str, dtype: pl.DataType) -> pl.Series:
    """Dates in this format, with or without a time of day."""
    text = text.str.strip_chars()
    if format in _SHAPE_OF:
        has_shape = text.str.contains(_SHAPE_OF[format]).fill_null(True)
        text = text.set(~has_shape, None)
    if dtype == pl.Date:
        return text.str.to_date(format, strict=False)
    if "%H" in format or "%I" in format:
        return text.str.to_datetime(format, time_unit="us", strict=False).cast(dtype)
    is_zoned = isinstance(dtype, pl.Datetime) and dtype.time_zone is not None
    text = text.str.replace(r"(\d)(T|, )(\d\d?:)", "$1 $3")
    if is_zoned:
        text = text.str.replace(" ?(Z|UTC)$", "+00:00")
    times = pl.Series([None], dtype=dtype).new_from_index(0, len(text))
    for clock in _ZONED_CLOCKS if is_zoned else _CLOCKS:
        if times.null_count() > text.null_count():
            times = times.fill_null(text.str.to_datetime(format + clock, time_unit="us", strict=False))
    return times


def is_unambiguous(format: str) -> bool:
    """Whether text in this format's shape can be read in no other way."""
    return [format] in _FORMATS_BY_SHAPE.values()


def best_date_formats(text: pl.Series, users_format: str | None) -> tuple[str, ...]:
    """The formats that fit the most values. Several mean that day and month could be swapped."""
    examples = [value for value in text.head(100) if users_format or re.match(_ANY_SHAPE, value)]
    if not examples:
        return ()
    dtype = date_type(text)
    if users_format is not None and read_dates(text, users_format, dtype).count():
        return (users_format,)
    candidates = [
        format for format, shape in _SHAPE_OF.items() if any(re.match(shape, value) for value in examples)
    ]
    if users_format is not None and len(candidates) > 1:
        return (users_format,)  # The file contradicts it, which must not pass in silence.
    fitting = {format: read_dates(text, format, dtype).count() for format in candidates}
    most = max(fitting.values(), default=0)
    if most == 0:
        return ()
    return tuple(format for format, count in fitting.items() if count == most)
