"""Which bin between thresholds a score falls in, exactly as a direct comparison would have it."""

from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from cutline.engine.batches import BIN, IS_TOP, Batch, Batches
from cutline.metrics.record import Array
from cutline.policies.grids import FLAGS, Rule, in_precision, ordered_bits
from cutline.policies.policy import TIED_SCORE, TIED_SHARE, Policy

Fixed: TypeAlias = tuple[float, ...] | Policy  # Thresholds that are known before the rows are counted.

_SHIFT = 12  # Keeps eleven bits of a Float32's fraction, so that cells near 1 are 1/4096 wide.
_CROWDED = -(1 << 30)  # Marks a cell with several thresholds. One with the threshold k alone is marked ~k.
_WORTH_A_TABLE = 20_000


def bins_for(thresholds: Fixed, rule: Rule) -> "GridBins | PolicyBins | TopClassBins":
    """What finds each row's bin, which is the number of thresholds at which it is flagged."""
    if isinstance(thresholds, Policy) and thresholds.is_top_class:
        return TopClassBins()
    if isinstance(thresholds, Policy) and (thresholds.names or thresholds.has_review or thresholds.top):
        return PolicyBins(thresholds, rule)
    return GridBins(tuple(thresholds_of(thresholds, pl.DataFrame(height=1))[0].tolist()), rule)


def thresholds_of(thresholds: Fixed, keys: pl.DataFrame) -> Array:
    """As groups × thresholds. NaN for a total over groups whose thresholds differ."""
    if not isinstance(thresholds, Policy):
        return np.broadcast_to(np.array(thresholds, np.float64), (keys.height, len(thresholds)))
    known, names = set(thresholds.names) <= set(keys.columns), thresholds.cuts
    return np.array([thresholds.lookup(keys, n) if known else np.full(keys.height, np.nan) for n in names]).T


def binned(
    bins: "GridBins | PolicyBins | TopClassBins", batch: Batch, batches: Batches
) -> tuple[Batch, Array]:
    """The rows and a new array of their bins. Under `--top`, a row that is flagged in part comes twice."""
    if BIN not in batch.extras:
        if (found := bins.of(batch, batches)).dtype.kind != "f":
            return batch, found
        batch = batch.split(found)
    return batch, batch.extras[BIN].astype(np.int32)


class GridBins:
    """The same rising thresholds for every group."""

    def __init__(self, grid: tuple[float, ...], rule: Rule) -> None:
        self.grid, self.rule, self.size = grid, rule, len(grid)
        self._lookups: dict[np.dtype[Any], _Lookup] = {}

    def of(self, batch: Batch, batches: Batches) -> Array:
        return self.place(batch.score)

    def place(self, score: Array) -> Array:
        """A new array with each score's bin."""
        if self.size == 0:
            return np.zeros(len(score), np.int32)
        if self.size == 1:
            return FLAGS[self.rule](score, in_precision(self.grid, score.dtype)[0]).astype(np.int32)
        if score.dtype not in self._lookups:
            edges = in_precision(self.grid, score.dtype)
            if len(score) < _WORTH_A_TABLE:
                return _search(edges, score, self.rule)
            self._lookups[score.dtype] = _Lookup(edges, self.rule)
        return self._lookups[score.dtype].place(score)


class PolicyBins:
    """One threshold or a pair for each group, looked up from its keys as groups appear."""

    def __init__(self, policy: Policy, rule: Rule) -> None:
        self._policy, self._rule, self._known = policy, rule, np.empty((1, 0))

    def of(self, batch: Batch, batches: Batches) -> Array:
        """Under `--top`, the share of each row that is flagged."""
        policy, known = self._policy, self._known  # Taken once, since other threads may replace it.
        if known.shape[1] < batches.size():
            keys, names = batches.keys(), (TIED_SCORE, TIED_SHARE) if policy.top else policy.cuts
            known = np.array([policy.lookup(keys, name) for name in names])
            known = self._known = np.broadcast_to(known, (len(names), max(keys.height, 1)))
        if policy.top:
            tied = known[0][batch.group]
            flagged, rows = (batch.score > tied).astype(np.float64), np.flatnonzero(batch.score == tied)
            flagged[rows] = known[1][batch.group[rows]]
            return flagged
        cuts = (in_precision(own, batch.score.dtype)[batch.group] for own in known)
        return reduce(np.add, (FLAGS[self._rule](batch.score, cut).astype(np.int32) for cut in cuts))


class TopClassBins:
    """A class is flagged where it is the predicted one."""

    def of(self, batch: Batch, batches: Batches) -> Array:
        return batch.extras[IS_TOP].astype(np.int32)


def _search(edges: Array, score: Array, rule: Rule) -> Array:
    return np.searchsorted(edges, score, side="left" if rule == "gt" else "right")


class _Lookup:
    """A binary search mispredicts at every step. This takes one table lookup for nearly every score.

    The top bits of a score, as a Float32, name a narrow cell of the number line. A cell with no threshold
    in it has one bin. For the others the table holds a negative mark, and a comparison settles it.
    """

    def __init__(self, edges: Array, rule: Rule) -> None:
        self._edges, self._rule = edges, rule
        with np.errstate(over="ignore"):
            narrow = edges.astype(np.float32)
            # One step to each side, for both zeros and for Float64 scores that round past a threshold.
            ends = [np.nextafter(narrow, np.float32(end)) for end in (-np.inf, np.inf)]
        low, high = ((ordered_bits(end) >> _SHIFT).astype(np.intp) for end in ends)
        cells = 1 << (32 - _SHIFT)
        table = np.repeat(
            np.arange(len(edges) + 1, dtype=np.int32), np.diff(high + 1, prepend=0, append=cells)
        )
        near = np.unique([low, high])
        first, last = np.searchsorted(high, near), np.searchsorted(low, near, side="right")
        table[near] = np.where(last - first == 1, ~first, _CROWDED)
        # From the order of the number line to the order of the raw bits, in which the sign comes first.
        self._table = np.concatenate([table[cells // 2 :], table[: cells // 2][::-1]])

    def place(self, score: Array) -> Array:
        with np.errstate(over="ignore"):
            bits = score.astype(np.float32, copy=False).view(np.uint32)
        bins: Array = self._table.take(bits >> _SHIFT, mode="wrap")
        rows = np.flatnonzero(bins < 0)
        marks, near = bins[rows], score[rows]
        found = ~marks + FLAGS[self._rule](near, self._edges.take(~marks, mode="clip"))
        crowded = np.flatnonzero(marks == _CROWDED)
        found[crowded] = _search(self._edges, near[crowded], self._rule)
        bins[rows] = found
        return bins
