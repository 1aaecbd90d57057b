"""The cases that a model has no row for, though another model or the table of labels has."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import NO_LABEL_COLUMN, working
from cutline.engine.batches import Batch, Batches
from cutline.engine.counting.counter import grown
from cutline.engine.curves.blocks import run_starts
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import SEEN
from cutline.engine.positions import joined_by
from cutline.engine.reading.scan import Scan
from cutline.evaluation.passes import Evaluation
from cutline.expressions import column
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.sources.labels import unpredicted_per_row
from cutline.sources.parts import Role

ABSENT_CASES, UNPREDICTED = working("absent cases"), working("unpredicted")
_CHECKSUM, _MODELS = working("checksum"), working("models")
_BYTES_PER_ROW, _FEWEST_ROWS = 20, 1 << 22  # While ids are sorted.
_ROWS_AT_ONCE = 1 << 18


def with_cases_elsewhere(
    predictions: BoundPredictions, groups: pl.DataFrame, held: Rows | None = None
) -> pl.DataFrame:
    """Groups with their `SEEN` rows gain the `ABSENT_CASES` of other models, and the `UNPREDICTED` labels.

    The latter have no segment, so each segment gets its share, and so do the rows that a filter leaves out.
    Without `held` rows that are all of the job's, this reads the ids.
    """
    binding, seen, absent = predictions, pl.col(SEEN), pl.lit(0)
    if binding.model_column is not None and groups["model"].n_unique() > 1:
        if binding.id is not None and not _have_same_cases(
            predictions, held or Scan(_ids_alone(predictions), ["id"])
        ):
            rows = held or Evaluation(_ids_alone(predictions)).rows("id")
            groups = joined_by(
                groups, _cases_of_others(predictions, rows), predictions.keys.names, [ABSENT_CASES]
            )
            absent = pl.col(ABSENT_CASES).fill_null(0)
        elif binding.shares_cases:  # Counts hold no ids, but a model lacks at least so many.
            absent = (
                seen.max().over([column(key.name) for key in predictions.keys.segments] or pl.lit(0)) - seen
            )
    groups = groups.with_columns(absent.alias(ABSENT_CASES))
    cases = seen + pl.col(ABSENT_CASES)
    of_model = cases.sum().over("model") if predictions.keys.model else cases.sum()
    unpredicted = unpredicted_per_row(binding.table) * seen.sum() / len(binding.scores)
    return groups.with_columns((unpredicted * cases / of_model).alias(UNPREDICTED))


def _have_same_cases(predictions: BoundPredictions, batches: Batches) -> bool:
    """Whether the hashes of the ids add up alike for all models in each segment. That takes no memory."""
    sums = np.zeros(0, np.uint64)
    for group, ids in batches.map(lambda batch: (batch.group, batch.extras["id"])):
        sums = grown(sums, batches.size())
        np.add.at(sums, group, ids)
    keys = batches.groups().keys
    checksum = pl.Series(_CHECKSUM, grown(sums, len(keys))[: len(keys)])
    alike = keys.with_columns(checksum).group_by(
        *(column(key.name) for key in predictions.keys.segments), _CHECKSUM
    )
    return bool((alike.len(_MODELS)[_MODELS] == keys["model"].n_unique()).all())


def _cases_of_others(predictions: BoundPredictions, rows: Rows) -> pl.DataFrame:
    """For each model and segment, its `ABSENT_CASES`.

    A case is an id or, where ids repeat from segment to segment, an id in a segment.
    """
    models, model = rows.groups().merged(["model"])
    segments, segment = rows.groups().merged([key.name for key in predictions.keys.segments])
    shape = len(segments), len(models)
    by_id, by_segment = np.zeros((2, *shape), np.int64)
    has_repeats = False
    for case, cell in _in_order_of_case(rows, np.ravel_multi_index((segment, model), shape)):
        own_segment, own_model = np.unravel_index(cell, shape)
        by_segment += _absent(own_segment[run_starts(case, own_segment)], cell, shape)
        # A segment may go by the score. The case then counts in the first that any model has it in.
        starts = run_starts(case)
        home = own_segment[starts]
        number = np.arange(len(starts)).repeat(np.diff(starts, append=len(case)))
        scored = np.sort(number * len(models) + own_model)
        has_repeats |= len(run_starts(scored)) < len(scored)
        by_id += _absent(home, home[scored // len(models)] * len(models) + scored % len(models), shape)
    absent = by_segment if has_repeats else by_id
    each_segment, each_model = np.indices(shape).reshape(2, -1)
    keys = [models.frame["model"][each_model], *(key[each_segment] for key in segments.keys)]
    return pl.DataFrame([*keys, pl.Series(ABSENT_CASES, absent.ravel())])


def _ids_alone(predictions: BoundPredictions) -> BoundPredictions:
    """The job that keeps every row with an id, whatever its label and score."""
    binding, value = predictions, pl.col("_")
    assert binding.id is not None
    weight = binding.weight and replace(binding.weight, then=value.ne_missing(0).cast(pl.Float32))
    return replace(
        predictions.quietly().by_class(False).with_keys(totals=False),
        label=Role("--label", NO_LABEL_COLUMN, NO_LABEL_COLUMN, "class"),
        scores=(replace(binding.id, then=value.is_not_null().cast(pl.Float32)),),
        weight=weight,
        many=None,
        costs={},
        missing="drop",
        keeps_unlabelled=True,
        cluster=None,
        recalibration=None,
        recalibration_keys=(),
        negative_weights=None,
    )


def _in_order_of_case(rows: Rows, cells: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct pair of an id's hash and its group's cell, sorted, in blocks that split no case.

    The cell takes the hash's last bits, so that plain integers are sorted. Memory holds a share at a time.
    """
    mask = np.uint64(2 ** int(cells.max()).bit_length() - 1)
    shares = math.ceil(len(rows) / max(rows.room / _BYTES_PER_ROW, _FEWEST_ROWS))

    def packed(share: int, batch: Batch) -> Array:
        ids = batch.extras["id"]
        pairs = (ids & ~mask) | cells[batch.group].astype(np.uint64)
        return np.asarray(pairs if shares == 1 else pairs[ids % np.uint64(shares) == share])

    for share in range(shares):
        pairs = np.concatenate(list(rows.map(partial(packed, share))))
        pairs.sort()
        for block in np.split(pairs, np.searchsorted(pairs, pairs[_ROWS_AT_ONCE::_ROWS_AT_ONCE] & ~mask)):
            if len(block):
                distinct = block[run_starts(block)]
                yield distinct & ~mask, (distinct & mask).astype(np.intp)


def _absent(segments: Array, cells: Array, shape: tuple[int, int]) -> Array:
    """Each segment's cases less each model's, from the segment of every case and the cell of every score."""
    cases = np.bincount(segments, minlength=shape[0])
    return np.asarray(cases[:, None] - np.bincount(cells, minlength=math.prod(shape)).reshape(shape))
