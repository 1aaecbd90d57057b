"""The thresholds among which the explorer moves."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
import polars as pl

from cutline.charts.lines import threshold_axis
from cutline.engine.counting.auto_grid import class_quantiles
from cutline.engine.reading.stored_counts import onto_grid
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import resolved_grid
from cutline.metrics.record import Array
from cutline.policies.grids import Quantiles, Rule

_CLASS_STEPS = _BARS = 40


def explorer_steps(rows: Evaluation, grid: tuple[float, ...] | Quantiles | Literal["auto"]) -> list[float]:
    """`auto` is round numbers that span the scores, and finer ones where a step passes much of a class."""
    even = resolved_grid(rows, grid)
    if grid != "auto":
        return list(even)
    by_class = class_quantiles(rows.rows(), Quantiles(_CLASS_STEPS), rows.predictions.rule)
    finer = [step for quantiles in by_class for step in _where_crowded(np.array(quantiles), np.array(even))]
    return [*even, *onto_grid(rows.predictions.grid, finer)]


def with_cuts(steps: Iterable[float], cuts: Iterable[float], rule: Rule) -> tuple[float, ...]:
    """The steps, the thresholds that were decided on, and the infinite end that completes the curves."""
    return tuple(sorted({*steps, *cuts, -math.inf if rule == "gt" else math.inf}))


def bar_edges(steps: list[float]) -> tuple[float, ...]:
    """Edges of equal width on the axis that suits these steps."""
    axis = threshold_axis(pl.Series(steps, dtype=pl.Float64))
    if axis.domain is None:
        return ()
    if all(step.is_integer() for step in steps) and axis.domain[1] - axis.domain[0] <= 150:
        return tuple(np.arange(axis.domain[0] - 0.5, axis.domain[1] + 1).tolist())
    edges = (np.geomspace if axis.log else np.linspace)(*axis.domain, _BARS + 1)
    return tuple(
        sorted({_rounded(edge, gap / 200) for edge, gap in zip(edges, np.gradient(edges), strict=True)})
    )


def _where_crowded(quantiles: Array, even: Array) -> list[float]:
    """The quantiles that share a step of the even grid, each rounded as far as its neighbours allow."""
    quantiles = quantiles[np.isfinite(quantiles)]
    gaps = np.diff(quantiles, prepend=-np.inf, append=np.inf)
    step = np.searchsorted(even, quantiles)
    crowded = np.bincount(step)[step] > 1
    room = np.minimum(gaps[:-1], gaps[1:]) / 2
    return [_rounded(*pair) for pair in zip(quantiles[crowded], room[crowded], strict=True)]


def _rounded(value: float, room: float) -> float:
    shorter = (float(f"{value:.{digits}g}") + 0.0 for digits in range(1, 18))
    return next(near for near in shorter if abs(near - value) <= room)
