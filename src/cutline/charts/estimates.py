"""Charts of figures with their intervals: side by side, as differences, and over time."""

import math
from dataclasses import replace

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, Models, Table, drawable
from cutline.charts.labels import elided, legible
from cutline.charts.layout import (
    LETTER_WIDTH,
    Axis,
    Chart,
    Panels,
    inline,
    lookup,
    metric_panels,
    named,
    strokes,
    tips,
)
from cutline.charts.lines import Lines
from cutline.charts.theme import AXIS, INK
from cutline.errors import ArgumentError, listing
from cutline.expressions import Columns, column
from cutline.results.columns import Result, keys_of

_MOST_DOTTED, _MOST_TICKS, _WEEK = 40, 8, 7 * 86_400_000


def intervals(result: Result, metrics: Columns | None = None, *, models: Models = None) -> Chart:
    """Each model's and segment's value, with its interval. From `summary`, `matrix` or `slices`.

    Args:
        metrics: Columns of the result. Default: those that have intervals, or else all.
    """
    table, names = _estimated(Table.of(result, models), metrics)
    if table.frame.select(pl.struct(SERIES, SEGMENT).is_duplicated().any()).item():
        raise ArgumentError("This chart takes one row for each model and segment. Keep one threshold.")
    points = pl.concat(table.points(**table.estimate(name), panel=pl.lit(k)) for k, name in enumerate(names))
    panels = Panels(names, f"{', '.join(names)} with intervals", table.note, columns=3, free="x")
    return _dots(table, points, panels, Axis(None))


def differences(result: Result, *, models: Models = None) -> Chart:
    """Each model's difference from the baseline, with its interval. From `compare`."""
    table = Table.of(result, models)
    table.needs(["baseline", "metric", "difference"], "the result of compare")
    names = table.frame["metric"].unique(maintain_order=True).to_list()
    verdict = {"says": pl.col("verdict")} if table.has("verdict") else {}
    panel = pl.col("metric").replace_strict(names, range(len(names)), return_dtype=pl.Int64)
    points = table.points(**table.estimate("difference"), panel=panel, **verdict)
    title = f"Difference from {listing(map(legible, table.frame['baseline'].unique(maintain_order=True)))}"
    return _dots(table, points, Panels(names, title, table.note, columns=3, free="x"), Axis(title, zero=True))


def trend(
    result: Result,
    metrics: Columns | None = None,
    *,
    time: str | None = None,
    models: Models = None,
    overlay: bool = False,
) -> Chart:
    """Metrics over time, with their intervals as bands. From `matrix` or `summary` with `time`.

    Args:
        metrics: As for `intervals`.
        time: The key that holds the periods. Default: the last key of dates or datetimes.
    """
    frame = drawable(result)
    dated = [name for name in keys_of(frame) if frame.schema[name] in (pl.Date, pl.Datetime)]
    if not dated or time not in (None, *dated):
        raise ArgumentError("A trend needs a key of dates. Give the verb `time` and `every`.")
    period = column(time := time or dated[-1])
    table, names = _estimated(
        Table.of(frame.filter(period.is_not_null()), models, along=time, overlay=overlay), metrics
    )
    if table.frame.select(pl.struct(SERIES, SEGMENT, period).is_duplicated().any()).item():
        raise ArgumentError("A trend takes one row for each model, segment and period. Keep one threshold.")
    is_date = frame.schema[time] == pl.Date
    # The clock on the wall is drawn as if it were UTC, so that the reader's own time zone moves nothing.
    wall = period.cast(pl.Datetime) if is_date else period.dt.replace_time_zone(None)
    fields = {"x": wall.dt.epoch("ms"), "at": period.dt.to_string("%F" if is_date else "%F %R")}
    points = pl.concat(
        table.points(**fields, **table.estimate(name), what=pl.lit(name)).with_columns(
            panel=pl.col("segment") * len(names) + k
        )
        for k, name in enumerate(names)
    ).sort("x")
    panels = metric_panels(table.segments, names, f"{', '.join(names)} over time", table.note)
    y = Axis(names[0] if len(names) == 1 else "Value", None if panels.free else _rate_range(points))
    lines = Lines(
        Axis(time, time=True, ticks=period_ticks(points["x"])),
        y,
        {"at": "Period from", "what": "Metric", "y": "Value"},
    )
    return replace(lines, dots=points["x"].n_unique() <= _MOST_DOTTED).draw(points, table.pens, panels)


def period_ticks(starts: pl.Series, most: int = _MOST_TICKS) -> tuple[float, ...]:
    """For weeks and longer periods. Vega's own ticks would fall on Sundays, and within quarters."""
    starts = starts.unique().sort()
    if len(starts) < 2 or (starts.diff() < _WEEK).any():
        return ()
    return tuple(starts.gather_every(math.ceil(len(starts) / most)))


def _rate_range(points: pl.DataFrame) -> tuple[float, float] | None:
    """For figures that come near 1 and never pass it. A last bit over 1 would take Vega's axis to 1.1."""
    values = pl.concat(points["y", "low", "high"]).drop_nulls().to_numpy()
    if not len(values) or values.min() < 0 or not 0.8 < values.max() <= 1 + 1e-9:
        return None
    step = 10.0 ** math.floor(math.log10(1 - values.min() if values.min() < 1 - 1e-9 else 0.1))
    return round(min(math.floor(values.min() / step) * step, 1 - step), 12), 1


def _estimated(table: Table, metrics: Columns | None) -> tuple[Table, list[str]]:
    bounded = [name for name in table.measures() if table.has(f"{name}_low")]
    table, names = table.with_measures(bounded or None if metrics is None else metrics)
    return table, [name for name in names if table.frame[name].is_not_null().any()] or names


def _dots(table: Table, points: pl.DataFrame, panels: Panels, x: Axis) -> Chart:
    """A row for each segment, or else for each model. Its name stands above it, where a long one fits."""
    models, by_segment = [pen.name for pen in table.pens], bool(table.segments[0])
    order = points["segment" if by_segment else "series"].unique(maintain_order=True).to_list()
    width = panels.size[0] + 40
    labels = [elided((table.segments if by_segment else models)[k], width // LETTER_WIDTH) for k in order]
    row = pl.col("segment" if by_segment else "series").replace_strict(order, range(len(order)))
    lanes = len(models) if by_segment else 1
    # In units of pixels: each row has room for its name, and then a lane for each model.
    pitch = 24 + 10 * lanes
    points = points.with_columns(
        lane=row * pitch + 24 + (pl.col("series") * 10 if by_segment else 0),
        name=named(models, "series"),
        at=named(table.segments, "segment"),
    )
    height = pitch * len(labels) + 4
    names = AXIS | {
        "title": None,
        "values": [k * pitch + 10 for k in range(len(labels))],
        "labelExpr": lookup(labels, f"floor(datum.value / {pitch})"),
        "labelAlign": "left",
        "labelPadding": 0,
        "labelLimit": width,
        "labelColor": INK,
        "labelOverlap": False,
        "grid": False,
        "zindex": 1,
    }
    y = alt.Y("lane:Q", scale=alt.Scale(domain=[height, 0], nice=False), axis=names)
    titles = ({"name": "Model"} if models[0] else {}) | ({"at": "Segment"} if by_segment else {})
    titles |= {"y": "Value", "low": "Interval from", "high": "Interval to"}
    titles |= {"says": "Verdict"} if "says" in points.columns else {}
    base = alt.Chart().encode(
        y=y, tooltip=tips(**titles), **strokes(table.pens, legend=by_segment, symbol="circle")
    )
    settings = x.settings()
    settings["axis"] |= {"tickCount": 4, "titleLimit": width}
    settings["scale"] |= {"padding": 8}
    layers = [
        # A tick in each row, since one long line would run through the names.
        *(
            [alt.Chart().mark_tick(color=INK, size=14, thickness=1.5).encode(x=alt.XDatum(0), y=y)]
            if x.zero
            else []
        ),
        base.mark_rule(strokeWidth=2.5, strokeCap="round").encode(
            x=alt.X("low", **settings), x2=alt.X2("high:Q")
        ),
        base.mark_circle(size=70, opacity=1).encode(x=alt.X("y", **settings)),
    ]
    chart = panels.draw(layers, inline(points), (width, height))
    return chart if len(panels.titles) == 1 else chart.resolve_axis(y="independent").properties(spacing=44)
