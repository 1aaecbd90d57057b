"""Which changes are both beyond noise and large enough to matter, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from cutline.columns import ESTIMATED, REFERENCE, SCORE_SHIFT, UNLABELLED
from cutline.metrics.record import Array, Metric
from cutline.stats.monitoring.changes import Change, Changes
from cutline.stats.monitoring.drift import shift_margin
from cutline.stats.monitoring.figures import growth
from cutline.verbs.monitor.tolerance import Tolerance
from cutline.wording import number

FALSE_ALARMS = 0.05  # The chance of any alert in a whole table, if nothing changes.
# A table with fewer periods is judged as if it had so many. It will grow, and be looked at again each time.
FEWEST_PERIODS = 52
# The shares of that chance. Labels are the scarcest evidence, so their tests get the most.
_SHIFT, _FLAG_RATE, _ESTIMATES, _MEASURED, _CALIBRATION = 0.05, 0.05, 0.1, 0.6, 0.14
ARRIVALS = 0.02  # For each of: rows that did not come, a new group, and rows with no score.
_EITHER_WAY = 0
_WORSE = {"high": -1, "low": 1, None: _EITHER_WAY}
_Found: TypeAlias = Iterator[tuple[int, str]]  # Periods, each with a clause.


@dataclass(frozen=True)
class Alerts:
    """Judges some periods."""

    changes: Changes
    columns: Mapping[str, Array]  # Of the result.
    metrics: Sequence[Metric]
    tolerance: Tolerance
    chance: float  # Of a false alert in one period.

    def texts(self) -> list[str | None]:
        """For each period, what moved."""
        clauses, gaps = defaultdict(list), defaultdict(list)
        measured = list(chain(*map(self._measured, self.metrics)))
        for group, text in chain(
            self._shift(), self._flag_rate(), *map(self._estimate, self.metrics), measured
        ):
            clauses[group].append(text)
        for group, text in chain(*map(self._calibration, self.metrics)):
            gaps[group].append(text)
        for group, texts in gaps.items():
            clauses[group].append(f"the calibration no longer holds: {', and '.join(texts)}")
        for group in {*gaps, *dict(measured)}:
            if (share := 1 - self.columns[UNLABELLED][group]) < 0.995:
                clauses[group].append(f"only {max(share, 0.01):.0%} of the rows have labels")
        return ["; ".join(clauses[group]) or None for group in range(len(self.changes.follows))]

    def _shift(self) -> _Found:
        periods, reference, shift = self.changes.periods, self.changes.reference, self.columns[SCORE_SHIFT]
        rows = periods.histograms.effective_rows, reference.histograms.effective_rows[periods.series]
        is_real = shift > shift_margin(*rows, self.chance * _SHIFT)
        least = self.tolerance.least(SCORE_SHIFT, 1, (0, 2))  # A share of all rows, with no end nearby.
        for group in np.flatnonzero(is_real & (shift >= least)).tolist():
            yield group, f"the scores shifted by {number(shift[group])}"

    def _flag_rate(self) -> _Found:
        change = self.changes.in_flag_rate()
        least = self.tolerance.least("flag_rate", change.before)
        for group, _ in self._beyond(change, least, _FLAG_RATE, _EITHER_WAY, on_labels=False):
            yield group, _moved("flag_rate", change.before[group], change.now[group])

    def _estimate(self, metric: Metric) -> _Found:
        change = self.changes.in_estimate(metric)
        before = self._shown(metric, REFERENCE, change.before)
        for group, _ in self._in_metric(metric, change, _ESTIMATES, _WORSE[metric.best], on_labels=False):
            yield group, _moved(ESTIMATED + _title(metric), before[group], change.now[group])

    def _measured(self, metric: Metric) -> _Found:
        change = self.changes.in_measured(metric)
        before, now = self._shown(metric, REFERENCE, change.before), self._shown(metric, "", change.now)
        for group, remark in self._in_metric(metric, change, _MEASURED, _WORSE[metric.best], on_labels=True):
            yield group, _moved(_title(metric), before[group], now[group]) + remark

    def _calibration(self, metric: Metric) -> _Found:
        change = self.changes.in_calibration(metric)
        now = self._shown(metric, "", change.now)
        for group, remark in self._in_metric(metric, change, _CALIBRATION, _EITHER_WAY, on_labels=True):
            expected = number(change.before[group])
            yield group, f"{_title(metric)} is {number(now[group])} where {expected} was expected{remark}"

    def _shown(self, metric: Metric, prefix: str, values: Array) -> Array:
        """The table's own figure, which may be more exact than the bins give. A total is told per row."""
        return values if growth(metric) else self.columns[prefix + metric.name]

    def _in_metric(
        self, metric: Metric, change: Change, share: float, sign: int, *, on_labels: bool
    ) -> _Found:
        least = self.tolerance.least(metric.name, self.changes.before(metric), metric.range)
        return self._beyond(change, least, share / len(self.metrics), sign, on_labels=on_labels)

    def _beyond(self, change: Change, least: Array, share: float, sign: int, *, on_labels: bool) -> _Found:
        """The periods whose change counts, each with a remark. One on labels may take two periods to show."""
        size = change.size
        groups = np.flatnonzero((np.abs(size) >= least) & (size != 0) & (size * sign >= 0))
        if not len(groups):
            return
        z = -NormalDist().inv_cdf(self.chance * share / (1 if sign else 2) / (1 + on_labels))  # Bonferroni.
        needed = self.changes.periods_needed(change, groups, z, in_pairs=on_labels)
        for group, periods in zip(groups[needed > 0].tolist(), needed[needed > 0].tolist(), strict=True):
            yield group, " (judged together with the period before)" * (periods == 2)


def _title(metric: Metric) -> str:
    return metric.name + " per row" * (growth(metric) == 1)


def _moved(name: str, before: float, now: float) -> str:
    return f"{name} {'fell' if now < before else 'rose'} from {number(before)} to {number(now)}"
