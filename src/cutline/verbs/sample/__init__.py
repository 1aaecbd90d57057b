"""`sample`: the rows whose labels would tell most.

`design` makes the strata from a pilot, and draws from them. `widths` tells what intervals to expect.
"""

from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any, Unpack

import polars as pl

from cutline.columns import NO_LABEL_COLUMN, ROW_COST
from cutline.engine.reading.passes import source_schema
from cutline.errors import ArgumentError
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import deferred, evaluate
from cutline.expressions import Columns, as_list
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import two_class_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import OptionsWithCurves
from cutline.inputs.threshold import at_threshold
from cutline.metrics.curve import curve_catalog
from cutline.options import Option, verb_without
from cutline.policies.parsing import Threshold
from cutline.policies.policy import Policy
from cutline.sources.roles import Role
from cutline.spelling import spell
from cutline.verbs.options import Metrics, OneThreshold, refuse_unused_costs
from cutline.verbs.sample.design import Sampling
from cutline.verbs.sample.widths import expected_widths

MOST_SIZE = 1_000_000
_NO_LABELS = "It reads no labels."


@verb_without(
    **dict.fromkeys(("delay", "as_of", "prevalence", "labels"), _NO_LABELS),
    **dict.fromkeys(("totals", "unit", "strata"), "Give it when you evaluate the labelled sample."),
    cluster="It streams.",
)
def sample(
    predictions: Input,
    *,
    size: Annotated[int, Option("N", "How many cases to label.", int)],
    threshold: OneThreshold = None,
    metrics: Metrics = None,
    seed: Annotated[int, Option("N", "The same seed picks the same rows. Default: 0.", int)] = 0,
    **options: Unpack[OptionsWithCurves],
) -> pl.LazyFrame:
    """Pick the rows to label, where their labels most narrow the metrics.

    The rows are stratified by score, and every one has a chance. The metrics are by default f1, at the
    `threshold`. Each segment of `by` gets an equal share, and several models share one sample. No label
    column is needed.

    The result has the source's columns, `stratum` and `weight`, in random order. Once it is labelled,
    evaluate it with `weight="weight"` and `strata="stratum"`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"score": [n / 1000 for n in range(1000)]})
    >>> picked = cl.sample(rows, size=50).collect()
    >>> picked.columns, picked.height, round(picked["weight"].sum())
    (['score', 'stratum', 'weight'], 50, 1000)
    """
    bound, policy, sampling = _plan(
        predictions, size=size, threshold=threshold, metrics=metrics, seed=seed, **options
    )
    return deferred(bound, lambda evaluation: sampling.draw(evaluation).rows(), sampling.schema, policy)


def sample_with_widths(predictions: Input, **arguments: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The result of `sample`, and its `expected_widths`."""
    bound, policy, sampling = _plan(predictions, **arguments)

    def compute(evaluation: Evaluation) -> tuple[pl.DataFrame, pl.DataFrame]:
        drawn = sampling.draw(evaluation)
        return drawn.rows(), expected_widths(drawn)

    return evaluate(bound, compute, policy)


def _plan(
    source: Input,
    *,
    size: int,
    threshold: Threshold | None = None,
    metrics: Columns | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[BoundPredictions, Policy, Sampling]:
    if not isinstance(size, Integral) or not 1 <= size <= MOST_SIZE:
        raise ArgumentError(f"{spell('--size')} is a whole number from 1 to {MOST_SIZE:,}, not {size}.")
    if not isinstance(seed, Integral) or not 0 <= seed < 2**62:
        raise ArgumentError(f"{spell('--seed')} is a whole number from 0 up, not {seed}.")
    predictions = bind(source, options, threshold=threshold, needs_labels=False)
    predictions.needs_rows("sample")
    predictions.needs_one_score("sample stratifies by one score")
    predictions, policy = at_threshold(predictions, threshold)

    catalog = two_class_metrics(predictions, policy, curve_catalog(options))
    usual = "selective_accuracy" if predictions.is_top_class else "f1"
    resolved = catalog.resolve(metrics if as_list(metrics) else usual)
    refuse_unused_costs(predictions, options, resolved, "ask for the metric cost")
    for metric in resolved:
        if metric.is_fitted or metric.interval is None or ROW_COST in metric.reads():
            raise ArgumentError(
                f"sample cannot aim at {metric.name}. Name others with {spell('--metrics')}: any sample "
                "serves to measure it."
            )

    unlabelled = replace(
        predictions,
        label=Role("--label", NO_LABEL_COLUMN, NO_LABEL_COLUMN, "class"),
        keeps_unlabelled=True,
        missing="drop" if predictions.missing == "drop" else "error",
        costs=predictions.costs if predictions.ranks_by_saving else {},
        prevalence=None,
        stratum=None,
    )
    return unlabelled, policy, Sampling(int(size), resolved, int(seed), source_schema(predictions))
