"""The four counts as aggregations, and the metrics at a threshold over them."""

import polars as pl

from cutline.agg.rows import Rows, checked_rule, expression, truth
from cutline.columns import CELLS, PROBABILITIES
from cutline.expressions import Column
from cutline.expressions.polars_tree import filled, term_of
from cutline.expressions.terms import COLUMN, Term
from cutline.policies.grids import Rule, parse_threshold


def confusion_counts(actual: Column, flagged: Column, weight: Column | None = None) -> list[pl.Expr]:
    """Aggregations named tp, fp, fn and tn, from two columns or expressions that are Boolean or 0/1.

    A group's counts are null if one of its rows has a null or another value, or a weight that is negative or
    not finite. Polars takes `NaN > 0.5` to be true, so turn NaN scores into nulls with `fill_nan(None)`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"y": [1, 1, 0], "p": [0.9, 0.4, 0.2]})
    >>> rows.select(cl.confusion_counts("y", pl.col("p") > 0.5)).row(0)
    (1, 0, 1, 1)
    """
    rows = Rows.of(expression(actual, "actual"), truth(expression(flagged, "flagged")), weight)
    return [rows.if_sound(count).alias(name) for name, count in _cells(rows, rows.score).items()]


def at_threshold(formula: pl.Expr, rows: Rows, threshold: float, rule: Rule) -> pl.Expr:
    """A formula of `metrics/threshold.py` as an aggregation."""
    cut = parse_threshold(threshold, "threshold")
    inputs = _cells(rows, rows.score > cut if checked_rule(rule) == "gt" else rows.score >= cut)
    inputs |= {"threshold": pl.lit(cut, pl.Float64), PROBABILITIES: rows.are_probabilities}
    return rows.if_sound(_substituted(term_of(formula), inputs))


def _cells(rows: Rows, flagged: pl.Expr) -> dict[str, pl.Expr]:
    positive = rows.label == 1
    cells = positive & flagged, ~positive & flagged, positive & ~flagged, ~positive & ~flagged
    return dict(zip(CELLS, map(rows.size, cells), strict=True))


def _substituted(term: Term, columns: dict[str, pl.Expr]) -> pl.Expr:
    """The term, with these expressions in place of its columns."""
    if (term := term.bare).operator == COLUMN:
        return columns[term.value]
    assert term.template is not None
    return filled(term.template, [_substituted(operand, columns) for operand in term.operands])
