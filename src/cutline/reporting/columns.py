"""The columns of the page's tables: what each shows, what it saves, and how it sorts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from cutline.charts.labels import legible
from cutline.columns import ENDS
from cutline.reporting.colours import themed
from cutline.reporting.markup import Content, Html, breakable, tag
from cutline.reporting.numbers import interval_text
from cutline.wording import decimals_for, exact, number


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Content]
    saved: Sequence[pl.Series] = ()  # Its columns in the CSV file, unrounded.
    order: pl.Series | None = None  # What it sorts by. Default: the first that it saves.
    is_text: bool = False  # Text is searched, and wraps. Figures are aligned on the right.

    def ranks(self) -> list[int | None] | None:
        """Each row's place when sorted. None for a column that does not sort."""
        order = next(iter(self.saved), None) if self.order is None else self.order
        if order is None or order.dtype == pl.Null:
            return None
        return (order.fill_nan(None) if order.dtype.is_float() else order).rank("dense").to_list()


def texts(title: str, values: pl.Series, cells: Sequence[Content] | None = None) -> Column:
    """Names or other text. `cells` are for showing them in another way."""
    shown = [breakable(legible(value)) for value in values] if cells is None else cells
    return Column(title, shown, [values], is_text=True)


def numbers(title: str, values: pl.Series, decimals: int | None = None) -> Column:
    decimals = decimals_for(values) if decimals is None else decimals
    return Column(title, [number(value, decimals) for value in values], [values])


def thresholds(values: pl.Series) -> Column:
    return Column(values.name.replace("_", " ").capitalize(), [exact(value) for value in values], [values])


def estimates(title: str, frame: pl.DataFrame, name: str) -> Column:
    """Each figure above its interval, where the frame has `NAME_low` and `NAME_high`."""
    own = frame[[name + end for end in ("", *ENDS) if name + end in frame.columns]]
    decimals = decimals_for(own[name])
    intervals = (interval_text(row, name, decimals) for row in own.iter_rows(named=True))
    cells = [
        [number(value, decimals), ends and tag("small", ends)]
        for value, ends in zip(own[name], intervals, strict=True)
    ]
    return Column(title, cells, own.get_columns())


def ranges(frame: pl.DataFrame, name: str, colour: str, line: float | None = None) -> Column:
    """Each row's value and interval, drawn on a scale that all the rows share, with an upright `line`."""
    figures = frame[[name + end for end in ("", *ENDS)]].rows()
    reach = [value for value in (line, *(value for row in figures for value in row)) if value is not None]
    least, most = min(reach, default=0), max(reach, default=0)

    def place(value: float) -> float:
        return round(100 * (value - least) / (most - least), 1) if most > least else 50

    def marks(value: float | None, low: float | None, high: float | None) -> Iterator[Html]:
        if line is not None:
            yield tag("span.whole", style=f"left: {place(line)}%")
        if low is not None and high is not None:
            yield tag("span.ends", style=f"left: {place(low)}%; right: {100 - place(high):.1f}%")
        if value is not None:
            yield tag("span.value", style=f"left: {place(value)}%")

    style = f"color: {themed(colour)}"
    return Column(
        "Interval", [tag("span.range", marks(*row), style=style, aria_hidden="true") for row in figures]
    )
