"""Counts: sums by group, bin and class. They add up across files, days, segments and machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cutline.counting.batches import Batch, Feed
from cutline.counting.bins import Bins
from cutline.counting.grids import Array
from cutline.counting.groups import Groups
from cutline.counting.job import Job
from cutline.counting.passes import reduce_rows
from cutline.counting.recounting import check_on_grid
from cutline.counting.scan import Extra
from cutline.errors import DataError

MAX_RESULT_ROWS = 25_000_000
BUCKETS = 256  # Units are hashed into this many, so that sums by cluster stay small and add up.
_MAX_BUCKET_BINS = 100_000
_FEWER = "Ask for fewer --thresholds. "


@dataclass(frozen=True)
class Tally:
    """What to count: the bins, the names of `Batch.summand`, and the hash that picks a row's bucket."""

    bins: Bins
    sums: tuple[str, ...] = ("weight",)
    buckets: Extra | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one group's sums: buckets × bins × classes, the negative class first."""
        return (BUCKETS if self.buckets else 1, self.bins.size + 1, 2)


@dataclass(frozen=True)
class Counts:
    """Each sum as an array of groups × `Tally.shape`. The groups are sorted."""

    groups: Groups
    sums: Mapping[str, Array]

    def plus(self, other: "Counts") -> "Counts":
        """The counts of both."""
        sums = {name: np.concatenate([values, other.sums[name]]) for name, values in self.sums.items()}
        total = Counts(self.groups.followed_by(other.groups), sums).rolled(self.groups.names)
        if len(total.groups) * (total.sums["weight"].shape[2] - 1) > MAX_RESULT_ROWS:
            raise DataError(
                f"The result would have more than the limit of {MAX_RESULT_ROWS:,} rows. {_FEWER}"
            )
        return total

    def rolled(self, names: Sequence[str]) -> "Counts":
        """The counts by only these keys."""
        groups, parents = self.groups.merged(names)
        order = np.argsort(parents, kind="stable")
        sums = {name: values[order] for name, values in self.sums.items()}
        if len(groups) < len(self.groups):
            starts = np.searchsorted(parents[order], np.arange(len(groups)))
            sums = {name: np.add.reduceat(values, starts) for name, values in sums.items()}
        return Counts(groups, sums)


def count(job: Job, tally: Tally) -> Counts:
    """Count a job's rows in one pass."""
    return reduce_rows(job, [tally.buckets] if tally.buckets else [], partial(count_feed, tally=tally))


def bucket_of(hashes: Array) -> Array:
    return (hashes % np.uint64(BUCKETS)).astype(np.int32)


def count_feed(feed: Feed, tally: Tally) -> Counts:
    """Count the batches of a feed."""
    buckets, bins, classes = tally.shape
    width = buckets * bins * classes

    def reduce(batch: Batch) -> tuple[Array | None, list[Array | None]]:
        _check_size(feed, tally)  # The limits also keep a cell's number within Int32.
        cell = tally.bins.of(batch, feed)
        slot = batch.group
        if tally.buckets:
            slot = slot * buckets + bucket_of(batch.extras[tally.buckets])
        cell += slot * bins
        cell += cell
        cell += batch.positive
        summands = [batch.summand(name) for name in tally.sums]
        # Rows are added one by one where dense sums would be mostly zeros, or would turn integers to floats.
        if feed.size() * width > 2 * len(batch) or any(map(_is_whole, summands)):
            return cell, summands
        return None, [np.bincount(cell, values) for values in summands]

    totals: list[Array] = []
    for cell, parts in feed.map(reduce):
        totals = totals or [np.zeros(0, np.int64 if part is None else part.dtype) for part in parts]
        for number, part in enumerate(parts):
            total = totals[number] = _grown(totals[number], feed.size() * width)
            if cell is not None:
                np.add.at(total, cell, 1 if part is None else part)
            elif part is not None:
                total[: len(part)] += part
    groups = feed.groups()
    if feed.grid is not None:
        check_on_grid(feed.grid, tally.bins.thresholds(groups.frame).ravel())
    size = len(groups) * width
    totals = totals or [np.zeros(0, np.int64) for _ in tally.sums]
    sums = [_grown(total, size)[:size].reshape(len(groups), *tally.shape) for total in totals]
    return Counts(groups, dict(zip(tally.sums, sums, strict=True))).rolled(groups.names)


def _is_whole(values: Array | None) -> bool:
    return values is not None and values.dtype.kind == "i"


def _grown(total: Array, size: int) -> Array:
    if len(total) >= size:
        return total
    larger = np.zeros(size + size // 2, total.dtype)
    larger[: len(total)] = total
    return larger


def _check_size(feed: Feed, tally: Tally) -> None:
    each = f"{tally.bins.size:,} for each group"
    if feed.size() * tally.bins.size > MAX_RESULT_ROWS:
        raise feed.too_many(f"more than the limit of {MAX_RESULT_ROWS:,} rows, at {each}", _FEWER)
    if tally.buckets and feed.size() * (tally.bins.size + 1) > _MAX_BUCKET_BINS:
        raise feed.too_many(f"more than {_MAX_BUCKET_BINS:,} bins to resample, at {each}", _FEWER)
