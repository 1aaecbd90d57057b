"""Numbers as people and spreadsheets write them: `0,73`, `73%`, `1 234.5`, `NA`."""

import polars as pl

MARKS = (".", ",")
# No class is likely to have one of these names, so they stand for a missing label too.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
NO_NUMBER = (*MISSING, "none", ".", "?")


def is_missing(text: pl.Series, words: tuple[str, ...] = NO_NUMBER) -> pl.Series:
    """Which values are null, or a word for it."""
    return text.str.strip_chars().str.to_lowercase().is_in(words).fill_null(True)


def read_numbers(mark: str, text: pl.Series) -> pl.Series:
    """The numbers under this decimal mark. Null for text that is not a number."""
    plain = text if mark == "." else text.str.replace(".", "?", literal=True).str.replace(",", ".")
    numbers = plain.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers
    rest = (numbers.is_null() & text.is_not_null()).arg_true()
    return numbers.scatter(rest, _read_decorated(mark, text.gather(rest)))


def _read_decorated(mark: str, text: pl.Series) -> pl.Series:
    group, point = ("[, '’]", r"\.") if mark == "." else ("[. '’]", ",")  # noqa: RUF001
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    number = rf"^[+-]?(?:{whole}(?:{point}\d*)?(?:[eE][+-]?\d+| ?%)?|[iI]nf(?:inity)?)$".replace(
        r"\d", "[0-9]"
    )
    tidy = pl.first().str.replace_all(r"\s", " ").str.strip_chars().str.replace("−", "-")
    # Through an exponent, since 7.3 / 100 is not the double nearest to 0.073.
    plain = tidy.str.replace_all(group, "").str.replace(",", ".").str.replace("%", "e-2")
    return (
        text.to_frame()
        .select(pl.when(tidy.str.contains(number)).then(plain).cast(pl.Float64, strict=False))
        .to_series()
    )


def beyond_float(numbers: pl.Series) -> pl.Series:
    """Where Float64 no longer tells one integer from the next."""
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
        return {"."} if (text.str.contains(".", literal=True) & ~could_be_thousands).any() else set()
    if not text.str.contains("[.,]").any():
        return set()
    point, comma = (read_numbers(mark, text).is_not_null() for mark in MARKS)
    if (point | comma).sum() * 2 <= len(text):
        return set()
    return {mark for mark, only in zip(MARKS, (point & ~comma, comma & ~point), strict=True) if only.any()}


def read_unmarked(text: pl.Series, *, point_is_usual: bool) -> pl.Series:
    """The numbers, where no decimal mark is known. Null for a value that reads two ways."""
    point = read_numbers(".", text)
    if not text.str.contains("," if point_is_usual else "[.,]").any():
        return point
    comma = read_numbers(",", text)
    two_ways = (point != comma).fill_null(False)
    if point_is_usual:
        two_ways &= text.str.contains(",")
    return point.fill_null(comma).set(two_ways, None)
