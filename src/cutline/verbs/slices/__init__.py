"""`slices`: the values and combinations of some columns on which a model does worse than elsewhere."""

from typing import Unpack

import polars as pl

from cutline.evaluation.running import deferred
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import verb_without
from cutline.stats.draws import USUAL_LEVEL, Level
from cutline.verbs.options import (
    Alpha,
    Depth,
    Interval,
    Metrics,
    MinRows,
    OneThreshold,
    Over,
    PerClass,
    Top,
    TopPer,
)
from cutline.verbs.prices import refuse_unused_costs
from cutline.verbs.slices.classes import ClassSliceSearch
from cutline.verbs.slices.search import ALPHA, DEPTH, MIN_ROWS, SliceSearch


@verb_without(totals="For the search over all rows, leave `by=` out.")
def slices(
    predictions: Input,
    *,
    over: Over,
    depth: Depth = DEPTH,
    metrics: Metrics = None,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    min_rows: MinRows = MIN_ROWS,
    alpha: Alpha = ALPHA,
    interval: Interval = USUAL_LEVEL,
    per_class: PerClass = False,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """Search for the slices on which a model does worse.

    One row for each slice that is significantly worse than the model's other rows, worst first. The metrics
    are any that have a direction, by default accuracy, or f1 for each class. A column that `bands` or `time`
    cuts is searched in those pieces, and each other segment is searched on its own.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"os": ["ios", "web"] * 50, "label": 1, "score": [0.2, 0.9] * 50})
    >>> cl.slices(rows, over="os", metrics="recall").select("slice", "recall", "recall_rest").collect().rows()
    [("os = 'ios'", 0.0, 1.0)]
    """
    bound = bind(predictions, options, per_class=bool(per_class))
    search = search_for(bound).of(bound, over, metrics, Level.usual(interval), depth, min_rows, alpha)
    refuse_unused_costs(bound, options, search.metrics, "ask for the metric cost")
    within = bound.by([key.name for key in bound.keys.segments if key not in search.over])
    counted, policy = at_threshold(bound, threshold, top, top_per)
    schema = within.schema(search.columns(counted, policy))
    return deferred(
        counted,
        lambda evaluation: search.table(evaluation.by(within.keys.names), evaluation.policy),
        schema,
        policy,
    )


def search_for(predictions: BoundPredictions) -> type[SliceSearch]:
    return ClassSliceSearch if predictions.is_over_classes else SliceSearch
