"""`calibration`: whether scores can be read as probabilities."""

from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np
import polars as pl

from cutline.analysis.draws import Level
from cutline.analysis.intervals import finished, positive_share_ends, with_ends
from cutline.catalog import PROBABILITIES, Metric, ratio
from cutline.counting.batches import Batch, Feed
from cutline.counting.bins import GridBins
from cutline.counting.counts import Counts, Tally, count, count_feed
from cutline.counting.curves import Curves, Stretch
from cutline.counting.grids import Array, Quantiles, as_printed, parse_grid
from cutline.counting.job import Input, Job, Options, Schema, make_job
from cutline.counting.recounting import bin_ends
from cutline.counting.rows import Rows, load
from cutline.counting.totals import with_totals
from cutline.errors import ArgumentError
from cutline.inputs.binding import Binding

MAX_BINS = 1000
_RATE = Metric("observed_rate", ratio(pl.col("positives"), pl.col("_weight")), range=(0, 1))


def calibration(
    predictions: Input, *, bins: int | str = 10, interval: float = 0.95, **options: Unpack[Options]
) -> pl.LazyFrame:
    """The reliability table: for each model, segment and bin with rows, the mean score and observed rate.

    Args:
        bins: A number of even bins from 0 to 1, or `quantiles:N` for bins of equal weight in each group.
        interval: The level of the observed rate's interval.
        options: As for `sweep`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 1, 0], "score": [0.875, 0.375, 0.625, 0.125]})
    >>> cl.calibration(rows, bins=2).select("mean_score", "observed_rate").collect().rows()
    [(0.25, 0.5), (0.75, 1.0)]
    """
    plan = Calibration.of(make_job(predictions, options), bins, interval)
    return plan.job.defer(plan.run, plan.columns())


def even_bins(size: int, binding: Binding) -> GridBins:
    """Bins from 0 to 1. A score on an edge falls as it would at that threshold."""
    if not isinstance(size, int) or not 1 <= size <= MAX_BINS:
        raise ArgumentError(f'--bins must be a whole number from 1 to {MAX_BINS:,}, not "{size}".')
    edges = tuple(k / size for k in range(1, size))
    if binding.stored is not None and not set(edges) <= set(binding.stored.grid):
        raise ArgumentError(
            f"ece and calibration need the edges of {size} even bins, which are not all on the grid of these "
            "counts. Give other --bins, or count again on the default grid."
        )
    return GridBins(edges, binding.rule)


@dataclass(frozen=True)
class Calibration:
    """Which bins are wanted of a job."""

    job: Job
    bins: GridBins
    by_quantile: bool
    level: Level

    @classmethod
    def of(cls, job: Job, bins: int | str = 10, interval: float = 0.95) -> "Calibration":
        job.needs_scores("calibration")
        text = str(bins).strip().lower()
        spec = parse_grid(text, "--bins") if text.startswith("quantiles") else None
        size = spec.count if isinstance(spec, Quantiles) else int(text) if text.isdecimal() else bins
        binding = job.binding if spec is None else replace(job.binding, stored=None)
        return cls(job, even_bins(size, binding), spec is not None, Level(interval))  # type: ignore[arg-type]

    def columns(self) -> Schema:
        edges = {"bin": pl.Int64, "score_from": pl.Float64, "score_to": pl.Float64}
        sizes: Schema = {"rows": pl.Int64, "positives": self.job.count_type}
        return {**edges, **sizes, "mean_score": pl.Float64, **with_ends({_RATE.name: pl.Float64}, self.level)}

    def run(self) -> pl.DataFrame:
        if self.by_quantile:
            return with_totals(self.job, load(self.job, ["unit"]), self.table)
        return with_totals(self.job, count(self.job, self._tally(self.bins)), self._table)

    def table(self, rows: Rows) -> pl.DataFrame:
        """The result for these rows, without totals."""
        if not self.by_quantile:
            return self._table(count_feed(rows, self._tally(self.bins)))
        curves, size = Curves(rows), self.bins.size + 1

        def place(stretch: Stretch) -> Array:
            """Tied scores stay together, in the bin where they start."""
            curve = stretch.split("weight")
            share = curve.below.sum(axis=0) / curve.totals.sum(axis=0)
            found = np.minimum(share * size + 1e-9, size - 1).astype(np.int16)
            return stretch.by_row(found)

        place_of = np.concatenate(list(curves.map(place)))
        data = rows.data
        placed = Rows(replace(data.with_extras(bin=place_of), grid=None), rows.groups())
        firsts = np.flatnonzero(np.append(True, (place_of[1:] != place_of[:-1]) | (np.diff(data.group) != 0)))
        lasts = np.append(firsts[1:], len(data)) - 1
        table = self._table(count_feed(placed, self._tally(_Placed(self.bins.grid, "gt"))))
        low, high = as_printed(data.score[firsts]), as_printed(data.score[lasts])
        if rows.grid is not None:
            low, high = (
                bin_ends(rows.grid, end, self.job.binding.rule)[k] for k, end in enumerate((low, high))
            )
        return table.with_columns(score_from=low, score_to=high)

    def _tally(self, bins: GridBins) -> Tally:
        sums = ("weight", "weight_squared", "rows", "score")
        return Tally(bins, sums, "unit" if self.job.binding.unit else None)

    def _table(self, counts: Counts) -> pl.DataFrame:
        group, place = np.nonzero(counts.sums["rows"].sum(axis=(1, 3)))
        by_class = {name: sums[group, :, place].transpose(2, 0, 1) for name, sums in counts.sums.items()}
        sums = {name: values.sum(axis=(0, 2)) for name, values in by_class.items()}
        edges = np.array([0, *self.bins.grid, 1], np.float64)
        table = counts.groups.described()[group].with_columns(
            bin=place + 1,
            score_from=edges[place],
            score_to=edges[place + 1],
            rows=sums["rows"],
            positives=by_class["weight"][1].sum(axis=1),
            _weight=sums["weight"],
            _mean=sums["score"] / sums["weight"],
        )
        table = table.with_columns(observed_rate=_RATE.expr, mean_score=pl.when(PROBABILITIES).then("_mean"))
        ends = positive_share_ends(by_class, self.level, clustered=self.job.binding.unit is not None)
        table = table.hstack(finished(_RATE, table[_RATE.name], *ends))
        if self.by_quantile or table[PROBABILITIES].all():
            return table
        self.job.observer.warn(
            "Scores outside [0, 1] are no probabilities, so their model has no mean_score, and its first "
            "and last bins are open-ended. --bins quantiles:10 suits such scores."
        )
        improbable = ~pl.col(PROBABILITIES)
        return table.with_columns(
            score_from=pl.when(improbable, score_from=0).then(-np.inf).otherwise("score_from"),
            score_to=pl.when(improbable, score_to=1).then(np.inf).otherwise("score_to"),
        )


class _Placed(GridBins):
    """Bins that the rows already carry."""

    def of(self, batch: Batch, feed: Feed) -> Array:
        return batch.extras["bin"].astype(np.int32)
