"""Charts of figures with their intervals: side by side, as differences, and as a reliability diagram."""

from dataclasses import replace

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, ChartData, Models, Result, drawable
from cutline.charts.layout import (
    INTERVAL_TIPS,
    LETTER_WIDTH,
    Axis,
    Chart,
    Lines,
    Panels,
    crossed,
    diagonal,
    inline,
    lookup,
    named,
    strokes,
    tips,
)
from cutline.charts.theme import AXIS, INK, elided, join_labels, legible
from cutline.errors import ArgumentError, listing
from cutline.expressions import Columns

# In pixels. Each row of a dot plot has room for its name, and then a lane for each model.
_NAME_HEIGHT = 24
_LANE_HEIGHT = 10


def intervals(result: Result, metrics: Columns | None = None, *, models: Models = None) -> Chart:
    """Each model's and segment's value, with its interval. From `summary`, `matrix` or `slices`.

    Args:
        metrics: Columns of the result. Default: those that have intervals, or else all.
    """
    data, names = with_estimates(ChartData.of(drawable(result), models), metrics)
    if data.has_duplicates():
        raise ArgumentError("This chart takes one row for each model and segment. Keep one threshold.")
    points = pl.concat(
        data.points(**data.estimate(name), panel=pl.lit(number)) for number, name in enumerate(names)
    )
    note = join_labels(
        ". ", data.note, "Mean ± standard deviation over the folds" if data.is_over_folds else ""
    )
    panels = Panels(names, f"{', '.join(names)} with intervals", note, columns=3, free="x")
    return _dot_plot(data, points, panels, Axis(None))


def differences(result: Result, *, models: Models = None) -> Chart:
    """Each model's difference from the baseline, with its interval. From `compare`."""
    frame = drawable(result, needs=("baseline", "metric", "difference"), source="compare")
    data = ChartData.of(frame, models, first_figure="baseline")
    names = data.frame["metric"].unique(maintain_order=True).to_list()
    fields = data.estimate("difference")
    fields["panel"] = pl.col("metric").replace_strict(names, range(len(names)), return_dtype=pl.Int64)
    if data.has("verdict"):
        fields["says"] = pl.col("verdict")

    baselines = data.frame["baseline"].unique(maintain_order=True)
    title = f"Difference from {listing(map(legible, baselines))}"
    panels = Panels(names, title, data.note, columns=3, free="x")
    return _dot_plot(data, data.points(**fields), panels, Axis(title, zero=True))


def reliability(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The observed rate against the mean score of each bin of `calibration`, with intervals.

    A larger dot has more rows.
    """
    frame = drawable(result, needs=("mean_score", "observed_rate", "rows"), source="calibration")
    data = ChartData.of(frame, models, first_figure="bin", overlay=overlay)
    points = data.points(
        x=pl.col("mean_score"), **data.estimate("observed_rate"), rows=pl.col("rows"), panel=pl.col(SEGMENT)
    )
    points = points.drop_nulls(["x", "y"]).sort("x")

    panels = Panels(data.segments, "Reliability", data.note)
    # Rare events would fill only a corner of the unit square.
    highest = points.select(pl.max_horizontal("x", "y", "high").max()).item() or 1
    end = 1 if highest > 0.5 else highest * 1.05
    if len(data.segments) == 1 and len(data.pens) > 2:  # More than two bands would hide each other.
        if overlay:
            points = points.drop("low", "high")
        else:
            points = points.with_columns(panel="series")
            panels = replace(panels, titles=crossed(data.segments, data.series_names))

    lines = Lines(
        Axis("Mean score", (0, end)),
        Axis("Observed rate", (0, end)),
        {"x": "Mean score", "y": "Observed rate", "rows": "Rows"},
        [diagonal(end)],
        dots=True,
        sized_by="Rows in the bin",
    )
    return lines.draw(points, data.pens, panels)


def with_estimates(data: ChartData, metrics: Columns | None) -> tuple[ChartData, list[str]]:
    """As `with_measures`, by default for the metrics with intervals. Undefined ones are left out."""
    if metrics is None:
        metrics = [name for name in data.measures() if data.has(f"{name}_low")] or None
    data, names = data.with_measures(metrics)
    defined = [name for name in names if data.frame[name].is_not_null().any()]
    return data, defined or names


def _dot_plot(data: ChartData, points: pl.DataFrame, panels: Panels, x: Axis) -> Chart:
    """A row for each segment, or else for each model. Its name stands above it, where a long one fits."""
    by_segment = bool(data.segments[0])
    if by_segment:
        row_field = "segment"
        row_names = data.segments
        row_height = _NAME_HEIGHT + _LANE_HEIGHT * len(data.pens)
        lane = pl.col("series") * _LANE_HEIGHT
    else:
        row_field = "series"
        row_names = data.series_names
        row_height = _NAME_HEIGHT + _LANE_HEIGHT
        lane = pl.lit(0)
    order = points[row_field].unique(maintain_order=True).to_list()
    row = pl.col(row_field).replace_strict(order, range(len(order)))
    points = points.with_columns(
        lane=row * row_height + _NAME_HEIGHT + lane,
        name=named(data.series_names, "series"),
        at=named(data.segments, "segment"),
    )

    width = panels.size[0] + 40
    height = row_height * len(order) + 4
    y = _row_axis([row_names[number] for number in order], row_height, width, height)
    x_settings = x.settings()
    x_settings["axis"] |= {"tickCount": 4, "titleLimit": width}
    x_settings["scale"] |= {"padding": 8}

    titles = {}
    if data.pens[0].name:
        titles["name"] = "Model"
    if by_segment:
        titles["at"] = "Segment"
    titles |= {"y": "Value", **INTERVAL_TIPS}
    if "says" in points.columns:
        titles["says"] = "Verdict"
    colours = strokes(data.pens, legend=by_segment, symbol="circle")
    base = alt.Chart().encode(y=y, tooltip=tips(**titles), **colours)

    layers = []
    if x.zero:  # A tick in each row, since one long line would run through the names.
        layers.append(alt.Chart().mark_tick(color=INK, size=14, thickness=1.5).encode(x=alt.XDatum(0), y=y))
    interval = base.mark_rule(strokeWidth=2.5, strokeCap="round")
    layers.append(interval.encode(x=alt.X("low", **x_settings), x2=alt.X2("high:Q")))
    layers.append(base.mark_circle(size=70, opacity=1).encode(x=alt.X("y", **x_settings)))

    chart = panels.draw(layers, inline(points), (width, height))
    if len(panels.titles) == 1:
        return chart
    return chart.resolve_axis(y="independent").properties(spacing=44)


def _row_axis(names: list[str], row_height: int, width: int, height: int) -> alt.Y:
    """An axis in pixels from the top, whose labels are the rows' names inside the panel."""
    labels = [elided(name, width // LETTER_WIDTH) for name in names]
    axis = AXIS | {
        "title": None,
        "values": [row * row_height + 10 for row in range(len(labels))],
        "labelExpr": lookup(labels, f"floor(datum.value / {row_height})"),
        "labelAlign": "left",
        "labelPadding": 0,
        "labelLimit": width,
        "labelColor": INK,
        "labelOverlap": False,
        "grid": False,
        "zindex": 1,
    }
    return alt.Y("lane:Q", scale=alt.Scale(domain=[height, 0], nice=False), axis=axis)
