"""The table that `sweep` and `matrix` give: a confusion frame with metrics and their intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from cutline.analysis.draws import Level
from cutline.analysis.intervals import buckets_for, interval_columns, warn_of_no_interval, with_ends
from cutline.analysis.pricing import catalog_of, sums_of
from cutline.catalog import CELLS, PROBABILITIES, Metric, with_metrics
from cutline.counting.bins import Bins, DefaultBins
from cutline.counting.confusion import ROW_COST, Confusion, from_counts
from cutline.counting.counts import Counts, Tally, count
from cutline.counting.job import Job, Schema
from cutline.counting.totals import with_totals
from cutline.expressions import Columns, column
from cutline.wording import key_text


def warn_of_default(job: Job, counts: Counts) -> None:
    """0.5 means nothing on a scale such as 0 to 100."""
    models = counts.rolled(job.pooled().names)
    passed, flagged = models.sums["weight"].sum(axis=(1, 3)).T
    for row, out, within in zip(
        models.groups.described().iter_rows(named=True), flagged, passed, strict=True
    ):
        if not row[PROBABILITIES] and (out > 9 * within or (within and not out)):
            share = (
                "every row"
                if not within
                else "no row"
                if not out
                else f"{out / (out + within):.0%} of the rows"
            )
            whose = f' of "{key_text(row["model"])}"' if job.model else ""
            job.observer.warn(
                f"The scores{whose} are not probabilities, and the default threshold of 0.5 flags {share}. "
                "Give --threshold."
            )
            return


@dataclass(frozen=True)
class MetricTable:
    """Which metrics are wanted of a job, and at what level of confidence."""

    job: Job
    metrics: list[Metric]
    level: Level | None = None

    @classmethod
    def of(cls, job: Job, metrics: Columns | None, interval: float | None) -> "MetricTable":
        catalog = catalog_of(job)
        asked = [metric for metric in catalog.resolve(metrics) if metric.name not in catalog.columns]
        return cls(job, asked, None if interval is None else Level(interval))

    @property
    def sums(self) -> tuple[str, ...]:
        return sums_of(self.job, squares=self.level is not None)

    def tally(self, bins: Bins) -> Tally:
        return Tally(bins, self.sums, buckets_for(self.job, self.metrics) if self.level else None)

    def counted(self) -> Schema:
        """The columns that metrics are computed from."""
        cost = {ROW_COST: pl.Float64} if self.job.binding.costs else {}
        cells = dict.fromkeys(CELLS, self.job.count_type)
        return {"threshold": pl.Float64, **cells, PROBABILITIES: pl.Boolean, **cost}

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        types = with_metrics(pl.DataFrame(schema=self.counted()), self.metrics).schema
        shown = {name: types[name] for name in ("threshold", *CELLS)}
        return {**shown, **with_ends({m.name: types[m.name] for m in self.metrics}, self.level)}

    def frame(self, confusion: Confusion, groups: pl.DataFrame) -> pl.DataFrame:
        """The keys, counts and intervals. The metrics themselves are left to `with_metrics`."""
        frame = confusion.frame(groups)
        if self.job.binding.hard:
            frame = frame.with_columns(threshold=pl.lit(None, pl.Float64))
        if self.level is None or not self.metrics:
            return frame
        warn_of_no_interval(self.job, [metric for metric in self.metrics if ROW_COST in metric.reads()])
        clustered = self.job.binding.unit is not None
        return frame.hstack(interval_columns(confusion, frame, self.metrics, self.level, clustered=clustered))

    def at(self, bins: Bins, counts: Counts | None = None) -> pl.DataFrame:
        """`frame` at these thresholds, totals included. Counts that match `tally` spare the pass."""
        counts = counts or count(self.job, self.tally(bins))
        if isinstance(bins, DefaultBins):
            warn_of_default(self.job, counts)
        return with_totals(self.job, counts, lambda c: self.frame(from_counts(c, bins), c.groups.described()))

    def lazy(self, compute: Callable[[], pl.DataFrame]) -> pl.LazyFrame:
        """The result, from a function that gives `frame`. Metrics stay expressions in the plan."""
        columns, names = self.columns(), [metric.name for metric in self.metrics]
        shown = self.job.schema(columns)
        self.job.schema({used.name: pl.Float64 for metric in self.metrics for used in metric.uses})
        ends = {name: dtype for name, dtype in columns.items() if name not in names}
        counted = self.job.defer(compute, {**self.counted(), **ends})
        return with_metrics(counted, self.metrics).select(map(column, shown))
