"""Metrics of a model of many classes as a whole. Each is made from two-class metrics of its classes."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from cutline.columns import CELLS, DISTANCE, working
from cutline.metrics import curve
from cutline.metrics.averages import or_worst
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Array, ClassStatistic, Metric, ratio
from cutline.metrics.threshold import FN, FP, THRESHOLD_METRICS, TP
from cutline.wording import joined

AVERAGES = {
    "macro": "Mean over the classes of {}.",
    "weighted": "Mean over the classes of {}, weighted by their sizes.",
    "micro": "{}, with all classes pooled.",
}
_LISTED = ("precision", "recall", "f1", "roc_auc", "average_precision")  # Their averages are in `all`.
_DEFAULTS = {  # By whether the labels are multilabel.
    False: "rows accuracy balanced_accuracy mcc kappa macro_f1 log_loss brier macro_roc_auc",
    True: "rows subset_accuracy hamming_loss micro_f1 macro_f1 macro_roc_auc macro_average_precision",
}
_COUNTS = tuple(Metric(cell, pl.col(cell)) for cell in CELLS)
_SIZE = Metric(working("size"), TP + FN)
_ANSWERS = Metric(working("answers"), TP + FP)
_POWERS = {"linear_kappa": 1, "quadratic_kappa": 2}
_WEIGHTED_KAPPA = (
    "weighted_kappa does not say how errors are weighted. For ordered classes, name linear_kappa or "
    "quadratic_kappa. For classes with no order, name kappa."
)
_AT_THRESHOLD, _OVERALL = THRESHOLD_METRICS.entries, curve.curve_catalog({}).entries


def _only(values: Array) -> Array:
    return values[..., 0]


def _quotient(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _mean(values: Array, sizes: Array | float = 1) -> Array:
    """Of the classes in which the value is defined."""
    weights = np.where(np.isnan(values), 0, sizes)
    return _quotient((np.nan_to_num(values) * weights).sum(axis=-1), weights.sum(axis=-1))


def _mcc(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    predicted, actual = ((tp + fp) * (fn + tn)).sum(axis=-1), ((tp + fn) * (fp + tn)).sum(axis=-1)
    return _quotient((tp * tn - fp * fn).sum(axis=-1), np.sqrt(predicted) * np.sqrt(actual))


def _kappa(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return _quotient((tp * tn - fp * fn).sum(axis=-1), ((tp + fp) * (fp + tn)).sum(axis=-1))


def _largest_share(sizes: Array) -> Array:
    return _quotient(sizes.max(axis=-1), sizes.sum(axis=-1))


def _made(
    name: str,
    like: Metric,
    description: str,
    rows: Any,
    of: Callable[..., Array] = _only,
    parts: tuple[Metric, ...] = (),
    **how: Any,
) -> Metric:
    """A metric with the direction and range of `like`, which is its one part unless others are given."""
    statistic = ClassStatistic(working(f"{name} over classes"), rows, parts or (like,), of, **how)
    value = pl.col(statistic.column)
    # Only a share of the cases keeps its own method. The rows of a case's classes are not independent.
    is_own = like.interval is None or (rows == "cases" and like.interval == "wilson")
    return Metric(
        name,
        value.clip(*like.range) if like.interval else value.cast(pl.Int64),
        like.best,
        like.range,
        description,
        canonical=name,
        interval=like.interval if is_own or like.is_raised_by_noise else "draws",
        can_excuse=like.can_excuse,
        statistics=(statistic,),
    )


def of_cases(metric: Metric) -> Metric:
    """A two-class metric that describes the sample, such as `rows`, taken on the cases."""
    return metric if metric.over_classes else _made(metric.name, metric, metric.description, "cases")


def _summed(formula: Callable[[curve.Group], pl.Expr], most: float, description: str) -> Metric:
    """A loss, for which each case brings its own sum over the classes."""
    group = curve.Group(())
    expr, name = formula(group), formula.__name__
    part = Metric(name, expr, "low", (0, most), statistics=tuple(dict.fromkeys(group.statistics)))
    return _made(name, part, description, "cases")


def _distance_by_chance(power: int, actual: Array, predicted: Array) -> Array:
    """The mean distance between two classes, were the true and the top one drawn apart from each other."""
    actual, predicted = (_quotient(sizes, sizes.sum(axis=-1, keepdims=True)) for sizes in (actual, predicted))
    if power == 1:  # The step after a class lies between the two if just one of them comes up to it.
        first, second = (np.cumsum(shares, axis=-1)[..., :-1] for shares in (actual, predicted))
        distance = (first * (1 - second) + second * (1 - first)).sum(axis=-1)
    else:
        place = np.arange(actual.shape[-1], dtype=np.float64)
        distance = actual @ place**2 + predicted @ place**2 - 2 * (actual @ place) * (predicted @ place)
    is_one_class = (actual * predicted).max(axis=-1) > 1 - 1e-12  # Rounding leaves dust where 0 belongs.
    return np.where(is_one_class, np.nan, distance)


def _ordinal_kappa(name: str, power: int) -> Metric:
    """Cohen's kappa in which an error counts as the distance between the two classes, to this power."""
    group, summand = curve.Group(()), f"{DISTANCE}^{power}"
    mean = ratio(group.total(summand), group.total("weight"))
    part = Metric(working(f"mean {summand}"), mean, statistics=tuple(group.statistics))
    seen = ClassStatistic(working(f"{name} seen"), "cases", (part,), _only)
    by_chance = partial(_distance_by_chance, power)
    expected = ClassStatistic(working(f"{name} expected"), "classes", (_SIZE, _ANSWERS), by_chance, top=1)
    grows = "in step with" if power == 1 else "as the square of"
    return Metric(
        name,
        (1 - pl.col(seen.column) / pl.col(expected.column)).clip(-1, 1),
        "high",
        (-1, 1),
        f"Cohen's agreement beyond chance, where an error grows {grows} the distance between the classes.",
        canonical=name,
        needs_order=True,
        statistics=(seen, expected),
    )


def _ordinal(name: str) -> Metric | None:
    return _ordinal_kappa(name, _POWERS[name]) if name in _POWERS else None


def _top(name: str) -> Metric | None:
    if (found := re.fullmatch(r"top_?([1-9]\d{0,5})_accuracy", name)) is None:
        return None
    text = f"Share of the cases whose true class is among the top {found[1]}."
    return _made(name, _AT_THRESHOLD["accuracy"], text, "cases", top=int(found[1]))


def _average(two_class: Catalog, name: str) -> Metric | None:
    kind, _, rest = name.partition("_")
    if name == "weighted_kappa":  # Everywhere else that means a kappa with weights for the errors.
        return None
    if kind not in AVERAGES or (part := two_class.find(rest)) is None or part.interval is None:
        return None
    words, flagging = part.title or rest.replace("_", " "), part.needs_threshold
    text = AVERAGES[kind].format(words)
    make = partial(_made, name, part, text[0].upper() + text[1:], needs_threshold=flagging)
    sizes = [_SIZE if flagging else _OVERALL["positives"]] * (kind == "weighted")
    if kind == "micro":
        metric = make("pooled")
    else:
        metric = make("classes", _mean, (or_worst(part), *sizes), is_average=True)
    return replace(metric, canonical=f"{kind}_{part.canonical}", title=f"{kind} {words}")


def _for_one_label() -> list[Metric]:
    own, right = _AT_THRESHOLD, "Share of the cases whose top class is {}."
    at_top = partial(_made, rows="classes", top=1)
    majority = replace(own["majority_accuracy"], range=(0, 1))
    recalls = "Mean over the classes of their recall at the top class."
    largest = "Accuracy of always answering the largest class."
    # Against a rest in which all classes weigh the same, a class's AUC is the mean of those of its pairs.
    pairs = "Mean ROC AUC over all pairs of classes (Hand and Till)."
    hand_till = _made("hand_till_auc", _OVERALL["roc_auc"], pairs, "balanced", _mean, is_average=True)
    return [
        _made("accuracy", own["accuracy"], right.format("right"), "cases", top=1),
        _made("error_rate", own["error_rate"], right.format("wrong"), "cases", top=1),
        at_top("balanced_accuracy", own["recall"], recalls, of=_mean, is_average=True),
        at_top("mcc", own["mcc"], "Correlation of the true and the top class.", of=_mcc, parts=_COUNTS),
        at_top("kappa", own["kappa"], "Cohen's agreement beyond chance.", of=_kappa, parts=_COUNTS),
        at_top("majority_accuracy", majority, largest, of=_largest_share, parts=(_SIZE,)),
        _summed(curve.log_loss, math.inf, "Mean of −ln of the probability given to the true class."),
        _summed(curve.brier, 2, "Mean over the cases of the squared gaps, summed over the classes."),
        replace(hand_till, title="Hand-Till AUC"),
    ]


def _for_many_labels() -> list[Metric]:
    own, exact = _AT_THRESHOLD, "Share of the cases in which every label is right."
    subset = _made("subset_accuracy", own["accuracy"], exact, "cases", top=1, needs_threshold=True)
    wrong = "Share of all the cases' labels that are wrong."
    return [
        replace(subset, aliases=("accuracy",)),
        _made("hamming_loss", own["error_rate"], wrong, "pooled", needs_threshold=True),
        _summed(curve.log_loss, math.inf, "Mean over the cases of the log loss, summed over the labels."),
        _summed(curve.brier, math.inf, "Mean over the cases of the squared gaps, summed over the labels."),
    ]


def class_catalog(two_class: Catalog, *, multilabel: bool) -> Catalog:
    """The metrics of a whole model, with the averages of these two-class metrics."""
    average = partial(_average, two_class)
    averages = filter(None, (average(f"{kind}_{name}") for name in _LISTED for kind in AVERAGES))
    own, other = (_for_many_labels(), _for_one_label())[:: 1 if multilabel else -1]
    kind = "one true class" if multilabel else "multilabel predictions"
    hints = {metric.name: f"{metric.name} is a metric for {kind}." for metric in other}
    hints |= {f"{kind}_{name}": hint for name, hint in two_class.hints.items() for kind in AVERAGES}
    for name in (*CELLS, *(name for metric in two_class for name in (metric.name, *metric.aliases))):
        taken = [f"{kind}_{name}" for kind in AVERAGES if average(f"{kind}_{name}")]
        averaged = f", or take {joined(taken, 'or')}" if taken else ""
        hints[name] = f"Each class has its own {name}. Give --per-class{averaged}."
    hints |= {name: f"{name} is a metric for one true class." for name in _POWERS}
    hints["weighted_kappa"] = _WEIGHTED_KAPPA
    return Catalog(
        columns=(),
        defaults=tuple(_DEFAULTS[multilabel].split()),
        entries={metric.name: metric for metric in (of_cases(_OVERALL["rows"]), *own, *averages)},
        families=[average] if multilabel else [average, _top, _ordinal],
        hints=two_class.hints | hints,
        listed=() if multilabel else ("top3_accuracy", *_POWERS),
        functions=tuple(f"{kind}_{name}" for name in two_class.functions for kind in AVERAGES),
        elsewhere=" macro_, weighted_ and micro_ can stand before any two-class metric.",
    )
