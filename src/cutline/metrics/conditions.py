"""Requirements such as `precision >= 0.9`, and the value that each one is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import product
from typing import Protocol

import numpy as np
import polars as pl

from cutline.columns import WORKING, working
from cutline.expressions import Columns, as_list
from cutline.expressions.arithmetic import applied, over_metrics
from cutline.expressions.terms import COLUMN, COMPARISONS, CONSTANT, Term
from cutline.expressions.undefined import alternatives
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.wording import exact

_OF_KEYS = f"keys{WORKING}"
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">="}


@dataclass(frozen=True)
class Condition:
    """A test of one result row. The rest is known where the test is a single comparison."""

    text: str
    term: Term
    test: Metric
    subject: Metric | None = None  # The side that is not a constant, or the left one.
    sign: str | None = None
    bound: float | None = None  # The other side, where it is a constant.
    other: Metric | None = None  # Where it is not.

    def holds(self, frame: pl.DataFrame) -> pl.Series:
        """An undefined metric satisfies no condition."""
        return with_metrics(frame, [self.test])[self.test.name].fill_null(False)

    def holds_between(self, frame: pl.DataFrame, bounds: Mapping[str, Sequence[pl.Series]]) -> pl.Series:
        """Whether it holds for all values that some of its metrics can have, each given by its two ends."""
        assert self.test.term is not None
        return _ends(self.test.term, with_metrics(frame, self.test.uses), bounds)[0].fill_null(False)

    def exempts(self, frame: pl.DataFrame) -> pl.Series:
        """The groups that it lets off by their keys alone, as `shop = 'closed' OR recall > 0.9` does."""
        parts = alternatives(self.term.bare)
        by_keys = [part for part in parts if part.columns and all(map(is_of_keys, part.columns))]
        is_exempt = pl.any_horizontal(False, *map(over_metrics, by_keys)).alias(WORKING)
        return with_metrics(frame, self.test.uses).with_columns(is_exempt)[WORKING].fill_null(False)

    def names(self, name: str) -> bool:
        return name in map(str.lower, self.term.columns)

    def value(self, frame: pl.DataFrame) -> pl.Series:
        return _side(self.subject, None, frame)

    def compared_with(self, frame: pl.DataFrame) -> pl.Series:
        return _side(self.other, self.bound, frame)


def _side(metric: Metric | None, constant: float | None, frame: pl.DataFrame) -> pl.Series:
    if metric is None:
        return pl.repeat(constant, frame.height, dtype=pl.Float64, eager=True)
    return with_metrics(frame, [metric])[metric.name].cast(pl.Float64)


class Keys(Protocol):
    """The keys of the rows that conditions are put to."""

    @property
    def types(self) -> Mapping[str, pl.DataType]: ...

    def has(self, name: str) -> bool: ...

    def hint(self, name: str, option: str) -> str | None:
        """For a column of the rows that is no key."""

    def expression(self, term: Term, option: str) -> pl.Expr:
        """A term that names only keys, computed as it would be on rows."""


def parse_conditions(
    asked: Columns | None, catalog: Catalog, keys: Keys | None = None, option: str = "--require"
) -> list[Condition]:
    """SQL or Polars conditions over the catalog's metrics, and any keys. `a AND b` gives two."""
    conditions = []
    for item in as_list(asked):
        term = catalog.parse(item, option)
        text = item.strip() if isinstance(item, str) else term.alias
        parts = term.bare.conjuncts()
        worded = [(term.bare, text or _in_words(term))]
        if len(parts) > 1 and (text is None or all(map(_in_words, parts))):
            worded = [(part, _in_words(part)) for part in parts]
        for part, words in worded:
            own, known = (part, catalog) if keys is None else _over_keys(part, catalog, keys, option)
            conditions.append(_condition(own, words or str(item), known, option))
    return conditions


def _over_keys(term: Term, catalog: Catalog, keys: Keys, option: str) -> tuple[Term, Catalog]:
    """Each largest part of the term that names only keys becomes one more metric."""
    names = {n for n in term.columns if keys.has(n) and n not in catalog.columns and not catalog.find(n)}
    found: dict[str, Metric] = {}

    def rewritten(part: Term) -> Term:
        if names.isdisjoint(part.columns):
            return part
        if not names.issuperset(part.columns):
            return replace(part, operands=tuple([rewritten(operand) for operand in part.operands]))
        expr, name = keys.expression(part, option), f"{_OF_KEYS}{len(found)}"
        is_test = pl.LazyFrame(schema=keys.types).select(expr).collect_schema().dtypes() == [pl.Boolean]
        if is_test:  # A null key is a segment like any other, and is no undefined figure.
            expr = expr.fill_null(False)
        found[name] = Metric(name, expr.cast(pl.Float64), interval=None, can_excuse=True)
        return Term("!=", (Term.column(name), Term.constant(0))) if is_test else Term.column(name)

    own, hints = rewritten(term), {n.lower(): hint for n in term.columns if (hint := keys.hint(n, option))}
    return own, replace(
        catalog, entries=catalog.entries | found, keys=keys.types, hints=hints | catalog.hints
    )


def is_of_keys(name: str) -> bool:
    """Whether a condition's column of this name is computed from the keys alone."""
    return name.startswith(_OF_KEYS)


def all_hold(conditions: Sequence[Condition], frame: pl.DataFrame) -> Array:
    """Which rows meet every condition."""
    holds = np.ones(frame.height, bool)
    for condition in conditions:
        holds &= condition.holds(frame).to_numpy()
    return holds


def _condition(term: Term, text: str, catalog: Catalog, option: str) -> Condition:
    def number(side: Term) -> Metric:
        if side.operator == COLUMN:
            return catalog.one(side.value, option)
        return catalog.computed(side, working("value"), option)

    test = replace(catalog.computed(term, text, option, is_condition=True), name=working("holds"))
    if (sign := (term := term.bare).operator) not in COMPARISONS or sign == "!=":
        return Condition(
            text, term, test, number(Term.column(term.columns[0])) if len(term.columns) == 1 else None
        )
    subject, other = term.operands
    if not subject.columns:
        subject, other, sign = other, subject, _MIRRORED.get(sign, sign)
    if other.columns:
        return Condition(text, term, test, number(subject), sign, other=number(other))
    return Condition(text, term, test, number(subject), sign, _constant(other))


def _ends(term: Term, frame: pl.DataFrame, bounds: Mapping[str, Sequence[pl.Series]]) -> Sequence[pl.Series]:
    """The least and the most that a term can be, by interval arithmetic. False is less than true."""
    if bounds.keys().isdisjoint(term.columns):
        return [frame.with_columns(over_metrics(term).alias(WORKING))[WORKING]] * 2
    if term.operator == COLUMN:
        return bounds[term.value]
    if (
        term.operator in ("AND", "OR", "+")
        and (half := len(term.operands) // 2) + (len(term.operands) % 2) > 1
    ):
        halves = [
            part[0] if len(part) == 1 else replace(term, operands=part)
            for part in (term.operands[:half], term.operands[half:])
        ]
        term = replace(term, operands=tuple(halves))
    spans = [
        [pl.lit(end) for end in _ends(side, frame, bounds)] if side.columns else [over_metrics(side)]
        for side in term.operands
    ]
    # Between its operands' ends, an operator can turn only at 0, as abs does, or where they meet, as = does.
    meetings = [span[0] for span in spans] if term.operator in ("=", "!=") else []
    listed = [pl.lit(value) for side in term.operands[1:] if term.operator == "IN" for value in side.value]
    tried = []
    for side, span in zip(term.operands, spans, strict=True):
        varies = not bounds.keys().isdisjoint(side.columns)
        is_number = varies and frame.select(span[0]).dtypes[0].is_numeric()
        turns = (
            [turn.cast(pl.Float64).clip(*span) for turn in (pl.lit(0), *meetings, *listed)]
            if is_number
            else []
        )
        tried.append([*span, *turns] if varies else span[:1])
    values = frame.select(
        applied(term, list(corner)).alias(str(k)) for k, corner in enumerate(product(*tried))
    )
    known = pl.all_horizontal(pl.all().is_not_null())
    return values.select(
        low=pl.when(known).then(pl.min_horizontal(pl.all())),
        high=pl.when(known).then(pl.max_horizontal(pl.all())),
    ).get_columns()


def _constant(term: Term) -> float:
    return pl.select(over_metrics(term).cast(pl.Float64)).item()


def _in_words(term: Term) -> str | None:
    """A comparison of names and numbers, as it would be typed. None for anything more involved."""
    if term.operator == CONSTANT and any(isinstance(value, str | date) for value in term.value):
        return None
    if not term.columns:
        return exact(_constant(term))
    if term.operator == COLUMN or term.alias:
        return term.value
    texts = [_in_words(side) for side in term.operands] if term.operator in COMPARISONS else [None]
    return None if None in texts else f"{texts[0]} {term.operator} {texts[1]}"
