"""The influence of rows on metrics over all thresholds. For ROC AUC, this is DeLong's method.

A metric is a formula of statistics, and each knows how it moves with a row. The chain rule does the rest.
`hashes` names the extra by which rows are put into buckets, if they are not independent.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import POSITIVE
from cutline.engine.batches import BUCKETS, BY_STRATUM, STRATUM, Batch, HashColumn
from cutline.engine.counting.counter import bucket_of
from cutline.engine.curves.blocks import CurveBlock, Curves, PointSums, by_class, run_starts
from cutline.engine.curves.fits import Lines
from cutline.engine.curves.slopes import UNSEEN_LABELS, StatisticSlopes
from cutline.engine.curves.statistics import fits_of, from_sums, statistics_of, summands_by_bins
from cutline.engine.parallel import slices
from cutline.engine.sums import Sums
from cutline.metrics.record import Array, Metric
from cutline.stats.curve_classes import Classes
from cutline.stats.evidence import effective_buckets, quotient
from cutline.stats.guard import credible, for_pairs_within_units, scarcity, thinness_of
from cutline.stats.inference import Level
from cutline.stats.influence import Influence, derivatives, furthest, in_trials, jumps, nudges, values_of
from cutline.stored import STORED

_GROUPS_AT_ONCE = 16_384


class _Formula:
    """A metric as a function of its variables: its curve's statistics, its fits, and its sums by class."""

    def __init__(self, metric: Metric, table: pl.DataFrame, sums: Sums) -> None:
        self.metric = metric
        self._table = table
        self._of_sums, self.of_curve = statistics_of([metric])
        self.fits = {fit: Lines.in_table(fit, table) for fit in fits_of([metric])}
        self.summands = summands_by_bins(self._of_sums)[1]
        self._columns = [
            *(statistic.column for statistic in self.of_curve),
            *(fit.column for fit in self.fits),
        ]
        self.sums = np.array([sums.array(name, POSITIVE).T for name in self.summands], np.float64)

        statistics = [table[name].to_numpy() for name in self._columns]
        variables = np.vstack([*statistics, *self.sums])
        sizes = variables
        if not self.of_curve:  # A step that is a share of a small class's sum could be lost in rounding.
            sizes = np.vstack([*statistics, self.sums.sum(axis=1).repeat(2, axis=0)])
        blocks = []
        self.jumps = np.zeros(table.height, bool)
        for groups in slices(table.height, _GROUPS_AT_ONCE):
            formula = partial(self.values, groups=groups)
            blocks.append(derivatives(formula, variables[:, groups], nudges(sizes[:, groups])).slopes)
            if metric.has_corners:
                self.jumps[groups] = jumps(formula, variables[:, groups])
        slopes = np.hstack(blocks)
        # Each is by group, and those in the sums are groups × classes.
        self.in_statistics = dict(zip(self._columns, slopes, strict=False))
        in_sums = slopes[len(statistics) :].reshape(self.sums.shape).swapaxes(1, 2).copy()
        self.in_sums = dict(zip(self.summands, in_sums, strict=True))

    @property
    def is_of_points(self) -> bool:
        """Whether it depends on the curve's shape alone."""
        return bool(self.of_curve) and self.summands == ("weight",) and not self.fits

    def values(self, variables: Array, groups: slice) -> Array:
        """From variables × groups × trials to groups × trials."""
        of_classes = variables[len(self._columns) :].reshape(-1, 2, *variables.shape[1:])
        sums = dict(zip(self.summands, np.moveaxis(of_classes, 1, -1)[..., np.newaxis, :], strict=True))
        columns = dict(zip(self._columns, variables, strict=False)) | from_sums(self._of_sums, {1: sums})
        return in_trials(self.metric, columns, self._table[groups])


class RowSlopes:
    """Some metrics' slopes at every row. The table has each group's values and statistics."""

    def __init__(
        self,
        curves: Curves,
        metrics: Sequence[Metric],
        table: pl.DataFrame,
        sums: Sums,
        classes: Classes,
        hashes: HashColumn | None,
        level: Level,
    ) -> None:
        self._curves = curves
        self._table = table
        self._classes = classes
        self._hashes = hashes
        self._unseen_count = level.z**2
        self._formulas = {metric.name: _Formula(metric, table, sums) for metric in metrics}
        self._statistics = StatisticSlopes(curves, statistics_of(metrics)[1], level.z**2 * classes.unseen)

    def _at_points(self, block: CurveBlock, points: PointSums, formula: _Formula) -> Array:
        """The part of a formula's slope that a point's rows of one class share, as points × classes."""
        slopes = formula.in_sums["weight"][block.group]
        for statistic in formula.of_curve:
            factor = formula.in_statistics[statistic.column].take(block.group)
            slopes += (factor * self._statistics.at_points(block, points, statistic)).T
        return np.nan_to_num(slopes, copy=False)

    def _at_rows(self, block: CurveBlock, formulas: Sequence[_Formula]) -> list[Array]:
        """Each formula's slope at each of the block's rows."""
        rows = block.rows
        cells = 2 * rows.group.astype(np.intp) + rows.positive
        by_formula = []
        for formula in formulas:
            if formula.of_curve:
                places = block.by_row(2 * np.arange(len(block.group))) + rows.positive
                slopes = self._at_points(block, block.sums("weight"), formula).ravel().take(places)
            else:
                slopes = formula.in_sums["weight"].ravel().take(cells)
            for name in formula.summands[1:]:
                slopes += formula.in_sums[name].ravel().take(cells) * _per_weight(rows, name)
            for fit, lines in formula.fits.items():
                slopes += formula.in_statistics[fit.column].take(rows.group) * lines.slopes(rows)
            by_formula.append(slopes)
        return by_formula

    def by_row(self, metric: Metric) -> Array:
        """The metric's slope at every row, in an array that may be on disk."""
        formulas = [self._formulas[metric.name]]
        return self._curves.by_row(lambda block: self._at_rows(block, formulas)[0], np.float64, corners=True)

    def influences(self) -> dict[str, Influence]:
        # Where a point's rows need not be told apart, one heavy row stands for those of each class.
        data = self._curves.rows.data
        are_alike = not self._hashes and data.weight is None and BY_STRATUM not in data.extras
        of_points = [each for each in self._formulas.values() if each.is_of_points and are_alike]
        of_rows = [each for each in self._formulas.values() if each not in of_points]
        formulas = [*of_points, *of_rows]

        def of_block(block: CurveBlock) -> list[Effects]:
            effects = []
            if of_points:
                points = block.sums("weight")
                slopes = [self._at_points(block, points, formula).ravel() for formula in of_points]
                effects += Effects.of(_heavy_rows(block, points), slopes, self._classes, None)
            if of_rows:
                effects += Effects.of(block.rows, self._at_rows(block, of_rows), self._classes, self._hashes)
            return effects

        by_block = list(self._curves.map_rows(of_block, corners=True))
        influences = {}
        for number, formula in enumerate(formulas):
            metric = formula.metric
            totals = Effects.totals([block[number] for block in by_block], self._classes)
            value = values_of(metric, self._table)
            unseen = furthest(self._with_unseen(formula) - value[:, np.newaxis]) / self._unseen_count
            influence = influence_on(metric, value, self._classes, totals, unseen)
            influences[metric.name] = influence.unless(formula.jumps)
        return influences

    def _with_unseen(self, formula: _Formula) -> Array:
        """The metric once its curve has the unseen rows of each kind in turn, as groups × kinds."""
        rows = self._statistics.unseen
        by_kind = (self._table.height, len(UNSEEN_LABELS))
        variables = [self._statistics.with_unseen(each, self._classes.weights) for each in formula.of_curve]
        variables += [lines.with_rows(fit, rows).reshape(by_kind) for fit, lines in formula.fits.items()]
        for name, sums in zip(formula.summands, formula.sums, strict=True):
            values = rows.summand(name)
            added = self._unseen_count if values is None else values.reshape(by_kind)
            variables += [sums[label, :, np.newaxis] + added * (label == UNSEEN_LABELS) for label in (0, 1)]
        return formula.values(np.array(variables), slice(None))


def _heavy_rows(block: CurveBlock, points: PointSums) -> Batch:
    """A row for each of the block's points and each class, as stored counts have for each bin."""
    rows = (by_class(block.rows, "rows") if block.is_piece else points.at).T.ravel()
    positive = np.tile([False, True], len(block.group))
    return Batch(
        block.group.repeat(2), positive, block.score.repeat(2), rows, {STORED + "weight_squared": rows}
    )


def _per_weight(rows: Batch, summand: str) -> Array | float:
    values = rows.summand(summand)
    weight = rows.summand("weight")
    if weight is None:
        return 1.0 if values is None else values
    return quotient(np.ones(1) if values is None else values, weight)


class Totals(NamedTuple):
    """For each group, the sums of its rows' effects that `Influence` holds."""

    variance: Array
    skew: Array
    by_bucket: Array
    by_stratum: Array


class Effects(NamedTuple):
    """The sums of some sorted rows' effects, for each of their groups."""

    groups: Array
    sums: Array  # Of the effects, their squares and their cubes, as 3 × groups.
    by_bucket: Array  # For all the groups from the first to the last.
    by_stratum: Array  # Likewise, times the strata's factors.

    @classmethod
    def of(
        cls, rows: Batch, by_metric: Sequence[Array], classes: Classes, hashes: HashColumn | None
    ) -> list["Effects"]:
        """From some metrics' slopes at the rows. This overwrites those."""
        starts = run_starts(rows.group)
        span = slice(rows.group[0], rows.group[-1] + 1)
        group = rows.group.astype(np.intp) - span.start
        if hashes is None:
            # Each class's effects are centred on its own rows, which hides one row's worth of their spread.
            sizes = classes.effective_rows[span]
            scale = np.sqrt(quotient(sizes, sizes - 1)).ravel().take(2 * group + rows.positive)
            for slopes in by_metric:
                slopes *= scale
        weight = rows.summand("weight")
        row_weight = _per_weight(rows, "weight_squared")  # A row of stored counts stands for many.

        def in_buckets(effects: Array, hashes: HashColumn | None) -> Array:
            sums = np.zeros((span.stop - span.start, 0))
            if hashes is None:
                return sums
            cells = group * BUCKETS + bucket_of(rows.extras[hashes])
            return np.bincount(cells, effects, len(sums) * BUCKETS).reshape(-1, BUCKETS)

        factors = rows.extras.get(BY_STRATUM)
        parts = []
        for slopes in by_metric:
            effects = slopes if weight is None else slopes * weight
            of_one_row = slopes if weight is None and factors is None else slopes * row_weight
            squares = effects * of_one_row
            sums = [np.add.reduceat(terms, starts) for terms in (effects, squares, squares * of_one_row)]
            by_stratum = (
                in_buckets(effects, None) if factors is None else in_buckets(effects * factors, STRATUM)
            )
            parts.append(cls(rows.group[starts], np.array(sums), in_buckets(effects, hashes), by_stratum))
        return parts

    @staticmethod
    def totals(parts: Sequence["Effects"], classes: Classes) -> Totals:
        sums = np.zeros((3, len(classes.weights)))
        by_bucket = np.zeros((len(classes.weights), classes.buckets.shape[2]))
        by_stratum = np.zeros((len(classes.weights), parts[0].by_stratum.shape[1] if parts else 0))
        for part in parts:
            sums[:, part.groups] += part.sums
            by_stratum[part.groups[0] : part.groups[-1] + 1] += part.by_stratum
            by_bucket[part.groups[0] : part.groups[-1] + 1] += part.by_bucket
        total, squares, cubes = sums
        # The effects on a total do not add up to 0, as those on a rate do. The sample's size is no noise.
        mean = quotient(total, classes.weights.sum(axis=1))
        variance = (squares - np.square(mean) * classes.squares.sum(axis=1)).clip(min=0)
        by_bucket -= mean[:, np.newaxis] * classes.buckets.sum(axis=1)
        # What a total's strata explain would have to be centred too, so they are not allowed for.
        is_rate = np.square(total) <= 1e-6 * squares
        return Totals(variance, cubes, by_bucket, by_stratum * is_rate[:, np.newaxis])


def influence_on(metric: Metric, value: Array, classes: Classes, totals: Totals, unseen: Array) -> Influence:
    """`unseen` is the furthest that an unseen row moves the metric, as groups × (down, up)."""
    size = classes.size(metric)
    error = np.sqrt(totals.variance)
    by_bucket = totals.by_bucket
    if classes.clustered and metric.needs_curve:
        by_bucket = (
            by_bucket * for_pairs_within_units(effective_buckets(classes.bucket_weights))[:, np.newaxis]
        )
    return Influence(
        variance=totals.variance,
        skew=totals.skew,
        bias=np.zeros(len(value)),
        samples=classes.samples,
        unseen=credible(unseen, error, size),
        disagreement=unseen * scarcity(size)[:, np.newaxis],
        thinness=thinness_of(metric, value, error, unseen, size),
        bucket_effects=by_bucket,
        bucket_weights=classes.bucket_weights,
        unit_rows=classes.unit_rows,
        least_design_effect=np.full(len(value), float(classes.clustered)),
        stratum_effects=totals.by_stratum,
    )
