"""Numbers and groups as people read them, the same in the terminal, in Markdown and on the page."""

import math
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence

import polars as pl

from cutline.errors import listing

UNDEFINED = "–"


def number(value: float | None, decimals: int | None = None) -> str:
    """A figure. It is never rounded to 0 or 1 unless it is that."""
    if value is None:
        return UNDEFINED
    if isinstance(value, int):
        return f"{value:,}"
    if decimals is None:
        decimals = decimals_for([value])
    if not math.isfinite(value):
        return str(value)
    if value and abs(value) < 10.0 ** (1 - max(decimals, 1)) and decimals > 2:
        return f"{value:.2e}"
    while value not in (0, 1) and round(value, decimals) in (0, 1) and decimals < 16:
        decimals += 1
    return f"{value + 0.0:,.{decimals}f}"


def decimals_for(values: Iterable[float | None]) -> int:
    """The decimals that suit a column."""
    finite = [abs(value) for value in values if value is not None and math.isfinite(value)]
    if max(finite, default=0) > 1 and all(value == int(value) for value in finite):
        return 0
    return 4 if max(finite, default=0) < 100 else 2


def told_apart(value: float | None, other: float | None) -> tuple[str, str]:
    """The two sides of a comparison, with enough decimals that unequal ones do not look equal."""
    least = decimals_for([value, other])
    tried = [(number(value, decimals), number(other, decimals)) for decimals in range(least, 13)]
    return next((texts for texts in tried if texts[0] != texts[1]), tried[0])


def exact(value: float | None) -> str:
    """A threshold, in full, so that it can be typed back."""
    return UNDEFINED if value is None else repr(float(value)).removesuffix(".0")


def key_text(value: object) -> str:
    """A key's value. A null is told apart from the text `null`."""
    if isinstance(value, bool):
        return str(value).lower()
    return "(null)" if value is None else "(empty)" if value == "" else str(value)


def group_text(row: Mapping[str, object], names: Iterable[str]) -> str:
    """A result row's model and segment, such as `forest, country=DE`."""
    totalled = str(row.get("total_over") or "").split(", ")
    values = {name: "(all)" if name in totalled else key_text(row[name]) for name in names}
    return ", ".join(text if name == "model" else f"{name}={text}" for name, text in values.items())


def sql_text(value: object) -> str:
    """Text as a SQL constant."""
    return "'" + str(value).replace("'", "''") + "'"


def sql_constant(label: str) -> str:
    """A class as a SQL constant: bare if it is a number or a truth value."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    return label if is_number or label.lower() in ("true", "false") else sql_text(label)


def shell_text(text: str) -> str:
    """An argument in advice, quoted so that a shell passes it on as it is."""
    return f'"{text}"' if set(text).isdisjoint('"$`\\!') else shlex.quote(text)


def groups_text(rows: pl.DataFrame, names: Iterable[str]) -> str:
    """The first few of some groups, each in brackets."""
    found = listing(f"({group_text(row, names)})" for row in rows.head(5).iter_rows(named=True))
    return found + f" and {len(rows) - 5:,} more" * (len(rows) > 5)


def joined(names: Sequence[str], word: str = "and") -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {word} {names[-1]}"


def are_equal(first: float | None, second: float | None) -> bool:
    """Weighted sums differ in their last bits with the order of the rows."""
    return first is not None and second is not None and math.isclose(first, second, rel_tol=1e-11)


def against(
    value: float,
    others: Mapping[str, float],
    *,
    higher_is_better: bool,
    shown: Callable[[float], str] = number,
) -> str:
    """How a figure stands to some baselines, such as `beats a coin toss (0.5000)`."""
    verbs: dict[str, list[str]] = {"beats": [], "only matches": [], "loses to": []}
    for name, other in others.items():
        outcome = "beats" if (value > other) == higher_is_better else "loses to"
        verbs["only matches" if are_equal(value, other) else outcome].append(f"{name} ({shown(other)})")
    return ", but ".join(f"{verb} {joined(names)}" for verb, names in verbs.items() if names)
