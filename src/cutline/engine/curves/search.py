"""The best of all the ways to cut each group's scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import CurveBlock, Curves, class_sizes, run_starts
from cutline.engine.curves.sweep import from_block
from cutline.engine.reading.stored_counts import bin_ends
from cutline.metrics.record import Array
from cutline.spec.binding import Binding
from cutline.thresholds.decimals import shortest_between
from cutline.thresholds.grids import Rule

# Values this close are equal: 2/3 − 1/3 and 1 − 2/3 differ in their last bits.
_TOLERANCE = 1e-13

# From a confusion frame and each row's group to what is to be maximised, with NaN for a row that is out.
Merit: TypeAlias = Callable[[pl.DataFrame, Array], Array]


@dataclass(frozen=True)
class Best:
    """One row for each group that has any cut in the running."""

    confusion: Confusion
    merit: Array

    def spread(self, values: Array, groups: int) -> Array:
        """Values for these rows, as one for every group."""
        full = np.full(groups, np.nan)
        full[self.confusion.group] = values
        return full


class Search:
    """Walks every distinct score. Tied scores are never split."""

    def __init__(self, curves: Curves, binding: Binding, reads: set[str]) -> None:
        """`reads` are the columns that the goal is computed from."""
        self.curves, self.rule, self._reads = curves, binding.rule, reads
        self._narrow = binding.stored is not None and "float32" in binding.stored.score_type
        self._sizes = curves.rows.score_sizes()
        self._context = curves.rows.groups().described().select(reads & {PROBABILITIES})

    def best(self, merit: Merit) -> Best:
        """Each group's highest merit. Among equals, the cut that flags fewest."""

        def local(block: CurveBlock) -> tuple[Confusion, Array, Array]:
            confusion = from_block(block, self.curves.sums, self.rule)
            values = merit(self.frame(confusion), confusion.group)
            rows, sizes = _last_best(confusion.group, values, np.abs(values))
            return confusion[rows], values[rows], sizes

        parts, values, sizes = zip(*self.curves.map(local), strict=True)
        confusion, merits = Confusion.joined(parts), np.concatenate(values)
        rows, _ = _last_best(confusion.group, merits, np.concatenate(sizes))
        return Best(confusion[rows], merits[rows])

    def frame(self, confusion: Confusion) -> pl.DataFrame:
        """These cuts as a goal sees them, each with the threshold that would be returned for it."""
        return (self.rounded(confusion) if "threshold" in self._reads else confusion).frame(self._context)

    def tied_below(self, group: int, threshold: float) -> int:
        """How many rows share the group's highest score that is not flagged."""
        rows = self.curves.of_group(group)
        end = np.searchsorted(rows.score, threshold, "right" if self.rule == "gt" else "left")
        return int(
            class_sizes(rows[np.searchsorted(rows.score, rows.score[end - 1]) if end else 0 : end]).sum()
        )

    def rounded(self, confusion: Confusion) -> Confusion:
        """The same cuts, each at the shortest decimal that flags the same rows."""
        scores, offsets = self.curves.rows.data.score, self.curves.offsets
        group, own = confusion.group, confusion.threshold.astype(scores.dtype)
        first, end = offsets[group], offsets[group + 1]
        low, high = first.copy(), end.copy()
        while len(open_ := np.flatnonzero(low < high)):  # A binary search within each row's own group.
            middle = (low[open_] + high[open_]) // 2
            flagged = scores[middle] > own[open_] if self.rule == "gt" else scores[middle] >= own[open_]
            high[open_[flagged]], low[open_[~flagged]] = middle[flagged], middle[~flagged] + 1
        passed = np.where(low > first, scores[low - 1], np.nan)
        lowest_flagged = np.where(low < end, scores.take(low, mode="clip"), np.nan)
        if (grid := self.curves.rows.grid) is not None:
            return replace(
                confusion, threshold=_on_grid(grid, passed, lowest_flagged, own, self.rule, self._narrow)
            )
        thresholds = np.empty(len(own))
        for size in np.unique(self._sizes[group]):
            at = self._sizes[group] == size
            thresholds[at] = shortest_between(passed[at], lowest_flagged[at], np.dtype(f"f{size}"), self.rule)
        return replace(confusion, threshold=thresholds)


def _on_grid(
    grid: tuple[float, ...], passed: Array, flagged: Array, own: Array, rule: Rule, narrow: bool
) -> Array:
    """In stored counts a score stands for its whole bin, which narrows the gap on one side."""
    with np.errstate(over="ignore"):
        if rule == "gt":
            flagged = np.where(
                np.isnan(flagged), np.nan, np.nextafter(bin_ends(grid, flagged, rule)[0], np.inf)
            )
        else:
            passed = np.where(
                np.isnan(passed), np.nan, np.nextafter(bin_ends(grid, passed, rule)[1], -np.inf)
            )
    if narrow:  # A score on the edge of its bin lies a little to one side of it in Float64.
        edge = (passed if rule == "gt" else flagged).astype(np.float32)
        passed, flagged = (
            (np.maximum(passed, edge), flagged) if rule == "gt" else (passed, np.minimum(flagged, edge))
        )
    shortest = shortest_between(passed, flagged, own.dtype, rule)
    return np.where(np.isin(shortest, grid) & ~(passed >= flagged), shortest, own)


def _last_best(group: Array, values: Array, sizes: Array) -> tuple[Array, Array]:
    """Each group's last row with its highest value, and the largest size seen in that group."""
    if not len(group):
        return np.zeros(0, np.intp), np.zeros(0)
    starts = run_starts(group)
    best, size = np.fmax.reduceat(values, starts), np.fmax.reduceat(sizes, starts)
    # Rounding error goes with the size of the terms, which for an optimum near 0 is not that of the optimum.
    slack = _TOLERANCE * np.nan_to_num(np.maximum(np.abs(best), np.minimum(size, 1)), posinf=0)
    rows = np.flatnonzero(values >= np.repeat(best - slack, np.diff(starts, append=len(group))))
    rows = rows[np.append(group[rows][1:] != group[rows][:-1], True)[: len(rows)]]
    return rows, size[~np.isnan(best)]
