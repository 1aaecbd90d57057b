"""A `Term` as a Polars expression, under the conventions for rows or under those for metrics.

On rows, SQL follows plain arithmetic: division is in Float64, integers do not wrap around, and NaN is
missing. A `pl.Expr` there means what Polars says. Over metrics, both follow the rules of `over_metrics`.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, reduce
from typing import Any

import polars as pl

from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import column
from cutline.expressions.polars_tree import filled
from cutline.expressions.terms import ALIAS, COLUMN, COMPARISONS, CONSTANT, MAX_DEPTH, OPAQUE, Term
from cutline.expressions.undefined import is_choice, names_undefined

BEYOND_INT64 = "an expression gives a whole number beyond 2^63. Put one of its columns in CAST(… AS DOUBLE)."
SAME = 1e-12  # Metrics that differ by less than this share are equal.
_SUMS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITS = {
    pl.Boolean: 1,
    pl.Int8: 7,
    pl.UInt8: 8,
    pl.Int16: 15,
    pl.UInt16: 16,
    pl.Int32: 31,
    pl.UInt32: 32,
    pl.Int64: 63,
    pl.UInt64: 64,
}


def over_metrics(term: Term) -> pl.Expr:
    """In Float64, with `x / 0` as null, and comparisons that neither NaN nor the last bits can pass.

    Whatever is made of an undefined value is undefined too, unless it `names_undefined`.
    """
    if term.operator == COLUMN:
        return column(term.value).cast(pl.Float64)  # Products of integer counts would wrap around.
    if term.operator == OPAQUE:
        raise ArgumentError(f"A metric cannot call Python, or nest more than the limit of {MAX_DEPTH} deep.")
    return applied(term, [over_metrics(operand) for operand in term.operands])


def applied(term: Term, operands: Sequence[pl.Expr]) -> pl.Expr:
    """One step of `over_metrics`."""
    if term.operator == "/":
        return _once(lambda a, b: pl.when(b != 0).then(a / b), *_as_floats(operands))
    if term.operator in COMPARISONS:
        compare = COMPARISONS[term.operator]
        return _once(lambda a, b: compare(_snapped(a, b), b.fill_nan(None)), *_as_floats(operands))
    if term.operator in _SUMS:
        return reduce(_SUMS[term.operator], operands)
    if is_choice(term):
        return _once(_chosen, *operands)
    varying = [number for number, operand in enumerate(term.operands) if operand.columns]
    if not varying or term.operator == ALIAS or names_undefined(term):
        return _built(term, operands)

    def if_defined(*values: pl.Expr) -> pl.Expr:
        computed = dict(zip(varying, values, strict=True))
        result = _built(term, [computed.get(number, operand) for number, operand in enumerate(operands)])
        return pl.when(*(value.is_not_null() for value in values)).then(result)

    return _once(if_defined, *(operands[number] for number in varying))


def _chosen(*operands: pl.Expr) -> pl.Expr:
    """A CASE that is undefined where it comes to an undefined test."""
    case: Any = pl
    for test, then in zip(operands[:-1:2], operands[1::2], strict=True):
        case = case.when(test.is_null()).then(None).when(test).then(then)
    return case.otherwise(operands[-1])


def _snapped(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    """Rounding must not decide: 3/5 − 2/5 is just under 0.2, and so are eight weights of 0.1 out of forty."""
    close = b.is_finite() & ((a - b).abs() <= pl.when(b == 0).then(1e-15).otherwise(SAME * b.abs()))
    return pl.when(close).then(b).when(a.is_not_nan()).then(a)


def _as_floats(operands: Sequence[pl.Expr]) -> list[pl.Expr]:
    return [operand.cast(pl.Float64) for operand in operands]


def _once(function: Callable[..., pl.Expr], *operands: pl.Expr) -> pl.Expr:
    """The function of operands that are each computed once, and spread over all rows.

    Nested expressions would otherwise double at each level. And given a single divisor, Polars would multiply
    by its reciprocal, which puts 3 / 10 above 0.3.
    """
    fields = {f"field {number}": operand for number, operand in enumerate(operands)}
    return (
        pl.struct(operand.alias(name) for name, operand in fields.items())
        .struct.with_fields(result=function(*map(pl.field, fields)))
        .struct.field("result")
    )


def _built(term: Term, operands: Sequence[pl.Expr]) -> pl.Expr:
    """The operation as Polars does it."""
    if term.template is not None:
        return term.template if term.operator in (CONSTANT, OPAQUE) else filled(term.template, operands)
    if term.operator in COMPARISONS:
        return COMPARISONS[term.operator](*operands)
    if term.operator in ("AND", "OR"):
        join = operator.and_ if term.operator == "AND" else operator.or_
        half = len(operands) // 2  # A balanced tree, since Polars is slow to plan a deep one.
        return join(_built(term, operands[:half]), _built(term, operands[half:])) if half else operands[0]
    if term.operator == "CASE":
        case: Any = pl
        for test, then in zip(operands[:-1:2], operands[1::2], strict=True):
            case = case.when(test).then(then)
        return case.otherwise(operands[-1])
    if term.operator != ALIAS:
        raise ArgumentError("Metrics are plain numbers, with no fields, items or time zones.")
    return operands[0]


def on_rows(term: Term, schema: Mapping[str, pl.DataType], *, is_amount: bool = False) -> pl.Expr:
    """Over columns of these types. An amount, such as a cost, may be rounded where it passes Int64."""
    value = _Value.of(term, pl.LazyFrame(schema=schema))
    return value.narrowed(pl.Float64() if is_amount else pl.Int64())


@dataclass(frozen=True)
class _Value:
    """A part of an expression on rows."""

    term: Term
    expr: pl.Expr
    table: pl.LazyFrame  # With no rows. It tells the types.
    computed_bits: int | None = None  # The `bits` of a result of integer arithmetic.

    @classmethod
    def of(cls, term: Term, table: pl.LazyFrame) -> "_Value":
        if term.operator == COLUMN:
            return cls(term, column(term.value), table)
        values = [cls.of(operand, table) for operand in term.operands]
        if term.from_sql and term.operator in (*_SUMS, "/", "%"):
            return reduce(lambda left, right: cls(term, *_arithmetic(term, left, right)), values)
        if term.operator in _STEPS:
            return cls(term, _STEPS[term.operator](term, *values), table)
        operands = [value.as_operand(term) for value in values]
        if term.operator in (*COMPARISONS, "IN", "BETWEEN"):
            operands = _with_dates(term, values, operands)
        return cls(term, _built(term, operands), table)

    @cached_property
    def dtype(self) -> pl.DataType:
        return self.table.select(self.expr).collect_schema().dtypes()[0]

    @property
    def is_constant(self) -> bool:
        return self.term.operator == CONSTANT

    @property
    def bits(self) -> int | None:
        """If it is a whole number, the power of 2 that its size cannot pass."""
        if self.is_constant:
            return next((abs(n).bit_length() for n in self.term.value if isinstance(n, int)), None)
        is_whole = self.dtype.is_integer() or self.dtype == pl.Boolean or getattr(self.dtype, "scale", 1) == 0
        return self.computed_bits or (_BITS.get(self.dtype.base_type(), 126) if is_whole else None)

    def narrowed(self, dtype: pl.DataType) -> pl.Expr:
        """Out of Int128, which few functions take. A value that does not fit Int64 raises an error."""
        return self.expr.cast(dtype) if self.computed_bits and self.dtype == pl.Int128 else self.expr

    def as_operand(self, parent: Term) -> pl.Expr:
        """As a comparison or function should get it."""
        if not parent.from_sql or not self.term.columns or parent.operator in ("AND", "OR", ALIAS):
            return self.expr
        if self.dtype.is_float():
            is_plain = self.term.operator == COLUMN
            return self.expr.fill_nan(None) if is_plain else _once(lambda x: x.fill_nan(None), self.expr)
        if parent.operator == "power" or (self.dtype.is_decimal() and self.bits is None):
            return self.expr.cast(pl.Float64)
        if parent.operator == "abs" and self.dtype.is_signed_integer():
            return self.expr.cast(pl.Int64)
        takes_wide = parent.operator in (*COMPARISONS, "IN", "as number", "as text")
        return self.expr if takes_wide else self.narrowed(pl.Int64())


def _arithmetic(term: Term, left: _Value, right: _Value) -> tuple[pl.Expr, pl.LazyFrame, int | None]:
    sides, sign, bits = (left, right), term.operator, None
    operands = [side.expr for side in sides]
    if not all(side.dtype.is_numeric() or side.dtype in (pl.Boolean, pl.Null) for side in sides):
        return _built(term, [side.narrowed(pl.Int64()) for side in sides]), left.table, None
    if sign == "/":
        return _once(operator.truediv, *_as_floats(operands)), left.table, None
    if left.bits is not None and right.bits is not None:
        bits = left.bits + right.bits if sign == "*" else max(left.bits, right.bits) + (sign != "%")
    if bits is not None and bits < 127:
        operands = [operand.cast(pl.Int64 if bits < 63 else pl.Int128) for operand in operands]
    elif not all(side.is_constant or side.dtype == pl.Float32 for side in sides):
        operands, bits = _as_floats(operands), None
    return _SUMS[sign](*operands) if sign in _SUMS else _built(term, operands), left.table, bits


def _field(term: Term, struct: _Value) -> pl.Expr:
    names = [field.name for field in getattr(struct.dtype, "fields", ())]
    near = (
        [term.value] if term.value in names else [n for n in names if n.casefold() == term.value.casefold()]
    )
    if len(near) == 1:
        return struct.expr.struct.field(near[0])
    if isinstance(struct.dtype, pl.List | pl.Array):
        raise ArgumentError(f'"{term.value}" is asked of a list. Pick an item first, as in [1].{term.value}.')
    has = (
        f"The fields are: {listing(names)}.{suggestion(term.value, names)}"
        if names
        else f"It is {struct.dtype}."
    )
    raise ArgumentError(f'there is no field "{term.value}". {has}')


def _item(_: Term, items: _Value, position: _Value) -> pl.Expr:
    """SQL counts from 1, and from the end if negative."""
    if not isinstance(items.dtype, pl.List | pl.Array):
        raise ArgumentError(f"[…] picks an item of a list, and this is {items.dtype}.")
    if position.is_constant and position.term.value == [0]:
        raise ArgumentError("SQL counts items from 1, so the first is [1] and the second [2].")
    at = position.expr.cast(pl.Int64)
    index = pl.when(at > 0).then(at - 1).when(at < 0).then(at)
    return (items.expr.list if items.dtype == pl.List else items.expr.arr).get(index, null_on_oob=True)


def _in_time_zone(term: Term, time: _Value) -> pl.Expr:
    """As in PostgreSQL: an instant gives the clock time there, and a clock time is taken to be from there."""
    if getattr(time.dtype, "time_zone", None):
        return time.expr.dt.convert_time_zone(term.value).dt.replace_time_zone(None)
    if time.dtype not in (pl.Date, pl.Datetime):
        raise ArgumentError(f"AT TIME ZONE takes a time, and this is {time.dtype}.")
    return time.expr.cast(pl.Datetime).dt.replace_time_zone(term.value, ambiguous="earliest")


_STEPS: dict[str, Callable[..., pl.Expr]] = {"field": _field, "item": _item, "time zone": _in_time_zone}


def iso_time(value: object) -> date | None:
    """The date or time that a constant such as '2025-03-01' spells."""
    try:
        is_iso = isinstance(value, str) and value[4:8:3] == "--"
        return (date if len(str(value)) == 10 else datetime).fromisoformat(str(value)) if is_iso else None
    except ValueError:
        return None


def _with_dates(term: Term, values: list[_Value], operands: list[pl.Expr]) -> list[pl.Expr]:
    """Beside a date, a date in quotes is one too. With no offset it is in the column's own time zone."""
    for number, value in enumerate(values):
        times = list(map(iso_time, value.term.value)) if value.is_constant else []
        others = (other.dtype for other in values if times and all(times) and not other.is_constant)
        if dtype := next((dtype for dtype in others if dtype in (pl.Date, pl.Datetime)), None):
            found = pl.concat([_in_zone(pl.Series([time]), dtype) for time in times], how="vertical")
            if value.dtype == pl.List:
                operands[number] = pl.lit(found.cast(dtype).to_physical().to_list()).cast(pl.List(dtype))
            else:
                operands[number] = pl.lit(found.to_physical()[0]).cast(found.dtype)
    return operands


def _in_zone(time: pl.Series, dtype: pl.DataType) -> pl.Series:
    if (zone := getattr(dtype, "time_zone", None)) is None:
        return time if dtype == pl.Date or time.dtype != pl.Date else time.cast(pl.Datetime)
    if getattr(time.dtype, "time_zone", None):
        return time.dt.convert_time_zone(zone)
    return time.cast(pl.Datetime).dt.replace_time_zone(zone, ambiguous="earliest")
