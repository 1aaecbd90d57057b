"""The best of all the ways to cut each group's scores."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import CurveBlock, Curves, by_class, run_starts
from cutline.engine.curves.keys import bisect_each
from cutline.engine.curves.sweep import from_block
from cutline.engine.reading.stored_counts import bin_ends
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.decimals import shortest_between
from cutline.policies.grids import Rule

# Values this close are equal: 2/3 − 1/3 and 1 − 2/3 differ in their last bits.
_TOLERANCE = 1e-13

# From a confusion frame and each row's group to what is to be maximised, with NaN for a row that is out.
Merit: TypeAlias = Callable[[pl.DataFrame, Array], Array]


@dataclass(frozen=True)
class Best:
    """One row for each group that has any cut in the running."""

    confusion: Confusion  # Each threshold is the shortest decimal that flags its rows.
    merit: Array
    passed: Array  # The highest score that is not flagged, or NaN.

    def spread(self, values: Array, groups: int) -> Array:
        """Values for these rows, as one for every group."""
        full = np.full(groups, np.nan)
        full[self.confusion.group] = values
        return full


class Cuts(NamedTuple):
    """Some of one group's ways to cut, by rising threshold."""

    group: int
    threshold: Array
    values: Array  # What is known of each, as quantities × cuts.


class Search:
    """Walks every distinct score. Tied scores are never split."""

    def __init__(self, curves: Curves, binding: BoundPredictions, reads: set[str]) -> None:
        """`reads` are the columns that the goal is computed from."""
        self.curves, self.rule, self._reads = curves, binding.rule, reads
        self._narrow = binding.stored is not None and "float32" in binding.stored.score_type
        self._sizes = curves.rows.score_sizes()
        self._has_labels = curves.class_sizes.sum(axis=1) > 0 if curves.has_unlabelled else None
        groups = curves.rows.groups().described()
        self._context = pl.DataFrame([groups[name] for name in groups.columns if name in reads])

    def best(self, merit: Merit) -> Best:
        """Each group's highest merit. Among equals, the cut that flags fewest."""

        def local(block: CurveBlock) -> tuple[Confusion, Array, Array, Array]:
            confusion, frame = self._cuts(block)
            values = merit(frame, confusion.group)
            rows, sizes = _last_best(confusion.group, values, np.abs(values))
            return confusion[rows], self._neighbours(block, confusion[rows]), values[rows], sizes

        parts, neighbours, values, sizes = zip(*self.curves.map(local), strict=True)
        confusion, merits = Confusion.joined(parts), np.concatenate(values)
        rows, _ = _last_best(confusion.group, merits, np.concatenate(sizes))
        around = np.concatenate(neighbours, axis=1)[:, rows]
        return Best(self._rounded(confusion[rows], around), merits[rows], around[0])

    def by_group(
        self, kept: Callable[[Confusion, pl.DataFrame], tuple[Array | slice, Sequence[Array]]]
    ) -> Iterator[Cuts]:
        """Each group's cuts. `kept` picks among those of a block, and says what is to be known of each."""

        def local(block: CurveBlock) -> list[Cuts]:
            confusion, frame = self._cuts(block)
            rows, values = kept(confusion, frame)
            group, threshold = confusion.group[rows], confusion.threshold[rows]
            known = np.array([own[rows] for own in values], np.float64)
            ends = pairwise([*run_starts(group).tolist(), len(group)] if len(group) else [])
            return [Cuts(int(group[first]), threshold[first:end], known[:, first:end]) for first, end in ends]

        for group, found in groupby(chain.from_iterable(self.curves.map(local)), lambda cuts: cuts.group):
            _, *parts = zip(*found, strict=True)
            yield Cuts(group, *(own[0] if len(own) == 1 else np.concatenate(own, axis=-1) for own in parts))

    def rounded(self, group: Array, threshold: Array) -> Array:
        """Thresholds from `by_group`, each as the shortest decimal that flags the same rows. NaN stays."""
        score, side = self.curves.rows.data.score, bisect_right if self.rule == "gt" else bisect_left
        neighbours, known = (
            np.full((2, len(group)), np.nan, score.dtype),
            np.flatnonzero(~np.isnan(threshold)),
        )
        for row in known.tolist():
            first, end = self.curves.offsets[group[row] : group[row] + 2].tolist()
            flagged = side(score, threshold[row], first, end)
            neighbours[:, row] = [score[at] if first <= at < end else np.nan for at in (flagged - 1, flagged)]
        found = np.full(len(group), np.nan)
        found[known] = self._rounded(
            Confusion(group[known], threshold[known], {}), neighbours[:, known]
        ).threshold
        return found

    def _cuts(self, block: CurveBlock) -> tuple[Confusion, pl.DataFrame]:
        confusion = from_block(block, self.curves.sums, self.rule)
        if self._has_labels is not None and not self._has_labels.all():  # Loads alone can choose nothing.
            confusion = confusion[np.flatnonzero(self._has_labels[confusion.group])]
        seen = confusion
        if "threshold" in self._reads:  # A goal sees the threshold that would be returned.
            seen = self._rounded(confusion, self._neighbours(block, confusion))
        return confusion, self.frame(seen)

    def frame(self, confusion: Confusion) -> pl.DataFrame:
        """These cuts as a goal sees them."""
        return confusion.frame(self._context)

    def rows_at(self, group: int, score: float) -> int:
        """How many of the group's rows have this score."""
        first, end = self.curves.offsets[group : group + 2].tolist()
        low, high = (
            side(self.curves.rows.data.score, score, first, end) for side in (bisect_left, bisect_right)
        )
        if self.curves.has_unlabelled and self.curves.rows.grid is None:
            return high - low
        return sum(
            int(by_class(rows, "rows", np.zeros(1, np.intp)).sum()) for rows in self.curves.chunks(low, high)
        )

    def _neighbours(self, block: CurveBlock, cuts: Confusion) -> Array:
        """For each cut, the highest score that passes and the lowest that is flagged. NaN where none does."""
        scores = np.concatenate([[block.before], block.score, [block.after]], dtype=block.score.dtype)
        groups = np.concatenate([block.group[:1], block.group, block.group[-1:]])
        first, end = (np.searchsorted(block.group, cuts.group, side) + 1 for side in ("left", "right"))
        flagged = bisect_each(
            scores, cuts.threshold.astype(scores.dtype), first, end, above=self.rule == "gt"
        )
        places = np.array([flagged - 1, flagged])
        return np.where(groups[places] == cuts.group, scores[places], np.nan)

    def _rounded(self, cuts: Confusion, neighbours: Array) -> Confusion:
        """The same cuts, each at the shortest decimal that flags the same rows."""
        passed, flagged = neighbours
        if (grid := self.curves.rows.grid) is not None:
            own = cuts.threshold.astype(neighbours.dtype)
            return replace(cuts, threshold=_on_grid(grid, passed, flagged, own, self.rule, self._narrow))
        thresholds, sizes = np.empty(len(cuts)), self._sizes[cuts.group]
        for size in np.unique(sizes):
            at = sizes == size
            thresholds[at] = shortest_between(passed[at], flagged[at], np.dtype(f"f{size}"), self.rule)
        return replace(cuts, threshold=thresholds)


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
