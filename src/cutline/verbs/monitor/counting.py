"""The counts of the periods and of the reference, on one grid that suits their scores."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE, PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.counting.auto_grid import quantile_grid
from cutline.engine.counting.counter import count_batches
from cutline.engine.groups import OUTSIDE_0_1
from cutline.engine.reading.passes import ScorePass
from cutline.engine.reading.stored_counts import check_on_grid
from cutline.engine.sums import GROUP, KINDS, CountSpec, Sums
from cutline.errors import DataError
from cutline.evaluation.loads import lacks_their_scores
from cutline.evaluation.passes import Evaluation
from cutline.metrics.record import Array
from cutline.policies.grids import Quantiles, as_printed, even_edges
from cutline.stored.format import default_grid

EVERY_SCORE_ROWS = 250_000  # Up to so many, each distinct score has a bin of its own.
_QUANTILES = Quantiles(2000)
_ALL_BINS, _FEWEST_BINS = 80_000, 400  # For all groups of the reference together, and for one.
_CROWDED = 0.05  # A bin with this share of a model's rows may hide how they differ.


@dataclass(frozen=True)
class Counted:
    """One source's counts."""

    evaluation: Evaluation
    counts: Sums
    grid: Array
    sizes: pl.DataFrame  # As `Groups.sizes` gives them, with the groups that have no row left.
    has_every_score: bool = False  # Whether each has a bin of its own.

    @classmethod
    def of(cls, evaluation: Evaluation, grid: Array) -> "Counted":
        predictions = evaluation.predictions
        sums = ["rows", *["weight", "weight_squared"] * predictions.weighted]
        sums.append("score" if predictions.stored else "unclipped_score")
        spec = CountSpec(tuple(grid.tolist()), tuple(sums), is_fine=True)
        work = partial(count_batches, specs=[spec], rule=predictions.rule)
        (counts,) = evaluation.reduce(work)
        if predictions.keeps_unlabelled and lacks_their_scores(predictions):
            raise DataError(
                f"{predictions.table.name} holds the number of its unlabelled rows, but not their scores. "
                "Count those rows again, without --prevalence."
            )
        rows = counts.array("rows")
        filled = counts.for_groups(counts.groups.only(rows > 0), np.flatnonzero(rows))
        return cls(evaluation, filled, grid, counts.groups.sizes(rows))

    def by(self, names: list[str]) -> "Counted":
        """With only these keys, in this order."""
        return self if names == self.counts.groups.names else replace(self, counts=self.counts.by(names))

    @property
    def rows(self) -> int:
        return int(self.counts.frame["rows"].sum())

    @property
    def has_labels(self) -> bool:
        return self.counts.frame[POSITIVE].is_not_null().any()

    def facts(self, thresholds: Array) -> pl.DataFrame:
        """As `Bins` takes them."""
        return self.counts.groups.described().select(PROBABILITIES, threshold=pl.Series(thresholds))

    @property
    def has_outside(self) -> bool:
        """Whether some scores are no probabilities."""
        return bool(self.counts.groups.frame[OUTSIDE_0_1].sum())

    @property
    def is_crowded(self) -> bool:
        models = self.by(self.evaluation.predictions.by(()).keys.names).counts
        model, rows = models.codes(GROUP), models.frame["rows"].to_numpy()
        return bool((rows > _CROWDED * np.bincount(model, rows)[model]).any())


def count_both(periods: Evaluation, reference: Evaluation) -> tuple[Counted, Counted]:
    """Stored counts settle the grid. Rows start from that of `count`, and get a finer one where it pays."""
    policy = periods.policy
    thresholds = policy.table["threshold"].extend_constant(policy.otherwise, 1).drop_nulls().to_numpy()
    grids = [np.array(own) for side in (periods, reference) if (own := side.predictions.grid)]
    if grids:
        check_on_grid(tuple((grid := np.intersect1d(grids[0], grids[-1])).tolist()), thresholds)
        then = Counted.of(reference, grid)
        return Counted.of(periods, grid), then
    sizes = [[part.rows for part in side.predictions.table.parts] for side in (periods, reference)]
    if all(None not in own and sum(filter(None, own)) <= EVERY_SCORE_ROWS for own in sizes):
        return _at_every_score(periods, reference, thresholds)
    grid = np.union1d([-np.inf, *default_grid(), np.inf], thresholds)
    then = Counted.of(reference, grid)
    sides = [reference, periods] if then.has_outside else [reference] if then.is_crowded else []
    if sides:
        then = Counted.of(reference, _with_quantiles(grid, sides))
    now = Counted.of(periods, grid := then.grid if then.has_outside else _thinned(then, thresholds))
    if max(now.rows, then.rows) <= EVERY_SCORE_ROWS:
        return _at_every_score(periods, reference, thresholds)
    if now.has_outside and not then.has_outside:
        grid = _with_quantiles(grid, [periods])
    then, now = (own if own.grid is grid else Counted.of(own.evaluation, grid) for own in (then, now))
    return now, then


def _at_every_score(periods: Evaluation, reference: Evaluation, thresholds: Array) -> tuple[Counted, Counted]:
    scores = (
        own for side in (periods, reference) for own in ScorePass(side.predictions).map(_distinct_scores)
    )
    grid = np.unique(np.concatenate([[-np.inf, np.inf], thresholds, *scores]))
    then, now = (replace(Counted.of(side, grid), has_every_score=True) for side in (reference, periods))
    return now, then


def _thinned(reference: Counted, thresholds: Array) -> Array:
    """Many groups get fewer bins, or memory would grow until each had filled thousands.

    What stays are quantiles of each model's positives, of its other rows and of those with no label.
    """
    bins = max(_ALL_BINS // len(reference.counts.groups), _FEWEST_BINS)
    if bins >= _QUANTILES.count:
        return reference.grid
    models = reference.by(reference.evaluation.predictions.by(()).keys.names).counts
    model, bin, kind = map(models.codes, (GROUP, BIN, POSITIVE))
    rows = models.frame["rows"].to_numpy()
    sides = np.unique(side := model * KINDS + kind)
    edges = [np.array([-np.inf, *even_edges(100), np.inf]), thresholds]
    shares = np.linspace(0, 1, max(bins // len(sides), _FEWEST_BINS // 8))
    for is_own in (side == each for each in sides):
        found = np.quantile(bin[is_own], shares, method="inverted_cdf", weights=rows[is_own])
        edges.append(reference.grid.take(found, mode="clip"))
    return np.unique(np.concatenate(edges))


def _with_quantiles(grid: Array, sides: list[Evaluation]) -> Array:
    for side in sides:
        grid = np.union1d(grid, quantile_grid(ScorePass(side.predictions), _QUANTILES, side.predictions.rule))
    return grid


def _distinct_scores(batch: Batch) -> Array:
    return as_printed(np.unique(batch.score))
