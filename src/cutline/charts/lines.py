"""Curves as layers: the fields `x` and `y` in the order of `step`, with any band from `low` to `high`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import altair as alt
import numpy as np
import polars as pl

from cutline.charts.layout import Axis, Chart, Panels, by_name, inline, named, strokes, tips
from cutline.charts.theme import MUTED, Pen

_CURVE = ("panel", "series")


def threshold_axis(thresholds: pl.Series, title: str = "Threshold") -> Axis:
    """Logarithmic where a good part of the thresholds would crowd against zero, as for rare events."""
    values = thresholds.filter(thresholds.is_finite()).unique().to_numpy()
    above = values[values > 0]
    if len(above) > 10 and values.min() >= 0 and np.mean(above < above.max() / 50) > 1 / 4:
        # A few vanishing scores would stretch the axis over hundreds of decades.
        low = max(above.min(), np.quantile(above, 0.25) / 1e4)
        high = 1 if 0.5 < above.max() < 1 else above.max()
        return Axis(f"{title} (log scale)", (float(low), float(high)), log=True)
    return Axis(title, (float(values.min()), float(values.max())) if len(values) > 1 else None)


def thinned(points: pl.DataFrame, x: Axis, columns: int) -> pl.DataFrame:
    """Of each column of pixels, a curve's first, last, lowest and highest points: all that a line shows."""
    place = pl.col("x").log() if x.log else pl.col("x")
    low, high = place.min().over(_CURVE), place.max().over(_CURVE)
    numbered = points.with_row_index("row").with_columns(
        pixel=((place - low) / (high - low) * columns).floor()
    )
    row = pl.col("row")
    extremes = [row.get(pl.col(name).arg_min()) for name in ("y", "low") if name in points.columns]
    extremes += [row.get(pl.col(name).arg_max()) for name in ("y", "high") if name in points.columns]
    kept = numbered.group_by(*_CURVE, "pixel").agg(
        pick.alias(str(k)) for k, pick in enumerate([row.first(), row.last(), *extremes])
    )
    rows = pl.concat(kept.drop(*_CURVE, "pixel")).drop_nulls()
    return points.filter(
        numbered.select(row.is_in(rows.implode()) | (pl.len().over(_CURVE) <= columns))[:, 0]
    )


@dataclass(frozen=True)
class Lines:
    """How one kind of curve is drawn."""

    x: Axis
    y: Axis
    tooltip: dict[str, str]
    guides: Sequence[alt.Chart] = ()
    interpolate: Literal["linear", "step-before", "step-after"] = "linear"
    dots: bool = False

    def place(self) -> dict[str, Any]:
        return {"x": alt.X("x", **self.x.settings()), "y": alt.Y("y", **self.y.settings())}

    def layers(self, pens: Sequence[Pen], *, banded: bool = False) -> list[alt.Chart]:
        """The guides, any bands, the lines, and last the points that carry the tooltips."""
        # Fills get a domain of their own, or Vega-Lite would merge the lines' legend into their absent one.
        place, filled = self.place(), alt.Chart().transform_calculate(shade="' ' + datum.name")
        shades = by_name([pen._replace(name=f" {pen.name}") for pen in pens], [pen.colour for pen in pens])
        fill = alt.Fill("shade:N", scale=shades, legend=None)
        band = filled.mark_area(opacity=0.14 if len(pens) < 5 else 0.08, clip=True)
        band = band.encode(x=place["x"], y=alt.Y("low", **self.y.settings()), y2=alt.Y2("high:Q"), fill=fill)
        # A curve that runs along the edge of its scale would lose half its width to clipping.
        clip = self.y.domain is not None and self.y.domain[0] < 0
        line = alt.Chart().mark_line(interpolate=self.interpolate, clip=clip)
        titles = ({"name": "Series"} if pens[0].name else {}) | self.tooltip
        titles |= {"low": "Interval from", "high": "Interval to"} if banded else {}
        point = filled.mark_circle(
            size=26 if self.dots else 110, opacity=int(self.dots), clip=clip, aria=False
        )
        return [
            *self.guides,
            *([band] if banded else []),
            line.encode(**place, **strokes(pens), order=alt.Order("step:Q")),
            point.encode(**place, fill=fill, tooltip=tips(**titles)),
        ]

    def draw(self, points: pl.DataFrame, pens: Sequence[Pen], panels: Panels) -> Chart:
        """The chart of points that are in order along each curve."""
        points = points.drop("segment", strict=False).filter(pl.col("x").is_finite())
        if self.x.log and self.x.domain:
            points = points.filter(pl.col("x") >= self.x.domain[0])
        if not self.x.time:  # In a trend, a period with no value is a gap.
            points = thinned(points.filter(pl.col("y").is_finite()), self.x, panels.size[0])
        banded = "low" in points.columns and points["low"].is_not_null().any()
        points = points.with_columns(
            step=pl.int_range(pl.len()), name=named([pen.name for pen in pens], "series")
        ).drop(() if banded else ("low", "high"), strict=False)
        layers = self.layers(pens, banded=banded)
        if blank := sorted(set(range(len(panels.titles))) - set(points.drop_nulls("y")["panel"])):
            points = pl.concat(
                [points, pl.DataFrame({"panel": blank, "blank": True})], how="diagonal_relaxed"
            )
            notice = alt.Chart().transform_filter("datum.blank")
            layers.append(notice.mark_text(text="undefined here", color=MUTED, fontStyle="italic"))
        return panels.draw(layers, inline(points))
