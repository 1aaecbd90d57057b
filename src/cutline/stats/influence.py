"""Influence functions: how each row moves a figure. Every interval and test follows from that.

A metric's slope at a row is the rate at which the metric moves with the row's weight. The slope times the
weight is the row's effect. A figure's error is close to the sum of its rows' effects. So the effects of an
average over classes, or of a difference between models, are the same average or difference of effects.

A result is one value of a figure, such as a group's recall at one threshold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from cutline.metrics.record import Array, Metric, with_metrics
from cutline.stats.evidence import fewest_buckets, quotient

NUDGE = 1e-6  # The relative step with which slopes are taken.
_SMOOTH = 0.01  # Slopes on the two sides of a point that differ by more than this share show a corner.
# In the search for steps: how far a variable moves, where it stops, and the part of the way to the next stop
# over which the slope is taken there.
_REACH = 0.05
_STOPS = 8
_SHORT_STEP = 1e-4


@dataclass(frozen=True)
class Influence:
    """Sums of the rows' effects on a figure. Each array has the results along its first axis."""

    variance: Array  # The sum of the squared effects, which is the variance if the rows are independent.
    skew: Array  # The sum of their cubes.
    bias: Array  # By how much the figure tends to exceed the truth.
    # For Student's t: the rows that the variance is estimated from, or infinity. 0 gives no ends.
    samples: Array

    # For the guard. The first two are results × (down, up).
    unseen: Array  # The furthest that one row which the sample lacks could move the figure.
    disagreement: Array  # The same for its difference from another model's.
    thinness: Array  # How far the evidence needs the guard, from 0 to 1.

    # Rows that are not independent share a bucket. Where all are independent, there are no buckets.
    bucket_effects: Array
    bucket_weights: Array  # Of the rows that the figure rests on.
    unit_rows: Array  # How many of those rows a unit has.
    # The lowest ratio of the buckets' variance to the rows' that is believed. It is 1 for rows in units,
    # and 0 where the effects in a bucket may well cancel, as those of two models in one case do.
    least_design_effect: Array
    # As results × buckets, of which there are none without strata. Their squares come off the variance.
    stratum_effects: Array

    def margins(self, z: Array) -> Array:
        """As (below, above) × results: how far a true value lies that is `z` of its own standard errors away.

        That is Wilson's idea for a share. The skew says how the variance changes with the true value. It
        moves no end inward, since a bend in the formula may well undo that.
        """
        shift = np.square(z) * quotient(self.skew, self.variance) / 2
        half_width = np.sqrt(np.square(z) * self.variance + np.square(shift))
        return np.maximum([half_width - shift, half_width + shift], z * np.sqrt(self.variance))

    def unseen_margins(self, z: Array, unseen_z: Array) -> Array:
        """As (below, above) × results: how far `unseen_z` squared unseen rows would move the figure."""
        return np.asarray(np.square(unseen_z) * self.unseen.T)

    def unless(self, is_unknown: Array) -> Self:
        """With no interval and no test for these results."""
        return replace(self, samples=np.where(is_unknown, 0, self.samples))

    def __getitem__(self, results: slice | Array) -> "Influence":
        return Influence(*(getattr(self, field.name)[results] for field in fields(Influence)))

    @staticmethod
    def joined(parts: Sequence["Influence"]) -> "Influence":
        """With the results of all these parts."""
        by_field = ([getattr(part, field.name) for part in parts] for field in fields(Influence))
        return Influence(*map(np.concatenate, by_field))

    def times(self, factor: Array) -> "Influence":
        """For the figure times a factor. A factor of 0 also silences an undefined figure."""
        column = factor[:, np.newaxis]

        def scaled(values: Array, by: Array) -> Array:
            return np.where(by == 0, 0, values * by)

        def reach(down_and_up: Array) -> Array:
            return scaled(np.where(column < 0, down_and_up[:, ::-1], down_and_up), np.abs(column))

        return replace(
            self[:],
            variance=scaled(self.variance, factor**2),
            skew=scaled(self.skew, factor**3),
            bias=scaled(self.bias, factor),
            unseen=reach(self.unseen),
            disagreement=reach(self.disagreement),
            bucket_effects=scaled(self.bucket_effects, column),
            stratum_effects=scaled(self.stratum_effects, column),
        )

    def plus(self, other: "Influence") -> "Influence":
        """For the sum of two figures. Only the buckets show how far the two move together."""
        strata = min(self.stratum_effects.shape[1], other.stratum_effects.shape[1])
        return Influence(
            variance=self.variance + other.variance,
            skew=self.skew + other.skew,
            bias=self.bias + other.bias,
            samples=np.minimum(self.samples, other.samples),
            unseen=self.unseen + other.unseen,
            disagreement=self.disagreement + other.disagreement,
            thinness=np.maximum(self.thinness, other.thinness),
            bucket_effects=self.bucket_effects + other.bucket_effects,
            bucket_weights=fewest_buckets(np.array([self.bucket_weights, other.bucket_weights])),
            unit_rows=np.maximum(self.unit_rows, other.unit_rows),
            least_design_effect=np.zeros(len(self.variance)),
            stratum_effects=self.stratum_effects[:, :strata] + other.stratum_effects[:, :strata],
        )

    def minus(self, baseline: "Influence") -> "Influence":
        """For a model's figure less the baseline's. An unseen row is one on which either of them slips."""
        negated = baseline.times(np.full(len(self.variance), -1.0))
        disagreement = np.maximum(self.disagreement, negated.disagreement)
        return replace(self.plus(negated), unseen=disagreement, disagreement=disagreement)


def furthest(changes: Array) -> Array:
    """From changes as results × trials, the largest fall and the largest rise, as results × 2."""
    changes = np.nan_to_num(changes)
    return np.column_stack([-changes.min(axis=1), changes.max(axis=1)]).clip(min=0)


class Derivatives(NamedTuple):
    """As variables × results. Both are 0 where the formula is undefined."""

    slopes: Array
    bends: Array  # The second derivatives.


def derivatives(formula: Callable[[Array], Array], variables: Array, steps: Array) -> Derivatives:
    """By finite differences, so that any formula serves. `variables` and `steps` are variables × results.

    The formula takes variables × results × trials, and gives results × trials. At a corner, such as the end
    of a metric's range, the steeper side counts.
    """
    count = len(variables)
    directions = np.hstack([np.zeros((count, 1)), np.eye(count), -np.eye(count)])
    trials = formula(variables[..., np.newaxis] + steps[..., np.newaxis] * directions[:, np.newaxis]).T
    with np.errstate(invalid="ignore"):
        ahead = np.nan_to_num((trials[1 : count + 1] - trials[0]) / steps, posinf=0, neginf=0)
        behind = np.nan_to_num((trials[0] - trials[count + 1 :]) / steps, posinf=0, neginf=0)
    steeper = np.where(np.abs(ahead) > np.abs(behind), ahead, behind)
    is_smooth = np.abs(ahead - behind) <= _SMOOTH * np.abs(steeper)
    slopes = np.where(is_smooth, (ahead + behind) / 2, steeper)
    # The steps of tiny weights are so small that their bends can overflow.
    with np.errstate(over="ignore"):
        return Derivatives(slopes, np.where(is_smooth, (ahead - behind) / steps, 0))


def jumps(formula: Callable[[Array], Array], variables: Array, reach: Array | float = _REACH) -> Array:
    """For each result, whether the formula has a step while one variable moves by up to this share of itself.

    Slopes then say nothing, as under rounding or CASE. A step is a change that the slopes on either side of
    it do not account for.
    """
    count, results = variables.shape
    growth = np.broadcast_to(reach, variables.shape)[..., np.newaxis] * np.linspace(-1, 1, _STOPS)
    has_step = np.zeros(results, bool)
    for number in range(count):
        trials = variables[..., np.newaxis].repeat(2 * _STOPS, axis=2)
        gap = growth[number, :, 1:2] - growth[number, :, :1]
        trials[number] *= np.exp(np.hstack([growth[number], growth[number] + _SHORT_STEP * gap]))
        values, just_beyond = np.hsplit(formula(trials), 2)
        by_slope = np.abs(just_beyond - values) / _SHORT_STEP
        explained = 2 * np.maximum(by_slope[:, 1:], by_slope[:, :-1]) + 1e-9 * np.abs(values[:, 1:])
        has_step |= (np.abs(np.diff(values)) > explained).any(axis=1)
    return has_step


def nudges(sizes: Array) -> Array:
    """The steps for variables of about these sizes."""
    return NUDGE * np.where(np.abs(sizes) > 0, np.abs(sizes), 1)


def in_trials(metric: Metric, columns: Mapping[str, Array], point: pl.DataFrame) -> Array:
    """The metric as results × trials, from columns of that shape. NaN where it is undefined.

    Other columns that it reads, such as the threshold, come from `point`, which has a row for each result.
    """
    results, trials = next(iter(columns.values())).shape
    frame = pl.DataFrame({name: values.ravel() for name, values in columns.items()}, nan_to_null=True)
    if constants := sorted(metric.reads() - columns.keys()):
        frame = frame.hstack(point[constants][np.repeat(np.arange(results), trials)])
    return values_of(metric, with_metrics(frame, [metric])).reshape(results, trials)


def values_of(metric: Metric, table: pl.DataFrame) -> Array:
    """The table's column for this metric. NaN where it is undefined."""
    return table[metric.name].cast(pl.Float64).to_numpy()
