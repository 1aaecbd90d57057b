"""Stored counts of many classes as batches of cases, whose `by_class` gives the bins of each class."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, CLASS, DISTANCE, PREDICTED
from cutline.engine.batches import BUCKETS, Batch
from cutline.engine.groups import NOT_ADDING_UP
from cutline.engine.reading.class_columns import ClassColumn
from cutline.engine.reading.stored_counts import StoredDecoder
from cutline.metrics.record import Array
from cutline.sources.classes import NO_CLASS
from cutline.sources.parts import Role
from cutline.stored.format import STORED, UNNORMALIZED


class StoredClassDecoder(StoredDecoder):
    """Its batches are as those of `ClassDecoder`."""

    def batches(self, identities: Mapping[str, Role]) -> Iterator[Batch]:
        if (every := self._heavy_rows()) is None:
            return
        binding, many = self.predictions, self.predictions.classes
        assert many is not None
        column = ClassColumn(many.known, binding.label)
        place, actual, predicted = (column.places(self.columns[name]) for name in (CLASS, ACTUAL, PREDICTED))
        bins, is_case = self._numbers("bin"), place == NO_CLASS
        good = self._count_stored(every, np.isnan(bins), is_case)
        unnormalized = np.nan_to_num(self._numbers(STORED + UNNORMALIZED)) * is_case
        self.row_counts.append((NOT_ADDING_UP, np.bincount(every.group, unnormalized).astype(np.int64)))
        self.validation.not_adding_up += int(unnormalized.sum())
        own, others = np.flatnonzero(good & is_case), np.flatnonzero(good & ~is_case)
        is_paired = many.multilabel or min(actual[own].min(initial=0), predicted[own].min(initial=0)) >= 0
        self._check_whole(every[own], bins[own], len(many.known), is_known=is_paired and not column.unknown)
        rows = self._on_grid(every[others], bins[others])
        rows = replace(rows, group=rows.group * np.int32(len(many.known)) + place[others])
        cases = replace(every[own], positive=np.ones(len(own), bool), score=-bins[own].astype(np.float32))
        distance = np.abs(actual[own] - predicted[own])
        cases = cases.with_extras(**{ACTUAL: actual[own], PREDICTED: predicted[own], DISTANCE: distance})
        self.validation.rows += int(cases.extras[STORED + "rows"].sum())
        yield replace(_in_buckets(cases) if "row" in self.wanted else cases, by_class=lambda: rows)


def _in_buckets(cells: Batch) -> Batch:
    """Each cell's cases spread over the buckets at random, as hashing them one by one would have done.

    Unequal weights count as so many equal ones as have the same spread (Kish). Only weights can be resampled
    from these, since a cell does not tell how its cases differed in anything else.
    """
    assert cells.weight is not None
    rng, weight = np.random.default_rng(int(cells.extras[STORED + "rows"].sum())), cells.weight
    sizes = np.rint(weight / cells.extras[STORED + "weight_squared"] * weight).astype(np.int64).clip(1)
    large, small = np.flatnonzero(sizes > BUCKETS), np.flatnonzero(sizes <= BUCKETS)
    spread = rng.multinomial(sizes[large], np.full(BUCKETS, 1 / BUCKETS))
    (filled, buckets), singles = np.nonzero(spread), np.repeat(small, sizes[small])
    cell = np.concatenate([large[filled], singles])
    cases = np.concatenate([spread[filled, buckets], np.ones(len(singles), np.int64)])
    is_first = pl.Series(cell).is_first_distinct().to_numpy()

    def shared(values: Array) -> Array:
        if values.dtype.kind == "f":
            return values * (cases / sizes[cell])
        return cases if weight.dtype.kind == "i" else values * is_first

    rows = cells[cell]
    sums = {name: shared(values) for name, values in rows.extras.items() if name.startswith(STORED)}
    hashes = np.concatenate([buckets, rng.integers(0, BUCKETS, len(singles))]).astype(np.uint64)
    return replace(rows, weight=shared(weight[cell])).with_extras(**sums, row=hashes)
