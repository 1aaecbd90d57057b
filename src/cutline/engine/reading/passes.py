"""One pass over a job's rows, in this process or in pieces on its cluster."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol, Self, TypeVar

from cutline.engine.batches import Batch, Batches
from cutline.engine.groups import Groups
from cutline.engine.parallel import Result
from cutline.engine.reading.scan import Extra, Scan, is_placed, warn_of_unlabelled
from cutline.engine.reading.validation import Validation
from cutline.engine.reading.wrong_columns import RowSample
from cutline.inputs.job import Job
from cutline.metrics.catalog import Catalog
from cutline.observer import Quiet
from cutline.sources.parts import Table

TASK_ROWS = 1 << 23  # A larger Parquet file is split between its row groups.


class Additive(Protocol):
    """What a pass reduces rows to."""

    @property
    def groups(self) -> Groups: ...

    def plus(self, other: Self) -> Self: ...


Total = TypeVar("Total", bound=Additive)


def reduce_rows(job: Job, extras: Collection[Extra], reduce: Callable[[Batches], list[Total]]) -> list[Total]:
    """Reduce all the rows. On a cluster, each piece's results are added as they come."""
    if job.cluster is None:
        return reduce(Scan(job, extras).by_keys())
    pieces = in_pieces(job, reduce, extras)
    totals = next(pieces)
    for piece in pieces:
        totals = [total.plus(part) for total, part in zip(totals, piece, strict=True)]
    warn_of_unlabelled(job, totals[0].groups)
    return totals


def quietly(job: Job) -> Job:
    """For a pass whose findings another pass reports."""
    return replace(job, observer=Quiet(loud=job.observer), checks_columns=False)


class ScorePass:
    """A first pass that reads no segments."""

    def __init__(self, job: Job, *, by_model: bool = False) -> None:
        is_by_model = by_model or job.binding.wide or job.binding.prevalence is not None
        self.job = quietly(replace(job.by(()), model=job.model if is_by_model else None))
        self.grid = job.binding.grid

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        """As `Batches.map`. The work must be picklable, and its results small."""
        if self.job.cluster is None:
            return Scan(self.job).by_keys().map(work)
        return (result for piece in in_pieces(self.job, partial(_mapped, work)) for result in piece)

    def pieces(self, reduce: Callable[[Batches], Result]) -> list[Result]:
        """One result for all the rows, or on a cluster one for each piece of them."""
        if self.job.cluster is None:
            return [reduce(Scan(self.job).by_keys())]
        return list(in_pieces(self.job, reduce))


def _mapped(work: Callable[[Batch], Result], batches: Batches) -> list[Result]:
    return list(batches.map(work))


def _on_worker(
    reduce: Callable[[Batches], Result], extras: Collection[Extra], task: tuple[int, Job]
) -> tuple[Result, Validation, RowSample]:
    """What is wrong with the rows is judged by the driver, over all of them."""
    number, job = task
    scan = Scan(job, extras, piece=number)
    return reduce(scan.by_keys()), scan.validation, scan.sample


def in_pieces(
    job: Job,
    reduce: Callable[[Batches], Result],
    extras: Collection[Extra] = (),
    *,
    one_each: bool = False,
) -> Iterator[Result]:
    """Reduce each piece of the table on the job's cluster. With `one_each`, a worker gets one large piece."""
    scan, table = Scan(job, extras), job.binding.table
    alone = replace(job, cluster=None, observer=Quiet(), curve_metrics=Catalog((), ()))
    # A piece would know neither its rows' places in the part, nor an aggregate such as max(score).
    is_divisible = not is_placed(extras) and table.is_row_by_row(scan.request())
    pieces = [
        (number, piece)
        for number, part in enumerate(table.parts_for(scan.request()))
        for piece in (part.pieces(TASK_ROWS) if is_divisible else [part])
    ]
    size = min(len(pieces), job.cluster.workers()) if one_each else len(pieces)
    tasks = []
    for first in range(size):
        numbers, parts = zip(*pieces[first::size], strict=True)
        binding = replace(job.binding, table=Table(table.name, parts), reopen=None)
        tasks.append((numbers[0], replace(alone, binding=binding)))
    total, sample, expected = Validation(), RowSample(), scan.expected_rows()
    for result, validation, found in job.cluster.map(
        partial(_on_worker, reduce, extras), tasks, job.observer
    ):
        total.add(validation)
        sample.add(found)
        job.observer.progress(total.rows // len(job.binding.scores), expected)
        yield result
    job.observer.reading = total.judge(job)
    sample.warn(job, job.observer.reading)
