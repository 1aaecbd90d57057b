"""The influence of cases on a metric over many classes, from that of each class's rows on its parts.

A case's classes are not independent. All of its rows lie in one bucket, where their effects add up.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.engine.parallel import slices
from cutline.metrics.record import Array, ClassStatistic, Metric
from cutline.stats.cells import Addend, CellInfluence, Matrix
from cutline.stats.evidence import effective_buckets, quotient
from cutline.stats.influence import Influence, derivatives, in_trials, jumps, nudges

_TRIAL_VALUES = 1 << 21  # Held at once, where a statistic's slopes are taken numerically.


def _formula(
    metric: Metric, parts: Mapping[ClassStatistic, Sequence[Array]], groups: pl.DataFrame
) -> tuple[Array, Callable[[Array], Array]]:
    """The values of the metric's statistics, and the metric as a function of those."""
    names = [statistic.column for statistic in parts]
    values = np.array([statistic.of(*parts[statistic]) for statistic in parts])
    return values, lambda trials: in_trials(metric, dict(zip(names, trials, strict=True)), groups)


def has_step(metric: Metric, parts: Mapping[ClassStatistic, Sequence[Array]], groups: pl.DataFrame) -> Array:
    """For each group, whether the metric jumps near the values of its statistics."""
    if not metric.has_corners:
        return np.zeros(groups.height, bool)
    values, formula = _formula(metric, parts, groups)
    return jumps(formula, values)


def slopes_in_parts(
    metric: Metric, parts: Mapping[ClassStatistic, Sequence[Array]], groups: pl.DataFrame
) -> dict[ClassStatistic, list[Array]]:
    """How the metric moves with each part of each of its statistics. Arrays are groups × classes."""
    values, formula = _formula(metric, parts, groups)
    slopes = {}
    for statistic, slope in zip(parts, derivatives(formula, values, nudges(values)).slopes, strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            if statistic.slopes is not None:
                in_parts = statistic.slopes(*parts[statistic])
            else:
                in_parts = numerical_slopes(statistic, parts[statistic])
        slopes[statistic] = [slope[:, np.newaxis] * np.nan_to_num(in_part) for in_part in in_parts]
    return slopes


def numerical_slopes(statistic: ClassStatistic, parts: Sequence[Array]) -> list[Array]:
    """For a statistic that has no `slopes` of its own. The time grows with the square of the classes."""
    values = np.array(parts)
    count, groups, classes = values.shape
    variables = values.transpose(0, 2, 1).reshape(count * classes, groups)
    steps = nudges(np.nan_to_num(np.abs(values)).mean(axis=2)).repeat(classes, axis=0)

    def of_some(some: slice) -> Array:
        def formula(trials: Array) -> Array:
            whole = variables[..., np.newaxis].repeat(trials.shape[2], axis=2)
            whole[some] = trials
            return statistic.of(*np.moveaxis(whole.reshape(count, classes, groups, -1), 1, -1))

        return derivatives(formula, variables[some], steps[some]).slopes

    slopes = np.vstack([of_some(some) for some in slices(len(variables), _TRIAL_VALUES // values.size + 1)])
    return list(slopes.reshape(count, classes, groups).transpose(0, 2, 1))


def at_threshold(statistic: ClassStatistic, slopes: Sequence[Array], matrix: Matrix) -> Influence:
    """For each group. The matrix has a result for each group and class."""
    addends = [
        Addend(matrix, part, slope.ravel()) for part, slope in zip(statistic.parts, slopes, strict=True)
    ]
    return _summed(statistic, CellInfluence.of(addends)[:], slopes[0].shape[1])


def on_curves(statistic: ClassStatistic, slopes: Sequence[Array], parts: Sequence[Influence]) -> Influence:
    """For each group, from the influence on each part in each group and class."""
    first, *others = (part.times(slope.ravel()) for part, slope in zip(parts, slopes, strict=True))
    for other in others:
        first = replace(first.plus(other), bucket_weights=first.bucket_weights)
    return _summed(statistic, first, slopes[0].shape[1])


def _summed(statistic: ClassStatistic, influence: Influence, classes: int) -> Influence:
    if statistic.is_average:
        influence = _of_small_classes(influence)

    def by_group(values: Array) -> Array:
        return values.reshape(len(values) // classes, classes, *values.shape[1:])

    def of_wrong_case(reach: Array) -> Array:
        """It is a miss in one class and a false alarm in another. On curves, the miss dominates."""
        if not statistic.parts[0].reads_counts:
            return np.asarray(by_group(reach).max(axis=1))
        if statistic.rows == "pooled":
            return 2 * reach
        return np.asarray(np.sort(by_group(reach), axis=1)[:, -2:].sum(axis=1))

    groups = len(influence.variance) // classes
    return Influence(
        variance=by_group(influence.variance).sum(axis=1),
        skew=by_group(influence.skew).sum(axis=1),
        bias=by_group(influence.bias).sum(axis=1),
        samples=np.full(groups, np.inf),
        unseen=of_wrong_case(influence.unseen),
        disagreement=of_wrong_case(influence.disagreement),
        thinness=np.ones(groups),
        bucket_effects=by_group(influence.bucket_effects).sum(axis=1),
        bucket_weights=by_group(influence.bucket_weights).sum(axis=1),
        unit_rows=by_group(influence.unit_rows).max(axis=1),
        least_design_effect=np.zeros(groups),
        stratum_effects=by_group(influence.stratum_effects).sum(axis=1),
    )


def _of_small_classes(influence: Influence) -> Influence:
    """A class's effects are centred on its own cases, which hides one case's worth of their spread.

    In a class of one case that is all of it. Such a case gets the effect that an unseen one would have.
    """
    weights = influence.bucket_weights
    buckets = effective_buckets(weights)
    scale = np.where(buckets > 0, np.sqrt(quotient(buckets, buckets - 1)), 1)
    down, up = influence.unseen.T
    of_lone_case = np.where(buckets > 0, 0, np.where(down > up, down, -up))
    shares = quotient(weights, weights.sum(axis=1, keepdims=True))
    return replace(
        influence,
        variance=influence.variance * np.square(scale) + np.square(of_lone_case),
        bucket_effects=influence.bucket_effects * scale[:, np.newaxis] + of_lone_case[:, np.newaxis] * shares,
    )
