"""The look that all charts share: colours, fonts, pens, and how users' names are shown.

It is written into each part of a chart, and not into Altair's theme, so that charts join with `|` and `&`.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cutline.columns import TOTAL_OVER
from cutline.errors import printable
from cutline.wording import group_text, key_text

INK = "#1c2430"
MUTED = "#566070"
GUIDE = "#98a1ae"
GRID = "#e8ebef"
FONT = "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif"

# Okabe and Ito's colour-blind-safe colours, with a brown in place of the yellow that white paper hides.
_MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8a6a3b")
# From Paul Tol's muted scheme, so that no metric or class is taken for a model.
_OTHER_COLOURS = ("#332288", "#882255", "#999933", "#77808c", "#44aa99")
# From few cases to many. Dark text can be read on all of them.
RIGHT_SHADES = ("#eef5fb", "#6aaede")
WRONG_SHADES = ("#fde9d6", "#ea7a2e")
ALERT_COLOUR = "#c1272d"
# What stands for each colour on a dark page.
ON_DARK = {
    INK: "#e7eaef",
    MUTED: "#a5aebc",
    GUIDE: "#8791a0",
    GRID: "#2a313c",
    **{colour: colour for colour in _MODEL_COLOURS + _OTHER_COLOURS},
    ALERT_COLOUR: "#ff6b70",
    "#0072b2": "#4fb0f5",
    "#009e73": "#2cc79b",
    "#999933": "#c4c45a",
    "#d55e00": "#f0803c",
    "#56b4e9": "#b9e5fa",
    "#222222": "#dddddd",
    "#8a6a3b": "#b8955e",
    "#332288": "#9d90f5",
    "#882255": "#e074a6",
    "#77808c": "#9aa3af",
}
_DASHES = ((1, 0), (7, 3), (2, 3), (9, 3, 2, 3))

# Fonts and their sizes are left to the configuration, so that `configure_axis` and its like can set them.
_TEXT = {
    "titleFontWeight": "normal",
    "titleColor": MUTED,
}

AXIS: dict[str, Any] = {
    **_TEXT,
    "labelColor": MUTED,
    "gridColor": GRID,
    "domain": False,
    "ticks": False,
    "labelPadding": 6,
    "titlePadding": 8,
    "labelSeparation": 8,
    "labelOverlap": True,
}
LEGEND: dict[str, Any] = {**_TEXT, "labelColor": INK, "labelLimit": 0, "symbolLimit": 0}
HEADER: dict[str, Any] = {
    **_TEXT,
    "labelFontWeight": "bold",
    "labelColor": INK,
    "labelPadding": 8,
}
TITLE: dict[str, Any] = {"anchor": "start", "color": INK, "offset": 10}

_ISOLATE_START = "\u2068"
_ISOLATE_END = "\u2069"
_INVISIBLE_SPACES = re.compile(r"^ +| +$| {2,}")
_INVISIBLE_CHARACTERS = re.compile("[\u00a0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BETWEEN_TITLE_PARTS = re.compile(r"\n|(?<=,) (?=[^,=]+=)")
_MOST_LINES = 4  # For each part of a title.


class Pen(NamedTuple):
    """How one series is named and drawn."""

    name: str
    colour: str
    dash: tuple[int, ...] = _DASHES[0]


def model_pens(names: Sequence[str]) -> list[Pen]:
    """A colour for each model. Once the colours run out, they are used again with dashes."""
    pens = []
    for number, name in enumerate(names):
        cycle, colour = divmod(number, len(_MODEL_COLOURS))
        pens.append(Pen(name, _MODEL_COLOURS[colour], _DASHES[cycle % len(_DASHES)]))
    return pens


def overlaid_pens(models: Sequence[Pen], segments: Sequence[str]) -> list[Pen]:
    """For each model, a pen for each segment. Several models keep their colours, and segments get dashes."""
    pens = []
    for model in models:
        for number, segment in enumerate(segments):
            name = join_labels(", ", model.name, segment)
            pens.append(Pen(name, model.colour, _DASHES[number % len(_DASHES)]))
    if len(models) == 1:
        return model_pens([pen.name for pen in pens])
    return pens


def metric_pens(names: Sequence[str]) -> list[Pen]:
    return [
        Pen(name, _OTHER_COLOURS[number % len(_OTHER_COLOURS)], _DASHES[number % len(_DASHES)])
        for number, name in enumerate(names)
    ]


def class_pens(positive: str, negative: str) -> list[Pen]:
    return [Pen(positive, _OTHER_COLOURS[1]), Pen(negative, _OTHER_COLOURS[3])]


def legible(value: object) -> str:
    """A key's value, with marks for the spaces and characters that would not be seen.

    Right-to-left text is isolated, or it would change places with the figure beside it.

    >>> legible("web "), legible("a\\tb")
    ('web␣', 'a\\\\tb')
    """
    text = printable(key_text(value))
    text = _INVISIBLE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
    text = _INVISIBLE_SPACES.sub(lambda match: "␣" * len(match[0]), text)
    if not text.isascii() and any(unicodedata.bidirectional(char) in ("R", "AL") for char in text):
        return _ISOLATE_START + text + _ISOLATE_END
    return text


def without_isolates(text: str) -> str:
    """Text from `legible` for a terminal, which would spell out the marks around right-to-left text."""
    return text.replace(_ISOLATE_START, "").replace(_ISOLATE_END, "")


def group_label(row: Mapping[str, object], names: Iterable[str]) -> str:
    """As `group_text`, with legible values."""
    values = {name: legible(row[name]) for name in names}
    return group_text({**values, TOTAL_OVER: row.get(TOTAL_OVER)}, values)


def join_labels(separator: str, *labels: str) -> str:
    """Join the labels that are not empty."""
    return separator.join(label for label in labels if label)


def elided(text: str, most: int) -> str:
    """Shorten a text in its middle, since long names tend to differ at their ends."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def wrapped(text: str, width: int) -> list[str]:
    """A title as lines. If it needs several, each part such as `country=DE` starts a new one."""
    fits = len(text) <= width and "\n" not in text
    parts = [text] if fits else _BETWEEN_TITLE_PARTS.split(text)
    lines = []
    for part in parts:
        lines += textwrap.wrap(elided(part, width * _MOST_LINES), width) or [""]
    return lines
