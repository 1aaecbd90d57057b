"""A metric's SQL, from its one formula. It reads columns of doubles."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions.terms import ALIAS, COLUMN, COMPARISONS, CONSTANT, Term, term_of
from cutline.metrics.record import Metric
from cutline.warehouse.grids import double_type, number

_BINDING = {"OR": 1, "AND": 2, **dict.fromkeys(COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5}

# In a user's metric, whatever is computed from an undefined one is undefined. In SQL these and CASE are not.
_PASSING_OVER_NULLS = ("AND", "OR", "BETWEEN", "GREATEST", "LEAST")


@cache
def _functions() -> dict[str, Any]:
    """The templates of the functions that are known, each of one operand or more."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    examples = {
        "CASE": pl.when(a).then(b).otherwise(c),
        "SQRT": a.sqrt(),
        "ABS": a.abs(),
        "GREATEST": pl.max_horizontal(a, b),
        "LEAST": pl.min_horizontal(a, b),
        "COALESCE": pl.coalesce(a, b),
        "BETWEEN": a.is_between(b, c),
        "clip": a.clip(b, c),
        "as double": a.cast(pl.Float64),
    }
    return {name: term_of(example).template for name, example in examples.items()}


class _NoTranslation(Exception):
    pass


def metric_sql(metric: Metric, dialect: str, names: Mapping[str, str], *, as_load: bool) -> str:
    """`names` gives the SQL for working columns. `as_load` takes in the rows that have no label."""
    try:
        return _Writer(dialect, names, as_load).metric(metric, 0)
    except _NoTranslation:
        raise ArgumentError(
            f'--emit-sql cannot write "{metric.name}" as SQL. Select it from the query\'s result instead.'
        ) from None


class _Writer:
    def __init__(self, dialect: str, names: Mapping[str, str], as_load: bool) -> None:
        self._dialect = dialect
        self._names = names
        self._as_load = as_load

    def metric(self, metric: Metric, binding: int) -> str:
        formula = metric.load if self._as_load and metric.load is not None else metric.expr
        return self._term(metric.term or term_of(formula), metric, binding)

    def _term(self, term: Term, metric: Metric, binding: int) -> str:
        """In brackets, if its operator binds less tightly than that."""
        operator = _operator_of(term)
        operands = term.operands
        is_users = metric.term is not None
        if operator == COLUMN:
            uses = {used.name: used for used in metric.uses}
            if term.value in uses:
                return self.metric(uses[term.value], binding)
            return self._names.get(term.value, str(term.value))
        if operator == CONSTANT:
            if not all(isinstance(value, int | float) for value in term.value):
                raise _NoTranslation
            return number(term.value[0], self._dialect) if term.value else "NULL"
        # A clip only trims rounding errors, and SQL's would turn a null into a bound.
        if operator in (ALIAS, "as double", "clip"):
            return self._term(operands[0], metric, binding)
        if operator == "CASE" and _is_ratio(term):
            return self._term(operands[1], metric, binding)
        if operator in ("+", "*"):
            operands = _without_nothings(operator, operands)
            if len(operands) == 1:
                return self._term(operands[0], metric, binding)

        own = _BINDING.get(operator, 0)
        first = self._term(operands[0], metric, own)
        others = [
            self._term(each, metric, 0 if operator == "/" else own + (own > 0)) for each in operands[1:]
        ]
        if operator == "/":
            if _may_be_integer(operands[0]) and _may_be_integer(operands[1]):
                first = f"CAST({first} AS {double_type(self._dialect)})"
            text = f"{first} / NULLIF({others[0]}, 0)"
        elif operator in _BINDING:
            text = f" {operator.replace('!=', '<>')} ".join([first, *others])
        elif operator == "BETWEEN":
            text = f"({first} BETWEEN {others[0]} AND {others[1]})"
        elif operator == "CASE":
            *branches, default = first, *others
            tests = []
            for test, value in zip(branches[::2], branches[1::2], strict=True):
                if is_users:
                    tests.append(f"WHEN ({test}) IS NULL THEN NULL")
                tests.append(f"WHEN {test} THEN {value}")
            return " ".join(["CASE", *tests, *([] if default == "NULL" else ["ELSE", default]), "END"])
        elif operator in _functions():
            text = f"{operator}({', '.join([first, *others])})"
        else:
            raise _NoTranslation
        if is_users and operator in _PASSING_OVER_NULLS:
            are_defined = " AND ".join(f"({operand}) IS NOT NULL" for operand in (first, *others))
            return f"CASE WHEN {are_defined} THEN {text} END"
        return f"({text})" if 0 < own < binding else text


def _operator_of(term: Term) -> str:
    if term.operator in _BINDING or term.operator == CONSTANT or term.template is None:
        return term.operator
    known = (name for name, template in _functions().items() if term.template.meta.eq(template))
    return next(known, "unknown")


def _may_be_integer(term: Term) -> bool:
    """PostgreSQL would round the quotient of two such."""
    return not term.columns or any(part.operator == "CASE" for part in term.walk())


def _is_ratio(term: Term) -> bool:
    """Whether it only guards a division by zero, which every division here does."""
    if len(term.operands) != 3 or term.from_sql:
        return False
    test, value, default = term.operands
    if test.operator != "!=" or value.operator != "/" or default.operator != CONSTANT or default.value:
        return False
    return test.operands[1].value == [0] and test.operands[0].columns == value.operands[1].columns


def _without_nothings(operator: str, operands: tuple[Term, ...]) -> tuple[Term, ...]:
    """Without factors of 1, and without summands that are 0 or have that factor."""

    def is_nothing(term: Term) -> bool:
        if term.operator == CONSTANT:
            return bool(term.value == [0 if operator == "+" else 1])
        is_product = operator == "+" and term.operator == "*"
        return is_product and term.operands[0].value == [0] and term.operands[1].operator == "as number"

    return tuple(operand for operand in operands if not is_nothing(operand)) or operands[:1]
