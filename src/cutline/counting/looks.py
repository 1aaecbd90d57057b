"""Grids that depend on the scores, found by one cheap look at them."""

from dataclasses import replace
from functools import partial

import numpy as np

from cutline.counting.batches import Batch, Feed
from cutline.counting.grids import Array, Quantiles, as_printed, round_grid
from cutline.counting.job import Job
from cutline.counting.passes import Look
from cutline.inputs.binding import Rule
from cutline.inputs.stored import default_grid
from cutline.observer import Quiet

_SKETCH = 1 << 13  # Scores kept of each batch: quantiles are off by at most one part in this many rows.
_KEPT = 1 << 20


def look(job: Job) -> Look:
    """A pass that reads no keys. It keeps quiet, since the pass that counts will say the same and more."""
    quiet = Quiet(loud=job.observer)
    binding = replace(job.binding, id=None)
    return Look(
        replace(job.pooled(), binding=binding, model=job.model if job.binding.wide else None, observer=quiet)
    )


def auto_grid(feed: Feed | Look) -> tuple[float, ...]:
    """About 100 round numbers that span the finite scores. Of stored counts, only those on their grid."""
    if feed.grid is not None and feed.grid[1:-1] != default_grid():
        return feed.grid[1:-1] or feed.grid
    spans = [found for found in feed.map(_span) if found] or [(0.0, 0.0, True)]
    lows, highs, wholes = zip(*spans, strict=True)
    grid = round_grid(min(lows), max(highs), whole=all(wholes))
    return grid if feed.grid is None else tuple(np.intersect1d(grid, feed.grid).tolist()) or (min(lows),)


def _span(batch: Batch) -> tuple[float, float, bool] | None:
    score = batch.score
    ends = np.array([score.min(), score.max()])
    if not np.isfinite(ends).all():
        score = score[np.isfinite(score)]
        if not len(score):
            return None
        ends = np.array([score.min(), score.max()])
    low, high = as_printed(ends).tolist()
    return low, high, low.is_integer() and high.is_integer() and bool((score == np.floor(score)).all())


def quantile_grid(feed: Feed | Look, quantiles: Quantiles, rule: Rule) -> tuple[float, ...]:
    """Scores at which the flagged share of all rows falls in equal steps. Ties merge steps."""
    # Under `ge` a score flags itself, so the steps are counted from the top.
    sign = 1 if rule == "gt" else -1
    kept: list[tuple[Array, Array]] = []
    for piece in feed.map(partial(_sketch, sign)):
        kept.append(piece)
        if len(kept) * _SKETCH > 2 * _KEPT:
            kept = [_merged(kept, _KEPT // 8)]
    return tuple(np.unique(sign * _merged(kept, quantiles.count, always=True)[0] + 0.0).tolist())


def _sketch(sign: int, batch: Batch) -> tuple[Array, Array]:
    score, weight = _thinned(sign * batch.score, batch.weight, _SKETCH)
    return as_printed(score), weight


def _merged(pieces: list[tuple[Array, Array]], size: int, *, always: bool = False) -> tuple[Array, Array]:
    scores, weights = zip(*pieces, strict=True)
    return _thinned(np.concatenate(scores), np.concatenate(weights), size, always=always)


def _thinned(score: Array, weight: Array | None, size: int, *, always: bool = False) -> tuple[Array, Array]:
    """The scores at `size` even steps of weight, each with the weight since the one before."""
    if len(score) <= size and not always:
        return score, np.ones(len(score)) if weight is None else weight
    if weight is None:
        score, below = np.sort(score), np.arange(1.0, len(score) + 1)
    else:
        order = np.argsort(score)
        score, below = score[order], np.cumsum(weight[order])
    steps = np.arange(1, size + 1) * below[-1] / size
    picks = np.unique(np.searchsorted(below, steps * (1 - 1e-12)))
    return score[picks], np.diff(below[picks], prepend=0)
