"""The cases that a model has no row for, though another model or the table of labels has."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import NO_LABEL_COLUMN, working
from cutline.engine.batches import Batch
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import SEEN
from cutline.engine.positions import joined_by
from cutline.engine.reading.passes import quietly
from cutline.evaluation import Evaluation
from cutline.expressions import column
from cutline.metrics.record import Array
from cutline.sources.labels import unpredicted_per_row
from cutline.sources.parts import Role
from cutline.spec.job import Job

ABSENT_CASES, UNPREDICTED = working("absent cases"), working("unpredicted")
_BYTES_PER_ROW, _FEWEST_ROWS = 96, 1 << 22  # While ids are compared.


def with_cases_elsewhere(job: Job, groups: pl.DataFrame, held: Rows | None = None) -> pl.DataFrame:
    """Groups with their `SEEN` rows gain the `ABSENT_CASES` of other models, and the `UNPREDICTED` labels.

    The latter have no segment, so each segment gets its share, and so do the rows that a filter leaves out.
    Without `held` rows that are all of the job's, this reads the ids.
    """
    binding, seen, absent = job.binding, pl.col(SEEN), pl.lit(0)
    if binding.model is not None and groups["model"].n_unique() > 1:
        if binding.id is not None:
            rows = Evaluation(_ids_alone(job, binding.id)).hold("id") if held is None else held
            groups = joined_by(groups, _cases_of_others(job, rows), job.names, [ABSENT_CASES])
            absent = pl.col(ABSENT_CASES).fill_null(0)
        elif binding.shares_cases:  # Counts hold no ids, but a model lacks at least so many.
            absent = seen.max().over([column(key.name) for key in job.segments] or pl.lit(0)) - seen
    groups = groups.with_columns(absent.alias(ABSENT_CASES))
    cases = seen + pl.col(ABSENT_CASES)
    of_model = cases.sum().over("model") if job.model else cases.sum()
    unpredicted = unpredicted_per_row(binding.table) * seen.sum() / len(binding.scores)
    return groups.with_columns((unpredicted * cases / of_model).alias(UNPREDICTED))


def _cases_of_others(job: Job, rows: Rows) -> pl.DataFrame:
    """For each model and segment, its `ABSENT_CASES`.

    A case is an id or, where ids repeat from segment to segment, an id in a segment.
    """
    models, model = rows.groups().merged(["model"])
    segments, segment = rows.groups().merged([key.name for key in job.segments])
    shape = len(models), len(segments)
    by_id, by_segment = np.zeros((2, *shape), np.int64)
    has_repeats = False
    shares = math.ceil(len(rows) / max(rows.room / _BYTES_PER_ROW, _FEWEST_ROWS))
    for share in range(shares):
        group, ids = _share_of_ids(rows, share, shares)
        found = pl.DataFrame({"model": model[group], "segment": segment[group], "id": ids}).unique()
        by_segment += _absent(found, shape)
        if len(segments) > 1:
            has_repeats |= found.n_unique(["model", "id"]) < len(found)
            # A segment may go by the score. The case then counts in the first that any model has it in.
            by_id += _absent(found.with_columns(pl.col("segment").min().over("id")), shape)
    absent = by_id if len(segments) > 1 and not has_repeats else by_segment
    each_model, each_segment = np.indices(shape).reshape(2, -1)
    keys = [models.frame["model"][each_model], *(key[each_segment] for key in segments.keys)]
    return pl.DataFrame([*keys, pl.Series(ABSENT_CASES, absent.ravel())])


def _ids_alone(job: Job, id: Role) -> Job:
    """The job that keeps every row with an id, whatever its label and score."""
    binding, value = job.binding, pl.col("_")
    weight = binding.weight and replace(binding.weight, then=value.ne_missing(0).cast(pl.Float32))
    binding = replace(
        binding,
        label=Role("--label", NO_LABEL_COLUMN, NO_LABEL_COLUMN, "class"),
        scores=(replace(id, then=value.is_not_null().cast(pl.Float32)),),
        weight=weight,
        many=None,
        costs={},
        missing="drop",
    )
    plain = replace(quietly(job), binding=binding, keeps_unlabelled=True, per_class=False, totals=False)
    return replace(plain, cluster=None, recalibration=None, negative_weights=None)


def _share_of_ids(rows: Rows, share: int, shares: int) -> tuple[Array, Array]:
    """The groups and hashed ids of so large a share of the cases, so that memory stays within its limit."""

    def picked(batch: Batch) -> tuple[Array, Array]:
        ids = batch.extras["id"]
        kept = ids % np.uint64(shares) == share
        return batch.group[kept], ids[kept]

    groups, ids = zip(*rows.map(picked), strict=True)
    return np.concatenate(groups), np.concatenate(ids)


def _absent(found: pl.DataFrame, shape: tuple[int, int]) -> Array:
    """From distinct rows of model, segment and id: each segment's cases, less those of each model."""
    cases = np.bincount(found.unique(["segment", "id"])["segment"].to_numpy(), minlength=shape[1])
    cells = np.ravel_multi_index((found["model"].to_numpy(), found["segment"].to_numpy()), shape)
    return np.asarray(cases - np.bincount(cells, minlength=math.prod(shape)).reshape(shape))
