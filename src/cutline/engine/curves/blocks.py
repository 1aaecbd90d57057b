"""Exact curves: sorted rows, walked a block at a time so that temporary arrays stay small.

A point of a curve is the rows of one group that share a score. A block is some whole groups, or some whole
points of one large group, or a piece of one large point.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import POSITIVE
from cutline.engine.batches import ALL_ROWS, Batch
from cutline.engine.counting.counter import count_batches
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import span_of, spans_between
from cutline.engine.parallel import Result, in_threads, slices
from cutline.engine.sums import CountSpec
from cutline.metrics.record import Array
from cutline.sources.parts import CHUNK_ROWS

_POOL = 256  # Points. See `CurveBlock.levels`.
_ONE_RUN = np.zeros(1, np.intp)  # The `run_starts` of rows that are all one run.


def run_starts(*columns: Array) -> Array:
    """Where each run of rows with equal values begins."""
    changes = reduce(np.logical_or, (values[1:] != values[:-1] for values in columns))
    return np.flatnonzero(np.append(True, changes))


def by_class(rows: Batch, name: str, firsts: Array = _ONE_RUN) -> Array:
    """A summand's sums over the runs that start at `firsts`, as classes × runs with the negatives first."""
    values = rows.summand(name)
    if values is None:
        bounds = np.append(firsts, len(rows))
        # A running count is several times faster than `reduceat` where the runs are short.
        before = np.zeros(len(rows) + 1, np.int32)
        np.cumsum(rows.positive, dtype=np.int32, out=before[1:])
        counts = np.empty((2, len(firsts)), np.int64)
        counts[1] = np.diff(before.take(bounds, mode="wrap"))
        np.subtract(np.diff(bounds), counts[1], out=counts[0])
        return counts
    of_positives = values * rows.positive
    return np.array([np.add.reduceat(side, firsts) for side in (values - of_positives, of_positives)])


def running(values: Array, starts: Array, *, reverse: bool) -> Array:
    """For each point in an array of classes × points, the sum of those before it in its group.

    With `reverse`, the sum of those after it. `starts` has each group's first point.
    """
    size = values.shape[1]
    if reverse:
        reversed_starts = size - np.append(starts[1:], size)[::-1]
        return running(values[:, ::-1], reversed_starts, reverse=False)[:, ::-1]
    before = np.zeros(values.shape, values.dtype)
    lengths = np.diff(starts, append=size)
    if (lengths == lengths[0]).all():  # Groups of one length can be an axis.
        shape = (2, len(starts), -1)
        before = before.reshape(shape)
        np.cumsum(values.reshape(shape)[:, :, :-1], axis=2, out=before[:, :, 1:])
        return before.reshape(2, -1)
    if values.dtype.kind == "i":
        np.cumsum(values[:, :-1], axis=1, out=before[:, 1:])
        return before - np.repeat(before[:, starts], lengths, axis=1)
    # Floats are summed within each group: a difference of long sums would leave rounding error in place of 0.
    frame = pl.DataFrame({"group": np.repeat(starts, lengths), "negative": values[0], "positive": values[1]})
    sums = frame.set_sorted("group").select(pl.col("negative", "positive").cum_sum().over("group"))
    before[:, 1:] = sums.to_numpy().T[:, :-1]
    before[:, starts] = 0
    return before


class Beyond(NamedTuple):
    """For a block that is only part of its group: sums for each class that its own rows cannot give."""

    below: Array  # Of the group's points below the block's.
    above: Array  # Of those above.
    at: Array  # Of the block's points, with any of their rows that are in other blocks.


@dataclass(frozen=True)
class PointSums:
    """A summand at some points and on either side of them, as classes × points with the negatives first."""

    at: Array
    starts: Array  # Each group's first point.
    beyond: Beyond | None = None

    @cached_property
    def below(self) -> Array:
        sums = running(self.at, self.starts, reverse=False)
        return sums if self.beyond is None else sums + self.beyond.below[:, np.newaxis]

    @cached_property
    def above(self) -> Array:
        sums = running(self.at, self.starts, reverse=True)
        return sums if self.beyond is None else sums + self.beyond.above[:, np.newaxis]

    @cached_property
    def totals(self) -> Array:
        """The sums of each point's whole group."""
        totals = self.above[:, self.starts] + self.at[:, self.starts]
        if self.beyond is not None:
            totals = totals + self.beyond.below[:, np.newaxis]
        return np.repeat(totals, np.diff(self.starts, append=self.at.shape[1]), axis=1)


@dataclass(frozen=True)
class CurveBlock:
    """Consecutive points of curves."""

    rows: Batch
    span: slice  # Where those rows lie among all.
    beyond: dict[str, Beyond]  # For each summand. It is empty if the block's groups are whole.
    corners: bool  # See `Curves.map`.
    before: float  # The score below its first point. NaN if that group starts here.
    after: float  # The score above its last point. NaN if that group ends here.
    is_piece: bool  # Whether it has only some of the rows of its one point.
    pooled_at: Array | None = None  # Where neighbouring points are taken as one: the first row of each pool.

    @classmethod
    def of_whole_groups(cls, rows: Batch) -> "CurveBlock":
        """The corners of some sorted rows."""
        return cls(rows, slice(0, len(rows)), {}, corners=True, before=np.nan, after=np.nan, is_piece=False)

    @cached_property
    def firsts(self) -> Array:
        """Each point's first row."""
        if self.pooled_at is not None:
            return self.pooled_at
        starts_group = np.append(True, self.rows.group[1:] != self.rows.group[:-1])
        starts_point = np.append(True, self.rows.score[1:] != self.rows.score[:-1]) | starts_group
        if self.corners:
            # A point starts only at, or just above, a score that some positive has.
            is_corner = _shares_score_with_positive(self.rows.positive, starts_point)
            starts_point[1:] &= is_corner[1:] | is_corner[:-1] | starts_group[1:]
        return np.flatnonzero(starts_point)

    @cached_property
    def group(self) -> Array:
        """Each point's group."""
        return self.rows.group[self.firsts]

    @cached_property
    def score(self) -> Array:
        """Each point's score."""
        return self.rows.score[self.firsts]

    @cached_property
    def starts(self) -> Array:
        """Each group's first point."""
        return run_starts(self.group)

    def by_row(self, values: Array) -> Array:
        """Repeat each point's value, along the last axis, for its rows."""
        return np.repeat(values, np.diff(self.firsts, append=len(self.rows)), axis=-1)

    def levels(self, level_at: Callable[[Array, Array, Array], Array]) -> tuple["CurveBlock", Array, Array]:
        """The values of a rising step function just above each point, and just below it.

        `level_at` is given the weights above each cut, the totals and the groups. Most neighbours are on one
        level, so it is first tried on long pools of points. A pool with no step in it stays one point of the
        block that is returned.
        """

        def either_side(block: CurveBlock) -> tuple[Array, Array]:
            points = block.sums("weight")
            above = level_at(points.above, points.totals, block.group)
            return above, level_at(points.above + points.at, points.totals, block.group)

        is_kept = np.zeros(len(self.firsts), bool)
        is_kept[::_POOL] = True
        is_kept[self.starts] = True
        pools = np.flatnonzero(is_kept)
        above, below = either_side(replace(self, pooled_at=self.firsts[pools]))
        is_kept |= np.repeat(above != below, np.diff(pools, append=len(is_kept)))
        block = replace(self, pooled_at=self.firsts[is_kept])
        return block, *either_side(block)

    def sums(self, name: str) -> PointSums:
        """A summand at each point, and on either side of it."""
        if self.is_piece:
            return PointSums(self.beyond[name].at[:, np.newaxis], self.starts, self.beyond[name])
        return PointSums(by_class(self.rows, name, self.firsts), self.starts, self.beyond.get(name))


def _shares_score_with_positive(positive: Array, starts_point: Array) -> Array:
    """For each row, whether its point has a positive. Only the tied rows need any work."""
    shares = positive.copy()
    tied = np.flatnonzero(~starts_point | np.append(~starts_point[1:], False))
    if len(tied):
        tie_starts = np.flatnonzero(starts_point[tied])
        has_positive = np.logical_or.reduceat(shares[tied], tie_starts)
        shares[tied] = np.repeat(has_positive, np.diff(tie_starts, append=len(tied)))
    return shares


class Curves:
    """Every group's rows in order of score, with the names of the summands that will be asked for."""

    def __init__(self, rows: Rows, sums: Sequence[str] = ("weight",), *, has_corners: bool = True) -> None:
        """Without `has_corners`, no scores are taken as one point, even where `corners` allows it."""
        rows.sort()
        self.rows = rows
        self.sums = sums
        self._has_corners = has_corners
        self.offsets = np.append(0, np.cumsum(rows.sizes()))
        self._spans, self._large_points = self._split_into_blocks()

    @property
    def has_unlabelled(self) -> bool:
        """Whether rows with no label are among them. Those add only to the sums of `ALL_ROWS`."""
        return ALL_ROWS + "weight" in self.sums

    @cached_property
    def class_sizes(self) -> Array:
        """The numbers of rows, as groups × classes."""
        return count_batches(self.rows, [CountSpec((), ("rows",))])[0].array("rows", POSITIVE)

    def span_of_group(self, group: int) -> slice:
        """Where the group's rows lie."""
        return slice(int(self.offsets[group]), int(self.offsets[group + 1]))

    def span_of_score(self, group: int, score: float) -> slice:
        """Where the group's rows with this score lie. If it has none, the empty span where they would."""
        return span_of(score, self.rows.data.score, self.span_of_group(group))

    def chunks(self, first: int, end: int, *, falling: bool = False) -> Iterator[Batch]:
        """The rows between these positions, a bounded number at a time."""
        for span in slices(end - first, CHUNK_ROWS):
            if falling:
                yield self.rows[end - span.stop : end - span.start][::-1]
            else:
                yield self.rows[first + span.start : first + span.stop]

    def map(self, work: Callable[[CurveBlock], Result], *, corners: bool = False) -> Iterator[Result]:
        """Work on each block, in threads. Every point comes once, in order.

        With `corners`, neighbouring scores that hold only negatives are one point. That leaves the curve's
        shape as it is, and saves most of the work where positives are rare.
        """
        # The first piece of a large point stands for all of it.
        spans = [span for span in self._spans if self._whole_points(span).start == span.start]
        return self._map(work, spans, corners)

    def map_rows(self, work: Callable[[CurveBlock], Result], *, corners: bool = False) -> Iterator[Result]:
        """As `map`, but every row comes once. So a large point comes once for each of its pieces."""
        return self._map(work, self._spans, corners)

    def points(self, work: Callable[[PointSums, Array], Result]) -> Iterator[Result]:
        """Work on the weights at the corners, given the group of each."""
        return self.map(lambda block: work(block.sums("weight"), block.group), corners=True)

    def by_row(self, work: Callable[[CurveBlock], Array], dtype: type, *, corners: bool = False) -> Array:
        """A value for each row, in an array that may be on disk."""
        values = self.rows.new_array(dtype)

        def fill(block: CurveBlock) -> None:
            values[block.span] = work(block)

        list(self.map_rows(fill, corners=corners))
        return values

    def _map(
        self, work: Callable[[CurveBlock], Result], spans: Iterable[slice], corners: bool
    ) -> Iterator[Result]:
        score = self.rows.data.score
        beyond = self._beyond  # Computed here, so that the threads do not each compute it.

        def run(span: slice) -> Result:
            points = self._whole_points(span)
            starts_group = self._group_around(points.start).start == points.start
            ends_group = self._group_around(points.stop - 1).stop == points.stop
            block = CurveBlock(
                rows=self.rows[span],
                span=span,
                beyond=beyond.get(span.start, {}),
                corners=corners and self._has_corners,
                before=np.nan if starts_group else score[points.start - 1],
                after=np.nan if ends_group else score[points.stop],
                is_piece=span.start in self._large_points,
            )
            return work(block)

        return in_threads(run, spans)

    def _split_into_blocks(self) -> tuple[list[slice], dict[int, slice]]:
        """The span of each block. And for each piece of a large point, by its first row, the point's span."""
        score = self.rows.data.score
        bounds = {0, len(self.rows)}
        large_points = {}
        for row in range(CHUNK_ROWS, len(self.rows), CHUNK_ROWS):
            group = self._group_around(row)
            bounds.add(group.start)
            if group.stop - group.start <= CHUNK_ROWS:
                continue
            point = span_of(score[row], score, group)
            bounds |= {point.start, group.stop}
            if point.stop - point.start > CHUNK_ROWS:
                bounds |= {row, point.stop}
                large_points[point.start] = point
                large_points[row] = point
        return spans_between(sorted(bounds)), large_points

    def _group_around(self, row: int) -> slice:
        return self.span_of_group(int(np.searchsorted(self.offsets, row, side="right")) - 1)

    def _whole_points(self, block: slice) -> slice:
        """The rows of a block's points, which are more than its own if it is a piece."""
        return self._large_points.get(block.start, block)

    @cached_property
    def _beyond(self) -> dict[int, dict[str, Beyond]]:
        """The `CurveBlock.beyond` of each block of a large group, by its first row."""
        blocks_by_group: dict[int, list[slice]] = {}
        for span in self._spans:
            blocks_by_group.setdefault(self._group_around(span.start).start, []).append(span)
        large_groups = [spans for spans in blocks_by_group.values() if len(spans) > 1]

        def totals_of(span: slice) -> dict[str, Array]:
            rows = self.rows[span]
            return {name: by_class(rows, name)[:, 0] for name in self.sums}

        totals = in_threads(totals_of, [span for spans in large_groups for span in spans])
        beyond = {}
        for spans in large_groups:
            beyond.update(self._beyond_in_group(spans, list(islice(totals, len(spans)))))
        return beyond

    def _beyond_in_group(
        self, spans: Sequence[slice], totals: Sequence[dict[str, Array]]
    ) -> dict[int, dict[str, Beyond]]:
        """Each block is taken as one point of a short curve. The pieces of a large point share one."""
        firsts = np.array([self._whole_points(span).start for span in spans])
        points = np.unique(firsts, return_inverse=True)[1]
        beyond: dict[int, dict[str, Beyond]] = {span.start: {} for span in spans}
        for name in self.sums:
            by_block = np.array([block[name] for block in totals])
            curve = PointSums(np.add.reduceat(by_block, run_starts(firsts)).T, _ONE_RUN)
            for span, point in zip(spans, points, strict=True):
                beyond[span.start][name] = Beyond(
                    curve.below[:, point], curve.above[:, point], curve.at[:, point]
                )
        return beyond
