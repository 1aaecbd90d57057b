"""`explain`: why did a metric change between the reference and the other rows?"""

from dataclasses import replace
from typing import Annotated, Unpack

import polars as pl

from cutline.errors import ArgumentError
from cutline.evaluation.cautions import check_method
from cutline.evaluation.running import deferred
from cutline.expressions import Columns, as_list
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.reference import Reference, bind_reference, is_condition, reference_condition
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Metric
from cutline.options import Option, verb_without
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import USUAL_LEVEL, Level, refuse_exact
from cutline.verbs.explain.table import Explanation
from cutline.verbs.options import (
    Interval,
    IntervalMethod,
    Metrics,
    OneThreshold,
    Top,
    TopPer,
    refuse_unused_costs,
)
from cutline.verbs.slices import searched_keys


@verb_without(totals="For the change over all rows, leave `by=` out.")
def explain(
    predictions: Input,
    *,
    reference: Annotated[
        Reference,
        Option(
            "SQL|SOURCE",
            "The rows from which the metric has changed: a condition, or another source.",
            repeats=True,
        ),
    ],
    over: Annotated[
        Columns | None, Option("COL", "The columns among whose values to split the change.", repeats=True)
    ] = None,
    metrics: Metrics = None,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    interval: Interval = USUAL_LEVEL,
    interval_method: IntervalMethod = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Split the change in a metric among slices, and among three causes.

    The change is from the `reference` to all other rows, in any metrics at a threshold: by default precision
    and recall. There is a row for each metric and each value of each column of `over`, the largest
    `contribution` first. It is the sum of `from_mix` (the slice's share of the rows), `from_prevalence` (its
    share of positives) and `from_model` (its recall and false positive rate). For each column, the
    contributions add up to the overall `change`, which has an interval and a `p_value`.

    Each segment of `by` is explained on its own. A column of `over` that `bands` or `time` cuts is split into
    those pieces.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"week": [1] * 4 + [2] * 4, "os": ["ios", "web"] * 4, "label": 1})
    >>> rows = rows.with_columns(score=pl.Series([0.9] * 4 + [0.1, 0.9] * 2))
    >>> result = cl.explain(rows, reference="week = 1", over="os", metrics="recall")
    >>> result.select("slice", pl.col("from_mix", "from_model").round(9)).collect().rows()
    [("os = 'ios'", 0.0, -0.5), ("os = 'web'", 0.0, 0.0)]
    """
    bound = bind(predictions, options, threshold=threshold)
    if interval_method == "exact":
        refuse_exact("a change")
    level = Level.usual(interval, interval_method)
    keys = searched_keys(bound, over) if as_list(over) else []
    # Unless it is one of those columns, the time only dates the rows: a period lies on one side.
    segments = [key.name for key in bound.keys.segments if key not in keys and key is not bound.keys.period]
    counted, policy = at_threshold(bound, threshold, top, top_per)
    resolved = _explained_metrics(counted, policy, metrics, level)
    refuse_unused_costs(bound, options, resolved, "ask for the metric cost")

    if is_condition(reference):
        condition = reference_condition(bound, reference)
        explanation = Explanation(condition, keys, segments, resolved, level)
        counted = replace(counted, sides=condition)
    else:
        if policy.top is not None:
            raise ArgumentError(
                f"{spell('--top')} ranks the rows of one table. Give {spell('--reference')} as a condition."
            )
        by_all_keys = bound.by([*segments, *policy.names]).with_segments(keys)
        other_source = bind_reference(by_all_keys, reference, predictions, options, with_costs=True)
        other_source.needs_label_column()
        explanation = Explanation(other_source, keys, segments, resolved, level)
    schema = replace(bound.by(segments), missing="error", delay=None).schema(explanation.columns())
    return deferred(counted, explanation.table, schema, policy)


def _explained_metrics(
    predictions: BoundPredictions, policy: Policy, names: Columns | None, level: Level
) -> list[Metric]:
    usual = ("coverage", "selective_accuracy") if predictions.is_top_class else ("precision", "recall")
    metrics = threshold_metrics(predictions, policy).resolve(names if as_list(names) else usual)
    check_method(predictions, metrics, level)
    return metrics
