"""`Term`: an expression as a small tree."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

COLUMN, CONSTANT, ALIAS = "column", "constant", "alias"
OPAQUE = "opaque"  # A Polars expression that cannot be taken apart. Its operands are the columns it reads.
COMPARISONS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = ("+", "-", "*", "/", "//", "%")
MAX_DEPTH = 200


@dataclass(frozen=True, eq=False)
class Term:
    """An operator and its operands. `AND`, `OR`, `CASE` and `+` take any number of them."""

    operator: str
    operands: tuple["Term", ...] = ()
    value: Any = None  # A column's or alias's name, a constant's values, a struct's field, or a time zone.
    template: pl.Expr | None = None  # The operation over `placeholder` columns, or the constant itself.
    from_sql: bool = False

    @classmethod
    def column(cls, name: str) -> "Term":
        return cls(COLUMN, value=name)

    @classmethod
    def constant(cls, value: object) -> "Term":
        return cls(CONSTANT, value=[value], template=pl.lit(value))

    @cached_property
    def columns(self) -> list[str]:
        """The names that it reads, each once."""
        return list(dict.fromkeys(term.value for term in self.walk() if term.operator == COLUMN))

    @property
    def alias(self) -> str | None:
        """The name that it was given, if any."""
        return self.value if self.operator == ALIAS else None

    @property
    def bare(self) -> "Term":
        """The term without its alias."""
        return self.operands[0].bare if self.operator == ALIAS else self

    def walk(self) -> Iterator["Term"]:
        """This term and all below it, from left to right."""
        pending = [self]
        while pending:
            yield (term := pending.pop())
            pending.extend(reversed(term.operands))

    def renamed(self, rename: Callable[[str], str]) -> "Term":
        """The term over other columns."""
        if self.operator == COLUMN:
            return Term.column(rename(self.value))
        return replace(self, operands=tuple([operand.renamed(rename) for operand in self.operands]))

    def conjuncts(self) -> list["Term"]:
        """The conditions that AND joins."""
        if self.operator != "AND":
            return [self]
        return [part for operand in self.operands for part in operand.conjuncts()]


def placeholder(number: int) -> str:
    """The column that stands for an operand in a template."""
    return f"operand {number}"
