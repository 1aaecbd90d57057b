"""A sweep as pieces in the order of its rows, so that a large one need never be held whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import polars as pl

from cutline.columns import LOADS
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.cuts import count_points, every_score
from cutline.engine.memory import check_room
from cutline.engine.parallel import slices
from cutline.evaluation.loads import with_loads
from cutline.evaluation.passes import Evaluation, with_total_marks
from cutline.evaluation.schema import confusion_columns, count_type, sweep_columns, threshold_spec
from cutline.evaluation.sweeps import (
    confusion_at,
    confusion_table,
    curves_to_sweep,
    resolved_grid,
    sweep_table,
)
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.metrics.record import Metric
from cutline.policies.grids import Grid
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level

PIECE_ROWS = 1 << 15  # Polars keeps some tens of pieces in its queues.
_PIECES_AT_ONCE = 8  # For the running sums, each query for which must wait for Polars' busy threads.
_IS_WRITTEN = ContextVar("is_written", default=False)


@contextmanager
def written_in_pieces() -> Iterator[None]:
    """The results of verbs that are called inside will be written as they come, and so need no room."""
    token = _IS_WRITTEN.set(True)
    try:
        yield
    finally:
        _IS_WRITTEN.reset(token)


def to_hold(columns: Schema) -> Schema:
    """Of a result's columns, those that whoever calls the verb will keep in memory."""
    return {} if _IS_WRITTEN.get() else columns


@dataclass(frozen=True)
class _Grouping:
    """The part of a sweep that has one set of keys."""

    pieces: Callable[[], Iterator[pl.DataFrame]]
    rows: int
    busy_bytes: int = 0  # What its pieces are made from.


@dataclass(frozen=True)
class _Contents:
    """What a sweep's rows hold. Pieces refer to this, since a cycle with the `Sweep` would keep its rows."""

    metrics: Sequence[Metric]
    level: Level | None

    def grouping(self, view: Evaluation, thresholds: Grid | Policy) -> _Grouping:
        if isinstance(thresholds, tuple):
            return self._on_grid(view, thresholds)
        if thresholds == "all":
            return self._at_every_score(view)
        table = self._with_loads(view, sweep_table(view, thresholds, self.metrics, self.level))
        return _Grouping(lambda: iter([table]), len(table))  # A policy gives one row for each group.

    def _on_grid(self, view: Evaluation, grid: tuple[float, ...]) -> _Grouping:
        groups, confusion = confusion_at(view, grid, self.metrics, self.level)
        described = groups.described()

        spec = threshold_spec(view.predictions, grid, self.metrics, self.level)
        block_rows = PIECE_ROWS if spec.buckets else _PIECES_AT_ONCE * PIECE_ROWS

        def pieces() -> Iterator[pl.DataFrame]:
            for some in slices(len(groups), max(block_rows // len(grid), 1)):
                block = confusion(some)
                for rows in slices(len(block), PIECE_ROWS):
                    yield self._table(view, described[some], block[rows])

        cells = len(groups) * math.prod(spec.shape.values())
        return _Grouping(pieces, len(groups) * len(grid), 8 * cells * len(spec.summands))

    def _at_every_score(self, view: Evaluation) -> _Grouping:
        curves = curves_to_sweep(view, self.metrics, self.level)
        described = curves.rows.groups().described()
        pieces = partial(every_score, curves, view.predictions.rule, partial(self._table, view, described))
        busy_bytes = 0 if curves.rows.on_disk else len(curves.rows) * curves.rows.data.bytes_per_row
        return _Grouping(pieces, count_points(curves) + len(described), busy_bytes)

    def _table(self, view: Evaluation, groups: pl.DataFrame, confusion: Confusion) -> pl.DataFrame:
        return self._with_loads(
            view, confusion_table(view.predictions, confusion, groups, self.metrics, self.level)
        )

    def _with_loads(self, view: Evaluation, frame: pl.DataFrame) -> pl.DataFrame:
        return with_loads(frame) if _has_loads(view.predictions, self.metrics) else frame


class Sweep:
    """The rows of `sweep_table`, with any totals. The predictions are read here, and not again."""

    def __init__(
        self,
        evaluation: Evaluation,
        thresholds: Grid | Policy,
        metrics: Sequence[Metric],
        level: Level | None,
    ) -> None:
        self._predictions = evaluation.predictions
        contents = _Contents(metrics, level)
        if not isinstance(thresholds, Policy) and thresholds != "all":
            spec = threshold_spec(self._predictions, (), metrics, level)
            thresholds = resolved_grid(evaluation, thresholds, spec)
        keys = evaluation.keys
        # The totals come first, because the segments' sweep may sort the rows in place.
        totals = [evaluation.by(names) for names in keys.groupings[1:]]
        of_totals = {tuple(view.keys.names): contents.grouping(view, thresholds) for view in totals}
        groupings = {tuple(keys.names): contents.grouping(evaluation, thresholds)} | of_totals
        self._rows = sum(grouping.rows for grouping in groupings.values())
        self._busy_bytes = sum(grouping.busy_bytes for grouping in groupings.values())
        self._pieces = groupings[tuple(keys.names)].pieces
        if keys.totals:
            # Totals are put in among the segments, so all the rows are held. Sorting by model copies them.
            copies = 2 if keys.model else 1
            self._check_room(
                copies * row_bytes(counted_columns(self._predictions, evaluation.policy, metrics, level))
            )
            tables = {names: pl.concat(grouping.pieces()) for names, grouping in groupings.items()}
            whole = with_total_marks(keys, tables)
            self._pieces = lambda: iter([whole])

    def pieces(self, kept_columns: Schema) -> Iterator[pl.DataFrame]:
        """Refuses first if the columns that the caller will keep, of all the rows, would not fit."""
        if kept_columns:
            self._check_room(row_bytes(kept_columns))
        return (rows for piece in self._pieces() for rows in piece.iter_slices(PIECE_ROWS))

    def _check_room(self, bytes_per_row: int) -> None:
        if self._rows <= PIECE_ROWS:  # One piece is held in any case.
            return
        remedy = (
            f"Or ask for fewer {spell('--thresholds')}, such as quantiles:200, "
            f"or fewer {spell('--metrics')} or groups."
        )
        if not self._predictions.keys.totals:
            remedy += " `cutline sweep -o FILE.parquet` writes a piece at a time, and needs no such room."
        needed = self._busy_bytes + self._rows * bytes_per_row
        check_room(self._predictions, needed, f"A sweep of {self._rows:,} rows", remedy)


def counted_columns(
    predictions: BoundPredictions, policy: Policy, metrics: Sequence[Metric], level: Level | None
) -> pl.Schema:
    """The columns of a sweep's pieces: all but the metrics, and what those are computed from."""
    columns = dict(confusion_columns(predictions, policy))
    if _has_loads(predictions, metrics):
        columns |= dict.fromkeys(LOADS, count_type(predictions, policy))
    names = [metric.name for metric in metrics]
    for name, dtype in sweep_columns(predictions, policy, metrics, level).items():
        if name not in names:
            columns[name] = dtype
    return predictions.schema(columns)


def _has_loads(predictions: BoundPredictions, metrics: Sequence[Metric]) -> bool:
    """Settled before a row is read, since the plan's metrics are."""
    return predictions.may_lack_labels and any(metric.reads_load for metric in metrics)


def row_bytes(columns: Schema) -> int:
    """Text is a view of 16 bytes, whose characters all the rows of a group share."""
    return sum(16 if dtype in (pl.String, pl.Binary) else 8 for dtype in columns.values())
