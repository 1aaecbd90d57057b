"""`--holdout`: the rows that something is fitted to, and those on which it is then tried."""

from dataclasses import replace
from datetime import date

import polars as pl

from cutline.evaluation.passes import Evaluation
from cutline.expressions import Column
from cutline.expressions.arithmetic import iso_time
from cutline.expressions.terms import CONSTANT, Term, placeholder
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.roles import bind_condition
from cutline.sources.roles import Role
from cutline.spelling import spell


def bind_holdout(predictions: BoundPredictions, holdout: Column | None) -> Role | None:
    """The condition that the held-out rows meet, checked against the table."""
    condition = bind_condition(predictions.table, holdout, "--holdout")
    if condition is not None:
        predictions.check_stored(condition)
    return condition


def is_by_date(holdout: Role) -> bool:
    """Whether the condition mentions a date or a time."""
    assert isinstance(holdout.source, Term)
    constants = []
    for term in holdout.source.walk():
        if term.operator == CONSTANT and term.value:
            constants.extend(term.value)
    return any(isinstance(value, date) or iso_time(value) for value in constants)


def holdout_sides(evaluation: Evaluation, holdout: Role | None) -> tuple[Evaluation, Evaluation | None]:
    """The rows that do not meet the condition, and those that do. Where it is null, a row does not."""
    if holdout is None:
        return evaluation, None
    assert isinstance(holdout.source, Term)
    negation = Term("call", (holdout.source,), template=~pl.col(placeholder(0)).fill_null(False))
    opposite = replace(holdout, option=f"the opposite of {spell('--holdout')}", source=negation)
    return evaluation.where(opposite), evaluation.where(holdout)
