"""The chart of a full confusion matrix."""

from typing import Any

import altair as alt
import polars as pl

from cutline.charts.frames import SEGMENT, SERIES, Models, Table, drawable
from cutline.charts.labels import legible
from cutline.charts.layout import Chart, Panels, crossed, inline, lookup, named, tips
from cutline.charts.theme import AXIS, FONT, GRID, INK, LEGEND, RIGHT_SHADES, WRONG_SHADES
from cutline.columns import ACTUAL, PREDICTED
from cutline.errors import ArgumentError
from cutline.metrics.record import ratio
from cutline.results.columns import Result
from cutline.wording import decimals_for, number

MOST_CLASSES, MOST_NUMBERED = 100, 20
_MOST_CELLS = 120_000


def confusion(result: Result, *, shares: bool = False, models: Models = None) -> Chart:
    """The result of `confusion`: predicted across, actual down. Right and wrong cells have their own colours.

    Of more than 100 classes, it draws the 100 with the most errors.

    Args:
        shares: Show each cell's share of its actual class, so that a row adds up to 1.
    """
    frame = drawable(result)
    if absent := [name for name in (ACTUAL, PREDICTED, "count") if name not in frame.columns]:
        raise ArgumentError(
            f"This chart is drawn from the result of confusion. The frame has no {absent[0]}."
        )
    classes = {"\0actual": pl.col(ACTUAL).cast(pl.String), "\0predicted": pl.col(PREDICTED).cast(pl.String)}
    # Without the two classes the other keys remain, and `rows` gives the size by which segments are picked.
    keys = frame.select(pl.nth(range(frame.columns.index(ACTUAL))), rows="count", count="count", **classes)
    table = Table.of(keys, models)
    cells = table.frame.select(
        panel=pl.col(SEGMENT).cast(pl.Int64) * len(table.pens) + pl.col(SERIES),
        actual="\0actual",
        predicted="\0predicted",
        count="count",
    ).with_columns(share=ratio(pl.col("count"), pl.col("count").sum().over("panel", ACTUAL)))
    names, note = _shown(cells)
    titles = crossed(table.segments, [pen.name for pen in table.pens])
    if len(titles) * len(names) ** 2 > _MOST_CELLS:
        raise ArgumentError(f"That would be {len(titles):,} matrices of {len(names)} classes. Keep fewer.")
    places = {name: place for place, name in enumerate(names)}
    cells = cells.filter(pl.col(ACTUAL).is_in(names), pl.col(PREDICTED).is_in(names))
    names = list(map(legible, names))
    cells = cells.filter((pl.col("count") > 0) | (pl.col(ACTUAL) == pl.col(PREDICTED)))
    decimals = decimals_for(cells["count"])
    value = cells["share" if shares else "count"]
    says = ["" if v is None else _percent(v) if shares else number(v, decimals) for v in value]
    cells = cells.select(
        "panel", "count", "share", down=pl.col(ACTUAL).replace_strict(places), value=value,
        across=pl.col(PREDICTED).replace_strict(places), says=pl.Series(says, dtype=pl.String),
    ).with_columns(name=named(names, "down"), at=named(names, "across"))  # fmt: skip
    step = max(min(560 // len(names), 56), 9, (7 * max(map(len, says)) + 6) * (len(names) <= MOST_NUMBERED))
    panels = Panels(
        titles,
        "Confusion matrix",
        ". ".join(filter(None, [table.note, note])),
        900 // (step * len(names)) or 1,
    )
    return panels.draw(_layers(cells, names, step, shares=shares), inline(cells), (step * len(names),) * 2)


def _percent(share: float) -> str:
    """Never 0% or 100% unless it is that."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _shown(cells: pl.DataFrame) -> tuple[list[str], str]:
    names = pl.concat([cells[ACTUAL], cells[PREDICTED]]).unique(maintain_order=True).to_list()
    if len(names) <= MOST_CLASSES:
        return names, ""
    wrong = cells.filter(pl.col(ACTUAL) != pl.col(PREDICTED)).unpivot([ACTUAL, PREDICTED], index="count")
    errors = wrong.group_by("value", maintain_order=True).agg(pl.col("count").sum())
    worst = set(errors.sort("count", descending=True, maintain_order=True)["value"].head(MOST_CLASSES))
    return [
        n for n in names if n in worst
    ], f"The {MOST_CLASSES} of {len(names):,} classes with the most errors"


def _layers(cells: pl.DataFrame, names: list[str], step: int, *, shares: bool) -> list[alt.Chart]:
    size = len(names)
    labels: dict[str, Any] = AXIS | {
        "labelExpr": lookup(names),
        "labelFontSize": min(step, 12),
        "labelLimit": 130,
        "labelOverlap": False,
        "labelColor": INK,
        "grid": size > MOST_NUMBERED,
        "gridColor": GRID,
    }
    is_upright = 7 * max(map(len, names)) > step
    turned = (
        {"labelAngle": -90, "labelAlign": "left", "labelBaseline": "middle"}
        if is_upright
        else {"labelAngle": 0}
    )
    scale = alt.Scale(domain=list(range(size)), paddingInner=0.04)
    base = alt.Chart().encode(
        x=alt.X("across:O", scale=scale, axis=alt.Axis(title="Predicted", orient="top", **labels | turned)),
        y=alt.Y("down:O", scale=scale, axis=alt.Axis(title="Actual", **labels)),
        tooltip=tips(name="Actual", at="Predicted", count="Count", share="Share of the actual class"),
    )

    def shaded(title: str, sign: str, ends: tuple[str, str], channel: Any) -> alt.Chart:
        """Each colour spans its own cells, or the diagonal would leave the errors pale."""
        own = cells.filter((pl.col("across") == pl.col("down")) == (sign == "==="))
        most = own.select(pl.max("value")).item() or 1
        label = f"format(datum.value * {most}, '{'.0%' if shares else ',.3~r'}')"
        legend = alt.Legend(title=title, values=[0, 1], labelExpr=label, gradientLength=110, **LEGEND)
        # From 0 to 1 in every chart, since joined charts share their scales.
        scale = alt.Scale(type="sqrt", domain=[0, 1], range=ends, interpolate="rgb")
        layer = base.transform_filter(f"datum.across {sign} datum.down")
        layer = layer.transform_calculate(shade=f"datum.value / {most}").mark_rect()
        return layer.encode(channel("shade:Q", scale=scale, legend=legend if size > MOST_NUMBERED else None))

    layers = [shaded("Right", "===", RIGHT_SHADES, alt.Color), shaded("Wrong", "!==", WRONG_SHADES, alt.Fill)]
    numbers = base.mark_text(font=FONT, color=INK, fontSize=12).encode(text="says:N")
    return [*layers, numbers] if size <= MOST_NUMBERED else layers
