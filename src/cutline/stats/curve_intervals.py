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
from cutline.stats.curve_draws import GROUPS_AT_ONCE, CurveDraws
from cutline.stats.draws import Level, small_sample_factor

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
    is_perfect = np.abs(auc - 0.5) > 0.5 - 1e-12  # DeLong sees no spread there.
    half = np.where(is_perfect, delong.perfect_margin(found.rarer, level.tail), half)
    ends = {}
    for name, slope in ((metric.name, metric.auc_slope) for metric in metrics):
        least, most = (table.get_column(name + end, default=table[name]).to_numpy() for end in BOUNDS)
        ends[name] = least - slope * half, most + slope * half
    return ends


def drawn_ends(table: pl.DataFrame, draws: CurveDraws, level: Level) -> Ends:
    """For the metrics that are drawn."""

    def moments(at: slice) -> Array:
        moved, used = draws.deviations(range(at.start, at.stop))
        with np.errstate(invalid="ignore"):
            return np.array([moved.mean(axis=2), moved.std(axis=2) * small_sample_factor(used, level)])

    size = min(GROUPS_AT_ONCE, -(-table.height // pl.thread_pool_size()))
    biases, errors = np.concatenate(list(in_threads(moments, slices(table.height, size))), axis=2)
    return {
        metric.name: normal_ends(metric, table[metric.name].cast(pl.Float64).to_numpy(), bias, error, level)
        for metric, bias, error in zip(draws.metrics, biases, errors, strict=True)
    }


def normal_ends(metric: Metric, value: Array, bias: Array, error: Array, level: Level) -> tuple[Array, Array]:
    """Value ± z × error, on a scale that stretches the metric's range to the whole line."""
    low, high = metric.range
    half = np.where(error > 1e-12 * np.abs(value), level.z * error, np.nan)  # No spread is no information.
    if metric.interval == "biased draws" or not np.isfinite(low):
        # The draws show how much noise adds, and the lower end allows for that.
        return value - half - (np.maximum(bias, 0) if metric.interval == "biased draws" else 0), value + half
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if np.isinf(high):
            return value * np.exp(-half / value), value * np.exp(half / value)
        share = (value - low) / (high - low)
        factor = np.exp(half / (high - low) / (share * (1 - share)))
        lower, upper = (low + (high - low) * share / (share + (1 - share) * f) for f in (factor, 1 / factor))
    return lower, upper
