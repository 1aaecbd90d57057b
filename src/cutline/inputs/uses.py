"""How an expression uses each of its columns.

Text has no types, so in `shop = '01' AND shop > 0` one column is both text and a number. Each mention
of a column is therefore read in the kind that its neighbours call for.
"""

import io
import json
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, NamedTuple, TypeAlias
from zoneinfo import ZoneInfo

import polars as pl

from cutline.inputs.numerals import MISSING
from cutline.inputs.spelling import Kind

Node: TypeAlias = dict[str, Any]

_EQUALITIES = {"Eq", "NotEq", "EqValidity", "NotEqValidity", "IsIn"}
_COMPARISONS = {*_EQUALITIES, "Lt", "LtEq", "Gt", "GtEq", "IsBetween"}
_ARITHMETIC = {"Minus", "Sub", "Multiply", "Mul", "TrueDivide", "Div", "FloorDivide", "Modulus", "Rem"}


class Read(NamedTuple):
    """A column, and what it is read as."""

    name: str
    kind: Kind

    @property
    def alias(self) -> str:
        """The name by which a fitted expression knows it."""
        return self.name if self.kind == "value" else f"{self.name}\0{self.kind}"


def fitted(
    expr: pl.Expr, dtype_of: Callable[[Read], pl.DataType], *, is_label: bool
) -> tuple[pl.Expr, list[Read]]:
    """The expression over the aliases of its reads. A date in quotes becomes a date beside one."""
    reads = {name: Read(name, "value") for name in expr.meta.root_names()}

    def fit(node: Node) -> Node:
        operation, inputs = _operation(node)
        constants = [_constants(item) for item in inputs] if any("Column" in item for item in inputs) else []
        kind = _kind(operation, [value for values in constants for value in values], is_label=is_label)
        for item in inputs:
            if kind and "Column" in item:
                read = Read(item["Column"], kind)
                item["Column"], reads[read.alias] = read.alias, read
                if kind == "moment" and (dtype := dtype_of(read)) in (pl.Date, pl.Datetime):
                    _date_constants(inputs, constants, dtype, listed=operation == "IsIn")
        return node

    try:
        tree = expr.meta.serialize(format="json")
        if _expression(tree).meta.eq(expr):  # JSON cannot hold every constant, such as infinity.
            expr = _expression(json.dumps(json.loads(tree, object_hook=fit)))
    except (pl.exceptions.PolarsError, ImportError):  # It calls the user's own Python function.
        return expr, [Read(name, "value") for name in dict.fromkeys(expr.meta.root_names())]
    return expr, [reads[alias] for alias in dict.fromkeys(expr.meta.root_names())]


def conjuncts(condition: pl.Expr) -> list[pl.Expr]:
    """The conditions that AND joins."""
    sides = condition.meta.pop()
    if len(sides) == 2 and any((a & b).meta.eq(condition) for a, b in (sides, sides[::-1])):
        return [*conjuncts(sides[0]), *conjuncts(sides[1])]
    return [condition]


def _expression(tree: str) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(tree), format="json")


def _operation(node: Node) -> tuple[str, list[Node]]:
    if node.keys() == {"left", "op", "right"}:
        return node["op"], [node["left"], node["right"]]
    if node.keys() == {"expr", "dtype", "options"}:
        return "As" + _words(node["dtype"])[1], [node["expr"]]
    if node.keys() != {"input", "function"} or not isinstance(node["input"], list):
        return "", []
    words = _words(node["function"])
    named = next((word for word in words if word in _COMPARISONS | _ARITHMETIC), words[0])
    return named, node["input"]


def _words(node: object) -> list[str]:
    return [*re.findall(r"[A-Z]\w*", json.dumps(node)), "", ""]


def _constants(node: Node) -> list[object]:
    """The value of a literal, or the values of a list of them."""
    if "Literal" not in node:
        return []
    found = pl.select(_expression(json.dumps(node))).to_series()
    return (found.explode() if found.dtype == pl.List else found).drop_nulls().to_list()


def _kind(operation: str, constants: list[object], *, is_label: bool) -> Kind | None:
    texts = [value for value in constants if isinstance(value, str)]
    if operation in _COMPARISONS and texts and all(map(_moment, texts)):
        return "moment"
    if (operation in _EQUALITIES and texts) or operation in ("StringExpr", "AsString"):
        # In `--label "kind = 'fraud'"`, a kind of `NULL` is no label, and must not pass for a negative.
        return "word" if is_label and not any(text.lower() in MISSING for text in texts) else "text"
    if operation in ("TemporalExpr", "AsDate", "AsDatetime") or any(isinstance(v, date) for v in constants):
        return "time"
    beside_number = constants and not texts and operation in (*_COMPARISONS, "Plus", "Add")
    is_cast = operation.startswith(("AsFloat", "AsInt", "AsDecimal"))
    return "operand" if beside_number or is_cast or operation in _ARITHMETIC else None


def _moment(text: str) -> date | None:
    try:
        is_iso = re.match(r"\d{4}-\d\d-\d\d", text)
        return (date if len(text) == 10 else datetime).fromisoformat(text) if is_iso else None
    except ValueError:
        return None


def _date_constants(inputs: list[Node], texts: list[list[Any]], dtype: pl.DataType, *, listed: bool) -> None:
    for item, values in zip(inputs, texts, strict=True):
        if values and all(isinstance(value, str) for value in values):
            dates = [_in_zone(_moment(value), dtype) for value in values]
            constant = pl.lit(dates, pl.List(dtype)) if listed else pl.lit(dates[0])
            item.clear()
            item.update(json.loads(constant.meta.serialize(format="json")))


def _in_zone(moment: Any, dtype: pl.DataType) -> date:
    """A time that states no offset is meant in the column's own zone."""
    if not isinstance(dtype, pl.Datetime):
        return moment
    moment = datetime.fromisoformat(moment.isoformat())
    if dtype.time_zone is None:
        return moment
    zone = ZoneInfo(dtype.time_zone)
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
