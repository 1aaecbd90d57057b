"""`--holdout`: the rows that something is fitted to, and those on which it is then tried."""

from dataclasses import replace

import polars as pl

from cutline.evaluation import Evaluation
from cutline.expressions import Column
from cutline.expressions.terms import Term, placeholder
from cutline.sources.parts import Role
from cutline.spec.job import Job
from cutline.spec.roles import bind_condition


def bind_holdout(job: Job, holdout: Column | None) -> Role | None:
    if (role := bind_condition(job.binding.table, holdout, "--holdout")) is not None:
        job.binding.check_stored(role)
    return role


def holdout_sides(evaluation: Evaluation, holdout: Role | None) -> tuple[Evaluation, Evaluation | None]:
    """The rows that do not meet the condition, and those that do."""
    if holdout is None:
        return evaluation, None
    assert isinstance(holdout.source, Term)
    rest = Term("call", (holdout.source,), template=~pl.col(placeholder(0)).fill_null(False))
    opposite = replace(holdout, option="the opposite of --holdout", source=rest)
    return evaluation.where(opposite), evaluation.where(holdout)
