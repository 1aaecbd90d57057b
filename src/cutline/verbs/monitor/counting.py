"""The sums of the periods and of the reference on one grid, and which of their groups are compared."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE, PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.reading.passes import ScorePass
from cutline.engine.sums import GROUP, Sums
from cutline.errors import DataError, listing
from cutline.evaluation.fine_counts import (
    QUANTILES,
    are_few,
    count_finely,
    has_scores_outside_0_1,
    is_crowded,
    is_known_to_be_small,
    usual_grid,
    with_quantiles,
)
from cutline.evaluation.loads import lacks_their_scores
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.grids import as_printed, even_edges, turned
from cutline.policies.positions import in_one_type, positions
from cutline.spelling import spell
from cutline.stats.monitoring.histograms import Histograms
from cutline.stored.grid import check_on_grid
from cutline.wording import groups_text, key_text

_ALL_BINS = 80_000  # For all groups of the reference together.
_FEWEST_BINS = 400  # For one group.


@dataclass(frozen=True)
class Counted:
    """The periods or the reference, counted on a fine grid."""

    evaluation: Evaluation
    sums: Sums  # Of the groups that have rows left.
    grid: Array
    sizes: pl.DataFrame  # As `Groups.sizes` gives them, with the groups that have no row left too.
    has_every_score: bool = False  # Whether each distinct score has a bin of its own.

    @classmethod
    def of(cls, evaluation: Evaluation, grid: Array) -> "Counted":
        predictions = evaluation.predictions
        summands = ["rows"]
        if predictions.weighted:
            summands += ["weight", "weight_squared"]
        summands.append("score" if predictions.stored else "unclipped_score")
        sums = count_finely(evaluation, grid, summands)
        if predictions.keeps_unlabelled and lacks_their_scores(predictions):
            raise DataError(
                f"{predictions.table.name} holds the number of its unlabelled rows, but not their scores. "
                f"Count those rows again, without {spell('--prevalence')}."
            )
        rows = sums.array("rows")
        filled = sums.for_groups(sums.groups.only(rows > 0), np.flatnonzero(rows))
        return cls(evaluation, filled, grid, sums.groups.sizes(rows))

    def by(self, names: list[str]) -> "Counted":
        """With only these keys, in this order."""
        if names == self.sums.groups.names:
            return self
        return replace(self, sums=self.sums.by(names))

    @property
    def predictions(self) -> BoundPredictions:
        return self.evaluation.predictions

    @property
    def keys(self) -> pl.DataFrame:
        """A row for each group of the sums."""
        return self.sums.groups.keys

    @property
    def rows(self) -> int:
        return int(self.sums.frame["rows"].sum())

    @property
    def has_labels(self) -> bool:
        return self.sums.frame[POSITIVE].is_not_null().any()

    def by_model(self) -> pl.DataFrame:
        """The frame of the sums, with a group for each model."""
        return self.by(self.predictions.keys.model_names).sums.frame

    def histograms(self, thresholds: Array, groups: slice = slice(None)) -> Histograms:
        """Some consecutive groups, numbered from 0. `thresholds` has one for every group."""
        described = self._are_probabilities[groups].with_columns(threshold=thresholds[groups])
        return Histograms.of(self.sums.of_groups(groups), described, self.grid, self.predictions.rule)

    @cached_property
    def _are_probabilities(self) -> pl.DataFrame:
        return self.sums.groups.described().select(PROBABILITIES)


# The grid


def count_both(periods: Evaluation, reference: Evaluation) -> tuple[Counted, Counted]:
    """The periods and the reference, on one grid that suits their scores and has every threshold."""
    policy = periods.policy
    thresholds = policy.table["threshold"].extend_constant(policy.otherwise, 1).drop_nulls().to_numpy()

    stored_grids = [side.predictions.grid for side in (periods, reference) if side.predictions.grid]
    if stored_grids:
        grid = np.intersect1d(stored_grids[0], stored_grids[-1])
        check_on_grid(tuple(grid.tolist()), thresholds, periods.predictions.rule)
        return _on_grid(periods, reference, grid)
    thresholds = turned(thresholds, periods.predictions.rule)
    if is_known_to_be_small(periods) and is_known_to_be_small(reference):
        return _at_every_score(periods, reference, thresholds)
    return _on_fitted_grid(periods, reference, thresholds)


def _on_grid(periods: Evaluation, reference: Evaluation, grid: Array) -> tuple[Counted, Counted]:
    # The reference comes first, so that an empty one is refused before all the periods are read.
    counted_reference = Counted.of(reference, grid)
    return Counted.of(periods, grid), counted_reference


def _at_every_score(periods: Evaluation, reference: Evaluation, thresholds: Array) -> tuple[Counted, Counted]:
    edges = [np.array([-np.inf, np.inf]), thresholds]
    for side in (periods, reference):
        edges.extend(ScorePass(side.predictions).map(_distinct_scores))
    counted_periods, counted_reference = _on_grid(periods, reference, np.unique(np.concatenate(edges)))
    return replace(counted_periods, has_every_score=True), replace(counted_reference, has_every_score=True)


def _distinct_scores(batch: Batch) -> Array:
    return as_printed(np.unique(batch.score))


def _on_fitted_grid(periods: Evaluation, reference: Evaluation, thresholds: Array) -> tuple[Counted, Counted]:
    """Start from the grid of `count`, and go on to a finer one where that pays."""
    grid = np.union1d(usual_grid(), thresholds)
    counted_reference = Counted.of(reference, grid)
    if has_scores_outside_0_1(counted_reference.sums):
        grid = with_quantiles(with_quantiles(grid, reference), periods)
        counted_reference = Counted.of(reference, grid)
    else:
        if is_crowded(counted_reference.sums):
            counted_reference = Counted.of(reference, with_quantiles(grid, reference))
        grid = _thinned_grid(counted_reference, thresholds)

    counted_periods = Counted.of(periods, grid)
    if are_few(max(counted_periods.rows, counted_reference.rows)):
        return _at_every_score(periods, reference, thresholds)
    if has_scores_outside_0_1(counted_periods.sums) and not has_scores_outside_0_1(counted_reference.sums):
        return _on_grid(periods, reference, with_quantiles(grid, periods))
    if counted_reference.grid is not grid:
        counted_reference = Counted.of(reference, grid)
    return counted_periods, counted_reference


def _thinned_grid(reference: Counted, thresholds: Array) -> Array:
    """Many groups get fewer bins, or memory would grow until each had filled thousands.

    What stays are quantiles of each model's positives, of its negatives and of its rows with no label.
    """
    bins = max(_ALL_BINS // len(reference.sums.groups), _FEWEST_BINS)
    if bins >= QUANTILES.count:
        return reference.grid
    histograms = reference.by_model().partition_by(GROUP, POSITIVE)
    shares = np.linspace(0, 1, max(bins // len(histograms), _FEWEST_BINS // 8))
    edges = [np.array([-np.inf, *even_edges(100), np.inf]), thresholds]
    for histogram in histograms:
        weights = histogram["rows"].to_numpy()
        quantiles = np.quantile(histogram[BIN].to_numpy(), shares, method="inverted_cdf", weights=weights)
        edges.append(reference.grid.take(quantiles, mode="clip"))
    return np.unique(np.concatenate(edges))


# The groups that are compared


@dataclass(frozen=True)
class Pairing:
    """The periods and the reference by the same segments. The period is the last key of `periods`.

    A series is one model and segment, through all of its periods.
    """

    periods: Counted
    reference: Counted
    dated: Counted | None  # The reference by period, if it has dates.

    @cached_property
    def _series_keys(self) -> pl.DataFrame:
        """Each period's model and segment."""
        return self.periods.keys[:, :-1]

    @cached_property
    def series(self) -> Array:
        """For each group of the periods, its number in the reference, or −1."""
        keys = self._series_keys
        reference_keys = self.reference.keys
        if "model" in keys and "model" not in reference_keys:
            _check_one_model(keys["model"], "The rows have", spell("--reference"))
        if "model" in reference_keys and "model" not in keys:
            _check_one_model(reference_keys["model"], f"{spell('--reference')} has", "the source")
        names = [name for name in reference_keys.columns if name in keys]
        if not names:
            return np.zeros(len(self.periods.sums.groups), np.int64)

        pairs = [in_one_type(keys[name], reference_keys[name]) for name in names]
        numbers = positions(
            pl.DataFrame([key for key, _ in pairs]),
            pl.DataFrame([reference_key for _, reference_key in pairs]),
        )
        is_unpaired = np.isnan(numbers)
        if is_unpaired.any():
            unpaired = groups_text(keys.filter(is_unpaired).unique(maintain_order=True), keys.columns)
            if is_unpaired.all():
                raise DataError(
                    f"{spell('--reference')} has none of these rows' groups, such as {unpaired}. "
                    f"It has {groups_text(reference_keys, reference_keys.columns)}."
                )
            self.periods.predictions.observer.warn(
                f"{spell('--reference')} has no rows for {unpaired}, so nothing is compared there."
            )
        return np.where(is_unpaired, -1, numbers).astype(np.int64)

    def reference_periods(self, series: Array) -> tuple[Histograms, Array] | None:
        """The reference's own periods in these of its groups, each with the number of its group."""
        if self.dated is None:
            return None
        keys = self.dated.keys
        of_period = np.broadcast_to(positions(keys, self.reference.keys), len(keys)).astype(np.intp)
        is_kept = np.isin(of_period, series) & keys[:, -1].is_not_null().to_numpy()
        if not is_kept.any():
            return None
        sums = self.dated.sums
        kept = replace(self.dated, sums=sums.for_groups(sums.groups.only(is_kept), np.flatnonzero(is_kept)))
        return kept.histograms(self.reference_thresholds[of_period[is_kept]]), of_period[is_kept]

    @cached_property
    def follows(self) -> Array:
        """Whether each group is a later period of the same series as the group before it."""
        follows = self.periods.keys[:, -1].is_not_null()
        for key in self._series_keys:
            follows &= key.eq_missing(key.shift())
        return follows.scatter(0, False).to_numpy()

    @cached_property
    def thresholds(self) -> Array:
        """For each group of the periods."""
        return thresholds_of(self.periods.evaluation.policy, self.periods.keys)[:, 0].copy()

    @cached_property
    def reference_thresholds(self) -> Array:
        """For each group of the reference, the threshold of its periods. It is infinite if it has none."""
        thresholds = np.full(len(self.reference.sums.groups), np.inf)
        is_paired = self.series >= 0
        thresholds[self.series[is_paired]] = self.thresholds[is_paired]
        return thresholds


def _check_one_model(model: pl.Series, one_side_has: str, other_side: str) -> None:
    """One side may name no model, if the other has only one."""
    models = model.unique(maintain_order=True)
    if len(models) > 1:
        raise DataError(
            f"{one_side_has} the models {listing(map(key_text, models))}, and {other_side} names none. "
            "Give both a column of models, or keep one model."
        )
