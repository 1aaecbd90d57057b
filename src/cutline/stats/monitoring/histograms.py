"""Each group's scores as a histogram, where they lie among the reference's, and how far they have drifted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE
from cutline.engine.batches import Batch
from cutline.engine.counting.bins import GridBins
from cutline.engine.curves.blocks import PointSums, run_starts, running
from cutline.engine.curves.statistics import (
    block_statistics,
    from_sums,
    merge_blocks,
    statistics_of,
    summands_by_bins,
)
from cutline.engine.sums import GROUP, KINDS, UNLABELLED_ROWS, Sums
from cutline.metrics.curve import isotonic_blocks
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import Rule, even_edges, turned, upward
from cutline.stats.evidence import quotient
from cutline.stats.influence import NUDGE

FEWEST_ROWS = 10  # Of each class in the reference, for the noise in its calibration to be known.

# Noise is worked out on a few steps of the curve. A step ends where the reference passes any of these.
_CLASS_SHARES = np.arange(1, 6) / 6
_ROW_SHARES = np.array([0.02, 0.98])
_RATES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9])
STEPS = 2 * len(_CLASS_SHARES) + len(_ROW_SHARES) + len(_RATES) + 2  # One more ends at the threshold.

_DECILES = 10


@dataclass(frozen=True)
class Bins:
    """The bins that have rows, by group and then by rising score. Each array has a value for each bin."""

    groups: pl.DataFrame  # Each group's `threshold`, and whether its scores are `PROBABILITIES`.
    rule: Rule
    group: Array
    edge: Array  # The end of the bin that lies within it.
    score: Array  # The mean score of its rows.
    flagged: Array

    def total(self, values: Array) -> Array:
        """The sum of the values in each group."""
        return np.bincount(self.group, values, len(self.groups))

    def tabulate(self, column: Array, width: int, summands: Iterable[Array | None]) -> list[Array]:
        """Each summand's sums as a table of groups × `width`, given the column that each bin goes to."""
        cell = self.group * width + column
        size = len(self.groups) * width
        return [np.bincount(cell, values, size).reshape(-1, width) for values in summands]

    def metrics(self, metrics: Sequence[Metric], classes: Array) -> dict[str, Array]:
        """Each group's metrics, given the weights as classes × bins.

        The rows of one bin count as tied. An undefined value is NaN.
        """
        group_count = len(self.groups)
        negatives, positives = self.tabulate(self.flagged, 2, classes)
        tn, fp = negatives.T
        fn, tp = positives.T
        columns: dict[str, Array] = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}

        of_sums, of_curve = statistics_of(metrics)
        if of_sums:
            sums = {}
            for bins, names in summands_by_bins(of_sums).items():
                sums[bins] = {name: self._in_even_bins(classes, name, bins) for name in names}
            columns |= from_sums(of_sums, sums)
        if of_curve:
            columns |= {statistic.column: np.zeros(group_count) for statistic in of_curve}
            is_filled = classes[0] + classes[1] > 0
            if is_filled.any():
                filled = slice(None) if is_filled.all() else np.flatnonzero(is_filled)
                group = self.group[filled]
                points = PointSums(classes[:, filled], run_starts(group))
                columns |= merge_blocks([block_statistics(of_curve, points, group)], group_count)

        table = with_metrics(self.groups.hstack(pl.DataFrame(columns).cast(pl.Float64)), metrics)
        has_rows = tp + fp + fn + tn > 0
        return {
            metric.name: np.where(has_rows, table[metric.name].cast(pl.Float64).to_numpy(), np.nan)
            for metric in metrics
        }

    def _in_even_bins(self, classes: Array, summand: str, bins: int) -> Array:
        """A summand as groups × even bins × classes, with each bin's rows at their mean score."""
        by_class = []
        for label, weight in enumerate(classes):
            rows = Batch(self.group, np.full(len(weight), bool(label)), self.score, weight)
            by_class.append(rows.summand(summand))
        even_bin = GridBins(even_edges(bins), self.rule).place(self.edge)
        return np.stack(self.tabulate(even_bin, bins, by_class), axis=-1)


def step_slopes(
    metric: Metric, groups: pl.DataFrame, rule: Rule, table: Array, flagged: Array, score: Array
) -> Array:
    """How the metric moves with each cell of some short curves, whose `table` is groups × steps × classes.

    `flagged` and `score` are groups × steps. Only steps forward are taken, since an empty cell cannot shrink.
    """
    steps = table.shape[1]
    class_weight = table.sum(axis=1, keepdims=True)
    nudge = NUDGE * np.where(class_weight > 0, class_weight, class_weight.sum(axis=2, keepdims=True))
    is_nudged = np.eye(2 * steps + 1, 2 * steps, -1).reshape(-1, steps, 2)
    trials = len(is_nudged)
    tables = table[:, np.newaxis] + nudge[:, np.newaxis] * is_nudged

    # Each trial is a group of its own.
    trial_score = np.repeat(score, trials, axis=0).ravel()
    bins = Bins(
        groups=groups[np.arange(len(groups)).repeat(trials)],
        rule=rule,
        group=np.arange(len(groups) * trials).repeat(steps),
        edge=trial_score,
        score=trial_score,
        flagged=np.repeat(flagged, trials, axis=0).ravel(),
    )
    values = bins.metrics([metric], np.moveaxis(tables, -1, 0).reshape(2, -1))[metric.name]
    values = values.reshape(len(groups), trials)
    return quotient((values[:, 1:] - values[:, :1]).reshape(table.shape), nudge)


@dataclass(frozen=True)
class Histograms(Bins):
    """Bins with what they hold. `weight`, `squares` and `rows` are `KINDS` × bins."""

    first_flagged: Array  # Each group's lowest bin that is flagged, whether or not it has rows.
    bin: Array
    weight: Array
    squares: Array  # Of the weights.
    rows: Array

    @classmethod
    def of(cls, sums: Sums, groups: pl.DataFrame, grid: Array, rule: Rule) -> "Histograms":
        """From sums on this grid. `groups` has a row for each of their groups."""
        frame = sums.frame
        # The frame is in order, and has up to one row for each kind of row in a bin.
        starts_bin = frame.select(
            pl.any_horizontal(pl.col(GROUP, BIN).ne_missing(pl.col(GROUP, BIN).shift()))
        )
        is_first = starts_bin.to_series().to_numpy()
        position = np.cumsum(is_first) - 1
        group = frame[GROUP].to_numpy()[is_first].astype(np.intp)
        bin = frame[BIN].to_numpy()[is_first].astype(np.intp)
        kind = sums.codes(POSITIVE).astype(np.intp)

        def by_kind(summand: str) -> Array:
            table = np.zeros((KINDS, len(bin)))
            table[kind, position] = frame[summand].to_numpy()
            return table

        rows = by_kind("rows")
        is_weighted = "weight" in frame
        weight = by_kind("weight") if is_weighted else rows
        squares = by_kind("weight_squared") if is_weighted else rows
        score_sums = frame["score" if "score" in frame else "unclipped_score"].to_numpy()
        score = np.bincount(position, score_sums) / weight.sum(axis=0)

        edge = grid.take(bin - 1 if upward(rule) == "ge" else bin, mode="clip")
        edge = np.nan_to_num(edge, posinf=1e300, neginf=-1e300)
        first_flagged = np.searchsorted(grid, turned(groups["threshold"].to_numpy(), rule)) + 1
        flagged = bin >= first_flagged[group]
        return cls(groups, rule, group, edge, score, flagged, first_flagged, bin, weight, squares, rows)

    @cached_property
    def whole(self) -> Array:
        """Each bin's weight, labelled or not."""
        return np.asarray(self.weight.sum(axis=0))

    @property
    def probability(self) -> Array:
        """Each bin's mean score, within [0, 1]."""
        return np.nan_to_num(self.score).clip(0, 1)

    @property
    def classes(self) -> Array:
        """The weights of the negatives and of the positives."""
        return self.weight[:UNLABELLED_ROWS]

    @cached_property
    def size(self) -> Array:
        """Each group's weight."""
        return self.total(self.whole)

    @cached_property
    def effective_rows(self) -> Array:
        """Kish's effective sample size of each group."""
        return quotient(self.size, self.total(self.squares.sum(axis=0))) * self.size

    def share_below(self, weight: Array) -> Array:
        """For each bin, the share of its group's weight that lies in lower bins."""
        below = running(np.array([weight, weight]), run_starts(self.group), reverse=False)[0]
        return quotient(below, self.total(weight)[self.group])

    def by_step(self, step: Array, summands: Iterable[Array]) -> list[Array]:
        """Each summand as groups × `STEPS`, given the reference's step for each bin.

        The threshold splits one of those steps in two, so the flagged bins move up by one.
        """
        return self.tabulate(step + self.flagged, STEPS, summands)

    def step_means(self, step: Array, values: Array) -> Array:
        """The weighted mean of the values as groups × `STEPS`. It is NaN in a step with no rows."""
        totals, weights = self.by_step(step, [values * self.whole, self.whole])
        with np.errstate(invalid="ignore"):
            return np.asarray(totals / weights)


# The reference


@dataclass(frozen=True)
class ReferenceFit:
    """The reference's distribution of scores, and its calibration.

    Each of its groups is a model and segment, and has rows.
    """

    histograms: Histograms
    starts_again: float = np.inf  # Above this score lie other rows, whose calibration may start lower.

    def place(self, group: Array, bin: Array) -> "Placement":
        """Where some bins lie among the reference's bins of these groups."""
        reference = self.histograms
        after = np.searchsorted(_sort_key(reference.group, reference.bin), _sort_key(group, bin))
        first = self._group_starts[group]
        last = self._group_starts[group + 1] - 1
        lower = np.maximum(after - 1, first)
        upper = np.minimum(after, last)
        return Placement(self, lower, upper, is_shared=reference.bin[upper] == bin, is_beyond=after > last)

    @cached_property
    def _group_starts(self) -> Array:
        return np.searchsorted(self.histograms.group, np.arange(len(self.histograms.groups) + 1))

    @cached_property
    def has_both_classes(self) -> Array:
        """For each group."""
        return np.all([self.histograms.total(weight) > 0 for weight in self.histograms.classes], axis=0)

    @cached_property
    def is_ample(self) -> Array:
        """For each group, whether it has `FEWEST_ROWS` of each class."""
        rows_by_class = self.histograms.rows[:UNLABELLED_ROWS]
        return np.all([self.histograms.total(rows) >= FEWEST_ROWS for rows in rows_by_class], axis=0)

    @cached_property
    def below(self) -> Array:
        """The share of its group that lies below each bin."""
        return self.histograms.share_below(self.histograms.whole)

    @cached_property
    def share(self) -> Array:
        """The share of its group that lies in each bin."""
        return np.asarray(self.histograms.whole / self.histograms.size[self.histograms.group])

    @cached_property
    def rate(self) -> Array:
        """The isotonic calibration at each bin. It is 0 in a group that has no labels."""
        bins = self.histograms
        rate = np.zeros(len(bins.bin))
        labelled_weight = bins.classes.sum(axis=0)
        labelled = np.flatnonzero(labelled_weight)
        if not len(labelled):
            return rate

        classes = bins.classes[:, labelled]
        group = bins.group[labelled]
        block_starts = isotonic_blocks(2 * group + (bins.edge[labelled] > self.starts_again), classes)
        negatives, positives = np.add.reduceat(classes, block_starts, axis=1)
        block_lengths = np.diff(block_starts, append=len(labelled))
        rate[labelled] = np.repeat(positives / (negatives + positives), block_lengths)

        # A bin that has only unlabelled rows lies between two of its group's other bins, or beyond them.
        unlabelled = np.flatnonzero((labelled_weight == 0) & np.isin(bins.group, group))
        after = np.searchsorted(labelled, unlabelled)
        first = np.searchsorted(group, bins.group[unlabelled])
        last = np.searchsorted(group, bins.group[unlabelled], "right") - 1
        lower = labelled[np.maximum(after - 1, first)]
        upper = labelled[np.minimum(after, last)]
        rate[unlabelled] = _interpolate(bins.edge[unlabelled], bins.edge, rate, lower, upper)
        return rate

    @cached_property
    def step(self) -> Array:
        """Each bin's step, before the one at the threshold is added."""
        rates = pl.DataFrame({"group": self.histograms.group, "rate": self.rate})
        highest_so_far = rates.select(pl.col("rate").cum_max().over("group")).to_series().to_numpy()
        step = np.searchsorted(_ROW_SHARES, self.below) + np.searchsorted(_RATES, highest_so_far)
        for weight in self.histograms.classes:
            step += np.searchsorted(_CLASS_SHARES, self.histograms.share_below(weight) + 1e-12)
        return step

    @cached_property
    def step_rates(self) -> Array:
        return self.histograms.step_means(self.step, self.rate)

    @cached_property
    def step_scores(self) -> Array:
        return self.histograms.step_means(self.step, self.histograms.probability)


@dataclass(frozen=True)
class Placement:
    """For each of some bins, the nearest bins of the reference."""

    fit: ReferenceFit
    lower: Array  # The last one below it.
    upper: Array  # The first one that is not below it.
    is_shared: Array  # Whether the reference has rows in that very bin.
    is_beyond: Array  # Whether all of the reference's rows lie below it.

    @cached_property
    def below(self) -> Array:
        """The share of the reference in lower bins."""
        return np.where(self.is_beyond, 1, self.fit.below[self.upper])

    @property
    def within(self) -> Array:
        """The share of the reference in the same bin."""
        return np.asarray(self.fit.share[self.upper] * self.is_shared)

    @property
    def step(self) -> Array:
        return np.asarray(self.fit.step[self.upper])

    def rate(self, edge: Array) -> Array:
        """The calibration at the bins' edges: linear between the reference's bins, and level beyond them."""
        rate = self.fit.rate[self.upper]
        between = np.flatnonzero(~self.is_shared)
        rate[between] = _interpolate(
            edge[between], self.fit.histograms.edge, self.fit.rate, self.lower[between], self.upper[between]
        )
        return np.asarray(rate)


def _sort_key(group: Array, bin: Array) -> Array:
    """Integers in order of group and then of bin, so that one binary search serves all groups."""
    return np.asarray(group << 32 | bin)


def _interpolate(at: Array, edges: Array, values: Array, lower: Array, upper: Array) -> Array:
    fraction = quotient(at - edges[lower], edges[upper] - edges[lower])
    return np.asarray(values[lower] + fraction * (values[upper] - values[lower]))


# Drift, in which labels play no part


def score_shift(periods: Histograms, placement: Placement) -> Array:
    """The Kolmogorov-Smirnov statistic: the largest gap between the two cumulative distributions."""
    gap_before = periods.share_below(periods.whole) - placement.below
    gap_after = gap_before + periods.whole / periods.size[periods.group] - placement.within
    largest = np.maximum.reduceat(np.maximum(gap_after, -gap_before), run_starts(periods.group))
    return np.where(largest < 1e-12, 0, np.minimum(largest, 1))


def shift_margin(period_rows: Array, reference_rows: Array, chance: float) -> Array:
    """The `score_shift` that noise alone exceeds with at most about this chance."""
    return np.asarray(np.sqrt(np.log(2 / chance) / 2 * (1 / period_rows + 1 / reference_rows)))


def psi(periods: Histograms, placement: Placement, series: Array) -> Array:
    """Σ (p − q) ln(p / q) over the reference's deciles. `series` is each group's number in the reference."""
    fit = placement.fit
    period_shares = _decile_shares(periods, placement.below, placement.within)
    reference_shares = _decile_shares(fit.histograms, fit.below, fit.share)[series]
    p = _without_zeros(period_shares, periods.effective_rows, reference_shares)
    q = _without_zeros(reference_shares, fit.histograms.effective_rows[series], period_shares)
    terms = (p - q) * np.log(np.divide(p, q, out=np.ones_like(p), where=q > 0))
    return np.asarray(np.where(np.abs(p - q) < 1e-12, 0, terms).sum(axis=1))


def _without_zeros(shares: Array, rows: Array, other_shares: Array) -> Array:
    """An empty decile counts as half a row, or as the other side's share if that is less."""
    half_a_row = 0.5 / rows[:, np.newaxis]
    return np.where(shares > 0, shares, np.minimum(half_a_row, other_shares))


def _decile_shares(histograms: Histograms, below: Array, within: Array) -> Array:
    """Each group's share in each decile, given the reference's share below each bin and within it.

    Ties stay together. A score that fills a decile by itself is placed by its middle, which parts it from the
    scores below.
    """
    rank = np.where(within * _DECILES > 1 + 1e-9, below + within / 2, below)
    decile = np.minimum((rank * _DECILES + 1e-9).astype(np.intp), _DECILES - 1)
    (weights,) = histograms.tabulate(decile, _DECILES, [histograms.whole])
    return np.asarray(weights / histograms.size[:, np.newaxis])
