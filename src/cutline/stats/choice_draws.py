"""Draws in which the threshold is chosen again, so that they hold the noise of the choice.

A group's rows are summed once into steps × buckets. The steps are single rows near the sample's own choice,
and grow with the distance from it. So a draw can move the threshold by as little or as much as it needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import CELLS, ROW_COST
from cutline.engine.batches import BUCKETS, COSTS
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.blocks import CurveBlock, Curves, run_starts
from cutline.engine.parallel import slices
from cutline.metrics.record import Array, Merit, cells_at
from cutline.policies.grids import as_printed
from cutline.sources.parts import CHUNK_ROWS
from cutline.stats.buckets import UNSEEN, ClassSums, Evidence, buckets_of
from cutline.stats.draws import JEFFREYS, balanced_draws, made_up_draws

_GROWTH = 8  # Steps in which the distance grows by a factor of e.
_REACH = 200  # Steps on either side, along one class. That is over 1e11 rows.


@dataclass(frozen=True)
class Choices:
    """For one group: the sample's own choice, each draw's, and those with each of four unseen rows."""

    merit: Array  # NaN where no cut is allowed.
    in_sample: Array  # What the same cut gives on the sample itself.
    threshold: Array
    evidence: Evidence
    cuts: Array  # All the thresholds that there were to choose from, rising.

    def above(self, threshold: float) -> float:
        """The next of the `cuts`. Any threshold short of it may flag the same rows."""
        return float(self.cuts.take(np.searchsorted(self.cuts, threshold, side="right"), mode="clip"))


def best_cuts(curves: Curves, merit: Merit) -> Array:
    """Each group's flagged weights at its highest merit, as classes × groups."""

    def local(block: CurveBlock) -> pl.DataFrame:
        frame = cells_at(block.sums("weight"))
        found = frame.with_columns(group=block.group, merit=np.nan_to_num(merit(frame), nan=-np.inf))
        return found.filter(pl.col("merit").rank("ordinal", descending=True).over("group") == 1)

    best = pl.concat(curves.map(local, corners=True)).sort("merit").unique("group", keep="last")
    flagged = np.zeros((2, curves.rows.size()))
    flagged[:, best["group"].to_numpy()] = best["fp", "tp"].to_numpy().T
    return flagged


class ChoiceDraws:
    """`flagged` is each group's choice, as `best_cuts` gives it. `hashes` picks a row's bucket."""

    def __init__(self, curves: Curves, merit: Merit, flagged: Array, hashes: str | None) -> None:
        self.curves, self.merit, self.hashes = curves, merit, hashes
        self.sums = ["weight", *(name for name in COSTS if name in curves.rows.data.extras)]
        self.steps = curves.by_row(partial(_steps, flagged, curves.class_sizes.T), np.int16)
        self.groups = curves.rows.groups().described()

    def of(self, group: int) -> Choices:
        tables, scores, class_sums = self._tables(group)
        evidence, heavy = class_sums.evidence(tables["weight"].sum(axis=0))
        drawn = {name: balanced_draws(table) for name, table in tables.items()}
        totals = drawn["weight"].sum(axis=(0, 1))
        scale = totals[0] / np.where(totals > 0, totals, 1)  # A budget of rows is for the sample's size.
        drawn = {name: _with_unseen(own * scale, heavy * (name == "weight")) for name, own in drawn.items()}
        # The highest score that each cut lets pass.
        thresholds = np.array([-np.inf, *as_printed(scores.astype(self.curves.rows.data.score.dtype))])
        frame = self._frame(drawn, thresholds, group)
        merits = self.merit(frame).reshape(len(thresholds), -1)
        # Of equals, the cut that flags fewest.
        best = len(merits) - 1 - np.argmax(np.nan_to_num(merits[::-1], nan=-np.inf), axis=0)
        chosen = merits[best, np.arange(len(best))]
        return Choices(
            chosen,
            merits[best, 0],
            np.where(np.isnan(chosen), np.nan, thresholds[best]),
            evidence,
            thresholds,
        )

    def _tables(self, group: int) -> tuple[dict[str, Array], Array, ClassSums]:
        """Each sum as rising steps × classes × buckets, and each step's top score."""
        (first, end), size = self.curves.offsets[group : group + 2].tolist(), 8 * _REACH + 1
        ends = [self.steps[at] for at in (first, end - 1)] if end > first else [0, 0]
        tables = {name: np.zeros((min(ends[1] - ends[0] + 1, size), 2, BUCKETS)) for name in self.sums}
        scores, class_sums = np.full(len(tables["weight"]), np.nan), ClassSums(self.hashes)
        for part in slices(end - first, CHUNK_ROWS):
            at = slice(first + part.start, first + part.stop)
            rows, step = self.curves.rows.data[at], self.steps[at].astype(np.intp) - ends[0]
            class_sums.add(rows, bucket := buckets_of(rows, self.hashes, group, part))
            cell = (2 * step + rows.positive) * BUCKETS + bucket
            for name, table in tables.items():
                np.add.at(table.reshape(-1), cell, 1.0 if (own := rows.summand(name)) is None else own)
            lasts = np.append(run_starts(step)[1:], len(step)) - 1
            scores[step[lasts]] = rows.score[lasts]
        filled = np.flatnonzero(~np.isnan(scores))
        return {name: table[filled] for name, table in tables.items()}, scores[filled], class_sums

    def _frame(self, drawn: dict[str, Array], thresholds: Array, group: int) -> pl.DataFrame:
        """A row for each cut and draw. The steps of unseen rows at the ends are always flagged, or never."""

        def cells(sums: Array) -> Sequence[Array]:
            flagged, passed = np.cumsum(sums[::-1], axis=0)[::-1][1:], np.cumsum(sums, axis=0)[:-1]
            return [side[:, label].reshape(-1, 1) for side in (flagged, passed) for label in (1, 0)]

        each = thresholds.repeat(drawn["weight"].shape[2])
        columns = Confusion(each, each, {name: cells(sums) for name, sums in drawn.items()}).columns()
        frame = pl.DataFrame({name: columns[name][:, 0] for name in (*CELLS, ROW_COST) if name in columns})
        return frame.with_columns(*(pl.lit(own).first() for own in self.groups[group]), threshold=each)


def _with_unseen(drawn: Array, weights: Array) -> Array:
    """From steps × classes × draws, with a step more at each end and the four draws of `UNSEEN`.

    One such row may not move a threshold, where two would. So every draw has a share of each as well.
    """
    padded = np.pad(np.concatenate([drawn, drawn[..., [0] * len(UNSEEN)]], axis=2), [(1, 1), (0, 0), (0, 0)])
    for draw, (label, is_top) in enumerate(UNSEEN, -len(UNSEEN)):
        padded[-int(is_top), label, draw] = weights[label]
        padded[-int(is_top), label, 1 : BUCKETS + 1] = (
            weights[label] * made_up_draws(len(UNSEEN), JEFFREYS)[draw]
        )
    return padded


def _steps(flagged: Array, rows: Array, block: CurveBlock) -> Array:
    """Rising with the score. A point that crosses a line of either class gets a step of its own."""
    points = block.sums("weight")
    each = np.maximum(points.totals, np.finfo(np.float64).tiny) / np.maximum(rows[:, block.group], 1)

    def place(above: Array) -> Array:
        distance = (above - flagged[:, block.group]) / each
        return np.floor(np.sign(distance) * _GROWTH * np.log1p(np.abs(distance) / _GROWTH * 1.5) + 1e-6)

    both = np.clip([place(points.above), place(points.above + points.at)], -_REACH, _REACH)
    return block.by_row((-both.sum(axis=(0, 1))).astype(np.int16))
