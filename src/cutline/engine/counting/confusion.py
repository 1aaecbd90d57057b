"""Counts become confusion frames: tp, fp, fn and tn for each group and threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import CELLS, LOADS, REVIEW_THRESHOLD, REVIEWED, ROW_COST
from cutline.engine.batches import BUCKETS, COSTS
from cutline.engine.counting.bins import thresholds_of
from cutline.engine.sums import Sums
from cutline.metrics.confusion import summand_column, to_confusion
from cutline.metrics.record import Array
from cutline.policies.policy import Policy


@dataclass(frozen=True)
class Confusion:
    """For each group and threshold, every summand split into the four cells."""

    group: Array
    threshold: Array
    cells: Mapping[str, Sequence[Array]]  # Four arrays of rows × buckets, in the order of `CELLS`.
    review_threshold: Array | None = None  # With it, the two `REVIEWED` cells follow those four.
    # The same cuts of all rows, where some have no label. Which class its rows are in means nothing.
    all_rows: "Confusion | None" = None

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, rows: slice | Array) -> "Confusion":
        cells = {name: [cell[rows] for cell in four] for name, four in self.cells.items()}
        lower = None if self.review_threshold is None else self.review_threshold[rows]
        all_rows = None if self.all_rows is None else self.all_rows[rows]
        return Confusion(self.group[rows], self.threshold[rows], cells, lower, all_rows)

    @classmethod
    def of_zone(cls, lower: "Confusion", upper: "Confusion") -> "Confusion":
        """From the same groups at their review thresholds and at their thresholds."""
        cells = {}
        for name, (tp, fp, _, _) in upper.cells.items():
            sent_tp, sent_fp, fn, tn = lower.cells[name]
            cells[name] = [tp, fp, fn, tn, sent_tp - tp, sent_fp - fp]
        all_rows = None
        if lower.all_rows is not None and upper.all_rows is not None:
            all_rows = cls.of_zone(lower.all_rows, upper.all_rows)
        return cls(upper.group, upper.threshold, cells, lower.threshold, all_rows)

    def after_review(self) -> "Confusion":
        """The four cells once a person has decided each reviewed row rightly."""
        if self.review_threshold is None:
            return self
        cells = {
            n: [tp + found, fp, fn, tn + cleared]
            for n, (tp, fp, fn, tn, found, cleared) in self.cells.items()
        }
        return Confusion(self.group, self.threshold, cells)

    @classmethod
    def joined(cls, parts: Sequence["Confusion"]) -> "Confusion":
        """Several, end to end."""
        cells = {
            name: [np.concatenate([part.cells[name][k] for part in parts]) for k in range(4)]
            for name in parts[0].cells
        }
        group = np.concatenate([part.group for part in parts])
        threshold = np.concatenate([part.threshold for part in parts])
        whole = [part.all_rows for part in parts if part.all_rows is not None]
        return cls(group, threshold, cells, all_rows=cls.joined(whole) if whole else None)

    def columns(self) -> dict[str, Array]:
        """The counts, and the cost from columns, still by bucket."""
        columns = dict(zip((*CELLS, *REVIEWED), self.cells["weight"], strict=False))
        if COSTS[0] in self.cells:
            flagged, passed = (self.after_review().cells[name] for name in COSTS)
            columns[ROW_COST] = flagged[0] + flagged[1] + passed[2] + passed[3]
        return columns

    def variables(self) -> list[Array]:
        """Those of linear forms, up to the last that these rows have."""
        found = list(self.cells["weight"][:2])
        if COSTS[0] in self.cells:
            flagged, passed = (self.cells[name] for name in COSTS)
            found += [flagged[0] + passed[2], flagged[1] + passed[3]]
        elif self.all_rows is not None:
            found += [np.zeros_like(found[0])] * 2
        if self.all_rows is not None:
            found.append(self.all_rows.loads()[LOADS[0]][:, np.newaxis])
        return list(map(over_buckets, found))

    def loads(self) -> dict[str, Array]:
        """The rows that are flagged, reviewed and passed, whatever their class."""
        tp, fp, fn, tn, *reviewed = map(over_buckets, self.cells["weight"])
        return dict(zip(LOADS, (tp + fp, sum(reviewed, np.zeros_like(tp)), fn + tn), strict=True))

    def frame(self, groups: pl.DataFrame) -> pl.DataFrame:
        """The confusion frame, led by the columns of `groups`."""
        sums = {name: over_buckets(values) for name, values in self.columns().items()}
        cuts = {"threshold": self.threshold, REVIEW_THRESHOLD: self.review_threshold}
        known = {name: pl.Series(own, nan_to_null=True) for name, own in cuts.items() if own is not None}
        counts = pl.DataFrame(known | sums)
        if self.all_rows is not None:
            counts = counts.hstack(pl.DataFrame(self.all_rows.loads(), nan_to_null=True))
        return groups[self.group].hstack(counts) if groups.width else counts


def over_buckets(values: Array) -> Array:
    """Rows × buckets summed to rows."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)


def confusion_of(sums: Sums) -> Confusion:
    """Every group at every threshold."""
    spec = sums.spec
    thresholds = thresholds_of(spec.thresholds, sums.groups.keys)
    groups, steps = thresholds.shape
    buckets = BUCKETS if spec.buckets else 1
    bins = sums.by_bin()
    has_rounding = steps > 1 and any(dtype.is_float() for dtype in bins.dtypes)
    over = [pl.int_range(pl.len()) // spec.bins] if has_rounding else []
    frame = to_confusion(bins.lazy(), spec.summands, steps, over).collect(engine="in-memory")

    def by_bucket(summand: str, cell: str) -> Array:
        values = frame[summand_column(summand, cell)].to_numpy().reshape(groups, buckets, steps)
        return values.swapaxes(1, 2).reshape(groups * steps, buckets)

    cells = {summand: [by_bucket(summand, cell) for cell in CELLS] for summand in spec.summands}
    confusion = Confusion(np.repeat(np.arange(groups, dtype=np.uint32), steps), thresholds.ravel(), cells)
    if isinstance(spec.thresholds, Policy) and spec.thresholds.has_review:
        return Confusion.of_zone(confusion[::2], confusion[1::2])
    return confusion
