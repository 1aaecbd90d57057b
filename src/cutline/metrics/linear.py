"""Metrics and conditions as linear forms in what a threshold flags, for searches that cannot try everything.

A group's classes have fixed totals. So recall is linear in tp, and precision is one linear form over another.
A form is an array of groups × coefficients: a constant, then the `VARIABLES` at the threshold, then the same
variables at the review threshold.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, LOADS, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.expressions.arithmetic import SAME, over_metrics
from cutline.expressions.terms import ALIAS, COLUMN, Term, placeholder, term_of
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array, Metric, ratio, with_metrics

VARIABLES = ("tp", "fp", "row cost of the positives", "row cost of the negatives", "load")
UPPER = slice(1, 6)  # A form's coefficients at the threshold.
LOWER = slice(6, 11)  # Those at the review threshold.
LOAD = VARIABLES.index("load")  # All the rows that are flagged, where some have no label.

_BASIS = np.eye(LOWER.stop)
_ONE = _BASIS[0]
_VARYING_COLUMNS = frozenset({*CELLS, *REVIEWED, *LOADS, ROW_COST, "threshold", REVIEW_THRESHOLD})
# By a sign's first character: the factors of `subject - other` for which the product must be positive.
_DIRECTIONS = {">": [1], "<": [-1], "=": [1, -1]}


class NotLinear(Exception):
    """No form, and no quotient of two forms, stands for the metric."""


class Quotient(NamedTuple):
    """One form over another. The bottom is 1 unless it varies with the threshold, and is never negative."""

    top: Array
    bottom: Array

    @property
    def is_linear(self) -> bool:
        return _is_constant(self.bottom)


@dataclass(frozen=True)
class Forms:
    """Makes the forms of some groups. They are NaN where a metric is undefined at every threshold."""

    groups: pl.DataFrame  # The columns that metrics read and no threshold changes, such as keys.
    totals: Array  # The weights, as groups × classes.
    has_review: bool = False
    loads: Array | None = None  # Each group's whole weight, where some rows have no label.

    def of(self, metric: Metric) -> Quotient:
        """The metric as a quotient of forms. Raises `NotLinear`."""
        quotient = self._metric(metric)
        self._check_bottom(quotient)
        return quotient

    def limits(self, condition: Condition) -> list[tuple[Quotient, bool]]:
        """What must be above 0 for a condition to hold, each with whether 0 will do. Raises `NotLinear`."""
        if condition.subject is None or condition.sign is None:
            raise NotLinear
        subject = self._metric(condition.subject)
        other = self._metric(condition.other) if condition.other else self._constant(condition.bound)
        allows_equal = "=" in condition.sign

        # Comparisons take values that differ only in their last bits to be equal.
        tolerance = SAME / 2 if other.is_linear and _is_constant(other.top) else 0.0
        leeway = tolerance * np.abs(other.top[:, :1]) * _ONE
        if not allows_equal:
            leeway = -leeway

        limits = []
        for direction in _DIRECTIONS[condition.sign[0]]:
            margin = _add(
                Quotient(direction * subject.top, subject.bottom),
                Quotient(leeway - direction * other.top, other.bottom),
            )
            self._check_bottom(margin)
            limits.append((margin, allows_equal))
        return limits

    def _metric(self, metric: Metric) -> Quotient:
        if _is_fixed(metric):
            values = with_metrics(self.groups, [metric])[metric.name]
            return self._constant(values.cast(pl.Float64).to_numpy())
        if metric.load is not None and self.loads is not None:
            return self._term(term_of(metric.load), {})
        return self._term(metric.term or term_of(metric.expr), {used.name: used for used in metric.uses})

    def _term(self, term: Term, uses: Mapping[str, Metric]) -> Quotient:
        if term.operator == COLUMN:
            return self._metric(uses[term.value]) if term.value in uses else self._column(term.value)
        if all(name in uses and _is_fixed(uses[name]) for name in term.columns):
            fixed_metrics = tuple(uses[name] for name in term.columns)
            return self._metric(Metric(placeholder(0), over_metrics(term), uses=fixed_metrics))
        if term.operator == ALIAS or _is_like(term, pl.col("a").cast(pl.Float64)):
            return self._term(term.operands[0], uses)
        if self._is_ratio(term, uses):
            return self._term(term.operands[1], uses)
        if term.operator not in _OPERATIONS:
            raise NotLinear
        return reduce(_OPERATIONS[term.operator], [self._term(operand, uses) for operand in term.operands])

    def _is_ratio(self, term: Term, uses: Mapping[str, Metric]) -> bool:
        """Whether the term is what `ratio` makes: `a / b` where `b != 0`, and otherwise null."""
        if not _is_like(term, ratio(pl.col("a"), pl.col("b"))):
            return False
        test, division, otherwise = term.operands
        if test.operator != "!=" or division.operator != "/" or otherwise.value != []:
            return False
        tested = self._term(test.operands[0], uses)
        compared_with = self._term(test.operands[1], uses)
        divisor = self._term(division.operands[1], uses)
        return np.array_equal(tested, divisor, equal_nan=True) and not compared_with.top.any()

    def _column(self, name: str) -> Quotient:
        """A column of the confusion frame."""
        tp, fp, _, cost_of_negatives, load = _BASIS[UPPER]
        lower_tp, lower_fp, cost_of_positives, _, lower_load = _BASIS[LOWER if self.has_review else UPPER]
        negatives, positives = self.totals.T[:, :, np.newaxis] * _ONE
        forms = {
            "tp": tp,
            "fp": fp,
            "fn": positives - lower_tp,
            "tn": negatives - lower_fp,
            REVIEWED[0]: lower_tp - tp,
            REVIEWED[1]: lower_fp - fp,
            # A review finds its positives, and clears its negatives.
            ROW_COST: cost_of_positives + cost_of_negatives,
        }
        if self.loads is not None:
            flagged, reviewed, passed = LOADS
            forms[flagged] = load
            forms[reviewed] = lower_load - load
            forms[passed] = self.loads[:, np.newaxis] * _ONE - lower_load
        if name not in forms:
            raise NotLinear
        return Quotient(np.broadcast_to(forms[name], positives.shape), self._constant(1).top)

    def _constant(self, value: Array | float | None) -> Quotient:
        """One number for all groups, or one for each."""
        values = np.array(value, np.float64).reshape(-1, 1)
        if np.isinf(values).any():
            raise NotLinear
        ones = np.ones((len(self.totals), 1)) * _ONE
        return Quotient(values * ones, ones)

    def _check_bottom(self, quotient: Quotient) -> None:
        """Refuse a bottom that could be negative, or that depends on more than tp and fp."""
        bottom = np.nan_to_num(quotient.bottom)
        constant = bottom[:, 0]
        upper = bottom[:, UPPER]
        lower = bottom[:, LOWER]
        if upper[:, 2:].any() or lower[:, 2:].any():
            raise NotLinear

        # A linear form is lowest at a corner, where each class is wholly passed, reviewed or flagged.
        negatives, positives = self.totals.T
        from_positives = [0, positives * lower[:, 0], positives * (upper[:, 0] + lower[:, 0])]
        from_negatives = [0, negatives * lower[:, 1], negatives * (upper[:, 1] + lower[:, 1])]
        for positive_part, negative_part in product(from_positives, from_negatives):
            if (constant + positive_part + negative_part < -SAME * np.abs(constant)).any():
                raise NotLinear


def _is_fixed(metric: Metric) -> bool:
    """Whether the metric is the same at every threshold."""
    return metric.reads().isdisjoint(_VARYING_COLUMNS)


def _is_like(term: Term, example: pl.Expr) -> bool:
    """Whether the term has the same outermost operation as the example."""
    template = term_of(example).template
    return term.template is not None and template is not None and term.template.meta.eq(template)


def _is_constant(form: Array) -> bool:
    return not (np.abs(form[:, 1:]) > 0).any()


def _multiply_forms(first: Array, second: Array) -> Array:
    if _is_constant(first):
        return first[:, :1] * second
    if _is_constant(second):
        return first * second[:, :1]
    raise NotLinear


def _add(first: Quotient, second: Quotient) -> Quotient:
    if np.array_equal(first.bottom, second.bottom, equal_nan=True):
        return Quotient(first.top + second.top, first.bottom)
    top = _multiply_forms(first.top, second.bottom) + _multiply_forms(second.top, first.bottom)
    return Quotient(top, _multiply_forms(first.bottom, second.bottom))


def _subtract(first: Quotient, second: Quotient) -> Quotient:
    return _add(first, Quotient(-second.top, second.bottom))


def _multiply(first: Quotient, second: Quotient) -> Quotient:
    return Quotient(_multiply_forms(first.top, second.top), _multiply_forms(first.bottom, second.bottom))


def _divide(first: Quotient, second: Quotient) -> Quotient:
    if not second.is_linear:
        raise NotLinear
    if _is_constant(second.top):
        divisor = second.top[:, :1]
        return Quotient(first.top / np.where(divisor == 0, np.nan, divisor), first.bottom)
    return Quotient(first.top, _multiply_forms(first.bottom, second.top))


_OPERATIONS = {"+": _add, "-": _subtract, "*": _multiply, "/": _divide}
