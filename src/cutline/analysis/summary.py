"""`summary`: how good each model is over all thresholds."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import polars as pl

from cutline.analysis import measures
from cutline.analysis.bounds import BOUNDS, bound_columns
from cutline.analysis.calibration import even_bins
from cutline.analysis.draws import DRAWS, Level
from cutline.analysis.intervals import finished, positive_share_ends, warn_of_no_interval, with_ends
from cutline.analysis.measure_intervals import DELONG, delong_ends, drawn_ends
from cutline.analysis.resampling import Resampler, sum_columns
from cutline.analysis.shapes import SHAPES, Shapes
from cutline.catalog import PROBABILITIES, Metric, with_metrics
from cutline.counting.counts import Counts, Tally, count, count_feed
from cutline.counting.curves import Curves
from cutline.counting.grids import Array
from cutline.counting.job import Input, Job, Options, Schema, make_job
from cutline.counting.rows import Rows, load
from cutline.counting.totals import with_totals
from cutline.errors import ArgumentError
from cutline.expressions import Columns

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
        even_bins(
            self.bins,
            self.job.binding if "_bin_gaps" in self.reads else replace(self.job.binding, stored=None),
        )
        for metric in self.metrics:
            if metric.reads() - {"_rows", "_positives", "_negatives"}:
                self.job.needs_scores(metric.name)
            if metric.canonical is None and metric.reads().intersection(SHAPES):
                self.job.needs_rows(f'An expression over curve measures, such as "{metric.name}",')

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

    @property
    def bounded(self) -> list[Metric]:
        """The metrics that stored counts give only within bounds."""
        stored = self.job.binding.stored is not None
        return [metric for metric in self.metrics if stored and metric.reads().intersection(SHAPES)]

    def tally(self) -> Tally:
        sums = ("weight", *(name for column, name in _SUMS.items() if column in self.reads))
        bins = even_bins(self.bins if "score" in sums else 1, self.job.binding)
        if self.level is None or all(metric.canonical != "prevalence" for metric in self.metrics):
            return Tally(bins, sums)
        return Tally(bins, (*sums, "weight_squared"), "unit" if self.clustered else None)

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        types: Schema = {"_rows": pl.Int64, "_positives": self.job.count_type, PROBABILITIES: pl.Boolean}
        empty = pl.DataFrame(schema={name: types.get(name, pl.Float64) for name in self.reads})
        found = with_metrics(empty, self.metrics).schema
        columns: dict[str, Any] = {}
        for metric in self.metrics:
            columns |= with_ends(
                {metric.name: found[metric.name]}, self.level if metric in self.estimates else None
            )
            columns |= {metric.name + end: pl.Float64 for end in BOUNDS if metric in self.bounded}
        return columns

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
        bins = even_bins(self.bins if "score" in sums else 1, self.job.binding)
        return Resampler.of(curves, sums, bins, Shapes(reads.intersection(SHAPES), self.max_fpr), hashes)

    def deviations(self, resampler: Resampler, group: int) -> tuple[Array, int]:
        """By how much each draw moves the `resampled` metrics, as metrics × draws; and the buckets used."""
        columns, used = resampler.draws(group)
        frame = with_metrics(pl.DataFrame(columns).with_columns(**{PROBABILITIES: True}), self.resampled)
        drawn = frame[[metric.name for metric in self.resampled]].cast(pl.Float64).to_numpy().T
        return drawn[:, 1 : DRAWS + 1] - drawn[:, :1], used

    def _table(self, counts: Counts, curves: Curves | None = None) -> pl.DataFrame:
        table = self.values(counts, curves)
        if curves is not None and self.bounded:
            table = table.hstack(bound_columns(table, self.bounded, curves, self.shapes))
        if (level := self.level) is None:
            return table
        unknown = np.full(table.height, np.nan)
        ends = {metric.name: (unknown, unknown) for metric in self.estimates}
        if curves is not None:
            ends |= delong_ends(table, self.estimates, curves, level, clustered=self.clustered)
        warn_of_no_interval(self.job, self.resampled)
        if self.resampled and curves is not None and self.job.binding.stored is None:
            resampler = self.resampler(curves, "unit" if self.clustered else None)
            ends |= drawn_ends(table, self.resampled, partial(self.deviations, resampler), level)
        for metric in self.estimates:
            if metric.canonical == "prevalence":
                by_class = {name: sums.sum(axis=2).transpose(2, 0, 1) for name, sums in counts.sums.items()}
                ends[metric.name] = positive_share_ends(by_class, level, clustered=self.clustered)
        return table.hstack(
            [end for m in self.estimates for end in finished(m, table[m.name], *ends[m.name])]
        )
