"""The influence of rows on metrics at a threshold. All the rows of a cell have the same slope.

A result has four cells, or six where some rows are reviewed, and more where two models are compared. They
come in pairs of rows that are decided alike: the positives, and then the negatives.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import CELLS, REVIEWED, ROW_COST
from cutline.engine.batches import BY_STRATUM, COSTS
from cutline.metrics.record import Array, Metric
from cutline.stats.evidence import fewest_buckets, largest_weight, quotient, unit_weight
from cutline.stats.guard import DEAR, dominance, unseen_weights, with_unseen_rows
from cutline.stats.influence import Derivatives, Influence, derivatives, furthest, in_trials, jumps, nudges

_STEP = 1e-3  # In standard deviations of a cell. A step in rows would be lost in rounding among billions.
_MOST_TILT = 50  # Keeps the factor of an empty cell finite.

# Of each of the `CELLS` and then the `REVIEWED` ones. A person decides the reviewed rows rightly.
_IS_POSITIVE = np.array([True, False, True, False, True, False])
_IS_FLAGGED = np.array([True, True, False, False, True, False])
# The sets of cells that a metric may be a rate among: positives, negatives, flagged rows and passed rows.
_MARGINS = np.array([_IS_POSITIVE, ~_IS_POSITIVE, np.arange(6) < 2, np.arange(6) // 2 == 1])
_ANY_MATRIX = np.array([53.0, 17, 11, 97, 7, 29])  # One in which no two rates agree by chance.


@dataclass(frozen=True)
class CellSums:
    """Each summand as cells × results × buckets. The buckets may be just one."""

    summands: Mapping[str, Array]
    clustered: bool = False  # Whether the buckets are those of units.
    by_case: bool = False  # Whether they hold whole cases, each with its rows of other classes or models.
    # Where the cells are those of two models: each one's `Matrix.membership`.
    memberships: Sequence[Array] = ()

    @classmethod
    def of(
        cls, cells: Mapping[str, Sequence[Array]], *, clustered: bool = False, by_case: bool = False
    ) -> "CellSums":
        """From cells as a `Confusion` holds them."""
        return cls({name: np.array(sums, np.float64) for name, sums in cells.items()}, clustered, by_case)

    @property
    def is_weighted(self) -> bool:
        return "weight_squared" in self.summands

    @cached_property
    def sums(self) -> Array:
        """The weights, as cells × results."""
        return np.asarray(self.summands["weight"].sum(axis=2))

    @cached_property
    def squares(self) -> Array:
        """The squared weights, which are also the cells' variances."""
        if not self.is_weighted:
            return self.sums
        return np.asarray(self.summands["weight_squared"].sum(axis=2))

    @cached_property
    def rows(self) -> Array:
        """The numbers of rows or, where those were not counted, Kish's effective numbers."""
        if "rows" not in self.summands:
            return quotient(np.square(self.sums), self.squares)
        return np.asarray(self.summands["rows"].sum(axis=2))

    @cached_property
    def unseen(self) -> Array:
        """What an unseen row of each cell weighs."""
        if not self.is_weighted:
            return np.ones(self.sums.shape)
        # The rows may have been sampled by the score of either model.
        # In strata, each pair of cells shows how.
        in_strata = BY_STRATUM in self.summands
        memberships = () if in_strata else self.memberships
        by_model = []
        for membership in memberships or [np.eye(len(self.sums))]:
            sums, squares, rows = membership @ np.array([self.sums, self.squares, self.rows])
            by_model.append(membership.T @ unseen_weights(sums, squares, rows, in_strata=in_strata))
        return np.asarray(np.max(by_model, axis=0))

    @property
    def buckets(self) -> Array:
        """The weights by bucket. Independent rows have none, though their costs may be counted in some."""
        weights = self.summands["weight"]
        return weights if self.clustered or self.by_case else weights[..., :0]

    @property
    def by_stratum(self) -> Array:
        """The weights times their strata's factors, by the strata's buckets.

        Without strata there are none.
        """
        return self.summands.get(BY_STRATUM, self.summands["weight"][..., :0])


class _Costs(NamedTuple):
    """One model's cost from columns. The first two are cells × results."""

    price: Array  # The mean cost of a unit of weight.
    dearer: Array  # By how much an unseen row may cost more than that: as much as the dearest of its class.
    residuals: Array  # As results × buckets: the cost, less what the prices make of the weights.


@dataclass(frozen=True)
class Matrix:
    """One model's confusion matrix among the cells."""

    cells: CellSums
    membership: Array  # Which of the cells make up its tp, fp, fn, tn and any reviewed cells.
    point: pl.DataFrame  # Its confusion frame.

    @classmethod
    def of(cls, cells: CellSums, point: pl.DataFrame) -> "Matrix":
        """For the cells of a single model."""
        return cls(cells, np.eye(len(cells.sums)), point)

    @cached_property
    def costs(self) -> _Costs:
        cells = self.cells
        if COSTS[0] not in cells.summands or cells.summands["weight"].shape[2] == 1:  # No metric reads it.
            return _Costs(
                np.zeros(cells.sums.shape), np.zeros(cells.sums.shape), np.zeros((len(self.point), 1))
            )
        is_member = self.membership.any(axis=0)
        is_flagged = _IS_FLAGGED[: len(self.membership)] @ self.membership > 0
        costs = np.zeros(cells.summands["weight"].shape)
        dearest = np.zeros(cells.sums.shape)
        for cell in np.flatnonzero(is_member):
            by_cell = cells.summands[COSTS[0] if is_flagged[cell] else COSTS[1]]
            costs[cell] = by_cell[cell]
            of_class = by_cell[cell % 2 :: 2].sum(axis=0)
            dearest[cell] = np.sign(of_class.sum(axis=1)) * largest_weight(np.abs(of_class))
            if cells.clustered:  # That is the cost of a whole unit.
                of_unit = largest_weight(cells.buckets[cell % 2 :: 2].sum(axis=0))
                dearest[cell] *= quotient(cells.unseen[cell], np.maximum(of_unit, cells.unseen[cell]))
        price = quotient(costs.sum(axis=2), cells.sums)
        usual = price * cells.unseen
        residuals = (costs - price[..., np.newaxis] * cells.summands["weight"]).sum(axis=0)
        return _Costs(price, np.where(np.abs(dearest) > np.abs(usual), dearest - usual, 0), residuals)

    def variables(self, cells: Array, more_cost: Array | float = 0) -> Array:
        """What a metric reads, from cells × results × trials: this model's own cells, and then its cost."""
        cost = (self.costs.price[..., np.newaxis] * cells).sum(axis=0) + more_cost
        return np.concatenate([np.tensordot(self.membership, cells, axes=1), cost[np.newaxis]])

    def values(self, metric: Metric, variables: Array) -> Array:
        """As results × trials. Each trial is scaled to the weight that was seen, for totals such as cost."""
        total = (self.membership @ self.cells.sums).sum(axis=0)
        *counts, cost = variables * quotient(total[:, np.newaxis], variables[:-1].sum(axis=0))
        columns = dict(zip((*CELLS, *REVIEWED), counts, strict=False)) | {ROW_COST: cost}
        return in_trials(metric, columns, self.point)

    def derivatives(self, metric: Metric) -> Derivatives:
        """In each of the `variables`."""
        variables = self.variables(self.cells.sums[..., np.newaxis])[..., 0]
        squares = self.membership @ self.cells.squares
        row_weight = self.membership @ self.cells.unseen
        cost_size = np.abs(self.costs.price * self.cells.sums).sum(axis=0)
        steps = np.vstack([_STEP * np.where(squares > 0, np.sqrt(squares), row_weight), nudges(cost_size)])
        return derivatives(lambda trials: self.values(metric, trials), variables, steps)

    def jumps(self, metric: Metric) -> Array:
        """For each result, whether the metric has a step within about two standard errors of a cell."""
        if not metric.has_corners:
            return np.zeros(len(self.point), bool)
        variables = self.variables(self.cells.sums[..., np.newaxis])[..., 0]
        reach = 2 * quotient(np.sqrt(self.membership @ self.cells.squares), variables[:-1])
        return jumps(
            lambda trials: self.values(metric, trials), variables, np.vstack([reach, reach.max(axis=0)])
        )

    def denominators(self, metric: Metric) -> Array:
        """The sets of rows that the metric is a rate among, as masks over the cells.

        Those are all the cells that it reads, and each of the `_MARGINS` whose size does not matter to it.
        """
        count = len(self.membership)
        if metric.interval == "wilson":
            is_read = np.logical_or(*metric.proportion_cells)
            return is_read[np.newaxis] @ self.membership[: len(CELLS)]
        margins = _MARGINS[:, :count]
        doubled = np.vstack([np.zeros(count), np.eye(count), margins])
        matrices = (_ANY_MATRIX[:count] * (1 + doubled)).T
        cost = np.arange(count) @ matrices  # Each cell has another price.
        trials = np.vstack([matrices, cost])[:, np.newaxis].repeat(len(self.point), axis=1)
        values = self.values(metric, trials)
        is_same = np.isclose(values[:, 1:], values[:, :1], rtol=1e-9, atol=0, equal_nan=True)
        moves = np.count_nonzero(~is_same, axis=0) > 0
        is_read = moves[:count]
        return np.vstack([is_read, margins[~moves[count:]] & is_read]) @ self.membership


class Addend(NamedTuple):
    """A figure is a sum of these: one metric, or two models' with opposite signs, or a class's parts."""

    matrix: Matrix
    metric: Metric
    factor: Array | float = 1


def _changes(addends: Sequence[Addend], added: Array, unseen_rows: Array) -> Array:
    """How the figure changes with this weight added to the cells, among it so many unseen rows.

    Both are cells × results × trials.
    """
    untouched = np.zeros((*added.shape[:2], 1))
    added = np.concatenate([untouched, added], axis=2)
    unseen_rows = np.concatenate([untouched, unseen_rows], axis=2)
    changes = 0
    for matrix, metric, factor in addends:
        more_cost = (matrix.costs.dearer[..., np.newaxis] * unseen_rows).sum(axis=0)
        values = matrix.values(
            metric, matrix.variables(matrix.cells.sums[..., np.newaxis] + added, more_cost)
        )
        changes = changes + np.reshape(factor, (-1, 1)) * np.nan_to_num(values[:, 1:] - values[:, :1])
    return np.asarray(changes)


def _one_cell_at_a_time(addends: Sequence[Addend], added: Array, unseen_rows: Array) -> Array:
    """The furthest down and up that the figure moves, as results × 2. Both arrays are cells × results."""
    each_alone = np.eye(len(added))[:, np.newaxis]
    return furthest(
        _changes(addends, added[..., np.newaxis] * each_alone, unseen_rows[..., np.newaxis] * each_alone)
    )


def _rests_on(addends: Sequence[Addend], variances: Array) -> tuple[Array, Array]:
    """The `bucket_weights` and `unit_rows` of a figure to whose variance the cells add so much."""
    cells = addends[0].matrix.cells
    results = cells.sums.shape[1]
    if not cells.buckets.shape[2]:
        return np.zeros((results, 0)), np.ones(results)
    masks = np.vstack([matrix.denominators(metric) for matrix, metric, _ in addends])
    candidates = list(np.tensordot(masks, cells.buckets, axes=1))
    if not cells.clustered:
        return fewest_buckets(np.array(candidates)), np.ones(results)

    # A class counts too, if much of the variance is its own and its rows come in bunches.
    for of_class in (slice(0, None, 2), slice(1, None, 2)):
        weights = cells.buckets[of_class].sum(axis=0)
        is_bunched = np.square(weights).sum(axis=1) > 2 * cells.squares[of_class].sum(axis=0)
        matters = 3 * variances[of_class].sum(axis=0) > variances.sum(axis=0)
        candidates.append(weights * (is_bunched & matters)[:, np.newaxis])
    bucket_weights = fewest_buckets(np.array(candidates))
    is_read = masks.any(axis=0)
    row_weight = quotient(is_read @ cells.squares, is_read @ cells.sums)
    return bucket_weights, np.maximum(quotient(unit_weight(bucket_weights), row_weight), 1)


@dataclass(frozen=True)
class CellInfluence(Influence):
    """It keeps the figure's formula, so that its margins follow the bends of a ratio of small counts."""

    addends: Sequence[Addend]
    row_effects: Array  # Of one row of each cell, as cells × results.
    cost_variance: Array  # The part of the variance that comes from costs which differ within a cell.
    cost_skew: Array
    dear_effects: Array  # Of what an unseen row of each cell may cost beyond the usual.

    @classmethod
    def of(cls, addends: Sequence[Addend]) -> "CellInfluence":
        cells = addends[0].matrix.cells
        results = cells.sums.shape[1]
        slopes = np.zeros(cells.sums.shape)
        dear_effects = np.zeros(cells.sums.shape)
        cost_effects = np.zeros(addends[0].matrix.costs.residuals.shape)  # By bucket.
        bias = np.zeros(results)
        for matrix, metric, factor in addends:
            in_variables, bends = matrix.derivatives(metric)
            cost_slope = factor * in_variables[-1]
            slopes += factor * (matrix.membership.T @ in_variables[:-1]) + cost_slope * matrix.costs.price
            dear_effects += cost_slope * matrix.costs.dearer
            cost_effects += cost_slope[:, np.newaxis] * matrix.costs.residuals
            if ROW_COST not in metric.reads():  # A cost moves with the cells, and these bends hold it still.
                bias += factor * (bends[:-1] * (matrix.membership @ cells.squares)).sum(axis=0) / 2

        row_effects = slopes * quotient(cells.squares, cells.sums)
        variances = np.square(slopes) * cells.squares
        cost_variance = np.square(cost_effects).sum(axis=1)
        cost_skew = (np.square(cost_effects) * cost_effects).sum(axis=1)
        unseen = np.zeros((results, 2))
        bucket_effects = np.zeros((results, 0))
        if cells.buckets.shape[2]:
            unseen = _one_cell_at_a_time(addends, cells.unseen, np.ones(cells.sums.shape))
            bucket_effects = np.einsum("cr,crb->rb", slopes, cells.buckets) + cost_effects
        has_step = np.any([matrix.jumps(metric) for matrix, metric, _ in addends], axis=0)
        bucket_weights, unit_rows = _rests_on(addends, variances)
        return cls(
            variance=variances.sum(axis=0) + cost_variance,
            skew=(variances * row_effects).sum(axis=0) + cost_skew,
            bias=bias if cells.by_case else np.zeros(results),
            samples=np.where(has_step, 0, np.inf),
            unseen=unseen,
            disagreement=unseen,
            thinness=np.ones(results),
            bucket_effects=bucket_effects,
            bucket_weights=bucket_weights,
            unit_rows=unit_rows,
            least_design_effect=np.full(results, float(not cells.by_case)),
            stratum_effects=np.einsum("cr,crb->rb", slopes, cells.by_stratum),
            addends=addends,
            row_effects=row_effects,
            cost_variance=cost_variance,
            cost_skew=cost_skew,
            dear_effects=dear_effects,
        )

    def margins(self, z: Array) -> Array:
        """The formula is applied to cells in which each row weighs exp(tilt × its effect) times as much.

        The tilt is the one at which a straight formula would give the margins of any other `Influence`.
        """
        from scipy.special import exprel

        cells = self.addends[0].matrix.cells
        error = np.sqrt(self.variance)
        half_skew = np.maximum(np.abs(z * quotient(self.skew, self.variance * error)) / 2, 1e-9)
        tilts = (quotient(z, error) * np.arcsinh(half_skew) / half_skew)[:, np.newaxis] * [-1, 1]
        growth = np.expm1((self.row_effects[..., np.newaxis] * tilts).clip(-_MOST_TILT, _MOST_TILT))
        changes = _changes(self.addends, cells.sums[..., np.newaxis] * growth, np.zeros(growth.shape))
        cost_effect = quotient(self.cost_skew, self.cost_variance)[:, np.newaxis]
        changes += tilts * self.cost_variance[:, np.newaxis] * exprel(tilts * cost_effect)
        margins = furthest(changes).T
        if any(metric.has_corners for _, metric, _ in self.addends):  # The tilt may lead into one.
            margins = np.maximum(margins, z * error)
        return np.where(np.isnan(z), np.nan, margins)

    def unseen_margins(self, z: Array, unseen_z: Array) -> Array:
        cells = self.addends[0].matrix.cells
        added = with_unseen_rows(z, unseen_z, cells.unseen, cells.squares)
        dear_rows = np.square(unseen_z) * dominance(np.abs(self.dear_effects), DEAR * np.sqrt(self.variance))
        of_cells = _one_cell_at_a_time(self.addends, added, dear_rows).T
        # Uneven costs add their own noise. If a few dear rows make it, it can take off no more than they add.
        of_costs = np.minimum(z, unseen_z) * np.sqrt(self.cost_variance)
        without_dear_rows = np.minimum(
            of_costs, quotient(np.square(self.cost_variance), np.abs(self.cost_skew))
        )
        return np.hypot(
            of_cells, np.where([self.cost_skew > 0, self.cost_skew < 0], without_dear_rows, of_costs)
        )
