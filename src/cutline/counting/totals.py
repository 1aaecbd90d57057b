"""Totals beside segments: the same counts or rows, grouped by fewer keys."""

from collections.abc import Callable
from typing import TypeVar

import polars as pl

from cutline.counting.counts import Counts
from cutline.counting.groups import key_order
from cutline.counting.job import TOTAL_OVER, Job
from cutline.counting.rows import Rows

Data = TypeVar("Data", Counts, Rows)


def levels(job: Job) -> list[list[str]]:
    """The keys of each grouping in the result: all of them, then each segment key alone, then none."""
    if not job.totals:
        return [job.names]
    model = ["model"] if job.model else []
    singles = [[*model, key.name] for key in job.segments] if len(job.segments) > 1 else []
    return [job.names, *singles, model]


def with_totals(job: Job, data: Data, table: Callable[[Data], pl.DataFrame]) -> pl.DataFrame:
    """The table of the segments, and under `totals` each model's totals after its segments."""
    tables = [table(data)]
    for names in levels(job)[1:]:
        # Rolling rows up uses them up, so all but the last total work on a copy.
        spare = data.copy() if isinstance(data, Rows) and names != levels(job)[-1] else data
        tables.append(table(spare.rolled(names)))
    return stacked(job, tables)


def stacked(job: Job, tables: list[pl.DataFrame]) -> pl.DataFrame:
    """One table from the tables of the `levels`."""
    if not job.totals:
        return tables[0]
    marked = [
        table.with_columns(
            pl.lit(", ".join(n for n in job.names if n not in names) or None, pl.String).alias(TOTAL_OVER)
        )
        for table, names in zip(tables, levels(job), strict=True)
    ]
    whole = pl.concat(marked, how="diagonal_relaxed")
    return whole.sort(key_order(whole["model"]), nulls_last=True, maintain_order=True) if job.model else whole
