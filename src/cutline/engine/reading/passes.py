"""One pass over a job's rows, in this process or in pieces on its cluster."""

from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Protocol, Self, TypeVar

from cutline.engine.batches import Batch, Batches
from cutline.engine.groups import Groups
from cutline.engine.parallel import Result
from cutline.engine.reading.scan import Extra, Scan, is_placed, warn_of_unlabelled
from cutline.engine.reading.validation import Validation
from cutline.engine.reading.wrong_columns import RowSample
from cutline.inputs.bound import BoundPredictions
from cutline.observer import Quiet
from cutline.policies.policy import Policy
from cutline.sources.parts import Table
from cutline.spelling import is_command_line, on_command_line

TASK_ROWS = 1 << 23  # A larger Parquet file is split between its row groups.


class Additive(Protocol):
    """What a pass reduces rows to."""

    @property
    def groups(self) -> Groups: ...

    def plus(self, other: Self) -> Self: ...


Total = TypeVar("Total", bound=Additive)


def reduce_rows(
    predictions: BoundPredictions,
    policy: Policy,
    extras: Collection[Extra],
    reduce: Callable[[Batches], list[Total]],
) -> list[Total]:
    """Reduce all the rows. On a cluster, each piece's results are added as they come."""
    if predictions.cluster is None:
        return reduce(Scan(predictions, extras, policy=policy).by_keys())
    pieces = in_pieces(predictions, reduce, extras, policy=policy)
    totals = next(pieces)
    for piece in pieces:
        totals = [total.plus(part) for total, part in zip(totals, piece, strict=True)]
    warn_of_unlabelled(predictions, totals[0].groups)
    return totals


class ScorePass:
    """A first pass that reads no segments."""

    def __init__(self, predictions: BoundPredictions, *, by_model: bool = False) -> None:
        is_by_model = by_model or predictions.wide or predictions.prevalence is not None
        self.predictions = (
            predictions.by(()).with_keys(model=predictions.keys.model if is_by_model else None).quietly()
        )
        self.grid = predictions.grid

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        """As `Batches.map`. The work must be picklable, and its results small."""
        if self.predictions.cluster is None:
            return Scan(self.predictions).by_keys().map(work)
        return (result for piece in in_pieces(self.predictions, partial(_mapped, work)) for result in piece)

    def pieces(self, reduce: Callable[[Batches], Result]) -> list[Result]:
        """One result for all the rows, or on a cluster one for each piece of them."""
        if self.predictions.cluster is None:
            return [reduce(Scan(self.predictions).by_keys())]
        return list(in_pieces(self.predictions, reduce))


def _mapped(work: Callable[[Batch], Result], batches: Batches) -> list[Result]:
    return list(batches.map(work))


def _on_worker(
    reduce: Callable[[Batches], Result],
    extras: Collection[Extra],
    policy: Policy | None,
    for_command_line: bool,
    task: tuple[int, BoundPredictions],
) -> tuple[Result, Validation, RowSample]:
    """What is wrong with the rows is judged by the driver, over all of them."""
    number, predictions = task
    scan = Scan(predictions, extras, piece=number, policy=policy)
    with on_command_line() if for_command_line else nullcontext():
        return reduce(scan.by_keys()), scan.validation, scan.sample


def in_pieces(
    predictions: BoundPredictions,
    reduce: Callable[[Batches], Result],
    extras: Collection[Extra] = (),
    *,
    policy: Policy | None = None,
    one_each: bool = False,
) -> Iterator[Result]:
    """Reduce each piece of the table on the job's cluster. With `one_each`, a worker gets one large piece."""
    scan, table = Scan(predictions, extras), predictions.table
    alone = replace(
        predictions,
        cluster=None,
        observer=Quiet(checks_columns=predictions.observer.checks_columns),
        reopen=None,
    )
    # A piece would know neither its rows' places in the part, nor an aggregate such as max(score).
    is_divisible = not is_placed(extras) and table.is_row_by_row(scan.request())
    pieces = [
        (number, piece)
        for number, part in enumerate(table.parts_for(scan.request()))
        for piece in (part.pieces(TASK_ROWS) if is_divisible else [part])
    ]
    size = min(len(pieces), predictions.cluster.workers()) if one_each else len(pieces)
    tasks = []
    for first in range(size):
        numbers, parts = zip(*pieces[first::size], strict=True)
        tasks.append((numbers[0], replace(alone, table=Table(table.name, parts))))
    total, sample, expected = Validation(), RowSample(), scan.expected_rows()
    for result, validation, found in predictions.cluster.map(
        partial(_on_worker, reduce, extras, policy, is_command_line()), tasks, predictions.observer
    ):
        total.add(validation)
        sample.add(found)
        predictions.observer.progress(total.rows // len(predictions.scores), expected)
        yield result
    predictions.observer.reading = total.judge(predictions)
    sample.warn(predictions, predictions.observer.reading)
