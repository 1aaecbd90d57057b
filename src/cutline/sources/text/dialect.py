"""The dialect of delimited text: its separator, its header, and whether its last line is a row of data."""

import csv
import io
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any
from unicodedata import normalize

from cutline.errors import DataError
from cutline.sources.schemas import unique_names

TOP_ROWS = 100
_NUMBER = re.compile(r"[-+\d.,%e]+")
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_ORANGE_ROLES = re.compile(r"(class|meta|ignore|weight|\w+=\S+| )*+")


@dataclass(frozen=True)
class Dialect:
    """How one file lays out its table."""

    separator: str
    header: tuple[str, ...]  # As it is written.
    lines: int  # Before the first row of data.

    @property
    def names(self) -> list[str]:
        """A name for each column."""
        cells = enumerate(self.header, 1)
        return unique_names([normalize("NFC", cell.strip()) or f"column_{k}" for k, cell in cells])

    def has_stray_quotes(self, text: str) -> bool:
        """Whether a quote stands inside a field, as in `5" disk` or after a space. Polars then miscounts."""
        edge = re.escape(self.separator) + r"\n"
        whole_field = rf'(?<![^{edge}])"(?:[^"]++|"")*+(?:"(?![^{edge}])|\Z)'
        return '"' in re.sub(whole_field, "", text)

    def check_end(self, head: str, tail: str, name: str) -> None:
        """Refuse a last line that is cut off, or is a note or a total. It could pass for data."""
        _, above, last = tail.rstrip(f" \r\n{self.separator}").rpartition("\n")
        line = tail[tail.rindex(last) :].partition("\n")[0].rstrip("\r")
        if not above or line.count('"') % 2:  # The end of a very long field, or of one of several lines.
            return
        cells = next(read_rows([line], self.separator))
        first = next((cell.strip() for cell in cells if cell.strip()), "")
        width = max(k for k, name in enumerate(self.header, 1) if name.strip())
        others = (head + tail).split("\n", self.lines)[-1].replace(line, "")
        if len(cells) < width and (len(cells) == 1 or tail.endswith(line)):
            cause = "which lacks fields. If the file was cut off, get it again; if that is a note, delete it"
        elif _TOTAL.fullmatch(first) and first not in others:  # A model may well be called `average`.
            cause = "which looks like a row of totals. Delete it, or move it up if it is a case"
        else:
            return
        raise DataError(f'{name} ends in the line "{line[:80]}", {cause}.')


def read_rows(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    """A `csv.reader` that takes fields of any length."""
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=strict)


def find_dialect(head: str, expected: Collection[str]) -> Dialect | None:
    """The dialect under which the first lines look most like a table. None if they are blank."""
    told = re.match(r'"?sep=([ -~\t])"?\n', head)
    others = [separator for separator in ";\t|" if separator in head]
    separators = told[1] if told else [",", *others, *[" "] * (" " in head.partition("\n")[0])]
    wanted = {name.strip().casefold() for name in expected}
    found = filter(None, (_try_separator(head, separator, wanted) for separator in separators))
    return max(found, key=lambda pair: pair[0], default=((), None))[1]


def _try_separator(head: str, separator: str, wanted: set[str]) -> tuple[tuple[int, ...], Dialect] | None:
    """How well a separator fits, and the dialect with it."""
    reader = read_rows(io.StringIO(head), separator)
    rows = [(row, reader.line_num) for row in islice(reader, TOP_ROWS)]
    ranks = {k: _header_rank(row, wanted) for k, (row, _) in enumerate(rows) if "".join(row).strip()}
    if not ranks:
        return None
    at = max(ranks, key=ranks.__getitem__)
    header, (is_table, named, _) = rows[at][0], ranks[at]
    at += 2 * _is_orange([row for row, _ in rows[at + 1 : at + 3]])
    body, lines = [rows[k][0] for k in ranks if k > at], rows[at][1]
    if _has_row_names(header, body, separator, head.split("\n", lines)[-1]):
        header = ["", *header]
    if separator == " " and (any(len(row) != len(header) for row in body) or "" in header[1:]):
        return None  # Words, or columns that spaces line up.
    fitting = [row for row in body if not "".join(row[len(header) :]).strip()]
    numbers = [sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in row) for row in fitting]
    fit = named > 1, is_table and separator != " ", sum(map(bool, numbers)), sum(numbers), len(fitting)
    return fit, Dialect(separator, tuple(header), lines)


def _header_rank(row: list[str], wanted: set[str]) -> tuple[bool, int, int]:
    """The header has several cells, the most of the wanted names, and then the most words."""
    cells = [cell.strip().casefold() for cell in row if cell.strip()]
    return len(cells) > 1, len(wanted.intersection(cells)), sum(not _NUMBER.fullmatch(c) for c in cells)


def _is_orange(rows: list[list[str]]) -> bool:
    """Whether these two rows are the types and roles that Orange writes below the names."""
    if len(rows) < 2 or "continuous" not in rows[0] or any(map(_NUMBER.fullmatch, rows[0])):
        return False
    return all(map(_ORANGE_ROLES.fullmatch, rows[1]))


def _has_row_names(header: list[str], body: list[list[str]], separator: str, text: str) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R's `write.table` does."""
    if {len(row) for row in body} != {len(header) + 1} or not any(row[-1].strip() for row in body):
        return False
    # Between commas, the extra field could as well be the second half of a number such as `0,9`.
    if separator == "," and not (text.startswith('"') and re.search(r",-?\d+\.\d", text)):
        return False
    return len({row[0] for row in body}) == len(body)
