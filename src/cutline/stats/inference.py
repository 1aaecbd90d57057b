"""Confidence levels, the names of the methods, and the intervals and tests that are plain formulas.

Arrays have one value for each group. NaN stands for an interval or a test that could not be made.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, get_args

import numpy as np
import polars as pl

from cutline.engine.parallel import slices
from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array, Metric
from cutline.spelling import spell

USUAL_LEVEL = 0.95
_CONTENDERS = 24  # Groups that are tried as the highest rate of a gap, and as the lowest.
_THRESHOLDS_AT_ONCE = 2048
_NO_RATE = 1e-12  # Stands for 0, whose logarithm is needed.

Ends: TypeAlias = tuple[Array, Array]  # The lower ends of intervals, and the upper ends.
Approach: TypeAlias = Literal["auto", "textbook", "exact"]  # The values of `--interval-method`.
APPROACHES = get_args(Approach)


@dataclass(frozen=True)
class Level:
    """A two-sided confidence level, and the way in which intervals are made."""

    value: float
    method: Approach = "auto"

    @classmethod
    def of(cls, interval: float | None, method: Approach | None = None) -> "Level | None":
        """What the user asked for, if anything. A method alone asks for the usual level."""
        return None if interval is None and method is None else cls.usual(interval, method)

    @classmethod
    def usual(cls, interval: float | None, method: Approach | None = None) -> "Level":
        """What the user asked for, or else the usual level and method."""
        if method is not None and method not in APPROACHES:
            raise ArgumentError(
                f'{spell("--interval-method")} is one of {listing(APPROACHES)}, not "{method}".'
            )
        if interval is not None and not (isinstance(interval, float) and 0.5 <= interval <= 0.999):
            raise ArgumentError(
                f"{spell('--interval')} is a level from 0.5 to 0.999, such as 0.95, not {interval}."
            )
        return cls(interval or USUAL_LEVEL, method or "auto")

    def among(self, picks: float) -> "Level":
        """The level at which so many intervals hold together (Bonferroni)."""
        return replace(self, value=1 - (1 - self.value) / max(picks, 1))

    @property
    def as_options(self) -> dict[str, Any]:
        """For a verb."""
        return {"interval": self.value, "interval_method": self.method}

    @property
    def is_guarded(self) -> bool:
        """Whether intervals allow for skew and for thin evidence."""
        return self.method == "auto"

    def method_for(self, metric: Metric) -> str:
        """The name of the method that gives this metric its interval."""
        if metric.interval == "wilson":
            return "Clopper-Pearson" if self.method == "exact" else "Wilson"
        if metric.interval == "delong":
            return "DeLong"
        return "bootstrap" if metric.is_resampled else "delta method"

    @property
    def tail(self) -> float:
        return (1 - self.value) / 2

    @property
    def z(self) -> float:
        # From the standard library, so that Wilson's intervals do not wait for SciPy to load.
        return NormalDist().inv_cdf(1 - self.tail)

    def t(self, samples: Array) -> Array:
        """Student's multiplier for a spread estimated from this many samples. NaN for fewer than two."""
        if np.isinf(samples).all():
            return np.full(len(samples), self.z)
        from scipy.special import stdtrit

        return np.asarray(stdtrit(_degrees_of_freedom(samples), 1 - self.tail))


def refuse_exact(subject: str, reason: str = "It is only for shares.") -> NoReturn:
    raise ArgumentError(f"{spell('--interval-method', 'exact')} has no meaning for {subject}. {reason}")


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


def wilson_ends(share: Array, size: Array, z: Array | float) -> Ends:
    """Wilson's interval for a share of so many rows, which need not be a whole number."""
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = z**2 / size
        centre = share + pull / 2
        half_width = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (centre - half_width) / (1 + pull), (centre + half_width) / (1 + pull)


def clopper_pearson_ends(hits: Array, misses: Array, level: Level) -> Ends:
    """The exact interval for a share."""
    from scipy.special import betaincinv

    low = np.where(hits > 0, betaincinv(hits, misses + 1, level.tail), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - level.tail), 1)
    return low, high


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


def ratio_ends(rates: Rates, reference: int | None, eligible: Array) -> Ends:
    """The ends of each group's rate over the reference's, for one threshold. The arrays are by group.

    With no `reference` it is over the highest of the `eligible` rates, and so the least of its ratios to each
    of those. The lower end holds if it does for the group that is truly highest. The upper end must hold
    against all of them at once, and takes the wide ends.
    """
    logs = Rates(*np.log(np.clip(rates, _NO_RATE, None)))
    if reference is None:
        others = np.flatnonzero(eligible)
        others = others[np.argsort(-rates.wide_high[others])[:_CONTENDERS]]
        own_high, other_low = logs.wide_high, logs.wide_low
    else:
        others = np.array([reference])
        own_high, other_low = logs.high, logs.low
    gap = logs.value[:, np.newaxis] - logs.value[others]
    below = np.hypot((logs.value - logs.low)[:, np.newaxis], (logs.high - logs.value)[others])
    above = np.hypot((own_high - logs.value)[:, np.newaxis], (logs.value - other_low)[others])
    # A rate of 0 has no logarithm to add a margin to, so its upper end stands in for it.
    highest = np.where(
        rates.value[:, np.newaxis] > 0, gap + above, own_high[:, np.newaxis] - other_low[others]
    )
    is_itself = np.arange(len(gap))[:, np.newaxis] == others
    low, high = (np.exp(np.where(is_itself, 0, end).min(axis=1)) for end in (gap - below, highest))
    return np.where(low < np.sqrt(_NO_RATE), 0, low), np.where(high > 1 / np.sqrt(_NO_RATE), np.inf, high)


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
