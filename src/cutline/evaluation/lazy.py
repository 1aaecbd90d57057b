"""Running an `Evaluation`: now, or when a LazyFrame is collected."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import polars as pl

from cutline.engine.cluster import Cluster
from cutline.engine.parallel import Result
from cutline.errors import DataError
from cutline.evaluation import Evaluation
from cutline.evaluation.settling import evaluation_of
from cutline.expressions import column
from cutline.inputs.job import Job, refreshed
from cutline.sources.unstable import defer


def evaluate(job: Job, compute: Callable[[Evaluation], Result]) -> Result:
    """Compute from the job's files as they are now. A result that may blend two versions is refused."""
    job = refreshed(job)
    try:
        try:
            return compute(evaluation_of(job))
        except DataError as error:
            if (table := job.binding.table.unbundled(str(error))) is None:
                raise
        # Read one by one, small files show which of them is at fault.
        return compute(evaluation_of(replace(job, binding=replace(job.binding, table=table))))
    finally:
        for changed in filter(None, (listing.rewritten() for listing in job.binding.table.listings)):
            raise DataError(f"{changed} changed while it was being read. Run this again once it is written.")


def deferred(job: Job, compute: Callable[[Evaluation], pl.DataFrame], schema: pl.Schema) -> pl.LazyFrame:
    """A result that is computed when collected, out of reach of an optimizer that would skip checks."""
    return deferred_pieces(job, lambda evaluation: [compute(evaluation)], schema)


def deferred_pieces(
    job: Job, compute: Callable[[Evaluation], Iterable[pl.DataFrame]], schema: pl.Schema
) -> pl.LazyFrame:
    """As `deferred`, for a result that comes in pieces. `compute` has read the rows when it returns."""
    job = replace(job, cluster=Cluster.of(job.cluster))  # Refuses a bad one now, and keeps local workers.
    return defer(lambda: (conformed(piece, schema) for piece in evaluate(job, compute)), schema)


def conformed(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Just these columns, with these types."""
    return table.select(column(name).cast(dtype) for name, dtype in schema.items())
