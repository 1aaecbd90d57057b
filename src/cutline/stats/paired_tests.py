"""Differences between a model and the baseline in the same segment, with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import ROW_COST
from cutline.engine.batches import BIN
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.counts import CountSpec, count_batches
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.pairing import CASE, FLAGGED, PairedRows, is_top_class, pairing_key
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import in_threads
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.spec.job import Job
from cutline.stats import delong
from cutline.stats.curve_draws import CurveDraws
from cutline.stats.curve_intervals import auc_of
from cutline.stats.draws import Level, bucket_weights, draw_cells
from cutline.stats.p_values import two_sided
from cutline.stats.threshold_intervals import BLOCK, CELL_CLASSES, CellSums, metrics_of_draws
from cutline.thresholds.grids import even_edges


@dataclass(frozen=True)
class Difference:
    """One metric, by group. `samples` is for Student's t, and infinite for a normal test."""

    value: Array
    baseline_value: Array
    error: Array
    samples: Array
    exact_p: Array | None = None

    def columns(self, level: Level, width: float) -> dict[str, Array]:
        """`width` is that of the metric's range, which no difference can exceed."""
        difference = self.value - self.baseline_value
        dust = 1e-12 * np.abs(self.value)  # Weighted sums in another order differ in their last bits.
        difference, error = (np.where(np.abs(x) <= dust, 0, x) for x in (difference, self.error))
        p = two_sided(difference, error, self.samples) if self.exact_p is None else self.exact_p
        p = np.where(np.isnan(difference), np.nan, p)
        half = np.where(np.isnan(p), np.nan, level.t(self.samples) * error)
        return {
            "value": self.value,
            "baseline_value": self.baseline_value,
            "difference": difference,
            "difference_low": np.maximum(difference - half, -width),
            "difference_high": np.minimum(difference + half, width),
            "p_value": p,
        }


def error_of_draws(moved: Array, buckets: Array) -> Array:
    """The spread of draws. Weighting K buckets gives (K − 1) / (K + 1) of the unbiased variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return moved.std(axis=-1) * np.sqrt((1 + 1 / buckets) / (1 - 1 / buckets))


def over_all_thresholds(
    pairs: PairedRows, job: Job, table: pl.DataFrame, metrics: Sequence[Metric], level: Level
) -> dict[str, Difference]:
    """DeLong's test for ROC AUC, and resampled buckets for the others. The table has each group's values."""
    curves, baseline, clustered = Curves(pairs.rows), pairs.baseline_groups, job.binding.unit is not None
    errors: dict[str, tuple[Array, Array]] = {}
    if areas := [metric for metric in metrics if metric.interval == "delong"]:
        auc = auc_of(table, areas[0])
        error, samples = _delong(pairs, delong.influence(curves, auc), clustered=clustered)
        # Two perfect rankings show no spread. Either may truly be as low as its own exact bound.
        for group in np.flatnonzero(np.minimum(auc, auc[baseline]) > 1 - 1e-12):
            rarer = curves.class_sizes[group].min()
            error[group] = delong.perfect_margin(rarer, level.tail) / level.z
        errors |= {metric.name: (metric.auc_slope * error, samples) for metric in areas}
    if others := [metric for metric in metrics if metric not in areas]:
        draws = CurveDraws(curves, others, job.binding.rule, "unit" if clustered else pairing_key(job))

        def segment(number: int) -> tuple[Array, Array]:
            groups = range(number, pairs.rows.size(), pairs.segments)
            moved, used = draws.deviations(groups)
            used = np.minimum(used, used[pairs.baseline])
            return error_of_draws(moved - moved[:, [pairs.baseline]], used), used

        spreads, buckets = map(np.array, zip(*in_threads(segment, range(pairs.segments)), strict=True))
        errors |= {
            m.name: (e.ravel(), buckets.T.ravel())
            for m, e in zip(others, spreads.transpose(1, 2, 0), strict=True)
        }
    values = {name: table[name].cast(pl.Float64).to_numpy() for name in errors}
    return {name: Difference(value, value[baseline], *errors[name]) for name, value in values.items()}


def _delong(pairs: PairedRows, influence: Array, *, clustered: bool) -> tuple[Array, Array]:
    rows, baseline = pairs.rows, pairs.baseline_groups
    if CASE in rows.data.extras:
        for at, theirs in pairs.beside_baseline(influence):
            influence[at] -= theirs
        paired = delong.variance(rows, influence, clustered=clustered)
        return np.sqrt(paired.value), paired.samples
    own = delong.variance(rows, influence, clustered=clustered)
    if own.by_bucket is not None:  # Unpaired rows may still share their units.
        used = np.minimum(own.samples, own.samples[baseline])
        return np.sqrt(delong.from_buckets(own.by_bucket - own.by_bucket[baseline], used)), used
    total, sizes = own.value + own.value[baseline], rows.sizes()
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = np.square(own.value) / (sizes - 1)
        welch = np.where(total > 0, np.square(total) / (parts + parts[baseline]), np.inf)
    return np.sqrt(total), welch + 1


def at_a_threshold(
    pairs: PairedRows, job: Job, metrics: Sequence[Metric], spec: CountSpec
) -> dict[str, Difference]:
    """McNemar's test for paired accuracy, and resampled cells for the other metrics."""
    cells, sides = _eight_cells(pairs, job, spec)
    groups, baseline = pairs.rows.groups(), pairs.baseline_groups
    thresholds = thresholds_of(spec.thresholds, groups.keys)[:, 0]
    confusions = [
        Confusion(
            order, thresholds[order], {n: list(np.tensordot(side, c, axes=1)) for n, c in cells.items()}
        )
        for side, order in zip(sides, (np.arange(len(groups)), baseline), strict=True)
    ]
    points = [with_metrics(confusion.frame(groups.described()), metrics) for confusion in confusions]
    classes, clustered = np.tile([0, 1], 4), job.binding.unit is not None

    def block(at: slice) -> tuple[Array, Array]:
        spread = CellSums.of({n: list(c[:, at]) for n, c in cells.items()}, classes, clustered=clustered)
        draws, drawn = draw_cells(spread.sums, spread.each, spread.buckets), []
        for side, confusion, point in zip(sides, confusions, points, strict=True):
            four = np.tensordot(side, draws, axes=1)
            scale = (side @ spread.sums).sum(axis=0)[:, np.newaxis] / four.sum(axis=0)
            cost = None if spread.buckets is None else confusion[at].columns().get(ROW_COST)
            cost = None if cost is None else cost @ bucket_weights() * scale
            drawn.append(np.array(list(metrics_of_draws(point[at], four * scale, cost, metrics).values())))
        used = np.full(draws.shape[1], np.inf) if spread.buckets is None else spread.used_buckets()
        return error_of_draws(drawn[0] - drawn[1], used), used

    blocks = in_threads(block, (slice(at, at + BLOCK) for at in range(0, len(groups), BLOCK)))
    errors, samples = (np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
    found = {}
    for metric, error in zip(metrics, errors, strict=True):
        value, baseline_value = (point[metric.name].cast(pl.Float64).to_numpy() for point in points)
        is_mcnemar = metric.mcnemar and CASE in pairs.rows.data.extras and not is_top_class(job)
        p = _mcnemar(cells, sides, job) if is_mcnemar else None
        found[metric.name] = Difference(value, baseline_value, error, samples, p)
    return found


def _eight_cells(pairs: PairedRows, job: Job, spec: CountSpec) -> tuple[dict[str, Array], Array]:
    """Sums as cells × groups × buckets, and which cells make up tp, fp, fn, tn of the model and the baseline.

    Paired rows are split by label and by both models' flags. Unpaired ones are two confusion matrices.
    So are rows whose label depends on the model, and those are paired by the buckets of their cases.
    """
    rows, has_cases = pairs.rows, CASE in pairs.rows.data.extras
    paired = has_cases and not is_top_class(job)
    code = rows.data.extras[FLAGGED]
    if paired:
        code = code + 2 * np.concatenate([theirs for _, theirs in pairs.beside_baseline(code)])
    by_case = spec.buckets == "row" or (has_cases and not paired and spec.buckets is None)
    buckets = pairing_key(job) or "row" if by_case else spec.buckets
    coded = Rows(rows.data.with_extras(**{BIN: code}), rows.groups())
    sums = count_batches(coded, [CountSpec(even_edges(4), spec.sums, buckets)])[0].sums
    if not paired:
        sums = {
            name: np.concatenate([s[:, :, :2], s[pairs.baseline_groups, :, :2]], axis=2)
            for name, s in sums.items()
        }
    place, label = np.divmod(np.arange(8), 2)
    flags = (place % 2, place // 2) if paired else (np.where(place < 2, place, -1), place - 2)
    flag_of_cell = np.array([1, 1, 0, 0])[:, np.newaxis]
    sides = [(flag == flag_of_cell) & (label == CELL_CLASSES[:, np.newaxis]) for flag in flags]
    cells = {name: s.reshape(*s.shape[:2], 8).transpose(2, 0, 1) for name, s in sums.items()}
    return cells, np.array(sides, np.int64)


def _mcnemar(cells: dict[str, Array], sides: Array, job: Job) -> Array:
    """Exact for plain rows. Weights and clusters take the large-sample form, with their own variance."""
    from scipy.special import bdtr

    gain = (sides[0, 0] + sides[0, 3]) - (sides[1, 0] + sides[1, 3])  # +1 where only the model is right.
    net = np.tensordot(gain, cells["weight"], axes=1)
    if job.binding.unit is not None:
        variance = np.square(net).sum(axis=1)
    else:
        variance = np.tensordot(np.abs(gain), cells.get("weight_squared", cells["weight"]), axes=1).sum(
            axis=1
        )
        if not job.weighted:
            return np.minimum(2 * bdtr((variance - np.abs(net.sum(axis=1))) // 2, variance, 0.5), 1)
    return two_sided(net.sum(axis=1), np.sqrt(variance), np.full(len(net), np.inf))
