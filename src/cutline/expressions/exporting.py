"""Cutline's SQL as a database's, so that both give the same values.

Every float is carried as a double. A step that Cutline takes in a narrower type is rounded to that type
again, which for arithmetic gives the very same number. What databases do not agree on is refused.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import polars as pl
from sqlglot import exp

from cutline.errors import ArgumentError, listing, shortened
from cutline.expressions.arithmetic import on_rows
from cutline.expressions.databases import DatabaseTable, date_trunc, quoted_name, template
from cutline.expressions.sql import (
    VERBATIM,
    Node,
    expression_tree,
    is_column,
    number_in,
    polars_sql,
    term_of_sql,
    truncation,
)

DIALECTS = ("duckdb", "postgres", "spark")

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg)
# These mean the same everywhere, once NaN is null and constants have their neighbours' precision.
_COMPARING = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In, exp.Is)
_LOGIC = (exp.And, exp.Or, exp.Not, exp.Case, exp.If)
_SAME_FUNCTIONS = ("abs", "coalesce", "greatest", "least", "lower", "nullif", "upper")
# Where a database would raise an error, Polars gives an infinity or NaN.
_FLOAT_FUNCTIONS = {
    "ceil": "CAST(CEIL(:x) AS DOUBLE)",
    "floor": "CAST(FLOOR(:x) AS DOUBLE)",
    "exp": "CASE WHEN :x > 709.78 THEN :inf WHEN :x < -745 THEN 0 ELSE EXP(:x) END",
    "ln": "CASE WHEN :x > 0 THEN LN(:x) WHEN :x = 0 THEN -:inf END",
    "log10": "CASE WHEN :x > 0 THEN :log10 WHEN :x = 0 THEN -:inf END",
    "sqrt": "CASE WHEN :x >= 0 THEN SQRT(:x) END",
}
_TIME_PARTS = ("year", "quarter", "month", "day", "hour", "minute")
_TYPED_TIME = re.compile(rf"{VERBATIM}(date|timestamp)\s*'([\d :.-]+)'", re.IGNORECASE)


def dialect_of(name: str) -> str:
    """The value of `--emit-sql`."""
    dialect = name.lower().replace("postgresql", "postgres")
    if dialect not in DIALECTS:
        raise ArgumentError(f'--emit-sql is one of {listing(DIALECTS)}, not "{dialect}".')
    return dialect


def double(value: float) -> Node:
    """A constant that every database reads as this very double. With no exponent it would be a decimal."""
    if not math.isfinite(value):
        return exp.cast(
            exp.Literal.string(str(value).replace("inf", "Infinity").replace("nan", "NaN")), "double"
        )
    digits = repr(abs(float(value))).removesuffix(".0")
    literal = exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def constant(value: object, dialect: str) -> Node:
    """A value of a key. Text stays text, whatever it holds."""
    if isinstance(value, float):
        return double(value)
    if isinstance(value, datetime):
        return exp.cast(
            exp.Literal.string(value.isoformat(" ")), _timestamp(dialect, value.tzinfo is not None)
        )
    if isinstance(value, date):
        return exp.cast(exp.Literal.string(value.isoformat()), "date")
    if isinstance(value, str) and dialect == "spark" and "${" in value:  # Spark would put a variable there.
        return exp.Anonymous(
            this="CONCAT", expressions=list(map(exp.convert, re.split(r"(?<=\$)(?={)", value)))
        )
    if isinstance(value, str | int):
        return exp.convert(value)
    return exp.convert(str(value))


def _timestamp(dialect: str, has_zone: bool) -> Node:
    name = "TIMESTAMPTZ" if has_zone and dialect != "spark" else "TIMESTAMP"
    return exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=name)


@dataclass(frozen=True)
class Exporter:
    """Translates expressions over columns of these types."""

    dialect: str
    types: Mapping[str, pl.DataType]
    is_portable: bool = False  # Whether PostgreSQL's text must be right in DuckDB too.

    def expression(self, text: str) -> Node:
        """The expression without its alias. A bare column or a part of one keeps its own type."""
        tree = expression_tree(text).unalias().unnest()
        try:
            return self._path(tree) if _is_path(tree) else exp.paren(self._value(tree), copy=False)
        except _Unsupported as error:
            raise ArgumentError(
                f'In "{shortened(text)}", {self.dialect} would not compute "{shortened(str(error))}" as '
                "Cutline does. Keep that value in a column of its own, and name the column."
            ) from None

    def is_path(self, text: str) -> bool:
        """Whether it only picks a value, whose type is then the database's to say."""
        return _is_path(expression_tree(text).unalias().unnest())

    def column(self, name: str) -> Node:
        return exp.Column(this=quoted_name(self._spelled(name)))

    def as_double(self, value: Node, dtype: pl.DataType) -> Node:
        if dtype == pl.Boolean:  # PostgreSQL casts one only to an integer.
            value = exp.cast(value, "int")
        return exp.Cast(this=value, to=exp.DataType.build("double"))

    def without_nan(self, value: Node) -> Node:
        """DuckDB settles even `isnan` from a Parquet file's bounds, which leave NaN out."""
        if self.is_portable or self.dialect == "duckdb":
            return template("CASE WHEN CAST(:x AS TEXT) NOT IN ('NaN', 'nan', '-nan') THEN :x END", x=value)

        return exp.Nullif(this=value, expression=double(math.nan))

    def _spelled(self, name: str) -> str:
        if name in self.types:
            return name
        return next((known for known in self.types if known.strip().casefold() == name.casefold()), name)

    def _dtype(self, node: Node) -> pl.DataType:
        term = term_of_sql(polars_sql(node), "--emit-sql").renamed(self._spelled)
        return pl.LazyFrame(schema=self.types).select(on_rows(term, self.types)).collect_schema().dtypes()[0]

    def _path(self, node: Node) -> Node:
        """A column, a struct's field or a list's item."""
        if isinstance(node, exp.Column):
            value = self.column(node.parts[0].name)
            dtype: object = self.types.get(self._spelled(node.parts[0].name))
            for part in node.parts[1:]:
                value, dtype = self._field(value, dtype, part.name)
            return value
        whole = node.this.unnest()
        dtype = self._dtype(whole)
        if isinstance(node, exp.Dot) or node.expressions[0].is_string:
            name = node.expression.name if isinstance(node, exp.Dot) else node.expressions[0].this
            return self._field(self._path(whole), dtype, name)[0]
        index = node.expressions[0].unnest()
        digits = index.name.removeprefix(VERBATIM) if isinstance(index, exp.Column) else ""
        position = int(digits) if digits.isdecimal() else number_in(index)
        if dtype not in (pl.List, pl.Array) or not isinstance(position, int) or _is_field_of_vector(whole):
            raise _Unsupported(polars_sql(node))
        item = exp.Bracket(this=self._path(whole), expressions=[exp.var(f"{position}")], offset=1)
        if self.dialect == "spark":
            return exp.Anonymous(this="TRY_ELEMENT_AT", expressions=[item.this, exp.convert(position)])
        if self.dialect == "postgres" and position < 0:
            item.set("expressions", [exp.convert(position)])
            DatabaseTable(self.dialect, "").count_from_one(item)
        return item

    def _field(self, struct: Node, dtype: object, name: str) -> tuple[Node, object]:
        fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
        if name not in fields:
            name = next((field for field in fields if field.casefold() == name.casefold()), name)
        return exp.Dot(this=exp.paren(struct, copy=False), expression=quoted_name(name)), fields.get(name)

    def _value(self, node: Node) -> Node:
        """A node of the user's tree, with a float as a double."""
        node = node.unnest()
        number = number_in(node)
        if number is not None:
            return constant(number, self.dialect)
        if node.is_string:
            return constant(node.this, self.dialect)
        if isinstance(node, exp.Boolean | exp.Null):
            return node.copy()
        if isinstance(node, exp.Column) and (match := _TYPED_TIME.fullmatch(node.name)):
            is_date = match[1].lower() == "date"
            return constant((date if is_date else datetime).fromisoformat(match[2]), self.dialect)
        if isinstance(node, (*_COMPARING, *_LOGIC)):
            return self._same_operation(node)

        dtype = self._dtype(node)
        if getattr(dtype, "time_zone", None):  # A database would take its session's zone.
            raise _Unsupported(polars_sql(node))
        if _is_path(node):
            value = self._path(node)
            return self.as_double(value, dtype) if dtype.is_float() or dtype.is_decimal() else value
        if dtype == pl.Float16:
            raise _Unsupported(polars_sql(node))
        value = self._arithmetic(node, dtype) if isinstance(node, _ARITHMETIC) else self._call(node, dtype)
        if dtype == pl.Float32 and not isinstance(node, exp.Neg):
            return template("CAST(CAST(:x AS FLOAT) AS DOUBLE)", x=value)
        return value

    def _operands(self, nodes: Sequence[Node]) -> list[Node]:
        """Those of a comparison or a function."""
        dtypes = [self._dtype(node) if any(map(is_column, node.walk())) else None for node in nodes]
        floats = {dtype for dtype in dtypes if dtype is not None and dtype.is_float()}
        operands = []
        for node, dtype in zip(nodes, dtypes, strict=True):
            number = number_in(node.unnest())
            value = self._value(node)
            if number is not None and floats in ({pl.Float32()}, {pl.Float16()}):
                value = double(_rounded(number, next(iter(floats))))
            elif dtype is not None and dtype.is_float():
                value = self.without_nan(value)
            operands.append(_in_brackets(value))
        return operands

    def _same_operation(self, node: Node) -> Node:
        if isinstance(node, exp.In) and not node.expressions:
            raise _Unsupported(polars_sql(node))
        if isinstance(node, exp.Case):
            return self._case(node)
        translated = node.copy()
        children = list(translated.iter_expressions())
        for child, operand in zip(children, self._operands(children), strict=True):
            child.replace(operand)
        return translated

    def _case(self, node: Node) -> Node:
        branches = node.args["ifs"]
        tests = [node.this.eq(branch.this) if node.this else branch.this for branch in branches]
        results = [*(branch.args["true"] for branch in branches), node.args.get("default") or exp.null()]
        *values, default = self._operands(results)
        ifs = [exp.If(this=self._value(test), true=value) for test, value in zip(tests, values, strict=True)]
        return exp.Case(ifs=ifs, default=default)

    def _arithmetic(self, node: Node, dtype: pl.DataType) -> Node:
        sides = [side.unnest() for side in node.iter_expressions()]
        if not dtype.is_numeric() or (isinstance(node, exp.Mod) and not dtype.is_integer()):
            raise _Unsupported(polars_sql(node))
        operands = [_in_brackets(self._number(side, dtype)) for side in sides]
        if isinstance(node, exp.Neg):
            return exp.Neg(this=exp.paren(operands[0], copy=False))
        left, right = operands
        is_safe = not isinstance(node, exp.Div | exp.Mod) or bool(number_in(sides[1]))
        if is_safe:
            return type(node)(
                this=left, expression=right, **({"typed": True} if isinstance(node, exp.Div) else {})
            )
        if isinstance(node, exp.Mod):
            return exp.Mod(this=left, expression=exp.Nullif(this=right, expression=exp.convert(0)))
        quotient = exp.Div(this=left.copy(), expression=right.copy(), typed=True)
        text = "CASE WHEN :y = 0 THEN :x * :inf ELSE :quotient END"
        return template(text, x=left, y=right, inf=double(math.inf), quotient=quotient)

    def _number(self, node: Node, dtype: pl.DataType) -> Node:
        """An operand of arithmetic whose result has this type."""
        number = number_in(node)
        if number is not None:
            return double(_rounded(number, dtype)) if dtype.is_float() else exp.convert(number)
        own_type = self._dtype(node)
        value = self._value(node)
        if own_type.is_float() or own_type.is_decimal():
            return value
        if own_type.is_temporal():
            raise _Unsupported(polars_sql(node))
        if dtype.is_float():
            return self.as_double(value, own_type)
        return exp.cast(exp.cast(value, "int") if own_type == pl.Boolean else value, "bigint")

    def _call(self, node: Node, dtype: pl.DataType) -> Node:
        if isinstance(node, exp.Cast) and not isinstance(node, exp.TryCast):
            return self._cast(node, dtype)
        if (
            isinstance(node, exp.Extract)
            and (part := node.name.removeprefix(VERBATIM).lower()) in _TIME_PARTS
        ):
            return exp.cast(
                exp.Extract(this=exp.var(part.upper()), expression=self._value(node.expression)), "int"
            )
        if call := truncation(node):
            unit, time = call
            start = date_trunc(unit, self._value(time))
            return exp.cast(start, "date") if dtype == pl.Date else start
        name = node.name.removeprefix(VERBATIM).lower() if isinstance(node, exp.Anonymous) else ""
        arguments = node.expressions
        if name in _SAME_FUNCTIONS:
            return exp.Anonymous(this=name.upper(), expressions=self._operands(arguments))
        if name == "array_length" and len(arguments) == 1 and _is_path(arguments[0]):
            return exp.ArraySize(this=self._path(arguments[0]))
        if name in _FLOAT_FUNCTIONS and len(arguments) == 1:
            value = self.without_nan(self._number(arguments[0].unnest(), pl.Float64()))
            log10 = exp.Anonymous(this="LOG10", expressions=[value.copy()])
            return template(_FLOAT_FUNCTIONS[name], x=value, inf=double(math.inf), log10=log10)
        if name in ("pow", "power") and len(arguments) == 2:
            numbers = [self._number(argument.unnest(), pl.Float64()) for argument in arguments]
            return exp.Anonymous(this="POWER", expressions=numbers)
        raise _Unsupported(polars_sql(node))

    def _cast(self, node: Node, dtype: pl.DataType) -> Node:
        own_type = self._dtype(node.this)
        value = self._value(node.this)
        if dtype.is_float() and not own_type.is_temporal():
            return self.as_double(value, own_type)
        if dtype.is_integer() and own_type.is_float():  # Polars cuts the fraction off, where some round.
            return template(
                "CAST(CASE WHEN :x < 0 THEN CEIL(:x) ELSE FLOOR(:x) END AS BIGINT)", x=self.without_nan(value)
            )
        if dtype.is_integer() and (own_type.is_integer() or own_type in (pl.Boolean, pl.String)):
            return exp.cast(value, "int" if own_type == pl.Boolean else "bigint")
        if dtype == pl.String and (own_type.is_integer() or own_type in (pl.Boolean, pl.String, pl.Date)):
            return exp.cast(value, "text")
        if dtype == pl.Date and own_type in (pl.Date, pl.Datetime, pl.String):
            return exp.cast(value, "date")
        raise _Unsupported(polars_sql(node))


class _Unsupported(Exception):
    """The part of an expression that has no translation."""


def _is_path(node: Node) -> bool:
    if isinstance(node, exp.Dot) or (isinstance(node, exp.Bracket) and len(node.expressions) == 1):
        return _is_path(node.this.unnest())
    return is_column(node)


def _is_field_of_vector(node: Node) -> bool:
    """A sparse Spark vector's `values` leave its zeros out."""
    return node.name.casefold() == "values" and (isinstance(node, exp.Dot) or bool(node.args.get("table")))


def _in_brackets(node: Node) -> Node:
    is_operation = isinstance(node, exp.Binary | exp.Predicate | exp.Unary) and not isinstance(
        node, exp.Paren | exp.Dot
    )
    return exp.paren(node, copy=False) if is_operation else node


def _rounded(number: float, dtype: pl.DataType) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(number, np.float64).astype(str(dtype).lower()))
