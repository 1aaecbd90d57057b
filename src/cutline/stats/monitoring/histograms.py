"""Each group's scores as a histogram, and the metrics of any labels that are put to its bins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import BIN, CELLS, POSITIVE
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
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import Rule, even_edges
from cutline.stats.evidence import quotient

SCORE_SUMS = ("score", "unclipped_score")  # Counts have one of them.


@dataclass(frozen=True)
class Bins:
    """The bins that have rows, by group and then by rising score."""

    facts: pl.DataFrame  # For each group: its `threshold`, and whether its scores are `PROBABILITIES`.
    rule: Rule
    group: Array
    edge: Array  # The end of the bin that lies within it.
    score: Array  # The mean of its rows.
    flagged: Array

    def total(self, values: Array) -> Array:
        """By group."""
        return np.bincount(self.group, values, len(self.facts))

    def metrics(self, metrics: Sequence[Metric], classes: Array) -> dict[str, Array]:
        """By group, given the bins' weights as classes × bins. A bin's rows tie. NaN is undefined."""
        size, (of_sums, of_curve) = len(self.facts), statistics_of(metrics)
        side = 2 * self.group + self.flagged
        (tn, fp), (fn, tp) = (np.bincount(side, own, 2 * size).reshape(size, 2).T for own in classes)
        columns: dict[str, Array] = dict(zip(CELLS, (tp, fp, fn, tn), strict=True))
        sums = {
            bins: {name: self._sums(classes, name, bins) for name in names}
            for bins, names in (summands_by_bins(of_sums) if of_sums else {}).items()
        }
        columns |= from_sums(of_sums, sums) | {each.column: np.zeros(size) for each in of_curve}
        if of_curve and (is_filled := classes[0] + classes[1] > 0).any():
            kept = slice(None) if is_filled.all() else np.flatnonzero(is_filled)
            points = PointSums(classes[:, kept], run_starts(group := self.group[kept]))
            columns |= merge_blocks([block_statistics(of_curve, points, group)], size)
        table = with_metrics(self.facts.hstack(pl.DataFrame(columns).cast(pl.Float64)), metrics)
        has_rows = tp + fp + fn + tn > 0
        return {
            m.name: np.where(has_rows, table[m.name].cast(pl.Float64).to_numpy(), np.nan) for m in metrics
        }

    def _sums(self, classes: Array, name: str, bins: int) -> Array:
        """A summand as groups × even bins × classes, with each bin's rows at their mean score."""
        place = self.group * bins + GridBins(even_edges(bins), self.rule).place(self.edge)
        sums = []
        for label, weight in enumerate(classes):
            rows = Batch(self.group, np.full(len(weight), bool(label)), self.score, weight)
            sums.append(np.bincount(place, rows.summand(name), len(self.facts) * bins))
        return np.stack(sums, axis=-1).reshape(-1, bins, 2)


@dataclass(frozen=True)
class Histograms(Bins):
    """With what the bins hold, as `KINDS` × bins."""

    first_flagged: Array  # Each group's lowest bin that is flagged, whether or not it has rows.
    bin: Array
    weight: Array
    squares: Array  # Of the weights.
    rows: Array

    @classmethod
    def of(cls, counts: Sums, groups: slice, facts: pl.DataFrame, grid: Array, rule: Rule) -> "Histograms":
        """Some of the groups, numbered from 0. `facts` has a row for each of all."""
        counts = counts.of_groups(groups)
        sums, facts = counts.frame, facts[groups]
        group, bin, kind = (counts.codes(name).astype(np.intp) for name in (GROUP, BIN, POSITIVE))
        is_new = np.ones(len(bin), bool)
        is_new[1:] = (bin[1:] != bin[:-1]) | (group[1:] != group[:-1])
        point, group, bin = np.cumsum(is_new) - 1, group[is_new], bin[is_new]
        cell = kind * len(bin) + point

        def by_kind(name: str) -> Array:
            return np.bincount(cell, sums[name].to_numpy(), KINDS * len(bin)).reshape(KINDS, -1)

        rows = by_kind("rows")
        weight, squares = (by_kind(name) if name in sums else rows for name in ("weight", "weight_squared"))
        scores = np.bincount(point, next(sums[name] for name in SCORE_SUMS if name in sums).to_numpy())
        edge = np.nan_to_num(grid.take(bin - (rule == "ge"), mode="clip"), posinf=1e300, neginf=-1e300)
        score, cut = scores / weight.sum(axis=0), np.searchsorted(grid, facts["threshold"].to_numpy()) + 1
        return cls(facts, rule, group, edge, score, bin >= cut[group], cut, bin, weight, squares, rows)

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
        return self.weight[:UNLABELLED_ROWS]

    @cached_property
    def size(self) -> Array:
        """Each group's weight."""
        return self.total(self.whole)

    @cached_property
    def effective_rows(self) -> Array:
        """How many equal rows each group amounts to (Kish)."""
        return quotient(self.size, self.total(self.squares.sum(axis=0))) * self.size

    def share_below(self, weight: Array) -> Array:
        """For each bin, the share of its group's weight that lies in lower ones."""
        below = running(np.array([weight, weight]), run_starts(self.group), reverse=False)[0]
        return quotient(below, self.total(weight)[self.group])
