"""Counts in bins of equal weight within each group."""

from dataclasses import replace

import numpy as np

from cutline.engine.batches import BIN, Batch
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.blocks import CurveBlock, Curves, run_starts
from cutline.engine.curves.rows import Rows
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.stored_counts import bin_ends
from cutline.engine.sums import CountSpec, Sums
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, as_printed
from cutline.sources.parts import CHUNK_ROWS


def count_by_quantile(curves: Curves, spec: CountSpec, rule: Rule) -> tuple[Sums, Array, Array]:
    """The counts, and the lowest and highest score of each bin that has rows."""

    bins = spec.bins

    def place(block: CurveBlock) -> Array:
        """Tied scores stay together, in the bin where they start."""
        points = block.sums("weight")
        share = points.below.sum(axis=0) / points.totals.sum(axis=0)
        return block.by_row(np.minimum(share * bins + 1e-9, bins - 1).astype(np.int16))

    def ends(batch: Batch) -> tuple[Array, Array, Array]:
        cell = batch.group.astype(np.int64) * bins + batch.extras[BIN]
        firsts = run_starts(cell)
        return cell[firsts], batch.score[firsts], batch.score[np.append(firsts[1:], len(cell)) - 1]

    rows = curves.rows
    binned = Rows(
        replace(rows.data.with_extras(**{BIN: curves.by_row(place, np.int16)}), grid=None), rows.groups()
    )
    pieces = in_threads(lambda at: ends(binned[at]), slices(len(rows), CHUNK_ROWS))
    cell, lows, highs = map(np.concatenate, zip(*pieces, strict=True))
    firsts = run_starts(cell)
    low, high = as_printed(lows[firsts]), as_printed(np.maximum.reduceat(highs, firsts))
    if rows.grid is not None:
        low, high = bin_ends(rows.grid, low, rule)[0], bin_ends(rows.grid, high, rule)[1]
    return count_batches(binned, [spec])[0], low, high
