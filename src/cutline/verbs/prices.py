"""Costs that were given to a verb, and that none of its figures uses."""

from collections.abc import Iterable, Mapping
from typing import Any

from cutline.errors import ArgumentError
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.options import COST_OPTIONS
from cutline.metrics.record import Metric


def refuse_unused_costs(
    predictions: BoundPredictions, options: Mapping[str, Any], metrics: Iterable[Metric] = (), way: str = ""
) -> None:
    """For the verbs that have no review zone. Costs in a recipe or in `Predictions` are for every verb.

    `way` says how the verb could use them.
    """
    given = [name for name in COST_OPTIONS if options.get(name) is not None]
    if (stored := predictions.stored) is not None:  # The options of counting may be given again.
        given = [n for n in given if n not in stored.columns and n.removeprefix("cost_") not in stored.prices]
    if any(map(_is_cost, metrics)):
        given = [name for name in given if name == "cost_review"]
        way = ""
    if given:
        flag = "--" + given[0].replace("_", "-")
        raise ArgumentError(f"No figure here uses {flag}. Leave it out{f', or {way}' if way else ''}.")


def _is_cost(metric: Metric) -> bool:
    parts = (part for statistic in metric.over_classes for part in statistic.parts)
    return metric.canonical == "cost" or any(map(_is_cost, (*metric.uses, *parts)))
