"""Counts: sums by group, bin and class. They add up across files, days, segments and machines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cutline.engine.batches import BUCKETS, Batch, Batches
from cutline.engine.counting.bins import Fixed, binned, bins_for, thresholds_of
from cutline.engine.groups import Groups
from cutline.engine.reading.scan import HashColumn
from cutline.engine.reading.stored_counts import check_on_grid
from cutline.errors import DataError
from cutline.metrics.record import Array
from cutline.policies.grids import Rule
from cutline.policies.policy import Policy

MAX_RESULT_ROWS = 25_000_000
_MAX_BUCKET_BINS = 100_000
_FEWER = "Ask for fewer --thresholds. "


@dataclass(frozen=True)
class CountSpec:
    """What to count: the thresholds, the names of `Batch.summand`, and the hash that picks a row's bucket."""

    thresholds: Fixed = ()
    sums: tuple[str, ...] = ("weight",)
    buckets: HashColumn | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one group's sums: buckets × bins × classes, the negative class first."""
        size = len(self.thresholds.cuts if isinstance(self.thresholds, Policy) else self.thresholds)
        return (BUCKETS if self.buckets else 1, size + 1, 2)


@dataclass(frozen=True)
class Counts:
    """Each sum as an array of groups × `CountSpec.shape`. The groups are sorted."""

    groups: Groups
    sums: Mapping[str, Array]

    def plus(self, other: "Counts") -> "Counts":
        """The counts of both."""
        sums = {name: np.concatenate([values, other.sums[name]]) for name, values in self.sums.items()}
        total = Counts(self.groups.followed_by(other.groups), sums).rolled(self.groups.names)
        bins = next(iter(total.sums.values())).shape[2]
        if len(total.groups) * (bins - 1) > MAX_RESULT_ROWS:
            raise DataError(
                f"The result would have more than the limit of {MAX_RESULT_ROWS:,} rows. {_FEWER}"
            )
        return total

    def of_groups(self, groups: slice) -> "Counts":
        sums = {name: values[groups] for name, values in self.sums.items()}
        return Counts(replace(self.groups, frame=self.groups.frame[groups]), sums)

    def rolled(self, names: Sequence[str]) -> "Counts":
        """The counts by only these keys."""
        groups, parents = self.groups.merged(names)
        order = np.argsort(parents, kind="stable")
        sums = {name: values[order] for name, values in self.sums.items()}
        if len(groups) < len(self.groups):
            starts = np.searchsorted(parents[order], np.arange(len(groups)))
            sums = {name: np.add.reduceat(values, starts) for name, values in sums.items()}
        return Counts(groups, sums)


def bucket_of(hashes: Array) -> Array:
    return (hashes % np.uint64(BUCKETS)).astype(np.int32)


def count_batches(batches: Batches, specs: Sequence[CountSpec], rule: Rule = "gt") -> list[Counts]:
    """Make all these counts in one pass."""
    return count_with(batches, [Counter(batches, spec, rule) for spec in specs])


def count_with(batches: Batches, counters: Sequence[Any]) -> list[Counts]:
    """One pass for all these, which have the methods of `Counter`."""
    for results in batches.map(lambda batch: [counter.reduce(batch) for counter in counters]):
        for counter, result in zip(counters, results, strict=True):
            counter.add(result)
    groups = batches.groups()
    return [counter.counts(groups) for counter in counters]


class Counter:
    """Sums in flat arrays, which grow as groups appear."""

    def __init__(self, batches: Batches, spec: CountSpec, rule: Rule) -> None:
        self.batches, self.spec, self.bins = batches, spec, bins_for(spec.thresholds, rule)
        self.width, self.totals = math.prod(spec.shape), list[Array]()

    def reduce(self, batch: Batch) -> tuple[Array | None, list[Array | None]]:
        """In any thread: the batch's sums, or else each row's cell and summands."""
        spec, (buckets, bins, _) = self.spec, self.spec.shape
        _check_size(self.batches, spec)  # The limits also keep a cell's number within Int32.
        batch, cell = binned(self.bins, batch, self.batches)
        slot = batch.group
        if spec.buckets:
            slot = slot * buckets + bucket_of(batch.extras[spec.buckets])
        cell += slot * bins
        cell += cell
        cell += batch.positive
        summands = [batch.summand(name) for name in spec.sums]
        # Rows are added one by one where dense sums would be mostly zeros, or would turn integers to floats.
        if self.batches.size() * self.width > 2 * len(batch) or any(map(is_whole, summands)):
            return cell, summands
        return None, [np.bincount(cell, values) for values in summands]

    def add(self, result: tuple[Array | None, list[Array | None]]) -> None:
        cell, parts = result
        self.totals = self.totals or [np.zeros(0, np.int64 if part is None else part.dtype) for part in parts]
        for number, part in enumerate(parts):
            total = self.totals[number] = grown(self.totals[number], self.batches.size() * self.width)
            if cell is not None:
                np.add.at(total, cell, 1 if part is None else part)
            elif part is not None:
                total[: len(part)] += part

    def counts(self, groups: Groups) -> Counts:
        spec, size = self.spec, len(groups) * self.width
        if self.batches.grid is not None:
            check_on_grid(self.batches.grid, np.unique(thresholds_of(spec.thresholds, groups.keys)))
        totals = self.totals or [np.zeros(0, np.int64) for _ in spec.sums]
        sums = [grown(total, size)[:size].reshape(len(groups), *spec.shape) for total in totals]
        return Counts(groups, dict(zip(spec.sums, sums, strict=True))).rolled(groups.names)


def is_whole(values: Array | None) -> bool:
    """Whether these are integers, which `np.bincount` would sum as floats."""
    return values is not None and values.dtype.kind == "i"


def grown(total: Array, size: int) -> Array:
    """The totals, with zeros after them if they are fewer than `size`."""
    if len(total) >= size:
        return total
    larger = np.zeros(size + size // 2, total.dtype)
    larger[: len(total)] = total
    return larger


def _check_size(batches: Batches, spec: CountSpec) -> None:
    size = spec.shape[1] - 1
    each = f"{size:,} for each group"
    if batches.size() * size > MAX_RESULT_ROWS:
        raise batches.too_many(f"more than the limit of {MAX_RESULT_ROWS:,} rows, at {each}", _FEWER)
    if spec.buckets and batches.size() * (size + 1) > _MAX_BUCKET_BINS:
        raise batches.too_many(f"more than {_MAX_BUCKET_BINS:,} bins to resample, at {each}", _FEWER)
