"""Charts of confusion matrices: the four counts at a threshold, and the full matrix of many classes."""

from typing import Any

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, ChartData, Models, Result, drawable
from cutline.charts.layout import LETTER_WIDTH, Chart, Panels, crossed, inline, lookup, named, strokes, tips
from cutline.charts.theme import (
    AXIS,
    GRID,
    INK,
    LEGEND,
    RIGHT_SHADES,
    WRONG_SHADES,
    join_labels,
    legible,
)
from cutline.columns import ACTUAL, CELLS, PREDICTED
from cutline.errors import ArgumentError
from cutline.metrics.record import ratio
from cutline.wording import decimals_for, exact, number

OUTCOMES = {"tp": "caught", "fn": "missed", "fp": "false alarms", "tn": "cleared"}  # In reading order.
MOST_CLASSES = 100
MOST_NUMBERED = 20  # A matrix of more classes has a legend in place of numbers in its cells.

_MOST_MATRICES = 240
_MOST_CELLS = 120_000
_ROW_WIDTH = 900  # In pixels, for a row of matrices.


def matrix(
    result: Result, *, positive: str = "positive", negative: str = "negative", models: Models = None
) -> Chart:
    """A confusion matrix for each row of `matrix`: predicted across, actual down, the positive class first.

    A cell's shade is its share of its actual class.
    """
    data = ChartData.of(drawable(result, needs=CELLS, source="matrix"), models)
    if len(data.frame) > _MOST_MATRICES:
        raise ArgumentError(f"That would be {len(data.frame):,} matrices. Keep the rows of one threshold.")
    titles = []
    cells = []
    for panel, row in enumerate(data.frame.iter_rows(named=True)):
        model = data.pens[row[SERIES]].name
        threshold = "" if row.get("threshold") is None else f"threshold {exact(row['threshold'])}"
        titles.append(join_labels("\n", model, data.segments[row[SEGMENT]], threshold))
        cells += _four_cells(row, panel, model)

    labels: dict[str, Any] = {
        **AXIS,
        "labelExpr": lookup([positive, negative]),
        "labelLimit": 110,
    }
    scale = alt.Scale(paddingInner=0.03)
    x_axis = alt.Axis(title="Predicted", orient="top", labelAngle=0, **labels)
    base = alt.Chart().encode(
        x=alt.X("across:O", scale=scale, axis=x_axis),
        y=alt.Y("down:O", scale=scale, axis=alt.Axis(title="Actual", **labels)),
        tooltip=tips(what="Outcome", says="Count", share="Share of the class"),
    )
    shade = alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0.06, 0.5]), legend=None)
    colour = strokes(data.pens, legend=False)["color"]
    layers = [
        base.mark_rect(cornerRadius=4).encode(color=colour, opacity=shade),
        base.mark_text(color=INK, fontSize=17, fontWeight="bold", baseline="bottom", dy=2).encode(
            text="says:N"
        ),
        base.mark_text(color=INK, baseline="top", dy=6).encode(text="what:N"),
    ]
    panels = Panels(titles, "Confusion matrix", data.note)
    return panels.draw(layers, inline(pl.DataFrame(cells)), (240, 150))


def _four_cells(counts: dict[str, Any], panel: int, model: str) -> list[dict[str, Any]]:
    decimals = decimals_for(counts[cell] for cell in CELLS)
    class_sizes = (counts["tp"] + counts["fn"], counts["fp"] + counts["tn"])
    cells = []
    for position, (cell, outcome) in enumerate(OUTCOMES.items()):
        down, across = divmod(position, 2)
        cells.append(
            {
                "panel": panel,
                "name": model,
                "across": across,
                "down": down,
                "says": number(counts[cell], decimals),
                "what": outcome,
                "share": counts[cell] / class_sizes[down] if class_sizes[down] else 0.0,
            }
        )
    return cells


def confusion(result: Result, *, shares: bool = False, models: Models = None) -> Chart:
    """The result of `confusion`: predicted across, actual down. Right and wrong cells have their own colours.

    Of more than 100 classes, it draws the 100 with the most errors.

    Args:
        shares: Show each cell's share of its actual class, so that a row adds up to 1.
    """
    frame = drawable(result, needs=(ACTUAL, PREDICTED, "count"), source="confusion")
    data = ChartData.of(frame, models, first_figure=ACTUAL, size=pl.col("count"))
    counts = data.frame.select(
        pl.col(ACTUAL, PREDICTED).cast(pl.String),
        "count",
        panel=pl.col(SEGMENT).cast(pl.Int64) * len(data.pens) + pl.col(SERIES),
    )
    counts = counts.with_columns(share=ratio(pl.col("count"), pl.col("count").sum().over("panel", ACTUAL)))
    classes, classes_note = _shown_classes(counts)
    titles = crossed(data.segments, data.series_names)
    if len(titles) * len(classes) ** 2 > _MOST_CELLS:
        raise ArgumentError(f"That would be {len(titles):,} matrices of {len(classes)} classes. Keep fewer.")

    labels = [legible(name) for name in classes]
    cells = _class_cells(counts, classes, shares=shares)
    cells = cells.with_columns(name=named(labels, "down"), at=named(labels, "across"))

    cell_width = max(min(560 // len(classes), 56), 9)
    if len(classes) <= MOST_NUMBERED:
        longest_number = max(len(text) for text in cells["says"])
        cell_width = max(cell_width, LETTER_WIDTH * longest_number + 6)
    width = cell_width * len(classes)
    note = join_labels(". ", data.note, classes_note)
    panels = Panels(titles, "Confusion matrix", note, columns=max(_ROW_WIDTH // width, 1))
    layers = _class_layers(cells, labels, cell_width, shares=shares)
    return panels.draw(layers, inline(cells), (width, width))


def _shown_classes(counts: pl.DataFrame) -> tuple[list[str], str]:
    """The classes to draw, and a note if some are left out."""
    classes = pl.concat([counts[ACTUAL], counts[PREDICTED]]).unique(maintain_order=True).to_list()
    if len(classes) <= MOST_CLASSES:
        return classes, ""
    wrong = counts.filter(pl.col(ACTUAL) != pl.col(PREDICTED)).unpivot([ACTUAL, PREDICTED], index="count")
    errors = wrong.group_by("value", maintain_order=True).agg(pl.col("count").sum())
    worst = set(errors.sort("count", descending=True, maintain_order=True)["value"].head(MOST_CLASSES))
    note = f"The {MOST_CLASSES} of {len(classes):,} classes with the most errors"
    return [name for name in classes if name in worst], note


def _class_cells(counts: pl.DataFrame, classes: list[str], *, shares: bool) -> pl.DataFrame:
    """The place and text of each cell of these classes. Empty cells are drawn only on the diagonal."""
    counts = counts.filter(
        pl.col(ACTUAL).is_in(classes),
        pl.col(PREDICTED).is_in(classes),
        (pl.col("count") > 0) | (pl.col(ACTUAL) == pl.col(PREDICTED)),
    )
    if shares:
        values = counts["share"]
        texts = [_percent(share) for share in values]
    else:
        values = counts["count"]
        decimals = decimals_for(values)
        texts = ["" if count is None else number(count, decimals) for count in values]
    places = {name: place for place, name in enumerate(classes)}
    return counts.select(
        "panel",
        "count",
        "share",
        down=pl.col(ACTUAL).replace_strict(places),
        value=values,
        across=pl.col(PREDICTED).replace_strict(places),
        says=pl.Series(texts, dtype=pl.String),
    )


def _percent(share: float | None) -> str:
    """A share is never shown as 0% or 100% unless it is exactly that."""
    if share is None:
        return ""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    is_near_an_end = 0 < share < 0.01 or 0.99 < share < 1
    return f"{share:.1%}" if is_near_an_end else f"{share:.0%}"


def _class_layers(
    cells: pl.DataFrame, labels: list[str], cell_width: int, *, shares: bool
) -> list[alt.Chart]:
    """The right cells, the wrong cells, and in a small matrix their numbers."""
    is_numbered = len(labels) <= MOST_NUMBERED
    y_axis: dict[str, Any] = AXIS | {
        "labelExpr": lookup(labels),
        "labelLimit": 130,
        "labelOverlap": False,
        "labelColor": INK,
        "grid": not is_numbered,
        "gridColor": GRID,
    }
    x_axis: dict[str, Any] = y_axis | {"labelAngle": 0}
    if LETTER_WIDTH * max(map(len, labels)) > cell_width:
        x_axis.update(labelAngle=-90, labelAlign="left", labelBaseline="middle")
    scale = alt.Scale(domain=list(range(len(labels))), paddingInner=0.04)
    base = alt.Chart().encode(
        x=alt.X("across:O", scale=scale, axis=alt.Axis(title="Predicted", orient="top", **x_axis)),
        y=alt.Y("down:O", scale=scale, axis=alt.Axis(title="Actual", **y_axis)),
        tooltip=tips(name="Actual", at="Predicted", count="Count", share="Share of the actual class"),
    )

    def shaded(title: str, shades: tuple[str, str], channel: Any, *, on_diagonal: bool) -> alt.Chart:
        """Each colour spans the values of its own cells, or the diagonal would leave the errors pale."""
        layer_cells = cells.filter((pl.col("across") == pl.col("down")) == on_diagonal)
        largest = layer_cells.select(pl.max("value")).item() or 1
        legend = None
        if not is_numbered:
            label = f"format(datum.value * {largest}, '{'.2~p' if shares else ',.3~r'}')"
            legend = alt.Legend(
                title=title, values=[0, 0.25, 1], labelExpr=label, gradientLength=110, **LEGEND
            )
        # From 0 to 1 in every chart, since joined charts share their scales.
        shade_scale = alt.Scale(type="sqrt", domain=[0, 1], range=shades, interpolate="rgb")
        layer = base.transform_filter(f"datum.across {'===' if on_diagonal else '!=='} datum.down")
        layer = layer.transform_calculate(shade=f"datum.value / {largest}").mark_rect()
        return layer.encode(channel("shade:Q", scale=shade_scale, legend=legend))

    layers = [
        shaded("Right", RIGHT_SHADES, alt.Color, on_diagonal=True),
        shaded("Wrong", WRONG_SHADES, alt.Fill, on_diagonal=False),
    ]
    if is_numbered:
        layers.append(base.mark_text(color=INK).encode(text="says:N"))
    return layers
