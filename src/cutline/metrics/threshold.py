"""Metrics at a threshold. Each is one entry: a formula over tp, fp, fn and tn, with what is known of it."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec

import polars as pl

from cutline.columns import CELLS, LOADS, PROBABILITIES, ROW_COST
from cutline.errors import ArgumentError
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, ratio

_P = ParamSpec("_P")

THRESHOLD_METRICS = Catalog(
    columns=("threshold", *CELLS),
    defaults=("accuracy", "precision", "recall", "f1"),
    elsewhere=" Measures over all thresholds, such as roc_auc, are in summary.",
    hints={
        "cost": "cost needs the price of an outcome: give --cost-fp, --cost-fn, --cost-tp or --cost-tn.",
        **{
            name: f"{name} needs a review zone: give choose --review, or a saved pair as --threshold."
            for name in ("reviewed", "review_rate", "reviewed_positives", "overall_recall")
        },
    },
)

COIN_TOSS_ACCURACY = 0.5  # Whatever the prevalence.

# In Float64, because products of integer counts overflow silently.
TP, FP, FN, TN = (pl.col(cell).cast(pl.Float64) for cell in CELLS)
ALL = TP + FP + FN + TN
WHOLE_LOAD = pl.col(LOADS[0]) + pl.col(LOADS[1]) + pl.col(LOADS[2])


def _metric(
    *, needs_probabilities: bool = False, **facts: Any
) -> Callable[[Callable[_P, pl.Expr]], Callable[_P, pl.Expr]]:
    """Enter a formula, with fields of `Metric`. `interval="wilson"` suits proportions, such as recall."""

    def register(formula: Callable[..., pl.Expr]) -> Callable[..., pl.Expr]:
        name = formula.__name__
        expr = pl.when(PROBABILITIES).then(formula()) if needs_probabilities else formula()
        known = {"range": (0, 1), "description": formula.__doc__, "canonical": name, **facts}
        THRESHOLD_METRICS.entries[name] = Metric(name, expr, **known)
        THRESHOLD_METRICS.formulas[name] = formula()
        return functools.wraps(formula)(lambda *args, **options: formula(*args, **options).alias(name))

    return register


def _probability(threshold: float | str | pl.Expr) -> pl.Expr:
    if not isinstance(threshold, pl.Expr):
        threshold = pl.col(threshold) if isinstance(threshold, str) else pl.lit(threshold, pl.Float64)
    return pl.when(threshold.is_between(0, 1)).then(threshold)


@_metric(best="high", interval="wilson", mcnemar=True, symmetric=True)
def accuracy() -> pl.Expr:
    """Share of all rows that are classified correctly: (tp + tn) / n."""
    return ratio(TP + TN, ALL)


@_metric(best="high", interval="wilson", aliases=("ppv",))
def precision() -> pl.Expr:
    """Share of the flagged rows that are positive: tp / (tp + fp)."""
    return ratio(TP, TP + FP)


@_metric(best="high", interval="wilson", aliases=("sensitivity", "tpr"))
def recall() -> pl.Expr:
    """Share of the actual positives that are flagged: tp / (tp + fn)."""
    return ratio(TP, TP + FN)


def fbeta(beta: float) -> pl.Expr:
    """F score with recall beta times as important as precision: (1 + β²) tp / ((1 + β²) tp + fp + β² fn)."""
    if not 0 < beta < math.inf:
        raise ArgumentError(f"The beta of an F score must be above 0, not {beta:g}.")
    found = (1 + beta**2) * TP
    return ratio(found, found + FP + beta**2 * FN).alias(f"f{beta:g}")


@_metric(best="high")
def f1() -> pl.Expr:
    """Harmonic mean of precision and recall: 2 tp / (2 tp + fp + fn)."""
    return fbeta(1)


@_metric(best="low", interval="wilson", mcnemar=True, symmetric=True)
def error_rate() -> pl.Expr:
    """Share of all rows that are classified wrongly: (fp + fn) / n."""
    return ratio(FP + FN, ALL)


@_metric(best="high", interval="wilson", aliases=("tnr",))
def specificity() -> pl.Expr:
    """Share of the actual negatives that are not flagged: tn / (tn + fp)."""
    return ratio(TN, TN + FP)


@_metric(best="high", interval="wilson")
def npv() -> pl.Expr:
    """Share of the unflagged rows that are negative: tn / (tn + fn)."""
    return ratio(TN, TN + FN)


@_metric(best="low", interval="wilson", aliases=("false_positive_rate",))
def fpr() -> pl.Expr:
    """Share of the actual negatives that raise a false alarm: fp / (fp + tn)."""
    return ratio(FP, FP + TN)


@_metric(best="low", interval="wilson", aliases=("false_negative_rate", "miss_rate"))
def fnr() -> pl.Expr:
    """Share of the actual positives that are missed: fn / (fn + tp)."""
    return ratio(FN, FN + TP)


@_metric(best="low", interval="wilson", aliases=("false_discovery_rate",))
def fdr() -> pl.Expr:
    """Share of the flagged rows that are false alarms: fp / (fp + tp)."""
    return ratio(FP, FP + TP)


@_metric(best="low", interval="wilson")
def false_omission_rate() -> pl.Expr:
    """Share of the unflagged rows that are misses: fn / (fn + tn)."""
    return ratio(FN, FN + TN)


@_metric(best="high", range=(-1, 1), symmetric=True)
def mcc() -> pl.Expr:
    """Correlation of labels and flags: (tp·tn − fp·fn) / √((tp + fp)(tp + fn)(tn + fp)(tn + fn))."""
    margins = ((TP + FP) * (TN + FN)).sqrt() * ((TP + FN) * (TN + FP)).sqrt()
    return ratio(TP * TN - FP * FN, margins).clip(-1, 1)


@_metric(best="high", range=(-1, 1), symmetric=True)
def kappa() -> pl.Expr:
    """Cohen's agreement beyond chance: 2 (tp·tn − fp·fn) / ((tp + fp)(fp + tn) + (tp + fn)(fn + tn))."""
    return ratio(2 * (TP * TN - FP * FN), (TP + FP) * (FP + TN) + (TP + FN) * (FN + TN))


@_metric(best="high", symmetric=True)
def balanced_accuracy() -> pl.Expr:
    """Accuracy as if both classes were equally common: (recall + specificity) / 2."""
    return (recall() + specificity()) / 2


@_metric(best="high", range=(-1, 1), aliases=("informedness",), symmetric=True)
def youden() -> pl.Expr:
    """How much more often positives are flagged than negatives: recall − fpr."""
    return recall() - fpr()


@_metric(best="high", range=(-1, 1), symmetric=True)
def markedness() -> pl.Expr:
    """How much more often flagged rows are positive than unflagged ones: precision − false_omission_rate."""
    return precision() - false_omission_rate()


@_metric(best="high", interval="wilson")
def jaccard() -> pl.Expr:
    """Overlap of the flagged rows and the positives: tp / (tp + fp + fn)."""
    return ratio(TP, TP + FP + FN)


@_metric(best="high", symmetric=True)
def g_mean() -> pl.Expr:
    """Geometric mean of the two classes' accuracies: √(recall · specificity)."""
    return (recall() * specificity()).sqrt()


@_metric(best="high")
def fowlkes_mallows() -> pl.Expr:
    """Geometric mean of precision and recall: √(precision · recall)."""
    return (precision() * recall()).sqrt()


@_metric(best="high", range=(0, math.inf))
def lr_plus() -> pl.Expr:
    """Factor by which a flag multiplies the odds of a positive: recall / fpr."""
    return ratio(recall(), fpr())


@_metric(best="low", range=(0, math.inf))
def lr_minus() -> pl.Expr:
    """Factor by which no flag multiplies the odds of a positive: fnr / specificity."""
    return ratio(fnr(), specificity())


@_metric(best="high", range=(0, math.inf), symmetric=True)
def odds_ratio() -> pl.Expr:
    """Odds of a flag for positives over those for negatives: tp·tn / (fp·fn)."""
    return ratio(TP * TN, FP * FN)


@_metric(interval="wilson")
def prevalence() -> pl.Expr:
    """Share of all rows that are positive: (tp + fn) / n."""
    return ratio(TP + FN, ALL)


@_metric(range=(0, math.inf), load=pl.col(LOADS[0]), can_excuse=True)
def flagged() -> pl.Expr:
    """Number of flagged rows: tp + fp."""
    # Starting from an Int64 zero widens narrow counts, and keeps whole ones whole.
    return pl.lit(0, pl.Int64) + pl.col("tp") + pl.col("fp")


@_metric(interval="wilson", aliases=("selection_rate",), load=ratio(pl.col(LOADS[0]), WHOLE_LOAD))
def flag_rate() -> pl.Expr:
    """Share of all rows that are flagged: (tp + fp) / n."""
    return ratio(TP + FP, ALL)


@_metric(best="high", range=(0, math.inf))
def lift() -> pl.Expr:
    """How many times as common positives are among the flagged rows: precision / prevalence."""
    return ratio(precision(), prevalence())


@_metric(range=(0.5, 1))
def majority_accuracy() -> pl.Expr:
    """Accuracy of always answering the larger class: max(tp + fn, tn + fp) / n."""
    return ratio(pl.max_horizontal(TP + FN, TN + FP), ALL)


@_metric(best="high", range=(-math.inf, 1), needs_probabilities=True)
def net_benefit(threshold: float | str | pl.Expr = "threshold") -> pl.Expr:
    """Positives found per row, less false alarms priced by the threshold t: (tp − fp · t / (1 − t)) / n."""
    risk = _probability(threshold)
    return ratio(TP - FP * ratio(risk, 1 - risk), ALL)


@_metric(best="high", range=(-math.inf, 1), needs_probabilities=True)
def interventions_avoided(threshold: float | str | pl.Expr = "threshold") -> pl.Expr:
    """Negatives spared per row, less misses priced by the threshold t: (tn − fn · (1 − t) / t) / n."""
    risk = _probability(threshold)
    return ratio(TN - FN * ratio(1 - risk, risk), ALL)


def cost(*, fp: float = 0, fn: float = 0, tp: float = 0, tn: float = 0) -> pl.Expr:
    """Total cost of the outcomes, with gains as negative costs: each count times its price."""
    return (tp * TP + fp * FP + fn * FN + tn * TN).alias("cost")


def _f_score(name: str) -> Metric | None:
    if not re.fullmatch(r"f\d+(\.\d+)?", name):
        return None
    description = f"Mean of precision and recall, with recall {name[1:]} times as important."
    return Metric(name, fbeta(float(name[1:])), "high", (0, 1), description, canonical=name)


THRESHOLD_METRICS.families.append(_f_score)


def answering_catalog(catalog: Catalog) -> Catalog:
    """For `--top-class`, where a flag is an answer that is given, and a positive is a right one.

    The two-class accuracy would count a wrong answer that is held back as right.
    """
    plain = catalog.entries
    right = replace(plain["prevalence"], best="high")
    formulas = {
        "coverage": (
            replace(plain["flag_rate"], best="high"),
            "Share of all cases that get an answer: (tp + fp) / n.",
        ),
        "selective_accuracy": (
            plain["precision"],
            "Share of the answers given that are right: tp / (tp + fp).",
        ),
        "accuracy": (right, "Share of all cases whose top class is right, answered or not: (tp + fn) / n."),
        "error_rate": (
            replace(right, expr=ratio(FP + TN, ALL), best="low"),
            "Share of all cases whose top class is wrong, answered or not: (fp + tn) / n.",
        ),
    }
    own = {
        name: replace(metric, name=name, canonical=name, aliases=(), description=text)
        for name, (metric, text) in formulas.items()
    }
    hints = {
        name: f"{name} is of the classes themselves, which --top-class does not keep. Leave that option out."
        for name in ("balanced_accuracy", "majority_accuracy")
    }
    others = {name: metric for name, metric in plain.items() if name not in own and name not in hints}
    usual = [name for name in catalog.defaults if name not in THRESHOLD_METRICS.defaults]
    defaults = ("coverage", "selective_accuracy", *usual)
    return replace(catalog, entries=own | others, defaults=defaults, hints=catalog.hints | hints)


def priced_catalog(prices: Mapping[str, float], *, by_row: bool) -> Catalog:
    """The metrics, of which `cost` is one, and a default one, once outcomes have prices or cost columns."""
    if not prices and not by_row:
        return THRESHOLD_METRICS
    expr = cost(**prices) + (pl.col(ROW_COST) if by_row else 0)
    entries = THRESHOLD_METRICS.entries | {
        "cost": Metric("cost", expr, "low", description=cost.__doc__ or "", canonical="cost")
    }
    return replace(THRESHOLD_METRICS, entries=entries, defaults=(*THRESHOLD_METRICS.defaults, "cost"))
