"""Taking a `pl.Expr` apart, and putting expressions in place of its columns.

Polars offers both only through the serialised form of an expression, which it may change in any release.
Nothing else in Cutline looks at that form, and `_check_format` stops the work if it has changed.
"""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import msgpack
import polars as pl

from cutline.errors import CutlineError
from cutline.expressions.terms import ALIAS, COLUMN, CONSTANT, MAX_DEPTH, OPAQUE, Term, placeholder

Node: TypeAlias = Any

_VARIANTS = {"Column", "Alias", "BinaryExpr", "Function", "Cast", "Ternary", "Agg"}
# The operators that the conventions know, with Polars' names for each.
_NAMES = {
    "=": ("Eq",),
    "!=": ("NotEq",),
    "<": ("Lt",),
    "<=": ("LtEq",),
    ">": ("Gt",),
    ">=": ("GtEq",),
    "IN": ("IsIn", "EqValidity", "NotEqValidity"),
    "BETWEEN": ("IsBetween",),
    "AND": ("And", "LogicalAnd"),
    "+": ("Plus", "Add"),
    "-": ("Minus", "Sub"),
    "*": ("Multiply", "Mul"),
    "/": ("TrueDivide", "Div"),
    "//": ("FloorDivide", "IntDiv"),
    "%": ("Modulus", "Rem"),
    "abs": ("Abs",),
    "power": ("Pow",),
    "extreme": ("MinHorizontal", "MaxHorizontal"),
    "as text": ("StringExpr", "String"),
    "as time": ("TemporalExpr", "Date", "Datetime"),
    "as number": ("Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "Decimal"),
}
_OPERATORS = {name: operator for operator, names in _NAMES.items() for name in names}


def term_of(expr: pl.Expr) -> Term:
    """The expression as a term. One that is very deep, or calls Python code, may stay in one piece."""
    _check_format()
    try:
        return _term(_tree(expr), 0)
    except (pl.exceptions.PolarsError, ImportError, pickle.PickleError, msgpack.StackError, RecursionError):
        return Term(OPAQUE, tuple(map(Term.column, expr.meta.root_names())), template=expr)


def filled(template: pl.Expr, operands: Sequence[pl.Expr]) -> pl.Expr:
    """The template with these in place of its `placeholder` columns."""
    trees = {placeholder(number): _tree(operand) for number, operand in enumerate(operands)}
    return _expression(_tree(template, lambda node: trees[node["Column"]] if "Column" in node else node))


def _tree(expr: pl.Expr, hook: Callable[[Node], Node] | None = None) -> Node:
    # The binary form, because the JSON one writes infinities as null.
    return msgpack.unpackb(expr.meta.serialize(format="binary"), strict_map_key=False, object_hook=hook)


def _expression(node: Node) -> pl.Expr:
    return pl.Expr.deserialize(io.BytesIO(msgpack.packb(node)), format="binary")


def _term(node: Node, depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise RecursionError
    body: Node
    variant, body = next(iter(node.items())) if isinstance(node, dict) else (node, None)
    if variant == "Column":
        return Term.column(body)
    if variant == "Alias":
        return Term(ALIAS, (_term(body[0], depth + 1),), body[1])
    if variant == "Literal":
        values = pl.select(constant := _expression(node)).to_series()
        values = values.explode() if values.dtype == pl.List else values
        return Term(CONSTANT, value=values.drop_nulls().to_list(), template=constant)
    operands: list[Term] = []

    def hollowed(part: Node) -> Node:
        """The part with a placeholder for each expression in it."""
        if isinstance(part, list):
            return [hollowed(item) for item in part]
        if not isinstance(part, dict):
            return part
        literal = part.get("Literal")  # A type can be one too.
        is_constant = isinstance(literal, dict) and literal.keys() <= {"Dyn", "Scalar", "Series"}
        if len(part) == 1 and (part.keys() <= _VARIANTS or is_constant):
            operands.append(_term(part, depth + 1))
            return {"Column": placeholder(len(operands) - 1)}
        return {key: hollowed(item) for key, item in part.items()}

    template = _expression(node if body is None else {variant: hollowed(body)})
    return Term(_operator(body), tuple(operands), template=template)


def _operator(body: Node) -> str:
    """Polars nests a function's name, as in `{"Sql": {"Binary": "Div"}}`. The first known part counts."""
    name = body.get("op") or body.get("function") or body.get("dtype") if isinstance(body, dict) else None
    while isinstance(name, dict) and name:
        key = next(iter(name))
        name = key if key in _OPERATORS else name[key]
    return _OPERATORS.get(name, "call") if isinstance(name, str) else "call"


@cache
def _check_format() -> None:
    a = pl.col("a")
    probe = pl.min_horizontal(a / 2, a.dt.year(), a.cast(pl.String).str.len_chars()).is_in([1]) & (a > 0)
    wanted = "AND,IN,extreme,/,as time,as text,as text,>"
    try:
        terms = list(_term(_tree(probe), 0).walk())
        found = ",".join(term.operator for term in terms if term.operator not in (COLUMN, CONSTANT))
        understood = found == wanted and filled(pl.col(placeholder(0)).abs(), [probe]).meta.eq(probe.abs())
    except Exception:
        understood = False
    if not understood:
        raise CutlineError(
            f"Polars {pl.__version__} stores expressions in a form that this Cutline does not know. "
            "Upgrade Cutline, or install an earlier Polars."
        )


def is_row_by_row(expr: pl.Expr, schema: Mapping[str, Any]) -> bool:
    """Whether each row's result depends on that row alone, given the types of the columns that it names."""
    return expr.meta.is_row_separable(schema=schema) and expr.meta.is_length_preserving(schema=schema)
