"""A sweep as pieces in the order of its rows, so that a large one need never be held whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import polars as pl

from cutline.columns import LOADS
from cutline.engine.counting.confusion import Confusion
from cutline.engine.curves.sweep import count_points, every_score
from cutline.engine.memory import check_room
from cutline.engine.parallel import slices
from cutline.evaluation.loads import with_loads
from cutline.evaluation.passes import Evaluation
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
from cutline.stats.draws import Level

PIECE_ROWS = 1 << 15  # Polars keeps some tens of pieces in its queues.
_FEWER = "Or ask for fewer --thresholds, such as quantiles:200, or fewer --metrics or groups."
_TO_A_FILE = " `cutline sweep -o FILE.parquet` writes a piece at a time, and needs no such room."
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


class Sweep:
    """The rows of `Evaluation.sweep`, with any totals. The predictions are read here, and not again."""

    def __init__(
        self,
        evaluation: Evaluation,
        thresholds: Grid | Policy,
        metrics: Sequence[Metric],
        level: Level | None,
    ) -> None:
        self._predictions, self._rows, self._busy = evaluation.predictions, 0, 0
        self._metrics, self._level = metrics, level
        is_fixed = isinstance(thresholds, Policy) or thresholds == "all"
        spec = threshold_spec(self._predictions, (), metrics, level)
        fixed = thresholds if is_fixed else resolved_grid(evaluation, thresholds, spec)  # type: ignore[arg-type]
        if not self._predictions.keys.totals:
            self._pieces = self._of(evaluation, fixed)
            return
        views = {}

        def planned(view: Evaluation) -> pl.DataFrame:
            views[tuple(view.predictions.keys.names)] = self._of(view, fixed)
            return pl.DataFrame(schema=counted_columns(view.predictions, view.policy, metrics, level))

        # Totals are put in among the segments, so all the rows are held. Sorting by model copies them.
        evaluation.with_totals(planned)
        self._check_room(
            row_bytes(counted_columns(self._predictions, evaluation.policy, metrics, level))
            * (2 if self._predictions.keys.model else 1)
        )
        whole = evaluation.with_totals(
            lambda view: pl.concat(views.pop(tuple(view.predictions.keys.names))())
        )
        self._pieces = lambda: iter([whole])

    def pieces(self, held: Schema) -> Iterator[pl.DataFrame]:
        """Refuses first if the columns that the caller will hold, of all the rows, would not fit."""
        if held:
            self._check_room(row_bytes(held))
        return (rows for piece in self._pieces() for rows in piece.iter_slices(PIECE_ROWS))

    def _of(self, view: Evaluation, fixed: Grid | Policy) -> Callable[[], Iterator[pl.DataFrame]]:
        """How to make the pieces for one grouping. Their rows and memory are added to the sweep's."""
        predictions, metrics, level = view.predictions, self._metrics, self._level

        def complete(frame: pl.DataFrame) -> pl.DataFrame:
            return with_loads(frame) if _has_loads(predictions, metrics) else frame

        def table(confusion: Confusion, groups: pl.DataFrame) -> pl.DataFrame:
            return complete(confusion_table(predictions, confusion, groups, metrics, level))

        if isinstance(fixed, tuple):
            groups, confusion = confusion_at(view, fixed, metrics, level)
            described, step = groups.described(), max(PIECE_ROWS // len(fixed), 1)
            spec = threshold_spec(predictions, fixed, metrics, level)
            self._rows += len(described) * len(fixed)
            self._busy += 8 * len(groups) * len(spec.summands) * math.prod(spec.shape.values())
            return lambda: (table(confusion(at), described[at]) for at in slices(len(described), step))
        if fixed == "all":
            curves = curves_to_sweep(view, metrics, level)
            described = curves.rows.groups().described()
            self._rows += count_points(curves) + len(described)
            self._busy += 0 if curves.rows.on_disk else len(curves.rows) * curves.rows.data.bytes_per_row
            return lambda: every_score(curves, predictions.rule, partial(table, groups=described))
        whole = complete(sweep_table(view, fixed, metrics, level))  # A policy gives one row for each group.
        self._rows += len(whole)
        return lambda: iter([whole])

    def _check_room(self, each: int) -> None:
        if self._rows <= PIECE_ROWS:  # One piece is held in any case.
            return
        needed, what = self._busy + self._rows * each, f"A sweep of {self._rows:,} rows"
        check_room(
            self._predictions, needed, what, _FEWER + ("" if self._predictions.keys.totals else _TO_A_FILE)
        )


def counted_columns(
    predictions: BoundPredictions, policy: Policy, metrics: Sequence[Metric], level: Level | None
) -> pl.Schema:
    """The columns of a sweep's pieces: all but the metrics, and what those are computed from."""
    names = [metric.name for metric in metrics]
    rest = {
        name: dtype
        for name, dtype in sweep_columns(predictions, policy, metrics, level).items()
        if name not in names
    }
    loads = dict.fromkeys(LOADS, count_type(predictions, policy)) if _has_loads(predictions, metrics) else {}
    return predictions.schema({**confusion_columns(predictions, policy), **loads, **rest})


def _has_loads(predictions: BoundPredictions, metrics: Sequence[Metric]) -> bool:
    """Settled before a row is read, since the plan's metrics are."""
    return predictions.may_lack_labels and any(metric.reads_load for metric in metrics)


def row_bytes(columns: Schema) -> int:
    """Text is a view of 16 bytes, whose characters all the rows of a group share."""
    return sum(16 if dtype in (pl.String, pl.Binary) else 8 for dtype in columns.values())
