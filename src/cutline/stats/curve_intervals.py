"""Intervals for the metrics over all thresholds: DeLong's for ROC AUC, and resampled ones for the rest."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.columns import BOUNDS
from cutline.engine.curves.blocks import Curves
from cutline.engine.parallel import in_threads, slices
from cutline.metrics.record import Array, Metric
from cutline.stats import delong
from cutline.stats.curve_draws import GROUPS_AT_ONCE, CurveDraws, Deviations
from cutline.stats.draws import Level, small_sample_factor
from cutline.stats.evidence import scarcity, unseen_margin
from cutline.stats.threshold_intervals import percentiles

Ends: TypeAlias = dict[str, tuple[Array, Array]]


def auc_of(table: pl.DataFrame, metric: Metric) -> Array:
    """ROC AUC from a column of it or of a rescaling such as gini. NaN where it is undefined."""
    return 1 + (table[metric.name].to_numpy() - 1) / metric.auc_slope


def delong_ends(
    table: pl.DataFrame, metrics: Sequence[Metric], curves: Curves, level: Level, *, clustered: bool
) -> Ends:
    """For metrics that are ROC AUC in some form. An interval reaches out from any bounds."""
    auc = auc_of(table, metrics[0])
    found = delong.variance(curves.rows, delong.influence(curves, auc), clustered=clustered)
    half = level.t(found.samples) * np.sqrt(found.value)
    below, above = delong.margins(auc, found, half, level)
    ends = {}
    for name, slope in ((metric.name, metric.auc_slope) for metric in metrics):
        least, most = (table.get_column(name + end, default=table[name]).to_numpy() for end in BOUNDS)
        ends[name] = least - slope * below, most + slope * above
    return ends


def drawn_ends(table: pl.DataFrame, draws: CurveDraws, level: Level) -> Ends:
    """For the metrics that are drawn."""

    def block(at: slice) -> Array:
        values = table[at][[metric.name for metric in draws.metrics]].cast(pl.Float64).to_numpy().T
        return np.array(ends_of(draws.metrics, values, draws.deviations(range(at.start, at.stop)), level))

    size = min(GROUPS_AT_ONCE, -(-table.height // pl.thread_pool_size()))
    ends = np.concatenate(list(in_threads(block, slices(table.height, size))), axis=2)
    return {metric.name: (low, high) for metric, (low, high) in zip(draws.metrics, ends, strict=True)}


def ends_of(
    metrics: Sequence[Metric], values: Array, moved: Deviations, level: Level
) -> list[tuple[Array, Array]]:
    """For each metric, from its draws. On thin evidence they reach as far as an unseen row could go."""
    buckets, (effects, shares), found = moved.evidence.buckets, moved.unseen_rows(), []
    halves, stretch = moved.error * level.t(buckets), small_sample_factor(buckets, level)
    # Draws show only part of what noise adds to a maximum, and the less the fewer rows there are.
    thinness = scarcity(moved.evidence.size)
    biases = moved.drawn.mean(axis=-1).clip(0) * (1.5 + thinness) + 0.25 * thinness * halves
    for k, (metric, value) in enumerate(zip(metrics, values, strict=True)):
        if metric.interval == "chosen draws":  # They come in jumps, and are far from normal.
            lower, upper = (value + end for end in percentiles(moved.drawn[k], stretch, level))
        else:
            lower, upper = normal_ends(metric, value, halves[k])
        down, up = unseen_margin(effects[:, k], shares[:, k], halves[k], level)
        is_moved = down + up > 0  # Or nothing at all shows how the metric varies.
        # Many rows of one kind move a bounded metric less than in proportion.
        down, up = (_within(m, abs(end - value)) for m, end in zip((down, up), metric.range, strict=True))
        is_low, is_high = (shares[:, k] > 0) | np.isnan([lower, upper])
        lower = np.where(is_low, np.fmin(lower, value - down), lower) - biases[k] * metric.is_raised_by_noise
        upper = np.where(is_high, np.fmax(upper, value + up), upper)
        found.append((np.where(is_moved, lower, np.nan), np.where(is_moved, upper, np.nan)))
    return found


def _within(margin: Array, room: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.isfinite(room) & (room > 0), room * -np.expm1(-margin / room), margin)


def normal_ends(metric: Metric, value: Array, half: Array) -> tuple[Array, Array]:
    """Value ± half, on a scale that stretches the metric's range to the whole line."""
    low, high = metric.range
    half = np.where(half > 1e-12 * np.abs(value), half, np.nan)  # No spread is no information.
    if metric.is_raised_by_noise or not np.isfinite(low):
        return value - half, value + half
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if np.isinf(high):
            return value * np.exp(-half / value), value * np.exp(half / value)
        share = (value - low) / (high - low)
        factor = np.exp(half / (high - low) / (share * (1 - share)))
        lower, upper = (low + (high - low) * share / (share + (1 - share) * f) for f in (factor, 1 / factor))
    return lower, upper
