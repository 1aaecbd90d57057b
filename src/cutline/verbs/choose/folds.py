"""`choose --folds`: each fold's threshold is chosen on the other folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl

from cutline.columns import FOLD, working
from cutline.engine.batches import COSTS, IS_UNLABELLED, Batch
from cutline.engine.codes import scramble
from cutline.engine.curves.rows import Rows
from cutline.engine.curves.sorting import bytes_to_sort
from cutline.engine.reading.scan import HashColumn
from cutline.errors import ArgumentError, DataError
from cutline.evaluation.comparing import all_hashes
from cutline.evaluation.passes import Evaluation
from cutline.expressions import Column
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.keys import plain_key
from cutline.inputs.roles import bind_role
from cutline.metrics.record import Array

MOST_FOLDS = 100
_ROW = working("row")
_UNLABELLED_BIT = np.uint64(1 << 63)


@dataclass(frozen=True)
class Folds:
    """A key that holds the folds, or else how many to make."""

    name: str
    dtype: pl.DataType
    number: int | None = None

    @classmethod
    def of(cls, predictions: BoundPredictions, asked: Column | int) -> tuple[BoundPredictions, "Folds"]:
        """With the job that reads them."""
        table = predictions.table
        if isinstance(asked, int) or (isinstance(asked, str) and asked.isdecimal() and not table.has(asked)):
            predictions.needs_rows("A number of --folds")
            if not 2 <= int(asked) <= MOST_FOLDS:
                raise ArgumentError(f"--folds is a column, or a number from 2 to {MOST_FOLDS}, not {asked}.")
            return predictions, cls(FOLD, pl.Int64(), int(asked))
        key = plain_key(table, bind_role(table, asked, "--folds", "key"))
        if key.name in predictions.keys.names:
            raise ArgumentError(f'"{key.name}" is both a key and --folds. Keep one of the two.')
        return predictions.with_segments([key]), cls(key.name, key.dtype)

    @property
    def columns(self) -> Schema:
        return {self.name: self.dtype}

    def table(
        self,
        whole: Evaluation,
        predictions: BoundPredictions,
        choose: Callable[[Evaluation, Evaluation], pl.DataFrame],
    ) -> pl.DataFrame:
        """For each of the job's groups, a row for each fold. `choose` gets the other folds, and that one."""
        values = self._values(whole)
        fold_of = cache(self._fold_of)

        def side(fold: int, *, is_held: bool) -> Evaluation:
            rows = whole.keeping(lambda evaluation: (fold_of(evaluation) == fold) == is_held)
            return rows.by(predictions.keys.names, totals=predictions.keys.totals)

        tables = []
        for fold in range(len(values)):
            table = choose(side(fold, is_held=False), side(fold, is_held=True))
            value = pl.lit(values.slice(fold, 1)).first()
            tables.append(table.with_columns(value.alias(self.name)).with_row_index(_ROW))
        return pl.concat(tables, how="diagonal_relaxed").sort(_ROW, maintain_order=True)

    def _held(self, evaluation: Evaluation) -> tuple[Rows, HashColumn]:
        """With the hash that keeps rows together: those of a unit, or the models' rows of one case."""
        binding = evaluation.predictions
        hashes: HashColumn = "unit" if binding.unit else "id" if binding.id else "row"
        return evaluation.rows(
            *all_hashes(evaluation.predictions), *[hashes] * bool(self.number), peak=_peak
        ), hashes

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
        if hashes == "row":
            return _dealt(rows, self.number, is_wide=evaluation.predictions.wide)
        return (scramble(rows.data.extras[hashes]) % np.uint64(self.number)).astype(np.uint8)


def _dealt(rows: Rows, folds: int, *, is_wide: bool) -> Array:
    """Deal out the cases in the order of a hash of what they hold, so that the table's order does not matter.

    Unlabelled cases come last, and so the others get the same folds with them or without.
    """
    groups = rows.groups().merged(rows.groups().names)[1]
    content = np.concatenate(list(rows.map(partial(_content, groups))))
    case: Array | slice = slice(None)
    if is_wide:  # A case has a row for each model.
        cases, case = np.unique(rows.data.extras["row"], return_inverse=True)
        sums, highest = np.zeros((2, len(cases)), np.uint64)
        np.add.at(sums, case, content)
        np.maximum.at(highest, case, content)
        content = (sums & ~_UNLABELLED_BIT) | (highest & _UNLABELLED_BIT)
    fold = np.empty(len(content), np.uint8)
    fold[np.argsort(content)] = np.tile(np.arange(folds, dtype=np.uint8), len(fold) // folds + 1)[: len(fold)]
    return fold[case]


def _content(groups: Array, rows: Batch) -> Array:
    """A hash of each row, with the `_UNLABELLED_BIT` set if it has no label."""
    content = scramble(2 * groups[rows.group].astype(np.int64) + rows.positive)
    for values in (rows.score, rows.weight, *map(rows.extras.get, COSTS)):
        if values is not None:
            content = scramble(content ^ (values.astype(np.float64) + 0.0).view(np.uint64))
    is_unlabelled = rows.extras.get(IS_UNLABELLED, False)
    return np.where(is_unlabelled, content | _UNLABELLED_BIT, content & ~_UNLABELLED_BIT)


def _peak(batch: Batch) -> float:
    return 2 * batch.bytes_per_row + bytes_to_sort(batch)
