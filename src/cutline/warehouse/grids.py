"""A grid of thresholds as a query, which gives the very same doubles in every database."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from cutline.expressions.exporting import double

_MOST_DIGITS = 15  # A double holds such a whole number, and such a power of ten, exactly.
_SHORTEST_RUN = 3
_IN_A_LINE = 4
_FLOAT32_RANGE = (1e-37, 3e38)  # Outside it, PostgreSQL refuses to round a number to that type.


class Run(NamedTuple):
    """Evenly spaced thresholds: (first + i × stride) / scale. That one division rounds as parsing does."""

    first: float
    stride: int
    size: int
    scale: int


def runs_of(grid: Sequence[float]) -> list[Run]:
    """The rising thresholds as the fewest runs that a greedy search finds."""
    decimals = [Decimal(repr(threshold)) for threshold in grid]
    runs = []
    start = 0
    while start < len(grid):
        end = start + 1
        while end < len(grid) and _continues(decimals, start, end):
            end += 1
        run = _run(decimals[start:end]) if end - start >= _SHORTEST_RUN else None
        runs.append(run or Run(grid[start], 0, 1, 1))
        start += runs[-1].size
    return runs


def _continues(decimals: Sequence[Decimal], start: int, place: int) -> bool:
    if not decimals[start].is_finite() or not decimals[place].is_finite():
        return False
    return decimals[place] - decimals[place - 1] == decimals[start + 1] - decimals[start]


def _run(decimals: Sequence[Decimal]) -> Run | None:
    """None if its numbers would have too many digits."""
    places = max(-int(each.normalize().as_tuple().exponent) for each in decimals[:2])
    scale = 10 ** max(places, 0)
    first, second, last = (int(decimals[place] * scale) for place in (0, 1, -1))
    if max(scale, abs(first), abs(last)) > 10**_MOST_DIGITS:
        return None
    return Run(first, second - first, len(decimals), scale)


def number(value: float, dialect: str) -> str:
    """A whole number as such, and any other as a double."""
    if float(value).is_integer() and abs(value) < 2**31:
        return str(int(value)) if value >= 0 else f"({int(value)})"
    if math.isinf(value) or dialect == "postgres":  # There, a number with an exponent is still a decimal.
        return f"CAST('{repr(value).replace('inf', 'Infinity')}' AS {double_type(dialect)})"
    return f"({double(value).sql(dialect)})" if value < 0 else str(double(value).sql(dialect))


def double_type(dialect: str) -> str:
    return "DOUBLE PRECISION" if dialect == "postgres" else "DOUBLE"


def as_float32(grid: Sequence[float], dialect: str) -> str:
    """The column `threshold` as a Float32 score is compared with it."""
    rounded = f"CAST(CAST(threshold AS REAL) AS {double_type(dialect)})"
    least, most = _FLOAT32_RANGE
    if all(not threshold or least < abs(threshold) < most or math.isinf(threshold) for threshold in grid):
        return rounded
    return f"CASE WHEN ABS(threshold) BETWEEN {least} AND {most} THEN {rounded} ELSE threshold END"


def grid_lines(grid: Sequence[float], dialect: str) -> list[str]:
    """A SELECT of each `threshold` and its `step`, from 0."""
    runs = runs_of(grid)
    dtype = double_type(dialect)
    longest = max(run.size for run in runs)
    series = f"RANGE({longest})" if dialect == "spark" else f"GENERATE_SERIES(0, {longest - 1})"
    if len(runs) == 1:
        (run,) = runs
        if run.size == 1:
            return [f"SELECT 0 AS step, CAST({number(run.first, dialect)} AS {dtype}) AS threshold"]
        value = f"CAST(step AS {dtype})"
        if (run.first, run.stride) != (0, 1):
            value = f"({run.first} + {run.stride} * {value})"
        value = f"{value} / {run.scale}"
        return [f"SELECT step, {value} AS threshold", f"FROM {series} AS series (step)"]

    rows = []
    before = 0
    for run in runs:
        first = repr(run.first).replace("inf", "Infinity")  # As text, which every database parses exactly.
        rows.append(f"({before}, {run.size}, '{first}', {run.stride}, {run.scale})")
        before += run.size
    values = [", ".join(rows[start : start + _IN_A_LINE]) for start in range(0, len(rows), _IN_A_LINE)]
    return [
        f"SELECT first_step + i AS step, (CAST(origin AS {dtype}) + stride * CAST(i AS {dtype})) / scale AS "
        "threshold",
        "FROM (VALUES",
        *(f"    {line}," for line in values[:-1]),
        f"    {values[-1]}",
        ") AS runs (first_step, steps, origin, stride, scale)",
        f"JOIN {series} AS series (i) ON i < steps",
    ]
