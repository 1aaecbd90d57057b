"""Measures over all thresholds, as expressions over a group's sums and the `shapes` of its curve."""

import math
from typing import Literal

import polars as pl

from cutline.catalog import PROBABILITIES, Catalog, Metric, ratio

CATALOG = Catalog(
    columns=(),
    elsewhere=" Metrics at a threshold, such as recall and cost, are in matrix and sweep.",
    defaults=("rows", "positives", "prevalence", "roc_auc", "average_precision", "ks", "brier", "log_loss"),
)
COUNTS = ("rows", "positives")  # They describe the sample, so they have no interval.

_P, _N = pl.col("_positives").cast(pl.Float64), pl.col("_negatives").cast(pl.Float64)


def _measure(
    name: str,
    expr: pl.Expr,
    best: Literal["high", "low"] | None,
    description: str,
    *aliases: str,
    range: tuple[float, float] = (0, 1),
) -> pl.Expr:
    expr = expr if name in COUNTS else expr.clip(*range)
    CATALOG.entries[name] = Metric(name, expr, best, range, description, aliases, canonical=name)
    return expr


def _both_classes(expr: pl.Expr) -> pl.Expr:
    return pl.when(_P > 0, _N > 0).then(expr)


def _mean(name: str) -> pl.Expr:
    """Of a sum that makes sense only for probabilities."""
    return pl.when(PROBABILITIES).then(ratio(pl.col(name), _P + _N))


_measure("rows", pl.col("_rows"), None, "Number of rows, whatever their weights.", range=(0, math.inf))
_measure("positives", pl.col("_positives"), None, "Number of actual positives.", range=(0, math.inf))
_PREVALENCE = _measure("prevalence", ratio(_P, _P + _N), None, "Share of all rows that are positive.")
_AUC = _measure(
    "roc_auc",
    ratio(pl.col("_ordered_pairs"), _P * _N),
    "high",
    "Chance that a positive scores above a negative, with half credit for a tie.",
    "auc",
    "auroc",
)
_measure(
    "average_precision",
    ratio(pl.col("_precision_sum"), _P),
    "high",
    "Precision at each positive's score, averaged over the positives.",
    "ap",
)
_measure("ks", _both_classes(pl.col("_widest_gap")), "high", "Largest gap between recall and fpr.")
_BRIER = _measure("brier", _mean("_squared_error"), "low", "Mean squared gap between score and label.")
_measure(
    "log_loss",
    _mean("_log_error"),
    "low",
    "Mean of −ln of the probability given to the true class.",
    range=(0, math.inf),
)
_measure("gini", 2 * _AUC - 1, "high", "ROC AUC rescaled so that chance is 0: 2 roc_auc − 1.", range=(-1, 1))
_measure(
    "partial_auc",
    _both_classes(pl.col("_partial_area")),
    "high",
    "Area under the ROC curve up to a false positive rate, rescaled so that chance is 0.5 (McClish).",
)
_measure(
    "equal_error_rate",
    _both_classes(pl.col("_crossing")),
    "low",
    "The rate at which fpr and fnr meet, on the ROC curve's straight segments.",
    "eer",
)
_measure("ece", _mean("_bin_gaps"), "low", "Mean gap between a bin's mean score and its observed rate.")
_RECALIBRATED = _mean("_isotonic_error")
_UNCERTAINTY = pl.when(PROBABILITIES).then(_PREVALENCE * (1 - _PREVALENCE))
_measure("miscalibration", _BRIER - _RECALIBRATED, "low", "What isotonic recalibration would take off brier.")
_measure(
    "discrimination",
    _UNCERTAINTY - _RECALIBRATED,
    "high",
    "By how much the recalibrated scores beat always answering the prevalence, in Brier score.",
    range=(0, 0.25),
)
_measure(
    "uncertainty", _UNCERTAINTY, None, "Brier score of always answering the prevalence.", range=(0, 0.25)
)
