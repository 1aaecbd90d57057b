"""Alerts: the changes that are both beyond noise and as large as `--tolerance`, in words."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from cutline.columns import ESTIMATED, REFERENCE, SCORE_SHIFT, UNLABELLED
from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array, Metric
from cutline.spelling import spell
from cutline.stats.monitoring.histograms import shift_margin
from cutline.stats.monitoring.noise import Change, Changes
from cutline.stats.monitoring.sample import growth
from cutline.wording import number

Tolerances: TypeAlias = float | str | Sequence[float | str] | Mapping[str, float | str]
_Clauses: TypeAlias = dict[int, str]  # For some of the periods, by number.

USUAL_TOLERANCE = 0.03
_NEAR_AN_END = 0.25  # The default is at most this share of the way from the reference to an end of the range.

FALSE_ALARMS = 0.05  # The chance of any alert in a whole table, if nothing changes.
# A table with fewer periods is judged as if it had so many. It will grow, and be looked at again each time.
FEWEST_PERIODS = 52
# How that chance is shared among the tests. Labels are the scarcest evidence, so their tests get the most.
_SHIFT_SHARE = 0.05
_FLAG_RATE_SHARE = 0.05
_ESTIMATE_SHARE = 0.1
_MEASURED_SHARE = 0.6
_CALIBRATION_SHARE = 0.14
ARRIVALS_SHARE = 0.02  # For each of: rows that did not come, a new group, and rows with no score.

_EITHER_WAY = 0
_SIGN_OF_WORSE = {"high": -1, "low": 1, None: _EITHER_WAY}  # By where the metric is best.


class _Amount(NamedTuple):
    size: float
    is_relative: bool


@dataclass(frozen=True)
class Tolerance:
    """The least change that matters."""

    general: _Amount | None  # None for the default.
    named: dict[str, _Amount]  # For the columns that have their own.

    @classmethod
    def of(cls, tolerances: Tolerances | None, watched: Sequence[str]) -> "Tolerance":
        amounts: dict[str, _Amount] = {}
        for piece in _pieces(tolerances):
            name, _, text = piece.rpartition("=")
            name = name.strip()
            if name and name not in watched:
                raise ArgumentError(
                    f'{spell("--tolerance")} names "{name}", which is not watched. '
                    f"These are: {listing(watched)}."
                )
            amounts[name] = _parse_amount(text.strip(), is_general=not name)
        general = amounts.pop("", None)
        return cls(general, amounts)

    def least(self, name: str, reference: Array | float, range: tuple[float, float] = (0, 1)) -> Array:
        """The least change that matters in a column with this range, given the reference's values."""
        size, is_relative = self.named.get(name) or self.general or (USUAL_TOLERANCE, False)
        # Where a metric has no fixed range, as cost has not, the general amount is a share of the reference.
        if is_relative or (name not in self.named and not np.isfinite(range).all()):
            least = size * np.abs(reference)
        elif name in self.named or self.general:
            least = np.asarray(size)
        else:
            # The default shrinks near an end of the range: a rate of 0.1% could never fall by 0.03.
            to_nearer_end = np.minimum(reference - range[0], range[1] - reference)
            least = np.minimum(size, _NEAR_AN_END * to_nearer_end)
        return np.asarray(least * (1 - 1e-9))  # Less a hair, so that a change of exactly that much counts.


def _pieces(tolerances: Tolerances | None) -> list[str]:
    """Each tolerance as `CHANGE` or `NAME=CHANGE`."""
    if tolerances is None:
        return []
    if isinstance(tolerances, Mapping):
        texts = [f"{name}={amount}" for name, amount in tolerances.items()]
    elif isinstance(tolerances, list | tuple):
        texts = [str(tolerance) for tolerance in tolerances]
    else:
        texts = [str(tolerances)]
    return [piece for text in texts for piece in text.split(",")]


def _parse_amount(text: str, *, is_general: bool) -> _Amount:
    is_relative = text.endswith("%")
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = math.nan
    if is_relative:
        size /= 100
    most = 1 if is_general and not is_relative else math.inf
    if not 0 <= size <= most:
        raise ArgumentError(
            f"{spell('--tolerance')} is a change such as 0.05, or a share of the reference such as 10%, "
            f'not "{text}".'
        )
    return _Amount(size, is_relative)


@dataclass(frozen=True)
class Alerts:
    """The tests of some periods."""

    changes: Changes
    columns: Mapping[str, Array]  # Those of the result.
    metrics: Sequence[Metric]
    tolerance: Tolerance
    chance: float  # Of a false alert in one period.

    def texts(self) -> list[str | None]:
        """For each period, what moved. None where nothing did."""
        estimated = [self._estimate(metric) for metric in self.metrics]
        measured = [self._measured(metric) for metric in self.metrics]
        calibration = self._calibration()

        clauses = defaultdict(list)
        for test in (self._shift(), self._flag_rate(), *estimated, *measured, calibration):
            for period, clause in test.items():
                clauses[period].append(clause)

        rests_on_labels = set(calibration).union(*measured)
        for period in rests_on_labels:
            labelled = 1 - self.columns[UNLABELLED][period]
            if labelled < 0.995:
                clauses[period].append(f"only {max(labelled, 0.01):.0%} of the rows have labels")
        return ["; ".join(clauses[period]) or None for period in range(len(self.changes.follows))]

    def _shift(self) -> _Clauses:
        periods = self.changes.periods
        reference_rows = self.changes.reference.histograms.effective_rows[periods.series]
        margin = shift_margin(periods.histograms.effective_rows, reference_rows, self.chance * _SHIFT_SHARE)
        least = self.tolerance.least(SCORE_SHIFT, 1, (0, 2))  # A share of all rows, with no end nearby.
        shift = self.columns[SCORE_SHIFT]
        shifted = np.flatnonzero((shift > margin) & (shift >= least)).tolist()
        return {period: f"the scores shifted by {number(shift[period])}" for period in shifted}

    def _flag_rate(self) -> _Clauses:
        change = self.changes.in_flag_rate()
        least = self.tolerance.least("flag_rate", change.before)
        changed = self._test(change, least, _FLAG_RATE_SHARE, _EITHER_WAY, on_labels=False)
        return {period: _moved("flag_rate", change.before[period], change.now[period]) for period in changed}

    def _estimate(self, metric: Metric) -> _Clauses:
        change = self.changes.in_estimate(metric)
        before = self._as_shown(metric, REFERENCE, change.before)
        sign = _SIGN_OF_WORSE[metric.best]
        changed = self._test_metric(metric, change, _ESTIMATE_SHARE, sign, on_labels=False)
        name = ESTIMATED + _title(metric)
        return {period: _moved(name, before[period], change.now[period]) for period in changed}

    def _measured(self, metric: Metric) -> _Clauses:
        change = self.changes.in_measured(metric)
        before = self._as_shown(metric, REFERENCE, change.before)
        now = self._as_shown(metric, "", change.now)
        sign = _SIGN_OF_WORSE[metric.best]
        changed = self._test_metric(metric, change, _MEASURED_SHARE, sign, on_labels=True)
        return {
            period: _moved(_title(metric), before[period], now[period]) + remark
            for period, remark in changed.items()
        }

    def _calibration(self) -> _Clauses:
        """One clause for all the metrics that are not what the calibration expects."""
        gaps = defaultdict(list)
        for metric in self.metrics:
            change = self.changes.in_calibration(metric)
            now = self._as_shown(metric, "", change.now)
            changed = self._test_metric(metric, change, _CALIBRATION_SHARE, _EITHER_WAY, on_labels=True)
            for period, remark in changed.items():
                expected = number(change.before[period])
                gaps[period].append(
                    f"{_title(metric)} is {number(now[period])} where {expected} was expected{remark}"
                )
        return {
            period: f"the calibration no longer holds: {', and '.join(texts)}"
            for period, texts in gaps.items()
        }

    def _as_shown(self, metric: Metric, prefix: str, values: Array) -> Array:
        """The table's own figure, which may be more exact than the bins give. A total stays per row."""
        return values if growth(metric) == "total" else self.columns[prefix + metric.name]

    def _test_metric(
        self, metric: Metric, change: Change, share: float, sign: int, *, on_labels: bool
    ) -> dict[int, str]:
        least = self.tolerance.least(metric.name, self.changes.before(metric), metric.range)
        return self._test(change, least, share / len(self.metrics), sign, on_labels=on_labels)

    def _test(
        self, change: Change, least: Array, share: float, sign: int, *, on_labels: bool
    ) -> dict[int, str]:
        """The periods whose change counts, each with any remark.

        A change that rests on labels may take two periods to show.
        """
        size = change.size
        periods = np.flatnonzero((np.abs(size) >= least) & (size != 0) & (size * sign >= 0))
        if not len(periods):
            return {}

        # Bonferroni's correction, over the two directions and over the tests alone and in pairs.
        chance = self.chance * share
        if sign == _EITHER_WAY:
            chance /= 2
        if on_labels:
            chance /= 2
        needed = self.changes.periods_needed(
            change, periods, -NormalDist().inv_cdf(chance), in_pairs=on_labels
        )

        remarks = dict.fromkeys(periods[needed == 1].tolist(), "")
        remarks |= dict.fromkeys(periods[needed == 2].tolist(), " (judged together with the period before)")
        return remarks


def _title(metric: Metric) -> str:
    return f"{metric.name} per row" if growth(metric) == "total" else metric.name


def _moved(name: str, before: float, now: float) -> str:
    direction = "fell" if now < before else "rose"
    return f"{name} {direction} from {number(before)} to {number(now)}"
