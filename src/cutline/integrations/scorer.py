"""`scorer`: a metric, or the best that a threshold can reach, for scikit-learn's model selection."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Column, Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, threshold_metrics, usual_curve_metrics
from cutline.inputs.opening import bind
from cutline.inputs.predictions import Predictions, from_arrays
from cutline.integrations.class_scorer import answers_of, class_metric, class_rows
from cutline.metrics.record import Array, Metric
from cutline.observer import Quiet, observing
from cutline.policies.grids import parse_threshold
from cutline.policies.policy import DEFAULT_POLICY
from cutline.sources.classes import Classes, canonical
from cutline.verbs.choose import choose
from cutline.verbs.choose.goal import Goal
from cutline.verbs.summary import summary

_OPTIONS = ("rule", "cost_fp", "cost_fn", "cost_tp", "cost_tn")
_Method = Literal["predict", "predict_proba", "decision_function"]


def scorer(
    metric: Column | None = None,
    *,
    threshold: float | None = None,
    maximize: Column | None = None,
    minimize: Column | None = None,
    require: Columns | None = None,
    positive: object = None,
    **options: Any,
) -> "Scorer":
    """A `scoring` for `cross_val_score`, `GridSearchCV` and their kin. Higher is always better.

    A metric that is better when low comes negated, and an undefined one is NaN.

    Args:
        metric: A name from `summary` or `matrix`, such as roc_auc, partial_auc(0.1) or f1. For an
            estimator with many classes or labels, one such as macro_f1 or top3_accuracy.
        threshold: For the positive class's probability, or else for `decision_function`. Without it, a metric
            such as f1 judges the estimator's own `predict`.
        maximize: A goal, as in `choose`. The score is its value at the best threshold, or the worst value
            that it can have if no threshold meets `require`. With `threshold`, it is the value there.
        positive: Needed for classes such as "spam" and "ham", unless the metric treats both alike.
        options: `rule`, and the prices `cost_fp`, `cost_fn`, `cost_tp` and `cost_tn`.
    """
    for name in options.keys() - set(_OPTIONS):
        raise ArgumentError(f'A scorer has no option "{name}".{suggestion(name, (*_OPTIONS, "positive"))}')
    threshold = None if threshold is None else parse_threshold(threshold, "--threshold")
    predictions = bind(Predictions({"label": [0, 1], "score": [0.0, 1.0]}, **options), {})
    if metric is None:
        if maximize is None and minimize is None and not options.keys() - {"rule"}:
            raise ArgumentError('A scorer needs a metric, such as "roc_auc", or a goal as --maximize.')
        if threshold is not None and require is not None:
            raise ArgumentError("Give --threshold or --require, not both: conditions choose the threshold.")
        goal = Goal.of(predictions, DEFAULT_POLICY, maximize, minimize, require, None)
        asked, found, sign = (minimize if maximize is None else maximize), goal.objective, goal.sign
    elif any(given is not None for given in (maximize, minimize, require)):
        raise ArgumentError("Give a metric or a goal, not both. A goal is --maximize with any --require.")
    else:
        asked, found = metric, _metric(predictions, metric, options)
        sign = _sign(found)
    if threshold is not None and not found.needs_threshold:
        raise ArgumentError(f"{found.name} is over all thresholds. Leave --threshold out.")
    stated = {"maximize": maximize, "minimize": minimize, "require": require}
    is_goal = metric is None and threshold is None
    return Scorer(
        metric=found.name if asked is None else asked,
        sign=sign,
        worst=min(sign * end for end in found.range),
        methods=_methods(found, is_at_any_cut=is_goal or threshold is not None),
        goal=stated if is_goal else None,
        threshold=threshold,
        positive=positive,
        is_symmetric=found.symmetric and threshold is None and require is None,
        options=options,
        is_over_classes=bool(found.over_classes),
    )


def _metric(predictions: BoundPredictions, asked: Column, options: Mapping[str, Any]) -> Metric:
    """One that two classes have too, such as accuracy, is resolved again when an estimator has more."""
    if isinstance(asked, str) and not all_metrics(
        predictions, predictions.default_policy, usual_curve_metrics()
    ).find(asked):
        for multilabel in (False, True):
            with suppress(ArgumentError):
                return class_metric(asked, options, multilabel=multilabel)
    return all_metrics(predictions, predictions.default_policy, usual_curve_metrics()).one(
        asked, "The scorer"
    )


def _sign(metric: Metric) -> int:
    if metric.best is None:
        raise ArgumentError(
            f'"{metric.name}" is better neither high nor low. To say which, give it as --maximize or '
            "--minimize, with any --threshold."
        )
    return 1 if metric.best == "high" else -1


def _methods(metric: Metric, *, is_at_any_cut: bool) -> tuple[_Method, ...]:
    """Where the estimator's answers come from, in the order of preference."""
    if PROBABILITIES in metric.reads():
        return ("predict_proba",)
    if is_at_any_cut:
        return "predict_proba", "decision_function"
    # For a ranking, as in scikit-learn: probabilities that round to 0 or 1 would tie.
    return ("predict",) if metric.needs_threshold else ("decision_function", "predict_proba")


@dataclass(eq=False)
class Scorer:
    """Called with a fitted estimator and test rows. It holds only what can be pickled, for `n_jobs`."""

    metric: Column
    sign: int = field(repr=False)
    worst: float = field(repr=False)  # The score where no threshold is feasible.
    methods: tuple[_Method, ...] = field(repr=False)
    goal: Mapping[str, Any] | None
    threshold: float | None
    positive: object
    is_symmetric: bool = field(repr=False)  # Whether either class may be the positive one.
    options: Mapping[str, Any] = field(repr=False)
    is_over_classes: bool = field(default=False, repr=False)  # Whether it is no two-class metric.
    weight_request: bool | str | None = field(default=True, repr=False)

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        if not hasattr(estimator, "classes_"):
            raise ArgumentError(
                f"A scorer needs a fitted classifier, and {type(estimator).__name__} is none."
            )
        truth = np.asarray(y_true)
        if self.is_over_classes or len(estimator.classes_) > 2 or truth.shape[1:] > (1,):
            return self._over_classes(
                estimator, X, truth if truth.shape[1:] > (1,) else truth.ravel(), sample_weight
            )
        if len(classes := np.asarray(estimator.classes_)) < 2:
            raise ArgumentError("A scorer needs a classifier that was fitted on two classes or more.")
        place = self._positive_place(classes)
        if not (is_known := np.isin(truth, classes)).all():
            raise ArgumentError(f'y has "{truth[~is_known][0]}", and the classes are {listing(classes)}.')
        answers = self._answers(estimator, X, classes, place)
        # A search tries poor models on purpose. Their scores are no sign of a wrong column.
        with observing(Quiet()):
            rows = from_arrays(truth == classes[place], **answers, weight=sample_weight, **self.options)
            return self._score(rows)

    def _over_classes(self, estimator: Any, X: Any, truth: Array, weight: Any) -> float:
        if self.goal is not None or self.positive is not None:
            raise ArgumentError(
                "A goal and --positive are for two classes. With many, give a metric such as macro_f1."
            )
        metric = class_metric(self.metric, self.options, multilabel=truth.ndim == 2)
        with observing(Quiet()):
            is_cut = self.threshold is not None
            return self._score(
                class_rows(estimator, X, truth, metric, is_cut=is_cut, weight=weight, **self.options)
            )

    def _score(self, rows: Predictions) -> float:
        if self.goal is None:
            result = summary(rows, metrics=[self.metric], threshold=self.threshold).collect()
            value = result.select(pl.last()).item()
        else:
            choice = choose(rows, **self.goal).collect()
            if not choice["feasible"].item():
                return float(self.worst)
            value = choice[
                threshold_metrics(bind(rows, {}), DEFAULT_POLICY).one(self.metric, "The goal").name
            ].item()
        return math.nan if value is None else float(self.sign * value)

    def _positive_place(self, classes: Array) -> int:
        found = {canonical(name) or "": str(name) for name in classes}
        if self.positive is None and self.is_symmetric:
            return 1
        named = Classes(self.positive)
        named.check(found, "y", str)
        return [canonical(name) for name in classes].index(named.positive)

    def _answers(self, estimator: Any, X: Any, classes: Array, place: int) -> dict[str, Array]:
        """As an argument of `from_arrays`."""
        method, given = answers_of(estimator, X, self.methods)
        answers = np.asarray(given)
        if method == "predict":
            return {"predicted": answers == classes[place]}
        return {"score": answers[:, place] if answers.ndim == 2 else answers if place else -answers}

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """As on scikit-learn's own scorers. Here weights are taken unless this says otherwise."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> object:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this."""
        return True
