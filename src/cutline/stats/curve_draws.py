"""Draws of a group's sums and curve, from a table of buckets × steps that is filled once.

Rows are hashed into buckets: by unit where they cluster, by case where models are paired, and otherwise by
rank. Each draw weights the buckets anew (the Bayesian bootstrap), which is one product of matrices. Groups
share those weights, so that two models' draws are paired wherever their rows share buckets.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.batches import Batch
from cutline.engine.codes import scramble
from cutline.engine.counting.bins import GridBins
from cutline.engine.counting.counts import BUCKETS, bucket_of
from cutline.engine.curves.blocks import CurveBlock, Curves, PointSums
from cutline.engine.curves.statistics import (
    block_statistics,
    from_sums,
    merge_blocks,
    statistics_of,
    summands_by_bins,
)
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.sources.parts import CHUNK_ROWS
from cutline.stats.draws import DRAWS, bucket_weights
from cutline.thresholds.grids import Rule, even_edges

_STEPS = 64  # Along each axis of the ROC curve. Shorter curves are kept point for point.


class CurveDraws:
    """Draws of some metrics, for one group at a time."""

    def __init__(self, curves: Curves, metrics: Sequence[Metric], rule: Rule, hashes: str | None) -> None:
        """`hashes` is the extra that picks a row's bucket."""
        self.curves, self.metrics, self.hashes = curves, metrics, hashes
        self.of_sums, self.of_curve = statistics_of(metrics)
        self.summands = summands_by_bins(self.of_sums)
        self.bins = {size: GridBins(even_edges(size), rule) for size in self.summands}
        self.steps = curves.by_row(_steps, np.uint8, corners=True) if self.of_curve else None

    def deviations(self, group: int) -> tuple[Array, int]:
        """By how much each draw moves the metrics, as metrics × draws; and the buckets that were used."""
        columns, used = self._statistics(group)
        frame = with_metrics(pl.DataFrame(columns).with_columns(**{PROBABILITIES: True}), self.metrics)
        drawn = frame[[metric.name for metric in self.metrics]].cast(pl.Float64).to_numpy().T
        return drawn[:, 1 : DRAWS + 1] - drawn[:, :1], used

    def _statistics(self, group: int) -> tuple[dict[str, Array], int]:
        """The first value of each is that of the sample itself."""
        first, end = self.curves.offsets[group : group + 2]
        tables = {
            size: {n: np.zeros((BUCKETS, size, 2)) for n in names} for size, names in self.summands.items()
        }
        curve = np.zeros((BUCKETS, 3 * _STEPS + 1, 2))
        for start in range(first, end, CHUNK_ROWS):
            at = slice(start, min(start + CHUNK_ROWS, end))
            rows = self.curves.rows.data[at]
            ranks = np.arange(at.start - first, at.stop - first) + (group << 40)
            bucket = bucket_of(rows.extras[self.hashes] if self.hashes else scramble(ranks))
            for size, own in tables.items():
                place = self.bins[size].place(rows.score)
                for name, table in own.items():
                    _fill(table, bucket, place, rows, name)
            if self.steps is not None:
                _fill(curve, bucket, self.steps[at], rows, "weight")
        used = np.flatnonzero(tables[max(tables)]["weight"].sum(axis=(1, 2)))
        weights = np.vstack([np.ones(len(used)), bucket_weights()[used].T])
        drawn = {
            size: {n: np.tensordot(weights, t[used], axes=1) for n, t in own.items()}
            for size, own in tables.items()
        }
        columns = {each.column: np.zeros(DRAWS + 1) for each in self.of_curve} | from_sums(
            self.of_sums, drawn
        )
        if self.steps is not None and len(used):
            occupied = curve[used][:, curve.sum(axis=(0, 2)) > 0]
            columns |= self._of_drawn_curves(np.array([weights @ occupied[:, :, side] for side in (0, 1)]))
        return columns, len(used)

    def _of_drawn_curves(self, drawn: Array) -> dict[str, Array]:
        """Each draw is taken as a group of its own, so that the exact metrics' code serves."""
        _, draws, points = drawn.shape
        curve = PointSums(drawn.reshape(2, -1), np.arange(draws) * points)
        return merge_blocks(
            [block_statistics(self.of_curve, curve, np.repeat(np.arange(draws), points))], draws
        )


def _fill(table: Array, bucket: Array, place: Array, rows: Batch, name: str) -> None:
    cell = (bucket * table.shape[1] + place) * 2 + rows.positive
    table += np.bincount(cell, rows.summand(name), table.size).reshape(table.shape)


def _steps(block: CurveBlock) -> Array:
    """Each row's step. A positive that crosses a line of the grid gets a step apart from those around it."""
    curve = block.sums("weight")
    totals = np.maximum(curve.totals, np.finfo(np.float64).tiny)
    # The margin keeps a point that lies on a line on one side of it, however the weights are scaled.
    before, after = (
        np.floor(sums / totals * _STEPS + 1e-9) for sums in (curve.above, curve.above + curve.at)
    )
    step = 3 * _STEPS - (before[0] + before[1] + after[1])
    return block.by_row(step.astype(np.uint8))
