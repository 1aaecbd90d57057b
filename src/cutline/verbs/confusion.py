"""`confusion`: how often each class is taken for each other one."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, PREDICTED
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation
from cutline.evaluation.classes import ClassEvaluation
from cutline.evaluation.lazy import deferred
from cutline.inputs.job import Input, Job, Schema, make_job
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.options import verb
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
    job = replace(make_job(predictions, options), per_class=False)
    refuse_unused_costs(job, options)
    if job.classes and threshold is not None:
        raise ArgumentError(
            "At a threshold a case can be flagged for several classes, or for none. matrix gives each "
            "class's counts there. For the full matrix, leave --threshold out."
        )
    job = at_threshold(job, threshold, top, top_per)
    return deferred(job, lambda evaluation: evaluation.with_totals(pairs_of), job.schema(pair_columns(job)))


def pair_columns(job: Job) -> Schema:
    if job.classes and job.classes.multilabel:
        raise ArgumentError(
            "A case with several labels has no one cell in a full matrix. matrix gives each label's counts."
        )
    return {ACTUAL: pl.String, PREDICTED: pl.String, "count": job.count_type}


def pairs_of(evaluation: Evaluation) -> pl.DataFrame:
    """Of two classes, the positive one comes first."""
    if isinstance(evaluation, ClassEvaluation):
        return evaluation.pairs()
    table, reading = evaluation.sweep(evaluation.job.policy, []), evaluation.job.observer.reading
    assert reading is not None
    names, (group, cell) = (
        pl.Series([reading.positive, reading.negative]),
        np.divmod(np.arange(4 * len(table)), 4),
    )
    counts = table["tp", "fn", "fp", "tn"].to_numpy().ravel()
    return table[group].with_columns(**{ACTUAL: names[cell // 2], PREDICTED: names[cell % 2]}, count=counts)
