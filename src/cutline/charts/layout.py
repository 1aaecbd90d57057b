"""What all charts share: data that is safe in a page, axes, legends and panels."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import altair as alt
import polars as pl

from cutline.charts.labels import wrapped
from cutline.charts.theme import AXIS, GUIDE, HEADER, LEGEND, TITLE, Pen

Chart: TypeAlias = alt.LayerChart | alt.FacetChart

FIGURE = ",.8~r"
SIZE, PANEL_SIZE = (440, 290), (220, 160)
_MOST_COLUMNS, _SPACING = 4, 26
LETTER_WIDTH = 7  # In pixels, for a label of average letters.
_NARROWEST_TITLE = 44  # Letters.
_DATES = {"hours": "%H:%M", "minutes": "%H:%M", "date": "%-d %b", "week": "%-d %b", "month": "%b %Y"}


def script_safe(json_text: str) -> str:
    """JSON that cannot end the script element that holds it."""
    return json_text.replace("<", "\\u003c")


def inline(points: pl.DataFrame) -> alt.InlineData:
    """Rows as one JSON text. Altair neither limits nor validates that row by row, and it can be escaped."""
    return alt.InlineData(values=script_safe(points.write_json()), format={"type": "json"})


def title_text(text: str) -> str:
    """Altair writes titles into pages as they are. An invisible joiner keeps `</script>` a text."""
    return re.sub(r"<(?=[/!])", "<\u2060", text)


def lookup(texts: Sequence[object], index: str = "datum.value") -> str:
    """A Vega expression for the text of this number. Numbers keep their order, whatever the names are."""
    return f"{_literal(texts)}[{index}]"


def _literal(value: object) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(_literal, value))}]"
    # Vega's parser takes the bare texts "if" and "constructor" for identifiers.
    return f"slice({script_safe(json.dumps(f' {value}'))}, 1)"


def named(texts: Sequence[str], index: str) -> pl.Expr:
    return pl.col(index).replace_strict(dict(enumerate(texts)), return_dtype=pl.String)


@dataclass(frozen=True)
class Axis:
    """A quantity along one side."""

    title: str | None
    domain: tuple[float, float] | None = None
    log: bool = False
    zero: bool = False
    time: bool = False
    ticks: tuple[float, ...] = ()  # For time, where the usual ones would not fall on the periods' starts.

    def settings(self) -> dict[str, Any]:
        """The arguments of `alt.X` or `alt.Y`."""
        scale: dict[str, Any] = {"domain": list(self.domain), "nice": False} if self.domain else {}
        axis: dict[str, Any] = {
            "title": self.title and title_text(self.title),
            "tickCount": 5,
            "grid": True,
            **AXIS,
        }
        if self.time:
            axis |= {"grid": False, "ticks": True, "tickColor": GUIDE, "tickCount": 8, "format": _DATES}
            axis |= {"values": list(self.ticks)} if self.ticks else {}
            return {"type": "temporal", "scale": {"type": "utc"}, "axis": axis}
        if self.log and self.domain:
            low, high = (math.log10(end) for end in self.domain)
            powers = range(math.floor(high), math.ceil(low) - 1, -math.ceil((high - low) / 5))
            scale["type"] = "log"
            axis["values"] = [10.0**power for power in powers]
            axis["labelExpr"] = "format(datum.value, datum.value < 1e-4 ? '~e' : ',~r')"
        else:
            scale = {"zero": self.zero, "nice": axis["tickCount"], **scale}
            axis["labelExpr"] = "abs(datum.value) >= 1e4 ? format(datum.value, '~s') : datum.label"
        return {"type": "quantitative", "scale": scale, "axis": axis}


def by_name(pens: Sequence[Pen], values: Sequence[object]) -> alt.Scale:
    """A scale from the series' names. Where one could end a script, they are spelled as an expression."""
    names = [pen.name for pen in pens]
    domain = {"expr": _literal(names)} if any("<" in name for name in names) else names
    return alt.Scale(domain=domain, range=list(values))  # type: ignore[arg-type]


def strokes(pens: Sequence[Pen], *, legend: bool = True, symbol: str = "stroke") -> dict[str, Any]:
    """The channels that tell series apart, by the field `name`."""
    shown = alt.Legend(title=None, symbolType=symbol, **LEGEND) if legend and pens[0].name else None
    colours = by_name(pens, [pen.colour for pen in pens])
    channels: dict[str, Any] = {"color": alt.Color("name:N", scale=colours, legend=shown)}
    if symbol == "stroke" and len({pen.dash for pen in pens}) > 1:
        dashes = by_name(pens, [list(pen.dash) for pen in pens])
        channels["strokeDash"] = alt.StrokeDash("name:N", scale=dashes, legend=shown)
    return channels


def tips(**titles: str) -> list[alt.Tooltip]:
    """A tooltip of these fields, which are texts or figures."""
    return [
        alt.Tooltip(f"{field}:N", title=title)
        if field in ("name", "what", "at", "says")
        else alt.Tooltip(f"{field}:Q", title=title, format=FIGURE)
        for field, title in titles.items()
    ]


def once(chart: alt.Chart) -> alt.Chart:
    """A layer that is drawn once in a panel, and not once for each row."""
    return chart.transform_aggregate(rows="count()")


def diagonal(top: float = 1) -> alt.Chart:
    rule = once(alt.Chart()).mark_rule(color=GUIDE, strokeDash=[4, 4], clip=True)
    return rule.encode(x=alt.XDatum(0), y=alt.YDatum(0), x2=alt.X2Datum(top), y2=alt.Y2Datum(top))


def level(**place: float) -> alt.Chart:
    """A guide across the panel, at an `x` or a `y`."""
    rule = once(alt.Chart()).mark_rule(color=GUIDE, strokeDash=[4, 4])
    channels: dict[str, Any] = {side: alt.datum(value) for side, value in place.items()}
    return rule.encode(**channels)


@dataclass(frozen=True)
class Panels:
    """How a chart is split by the field `panel`, and what is said of the whole."""

    titles: Sequence[str]
    description: str
    note: str = ""
    columns: int = _MOST_COLUMNS
    free: str = ""  # The side, x or y, on which each panel has a scale of its own.

    @property
    def size(self) -> tuple[int, int]:
        return SIZE if len(self.titles) == 1 else PANEL_SIZE

    def draw(
        self, layers: Sequence[alt.Chart], data: Any, size: tuple[int, int | alt.Step] | None = None
    ) -> Chart:
        width, height = size or self.size
        whole: dict[str, Any] = {"description": title_text(self.description)}
        frame: dict[str, Any] = {"layer": layers, "width": width, "height": height, "view": {"stroke": None}}
        if len(self.titles) == 1:
            if title := title_text(self.titles[0].replace("\n", ", ")):
                parts = [title] if len(title) * LETTER_WIDTH <= width else wrapped(title, _NARROWEST_TITLE)
                text = parts if len(parts) > 1 else title
                whole["title"] = alt.Title(text, subtitle=self.note or alt.Undefined, **TITLE)
            elif self.note:
                whole["title"] = alt.Title(self.note, fontWeight="normal", **TITLE)
            return alt.LayerChart(data=data, **frame, **whole)
        if self.note:
            whole["title"] = alt.Title(self.note, fontWeight="normal", **TITLE)
        lines = [wrapped(title, max(width, PANEL_SIZE[0]) // LETTER_WIDTH) for title in self.titles]
        tallest = max(map(len, lines))
        header = alt.Header(
            title=None,
            labelExpr=lookup([[""] * (tallest - len(parts)) + parts for parts in lines]),
            labelAnchor="start",
            labelLineHeight=14,
            labelLimit=max(width, PANEL_SIZE[0]) + _SPACING,
            **HEADER,
        )
        scales = {self.free: "independent"} if self.free else {}
        return alt.FacetChart(
            data=data,
            spec=alt.LayerChart(**frame),
            facet=alt.Facet("panel:O", header=header),
            columns=min(self.columns, len(self.titles)),
            spacing=_SPACING,
            resolve=alt.Resolve(scale=scales, axis={"x": "independent"}),
            **whole,
        )


def crossed(segments: Sequence[str], names: Sequence[str]) -> list[str]:
    """The titles of a panel for each segment and name. Panel numbers are `segment * len(names) + name`."""
    return ["\n".join(filter(None, [segment, name])) for segment in segments for name in names]


def metric_panels(segments: Sequence[str], names: Sequence[str], description: str, note: str) -> Panels:
    """A panel for each segment. With several metrics, a row for each segment and a column for each metric."""
    if len(names) == 1:
        return Panels(segments, description, note)
    return Panels(crossed(segments, names), description, note, columns=min(len(names), 6), free="y")
