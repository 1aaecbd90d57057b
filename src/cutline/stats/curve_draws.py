"""Draws of a group's sums and curve, from a table of buckets × steps that is filled once.

Rows are hashed into buckets: by unit where they cluster, by case where models are paired, and otherwise by
rank. Each draw weights the buckets anew (the Bayesian bootstrap). Groups share those weights, so that two
models' draws are paired wherever their rows share buckets.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES
from cutline.engine.batches import BUCKETS, Batch
from cutline.engine.counting.bins import GridBins
from cutline.engine.curves.blocks import CurveBlock, Curves, PointSums
from cutline.engine.curves.statistics import (
    block_statistics,
    from_sums,
    merge_blocks,
    statistics_of,
    summands_by_bins,
)
from cutline.engine.parallel import slices
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import Rule, even_edges
from cutline.sources.parts import CHUNK_ROWS
from cutline.stats.buckets import UNSEEN, ClassSums, Evidence, buckets_of
from cutline.stats.choice_draws import ChoiceDraws, best_cuts
from cutline.stats.draws import balanced_draws, error_of_draws
from cutline.stats.evidence import unseen_share
from cutline.stored.format import STORED

_STEPS = 64  # Along each axis of the ROC curve. Shorter curves are kept point for point.
_VALUES, _LABELS = 1 + BUCKETS + len(UNSEEN), np.array([label for label, _ in UNSEEN])
GROUPS_AT_ONCE = 16  # They share the overhead of a Polars query.


class Deviations(NamedTuple):
    """How some metrics move, with arrays that start as metrics × groups."""

    drawn: Array  # In each draw.
    unseen: Array  # With each of the `UNSEEN` rows.
    evidence: Evidence  # By group.

    @classmethod
    def of(cls, values: Array, evidence: Sequence[Evidence]) -> "Deviations":
        """From the values in the sample itself, in the draws, and with the unseen rows."""
        moved, by_group = (
            values[..., 1:] - values[..., :1],
            Evidence(*map(np.array, zip(*evidence, strict=True))),
        )
        return cls(moved[..., :BUCKETS], np.nan_to_num(moved[..., BUCKETS:]), by_group)

    @classmethod
    def joined(cls, parts: Iterable["Deviations"]) -> "Deviations":
        """Of all their groups."""
        drawn, unseen, evidence = zip(*parts, strict=True)
        return cls(np.hstack(drawn), np.hstack(unseen), Evidence(*np.hstack(evidence)))

    @property
    def error(self) -> Array:
        return error_of_draws(self.drawn, self.evidence.buckets)

    def unseen_rows(self) -> tuple[Array, Array]:
        """The furthest that one row moves each metric down, and up; and how much of that to allow for."""
        effects = np.abs([self.unseen.min(axis=-1).clip(None, 0), self.unseen.max(axis=-1).clip(0)])
        return effects, unseen_share(effects, self.error, self.evidence.size)


class CurveDraws:
    """Draws of some metrics, for a few groups at a time."""

    def __init__(self, curves: Curves, metrics: Sequence[Metric], rule: Rule, hashes: str | None) -> None:
        """`hashes` is the extra that picks a row's bucket."""
        self.curves, self.metrics, self.hashes = curves, metrics, hashes
        self.of_sums, of_curve = statistics_of(metrics)
        self.of_curve = [each for each in of_curve if each.merit is None]
        self.chosen = {
            each.column: ChoiceDraws(curves, each.merit, best_cuts(curves, each.merit), hashes)
            for each in of_curve
            if each.merit
        }
        self.summands = summands_by_bins(self.of_sums)
        self.bins = {size: GridBins(even_edges(size), rule) for size in self.summands}
        self.steps = curves.by_row(_steps, np.uint8, corners=True) if self.of_curve else None

    def deviations(self, groups: Iterable[int]) -> Deviations:
        found, evidence = zip(*map(self._statistics, groups), strict=True)
        frame = pl.DataFrame({name: np.concatenate([own[name] for own in found]) for name in found[0]})
        frame = with_metrics(frame.with_columns(**{PROBABILITIES: True}), self.metrics)
        drawn = frame[[metric.name for metric in self.metrics]].cast(pl.Float64).to_numpy().T
        return Deviations.of(drawn.reshape(len(self.metrics), len(found), -1), evidence)

    def _statistics(self, group: int) -> tuple[dict[str, Array], Evidence]:
        """Each one's values as `Deviations.of` takes them, and the group's evidence."""
        first, end = self.curves.offsets[group : group + 2].tolist()
        tables = {
            size: {n: np.zeros((size, 2, BUCKETS)) for n in names} for size, names in self.summands.items()
        }
        curve, class_sums, data = (
            np.zeros((3 * _STEPS + 1, 2, BUCKETS)),
            ClassSums(self.hashes),
            self.curves.rows.data,
        )
        for part in slices(end - first, CHUNK_ROWS):
            rows = data[at := slice(first + part.start, first + part.stop)]
            class_sums.add(rows, bucket := buckets_of(rows, self.hashes, group, part))
            cell = bucket + rows.positive * np.int32(BUCKETS)
            for size, own in tables.items():
                _fill(own, self.bins[size].place(rows.score) if size > 1 else 0, cell, rows)
            if self.steps is not None:
                _fill({"weight": curve}, self.steps[at], cell, rows)
        evidence, heavy = class_sums.evidence(tables[max(tables)]["weight"].sum(axis=0))
        ends = [data.score[end - 1 if is_top else first] if end > first else 0 for _, is_top in UNSEEN]
        unseen = Batch(_LABELS, _LABELS == 1, np.array(ends, data.score.dtype), heavy[_LABELS])
        if STORED + "log_error" in data.extras:  # Cases of many classes, with losses of their own.
            unseen = replace(unseen, weight=np.zeros(len(UNSEEN)))
        drawn = {
            size: {name: self._drawn_sums(table, name, unseen) for name, table in own.items()}
            for size, own in tables.items()
        }
        columns = from_sums(self.of_sums, drawn)
        columns |= {name: np.nan_to_num(draws.of(group).merit) for name, draws in self.chosen.items()}
        if self.steps is not None and end > first:
            return columns | self._of_drawn_curves(curve, heavy), evidence
        return columns | {each.column: np.zeros(_VALUES) for each in self.of_curve}, evidence

    def _drawn_sums(self, table: Array, name: str, unseen: Batch) -> Array:
        """From bins × classes × buckets to draws × bins × classes."""
        drawn = np.moveaxis(balanced_draws(table), -1, 0)
        more, values = drawn[[0] * len(UNSEEN)], unseen.summand(name)
        place = self.bins[len(table)].place(unseen.score)
        more[np.arange(len(UNSEEN)), place, _LABELS] += 1 if values is None else values
        return np.concatenate([drawn, more])

    def _of_drawn_curves(self, table: Array, heavy: Array) -> dict[str, Array]:
        """Each draw is taken as a group of its own, so that the exact metrics' code serves."""
        is_filled = table.sum(axis=2) > 0
        (steps, sides), is_point = np.nonzero(is_filled), is_filled.any(axis=1)
        drawn = np.zeros((2, _VALUES, points := np.count_nonzero(is_point) + 2))
        drawn[sides, : BUCKETS + 1, np.cumsum(is_point)[steps]] = balanced_draws(table[steps, sides])
        drawn[:, BUCKETS + 1 :] = drawn[:, :1]
        # The two points at the ends are for the unseen rows. No point may be empty.
        drawn[:, :, [0, -1]] = 1e-12 * heavy[:, np.newaxis, np.newaxis]
        for draw, (label, is_top) in enumerate(UNSEEN, -len(UNSEEN)):
            drawn[label, draw, -int(is_top)] = heavy[label]
        curve, group = PointSums(drawn.reshape(2, -1), np.arange(_VALUES) * points), np.arange(_VALUES)
        return merge_blocks([block_statistics(self.of_curve, curve, group.repeat(points))], _VALUES)


def _fill(tables: Mapping[str, Array], place: Array | int, cell: Array, rows: Batch) -> None:
    """Add the rows to each summand's table of places × classes × buckets."""
    cells = np.multiply(place, 2 * BUCKETS, dtype=np.intp) + cell
    for name, table in tables.items():
        values = rows.summand(name)
        np.add.at(table.reshape(-1), cells, 1.0 if values is None else values)


def _steps(block: CurveBlock) -> Array:
    """Each row's step. A positive that crosses a line of the grid gets a step apart from those around it."""
    curve = block.sums("weight")
    totals = np.maximum(curve.totals, np.finfo(np.float64).tiny)
    # The margin keeps a point that lies on a line on one side of it, however the weights are scaled.
    before, after = (
        np.floor(sums / totals * _STEPS + 1e-9) for sums in (curve.above, curve.above + curve.at)
    )
    step = 3 * _STEPS - (before[0] + before[1] + after[1])
    return block.by_row(step.astype(np.uint8))
