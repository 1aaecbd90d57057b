"""Dates and times in their usual spellings."""

import re

import polars as pl

ISO = "%Y-%m-%d"
_CLOCKS = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p")
_ZONED_CLOCKS = (" %H:%M:%S%.f%#z", " %H:%M%#z")
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"

# A format is tried only on text of its shape, since the parser's %Y would take `24` for the year 24.
_SHAPES = {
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
    for shape, formats in _SHAPES.items()
    for format in formats
}
_ANY_SHAPE = "|".join(dict.fromkeys(_SHAPE_OF.values()))


def date_type(text: pl.Series) -> pl.DataType:
    """Times that state their offset are taken to UTC, since a column has only one zone."""
    if text.str.contains(_ZONE).any():
        return pl.Datetime("us", "UTC")
    return pl.Datetime("us") if text.str.contains(r"\d:\d\d").any() else pl.Date()


def read_dates(text: pl.Series, format: str, dtype: pl.DataType) -> pl.Series:
    """Dates in this format, with or without a time of day. Null for whatever does not fit."""
    text = text.str.strip_chars()
    if format in _SHAPE_OF:
        text = text.set(~text.str.contains(_SHAPE_OF[format]).fill_null(True), None)
    if dtype == pl.Date:
        return text.str.to_date(format, strict=False)
    if "%H" in format or "%I" in format:
        return text.str.to_datetime(format, time_unit="us", strict=False).cast(dtype)
    zoned = getattr(dtype, "time_zone", None) is not None
    text = text.str.replace(r"(\d)(T|, )(\d\d?:)", "$1 $3")
    text = text.str.replace(" ?(Z|UTC)$", "+00:00") if zoned else text
    found = pl.Series([None], dtype=dtype).new_from_index(0, len(text))
    for clock in _ZONED_CLOCKS if zoned else _CLOCKS:
        if found.null_count() > text.null_count():
            found = found.fill_null(text.str.to_datetime(format + clock, time_unit="us", strict=False))
    return found


def is_unambiguous(format: str) -> bool:
    """Whether text in this format's shape can be read in no other way."""
    return [format] in _SHAPES.values()


def best_formats(text: pl.Series, given: str | None) -> tuple[str, ...]:
    """The formats that fit the most values. Several mean that day and month could be swapped."""
    first = [value for value in text.head(100) if given or re.match(_ANY_SHAPE, value)]
    if not first:
        return ()
    dtype = date_type(text)
    if given is not None and read_dates(text, given, dtype).count():
        return (given,)
    known = [format for format, shape in _SHAPE_OF.items() if any(re.match(shape, value) for value in first)]
    if given is not None and len(known) > 1:
        return (given,)  # The file contradicts it, which must not pass in silence.
    dates = {format: read_dates(text, format, dtype) for format in known}
    most = max((found.count() for found in dates.values()), default=0)
    best = [format for format, found in dates.items() if most and found.count() == most]
    return tuple(best)
