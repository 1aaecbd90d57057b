"""Conditions on metrics, such as `precision >= 0.9`: how they are parsed, and what is known about each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import product
from typing import Protocol, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST, WORKING, working
from cutline.expressions import Columns, as_list
from cutline.expressions.arithmetic import alternatives, applied, over_metrics
from cutline.expressions.terms import COLUMN, COMPARISONS, CONSTANT, Term
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.wording import exact

Bounds: TypeAlias = Mapping[str, Sequence[pl.Series]]  # For some metrics, the lowest and the highest values.

SUMS = (*CELLS, *REVIEWED, ROW_COST)  # The columns of a confusion frame that add up over rows.
_KEYS_PREFIX = f"keys{WORKING}"
_MIRRORED_SIGNS = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "="}


@dataclass(frozen=True)
class Condition:
    """A test of one result row. The fields after `test` are known where it is a single comparison."""

    text: str
    term: Term
    test: Metric
    subject: Metric | None = None  # The side that is not a constant, or else the left side.
    sign: str | None = None
    bound: float | None = None  # The other side, if that is a constant.
    other: Metric | None = None  # The other side, if it is not.

    def holds(self, frame: pl.DataFrame) -> pl.Series:
        """Whether each row meets the condition. An undefined metric meets none."""
        return with_metrics(frame, [self.test])[self.test.name].fill_null(False)

    def holds_between(self, frame: pl.DataFrame, bounds: Bounds) -> pl.Series:
        """Whether each row meets the condition wherever these metrics lie between their bounds."""
        assert self.test.term is not None
        lowest, _ = _extremes(self.test.term, with_metrics(frame, self.test.uses), bounds)
        return lowest.fill_null(False)

    def exempts(self, frame: pl.DataFrame) -> pl.Series:
        """Whether each row passes by its keys alone, as under `shop = 'closed' OR recall > 0.9`."""
        key_tests = [
            over_metrics(part)
            for part in alternatives(self.term.bare)
            if part.columns and all(is_of_keys(name) for name in part.columns)
        ]
        is_exempt = pl.any_horizontal(False, *key_tests)
        return _evaluate(is_exempt, with_metrics(frame, self.test.uses)).fill_null(False)

    def names(self, name: str) -> bool:
        """Whether the condition mentions this lowercase name."""
        return any(column.lower() == name for column in self.term.columns)

    def value(self, frame: pl.DataFrame) -> pl.Series:
        """The subject's value in each row."""
        return _side_values(self.subject, None, frame)

    def compared_with(self, frame: pl.DataFrame) -> pl.Series:
        """The other side's value in each row."""
        return _side_values(self.other, self.bound, frame)


def all_hold(conditions: Sequence[Condition], frame: pl.DataFrame) -> Array:
    """Whether each row meets every condition."""
    holds = np.ones(frame.height, bool)
    for condition in conditions:
        holds &= condition.holds(frame).to_numpy()
    return holds


def _side_values(metric: Metric | None, constant: float | None, frame: pl.DataFrame) -> pl.Series:
    if metric is None:
        return pl.repeat(constant, frame.height, dtype=pl.Float64, eager=True)
    return with_metrics(frame, [metric])[metric.name].cast(pl.Float64)


def _evaluate(expr: pl.Expr, frame: pl.DataFrame) -> pl.Series:
    """A value for each row, even if the expression is a constant."""
    return frame.with_columns(expr.alias(WORKING))[WORKING]


# Parsing


class Keys(Protocol):
    """The keys of the rows on which conditions are checked."""

    @property
    def types(self) -> Mapping[str, pl.DataType]: ...

    def has(self, name: str) -> bool: ...

    def hint(self, name: str, option: str) -> str | None:
        """The error for a column of the rows that is not a key."""

    def expression(self, term: Term, option: str) -> pl.Expr:
        """A term that names only keys, computed as it would be on rows."""


def parse_conditions(
    require: Columns | None, catalog: Catalog, keys: Keys | None = None, option: str = "--require"
) -> list[Condition]:
    """Parse SQL or Polars conditions over the catalog's metrics and any keys. `a AND b` gives two."""
    conditions = []
    for given in as_list(require):
        whole = catalog.parse(given, option)
        typed_text = given.strip() if isinstance(given, str) else whole.alias
        for term, text in _split_at_and(whole, typed_text):
            term_catalog = catalog
            if keys is not None:
                term, term_catalog = _keys_to_metrics(term, catalog, keys, option)
            conditions.append(_condition(term, text or str(given), term_catalog, option))
    return conditions


def _split_at_and(term: Term, text: str | None) -> list[tuple[Term, str | None]]:
    """The parts of a condition, each with its text. It stays whole where a split would lose the text."""
    parts = term.bare.conjuncts()
    if len(parts) > 1:
        part_texts = [_in_words(part) for part in parts]
        if text is None or all(part_texts):
            return list(zip(parts, part_texts, strict=True))
    return [(term.bare, text or _in_words(term))]


def _in_words(term: Term) -> str | None:
    """A comparison of names and numbers, as it would be typed. None for anything more involved."""
    if term.operator == CONSTANT and any(isinstance(value, str | date) for value in term.value):
        return None
    if not term.columns:
        return exact(_constant_value(term))
    if term.operator == COLUMN or term.alias:
        return term.value
    if term.operator not in COMPARISONS:
        return None
    left = _in_words(term.operands[0])
    right = _in_words(term.operands[1])
    if left is None or right is None:
        return None
    return f"{left} {term.operator} {right}"


def _constant_value(term: Term) -> float:
    return pl.select(over_metrics(term).cast(pl.Float64)).item()


def _keys_to_metrics(term: Term, catalog: Catalog, keys: Keys, option: str) -> tuple[Term, Catalog]:
    """Turn each largest part of the term that names only keys into one more metric of the catalog."""
    key_names = {
        name
        for name in term.columns
        if keys.has(name) and name not in catalog.columns and not catalog.find(name)
    }
    key_metrics: dict[str, Metric] = {}

    def rewrite(part: Term) -> Term:
        if key_names.isdisjoint(part.columns):
            return part
        if not key_names.issuperset(part.columns):
            return replace(part, operands=tuple([rewrite(operand) for operand in part.operands]))
        name = f"{_KEYS_PREFIX}{len(key_metrics)}"
        expr = keys.expression(part, option)
        is_test = pl.LazyFrame(schema=keys.types).select(expr).collect_schema().dtypes() == [pl.Boolean]
        if is_test:
            expr = expr.fill_null(False)  # A null key is a segment like any other, not an undefined figure.
        key_metrics[name] = Metric(name, expr.cast(pl.Float64), interval=None, can_excuse=True)
        if is_test:
            return Term("!=", (Term.column(name), Term.constant(0)))
        return Term.column(name)

    rewritten = rewrite(term)
    hints = {}
    for name in term.columns:
        if hint := keys.hint(name, option):
            hints[name.lower()] = hint
    entries = catalog.entries | key_metrics
    return rewritten, replace(catalog, entries=entries, keys=keys.types, hints=hints | catalog.hints)


def is_of_keys(name: str) -> bool:
    """Whether a condition's column of this name is computed from the keys alone."""
    return name.startswith(_KEYS_PREFIX)


def _condition(term: Term, text: str, catalog: Catalog, option: str) -> Condition:
    def as_metric(side: Term) -> Metric:
        if side.operator == COLUMN:
            return catalog.one(side.value, option)
        return catalog.computed(side, working("value"), option)

    test = replace(catalog.computed(term, text, option, is_condition=True), name=working("holds"))
    term = term.bare
    sign = term.operator
    if sign not in _MIRRORED_SIGNS:
        if len(term.columns) == 1:
            return Condition(text, term, test, as_metric(Term.column(term.columns[0])))
        return Condition(text, term, test)

    subject, other = term.operands
    if not subject.columns:
        subject, other = other, subject
        sign = _MIRRORED_SIGNS[sign]
    if other.columns:
        return Condition(text, term, test, as_metric(subject), sign, other=as_metric(other))
    return Condition(text, term, test, as_metric(subject), sign, bound=_constant_value(other))


# Interval arithmetic, for metrics that are known only within bounds


def _extremes(term: Term, frame: pl.DataFrame, bounds: Bounds) -> Sequence[pl.Series]:
    """The lowest and the highest value that a term can have. False is lower than true."""
    if bounds.keys().isdisjoint(term.columns):
        value = _evaluate(over_metrics(term), frame)
        return [value, value]
    if term.operator == COLUMN:
        return bounds[term.value]

    term = _with_two_operands(term)
    combinations = product(*_values_to_try(term, frame, bounds))
    values = frame.select(
        applied(term, list(operands)).alias(str(number)) for number, operands in enumerate(combinations)
    )
    is_defined = pl.all_horizontal(pl.all().is_not_null())
    return values.select(
        low=pl.when(is_defined).then(pl.min_horizontal(pl.all())),
        high=pl.when(is_defined).then(pl.max_horizontal(pl.all())),
    ).get_columns()


def _with_two_operands(term: Term) -> Term:
    """Split a long AND, OR or sum in halves, or the combinations to try would grow exponentially."""
    if term.operator not in ("AND", "OR", "+") or len(term.operands) <= 2:
        return term
    middle = len(term.operands) // 2
    halves = []
    for operands in (term.operands[:middle], term.operands[middle:]):
        halves.append(operands[0] if len(operands) == 1 else replace(term, operands=operands))
    return replace(term, operands=tuple(halves))


def _values_to_try(term: Term, frame: pl.DataFrame, bounds: Bounds) -> list[list[pl.Expr]]:
    """For each operand, the values at which the term can reach an extreme."""
    spans = []
    for operand in term.operands:
        if operand.columns:
            spans.append([pl.lit(end) for end in _extremes(operand, frame, bounds)])
        else:
            spans.append([over_metrics(operand)])

    # Between its operands' ends, an operator can turn only at 0, as abs does, or where they meet, as = does.
    turning_points = [pl.lit(0)]
    if term.operator in ("=", "!="):
        turning_points += [span[0] for span in spans]
    if term.operator == "IN":
        turning_points += [pl.lit(value) for operand in term.operands[1:] for value in operand.value]

    candidates = []
    for operand, span in zip(term.operands, spans, strict=True):
        if bounds.keys().isdisjoint(operand.columns):
            candidates.append(span[:1])
        elif frame.select(span[0]).dtypes[0].is_numeric():
            candidates.append(span + [point.cast(pl.Float64).clip(*span) for point in turning_points])
        else:
            candidates.append(span)
    return candidates


# Whether a metric or a condition depends on the number of rows


def is_total(metric: Metric) -> bool:
    """Whether the metric grows with the number of rows, as a count or a cost does."""
    if not metric.needs_threshold:
        return metric.is_cost
    if metric.over_classes:
        return any(is_total(statistic.parts[0]) for statistic in metric.over_classes)
    frame = _made_up_counts([1, 2])
    if not metric.reads() <= set(frame.columns):
        return False
    once, twice = with_metrics(frame, [metric])[metric.name].cast(pl.Float64).to_numpy()
    return not np.isclose(once, twice, rtol=1e-9, atol=0, equal_nan=True)


def is_share_of_classes(metric: Metric) -> bool:
    """Whether the metric is a proportion that no threshold moves, as prevalence is."""
    if metric.interval != "wilson" or not metric.reads_counts:
        return False
    # A threshold moves rows between tp and fn, and between fp and tn. So those must count alike.
    hits, misses = metric.proportion_cells
    return np.array_equal(hits[:2], hits[2:]) and np.array_equal(misses[:2], misses[2:])


def is_on_count(condition: Condition, stands_for: Mapping[str, Metric] | None = None) -> bool:
    """Whether more rows would make the condition harder or easier to meet, as with `flagged <= 500`.

    `stands_for` has the metrics behind names that only read a column. Keys and other figures count as 1.
    """
    stands_for = stands_for or {}
    figures = []
    for used in condition.test.uses:
        metric = stands_for.get(used.name.lower(), used)
        is_count = is_total(metric) or metric.canonical in ("rows", "positives")
        figure = pl.col("tp") if is_count else pl.lit(1.0)
        figures.append(figure.alias(used.name))
    frame = _made_up_counts([1, 1e3, 1e6]).with_columns(figures)
    comparisons = [part for part in condition.term.walk() if part.operator in (*COMPARISONS, "BETWEEN")]
    return any(_depends_on_size(comparison, frame) for comparison in comparisons if comparison.columns)


def averaged_over(condition: Condition, periods: float, catalog: Catalog) -> Condition:
    """The condition for the counts of so many periods together, whose mean must meet it."""
    catalog = replace(catalog, entries=catalog.entries | {used.name: used for used in condition.test.uses})

    def averaged(term: Term) -> Term:
        if term.operator == COLUMN and is_total(catalog.one(term.value, "--require")):
            return Term("/", (term, Term.constant(periods)))
        return replace(term, operands=tuple(map(averaged, term.operands)))

    return _condition(averaged(condition.term), condition.text, catalog, "--require")


def _depends_on_size(comparison: Term, frame: pl.DataFrame) -> bool:
    """Size decides nothing if the gap between the sides is constant, or is in proportion to the size."""
    subject, *bounds = [over_metrics(side).cast(pl.Float64) for side in comparison.operands]
    for bound in bounds:
        small, middle, large = _evaluate(subject - bound, frame).to_numpy()
        if not np.isclose(middle**2, small * large, rtol=1e-9, atol=0, equal_nan=True):
            return True
    return False


def _made_up_counts(multiples: list[float]) -> pl.DataFrame:
    """A confusion frame with a row for each multiple of some arbitrary counts."""
    columns = {}
    for name, count in zip(SUMS, (7.0, 3.0, 2.0, 11.0, 13.0, 17.0, 5.0), strict=True):
        columns[name] = [count * multiple for multiple in multiples]
    return pl.DataFrame(columns).with_columns(
        threshold=0.25, **{REVIEW_THRESHOLD: 0.125, PROBABILITIES: True}
    )
