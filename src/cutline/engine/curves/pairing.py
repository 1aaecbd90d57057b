"""Pairing the models' rows: every model in every segment and, where ids allow, case by case."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import polars as pl

from cutline.columns import ACTUAL
from cutline.engine.batches import COSTS, Batch, HashColumn
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import MAX_GROUPS, ROW_COUNTS, Groups
from cutline.engine.numbering import encode
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.validation import HASH
from cutline.errors import ArgumentError, DataError, listing, plural, suggestion
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import CHUNK_ROWS, Request
from cutline.spelling import spell, spell_quoted
from cutline.wording import key_text

CASE = "case"  # An extra: the same small number for every model's row of one case.
FLAGGED = "flagged"  # An extra: whether the row is flagged at its group's threshold.
_PARTITIONS = 32  # Of the hashes. Cases are numbered one partition at a time, to keep the hash table small.


def pairing_key(predictions: BoundPredictions) -> HashColumn | None:
    """What tells cases apart, if anything does: the id, or the row where each model has a column."""
    if predictions.id:
        return "id"
    return "row" if predictions.wide else None


def bytes_to_compare(batch: Batch) -> float:
    """The bytes for each row at the peak of the tests between models."""
    return 2.5 * batch.bytes_per_row + 11


def with_cases(rows: Rows, source: Rows, pairing: HashColumn) -> Rows:
    """The rows with their `CASE`. They are an unsorted copy of `source`, perhaps by fewer keys.

    This is the rule for what a case is. An id need only be unique within a model and a segment. Where
    segments are taken together, as in a total, a case is an id: the models may then put it in different
    segments, as bands of the score do. But if any model has an id in several of those segments, every case
    is an id within its segment. `gate/expected.py` applies the same rule to rows that may be on disk.
    """
    hashes = rows.data.extras[pairing]
    case = _case_numbers(hashes, rows)
    if rows.size() != source.size() and _repeats_within_a_model(case, rows):
        case = _case_numbers(hashes, source)
    return replace(rows, data=rows.data.with_extras(**{CASE: case}))


def _case_numbers(hashes: Array, rows: Rows) -> Array:
    """Number the distinct pairs of a hash and the row's segment."""
    groups = rows.groups()
    segment = groups.merged(groups.names[1:])[1].astype(np.uint64)
    partitions = hashes.astype(np.uint8) % _PARTITIONS

    def number(partition: int) -> tuple[Array, Array]:
        members = np.flatnonzero(partitions == partition)
        if not len(members):
            return members, members
        identity = pl.Series(hashes[members] + segment[rows.data.group[members]])
        return members, encode(identity.to_arrow()).codes

    case = np.empty(len(hashes), np.int32 if len(hashes) < 2**31 else np.int64)
    numbered = 0
    for members, codes in in_threads(number, range(_PARTITIONS)):
        if len(members):
            case[members] = codes.astype(case.dtype) + numbered
            numbered += int(codes.max()) + 1
    return case


def _repeats_within_a_model(case: Array, rows: Rows) -> bool:
    models, model_of_group = rows.groups().merged(["model"])
    for model in range(len(models)):
        in_model = (model_of_group == model)[rows.data.group]
        if np.count_nonzero(_cases_among(case, in_model)) < np.count_nonzero(in_model):
            return True
    return False


def _cases_among(case: Array, mask: Array) -> Array:
    """For each case, whether one of the rows in the mask has it."""
    is_among = np.zeros(case.max(initial=-1) + 1, bool)
    is_among[case[mask]] = True
    return is_among


@dataclass(frozen=True)
class PairedRows:
    """Rows whose groups are every model in every segment, so that group = model × segments + segment."""

    rows: Rows
    models: list[str]
    baseline: int

    @classmethod
    def of(cls, rows: Rows, baseline: str) -> "PairedRows":
        groups = rows.groups()
        models, model_of_group = groups.merged(["model"])
        segments, segment_of_group = groups.merged(groups.names[1:])
        names = [key_text(name) for name in models.frame["model"]]
        _check_baseline(baseline, names)
        size = len(models) * len(segments)
        if size > MAX_GROUPS:
            raise rows.too_many(f"more than the limit of {MAX_GROUPS:,} pairs of model and segment")

        model, segment = np.divmod(np.arange(size), len(segments))
        keys = models.frame[["model"]][model].hstack(segments.frame[segment])
        numbers = (model_of_group * len(segments) + segment_of_group).astype(np.int32)
        row_counts = {
            name: np.bincount(numbers, groups.frame[name], size).astype(np.int64) for name in ROW_COUNTS
        }
        all_groups = Groups(keys.with_columns(**row_counts), modelled=True)
        data = rows.data
        if size != len(groups):
            data = replace(data, group=numbers[data.group])
        return cls(Rows(data, all_groups, rows.in_order), names, names.index(baseline))

    @property
    def segments(self) -> int:
        return self.rows.size() // len(self.models)

    @property
    def baseline_groups(self) -> Array:
        """For each group, the baseline's group in the same segment."""
        return self.baseline * self.segments + np.arange(self.rows.size()) % self.segments

    @property
    def _case(self) -> Array:
        return self.rows.data.extras[CASE]

    def of_model(self, model: int) -> Array:
        """A mask of the model's rows."""
        return (np.arange(self.rows.size()) // self.segments == model)[self.rows.data.group]

    def beside_baseline(self, values: Array) -> Iterator[tuple[slice, Array]]:
        """Spans of rows, with the value that the baseline has for each row's case, or 0 if it has none."""
        case = self._case
        is_baseline = self.of_model(self.baseline)
        by_case = np.zeros(case.max() + 1, values.dtype)
        for span in slices(len(case), CHUNK_ROWS):
            baseline_rows = np.flatnonzero(is_baseline[span])
            by_case[case[span][baseline_rows]] = values[span][baseline_rows]
        return in_threads(lambda span: (span, by_case[case[span]]), slices(len(case), CHUNK_ROWS))

    def shared(self, model: int) -> Array:
        """A mask of the rows of the baseline and this model, in the cases that both scored."""
        in_model = self.of_model(model)
        in_baseline = self.of_model(self.baseline)
        is_shared = _cases_among(self._case, in_model) & _cases_among(self._case, in_baseline)
        return np.asarray(is_shared[self._case] & (in_model | in_baseline))

    def only(self, kept: Array) -> "PairedRows":
        return replace(self, rows=Rows(self.rows.data[kept], self.rows.groups()))

    def narrowed(self) -> "PairedRows":
        """Keep only the last byte of each hash. Once the cases are checked, a hash only picks a bucket."""
        data = self.rows.data
        names = data.extras.keys() & get_args(HashColumn)
        hashes = {name: data.extras[name].astype(np.uint8) for name in names}
        return replace(self, rows=replace(self.rows, data=data.with_extras(**hashes)))

    def check_cases(
        self, predictions: BoundPredictions, policy: Policy, models: list[int], *, takes_shared: bool = False
    ) -> bool:
        """Refuse what cannot be paired. Return whether these models scored the same cases as the baseline.

        `takes_shared` lets cases that only one model scored be left out, as `--missing drop` does.
        """
        by_baseline = _cases_among(self._case, self.of_model(self.baseline))
        shared = []
        unshared = []
        for model in range(len(self.models)):
            by_model = self._cases_scored_once(model, predictions)
            shared.append(int(np.count_nonzero(by_model & by_baseline)))
            unshared.append(int(np.count_nonzero(by_model ^ by_baseline)))
        self._check_agreement(by_baseline, predictions)

        incomplete = [model for model in models if unshared[model]]
        for model in incomplete:
            pair = f'"{self.models[model]}" and "{self.models[self.baseline]}"'
            rows = f"{plural(unshared[model], 'row')} scored by only one of {pair}"
            if not shared[model]:
                raise DataError(f"{predictions.table.name} has {rows}. They share no case.")
            _leave_out(rows, predictions, policy, takes_shared=takes_shared)
        return not incomplete

    def _cases_scored_once(self, model: int, predictions: BoundPredictions) -> Array:
        """For each case, whether the model scored it. A case that it scored twice is an error."""
        in_model = self.of_model(model)
        is_scored = _cases_among(self._case, in_model)
        if np.count_nonzero(is_scored) < np.count_nonzero(in_model):
            is_repeated = np.bincount(self._case[in_model], minlength=len(is_scored)) > 1
            repeats = np.flatnonzero(in_model & is_repeated[self._case])
            raise DataError(
                f'"{self.models[model]}" has duplicate ids in {plural(len(repeats), "row")}, '
                f"such as {self._example(repeats[0], predictions)}. "
                f"Keep one row for each, or name {spell('--unit')} instead."
            )
        return is_scored

    def _check_agreement(self, by_baseline: Array, predictions: BoundPredictions) -> None:
        """Refuse rows that say something else of their case than the baseline's row does."""
        for what, values in _facts_of_cases(self.rows.data, predictions):
            pieces = []
            for span, baseline_values in self.beside_baseline(values):
                disagrees = (values[span] != baseline_values) & by_baseline[self._case[span]]
                pieces.append(span.start + np.flatnonzero(disagrees))
            disagreeing = np.concatenate(pieces)
            if len(disagreeing):
                raise self._disagreement(what, disagreeing, predictions)

    def _disagreement(self, what: str, rows: Array, predictions: BoundPredictions) -> DataError:
        if what == "weights" and predictions.prevalence is not None:
            return DataError(
                f"Under {spell('--prevalence')} a case weighs differently in two models, since they have "
                f"different rows or weights. Keep the cases that all scored with {spell('--where')}, "
                f"or give the weights with {spell('--weight')}."
            )
        return DataError(
            f"The models' {what} disagree in {plural(len(rows), 'row')} of the same id, "
            f"such as {self._example(rows[0], predictions)}. An id must stand for one case."
        )

    def _example(self, row: int, predictions: BoundPredictions) -> str:
        """A row's id, for a message. Only hashes of the ids are kept, so this reads the table again."""
        assert predictions.id is not None
        request = Request({"_": predictions.id}, predictions.where)
        has_hash = pl.lit(int(self.rows.data.extras["id"][row]), pl.UInt64) == HASH
        parts = predictions.table.parts_for(request)
        matches = (part.select(request).filter(has_hash).head(1).collect() for part in parts)
        value = next(frame.item() for frame in matches if frame.height)
        return f"{predictions.id.name} {value} in {predictions.table.name}"


def _check_baseline(baseline: str, models: list[str]) -> None:
    if baseline in models and len(models) > 1:
        return
    problem = "has no other model beside it" if baseline in models else "is not a model"
    raise ArgumentError(
        f"{spell_quoted('--baseline', baseline)} {problem}. The models are: {listing(models)}."
        + suggestion(baseline, set(models) - {baseline})
    )


def _facts_of_cases(rows: Batch, predictions: BoundPredictions) -> list[tuple[str, Array]]:
    """The arrays that must be the same in every model's row of a case, each with its name in a message."""
    labels = rows.positive if predictions.keys.per_class else rows.extras.get(ACTUAL, rows.positive)
    facts = [("labels", labels), ("weights", rows.weight), ("units", rows.extras.get("unit"))]
    if not predictions.is_top_class:  # There a row's costs depend on whether the model's top class is right.
        facts += [("costs", rows.extras.get(name)) for name in COSTS]
    return [(what, values) for what, values in facts if values is not None]


def _leave_out(rows: str, predictions: BoundPredictions, policy: Policy, *, takes_shared: bool) -> None:
    """Warn that the cases that only one model of a pair scored are left out, or refuse if they may not be."""
    problem = f"{predictions.table.name} has {rows}"
    if policy.top:
        raise DataError(
            f"{problem}, so under {spell('--top')} they would not meet at an equal load. "
            f"Keep the cases that both scored with {spell('--where')}."
        )
    drop = spell("--missing", "drop")
    if takes_shared:
        predictions.observer.warn(f"Left out of the comparison: {rows}.")
    elif predictions.missing == "error":
        raise DataError(f"{problem}. Compare on the rest with {drop}.")
    else:
        predictions.observer.warn(f"Left out under {predictions.dropped_by or drop}: {rows}.")
