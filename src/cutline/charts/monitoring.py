"""The chart of `monitor`: measured and estimated values over time, beside the reference, with the alerts."""

from typing import Any

import altair as alt
import polars as pl

from cutline.charts.estimates import period_ticks
from cutline.charts.frames import Models, Table, drawable
from cutline.charts.layout import Axis, Chart, Panels, inline, tips
from cutline.charts.theme import ALERT_COLOUR, LEGEND, MUTED
from cutline.columns import ESTIMATED, REFERENCE, SCORE_SHIFT
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, column, pieces_of
from cutline.results.columns import Result, keys_of, verb_of
from cutline.results.monitoring import period_key, watched_metrics

MEASURED, ALERT = "measured", "alert"
DASHES = {MEASURED: [1, 0], "estimated": [5, 3], "reference": [1, 3]}
_DISTANCES, _LEAST_DISTANCE = ("psi", SCORE_SHIFT), 0.1  # On a shorter axis, noise would look like drift.
_SCORE_COLUMNS = ("flag_rate", "mean_score", *_DISTANCES)
_MOST_COLUMNS, _MOST_DOTTED = 4, 40


def monitor(result: Result, metrics: Columns | None = None, *, models: Models = None) -> Chart:
    """Measured and estimated values over time, with the reference and the alerts. From `monitor`.

    There is a row of panels for each model and segment. With `interval`, the reference and the estimate are
    bands.

    Args:
        metrics: Those of the result, or flag_rate, mean_score, psi or score_shift. Default: the metrics and
            score_shift; or without labels, what there is of the scores.
    """
    frame = drawable(result)
    if verb_of(frame) != "monitor" or (time := period_key(frame, keys_of(frame))) is None:
        raise ArgumentError("This chart is drawn from the result of monitor.")
    table, names = (
        Table.of(frame.filter(column(time).is_not_null()), models, along=time),
        _drawn(frame, metrics),
    )
    is_date, period = frame.schema[time] == pl.Date, column(time)
    # The clock on the wall is drawn as if it were UTC, so that the reader's own time zone moves nothing.
    wall = period.cast(pl.Datetime) if is_date else period.dt.replace_time_zone(None)
    when = {"x": wall.dt.epoch("ms"), "at": period.dt.to_string("%F" if is_date else "%F %R")}
    points = pl.concat(
        table.points(
            **when, **table.estimate(prefix + name), what=pl.lit(way), says=pl.col(ALERT), metric=pl.lit(k)
        )
        for k, name in enumerate(names)
        for way, prefix in zip(DASHES, ("", ESTIMATED, REFERENCE), strict=True)
    )
    rows = points.select("segment", "series").unique().sort("segment", "series").with_row_index("row")
    points = points.join(rows, ["segment", "series"]).sort("x", "row", "metric", "what")
    titles = [
        "\n".join(
            filter(None, [", ".join(filter(None, [table.pens[pen].name, table.segments[segment]])), name])
        )
        for _, segment, pen in rows.iter_rows()
        for name in names
    ]
    # Models share a scale, so that they can be compared. That of a distance starts at 0.
    is_distance, alike = (
        pl.col("metric").is_in([k for k, n in enumerate(names) if n in _DISTANCES]),
        ("segment", "metric"),
    )
    points = points.select(
        "x",
        "at",
        "y",
        "low",
        "high",
        "what",
        "says",
        least=pl.when(is_distance).then(0).otherwise(pl.min_horizontal("y", "low").min().over(alike)),
        most=pl.max_horizontal("y", "high", pl.when(is_distance).then(_LEAST_DISTANCE)).max().over(alike),
        panel=pl.col("row") * len(names) + pl.col("metric"),
        colour=pl.col("series").replace_strict(dict(enumerate(pen.colour for pen in table.pens))),
    )
    columns = _MOST_COLUMNS if len(names) == 1 or len(rows) == 1 else min(len(names), 6)
    panels = Panels(titles, f"{', '.join(names)} over time, beside the reference", table.note, columns, "y")
    return panels.draw(_layers(points), inline(points))


def _drawn(frame: pl.DataFrame, asked: Columns | None) -> list[str]:
    metrics = watched_metrics(frame)
    known = [name for name in (*metrics, *_SCORE_COLUMNS) if name in frame.columns]
    if asked is None:
        found = [
            name
            for name in metrics
            if name in known and (frame[name].count() or frame[ESTIMATED + name].count())
        ]
        return [*found, SCORE_SHIFT] if found else [name for name in _SCORE_COLUMNS if name in known]
    names = list(map(str, pieces_of(asked)))
    for name in (name for name in names if name not in known):
        raise ArgumentError(f'The frame has no "{name}".{suggestion(name, known)} It has: {listing(known)}.')
    return names


def _layers(points: pl.DataFrame) -> list[alt.Chart]:
    """From the back: the alerts, the bands, the lines, and the points that carry the tooltips."""
    x: dict[str, Any] = Axis(None, time=True, ticks=period_ticks(points["x"], 4)).settings()
    x["scale"] |= {"padding": 8}
    x["axis"] |= {"tickCount": 4}
    y = Axis(None).settings()
    place: dict[str, Any] = {"x": alt.X("x", **x), "y": alt.Y("y", **y)}
    ways = [way for way in DASHES if points.filter(what=way)["y"].count()]
    base = alt.Chart().transform_calculate(ink=f"datum.what == 'reference' ? '{MUTED}' : datum.colour")
    colour = alt.Color("ink:N", scale=None)
    legend = {"title": None, "orient": "bottom", "offset": 10, "clipHeight": 12, **LEGEND}
    dashes = alt.StrokeDash(
        "what:N",
        scale=alt.Scale(domain=ways, range=[DASHES[way] for way in ways]),
        legend=alt.Legend(symbolType="stroke", symbolStrokeColor=MUTED, symbolSize=400, **legend),
    )

    def only(way: str) -> alt.Chart:
        return base.transform_filter(f"datum.what == '{way}'")

    is_lone = points["x"].n_unique() == 1
    layers = [
        alt.Chart().mark_rule(opacity=0, aria=False).encode(x=place["x"], y=alt.Y("least", **y), y2="most:Q")
    ]
    if points["says"].count():
        shade = alt.Fill(
            "mark:N",
            scale=alt.Scale(domain=[ALERT], range=[ALERT_COLOUR]),
            legend=alt.Legend(symbolType="triangle-down", **legend),
        )
        alerts = only(MEASURED).transform_filter("isValid(datum.says)").transform_calculate(mark=f"'{ALERT}'")
        alerts = alerts.encode(x=place["x"], tooltip=tips(at="Period from", says="Alert"))
        layers += [
            alerts.mark_rule(color=ALERT_COLOUR, opacity=0.25),
            alerts.mark_point(shape="triangle-down", size=60, stroke=None, opacity=1).encode(
                y=alt.value(0), fill=shade
            ),
        ]
    if is_banded := bool(points["low"].count()):
        ends: dict[str, Any] = {"x": place["x"], "y": alt.Y("low", **y), "y2": "high:Q"}
        for way, opacity, width in (("reference", 0.18, 40), ("estimated", 0.14, 16)):
            band = (
                only(way).mark_rule(opacity=opacity, strokeWidth=width)
                if is_lone
                else only(way).mark_area(opacity=opacity)
            )
            layers.append(band.encode(**ends, color=colour))
    titles = {"at": "Period from", "what": "Value", "y": "Is"}
    tooltip = tips(**titles, **({"low": "Interval from", "high": "Interval to"} if is_banded else {}))
    size = 26 if points["x"].n_unique() <= _MOST_DOTTED else 10
    marked = {**place, "color": colour, "tooltip": tooltip}
    return [
        *layers,
        base.mark_line(strokeWidth=1.6).encode(**place, color=colour, strokeDash=dashes),
        only("reference")
        .mark_point(
            shape="stroke",
            size=size * 4,
            strokeWidth=1,
            opacity=int(is_lone),
            aria=False,
        )
        .encode(**marked),
        only("estimated").mark_point(size=size * 0.7, strokeWidth=1, opacity=1, aria=False).encode(**marked),
        only(MEASURED).mark_circle(size=size, opacity=1, aria=False).encode(**marked),
    ]
