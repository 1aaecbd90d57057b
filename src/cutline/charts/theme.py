"""The one look of every chart. It is written into each part, so that charts join with `|` and `&`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

INK, MUTED, GUIDE, GRID = "#1c2430", "#566070", "#98a1ae", "#e8ebef"
FONT = "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif"

# Okabe and Ito's colour-blind-safe colours, with a brown in place of the yellow that white paper hides.
_MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8a6a3b")
# From Paul Tol's muted scheme, so that no metric or class is taken for a model.
_OTHER_COLOURS = ("#332288", "#882255", "#999933", "#77808c", "#44aa99")
# From few cases to many. Dark text can be read on all of them.
RIGHT_SHADES, WRONG_SHADES = ("#eef5fb", "#6aaede"), ("#fde9d6", "#ea7a2e")
ALERT_COLOUR = "#c1272d"
# What stands for each colour on a dark page.
ON_DARK = {
    **dict(zip((INK, MUTED, GUIDE, GRID), ("#e7eaef", "#a5aebc", "#687281", "#2a313c"), strict=True)),
    **{colour: colour for colour in _MODEL_COLOURS + _OTHER_COLOURS},
    ALERT_COLOUR: "#ff6b70",
    "#0072b2": "#3d9ae0",
    "#d55e00": "#f0803c",
    "#56b4e9": "#a5dcf7",
    "#222222": "#dddddd",
    "#8a6a3b": "#b8955e",
    "#332288": "#9d90f5",
    "#882255": "#e074a6",
    "#77808c": "#9aa3af",
}
_DASHES = ((1, 0), (7, 3), (2, 3), (9, 3, 2, 3))


class Pen(NamedTuple):
    """How one series is named and drawn."""

    name: str
    colour: str
    dash: tuple[int, ...] = _DASHES[0]


def model_pens(names: Sequence[str]) -> list[Pen]:
    """Once the colours run out, they return with dashes."""
    size = len(_MODEL_COLOURS)
    return [
        Pen(name, _MODEL_COLOURS[k % size], _DASHES[k // size % len(_DASHES)]) for k, name in enumerate(names)
    ]


def overlaid_pens(models: Sequence[Pen], segments: Sequence[str]) -> list[Pen]:
    """For each model, a pen for each segment. Several models keep their colours, and segments get dashes."""
    names = [[", ".join(filter(None, [model.name, segment])) for segment in segments] for model in models]
    if len(models) == 1:
        return model_pens(names[0])
    return [
        Pen(name, model.colour, _DASHES[k % len(_DASHES)])
        for model, own in zip(models, names, strict=True)
        for k, name in enumerate(own)
    ]


def metric_pens(names: Sequence[str]) -> list[Pen]:
    return [
        Pen(name, _OTHER_COLOURS[k % len(_OTHER_COLOURS)], _DASHES[k % len(_DASHES)])
        for k, name in enumerate(names)
    ]


def class_pens(positive: str, negative: str) -> list[Pen]:
    return [Pen(positive, _OTHER_COLOURS[1]), Pen(negative, _OTHER_COLOURS[3])]


_TEXT = {
    "labelFont": FONT,
    "titleFont": FONT,
    "titleFontSize": 12,
    "titleFontWeight": "normal",
    "titleColor": MUTED,
}

AXIS: dict[str, Any] = {
    **_TEXT,
    "labelFontSize": 11,
    "labelColor": MUTED,
    "gridColor": GRID,
    "domain": False,
    "ticks": False,
    "labelPadding": 6,
    "titlePadding": 8,
    "labelSeparation": 8,
    "labelOverlap": True,
}
LEGEND: dict[str, Any] = {**_TEXT, "labelFontSize": 12, "labelColor": INK, "labelLimit": 0, "symbolLimit": 0}
HEADER: dict[str, Any] = {
    **_TEXT,
    "labelFontSize": 12,
    "labelFontWeight": "bold",
    "labelColor": INK,
    "labelPadding": 8,
}
TITLE: dict[str, Any] = {"font": FONT, "anchor": "start", "color": INK, "fontSize": 14, "offset": 10}
