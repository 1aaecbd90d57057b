"""Counts and curves become confusion frames: tp, fp, fn and tn for each group and threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.catalog import CELLS
from cutline.counting.batches import COSTS
from cutline.counting.bins import Bins
from cutline.counting.counts import Counts
from cutline.counting.curves import Stretch
from cutline.counting.grids import Array, in_precision
from cutline.counting.rows import PRECISION, Rows
from cutline.inputs.binding import Rule

ROW_COST = "_row_cost"  # A hidden column: the part of the cost that comes from columns.


@dataclass(frozen=True)
class Confusion:
    """For each group and threshold, every summand split into the four cells."""

    group: Array
    threshold: Array
    cells: Mapping[str, Sequence[Array]]  # Four arrays of rows × buckets, in the order of `CELLS`.

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, rows: slice | Array) -> "Confusion":
        cells = {name: [cell[rows] for cell in four] for name, four in self.cells.items()}
        return Confusion(self.group[rows], self.threshold[rows], cells)

    @classmethod
    def joined(cls, parts: Sequence["Confusion"]) -> "Confusion":
        """Several, end to end."""
        cells = {
            name: [np.concatenate([part.cells[name][k] for part in parts]) for k in range(4)]
            for name in parts[0].cells
        }
        return cls(
            np.concatenate([p.group for p in parts]), np.concatenate([p.threshold for p in parts]), cells
        )

    def columns(self) -> dict[str, Array]:
        """The counts, and the cost from columns, still by bucket."""
        columns = dict(zip(CELLS, self.cells["weight"], strict=True))
        if COSTS[0] in self.cells:
            flagged, passed = (self.cells[name] for name in COSTS)
            columns[ROW_COST] = flagged[0] + flagged[1] + passed[2] + passed[3]
        return columns

    def frame(self, groups: pl.DataFrame) -> pl.DataFrame:
        """The confusion frame, led by the columns of `groups`."""
        sums = {name: over_buckets(values) for name, values in self.columns().items()}
        counts = pl.DataFrame({"threshold": pl.Series(self.threshold, nan_to_null=True), **sums})
        return groups[self.group].hstack(counts) if groups.width else counts


def over_buckets(values: Array) -> Array:
    """Rows × buckets summed to rows."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)


def from_counts(counts: Counts, bins: Bins) -> Confusion:
    """Every group at every threshold. Each cell is summed from its own end, so that an empty one is 0."""

    def cells(values: Array) -> list[Array]:
        by_bin = values.transpose(3, 0, 2, 1)
        flagged = [np.cumsum(by_bin[side, :, :0:-1], axis=1)[:, ::-1] for side in (1, 0)]
        passed = [np.cumsum(by_bin[side, :, :-1], axis=1) for side in (1, 0)]
        return [cell.reshape(-1, values.shape[1]) for cell in (*flagged, *passed)]

    size = len(counts.groups)
    thresholds = np.broadcast_to(bins.thresholds(counts.groups.frame), (size, bins.size)).ravel()
    group = np.repeat(np.arange(size, dtype=np.uint32), bins.size)
    return Confusion(group, thresholds, {name: cells(values) for name, values in counts.sums.items()})


def from_stretch(stretch: Stretch, sums: Sequence[str], rule: Rule) -> Confusion:
    """Each distinct score as a threshold, and the infinite end that completes the curve."""
    score, starts = stretch.score, stretch.starts
    if rule == "gt":
        ends, beside, infinity = starts[0 if stretch.opens else 1 :], 0, -np.inf
    else:
        lasts = np.append(starts[1:], len(score)) - 1
        ends, beside, infinity = lasts[: None if stretch.closes else -1], 1, np.inf
    ends = ends[score[ends] != infinity]  # No threshold lies beyond an infinite score.

    def completed(values: Array, at_ends: Array | float) -> Array:
        return np.insert(values, ends + beside, at_ends) if len(ends) else values

    def cells(name: str) -> list[Array]:
        split = stretch.split(name)
        side = (split.above, split.below) if rule == "gt" else (split.below, split.above)
        # Under `gt` a score's own rows join those below it, except at the end; under `ge`, those above.
        apart = [completed(side[0][k], side[0][k, ends] + split.at[k, ends]) for k in (1, 0)]
        joined = [completed(side[1][k] + split.at[k], 0) for k in (1, 0)]
        return [cell[:, np.newaxis] for cell in (apart + joined if rule == "gt" else joined + apart)]

    group = completed(stretch.group, stretch.group[ends])
    return Confusion(group, completed(score, infinity), {name: cells(name) for name in sums})


def unify_precision(rows: Rows, rule: Rule) -> Array:
    """Make the scores comparable with one threshold. Gives the bytes of the type that each group then has.

    Where a group mixes types, each narrow score moves to the Float64 at which its own comparison flips.
    """
    data, sizes = rows.data, np.full(rows.size(), rows.data.score.itemsize)
    if PRECISION not in data.extras:
        return sizes
    own = data.extras[PRECISION]
    sizes[:] = 2
    np.maximum.at(sizes, data.group, own)
    sizes[data.group[own < sizes[data.group]]] = 8
    score, outward = data.score.astype(np.float64), -np.inf if rule == "gt" else np.inf
    for size in (2, 4):
        moved = np.flatnonzero((own == size) & (sizes[data.group] == 8) & np.isfinite(score))
        narrow = score[moved].astype(f"f{size}")
        with np.errstate(over="ignore"):
            middle = (score[moved] + np.nextafter(narrow, narrow.dtype.type(outward))) / 2
        score[moved] = np.where(
            in_precision(middle, narrow.dtype) == narrow, middle, np.nextafter(middle, -outward)
        )
        own[moved] = 8
    rows.data, rows.in_order = replace(data, score=score), False
    return sizes
