"""The influences on metrics over all thresholds: from slopes where they exist, and otherwise from draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.columns import POSITIVE
from cutline.engine.batches import HashColumn
from cutline.engine.curves.blocks import Curves
from cutline.engine.parallel import in_threads
from cutline.engine.sums import Sums
from cutline.metrics.record import Metric
from cutline.policies.grids import Rule
from cutline.stats.curve_classes import Classes
from cutline.stats.curves import RowSlopes
from cutline.stats.draws import GROUPS_AT_ONCE, CurveDraws, blocks_for_threads
from cutline.stats.inference import Ends, Level, no_ends
from cutline.stats.influence import Influence, values_of
from cutline.stats.intervals import interval


@dataclass(frozen=True)
class CurveInfluences:
    curves: Curves
    metrics: Sequence[Metric]
    table: pl.DataFrame  # As `curve_table` makes it.
    sums: Sums  # Those of `curve_specs` with the most bins.
    rule: Rule
    hashes: HashColumn | None  # What picks a row's bucket, if the rows are not independent.
    level: Level

    @property
    def with_slopes(self) -> list[Metric]:
        return [metric for metric in self.metrics if not metric.is_resampled]

    @property
    def resampled(self) -> list[Metric]:
        return [metric for metric in self.metrics if metric.is_resampled]

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.curves, self.hashes, self.sums.array("weight", POSITIVE))

    def slopes(self) -> RowSlopes:
        return RowSlopes(
            self.curves, self.with_slopes, self.table, self.sums, self.classes, self.hashes, self.level
        )

    def draws(self, hashes: HashColumn | None) -> CurveDraws:
        return CurveDraws(self.curves, self.resampled, self.rule, self.classes, hashes, self.level)

    def influences(self) -> dict[str, Influence]:
        influences = self.slopes().influences() if self.with_slopes else {}
        blocks = [by_metric for _, by_metric in self._drawn_blocks()]
        for metric, parts in zip(self.resampled, zip(*blocks, strict=True), strict=True):
            influences[metric.name] = Influence.joined(parts)
        return influences

    def ends(self) -> dict[str, Ends]:
        ends = {}
        if self.with_slopes:
            influences = self.slopes().influences()
            for metric in self.with_slopes:
                ends[metric.name] = interval(
                    values_of(metric, self.table), influences[metric.name], self.level
                )
        ends |= {metric.name: no_ends(self.table.height) for metric in self.resampled}
        # Each block's buckets are let go as soon as it has its ends, since there may be very many groups.
        for groups, by_metric in self._drawn_blocks():
            for metric, influence in zip(self.resampled, by_metric, strict=True):
                low, high = ends[metric.name]
                low[groups], high[groups] = interval(
                    values_of(metric, self.table[groups]), influence, self.level
                )
        return ends

    def _drawn_blocks(self) -> Iterator[tuple[slice, list[Influence]]]:
        if not self.resampled:
            return iter([])
        draws = self.draws(self.hashes)

        def block(groups: slice) -> tuple[slice, list[Influence]]:
            return groups, draws.influences(np.arange(groups.start, groups.stop))

        return in_threads(block, blocks_for_threads(self.table.height, GROUPS_AT_ONCE))
