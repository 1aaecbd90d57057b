"""What an ordinary period is like: the tests of `monitor`, run on the reference's own periods."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutline.columns import SCORE_SHIFT
from cutline.metrics.record import Array
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.histograms import score_shift
from cutline.stats.monitoring.noise import Change, Changes, Influence
from cutline.stats.monitoring.spread import FEWEST_PERIODS, Spread

_UNEVEN = 0.03  # The chance that periods of independent rows are taken to differ by more than noise.
_MEAN_SQUARED_SHIFT = np.pi**2 / 12  # Of Kolmogorov's distribution.


@dataclass(frozen=True)
class Ordinary:
    """It is worked out only once some period has a change to judge."""

    read: Callable[[], Changes | None]  # Those of the reference's periods, if it has any.
    tests: Mapping[str, Callable[[Changes], Change]]
    series_count: int

    def is_unusual(self, test: str, change: Array, size: Array, series: Array, chance: float) -> Array:
        """Whether each change is also rare among the reference's periods, where those differ beyond noise."""
        if not len(change) or not self._spreads:
            return np.ones(len(change), bool)
        spread = self._spreads[test]
        is_judged = self.is_uneven[series] & (spread.periods[series] >= FEWEST_PERIODS)
        return np.asarray(~is_judged | spread.is_exceeded_by(change, size, series, chance))

    @cached_property
    def is_uneven(self) -> Array:
        """For each series. Few periods may show it in only one figure, and it then holds for all."""
        p = np.min([spread.p for spread in self._spreads.values()], axis=0)
        return np.asarray(p < _UNEVEN / len(self._spreads))

    @cached_property
    def _spreads(self) -> dict[str, Spread]:
        changes = self.read()
        if changes is None:
            return {}
        periods = changes.periods
        bins = periods.histograms
        reference_rows = changes.reference.histograms.effective_rows[periods.series]
        # Each period is a part of the reference, and so lies nearer to it than a new one would.
        apart = np.sqrt(quotient(np.ones(1), 1 - bins.effective_rows / reference_rows))
        shift = score_shift(bins, periods.placement) * apart
        variance = _MEAN_SQUARED_SHIFT / bins.effective_rows
        spreads = {
            SCORE_SHIFT: Spread.of(
                shift, variance, bins.size, periods.series, self.series_count, is_distance=True
            )
        }
        for name, test in self.tests.items():
            change = test(changes)
            defined = np.flatnonzero(np.isfinite(change.now - change.before + change.tested))
            variance = Influence.in_sample(periods, defined, change.slopes(defined).period).variance
            spreads[name] = Spread.of(
                change.tested[defined],
                variance,
                change.weight[defined],
                periods.series[defined],
                self.series_count,
            )
        return spreads
