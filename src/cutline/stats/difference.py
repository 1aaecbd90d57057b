"""A model's difference from the baseline in one metric, with an interval and a p-value that agree."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cutline.metrics.record import Array
from cutline.stats.draws import Level
from cutline.stats.evidence import unseen_margin
from cutline.stats.p_values import two_sided

_NEAR = 0.99  # Of the way to 0.


class Unseen(NamedTuple):
    """What one row that the sample lacks could do, by group."""

    effects: Array  # The furthest that it moves the figure down, and up.
    shares: Array  # How much of each to allow for.
    least: Array  # The effect of a row of the scarcer class. However alike two models seem, that may differ.

    def paired(self, baseline: Array) -> "Unseen":
        """For the difference, which falls where the model's figure does or the baseline's rises."""
        effects, shares = (values[::-1, baseline] for values in (self.effects, self.shares))
        is_own = self.effects * self.shares >= effects * shares
        least = np.maximum(self.least, self.least[baseline])
        return Unseen(np.where(is_own, self.effects, effects), np.where(is_own, self.shares, shares), least)


@dataclass(frozen=True)
class Difference:
    """One metric, by group. `samples` is for Student's t, and infinite for a normal test."""

    value: Array
    baseline_value: Array
    error: Array
    samples: Array
    unseen: Unseen | None = None
    ends: tuple[Array, Array] | None = None  # Where the method has its own, and its own p-value.
    p: Array | None = None
    is_robust: bool = False  # Whether its test holds on thin evidence as it is, as DeLong's does.

    def of_maxima(self) -> "Difference":
        """Where a maximum lies can turn on one row, in a way that no weighting of the rows shows."""
        assert self.unseen is not None
        return replace(self, error=np.hypot(self.error, self.unseen.least))

    def columns(self, level: Level, width: float) -> dict[str, Array]:
        """`width` is that of the metric's range, which no difference can exceed."""
        from scipy.special import ndtri

        difference = self.value - self.baseline_value
        dust = 1e-12 * np.abs(self.value)  # Weighted sums in another order differ in their last bits.
        difference, error = (np.where(np.abs(x) <= dust, 0, x) for x in (difference, self.error))
        half, is_toward_zero = level.t(self.samples) * error, np.array([difference > 0, difference < 0])
        margins = np.array(
            [half] * 2 if self.ends is None else [difference - self.ends[0], self.ends[1] - difference]
        )
        if self.unseen is not None:
            margins = unseen_margin(self.unseen.effects, self.unseen.shares, half, level)
            error = error if self.is_robust else np.where(difference > 0, *margins) / level.t(self.samples)
            margins = np.maximum(margins, self.unseen.least * -np.log(2 * level.tail))
        p = two_sided(difference, error, self.samples) if self.p is None else self.p
        p = np.where(np.isnan(difference), np.nan, p)
        is_undecided = p >= 2 * level.tail
        # A test that has decided keeps 0 outside the interval.
        most = np.maximum(np.abs(difference) * _NEAR, np.where(half < np.abs(difference), half, 0))
        margins = np.where(is_toward_zero & ~is_undecided, np.minimum(margins, most), margins)
        # An undecided test keeps 0 inside the interval, at least as far in as its p-value puts it.
        reach = np.abs(difference) / np.clip(-ndtri(p / 2) / level.z, 0.75, 1)
        margins = np.where(is_toward_zero & is_undecided, np.maximum(margins, reach), margins.clip(0))
        margins = np.where(np.isnan(p), np.nan, margins)
        return {
            "value": self.value,
            "baseline_value": self.baseline_value,
            "difference": difference,
            "difference_low": np.maximum(difference - margins[0], -width),
            "difference_high": np.minimum(difference + margins[1], width),
            "p_value": p,
        }
