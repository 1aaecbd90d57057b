"""Figures with the digits that their use calls for: few beside a wide interval, many beside a close rival."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import polars as pl

from cutline.columns import WORKING
from cutline.expressions.arithmetic import over_metrics
from cutline.expressions.terms import COMPARISONS, CONSTANT, Term
from cutline.metrics.conditions import Condition
from cutline.metrics.record import with_metrics
from cutline.wording import are_equal, decimals_for, exact, number

_MOST_DECIMALS = 17
_LONGEST_CONSTANT = 12  # In characters. A longer constant of a condition is rounded like any figure.


def decimals_apart(value: float | None, others: Iterable[float | None], least: int | None = None) -> int:
    """The decimals at which a figure looks equal to none of the others, unless it is.

    >>> decimals_apart(0.89996, [0.9]), decimals_apart(0.9, [0.9, 0.5])
    (5, 4)
    """
    rivals = [other for other in others if other is not None and other != value and math.isfinite(other)]
    decimals = decimals_for([value]) if least is None else least
    while decimals < _MOST_DECIMALS:
        if all(number(rival, decimals) != number(value, decimals) for rival in rivals):
            break
        decimals += 1
    return decimals


def decimals_against(value: float, baselines: Iterable[float], least: int | None = None) -> int:
    """The decimals for a sentence by `wording.against`, in which a difference in the last bits is a match."""
    rivals = [baseline for baseline in baselines if not are_equal(value, baseline)]
    return decimals_apart(value, rivals, least)


def warranted(value: float | None, low: float | None, high: float | None) -> tuple[str, str | None]:
    """A figure and its interval, rounded to about a tenth of the interval's width.

    >>> warranted(139768.46, 126663.81, 156685.58)
    ('140,000', '127,000 to 157,000')
    >>> warranted(0.186, 0.1179, 0.2811)
    ('0.19', '0.12 to 0.28')
    """
    if value is None or low is None or high is None:
        return number(value), None
    decimals = decimals_for([value])
    if 0 < high - low < math.inf and math.isfinite(value):
        decimals = -math.floor(math.log10((high - low) / 6))
        if value != 0:  # Keep two significant digits, however wide the interval.
            decimals = max(decimals, 1 - math.floor(math.log10(abs(value))))
        if abs(value) > 1 and value == int(value):
            decimals = min(decimals, 0)
    return _rounded(value, decimals), f"{_rounded(low, decimals)} to {_rounded(high, decimals)}"


def _rounded(value: float, decimals: int) -> str:
    """Negative decimals round to tens, hundreds and so on, but never to 0."""
    if decimals < 0 and round(value, decimals) != 0:
        value = round(value, decimals)
    return number(float(value), max(decimals, 0))


def interval_text(row: Mapping[str, Any], name: str, decimals: int | None = None) -> str | None:
    """The row's `NAME_low` to its `NAME_high`, or None if it lacks either."""
    low = row.get(f"{name}_low")
    high = row.get(f"{name}_high")
    if low is None or high is None:
        return None
    if decimals is None:
        decimals = decimals_for([row[name], low, high])
    return f"{number(low, decimals)} to {number(high, decimals)}"


def p_text(p_value: float) -> str:
    return "< 0.0001" if p_value < 1e-4 else f"{p_value:.4f}"


def sides(condition: Condition, frame: pl.DataFrame) -> list[str]:
    """The two sides of a condition in each row, so that a reader sees why it held or failed.

    A text is like `0.89996 against 0.9`. Those of several comparisons are separated by `;`.
    """
    comparisons = _comparisons(condition.term.bare, with_metrics(frame, condition.test.uses))
    return ["; ".join(texts) for texts in zip(*comparisons, strict=True)]


def _comparisons(term: Term, frame: pl.DataFrame) -> list[list[str]]:
    """For each comparison in the term, its text in each row."""
    if term.operator in COMPARISONS:
        return [_compared(term, frame)]
    comparisons = []
    if any(part.operator in COMPARISONS for part in term.walk()):
        for operand in term.operands:
            if operand.columns:
                comparisons += _comparisons(operand, frame)
        return comparisons

    # Such as BETWEEN, whose bounds the condition's own text shows.
    bounds = []
    for part in term.walk():
        if part.operator == CONSTANT:
            bounds += [float(value) for value in part.value or () if isinstance(value, Real)]
    for name in term.columns:
        values = _values(Term.column(name), frame)
        comparisons.append([f"{name} {number(value, decimals_apart(value, bounds))}" for value in values])
    return comparisons


def _compared(comparison: Term, frame: pl.DataFrame) -> list[str]:
    left, right = comparison.operands
    left_is_constant = not left.columns
    right_is_constant = not right.columns
    texts = []
    for left_value, right_value in zip(_values(left, frame), _values(right, frame), strict=True):
        decimals = decimals_apart(left_value, [right_value], decimals_for([left_value, right_value]))
        left_text = _side_text(left_value, decimals, left_is_constant)
        right_text = _side_text(right_value, decimals, right_is_constant)
        texts.append(f"{left_text} against {right_text}")
    return texts


def _values(side: Term, frame: pl.DataFrame) -> list[float | None]:
    value = over_metrics(side).cast(pl.Float64, strict=False).fill_nan(None)
    return frame.with_columns(value.alias(WORKING))[WORKING].to_list()


def _side_text(value: float | None, decimals: int, is_constant: bool) -> str:
    if value is None:
        return "undefined"
    if is_constant and len(exact(value)) <= _LONGEST_CONSTANT:
        return exact(value)
    return number(value, decimals)
