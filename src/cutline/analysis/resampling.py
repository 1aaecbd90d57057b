"""Draws of a group's sums and curve, from a table of buckets × steps that is filled once.

Rows are hashed into buckets: by unit where they cluster, by case where models are paired, and otherwise by
rank. Each draw weights the buckets anew (the Bayesian bootstrap), which is one product of matrices. Groups
share those weights, so that two models' draws are paired wherever their rows share buckets.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from cutline.analysis.draws import DRAWS, bucket_weights
from cutline.analysis.shapes import Shapes
from cutline.counting.batches import Batch
from cutline.counting.bins import GridBins
from cutline.counting.codes import scramble
from cutline.counting.counts import BUCKETS, bucket_of
from cutline.counting.curves import Curves, Split, Stretch
from cutline.counting.grids import Array
from cutline.inputs.parts import CHUNK_ROWS

_STEPS = 64  # Along each axis of the ROC curve. Shorter curves are kept point for point.


def sum_columns(sums: dict[str, Array]) -> dict[str, Array]:
    """The columns that measures read, from sums of shape … × bins × classes."""
    weight = sums["weight"]
    columns = {"_negatives": weight[..., 0].sum(axis=-1), "_positives": weight[..., 1].sum(axis=-1)}
    for name in sums.keys() & {"rows", "squared_error", "log_error"}:
        columns[f"_{name}"] = sums[name].sum(axis=(-1, -2))
    if "score" in sums:
        columns["_bin_gaps"] = np.abs(sums["score"].sum(axis=-1) - weight[..., 1]).sum(axis=-1)
    return columns


@dataclass(frozen=True)
class Resampler:
    """Draws for one group at a time. Column 0 of every array is the sample itself."""

    curves: Curves
    sums: Collection[str]
    bins: GridBins
    shapes: Shapes
    hashes: str | None  # The extra that picks a row's bucket.
    steps: Array | None

    @classmethod
    def of(
        cls, curves: Curves, sums: Collection[str], bins: GridBins, shapes: Shapes, hashes: str | None
    ) -> "Resampler":
        steps = np.concatenate(list(curves.map(_steps, corners=True))) if shapes.names else None
        return cls(curves, sums, bins, shapes, hashes, steps)

    def draws(self, group: int) -> tuple[dict[str, Array], int]:
        """The columns that measures read, and from how many buckets they were drawn."""
        first, end = self.curves.offsets[group : group + 2]
        tables = {name: np.zeros((BUCKETS, self.bins.size + 1, 2)) for name in self.sums}
        curve = np.zeros((BUCKETS, 3 * _STEPS + 1, 2))
        for start in range(first, end, CHUNK_ROWS):
            at = slice(start, min(start + CHUNK_ROWS, end))
            rows = self.curves.rows.data[at]
            ranks = np.arange(at.start - first, at.stop - first) + (group << 40)
            bucket = bucket_of(rows.extras[self.hashes] if self.hashes else scramble(ranks))
            place = self.bins.of(rows, self.curves.rows)
            for name, table in tables.items():
                _fill(table, bucket, place, rows, name)
            if self.steps is not None:
                _fill(curve, bucket, self.steps[at], rows, "weight")
        used = np.flatnonzero(tables["weight"].sum(axis=(1, 2)))
        weights = np.vstack([np.ones(len(used)), bucket_weights()[used].T])
        columns = sum_columns({name: np.tensordot(weights, t[used], axes=1) for name, t in tables.items()})
        if self.steps is not None and len(used):
            occupied = curve[used][:, curve.sum(axis=(0, 2)) > 0]
            at_points = np.array([weights @ occupied[:, :, side] for side in (0, 1)])
            columns |= self._shapes(at_points)
        return dict.fromkeys(self.shapes.names, np.zeros(DRAWS + 1)) | columns, len(used)

    def _shapes(self, drawn: Array) -> dict[str, Array]:
        """Each draw is taken as a group of its own, so that the exact measures' code serves."""
        _, draws, points = drawn.shape
        curve = Split(drawn.reshape(2, -1), np.arange(draws) * points)
        return self.shapes.combine([self.shapes.gather(curve, np.repeat(np.arange(draws), points))], draws)


def _fill(table: Array, bucket: Array, place: Array, rows: Batch, name: str) -> None:
    cell = (bucket * table.shape[1] + place) * 2 + rows.positive
    table += np.bincount(cell, rows.summand(name), table.size).reshape(table.shape)


def _steps(stretch: Stretch) -> Array:
    """Each row's step. A positive that crosses a line of the grid gets a step apart from those around it."""
    curve = stretch.split("weight")
    totals = np.maximum(curve.totals, np.finfo(np.float64).tiny)
    # The margin keeps a point that lies on a line on one side of it, however the weights are scaled.
    before, after = (
        np.floor(sums / totals * _STEPS + 1e-9) for sums in (curve.above, curve.above + curve.at)
    )
    step = 3 * _STEPS - (before[0] + before[1] + after[1])
    return stretch.by_row(step.astype(np.uint8))
