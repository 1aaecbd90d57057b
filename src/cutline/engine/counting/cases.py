"""What stored counts keep of many classes: the bins of each, and the cases by class, top class and rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, PREDICTED
from cutline.engine.batches import Batch, Batches
from cutline.engine.by_class import ByClass
from cutline.engine.counting.sparse import Sparse, check_size, count_sparsely
from cutline.engine.groups import Groups
from cutline.inputs.classes.binding import ManyClasses
from cutline.stored.format import MEASURED, STORED, Description

CELL = ("group", ACTUAL, PREDICTED, "bin")
_LOOSE_ROWS = 1 << 20  # Cases that wait to be added up.


@dataclass(frozen=True)
class CaseCounts:
    """Sums by `CELL`. The two classes are null for many labels."""

    groups: Groups
    sums: pl.DataFrame

    def plus(self, other: "CaseCounts") -> "CaseCounts":
        shifted = other.sums.with_columns(pl.col("group") + len(self.groups))
        both = pl.concat([self.sums, shifted], how="vertical_relaxed")
        return CaseCounts(self.groups.followed_by(other.groups), both).in_order()

    def in_order(self) -> "CaseCounts":
        """With sorted groups and cells, each once."""
        groups, parents = self.groups.merged(self.groups.names)
        sums = self.sums.with_columns(group=parents[self.sums["group"].to_numpy()])
        return CaseCounts(groups, _added([sums]).sort(CELL))


def _added(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    sums = pl.concat(frames, how="vertical_relaxed").group_by(CELL, maintain_order=True).sum()
    check_size(sums.height)
    return sums


def count_classes(cases: Batches, many: ManyClasses, wanted: Description) -> list[CaseCounts | Sparse]:
    """The cases and, unless those say it all, the classes. Both come from one pass."""
    frames, classes = [pl.DataFrame(schema=dict.fromkeys([*CELL, *wanted.sums], pl.Int32))], list[Sparse]()

    def add(batch: Batch) -> None:
        none, ones = pl.repeat(None, len(batch), eager=True), np.ones(len(batch), np.int64)
        pair = {name: none if many.multilabel else batch.extras[name] for name in (ACTUAL, PREDICTED)}
        rank = (-batch.score * (not many.multilabel)).astype(np.int32)
        # A case has no one score, and hard predictions have no losses.
        absent = {name: np.zeros(len(batch)) for name in MEASURED if STORED + name not in batch.extras}
        sums = {name: absent[name] if name in absent else batch.summand(name) for name in wanted.sums}
        counted = {name: ones if own is None else own for name, own in sums.items()}
        frame = pl.DataFrame({"group": batch.group, **pair, "bin": rank, **counted})
        frames.append(frame)
        if sum(map(len, frames[1:])) > max(_LOOSE_ROWS, len(frames[0])):
            frames[:] = [_added(frames)]

    if wanted.is_matrix:
        for batch in cases.map(lambda batch: batch[:]):
            add(batch)
    else:
        rows = ByClass(cases, many.key, beside=add)
        classes = count_sparsely(rows, wanted.grid, wanted.sums, wanted.rule)
    return [CaseCounts(cases.groups(), _added(frames)).in_order(), *classes]
