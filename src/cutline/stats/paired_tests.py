"""Differences between a model and the baseline in the same segment, with their standard errors."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from cutline.columns import POSITIVE
from cutline.engine.batches import BIN
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.counting.confusion import Confusion
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.pairing import CASE, FLAGGED, PairedRows, pairing_key
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import in_threads, slices
from cutline.engine.sums import BUCKET, CountSpec
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import even_edges
from cutline.policies.policy import Policy
from cutline.stats import delong
from cutline.stats.buckets import UNSEEN
from cutline.stats.curve_draws import CurveDraws, Deviations
from cutline.stats.curve_intervals import auc_of
from cutline.stats.difference import Difference, Unseen
from cutline.stats.draws import JEFFREYS, Level, error_of_draws, small_sample_factor
from cutline.stats.evidence import quotient, scarcity
from cutline.stats.p_values import two_sided
from cutline.stats.threshold_intervals import (
    BLOCK,
    CELL_CLASSES,
    CellSums,
    buckets_behind,
    by_bucket,
    cost_draws,
    metrics_at_size,
    percentiles,
    slopes_of,
)

_DISCORDANT_ROWS = 0.75  # Made up, in each cell in which two models differ. Other paired cells get a third.


def over_all_thresholds(
    pairs: PairedRows,
    predictions: BoundPredictions,
    table: pl.DataFrame,
    metrics: Sequence[Metric],
    level: Level,
) -> dict[str, Difference]:
    """DeLong's test for ROC AUC, and resampled buckets for the others. The table has each group's values."""
    curves, baseline, clustered = Curves(pairs.rows), pairs.baseline_groups, predictions.unit is not None
    values, found = {metric.name: table[metric.name].cast(pl.Float64).to_numpy() for metric in metrics}, {}
    if areas := [metric for metric in metrics if metric.interval == "delong"]:
        auc = auc_of(table, areas[0])
        error, samples, rarer = _delong(pairs, delong.influence(curves, auc), clustered=clustered)
        effects, share = np.array([auc, 1 - auc]) / (rarer + 1), delong.thinness(auc, rarer)
        least = effects.max(axis=0) * scarcity(rarer)
        for metric in areas:
            value, slope = values[metric.name], metric.auc_slope
            unseen = Unseen(slope * effects, np.array([share] * 2), slope * least).paired(baseline)
            found[metric.name] = Difference(
                value, value[baseline], slope * error, samples, unseen, is_robust=not clustered
            )
    if others := [metric for metric in metrics if metric not in areas]:
        draws = CurveDraws(
            curves, others, predictions.rule, "unit" if clustered else pairing_key(predictions)
        )
        drawn = from_draws(pairs, [values[m.name] for m in others], draws.deviations)
        for metric, own in zip(others, drawn, strict=True):
            found[metric.name] = own.of_maxima() if metric.is_raised_by_noise else own
    return found


def from_draws(
    pairs: PairedRows, values: Sequence[Array], deviations: Callable[[range], Deviations]
) -> list[Difference]:
    """For each of some metrics, from their values by group and a source of their draws."""

    def segment(number: int) -> Array:
        moved = deviations(range(number, pairs.rows.size(), pairs.segments))
        used = np.minimum(moved.evidence.buckets, moved.evidence.buckets[pairs.baseline])
        error = error_of_draws(moved.drawn - moved.drawn[:, [pairs.baseline]], used)
        is_rarer = np.array([label for label, _ in UNSEEN]) == moved.evidence.rarer[:, np.newaxis]
        (effects, shares), least = moved.unseen_rows(), np.abs(moved.unseen * is_rarer).max(axis=-1)
        least = least * scarcity(moved.evidence.size)
        return np.array([error, np.broadcast_to(used, error.shape), *effects, *shares, least])

    figures = np.stack(list(in_threads(segment, range(pairs.segments))), axis=-1).swapaxes(0, 1)
    baseline, found = pairs.baseline_groups, []
    for value, own in zip(values, figures.reshape(len(values), -1, pairs.rows.size()), strict=True):
        unseen = Unseen(own[2:4], own[4:6], own[6]).paired(baseline)
        found.append(Difference(value, value[baseline], own[0], own[1], unseen))
    return found


def _delong(pairs: PairedRows, influence: Array, *, clustered: bool) -> tuple[Array, Array, Array]:
    """The difference's standard error, the samples behind that, and each group's smaller class."""
    rows, baseline = pairs.rows, pairs.baseline_groups
    if CASE in rows.data.extras:
        for at, theirs in pairs.beside_baseline(influence):
            influence[at] -= theirs
        paired = delong.variance(rows, influence, clustered=clustered)
        return np.sqrt(paired.value), paired.samples, paired.rarer
    own = delong.variance(rows, influence, clustered=clustered)
    if own.by_bucket is not None:  # Unpaired rows may still share their units.
        used = np.minimum(own.samples, own.samples[baseline])
        return np.sqrt(delong.from_buckets(own.by_bucket - own.by_bucket[baseline], used)), used, own.rarer
    total, sizes = own.value + own.value[baseline], rows.sizes()
    with np.errstate(divide="ignore", invalid="ignore"):
        parts = np.square(own.value) / (sizes - 1)
        welch = np.where(total > 0, np.square(total) / (parts + parts[baseline]), np.inf)
    return np.sqrt(total), np.minimum(welch + 1, own.samples + own.samples[baseline]), own.rarer


def at_a_threshold(
    pairs: PairedRows, predictions: BoundPredictions, metrics: Sequence[Metric], spec: CountSpec, level: Level
) -> dict[str, Difference]:
    """McNemar's test for paired accuracy, and resampled cells for the other metrics."""
    cells, sides = _eight_cells(pairs, predictions, spec)
    groups, baseline = pairs.rows.groups(), pairs.baseline_groups
    thresholds = thresholds_of(spec.thresholds, groups.keys)[:, 0]
    confusions = [
        Confusion(
            order, thresholds[order], {n: list(np.tensordot(side, c, axes=1)) for n, c in cells.items()}
        )
        for side, order in zip(sides, (np.arange(len(groups)), baseline), strict=True)
    ]
    points = [with_metrics(confusion.frame(groups.described()), metrics) for confusion in confusions]
    classes, clustered = np.tile([0, 1], 4), predictions.unit is not None

    is_paired = CASE in pairs.rows.data.extras and not predictions.is_top_class
    is_discordant = (sides[0] != sides[1]).any(axis=0)
    prior = _DISCORDANT_ROWS * np.where(is_discordant, 1, 1 / 3) if is_paired else JEFFREYS

    def block(at: slice) -> Array:
        spread = CellSums.of({n: list(c[:, at]) for n, c in cells.items()}, classes, clustered=clustered)
        is_bucketed, parts = spread.buckets is not None, [confusion[at] for confusion in confusions]
        draws, drawn = spread.draws(by_bucket=is_bucketed, prior=prior), []
        for k, (side, part, point) in enumerate(zip(sides, parts, points, strict=True)):
            four, cost = np.tensordot(side, draws, axes=1), cost_draws(part, k) if is_bucketed else None
            found = metrics_at_size(point[at], (side @ spread.sums).sum(axis=0), four, cost, metrics)
            drawn.append(np.array(list(found.values())))
        tests = _score_tests(spread, sides, parts, points[0][at], metrics)
        return np.array(
            [_of_draws(own, *test, level) for own, test in zip(drawn[0] - drawn[1], tests, strict=True)]
        )

    figures = np.concatenate(list(in_threads(block, slices(len(groups), BLOCK))), axis=-1)
    found = {}
    for metric, (error, samples, low, high, p) in zip(metrics, figures, strict=True):
        value, baseline_value = (point[metric.name].cast(pl.Float64).to_numpy() for point in points)
        p = (
            _mcnemar(cells, sides, predictions) * np.where(np.isnan(p), np.nan, 1)
            if metric.mcnemar and is_paired
            else p
        )
        found[metric.name] = Difference(value, baseline_value, error, samples, ends=(low, high), p=p)
    return found


def _score_tests(
    spread: CellSums, sides: Array, parts: Sequence[Confusion], point: pl.DataFrame, metrics: Sequence[Metric]
) -> Iterator[tuple[Array, Array]]:
    """For each metric, a p-value as if either model could have made each flag; and the effective units.

    The metric is taken as linear midway between the two matrices, and the sum of the rows' effects is set
    against the sum of their squares. As in McNemar's test, n rows can then give no z beyond √n.
    """
    sums = [by_bucket(part) for part in parts]
    sizes = [own[:4].sum(axis=(0, 2)) for own in sums]
    scales = [quotient((sizes[0] + sizes[1]) / 2, size) for size in sizes]
    middle = (sums[0].sum(axis=2) * scales[0] + sums[1].sum(axis=2) * scales[1]) / 2
    least = spread.each.min(axis=0) / 2
    for slopes in slopes_of(point, np.maximum(middle[:4], least), middle[4], metrics).values():
        if spread.buckets is None:
            effects = sides[0].T @ (slopes[:4] * scales[0]) - sides[1].T @ (slopes[:4] * scales[1])
            total, variance = (
                (effects * spread.sums).sum(axis=0),
                (np.square(effects) * spread.each * spread.sums).sum(axis=0),
            )
        else:
            effects = np.einsum(
                "cr,crb->rb", slopes, sums[0] * scales[0][:, np.newaxis] - sums[1] * scales[1][:, np.newaxis]
            )
            total, variance = effects.sum(axis=1), np.square(effects).sum(axis=1)
        many = np.full(len(total), np.inf)
        used = np.minimum(*(buckets_behind(slopes, own) for own in sums)) if spread.clustered else many
        yield np.nan_to_num(two_sided(total, np.sqrt(variance), many), nan=1), used


def _of_draws(drawn: Array, score_p: Array, used: Array, level: Level) -> list[Array]:
    """The standard error, the units, the two ends and the p-value of a difference with these draws."""
    with np.errstate(invalid="ignore"):
        stretch = np.where(np.isinf(used), 1, small_sample_factor(used, level))
        middle = np.median(drawn, axis=1, keepdims=True)
        stretched = middle + (drawn - middle) * stretch[:, np.newaxis]
    crossing = 2 * np.minimum((stretched <= 0).mean(axis=1), (stretched >= 0).mean(axis=1))
    p = np.where(np.isnan(stretch), np.nan, np.maximum(score_p, np.minimum(crossing, 1)))
    return [error_of_draws(drawn, used), used, *percentiles(drawn, stretch, level), p]


def _eight_cells(
    pairs: PairedRows, predictions: BoundPredictions, spec: CountSpec
) -> tuple[dict[str, Array], Array]:
    """Sums as cells × groups × buckets, and which cells make up tp, fp, fn, tn of the model and the baseline.

    Paired rows are split by label and by both models' flags. Unpaired ones are two confusion matrices.
    So are rows whose label depends on the model, and those are paired by the buckets of their cases.
    """
    rows, has_cases = pairs.rows, CASE in pairs.rows.data.extras
    paired = has_cases and not predictions.is_top_class
    flags = [rows.data.extras[FLAGGED]]
    if paired:
        flags.append(np.concatenate([theirs for _, theirs in pairs.beside_baseline(flags[0])]))
    if isinstance(spec.thresholds, Policy) and spec.thresholds.top:
        data = rows.data.split(*flags)
    else:
        data = rows.data.with_extras(**{BIN: flags[0] + 2 * flags[1] if paired else flags[0]})
    by_case = spec.buckets == "row" or (has_cases and not paired and spec.buckets is None)
    buckets = pairing_key(predictions) or "row" if by_case else spec.buckets
    (counted,) = count_batches(Rows(data, rows.groups()), [CountSpec(even_edges(4), spec.summands, buckets)])
    sums = {name: counted.array(name, BUCKET, BIN, POSITIVE) for name in spec.summands}
    if not paired:
        sums = {
            name: np.concatenate([s[:, :, :2], s[pairs.baseline_groups, :, :2]], axis=2)
            for name, s in sums.items()
        }
    place, label = np.divmod(np.arange(8), 2)
    by_cell = (place % 2, place // 2) if paired else (np.where(place < 2, place, -1), place - 2)
    flag_of_cell = np.array([1, 1, 0, 0])[:, np.newaxis]
    sides = [(flag == flag_of_cell) & (label == CELL_CLASSES[:, np.newaxis]) for flag in by_cell]
    cells = {name: s.reshape(*s.shape[:2], 8).transpose(2, 0, 1) for name, s in sums.items()}
    return cells, np.array(sides, np.int64)


def _mcnemar(cells: dict[str, Array], sides: Array, predictions: BoundPredictions) -> Array:
    """Exact for plain rows. Weights and clusters take the large-sample form, with their own variance."""
    from scipy.special import betainc

    gain = (sides[0, 0] + sides[0, 3]) - (sides[1, 0] + sides[1, 3])  # +1 where only the model is right.
    net = np.tensordot(gain, cells["weight"], axes=1)
    if predictions.unit is not None:
        variance = np.square(net).sum(axis=1)
    else:
        variance = np.tensordot(np.abs(gain), cells.get("weight_squared", cells["weight"]), axes=1).sum(
            axis=1
        )
        if not predictions.weighted:
            # The binomial's tail, in a form that also takes the fractions of tied rows under --top.
            lead = np.abs(net.sum(axis=1))
            tail = betainc((variance + lead) / 2 + (variance == 0), (variance - lead) / 2 + 1, 0.5)
            return np.minimum(2 * tail, 1)
    return two_sided(net.sum(axis=1), np.sqrt(variance), np.full(len(net), np.inf))
