"""Users' expressions over metrics, made to follow the conventions.

Polars shows the inside of an expression only as its serialised tree, so that is what is rewritten.
"""

import io
import json
from typing import Any, TypeAlias

import polars as pl

from cutline.errors import ArgumentError

Node: TypeAlias = dict[str, Any]

SIGNS = {"Gt": ">", "GtEq": ">=", "Lt": "<", "LtEq": "<=", "Eq": "="}

_A, _B = pl.col("a").cast(pl.Float64), pl.col("b").cast(pl.Float64)
# Rounding must not decide: 3/5 − 2/5 is just under 0.2, and so are eight weights of 0.1 out of forty.
_CLOSE = _B.is_finite() & ((_A - _B).abs() <= pl.when(_B == 0).then(1e-15).otherwise(1e-12 * _B.abs()))
_SNAPPED = pl.when(_CLOSE).then(_B).otherwise(_A).fill_nan(None)


def conventional(expr: pl.Expr) -> pl.Expr:
    """In Float64, with `x / 0` as null, and comparisons that neither NaN nor the last bits can pass."""
    return _revived(json.loads(expr.meta.serialize(format="json"), object_hook=_mended))


def outermost(expr: pl.Expr) -> tuple[str | None, list[pl.Expr]]:
    """The last binary operator that an expression applies, and its operands."""
    node = json.loads(expr.meta.serialize(format="json"))
    while "Alias" in node:
        node = node["Alias"][0]
    operator, sides = _binary(node)
    return operator, [_revived(side) for side in sides]


def _mended(node: Node) -> Node:
    if node.keys() == {"Column"}:
        return _filled(_A, a=node)  # Products of integer counts would wrap around.
    operator, sides = _binary(node)
    if operator in ("TrueDivide", "Div"):
        return _filled(pl.when(_B != 0).then(_A / _B), a=sides[0], b=sides[1])
    if operator in SIGNS:
        left, right = (_filled(side, a=sides[0], b=sides[1]) for side in (_SNAPPED, _B.fill_nan(None)))
        return {"BinaryExpr": {"left": left, "op": operator, "right": right}}
    call = node.get("Function")
    if isinstance(call, dict) and call.get("function") in ("MinHorizontal", "MaxHorizontal"):
        for operand in call["input"]:  # These would skip an undefined operand.
            node = _filled(pl.when(_A.is_not_null()).then(_B), a=operand, b=node)
    return node


def _binary(node: Node) -> tuple[str | None, list[Node]]:
    if isinstance(pair := node.get("BinaryExpr"), dict):
        return pair["op"], [pair["left"], pair["right"]]
    call = node.get("Function")
    function = call.get("function") if isinstance(call, dict) else None
    sql = function.get("Sql") if isinstance(function, dict) else None
    if isinstance(call, dict) and isinstance(sql, dict) and isinstance(sql.get("Binary"), str):
        return sql["Binary"], call["input"]
    return None, []


def _filled(template: pl.Expr, **operands: Node) -> Node:
    """The template's tree, with these in place of its columns."""

    def fill(node: Node) -> Node:
        return operands[node["Column"]] if node.keys() == {"Column"} else node

    return json.loads(template.meta.serialize(format="json"), object_hook=fill)


def _revived(node: Node) -> pl.Expr:
    try:
        return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    except pl.exceptions.PolarsError:
        raise ArgumentError("An expression over metrics takes only finite constants.") from None
