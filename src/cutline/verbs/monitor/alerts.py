"""Alerts: the changes that are both beyond noise and as large as `--tolerance`, in words."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import (
    ALERT_COLUMNS,
    ALERT_KIND,
    ALERT_ON,
    ALERT_SEPARATOR,
    ESTIMATED,
    MISSING,
    REFERENCE,
    SCORE_SHIFT,
    UNLABELLED,
)
from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array, Metric
from cutline.spelling import spell
from cutline.stats.monitoring.histograms import shift_margin
from cutline.stats.monitoring.noise import Change, Changes
from cutline.stats.monitoring.sample import growth
from cutline.verbs.monitor.ordinary import Ordinary
from cutline.wording import number

Tolerances: TypeAlias = float | str | Sequence[float | str] | Mapping[str, float | str]

USUAL_TOLERANCE = 0.03
_NEAR_AN_END = 0.25  # The default is at most this share of the way from the reference to an end of the range.

FALSE_ALARMS = 0.05  # The chance of any alert in a whole table, if nothing changes.
# A table with fewer periods is judged as if it had so many. It will grow, and be looked at again each time.
FEWEST_PERIODS = 52
# Where the reference's periods differ beyond noise: the chance of an alert in one more like them. Real
# periods also wander with the seasons, which makes their alerts several times as common.
UNUSUAL = 0.01
# How that chance is shared among the tests. Labels are the scarcest evidence, so their tests get the most.
_SHIFT_SHARE = 0.05
_FLAG_RATE_SHARE = 0.05
_ESTIMATE_SHARE = 0.1
_MEASURED_SHARE = 0.6
_CALIBRATION_SHARE = 0.14
ARRIVALS_SHARE = 0.02  # For each of: rows that did not come, a new group, and rows with no score.

# The kinds of alert, the gravest first.
_PERFORMANCE = "performance"
_CALIBRATION = "calibration"
_ESTIMATE = "estimate"
_DRIFT = "drift"
KINDS_OF_ALERT = (MISSING, _PERFORMANCE, _CALIBRATION, _ESTIMATE, _DRIFT)

_EITHER_WAY = 0
_SIGN_OF_WORSE = {"high": -1, "low": 1, None: _EITHER_WAY}  # By where the metric is best.


class Chance(NamedTuple):
    """Of a false alert in one model, segment and period. All its tests share that."""

    of_noise: float  # If rows are independent.
    of_spread: float  # If periods differ as the reference's own do.


class _Clause(NamedTuple):
    text: str
    figures: list[str]  # The columns that it is about.


_Clauses: TypeAlias = dict[int, _Clause]  # For some of the periods, by number.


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
    in_reference: Callable[[], Changes | None]  # Those of the reference's own periods, if it has any.
    columns: Mapping[str, Array]  # Those of the result.
    metrics: Sequence[Metric]
    tolerance: Tolerance
    chance: Chance

    def table(self) -> pl.DataFrame:
        """For each period, the `ALERT_COLUMNS`, with the gravest kind. Null where nothing moved."""
        tests = {
            _DRIFT: [self._shift(), self._flag_rate()],
            _ESTIMATE: [self._estimate(metric) for metric in self.metrics],
            _PERFORMANCE: [self._measured(metric) for metric in self.metrics],
            _CALIBRATION: [self._calibration()],
        }
        clauses = defaultdict(list)
        kinds = defaultdict(list)
        figures: dict[int, list[str]] = defaultdict(list)
        for kind, tests_of_kind in tests.items():
            for test in tests_of_kind:
                for period, clause in test.items():
                    clauses[period].append(clause.text)
                    figures[period] += clause.figures
                    kinds[period].append(kind)

        for period in set().union(*tests[_PERFORMANCE], *tests[_CALIBRATION]):
            labelled = 1 - self.columns[UNLABELLED][period]
            if labelled < 0.995:
                clauses[period].append(f"only {max(labelled, 0.01):.0%} of the rows have labels")
        periods = range(len(self.changes.follows))
        columns = {
            "alert": [ALERT_SEPARATOR.join(clauses[period]) or None for period in periods],
            ALERT_KIND: [min(kinds[period], key=KINDS_OF_ALERT.index, default=None) for period in periods],
            ALERT_ON: [ALERT_SEPARATOR.join(dict.fromkeys(figures[period])) or None for period in periods],
        }
        return pl.DataFrame(columns, dict.fromkeys(ALERT_COLUMNS, pl.String))

    @cached_property
    def _tests(self) -> dict[str, Callable[[Changes], Change]]:
        """By name, all but that of the scores' shift."""
        tests: dict[str, Callable[[Changes], Change]] = {"flag_rate": Changes.in_flag_rate}
        for metric in self.metrics:
            tests[f"{_ESTIMATE} {metric.name}"] = partial(Changes.in_estimate, metric=metric)
            tests[f"{_PERFORMANCE} {metric.name}"] = partial(Changes.in_measured, metric=metric)
            tests[f"{_CALIBRATION} {metric.name}"] = partial(Changes.in_calibration, metric=metric)
        return tests

    @cached_property
    def _ordinary(self) -> Ordinary:
        return Ordinary(self.in_reference, self._tests, len(self.changes.reference.series))

    def _shift(self) -> _Clauses:
        periods = self.changes.periods
        bins = periods.histograms
        reference_rows = self.changes.reference.histograms.effective_rows[periods.series]
        margin = shift_margin(bins.effective_rows, reference_rows, self.chance.of_noise * _SHIFT_SHARE)
        least = self.tolerance.least(SCORE_SHIFT, 1, (0, 2))  # A share of all rows, with no end nearby.
        shift = self.columns[SCORE_SHIFT]
        shifted = np.flatnonzero((shift > margin) & (shift >= least))
        chance = self.chance.of_spread * _SHIFT_SHARE / 2
        is_unusual = self._ordinary.is_unusual(
            SCORE_SHIFT, shift[shifted], bins.size[shifted], periods.series[shifted], chance
        )
        return {
            period: _Clause(f"the scores shifted by {number(shift[period])}", [SCORE_SHIFT])
            for period in shifted[is_unusual].tolist()
        }

    def _flag_rate(self) -> _Clauses:
        change = self.changes.in_flag_rate()
        least = self.tolerance.least("flag_rate", change.before)
        changed = self._test("flag_rate", change, least, _FLAG_RATE_SHARE, _EITHER_WAY, on_labels=False)
        return {
            period: _Clause(_moved("flag_rate", change.before[period], change.now[period]), ["flag_rate"])
            for period in changed
        }

    def _estimate(self, metric: Metric) -> _Clauses:
        change, changed = self._test_metric(_ESTIMATE, metric, _ESTIMATE_SHARE, _SIGN_OF_WORSE[metric.best])
        before = self._as_shown(metric, REFERENCE, change.before)
        name = ESTIMATED + _title(metric)
        return {
            period: _Clause(_moved(name, before[period], change.now[period]), [metric.name])
            for period in changed
        }

    def _measured(self, metric: Metric) -> _Clauses:
        change, changed = self._test_metric(
            _PERFORMANCE, metric, _MEASURED_SHARE, _SIGN_OF_WORSE[metric.best]
        )
        before = self._as_shown(metric, REFERENCE, change.before)
        now = self._as_shown(metric, "", change.now)
        return {
            period: _Clause(_moved(_title(metric), before[period], now[period]) + remark, [metric.name])
            for period, remark in changed.items()
        }

    def _calibration(self) -> _Clauses:
        """One clause for all the metrics that are not what the calibration expects."""
        gaps: dict[int, dict[str, str]] = defaultdict(dict)
        for metric in self.metrics:
            change, changed = self._test_metric(_CALIBRATION, metric, _CALIBRATION_SHARE, _EITHER_WAY)
            now = self._as_shown(metric, "", change.now)
            for period, remark in changed.items():
                expected = number(change.before[period])
                gaps[period][metric.name] = (
                    f"{_title(metric)} is {number(now[period])} where {expected} was expected{remark}"
                )
        return {
            period: _Clause(f"the calibration no longer holds: {', and '.join(texts.values())}", list(texts))
            for period, texts in gaps.items()
        }

    def _as_shown(self, metric: Metric, prefix: str, values: Array) -> Array:
        """The table's own figure, which may be more exact than the bins give. A total stays per row."""
        return values if growth(metric) == "total" else self.columns[prefix + metric.name]

    def _test_metric(
        self, kind: str, metric: Metric, share: float, sign: int
    ) -> tuple[Change, dict[int, str]]:
        name = f"{kind} {metric.name}"
        change = self._tests[name](self.changes)
        least = self.tolerance.least(metric.name, self.changes.before(metric), metric.range)
        share /= len(self.metrics)
        return change, self._test(name, change, least, share, sign, on_labels=kind != _ESTIMATE)

    def _test(
        self, name: str, change: Change, least: Array, share: float, sign: int, *, on_labels: bool
    ) -> dict[int, str]:
        """The periods whose change counts, each with any remark.

        A change that rests on labels may take two periods to show.
        """
        size = change.size
        periods = np.flatnonzero((np.abs(size) >= least) & (size != 0) & (size * sign >= 0))
        if not len(periods):
            return {}

        # Bonferroni's correction, over the two directions and over the tests alone and in pairs.
        if sign == _EITHER_WAY:
            share /= 2
        chance = self.chance.of_noise * share / (2 if on_labels else 1)
        needed = self.changes.periods_needed(
            change, periods, -NormalDist().inv_cdf(chance), in_pairs=on_labels
        )
        periods = periods[needed > 0]
        is_unusual = self._ordinary.is_unusual(
            name,
            change.tested[periods],
            change.weight[periods],
            self.changes.periods.series[periods],
            self.chance.of_spread * share,
        )
        remarks = np.where(needed[needed > 0] == 1, "", " (judged together with the period before)")
        return dict(zip(periods[is_unusual].tolist(), remarks[is_unusual].tolist(), strict=True))


def _title(metric: Metric) -> str:
    return f"{metric.name} per row" if growth(metric) == "total" else metric.name


def _moved(name: str, before: float, now: float) -> str:
    direction = "fell" if now < before else "rose"
    return f"{name} {direction} from {number(before)} to {number(now)}"
