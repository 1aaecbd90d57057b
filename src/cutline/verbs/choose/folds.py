"""`choose --folds`: each fold's threshold is chosen on the other folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from cutline.columns import FOLD, working
from cutline.engine.batches import COSTS, IS_UNLABELLED, Batch
from cutline.engine.codes import scramble
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.reading.scan import HashColumn
from cutline.errors import ArgumentError, DataError
from cutline.evaluation import Evaluation, all_hashes
from cutline.expressions import Column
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
        values = self._values(whole)
        fold_of = cache(self._fold_of)

        def side(fold: int, *, is_held: bool) -> Evaluation:
            rows = whole.keeping(lambda evaluation: (fold_of(evaluation) == fold) == is_held)
            return rows.by(job.names, totals=job.totals)

        tables = []
        for fold in range(len(values)):
            table = choose(side(fold, is_held=False), side(fold, is_held=True))
            value = pl.lit(values.slice(fold, 1)).first()
            tables.append(table.with_columns(value.alias(self.name)).with_row_index(_ROW))
        return pl.concat(tables, how="diagonal_relaxed").sort(_ROW, maintain_order=True)

    def _held(self, evaluation: Evaluation) -> tuple[Rows, HashColumn]:
        """With the hash that keeps rows together: those of a unit, or the models' rows of one case."""
        binding = evaluation.job.binding
        hashes: HashColumn = "unit" if binding.unit else "id" if binding.id else "row"
        return evaluation.hold(*all_hashes(evaluation.job), *[hashes] * bool(self.number), peak=_peak), hashes

    def _values(self, whole: Evaluation) -> pl.Series:
        if self.number:
            return pl.int_range(1, self.number + 1, eager=True)
        values = self._held(whole)[0].groups().merged([self.name])[0].keys.to_series()
        if not 2 <= len(values) <= MOST_FOLDS:
            raise DataError(f'--folds takes 2 to {MOST_FOLDS} folds, and "{self.name}" has {len(values):,}.')
        return values

    def _fold_of(self, evaluation: Evaluation) -> Array:
        """For each held row, the place of its fold among the `_values`."""
        rows, hashes = self._held(evaluation)
        if not self.number:
            return np.asarray(rows.groups().merged([self.name])[1].astype(np.uint8)[rows.data.group])
        cases = _by_content(rows.data) if hashes == "row" else rows.data.extras[hashes]
        return (scramble(cases) % np.uint64(self.number)).astype(np.uint8)


def _by_content(rows: Batch) -> Array:
    """A number for each row's case, from what the case holds and not from where it stands in the table.

    Cases that hold the same are numbered on, so that they spread over the folds.
    """
    kind = rows.positive + 2 * rows.extras.get(IS_UNLABELLED, False)
    content = scramble(4 * rows.group.astype(np.int64) + kind)
    for values in (rows.score, rows.weight, *map(rows.extras.get, COSTS)):
        if values is not None:
            content = scramble(content ^ (values.astype(np.float64) + 0.0).view(np.uint64))
    frame = pl.DataFrame({"case": rows.extras["row"], "content": content >> np.uint64(24)})
    cases = frame.group_by("case").sum()
    numbered = pl.col("content") * 2**8 + pl.int_range(pl.len(), dtype=pl.UInt64).over("content")
    return frame.join(cases.select("case", number=numbered), "case", maintain_order="left")[
        "number"
    ].to_numpy()


def _peak(batch: Batch) -> float:
    return 2 * batch.bytes_per_row + bytes_to_sort(batch)
