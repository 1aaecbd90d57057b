"""Each group's difference from its baseline twin, with a standard error."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.analysis import delong
from cutline.analysis.draws import Level, bucket_weights, draw_cells
from cutline.analysis.intervals import BLOCK, CELL_CLASSES, Spread, evaluate
from cutline.analysis.measure_intervals import DELONG, auc_of
from cutline.analysis.pairing import CASE, Panel, hashes_of
from cutline.analysis.significance import two_sided
from cutline.analysis.summary import Summary
from cutline.analysis.tables import MetricTable
from cutline.catalog import with_metrics
from cutline.counting.bins import Bins, GridBins
from cutline.counting.confusion import ROW_COST, Confusion
from cutline.counting.counts import count_feed
from cutline.counting.curves import Curves, class_sizes
from cutline.counting.grids import Array
from cutline.counting.parallel import in_threads
from cutline.counting.rows import PRECISION, Rows

_MCNEMAR = ("accuracy", "error_rate")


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


def _error(moved: Array, buckets: Array) -> Array:
    """The spread of draws. Weighting K buckets gives (K − 1) / (K + 1) of the unbiased variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return moved.std(axis=-1) * np.sqrt((1 + 1 / buckets) / (1 - 1 / buckets))


def over_all_thresholds(panel: Panel, plan: Summary) -> dict[str, Difference]:
    """DeLong's test for ROC AUC, and resampled buckets for the other measures."""
    rows, twin = panel.rows, panel.twin
    found: dict[str, Difference] = {}
    counts, curves = count_feed(rows, plan.tally()), Curves(rows)
    table = plan.values(counts, curves)
    values = {metric.name: table[metric.name].cast(pl.Float64).to_numpy() for metric in plan.metrics}
    if slopes := {m.name: DELONG[m.canonical] for m in plan.metrics if m.canonical in DELONG}:
        auc = auc_of(table)
        error, samples = _delong(panel, delong.influence(curves, auc), clustered=plan.clustered)
        # Two perfect rankings show no spread. Either may truly be as low as its own exact bound.
        perfect, level = np.minimum(auc, auc[twin]) > 1 - 1e-12, plan.level or Level(0.95)
        for group in np.flatnonzero(perfect):
            rarer = class_sizes(curves.of_group(int(group))).min()
            error[group] = delong.perfect_margin(rarer, level.tail) / level.z
        found |= {n: Difference(values[n], values[n][twin], s * error, samples) for n, s in slopes.items()}
    if plan.resampled:
        resampler = plan.resampler(curves, "unit" if plan.clustered else hashes_of(plan.job))

        def segment(number: int) -> tuple[Array, Array]:
            groups = range(number, rows.size(), panel.segments)
            moved, used = map(np.array, zip(*(plan.deviations(resampler, g) for g in groups), strict=True))
            used = np.minimum(used, used[panel.baseline])
            return _error(moved - moved[panel.baseline], used[:, np.newaxis]), used

        errors, buckets = map(np.array, zip(*in_threads(segment, range(panel.segments)), strict=True))
        for metric, error in zip(plan.resampled, errors.transpose(2, 1, 0), strict=True):
            value = values[metric.name]
            found[metric.name] = Difference(value, value[twin], error.ravel(), buckets.T.ravel())
    return found


def _delong(panel: Panel, influence: Array, *, clustered: bool) -> tuple[Array, Array]:
    rows, twin = panel.rows, panel.twin
    if CASE in rows.data.extras:
        influence -= influence[panel.partners()]
        paired = delong.variance(rows, influence, clustered=clustered)
        return np.sqrt(paired.value), paired.samples
    own = delong.variance(rows, influence, clustered=clustered)
    if own.by_bucket is not None:  # Unpaired rows may still share their units.
        used = np.minimum(own.samples, own.samples[twin])
        return np.sqrt(delong.from_buckets(own.by_bucket - own.by_bucket[twin], used)), used
    total, sizes = own.value + own.value[twin], np.bincount(rows.data.group, minlength=rows.size())
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = np.square(own.value) / (sizes - 1)
        welch = np.where(total > 0, np.square(total) / (parts + parts[twin]), np.inf)
    return np.sqrt(total), welch + 1


def at_the_cut(panel: Panel, table: MetricTable, cut: Bins) -> dict[str, Difference]:
    """McNemar's test for paired accuracy, and resampled cells for the other metrics."""
    cells, sides = _eight_cells(panel, table, cut)
    groups, twin = panel.rows.groups(), panel.twin
    thresholds = np.broadcast_to(cut.thresholds(groups.frame), (len(groups), 1))[:, 0]
    confusions = [
        Confusion(
            order, thresholds[order], {n: list(np.tensordot(side, c, axes=1)) for n, c in cells.items()}
        )
        for side, order in zip(sides, (np.arange(len(groups)), twin), strict=True)
    ]
    points = [with_metrics(confusion.frame(groups.described()), table.metrics) for confusion in confusions]
    classes, clustered = np.tile([0, 1], 4), table.job.binding.unit is not None

    def block(at: slice) -> tuple[Array, Array]:
        spread = Spread.of({n: list(c[:, at]) for n, c in cells.items()}, classes, clustered=clustered)
        draws, drawn = draw_cells(spread.sums, spread.each, spread.buckets), []
        for side, confusion, point in zip(sides, confusions, points, strict=True):
            four = np.tensordot(side, draws, axes=1)
            scale = (side @ spread.sums).sum(axis=0)[:, np.newaxis] / four.sum(axis=0)
            cost = None if spread.buckets is None else confusion[at].columns().get(ROW_COST)
            cost = None if cost is None else cost @ bucket_weights() * scale
            drawn.append(np.array(list(evaluate(point[at], four * scale, cost, table.metrics).values())))
        used = np.full(draws.shape[1], np.inf) if spread.buckets is None else spread.used_buckets()
        return _error(drawn[0] - drawn[1], used), used

    blocks = in_threads(block, (slice(at, at + BLOCK) for at in range(0, len(groups), BLOCK)))
    errors, samples = (np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))
    found = {}
    for metric, error in zip(table.metrics, errors, strict=True):
        value, baseline_value = (point[metric.name].cast(pl.Float64).to_numpy() for point in points)
        is_mcnemar = metric.canonical in _MCNEMAR and CASE in panel.rows.data.extras
        p = _mcnemar(cells, sides, table) if is_mcnemar else None
        found[metric.name] = Difference(value, baseline_value, error, samples, p)
    return found


def _eight_cells(panel: Panel, table: MetricTable, cut: Bins) -> tuple[dict[str, Array], Array]:
    """Sums as cells × groups × buckets, and which cells make up tp, fp, fn, tn of the model and the baseline.

    Paired rows are split by label and by both models' flags. Unpaired ones are two confusion matrices.
    """
    rows, job = panel.rows, table.job
    paired = CASE in rows.data.extras
    code = rows.each(lambda batch: cut.of(batch, rows), np.int8)
    if paired:
        code += 2 * code[panel.partners()]
    tally = table.tally(GridBins((0.5, 1.5, 2.5), "gt"))
    if tally.buckets == "row":
        tally = replace(tally, buckets=hashes_of(job) or "row")
    extras = {name: values for name, values in rows.data.extras.items() if name != PRECISION}
    coded = Rows(replace(rows.data, score=code.astype(np.float32), extras=extras), rows.groups())
    sums = count_feed(coded, tally).sums
    if not paired:
        sums = {name: np.concatenate([s[:, :, :2], s[panel.twin, :, :2]], axis=2) for name, s in sums.items()}
    place, label = np.divmod(np.arange(8), 2)
    flags = (place % 2, place // 2) if paired else (np.where(place < 2, place, -1), place - 2)
    flag_of_cell = np.array([1, 1, 0, 0])[:, np.newaxis]
    sides = [(flag == flag_of_cell) & (label == CELL_CLASSES[:, np.newaxis]) for flag in flags]
    cells = {name: s.reshape(*s.shape[:2], 8).transpose(2, 0, 1) for name, s in sums.items()}
    return cells, np.array(sides, np.int64)


def _mcnemar(cells: dict[str, Array], sides: Array, table: MetricTable) -> Array:
    """Exact for plain rows. Weights and clusters take the large-sample form, with their own variance."""
    from scipy.special import bdtr

    gain = (sides[0, 0] + sides[0, 3]) - (sides[1, 0] + sides[1, 3])  # +1 where only the model is right.
    net = np.tensordot(gain, cells["weight"], axes=1)
    if table.job.binding.unit is not None:
        variance = np.square(net).sum(axis=1)
    else:
        variance = np.tensordot(np.abs(gain), cells.get("weight_squared", cells["weight"]), axes=1).sum(
            axis=1
        )
        if not table.job.weighted:
            return np.minimum(2 * bdtr((variance - np.abs(net.sum(axis=1))) // 2, variance, 0.5), 1)
    return two_sided(net.sum(axis=1), np.sqrt(variance), np.full(len(net), np.inf))
