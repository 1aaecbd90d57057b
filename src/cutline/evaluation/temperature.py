"""Fitting each group's temperature, by passes that apply the latest guess as any recalibration is applied."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.groups import OUTSIDE_0_1
from cutline.engine.sums import CountSpec
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.positions import positions
from cutline.policies.recalibration import Recalibration, Sigmoid, Steps, Temperature
from cutline.wording import groups_text

_MOST_PASSES = 60
_SETTLED = 1e-4  # Newton's method squares its error, so a step of this share leaves about 1e-8.
_LIMITS = (1e-3, 1e6)  # Of a temperature.
_SUMMANDS = ("sharpening slope", "sharpening bend")


def through(evaluation: Evaluation, functions: Sequence[Steps | Sigmoid]) -> BoundPredictions:
    """Its rows, with a function for each of its groups. Nothing is said of them again."""
    predictions = evaluation.predictions.quietly()
    keys = evaluation.groups().keys
    table = pl.DataFrame([*keys, pl.Series(Recalibration.gives, range(len(functions)))])
    recalibration = Recalibration(table, "The recalibration", functions)
    return replace(predictions, recalibration=recalibration, recalibration_keys=tuple(predictions.keys))


def fit_temperatures(evaluation: Evaluation) -> list[Temperature]:
    """For each group, that of the least log loss.

    The loss is convex in the inverse of the temperature, so Newton's method is kept within a bracket.
    """
    predictions = evaluation.predictions
    groups = evaluation.groups()
    classes = predictions.classes.known.names if predictions.classes else ()
    are_probabilities = groups.described()[PROBABILITIES]
    if classes:  # Scores that only fail to add up to 1 are no logits.
        outside = pl.sum(OUTSIDE_0_1).over("model" if groups.modelled else pl.lit(0))
        are_probabilities = groups.frame.select(outside == 0).to_series()

    def functions_at(sharpness: Array) -> list[Temperature]:
        pairs = zip(sharpness.tolist(), are_probabilities, strict=True)
        return [Temperature.of(1 / each, is_probability, classes) for each, is_probability in pairs]

    sharpness = np.ones(len(groups))
    low = np.full(len(groups), 1 / _LIMITS[1])
    high = np.full(len(groups), 1 / _LIMITS[0])
    for _ in range(_MOST_PASSES):
        (sums,) = Evaluation(through(evaluation, functions_at(sharpness))).sums(CountSpec((), _SUMMANDS))
        # That pass also meets the groups that have no row left.
        counted = positions(groups.keys, sums.groups.keys).astype(np.intp) if groups.names else [0]
        slope, bend = (sums.array(summand)[counted] for summand in _SUMMANDS)
        low = np.where(slope < 0, sharpness, low)
        high = np.where(slope > 0, sharpness, high)
        newton = sharpness * (1 - slope / np.maximum(bend, 1e-300))
        following = np.where((low <= newton) & (newton <= high), newton, np.sqrt(low * high))
        is_settled = np.abs(following / sharpness - 1) < _SETTLED
        sharpness = following
        if is_settled.all():
            break

    has_no_best = (low == 1 / _LIMITS[1]) & (slope > 0) & (sharpness < 2 * low)
    if has_no_best.any():
        where = f" in {groups_text(groups.keys.filter(has_no_best), groups.names)}" if groups.names else ""
        predictions.observer.warn(
            f"The scores are no better than chance{where}, so the temperature makes every class as likely."
        )
    return functions_at(sharpness)
