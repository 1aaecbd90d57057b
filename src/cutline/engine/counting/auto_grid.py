"""The `auto` and `quantiles:N` grids, from Parquet's statistics or a first pass over the scores."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple, Protocol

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
from cutline.policies.grids import Quantiles, Rule, as_printed, is_whole, round_grid, turned, upward
from cutline.stored import default_grid

_MOST_FOOTERS = 50  # Columns of scores. A footer grows with their number, and is read for each of them.
_WORTH_A_FOOTER = 50_000  # Rows in a file. Fewer are read as quickly as its statistics.
_STEPS_OF_PROBABILITIES = 11  # Scores that fill so many steps span 0.1, and alone would get the same grid.

_SKETCH_SIZE = 1 << 13  # Scores kept of each batch. A quantile is off by at most one part in so many.
_MOST_SKETCHED = 1 << 21  # Scores of all the sketches. Any more are merged into one sketch.
_MERGED_SKETCH_SIZE = 1 << 17


class Scores(Protocol):
    """Batches, of which only the scores matter."""

    @property
    def grid(self) -> tuple[float, ...] | None: ...

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]: ...


class _Span(NamedTuple):
    """The range of some finite scores."""

    low: float
    high: float
    is_whole: bool  # Whether all of them are whole numbers.


class _Sketch(NamedTuple):
    """A few weighted scores that stand for many."""

    score: Array
    weight: Array


def auto_grid(batches: Scores) -> tuple[float, ...]:
    """About 100 round numbers that span the finite scores. Of stored counts, only those on their grid."""
    if batches.grid is not None and _is_chosen_by_user(batches.grid):
        return batches.grid[1:-1] or batches.grid
    spans = _recorded_spans(batches.predictions) if isinstance(batches, ScorePass) else None
    if not spans:
        spans = [span for span in batches.map(_batch_span) if span is not None]
    return _spanning_grid(spans or [_Span(0.0, 0.0, is_whole=True)], batches.grid)


def serves_each_model(shared: tuple[float, ...], counts: Sums) -> bool:
    """Whether the counts on a shared grid show that no model would get a much finer one by itself."""
    weights = counts.by(["model"]).array("weight", BIN)[:, 1:-1]  # The outer bins hold infinite scores.
    if len(weights) == 1:
        return True
    is_for_probabilities = shared == round_grid(0, 1, whole=False)
    fewest_steps = _STEPS_OF_PROBABILITIES if is_for_probabilities else weights.shape[1] / 2
    for model_weights in weights:
        filled = np.flatnonzero(model_weights)
        if not len(filled) or filled[-1] - filled[0] < fewest_steps:
            return False
    return True


def with_own_grids(shared: tuple[float, ...], models: Rows | ScorePass) -> tuple[float, ...]:
    """The shared grid, together with the grid of each model whose scores span less than half of it."""
    if models.grid is not None and _is_chosen_by_user(models.grid):
        return shared
    if isinstance(models, Rows):
        pieces = [_model_spans(models.view(["model"]))]
    else:
        pieces = models.pieces(_model_spans)
    spans_by_model: dict[object, list[_Span]] = {}
    for model, span in chain.from_iterable(pieces):
        spans_by_model.setdefault(model, []).append(span)

    thresholds = set(shared)
    for spans in spans_by_model.values():
        grid = _spanning_grid(spans, models.grid)
        if grid[-1] - grid[0] < (shared[-1] - shared[0]) / 2:
            thresholds.update(grid)
    return tuple(sorted(thresholds))


def _is_chosen_by_user(stored_grid: tuple[float, ...]) -> bool:
    return stored_grid[1:-1] != default_grid()


def _spanning_grid(spans: Sequence[_Span], stored_grid: tuple[float, ...] | None) -> tuple[float, ...]:
    low = min(span.low for span in spans)
    high = max(span.high for span in spans)
    grid = round_grid(low, high, whole=all(span.is_whole for span in spans))
    if stored_grid is None:
        return grid
    return tuple(np.intersect1d(grid, stored_grid).tolist()) or (low,)


def _model_spans(batches: Batches) -> list[tuple[object, _Span]]:
    """A span for each batch and each model in it. The batches are grouped by model alone."""

    def spans_by_group(batch: Batch) -> list[tuple[int, _Span | None]]:
        parts = pl.DataFrame({"group": batch.group, "score": batch.score}).partition_by("group")
        return [(part["group"][0], _span(part["score"].to_numpy())) for part in parts]

    spans = list(chain.from_iterable(batches.map(spans_by_group)))
    models = batches.keys()["model"]
    return [(models[group], span) for group, span in spans if span is not None]


def _recorded_spans(predictions: BoundPredictions) -> list[_Span] | None:
    """The spans from the files' statistics. None if those cannot settle the grid."""
    if not _can_use_statistics(predictions):
        return None
    spans = []
    are_integers = True
    for part, role in product(predictions.table.parts, predictions.score_columns):
        bounds = part.bounds(role)
        if bounds is None:
            return None
        ends = turned(as_printed(pl.concat(bounds).to_numpy()), predictions.rule)
        if not np.isfinite(ends).all():
            return None
        spans.append(_Span(float(ends.min()), float(ends.max()), _are_whole(ends)))
        are_integers &= bounds[0].dtype.is_integer()
    if not are_integers and all(span.is_whole for span in spans):
        return None  # Floats between whole ends may or may not be whole.
    return spans


def _can_use_statistics(predictions: BoundPredictions) -> bool:
    """Whether every row counts with its score as it is stored, and the footers are the quicker to read."""
    if predictions.where or predictions.weight or predictions.leaves_rows_out:
        return False
    if predictions.stored or predictions.recalibration is not None or predictions.ranks_by_saving:
        return False
    many = predictions.many
    if many and (many.top_class or not 0 < len(predictions.scores[0].members) <= _MOST_FOOTERS):
        return False
    parts = predictions.table.parts
    return sum(part.rows or 0 for part in parts) >= _WORTH_A_FOOTER * len(parts)


def _batch_span(batch: Batch) -> _Span | None:
    return _span(batch.score)


def _span(score: Array) -> _Span | None:
    ends = np.array([score.min(), score.max()])
    if not np.isfinite(ends).all():
        score = score[np.isfinite(score)]
        if not len(score):
            return None
        ends = np.array([score.min(), score.max()])
    low, high = as_printed(ends).tolist()
    return _Span(low, high, low.is_integer() and high.is_integer() and _are_whole(score))


def _are_whole(numbers: Array) -> bool:
    return bool(is_whole(numbers).all())


def quantile_grid(batches: Scores, quantiles: Quantiles, rule: Rule) -> tuple[float, ...]:
    """Scores at which the flagged share of all rows falls in equal steps. Ties merge steps."""
    # Under `ge` a score flags itself, so the steps are counted from the top.
    sign = 1 if upward(rule) == "gt" else -1
    sketches: list[_Sketch] = []
    for sketch in batches.map(partial(_batch_sketch, sign)):
        sketches.append(sketch)
        if len(sketches) * _SKETCH_SIZE > _MOST_SKETCHED:
            sketches = [_sketch(*_joined(sketches), _MERGED_SKETCH_SIZE)]
    steps = _at_even_steps(*_joined(sketches), quantiles.count)
    return tuple(np.unique(sign * steps.score + 0.0).tolist())  # Adding 0 turns −0 into 0.


def _batch_sketch(sign: int, batch: Batch) -> _Sketch:
    sketch = _sketch(sign * batch.score, batch.weight, _SKETCH_SIZE)
    return _Sketch(as_printed(sketch.score), sketch.weight)


def _joined(sketches: Sequence[_Sketch]) -> _Sketch:
    scores, weights = zip(*sketches, strict=True)
    return _Sketch(np.concatenate(scores), np.concatenate(weights))


def _sketch(score: Array, weight: Array | None, size: int) -> _Sketch:
    """At most so many scores that stand for these."""
    if len(score) > size:
        return _at_even_steps(score, weight, size)
    return _Sketch(score, np.ones(len(score)) if weight is None else weight)


def _at_even_steps(score: Array, weight: Array | None, size: int) -> _Sketch:
    """The scores at so many even steps of weight, each with the weight since the one before."""
    if weight is None:
        score = np.sort(score)
        cumulative = np.arange(1.0, len(score) + 1)
    else:
        order = np.argsort(score)
        score = score[order]
        cumulative = np.cumsum(weight[order])
    steps = np.arange(1, size + 1) * cumulative[-1] / size
    # A step that rounding has put just above a score's cumulative weight still picks that score.
    picks = np.unique(np.searchsorted(cumulative, steps * (1 - 1e-12)))
    return _Sketch(score[picks], np.diff(cumulative[picks], prepend=0))
