"""The section with the source's own rows, which a page has only on request."""

import polars as pl

from cutline.charts.labels import legible
from cutline.errors import shortened
from cutline.reporting.builder import PageBuilder
from cutline.reporting.columns import texts
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.tables import MOST_ROWS
from cutline.results.text import cell_texts

_OUTCOMES = {"fp": "false alarm", "fn": "miss"}


def mistakes(found: ReportData, page: PageBuilder) -> Content:
    if found.mistakes is None:
        return None
    shown, name = found.mistakes.head(MOST_ROWS), found.leaderboard.label()
    if shown.is_empty():
        return tag("p.note", f"There is no row that {name} gets wrong.")
    cells = cell_texts(shown, [name for name, dtype in shown.schema.items() if dtype.is_integer()])
    cells["outcome"] = [_OUTCOMES[outcome] for outcome in shown["outcome"]]
    columns = [
        texts(title, _sortable(shown[title], own), [breakable(legible(shortened(text))) for text in own])
        for title, own in cells.items()
    ]
    order = "costliest" if found.plan.predictions.costs else "worst"
    note = f"The {order} false alarms and misses of {name}. "
    note += f"These are the first {len(shown):,} of {len(found.mistakes):,}. " * (
        len(shown) < len(found.mistakes)
    )
    warning = tag("strong", "These are the source's own rows, so mind who gets this page.")
    return [tag("p.note", note, warning), page.table("Mistakes", columns)]


def _sortable(values: pl.Series, shown: list[str]) -> pl.Series:
    """Lists and structs are sorted and saved as their text."""
    return pl.Series(values.name, shown) if values.dtype.is_nested() or values.dtype == pl.Binary else values
