"""One pass over a job's rows, in this process or in pieces on its cluster."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Protocol, Self, TypeVar

from cutline.counting.audit import Audit
from cutline.counting.batches import Batch, Feed, Result
from cutline.counting.clues import Clues
from cutline.counting.groups import Groups
from cutline.counting.job import Job
from cutline.counting.scan import Extra, Scan, warn_of_unlabelled
from cutline.inputs.parts import Table
from cutline.observer import Quiet

TASK_ROWS = 1 << 23  # A larger Parquet file is split between its row groups.


class Additive(Protocol):
    """What a pass reduces rows to."""

    @property
    def groups(self) -> Groups: ...

    def plus(self, other: Self) -> Self: ...


Total = TypeVar("Total", bound=Additive)


def reduce_rows(job: Job, extras: Collection[Extra], reduce: Callable[[Feed], Total]) -> Total:
    """Reduce all the rows. On a cluster, each piece's result is added as it comes."""
    if job.cluster is None:
        return reduce(Scan(job, extras))
    pieces = _on_cluster(job, extras, reduce)
    total = next(pieces)
    for piece in pieces:
        total = total.plus(piece)
    warn_of_unlabelled(job, total.groups)
    return total


@dataclass(frozen=True)
class Look:
    """Work on batches that needs no groups, such as finding the scores' range."""

    job: Job

    @property
    def grid(self) -> tuple[float, ...] | None:
        return Scan(self.job).grid

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        """As `Feed.map`. The work must be picklable, and its results small."""
        if self.job.cluster is None:
            return Scan(self.job).map(work)
        return (result for piece in _on_cluster(self.job, (), partial(_mapped, work)) for result in piece)


def _mapped(work: Callable[[Batch], Result], feed: Feed) -> list[Result]:
    return list(feed.map(work))


@dataclass(frozen=True)
class _Task(Generic[Result]):
    """Runs on a worker. What is wrong with the rows is judged by the driver, over all of them."""

    job: Job
    number: int  # Of its part in the table.
    extras: Collection[Extra]
    reduce: Callable[[Feed], Result]

    def run(self) -> tuple[Result, Audit, Clues]:
        scan = Scan(self.job, self.extras, piece=self.number)
        return self.reduce(scan), scan.audit, scan.clues


def _on_cluster(job: Job, extras: Collection[Extra], reduce: Callable[[Feed], Result]) -> Iterator[Result]:
    assert job.cluster is not None
    scan, table = Scan(job, extras), job.binding.table
    alone = replace(job.settled(), cluster=None, observer=Quiet())
    # A piece would know neither its rows' places in the part, nor an aggregate such as max(score).
    is_divisible = "row" not in extras and table.is_row_by_row(scan.request())
    tasks = [
        _Task(
            replace(alone, binding=replace(job.binding, table=Table(table.name, (piece,)))),
            number,
            extras,
            reduce,
        )
        for number, part in enumerate(table.parts_for(scan.request()))
        for piece in (part.pieces(TASK_ROWS) if is_divisible else [part])
    ]
    total, clues, expected = Audit(), Clues(), scan.expected_rows()
    for result, audit, found in job.cluster.map(_Task.run, tasks, job.observer):
        total.add(audit)
        clues.add(found)
        job.observer.progress(total.rows // len(job.binding.scores), expected)
        yield result
    job.observer.reading = total.judge(job)
    clues.warn(job, job.observer.reading)
