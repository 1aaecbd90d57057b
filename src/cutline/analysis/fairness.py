"""`fairness`: how far apart the groups' rates are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Unpack

import polars as pl

from cutline.analysis.cuts import Threshold, resolve_cut
from cutline.analysis.sweep import settled_grid, sweep_of
from cutline.analysis.tables import MetricTable
from cutline.catalog import ratio, with_metrics
from cutline.counting.bins import Bins, GridBins
from cutline.counting.counts import count
from cutline.counting.grids import Grid, Thresholds, parse_grid
from cutline.counting.job import Input, Job, Options, Schema, make_job
from cutline.errors import ArgumentError, listing
from cutline.expressions import column
from cutline.observer import Quiet
from cutline.wording import group_text

# Each measure, with the rates that it asks to be the same in every group.
MEASURES = {
    "demographic_parity": ("flag_rate",),
    "equal_opportunity": ("recall",),
    "equalized_odds": ("recall", "fpr"),
    "predictive_parity": ("precision",),
}
_LACKS = {"recall": "no positives", "fpr": "no negatives", "precision": "no flagged rows"}
_RATES = ("flag_rate", *_LACKS)


def fairness(
    predictions: Input,
    *,
    threshold: Threshold | None = None,
    thresholds: Thresholds | None = None,
    **options: Unpack[Options],
) -> pl.LazyFrame:
    """One row for each model and threshold, with each measure's difference, ratio and extreme groups.

    A measure is null, with a warning, where one group's rate is undefined.

    Args:
        threshold: One cut, as for `matrix`. Default 0.5.
        thresholds: Many, as for `sweep`.
        options: `by` and `bands` give the groups, and several give their intersections. With `time`, the
            groups are compared within each period.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"group": [*"aabb"], "label": [1, 0, 1, 0], "score": [0.9, 0.6, 0.8, 0.1]})
    >>> cl.fairness(rows, by="group").select("demographic_parity_ratio").collect().item()
    0.5
    """
    plan = Fairness(make_job(predictions, options))
    if thresholds is None:
        counted, cut = resolve_cut(plan.job, threshold)
        return plan.lazy(lambda: plan.at(cut, counted))
    if threshold is not None:
        raise ArgumentError("Give --threshold for one cut or --thresholds for many, not both.")
    plan.job.needs_scores("--thresholds")
    grid = parse_grid(thresholds)
    return plan.lazy(lambda: plan.along(grid))


@dataclass(frozen=True)
class Fairness:
    """A job whose segments, periods aside, are the groups to compare."""

    job: Job

    def __post_init__(self) -> None:
        if not self.groups:
            raise ArgumentError("Name the groups to compare, with --by or --bands.")
        if self.job.totals:
            raise ArgumentError("fairness has no totals. For the groups of one column, give only that --by.")

    @property
    def groups(self) -> list[str]:
        return [key.name for key in self.job.segments if key.every is None]

    @property
    def outer(self) -> Job:
        """The job by the keys that the result keeps."""
        return replace(self.job, segments=tuple(key for key in self.job.segments if key.every is not None))

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        figures = {f"{name}_{kind}": pl.Float64 for name in MEASURES for kind in ("difference", "ratio")}
        extremes = {f"{name}_{end}": pl.String for name in MEASURES for end in ("lowest", "highest")}
        return {"threshold": pl.Float64, "groups": pl.Int64, **figures, **extremes}

    def lazy(self, compute: Callable[[], pl.DataFrame]) -> pl.LazyFrame:
        self.job.schema(MetricTable.of(self.job, _RATES, None).columns())
        return self.outer.defer(compute, self.columns())

    def along(self, grid: Grid) -> pl.DataFrame:
        """The result at each threshold."""
        rule = self.job.binding.rule
        if grid != "all":
            return self.at(GridBins(settled_grid(self.job, grid), rule))
        # Groups are compared at the same threshold, so `all` is every score of the model.
        quiet = replace(self.outer, observer=Quiet(loud=self.job.observer))
        own = sweep_of(MetricTable(quiet, []), grid).collect()
        table = self.at(GridBins(tuple(own["threshold"].unique().sort()), rule))
        return table.join(own, [*quiet.names, "threshold"], "semi", nulls_equal=True, maintain_order="left")

    def at(self, bins: Bins, counted: Job | None = None) -> pl.DataFrame:
        """The result at these bins. `counted` is the job from `resolve_cut`, if the cut added keys to it."""
        table = MetricTable.of(self.job, _RATES, None)
        counts = count(counted or self.job, table.tally(bins)).rolled(self.job.names)
        names = [group_text(row, self.groups) for row in counts.groups.frame.iter_rows(named=True)]
        # The rows are each group at each threshold in turn.
        position = pl.int_range(pl.len())
        rates = with_metrics(table.at(bins, counts), table.metrics).with_columns(
            _group=pl.lit(pl.Series(names, dtype=pl.String)).gather(position // bins.size),
            _place=pl.lit(pl.Series(counts.groups.merged(self.outer.names)[1])).gather(position // bins.size),
            _step=position % bins.size,
        )
        threshold = pl.col("threshold")
        gaps = rates.group_by("_place", "_step").agg(
            *(column(name).first() for name in self.outer.names),
            *(figure for rate in _RATES for figure in _extremes(rate)),
            threshold=pl.when(threshold.n_unique() == 1).then(threshold.first()),
            groups=pl.len(),
        )
        self._warn(rates, gaps)
        measures = (figure for name, among in MEASURES.items() for figure in _measure(name, among))
        schema = self.outer.schema(self.columns())
        return gaps.sort("_place", "_step").with_columns(measures).cast({"groups": pl.Int64})[schema.names()]

    def _warn(self, rates: pl.DataFrame, gaps: pl.DataFrame) -> None:
        warn = self.job.observer.warn
        if (gaps["groups"] == 1).any():
            warn("Where `groups` is 1 there is nothing to compare: differences are 0, and ratios 1.")
        for rate, lack in _LACKS.items():
            lacking = rates.filter(pl.col(rate).is_null()).select(map(column, self.job.names))
            if lacking.height:
                found = lacking.unique(maintain_order=True).iter_rows(named=True)
                groups = listing((f"({group_text(row, self.job.names)})" for row in found), most=5)
                where = " at some thresholds" if rate == "precision" and gaps["_step"].max() else ""
                affected = " and ".join(name for name, among in MEASURES.items() if rate in among)
                warn(
                    f"There are {lack}{where} in {groups}, so {rate} is undefined there, and with it "
                    f"{affected}. To compare the other groups, leave those out with --where."
                )


def _extremes(rate: str) -> list[pl.Expr]:
    """One rate's spread over the groups, which is unknown if the rate of any group is."""
    value = pl.col(rate)
    low, high, known = value.min(), value.max(), value.null_count() == 0
    figures = {
        "difference": high - low,
        "ratio": ratio(low, high),
        "lowest": pl.when(low < high).then(pl.col("_group").filter(value == low).first()),
        "highest": pl.when(low < high).then(pl.col("_group").filter(value == high).first()),
    }
    return [pl.when(known).then(figure).alias(f"_{rate}_{kind}") for kind, figure in figures.items()]


def _measure(name: str, rates: tuple[str, ...]) -> list[pl.Expr]:
    """The worse of a measure's first and last rate, which may be the same one."""

    def pair(kind: str) -> list[pl.Expr]:
        return [pl.col(f"_{rate}_{kind}") for rate in (rates[0], rates[-1])]

    first, last = pair("difference")
    figures = {
        kind: pl.when(first >= last).then(pair(kind)[0]).otherwise(pair(kind)[1])
        for kind in ("difference", "lowest", "highest")
    }
    # As in Fairlearn, false alarms that no group has leave the ratio to recall.
    figures["ratio"] = pl.when(pair("ratio")[0].is_not_null()).then(pl.min_horizontal(pair("ratio")))
    known = first.is_not_null() & last.is_not_null()
    return [pl.when(known).then(figure).alias(f"{name}_{kind}") for kind, figure in figures.items()]
