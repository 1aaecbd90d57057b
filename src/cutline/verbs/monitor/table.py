"""From the sums of the periods and of the reference to the columns of `monitor`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.columns import (
    ALERT_COLUMNS,
    BOUNDS,
    ENDS,
    ESTIMATED,
    PROBABILITIES,
    REFERENCE,
    SCORE_SHIFT,
    UNLABELLED,
    working,
)
from cutline.engine.counting.bins import threshold_column
from cutline.engine.parallel import in_threads
from cutline.engine.sums import GROUP, UNLABELLED_ROWS, Sums
from cutline.errors import listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.schema import is_bounded, metric_columns, with_ends
from cutline.evaluation.tables import metric_table
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.metrics.record import Array, Metric
from cutline.policies.grids import turned
from cutline.policies.policy import DEFAULT_THRESHOLD, Policy
from cutline.policies.positions import positions
from cutline.spelling import spell
from cutline.stats.evidence import quotient
from cutline.stats.inference import Level
from cutline.stats.monitoring.histograms import FEWEST_ROWS, Histograms, ReferenceFit, psi, score_shift
from cutline.stats.monitoring.noise import Changes, Figure
from cutline.stats.monitoring.sample import Sample, Way, growth, is_smooth
from cutline.stats.threshold_intervals import positive_share_ends
from cutline.verbs.monitor.alerts import Alerts, Chance, Tolerance
from cutline.verbs.monitor.counting import Counted, Pairing
from cutline.wording import groups_text

_Columns: TypeAlias = dict[str, Array]

SORTED_ROWS = 2_000_000  # More are not held in memory, and their curve measures come from the bins.
_CELLS_AT_ONCE = 1 << 18
_GROUPS_AT_ONCE = 1 << 11
_TIED_PAIRS = working("tied pairs")
_MANY_ROWS = 30  # Of each class, for a group's ties to be worth a mention.
_NOTABLE_ERROR = 0.01  # In ROC AUC.


@dataclass(frozen=True)
class Watch:
    """What is worked out for each period."""

    metrics: Sequence[Metric]
    level: Level | None
    tolerance: Tolerance
    at_top_class: bool = False  # The scores are then mapped, and their mean says little.

    @cached_property
    def tested(self) -> list[Metric]:
        """The metrics that have a test of their own. A load is covered by the test of `flag_rate`."""
        return [metric for metric in self.metrics if is_smooth(metric) and not metric.is_load]

    @property
    def silent(self) -> list[Metric]:
        """The metrics that can raise no alert."""
        return [metric for metric in self.metrics if metric not in self.tested and not metric.is_load]

    def columns(self, predictions: BoundPredictions) -> Schema:
        """The result's columns, after its keys."""
        shares = [UNLABELLED, "unscored"] if predictions.missing == "drop" else [UNLABELLED]
        columns: dict[str, pl.DataType | type[pl.DataType]] = {
            "threshold": pl.Float64,
            "rows": pl.Int64,
            **dict.fromkeys(shares, pl.Float64),
            **with_ends({"flag_rate": pl.Float64}, self.level),
            **dict.fromkeys(("mean_score", "psi", SCORE_SHIFT), pl.Float64),
            **self._prefixed_columns(ESTIMATED),
            **metric_columns(predictions, predictions.default_policy, self.metrics, self.level),
            **with_ends({REFERENCE + "flag_rate": pl.Float64}, self.level),
            REFERENCE + "mean_score": pl.Float64,
            **self._prefixed_columns(REFERENCE),
            **dict.fromkeys(ALERT_COLUMNS, pl.String),
        }
        if self.at_top_class:
            del columns["mean_score"], columns[REFERENCE + "mean_score"]
        return columns

    def _prefixed_columns(self, prefix: str) -> Schema:
        columns: dict[str, pl.DataType | type[pl.DataType]] = {}
        for metric in self.metrics:
            level = self.level if metric.interval else None
            columns.update(with_ends({prefix + metric.name: pl.Float64}, level))
        return columns

    def table(self, pairing: Pairing, chance: Chance) -> pl.DataFrame:
        """A row for each group of the periods."""
        periods = pairing.periods
        reference, reference_columns = self._reference(pairing)
        exact = self._exact_columns(periods, pairing.thresholds)
        thresholds = pairing.thresholds

        def block_table(block: slice) -> pl.DataFrame:
            histograms = periods.histograms(thresholds, block)
            series = pairing.series[block]
            # A group that has no reference borrows one, and what comes of that is blanked below.
            sample = Sample(histograms, reference.fit, series.clip(0), self.metrics)

            rows = histograms.total(histograms.rows.sum(axis=0))
            columns = {"rows": rows, UNLABELLED: histograms.total(histograms.rows[UNLABELLED_ROWS]) / rows}
            exact_in_block = {name: values[block] for name, values in exact.items()}
            columns |= self._measured_columns(sample, reference, periods, exact_in_block)
            columns[_TIED_PAIRS] = _tied_pairs(histograms)

            compared = self._compared_columns(sample, reference, reference_columns)
            changes = Changes(sample, reference, pairing.follows[block])
            in_reference = partial(self._changes_in_reference, pairing, reference, series)
            alerts = Alerts(changes, in_reference, columns | compared, self.tested, self.tolerance, chance)
            comparison = _frame(compared).hstack(alerts.table())
            return _frame(columns).hstack(comparison.select(pl.when(pl.Series(series >= 0)).then(pl.all())))

        table = pl.concat(in_threads(block_table, _blocks(periods.sums, pairing.follows)))
        _say_how_exact(periods, self.metrics, table[_TIED_PAIRS].to_numpy())

        bounded = [metric for metric in self.metrics if is_bounded(periods.predictions, metric)]
        bounds = [metric.name + bound for metric in bounded for bound in BOUNDS]
        return table.with_columns(
            *periods.keys,
            *(pl.lit(None).alias(name) for name in bounds if name not in exact),
            threshold_column(periods.evaluation.policy, periods.keys),
        )

    def _changes_in_reference(self, pairing: Pairing, reference: Sample, series: Array) -> Changes | None:
        """Those of the reference's own periods, in these series."""
        periods = pairing.reference_periods(series)
        if periods is None:
            return None
        histograms, series = periods
        sample = Sample(histograms, reference.fit, series, self.metrics)
        return Changes(sample, reference, np.zeros(len(series), bool))

    def _reference(self, pairing: Pairing) -> tuple[Sample, _Columns]:
        """The reference as a sample, and its own columns."""
        counted = pairing.reference
        thresholds = pairing.reference_thresholds
        histograms = counted.histograms(thresholds)
        fit = ReferenceFit(histograms, starts_again=DEFAULT_THRESHOLD if self.at_top_class else np.inf)
        reference = Sample(histograms, fit, np.arange(len(thresholds)), self.metrics)
        _warn_of_few_labels(pairing, reference)
        exact = self._exact_columns(counted, thresholds)
        return reference, self._measured_columns(reference, reference, counted, exact)

    def _exact_columns(self, counted: Counted, thresholds: Array) -> _Columns:
        """The values, intervals and bounds that the bins do not give exactly.

        They come from a pass of their own, as they do in `matrix` and `summary`.
        """
        sorts = _is_sorted(counted)
        metrics = [metric for metric in self.metrics if sorts or not metric.needs_curve]
        if self.level is None:
            metrics = [metric for metric in metrics if not metric.reads_counts]
        bins_suffice = counted.has_every_score and self.level is None
        if not metrics or not counted.has_labels or bins_suffice:
            return {}

        keys = counted.keys
        labelled = replace(
            counted.predictions.quietly().by(keys.columns), keeps_unlabelled=False, missing="drop"
        )
        policy = None
        if any(metric.reads_counts for metric in metrics):
            cuts = keys.hstack([pl.Series("threshold", thresholds)])
            # This pass also meets the groups that have no row left, and looks them up.
            policy = Policy(cuts, spell("--threshold"), labelled.rule, otherwise=np.inf)
        with_intervals = [metric.name for metric in metrics if sorts or metric.reads_counts]
        table = metric_table(
            Evaluation(labelled), metrics, self.level, policy=policy, estimated=with_intervals
        )
        if keys.width:
            table = table[positions(keys, table[keys.columns]).astype(np.intp)]

        names = [metric.name + suffix for metric in metrics for suffix in ("", *BOUNDS)]
        names += [name + end for name in with_intervals for end in ENDS]
        return {name: table[name].cast(pl.Float64).to_numpy() for name in names if name in table.columns}

    def _measured_columns(
        self, sample: Sample, reference: Sample, counted: Counted, exact: _Columns
    ) -> _Columns:
        """The columns that a sample has by itself."""
        bins = sample.histograms
        with np.errstate(invalid="ignore"):
            mean_score = turned(bins.total(bins.score * bins.whole) / bins.size, bins.rule)
        if counted.predictions.stored:  # Stored counts keep the scores clipped to [0, 1].
            mean_score = np.where(bins.groups[PROBABILITIES].to_numpy(), mean_score, np.nan)
        columns = {"flag_rate": sample.flag_rate, "mean_score": mean_score, **sample.values["measured"]}

        has_labels = sample.size("measured") > 0
        for name, values in exact.items():
            columns[name] = np.where(has_labels, values, np.nan)
        if loads := [metric for metric in self.metrics if metric.is_load]:
            # A load is of all rows and ignores their labels, so they can all stand as negatives.
            columns |= bins.metrics(loads, np.array([bins.whole, 0 * bins.whole]))
        if self.level is None:
            return columns

        columns |= _flag_rate_ends(sample, self.level)
        for metric in self.metrics:
            if metric.interval and metric.name + ENDS[0] not in exact:
                columns |= self._ends(metric, sample, reference, "measured", columns[metric.name])
        return columns

    def _compared_columns(self, sample: Sample, reference: Sample, reference_columns: _Columns) -> _Columns:
        """The columns that need the reference."""
        bins = sample.histograms
        series = sample.series
        columns = {
            "psi": psi(bins, sample.placement, series),
            SCORE_SHIFT: score_shift(bins, sample.placement),
        }
        for name, values in reference_columns.items():
            columns[REFERENCE + name] = values[series]

        for metric in self.metrics:
            estimate = sample.values["estimated"][metric.name]
            columns[ESTIMATED + metric.name] = estimate
            if self.level and metric.interval:
                for name, end in self._ends(metric, sample, reference, "estimated", estimate).items():
                    columns[ESTIMATED + name] = end
            if growth(metric) == "total":
                # The reference's total is shown as it would be on as many rows as the period has.
                reference_size = reference.size("estimated" if metric.is_load else "measured")
                names = [REFERENCE + metric.name + end for end in ("", *ENDS)]
                with np.errstate(divide="ignore", invalid="ignore"):
                    scale = bins.size / reference_size[series]
                    columns |= {name: columns[name] * scale for name in names if name in columns}
        return columns

    def _ends(self, metric: Metric, sample: Sample, reference: Sample, way: Way, value: Array) -> _Columns:
        """The ends of the interval around a metric's value."""
        assert self.level is not None
        if metric not in self.tested:
            return {metric.name + end: np.full(len(value), np.nan) for end in ENDS}
        below, above = Figure(metric, sample, way, reference).margins(self.level.z)
        if way == "estimated":
            # Fitting the calibration flatters the model, by as much as the reference shows.
            fitted = Figure(metric, reference, "expected", reference).value
            measured = Figure(metric, reference, "measured", reference).value
            bias = np.nan_to_num(fitted - measured)[sample.series]
            if growth(metric) == "total":
                bias = bias * sample.size(way)
            below = below + bias.clip(0)
            above = above - bias.clip(None, 0)
        low, high = np.clip([value - below, value + above], *metric.range)
        return _named_ends(metric.name, low, high)


def _flag_rate_ends(sample: Sample, level: Level) -> _Columns:
    """The interval of a share, with the flagged rows in the place of the positives."""
    bins = sample.histograms

    def by_side(summand: Array) -> Array:
        whole = summand.sum(axis=0)
        return np.array([bins.total(whole * ~bins.flagged), bins.total(whole * bins.flagged)])[..., None]

    sums = {
        "weight": by_side(bins.weight),
        "weight_squared": by_side(bins.squares),
        "rows": by_side(bins.rows),
    }
    low, high = positive_share_ends(sums, level, clustered=False)
    return _named_ends("flag_rate", np.clip(low, 0, sample.flag_rate), np.clip(high, sample.flag_rate, 1))


def _named_ends(name: str, low: Array, high: Array) -> _Columns:
    return {name + ENDS[0]: low, name + ENDS[1]: high}


def _frame(columns: _Columns) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


def _blocks(sums: Sums, follows: Array) -> list[slice]:
    """Blocks of groups, so that temporary arrays stay small. The periods of a series stay together."""
    series_starts = np.flatnonzero(~follows)
    cells_before = np.searchsorted(sums.frame[GROUP].to_numpy(), series_starts)
    block = cells_before // _CELLS_AT_ONCE + series_starts // _GROUPS_AT_ONCE
    block_starts = series_starts[np.diff(block, prepend=-1) > 0].tolist()
    return [slice(start, stop) for start, stop in pairwise([*block_starts, len(follows)])]


# What the reader should know about the figures


def _is_sorted(counted: Counted) -> bool:
    """Whether its curve measures are those of `summary`."""
    return counted.predictions.stored is not None or counted.rows <= SORTED_ROWS


def _tied_pairs(bins: Histograms) -> Array:
    """The share of the pairs of a positive and a negative that lie in the same bin. 0 for a small group."""
    negatives, positives = bins.classes
    is_large = np.minimum(bins.total(bins.rows[0]), bins.total(bins.rows[1])) >= _MANY_ROWS
    tied = np.where(is_large, bins.total(negatives * positives), 0)
    return quotient(tied, bins.total(negatives) * bins.total(positives))


def _say_how_exact(counted: Counted, metrics: Sequence[Metric], tied_pairs: Array) -> None:
    """Where curve measures come from the bins, say how much that can matter."""
    error = tied_pairs.max() / 2
    names = [metric.name for metric in metrics if metric.needs_curve]
    if not error or not names or _is_sorted(counted):
        return
    message = (
        f"On so many rows, {listing(names)} {'is' if len(names) == 1 else 'are'} taken from fine bins of "
        f"the scores. That moves ROC AUC by at most {error:.2g} in any group with {_MANY_ROWS} rows of each "
        "class. summary gives exact values."
    )
    if error > _NOTABLE_ERROR:
        counted.predictions.observer.warn(message)
    else:
        counted.predictions.observer.note(message)


def _warn_of_few_labels(pairing: Pairing, reference: Sample) -> None:
    keys = pairing.reference.keys
    is_used = np.isin(reference.series, pairing.series)

    def warn(is_affected: Array, lack: str, outcome: str) -> None:
        if not (is_affected & is_used).any():
            return
        where = ""
        if not is_affected.all():
            where = f" for {groups_text(keys.filter(is_affected & is_used), keys.columns)}"
        pairing.periods.predictions.observer.warn(f"{spell('--reference')} has {lack}{where}, so {outcome}.")

    has_labels = reference.size("measured") > 0
    has_both_classes = reference.fit.has_both_classes
    no_estimates = "there are no estimates. Those need both classes"
    warn(~has_labels, "no labels", no_estimates)
    warn(has_labels & ~has_both_classes, "only one class", no_estimates)
    warn(
        has_both_classes & ~reference.fit.is_ample,
        f"under {FEWEST_ROWS} rows of a class",
        "the estimates are rough, and raise no alert",
    )
