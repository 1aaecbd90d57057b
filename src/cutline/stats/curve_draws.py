"""Draws of a group's sums and curve, from a table of buckets × steps that is filled once.

Rows are hashed into buckets: by unit where they cluster, by case where models are paired, and otherwise by
rank. Each draw weights the buckets anew (the Bayesian bootstrap). Groups share those weights, so that two
models' draws are paired wherever their rows share buckets.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.batches import BUCKETS, Batch
from cutline.engine.codes import scramble
from cutline.engine.counting.bins import GridBins
from cutline.engine.counting.counts import bucket_of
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
from cutline.stats.draws import balanced_draws
from cutline.thresholds.grids import Rule, even_edges

_STEPS = 64  # Along each axis of the ROC curve. Shorter curves are kept point for point.
GROUPS_AT_ONCE = 16  # They share the overhead of a Polars query.


class CurveDraws:
    """Draws of some metrics, for a few groups at a time."""

    def __init__(self, curves: Curves, metrics: Sequence[Metric], rule: Rule, hashes: str | None) -> None:
        """`hashes` is the extra that picks a row's bucket."""
        self.curves, self.metrics, self.hashes = curves, metrics, hashes
        self.of_sums, self.of_curve = statistics_of(metrics)
        self.summands = summands_by_bins(self.of_sums)
        self.bins = {size: GridBins(even_edges(size), rule) for size in self.summands}
        self.steps = curves.by_row(_steps, np.uint8, corners=True) if self.of_curve else None

    def deviations(self, groups: Iterable[int]) -> tuple[Array, Array]:
        """By how much each draw moves the metrics, as metrics × groups × draws; and the buckets in use."""
        found, used = zip(*map(self._statistics, groups), strict=True)
        frame = pl.DataFrame({name: np.concatenate([own[name] for own in found]) for name in found[0]})
        frame = with_metrics(frame.with_columns(**{PROBABILITIES: True}), self.metrics)
        drawn = frame[[metric.name for metric in self.metrics]].cast(pl.Float64).to_numpy().T
        by_group = drawn.reshape(len(self.metrics), len(found), -1)
        return by_group[:, :, 1:] - by_group[:, :, :1], np.array(used)

    def _statistics(self, group: int) -> tuple[dict[str, Array], int]:
        """The first value of each is that of the sample itself."""
        first, end = self.curves.offsets[group : group + 2]
        tables = {
            size: {n: np.zeros((size, 2, BUCKETS)) for n in names} for size, names in self.summands.items()
        }
        curve = np.zeros((3 * _STEPS + 1, 2, BUCKETS))
        for start in range(first, end, CHUNK_ROWS):
            at = slice(start, min(start + CHUNK_ROWS, end))
            rows = self.curves.rows.data[at]
            ranks = np.arange(at.start - first, at.stop - first) + (group << 40)
            cell = bucket_of(rows.extras[self.hashes] if self.hashes else scramble(ranks))
            cell += rows.positive * np.int32(BUCKETS)
            for size, own in tables.items():
                _fill(own, self.bins[size].place(rows.score) if size > 1 else 0, cell, rows)
            if self.steps is not None:
                _fill({"weight": curve}, self.steps[at], cell, rows)
        used = int(np.count_nonzero(tables[max(tables)]["weight"].sum(axis=(0, 1))))
        drawn = {
            size: {name: np.moveaxis(balanced_draws(table), -1, 0) for name, table in own.items()}
            for size, own in tables.items()
        }
        columns = from_sums(self.of_sums, drawn)
        if self.steps is not None and used:
            return columns | self._of_drawn_curves(curve), used
        return columns | {each.column: np.zeros(BUCKETS + 1) for each in self.of_curve}, used

    def _of_drawn_curves(self, table: Array) -> dict[str, Array]:
        """Each draw is taken as a group of its own, so that the exact metrics' code serves."""
        is_filled, draws = table.sum(axis=2) > 0, BUCKETS + 1
        (steps, sides), is_point = np.nonzero(is_filled), is_filled.any(axis=1)
        drawn = np.zeros((2, draws, points := np.count_nonzero(is_point)))
        drawn[sides, :, np.cumsum(is_point)[steps] - 1] = balanced_draws(table[steps, sides])
        curve = PointSums(drawn.reshape(2, -1), np.arange(draws) * points)
        return merge_blocks(
            [block_statistics(self.of_curve, curve, np.repeat(np.arange(draws), points))], draws
        )


def _fill(tables: Mapping[str, Array], place: Array | int, cell: Array, rows: Batch) -> None:
    """Add the rows to each summand's table of places × classes × buckets."""
    cells = np.multiply(place, 2 * BUCKETS, dtype=np.intp) + cell
    for name, table in tables.items():
        values = rows.summand(name)
        np.add.at(table.reshape(-1), cells, 1.0 if values is None else values)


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
