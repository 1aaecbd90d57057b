"""Telling a header from a first row of data, and `--columns`, which names the columns of a file without one.

A row of data that is taken for the header is lost, and a header that is taken for data is one case too many.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cutline.errors import ArgumentError, DataError, listing, plural, shortened
from cutline.sources.notation import NO_NUMBER
from cutline.spelling import spell

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)? ?%?", re.IGNORECASE)
_YEARS = range(1900, 2101)


class HasNamesError(ArgumentError):
    """`--columns` was given for a table that has names of its own."""


def parse_names(columns: str | Iterable[object] | None) -> tuple[str, ...]:
    """The names that `--columns` gives, one by one or with commas between them."""
    if columns is None:
        return ()
    pieces = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns
    names = tuple(name.strip() for piece in pieces for name in str(piece).split(","))
    if not names or "" in names:
        example = spell("--columns", "id,label,score")
        raise ArgumentError(f"{spell('--columns')} takes a name for each column, as in {example}.")
    folded_names = _folded(names)
    repeats = [name for name in names if folded_names.count(name.casefold()) > 1]
    if repeats:
        raise ArgumentError(f'{spell("--columns")} has "{repeats[0]}" twice. Give each column its own name.')
    return names


def is_number(cell: str) -> bool:
    """Whether a cell is a number, under either decimal mark."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_headed_by(header: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row is just these names."""
    return _folded(header[: _width(header)]) == _folded(names)


def check_header(header: Sequence[str], body: list[list[str]], file: str, expected: Collection[str]) -> None:
    """Refuse a header that could be a row of data. The `expected` names speak for it."""
    corner, *names = _folded(header) or [""]
    if not corner and len(names) > 1 and set(names) <= set(_folded(expected)):
        return  # A square table as pandas writes it, whose first column names its rows.
    if _could_be_data(_columns(header, body), _folded(expected)):
        raise no_header_error(header, file)


def no_header_error(row: Sequence[str], file: str) -> DataError:
    """Says that the row which would be the header looks like data."""
    return DataError(
        f'{file} seems to have no header: "{shortened(", ".join(row))}" looks like a row of data. Add a '
        f"header, or name the columns of the predictions in their order with {spell('--columns')}. If that "
        "row is the header, give its own names there."
    )


def check_names(names: Sequence[str], rows: list[list[str]], file: str) -> None:
    """Refuse names that do not suit a file's first rows, which are all to be read as data."""
    first_row, *body = rows
    shares_a_word = any(cell in _folded(names) and not is_number(cell) for cell in _folded(first_row))
    columns = _columns(first_row, body)
    # `0,1` is as likely a label and a score.
    is_numbered = len(columns) > 2 and first_row[0].strip() in ("", "0") and _numbers_are_names(columns)
    if shares_a_word or is_numbered or any(column.is_word_over_numbers for column in columns):
        raise HasNamesError(
            f"{file} seems to have a header: {listing(first_row)}. {spell('--columns')} is for a file "
            f"without one. Leave it out, and name the file's own columns, as with {spell('--label')}."
        )
    filled_width = max(map(_width, rows))
    if not filled_width <= len(names) <= max(map(len, rows)):
        raise ArgumentError(
            f"{spell('--columns')} gives {plural(len(names), 'name')}, but {file} has "
            f"{plural(filled_width, 'column')}. Name them all, in their order."
        )


class _Column(NamedTuple):
    """A cell of the row that may be the header, and the first values below it. None of them is missing."""

    heading: str
    values: list[str]

    @property
    def is_word_over_numbers(self) -> bool:
        return not is_number(self.heading) and bool(self.values) and all(map(is_number, self.values))

    @property
    def has_fractions(self) -> bool:
        return any(is_number(value) and re.search(r"[.,]\d", value) for value in self.values)

    @property
    def heading_fits_in(self) -> bool:
        """Whether the heading is one of the values, or the number from which they count on."""
        if self.heading in self.values:
            return True
        if not self.heading.isdecimal() or len(self.values) < 2:
            return False
        return self.values[:2] == [str(int(self.heading) + step) for step in (1, 2)]


def _columns(header: Sequence[str], body: list[list[str]]) -> list[_Column]:
    headings = _folded(header)
    rows = [_folded(row) for row in body]
    if not all(is_number(heading) for heading in headings if heading):
        rows = [row for row in rows if row != headings]  # As where files were joined end to end.
    columns = []
    for number, heading in enumerate(headings):
        values = [row[number] for row in rows if number < len(row) and row[number] not in NO_NUMBER]
        if heading not in NO_NUMBER:
            columns.append(_Column(heading, values))
    return columns


def _could_be_data(columns: list[_Column], expected: Collection[str]) -> bool:
    if any(column.is_word_over_numbers for column in columns):
        return False
    words = [column for column in columns if not is_number(column.heading)]
    if len(words) == len(columns):
        return _are_classes(columns)
    if any(column.heading_fits_in for column in words):
        return True
    # A name with a digit in it is more likely the first row's id.
    if any(column.heading in expected and not re.search(r"\d", column.heading) for column in words):
        return False
    return not _numbers_are_names(columns)


def _are_classes(columns: list[_Column]) -> bool:
    """Whether two headings are classes, which stand both in a column of labels and in one of predictions."""
    values_by_column = [set(column.values) for column in columns]
    classes = [
        column for column in columns if sum(column.heading in values for values in values_by_column) > 1
    ]
    return len(classes) > 1


def _numbers_are_names(columns: list[_Column]) -> bool:
    """Whether the numbers among the headings count the columns as pandas does, or are years or classes."""
    numbered = [column for column in columns if is_number(column.heading)]
    if not all(column.heading.isdecimal() for column in numbered):
        return False
    numbers = [int(column.heading) for column in numbered]
    if len(set(numbers)) < len(numbers) or all(column.heading_fits_in for column in numbered):
        return False
    if numbers == list(range(len(numbers))) or all(number in _YEARS for number in numbers):
        return True
    if len(numbers) > 2 and numbers == list(range(1, len(numbers) + 1)):
        return True
    return max(numbers) > 1 and len(numbers) > 1 and all(column.has_fractions for column in numbered)


def _folded(cells: Iterable[str]) -> list[str]:
    return [cell.strip().casefold() for cell in cells]


def _width(row: Sequence[str]) -> int:
    """The cells up to the last one that is filled."""
    return max((number for number, cell in enumerate(row, 1) if cell.strip()), default=0)
