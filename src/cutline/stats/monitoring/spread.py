"""How far the reference's own periods differ, beyond what their numbers of rows explain.

Rows of one day share its weather, its campaign or its outage, so real periods differ far more than
independent rows would. A period's figure is taken to have two errors: the noise of its rows, and one that all
of them share. The spread of the latter is estimated from the reference's periods, as in a random-effects
meta-analysis, and its tails from their kurtosis.
"""

from dataclasses import dataclass

import numpy as np

from cutline.metrics.record import Array
from cutline.stats.evidence import quotient

FEWEST_PERIODS = 3
_UNSEEN_KURTOSIS = 30  # Over the number of periods. A short reference seldom holds one of the wild ones.


@dataclass(frozen=True)
class Spread:
    """For each series, of one figure's change from the reference."""

    periods: Array  # How many of the reference's periods have the figure.
    independent: Array  # How many independent ones they amount to, where neighbours are alike.
    centre: Array
    noise: Array  # The variance that the rows explain, times the period's size.
    shared: Array  # The variance beyond that.
    kurtosis: Array  # In excess of the normal distribution's.
    p: Array  # Of the test that there is no such variance.

    @classmethod
    def of(
        cls,
        change: Array,
        variance: Array,
        size: Array,
        series: Array,
        count: int,
        *,
        is_distance: bool = False,
    ) -> "Spread":
        """From each period's change, the variance of that if rows are independent, and its size.

        A distance is the size of a change, and so is centred on 0.
        """
        from scipy.special import chdtrc

        def total(values: Array) -> Array:
            return np.bincount(series, values, count)

        periods = total(np.ones(len(series)))
        # Pooled, since a small period that happens to hold no mistake shows no variance of its own.
        noise = quotient(total(variance * np.square(size)), total(size))
        centre = np.zeros(count) if is_distance else quotient(total(change * size), total(size))
        squares = np.square(change - centre[series])
        freedom = np.maximum(periods - 1, 1)

        # DerSimonian and Laird's estimate, with the sizes as weights.
        heterogeneity = total(squares * size)
        spanned = total(size) - quotient(total(np.square(size)), total(size))
        shared = quotient((heterogeneity - freedom * noise).clip(min=0), spanned)
        p = np.where(noise > 0, chdtrc(freedom, quotient(heterogeneity, noise)), heterogeneity == 0)

        standard = quotient(squares, shared[series] + noise[series] / size)
        kurtosis = quotient(periods * total(np.square(standard)), np.square(total(standard))) - 3
        # Slow swings, as of the seasons, leave fewer periods' worth of evidence on the spread.
        residuals = (change - centre[series]) * np.sqrt(size)
        follows = np.diff(series, prepend=-1) == 0
        likeness = quotient(total(residuals * np.roll(residuals, 1) * follows), heterogeneity).clip(0, 0.9)
        if is_distance:
            likeness = np.zeros(count)
        independent = np.maximum(periods * (1 - likeness) / (1 + likeness), FEWEST_PERIODS)
        return cls(
            periods,
            independent,
            centre,
            noise,
            shared,
            kurtosis.clip(min=0),
            np.where(periods < FEWEST_PERIODS, 1, p),
        )

    def is_exceeded_by(self, change: Array, size: Array, series: Array, chance: float) -> Array:
        """Whether each change lies further out than an ordinary period's would, but for this chance."""
        from scipy.special import ndtri, stdtrit

        periods = self.independent[series]
        z = -ndtri(chance)
        # Student's distribution, at a variance of 1. A sample shows only about half of a high kurtosis.
        tail_freedom = 4 + 6 / (2 * self.kurtosis[series] + _UNSEEN_KURTOSIS / periods)
        for_tails = np.maximum(-stdtrit(tail_freedom, chance) * np.sqrt(1 - 2 / tail_freedom) / z, 1)
        t = -stdtrit(periods - 1, chance) * for_tails
        variance = np.square(t) * self.shared[series] + z**2 * self.noise[series] / size
        distance = np.sign(change) * (change - self.centre[series])
        return np.asarray(distance > np.sqrt(variance * (1 + 1 / periods)))
