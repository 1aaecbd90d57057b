"""From a figure's `Influence` to its interval, and to the test of a difference.

Arrays have one value for each result. NaN stands for an interval or a test that could not be made.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import FEWEST_UNITS, effective_buckets, quotient
from cutline.stats.guard import guarded
from cutline.stats.inference import Ends, Level, two_sided
from cutline.stats.influence import Influence

_NEARLY_ALL = 0.99  # How much of the way to 0 the interval of a significant difference may reach.
# Of a variance from buckets, once strata have explained their part. It is too noisy for less.
_LEAST_LEFT = 0.2
_ROUNDING = 1e-12  # Weighted sums in another order differ by less than this share.


class Design(NamedTuple):
    """What it does to a figure that its rows are not independent, are few, or were drawn in strata."""

    effect: Array  # The ratio of its variance to that of independent rows.
    samples: Array  # For Student's t.
    t: Array
    bunch: Array  # How many rows come together with an unseen one.

    @classmethod
    def of(cls, influence: Influence, level: Level) -> "Design":
        design = cls._of_units(influence, level)
        if not influence.stratum_effects.shape[1]:
            return design
        explained = quotient(np.square(influence.stratum_effects).sum(axis=1), influence.variance)
        least = _LEAST_LEFT * design.effect if influence.bucket_weights.shape[1] else 1e-12
        return design._replace(effect=np.maximum(design.effect - explained, least))

    @classmethod
    def _of_units(cls, influence: Influence, level: Level) -> "Design":
        weights = influence.bucket_weights
        if not weights.shape[1]:
            ones = np.ones(len(weights))
            return cls(ones, influence.samples, level.t(influence.samples), ones)

        buckets = effective_buckets(weights)
        shares = quotient(weights, weights.sum(axis=1, keepdims=True))
        # A large unit pulls the figure toward its own, which hides its effect. The jackknife undoes that.
        effects = quotient(influence.bucket_effects, 1 - shares)
        variance = np.square(effects).sum(axis=1) * quotient(buckets - 1, buckets)
        # Where hardly any row is wrong, little shows how alike a unit's rows are. So one unseen row is
        # counted too. The more of the variance it makes up, the more of its unit it brings along.
        unseen = np.square(influence.unseen.max(axis=1)) * level.is_guarded
        of_rows = influence.variance + unseen
        share_unseen = quotient(unseen, of_rows)
        variance += unseen * np.maximum(share_unseen * influence.unit_rows, 1)
        effect = np.where(of_rows > 0, quotient(variance, of_rows), 1)
        bunch = np.maximum(effect, 1) ** share_unseen

        # The variance rests on the large units even more than the figure does.
        squares = np.square(shares)
        in_variance = quotient(squares.sum(axis=1) ** 3, np.square((squares * shares).sum(axis=1)))
        samples = np.sqrt(buckets * np.maximum(in_variance, FEWEST_UNITS)) * (influence.samples > 0)
        return cls(np.maximum(effect, influence.least_design_effect), samples, level.t(samples), bunch)

    @property
    def z(self) -> Array:
        """How many standard errors of independent rows the ends lie away."""
        return np.asarray(self.t * np.sqrt(self.effect))

    @property
    def unseen_z(self) -> Array:
        """The same for unseen rows."""
        return np.asarray(self.t * np.sqrt(self.bunch))


def interval(value: Array, influence: Influence, level: Level) -> Ends:
    """The ends for a figure."""
    design = Design.of(influence, level)
    plain = design.z * np.sqrt(influence.variance)
    if level.is_guarded:
        skewed = influence.margins(design.z) + _for_bias(influence)
        margins = guarded(
            plain, skewed, influence.unseen_margins(design.z, design.unseen_z), influence.thinness
        )
        # If not even an unseen row moves the figure, nothing shows how it varies.
        margins = np.where(margins.sum(axis=0) > _ROUNDING * np.abs(value), margins, np.nan)
    else:
        margins = plain + _for_bias(influence)
    return value - margins[0], value + margins[1]


def _for_bias(influence: Influence) -> Array:
    """A bias moves one end out, and never the other in."""
    return np.array([influence.bias, -influence.bias]).clip(min=0)


class Difference(NamedTuple):
    """A metric of some models, and of the baseline in the same segments."""

    value: Array
    baseline_value: Array
    influence: Influence  # On the difference.
    test: str  # The name of the method.
    # Its standard error, over what that would be for independent models. Models that are very alike on the
    # rows seen are unlikely to be far apart on others, so the test allows for only this share of unseen rows.
    unlikeness: Array | float = 1
    p: Array | None = None  # Where the method has a p-value of its own.

    @classmethod
    def of(cls, value: Array, influence: Influence, baseline: Array, test: str) -> "Difference":
        """Each result against the one that `baseline` numbers, paired only by their buckets."""
        of_baseline = influence[baseline]
        difference = influence.minus(of_baseline)
        apart = np.square(influence.bucket_effects).sum(axis=1) + np.square(of_baseline.bucket_effects).sum(
            axis=1
        )
        together = np.square(difference.bucket_effects).sum(axis=1)
        return cls(value, value[baseline], difference, test, unlikeness_of(together, apart))

    def table(self, metric: Metric, level: Level) -> pl.DataFrame:
        """The columns of `compare`. The interval leaves out 0 just where the test is significant."""
        influence = self.influence
        difference = self.value - self.baseline_value
        difference = np.where(np.abs(difference) <= _ROUNDING * np.abs(self.value), 0, difference)
        design = Design.of(influence, level)
        plain = design.z * np.sqrt(influence.variance)
        of_test = np.array([plain, plain])
        margins = of_test
        if level.is_guarded:
            of_one_more_row = design.t * influence.unseen.T * self.unlikeness
            skewed = np.hypot(np.maximum(influence.margins(design.z), plain), of_one_more_row)
            skewed += _for_bias(influence)
            unseen = influence.unseen_margins(design.z, design.unseen_z)
            of_test = guarded(plain, skewed, unseen * self.unlikeness, influence.thinness)
            margins = np.maximum(of_test, unseen)

        toward_zero = np.where(difference > 0, of_test[0], of_test[1])
        p = _p_value(np.abs(difference), plain, toward_zero, design)
        if self.p is not None:
            p = np.where(np.isnan(difference + design.t), np.nan, self.p)
        below, above = _margins_that_agree(margins, difference, toward_zero, p, level)
        width = np.ptp(metric.range)
        figures = {
            "value": self.value,
            "baseline_value": self.baseline_value,
            "difference": difference,
            "difference_low": np.maximum(difference - below, -width),
            "difference_high": np.minimum(difference + above, width),
            "p_value": p,
        }
        return pl.DataFrame(figures, nan_to_null=True).with_columns(test=pl.lit(self.test))


def unlikeness_of(variance: Array, if_independent: Array) -> Array:
    """`Difference.unlikeness`, from the variance of a difference and the sum of the two models' variances."""
    return np.where(if_independent > 0, np.sqrt(quotient(variance, if_independent)).clip(max=1), 1)


def _p_value(distance: Array, plain: Array, margin: Array, design: Design) -> Array:
    """From the multiplier at which the margin would just reach 0.

    The plain margin grows with the multiplier. What skew and unseen rows add to it grows with its square.
    """
    error = plain / design.t
    pull = (margin - plain).clip(min=0) / np.square(design.t)
    return two_sided(distance, (error + np.sqrt(np.square(error) + 4 * pull * distance)) / 2, design.samples)


def _margins_that_agree(margins: Array, difference: Array, of_test: Array, p: Array, level: Level) -> Array:
    """The margins, with the one toward 0 moved where the interval and the test would disagree."""
    from scipy.special import ndtri

    distance = np.abs(difference)
    margin = np.where(difference > 0, margins[0], margins[1])
    short_of_zero = np.maximum(distance * _NEARLY_ALL, np.where(of_test < distance, of_test, 0))
    # An undecided test keeps 0 inside the interval, about as far in as its p-value puts it.
    past_zero = distance / np.clip(-ndtri(p / 2) / level.z, 0.75, 1)
    if_undecided = np.where(margin < distance, past_zero, margin)
    margin = np.where(p < 2 * level.tail, np.minimum(margin, short_of_zero), if_undecided)
    margins = np.where([difference > 0, difference < 0], margin, margins)
    return np.where(np.isnan(p), np.nan, margins)
