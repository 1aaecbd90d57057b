"""Users' names as a chart or a page shows them: told apart, kept in their place, and made to fit."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping

from cutline.columns import TOTAL_OVER
from cutline.results.text import printable
from cutline.wording import group_text, key_text

_ISOLATE, _END = "\u2068", "\u2069"
_UNSEEN_SPACES = re.compile(r"^ +| +$| {2,}")
_UNSEEN = re.compile("[\u00a0\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MOST_LINES = 4


def legible(value: object) -> str:
    """A key's value, with marks for the spaces and characters that would not be seen.

    Right-to-left text is isolated, or it would change places with the figure beside it.

    >>> legible("web "), legible("a\\tb")
    ('web␣', 'a\\\\tb')
    """
    text = _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], printable(key_text(value)))
    text = _UNSEEN_SPACES.sub(lambda found: "␣" * len(found[0]), text)
    turns = not text.isascii() and any(unicodedata.bidirectional(char) in ("R", "AL") for char in text)
    return _ISOLATE + text + _END if turns else text


def group_label(row: Mapping[str, object], names: Iterable[str]) -> str:
    """As `group_text`, with legible values."""
    values = {name: legible(row[name]) for name in names}
    return group_text({**values, TOTAL_OVER: row.get(TOTAL_OVER)}, values)


def without_isolates(text: str) -> str:
    """For a terminal, which would spell them out."""
    return text.replace(_ISOLATE, "").replace(_END, "")


def elided(text: str, most: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def wrapped(text: str, width: int) -> list[str]:
    """A title in lines. Its parts, such as `country=DE`, each start one if it is too long for one."""
    parts = re.split(r"\n|(?<=,) (?=[^,=]+=)", text) if len(text) > width or "\n" in text else [text]
    return [
        line for part in parts for line in textwrap.wrap(elided(part, width * _MOST_LINES), width) or [""]
    ]
