"""What a scorer asks of an estimator with many classes or labels."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from cutline.columns import PROBABILITIES
from cutline.errors import ArgumentError
from cutline.expressions import Column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, lack_for, usual_curve_metrics
from cutline.inputs.opening import bind
from cutline.inputs.predictions import Predictions, from_arrays
from cutline.metrics.record import Array, Metric


@cache
def _predictions(*, multilabel: bool, hard: bool, options: tuple[tuple[str, Any], ...]) -> BoundPredictions:
    """One that only serves to resolve metrics."""
    truth = np.eye(2, dtype=bool) if multilabel else [0, 1]
    answers = {"predicted": truth} if hard else {"score": np.eye(2)}
    return bind(from_arrays(truth, **answers, classes=[0, 1], **dict(options)), {}).by_class(False)


def class_metric(asked: Column, options: Mapping[str, Any], *, multilabel: bool) -> Metric:
    predictions = _predictions(multilabel=multilabel, hard=False, options=tuple(options.items()))
    catalog = all_metrics(predictions, predictions.default_policy, usual_curve_metrics())
    if isinstance(asked, str) and not catalog.find(asked) and catalog.find(f"macro_{asked}"):
        raise ArgumentError(
            f"With many classes, a scorer takes macro_{asked}, weighted_{asked} or micro_{asked}."
        )
    return catalog.one(asked, "The scorer")


def class_rows(
    estimator: Any, X: Any, truth: Array, metric: Metric, *, is_cut: bool, **options: Any
) -> Predictions:
    """The estimator's own `predict`, unless the metric or a threshold needs scores."""
    multilabel = truth.ndim == 2
    parts = [part for statistic in metric.over_classes for part in statistic.parts]
    methods = ["predict"]
    if any(PROBABILITIES in part.reads() for part in parts):
        methods = ["predict_proba"]
    elif is_cut or lack_for(_predictions(multilabel=multilabel, hard=True, options=()), metric):
        methods = ["predict_proba", "decision_function"]
    method, answers = answers_of(estimator, X, methods)
    if method == "predict_proba" and isinstance(answers, list):  # Two columns for each label.
        known = estimator.classes_
        answers = np.transpose(
            [
                own[:, list(c).index(1)] if 1 in c else 0 * own[:, 0]
                for own, c in zip(answers, known, strict=True)
            ]
        )
    answers = np.asarray(answers)
    if method == "decision_function" and answers.ndim == 1:
        answers = np.column_stack([-answers, answers])
    classes = range(truth.shape[1]) if multilabel else list(estimator.classes_)
    role = "predicted" if method == "predict" else "score"
    return from_arrays(truth, **{role: answers}, classes=list(classes), **options)


def answers_of(estimator: Any, X: Any, methods: list[str] | tuple[str, ...]) -> tuple[str, Any]:
    """From the first of these methods that the estimator has."""
    if (method := next((name for name in methods if hasattr(estimator, name)), None)) is None:
        raise ArgumentError(
            f"This scorer needs {' or '.join(methods)}, which {type(estimator).__name__} lacks."
        )
    return method, getattr(estimator, method)(X)
