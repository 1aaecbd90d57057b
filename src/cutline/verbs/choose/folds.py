"""`choose --folds`: each fold's threshold is chosen on the other folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutline.columns import FOLD, working
from cutline.engine.batches import Batch
from cutline.engine.codes import scramble
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.errors import ArgumentError, DataError
from cutline.evaluation import Evaluation, all_hashes
from cutline.expressions import Column, column
from cutline.metrics.record import Array
from cutline.spec.job import Job, Schema, with_segments
from cutline.spec.roles import bind_role
from cutline.spec.segments import plain_key

MOST_FOLDS = 100
_ROW = working("row")


@dataclass(frozen=True)
class Folds:
    """A key that holds the folds, or else how many to make."""

    name: str
    dtype: pl.DataType
    number: int | None = None

    @classmethod
    def of(cls, job: Job, asked: Column | int) -> tuple[Job, "Folds"]:
        """With the job that reads them."""
        table = job.binding.table
        if isinstance(asked, int) or (isinstance(asked, str) and asked.isdecimal() and not table.has(asked)):
            job.needs_rows("A number of --folds")
            if not 2 <= int(asked) <= MOST_FOLDS:
                raise ArgumentError(f"--folds is a column, or a number from 2 to {MOST_FOLDS}, not {asked}.")
            return job, cls(FOLD, pl.Int64(), int(asked))
        key = plain_key(table, bind_role(table, asked, "--folds", "key"))
        if key.name in job.names:
            raise ArgumentError(f'"{key.name}" is both a key and --folds. Keep one of the two.')
        return with_segments(job, [key]), cls(key.name, key.dtype)

    @property
    def columns(self) -> Schema:
        return {self.name: self.dtype}

    def table(
        self, whole: Evaluation, job: Job, choose: Callable[[Evaluation, Evaluation], pl.DataFrame]
    ) -> pl.DataFrame:
        """For each of the job's groups, a row for each fold. `choose` gets the other folds, and that one."""
        tables = []
        for value, held in self._masks(whole):
            sides = (whole.keeping(mask).by(job.names, totals=job.totals) for mask in (~held, held))
            tables.append(choose(*sides).with_columns(value.first().alias(self.name)).with_row_index(_ROW))
        return pl.concat(tables, how="vertical_relaxed").sort(_ROW, maintain_order=True)

    def _masks(self, whole: Evaluation) -> Iterator[tuple[pl.Expr, Array]]:
        """A unit's rows stay together, and so do the models' rows of one id."""
        binding = whole.job.binding
        hashes = "unit" if binding.unit else "id" if binding.id else "row"
        rows = whole.hold(*all_hashes(whole.job), *[hashes] * bool(self.number), peak=_peak)
        if self.number:
            values = pl.int_range(1, self.number + 1, eager=True)
            fold = (scramble(rows.data.extras[hashes]) % np.uint64(self.number)).astype(np.uint8)
        else:
            folds, place = rows.groups().merged([self.name])
            values = folds.keys.select(column(self.name)).to_series()
            if not 2 <= len(values) <= MOST_FOLDS:
                raise DataError(
                    f'--folds takes 2 to {MOST_FOLDS} folds, and "{self.name}" has {len(values):,}.'
                )
            fold = place.astype(np.uint8)[rows.data.group]
        return ((pl.lit(values.slice(k, 1)), fold == k) for k in range(len(values)))


def _peak(batch: Batch) -> float:
    return 2 * batch.bytes_per_row + bytes_to_sort(batch)
