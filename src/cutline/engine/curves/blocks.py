"""Exact curves: sorted rows, walked a block at a time so that temporary arrays stay small."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.engine.batches import Batch
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import sort_rows
from cutline.engine.parallel import Result, in_threads
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS


class Curves:
    """Every group's rows in order of score, with the names of the summands that will be asked for."""

    def __init__(self, rows: Rows, sums: Sequence[str] = ("weight",)) -> None:
        sort_rows(rows)
        self.rows = rows
        self.offsets = np.searchsorted(rows.data.group, np.arange(rows.size() + 1, dtype=np.int32))
        self._spans = [slice(*ends) for ends in pairwise(self._cuts())]
        self.sums = sums

    def _cuts(self) -> list[int]:
        """A block is whole groups, or a piece of one large group. It never splits tied scores."""
        data, cuts = self.rows.data, {0, len(self.rows.data)}
        for row in range(CHUNK_ROWS, len(data), CHUNK_ROWS):
            first, end = self.offsets[data.group[row] : data.group[row] + 2].tolist()
            cuts.add(first)
            if end - first > CHUNK_ROWS:
                cuts |= {end, first + int(np.searchsorted(data.score[first:end], data.score[row]))}
        return sorted(cuts)

    def of_group(self, group: int) -> Batch:
        """One group's rows, by rising score."""
        return self.rows.data[self.offsets[group] : self.offsets[group + 1]]

    def map(self, work: Callable[["CurveBlock"], Result], *, corners: bool = False) -> Iterator[Result]:
        """Work on each block, in threads.

        With `corners`, neighbouring scores that hold only negatives are one point. That leaves the curve's
        shape as it is, and saves most of the work where positives are rare.
        """
        data, beyond = self.rows.data, self._beyond

        def run(span: slice) -> Result:
            ends = span.start, span.stop
            opens, closes = (bool(self.offsets[np.searchsorted(self.offsets, at)] == at) for at in ends)
            return work(CurveBlock(data[span], span, beyond.get(span.start, {}), corners, opens, closes))

        return in_threads(run, self._spans)

    @cached_property
    def _beyond(self) -> dict[int, dict[str, Array]]:
        """For each piece of a large group, the class sums of the pieces below it and above it."""
        data = self.rows.data
        pieces: dict[int, list[slice]] = {}
        for span in self._spans:
            pieces.setdefault(int(data.group[span.start]), []).append(span)

        def totals(span: slice) -> list[Array]:
            return [by_class(data[span], name, np.zeros(1, np.intp))[:, 0] for name in self.sums]

        beyond: dict[int, dict[str, Array]] = {}
        split = [spans for spans in pieces.values() if len(spans) > 1]
        found = in_threads(totals, (span for spans in split for span in spans))
        for spans in split:
            for name, sums in zip(self.sums, zip(*[next(found) for _ in spans], strict=True), strict=True):
                table = np.array(sums)
                for k, span in enumerate(spans):
                    sides = np.array([table[:k].sum(axis=0), table[k + 1 :].sum(axis=0)])
                    beyond.setdefault(span.start, {})[name] = sides
        return beyond


def run_starts(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def by_class(rows: Batch, name: str, firsts: Array) -> Array:
    """A summand's sums over runs of rows, as classes × runs with the negatives first."""
    values = rows.summand(name)
    if values is None:
        positives = np.add.reduceat(rows.positive, firsts, dtype=np.int64)
        return np.array([np.diff(firsts, append=len(rows)) - positives, positives])
    of_positives = values * rows.positive
    return np.array([np.add.reduceat(side, firsts) for side in (values - of_positives, of_positives)])


def class_sizes(rows: Batch) -> Array:
    """The numbers of negative and of positive rows."""
    return by_class(rows, "rows", np.zeros(1, np.intp))[:, 0] if len(rows) else np.zeros(2, np.int64)


def running(values: Array, starts: Array, *, reverse: bool) -> Array:
    """For each column of classes × points, the sum of those before it (or after it) in its group."""
    size = values.shape[1]
    if reverse:
        return running(values[:, ::-1], size - np.append(starts[1:], size)[::-1], reverse=False)[:, ::-1]
    before = np.zeros(values.shape, values.dtype)
    lengths = np.diff(starts, append=size)
    if (lengths == lengths[0]).all():
        shape = (2, len(starts), -1)
        before = before.reshape(shape)
        np.cumsum(values.reshape(shape)[:, :, :-1], axis=2, out=before[:, :, 1:])
        return before.reshape(2, -1)
    if values.dtype.kind == "i":
        np.cumsum(values[:, :-1], axis=1, out=before[:, 1:])
        return before - np.repeat(before[:, starts], lengths, axis=1)
    # Floats are summed within each group: a difference of long sums would leave dust where 0 belongs.
    frame = pl.DataFrame({"group": np.repeat(starts, lengths), "0": values[0], "1": values[1]})
    sums = frame.set_sorted("group").select(pl.col("0", "1").cum_sum().over("group"))
    before[:, 1:] = sums.to_numpy().T[:, :-1]
    before[:, starts] = 0
    return before


@dataclass(frozen=True)
class CurveBlock:
    """Consecutive points of curves. A point is the rows of one group that share a score."""

    rows: Batch
    span: slice  # Where those rows lie among all.
    beyond: dict[str, Array]
    corners: bool
    opens: bool  # Whether its first group starts here.
    closes: bool  # Whether its last group ends here.

    @cached_property
    def firsts(self) -> Array:
        """Each point's first row."""
        group, score = self.rows.group, self.rows.score
        new_group = np.append(True, group[1:] != group[:-1])
        new = np.append(True, score[1:] != score[:-1]) | new_group
        if self.corners:
            # A point starts only at or just above a score that some positive has.
            marked = self.rows.positive.copy()
            tied = np.flatnonzero(~new | np.append(~new[1:], False))
            if len(tied):
                runs = np.flatnonzero(new[tied])
                any_positive = np.logical_or.reduceat(marked[tied], runs)
                marked[tied] = np.repeat(any_positive, np.diff(runs, append=len(tied)))
            new[1:] &= marked[1:] | marked[:-1] | new_group[1:]
        return np.flatnonzero(new)

    @cached_property
    def group(self) -> Array:
        return self.rows.group[self.firsts]

    @cached_property
    def score(self) -> Array:
        return self.rows.score[self.firsts]

    @cached_property
    def starts(self) -> Array:
        """Each group's first point."""
        return run_starts(self.group)

    def by_row(self, values: Array) -> Array:
        """Each point's value, along the last axis, repeated for its rows."""
        return np.repeat(values, np.diff(self.firsts, append=len(self.rows)), axis=-1)

    def sums(self, name: str) -> "PointSums":
        """A summand at each point, and on either side of it."""
        at = by_class(self.rows, name, self.firsts)
        return PointSums(at, self.starts, self.beyond.get(name))


@dataclass(frozen=True)
class PointSums:
    """Arrays of classes × points, the negatives first."""

    at: Array
    starts: Array
    beyond: Array | None = None  # What the group holds below and above these points.

    @cached_property
    def below(self) -> Array:
        sums = running(self.at, self.starts, reverse=False)
        return sums if self.beyond is None else sums + self.beyond[0][:, np.newaxis]

    @cached_property
    def above(self) -> Array:
        sums = running(self.at, self.starts, reverse=True)
        return sums if self.beyond is None else sums + self.beyond[1][:, np.newaxis]

    @cached_property
    def totals(self) -> Array:
        """Of the point's whole group."""
        lowest = self.starts
        totals = self.above[:, lowest] + self.at[:, lowest]
        if self.beyond is not None:
            totals = totals + self.beyond[0][:, np.newaxis]
        return np.repeat(totals, np.diff(lowest, append=self.at.shape[1]), axis=1)
