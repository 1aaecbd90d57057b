"""Charts over time: metrics by period, and `monitor`'s values beside their reference, with the alerts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import altair as alt
import polars as pl

from cutline.charts.estimates import with_estimates
from cutline.charts.frames import ChartData, Models, Result, drawable, key_columns
from cutline.charts.layout import INTERVAL_TIPS, Axis, Chart, Lines, Panels, inline, metric_panels, tips
from cutline.charts.theme import ALERT_COLOUR, LEGEND, MUTED, join_labels
from cutline.columns import (
    ALERT_COLUMNS,
    ALERT_KIND,
    ALERT_ON,
    ALERT_SEPARATOR,
    BEST,
    ESTIMATED,
    KEPT,
    MISSING,
    REFERENCE,
    SCORE_SHIFT,
)
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, pieces_of
from cutline.expressions.terms import column
from cutline.results.blocks import watched_metrics


class _Kinds(NamedTuple):
    """Three kinds of value for each period: the main one, a second, and a grey one to compare them with."""

    prefixes: dict[str, str]  # Of their columns, by their names in the legend.
    mark: str  # What a marked period is.
    description: str

    @property
    def dashes(self) -> dict[str, list[int]]:
        return dict(zip(self.prefixes, ([1, 0], [5, 3], [1, 3]), strict=True))


_MONITOR = _Kinds(
    {"measured": "", "estimated": ESTIMATED, "reference": REFERENCE}, "alert", "beside the reference"
)
_BACKTEST = _Kinds(
    {"chosen again": "", "hindsight": BEST, "first kept": KEPT}, "goal broken", "in a backtest"
)
DASHES = _MONITOR.dashes
BACKTEST_DASHES = _BACKTEST.dashes

_DISTANCES = ("psi", SCORE_SHIFT)
_SHORTEST_DISTANCE_AXIS = 0.1  # On a shorter axis, noise would look like drift.
_SHIFTS = ("mean_score", *_DISTANCES)
_SCORE_COLUMNS = ("flag_rate", *_SHIFTS)
_MOST_DOTTED = 40  # Up to this many periods get a dot of the usual size.
_WEEK = 7 * 86_400_000  # In milliseconds.
_LEGEND_BELOW: dict[str, Any] = {"title": None, "orient": "bottom", "offset": 10, "clipHeight": 12, **LEGEND}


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
    date_keys = _date_keys(frame, key_columns(frame))
    if not date_keys or time not in (None, *date_keys):
        raise ArgumentError("A trend needs a key of dates. Give the verb `time` and `every`.")
    time = time or date_keys[-1]
    data = ChartData.of(_with_period(frame, time), models, along=time, overlay=overlay)
    data, names = with_estimates(data, metrics)
    if data.has_duplicates(column(time)):
        raise ArgumentError("A trend takes one row for each model, segment and period. Keep one threshold.")

    curves = []
    for number, name in enumerate(names):
        curve = data.points(**_period_fields(frame, time), **data.estimate(name), what=pl.lit(name))
        curves.append(curve.with_columns(panel=pl.col("segment") * len(names) + number))
    points = pl.concat(curves).sort("x")

    panels = metric_panels(data.segments, names, f"{', '.join(names)} over time", data.note)
    lines = Lines(
        Axis(time, time=True, ticks=_period_ticks(points["x"], most=8)),
        Axis(names[0], _rate_range(points)) if len(names) == 1 else Axis("Value"),
        {"at": "Period from", "what": "Metric", "y": "Value"},
        dots=points["x"].n_unique() <= _MOST_DOTTED,
    )
    return lines.draw(points, data.pens, panels)


def _date_keys(frame: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    return [name for name in keys if frame.schema[name] in (pl.Date, pl.Datetime)]


def _with_period(frame: pl.DataFrame, time: str) -> pl.DataFrame:
    """The rows that have a period. Totals over time have none."""
    return drawable(frame.filter(column(time).is_not_null()))


def _period_fields(frame: pl.DataFrame, time: str) -> dict[str, pl.Expr]:
    """Each period's place on the axis, and its text."""
    period = column(time)
    if frame.schema[time] == pl.Date:
        return {"x": period.cast(pl.Datetime).dt.epoch("ms"), "at": period.dt.to_string("%F")}
    # Local time is drawn as if it were UTC, so that the reader's own time zone moves nothing.
    return {"x": period.dt.replace_time_zone(None).dt.epoch("ms"), "at": period.dt.to_string("%F %R")}


def _period_ticks(starts: pl.Series, most: int) -> tuple[float, ...]:
    """Ticks for weeks and longer periods. Vega's own would fall on Sundays, and within quarters."""
    starts = starts.unique().sort()
    if len(starts) < 2 or (starts.diff() < _WEEK).any():
        return ()
    return tuple(starts.gather_every(math.ceil(len(starts) / most)))


def _rate_range(points: pl.DataFrame) -> tuple[float, float] | None:
    """A range that ends at 1, for figures that come near it. One bit over 1 would take Vega's axis to 1.1."""
    values = pl.concat(points["y", "low", "high"]).drop_nulls().to_numpy()
    if len(values) == 0:
        return None
    lowest = values.min()
    if lowest < 0 or not 0.8 < values.max() <= 1 + 1e-9:
        return None
    spread = 1 - lowest if lowest < 1 - 1e-9 else 0.1
    step = 10.0 ** math.floor(math.log10(spread))
    start = min(math.floor(lowest / step) * step, 1 - step)
    return round(start, 12), 1


def monitor(result: Result, metrics: Columns | None = None, *, models: Models = None) -> Chart:
    """Measured and estimated values over time, with the reference and the alerts. From `monitor`.

    There is a row of panels for each model and segment. With `interval`, the reference and the estimate are
    bands.

    Args:
        metrics: Those of the result, or flag_rate, mean_score, psi or score_shift. Default: the metrics and
            score_shift, with flag_rate if it has an alert; or without labels, what there is of the scores.
    """
    frame = drawable(result, needs=("rows", SCORE_SHIFT, "alert"), source="monitor")
    frame = frame.with_columns(pl.lit(None).alias(name) for name in ALERT_COLUMNS if name not in frame)
    date_keys = _date_keys(frame, key_columns(frame, "rows"))
    if not date_keys:
        raise ArgumentError("This chart is drawn from the result of monitor. The frame has no key of dates.")
    time = date_keys[-1]
    data = ChartData.of(_with_period(frame, time), models, first_figure="rows", along=time)
    names = _monitored_names(frame, metrics)
    return _periods_chart(data, time, names, _MONITOR, _alert_in_panel)


def _alert_on(name: str) -> pl.Expr:
    """Whether a period's alert is about this figure."""
    figure = SCORE_SHIFT if name in _SHIFTS else name
    return pl.col(ALERT_ON).cast(pl.String).str.split(ALERT_SEPARATOR).list.contains(figure)


def _alert_in_panel(name: str) -> pl.Expr:
    """An alert on no one figure, such as one for missing rows, marks every panel."""
    is_general = pl.col(ALERT_ON).is_null() | (pl.col(ALERT_KIND).cast(pl.String) == MISSING)
    return pl.when(_alert_on(name) | is_general).then("alert")


def backtest(result: Result, metrics: Columns | None = None, *, models: Models = None) -> Chart:
    """Each period's threshold and metrics, beside hindsight and beside keeping the first. From `backtest`.

    Periods that broke the goal are marked. There is a row of panels for each model and segment.

    Args:
        metrics: Columns of the result. Default: the goal's metrics, and the threshold.
    """
    frame = drawable(result, needs=("threshold", "held", "unmet"), source="backtest")
    date_keys = _date_keys(frame, key_columns(frame))
    if not date_keys:
        raise ArgumentError("This chart is drawn from the result of backtest. The frame has no key of dates.")
    time = date_keys[-1]
    # An infinite threshold flags all rows or none, and has no place on an axis.
    frame = frame.with_columns(pl.when(pl.col("threshold").is_finite()).then("threshold"))
    data = ChartData.of(_with_period(frame, time), models, along=time)
    of_goal = [name for name in frame.columns if KEPT + name in frame.columns and name != "held"]
    data, names = data.with_measures([*of_goal, "threshold"] if metrics is None else metrics)
    return _periods_chart(data, time, names, _BACKTEST, lambda _: pl.when(~pl.col("held")).then("unmet"))


def _periods_chart(
    data: ChartData, time: str, names: list[str], kinds: _Kinds, says: Callable[[str], pl.Expr]
) -> Chart:
    """A panel for each model, segment and figure. The periods in which it `says` something are marked."""
    curves = []
    for number, name in enumerate(names):
        for kind, prefix in kinds.prefixes.items():
            fields = _period_fields(data.frame, time) | data.estimate(prefix + name)
            curves.append(data.points(**fields, what=pl.lit(kind), says=says(name), metric=pl.lit(number)))
    points = pl.concat(curves)
    panel_rows = points.select("segment", "series").unique().sort("segment", "series").with_row_index("row")
    points = points.join(panel_rows, ["segment", "series"]).sort("x", "row", "metric", "what")
    points = points.select(
        "x",
        "at",
        "y",
        "low",
        "high",
        "what",
        "says",
        **_axis_ends(names),
        panel=pl.col("row") * len(names) + pl.col("metric"),
        colour=pl.col("series").replace_strict(dict(enumerate(pen.colour for pen in data.pens))),
    )

    titles = []
    for _, segment, series in panel_rows.iter_rows():
        group = join_labels(", ", data.pens[series].name, data.segments[segment])
        titles += [join_labels("\n", group, name) for name in names]
    panels = Panels(titles, f"{', '.join(names)} over time, {kinds.description}", data.note, free="y")
    if len(names) > 1 and len(panel_rows) > 1:
        panels = panels.in_rows_of(len(names))
    return panels.draw(_period_layers(points, kinds), inline(points))


def _monitored_names(frame: pl.DataFrame, metrics: Columns | None) -> list[str]:
    """The figures to draw."""
    watched = [name for name in watched_metrics(frame) if name in frame.columns]
    of_scores = [name for name in _SCORE_COLUMNS if name in frame.columns]
    if metrics is None:
        defined = [name for name in watched if frame[name].count() or frame[ESTIMATED + name].count()]
        has_moved = frame.select(_alert_on("flag_rate").any()).item()
        return [*defined, *(["flag_rate"] if has_moved else []), SCORE_SHIFT] if defined else of_scores

    available = watched + of_scores
    names = [str(piece) for piece in pieces_of(metrics)]
    absent = [name for name in names if name not in available]
    if absent:
        raise ArgumentError(
            f'The frame has no "{absent[0]}".{suggestion(absent[0], available)} It has: {listing(available)}.'
        )
    return names


def _axis_ends(names: list[str]) -> dict[str, pl.Expr]:
    """The fields `least` and `most`. Models share them, so that they can be compared."""
    is_distance = pl.col("metric").is_in([number for number, name in enumerate(names) if name in _DISTANCES])
    lowest = pl.min_horizontal("y", "low").min()
    highest = pl.max_horizontal("y", "high", pl.when(is_distance).then(_SHORTEST_DISTANCE_AXIS)).max()
    return {
        "least": pl.when(is_distance).then(0).otherwise(lowest.over("segment", "metric")),
        "most": highest.over("segment", "metric"),
    }


def _period_layers(points: pl.DataFrame, kinds: _Kinds) -> list[alt.Chart]:
    """From the back: the alerts, the bands, the lines, and the points that carry the tooltips."""
    main, second, grey = kinds.prefixes
    inked = _inked(grey)

    def of_kind(kind: str) -> alt.Chart:
        return inked.transform_filter(f"datum.what == '{kind}'")

    x_settings = Axis(None, time=True, ticks=_period_ticks(points["x"], most=4)).settings()
    x_settings["scale"] |= {"padding": 8}
    x_settings["axis"] |= {"tickCount": 4}
    y_settings = Axis(None).settings()
    x = alt.X("x", **x_settings)
    y = alt.Y("y", **y_settings)
    colour = alt.Color("ink:N", scale=None)
    periods = points["x"].n_unique()

    # An invisible rule stretches each panel's axis to its ends.
    stretch = alt.Chart().mark_rule(opacity=0, aria=False)
    layers = [stretch.encode(x=x, y=alt.Y("least", **y_settings), y2="most:Q")]
    if points["says"].count():
        layers += _marked_layers(of_kind(main), x, kinds.mark)

    titles = {"at": "Period from", "what": "Value", "y": "Is"}
    if points["low"].count():
        titles |= INTERVAL_TIPS
        for kind, opacity, width in ((grey, 0.18, 40), (second, 0.14, 16)):
            if periods == 1:  # An area would have no width.
                band = of_kind(kind).mark_rule(opacity=opacity, strokeWidth=width)
            else:
                band = of_kind(kind).mark_area(opacity=opacity)
            layers.append(band.encode(x=x, y=alt.Y("low", **y_settings), y2="high:Q", color=colour))

    drawn = [kind for kind in kinds.prefixes if points.filter(what=kind)["y"].count()]
    dashes = alt.StrokeDash(
        "what:N",
        scale=alt.Scale(domain=drawn, range=[kinds.dashes[kind] for kind in drawn]),
        legend=alt.Legend(symbolType="stroke", symbolStrokeColor=MUTED, symbolSize=400, **_LEGEND_BELOW),
    )
    layers.append(inked.mark_line(strokeWidth=1.6).encode(x=x, y=y, color=colour, strokeDash=dashes))

    size = 26 if periods <= _MOST_DOTTED else 10
    marks = [
        of_kind(grey).mark_point(
            shape="stroke", size=size * 4, strokeWidth=1, opacity=1 if periods == 1 else 0, aria=False
        ),
        of_kind(second).mark_point(size=size * 0.7, strokeWidth=1, opacity=1, aria=False),
        of_kind(main).mark_circle(size=size, opacity=1, aria=False),
    ]
    return layers + [mark.encode(x=x, y=y, color=colour, tooltip=tips(**titles)) for mark in marks]


def _marked_layers(values: alt.Chart, x: alt.X, mark: str) -> list[alt.Chart]:
    """A line through each marked period, with a triangle at its top."""
    alerts = values.transform_filter("isValid(datum.says)").transform_calculate(mark=f"'{mark}'")
    alerts = alerts.encode(x=x, tooltip=tips(at="Period from", says=mark.capitalize()))
    fill = alt.Fill(
        "mark:N",
        scale=alt.Scale(domain=[mark], range=[ALERT_COLOUR]),
        legend=alt.Legend(symbolType="triangle-down", **_LEGEND_BELOW),
    )
    triangles = alerts.mark_point(shape="triangle-down", size=60, stroke=None, opacity=1)
    return [alerts.mark_rule(color=ALERT_COLOUR, opacity=0.25), triangles.encode(y=alt.value(0), fill=fill)]


def _inked(grey: str) -> alt.Chart:
    """A layer with the field `ink`: grey for that kind of value, and otherwise the model's colour."""
    return alt.Chart().transform_calculate(ink=f"datum.what == '{grey}' ? '{MUTED}' : datum.colour")
