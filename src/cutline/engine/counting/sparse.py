"""Counts on a fine grid, kept only for the bins that have rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.engine.batches import Batch, Batches
from cutline.engine.counting.bins import GridBins
from cutline.engine.counting.counts import MAX_RESULT_ROWS, grown
from cutline.engine.groups import Groups
from cutline.engine.numbering import Numbering
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.thresholds.grids import Rule


@dataclass(frozen=True)
class Sparse:
    """Sums by `cell`, which is group × 2^32 + bin × 2 + class."""

    groups: Groups
    sums: pl.DataFrame

    def plus(self, other: "Sparse") -> "Sparse":
        """The counts of both."""
        shifted = other.sums.with_columns(pl.col("cell") + (len(self.groups) << 32))
        both = pl.concat([self.sums, shifted], how="vertical_relaxed")
        total = Sparse(self.groups.followed_by(other.groups), both).in_order()
        sums = total.sums.group_by("cell", maintain_order=True).sum()
        _check_size(sums.height)
        return Sparse(total.groups, sums)

    def in_order(self) -> "Sparse":
        """With sorted groups, each once, and sorted cells."""
        groups, parents = self.groups.merged(self.groups.names)
        cell = self.sums["cell"].to_numpy()
        renumbered = parents[cell >> 32].astype(np.int64) << 32 | cell & 0xFFFFFFFF
        return Sparse(groups, self.sums.with_columns(cell=renumbered).sort("cell"))


def count_sparsely(
    batches: Batches, grid: tuple[float, ...], sums: Sequence[str], rule: Rule
) -> list[Sparse]:
    """Count in one pass. Each cell that occurs gets a number, which is its place in the totals."""
    bins, cells = GridBins(grid, rule), Numbering([pl.Series(dtype=pl.Int64)])

    def placed(batch: Batch) -> tuple[Array, list[Array | None]]:
        cell = batch.group.astype(np.int64) << 32
        cell |= bins.of(batch, batches) << 1 | batch.positive
        return cells.of([pl.Series(cell)]), [batch.summand(name) for name in sums]

    totals: dict[str, Array] = {}
    for places, summands in batches.map(placed):
        _check_size(size := len(cells))
        for name, values in zip(sums, summands, strict=True):
            empty = np.zeros(0, np.int64 if values is None else values.dtype)
            totals[name] = grown(totals.get(name, empty), size)
            if values is None or values.any():
                np.add.at(totals[name], places, 1 if values is None else values)
    found = {name: totals.get(name, np.zeros(0, np.int64))[: len(cells)] for name in sums}
    return [Sparse(batches.groups(), pl.DataFrame({"cell": cells.columns[0], **found})).in_order()]


def _check_size(cells: int) -> None:
    if cells > MAX_RESULT_ROWS:
        raise DataError(
            f"The counts would have more than the limit of {MAX_RESULT_ROWS:,} rows. "
            "Use fewer or coarser --by keys, or give --thresholds for a coarser grid."
        )
