"""Loads, such as `flagged`, count the rows with no label too: those will be flagged like any others.

Every other figure leaves them out. So a load comes from a second reading of the rows, which keeps them, and
which is made only where there are some.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import CELLS, LOADS, REVIEWED
from cutline.engine.batches import ALL_ROWS, COSTS, IS_UNLABELLED, STANDS_FOR, Batch
from cutline.engine.curves.rows import PRECISION
from cutline.engine.groups import NO_LABEL, Groups
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.stored import STORED


def keeping_unlabelled(predictions: BoundPredictions) -> BoundPredictions:
    """For the second reading. The first has said all that there is to say of the rows."""
    return replace(predictions.quietly(), keeps_unlabelled=True)


def has_unlabelled(predictions: BoundPredictions, groups: Groups) -> bool:
    """Whether these groups have rows that only their loads count."""
    return predictions.may_lack_labels and bool(groups.frame[NO_LABEL].sum())


def lacks_their_scores(predictions: BoundPredictions) -> bool:
    """After the second reading: whether stored counts hold only the number of their unlabelled rows."""
    reading = predictions.observer.reading
    return predictions.stored is not None and reading is not None and reading.unlabelled > 0


def unknown_loads(predictions: BoundPredictions) -> str:
    return (
        f"{predictions.table.name} holds the number of its unlabelled rows but not their scores, so it "
        "cannot tell how many rows are flagged."
    )


def sums_over_all(sums: Sequence[str]) -> list[str]:
    return [ALL_ROWS + name for name in sums if name not in COSTS]


def with_labelled_apart(sums: Sequence[str], batch: Batch) -> Batch:
    """Rows that add to these sums only if they have a label, and to the `sums_over_all` in any case."""

    def summand(rows: Batch, name: str) -> Array:
        values = rows.summand(name)
        return np.ones(len(batch), np.int8) if values is None else values

    has_label = ~batch.extras[IS_UNLABELLED]
    labelled = batch.reweighted(batch.extras[STANDS_FOR]) if STANDS_FOR in batch.extras else batch
    extras = {STORED + name: summand(labelled, name) * has_label for name in sums}
    extras |= {STORED + name: summand(batch, name.removeprefix(ALL_ROWS)) for name in sums_over_all(sums)}
    extras = {name: values.astype(np.result_type(values, np.int64)) for name, values in extras.items()}
    if PRECISION in batch.extras:
        extras[PRECISION] = batch.extras[PRECISION]
    return replace(batch, weight=None, extras=extras)


def with_loads(frame: pl.DataFrame) -> pl.DataFrame:
    """A confusion frame with the `LOADS`. Where it lacks them, all its rows have labels."""
    if LOADS[0] in frame:
        return frame
    tp, fp, fn, tn = map(pl.col, CELLS)
    reviewed = pl.sum_horizontal(0, *(name for name in REVIEWED if name in frame))
    return frame.with_columns(**dict(zip(LOADS, (tp + fp, reviewed, fn + tn), strict=True)))
