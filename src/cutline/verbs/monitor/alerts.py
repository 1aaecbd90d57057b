"""Which changes are both beyond noise and large enough to matter, in words."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist

import numpy as np

from cutline.columns import ESTIMATED, SCORE_SHIFT
from cutline.metrics.record import Array, Metric
from cutline.stats.monitoring.changes import Figure, Slopes, flag_rate_slopes, growth, periods_needed
from cutline.stats.monitoring.drift import shift_margin
from cutline.stats.monitoring.sample import Sample, Way
from cutline.verbs.monitor.tolerance import Tolerance
from cutline.wording import number

FALSE_ALARMS = 0.05  # The chance of any alert in a whole table, if nothing changes.
# A table with fewer periods is judged as if it had so many. It will grow, and be looked at again each time.
FEWEST_PERIODS = 52
# The shares of that chance. Labels are the scarcest evidence, so their tests get the most.
_SCORES, _ESTIMATES, _MEASURED, _CALIBRATION = 0.1, 0.1, 0.6, 0.2
_WAYS: tuple[Way, ...] = ("estimated", "measured", "expected")
_WORSE = {"high": -1, "low": 1, None: 0}


@dataclass(frozen=True)
class Alerts:
    """Judges some periods."""

    periods: Sample
    reference: Sample
    follows: Array  # Whether each comes right after another period of its model and segment.
    metrics: Sequence[Metric]
    tolerance: Tolerance
    chance: float  # Of a false alert in one period.
    shown: Callable[[str, bool], Array]  # A measured column of the periods, or else of the reference.
    _found: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))

    def texts(self, shift: Array) -> list[str | None]:
        """For each period, what moved."""
        self._scores(shift)
        for test in (self._estimate, self._measured):
            for metric in self.metrics:
                test(metric)
        gaps = defaultdict(list)
        for group, text in (found for metric in self.metrics for found in self._calibration(metric)):
            gaps[group].append(text)
        for group, texts in gaps.items():
            self._found[group].append(f"the calibration no longer holds: {', and '.join(texts)}")
        return ["; ".join(self._found[group]) or None for group in range(len(shift))]

    def _z(self, share: float, tests: int) -> float:
        """For one of so many one-sided tests (Bonferroni)."""
        return -NormalDist().inv_cdf(self.chance * share / tests)

    def _scores(self, shift: Array) -> None:
        periods, reference, series = self.periods, self.reference, self.periods.series
        rows = periods.histograms.effective_rows, reference.histograms.effective_rows[series]
        is_real = shift > shift_margin(*rows, self.chance * _SCORES / 2)
        for group in np.flatnonzero(is_real & (shift >= self.tolerance.least(SCORE_SHIFT, 1))).tolist():
            self._found[group].append(f"the scores shifted by {number(shift[group])}")
        now, before = periods.flag_rate, reference.flag_rate[series]
        groups = np.flatnonzero(np.abs(now - before) >= self.tolerance.least("flag_rate", before))
        slopes = Slopes(flag_rate_slopes(periods, groups), -flag_rate_slopes(reference, series[groups]))
        needed = periods_needed(
            periods, reference, groups, (now - before)[groups], slopes, self._z(_SCORES, 4), None
        )
        for group in groups[needed > 0].tolist():
            self._found[group].append(_moved("flag_rate", before[group], now[group]))

    def _figures(self, metric: Metric) -> tuple[dict[Way, Figure], dict[Way, Figure], dict[Way, Array]]:
        """The periods' and the reference's; and the latter's values for each period."""
        figure = partial(Figure, metric, reference=self.reference, is_total=growth(metric) == 1)
        now, then = ({way: figure(own, way) for way in _WAYS} for own in (self.periods, self.reference))
        return now, then, {way: own.value[self.periods.series] for way, own in then.items()}

    def _judged(
        self,
        metric: Metric,
        change: Array,
        also: Array,
        slopes: Callable[[Array], Slopes],
        share: float,
        sign: int,
        *,
        in_pairs: bool,
    ) -> Iterator[tuple[int, str]]:
        """The periods whose change counts, each with a remark. It must show in `also` too, with this sign."""
        reference = self._figures(metric)[2]["measured"]
        least = self.tolerance.least(metric.name, reference, is_bounded=bool(np.isfinite(metric.range).all()))
        size = _lesser(change, also)
        groups = np.flatnonzero((np.abs(size) >= least) & (size != 0) & (size * sign >= 0))
        z = self._z(share, len(self.metrics) * (1 if sign else 2) * (1 + in_pairs))
        follows = self.follows if in_pairs else None
        needed = periods_needed(
            self.periods, self.reference, groups, change[groups], slopes(groups), z, follows
        )
        labelled = self.periods.size("measured") / self.periods.size("estimated")
        for group, periods in zip(groups[needed > 0].tolist(), needed[needed > 0], strict=True):
            remarks = ["for the second period running"] * int(periods == 2)
            if in_pairs and labelled[group] < 0.995:
                remarks.append(f"on the {max(labelled[group], 0.01):.0%} of rows that have labels")
            yield group, f" ({', '.join(remarks)})" if remarks else ""

    def _estimate(self, metric: Metric) -> None:
        (now, then, before), series = self._figures(metric), self.periods.series
        value = now["estimated"].value

        def slopes(groups: Array) -> Slopes:
            return now["estimated"].slopes(groups) - then["estimated"].slopes(series[groups])

        # Against the reference's own estimate, which has the same bias from fitting the calibration.
        change, seen = value - before["estimated"], value - before["measured"]
        for group, _ in self._judged(
            metric, change, seen, slopes, _ESTIMATES, _WORSE[metric.best], in_pairs=False
        ):
            was = self._as_shown(metric, before["measured"], of_periods=False)[group]
            self._found[group].append(_moved(ESTIMATED + _title(metric), was, value[group]))

    def _measured(self, metric: Metric) -> None:
        (now, then, before), series = self._figures(metric), self.periods.series

        def slopes(groups: Array) -> Slopes:
            return now["measured"].slopes(groups) - then["measured"].slopes(series[groups])

        # Labels may come first for the flagged rows. What that alone explains is no change.
        picking = now["expected"].value - now["estimated"].value - before["expected"] + before["estimated"]
        seen = now["measured"].value - before["measured"]
        change = _lesser(seen, seen - np.nan_to_num(picking))
        was = self._as_shown(metric, before["measured"], of_periods=False)
        value = self._as_shown(metric, now["measured"].value, of_periods=True)
        for group, remark in self._judged(
            metric, change, seen, slopes, _MEASURED, _WORSE[metric.best], in_pairs=True
        ):
            self._found[group].append(_moved(_title(metric), was[group], value[group]) + remark)

    def _calibration(self, metric: Metric) -> Iterator[tuple[int, str]]:
        (now, then, before), series = self._figures(metric), self.periods.series

        def slopes(groups: Array) -> Slopes:
            own, fitted = (
                side["measured"].slopes(at) - side["expected"].slopes(at)
                for side, at in ((now, groups), (then, series[groups]))
            )
            return own - fitted

        expected = now["expected"].value
        gap, value = (
            now["measured"].value - expected,
            self._as_shown(metric, now["measured"].value, of_periods=True),
        )
        change = gap - (before["measured"] - before["expected"])
        for group, remark in self._judged(metric, change, gap, slopes, _CALIBRATION, 0, in_pairs=True):
            yield (
                group,
                f"{_title(metric)} is {number(value[group])} where {number(expected[group])} was expected{remark}",
            )

    def _as_shown(self, metric: Metric, values: Array, *, of_periods: bool) -> Array:
        """The table's own figure, which may be more exact than the bins give."""
        return values if growth(metric) else self.shown(metric.name, of_periods)


def _lesser(first: Array, second: Array) -> Array:
    """Whichever is nearer 0. It is 0 where their signs differ, or either is undefined."""
    return np.where(first * second > 0, np.where(np.abs(first) < np.abs(second), first, second), 0)


def _title(metric: Metric) -> str:
    return metric.name + " per row" * (growth(metric) == 1)


def _moved(name: str, before: float, now: float) -> str:
    return f"{name} {'fell' if now < before else 'rose'} from {number(before)} to {number(now)}"
