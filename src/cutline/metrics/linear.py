"""Metrics and conditions as linear forms in what a threshold flags, for searches that cannot try every way.

A group's classes have fixed totals. So recall is linear in tp, and precision is one linear form over another.
A form is an array of groups × coefficients: a constant, the `VARIABLES` at the threshold, and the same
at the review threshold.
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
from cutline.expressions.polars_tree import term_of
from cutline.expressions.terms import ALIAS, COLUMN, Term, placeholder
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array, Metric, ratio, with_metrics

VARIABLES = ("tp", "fp", "row cost of the positives", "row cost of the negatives", "load")
UPPER, LOWER = slice(1, 6), slice(6, 11)
LOAD = VARIABLES.index("load")  # All the rows that are flagged, where some have no label.
_ONE = np.eye(LOWER.stop)[0]
_VARYING = frozenset({*CELLS, *REVIEWED, *LOADS, ROW_COST, "threshold", REVIEW_THRESHOLD})


class NotLinear(Exception):
    """No form stands for the metric."""


class Quotient(NamedTuple):
    """The bottom is 1, unless it varies with the threshold. It is never negative."""

    top: Array
    bottom: Array

    @property
    def is_linear(self) -> bool:
        return _is_constant(self.bottom)


@dataclass(frozen=True)
class Forms:
    """Makes the forms of some groups. Where a metric is undefined at every threshold, they are NaN."""

    groups: pl.DataFrame  # With whatever metrics read that does not vary, such as keys.
    totals: Array  # The weights, as groups × classes.
    has_review: bool = False
    loads: Array | None = None  # Each group's whole weight, where some rows have no label.

    def of(self, metric: Metric) -> Quotient:
        """Raises `NotLinear`."""
        return self._signed(self._metric(metric))

    def limits(self, condition: Condition) -> list[tuple[Quotient, bool]]:
        """What must be above 0 for it to hold, each with whether 0 will do too. Raises `NotLinear`."""
        if condition.subject is None or condition.sign is None:
            raise NotLinear
        subject = self._metric(condition.subject)
        other = self._metric(condition.other) if condition.other else self._constant(condition.bound)
        found = []
        for side in {">": [1], "<": [-1], "=": [1, -1]}[condition.sign[0]]:
            is_open = "=" in condition.sign
            # Comparisons take values that differ in their last bits to be equal.
            leeway = SAME / 2 * np.abs(other.top[:, :1]) * _ONE * _is_constant(other.top) * other.is_linear
            bound = Quotient(leeway * (1 if is_open else -1) - side * other.top, other.bottom)
            found.append((self._signed(_sum(Quotient(side * subject.top, subject.bottom), bound)), is_open))
        return found

    def _metric(self, metric: Metric) -> Quotient:
        if metric.reads().isdisjoint(_VARYING):
            return self._constant(
                with_metrics(self.groups, [metric])[metric.name].cast(pl.Float64).to_numpy()
            )
        if metric.load is not None and self.loads is not None:
            return self._term(term_of(metric.load), {})
        return self._term(metric.term or term_of(metric.expr), {used.name: used for used in metric.uses})

    def _term(self, term: Term, uses: Mapping[str, Metric]) -> Quotient:
        if term.operator == COLUMN:
            return self._metric(uses[term.value]) if term.value in uses else self._column(term.value)
        if all(name in uses and uses[name].reads().isdisjoint(_VARYING) for name in term.columns):
            known = tuple(uses[name] for name in term.columns)
            return self._metric(Metric(placeholder(0), over_metrics(term), uses=known))
        if term.operator == ALIAS or _is_like(term, pl.col("a").cast(pl.Float64)):
            return self._term(term.operands[0], uses)
        if _is_like(term, ratio(pl.col("a"), pl.col("b"))):
            test, quotient, otherwise = term.operands
            if (test.operator, quotient.operator, otherwise.value) == ("!=", "/", []):
                tested, zero, divisor = (self._term(t, uses) for t in (*test.operands, quotient.operands[1]))
                if np.array_equal(tested, divisor, equal_nan=True) and not zero.top.any():
                    return self._term(quotient, uses)
        if term.operator not in _OPERATIONS:
            raise NotLinear
        return reduce(_OPERATIONS[term.operator], (self._term(operand, uses) for operand in term.operands))

    def _column(self, name: str) -> Quotient:
        basis = np.eye(len(_ONE))
        (tp, fp, _, of_negatives, load), lower = basis[UPPER], basis[LOWER if self.has_review else UPPER]
        negatives, positives = self.totals.T[:, :, np.newaxis] * _ONE
        forms = dict(zip(CELLS, (tp, fp, positives - lower[0], negatives - lower[1]), strict=True))
        # A review finds its positives, and clears its negatives.
        forms |= {REVIEWED[0]: lower[0] - tp, REVIEWED[1]: lower[1] - fp, ROW_COST: lower[2] + of_negatives}
        if self.loads is not None:
            passed = self.loads[:, np.newaxis] * _ONE - lower[LOAD]
            forms |= dict(zip(LOADS, (load, lower[LOAD] - load, passed), strict=True))
        if name not in forms:
            raise NotLinear
        return Quotient(np.broadcast_to(forms[name], positives.shape), self._constant(1).top)

    def _constant(self, value: Array | float | None) -> Quotient:
        ones = np.ones((len(self.totals), 1)) * _ONE
        if np.isinf(values := np.reshape(np.array(value, np.float64), (-1, 1))).any():
            raise NotLinear
        return Quotient(values * ones, ones)

    def _signed(self, form: Quotient) -> Quotient:
        """Refuses a bottom that is negative where each class is wholly passed, reviewed or flagged."""
        (negatives, positives), bottom = self.totals.T, np.nan_to_num(form.bottom)
        if bottom[:, UPPER][:, 2:].any() or bottom[:, LOWER][:, 2:].any():
            raise NotLinear
        for (tp, sent_tp), (fp, sent_fp) in product([(0, 0), (0, 1), (1, 1)], repeat=2):
            of_positives = positives * (tp * bottom[:, UPPER][:, 0] + sent_tp * bottom[:, LOWER][:, 0])
            of_negatives = negatives * (fp * bottom[:, UPPER][:, 1] + sent_fp * bottom[:, LOWER][:, 1])
            if (bottom[:, 0] + of_positives + of_negatives < -SAME * np.abs(bottom[:, 0])).any():
                raise NotLinear
        return form


def _is_like(term: Term, model: pl.Expr) -> bool:
    template = term_of(model).template
    return term.template is not None and template is not None and term.template.meta.eq(template)


def _is_constant(form: Array) -> bool:
    return not (np.abs(form[:, 1:]) > 0).any()


def _times(first: Array, second: Array) -> Array:
    if not _is_constant(first) and not _is_constant(second):
        raise NotLinear
    return first[:, :1] * second if _is_constant(first) else first * second[:, :1]


def _sum(first: Quotient, second: Quotient) -> Quotient:
    if np.array_equal(first.bottom, second.bottom, equal_nan=True):
        return Quotient(first.top + second.top, first.bottom)
    top = _times(first.top, second.bottom) + _times(second.top, first.bottom)
    return Quotient(top, _times(first.bottom, second.bottom))


def _divided(first: Quotient, second: Quotient) -> Quotient:
    if not second.is_linear:
        raise NotLinear
    if _is_constant(second.top):
        return Quotient(first.top / np.where(second.top[:, :1] == 0, np.nan, second.top[:, :1]), first.bottom)
    return Quotient(first.top, _times(first.bottom, second.top))


_OPERATIONS = {
    "+": _sum,
    "-": lambda first, second: _sum(first, Quotient(-second.top, second.bottom)),
    "*": lambda first, second: Quotient(_times(first.top, second.top), _times(first.bottom, second.bottom)),
    "/": _divided,
}
