"""Sums on a grid so fine that they can stand for the scores, where there are too many rows to hold."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from cutline.engine.counting.auto_grid import quantile_grid
from cutline.engine.counting.counter import count_batches
from cutline.engine.groups import OUTSIDE_0_1
from cutline.engine.reading.passes import ScorePass
from cutline.engine.sums import GROUP, CountSpec, Sums
from cutline.evaluation.passes import Evaluation
from cutline.metrics.record import Array
from cutline.policies.grids import Quantiles
from cutline.stored import default_grid

EVERY_SCORE_ROWS = 250_000  # Up to so many rows, each distinct score is kept apart.
QUANTILES = Quantiles(2000)
_CROWDED = 0.05  # A bin with this share of a model's rows may hide how they differ.


def are_few(rows: int) -> bool:
    return rows <= EVERY_SCORE_ROWS


def is_known_to_be_small(evaluation: Evaluation) -> bool:
    """Whether the table says that it has no more than `EVERY_SCORE_ROWS`."""
    part_rows = [part.rows for part in evaluation.predictions.table.parts]
    return None not in part_rows and are_few(sum(rows or 0 for rows in part_rows))


def usual_grid() -> Array:
    """That of `count`, which suits probabilities."""
    return np.array([-np.inf, *default_grid(), np.inf])


def with_quantiles(grid: Array, evaluation: Evaluation) -> Array:
    """With quantiles of the scores, from a pass of their own."""
    predictions = evaluation.predictions
    return np.union1d(grid, quantile_grid(ScorePass(predictions), QUANTILES, predictions.rule))


def count_finely(evaluation: Evaluation, grid: Array, summands: Sequence[str]) -> Sums:
    """One streaming pass. The summands include `rows`."""
    spec = CountSpec(tuple(grid.tolist()), tuple(summands), is_fine=True)
    (sums,) = evaluation.reduce(partial(count_batches, specs=[spec], rule=evaluation.predictions.rule))
    return sums


def count_on_fitted_grid(evaluation: Evaluation, summands: Sequence[str]) -> tuple[Sums, Array]:
    """The sums, and their grid. Scores that do not suit the usual grid take two more passes."""
    predictions = evaluation.predictions
    if predictions.grid is not None:
        return count_finely(evaluation, np.array(predictions.grid), summands), np.array(predictions.grid)
    grid = usual_grid()
    if predictions.may_be_probabilities:
        sums = count_finely(evaluation, grid, summands)
        if predictions.hard or not (has_scores_outside_0_1(sums) or is_crowded(sums)):
            return sums, grid
    grid = with_quantiles(grid, evaluation)
    return count_finely(evaluation, grid, summands), grid


def has_scores_outside_0_1(sums: Sums) -> bool:
    return bool(sums.groups.frame[OUTSIDE_0_1].sum())


def is_crowded(sums: Sums) -> bool:
    """Whether some bin holds a large share of a model's rows."""
    by_model = sums.only(("rows",)).by(["model"] if sums.groups.modelled else []).frame
    rows = pl.col("rows")
    return bool(by_model.select((_CROWDED * rows.sum().over(GROUP) < rows).any()).item())
