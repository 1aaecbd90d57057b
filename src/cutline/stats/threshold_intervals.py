"""Intervals for metrics at a threshold: Wilson's for proportions, and resampled cells for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CELLS, REVIEWED, ROW_COST
from cutline.engine.batches import COSTS
from cutline.engine.counting.confusion import Confusion, over_buckets
from cutline.engine.parallel import in_threads
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.stats.draws import (
    DRAWS,
    JEFFREYS,
    Level,
    bucket_weights,
    draw_cells,
    gamma,
    row_weights,
    small_sample_factor,
)
from cutline.stats.evidence import FEWEST_UNITS, effective_buckets, largest_weight, quotient, unit_weight

CELL_CLASSES = np.array([1, 0, 1, 0])
BLOCK = 128  # Result rows that are resampled together.
NUDGE = 1e-5  # The relative step with which a metric's slopes are taken.
_DEAR_ROWS = 2.5
_DEAR_ENOUGH = (0.22, 0.65)  # In standard errors: where a made-up error begins to count, and counts fully.


@dataclass(frozen=True)
class CellSums:
    """How some cells' sums would vary from sample to sample. Arrays are cells × results (× buckets)."""

    sums: Array
    each: Array  # What one row weighs.
    buckets: Array | None
    clustered: bool
    made_up: Array  # What a made-up row weighs, or where rows are clustered a made-up unit.

    @classmethod
    def of(cls, cells: Mapping[str, Sequence[Array]], classes: Array, *, clustered: bool) -> "CellSums":
        buckets = np.array(cells["weight"], np.float64)
        sums = buckets.sum(axis=2)
        squares = [over_buckets(cell) for cell in cells.get("weight_squared", cells["weight"])]
        rows = np.array([over_buckets(cell) for cell in cells["rows"]]) if "rows" in cells else None
        each = made_up = row_weights(sums, np.array(squares), classes, rows)
        if clustered and buckets.shape[2] > 1:
            # The fewer units a cell has, the less they say of the size of the next.
            of_class = np.tensordot(classes[:, np.newaxis] == classes, buckets, 1)
            whole, own = (np.maximum(unit_weight(part), each) for part in (of_class, buckets))
            made_up = own * np.maximum(whole / own, 1) ** (1 / (1 + sums / own))
            # A cell that all units of its class fill alike is in no need of a made-up one.
            unevenness = 1 - quotient(effective_buckets(buckets), effective_buckets(of_class))
            made_up = np.maximum(made_up * np.clip(4 * unevenness, 0, 1), each)
        return cls(sums, each, buckets if buckets.shape[2] > 1 else None, clustered, made_up)

    def draws(self, *, by_bucket: bool, prior: Array | float = JEFFREYS) -> Array:
        if by_bucket:
            return draw_cells(self.sums, self.made_up, self.buckets, prior)
        return draw_cells(self.sums, self.each, None, prior)


def cost_draws(confusion: Confusion, stream: int = 0) -> Array | None:
    """Of the cost from columns. A made-up error of each class is as dear as that class's errors can be."""
    if COSTS[0] not in confusion.cells:
        return None
    (tp, fp, fn, tn), (missed_tp, spared_fp, missed, spared) = (confusion.cells[name] for name in COSTS)
    stakes = largest_weight(missed_tp + missed - tp - fn), largest_weight(fp + tn - spared_fp - spared)
    drawn, dearest = confusion.columns()[ROW_COST] @ bucket_weights(), np.maximum(*stakes)
    error = drawn.std(axis=1)
    dearest *= np.where(error > 0, np.interp(quotient(dearest, error), _DEAR_ENOUGH, [0, 1]), 1)
    return np.asarray(drawn + dearest[:, np.newaxis] * gamma(np.array([_DEAR_ROWS]), 8 + stream))


def metrics_at_size(
    point: pl.DataFrame, size: Array, cells: Array, cost: Array | None, metrics: Sequence[Metric]
) -> dict[str, Array]:
    """As `metrics_of_draws`, with each draw scaled to the total that was seen."""
    scale = quotient(size[:, np.newaxis], cells.sum(axis=0))
    return metrics_of_draws(point, cells * scale, None if cost is None else cost * scale, metrics)


def slopes_of(
    point: pl.DataFrame, cells: Array, cost: Array | None, metrics: Sequence[Metric]
) -> dict[str, Array]:
    """How each metric moves with each of the four cells, none of them empty, and then with the cost."""
    values = np.array([*cells, np.zeros(cells.shape[1]) if cost is None else cost])
    steps = NUDGE * np.where(values != 0, np.abs(values), 1)
    nudged = values[..., np.newaxis] + steps[..., np.newaxis] * np.eye(5, 6, 1)[:, np.newaxis]
    found = metrics_at_size(
        point, cells.sum(axis=0), nudged[:4], None if cost is None else nudged[4], metrics
    )
    return {name: np.nan_to_num((own[:, 1:] - own[:, :1]).T / steps) for name, own in found.items()}


def by_bucket(confusion: Confusion) -> Array:
    """The four cells and the cost from columns, as 5 × results × buckets."""
    columns = confusion.columns()
    return np.array(
        [*(columns[cell] for cell in CELLS), columns.get(ROW_COST, 0 * columns["tp"])], np.float64
    )


def buckets_behind(slopes: Array, sums: Array) -> Array:
    """The effective buckets of the cells that a metric depends on, from `slopes_of` and `by_bucket`."""
    return effective_buckets(np.einsum("cr,crb->rb", np.abs(slopes), np.abs(sums)))


def interval_columns(
    confusion: Confusion, frame: pl.DataFrame, metrics: Sequence[Metric], level: Level, *, clustered: bool
) -> pl.DataFrame:
    """`NAME_low` and `NAME_high` for each row of `frame`, which is the confusion's own."""
    roles = {metric.name: metric.proportion_cells for metric in metrics if metric.interval == "wilson"}
    of_classes = [n for n, cells in roles.items() if np.array_equal(cells, [CELL_CLASSES, 1 - CELL_CLASSES])]

    def block(rows: slice) -> pl.DataFrame:
        part, point = confusion[rows], with_metrics(frame[rows], metrics)
        spread = CellSums.of(part.cells, CELL_CLASSES, clustered=clustered)
        ends = {name: wilson(spread, *cells, level) for name, cells in roles.items()}
        for name in of_classes:
            # Prevalence is the same at every threshold, and so is its interval.
            by_class = {n: np.array([fp + tn, tp + fn]) for n, (tp, fp, fn, tn) in part.cells.items()}
            ends[name] = positive_share_ends(by_class, level, clustered=clustered)
        for is_bucketed in (False, True):
            rest = [
                m
                for m in metrics
                if m.name not in roles and is_bucketed == (clustered or ROW_COST in m.reads())
            ]
            if is_bucketed and spread.buckets is None:
                ends |= dict.fromkeys((m.name for m in rest), (np.full(len(part), np.nan),) * 2)
            elif rest:
                ends |= _drawn_ends(part, point, spread, rest, level, is_bucketed=is_bucketed)
        return pl.DataFrame(
            [end for m in metrics for end in clipped_interval(m, point[m.name], *ends[m.name])]
        )

    size = BLOCK if clustered or len(roles) < len(metrics) else BLOCK * DRAWS
    return pl.concat(in_threads(block, (slice(at, at + size) for at in range(0, len(confusion), size))))


def _drawn_ends(
    part: Confusion,
    point: pl.DataFrame,
    spread: CellSums,
    metrics: Sequence[Metric],
    level: Level,
    *,
    is_bucketed: bool,
) -> dict[str, tuple[Array, Array]]:
    cost, stretch = cost_draws(part) if is_bucketed else None, {m.name: np.ones(len(part)) for m in metrics}
    draws, size = spread.draws(by_bucket=is_bucketed), spread.sums.sum(axis=0)
    # Made-up errors that are dear allow for a higher cost, and must not rule out a lower one.
    costs = [None] if cost is None else [cost, part.columns()[ROW_COST] @ bucket_weights()]
    found = [metrics_at_size(point, size, draws, own, metrics) for own in costs]
    if spread.clustered:
        sums = by_bucket(part)
        slopes = slopes_of(point, spread.sums + spread.each / 2, sums[4].sum(axis=1), metrics)
        stretch = {
            name: small_sample_factor(buckets_behind(own, sums), level) for name, own in slopes.items()
        }
    ends = {
        name: np.array([percentiles(own[name], stretch[name], level) for own in found]) for name in stretch
    }
    return {name: (own[:, 0].min(axis=0), own[:, 1].max(axis=0)) for name, own in ends.items()}


def metrics_of_draws(
    point: pl.DataFrame, cells: Array, cost: Array | None, metrics: Sequence[Metric]
) -> dict[str, Array]:
    """The metrics on each draw of the cells, as results × draws. Other columns come from `point`."""
    drawn = dict(zip((*CELLS, *REVIEWED), cells, strict=False)) | ({} if cost is None else {ROW_COST: cost})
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


def percentiles(drawn: Array, stretch: Array, level: Level) -> tuple[Array, Array]:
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
        # With half a row more in each cell, since an empty one may be where the heavy rows belong.
        padded = spread.sums + JEFFREYS * spread.each
        each = sides @ (spread.each * padded) / (sides @ padded)
        total = sums.sum(axis=0)
        share = sums[0] / total
        size = total / ((1 - share) * each[0] + share * each[1])
        if spread.clustered and spread.buckets is not None:
            own = np.tensordot(sides.astype(np.float64), spread.buckets, axes=1)
            size = _clustered_size(own[0], own.sum(axis=0), size, level)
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
    # The variance rests on the large units even more than the share does.
    total, sizes = rows.sum(axis=1), rows / rows.max(axis=1, keepdims=True)
    behind = (sizes**2).sum(axis=1) ** 3 / (sizes**3).sum(axis=1) ** 2
    used = np.sqrt(effective_buckets(rows) * np.maximum(behind, FEWEST_UNITS))
    share = hits.sum(axis=1) / total
    # A large unit pulls the share toward its own, which hides its residual. This is the jackknife's.
    residuals = np.square((hits - share[:, np.newaxis] * rows) / (1 - rows / total[:, np.newaxis]))
    # With no miss or no hit nothing shows how alike a unit's rows are, so each unit counts once.
    size = np.where(
        (share > 0) & (share < 1),
        share * (1 - share) * total**2 / residuals.sum(axis=1),
        total / unit_weight(rows),
    )
    return np.asarray(np.minimum(size, independent) * np.square(level.z / level.t(used)))
