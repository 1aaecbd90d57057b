"""Where a table lies in delimited text: its separator, its header, and whether its last line is a case."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from unicodedata import normalize

from cutline.errors import DataError

_SEPARATORS = [",", ";", "\t", "|"]
TOP_ROWS, _TOP_CHARACTERS = 100, 1 << 14
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """The top of a file."""

    separator: str
    header: tuple[str, ...]  # As it is written.
    lines: int  # Up to the end of the header.

    @property
    def names(self) -> list[str]:
        """A name for each column. Repeats become `score#1` and `score#2`, so that neither is just taken."""
        names = [normalize("NFC", cell.strip()) or f"column_{k}" for k, cell in enumerate(self.header, 1)]
        total, seen = Counter(names), Counter[str]()
        for index, name in enumerate(names):
            seen[name] += 1
            names[index] = name if total[name] == 1 else f"{name}#{seen[name]}"
        return names

    def has_stray_quotes(self, text: str) -> bool:
        """Whether a quote stands inside a field, as in `5" disk` or after a space. Polars then miscounts."""
        edge = re.escape(self.separator) + r"\n"
        whole_field = rf'(?<![^{edge}])"(?:[^"]++|"")*+(?:"(?![^{edge}])|\Z)'
        return '"' in re.sub(whole_field, "", text)

    def check_end(self, head: str, tail: str, name: str) -> None:
        """Refuse a last line that is cut off, or is a note or a total. It could pass for a case."""
        last = tail.rstrip(f" \r\n{self.separator}").rpartition("\n")[2]
        line = tail[tail.rindex(last) :].partition("\n")[0].rstrip("\r")
        if not line or line.count('"') % 2:  # The end of a field of several lines.
            return
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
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


def find_layout(head: str, expected: Collection[str]) -> Layout | None:
    """The header is the row with the most expected names, and then the most words. None if all is blank."""
    separator = _separator(head)
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = [Layout(separator, tuple(row), reader.line_num) for row in islice(reader, TOP_ROWS)]
    wanted = {name.strip().casefold() for name in expected}

    def likeness(row: Layout) -> tuple[bool, int, int]:
        cells = [cell.strip().casefold() for cell in row.header if cell.strip()]
        words = sum(not re.fullmatch(r"[-+\d.,%e]+", cell) for cell in cells)
        return len(cells) > 1, len(wanted.intersection(cells)), words

    return max((row for row in rows if "".join(row.header).strip()), key=likeness, default=None)


def _separator(head: str) -> str:
    if told := re.match(r'"?sep=([ -~\t])"?\n', head):
        return told[1]
    lines = head.splitlines(keepends=True)
    top = "".join(lines[:TOP_ROWS])[: max(_TOP_CHARACTERS, sum(map(len, lines[:3])))]
    present = [separator for separator in _SEPARATORS if separator in top]
    if len(present) < 2:
        return next(iter(present), ",")
    from clevercsv import Detector

    dialect = Detector().detect(top, delimiters=present)
    return (dialect and dialect.delimiter) or present[0]
