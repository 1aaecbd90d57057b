"""The two sides of each comparison in a condition, so that a reader sees why it held or failed."""

from collections.abc import Iterator
from numbers import Real

import polars as pl

from cutline.columns import WORKING
from cutline.expressions.arithmetic import over_metrics
from cutline.expressions.terms import COMPARISONS, CONSTANT, Term
from cutline.metrics.conditions import Condition
from cutline.metrics.record import with_metrics
from cutline.reporting.numbers import decimals_apart
from cutline.wording import decimals_for, exact, number

_LONGEST_CONSTANT = 12


def sides(condition: Condition, frame: pl.DataFrame) -> list[str]:
    """For each row, a text such as `0.89996 against 0.9`. Those of several comparisons are parted by `;`."""
    parts = _comparisons(condition.term.bare, with_metrics(frame, condition.test.uses))
    return ["; ".join(texts) for texts in zip(*parts, strict=True)]


def _comparisons(term: Term, frame: pl.DataFrame) -> Iterator[list[str]]:
    if term.operator in COMPARISONS:
        left, right = (_values(side, frame) for side in term.operands)
        is_typed = [not side.columns for side in term.operands]
        yield [_pair(pair, is_typed) for pair in zip(left, right, strict=True)]
    elif any(part.operator in COMPARISONS for part in term.walk()):
        for operand in (operand for operand in term.operands if operand.columns):
            yield from _comparisons(operand, frame)
    else:  # Such as BETWEEN, whose bounds the condition's own text shows.
        constants = (value for part in term.walk() if part.operator == CONSTANT for value in part.value or ())
        bounds = [float(value) for value in constants if isinstance(value, Real)]
        for name in term.columns:
            yield [
                f"{name} {number(x, decimals_apart(x, bounds))}" for x in _values(Term.column(name), frame)
            ]


def _values(side: Term, frame: pl.DataFrame) -> list[float | None]:
    value = over_metrics(side).cast(pl.Float64, strict=False).fill_nan(None)
    return frame.with_columns(value.alias(WORKING))[WORKING].to_list()


def _pair(values: tuple[float | None, float | None], is_typed: list[bool]) -> str:
    decimals = decimals_apart(values[0], values[1:], decimals_for(values))

    def text(value: float | None, typed: bool) -> str:
        if value is None:
            return "undefined"
        return exact(value) if typed and len(exact(value)) <= _LONGEST_CONSTANT else number(value, decimals)

    return " against ".join(map(text, values, is_typed))
