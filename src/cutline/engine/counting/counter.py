"""The counting kernel: batches of rows become `Sums`, in one pass for any number of specs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, POSITIVE, PREDICTED
from cutline.engine.batches import BUCKETS, BY_STRATUM, COSTS, IS_UNLABELLED, STRATUM, Batch, Batches
from cutline.engine.by_class import ByClass, class_groups, priced
from cutline.engine.counting.bins import binned, bins_for, thresholds_of
from cutline.engine.groups import Groups
from cutline.engine.numbering import Numbering
from cutline.engine.sums import (
    BUCKET,
    MAX_RESULT_ROWS,
    UNLABELLED_ROWS,
    CountSpec,
    Sums,
    check_fine_size,
    fewer_thresholds,
)
from cutline.inputs.keys import Key
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, turned
from cutline.policies.policy import Policy
from cutline.stored.grid import check_on_grid

_MAX_BUCKET_BINS = 100_000
_LISTED_CELLS = 3 << 24
_SIZES = {"rows", "weight", "weight_squared"}
_DUST = 1e-11  # Of a group's weight. Sums in another order differ by less.


@dataclass(frozen=True, kw_only=True)
class ClassSpec(CountSpec):
    """Counts of each class against the rest, made from batches of cases. The class is one more key."""

    key: Key
    multilabel: bool
    grid: tuple[float, ...] | None = None  # Of stored counts.
    # For the full matrix, the number of classes: each case counts once, in the bin of its predicted class.
    pairs: int = 0

    @property
    def bins(self) -> int:
        return self.pairs or super().bins

    @property
    def at_top_class(self) -> bool:
        return bool(self.pairs) or (isinstance(self.thresholds, Policy) and self.thresholds.is_top_class)

    @property
    def needs_scores(self) -> bool:
        """If not, each case's true and top class are enough."""
        is_size = self.thresholds == () and set(self.summands) <= _SIZES
        return self.multilabel or not (self.at_top_class or is_size)


def count_batches(batches: Batches, specs: Sequence[CountSpec], rule: Rule = "gt") -> list[Sums]:
    """Make all these sums in one pass. Batches are reduced in threads, and added in the order of the rows."""
    counters: list[_Counter] = []
    for spec in specs:
        if isinstance(spec, ClassSpec):
            counters.append(_ClassCounter(batches, spec, rule))
        else:
            counters.append(_Counter(batches, spec, rule))
    for reduced in batches.map(lambda batch: [counter.reduce(batch) for counter in counters]):
        for counter, addends in zip(counters, reduced, strict=True):
            counter.add(addends)
    groups = batches.groups()
    return [counter.sums(groups) for counter in counters]


class _Addend(NamedTuple):
    """What a batch adds to one summand's totals."""

    summand: str
    cells: Array | None  # Each row's, or None if `values` has a sum for each cell.
    values: Array | None  # None stands for 1 in every row.


class _Counter:
    """Totals in flat arrays, which grow as groups appear."""

    def __init__(self, batches: Batches, spec: CountSpec, rule: Rule) -> None:
        self.batches = batches
        self.spec = spec
        self.rule = rule
        self.bins = bins_for(spec.thresholds, rule)
        self.width = math.prod(spec.shape.values())
        self.occurring = _OccurringCells(self.width) if spec.is_fine else None
        self.totals: dict[str, Array] = {}

    def cell_count(self) -> int:
        """How many cells are known so far."""
        if self.occurring is not None:
            return len(self.occurring.numbering)
        return self.batches.size() * self.width

    def reduce(self, batch: Batch) -> list[_Addend]:
        """In any thread."""
        self._check_size()
        batch, cells = self._cells(batch)
        is_sparse = self.cell_count() > 2 * len(batch)
        addends = []
        counts = None  # Without weights, several summands are just the number of rows.
        for summand in self.spec.summands:
            values = batch.summand(summand)
            if summand == BY_STRATUM:
                addends.append(_Addend(summand, self._by_stratum(batch, cells), values))
                continue
            is_whole = values is not None and values.dtype.kind == "i"
            # bincount is the faster, unless its sums would be mostly zeros. It turns integers into floats.
            if is_sparse or is_whole:
                addends.append(_Addend(summand, cells, values))
            elif values is None:
                if counts is None:
                    counts = np.bincount(cells)
                addends.append(_Addend(summand, None, counts))
            else:
                addends.append(_Addend(summand, None, np.bincount(cells, values)))
        return addends

    def _by_stratum(self, batch: Batch, cells: Array) -> Array:
        """The same cells, each in the bucket of its row's stratum."""
        assert self.spec.buckets is not None
        moves = bucket_of(batch.extras[STRATUM]) - bucket_of(batch.extras[self.spec.buckets])
        return np.asarray(cells + moves * (2 * self.spec.bins))

    def _cells(self, batch: Batch) -> tuple[Batch, Array]:
        """The rows, and the number of each one's cell.

        The arithmetic is in place, since this is the hot loop.
        """
        batch, cells = binned(self.bins, batch, self.batches)
        if self.occurring is not None:
            cells *= self.spec.shape[POSITIVE]
            cells += batch.positive
            if IS_UNLABELLED in batch.extras and batch.extras[IS_UNLABELLED].any():
                cells += batch.extras[IS_UNLABELLED] * np.int8(UNLABELLED_ROWS)
            return batch, self.occurring.numbers(batch.group, cells)
        return batch, cell_numbers(batch, cells, self.spec)

    def add(self, addends: Sequence[_Addend]) -> None:
        for summand, cells, values in addends:
            if summand not in self.totals:
                self.totals[summand] = np.zeros(0, np.int64 if values is None else values.dtype)
            total = grown(self.totals[summand], self.cell_count())
            self.totals[summand] = total
            if cells is None:
                assert values is not None
                total[: len(values)] += values
            elif values is None:
                np.add.at(total, cells, 1)
            elif values.any():
                np.add.at(total, cells, values)

    def sums(self, groups: Groups) -> Sums:
        """Once every batch has been added. `groups` are in the order of their numbers."""
        if self.batches.grid is not None:
            thresholds = self.spec.thresholds
            if isinstance(thresholds, Policy):
                used = thresholds_of(thresholds, groups.keys)
            else:
                used = turned(np.array(thresholds), self.rule)
            check_on_grid(self.batches.grid, np.unique(used), self.rule)
        size = len(groups) * self.width if self.occurring is None else self.cell_count()
        totals = {}
        for summand in self.spec.summands:
            totals[summand] = grown(self.totals.get(summand, np.zeros(0, np.int64)), size)[:size]
        sorted_groups, places = groups.merged(groups.names)
        if self.occurring is None:
            cells, positions = self._filled_cells(self._finished(totals), places)
        else:
            cells, positions = self.occurring.in_order(places)
        filled = pl.DataFrame([pl.Series(summand, total[positions]) for summand, total in totals.items()])
        return Sums.of_cells(sorted_groups, cells, filled, self.spec)

    def _finished(self, totals: dict[str, Array]) -> dict[str, Array]:
        """The totals, with whatever follows from them without having been counted."""
        return totals

    def _filled_cells(self, totals: dict[str, Array], places: Array) -> tuple[Array, Array]:
        """The cells that have rows, with each group in its sorted place; and where their totals are."""
        is_filled = np.logical_or.reduce([values != 0 for values in totals.values()])
        order = np.argsort(places)
        cells = np.flatnonzero(is_filled.reshape(-1, self.width)[order])
        group = cells // self.width
        return cells, cells + (order.take(group) - group) * self.width

    def _check_size(self) -> None:
        """The limits also keep a cell's number within Int32."""
        if self.occurring is not None:
            check_fine_size(self.cell_count())
            return
        groups = self.batches.size()
        thresholds = self.spec.bins - 1
        if groups * thresholds > MAX_RESULT_ROWS:
            what = f"more than the limit of {MAX_RESULT_ROWS:,} rows, at {thresholds:,} for each group"
            raise self.batches.too_many(what, fewer_thresholds())
        if self.spec.buckets and groups * self.spec.bins > _MAX_BUCKET_BINS:
            what = f"more than {_MAX_BUCKET_BINS:,} bins with intervals, at {thresholds:,} for each group"
            raise self.batches.too_many(what, fewer_thresholds())


class _ClassCounter(_Counter):
    """Takes batches of cases.

    At the top class, a case is a positive of one class and a false alarm of at most one other. So only those
    two rows are counted, and the true negatives are what is left. That takes no longer for more classes.
    """

    spec: ClassSpec
    batches: ByClass

    def __init__(self, cases: Batches, spec: ClassSpec, rule: Rule) -> None:
        super().__init__(ByClass(cases, spec.key, spec.grid if spec.needs_scores else None), spec, rule)

    def reduce(self, batch: Batch) -> list[_Addend]:
        addends = []
        for rows in self._rows_by_class(batch):
            addends += super().reduce(rows)
        return addends

    def _rows_by_class(self, cases: Batch) -> list[Batch]:
        classes = self.batches.classes
        self.batches.check_size()
        if self.batches.size() * self.spec.pairs > MAX_RESULT_ROWS:
            raise self.batches.too_many(
                f"more than the limit of {MAX_RESULT_ROWS:,} rows, at {classes:,} × {classes:,} for "
                "each group",
                "matrix gives a row for each class. ",
            )
        if self.spec.needs_scores:
            return [self.batches.rows(cases)]
        if self.spec.pairs:
            return [_class_rows(cases, classes, ACTUAL, cases.extras[PREDICTED])]
        if self.spec.at_top_class:
            return rows_at_top_class(cases, classes)
        return [_class_rows(cases, classes, ACTUAL, 0)]

    def sums(self, groups: Groups) -> Sums:
        return super().sums(class_groups(groups, self.spec.key))

    def _finished(self, totals: dict[str, Array]) -> dict[str, Array]:
        if self.spec.needs_scores or self.spec.pairs:
            return totals
        for summand in totals.keys() - set(COSTS):
            buckets = BUCKETS if self.spec.buckets else 1
            fill_true_negatives(totals[summand].reshape(-1, self.batches.classes, buckets, self.spec.bins, 2))
        return totals


def rows_at_top_class(cases: Batch, classes: int) -> list[Batch]:
    """The rows of the true classes, flagged where they are the top ones; then those of wrong top classes."""
    is_right = cases.extras[ACTUAL] == cases.extras[PREDICTED]
    wrong = cases[np.flatnonzero(~is_right)]
    return [_class_rows(cases, classes, ACTUAL, is_right), _class_rows(wrong, classes, PREDICTED, 1)]


def _class_rows(cases: Batch, classes: int, side: str, bins: Array | int) -> Batch:
    """A row for each case, in the group of its `ACTUAL` or its `PREDICTED` class, and in these bins."""
    positive = np.full(len(cases), side == ACTUAL)
    extras = priced(cases.extras, positive) | {BIN: np.broadcast_to(bins, len(cases))}
    group = cases.group * np.int32(classes) + cases.extras[side]
    return Batch(group, positive, cases.score, cases.weight, extras)


def fill_true_negatives(cells: Array) -> None:
    """Complete the sums of `rows_at_top_class`: a class's true negatives are the rest of the cases.

    The cells are groups × classes × buckets × bins × the negatives and the positives.
    """
    all_cases = cells[..., 1].sum(axis=(1, 3))[:, np.newaxis]
    rest = all_cases - cells.sum(axis=(3, 4))
    if rest.dtype.kind != "i":  # Weights leave rounding error where 0 belongs.
        rest = np.where(np.abs(rest) > _DUST * np.abs(all_cases), rest, 0)
    cells[..., 0, 0] = rest


class _OccurringCells:
    """Numbers the cells of a fine grid as they occur.

    Those of the first groups are listed, to spare hashing.
    """

    def __init__(self, width: int) -> None:
        self.numbering = Numbering([pl.Series(dtype=pl.Int64)])
        self._width = width
        # Each number plus 1. The last entry stands for all cells beyond. Only written pages take memory.
        self._listed = np.zeros(_LISTED_CELLS + 1, np.int32)

    def numbers(self, group: Array, within: Array) -> Array:
        """The number of each row's cell, given its group and its cell within that."""
        cells = np.multiply(group, self._width, dtype=np.int64)
        cells += within
        numbers = np.subtract(self._listed.take(cells, mode="clip"), 1, dtype=np.int64)
        unlisted = np.flatnonzero(numbers < 0)
        if len(unlisted):
            numbers[unlisted] = self.numbering.of([pl.Series(cells[unlisted])])
            listable = unlisted[cells[unlisted] < _LISTED_CELLS]
            self._listed[cells[listable]] = numbers[listable] + 1
        return numbers

    def in_order(self, places: Array) -> tuple[Array, Array]:
        """The cells in order, once each group is in its sorted place; and their numbers."""
        check_fine_size(len(self.numbering))
        cells = self.numbering.columns[0].to_numpy()
        group = cells // self._width
        cells = cells + (places.take(group) - group) * self._width
        in_order = pl.DataFrame({"cell": cells}).with_row_index("number").sort("cell")
        return in_order["cell"].to_numpy(), in_order["number"].to_numpy()


def cell_numbers(batch: Batch, bins: Array, spec: CountSpec) -> Array:
    """Each row's cell, by group, bucket, bin and class. The bins are overwritten: this is the hot loop."""
    slot = batch.group
    if spec.buckets:
        buckets = spec.shape[BUCKET]
        slot = slot * buckets + bucket_of(batch.extras[spec.buckets], buckets)
    cells = bins
    cells += slot * spec.bins
    cells += cells
    cells += batch.positive
    return cells


def bucket_of(hashes: Array, buckets: int = BUCKETS) -> Array:
    """The number of buckets is a power of two, so a mask serves. It is many times faster than a division."""
    return hashes.astype(np.int32) & np.int32(buckets - 1)


def grown(total: Array, size: int) -> Array:
    """The totals, with zeros after them if they are fewer than `size`."""
    if len(total) >= size:
        return total
    larger = np.zeros(size + size // 2, total.dtype)
    larger[: len(total)] = total
    return larger
