"""The conventions on rows, as plain Polars expressions. They cannot raise, so a bad row makes a null."""

import math
from dataclasses import dataclass

import polars as pl

from cutline.columns import VAST
from cutline.errors import FOR_ARRAYS, ArgumentError
from cutline.expressions import Column, column
from cutline.policies.grids import Rule


def expression(given: Column, argument: str) -> pl.Expr:
    """A column's name or an expression, as an expression."""
    if not isinstance(given, str | pl.Expr):
        raise ArgumentError(
            f"{argument} takes a column's name or a Polars expression, not {type(given).__name__}. "
            + FOR_ARRAYS
        )
    return column(given) if isinstance(given, str) else given


def truth(label: pl.Expr) -> pl.Expr:
    """True for true or 1, false for false or 0, and null for anything else. Polars refuses text."""
    return pl.when((label == 1) | (label == 0)).then(label == 1)


def checked_rule(rule: Rule) -> Rule:
    if rule not in ("gt", "ge"):
        raise ArgumentError(f'rule is "gt" or "ge", not "{rule}".')
    return rule


@dataclass(frozen=True)
class Rows:
    """A group's labels, scores and weights."""

    label: pl.Expr
    score: pl.Expr
    weight: pl.Expr | None

    @classmethod
    def of(cls, label: Column, score: Column, weight: Column | None) -> "Rows":
        amount = None if weight is None else expression(weight, "weight").cast(pl.Float64)
        return cls(expression(label, "label"), expression(score, "score"), amount)

    @property
    def is_sound(self) -> pl.Expr:
        """For each row: true if it can be counted, and otherwise false or null."""
        # In Polars NaN lies above infinity. Unlike `is_nan`, this also takes Booleans and Decimals.
        sound = ((self.label == 1) | (self.label == 0)) & (self.score <= math.inf)
        return sound if self.weight is None else sound & self.weight.is_between(0, VAST)

    @property
    def are_probabilities(self) -> pl.Expr:
        return self.all((self.score >= 0.0) & (self.score <= 1.0))

    def all(self, condition: pl.Expr) -> pl.Expr:
        """Whether every row meets the condition. A row of weight 0 is as if absent."""
        return (condition if self.weight is None else condition | (self.weight == 0)).fill_null(False).all()

    def if_sound(self, value: pl.Expr) -> pl.Expr:
        """The group's value, or null if it has a bad row."""
        return pl.when(self.all(self.is_sound)).then(value)

    def size(self, inside: pl.Expr) -> pl.Expr:
        """The number, or the weight, of the rows that meet a condition."""
        return inside.cast(pl.Int64).sum() if self.weight is None else _sum(self.weight, inside)

    def total(self, values: pl.Expr) -> pl.Expr:
        """The weighted sum of a value of each row."""
        if self.weight is None:
            return _sum(values, self.is_sound)
        return _sum(values * self.weight, self.weight > 0)


def _sum(values: pl.Expr, inside: pl.Expr) -> pl.Expr:
    # Without a filter, Polars slides one sum along overlapping windows, which leaves noise in place of 0.
    return pl.when(inside).then(values).filter(inside).sum()
