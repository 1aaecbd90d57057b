"""The page while it is written: its charts and tables, and the metrics that have been explained so far."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cutline.charts.labels import legible
from cutline.charts.layout import Chart
from cutline.charts.theme import Pen, model_pens
from cutline.metrics.record import Metric
from cutline.reporting.colours import themed
from cutline.reporting.columns import Column, texts
from cutline.reporting.markup import Content, Html, breakable, tag
from cutline.reporting.tables import FIRST_ROWS, table

_TONES = {"better": "span.good", "passed": "span.good", "worse": "span.bad", "failed": "span.bad"}


@dataclass
class PageBuilder:
    models: list[str]  # As the leaderboard names them.
    charts: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Any] = field(default_factory=dict)
    explorer: dict[str, Any] = field(default_factory=dict)
    explained: set[str] = field(default_factory=set)

    @property
    def pens(self) -> list[Pen]:
        """The models'."""
        return model_pens([name and legible(name) for name in self.models])

    def model_column(self, names: Iterable[str]) -> Column:
        """Models' names, each after its colour."""
        shown = {
            name: tag(
                "span.model",
                tag("span.swatch", style=f"background: {themed(pen.colour)}"),
                breakable(pen.name or "The model"),
            )
            for name, pen in zip(self.models, self.pens, strict=True)
        }
        values = pl.Series("model", list(names), pl.String)
        return texts("Model", values, [shown[name] for name in values])

    def table(self, title: str, columns: Iterable[Column | None], first: int = FIRST_ROWS) -> Html:
        """A table of these columns, of which the first names the rows. The title also names its CSV file."""
        name = "table-" + "-".join(re.findall("[a-z0-9]+", title.lower()))
        assert name not in self.tables
        shown, self.tables[name] = table(name, title, list(filter(None, columns)), first)
        return shown

    def figure(
        self,
        name: str,
        chart: Chart,
        pens: Sequence[Pen] = (),
        title: str | None = None,
        note: Content = None,
        *,
        fixed: bool = False,
    ) -> Html:
        """A chart, which stays with its title and note in print. Its legend is HTML, which can wrap.

        A `fixed` one keeps its size, and scrolls where it must.
        """
        spec = chart.to_dict(validate=False) | ({"usermeta": {"fixed": True}} if fixed else {})
        self.charts[name] = spec
        drawing = tag("div.chart" + ".fixed" * fixed, id=name, role="img", aria_label=spec["description"])
        return tag("figure", title and tag("h3", title), note and tag("p.note", note), key(pens), drawing)

    def explain(self, metrics: Iterable[Metric]) -> Html | None:
        """A line for each of these metrics that has had none yet."""
        new = {metric.name: metric for metric in metrics if metric.name not in self.explained}
        self.explained |= new.keys()
        lines = [
            tag("li", tag("b", display_name(metric)), " ", description(metric)) for metric in new.values()
        ]
        return tag("ul.terms", lines) if lines else None


def key(pens: Sequence[Pen]) -> Html | None:
    def stroke(pen: Pen) -> Html:
        dash = " ".join(map(str, pen.dash))
        line = tag("path", d="M0 5H22", stroke_width=3, stroke_dasharray=dash)
        return tag("svg", line, style=f"stroke: {themed(pen.colour)}", aria_hidden="true")

    return tag("ul.key", (tag("li", stroke(pen), pen.name) for pen in pens)) if len(pens) > 1 else None


def verdict(word: str | None) -> Html:
    """A test's or a check's, in its colour."""
    return tag(_TONES.get(word or "", "span"), word or "untested")


def display_name(metric: Metric) -> str:
    """A metric's name in a sentence. A user's own expression stays as typed."""
    title = metric.title if metric.name == metric.canonical else None
    return title or (metric.name.replace("_", " ") if metric.canonical else metric.name)


def description(metric: Metric) -> str:
    return metric.description or "An expression given with the report's options."


def renamed(frame: pl.DataFrame, keys: Sequence[str], metrics: Sequence[Metric]) -> pl.DataFrame:
    """These keys, and these metrics and their intervals under their display names, as a chart takes them."""
    names = {m.name + end: display_name(m) + end for m in metrics for end in ("", "_low", "_high")}
    return frame[[name for name in (*keys, *names) if name in frame.columns]].rename(names, strict=False)
