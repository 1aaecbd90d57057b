"""Confidence levels, and the intervals and tests that follow from a formula.

Arrays have one value for each group. NaN stands for an interval or a test that could not be made.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from cutline.engine.parallel import slices
from cutline.errors import ArgumentError
from cutline.metrics.record import Array, Metric
from cutline.spelling import spell
from cutline.stats.evidence import Unseen

USUAL_LEVEL = 0.95
_NEARLY_ALL = 0.99  # How much of the way to 0 the interval of a significant difference may reach.
_CONTENDERS = 24  # Groups that are tried as the highest rate of a gap, and as the lowest.
_THRESHOLDS_AT_ONCE = 2048
_NO_RATE = 1e-12  # Stands for 0, whose logarithm is needed.

Ends: TypeAlias = tuple[Array, Array]  # The lower ends of intervals, and the upper ends.


@dataclass(frozen=True)
class Level:
    """A two-sided confidence level."""

    value: float

    @classmethod
    def of(cls, interval: float | None) -> "Level | None":
        """The level that the user gave, if any."""
        return None if interval is None else cls.usual(interval)

    @classmethod
    def usual(cls, interval: float | None) -> "Level":
        """The level that the user gave, or else the usual one."""
        if interval is None:
            return cls(USUAL_LEVEL)
        if not (isinstance(interval, float) and 0.5 <= interval <= 0.999):
            raise ArgumentError(
                f"{spell('--interval')} is a level from 0.5 to 0.999, such as 0.95, not {interval}."
            )
        return cls(interval)

    def among(self, picks: float) -> "Level":
        """The level at which so many intervals hold together (Bonferroni)."""
        return Level(1 - (1 - self.value) / max(picks, 1))

    @property
    def tail(self) -> float:
        return (1 - self.value) / 2

    @property
    def z(self) -> float:
        # From the standard library, so that Wilson's intervals do not wait for SciPy to load.
        return NormalDist().inv_cdf(1 - self.tail)

    def t(self, samples: Array) -> Array:
        """Student's multiplier for a spread estimated from this many samples. NaN for fewer than two."""
        from scipy.special import stdtrit

        return np.asarray(stdtrit(_degrees_of_freedom(samples), 1 - self.tail))


def _degrees_of_freedom(samples: Array) -> Array:
    return np.where(samples > 1, samples - 1, np.nan)


# Intervals


def no_ends(groups: int) -> Ends:
    return np.full(groups, np.nan), np.full(groups, np.nan)


def clipped_interval(metric: Metric, value: pl.Series, low: Array, high: Array) -> list[pl.Series]:
    """`NAME_low` and `NAME_high`: within the metric's range, around its value, and null where that is."""
    point = value.cast(pl.Float64).to_numpy()
    low = np.clip(np.minimum(low, point), *metric.range)
    high = np.clip(np.maximum(high, point), *metric.range)
    return [
        pl.Series(f"{metric.name}_low", low, nan_to_null=True),
        pl.Series(f"{metric.name}_high", high, nan_to_null=True),
    ]


def wilson_ends(share: Array, size: Array, level: Level) -> Ends:
    """Wilson's interval for a share of so many rows, which need not be a whole number."""
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = level.z**2 / size
        centre = share + pull / 2
        half_width = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (centre - half_width) / (1 + pull), (centre + half_width) / (1 + pull)


def normal_ends(metric: Metric, value: Array, half_width: Array) -> Ends:
    """Value ± half width, on the log or logit scale that stretches the metric's range to the whole line."""
    low, high = metric.range
    half_width = np.where(half_width > 1e-12 * np.abs(value), half_width, np.nan)  # No spread says nothing.
    if metric.is_raised_by_noise or not np.isfinite(low):
        return value - half_width, value + half_width
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if np.isinf(high):
            return value * np.exp(-half_width / value), value * np.exp(half_width / value)
        width = high - low
        share = (value - low) / width
        odds_ratio = np.exp(half_width / width / (share * (1 - share)))
        lower = low + width * share / (share + (1 - share) * odds_ratio)
        upper = low + width * share / (share + (1 - share) * (1 / odds_ratio))
    return lower, upper


# The gap between the highest and the lowest of several rates


class Rates(NamedTuple):
    """Rates and their intervals, each as groups × thresholds. The wide ends hold for all pairs at once."""

    value: Array
    low: Array
    high: Array
    wide_low: Array
    wide_high: Array


def gap_ends(rates: Rates) -> dict[str, Array]:
    """For each threshold, the ends of the difference and of the ratio between the extreme rates.

    The extremes of many noisy rates lie apart by chance. So the end that claims a gap holds for all pairs of
    groups at once. The other end needs no such allowance: it holds if it does for the one pair that is truly
    furthest apart. Two rates' intervals are joined by Newcombe's method, on a log scale for the ratio.
    """
    least, most = _range_of_gap(rates)
    logs = Rates(*np.log(np.clip(rates, _NO_RATE, None)))
    log_least, log_most = _range_of_gap(logs)
    ratio_low = np.exp(-log_most)
    return {
        "difference_low": least,
        "difference_high": most.clip(max=1),
        "ratio_low": np.where(ratio_low < np.sqrt(_NO_RATE), 0, ratio_low),
        "ratio_high": np.exp(-log_least),
    }


def _range_of_gap(rates: Rates) -> Ends:
    thresholds = rates.value.shape[1]
    least, most = no_ends(thresholds)
    for at in slices(thresholds, _THRESHOLDS_AT_ONCE):
        least[at] = _largest_end(rates.value[:, at], rates.wide_low[:, at], rates.wide_high[:, at], sign=-1)
        most[at] = _largest_end(rates.value[:, at], rates.high[:, at], rates.low[:, at], sign=1)
    is_unknown = np.isnan(rates).any(axis=(0, 1))
    return np.where(is_unknown, np.nan, least.clip(min=0)), np.where(is_unknown, np.nan, most.clip(min=0))


def _largest_end(value: Array, end_of_upper: Array, end_of_lower: Array, sign: int) -> Array:
    """The largest end of any pair's difference, from the ends that the upper and the lower rate take."""
    upper = np.argsort(-end_of_upper, axis=0)[:_CONTENDERS, np.newaxis]
    lower = np.argsort(end_of_lower, axis=0)[np.newaxis, :_CONTENDERS]
    thresholds = np.arange(value.shape[1])
    margin = np.hypot((end_of_upper - value)[upper, thresholds], (end_of_lower - value)[lower, thresholds])
    ends = value[upper, thresholds] - value[lower, thresholds] + sign * margin
    return np.where(upper == lower, -np.inf, ends).max(axis=(0, 1))


# Tests


def two_sided(difference: Array, error: Array, samples: Array) -> Array:
    """The p-value of Student's test of no difference. With infinitely many samples it is the normal test."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):
        p = 2 * stdtr(_degrees_of_freedom(samples), -np.abs(difference) / error)
    # With no spread to go by, equal values are equal and unequal ones cannot be judged.
    without_spread = np.where((difference == 0) & (error == 0), 1, np.nan)
    return np.where(error > 0, p, without_spread)


def holm(p: Array) -> Array:
    """Holm's adjustment: the chance of any false alarm among the tests stays below the level."""
    rising = _rising_order(p)
    adjusted = np.full(len(p), np.nan)
    adjusted[rising] = np.maximum.accumulate(p[rising] * np.arange(len(rising), 0, -1))
    return np.minimum(adjusted, 1)


def benjamini_hochberg(p: Array) -> Array:
    """Benjamini and Hochberg's adjustment: the expected share of false discoveries stays below the level."""
    # `scipy.stats` has this, but takes longer to import than a slice search of a small table takes to run.
    falling = _rising_order(p)[::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[falling] = np.minimum.accumulate(p[falling] * len(falling) / np.arange(len(falling), 0, -1))
    return np.minimum(adjusted, 1)


def _rising_order(p: Array) -> Array:
    """The positions of the tests that were made, from the smallest p-value."""
    return np.argsort(p)[: np.count_nonzero(~np.isnan(p))]


@dataclass(frozen=True)
class Difference:
    """Each group's difference from its baseline in one metric, with an interval and a p-value that agree."""

    value: Array
    baseline_value: Array
    error: Array
    samples: Array  # For Student's t. Infinite for a normal test.
    unseen: Unseen | None = None
    # Where the method gives ends and a p-value of its own, in place of those that follow from the error.
    ends: Ends | None = None
    p: Array | None = None
    is_robust: bool = False  # Whether the test holds on thin evidence as it is, as DeLong's does.

    @classmethod
    def joined(cls, parts: Sequence["Difference"], groups: Array) -> "Difference":
        """From parts that were made by one method. `groups` numbers their groups, end to end."""
        order = np.argsort(groups)

        def join(arrays: Sequence[Array]) -> Array:
            return np.concatenate(arrays, axis=-1)[..., order]

        unseen = [part.unseen for part in parts if part.unseen is not None]
        ends = [np.array(part.ends) for part in parts if part.ends is not None]
        p_values = [part.p for part in parts if part.p is not None]
        whole = cls(
            value=join([part.value for part in parts]),
            baseline_value=join([part.baseline_value for part in parts]),
            error=join([part.error for part in parts]),
            samples=join([part.samples for part in parts]),
            p=join(p_values) if p_values else None,
        )
        if unseen:
            effects = join([part.effects for part in unseen])
            shares = join([part.shares for part in unseen])
            least = join([part.least for part in unseen])
            whole = replace(whole, unseen=Unseen(effects, shares, least))
        if ends:
            low, high = join(ends)
            whole = replace(whole, ends=(low, high))
        return whole

    def of_maxima(self) -> "Difference":
        """With a larger error: one row can move a maximum in a way that no weighting of the rows shows."""
        assert self.unseen is not None
        return replace(self, error=np.hypot(self.error, self.unseen.least))

    def columns(self, level: Level, width: float) -> dict[str, Array]:
        """The columns of `compare`. `width` is that of the metric's range, which no difference can exceed."""
        difference = self.value - self.baseline_value
        rounding = 1e-12 * np.abs(self.value)  # Weighted sums in another order differ in their last bits.
        difference = np.where(np.abs(difference) <= rounding, 0, difference)
        error = np.where(np.abs(self.error) <= rounding, 0, self.error)
        multiplier = level.t(self.samples)
        half_width = multiplier * error

        # The margins below and above the difference, as 2 × groups.
        if self.unseen is not None:
            margins = self.unseen.margins(half_width, level.tail)
            if not self.is_robust:
                error = np.where(difference > 0, margins[0], margins[1]) / multiplier
            margins = np.maximum(margins, self.unseen.least * -np.log(2 * level.tail))
        elif self.ends is not None:
            margins = np.array([difference - self.ends[0], self.ends[1] - difference])
        else:
            margins = np.array([half_width, half_width])

        p = two_sided(difference, error, self.samples) if self.p is None else self.p
        p = np.where(np.isnan(difference), np.nan, p)
        below, above = _margins_that_agree(margins, difference, half_width, p, level)
        return {
            "value": self.value,
            "baseline_value": self.baseline_value,
            "difference": difference,
            "difference_low": np.maximum(difference - below, -width),
            "difference_high": np.minimum(difference + above, width),
            "p_value": p,
        }


def _margins_that_agree(
    margins: Array, difference: Array, half_width: Array, p: Array, level: Level
) -> Array:
    """The margins, moved so that the interval leaves out 0 just where the test is significant."""
    from scipy.special import ndtri

    distance = np.abs(difference)
    is_toward_zero = np.array([difference > 0, difference < 0])
    is_undecided = p >= 2 * level.tail
    short_of_zero = np.maximum(distance * _NEARLY_ALL, np.where(half_width < distance, half_width, 0))
    margins = np.where(is_toward_zero & ~is_undecided, np.minimum(margins, short_of_zero), margins)
    # An undecided test keeps 0 inside the interval, at least as far in as its p-value puts it.
    past_zero = distance / np.clip(-ndtri(p / 2) / level.z, 0.75, 1)
    margins = np.where(is_toward_zero & is_undecided, np.maximum(margins, past_zero), margins.clip(min=0))
    return np.where(np.isnan(p), np.nan, margins)
