"""`summary`: how good each model is over all thresholds."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis import delong, measures
from cutline.analysis.calibration import even_bins
from cutline.analysis.draws import DRAWS, Level, bucket_stretch
from cutline.analysis.intervals import Spread, finished, wilson, with_ends
from cutline.analysis.resampling import Resampler, sum_columns
from cutline.analysis.shapes import SHAPES, Shapes
from cutline.catalog import PROBABILITIES, Metric, with_metrics
from cutline.counting.counts import Counts, Tally, count, count_feed
from cutline.counting.curves import Curves
from cutline.counting.grids import Array
from cutline.counting.job import Input, Job, Options, Schema, make_job
from cutline.counting.parallel import in_threads
from cutline.counting.rows import Rows, load
from cutline.counting.totals import with_totals
from cutline.errors import ArgumentError
from cutline.expressions import Columns

DELONG = {"roc_auc": 1, "gini": 2}  # Each with its slope in ROC AUC.
_OPTIMISED = ("ks", "ece", "miscalibration", "discrimination")  # Noise alone raises these.
_SUMS = {"_rows": "rows", "_squared_error": "squared_error", "_log_error": "log_error", "_bin_gaps": "score"}


def summary(
    predictions: Input,
    *,
    metrics: Columns | None = None,
    interval: float | None = None,
    max_fpr: float = 0.1,
    bins: int = 10,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each model and segment, with exact measures that need no threshold.

    Args:
        metrics: Default: rows, positives, prevalence, roc_auc, average_precision, ks, brier and log_loss.
            Also gini, partial_auc, equal_error_rate, ece, miscalibration, discrimination and uncertainty.
        interval: A level such as 0.95, which adds `NAME_low` and `NAME_high`.
        max_fpr: Where partial_auc stops.
        bins: The number of even bins for ece.
        options: As for `sweep`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.summary(rows, metrics="roc_auc").collect().item()
    0.75
    """
    level = None if interval is None else Level(interval)
    plan = Summary(make_job(predictions, options), measures.CATALOG.resolve(metrics), level, max_fpr, bins)
    return plan.job.defer(plan.run, plan.columns())


@dataclass(frozen=True)
class Summary:
    """Which measures are wanted of a job. Only what they read is computed."""

    job: Job
    metrics: list[Metric]
    level: Level | None = None
    max_fpr: float = 0.1
    bins: int = 10
    only: Collection[str] | None = None  # The metrics that get an interval, if not all.

    def __post_init__(self) -> None:
        if not 0 < self.max_fpr <= 1:
            raise ArgumentError(f"--max-fpr must be above 0 and at most 1, not {self.max_fpr}.")
        if not self.metrics:
            raise ArgumentError("--metrics names no measure.")
        even_bins(self.bins, "gt")
        for metric in self.metrics:
            if metric.reads() - {"_rows", "_positives", "_negatives"}:
                self.job.needs_scores(metric.name)

    @cached_property
    def reads(self) -> set[str]:
        return set().union(*(metric.reads() for metric in self.metrics))

    @property
    def shapes(self) -> Shapes:
        return Shapes(self.reads.intersection(SHAPES), self.max_fpr)

    @property
    def clustered(self) -> bool:
        return self.level is not None and self.job.binding.unit is not None

    @property
    def estimates(self) -> list[Metric]:
        """The metrics that get an interval."""
        asked = [m for m in self.metrics if self.only is None or m.name in self.only]
        return [m for m in asked if self.level and m.canonical not in measures.COUNTS]

    @property
    def resampled(self) -> list[Metric]:
        return [m for m in self.estimates if m.canonical not in (*DELONG, "prevalence")]

    def tally(self) -> Tally:
        sums = ("weight", *(name for column, name in _SUMS.items() if column in self.reads))
        bins = even_bins(self.bins if "score" in sums else 1, self.job.binding.rule)
        if self.level is None or all(metric.canonical != "prevalence" for metric in self.metrics):
            return Tally(bins, sums)
        return Tally(bins, (*sums, "weight_squared"), "unit" if self.clustered else None)

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        types = {"_rows": pl.Int64, "_positives": self.job.count_type, PROBABILITIES: pl.Boolean}
        empty = pl.DataFrame(schema={name: types.get(name, pl.Float64) for name in self.reads})  # type: ignore[misc]
        found = with_metrics(empty, self.metrics).schema
        levels = {m.name: self.level if m in self.estimates else None for m in self.metrics}
        return {
            k: v for name, level in levels.items() for k, v in with_ends({name: found[name]}, level).items()
        }

    def run(self) -> pl.DataFrame:
        """Read the rows: into memory if a curve is needed, and otherwise in a streaming pass."""
        if self.shapes.names or self.resampled:
            return with_totals(self.job, load(self.job, ["unit"] if self.clustered else []), self.table)
        return with_totals(self.job, count(self.job, self.tally()), self._table)

    def table(self, rows: Rows) -> pl.DataFrame:
        """The result for these rows, without totals. It sorts them."""
        counts = count_feed(rows, self.tally())
        return self._table(counts, Curves(rows) if self.shapes.names or self.resampled else None)

    def values(self, counts: Counts, curves: Curves | None) -> pl.DataFrame:
        """The keys, the metrics, and the columns that they are computed from."""
        columns = sum_columns({name: sums.sum(axis=1) for name, sums in counts.sums.items()})
        if curves is not None and (shapes := self.shapes).names:
            partials = curves.map(lambda part: shapes.gather(part.split("weight"), part.group), corners=True)
            columns |= shapes.combine(partials, len(counts.groups))
        return with_metrics(counts.groups.described().hstack(pl.DataFrame(columns)), self.metrics)

    def resampler(self, curves: Curves, hashes: str | None) -> Resampler:
        """For the `resampled` metrics."""
        reads = set().union(*(metric.reads() for metric in self.resampled))
        sums = ("weight", *(name for column, name in _SUMS.items() if column in reads))
        bins = even_bins(self.bins if "score" in sums else 1, self.job.binding.rule)
        return Resampler.of(curves, sums, bins, Shapes(reads.intersection(SHAPES), self.max_fpr), hashes)

    def deviations(self, resampler: Resampler, group: int) -> tuple[Array, int]:
        """By how much each draw moves the `resampled` metrics, as metrics × draws; and the buckets used."""
        columns, used = resampler.draws(group)
        frame = with_metrics(pl.DataFrame(columns).with_columns(**{PROBABILITIES: True}), self.resampled)
        drawn = frame[[metric.name for metric in self.resampled]].cast(pl.Float64).to_numpy().T
        return drawn[:, 1 : DRAWS + 1] - drawn[:, :1], used

    def _table(self, counts: Counts, curves: Curves | None = None) -> pl.DataFrame:
        table = self.values(counts, curves)
        if (level := self.level) is None:
            return table
        ends = (
            {} if curves is None else self._delong(table, curves, level) | self._drawn(table, curves, level)
        )
        for metric in self.estimates:
            if metric.canonical == "prevalence":
                by_class = {
                    name: list(sums.sum(axis=2).transpose(2, 0, 1)) for name, sums in counts.sums.items()
                }
                spread = Spread.of(by_class, np.arange(2), clustered=self.clustered)
                ends[metric.name] = wilson(spread, np.array([False, True]), np.array([True, False]), level)
        return table.hstack(
            [end for m in self.estimates for end in finished(m, table[m.name], *ends[m.name])]
        )

    def _delong(self, table: pl.DataFrame, curves: Curves, level: Level) -> dict[str, tuple[Array, Array]]:
        slopes = {m.name: DELONG[m.canonical] for m in self.estimates if m.canonical in DELONG}
        if not slopes:
            return {}
        auc = auc_of(table)
        found = delong.variance(curves.rows, delong.influence(curves, auc), clustered=self.clustered)
        half = level.t(found.samples) * np.sqrt(found.value)
        # DeLong sees no spread in a perfect ranking. That many disjoint pairs in order bound it exactly.
        with np.errstate(divide="ignore"):
            half = np.where(np.abs(auc - 0.5) > 0.5 - 1e-12, 1 - level.tail ** (1 / found.rarer), half)
        return {
            name: (table[name].to_numpy() - s * half, table[name].to_numpy() + s * half)
            for name, s in slopes.items()
        }

    def _drawn(self, table: pl.DataFrame, curves: Curves, level: Level) -> dict[str, tuple[Array, Array]]:
        if not self.resampled:
            return {}
        resampler = self.resampler(curves, "unit" if self.clustered else None)

        def moments(group: int) -> Array:
            moved, used = self.deviations(resampler, group)
            with np.errstate(invalid="ignore"):
                return np.array(
                    [moved.mean(axis=1), moved.std(axis=1) * bucket_stretch(np.array(used), level)]
                )

        bias, error = np.array(list(in_threads(moments, range(table.height)))).transpose(1, 2, 0)
        return {
            metric.name: _normal_ends(
                metric, table[metric.name].cast(pl.Float64).to_numpy(), bias[k], error[k], level
            )
            for k, metric in enumerate(self.resampled)
        }


def auc_of(table: pl.DataFrame) -> Array:
    """ROC AUC from the columns of `Summary.values`, NaN where it is undefined."""
    return table.select(measures.CATALOG.entries["roc_auc"].expr).to_series().to_numpy()


def _normal_ends(
    metric: Metric, value: Array, bias: Array, error: Array, level: Level
) -> tuple[Array, Array]:
    """Value ± z × error, on a scale that stretches the metric's range to the whole line."""
    low, high = metric.range
    half = np.where(error > 1e-12 * np.abs(value), level.z * error, np.nan)  # No spread is no information.
    if metric.canonical in _OPTIMISED or not np.isfinite(low):
        # The draws show how much noise adds, and the lower end allows for that.
        return value - half - (np.maximum(bias, 0) if metric.canonical in _OPTIMISED else 0), value + half
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if np.isinf(high):
            return value * np.exp(-half / value), value * np.exp(half / value)
        share = (value - low) / (high - low)
        factor = np.exp(half / (high - low) / (share * (1 - share)))
        lower, upper = (low + (high - low) * share / (share + (1 - share) * f) for f in (factor, 1 / factor))
    return lower, upper
