"""Counts at a job's threshold by each of several columns, and by each combination of them, in one pass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import polars as pl

from cutline.engine.batches import BUCKETS, IS_TOP, Batch
from cutline.engine.counting.bins import binned, bins_for
from cutline.engine.counting.case_cells import CaseCells
from cutline.engine.counting.counter import bucket_of
from cutline.engine.groups import Groups
from cutline.engine.reading.band_edges import with_edges
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.scan import Scan
from cutline.errors import DataError, listing
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key
from cutline.metrics.record import Array
from cutline.policies.policy import Policy

MAX_SUMS = 50_000_000
MOST_INTEGERS, MOST_FRACTIONS = 100, 20  # A numeric column with more values is cut into bands.
BANDS = 10
_CLASS_BUCKETS = 64  # Fewer than usual, since every class of every slice has its own.


@dataclass(frozen=True)
class Crossings:
    """For each combination of columns, each sum as groups × buckets × cells × the values of each column."""

    groups: Groups  # In the order of the arrays, which is not sorted.
    keys: list[Key]  # The columns as they were read: some may have become bands.
    values: list[pl.Series]
    sums: Mapping[tuple[int, ...], Mapping[str, Array]]


def count_crossings(
    predictions: BoundPredictions,
    policy: Policy,
    over: Sequence[Key],
    depth: int,
    cells: CaseCells | None = None,
) -> Crossings:
    """The sums are `rows` and, if weighted, `weight` and `weight_squared`. Cells are in `CELLS` order.

    For a model of many classes as a whole, they are those of each of the `cells`' matrices in turn.
    """
    keys = list(over)
    while True:
        keys = [with_edges(key, predictions) for key in keys]
        counter = _Counter(predictions, policy, keys, depth, cells)
        try:
            return counter.run()
        except DataError:
            # A number shows that it has many values within its first rows, so little of the pass is lost.
            if not (crowded := counter.crowded()):
                raise
        for key in crowded:
            predictions.observer.note(
                f'"{key.name}" has many values, and is cut into up to {BANDS} bands. Set others with '
                f'--bands, or search each value with --over "CAST({key.name} AS TEXT)".'
            )
        keys = [_in_bands(key) if key in crowded else key for key in keys]


def _in_bands(key: Key) -> Key:
    assert key.role is not None
    return Key(key.name, pl.String(), replace(key.role, kind="number"), BANDS)


def _most_values(predictions: BoundPredictions, key: Key) -> float:
    if key.role is None or key.role.then is not None:
        return math.inf
    # The natural type, because a CSV file's keys are all read as text.
    source = key.role.source
    dtypes = [
        part.schema[part.actual(source, key.role)] if isinstance(source, str) else key.dtype
        for part in predictions.table.one_per_schema
    ]
    if not all(dtype.is_numeric() for dtype in dtypes):
        return math.inf
    return MOST_INTEGERS if all(dtype.is_integer() for dtype in dtypes) else MOST_FRACTIONS


class _Counter:
    def __init__(
        self,
        predictions: BoundPredictions,
        policy: Policy,
        keys: list[Key],
        depth: int,
        cells: CaseCells | None,
    ) -> None:
        self.cut, self.keys = bins_for(policy, predictions.rule), keys
        self.cells, self.rule, is_resampled = cells, predictions.rule, bool(cells and cells.policies)
        self.hashes = ["unit"] if predictions.unit else ["row"] * is_resampled
        self.buckets = _CLASS_BUCKETS if is_resampled else BUCKETS if self.hashes else 1
        wanted = [CASES] if cells else [IS_TOP] * policy.is_top_class
        self.scan = Scan(predictions, [*self.hashes, *wanted], others=keys, policy=policy)
        self.rows = self.scan.by_keys()
        self.names = ("rows", "weight", "weight_squared") if predictions.weighted else ("rows",)
        self.dtypes = [int if name == "rows" and not policy.top else float for name in self.names]
        self.limits = [_most_values(predictions, key) for key in keys]
        self.combinations = [c for n in range(1, depth + 1) for c in combinations(range(len(keys)), n)]

    def sizes(self) -> list[int]:
        return [len(index) for index in self.scan.others.values()]

    def crowded(self) -> list[Key]:
        """The numeric columns that have shown too many values."""
        return [k for k, size, most in zip(self.keys, self.sizes(), self.limits, strict=True) if size > most]

    def shapes(self) -> list[tuple[int, ...]]:
        """Of each combination's sums, for the values seen so far."""
        lead, sizes = (self.rows.size() * len(self.cells or [1]), self.buckets, 4), self.sizes()
        shapes = [(*lead, *(sizes[k] for k in columns)) for columns in self.combinations]
        if self.crowded() or sum(map(math.prod, shapes)) * len(self.names) > MAX_SUMS:
            widest = sorted(zip(sizes, (key.name for key in self.keys), strict=True), reverse=True)[:2]
            counts = listing(f'"{name}" has at least {size:,} values' for size, name in widest)
            most = MAX_SUMS // (4 * self.buckets * len(self.names) * len(self.cells or [1]))
            raise DataError(
                f"The search would count more than the limit of {most:,} slices, over all models: {counts}. "
                "Search fewer or coarser columns with --over, or lower --depth."
            )
        return shapes

    def run(self) -> Crossings:
        totals: list[list[Array]] = [[] for _ in self.combinations]
        for batch, cell, shapes, dense in self.rows.map(self.reduce):
            summands = [batch.summand(name) for name in self.names] if None in dense else []
            for columns, shape, parts, held in zip(self.combinations, shapes, dense, totals, strict=True):
                held[:] = held or [np.zeros(shape, dtype) for dtype in self.dtypes]
                held[:] = [_grown(total, shape) for total in held]
                if parts is None:
                    place = _place(batch, cell, columns, held[0].shape)
                    for total, values in zip(held, summands, strict=True):
                        np.add.at(total.reshape(-1), place, 1 if values is None else values)
                    continue
                for total, part in zip(held, parts, strict=True):
                    total[tuple(map(slice, shape))] += part.reshape(shape)
        completed = self.cells.completed if self.cells else lambda sums: sums
        sums = {
            columns: {
                name: completed(_grown(total, shape)) for name, total in zip(self.names, held, strict=True)
            }
            for columns, shape, held in zip(self.combinations, self.shapes(), totals, strict=True)
        }
        found = [index.keys().to_series() for index in self.scan.others.values()]
        return Crossings(self.rows.groups(), self.keys, found, sums)

    def reduce(self, batch: Batch) -> tuple[Batch, Array, list[tuple[int, ...]], list[list[Array] | None]]:
        shapes = self.shapes()
        if self.cells:
            batch = self.cells.rows(batch, self.scan, self.rule, [*self.hashes, *self.scan.others])
        batch, flagged = binned(self.cut, batch, self.rows)
        cell = batch.group * self.buckets
        for name in self.hashes:
            cell += bucket_of(batch.extras[name]) % self.buckets
        cell = 4 * cell + 3 - 2 * flagged - batch.positive
        summands = [batch.summand(name) for name in self.names]
        dense: list[list[Array] | None] = []
        for columns, shape in zip(self.combinations, shapes, strict=True):
            size = math.prod(shape)
            # Sums that would be mostly zeros are left to `run`, which adds the rows one by one.
            place = _place(batch, cell, columns, shape) if size <= len(batch) else None
            dense.append(None if place is None else [np.bincount(place, values, size) for values in summands])
        return batch, cell, shapes, dense


def _place(batch: Batch, cell: Array, columns: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Each row's position in a flat array of this shape. `MAX_SUMS` keeps it within Int32."""
    for column, size in zip(columns, shape[3:], strict=True):
        cell = cell * size
        cell += batch.extras[f"other{column}"]
    return cell


def _grown(total: Array, shape: tuple[int, ...]) -> Array:
    more = [(0, max(0, new - old)) for old, new in zip(total.shape, shape, strict=True)]
    return np.pad(total, more) if any(after for _, after in more) else total
