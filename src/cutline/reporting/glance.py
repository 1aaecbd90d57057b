"""Figures at a glance: a few large ones, each with a line on how sure it is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from cutline.columns import ENDS
from cutline.reporting.markup import Content, Html, tag
from cutline.reporting.numbers import warranted


@dataclass(frozen=True)
class Glance:
    label: str
    value: str
    detail: Content = None
    tone: Literal["good", "bad"] | None = None

    @classmethod
    def estimate(cls, label: str, row: Mapping[str, Any], name: str) -> "Glance":
        """A row's figure above its interval, both rounded as that warrants."""
        return cls(label, *warranted(row[name], *(row.get(name + end) for end in ENDS)))


def at_a_glance(figures: Iterable[Glance]) -> Html:
    def tile(figure: Glance) -> Html:
        value = tag("b" + f".{figure.tone}" * bool(figure.tone), figure.value)
        detail = tag("small", figure.detail) if figure.detail else None
        return tag("div", tag("dt", figure.label), tag("dd", value, detail))

    return tag("dl.glance", map(tile, figures))
