"""Metrics over all thresholds as aggregations.

Each class is sorted on its own, and the positives' scores are looked up in it. Ranking all rows together
takes twice as long.
"""

from typing import Literal

import polars as pl

from cutline.agg.rows import Rows
from cutline.expressions import Column
from cutline.metrics.record import EPSILON, ratio


def roc_auc(label: Column = "label", score: Column = "score", weight: Column | None = None) -> pl.Expr:
    """Chance that a positive scores above a negative, with half credit for a tie."""
    rows = Rows.of(label, score, weight)
    pairs = 2 * _size(rows, 0) * _size(rows, 1)
    # A pair in the wrong order is in both sums, and a tied pair in one.
    wrong = _over_positives(rows, _flagged(rows, 0, "gt") + _flagged(rows, 0, "ge"))
    return rows.if_sound(ratio(pairs - wrong, pairs).clip(0, 1)).alias("roc_auc")


def gini(label: Column = "label", score: Column = "score", weight: Column | None = None) -> pl.Expr:
    """ROC AUC rescaled so that chance is 0: 2 roc_auc − 1."""
    return (2 * roc_auc(label, score, weight) - 1).alias("gini")


def average_precision(
    label: Column = "label", score: Column = "score", weight: Column | None = None
) -> pl.Expr:
    """Precision at each positive's score, averaged over the positives."""
    rows = Rows.of(label, score, weight)
    precision = 1 / (1 + _flagged(rows, 0, "ge") / _flagged(rows, 1, "ge"))
    mean = ratio(_over_positives(rows, precision), _size(rows, 1))
    return rows.if_sound(mean.clip(0, 1)).alias("average_precision")


def ks(label: Column = "label", score: Column = "score", weight: Column | None = None) -> pl.Expr:
    """Largest gap between recall and fpr."""
    rows = Rows.of(label, score, weight)
    negatives, positives = _size(rows, 0), _size(rows, 1)

    def lead(rule: Literal["gt", "ge"]) -> pl.Expr:
        return _flagged(rows, 1, rule) * negatives - _flagged(rows, 0, rule) * positives

    # Recall is furthest ahead just after it takes a step, and furthest behind just before.
    gap = pl.max_horizontal(lead("ge").max(), -lead("gt").min())
    return rows.if_sound(ratio(gap, negatives * positives).clip(0, 1)).alias("ks")


def brier(label: Column = "label", score: Column = "score", weight: Column | None = None) -> pl.Expr:
    """Mean squared gap between score and label. Null where a score lies outside [0, 1]."""
    rows = Rows.of(label, score, weight)
    return _mean(rows, (rows.score.cast(pl.Float64) - (rows.label == 1)).pow(2)).alias("brier")


def log_loss(label: Column = "label", score: Column = "score", weight: Column | None = None) -> pl.Expr:
    """Mean of −ln of the probability given to the true class. Null where a score lies outside [0, 1]."""
    rows = Rows.of(label, score, weight)
    given = (rows.score.cast(pl.Float64) - (rows.label == 0)).abs()
    return _mean(rows, -given.clip(EPSILON, 1 - EPSILON).log()).alias("log_loss")


def _mean(rows: Rows, loss: pl.Expr) -> pl.Expr:
    mean = ratio(rows.total(loss), rows.size(rows.label.is_not_null()))
    return rows.if_sound(pl.when(rows.are_probabilities).then(mean))


def _size(rows: Rows, label: int) -> pl.Expr:
    return rows.size(rows.label == label).cast(pl.Float64)


def _scores(rows: Rows, label: int) -> pl.Expr:
    """One class's scores, from the highest down."""
    return rows.score.filter(_is_in(rows, label)).sort(descending=True)


def _weights(rows: Rows, label: int) -> pl.Expr:
    """In the order of `_scores`."""
    inside = _is_in(rows, label)
    return (
        pl.when(inside).then(rows.weight).filter(inside).sort_by(rows.score.filter(inside), descending=True)
    )


def _is_in(rows: Rows, label: int) -> pl.Expr:
    return rows.label == label if rows.weight is None else (rows.label == label) & (rows.weight > 0)


def _flagged(rows: Rows, label: int, rule: Literal["gt", "ge"]) -> pl.Expr:
    """How much of one class is flagged, with each positive's score as the threshold."""
    side: Literal["left", "right"] = "left" if rule == "gt" else "right"
    count = _scores(rows, label).search_sorted(_scores(rows, 1), side, descending=True)
    if rows.weight is None:
        return count.cast(pl.Float64)
    return pl.lit(0.0, pl.Float64).append(_weights(rows, label).cum_sum()).gather(count)


def _over_positives(rows: Rows, values: pl.Expr) -> pl.Expr:
    return (values if rows.weight is None else values * _weights(rows, 1)).sum()
