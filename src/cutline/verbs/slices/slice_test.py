"""Whether a metric is worse on some rows than on others, and by how many errors.

The test is a one-sided likelihood ratio on the eight cells, with a continuity correction. It serves every
metric of the four counts, and for a proportion it is close to Fisher's exact test, far into the tail.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import polars as pl

from cutline.columns import CELLS
from cutline.metrics.record import Array, Metric
from cutline.stats.threshold_intervals import CELL_CLASSES, NUDGE, CellSums

_EMPTY = 1e-9  # Stands for an empty cell, whose logarithm is needed.
_MOST_STEPS = 200
_BLOCK = 1 << 20  # Sums by bucket that are tested together.


@dataclass(frozen=True)
class SliceCounts:
    """The counts of some sets of rows, with each sum as cells × sets × buckets.

    With many classes there are several matrices, each with its four cells and with every row.
    """

    rows: Array
    weight: Array
    weight_squared: Array

    def __len__(self) -> int:
        return self.rows.shape[1]

    def __getitem__(self, sets: slice | Array) -> "SliceCounts":
        return SliceCounts(self.rows[:, sets], self.weight[:, sets], self.weight_squared[:, sets])

    def __sub__(self, part: "SliceCounts") -> "SliceCounts":
        rows = self.rows - part.rows
        rows = rows * (rows > _EMPTY)  # Rows that share the last places of --top are counted in parts.
        pairs = (self.weight, part.weight), (self.weight_squared, part.weight_squared)
        # Weights that are added in another order leave dust where 0 belongs.
        return SliceCounts(rows, *(np.where(rows > 0, np.maximum(whole - own, 0), 0) for whole, own in pairs))

    def added_up(self, into: Array, size: int) -> "SliceCounts":
        """The unions of sets that share no row. `into` numbers each set's union."""
        totals = []
        for sums in (self.rows, self.weight, self.weight_squared):
            totals.append(np.zeros((len(sums), size, sums.shape[2]), sums.dtype))
            np.add.at(totals[-1].swapaxes(0, 1), into, sums.swapaxes(0, 1))
        return SliceCounts(*totals)

    def sizes(self) -> Array:
        return np.rint(self.rows[:4].sum(axis=(0, 2))).astype(np.int64)

    def cells(self) -> Array:
        return self.weight.sum(axis=2)

    def sums(self) -> dict[str, list[Array]]:
        """As `Confusion` and `CellSums` hold them."""
        return {name: list(sums) for name, sums in vars(self).items()}


class Measure(Protocol):
    """A metric that slices are tested in. `SliceMetric` says what the methods do."""

    @property
    def metric(self) -> Metric: ...

    def __getitem__(self, sets: slice | Array) -> Self: ...

    def z_scores(self, sets: SliceCounts, others: SliceCounts) -> Array: ...

    def added_errors(self, sets: SliceCounts, others: SliceCounts) -> Array: ...


@dataclass(frozen=True)
class SliceMetric:
    """A metric that has a direction, and for each set the columns besides the cells that it reads."""

    metric: Metric
    fixed: pl.DataFrame

    def __getitem__(self, sets: slice | Array) -> "SliceMetric":
        return SliceMetric(self.metric, self.fixed[sets])

    def value(self, cells: Array) -> Array:
        """NaN where it is undefined."""
        frame = pl.DataFrame(dict(zip(CELLS, cells, strict=True))).hstack(self.fixed)
        return frame.select(self.metric.expr.cast(pl.Float64)).to_series().to_numpy()

    def badness(self, cells: Array) -> Array:
        """Higher is worse. Taken per row, so that a total such as cost compares across sizes."""
        with np.errstate(invalid="ignore"):
            value = self.value(cells / cells.sum(axis=0))
        return value if self.metric.best == "low" else -value

    def gap(self, cells: Array) -> tuple[Array, Array]:
        """How much worse the first four cells are than the last four, and its slope in each cell's log."""
        values, slopes = [], []
        for side, sign in ((cells[:4], 1), (cells[4:], -1)):
            values.append(self.badness(side))
            for nudged in np.eye(4)[:, :, np.newaxis]:
                slopes.append(sign * (self.badness(side * (1 + NUDGE * nudged)) - values[-1]) / NUDGE)
        return values[0] - values[1], np.array(slopes)

    def z_scores(self, sets: SliceCounts, others: SliceCounts) -> Array:
        """Tests that each set is worse than its match in `others`. −inf if it is not; NaN if undefined."""
        gap = self.badness(sets.cells()) - self.badness(others.cells())
        deviates = np.where(np.isnan(gap), np.nan, -np.inf)
        worse, step = np.flatnonzero(gap > 0), _BLOCK // (4 * sets.rows.shape[2])
        for first in range(0, len(worse), step):
            at = worse[first : first + step]
            deviates[at] = _deviates(self[at], sets[at], others[at])
        return deviates

    def added_errors(self, sets: SliceCounts, others: SliceCounts) -> Array:
        """How many errors each set would have to lose to do as well as the matching one of `others`."""
        cells, target = sets.cells().astype(np.float64), self.badness(others.cells())
        if self.metric.interval == "wilson":
            counted = np.logical_or(*self.metric.proportion_cells)
            return (self.badness(cells) - target) * cells[counted].sum(axis=0)
        _, fp, fn, _ = cells
        # Only the errors that the metric heeds: a cost may put no price on false alarms.
        fixes = [np.array([0 * fp, -fp, 0 * fp, fp]), np.array([fn, 0 * fn, -fn, 0 * fn])]
        now = self.badness(cells)
        fix = sum(one * (self.badness(cells + one / 2) < now - 1e-12 * np.abs(now)) for one in fixes)
        share = least_share(lambda share: self.badness(cells + share * fix) > target, len(sets))
        return share * np.abs(fix).sum(axis=0) / 2


def _deviates(measure: SliceMetric, sets: SliceCounts, others: SliceCounts) -> Array:
    spreads = [CellSums.of(side.sums(), CELL_CLASSES, clustered=False) for side in (sets, others)]
    sums, each = np.vstack([s.sums for s in spreads]), np.vstack([s.each for s in spreads])
    widening = np.sign(measure.gap(sums + each / 2)[1])
    each = np.where(widening < 0, np.maximum(each, _unseen_weights(sums, each)), each)
    deviates, fitted = _test(measure, sums, each, widening)
    if sets.rows.shape[2] == 1:
        return deviates
    # Rao and Scott's correction: each row counts for less, by how much units inflate the gap's variance.
    # That is taken where there is no gap, so that a few units that are all wrong do not look certain.
    effects = measure.gap(fitted)[1] / fitted
    by_bucket = np.einsum("cs,csb->sb", effects, np.vstack([sets.weight, others.weight]))
    with np.errstate(divide="ignore", invalid="ignore"):
        inflation = np.square(by_bucket).sum(axis=1) / (np.square(effects) * each * sums).sum(axis=0)
    return _test(measure, sums, each * np.fmax(inflation, 1), widening)[0]


def _unseen_weights(sums: Array, each: Array) -> Array:
    """What a row might weigh in a cell that is small because, by chance, it got none of the heavy rows.

    Heavy rows are plausible there only if both that cell, on either side, and that side have some.
    """
    totals, squares = sums.reshape(2, 4, -1), (sums * each).reshape(2, 4, -1)
    with np.errstate(invalid="ignore"):
        by_cell, by_side = (squares.sum(k, keepdims=True) / totals.sum(k, keepdims=True) for k in (0, 1))
    return np.nan_to_num(np.minimum(by_cell, by_side)).reshape(sums.shape)


def _test(measure: SliceMetric, sums: Array, each: Array, widening: Array) -> tuple[Array, Array]:
    """The root of the deviance, and the likeliest cells with no gap. A cell is `each` × a Poisson count."""
    from scipy.special import kl_div

    # The continuity correction moves each cell half a row, in the direction that narrows the gap.
    counts = np.maximum(sums / each - widening / 2, _EMPTY)
    fitted = counts.copy()
    worse = measure.gap(counts * each)[0] > 0
    active = np.flatnonzero(worse)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        # Newton's step on the likelihood, within the plane on which the gap would close.
        seen, now = counts[:, active], fitted[:, active]
        gap, slopes = measure[active].gap(now * each[:, active])
        give = 1 / np.maximum(seen, now).clip(0.5)
        pull = (gap + (slopes * give * (seen - now)).sum(axis=0)) / (slopes**2 * give).sum(axis=0)
        change = give * (seen - now - pull * slopes)
        change /= np.maximum(np.maximum(-2 * change, change / 2).max(axis=0), 1)
        fitted[:, active] = now * (1 + change)
        active = active[np.abs(change).max(axis=0) > 1e-5]
    deviance = 2 * kl_div(counts, fitted).sum(axis=0)
    return np.where(worse, np.sqrt(np.maximum(deviance, 0)), 0), fitted * each


def least_share(is_short: Callable[[Array], Array], sets: int) -> Array:
    """For each set, the least share from 0 to 1 that does not fall short."""
    low, high = np.zeros(sets), np.ones(sets)
    for _ in range(50):
        short = is_short(middle := (low + high) / 2)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high
