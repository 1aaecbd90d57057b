"""The page's tables as plain values: their cells, their columns, and how they are split to fit the page.

`templates/tables.html` has their markup, and `static/tables.js` searches, sorts and saves them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cutline.charts.theme import legible
from cutline.columns import ENDS
from cutline.reporting.numbers import interval_text
from cutline.sources.results import guarded
from cutline.wording import decimals_for, exact, key_text, number

MOST_ROWS = 5_000  # For the tables that could have any number. Their notes say when it is reached.
FIRST_ROWS = 25  # These show at first, and without JavaScript.

_FEWEST_ROWS_TO_SEARCH = 11
_FEWEST_COLUMNS_TO_STACK = 4  # So many may not fit a phone.

# Widths are in letters.
_PAGE_WIDTH = 130  # On paper too.
_CELL_MARGINS = 3
_LONGEST_WORD = 22  # A column makes room for words up to this length.
_SMALL_LETTER = 12 / 14  # That of a cell's later lines, such as an interval.

_TONES = {"better": "good", "passed": "good", "worse": "bad", "failed": "bad"}


@dataclass(frozen=True)
class Verdict:
    """The verdict of a test or a check."""

    word: str
    tone: str | None  # The CSS class that colours the word.
    detail: str = ""

    @classmethod
    def of(cls, word: str | None, detail: str = "") -> "Verdict":
        word = word or "untested"
        return cls(word, _TONES.get(word), detail)


@dataclass(frozen=True)
class Bar:
    """A value and its interval, drawn beside an upright line. Places are percentages of the width."""

    colour: str
    line: float | None
    value: float | None
    left: float | None  # The room to the left of the interval.
    right: float | None


@dataclass(frozen=True)
class Cell:
    text: str = ""
    verdict: Verdict | None = None  # In place of a text, or on a line below a figure.

    # In a column of text.
    is_code: bool = False
    swatch: str | None = None  # A model's colour, before its name.
    badge: str | None = None  # After a name.

    # In a column of figures.
    note: str | None = None  # On a line below, such as an interval.
    warning: str | None = None  # On a line below, in red.
    bar: Bar | None = None

    @property
    def pieces(self) -> list[str]:
        """The text, cut where a line may break. Long words may at their underscores and signs."""
        if all(len(word) <= _LONGEST_WORD for word in self.text.split()):
            return [self.text]
        return re.split("(?<=[_=/])", self.text)

    def lines(self) -> list[str]:
        """The text that a reader sees."""
        lines = [
            f"{self.text} {self.badge}" if self.badge else self.text,
            self.note,
            self.warning,
            self.verdict.word + self.verdict.detail if self.verdict else None,
        ]
        return [line for line in lines if line]


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Cell]
    saved: Sequence[pl.Series] = ()  # Its columns in the CSV file, unrounded.
    order: pl.Series | None = None  # What it sorts by. Default: the first that it saves.
    is_text: bool = False  # Text is searched, and wraps. Figures are aligned on the right.

    def ranks(self) -> list[int | None] | None:
        """Each row's place when sorted. None for a column that does not sort."""
        order = self.order
        if order is None and self.saved:
            order = self.saved[0]
        if order is None or order.dtype == pl.Null:
            return None
        if order.dtype.is_float():
            order = order.fill_nan(None)
        return order.rank("dense").to_list()

    @property
    def width(self) -> float:
        """The letters that it needs, going by its first rows."""
        widest_line = 0.0
        for cell in self.cells[:FIRST_ROWS]:
            for place, line in enumerate(cell.lines()):
                letter = 1 if place == 0 else _SMALL_LETTER
                widest_line = max(widest_line, len(line) * letter)
        if widest_line == 0:  # It holds drawings.
            return _LONGEST_WORD
        heading = max(map(len, self.title.split()), default=0)
        if self.is_text:
            return min(max(widest_line, heading), _LONGEST_WORD)
        return max(widest_line, min(heading, _LONGEST_WORD))

    @property
    def longest_word(self) -> int:
        """The letters for which a column of text keeps room, so that only longer words are broken."""
        words = []
        for cell in self.cells[:FIRST_ROWS]:
            words += " ".join(cell.lines()).split()
        return min(max(map(len, words), default=0), _LONGEST_WORD)


def texts(title: str, values: pl.Series, cells: Sequence[Cell] | None = None) -> Column:
    """A column of names or other text. `cells` are for showing the values in another way."""
    if cells is None:
        cells = [Cell(legible(value)) for value in values]
    return Column(title, cells, [values], is_text=True)


def code(title: str, values: pl.Series) -> Column:
    """A column of conditions."""
    return texts(title, values, [Cell(value, is_code=True) for value in values])


def groups(title: str, labels: Sequence[str], keys: pl.DataFrame, order: pl.Series | None = None) -> Column:
    """A column that shows each group by one label, and saves its keys. By default it sorts by the labels."""
    if order is None:
        order = pl.Series(labels)
    return Column(title, [Cell(label) for label in labels], keys.get_columns(), order, is_text=True)


def numbers(title: str, values: pl.Series, decimals: int | None = None) -> Column:
    if decimals is None:
        decimals = decimals_for(values)
    return Column(title, [Cell(number(value, decimals)) for value in values], [values])


def thresholds(values: pl.Series) -> Column:
    title = values.name.replace("_", " ").capitalize()
    return Column(title, [Cell(exact(value)) for value in values], [values])


def estimates(title: str, frame: pl.DataFrame, name: str) -> Column:
    """A column of figures, each above its interval where the frame has `NAME_low` and `NAME_high`."""
    figures = frame[[name + end for end in ("", *ENDS) if name + end in frame.columns]]
    decimals = decimals_for(figures[name])
    cells = [
        Cell(number(row[name], decimals), note=interval_text(row, name, decimals))
        for row in figures.iter_rows(named=True)
    ]
    return Column(title, cells, figures.get_columns())


def bars(frame: pl.DataFrame, name: str, colour: str, line: float | None = None) -> Column:
    """Each row's value and interval, drawn on a scale that all the rows share, with an upright `line`."""
    rows = frame[[name + end for end in ("", *ENDS)]].rows()
    drawn = [] if line is None else [line]
    for row in rows:
        drawn += [figure for figure in row if figure is not None]
    least = min(drawn, default=0)
    most = max(drawn, default=0)

    def place(figure: float) -> float:
        return round(100 * (figure - least) / (most - least), 1) if most > least else 50

    line_place = None if line is None else place(line)
    cells = []
    for value, low, high in rows:
        has_interval = low is not None and high is not None
        bar = Bar(
            colour,
            line_place,
            value=None if value is None else place(value),
            left=place(low) if has_interval else None,
            right=round(100.0 - place(high), 1) if has_interval else None,
        )
        cells.append(Cell(bar=bar))
    return Column("Interval", cells)


@dataclass(frozen=True)
class Block:
    """As many of a table's columns as fit the page. Its first column leads each block."""

    columns: list[Column]
    sort_keys: list[int | None]  # Each one's number in the whole table, or None if it does not sort.

    @property
    def is_stacked(self) -> bool:
        return len(self.columns) >= _FEWEST_COLUMNS_TO_STACK


@dataclass(frozen=True)
class Table:
    title: str  # It also names the CSV file.
    columns: Sequence[Column]  # The first names the rows.
    first: int  # How many rows show until the reader asks for all.

    @property
    def id(self) -> str:
        return "table-" + "-".join(re.findall("[a-z0-9]+", self.title.lower()))

    @property
    def size(self) -> int:
        return len(self.columns[0].cells)

    @property
    def first_rows(self) -> range:
        return range(min(self.first, self.size))

    @property
    def has_search(self) -> bool:
        return self.size >= _FEWEST_ROWS_TO_SEARCH

    @cached_property
    def ranks(self) -> list[list[int | None] | None]:
        return [column.ranks() for column in self.columns]

    @cached_property
    def blocks(self) -> list[Block]:
        """The fewest blocks that fit the page, made as even as they can be."""
        widths = [column.width + _CELL_MARGINS for column in self.columns]
        fewest = len(_split(widths, _PAGE_WIDTH))
        room = 0
        while len(_split(widths, room)) > fewest:
            room += 1

        blocks = []
        for places in _split(widths, room):
            sort_keys = [place if self.size > 2 and self.ranks[place] else None for place in places]
            blocks.append(Block([self.columns[place] for place in places], sort_keys))
        return blocks

    def csv(self) -> str:
        """The heading is written as a row of text, since two columns may share a name."""
        saved = [series for column in self.columns for series in column.saved]
        heading = pl.DataFrame({str(place): [series.name] for place, series in enumerate(saved)})
        body = pl.DataFrame({str(place): _numbers_or_text(series) for place, series in enumerate(saved)})
        return _guarded_csv(heading) + _guarded_csv(body)


def _split(widths: Sequence[float], room: int) -> list[list[int]]:
    """The columns' numbers, in runs that fit the room. Each has the first column and at least one more."""
    runs = [[0]]
    for place in range(1, len(widths)):
        run_width = sum(widths[other] for other in [*runs[-1], place])
        if len(runs[-1]) > 1 and run_width > room:
            runs.append([0])
        runs[-1].append(place)
    return runs


def _numbers_or_text(series: pl.Series) -> pl.Series:
    if series.dtype.is_numeric() or series.dtype == pl.String:
        return series
    return pl.Series([None if value is None else key_text(value) for value in series], dtype=pl.String)


def _guarded_csv(frame: pl.DataFrame) -> str:
    """The rows, with a guard on any text that a spreadsheet would run."""
    text_columns = [name for name, dtype in frame.schema.items() if dtype == pl.String]
    frame = frame.with_columns(guarded(pl.col(name)).alias(name) for name in text_columns)
    return frame.write_csv(include_header=False)
