"""Numbers and groups as people read them, the same in the terminal, in Markdown and on the page."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import polars as pl

from cutline.columns import TOTAL_OVER
from cutline.errors import listing

UNDEFINED = "–"
TOTAL_TEXT = "(all)"  # In a row of totals, it stands for each key that was summed over.

_MOST_GROUPS = 5


def number(value: float | None, decimals: int | None = None) -> str:
    """A figure as text. It is never rounded to 0 or 1 unless it is exactly that."""
    if value is None:
        return UNDEFINED
    if isinstance(value, int):
        return f"{value:,}"
    if not math.isfinite(value):
        return str(value)
    if decimals is None:
        decimals = decimals_for([value])
    if decimals > 2 and 0 < abs(value) < 10.0 ** (1 - decimals):
        # Three significant digits, as decimals unless the zeros would have to be counted.
        return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}" if abs(value) >= 1e-6 else f"{value:.2e}"
    while value not in (0, 1) and round(value, decimals) in (0, 1) and decimals < 16:
        decimals += 1
    return f"{value + 0.0:,.{decimals}f}"  # Adding 0 turns −0 into 0.


def decimals_for(values: Iterable[float | None]) -> int:
    """The number of decimals that suits a column of these values."""
    sizes = [abs(value) for value in values if value is not None and math.isfinite(value)]
    largest = max(sizes, default=0)
    if largest > 1 and all(size == int(size) for size in sizes):
        return 0
    return 4 if largest < 100 else 2


def told_apart(value: float | None, other: float | None) -> tuple[str, str]:
    """The two sides of a comparison, with enough decimals that unequal ones do not look equal."""
    usual = decimals_for([value, other])
    for decimals in range(usual, 13):
        if number(value, decimals) != number(other, decimals):
            return number(value, decimals), number(other, decimals)
    return number(value, usual), number(other, usual)


def exact(value: float | None) -> str:
    """A threshold with all its digits, so that it can be typed back."""
    if value is None:
        return UNDEFINED
    return repr(float(value)).removesuffix(".0")


def key_text(value: object) -> str:
    """A key's value as text. A null is told apart from the text `null`."""
    if value is None:
        return "(null)"
    if isinstance(value, bool):
        return str(value).lower()
    if value == "":
        return "(empty)"
    return str(value)


def group_text(row: Mapping[str, object], names: Iterable[str]) -> str:
    """A result row's model and segment, such as `forest, country=DE`."""
    totalled = str(row.get(TOTAL_OVER) or "").split(", ")
    parts = {}
    for name in names:
        text = TOTAL_TEXT if name in totalled else key_text(row[name])
        parts[name] = text if name == "model" else f"{name}={text}"
    return ", ".join(parts.values())


def groups_text(rows: pl.DataFrame, names: Iterable[str]) -> str:
    """The first few of some groups, each in brackets, and the number of the others."""
    first_rows = rows.head(_MOST_GROUPS).iter_rows(named=True)
    text = listing(f"({group_text(row, names)})" for row in first_rows)
    if len(rows) > _MOST_GROUPS:
        text += f" and {len(rows) - _MOST_GROUPS:,} more"
    return text


def sql_text(value: object) -> str:
    """Text as a SQL constant."""
    return "'" + str(value).replace("'", "''") + "'"


def sql_constant(label: str) -> str:
    """A class as a SQL constant. Numbers and Booleans need no quotes."""
    is_number = label.removeprefix("-").replace(".", "", 1).isdecimal()
    if is_number or label.lower() in ("true", "false"):
        return label
    return sql_text(label)


def joined(names: Sequence[str], word: str = "and") -> str:
    """Names in a sentence, such as `a, b and c`."""
    if len(names) == 1:
        return names[0]
    return f"{', '.join(names[:-1])} {word} {names[-1]}"


def methods_text(methods: Mapping[str, str], *, is_guarded: bool) -> str:
    """Which method made the intervals of which figures."""
    names_by_method: dict[str, list[str]] = {}
    for name, method in methods.items():
        names_by_method.setdefault(method, []).append(name)
    clauses = "; ".join(
        f"{method} for {listing(names, most=100)}" for method, names in names_by_method.items()
    )
    return f"{clauses}. They are widened where evidence is thin." if is_guarded else f"{clauses}."


def are_equal(first: float | None, second: float | None) -> bool:
    """Whether two figures are equal but for their last bits, which depend on the order of a weighted sum."""
    return first is not None and second is not None and math.isclose(first, second, rel_tol=1e-11)


def against(
    value: float,
    others: Mapping[str, float],
    *,
    higher_is_better: bool,
    shown: Callable[[float], str] = number,
) -> str:
    """How a figure compares with some baselines, such as `beats a coin toss (0.5000)`."""
    baselines: dict[str, list[str]] = {"beats": [], "only matches": [], "loses to": []}
    for name, other in others.items():
        if are_equal(value, other):
            outcome = "only matches"
        elif (value > other) == higher_is_better:
            outcome = "beats"
        else:
            outcome = "loses to"
        baselines[outcome].append(f"{name} ({shown(other)})")
    return ", but ".join(f"{outcome} {joined(names)}" for outcome, names in baselines.items() if names)
