"""The page's one kind of table. It can be searched, sorted and saved, and wraps where it is too wide."""

import re
from collections.abc import Sequence
from html import unescape
from typing import Any

import polars as pl

from cutline.reporting.columns import Column
from cutline.reporting.markup import Content, Html, markup, tag
from cutline.sources.results import guarded
from cutline.wording import key_text

MOST_ROWS = 5_000  # For the tables that could have any number. Their notes say when it is reached.
FIRST_ROWS = 25  # These show at first, and without JavaScript.
_SEARCHED_FROM, _STACKED_FROM = 11, 4  # Rows that bring a search; columns that are too many for a phone.
# In letters: the page's width, also on paper; a cell's margins; and the room that text is given to wrap in.
_WIDTH, _MARGINS, _TEXT_WIDTH = 128, 3, 22


def table(name: str, title: str, columns: Sequence[Column], first: int) -> tuple[Html, dict[str, Any]]:
    """The markup of the first rows, and the data from which the script shows and saves all of them."""
    size, ranks = len(columns[0].cells), [column.ranks() for column in columns]
    blocks = _blocks(columns)
    rows = [[_row([columns[k] for k in block], row) for row in range(size)] for block in blocks]

    def head(k: int) -> Html:
        column, sorts = columns[k], ranks[k] is not None and size > 2
        text = tag("button", column.title, type="button", data_sorts=k) if sorts else column.title
        return tag("th" if column.is_text else "th.figure", text, scope="col")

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
    """The columns' numbers, in runs that fit the page. The first column leads each of them."""
    widths, blocks = [_width(column) + _MARGINS for column in columns], [[0]]
    for k in range(1, len(columns)):
        if len(blocks[-1]) > 1 and sum(widths[j] for j in (*blocks[-1], k)) > _WIDTH:
            blocks.append([0])
        blocks[-1].append(k)
    return blocks


def _width(column: Column) -> int:
    longest = max((len(line) for cell in column.cells[:FIRST_ROWS] for line in _lines(cell)), default=0)
    heading = max(map(len, column.title.split()), default=0)
    if not longest:  # A drawing.
        return _TEXT_WIDTH
    return (
        min(max(longest, heading), _TEXT_WIDTH) if column.is_text else max(longest, min(heading, _TEXT_WIDTH))
    )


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
