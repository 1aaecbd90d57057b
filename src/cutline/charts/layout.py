"""The parts from which charts are built: data that is safe in a page, axes, legends, panels and lines.

Charts name their fields alike. `x` and `y` are a point, and `low` and `high` its interval. `panel` and
`series` are numbers, and `name` is the series' name. `what`, `at` and `says` are texts for a tooltip.
"""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import altair as alt
import numpy as np
import polars as pl

from cutline.charts.theme import AXIS, GUIDE, HEADER, INK, LEGEND, MUTED, TITLE, Pen, join_labels, wrapped

Chart: TypeAlias = alt.LayerChart | alt.FacetChart

INTERVAL_TIPS = {"low": "Interval from", "high": "Interval to"}

# In pixels.
LETTER_WIDTH = 7  # For a label of average letters.
_SIZE = (440, 290)
_PANEL_SIZE = (220, 160)
_SPACING = 26

_TITLE_LETTERS = 44  # In a line of a title that must be wrapped.
_MOST_COLUMNS = 6
_TEXT_FIELDS = ("name", "what", "at", "says")
_CURVE = ("panel", "series")
_FIGURE_FORMAT = ",.8~r"
_DATE_FORMATS = {"hours": "%H:%M", "minutes": "%H:%M", "date": "%-d %b", "week": "%-d %b", "month": "%b %Y"}


def _script_safe(json_text: str) -> str:
    """JSON that cannot end the script element that holds it."""
    return json_text.replace("<", "\\u003c")


def inline(points: pl.DataFrame) -> alt.InlineData:
    """Rows as one JSON text. Altair neither limits nor validates that row by row, and it can be escaped."""
    return alt.InlineData(values=_script_safe(points.write_json()), format={"type": "json"})


def _title_text(text: str) -> str:
    """Altair writes titles into pages as they are. An invisible joiner keeps `</script>` a text."""
    return re.sub(r"<(?=[/!])", "<\u2060", text)


def lookup(texts: Sequence[object], index: str = "datum.value") -> str:
    """A Vega expression for the text of this number. Numbers keep their order, whatever the names are."""
    return f"{_literal(texts)}[{index}]"


def _literal(value: object) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(_literal, value))}]"
    # Vega's parser takes the bare texts "if" and "constructor" for identifiers.
    return f"slice({_script_safe(json.dumps(f' {value}'))}, 1)"


def named(texts: Sequence[str], index: str) -> pl.Expr:
    """The text for each number in the column `index`."""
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
        title = self.title and _title_text(self.title)
        axis: dict[str, Any] = {"title": title, "tickCount": 5, "grid": True, **AXIS}
        if self.time:
            axis.update(grid=False, ticks=True, tickColor=GUIDE, tickCount=8, format=_DATE_FORMATS)
            if self.ticks:
                axis["values"] = list(self.ticks)
            return {"type": "temporal", "scale": {"type": "utc"}, "axis": axis}

        scale: dict[str, Any]
        if self.log and self.domain:
            scale = {"type": "log"}
            axis["values"] = _powers_of_ten(*self.domain)
            axis["labelExpr"] = "format(datum.value, datum.value < 1e-4 ? '~e' : ',~r')"
        else:
            scale = {"zero": self.zero, "nice": axis["tickCount"]}
            axis["labelExpr"] = "abs(datum.value) >= 1e4 ? format(datum.value, '~s') : datum.label"
        if self.domain:
            scale.update(domain=list(self.domain), nice=False)
        return {"type": "quantitative", "scale": scale, "axis": axis}


def _powers_of_ten(low: float, high: float) -> list[float]:
    """About five of those between two numbers, from the highest down."""
    lowest_power = math.log10(low)
    highest_power = math.log10(high)
    step = math.ceil((highest_power - lowest_power) / 5)
    return [10.0**power for power in range(math.floor(highest_power), math.ceil(lowest_power) - 1, -step)]


def threshold_axis(thresholds: pl.Series, title: str = "Threshold") -> Axis:
    """It is logarithmic where a good part of the thresholds would crowd against zero, as for rare events."""
    values = thresholds.filter(thresholds.is_finite()).unique().to_numpy()
    if len(values) < 2:
        return Axis(title)
    positive = values[values > 0]
    if len(positive) > 10 and values.min() >= 0 and np.mean(positive < positive.max() / 50) > 1 / 4:
        # A few vanishing scores would stretch the axis over hundreds of decades.
        low = max(positive.min(), np.quantile(positive, 0.25) / 1e4)
        high = 1 if 0.5 < positive.max() < 1 else positive.max()
        return Axis(f"{title} (log scale)", (float(low), float(high)), log=True)
    return Axis(title, (float(values.min()), float(values.max())))


def _scale_by_name(names: list[str], values: Sequence[object]) -> alt.Scale:
    """A scale from the series' names. If one could end a script, they are written as an expression."""
    domain = {"expr": _literal(names)} if any("<" in name for name in names) else names
    return alt.Scale(domain=domain, range=list(values))  # type: ignore[arg-type]


def strokes(pens: Sequence[Pen], *, legend: bool = True, symbol: str = "stroke") -> dict[str, Any]:
    """The channels that tell series apart, by the field `name`."""
    names = [pen.name for pen in pens]
    shared_legend = alt.Legend(title=None, symbolType=symbol, **LEGEND) if legend and names[0] else None
    colours = _scale_by_name(names, [pen.colour for pen in pens])
    channels: dict[str, Any] = {"color": alt.Color("name:N", scale=colours, legend=shared_legend)}
    if symbol == "stroke" and len({pen.dash for pen in pens}) > 1:
        dashes = _scale_by_name(names, [list(pen.dash) for pen in pens])
        channels["strokeDash"] = alt.StrokeDash("name:N", scale=dashes, legend=shared_legend)
    return channels


def tips(**titles: str) -> list[alt.Tooltip]:
    """A tooltip of these fields, under these titles."""
    lines = []
    for field, title in titles.items():
        if field in _TEXT_FIELDS:
            lines.append(alt.Tooltip(f"{field}:N", title=title))
        else:
            lines.append(alt.Tooltip(f"{field}:Q", title=title, format=_FIGURE_FORMAT))
    return lines


def _once() -> alt.Chart:
    """A layer that is drawn once in a panel, and not once for each row."""
    return alt.Chart().transform_aggregate(rows="count()")


def diagonal(end: float = 1) -> alt.Chart:
    """A guide from the origin to (end, end)."""
    rule = _once().mark_rule(color=GUIDE, strokeDash=[4, 4], clip=True)
    return rule.encode(x=alt.XDatum(0), y=alt.YDatum(0), x2=alt.X2Datum(end), y2=alt.Y2Datum(end))


def horizontal(y: float) -> alt.Chart:
    """A guide across the panel."""
    return _once().mark_rule(color=GUIDE, strokeDash=[4, 4]).encode(y=alt.datum(y))


@dataclass(frozen=True)
class Panels:
    """How a chart is split by the field `panel`, and what is said of the whole."""

    titles: Sequence[str]
    description: str
    note: str = ""
    columns: int = 4
    free: str = ""  # The sides, x or y or both, on which each panel has a scale of its own.

    @property
    def size(self) -> tuple[int, int]:
        return _SIZE if len(self.titles) == 1 else _PANEL_SIZE

    def in_rows_of(self, count: int) -> "Panels":
        """With this many panels side by side, as far as they fit."""
        return replace(self, columns=min(count, _MOST_COLUMNS))

    def draw(self, layers: Sequence[alt.Chart], data: Any, size: tuple[int, int] | None = None) -> Chart:
        """The chart with these layers in each panel."""
        width, height = size or self.size
        panel: dict[str, Any] = {"layer": layers, "width": width, "height": height, "view": {"stroke": None}}
        whole: dict[str, Any] = {"data": data, "description": _title_text(self.description)}
        if title := self._title(width):
            whole["title"] = title
        if len(self.titles) == 1:
            return alt.LayerChart(**panel, **whole)

        scales = dict.fromkeys(self.free, "independent")
        return alt.FacetChart(
            spec=alt.LayerChart(**panel),
            facet=alt.Facet("panel:O", header=self._header(width)),
            columns=min(self.columns, len(self.titles)),
            spacing=_SPACING,
            resolve=alt.Resolve(scale=scales, axis={"x": "independent"}),
            **whole,
        )

    def _title(self, width: int) -> alt.Title | None:
        """What stands above the whole chart: a single panel's title, and any note."""
        if len(self.titles) == 1 and self.titles[0]:
            text = _title_text(self.titles[0].replace("\n", ", "))
            lines = [text] if len(text) * LETTER_WIDTH <= width else wrapped(text, _TITLE_LETTERS)
            return alt.Title(lines if len(lines) > 1 else text, subtitle=self.note or alt.Undefined, **TITLE)
        if self.note:
            return alt.Title(self.note, fontWeight="normal", **TITLE)
        return None

    def _header(self, width: int) -> alt.Header:
        """The panels' titles, padded above to the same number of lines."""
        width = max(width, _PANEL_SIZE[0])
        titles = [wrapped(title, width // LETTER_WIDTH) for title in self.titles]
        most_lines = max(map(len, titles))
        return alt.Header(
            title=None,
            labelExpr=lookup([[""] * (most_lines - len(lines)) + lines for lines in titles]),
            labelAnchor="start",
            labelLimit=width + _SPACING,
            **HEADER,
        )


def crossed(segments: Sequence[str], names: Sequence[str]) -> list[str]:
    """The titles of a panel for each segment and name. Panel numbers are `segment * len(names) + name`."""
    return [join_labels("\n", segment, name) for segment in segments for name in names]


def metric_panels(segments: Sequence[str], names: Sequence[str], description: str, note: str) -> Panels:
    """A panel for each segment. With several metrics, a row for each segment and a column for each metric."""
    if len(names) == 1:
        return Panels(segments, description, note)
    return Panels(crossed(segments, names), description, note, free="y").in_rows_of(len(names))


@dataclass(frozen=True)
class Lines:
    """How one kind of curve is drawn: `x` and `y` in the order of `step`, and any band of intervals."""

    x: Axis
    y: Axis
    tooltip: dict[str, str]
    guides: Sequence[alt.Chart] = ()
    interpolate: Literal["linear", "step-before", "step-after"] = "linear"
    dots: bool = False
    rises: bool = True  # From left to right, on the whole.
    sized_by: str | None = None  # The title of the field `rows`, if that gives each dot its size.

    def place(self) -> dict[str, Any]:
        """The channels x and y."""
        return {"x": alt.X("x", **self.x.settings()), "y": alt.Y("y", **self.y.settings())}

    def layers(self, pens: Sequence[Pen], *, banded: bool = False) -> list[alt.Chart]:
        """The guides, any bands, the lines, and last the points that carry the tooltips."""
        place = self.place()
        # Fills get a domain of their own, or Vega-Lite would merge the lines' legend into their absent one.
        filled = alt.Chart().transform_calculate(shade="' ' + datum.name")
        shades = _scale_by_name([f" {pen.name}" for pen in pens], [pen.colour for pen in pens])
        fill = alt.Fill("shade:N", scale=shades, legend=None)
        # A curve that runs along the edge of its scale would lose half its width to clipping.
        clip = self.y.domain is not None and self.y.domain[0] < 0

        layers = list(self.guides)
        titles = {"name": "Series", **self.tooltip} if pens[0].name else dict(self.tooltip)
        if banded:
            titles |= INTERVAL_TIPS
            band = filled.mark_area(opacity=0.14 if len(pens) < 5 else 0.08, clip=True)
            low = alt.Y("low", **self.y.settings())
            layers.append(band.encode(x=place["x"], y=low, y2=alt.Y2("high:Q"), fill=fill))

        line = alt.Chart().mark_line(interpolate=self.interpolate, clip=clip)
        layers.append(line.encode(**place, **strokes(pens), order=alt.Order("step:Q")))
        if self.dots:
            point = filled.mark_circle(size=26, opacity=1, clip=clip, aria=False)
        else:  # Invisible, and large enough to hover over.
            point = filled.mark_circle(size=110, opacity=0, clip=clip, aria=False)
        if self.sized_by is not None:
            legend = alt.Legend(
                title=self.sized_by, symbolFillColor=MUTED, tickCount=3, format=",d", **LEGEND
            )
            point = point.encode(
                size=alt.Size("rows:Q", scale=alt.Scale(type="log", range=[14, 200]), legend=legend)
            )
        layers.append(point.encode(**place, fill=fill, tooltip=tips(**titles)))
        return layers

    def draw(
        self, points: pl.DataFrame, pens: Sequence[Pen], panels: Panels, notes: Sequence[pl.DataFrame] = ()
    ) -> Chart:
        """The chart of points that are in order along each curve. `notes` are from `noted`."""
        points = points.drop("segment", strict=False).filter(pl.col("x").is_finite())
        if self.x.log and self.x.domain:
            points = points.filter(pl.col("x") >= self.x.domain[0])
        if not self.x.time:  # In a trend, a period with no value is a gap.
            points = _thinned(points.filter(pl.col("y").is_finite()), self.x, panels.size[0])
        names = [pen.name for pen in pens]
        points = points.with_columns(step=pl.int_range(pl.len()), name=named(names, "series"))

        banded = "low" in points.columns and points["low"].is_not_null().any()
        if not banded:
            points = points.drop("low", "high", strict=False)
        layers = self.layers(pens, banded=banded)

        blank_panels = sorted(set(range(len(panels.titles))) - set(points.drop_nulls("y")["panel"]))
        if blank_panels:
            blanks = pl.DataFrame({"panel": blank_panels, "blank": True})
            points = pl.concat([points, blanks], how="diagonal_relaxed")
            notice = alt.Chart().transform_filter("datum.blank")
            layers.append(notice.mark_text(text="undefined here", color=MUTED, fontStyle="italic"))
        if notes:
            points = pl.concat([points, *notes], how="diagonal_relaxed")
            on_curves = [layer.transform_filter("!datum.note") for layer in layers[len(self.guides) :]]
            layers = [*self.guides, *on_curves, *self._note_layers(set(points["note"]), pens)]
        return panels.draw(layers, inline(points))

    def _note_layers(self, kinds: set[str], pens: Sequence[Pen]) -> list[alt.Chart]:
        x = alt.X("note_x", **self.x.settings())
        y = alt.Y("note_y", **self.y.settings())
        shades = _scale_by_name([f" {pen.name}" for pen in pens], [pen.colour for pen in pens])
        fill = alt.Fill("shade:N", scale=shades, legend=None)

        def of_kind(kind: str) -> alt.Chart:
            return alt.Chart().transform_filter(f"datum.note == '{kind}'")

        def coloured(kind: str) -> alt.Chart:
            return of_kind(kind).transform_calculate(
                shade=f"' ' + {lookup([pen.name for pen in pens], 'datum.pen')}"
            )

        layers = []
        if "level" in kinds:
            layers.append(of_kind("level").mark_rule(color=GUIDE, strokeDash=[4, 4]).encode(y=y))
        if "cut" in kinds:
            cut = of_kind("cut").mark_rule(strokeDash=[2, 2])
            ink = alt.Stroke("ink:N", scale=None)
            layers.append(cut.encode(x=x, stroke=ink, tooltip=tips(says="Threshold")))
        if "point" in kinds:
            diamond = coloured("point").mark_point(
                shape="diamond", size=150, opacity=1, stroke=INK, strokeWidth=1
            )
            layers.append(diamond.encode(x=x, y=y, fill=fill, tooltip=tips(says="Threshold")))
            side = 1 if self.rises else -1  # The label goes below the curve.
            label = of_kind("point").mark_text(
                color=INK, align="left" if self.rises else "right", baseline="top", dx=8 * side, dy=6
            )
            layers.append(label.encode(x=x, y=y, text="says:N"))
        for kind, side in (("right corner", 1), ("left corner", 0)):
            if kind in kinds:
                text = coloured(kind).mark_text(
                    align="right" if side else "left",
                    dx=-4 if side else 4,
                    dy=alt.expr("-10 - 15 * datum.line"),
                )
                layers.append(text.encode(x=alt.XDatum(side), y=y, text="says:N", fill=fill))
        return layers


def noted(points: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Rows for `Lines.draw`, from the fields `panel` and `series` and those that the kind needs.

    A `level` is a guide at `y`, and a `cut` a line at `x`. A `point` at both is marked with what it `says`,
    which in a `left corner` or a `right corner` stands alone, on its `line` above `y`.
    A `cut` has its own `ink`.
    """
    names = {"x": "note_x", "y": "note_y", "series": "pen"}
    return points.drop("segment", strict=False).rename(names, strict=False).with_columns(note=pl.lit(kind))


def _thinned(points: pl.DataFrame, x: Axis, width: int) -> pl.DataFrame:
    """All that a line shows: in each column of pixels, the first, last, lowest and highest point."""
    place = pl.col("x").log() if x.log else pl.col("x")
    start = place.min().over(_CURVE)
    end = place.max().over(_CURVE)
    numbered = points.with_row_index("row").with_columns(
        pixel=((place - start) / (end - start) * width).floor()
    )

    row = pl.col("row")
    picks = {
        "first": row.first(),
        "last": row.last(),
        "lowest": row.get(pl.col("y").arg_min()),
        "highest": row.get(pl.col("y").arg_max()),
    }
    if "low" in points.columns:
        picks["band_lowest"] = row.get(pl.col("low").arg_min())
        picks["band_highest"] = row.get(pl.col("high").arg_max())
    picked = numbered.group_by(*_CURVE, "pixel").agg(**picks)
    kept_rows = pl.concat(picked[name] for name in picks).drop_nulls()

    is_short_curve = pl.len().over(_CURVE) <= width
    return numbered.filter(row.is_in(kept_rows.implode()) | is_short_curve).drop("row", "pixel")
