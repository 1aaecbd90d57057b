"""HTML in which every text is escaped unless it is marked as markup."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import TypeAlias

LONGEST_WORD = 22  # In letters. A table's column makes room for words up to this length.


class Html(str):
    """Markup. Joining it to other text gives plain text again, which is then escaped."""

    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"] | None


def markup(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(escape(content))
    return Html("".join(map(markup, content or ())))


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """An element. `p.note` has the class `note`; `aria_label` is the attribute `aria-label`."""
    element, *classes = name.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    ending = "" if element in ("input", "wbr", "br") else f"{markup(content)}</{element}>"
    return Html(f"<{element}{written}>{ending}")


def breakable(name: str) -> Content:
    """A name whose long words can wrap at their underscores and signs."""
    if max(map(len, name.split()), default=0) <= LONGEST_WORD:
        return name
    return [[part, tag("wbr")] for part in re.split("(?<=[_=/])", name)]


def facts(listed: Mapping[str, Content]) -> Html:
    return tag("dl.facts", ([tag("dt", name), tag("dd", text)] for name, text in listed.items()))
