"""The chart of `explain`: each slice's part in a change, by cause."""

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, ChartData, Models, Result, drawable
from cutline.charts.layout import Axis, Chart, Panels, inline, lookup, named, strokes, tips
from cutline.charts.theme import AXIS, GUIDE, INK, Pen, elided, join_labels, legible, metric_pens
from cutline.errors import ArgumentError
from cutline.results.explanations import CAUSES, EXPLANATION_NEEDS
from cutline.wording import number

CAUSE_PENS = [Pen(pen.name, pen.colour) for pen in metric_pens(list(CAUSES.values()))]  # Bars have no dashes.

_ROW_HEIGHT = 22  # In pixels.
_WIDTH = 340
_LONGEST_NAME = 44


def explain(result: Result, *, most: int = 8, models: Models = None) -> Chart:
    """Each slice's contribution to the change, as a mark on a bar for each cause. From `explain`.

    There is a panel for each model, segment, metric and column of `over`.

    Args:
        most: How many slices a panel shows, the largest first. The others are added up.
    """
    frame = drawable(result, needs=sorted(EXPLANATION_NEEDS), source="explain")
    data = ChartData.of(frame, models, first_figure="metric")
    rows = data.frame.drop_nulls("contribution")
    if rows.is_empty():
        raise ArgumentError("The frame has no change that could be split.")

    titles = []
    labels: list[str] = []
    panels: list[pl.DataFrame] = []
    for _, slices in rows.group_by(SERIES, SEGMENT, "metric", "over", maintain_order=True):
        first = slices.row(0, named=True)
        group = join_labels(", ", data.pens[first[SERIES]].name, data.segments[first[SEGMENT]])
        by = "" if first["over"] is None else f", by {legible(first['over'])}"
        titles.append(join_labels("\n", group, f"{first['metric']}: {number(first['change'])}{by}"))
        slices = _with_rest_added_up(slices, most)
        place = pl.int_range(pl.len()) + len(labels)
        panels.append(slices.with_columns(row=place, panel=pl.lit(len(panels))))
        labels += [elided(legible(name), _LONGEST_NAME) if by else "all rows" for name in slices["slice"]]

    points = pl.concat(panels).unpivot(list(CAUSES), index=["panel", "row", "contribution"], value_name="x")
    points = points.with_columns(name=pl.col("variable").replace(CAUSES), at=named(labels, "row"))
    whole = Panels(
        titles,
        "Contributions to the change",
        data.note,
        columns=2,
        free="y" if rows["metric"].n_unique() == 1 else "xy",
    )
    height = _ROW_HEIGHT * max(map(len, panels))
    return whole.draw(_layers(labels), inline(points.drop("variable")), (_WIDTH, height))


def _with_rest_added_up(slices: pl.DataFrame, most: int) -> pl.DataFrame:
    slices = slices.select("slice", "contribution", *CAUSES)
    slices = slices.sort(pl.col("contribution").abs(), descending=True, maintain_order=True)
    if len(slices) <= most + 1:
        return slices
    rest = slices[most:].select(pl.format("{} others", pl.len()).alias("slice"), pl.exclude("slice").sum())
    return pl.concat([slices[:most], rest])


def _layers(labels: list[str]) -> list[alt.Chart]:
    names = alt.Axis(
        title=None,
        labelExpr=lookup(labels),
        labelLimit=0,
        **{**AXIS, "labelColor": INK, "labelOverlap": False},
    )
    y = alt.Y("row:O", axis=names)
    x_settings = Axis("Change", zero=True).settings()
    bars = alt.Chart().mark_bar(size=12, aria=False)
    bars = bars.encode(
        x=alt.X("x", **x_settings),
        y=y,
        tooltip=tips(at="Slice", name="Cause", x="Part", contribution="All causes"),
        **strokes(CAUSE_PENS, symbol="square"),
    )
    total = alt.Chart().mark_tick(color=INK, thickness=2, size=18)
    zero = alt.Chart().transform_aggregate(rows="count()").mark_rule(color=GUIDE).encode(x=alt.datum(0))
    return [zero, bars, total.encode(x=alt.X("contribution", **x_settings), y=y)]
