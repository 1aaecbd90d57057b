"""`confusion`: how often each class is taken for each other one."""

from typing import Unpack

import polars as pl

from cutline.columns import ACTUAL, PREDICTED
from cutline.errors import ArgumentError
from cutline.evaluation.running import deferred
from cutline.evaluation.schema import count_type
from cutline.evaluation.tables import pair_table
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import verb
from cutline.policies.policy import Policy
from cutline.verbs.options import OneThreshold, Top, TopPer
from cutline.verbs.prices import refuse_unused_costs


@verb
def confusion(
    predictions: Input,
    *,
    threshold: OneThreshold = None,
    top: Top = None,
    top_per: TopPer = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """The full confusion matrix: a count for every pair of actual and predicted class.

    One row for each model, segment and pair, those with no case too. Among many classes the predicted one has
    the top score, and is the first of tied ones. `threshold` is for two classes.

    >>> import cutline as cl
    >>> pets = cl.from_arrays(["cat", "dog", "eel"], predicted=["cat", "cat", "eel"], classes="all")
    >>> cl.confusion(pets).filter(actual="dog").collect().rows()
    [('dog', 'cat', 1), ('dog', 'dog', 0), ('dog', 'eel', 0)]
    """
    bound = bind(predictions, options, per_class=False)
    refuse_unused_costs(bound, options)
    if bound.classes and threshold is not None:
        raise ArgumentError(
            "At a threshold a case can be flagged for several classes, or for none. matrix gives each "
            "class's counts there. For the full matrix, leave --threshold out."
        )
    bound, policy = at_threshold(bound, threshold, top, top_per)
    return deferred(
        bound,
        lambda evaluation: evaluation.with_totals(pair_table),
        bound.schema(pair_columns(bound, policy)),
        policy,
    )


def pair_columns(predictions: BoundPredictions, policy: Policy) -> Schema:
    if predictions.classes and predictions.classes.multilabel:
        raise ArgumentError(
            "A case with several labels has no one cell in a full matrix. matrix gives each label's counts."
        )
    return {ACTUAL: pl.String, PREDICTED: pl.String, "count": count_type(predictions, policy)}
