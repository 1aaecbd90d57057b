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
from cutline.sources.parts import Role


def bind_holdout(predictions: BoundPredictions, holdout: Column | None) -> Role | None:
    if (role := bind_condition(predictions.table, holdout, "--holdout")) is not None:
        predictions.check_stored(role)
    return role


def is_by_date(holdout: Role) -> bool:
    assert isinstance(holdout.source, Term)
    constants = (term.value for term in holdout.source.walk() if term.operator == CONSTANT)
    return any(isinstance(value, date) or iso_time(value) for values in constants for value in values or ())


def holdout_sides(evaluation: Evaluation, holdout: Role | None) -> tuple[Evaluation, Evaluation | None]:
    """The rows that do not meet the condition, and those that do."""
    if holdout is None:
        return evaluation, None
    assert isinstance(holdout.source, Term)
    rest = Term("call", (holdout.source,), template=~pl.col(placeholder(0)).fill_null(False))
    opposite = replace(holdout, option="the opposite of --holdout", source=rest)
    return evaluation.where(opposite), evaluation.where(holdout)
