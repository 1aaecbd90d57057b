"""Requirements such as `precision >= 0.9`, and the value that each one is about."""

import io
import json
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from cutline.catalog import Catalog, Metric, with_metrics
from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, alias_of, as_list, parse_sql, quote_f_scores

_SIGNS = {"Gt": ">", "GtEq": ">=", "Lt": "<", "LtEq": "<=", "Eq": "=", "NotEq": "!="}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}


@dataclass(frozen=True)
class Condition:
    """A test of one result row. The rest is known where the test is a single comparison."""

    text: str
    test: Metric
    subject: Metric | None = None  # The side that is not a constant, or the left one.
    sign: str | None = None
    bound: float | None = None

    def holds(self, frame: pl.DataFrame) -> pl.Series:
        """An undefined metric satisfies no condition."""
        return with_metrics(frame, [self.test])[self.test.name].fill_null(False)

    def value(self, frame: pl.DataFrame) -> pl.Series:
        if self.subject is None:
            return pl.repeat(None, frame.height, dtype=pl.Float64, eager=True)
        return with_metrics(frame, [self.subject])[self.subject.name].cast(pl.Float64)


def parse_conditions(asked: Columns | None, catalog: Catalog) -> list[Condition]:
    """SQL or Polars conditions over the catalog's metrics. `a AND b` gives two."""
    return [condition for item in as_list(asked) for condition in _conditions(item, catalog)]


def _conditions(asked: Column, catalog: Catalog) -> list[Condition]:
    expr = parse_sql(quote_f_scores(asked), "--require") if isinstance(asked, str) else asked
    text = asked.strip() if isinstance(asked, str) else alias_of(expr)
    test = catalog.one(expr.alias(text or "the condition"), "--require", dtype=pl.Boolean())
    test = replace(test, name="_holds")
    operator, sides = _top(expr.meta.undo_aliases())
    if operator in ("And", "LogicalAnd"):
        return [condition for side in sides for condition in _conditions(side, catalog)]
    if operator not in _SIGNS:
        return [Condition(text or str(expr), test)]
    sign, constants = _SIGNS[operator], [not side.meta.root_names() for side in sides]
    if constants[0]:
        sides, sign = sides[::-1], _MIRRORED.get(sign, sign)
    name = sides[0].meta.output_name() if sides[0].meta.is_column() else None
    subject = catalog.one(name, "--require") if name else catalog.one(sides[0].alias("_value"), "--require")
    bound = pl.select(sides[1].cast(pl.Float64)).item() if any(constants) else None
    other = sides[1].meta.output_name() if sides[1].meta.is_column() else sides[1]
    shown = other if bound is None else repr(bound).removesuffix(".0")
    text = text or f"{name or sides[0]} {sign} {shown}"
    return [Condition(text, test, subject, sign, bound)]


def _top(expr: pl.Expr) -> tuple[str | None, list[pl.Expr]]:
    """The outermost operator and its operands. Polars shows these only in the serialised tree."""
    [(kind, node)] = json.loads(expr.meta.serialize(format="json")).items()
    if kind == "BinaryExpr":
        return node["op"], [_revived(node["left"]), _revived(node["right"])]
    function = node["function"] if kind == "Function" else None
    if isinstance(function, dict) and isinstance(function.get("Sql"), dict):
        return function["Sql"].get("Binary"), [_revived(side) for side in node["input"]]
    return None, []


def _revived(node: Any) -> pl.Expr:
    try:
        return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    except pl.exceptions.PolarsError:
        raise ArgumentError("--require takes only finite constants.") from None
