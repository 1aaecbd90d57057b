"""Counts on a fine grid, kept only for the bins that have rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.engine.batches import IS_UNLABELLED, Batch, Batches
from cutline.engine.counting.bins import GridBins
from cutline.engine.counting.counts import MAX_RESULT_ROWS, grown, is_whole
from cutline.engine.groups import Groups
from cutline.engine.numbering import Numbering
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.policies.grids import Rule

KINDS = 3  # Of rows: negative, positive, and with no label.
NEGATIVE_ROWS, POSITIVE_ROWS, UNLABELLED_ROWS = range(KINDS)
_LISTED_CELLS = KINDS << 24


@dataclass(frozen=True)
class Sparse:
    """Sums by `cell`, which is group × 2^32 + bin × `KINDS` + kind."""

    groups: Groups
    sums: pl.DataFrame

    def plus(self, other: "Sparse") -> "Sparse":
        """The counts of both."""
        shifted = other.sums.with_columns(pl.col("cell") + (len(self.groups) << 32))
        both = pl.concat([self.sums, shifted], how="vertical_relaxed")
        return Sparse(self.groups.followed_by(other.groups), both).rolled(self.groups.names)

    def rolled(self, names: Sequence[str]) -> "Sparse":
        """The counts by only these keys."""
        total = self.in_order(names)
        sums = total.sums.group_by("cell", maintain_order=True).sum()
        check_size(sums.height)
        return Sparse(total.groups, sums)

    def places(self) -> tuple[Array, Array, Array]:
        """Each cell's group, bin and kind."""
        cell = self.sums["cell"].to_numpy()
        return cell >> 32, *np.divmod(cell.astype(np.int32), KINDS)

    def only(self, kept: Array) -> "Sparse":
        """Without the groups that this mask leaves out, which must have no cell."""
        cell = self.sums["cell"].to_numpy()
        renumbered = cell - (np.cumsum(~kept)[cell >> 32] << 32)
        return Sparse(self.groups.only(kept), self.sums.with_columns(cell=renumbered))

    def in_order(self, names: Sequence[str] | None = None) -> "Sparse":
        """With sorted groups, each once, and sorted cells. By default all keys are kept."""
        groups, parents = self.groups.merged(self.groups.names if names is None else names)
        cell = self.sums["cell"].to_numpy()
        renumbered = parents[cell >> 32].astype(np.int64) << 32 | cell & 0xFFFFFFFF
        return Sparse(groups, self.sums.with_columns(cell=renumbered).sort("cell"))


def count_sparsely(
    batches: Batches, grid: tuple[float, ...], sums: Sequence[str], rule: Rule
) -> list[Sparse]:
    """Count in one pass. Each cell that occurs gets a number, which is its place in the totals."""
    bins, cells = GridBins(grid, rule), _Cells(KINDS * (len(grid) + 1))

    def placed(batch: Batch) -> tuple[Array, list[Array | None]]:
        within = bins.of(batch, batches) * KINDS + batch.positive
        if IS_UNLABELLED in batch.extras and batch.extras[IS_UNLABELLED].any():
            within += batch.extras[IS_UNLABELLED] * np.int8(UNLABELLED_ROWS)
        places = cells.places(batch.group, within)
        return places, [batch.summand(name) for name in sums]

    totals: dict[str, Array] = {}
    for places, summands in batches.map(placed):
        check_size(size := len(cells.numbering))
        for name, values in zip(sums, summands, strict=True):
            empty = np.zeros(0, np.int64 if values is None else values.dtype)
            totals[name] = grown(totals.get(name, empty), size)
            if values is not None and not values.any():
                continue
            if size > 4 * len(places) or is_whole(values):
                np.add.at(totals[name], places, 1 if values is None else values)
            else:
                totals[name][:size] += np.bincount(places, values, size)
    (cell,) = cells.numbering.columns
    found = {name: totals.get(name, np.zeros(0, np.int64))[: len(cell)] for name in sums}
    return [Sparse(batches.groups(), pl.DataFrame({"cell": cell, **found})).in_order()]


class _Cells:
    """Numbers the cells that occur. Those of the first groups are also listed, which spares hashing them."""

    def __init__(self, width: int) -> None:
        self.numbering, self._width = Numbering([pl.Series(dtype=pl.Int64)]), width
        # Each number plus 1. The last entry stands for all cells beyond. Only written pages take memory.
        self._listed = np.zeros(_LISTED_CELLS + 1, np.int32)

    def places(self, group: Array, within: Array) -> Array:
        """The number of each row's cell, given its group and its cell within that."""
        at = np.multiply(group, self._width, dtype=np.int64)
        at += within
        places = np.subtract(self._listed.take(at, mode="clip"), 1, dtype=np.int64)
        if len(rows := np.flatnonzero(places < 0)):
            places[rows] = self.numbering.of([pl.Series(group[rows].astype(np.int64) << 32 | within[rows])])
            rows = rows[at[rows] < _LISTED_CELLS]
            self._listed[at[rows]] = places[rows] + 1
        return places


def check_size(cells: int) -> None:
    if cells > MAX_RESULT_ROWS:
        raise DataError(
            f"The counts would have more than the limit of {MAX_RESULT_ROWS:,} rows. "
            "Use fewer or coarser --by keys, or give --thresholds for a coarser grid."
        )
