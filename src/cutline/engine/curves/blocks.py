"""Exact curves: sorted rows, walked a block at a time so that temporary arrays stay small."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.columns import POSITIVE
from cutline.engine.batches import ALL_ROWS, Batch
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.disk import new_array
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import sort_rows
from cutline.engine.parallel import Result, in_threads, slices
from cutline.engine.sums import CountSpec
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS


class Curves:
    """Every group's rows in order of score, with the names of the summands that will be asked for."""

    def __init__(self, rows: Rows, sums: Sequence[str] = ("weight",)) -> None:
        sort_rows(rows)
        self.rows, self.sums = rows, sums
        numbers = np.arange(rows.size() + 1, dtype=np.int32)
        # Where each group's rows begin, and where the last one's end.
        self.offsets = np.zeros(len(numbers), np.int64)
        for at in slices(len(rows), 16 * CHUNK_ROWS):
            self.offsets += np.searchsorted(rows.data.group[at], numbers)
        self._ties: dict[int, slice] = {}  # For each piece of a long run of one score, the whole run.
        self._spans = [slice(*ends) for ends in pairwise(self._cuts())]

    @property
    def has_unlabelled(self) -> bool:
        """Whether rows with no label are among them. Those add only to the sums of `ALL_ROWS`."""
        return ALL_ROWS + "weight" in self.sums

    def _cuts(self) -> list[int]:
        """A block is whole groups, whole points of one large group, or a piece of one large point."""
        score, cuts = self.rows.data.score, {0, len(self.rows)}
        for row in range(CHUNK_ROWS, len(self.rows), CHUNK_ROWS):
            first, end = self._group_around(row)
            cuts.add(first)
            if end - first > CHUNK_ROWS:
                low, high = (side(score, score[row], first, end) for side in (bisect_left, bisect_right))
                cuts |= {low, end}
                if high - low > CHUNK_ROWS:
                    cuts |= {row, high}
                    self._ties[low] = self._ties[row] = slice(low, high)
        return sorted(cuts)

    def _group_around(self, row: int) -> list[int]:
        after = np.searchsorted(self.offsets, row, side="right")
        return self.offsets[after - 1 : after + 1].tolist()

    def chunks(self, first: int, end: int, *, falling: bool = False) -> Iterator[Batch]:
        """The rows between these positions, a bounded number at a time."""
        for at in slices(end - first, CHUNK_ROWS):
            yield (
                self.rows[end - at.stop : end - at.start][::-1]
                if falling
                else self.rows[first + at.start : first + at.stop]
            )

    @cached_property
    def class_sizes(self) -> Array:
        """The numbers of rows, as groups × classes."""
        return count_batches(self.rows, [CountSpec((), ("rows",))])[0].array("rows", POSITIVE)

    def map(self, work: Callable[["CurveBlock"], Result], *, corners: bool = False) -> Iterator[Result]:
        """Work on each block, in threads. Every point comes once, in order.

        With `corners`, neighbouring scores that hold only negatives are one point. That leaves the curve's
        shape as it is, and saves most of the work where positives are rare.
        """
        return self._map(
            work, (s for s in self._spans if self._ties.get(s.start, s).start == s.start), corners
        )

    def points(self, work: Callable[["PointSums", Array], Result]) -> Iterator[Result]:
        """Work on the weights at the corners, given each one's group."""
        return self.map(lambda block: work(block.sums("weight"), block.group), corners=True)

    def by_row(self, work: Callable[["CurveBlock"], Array], dtype: type, *, corners: bool = False) -> Array:
        """A value for each row, in an array that is on disk if the rows are."""
        values = new_array(len(self.rows), dtype, on_disk=self.rows.on_disk)

        def fill(block: CurveBlock) -> None:
            values[block.span] = work(block)

        list(self._map(fill, self._spans, corners))
        return values

    def _map(
        self, work: Callable[["CurveBlock"], Result], spans: Iterable[slice], corners: bool
    ) -> Iterator[Result]:
        score, beyond = self.rows.data.score, self._beyond

        def run(span: slice) -> Result:
            whole = self._ties.get(span.start, span)
            before = np.nan if self._group_around(whole.start)[0] == whole.start else score[whole.start - 1]
            after = np.nan if self._group_around(whole.stop - 1)[1] == whole.stop else score[whole.stop]
            return work(
                CurveBlock(
                    self.rows[span],
                    span,
                    beyond.get(span.start, {}),
                    corners,
                    before,
                    after,
                    span.start in self._ties,
                )
            )

        return in_threads(run, spans)

    @cached_property
    def _beyond(self) -> dict[int, dict[str, Array]]:
        """For each piece of a large group, the class sums below its points, above them, and at them."""
        pieces: dict[int, list[slice]] = {}
        for span in self._spans:
            pieces.setdefault(self._group_around(span.start)[0], []).append(span)

        def totals(span: slice) -> list[Array]:
            rows = self.rows[span]
            return [by_class(rows, name, np.zeros(1, np.intp))[:, 0] for name in self.sums]

        beyond: dict[int, dict[str, Array]] = {}
        split = [spans for spans in pieces.values() if len(spans) > 1]
        found = in_threads(totals, (span for spans in split for span in spans))
        for spans in split:
            firsts = np.array([self._ties.get(span.start, span).start for span in spans])
            starts, parts = run_starts(firsts), np.unique(firsts, return_inverse=True)[1]
            for name, sums in zip(self.sums, zip(*[next(found) for _ in spans], strict=True), strict=True):
                own = PointSums(np.add.reduceat(np.array(sums), starts).T, np.zeros(1, np.intp))
                sides = np.array([own.below, own.above, own.at])
                for span, part in zip(spans, parts, strict=True):
                    beyond.setdefault(span.start, {})[name] = sides[:, :, part]
        return beyond


def run_starts(*columns: Array) -> Array:
    """Where each run of rows with equal values begins."""
    changes = reduce(np.logical_or, (values[1:] != values[:-1] for values in columns))
    return np.flatnonzero(np.append(True, changes))


def by_class(rows: Batch, name: str, firsts: Array) -> Array:
    """A summand's sums over runs of rows, as classes × runs with the negatives first."""
    values = rows.summand(name)
    if values is None:
        positives = np.add.reduceat(rows.positive, firsts, dtype=np.int64)
        return np.array([np.diff(firsts, append=len(rows)) - positives, positives])
    of_positives = values * rows.positive
    return np.array([np.add.reduceat(side, firsts) for side in (values - of_positives, of_positives)])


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
    before: float  # The score below its first point. NaN if that group starts here.
    after: float  # The score above its last point. NaN if that group ends here.
    is_piece: bool  # Whether it has only some of the rows of its one point.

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
        at = self.beyond[name][2][:, np.newaxis] if self.is_piece else by_class(self.rows, name, self.firsts)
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
