"""The explorer's threshold as a SQL condition on the user's own columns."""

from typing import Any

import polars as pl
from sqlglot import exp

from cutline.inputs.bound import BoundPredictions
from cutline.reporting.figures.gather import ReportData
from cutline.sources.parts import Role

SQL_SIGNS = {"gt": ">", "ge": ">="}


def sql_templates(found: ReportData) -> list[list[dict[str, Any] | None]]:
    """By model, and segment or class: the score in SQL, and whether its threshold needs a cast.

    None where the score cannot be written in SQL, as a Polars expression or a recalibrated one cannot.
    """
    binding, picked = found.plan.predictions, list(found.sweeps.labels)
    roles = {role.name: role for role in binding.scores}
    templates = []
    for name in found.leaderboard.names:
        role = roles[name] if binding.wide else binding.scores[0]
        if found.classes is None:
            templates.append([_template(binding, _compared(binding, role))] * len(picked))
        else:
            templates.append([_template(binding, list(role.members[k : k + 1])) for k in picked])
    return templates


def _compared(binding: BoundPredictions, role: Role) -> list[Role]:
    """The scores whose greatest meets the threshold."""
    is_top = binding.many is not None and binding.many.predicted is None
    return list(role.members) if is_top else [role]


def _template(binding: BoundPredictions, roles: list[Role]) -> dict[str, Any] | None:
    if binding.hard or binding.scale or not roles or not all(_is_written(binding, role) for role in roles):
        return None
    score = _sql(roles[0]) if len(roles) == 1 else f"greatest({', '.join(map(_sql, roles))})"
    # A database would compare a Float32 score in double precision, where a stored 0.3 lies above 0.3.
    parts = [] if binding.stored else binding.table.one_per_schema
    is_single = {part.dtype(role) for part in parts for role in roles} == {pl.Float32}
    return {"score": score, "isSingle": is_single}


def _sql(role: Role) -> str:
    """A database reserves words, such as `order`, that Cutline takes for names."""
    return exp.to_identifier(role.sql).sql("duckdb") if role.sql.isidentifier() else role.sql


def _is_written(binding: BoundPredictions, role: Role) -> bool:
    if isinstance(role.source, str):
        return binding.stored is None or role.name.isidentifier()  # Counts keep an expression as a name.
    return role.is_sql and binding.many is None  # The text of a class's expression is the pattern's.
