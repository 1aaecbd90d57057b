"""The `auto` and `quantiles:N` grids, from Parquet's statistics or a first pass over the scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from typing import Protocol, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import BIN
from cutline.engine.batches import Batch, Batches
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import Result
from cutline.engine.reading.passes import ScorePass
from cutline.engine.sums import Sums
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.grids import Quantiles, Rule, as_printed, round_grid
from cutline.stored.format import default_grid

_SKETCH = 1 << 13  # Scores kept of each batch: quantiles are off by at most one part in this many rows.
_KEPT, _SAMPLE = 1 << 20, 200_000
_MOST_FOOTERS = 50  # Columns of scores. A footer grows with them, and is read for each.
_WORTH_A_FOOTER = 50_000  # Rows in a file. Fewer are read as quickly as its statistics.
_STEPS_OF_PROBABILITIES = 11  # Scores that fill so many of these span 0.1, and would get the same grid.

Span: TypeAlias = tuple[float, float, bool]  # The lowest and highest finite score, and whether all are whole.


class Scores(Protocol):
    """Batches, of which only the scores matter."""

    @property
    def grid(self) -> tuple[float, ...] | None: ...

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]: ...


def auto_grid(batches: Scores) -> tuple[float, ...]:
    """About 100 round numbers that span the finite scores. Of stored counts, only those on their grid."""
    if batches.grid is not None and batches.grid[1:-1] != default_grid():
        return batches.grid[1:-1] or batches.grid
    spans = _recorded_spans(batches.predictions) if isinstance(batches, ScorePass) else None
    spans = spans or [found for found in batches.map(_batch_span) if found]
    return _spanning(spans or [(0.0, 0.0, True)], batches.grid)


def _spanning(spans: Sequence[Span], stored: tuple[float, ...] | None) -> tuple[float, ...]:
    lows, highs, wholes = zip(*spans, strict=True)
    grid = round_grid(min(lows), max(highs), whole=all(wholes))
    return grid if stored is None else tuple(np.intersect1d(grid, stored).tolist()) or (min(lows),)


def serves_each_model(shared: tuple[float, ...], counts: Sums) -> bool:
    """Whether the counts on a grid show that no model would get a much finer one by itself."""
    steps = counts.by(["model"]).array("weight", BIN)[:, 1:-1]  # Infinite scores lie beyond them.
    least = _STEPS_OF_PROBABILITIES if shared == round_grid(0, 1, whole=False) else steps.shape[1] / 2
    filled = (np.flatnonzero(model) for model in steps)
    return len(steps) == 1 or all(len(places) and places[-1] - places[0] >= least for places in filled)


def with_own_grids(shared: tuple[float, ...], models: Rows | ScorePass) -> tuple[float, ...]:
    """The grid of all the scores, with that of each model whose scores lie within half of it."""
    if models.grid is not None and models.grid[1:-1] != default_grid():
        return shared
    pieces = (
        [_model_spans(models.view(["model"]))] if isinstance(models, Rows) else models.pieces(_model_spans)
    )
    spans: dict[object, list[Span]] = {}
    for model, span in chain.from_iterable(pieces):
        spans.setdefault(model, []).append(span)
    grids = [_spanning(found, models.grid) for found in spans.values()]
    finer = [grid for grid in grids if grid[-1] - grid[0] < (shared[-1] - shared[0]) / 2]
    return tuple(sorted(set(shared).union(*finer)))


def _model_spans(batches: Batches) -> list[tuple[object, Span]]:
    def by_group(batch: Batch) -> list[tuple[int, Span | None]]:
        rows = pl.DataFrame({"group": batch.group, "score": batch.score}).partition_by("group")
        return [(part["group"][0], _span(part["score"].to_numpy())) for part in rows]

    found = list(chain.from_iterable(batches.map(by_group)))
    models = batches.keys()["model"]
    return [(models[group], span) for group, span in found if span]


def _recorded_spans(binding: BoundPredictions) -> list[Span] | None:
    """The spans from the files' own statistics, where all rows count and those settle the grid."""
    parts = binding.table.parts
    is_small = sum(part.rows or 0 for part in parts) < _WORTH_A_FOOTER * len(parts)
    if binding.where or binding.weight or binding.stored or binding.missing == "drop" or is_small:
        return None
    if binding.recalibration is not None:
        return None
    if binding.many and (binding.many.top_class or not 0 < len(binding.scores[0].members) <= _MOST_FOOTERS):
        return None
    spans, is_settled = [], True
    for part, role in product(parts, binding.score_columns):
        if (bounds := part.bounds(role)) is None:
            return None
        ends = as_printed(pl.concat(bounds).to_numpy())
        if not np.isfinite(ends).all():
            return None
        spans.append((float(ends.min()), float(ends.max()), bool((ends == np.floor(ends)).all())))
        is_settled &= bounds[0].dtype.is_integer()
    # Floats between whole ends may or may not be whole.
    return spans if is_settled or not all(whole for _, _, whole in spans) else None


def _batch_span(batch: Batch) -> Span | None:
    return _span(batch.score)


def _span(score: Array) -> Span | None:
    ends = np.array([score.min(), score.max()])
    if not np.isfinite(ends).all():
        score = score[np.isfinite(score)]
        if not len(score):
            return None
        ends = np.array([score.min(), score.max()])
    low, high = as_printed(ends).tolist()
    return low, high, low.is_integer() and high.is_integer() and bool((score == np.floor(score)).all())


def quantile_grid(batches: Scores, quantiles: Quantiles, rule: Rule) -> tuple[float, ...]:
    """Scores at which the flagged share of all rows falls in equal steps. Ties merge steps."""
    # Under `ge` a score flags itself, so the steps are counted from the top.
    sign = 1 if rule == "gt" else -1
    kept: list[tuple[Array, Array]] = []
    for piece in batches.map(partial(_sketch, sign)):
        kept.append(piece)
        if len(kept) * _SKETCH > 2 * _KEPT:
            kept = [_merged(kept, _KEPT // 8)]
    return tuple(np.unique(sign * _merged(kept, quantiles.count, always=True)[0] + 0.0).tolist())


def class_quantiles(rows: Rows, quantiles: Quantiles, rule: Rule) -> Iterator[tuple[float, ...]]:
    """The `quantile_grid` of each class that has rows, from a sample of them."""
    for members in (rows.data.positive, ~rows.data.positive):
        stride = 1 + np.count_nonzero(members) // _SAMPLE
        # At random, since rows often take turns by model.
        picks = np.random.default_rng(0).integers(0, len(members), len(members) // stride)
        picks = np.flatnonzero(members) if stride == 1 else picks[members[picks]]
        if len(picks):
            yield quantile_grid(replace(rows, data=rows.data[picks]), quantiles, rule)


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
