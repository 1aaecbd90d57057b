"""The thresholds among which the explorer moves."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.charts.lines import threshold_axis
from cutline.counting.grids import Array, Grid, Quantiles
from cutline.counting.looks import auto_grid, quantile_grid
from cutline.counting.recounting import onto_grid
from cutline.counting.rows import Rows
from cutline.inputs.binding import Rule

_CLASS_STEPS = _BARS = 40
_SAMPLE = 200_000


def explorer_steps(rows: Rows, grid: Grid, rule: Rule) -> list[float]:
    """`auto` is round numbers that span the scores, and finer ones where a step passes much of a class."""
    if isinstance(grid, tuple | Quantiles):
        return list(grid if isinstance(grid, tuple) else quantile_grid(rows, grid, rule))
    even = np.array(auto_grid(rows))
    finer = []
    for members in (rows.data.positive, ~rows.data.positive):
        stride = 1 + np.count_nonzero(members) // _SAMPLE
        # At random, since rows often take turns by model. These only place the steps; counts are exact.
        picks = np.random.default_rng(0).integers(0, len(members), len(members) // stride)
        picks = np.flatnonzero(members) if stride == 1 else picks[members[picks]]
        if len(picks):
            sample = replace(rows, data=rows.data[picks])
            finer += _where_crowded(np.array(quantile_grid(sample, Quantiles(_CLASS_STEPS), rule)), even)
    return [*even.tolist(), *onto_grid(rows.grid, finer)]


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
