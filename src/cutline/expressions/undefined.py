"""Which operations may look past an undefined metric. Every other one gives an undefined result.

SQL would take the ELSE of a CASE whose test is null, and so pass a model that it never judged.
"""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from cutline.expressions.terms import COLUMN, Term, placeholder

_FIRST, _SECOND, _THIRD = (pl.col(placeholder(number)) for number in range(3))


def _is_made_as(term: Term, *templates: pl.Expr) -> bool:
    return term.template is not None and any(term.template.meta.eq(template) for template in templates)


def is_null_test(term: Term) -> bool:
    return _is_made_as(term, _FIRST.is_null(), _FIRST.is_not_null())


def names_undefined(term: Term) -> bool:
    """Whether it says itself what an undefined operand means, as IS NULL and COALESCE do."""
    operands = [pl.col(placeholder(number)) for number in range(max(len(term.operands), 1))]
    return is_null_test(term) or _is_made_as(term, pl.coalesce(operands), _FIRST.fill_null(_SECOND))


def is_choice(term: Term) -> bool:
    """Whether its operands are pairs of a test and a value, and then a value for all other cases."""
    return term.operator == "CASE" or _is_made_as(term, pl.when(_FIRST).then(_SECOND).otherwise(_THIRD))


def alternatives(term: Term) -> list[Term]:
    """The conditions that OR joins."""
    if term.operator != "OR" and not _is_made_as(term, _FIRST | _SECOND, pl.any_horizontal(_FIRST, _SECOND)):
        return [term]
    return [part for operand in term.operands for part in alternatives(operand)]


def with_excuses_first(term: Term, excusing: Collection[str]) -> Term:
    """The term in which `recall IS NULL OR recall > 0.6` needs no recall where its first part holds.

    An excuse is a test for null, or a test of the `excusing` columns alone, such as `rows < 30`.
    """

    def is_excuse(part: Term) -> bool:
        if part.operator == COLUMN:
            return part.value in excusing
        return is_null_test(part) or all(map(is_excuse, part.operands))

    operator = "AND" if term.operator == "AND" else "OR"
    parts = term.conjuncts() if operator == "AND" else alternatives(term)
    if len(parts) == 1:
        operands = [with_excuses_first(operand, excusing) for operand in term.operands]
        return replace(term, operands=tuple(operands))
    excuses = tuple(part for part in parts if is_excuse(part))
    others = tuple([with_excuses_first(part, excusing) for part in parts if part not in excuses])
    if not excuses or not others:
        return Term(operator, excuses + others)
    excuse, rest = Term(operator, excuses), Term(operator, others)
    if operator == "OR":
        return Term("CASE", (excuse, Term.constant(True), rest))
    return Term("CASE", (excuse, rest, Term.constant(False)))
