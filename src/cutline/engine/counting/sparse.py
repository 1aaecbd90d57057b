"""Counts on a fine grid, kept only for the bins that have rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.engine.batches import Batch, Batches
from cutline.engine.counting.bins import GridBins
from cutline.engine.counting.counts import MAX_RESULT_ROWS
from cutline.engine.groups import Groups
from cutline.errors import DataError
from cutline.thresholds.grids import Rule

_PENDING_ROWS = 2_000_000


@dataclass(frozen=True)
class Sparse:
    """Sums by `cell`, which is group × 2^32 + bin × 2 + class."""

    groups: Groups
    sums: pl.DataFrame

    def plus(self, other: "Sparse") -> "Sparse":
        """The counts of both."""
        shifted = other.sums.with_columns(pl.col("cell") + (len(self.groups) << 32))
        both = pl.concat([self.sums, shifted], how="vertical_relaxed")
        return Sparse(self.groups.followed_by(other.groups), both).in_order()

    def in_order(self) -> "Sparse":
        """With sorted groups, each once."""
        groups, parents = self.groups.merged(self.groups.names)
        cell = self.sums["cell"].to_numpy()
        renumbered = parents[cell >> 32].astype(np.int64) << 32 | cell & 0xFFFFFFFF
        return Sparse(groups, _added([self.sums.with_columns(cell=renumbered)]))


def count_sparsely(
    batches: Batches, grid: tuple[float, ...], sums: Sequence[str], rule: Rule
) -> list[Sparse]:
    """Count in one pass."""
    bins = GridBins(grid, rule)

    def cells(batch: Batch) -> pl.DataFrame:
        cell = batch.group.astype(np.int64) << 32 | bins.of(batch, batches) << 1 | batch.positive
        summands = {name: batch.summand(name) for name in sums}
        ones = np.ones(len(batch), np.int64)
        return pl.DataFrame({"cell": cell} | {n: ones if v is None else v for n, v in summands.items()})

    held = [pl.DataFrame(schema=dict.fromkeys(["cell", *sums], pl.Int64))]
    for frame in batches.map(cells):
        held.append(frame)
        if sum(map(len, held[1:])) > max(_PENDING_ROWS, len(held[0])):
            held = [_added(held)]
    return [Sparse(batches.groups(), _added(held)).in_order()]


def _added(frames: list[pl.DataFrame]) -> pl.DataFrame:
    total = pl.concat(frames, how="vertical_relaxed").group_by("cell").sum()
    if total.height > MAX_RESULT_ROWS:
        raise DataError(
            f"The counts would have more than the limit of {MAX_RESULT_ROWS:,} rows. "
            "Use fewer or coarser --by keys, or give --thresholds for a coarser grid."
        )
    return total
