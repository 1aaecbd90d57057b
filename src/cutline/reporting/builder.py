"""The page while it is written: its charts, and the metrics that have been explained so far."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cutline.charts.layout import Chart
from cutline.charts.theme import Pen
from cutline.metrics.record import Metric
from cutline.reporting.markup import Html, breakable, tag
from cutline.wording import decimals_for, number


@dataclass
class PageBuilder:
    pens: list[Pen]  # The models'.
    charts: dict[str, Any] = field(default_factory=dict)
    explained: set[str] = field(default_factory=set)

    @property
    def models(self) -> list[str]:
        return [pen.name for pen in self.pens]

    def model(self, name: str) -> Html:
        """A model's name after its colour."""
        colour = self.pens[self.models.index(name)].colour
        return tag("span.model", tag("span.swatch", style=f"background: {colour}"), breakable(name))

    def figure(
        self,
        name: str,
        chart: Chart,
        pens: Sequence[Pen] = (),
        title: str | None = None,
        *,
        fixed: bool = False,
    ) -> Html:
        """A chart. Its legend is HTML, which wraps on a narrow screen as Vega's cannot.

        A `fixed` one keeps its size, and scrolls where it must.
        """
        spec = chart.to_dict(validate=False) | ({"usermeta": {"fixed": True}} if fixed else {})
        self.charts[name] = spec
        drawing = tag("div.chart" + ".fixed" * fixed, id=name, role="img", aria_label=spec["description"])
        return tag("figure", title and tag("h3", title), key(pens), drawing)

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
        line = tag("path", d="M0 5H22", stroke=pen.colour, stroke_width=3, stroke_dasharray=dash)
        return tag("svg", line, aria_hidden="true")

    return tag("ul.key", (tag("li", stroke(pen), pen.name) for pen in pens)) if len(pens) > 1 else None


def display_name(metric: Metric) -> str:
    """A metric's name in a sentence. A user's own expression stays as typed."""
    title = metric.title if metric.name == metric.canonical else None
    return title or (metric.name.replace("_", " ") if metric.canonical else metric.name)


def description(metric: Metric) -> str:
    return metric.description or "An expression given with the report's options."


def interval_text(row: Mapping[str, Any], name: str, decimals: int | None = None) -> str | None:
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    if low is None or high is None:
        return None
    decimals = decimals_for([row[name], low, high]) if decimals is None else decimals
    return f"{number(low, decimals)} to {number(high, decimals)}"


def estimate(row: Mapping[str, Any], name: str, decimals: int | None = None) -> list[str | None]:
    """A table's cell: the figure above its interval."""
    ends = interval_text(row, name, decimals)
    return [number(row[name], decimals), ends and tag("small", ends)]


def renamed(frame: pl.DataFrame, keys: Sequence[str], metrics: Sequence[Metric]) -> pl.DataFrame:
    """These keys, and these metrics and their intervals under their display names, as a chart takes them."""
    names = {m.name + end: display_name(m) + end for m in metrics for end in ("", "_low", "_high")}
    return frame[[name for name in (*keys, *names) if name in frame.columns]].rename(names, strict=False)


def p_text(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"
