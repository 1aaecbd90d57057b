"""The page's one kind of table. It can be searched, sorted and saved, and wraps where it is too wide."""

import re
from collections.abc import Sequence
from html import unescape
from typing import Any

import polars as pl

from cutline.reporting.columns import Column
from cutline.reporting.markup import LONGEST_WORD, Content, Html, markup, tag
from cutline.sources.results import guarded
from cutline.wording import key_text

MOST_ROWS = 5_000  # For the tables that could have any number. Their notes say when it is reached.
FIRST_ROWS = 25  # These show at first, and without JavaScript.
_SEARCHED_FROM, _STACKED_FROM = 11, 4  # Rows that bring a search; columns that may not fit a phone.
_WIDTH, _MARGINS = 130, 3  # In letters: of the page, also on paper, and around a cell.
_SMALL = 12 / 14  # The size of an interval's letters, beside those of its figure.


def table(name: str, title: str, columns: Sequence[Column], first: int) -> tuple[Html, dict[str, Any]]:
    """The markup of the first rows, and the data from which the script shows and saves all of them."""
    size, ranks = len(columns[0].cells), [column.ranks() for column in columns]
    blocks = _blocks(columns)
    rows = [[_row([columns[k] for k in block], row) for row in range(size)] for block in blocks]

    def head(k: int) -> Html:
        column, sorts = columns[k], ranks[k] is not None and size > 2
        text = tag("button", column.title, type="button", data_sorts=k) if sorts else column.title
        if not column.is_text:
            return tag("th.figure", text, scope="col")
        return tag("th", text, scope="col", style=f"--word: {_longest_word(column)}ch")

    drawn = [
        tag(
            "table" + ".stacked" * (len(block) >= _STACKED_FROM),
            tag("thead", tag("tr", map(head, block))),
            tag("tbody", own[:first]),
            aria_label=title + ", continued" * bool(number),
        )
        for number, (block, own) in enumerate(zip(blocks, rows, strict=True))
    ]
    search = tag(
        "input", type="search", placeholder="Search", aria_label=f"Search {title}", autocomplete="off"
    )
    csv = _csv([series for column in columns for series in column.saved])
    foot = [
        tag("span", f"The first {first:,} of {size:,} rows." * (size > first), role="status"),
        tag("button.all", "Show all", type="button", hidden=""),
        tag("button.save", "Save as CSV", type="button", aria_label=f"Save {title} as CSV") if csv else None,
    ]
    whole = tag(
        "div.table" + ".short" * (size < _SEARCHED_FROM),
        search if size >= _SEARCHED_FROM else None,
        tag("div.scroll", drawn),
        tag("p.foot", foot),
        id=name,
    )
    return whole, {"rows": rows, "ranks": ranks, "first": first, "csv": csv}


def _row(columns: Sequence[Column], row: int) -> Html:
    first, *others = columns
    cells = (tag("td" if c.is_text else "td.figure", c.cells[row], data_label=c.title) for c in others)
    return tag("tr", tag("th", first.cells[row], scope="row"), cells)


def _blocks(columns: Sequence[Column]) -> list[list[int]]:
    """The columns' numbers, in even runs that fit the page. The first column leads each of them."""
    widths = [_width(column) + _MARGINS for column in columns]

    def within(room: int) -> list[list[int]]:
        blocks = [[0]]
        for k in range(1, len(columns)):
            if len(blocks[-1]) > 1 and sum(widths[j] for j in (*blocks[-1], k)) > room:
                blocks.append([0])
            blocks[-1].append(k)
        return blocks

    fewest = len(within(_WIDTH))
    return next(blocks for blocks in map(within, range(_WIDTH + 1)) if len(blocks) == fewest)


def _width(column: Column) -> float:
    """A cell's later lines are in smaller letters."""
    lines = (enumerate(_lines(cell)) for cell in column.cells[:FIRST_ROWS])
    longest = max((len(line) * (_SMALL if k else 1) for own in lines for k, line in own), default=0)
    heading = max(map(len, column.title.split()), default=0)
    if not longest:  # A drawing.
        return LONGEST_WORD
    if column.is_text:
        return min(max(longest, heading), LONGEST_WORD)
    return max(longest, min(heading, LONGEST_WORD))


def _longest_word(column: Column) -> int:
    """The letters for which a column of text keeps room, so that only longer words are broken."""
    words = (word for cell in column.cells[:FIRST_ROWS] for line in _lines(cell) for word in line.split())
    return min(max(map(len, words), default=0), LONGEST_WORD)


def _lines(cell: Content) -> list[str]:
    return [unescape(re.sub("<[^>]*>", "", line)) for line in re.split("(?=<small)", markup(cell))]


def _csv(saved: Sequence[pl.Series]) -> str:
    """Text that a spreadsheet would run is guarded, in the heading too. Two columns may share a name."""
    if not saved:
        return ""
    heading = pl.DataFrame({str(k): [series.name] for k, series in enumerate(saved)})
    body = pl.DataFrame({str(k): _plain(series) for k, series in enumerate(saved)})
    return "".join(
        part.with_columns(
            guarded(pl.col(name)).alias(name) for name, dtype in part.schema.items() if dtype == pl.String
        ).write_csv(include_header=False)
        for part in (heading, body)
    )


def _plain(series: pl.Series) -> pl.Series:
    if series.dtype.is_numeric() or series.dtype == pl.String:
        return series
    return pl.Series([None if value is None else key_text(value) for value in series], dtype=pl.String)
