"""Metrics of a many-class model as a whole. Each is made from two-class metrics of its classes."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import CASE_COST, CELLS, DISTANCE, working
from cutline.metrics import curve, samples
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import Array, ClassRows, ClassStatistic, Metric, ratio
from cutline.metrics.threshold import FN, FP, THRESHOLD_METRICS, TP, or_worst
from cutline.spelling import spell
from cutline.wording import joined

AVERAGES = {
    "macro": "Mean over the classes of {}.",
    "weighted": "Mean over the classes of {}, weighted by their sizes.",
    "micro": "{}, with all classes pooled.",
}
_AVERAGED_IN_ALL = ("precision", "recall", "f1", "roc_auc", "average_precision")
_SINGLE_LABEL_DEFAULTS = "rows accuracy balanced_accuracy mcc kappa macro_f1 log_loss brier macro_roc_auc"
_MULTILABEL_DEFAULTS = (
    "rows subset_accuracy hamming_loss micro_f1 macro_f1 macro_roc_auc macro_average_precision"
)
_KAPPA_POWERS = {"linear_kappa": 1, "quadratic_kappa": 2}

_AT_THRESHOLD = THRESHOLD_METRICS.entries
_OVER_THRESHOLDS = curve.curve_catalog({}).entries
_CELL_COUNTS = tuple(Metric(cell, pl.col(cell)) for cell in CELLS)
_ACTUAL_SIZE = Metric(working("size"), TP + FN)
_PREDICTED_SIZE = Metric(working("answers"), TP + FP)


def class_catalog(
    two_class: Catalog, *, multilabel: bool, ignored: tuple[int, ...] = (), has_costs: bool = False
) -> Catalog:
    """The metrics of a whole model, with the averages of these two-class metrics.

    Means leave out the classes in the `ignored` places. `has_costs` says that there is a cost matrix.
    """

    def average(name: str) -> Metric | None:
        metric = _average(two_class, name)
        return metric and _ignoring(metric, ignored)

    hints = two_class.hints | _hints(two_class, multilabel=multilabel)

    metrics = [of_cases(_OVER_THRESHOLDS["rows"])]
    metrics += _multilabel_metrics() if multilabel else _single_label_metrics()
    metrics = [_ignoring(metric, ignored) for metric in metrics]
    if has_costs:
        metrics.append(_cost())
    for name in _AVERAGED_IN_ALL:
        for kind in AVERAGES:
            if averaged := average(f"{kind}_{name}"):
                metrics.append(averaged)

    defaults = _MULTILABEL_DEFAULTS if multilabel else _SINGLE_LABEL_DEFAULTS
    return Catalog(
        columns=(),
        defaults=(*defaults.split(), *(["cost"] if has_costs else [])),
        entries={metric.name: metric for metric in metrics},
        families=[average, _mean_over_cases] if multilabel else [average, _top_k_accuracy, _ordinal_kappa],
        hints=hints,
        family_names=("samples_f1",) if multilabel else ("top3_accuracy", *_KAPPA_POWERS),
        functions=tuple(f"{kind}_{name}" for name in two_class.functions for kind in AVERAGES),
        elsewhere=" macro_, weighted_ and micro_ can stand before any two-class metric.",
    )


def _hints(two_class: Catalog, *, multilabel: bool) -> dict[str, str]:
    """The error for each name that is a metric, but not one of such a model as a whole."""
    hints = {}
    if multilabel:
        for metric in _single_label_metrics():
            hints[metric.name] = f"{metric.name} is a metric for one true class."
    else:
        for metric in _multilabel_metrics():
            hints[metric.name] = f"{metric.name} is a metric for multilabel predictions."

    for name, hint in two_class.hints.items():
        for kind in AVERAGES:
            hints[f"{kind}_{name}"] = hint

    two_class_names = [name for metric in two_class for name in (metric.name, *metric.aliases)]
    for name in (*CELLS, *two_class_names):
        advice = f"Give {spell('--per-class')}"
        averages = [f"{kind}_{name}" for kind in AVERAGES if _average(two_class, f"{kind}_{name}")]
        if averages:
            advice += f", or take {joined(averages, 'or')}"
        hints[name] = f"Each class has its own {name}. {advice}."

    if not multilabel:
        own_cost = hints.get("cost", "")
        hints["cost"] = f"The cost of a whole model needs {spell('--cost-matrix')}. {own_cost}".strip()
        for name in _AT_THRESHOLD:
            hints[f"samples_{name}"] = f"samples_{name} is a metric for multilabel predictions."
    for name in _KAPPA_POWERS:
        hints[name] = f"{name} is a metric for one true class."
    hints["weighted_kappa"] = (
        "weighted_kappa does not say how errors are weighted. For ordered classes, name linear_kappa or "
        "quadratic_kappa. For classes with no order, name kappa."
    )
    return hints


def _single_label_metrics() -> list[Metric]:
    """For models in which each case has one true class."""
    over_cases = partial(_whole_model_metric, rows="cases", top=1)
    over_classes = partial(_whole_model_metric, rows="classes", top=1)
    # Against a rest in which all classes weigh the same, a class's AUC is the mean of those of its pairs.
    hand_till = _whole_model_metric(
        "hand_till_auc",
        _OVER_THRESHOLDS["roc_auc"],
        "Mean ROC AUC over all pairs of classes (Hand and Till).",
        rows="balanced",
        combine=_mean,
        is_average=True,
    )
    return [
        over_cases("accuracy", _AT_THRESHOLD["accuracy"], "Share of the cases whose top class is right."),
        over_cases("error_rate", _AT_THRESHOLD["error_rate"], "Share of the cases whose top class is wrong."),
        over_classes(
            "balanced_accuracy",
            _AT_THRESHOLD["recall"],
            "Mean over the classes of their recall at the top class.",
            combine=_mean,
            is_average=True,
        ),
        over_classes(
            "mcc",
            _AT_THRESHOLD["mcc"],
            "Correlation of the true and the top class.",
            combine=_mcc,
            parts=_CELL_COUNTS,
        ),
        over_classes(
            "kappa",
            _AT_THRESHOLD["kappa"],
            "Cohen's agreement beyond chance.",
            combine=_kappa,
            parts=_CELL_COUNTS,
        ),
        over_classes(
            "majority_accuracy",
            replace(_AT_THRESHOLD["majority_accuracy"], range=(0, 1)),
            "Accuracy of always answering the largest class.",
            combine=_largest_share,
            parts=(_ACTUAL_SIZE,),
        ),
        _loss(curve.log_loss, math.inf, "Mean of −ln of the probability given to the true class."),
        _loss(curve.brier, 2, "Mean over the cases of the squared gaps, summed over the classes."),
        replace(hand_till, title="Hand-Till AUC"),
    ]


def _multilabel_metrics() -> list[Metric]:
    """For models in which a case can have any number of labels."""
    subset_accuracy = _whole_model_metric(
        "subset_accuracy",
        _AT_THRESHOLD["accuracy"],
        "Share of the cases in which every label is right.",
        rows="cases",
        top=1,
        needs_threshold=True,
    )
    hamming_loss = _whole_model_metric(
        "hamming_loss",
        _AT_THRESHOLD["error_rate"],
        "Share of all the cases' labels that are wrong.",
        rows="pooled",
        needs_threshold=True,
    )
    return [
        replace(subset_accuracy, aliases=("accuracy",)),
        hamming_loss,
        _loss(curve.log_loss, math.inf, "Mean over the cases of the log loss, summed over the labels."),
        _loss(curve.brier, math.inf, "Mean over the cases of the squared gaps, summed over the labels."),
    ]


def _whole_model_metric(
    name: str,
    like: Metric,
    description: str,
    *,
    rows: ClassRows,
    combine: Callable[..., Array] | None = None,
    parts: tuple[Metric, ...] = (),
    top: int | None = None,
    needs_threshold: bool = False,
    is_average: bool = False,
) -> Metric:
    """A metric with the direction and range of `like`, which is its one part unless others are given.

    The keywords are the fields of `ClassStatistic`.
    """
    statistic = ClassStatistic(
        column=working(f"{name} over classes"),
        rows=rows,
        parts=parts or (like,),
        of=combine or _single_value,
        top=top,
        needs_threshold=needs_threshold,
        is_average=is_average,
        slopes=_SLOPES.get(combine),
    )
    value = pl.col(statistic.column)
    # Wilson's interval suits only a share of the cases. The rows of one case's classes are not independent.
    is_share_of_cases = rows == "cases" and like.interval == "wilson"
    keeps_method = like.interval is None or is_share_of_cases or like.is_resampled
    return Metric(
        name,
        value.clip(*like.range) if like.interval else value.round().cast(pl.Int64),
        best=like.best,
        range=like.range,
        description=description,
        canonical=name,
        interval=like.interval if keeps_method else "slopes",
        has_corners=like.has_corners,
        can_excuse=like.can_excuse,
        statistics=(statistic,),
    )


def of_cases(metric: Metric) -> Metric:
    """A two-class metric that describes the sample, such as `rows`, taken on the cases."""
    if metric.over_classes:
        return metric
    return _whole_model_metric(metric.name, metric, metric.description, rows="cases")


def _loss(formula: Callable[[curve.Group], pl.Expr], largest: float, description: str) -> Metric:
    """A mean loss, where each case's loss is its sum over the classes."""
    name = formula.__name__
    group = curve.Group(())
    expr = formula(group)
    part = Metric(name, expr, best="low", range=(0, largest), statistics=group.distinct_statistics)
    return _whole_model_metric(name, part, description, rows="cases")


def _cost() -> Metric:
    group = curve.Group(())
    total = group.total(CASE_COST)
    part = Metric("cost", total, best="low", statistics=group.distinct_statistics)
    metric = _whole_model_metric("cost", part, "Total cost of the predicted classes.", rows="cases")
    return replace(metric, is_cost=True)


def _mean_over_cases(name: str) -> Metric | None:
    """The family of `samples_f1`. Its second part is the share of the cases that have no value."""
    kind, _, part_name = name.partition("_")
    of_case = samples.of_one_case(part_name) if kind == "samples" else None
    if of_case is None:
        return None
    group = curve.Group(())
    undefined = group.total(samples.UNDEFINED + part_name)
    defined = group.total("weight") - undefined
    mean = pl.when(defined > 1e-12 * undefined).then(group.total(samples.VALUE + part_name) / defined)
    share = ratio(undefined, group.total("weight"))
    statistics = group.distinct_statistics
    parts = (
        Metric(working(name), mean, of_case.best, of_case.range, statistics=statistics),
        Metric(working(f"{name} undefined"), share, range=(0, 1), statistics=statistics),
    )
    words = of_case.title or part_name.replace("_", " ")
    description = f"Mean over the cases of the {words} of each one's labels."
    metric = _whole_model_metric(name, parts[0], description, rows="cases", parts=parts, needs_threshold=True)
    return replace(metric, canonical=f"samples_{of_case.canonical}", title=f"samples {words}")


def _ignoring(metric: Metric, ignored: tuple[int, ...]) -> Metric:
    """A mean over the classes, in which those in these places count as undefined."""
    (statistic,) = metric.over_classes
    if not ignored or not statistic.is_average:
        return metric

    def blanked(values: Array) -> Array:
        return np.where(np.isin(np.arange(values.shape[-1]), ignored), np.nan, values)

    statistic = replace(
        statistic,
        of=lambda values, *sizes: _mean(blanked(values), *sizes),
        slopes=lambda values, *sizes: _mean_slopes(blanked(values), *sizes),
    )
    return replace(metric, statistics=(statistic,))


def _top_k_accuracy(name: str) -> Metric | None:
    """The family of `top3_accuracy`."""
    match = re.fullmatch(r"top_?([1-9]\d{0,5})_accuracy", name)
    if match is None:
        return None
    top = int(match[1])
    description = f"Share of the cases whose true class is among the top {top}."
    return _whole_model_metric(name, _AT_THRESHOLD["accuracy"], description, rows="cases", top=top)


def _ordinal_kappa(name: str) -> Metric | None:
    """Cohen's kappa in which an error counts as the distance between the two classes, or as its square."""
    if name not in _KAPPA_POWERS:
        return None
    power = _KAPPA_POWERS[name]
    summand = f"{DISTANCE}^{power}"
    group = curve.Group(())
    mean = ratio(group.total(summand), group.total("weight"))
    mean_distance = Metric(working(f"mean {summand}"), mean, statistics=group.distinct_statistics)
    observed = ClassStatistic(working(f"{name} seen"), "cases", (mean_distance,), _single_value)
    expected = ClassStatistic(
        working(f"{name} expected"),
        "classes",
        (_ACTUAL_SIZE, _PREDICTED_SIZE),
        partial(_distance_by_chance, power),
        top=1,
    )
    grows = "in step with" if power == 1 else "as the square of"
    return Metric(
        name,
        (1 - pl.col(observed.column) / pl.col(expected.column)).clip(-1, 1),
        best="high",
        range=(-1, 1),
        description=(
            f"Cohen's agreement beyond chance, where an error grows {grows} the distance between the classes."
        ),
        canonical=name,
        needs_order=True,
        statistics=(observed, expected),
    )


def _average(two_class: Catalog, name: str) -> Metric | None:
    """The family of `macro_f1`, `weighted_f1` and `micro_f1`, for any two-class metric."""
    kind, _, part_name = name.partition("_")
    # Everywhere else, "weighted kappa" means a kappa with weights for the errors.
    if kind not in AVERAGES or name == "weighted_kappa":
        return None
    part = two_class.find(part_name)
    if part is None or part.interval is None:
        return None

    words = part.title or part_name.replace("_", " ")
    description = AVERAGES[kind].format(words)
    description = description[0].upper() + description[1:]
    needs_threshold = part.needs_threshold
    if kind == "micro":
        metric = _whole_model_metric(name, part, description, rows="pooled", needs_threshold=needs_threshold)
    else:
        parts = [or_worst(part)]
        if kind == "weighted":
            parts.append(_ACTUAL_SIZE if needs_threshold else _OVER_THRESHOLDS["positives"])
        metric = _whole_model_metric(
            name,
            part,
            description,
            rows="classes",
            combine=_mean,
            parts=tuple(parts),
            needs_threshold=needs_threshold,
            is_average=True,
        )
    return replace(metric, canonical=f"{kind}_{part.canonical}", title=f"{kind} {words}")


# The ways to combine a statistic's parts. In every array, the last axis runs over the classes.


def _single_value(values: Array, *others: Array) -> Array:
    """For rows that are not split by class. Any other parts only describe the first."""
    return values[..., 0]


def _mean(values: Array, sizes: Array | float = 1) -> Array:
    """The mean over the classes in which the value is defined."""
    weights = np.where(np.isnan(values), 0, sizes)
    return _quotient((np.nan_to_num(values) * weights).sum(axis=-1), weights.sum(axis=-1))


def _mean_slopes(values: Array, sizes: Array | None = None) -> list[Array]:
    weights = np.where(np.isnan(values), 0, 1 if sizes is None else sizes)
    total = weights.sum(axis=-1, keepdims=True)
    if sizes is None:
        return [weights / total]
    return [weights / total, (values - _mean(values, sizes)[..., np.newaxis]) / total]


def _mcc(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    covariance = (tp * tn - fp * fn).sum(axis=-1)
    predicted_variance = ((tp + fp) * (fn + tn)).sum(axis=-1)
    actual_variance = ((tp + fn) * (fp + tn)).sum(axis=-1)
    return _quotient(covariance, np.sqrt(predicted_variance) * np.sqrt(actual_variance))


def _mcc_slopes(tp: Array, fp: Array, fn: Array, tn: Array) -> list[Array]:
    predicted = ((tp + fp) * (fn + tn)).sum(axis=-1, keepdims=True)
    actual = ((tp + fn) * (fp + tn)).sum(axis=-1, keepdims=True)
    half = _mcc(tp, fp, fn, tn)[..., np.newaxis] / 2
    of_covariance = np.array([tn, -fn, -fp, tp]) / (np.sqrt(predicted) * np.sqrt(actual))
    of_predicted = np.array([fn + tn, fn + tn, tp + fp, tp + fp]) / predicted
    of_actual = np.array([fp + tn, tp + fn, fp + tn, tp + fn]) / actual
    return list(of_covariance - half * (of_predicted + of_actual))


def _kappa(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return _quotient((tp * tn - fp * fn).sum(axis=-1), ((tp + fp) * (fp + tn)).sum(axis=-1))


def _kappa_slopes(tp: Array, fp: Array, fn: Array, tn: Array) -> list[Array]:
    by_chance = ((tp + fp) * (fp + tn)).sum(axis=-1, keepdims=True)
    of_chance = np.array([fp + tn, tp + 2 * fp + tn, np.zeros_like(fn), tp + fp])
    return list(
        (np.array([tn, -fn, -fp, tp]) - _kappa(tp, fp, fn, tn)[..., np.newaxis] * of_chance) / by_chance
    )


def _largest_share(sizes: Array) -> Array:
    return _quotient(sizes.max(axis=-1), sizes.sum(axis=-1))


def _distance_by_chance(power: int, actual_sizes: Array, predicted_sizes: Array) -> Array:
    """The mean distance, to this power, between a true and a predicted class that are independent."""
    actual = _quotient(actual_sizes, actual_sizes.sum(axis=-1, keepdims=True))
    predicted = _quotient(predicted_sizes, predicted_sizes.sum(axis=-1, keepdims=True))
    if power == 1:
        # The step from a class to the next adds 1 to the distance if just one of the two lies before it.
        actual_before = np.cumsum(actual, axis=-1)[..., :-1]
        predicted_before = np.cumsum(predicted, axis=-1)[..., :-1]
        crossings = actual_before * (1 - predicted_before) + predicted_before * (1 - actual_before)
        distance = crossings.sum(axis=-1)
    else:
        place = np.arange(actual.shape[-1], dtype=np.float64)
        distance = actual @ place**2 + predicted @ place**2 - 2 * (actual @ place) * (predicted @ place)
    # With a single class the distance is 0 and kappa is undefined, but rounding can leave a tiny number.
    is_one_class = (actual * predicted).max(axis=-1) > 1 - 1e-12
    return np.where(is_one_class, np.nan, distance)


def _quotient(numerator: Array, denominator: Array) -> Array:
    """NaN where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


# Those of the default metrics are written out, since a model may have thousands of classes.
_SLOPES: dict[object, Callable[..., list[Array]]] = {
    _mean: _mean_slopes,
    _mcc: _mcc_slopes,
    _kappa: _kappa_slopes,
}
