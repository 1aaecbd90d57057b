"""Counts in bins of equal weight within each group."""

from dataclasses import replace

import numpy as np

from cutline.engine.batches import BIN
from cutline.engine.counting.counts import Counts, CountSpec, count_batches
from cutline.engine.curves.blocks import CurveBlock, Curves
from cutline.engine.curves.rows import Rows
from cutline.engine.reading.stored_counts import bin_ends
from cutline.metrics.record import Array
from cutline.thresholds.grids import Rule, as_printed


def count_by_quantile(curves: Curves, spec: CountSpec, rule: Rule) -> tuple[Counts, Array, Array]:
    """The counts, and the lowest and highest score of each bin that has rows."""

    bins = spec.shape[1]

    def place(block: CurveBlock) -> Array:
        """Tied scores stay together, in the bin where they start."""
        points = block.sums("weight")
        share = points.below.sum(axis=0) / points.totals.sum(axis=0)
        return block.by_row(np.minimum(share * bins + 1e-9, bins - 1).astype(np.int16))

    rows, data = curves.rows, curves.rows.data
    placed = np.concatenate(list(curves.map(place)))
    firsts = np.flatnonzero(np.append(True, (placed[1:] != placed[:-1]) | (np.diff(data.group) != 0)))
    low, high = (as_printed(data.score[at]) for at in (firsts, np.append(firsts[1:], len(data)) - 1))
    if rows.grid is not None:
        low, high = bin_ends(rows.grid, low, rule)[0], bin_ends(rows.grid, high, rule)[1]
    binned = Rows(replace(data.with_extras(**{BIN: placed}), grid=None), rows.groups())
    return count_batches(binned, [spec])[0], low, high
