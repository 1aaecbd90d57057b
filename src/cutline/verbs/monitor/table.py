"""From the counts of the periods and of the reference to the table of `monitor`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.columns import (
    BOUNDS,
    ENDS,
    ESTIMATED,
    PROBABILITIES,
    REFERENCE,
    SCORE_SHIFT,
    UNLABELLED,
)
from cutline.engine.parallel import in_threads
from cutline.engine.sums import GROUP, UNLABELLED_ROWS
from cutline.evaluation.schema import is_bounded, metric_columns, with_ends
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.metrics.record import Array, Metric
from cutline.stats.draws import Level
from cutline.stats.monitoring.changes import Changes
from cutline.stats.monitoring.drift import psi, score_shift
from cutline.stats.monitoring.figures import Figure, growth, is_smooth
from cutline.stats.monitoring.histograms import Histograms
from cutline.stats.monitoring.reference import Reference
from cutline.stats.monitoring.sample import Sample, Way
from cutline.stats.threshold_intervals import positive_share_ends
from cutline.verbs.monitor.alerts import Alerts
from cutline.verbs.monitor.counting import Counted
from cutline.verbs.monitor.measured import TIED_PAIRS, measured_columns, say_how_exact, tied_pairs
from cutline.verbs.monitor.pairing import Pairing
from cutline.verbs.monitor.tolerance import Tolerance

_CELLS_AT_ONCE, _GROUPS_AT_ONCE = 1 << 18, 1 << 11
_Columns = dict[str, Array]


@dataclass(frozen=True)
class Watch:
    """What is worked out for each period."""

    metrics: Sequence[Metric]
    level: Level | None
    tolerance: Tolerance

    @cached_property
    def tested(self) -> list[Metric]:
        """Those that have a test of their own. A load's is that of `flag_rate`."""
        return [metric for metric in self.metrics if is_smooth(metric) and not metric.is_load]

    @property
    def silent(self) -> list[Metric]:
        """Those that can raise no alert."""
        return [metric for metric in self.metrics if metric not in self.tested and not metric.is_load]

    def columns(self, predictions: BoundPredictions) -> Schema:
        def figures(prefix: str) -> Schema:
            own = ({prefix + m.name: pl.Float64} for m in self.metrics)
            levels = (self.level if m.interval else None for m in self.metrics)
            return {n: t for each in map(with_ends, own, levels) for n, t in each.items()}

        return {
            "threshold": pl.Float64,
            "rows": pl.Int64,
            UNLABELLED: pl.Float64,
            **({"unscored": pl.Float64} if predictions.missing == "drop" else {}),
            **with_ends({"flag_rate": pl.Float64}, self.level),
            **dict.fromkeys(("mean_score", "psi", SCORE_SHIFT), pl.Float64),
            **figures(ESTIMATED),
            **metric_columns(predictions, predictions.default_policy, self.metrics, self.level),
            **with_ends({REFERENCE + "flag_rate": pl.Float64}, self.level),
            REFERENCE + "mean_score": pl.Float64,
            **figures(REFERENCE),
            "alert": pl.String,
        }

    def table(self, pairing: Pairing, chance: float) -> pl.DataFrame:
        """A row for each group of the periods. `chance` is that of a false alert in one of them."""
        now, predictions = pairing.periods, pairing.periods.evaluation.predictions
        reference, before = self._reference(pairing)
        exact = measured_columns(now, pairing.thresholds, self.metrics, self.level)
        facts = now.facts(pairing.thresholds)

        def block(at: slice) -> pl.DataFrame:
            own, series = Histograms.of(now.counts, at, facts, now.grid, predictions.rule), pairing.series[at]
            # A group that has no reference borrows one, and what comes of that is blanked.
            sample = Sample(own, reference.reference, series.clip(0), self.metrics)
            rows = own.total(own.rows.sum(axis=0))
            columns = {"rows": rows, UNLABELLED: own.total(own.rows[UNLABELLED_ROWS]) / rows}
            columns |= self._measured(sample, reference, now, {name: exact[name][at] for name in exact})
            beside = self._beside(sample, reference, before)
            changes = Changes(sample, reference, pairing.follows[at])
            alerts = Alerts(changes, columns | beside, self.tested, self.tolerance, chance).texts()
            compared = _frame(beside).with_columns(alert=pl.Series(alerts, dtype=pl.String))
            compared = compared.select(pl.when(pl.Series(series >= 0)).then(pl.all()))
            return _frame(columns | {TIED_PAIRS: tied_pairs(own)}).hstack(compared)

        table = pl.concat(in_threads(block, _blocks(now, pairing.follows)))
        say_how_exact(now, self.metrics, table[TIED_PAIRS].to_numpy())
        bounds = [m.name + end for m in self.metrics for end in BOUNDS if is_bounded(predictions, m)]
        return table.with_columns(
            *now.counts.groups.keys,
            *(pl.lit(None).alias(name) for name in bounds if name not in exact),
            threshold=None if predictions.hard else pl.Series(pairing.thresholds),
        )

    def _reference(self, pairing: Pairing) -> tuple[Sample, _Columns]:
        """With its own columns."""
        then, thresholds = pairing.reference, pairing.reference_thresholds
        size, rule = len(thresholds), then.evaluation.predictions.rule
        histograms = Histograms.of(then.counts, slice(0, size), then.facts(thresholds), then.grid, rule)
        reference = Sample(histograms, Reference(histograms), np.arange(size), self.metrics)
        pairing.warn_of_labels(reference)
        exact = measured_columns(then, thresholds, self.metrics, self.level)
        return reference, self._measured(reference, reference, then, exact)

    def _measured(self, sample: Sample, reference: Sample, counted: Counted, exact: _Columns) -> _Columns:
        """The columns that a sample has by itself."""
        own = sample.histograms
        with np.errstate(invalid="ignore"):
            mean = own.total(own.score * own.whole) / own.size
        if counted.evaluation.predictions.stored:  # They keep scores clipped to [0, 1].
            mean = np.where(own.facts[PROBABILITIES].to_numpy(), mean, np.nan)
        has_labels = sample.size("measured") > 0
        columns = {"flag_rate": sample.flag_rate, "mean_score": mean, **sample.values["measured"]}
        columns |= {name: np.where(has_labels, values, np.nan) for name, values in exact.items()}
        loads = [metric for metric in self.metrics if metric.is_load]
        columns |= own.metrics(loads, np.array([own.whole, 0 * own.whole])) if loads else {}
        if self.level is None:
            return columns
        columns |= _flag_rate_ends(sample, self.level)
        for metric in (m for m in self.metrics if m.interval and m.name + ENDS[0] not in exact):
            columns |= self._ends(metric, sample, reference, "measured", columns[metric.name])
        return columns

    def _beside(self, sample: Sample, reference: Sample, before: _Columns) -> _Columns:
        """The columns that need the reference."""
        own, series = sample.histograms, sample.series
        columns = {"psi": psi(own, sample.place, series), SCORE_SHIFT: score_shift(own, sample.place)}
        columns |= {REFERENCE + name: values[series] for name, values in before.items()}
        for metric in self.metrics:
            columns[ESTIMATED + metric.name] = value = sample.values["estimated"][metric.name]
            if self.level and metric.interval:
                ends = self._ends(metric, sample, reference, "estimated", value)
                columns |= {ESTIMATED + name: end for name, end in ends.items()}
            if growth(metric) == 1:  # What the reference's total would be on as many rows.
                with np.errstate(divide="ignore", invalid="ignore"):
                    scale = own.size / reference.size("estimated" if metric.is_load else "measured")[series]
                    names = {REFERENCE + metric.name + end for end in ("", *ENDS)} & columns.keys()
                    columns |= {name: columns[name] * scale for name in names}
        return columns

    def _ends(self, metric: Metric, sample: Sample, reference: Sample, way: Way, value: Array) -> _Columns:
        assert self.level is not None
        if metric not in self.tested:
            return {metric.name + end: np.full(len(value), np.nan) for end in ENDS}
        is_total = growth(metric) == 1
        below, above = Figure(metric, sample, way, reference).margins(self.level.z)
        if (
            way == "estimated"
        ):  # Fitting the calibration flatters the model, by as much as the reference shows.
            fitted, seen = (
                Figure(metric, reference, own, reference).value for own in ("expected", "measured")
            )
            bias = np.nan_to_num(fitted - seen)[sample.series] * (sample.size(way) if is_total else 1)
            below, above = below + bias.clip(0), above - bias.clip(None, 0)
        ends = np.clip([value - below, value + above], *metric.range)
        return {metric.name + end: own for end, own in zip(ENDS, ends, strict=True)}


def _flag_rate_ends(sample: Sample, level: Level) -> _Columns:
    own = sample.histograms
    sides = {
        name: np.array([own.total(sums.sum(axis=0) * side) for side in (~own.flagged, own.flagged)])[
            ..., None
        ]
        for name, sums in (("weight", own.weight), ("weight_squared", own.squares), ("rows", own.rows))
    }
    low, high = positive_share_ends(sides, level, clustered=False)
    ends = np.clip(low, 0, sample.flag_rate), np.clip(high, sample.flag_rate, 1)
    return {"flag_rate" + end: values for end, values in zip(ENDS, ends, strict=True)}


def _frame(columns: _Columns) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


def _blocks(counted: Counted, follows: Array) -> Iterator[slice]:
    """Of groups, so that temporary arrays stay small. The periods of a series stay together."""
    starts = np.flatnonzero(~follows)
    cells = np.searchsorted(counted.counts.codes(GROUP), starts)
    block = cells // _CELLS_AT_ONCE + starts // _GROUPS_AT_ONCE
    return (
        slice(*ends) for ends in pairwise([*starts[np.diff(block, prepend=-1) > 0].tolist(), len(follows)])
    )
