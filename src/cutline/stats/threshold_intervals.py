"""Intervals for metrics at a threshold: Wilson's for proportions, and resampled cells for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CELLS, ROW_COST
from cutline.engine.counting.confusion import Confusion, over_buckets
from cutline.engine.parallel import in_threads
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.stats.draws import DRAWS, Level, bucket_weights, draw_cells, row_weights, small_sample_factor

CELL_CLASSES = np.array([1, 0, 1, 0])
BLOCK = 128  # Result rows that are resampled together.


@dataclass(frozen=True)
class CellSums:
    """How some cells' sums would vary from sample to sample. Arrays are cells × results (× buckets)."""

    sums: Array
    each: Array  # What one row weighs.
    buckets: Array | None
    clustered: bool

    @classmethod
    def of(cls, cells: Mapping[str, Sequence[Array]], classes: Array, *, clustered: bool) -> "CellSums":
        buckets = np.array(cells["weight"], np.float64)
        sums = buckets.sum(axis=2)
        squares = [over_buckets(cell) for cell in cells.get("weight_squared", cells["weight"])]
        each = row_weights(sums, np.array(squares), classes)
        return cls(sums, each, buckets if buckets.shape[2] > 1 else None, clustered)

    def draws(self, *, by_bucket: bool) -> tuple[Array, Array]:
        """Resampled cells, scaled to the total that was seen, and that scale."""
        draws = draw_cells(self.sums, self.each, self.buckets if by_bucket else None)
        scale = self.sums.sum(axis=0)[:, np.newaxis] / draws.sum(axis=0)
        return draws * scale, scale

    def used_buckets(self) -> Array:
        assert self.buckets is not None
        return np.asarray(np.count_nonzero(self.buckets.sum(axis=0), axis=1))


def interval_columns(
    confusion: Confusion, frame: pl.DataFrame, metrics: Sequence[Metric], level: Level, *, clustered: bool
) -> pl.DataFrame:
    """`NAME_low` and `NAME_high` for each row of `frame`, which is the confusion's own."""
    roles = {metric.name: metric.proportion_cells for metric in metrics if metric.interval == "wilson"}

    def block(rows: slice) -> pl.DataFrame:
        part, point = confusion[rows], with_metrics(frame[rows], metrics)
        spread = CellSums.of(part.cells, CELL_CLASSES, clustered=clustered)
        ends = {name: wilson(spread, *cells, level) for name, cells in roles.items()}
        for by_bucket in (False, True):
            rest = [
                m
                for m in metrics
                if m.name not in roles and by_bucket == (clustered or ROW_COST in m.reads())
            ]
            if by_bucket and spread.buckets is None:
                ends |= dict.fromkeys((m.name for m in rest), (np.full(len(part), np.nan),) * 2)
            elif rest:
                draws, scale = spread.draws(by_bucket=by_bucket)
                costs = part.columns().get(ROW_COST) if by_bucket else None
                values = metrics_of_draws(
                    point, draws, None if costs is None else costs @ bucket_weights() * scale, rest
                )
                stretch = (
                    small_sample_factor(spread.used_buckets(), level) if by_bucket else np.ones(len(part))
                )
                ends |= {name: _percentiles(drawn, stretch, level) for name, drawn in values.items()}
        return pl.DataFrame(
            [end for m in metrics for end in clipped_interval(m, point[m.name], *ends[m.name])]
        )

    size = BLOCK if clustered or len(roles) < len(metrics) else BLOCK * DRAWS
    return pl.concat(in_threads(block, (slice(at, at + size) for at in range(0, len(confusion), size))))


def metrics_of_draws(
    point: pl.DataFrame, cells: Array, cost: Array | None, metrics: Sequence[Metric]
) -> dict[str, Array]:
    """The metrics on each draw of the four cells, as results × draws. Other columns come from `point`."""
    drawn = dict(zip(CELLS, cells, strict=True)) | ({} if cost is None else {ROW_COST: cost})
    fixed = sorted(set().union(*(metric.reads() for metric in metrics)) - drawn.keys())
    frame = pl.DataFrame({name: values.ravel() for name, values in drawn.items()})
    if fixed:
        frame = frame.hstack(point[fixed][np.repeat(np.arange(point.height), cells.shape[-1])])
    frame = with_metrics(frame, metrics)
    return {m.name: frame[m.name].cast(pl.Float64).to_numpy().reshape(cells.shape[1:]) for m in metrics}


def clipped_interval(metric: Metric, value: pl.Series, low: Array, high: Array) -> list[pl.Series]:
    """The two columns: within the metric's range, around its value, and null where that is."""
    point = value.cast(pl.Float64).to_numpy()
    ends = {"low": np.minimum(low, point), "high": np.maximum(high, point)}
    return [
        pl.Series(f"{metric.name}_{name}", np.clip(end, *metric.range), nan_to_null=True)
        for name, end in ends.items()
    ]


def _percentiles(drawn: Array, stretch: Array, level: Level) -> tuple[Array, Array]:
    ordered = np.sort(drawn, axis=1)
    defined = np.count_nonzero(~np.isnan(ordered), axis=1)
    ranks = (defined * np.array([[level.tail], [0.5], [1 - level.tail]])).astype(np.intp)
    low, middle, high = ordered[np.arange(len(drawn)), ranks]
    with np.errstate(invalid="ignore"):
        return middle - (middle - low) * stretch, middle + (high - middle) * stretch


def wilson(spread: CellSums, hits: Array, misses: Array, level: Level) -> tuple[Array, Array]:
    """Wilson's interval, at the number of independent, equal rows that would give the same variance."""
    sides = np.array([hits, misses])
    sums = sides @ spread.sums
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_each = sides @ spread.each / sides.sum(axis=1, keepdims=True)
        each = np.where(sums > 0, sides @ (spread.each * spread.sums) / sums, mean_each)
        total = sums.sum(axis=0)
        share = sums[0] / total
        size = total / ((1 - share) * each[0] + share * each[1])
        if spread.clustered and spread.buckets is not None:
            by_bucket = np.tensordot(sides.astype(np.float64), spread.buckets, axes=1)
            size = _clustered_size(by_bucket[0], by_bucket.sum(axis=0), size, level)
    return wilson_ends(share, size, level)


def wilson_ends(share: Array, size: Array, level: Level) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = level.z**2 / size
        half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def positive_share_ends(
    by_class: Mapping[str, Array], level: Level, *, clustered: bool
) -> tuple[Array, Array]:
    """Wilson's interval for the share of positives, from sums as classes × results × buckets."""
    positive = np.array([False, True])
    spread = CellSums.of({name: list(sums) for name, sums in by_class.items()}, positive, clustered=clustered)
    return wilson(spread, positive, ~positive, level)


def _clustered_size(hits: Array, rows: Array, independent: Array, level: Level) -> Array:
    """Korn and Graubard's effective size: no more than independent rows would give, less for few units."""
    total, used = rows.sum(axis=1), np.count_nonzero(rows, axis=1)
    share = hits.sum(axis=1) / total
    variance = np.square(hits - share[:, np.newaxis] * rows).sum(axis=1) * used / (used - 1) / total**2
    # With no miss or no hit nothing shows how alike a unit's rows are, so each unit counts once. How unevenly
    # the hash filled the buckets tells how many units there are.
    units = total**2 / (rows.var(axis=1, ddof=1) * rows.shape[1])
    size = np.where((share > 0) & (share < 1), share * (1 - share) / variance, units)
    return np.asarray(np.minimum(size, independent) * np.square(level.z / level.t(used)))
