"""Pairing the models' rows: every model in every segment and, where ids allow, case by case.

The rows may be on disk, so all work on them goes by spans, or by parts of the cases.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import polars as pl

from cutline.columns import ACTUAL
from cutline.engine.batches import COSTS, Batch, HashColumn
from cutline.engine.curves.by_hash import HashParts, part_count
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import MAX_GROUPS, ROW_COUNTS, Groups
from cutline.engine.numbering import encode
from cutline.engine.parallel import in_threads
from cutline.engine.reading.validation import HASH
from cutline.errors import ArgumentError, DataError, listing, plural, suggestion
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import Request
from cutline.spelling import spell, spell_quoted
from cutline.wording import key_text

CASE = "case"  # An extra: the same number for every model's row of one case.
FLAGGED = "flagged"  # An extra: the row's decision under its group's policy, as `Batch.split` takes it.
_REPEATED = -1  # In place of the `CASE` of a row whose model has it more than once.
_LOPSIDED = 8  # Only ids that repeat make a part of the cases so many times longer than it ought to be.


def pairing_key(predictions: BoundPredictions) -> HashColumn | None:
    """What tells cases apart, if anything does: the id, or the row where each model has a column."""
    if predictions.missing == "estimate":  # Each model then gives a case another weight.
        return None
    if predictions.id:
        return "id"
    return "row" if predictions.wide else None


@dataclass(frozen=True)
class PairedRows:
    """Rows whose groups are every model in every segment, so that group = model × segments + segment."""

    rows: Rows
    models: list[str]
    baseline: int
    # Of the cases, once those are known. A `CASE` is its number in its part × parts + the part.
    parts: int = 0

    @classmethod
    def of(cls, rows: Rows, baseline: str) -> "PairedRows":
        groups = rows.groups()
        models, model_of_group = groups.merged(["model"])
        segments, segment_of_group = groups.merged(groups.names[1:])
        names = [key_text(name) for name in models.frame["model"]]
        check_baseline(baseline, names, spell_quoted("--baseline", baseline))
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
            data = replace(data, group=rows.by_span(lambda span: numbers[rows.data.group[span]], np.int32))
        return cls(replace(rows, data=data, known=all_groups), names, names.index(baseline))

    @property
    def segments(self) -> int:
        return self.rows.size() // len(self.models)

    @property
    def baseline_groups(self) -> Array:
        """For each group, the baseline's group in the same segment."""
        return self.baseline * self.segments + np.arange(self.rows.size()) % self.segments

    def _model(self, span: slice) -> Array:
        """The model of each of these rows."""
        return self.rows.data.group[span] // self.segments

    # Finding the cases

    def with_cases(self, source: Rows, predictions: BoundPredictions) -> "PairedRows":
        """The rows with their `CASE`. They are an unsorted copy of `source`, perhaps by fewer keys.

        This is the rule for what a case is. An id need only be unique within a model and a segment. Where
        segments are taken together, as in a total, a case is an id: the models may then put it in different
        segments, as bands of the score do. But if any model has an id in several of those segments, every
        case is an id within its segment. `gate/expected.py` counts absent cases by the same rule.
        """
        pairs = replace(self, parts=part_count(self.rows))
        for segmented in (self.rows, source):
            case = pairs._case_numbers(segmented, source.size(), predictions)
            if all(case[span].min() != _REPEATED for span in self.rows.spans()):
                return replace(pairs, rows=self.rows.with_extras(**{CASE: case}))
            if source.groups().names == self.rows.groups().names:
                break
        raise self._duplicates(case, predictions)

    def _case_numbers(self, segmented: Rows, most_alike: int, predictions: BoundPredictions) -> Array:
        """Number the distinct pairs of a hash and a segment. Up to `most_alike` rows may share one."""
        pairing = pairing_key(predictions)
        assert pairing is not None
        hashes = self.rows.data.extras[pairing]
        groups = segmented.groups()
        segment = groups.merged(groups.names[1:])[1].astype(np.uint64)
        longest_part = max(_LOPSIDED * (len(self.rows) // self.parts + most_alike), MAX_GROUPS)
        number_type = np.int32 if longest_part * self.parts < 2**31 else np.int64

        def columns(span: slice) -> list[Array]:
            identity = hashes[span] + segment.take(segmented.data.group[span], mode="wrap")
            return [identity, self._model(span).astype(number_type, copy=False)]

        def number(part: int, identity: Array, models: Array) -> list[Array]:
            codes = encode(pl.Series(identity).to_arrow()).codes.astype(np.intp)
            case = codes * self.parts + part
            for model in range(len(self.models)):
                model_rows = np.flatnonzero(models == model)
                counts = np.bincount(codes[model_rows])
                if counts.max(initial=0) > 1:
                    case[model_rows[counts[codes[model_rows]] > 1]] = _REPEATED
            return [case]

        parts = HashParts(self.rows, self.parts, columns)
        if parts.sizes.max() > longest_part:  # It might not fit in memory.
            raise DataError(f"{predictions.table.name} has duplicate ids in very many rows. {_keep_one()}")
        return parts.rewritten(number)[0]

    def _duplicates(self, case: Array, predictions: BoundPredictions) -> DataError:
        """For the first model that has any."""
        last = len(self.models) - 1
        model = min(
            self._model(span)[case[span] == _REPEATED].min(initial=last) for span in self.rows.spans()
        )
        count, first = self._count(lambda span: (case[span] == _REPEATED) & (self._model(span) == model))
        return DataError(
            f'"{self.models[model]}" has duplicate ids in {plural(count, "row")}, '
            f"such as {self._example(first, predictions)}. {_keep_one()}"
        )

    def _count(self, mask_of: Callable[[slice], Array]) -> tuple[int, int]:
        """How many rows the masks of the spans have, and the first of them."""
        count = 0
        first = len(self.rows)
        for places in in_threads(lambda span: span.start + np.flatnonzero(mask_of(span)), self.rows.spans()):
            count += len(places)
            first = int(places.min(initial=first))
        return count, first

    # Using them

    def beside(self, model: int, *arrays: Array) -> list[Array]:
        """For each row: whether this model scored its case, and then its value there in each array, or 0."""
        case = self.rows.data.extras[CASE]

        def columns(span: slice) -> list[Array]:
            return [case[span], self._model(span) == model, *(values[span] for values in arrays)]

        def look_up(_: int, cases: Array, is_of_model: Array, *others: Array) -> list[Array]:
            numbers = (cases // self.parts).astype(np.intp)
            model_rows = np.flatnonzero(is_of_model)
            place_of_case = np.full(numbers.max() + 1, len(model_rows))  # After those rows comes the 0.
            place_of_case[numbers[model_rows]] = np.arange(len(model_rows))
            twins = place_of_case.take(numbers, mode="wrap")
            tables = [np.append(each[model_rows], each.dtype.type(0)) for each in (is_of_model, *others)]
            return [table.take(twins, mode="wrap") for table in tables]

        return HashParts(self.rows, self.parts, columns).rewritten(look_up)

    def beside_baseline(self, values: Array) -> Array:
        """The value that the baseline has for each row's case, or 0 if it has none."""
        return self.beside(self.baseline, values)[1]

    def shared(self, model: int) -> Array:
        """A mask of the rows of the baseline and this model, in the cases that both scored."""
        (by_model,) = self.beside(model)
        (by_baseline,) = self.beside(self.baseline)

        def is_shared(span: slice) -> Array:
            is_of_pair = np.isin(self._model(span), [model, self.baseline])
            return np.asarray(is_of_pair & by_model[span] & by_baseline[span])

        return self.rows.by_span(is_shared, bool)

    def only(self, kept: Array) -> "PairedRows":
        return replace(self, rows=self.rows.where(lambda span: kept[span]))

    def narrowed(self) -> "PairedRows":
        """Keep only the last byte of each hash. Once the cases are checked, a hash only picks a bucket."""
        extras = self.rows.data.extras

        def last_bytes(hashes: Array) -> Array:
            return self.rows.by_span(lambda span: hashes[span].astype(np.uint8), np.uint8)

        narrow = {name: last_bytes(extras[name]) for name in extras.keys() & get_args(HashColumn)}
        return replace(self, rows=self.rows.with_extras(**narrow))

    # Checking them

    def check_cases(
        self, predictions: BoundPredictions, policy: Policy, models: list[int], *, takes_shared: bool = False
    ) -> bool:
        """Refuse what cannot be paired. Return whether these models scored the same cases as the baseline.

        `takes_shared` lets cases that only one model scored be left out, as `--missing drop` does.
        """
        facts = _facts_of_cases(self.rows.data, predictions)
        by_baseline, *baseline_facts = self.beside(self.baseline, *(values for _, values in facts))
        for (what, values), baseline_values in zip(facts, baseline_facts, strict=True):
            self._check_agreement(what, values, baseline_values, by_baseline, predictions)

        def counted(span: slice) -> Array:
            return np.bincount(2 * self._model(span) + by_baseline[span], minlength=2 * len(self.models))

        alone, shared = np.sum(list(in_threads(counted, self.rows.spans())), axis=0).reshape(-1, 2).T
        unshared = (alone + shared[self.baseline] - shared).tolist()
        incomplete = [model for model in models if unshared[model]]
        for model in incomplete:
            pair = f'"{self.models[model]}" and "{self.models[self.baseline]}"'
            rows = f"{plural(unshared[model], 'row')} scored by only one of {pair}"
            if not shared[model]:
                raise DataError(f"{predictions.table.name} has {rows}. They share no case.")
            _leave_out(rows, predictions, policy, takes_shared=takes_shared)
        return not incomplete

    def _check_agreement(
        self, what: str, values: Array, baselines: Array, by_baseline: Array, predictions: BoundPredictions
    ) -> None:
        """Refuse rows that say something else of their case than the baseline's row does."""
        count, first = self._count(lambda span: (values[span] != baselines[span]) & by_baseline[span])
        if not count:
            return
        if what == "weights" and predictions.prevalence is not None:
            raise DataError(
                f"Under {spell('--prevalence')} a case weighs differently in two models, since they have "
                f"different rows or weights. Keep the cases that all scored with {spell('--where')}, "
                f"or give the weights with {spell('--weight')}."
            )
        raise DataError(
            f"The models' {what} disagree in {plural(count, 'row')} of the same id, "
            f"such as {self._example(first, predictions)}. An id must stand for one case."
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


def _keep_one() -> str:
    return f"Keep one row for each, or name {spell('--unit')} instead."


def check_baseline(baseline: str, models: list[str], given_as: str) -> None:
    if baseline in models and len(models) > 1:
        return
    problem = "has no other model beside it" if baseline in models else "is not a model"
    raise ArgumentError(
        f"{given_as} {problem}. The models are: {listing(models)}."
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
    if policy.splits_ties:
        ranking = spell("--top" if policy.top else "--review-top")
        raise DataError(
            f"{problem}, so under {ranking} they would not meet at an equal load. "
            f"Keep the cases that both scored with {spell('--where')}."
        )
    drop = spell("--missing", "drop")
    if takes_shared:
        predictions.observer.warn(f"Left out of the comparison: {rows}.")
    elif predictions.missing == "error":
        raise DataError(f"{problem}. Compare on the rest with {drop}.")
    else:
        predictions.observer.warn(f"Left out under {predictions.dropped_by or drop}: {rows}.")
