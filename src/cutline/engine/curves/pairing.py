"""Pairing the models' rows: every model in every segment and, where ids allow, case by case."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.engine.batches import COSTS, Batch
from cutline.engine.codes import encode
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import MAX_GROUPS, ROW_COUNTS, Groups
from cutline.engine.reading.scan import HASH, HashColumn
from cutline.errors import ArgumentError, DataError, listing, plural, suggestion
from cutline.metrics.record import Array
from cutline.sources.parts import Request
from cutline.spec.job import Job
from cutline.wording import key_text

CASE = "case"  # An extra: the same small number for every model's row of one case.
FLAGGED = "flagged"  # An extra: whether the row is flagged at its group's threshold.


def pairing_key(job: Job) -> HashColumn | None:
    """What tells cases apart, if anything does."""
    return "id" if job.binding.id else "row" if job.binding.wide else None


def bytes_to_compare(batch: Batch) -> float:
    """For each row, at the peak of the tests between models."""
    return 2 * batch.bytes_per_row + 32


def with_cases(rows: Rows, source: Rows, pairing: HashColumn) -> Rows:
    """The rows with their `CASE`. They are an unsorted copy of `source`, perhaps by fewer keys.

    An id need only be unique within its segment, which is the source's if the rows' own is not enough.
    """
    for segmented in (rows, source):
        groups = segmented.groups()
        segment = groups.merged(groups.names[1:])[1].astype(np.uint64)
        identity = rows.data.extras[pairing] + segment[segmented.data.group]
        case = encode(pl.Series(identity).to_arrow()).codes.astype(np.int32)
        if rows.size() == source.size() or segmented is source:
            break
        model = groups.merged(["model"])[1]
        if all(
            np.bincount(case[(model == each)[rows.data.group]]).max(initial=0) <= 1
            for each in np.unique(model)
        ):
            break
    return replace(rows, data=rows.data.with_extras(**{CASE: case}))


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

    def model_of_rows(self) -> Array:
        return self.rows.data.group // self.segments

    def partners(self) -> Array:
        """For each row, the baseline's row of the same case, or −1."""
        case = self.rows.data.extras[CASE]
        own = np.flatnonzero(self.model_of_rows() == self.baseline)
        slots = np.full(case.max() + 1, -1, np.int32 if len(case) < 2**31 else np.int64)
        slots[case[own]] = own
        return slots[case]

    def only(self, model: int) -> "PairedRows":
        """The baseline and this model, on the cases that both scored."""
        partners, kept = self.partners(), np.zeros(len(self.rows.data), bool)
        shared = np.flatnonzero((self.model_of_rows() == model) & (partners >= 0))
        kept[shared] = kept[partners[shared]] = True
        return replace(self, rows=Rows(self.rows.data[np.flatnonzero(kept)], self.rows.groups()))

    def check_cases(self, job: Job, models: list[int]) -> bool:
        """Refuse what cannot be paired. Says whether every model scored every one of the baseline's cases."""
        data, model, partners = self.rows.data, self.model_of_rows(), self.partners()
        cases = []
        for number, name in enumerate(self.models):
            rows = np.flatnonzero(model == number)
            case = data.extras[CASE][rows]
            if len(twice := rows[np.bincount(case)[case] > 1]):
                problem = f'"{name}" has duplicate ids in {plural(len(twice), "row")}'
                raise _refusal(
                    job, self.rows, twice, problem, "Keep one row for each, or name --unit instead."
                )
            cases.append(rows)
        carried = [("labels", data.positive), ("weights", data.weight), ("units", data.extras.get("unit"))]
        for what, values in carried + [("costs", data.extras.get(name)) for name in COSTS]:
            if values is not None and len(
                odd := np.flatnonzero((values != values[partners]) & (partners >= 0))
            ):
                problem = f"The models' {what} disagree in {plural(len(odd), 'row')} of the same id"
                raise _refusal(job, self.rows, odd, problem, "An id must stand for one case.")
        complete = True
        for name, rows in ((self.models[model], cases[model]) for model in models):
            shared = int(np.count_nonzero(partners[rows] >= 0))
            if alone := len(rows) + len(cases[self.baseline]) - 2 * shared:
                complete = False
                pair = f'"{name}" and "{self.models[self.baseline]}"'
                found = f"{plural(alone, 'row')} scored by only one of {pair}"
                if job.binding.missing == "error" or not shared:
                    remedy = "Compare on the rest with --missing drop." if shared else "They share no case."
                    raise DataError(f"{job.binding.table.name} has {found}. {remedy}")
                job.observer.warn(f"Left out under --missing drop: {found}.")
        return complete


def _refusal(job: Job, rows: Rows, bad: Array, problem: str, remedy: str) -> DataError:
    """Only hashes of the ids are kept, so an example takes another look at the table."""
    binding = job.binding
    assert binding.id is not None
    request = Request({"_": binding.id}, binding.where)
    wanted = pl.lit(int(rows.data.extras["id"][bad[0]]), pl.UInt64)
    found = (
        part.select(request).filter(wanted == HASH).head(1).collect()
        for part in binding.table.parts_for(request)
    )
    example = next(frame.item() for frame in found if frame.height)
    return DataError(f"{problem}, such as {binding.id.name} {example} in {binding.table.name}. {remedy}")
