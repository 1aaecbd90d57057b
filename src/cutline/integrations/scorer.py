"""`scorer`: a metric, or the best that a threshold can reach, for scikit-learn's model selection.

A scorer is checked on made-up predictions when it is made, so that a mistake shows before any model is
fitted. Each call then asks the estimator for its answers, and puts them to `summary` or `choose`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn, Self

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES, working
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Column, Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import all_metrics, lack_for, usual_curve_metrics
from cutline.inputs.opening import bind
from cutline.inputs.predictions import Predictions, from_arrays
from cutline.integrations.estimators import (
    THRESHOLD_METHODS,
    Method,
    class_scores,
    first_method,
    positive_position,
)
from cutline.metrics.catalog import Catalog
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import AURC
from cutline.metrics.record import Array, Metric
from cutline.observer import Quiet, observing
from cutline.policies.grids import parse_threshold
from cutline.policies.policy import DEFAULT_POLICY
from cutline.sources.classes import OUTSIDE, ClassList, class_name
from cutline.spelling import flag_of, spell
from cutline.verbs.choose import choose
from cutline.verbs.choose.goal import Goal
from cutline.verbs.summary import summary

_OPTIONS = ("rule", "cost_fp", "cost_fn", "cost_tp", "cost_tn")
_CLASS_OPTIONS = ("cost_matrix", "ignore_class", "rank")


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
        options: `rule`, and the prices `cost_fp`, `cost_fn`, `cost_tp` and `cost_tn`. For many classes also
            `cost_matrix`, with any `rank`, and `ignore_class`.
    """
    if isinstance(metric, list | tuple | set):
        raise ArgumentError(
            "A scorer has one metric. For several, give scikit-learn a dict: "
            "{name: cl.scorer(name) for name in names}."
        )
    class_options = {name: options.pop(name) for name in _CLASS_OPTIONS if name in options}
    unknown = [name for name in options if name not in _OPTIONS]
    if unknown:
        hint = suggestion(unknown[0], (*_OPTIONS, *_CLASS_OPTIONS, "positive"))
        raise ArgumentError(f'A scorer has no option "{unknown[0]}".{hint}')
    if threshold is not None:
        threshold = parse_threshold(threshold, "--threshold")
    example = bind(Predictions({"label": [0, 1], "score": [0.0, 1.0]}, **options), {})

    goal_arguments = None
    if metric is not None:
        if maximize is not None or minimize is not None or require is not None:
            raise ArgumentError(
                f"Give a metric or a goal, not both. A goal is {spell('--maximize')} with any "
                f"{spell('--require')}."
            )
        resolved = _any_metric(example, metric, options, class_options)
        sign = _sign(resolved)
    elif class_options:
        raise ArgumentError(
            f'With {spell(flag_of(next(iter(class_options))))}, name a metric, such as "cost".'
        )
    else:
        has_costs = bool(options.keys() - {"rule"})
        if maximize is None and minimize is None and not has_costs:
            raise ArgumentError(
                f'A scorer needs a metric, such as "roc_auc", or a goal as {spell("--maximize")}.'
            )
        if threshold is not None and require is not None:
            raise ArgumentError(
                f"Give {spell('--threshold')} or {spell('--require')}, not both: conditions choose the "
                "threshold."
            )
        goal = Goal.of(example, DEFAULT_POLICY, maximize, minimize, require, None)
        resolved = goal.objective
        sign = goal.sign
        metric = next(given for given in (maximize, minimize, resolved.name) if given is not None)
        if threshold is None:
            goal_arguments = {"maximize": maximize, "minimize": minimize, "require": require}

    if threshold is not None and not resolved.needs_threshold:
        raise ArgumentError(f"{resolved.name} is over all thresholds. Leave {spell('--threshold')} out.")
    return Scorer(
        metric=metric,
        metric_name=resolved.name,
        sign=sign,
        worst=min(sign * end for end in resolved.range),
        methods=_two_class_methods(resolved, cuts_scores=goal_arguments is not None or threshold is not None),
        goal=goal_arguments,
        threshold=threshold,
        positive=positive,
        is_symmetric=resolved.symmetric and threshold is None and require is None,
        options=options,
        class_options=class_options,
        is_over_classes=bool(resolved.over_classes or class_options) or _is_of_answers(resolved),
    )


class NoSuchAttributeError(ArgumentError, AttributeError):
    """An attribute that only scikit-learn's own scorers have."""


@dataclass(eq=False)
class Scorer:
    """Called with a fitted estimator and test rows. It holds only what can be pickled, for `n_jobs`."""

    metric: Column
    metric_name: str = field(repr=False)  # That of its column in a result for two classes.
    sign: int = field(repr=False)
    worst: float = field(repr=False)  # The score where no threshold is feasible.
    methods: tuple[Method, ...] = field(repr=False)
    goal: Mapping[str, Any] | None  # The arguments of `choose`, if the scorer chooses a threshold.
    threshold: float | None
    positive: object
    is_symmetric: bool = field(repr=False)  # Whether either class may be the positive one.
    options: Mapping[str, Any] = field(repr=False)
    class_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    is_over_classes: bool = field(default=False, repr=False)  # Whether the metric is only for many classes.
    weight_request: bool | str | None = field(default=True, repr=False)

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        if not hasattr(estimator, "classes_"):
            raise ArgumentError(
                f"A scorer needs a fitted classifier, and {type(estimator).__name__} is none."
            )
        truth = _dense(y_true)
        # A search tries poor models on purpose. Their scores are no sign of a wrong column.
        with observing(Quiet()):
            if truth.ndim > 1 and truth.shape[1] > 1:
                return self._score(self._multilabel_predictions(estimator, X, truth, sample_weight))
            truth = truth.ravel()
            classes = _with_unseen_classes(estimator.classes_, truth)
            if self.is_over_classes or len(classes) > 2:
                return self._score(self._many_class_predictions(estimator, X, truth, classes, sample_weight))
            return self._score(self._two_class_predictions(estimator, X, truth, classes, sample_weight))

    def _score(self, predictions: Predictions) -> float:
        if self.goal is None:
            table = summary(predictions, metrics=[self.metric], threshold=self.threshold).collect()
            value = table.select(pl.last()).item()
        else:
            choice = choose(predictions, **self.goal).collect()
            if not choice["feasible"].item():
                return float(self.worst)
            value = choice[self.metric_name].item()
        return math.nan if value is None else float(self.sign * value)

    def _two_class_predictions(
        self, estimator: Any, X: Any, truth: Array, classes: list[Any], weight: Any
    ) -> Predictions:
        if len(classes) < 2:
            raise ArgumentError(f'A scorer needs two classes, and there is only "{classes[0]}".')
        position = positive_position(classes, self.positive, is_symmetric=self.is_symmetric)
        unknown = truth[~np.isin(truth, classes)]
        if len(unknown):
            raise ArgumentError(f'y has "{unknown[0]}", and the classes are {listing(classes)}.')

        label = truth == classes[position]
        method = first_method(estimator, self.methods, "This scorer")
        answers = _dense(getattr(estimator, method)(X))
        if method == "predict":
            return from_arrays(label, predicted=answers == classes[position], weight=weight, **self.options)
        if answers.ndim == 2:
            answers = _padded(answers, 2 - len(estimator.classes_), method)
        return from_arrays(label, score=class_scores(answers, position), weight=weight, **self.options)

    def _many_class_predictions(
        self, estimator: Any, X: Any, truth: Array, classes: list[Any], weight: Any
    ) -> Predictions:
        seen_count = len(estimator.classes_)
        if seen_count <= 2 and not self.is_over_classes and not self._serves_many_classes():
            raise ArgumentError(
                f'y has "{classes[-1]}", and the model was fitted on {listing(estimator.classes_)}. This '
                "scorer is for two classes. For more, give only a metric such as accuracy or macro_f1."
            )
        metric, method = self._many_class_method(estimator, multilabel=False)
        answers = _dense(getattr(estimator, method)(X))
        options = {**self.options, **self.class_options, "top_class": _is_of_answers(metric)}
        if method == "predict":
            if len(classes) > seen_count:
                classes = sorted(classes)  # For the kappas of ordered classes.
            return from_arrays(truth, predicted=answers, classes=classes, weight=weight, **options)
        if answers.ndim == 1:
            answers = np.column_stack([-answers, answers])
        if len(classes) > seen_count:
            # Ties go to the earlier class. So made-up classes keep the unseen ones out of the top k.
            top = max((statistic.top or 0 for statistic in metric.over_classes), default=0)
            classes[seen_count:seen_count] = [working(f"rank {rank}") for rank in range(seen_count, top)]
            answers = _padded(answers, len(classes) - seen_count, method)
        return from_arrays(truth, score=answers, classes=classes, weight=weight, **options)

    def _serves_many_classes(self) -> bool:
        """Whether a scorer for two classes means the same for more, as accuracy does and f1 does not."""
        if self.goal is not None or self.positive is not None or self.threshold is not None:
            return False
        example = _many_class_example(multilabel=False, hard=False, options=tuple(self.options.items()))
        return isinstance(self.metric, str) and _catalog(example).find(self.metric) is not None

    def _multilabel_predictions(self, estimator: Any, X: Any, truth: Array, weight: Any) -> Predictions:
        _, method = self._many_class_method(estimator, multilabel=True)
        answers = getattr(estimator, method)(X)
        if method == "predict_proba" and isinstance(answers, list):
            answers = _label_probabilities(answers, estimator.classes_)
        role = "predicted" if method == "predict" else "score"
        labels = list(range(truth.shape[1]))
        return from_arrays(
            truth,
            **{role: _dense(answers)},
            classes=labels,
            weight=weight,
            **self.options,
            **self.class_options,
        )

    def _many_class_method(self, estimator: Any, *, multilabel: bool) -> tuple[Metric, Method]:
        """The metric as one of many classes, and where the estimator's answers for it come from."""
        if self.goal is not None or self.positive is not None:
            raise ArgumentError(
                f"A goal and {spell('--positive')} are for two classes. With many, give a metric such as "
                "macro_f1."
            )
        metric = _many_class_metric(self.metric, self.options, self.class_options, multilabel=multilabel)
        methods = _many_class_methods(metric, multilabel=multilabel, cuts_scores=self.threshold is not None)
        if "rank" in self.class_options or _is_of_answers(metric):
            methods = ("predict_proba",)
        return metric, first_method(estimator, methods, "This scorer")

    @property
    def _score_func(self) -> NoReturn:
        """`TunedThresholdClassifierCV` takes its own scorers apart by this.

        Others only ask if it is there.
        """
        raise NoSuchAttributeError(
            "TunedThresholdClassifierCV takes only scorers from make_scorer. cl.ThresholdClassifier does "
            'its job for any metric or goal, as in cl.ThresholdClassifier(model, maximize="f1").'
        )

    # What scikit-learn asks of a scorer that takes weights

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


# Finding the metric


def _any_metric(
    example: BoundPredictions, metric: Column, options: Mapping[str, Any], class_options: Collection[str]
) -> Metric:
    """One that two classes have too, such as accuracy, is resolved again when an estimator has more."""
    catalog = _catalog(example)
    if isinstance(metric, str) and not catalog.find(metric):
        for multilabel in (False, True):
            with suppress(ArgumentError):
                return _many_class_metric(metric, options, class_options, multilabel=multilabel)
    return catalog.one(metric, "The scorer")


def _is_of_answers(metric: Metric) -> bool:
    """Whether it judges the top class by its probability."""
    return metric.canonical == AURC.name


def _many_class_metric(
    metric: Column, options: Mapping[str, Any], class_options: Collection[str], *, multilabel: bool
) -> Metric:
    if isinstance(metric, str) and metric.lower() == AURC.name and not multilabel:
        return AURC
    catalog = _catalog(_many_class_example(multilabel=multilabel, hard=False, options=tuple(options.items())))
    if "cost_matrix" in class_options:
        catalog = catalog.joined(class_catalog(catalog, multilabel=multilabel, has_costs=True))
    if isinstance(metric, str) and not catalog.find(metric) and catalog.find(f"macro_{metric}"):
        raise ArgumentError(
            f"With many classes, a scorer takes macro_{metric}, weighted_{metric} or micro_{metric}."
        )
    return catalog.one(metric, "The scorer")


@cache
def _many_class_example(
    *, multilabel: bool, hard: bool, options: tuple[tuple[str, Any], ...]
) -> BoundPredictions:
    """Made-up predictions of this shape, which only serve to resolve metrics."""
    truth = np.eye(2, dtype=bool) if multilabel else [0, 1]
    answers = {"predicted": truth} if hard else {"score": np.eye(2)}
    return bind(from_arrays(truth, **answers, classes=[0, 1], **dict(options)), {}).by_class(False)


def _catalog(example: BoundPredictions) -> Catalog:
    return all_metrics(example, example.default_policy, usual_curve_metrics())


def _sign(metric: Metric) -> int:
    if metric.best is None:
        raise ArgumentError(
            f'"{metric.name}" is better neither high nor low. To say which, give it as {spell("--maximize")} '
            f"or {spell('--minimize')}, with any {spell('--threshold')}."
        )
    return 1 if metric.best == "high" else -1


# Asking the estimator


def _two_class_methods(metric: Metric, *, cuts_scores: bool) -> tuple[Method, ...]:
    """Where the estimator's answers come from, in the order of preference."""
    if PROBABILITIES in metric.reads():
        return ("predict_proba",)
    if cuts_scores:
        return THRESHOLD_METHODS
    if metric.needs_threshold:
        return ("predict",)
    # For a ranking, as in scikit-learn: probabilities that round to 0 or 1 would tie.
    return ("decision_function", "predict_proba")


def _many_class_methods(metric: Metric, *, multilabel: bool, cuts_scores: bool) -> tuple[Method, ...]:
    """The estimator's own `predict`, unless the metric or a threshold needs scores."""
    parts = [part for statistic in metric.over_classes for part in statistic.parts]
    if any(PROBABILITIES in part.reads() for part in parts):
        return ("predict_proba",)
    if cuts_scores or lack_for(_many_class_example(multilabel=multilabel, hard=True, options=()), metric):
        return THRESHOLD_METHODS
    return ("predict",)


def _dense(values: Any) -> Array:
    """A numpy array, also of one of SciPy's sparse matrices."""
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def _with_unseen_classes(seen: Sequence[Any], truth: Array) -> list[Any]:
    """The estimator's classes, and then those that only the test rows have."""
    known = ClassList(tuple(map(class_name, seen)))
    unseen = [value for value in dict.fromkeys(truth.tolist()) if known.place(value) == OUTSIDE]
    # Text against numbers is no new class, but a y that was encoded for fitting and not for scoring.
    if any(isinstance(value, str) != isinstance(seen[0], str) for value in unseen):
        raise ArgumentError(f'y has "{unseen[0]}", and the classes are {listing(seen)}.')
    return [*seen, *unseen]


def _padded(scores: Array, unseen_count: int, method: Method) -> Array:
    """With a column of the lowest possible score for each class that the estimator never saw."""
    if not unseen_count:
        return scores
    lowest = 0.0 if method == "predict_proba" else -math.inf
    return np.column_stack([scores, np.full((len(scores), unseen_count), lowest)])


def _label_probabilities(by_label: Sequence[Array], classes_by_label: Sequence[Array]) -> Array:
    """Some estimators give a table for each label, with a column for each value that it had in training."""
    columns = []
    for probabilities, classes in zip(by_label, classes_by_label, strict=True):
        if 1 in classes:
            columns.append(probabilities[:, list(classes).index(1)])
        else:
            columns.append(np.zeros_like(probabilities[:, 0]))
    return np.transpose(columns)
