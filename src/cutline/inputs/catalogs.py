"""The metrics that some predictions can give, which depend on their shape, their costs and the policy."""

from dataclasses import replace
from functools import cache

from cutline.inputs.bound import BoundPredictions
from cutline.metrics.catalog import Catalog
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.metrics.review import review_catalog
from cutline.metrics.threshold import answering_catalog, priced_catalog
from cutline.policies.policy import Policy
from cutline.spelling import spell


@cache
def usual_curve_metrics() -> Catalog:
    """Those over all thresholds, for a verb that has no options for them."""
    return curve_catalog({})


def threshold_metrics(predictions: BoundPredictions, policy: Policy) -> Catalog:
    """Those at a threshold."""
    catalog = priced_catalog(predictions.prices, by_row=bool(predictions.costs))
    catalog = replace(catalog, functions_elsewhere=usual_curve_metrics().functions)
    if policy.has_review:
        catalog = review_catalog(catalog, predictions.prices, predictions.review_price)
    if predictions.classes:
        # Against the rest, nearly every class looks accurate.
        defaults = tuple(name for name in catalog.defaults if name != "accuracy")
        elsewhere = f"{catalog.elsewhere} So are averages, such as macro_f1."
        return replace(catalog, defaults=defaults, elsewhere=elsewhere)
    return answering_catalog(catalog) if predictions.is_top_class else catalog


def two_class_metrics(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """Those at a threshold and, where there are scores, the `curve_metrics`."""
    catalog = threshold_metrics(predictions, policy)
    if not predictions.hard:
        defaults = ("roc_auc", "average_precision", *catalog.defaults)
        return replace(catalog.joined(curve_metrics), defaults=defaults)
    hint = (
        f"Measures over all thresholds need scores, and {spell('--predicted')} gives only classes. "
        f"Use {spell('--score')}."
    )
    sizes = {metric.name: metric for metric in curve_metrics if not metric.interval}
    hints = catalog.hints | dict.fromkeys(curve_metrics.entries, hint)
    return replace(catalog, entries=catalog.entries | sizes, hints=hints)


def all_metrics(predictions: BoundPredictions, policy: Policy, curve_metrics: Catalog) -> Catalog:
    """Those of a model of many classes as a whole, or else the `two_class_metrics`."""
    catalog = two_class_metrics(predictions, policy, curve_metrics)
    if predictions.classes is None or predictions.keys.per_class:
        return catalog
    over_classes = class_catalog(catalog, multilabel=predictions.classes.multilabel)
    return over_classes.keeping(lambda metric: lack_for(predictions, metric) is None)


def lack_for(predictions: BoundPredictions, metric: Metric) -> str | None:
    """Which of `scores` and `rows` a metric over many classes needs, and the table does not have."""
    for statistic in metric.over_classes:
        is_scored = (statistic.top or 1) > 1 or any(part.reads_scores for part in statistic.parts)
        if is_scored and predictions.hard:
            return "scores"
        is_by_case = statistic.rows == "balanced" or (statistic.rows == "cases" and statistic.needs_threshold)
        if is_by_case and predictions.stored:
            return "rows"
    return None
