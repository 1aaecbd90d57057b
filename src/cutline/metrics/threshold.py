"""Metrics at a threshold. Each is one entry: a formula over tp, fp, fn and tn, with what is known of it."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec

import polars as pl

from cutline.columns import CELLS, LOADS, PROBABILITIES, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.errors import ArgumentError
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Metric, ratio
from cutline.spelling import spell

_P = ParamSpec("_P")

THRESHOLD_METRICS = Catalog(
    columns=("threshold", *CELLS),
    defaults=("accuracy", "precision", "recall", "f1"),
    elsewhere=" Measures over all thresholds, such as roc_auc, are in summary.",
)

COIN_TOSS_ACCURACY = 0.5  # Whatever the prevalence.

# In Float64, because products of integer counts overflow silently.
TP = pl.col("tp").cast(pl.Float64)
FP = pl.col("fp").cast(pl.Float64)
FN = pl.col("fn").cast(pl.Float64)
TN = pl.col("tn").cast(pl.Float64)
ALL = TP + FP + FN + TN

# Loads count every row, with a label or not.
_FLAGGED_LOAD = pl.col(LOADS[0])
_REVIEWED_LOAD = pl.col(LOADS[1])
_WHOLE_LOAD = _FLAGGED_LOAD + _REVIEWED_LOAD + pl.col(LOADS[2])


def _metric(
    *, needs_probabilities: bool = False, **facts: Any
) -> Callable[[Callable[_P, pl.Expr]], Callable[_P, pl.Expr]]:
    """Enter a formula, with fields of `Metric`. `interval="wilson"` suits proportions, such as recall."""
    facts.setdefault("range", (0, 1))

    def register(formula: Callable[..., pl.Expr]) -> Callable[..., pl.Expr]:
        name = formula.__name__
        expr = formula()
        THRESHOLD_METRICS.formulas[name] = expr
        if needs_probabilities:
            expr = pl.when(PROBABILITIES).then(expr)
        description = formula.__doc__ or ""
        THRESHOLD_METRICS.entries[name] = Metric(name, expr, description=description, canonical=name, **facts)

        @functools.wraps(formula)
        def named_formula(*args: Any, **options: Any) -> pl.Expr:
            return formula(*args, **options).alias(name)

        return named_formula

    return register


def _probability(threshold: float | str | pl.Expr) -> pl.Expr:
    """The threshold as an expression, which is null outside [0, 1]."""
    if isinstance(threshold, str):
        threshold = pl.col(threshold)
    elif not isinstance(threshold, pl.Expr):
        threshold = pl.lit(threshold, pl.Float64)
    return pl.when(threshold.is_between(0, 1)).then(threshold)


@_metric(best="high", interval="wilson", symmetric=True)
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
    weighted_tp = (1 + beta**2) * TP
    return ratio(weighted_tp, weighted_tp + FP + beta**2 * FN).alias(f"f{beta:g}")


@_metric(best="high")
def f1() -> pl.Expr:
    """Harmonic mean of precision and recall: 2 tp / (2 tp + fp + fn)."""
    return fbeta(1)


@_metric(best="low", interval="wilson", symmetric=True)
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


@_metric(range=(0, math.inf), load=_FLAGGED_LOAD, can_excuse=True)
def flagged() -> pl.Expr:
    """Number of flagged rows: tp + fp."""
    # Starting from an Int64 zero widens narrow counts, and keeps whole ones whole.
    return pl.lit(0, pl.Int64) + pl.col("tp") + pl.col("fp")


@_metric(interval="wilson", aliases=("selection_rate",), load=ratio(_FLAGGED_LOAD, _WHOLE_LOAD))
def flag_rate() -> pl.Expr:
    """Share of all rows that are flagged: (tp + fp) / n."""
    return ratio(TP + FP, ALL)


@_metric(best="high", range=(0, math.inf))
def lift() -> pl.Expr:
    """How many times as common positives are among the flagged rows: precision / prevalence."""
    return ratio(precision(), prevalence())


@_metric(range=(0.5, 1), has_corners=True)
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


def cost(*, fp: float = 0, fn: float = 0, tp: float = 0, tn: float = 0, **others: float) -> pl.Expr:
    """Total cost of the outcomes, with gains as negative costs: each count times its price."""
    if others:
        raise ArgumentError(
            f'cost takes the prices fp, fn, tp and tn, as in cost(fn=5), and not "{next(iter(others))}". '
            "It is the verbs that take cost_fn=5."
        )
    return (tp * TP + fp * FP + fn * FN + tn * TN).alias("cost")


def _f_score(name: str) -> Metric | None:
    """The family of f2 and f0.5."""
    if not re.fullmatch(r"f\d+(\.\d+)?", name):
        return None
    description = f"Mean of precision and recall, with recall {name[1:]} times as important."
    return Metric(name, fbeta(float(name[1:])), "high", (0, 1), description, canonical=name)


THRESHOLD_METRICS.families.append(_f_score)


# The catalogs that options make of these metrics


def priced_catalog(prices: Mapping[str, float], *, by_row: bool) -> Catalog:
    """The metrics at a threshold. If outcomes have prices or cost columns, `cost` is one of the defaults."""
    price_options = (
        f"{spell('--cost-fp')}, {spell('--cost-fn')}, {spell('--cost-tp')} or {spell('--cost-tn')}"
    )
    review_options = f"choose {spell('--review')}, or a saved pair as {spell('--threshold')}"
    hints = {"cost": f"cost needs the price of an outcome: give {price_options}."}
    for name in ("reviewed", "review_rate", "reviewed_positives", "overall_recall"):
        hints[name] = f"{name} needs a review zone: give {review_options}."
    catalog = replace(THRESHOLD_METRICS, hints=hints)
    if not prices and not by_row:
        return catalog

    expr = cost(**prices) + (pl.col(ROW_COST) if by_row else 0)
    total_cost = Metric(
        "cost", expr, best="low", description=cost.__doc__ or "", canonical="cost", is_cost=True
    )
    return replace(
        catalog, entries=catalog.entries | {"cost": total_cost}, defaults=(*catalog.defaults, "cost")
    )


def review_catalog(catalog: Catalog, prices: Mapping[str, float], price: float | None) -> Catalog:
    """The metrics with a review zone, whose rows go to a person at this `price`, who is taken to be right.

    Most metrics judge the automatic decisions alone. Those added or replaced here count reviewed rows too.
    """
    positives = pl.col(REVIEWED[0]).cast(pl.Float64)
    negatives = pl.col(REVIEWED[1]).cast(pl.Float64)
    all_rows = ALL + positives + negatives
    metrics = [
        Metric(
            "reviewed",
            pl.col(REVIEWED[0]) + pl.col(REVIEWED[1]),
            range=(0, math.inf),
            description="Number of rows that go to a person.",
            load=_REVIEWED_LOAD,
            can_excuse=True,
        ),
        Metric(
            "reviewed_positives",
            pl.col(REVIEWED[0]),
            range=(0, math.inf),
            description="Number of positives among those.",
        ),
        Metric(
            "review_rate",
            ratio(positives + negatives, all_rows),
            range=(0, 1),
            description="Share of all rows that go to a person.",
            load=ratio(_REVIEWED_LOAD, _WHOLE_LOAD),
        ),
        Metric(
            "flag_rate",
            ratio(TP + FP, all_rows),
            range=(0, 1),
            description="Share of all rows that are flagged without a review.",
            load=ratio(_FLAGGED_LOAD, _WHOLE_LOAD),
        ),
        Metric(
            "prevalence",
            ratio(TP + FN + positives, all_rows),
            range=(0, 1),
            description="Share of all rows that are positive.",
        ),
        Metric(
            "overall_recall",
            ratio(TP + positives, TP + positives + FN),
            best="high",
            range=(0, 1),
            description="Share of the actual positives that are flagged, or found by a review.",
        ),
    ]
    defaults = ["reviewed", "review_rate", *catalog.defaults, "overall_recall"]

    automatic_cost = catalog.find("cost")
    if automatic_cost or price is not None:
        expr = automatic_cost.expr if automatic_cost else cost()
        expr += ((price or 0) + prices.get("tp", 0)) * positives
        expr += ((price or 0) + prices.get("tn", 0)) * negatives
        description = "Total cost of the outcomes, with each reviewed row's review and right outcome."
        metrics.append(Metric("cost", expr, best="low", description=description, is_cost=True))
        defaults.append("cost")

    entries = dict(catalog.entries)
    for metric in metrics:
        aliases = entries[metric.name].aliases if metric.name in entries else ()
        entries[metric.name] = replace(metric, canonical=metric.name, aliases=aliases)
    return replace(
        catalog,
        columns=(*catalog.columns, REVIEW_THRESHOLD),
        entries=entries,
        defaults=tuple(dict.fromkeys(defaults)),
    )


def answering_catalog(catalog: Catalog) -> Catalog:
    """The metrics for `--top-class`, where a flag is an answer that is given, and a positive is a right one.

    Accuracy is redefined, since the two-class accuracy would count a wrong answer that is withheld as right.
    """
    entries: dict[str, Metric] = {}

    def define(name: str, like: str, description: str, **changes: Any) -> None:
        entries[name] = replace(
            catalog.entries[like], name=name, canonical=name, aliases=(), description=description, **changes
        )

    define("coverage", "flag_rate", "Share of all cases that get an answer: (tp + fp) / n.", best="high")
    define("selective_accuracy", "precision", "Share of the answers given that are right: tp / (tp + fp).")
    define(
        "accuracy",
        "prevalence",
        "Share of all cases whose top class is right, answered or not: (tp + fn) / n.",
        best="high",
    )
    define(
        "error_rate",
        "prevalence",
        "Share of all cases whose top class is wrong, answered or not: (fp + tn) / n.",
        expr=ratio(FP + TN, ALL),
        best="low",
    )

    hints = {}
    for name in ("balanced_accuracy", "majority_accuracy"):
        hints[name] = (
            f"{name} is of the classes themselves, which {spell('--top-class')} does not keep. "
            "Leave that option out."
        )
    for name, metric in catalog.entries.items():
        if name not in hints:
            entries.setdefault(name, metric)
    added_defaults = [name for name in catalog.defaults if name not in THRESHOLD_METRICS.defaults]
    defaults = ("coverage", "selective_accuracy", *added_defaults)
    return replace(catalog, entries=entries, defaults=defaults, hints=catalog.hints | hints)


def or_worst(metric: Metric) -> Metric:
    """The metric for an average over classes, cases or folds.

    It takes its worst value where it is undefined only because the model always gives the same answer. If
    such a class were left out, a model could raise its macro precision by never predicting it.
    """
    worst = metric.range[0] if metric.best == "high" else metric.range[1]
    if metric.best is None or not metric.reads_counts or not math.isfinite(worst):
        return metric
    is_never_flagged = (TP + FP == 0) & (FN > 0)
    is_always_flagged = (TN + FN == 0) & (TP > 0) & (FP > 0)
    value = pl.coalesce(metric.expr, pl.when(is_never_flagged | is_always_flagged).then(float(worst)))
    return replace(metric, expr=value, interval="slopes")  # This is not a plain proportion.
