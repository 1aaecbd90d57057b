"""Charts of how the two classes fall: the confusion matrix, the scores of each, and reliability."""

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, Models, Table, exact_text
from cutline.charts.layout import Axis, Chart, Panels, crossed, diagonal, inline, lookup, named, strokes, tips
from cutline.charts.lines import Lines, threshold_axis
from cutline.charts.theme import AXIS, FONT, INK, class_pens
from cutline.columns import CELLS
from cutline.errors import ArgumentError
from cutline.metrics.record import ratio
from cutline.results.columns import Result
from cutline.wording import decimals_for, exact, number

OUTCOMES = {"tp": "caught", "fn": "missed", "fp": "false alarms", "tn": "cleared"}  # In reading order.

_MOST_MATRICES, _MOST_BARS = 240, 100


def matrix(
    result: Result, *, positive: str = "positive", negative: str = "negative", models: Models = None
) -> Chart:
    """A confusion matrix for each row of `matrix`: predicted across, actual down, the positive class first.

    A cell's shade is its share of its actual class.
    """
    table = Table.of(result, models)
    table.needs(CELLS, "the result of matrix")
    if len(table.frame) > _MOST_MATRICES:
        raise ArgumentError(f"That would be {len(table.frame):,} matrices. Keep the rows of one threshold.")
    cells, titles = [], []
    for panel, row in enumerate(table.frame.iter_rows(named=True)):
        cut = "" if row.get("threshold") is None else f"threshold {exact(row['threshold'])}"
        titles.append([table.pens[row[SERIES]].name, table.segments[row[SEGMENT]], cut])
        decimals = decimals_for(row[cell] for cell in CELLS)
        for k, (cell, outcome) in enumerate(OUTCOMES.items()):
            actual = row["tp"] + row["fn"] if k < 2 else row["fp"] + row["tn"]
            place = {"panel": panel, "name": table.pens[row[SERIES]].name, "across": k % 2, "down": k // 2}
            share = row[cell] / actual if actual else 0.0
            cells.append({**place, "says": number(row[cell], decimals), "what": outcome, "share": share})
    names: dict[str, Any] = {
        **AXIS,
        "labelExpr": lookup([positive, negative]),
        "labelFontSize": 12,
        "labelLimit": 110,
    }
    scale = alt.Scale(paddingInner=0.03)
    base = alt.Chart().encode(
        x=alt.X(
            "across:O", scale=scale, axis=alt.Axis(title="Predicted", orient="top", labelAngle=0, **names)
        ),
        y=alt.Y("down:O", scale=scale, axis=alt.Axis(title="Actual", **names)),
        tooltip=tips(what="Outcome", says="Count", share="Share of the class"),
    )
    shade = alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0.06, 0.5]), legend=None)
    colour = strokes(table.pens, legend=False)["color"]
    layers = [
        base.mark_rect(cornerRadius=4).encode(color=colour, opacity=shade),
        base.mark_text(font=FONT, color=INK, fontSize=17, fontWeight="bold", dy=-7).encode(text="says:N"),
        base.mark_text(font=FONT, color=INK, fontSize=11, dy=12).encode(text="what:N"),
    ]
    panels = Panels(["\n".join(filter(None, parts)) for parts in titles], "Confusion matrix", table.note)
    return panels.draw(layers, inline(pl.DataFrame(cells)), (240, 150))


def distribution(
    result: Result, *, positive: str = "positive", negative: str = "negative", models: Models = None
) -> Chart:
    """The share of each class whose scores lie between neighbouring thresholds of a sweep.

    Scores beyond the first or last threshold are counted in the bar at that end.
    """
    table = Table.of(result, models)
    table.needs(["threshold", *CELLS], "the result of sweep")
    threshold, curve = pl.col("threshold").cast(pl.Float64), (SEGMENT, SERIES)
    frame = table.frame.filter(threshold.is_finite()).sort(*curve, threshold)
    if frame["threshold"].n_unique() < 2:
        raise ArgumentError("A distribution is drawn from a sweep of scores at several thresholds.")
    x = threshold_axis(frame["threshold"], "Score")
    if x.log and x.domain:
        frame = frame.filter(threshold >= x.domain[0])
    # An exact sweep has a row for every score. Evenly spaced ones among them are the bars' edges.
    place = threshold.log() if x.log else threshold
    bar = ((place - place.min()) / (place.max() - place.min()) * _MOST_BARS / 2).floor()
    is_last = threshold == threshold.max()
    frame = frame.filter(((pl.len() <= _MOST_BARS * 1.5) | bar.is_first_distinct() | is_last).over(curve))
    pens, ends = class_pens(positive, negative), threshold.shift(-1).over(curve)

    def bars(series: int, above: pl.Expr, below: pl.Expr) -> pl.DataFrame:
        upto = (
            pl.when(threshold == threshold.min()).then(0).when(is_last).then(above + below).otherwise(below)
        )
        return frame.select(
            panel=pl.col(SEGMENT) * len(table.pens) + pl.col(SERIES),
            series=pl.lit(series),
            x=threshold,
            end=ends,
            y=ratio((upto.shift(-1) - upto).over(curve), above + below),
            at=exact_text(threshold) + " to " + exact_text(ends),
        ).drop_nulls()

    points = pl.concat([bars(1, pl.col("fp"), pl.col("tn")), bars(0, pl.col("tp"), pl.col("fn"))])
    layer = alt.Chart().mark_rect(opacity=0.6)
    layer = layer.encode(
        x=alt.X("x", **x.settings()),
        x2="end:Q",
        y=alt.Y("y", **Axis("Share of the class", zero=True).settings()),
        y2=alt.datum(0),
        tooltip=tips(name="Class", at="Scores", y="Share of the class"),
        **strokes(pens, symbol="square"),
    )
    titles = crossed(table.segments, [pen.name for pen in table.pens])
    columns = min(len(table.pens), 6) if len(table.pens) > 1 and len(table.segments) > 1 else 4
    panels = Panels(titles, "Scores by class", table.note, columns)
    return panels.draw([layer], inline(points.with_columns(name=named([positive, negative], "series"))))


def reliability(result: Result, *, models: Models = None, overlay: bool = False) -> Chart:
    """The observed rate against the mean score of each bin of `calibration`, with intervals."""
    table = Table.of(result, models, overlay=overlay)
    table.needs(["mean_score", "observed_rate", "rows"], "the result of calibration")
    fields = {"x": pl.col("mean_score"), **table.estimate("observed_rate"), "rows": pl.col("rows")}
    points = table.points(**fields, panel=pl.col(SEGMENT)).drop_nulls(["x", "y"]).sort("x")
    # Rare events would fill only a corner of the unit square.
    reach = points.select(pl.max_horizontal("x", "y", "high").max()).item() or 1
    top = 1 if reach > 0.5 else reach * 1.05
    titles = {"x": "Mean score", "y": "Observed rate", "rows": "Rows"}
    lines = Lines(Axis(titles["x"], (0, top)), Axis(titles["y"], (0, top)), titles, [diagonal(top)])
    panels = Panels(table.segments, "Reliability", table.note)
    if len(table.segments) == 1 and len(table.pens) > 2:  # More bands than two would hide each other.
        if overlay:
            points = points.drop("low", "high")
        else:
            points = points.with_columns(panel="series")
            panels = replace(panels, titles=crossed(table.segments, [pen.name for pen in table.pens]))
    return replace(lines, dots=True).draw(points, table.pens, panels)
