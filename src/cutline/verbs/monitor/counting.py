"""The counts of the periods and of the reference, on one grid that suits their scores."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.counting.auto_grid import quantile_grid
from cutline.engine.counting.sparse import KINDS, UNLABELLED_ROWS, Sparse, count_sparsely
from cutline.engine.groups import OUTSIDE_0_1
from cutline.engine.reading.passes import ScorePass
from cutline.engine.reading.stored_counts import check_on_grid
from cutline.errors import DataError
from cutline.evaluation import Evaluation
from cutline.evaluation.loads import lacks_their_scores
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
    counts: Sparse
    grid: Array
    sizes: pl.DataFrame  # As `Groups.sizes` gives them, with the groups that have no row left.
    has_every_score: bool = False  # Whether each has a bin of its own.

    @classmethod
    def of(cls, evaluation: Evaluation, grid: Array) -> "Counted":
        job = evaluation.job
        sums = ["rows", *["weight", "weight_squared"] * job.weighted]
        sums.append("score" if job.binding.stored else "unclipped_score")
        work = partial(count_sparsely, grid=tuple(grid.tolist()), sums=sums, rule=job.binding.rule)
        (counts,) = evaluation.reduce(work)
        if job.keeps_unlabelled and lacks_their_scores(job):
            raise DataError(
                f"{job.binding.table.name} holds the number of its unlabelled rows, but not their scores. "
                "Count those rows again, without --prevalence."
            )
        group, rows = counts.places()[0], counts.sums["rows"].to_numpy()
        rows = np.bincount(group, rows, len(counts.groups))
        return cls(evaluation, counts.only(rows > 0), grid, counts.groups.sizes(rows))

    def by(self, names: list[str]) -> "Counted":
        """With only these keys, in this order."""
        return self if names == self.counts.groups.names else replace(self, counts=self.counts.rolled(names))

    @property
    def rows(self) -> int:
        return int(self.counts.sums["rows"].sum())

    @property
    def has_labels(self) -> bool:
        return bool((self.counts.sums["cell"] % 2**32 % KINDS != UNLABELLED_ROWS).any())

    def facts(self, thresholds: Array) -> pl.DataFrame:
        """As `Bins` takes them."""
        return self.counts.groups.described().select(PROBABILITIES, threshold=pl.Series(thresholds))

    @property
    def has_outside(self) -> bool:
        """Whether some scores are no probabilities."""
        return bool(self.counts.groups.frame[OUTSIDE_0_1].sum())

    @property
    def is_crowded(self) -> bool:
        models = self.by(self.evaluation.job.by(()).names).counts
        (model, _, _), rows = models.places(), models.sums["rows"].to_numpy()
        return bool((rows > _CROWDED * np.bincount(model, rows)[model]).any())


def count_both(periods: Evaluation, reference: Evaluation) -> tuple[Counted, Counted]:
    """Stored counts settle the grid. Rows start from that of `count`, and get a finer one where it pays."""
    job = periods.job
    thresholds = (
        job.policy.table["threshold"].extend_constant(job.policy.otherwise, 1).drop_nulls().to_numpy()
    )
    grids = [np.array(own) for side in (periods, reference) if (own := side.job.binding.grid)]
    if grids:
        check_on_grid(tuple((grid := np.intersect1d(grids[0], grids[-1])).tolist()), thresholds)
        then = Counted.of(reference, grid)
        return Counted.of(periods, grid), then
    sizes = [[part.rows for part in side.job.binding.table.parts] for side in (periods, reference)]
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
    scores = (own for side in (periods, reference) for own in ScorePass(side.job).map(_distinct_scores))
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
    models = reference.by(reference.evaluation.job.by(()).names).counts
    (model, bin, kind), rows = models.places(), models.sums["rows"].to_numpy()
    sides = np.unique(side := model * KINDS + kind)
    edges = [np.array([-np.inf, *even_edges(100), np.inf]), thresholds]
    shares = np.linspace(0, 1, max(bins // len(sides), _FEWEST_BINS // 8))
    for is_own in (side == each for each in sides):
        found = np.quantile(bin[is_own], shares, method="inverted_cdf", weights=rows[is_own])
        edges.append(reference.grid.take(found, mode="clip"))
    return np.unique(np.concatenate(edges))


def _with_quantiles(grid: Array, sides: list[Evaluation]) -> Array:
    for side in sides:
        grid = np.union1d(grid, quantile_grid(ScorePass(side.job), _QUANTILES, side.job.binding.rule))
    return grid


def _distinct_scores(batch: Batch) -> Array:
    return as_printed(np.unique(batch.score))
