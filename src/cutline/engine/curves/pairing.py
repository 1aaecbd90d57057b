"""Pairing the models' rows: every model in every segment and, where ids allow, case by case."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import polars as pl

from cutline.columns import ACTUAL
from cutline.engine.batches import COSTS, Batch
from cutline.engine.codes import encode
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import MAX_GROUPS, ROW_COUNTS, Groups
from cutline.engine.parallel import in_threads, slices
from cutline.engine.reading.scan import HASH, HashColumn
from cutline.errors import ArgumentError, DataError, listing, plural, suggestion
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.sources.parts import CHUNK_ROWS, Request
from cutline.spelling import spell
from cutline.wording import key_text

CASE = "case"  # An extra: the same small number for every model's row of one case.
FLAGGED = "flagged"  # An extra: whether the row is flagged at its group's threshold.
_SHARES = 32
_UNEVEN_PREVALENCE = (
    "Under --prevalence a case weighs differently in two models, since they have different rows or weights. "
    "Keep the cases that all scored with --where, or give the weights with --weight."
)


def pairing_key(predictions: BoundPredictions) -> HashColumn | None:
    """What tells cases apart, if anything does."""
    return "id" if predictions.id else "row" if predictions.wide else None


def bytes_to_compare(batch: Batch) -> float:
    """For each row, at the peak of the tests between models."""
    return 2.5 * batch.bytes_per_row + 11


def with_cases(rows: Rows, source: Rows, pairing: HashColumn) -> Rows:
    """The rows with their `CASE`. They are an unsorted copy of `source`, perhaps by fewer keys.

    An id need only be unique within its segment, which is the source's if the rows' own is not enough.
    """
    case = _cases(rows.data.extras[pairing], rows)
    if rows.size() != source.size():
        models, model = rows.groups().merged(["model"])
        own = ((model == each)[rows.data.group] for each in range(len(models)))
        if any(np.count_nonzero(_among(case, mask)) < np.count_nonzero(mask) for mask in own):
            case = _cases(rows.data.extras[pairing], source)
    return replace(rows, data=rows.data.with_extras(**{CASE: case}))


def _cases(hashes: Array, rows: Rows) -> Array:
    """Number the pairs of hash and segment, a share of the hashes at a time so that the table stays small."""
    groups = rows.groups()
    segment = groups.merged(groups.names[1:])[1].astype(np.uint64)
    shares = hashes.astype(np.uint8) % _SHARES

    def number(share: int) -> tuple[Array, Array]:
        picked = np.flatnonzero(shares == share)
        identity = pl.Series(hashes[picked] + segment[rows.data.group[picked]])
        return picked, encode(identity.to_arrow()).codes if len(picked) else picked

    case, used = np.empty(len(hashes), np.int32 if len(hashes) < 2**31 else np.int64), 0
    for picked, codes in in_threads(number, range(_SHARES)):
        case[picked] = codes.astype(case.dtype) + used
        used += int(codes.max()) + 1 if len(codes) else 0
    return case


def _among(case: Array, mask: Array) -> Array:
    """For each case, whether one of these rows has it."""
    found = np.zeros(case.max(initial=-1) + 1, bool)
    found[case[mask]] = True
    return found


@dataclass(frozen=True)
class PairedRows:
    """Rows whose groups are every model in every segment, so that group = model × segments + segment."""

    rows: Rows
    models: list[str]
    baseline: int

    @classmethod
    def of(cls, rows: Rows, baseline: str) -> "PairedRows":
        groups = rows.groups()
        models, model = groups.merged(["model"])
        segments, segment = groups.merged(groups.names[1:])
        names = [key_text(name) for name in models.frame["model"]]
        if baseline not in names or len(names) < 2:
            problem = "has no other model beside it" if baseline in names else "is not a model"
            raise ArgumentError(
                f'--baseline "{baseline}" {problem}. The models are: {listing(names)}.'
                + suggestion(baseline, set(names) - {baseline})
            )
        if len(models) * len(segments) > MAX_GROUPS:
            raise rows.too_many(f"more than the limit of {MAX_GROUPS:,} pairs of model and segment")
        number = (model * len(segments) + segment).astype(np.int32)
        every = np.arange(len(models) * len(segments))
        keys = models.frame[["model"]][every // len(segments)].hstack(segments.frame[every % len(segments)])
        row_counts = {
            name: np.bincount(number, groups.frame[name], len(every)).astype(np.int64) for name in ROW_COUNTS
        }
        data = rows.data if len(every) == len(groups) else replace(rows.data, group=number[rows.data.group])
        full = Rows(data, Groups(keys.with_columns(**row_counts), modelled=True), rows.in_order)
        return cls(full, names, names.index(baseline))

    @property
    def segments(self) -> int:
        return self.rows.size() // len(self.models)

    @property
    def baseline_groups(self) -> Array:
        """For each group, the baseline's group in the same segment."""
        return self.baseline * self.segments + np.arange(self.rows.size()) % self.segments

    def of_model(self, model: int) -> Array:
        """A mask of its rows."""
        return (np.arange(self.rows.size()) // self.segments == model)[self.rows.data.group]

    def beside_baseline(self, values: Array) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with the value of the baseline's row of each one's case, if it has one."""
        case, is_baseline = self.rows.data.extras[CASE], self.of_model(self.baseline)
        by_case = np.zeros(case.max() + 1, values.dtype)
        for at in slices(len(case), CHUNK_ROWS):
            own = np.flatnonzero(is_baseline[at])
            by_case[case[at][own]] = values[at][own]
        return in_threads(lambda at: (at, by_case[case[at]]), slices(len(case), CHUNK_ROWS))

    def shared(self, model: int) -> Array:
        """A mask of the rows of the baseline and this model, in the cases that both scored."""
        case, own, baseline = self.rows.data.extras[CASE], self.of_model(model), self.of_model(self.baseline)
        return np.asarray((_among(case, own) & _among(case, baseline))[case] & (own | baseline))

    def only(self, kept: Array) -> "PairedRows":
        return replace(self, rows=Rows(self.rows.data[kept], self.rows.groups()))

    def narrowed(self) -> "PairedRows":
        """Once the cases are checked, a hash only picks a bucket, for which its last byte is enough."""
        data = self.rows.data
        hashes = {
            name: data.extras[name].astype(np.uint8) for name in data.extras.keys() & get_args(HashColumn)
        }
        return replace(self, rows=replace(self.rows, data=data.with_extras(**hashes)))

    def check_cases(
        self, predictions: BoundPredictions, policy: Policy, models: list[int], *, takes_shared: bool = False
    ) -> bool:
        """Refuse what cannot be paired. Says whether every model scored every one of the baseline's cases.

        `takes_shared` lets cases that only one model scored be left out, as `--missing drop` does.
        """
        data, case = self.rows.data, self.rows.data.extras[CASE]
        in_baseline, counts = _among(case, self.of_model(self.baseline)), []
        for number, name in enumerate(self.models):
            scored = _among(case, own := self.of_model(number))
            if np.count_nonzero(scored) < np.count_nonzero(own):
                twice = np.flatnonzero(own & (np.bincount(case[own], minlength=len(scored)) > 1)[case])
                problem = f'"{name}" has duplicate ids in {plural(len(twice), "row")}'
                raise _refusal(
                    predictions, self.rows, twice, problem, "Keep one row for each, or name --unit instead."
                )
            counts.append([int(np.count_nonzero(c)) for c in (scored & in_baseline, scored ^ in_baseline)])
        labels = data.positive if predictions.keys.per_class else data.extras.get(ACTUAL, data.positive)
        carried = [("labels", labels), ("weights", data.weight), ("units", data.extras.get("unit"))]
        for what, values in carried + [
            ("costs", data.extras.get(name)) for name in COSTS if not predictions.is_top_class
        ]:
            if values is None:
                continue
            odd = np.concatenate(
                [
                    at.start + np.flatnonzero((values[at] != theirs) & in_baseline[case[at]])
                    for at, theirs in self.beside_baseline(values)
                ]
            )
            if len(odd):
                problem = f"The models' {what} disagree in {plural(len(odd), 'row')} of the same id"
                if what == "weights" and predictions.prevalence is not None:
                    raise DataError(_UNEVEN_PREVALENCE)
                raise _refusal(predictions, self.rows, odd, problem, "An id must stand for one case.")
        for model in models:
            shared, alone = counts[model]
            if alone:
                pair = f'"{self.models[model]}" and "{self.models[self.baseline]}"'
                found = f"{plural(alone, 'row')} scored by only one of {pair}"
                if policy.top and shared:
                    raise DataError(
                        f"{predictions.table.name} has {found}, so under --top they would not meet at an "
                        "equal load. Keep the cases that both scored with --where."
                    )
                if not shared or (predictions.missing == "error" and not takes_shared):
                    remedy = "Compare on the rest with --missing drop." if shared else "They share no case."
                    raise DataError(f"{predictions.table.name} has {found}. {remedy}")
                where = (
                    "of the comparison"
                    if takes_shared
                    else f"under {predictions.dropped_by or spell('--missing', 'drop')}"
                )
                predictions.observer.warn(f"Left out {where}: {found}.")
        return not any(counts[model][1] for model in models)


def _refusal(predictions: BoundPredictions, rows: Rows, bad: Array, problem: str, remedy: str) -> DataError:
    """Only hashes of the ids are kept, so an example takes another look at the table."""
    binding = predictions
    assert binding.id is not None
    request = Request({"_": binding.id}, binding.where)
    wanted = pl.lit(int(rows.data.extras["id"][bad[0]]), pl.UInt64)
    found = (
        part.select(request).filter(wanted == HASH).head(1).collect()
        for part in binding.table.parts_for(request)
    )
    example = next(frame.item() for frame in found if frame.height)
    return DataError(f"{problem}, such as {binding.id.name} {example} in {binding.table.name}. {remedy}")
