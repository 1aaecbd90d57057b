"""The adapters for stored counts. Each stored row acts as one heavy row at the edge of its bin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, CLASS, MARKER, PREDICTED
from cutline.engine.batches import BUCKETS, IS_UNLABELLED, Batch
from cutline.engine.groups import NO_LABEL, NO_SCORE, NOT_ADDING_UP, OUTSIDE_0_1, SEEN
from cutline.engine.numbering import encode
from cutline.engine.reading.class_column import ClassColumn
from cutline.engine.reading.many_classes import with_errors
from cutline.engine.reading.validation import FAULTS, ChunkRows, Fault
from cutline.errors import DataError
from cutline.inputs.class_binding import ManyClasses
from cutline.metrics.record import Array
from cutline.policies.grids import upward
from cutline.sources.classes import NO_CLASS
from cutline.sources.parts import Part
from cutline.sources.roles import Role
from cutline.spelling import spell
from cutline.stored import LEFT_OUT, STORED, UNNORMALIZED, Description, columns_of
from cutline.stored.grid import needs_thresholds

_ROWS = STORED + "rows"
_IMPROBABLE = STORED + "improbable"
_WEIGHT_SQUARED = STORED + "weight_squared"


@dataclass(frozen=True)
class StoredAdapter:
    """Counts of two classes, which may be the right and the wrong answers of `--top-class`."""

    stored: Description
    samples_scores: bool  # Whether the scores can show signs of a wrong column.

    width = 1

    @property
    def grid(self) -> tuple[float, ...]:
        return self.stored.grid

    def roles(self, parts: Sequence[Part]) -> dict[str, Role]:
        return _stored_roles(self.stored)

    def batches(self, chunk: ChunkRows) -> Iterator[Batch]:
        cells = _read_cells(chunk, self.stored)
        if cells is None:
            return
        positive, no_label = chunk.read_two_classes("label", "label")
        if no_label is None:
            no_label = np.zeros(len(cells), bool)
        bins = chunk.numbers("bin")
        if chunk.predictions.keeps_unlabelled:
            is_kept = no_label & ~np.isnan(bins) & pl.Series(chunk.columns["problem"]).is_null().to_numpy()
            cells = cells.with_extras(**{IS_UNLABELLED: is_kept})
            cells = replace(cells, positive=cells.positive & ~is_kept)
            no_label = no_label & ~is_kept
        sound = np.flatnonzero(_check_cells(chunk, cells, no_label))
        batch = _on_grid(chunk, self.stored, cells[sound], bins[sound])
        if (batch.positive != positive[sound]).any():
            raise DataError(
                f"{chunk.part_name} marks other labels as positive than {spell('--positive')} names. "
                "Count it again.",
                parts=(chunk.part_name,),
            )
        chunk.validation.rows += int(batch.extras[_ROWS].sum())
        if len(batch):
            if self.samples_scores:
                chunk.sample.note_scores(batch)
            yield batch


@dataclass(frozen=True)
class StoredClassAdapter:
    """Counts of many classes. Its batches are of cases, as those of `ManyClassAdapter` are.

    A stored row with a class is one of that class's bins. A row with none holds the cases that agree in their
    true class, their predicted class and the rank of the true one.
    """

    stored: Description
    many: ManyClasses
    in_buckets: bool  # Whether an interval needs the cases in buckets.

    width = 1
    grid = None

    def roles(self, parts: Sequence[Part]) -> dict[str, Role]:
        return _stored_roles(self.stored)

    def batches(self, chunk: ChunkRows) -> Iterator[Batch]:
        cells = _read_cells(chunk, self.stored)
        if cells is None:
            return
        classes = len(self.many.known)
        column = ClassColumn(self.many.known, chunk.predictions.label)
        place = column.places(chunk.columns[CLASS])
        bins = chunk.numbers("bin")
        is_case = place == NO_CLASS
        no_label = np.isnan(bins) if chunk.withheld is None else np.isnan(bins) | chunk.withheld
        is_sound = _check_cells(chunk, cells, no_label, is_case)
        unnormalized = np.nan_to_num(chunk.numbers(STORED + UNNORMALIZED)) * is_case
        chunk.count(NOT_ADDING_UP, cells.group, unnormalized)
        chunk.validation.not_adding_up += int(unnormalized.sum())

        case_rows = np.flatnonzero(is_sound & is_case)
        actual = column.places(chunk.columns[ACTUAL])[case_rows]
        predicted = column.places(chunk.columns[PREDICTED])[case_rows]
        lacks_a_class = not self.many.multilabel and ((actual < 0).any() or (predicted < 0).any())
        if lacks_a_class or column.unknown:
            raise _damaged(chunk)
        cases = cells[case_rows]
        ranks = bins[case_rows]
        _check_whole(chunk, cases, ranks, classes)
        cases = replace(cases, positive=np.ones(len(cases), bool), score=-ranks.astype(np.float32))
        cases = with_errors(cases.with_extras(**{ACTUAL: actual, PREDICTED: predicted}), self.many)
        chunk.validation.rows += int(cases.extras[_ROWS].sum())
        if self.in_buckets:
            cases = _in_buckets(cases)

        class_rows = np.flatnonzero(is_sound & ~is_case)
        by_class = _on_grid(chunk, self.stored, cells[class_rows], bins[class_rows])
        by_class = replace(by_class, group=by_class.group * np.int32(classes) + place[class_rows])
        yield replace(cases, by_class=lambda: by_class)


def _stored_roles(stored: Description) -> dict[str, Role]:
    roles = {}
    for name in columns_of(stored):
        if name != MARKER:
            is_number = name == "bin" or name.startswith(STORED)
            roles[name] = Role("SOURCE", name, name, "number" if is_number else "key")
    return roles


def _read_cells(chunk: ChunkRows, stored: Description) -> Batch | None:
    """Every stored row but the description, unchecked and with no score yet."""
    chunk.keep(pl.Series(chunk.columns[_ROWS]).is_not_null().to_numpy())
    size = len(chunk)
    if not size:
        return None
    sums = {STORED + name: chunk.numbers(STORED + name) for name in stored.sums}
    for name in (_ROWS, _IMPROBABLE):
        sums[name] = np.nan_to_num(sums[name]).astype(np.int64)
    weight = sums.pop(STORED + "weight", sums[_ROWS])
    keys = [encode(chunk.columns[f"key{number}"]) for number in range(len(chunk.predictions.keys))]
    group = chunk.index.assign(keys, size)
    marks = pl.Series(chunk.columns["positive"]).cast(pl.String).str.to_lowercase()
    positive = marks.is_in(["true", "t", "1"]).fill_null(False).to_numpy()
    extras = chunk.extras | {_WEIGHT_SQUARED: sums[_ROWS]} | sums
    return Batch(group, positive, np.zeros(size), weight, extras)


def _check_cells(chunk: ChunkRows, cells: Batch, no_label: Array, is_counted: Array | bool = True) -> Array:
    """Whether each cell is sound. The rows of those that are counted go into the groups' row counts."""
    rows = cells.extras[_ROWS] * is_counted
    improbable = cells.extras[_IMPROBABLE] * is_counted
    problems = pl.Series(chunk.columns["problem"]).cast(pl.String)
    has_problem = problems.is_not_null().to_numpy()
    no_label = no_label & problems.ne_missing(LEFT_OUT).to_numpy()

    # Where unlabelled rows are kept, one that has another problem is left out for that alone.
    refused_for_label = no_label & ~has_problem if chunk.predictions.keeps_unlabelled else no_label
    chunk.mark(Fault("missing", "label", "label"), refused_for_label, rows)
    for problem in problems.drop_nulls().unique(maintain_order=True):
        kind, _, role = problem.partition(" ")
        if kind not in FAULTS:
            raise _damaged(chunk, f'"{problem}" is no known problem')
        chunk.tally(Fault(kind, role, role), int(rows[problems.eq_missing(problem).to_numpy()].sum()))

    chunk.count(SEEN, cells.group, rows)
    chunk.count(NO_LABEL, cells.group, rows * no_label)
    chunk.count(NO_SCORE, cells.group, rows * has_problem)
    chunk.count(OUTSIDE_0_1, cells.group, improbable)
    chunk.validation.has_outside |= bool(improbable.any())
    return np.asarray(~no_label & ~has_problem)


def _on_grid(chunk: ChunkRows, stored: Description, cells: Batch, bins: Array) -> Batch:
    """The cells with the edges of these bins as their scores."""
    if stored.thresholds is None and cells.extras[_IMPROBABLE].any():
        raise DataError(f"{chunk.part_name}: {needs_thresholds()}", parts=(chunk.part_name,))
    edges = bins - 1 if upward(chunk.predictions.rule) == "ge" else bins
    _check_whole(chunk, cells, edges, len(stored.grid))
    return replace(cells, score=np.take(stored.grid, edges.astype(np.intp)), grid=stored.grid)


def _check_whole(chunk: ChunkRows, cells: Batch, bins: Array, bin_count: int) -> None:
    is_finite = all(np.isfinite(values).all() for values in cells.arrays().values())
    is_in_range = (cells.extras[_ROWS] > 0) & (bins >= 0) & (bins < bin_count)
    if not (is_finite and is_in_range.all()):
        raise _damaged(chunk)


def _damaged(chunk: ChunkRows, cause: str = "a bin or a sum is missing or out of range") -> DataError:
    return DataError(f"The counts in {chunk.part_name} are damaged: {cause}.", parts=(chunk.part_name,))


def _in_buckets(cells: Batch) -> Batch:
    """Each cell's cases spread over the buckets at random, as hashing them one by one would have done.

    Unequal weights count as so many equal ones as have the same spread (Kish). Only weights can be taken
    from these, since a cell does not tell how its cases differed in anything else.
    """
    weight = cells.weight
    assert weight is not None
    rng = np.random.default_rng(int(cells.extras[_ROWS].sum()))
    sizes = np.rint(weight / cells.extras[_WEIGHT_SQUARED] * weight).astype(np.int64).clip(1)

    # A large cell becomes a piece for each bucket, and a small one a piece for each case.
    large = np.flatnonzero(sizes > BUCKETS)
    small = np.flatnonzero(sizes <= BUCKETS)
    spread = rng.multinomial(sizes[large], np.full(BUCKETS, 1 / BUCKETS))
    filled, buckets = np.nonzero(spread)
    singles = np.repeat(small, sizes[small])
    cell = np.concatenate([large[filled], singles])
    cases = np.concatenate([spread[filled, buckets], np.ones(len(singles), np.int64)])
    hashes = np.concatenate([buckets, rng.integers(0, BUCKETS, len(singles))]).astype(np.uint64)
    is_first = pl.Series(cell).is_first_distinct().to_numpy()

    def share_of(values: Array) -> Array:
        """Each piece's share of its cell's sum. Integers stay integers."""
        if values.dtype.kind == "f":
            return values * (cases / sizes[cell])
        return cases if weight.dtype.kind == "i" else values * is_first

    pieces = cells[cell]
    sums = {name: share_of(values) for name, values in pieces.extras.items() if name.startswith(STORED)}
    return replace(pieces, weight=share_of(weight[cell])).with_extras(**sums, row=hashes)
