"""The checks on rows, which are made in the pass that counts them.

An adapter reads each chunk through `ChunkRows`, which tallies what is wrong in a `Validation`. The tallies
of all chunks are added up, and `judge` in `verdict.py` refuses the table or says what was read.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.columns import VAST
from cutline.engine.batches import IS_UNLABELLED
from cutline.engine.groups import NO_LABEL, NO_SCORE, SEEN, GroupIndex
from cutline.engine.numbering import Coded, encode, encode_key, to_numpy
from cutline.engine.reading.list_order import OrderEvidence
from cutline.engine.reading.wrong_columns import RowSample
from cutline.errors import plural, shortened
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.roles import has_label
from cutline.metrics.record import Array
from cutline.sources.arrays import decoded, filtered
from cutline.sources.classes import canonical
from cutline.sources.parts import Part
from cutline.sources.roles import Role
from cutline.spelling import spell

# Marks some of a chunk's rows. None marks no row, so that a sound chunk needs no array.
Mask: TypeAlias = Array | None

# Through text, so that an identifier is the same whichever integer type a file gives it.
HASH = pl.when(pl.col("_").is_not_null()).then(pl.col("_").cast(pl.String).hash(seed=0))

IS_RECENT = "is recent"  # The column of a chunk that marks the rows whose labels are not final.
_CASE_ID = "case id"  # The column of a chunk in which repeated ids are looked for.
MOST_VALUES = 50  # Reading stops here: the column is no label, and its values need not all be kept.

# Tallies

FAULTS = {  # Each kind, and what a row with it has.
    "missing": "no {role}",
    "recent": "no final {role}",
    "negative": "a negative {role}",
    "infinite": "an infinite {role}",
    "huge": "a {role} beyond 2^53",
    "vast": f"a {{role}} beyond {VAST:g}",
    "unknown": 'the {role} "{value}"',
    "length": "a list of {value}",
    "marks": "a {role} that marks {value}",
}


class Fault(NamedTuple):
    """One kind of bad value in one column."""

    kind: str  # One of the `FAULTS`.
    role: str  # Such as `score`.
    column: str
    value: str = ""  # What is there instead.

    def describe(self, rows: int) -> str:
        what = FAULTS[self.kind].format(role=self.role, value=shortened(self.value, 40))
        where = "" if self.column == self.role else f' (column "{self.column}")'
        return f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} {what}{where}"

    def remedy(self) -> str:
        leave_out = f"leave those rows out with {spell('--where')}"
        if (self.kind, self.role) == ("missing", "label"):
            return (
                f"Leave such rows out with {spell('--missing', 'drop')}. If the rows to label were picked by "
                f"their score, give {spell('--missing', 'estimate')}."
            )
        remedies = {
            "missing": f"Leave such rows out with {spell('--missing', 'drop')}.",
            "negative": f"Weights must be finite and not negative. Mend them, or {leave_out}.",
            "infinite": f"Mend them, or {leave_out}.",
            "huge": "Float64 cannot tell such integers apart. Subtract a constant in the expression.",
            "vast": "Products of their sums would overflow. Divide them all by a constant.",
            "unknown": f"That is not one of {spell('--classes')}. Add it there, or {leave_out}.",
            "marks": f"Under {spell('--one-hot')}, each case has just one. Mend them, or {leave_out}.",
            "length": f"Each list needs one value for each of {spell('--classes')}, in that order.",
        }
        return remedies[self.kind]


@dataclass
class Validation:
    """What was seen in some rows. It adds up over chunks, files and machines."""

    rows: int = 0  # Those that are counted, once for each model of a wide table.
    weightless: int = 0
    heaviest: float = 0
    has_outside: bool = False  # Whether a score of one of many classes lies outside [0, 1].
    not_adding_up: int = 0  # Cases whose scores lie within, and do not add up to 1.
    not_one_label: int = 0  # Cases of many labels that have none, or several.
    order: dict[tuple[int, object], OrderEvidence] = field(default_factory=dict)  # By score column and model.
    faults: Counter[Fault] = field(default_factory=Counter)
    parts: dict[Fault, dict[str, None]] = field(default_factory=dict)  # Those in which each fault was seen.
    labels: dict[str, str] = field(default_factory=dict)  # Canonical value to the user's spelling.
    predicted: dict[str, str] = field(default_factory=dict)  # The same, for hard predictions.

    @property
    def classes(self) -> dict[str, str]:
        """The values of labels and hard predictions together."""
        return self.predicted | self.labels

    def add(self, other: "Validation") -> None:
        self.rows += other.rows
        self.weightless += other.weightless
        self.heaviest = max(self.heaviest, other.heaviest)
        self.has_outside |= other.has_outside
        self.not_adding_up += other.not_adding_up
        self.not_one_label += other.not_one_label
        for model, evidence in other.order.items():
            self.order.setdefault(model, OrderEvidence()).add(evidence)
        self.faults.update(other.faults)
        for fault, parts in other.parts.items():
            self.parts.setdefault(fault, {}).update(parts)
        self.labels = other.labels | self.labels
        self.predicted |= other.predicted


# One chunk


def row_roles(
    predictions: BoundPredictions, parts: Sequence[Part], wanted: Collection[str]
) -> dict[str, Role]:
    """The columns of a table of predictions, under the names by which `ChunkRows` reads them."""
    roles = {}
    if all(has_label(part, predictions.label) for part in parts):
        roles["label"] = predictions.label
    if predictions.weight is not None:
        roles["weight"] = predictions.weight
    for number, role in enumerate(predictions.scores):
        roles[f"score{number}"] = role
    for name, role in _identifiers(predictions, wanted).items():
        roles[name] = replace(role, then=HASH)
    roles |= predictions.costs
    if predictions.id is not None and predictions.unit is None and predictions.observer.checks_columns:
        roles[_CASE_ID] = predictions.id
    return roles


def _identifiers(predictions: BoundPredictions, wanted: Collection[str]) -> dict[str, Role]:
    roles = {"id": predictions.id, "unit": predictions.unit}
    return {name: role for name, role in roles.items() if role is not None and name in wanted}


def any_of(masks: Iterable[Mask]) -> Mask:
    """The rows that any of the masks marks."""
    arrays = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(arrays) if arrays else None


@dataclass
class ChunkRows:
    """One chunk's columns, and what has been found in them. Each `read_` method checks what it reads."""

    predictions: BoundPredictions
    index: GroupIndex
    part_name: str
    columns: dict[str, pa.Array]
    extras: dict[str, Array]  # What the batches will carry along.
    sample: RowSample
    validation: Validation = field(default_factory=Validation)
    row_counts: list[tuple[str, Array]] = field(default_factory=list)  # Some of the `ROW_COUNTS`, by group.

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def keep(self, is_kept: Array) -> None:
        """Remove all other rows."""
        mask = pl.Series(is_kept)
        self.columns = {name: filtered(values, mask) for name, values in self.columns.items()}
        self.extras = {name: values[is_kept] for name, values in self.extras.items()}

    def numbers(self, name: str) -> Array:
        """A column as Float64, with NaN for null."""
        return pl.Series(self.columns[name]).cast(pl.Float64).to_numpy()

    def tally(self, fault: Fault, rows: int) -> None:
        if rows:
            self.validation.faults[fault] += rows
            self.validation.parts.setdefault(fault, {})[self.part_name] = None

    def mark(self, fault: Fault, is_bad: Array, sizes: Array | None = None) -> Mask:
        """Tally the bad rows, and give them back. Each stands for one, or for so many as its size."""

        def total(rows: Array) -> int:
            return int(np.count_nonzero(rows) if sizes is None else sizes[rows].sum())

        rows = total(is_bad)
        recent = self.recent if (fault.kind, fault.role) == ("missing", "label") else None
        excused = 0 if recent is None else total(is_bad & recent)
        self.tally(fault._replace(kind="recent"), excused)
        self.tally(fault, rows - excused)
        return is_bad if rows else None

    @property
    def recent(self) -> Mask:
        """The rows whose labels are not final, under `--delay`."""
        return pl.Series(self.columns[IS_RECENT]).to_numpy() if IS_RECENT in self.columns else None

    @property
    def withheld(self) -> Mask:
        """Those of them that count as unlabelled, whatever their labels say."""
        delay = self.predictions.delay
        return None if delay is None or delay.trusts_early_labels else self.recent

    def withhold_recent_labels(self) -> None:
        """Blank them before they are read, so that one such as `pending` is no class."""
        if IS_RECENT in self.columns:
            is_recent = decoded(self.columns.pop(IS_RECENT))
            if is_recent.any():
                self.columns[IS_RECENT] = is_recent.to_arrow()
        if (withheld := self.withheld) is None:
            return
        places = pa.array(np.arange(len(withheld)), mask=withheld)
        for name, values in self.columns.items():
            if name.partition(":")[0] == "label":
                self.columns[name] = values.take(places)

    def count(self, name: str, group: Array, rows: Array | None = None) -> None:
        """Add to one of the groups' `ROW_COUNTS`. Each entry of `group` is one row, or so many `rows`."""
        self.row_counts.append((name, np.bincount(group, rows).astype(np.int64, copy=False)))

    def count_left_out(self, group: Array, no_label: Mask, gaps: list[Mask]) -> None:
        """A row with no weight, cost or id goes unjudged as one with no score does, and counts as such."""
        if not self.predictions.leaves_rows_out:
            return
        no_score = any_of(gaps)
        if self.predictions.keeps_unlabelled and no_label is not None:
            no_label = None if no_score is None else no_label & no_score
        self.count(SEEN, group)
        if no_label is not None:
            self.count(NO_LABEL, group[no_label])
        if no_score is not None:
            self.count(NO_SCORE, group[no_score])

    def read_weights(self) -> tuple[Array | None, list[Mask]]:
        """The weights, and the rows with a bad one.

        It removes the rows of weight 0, so call it before anything else can object to them.
        """
        role = self.predictions.weight
        if role is None:
            return None, []
        weight = to_numpy(self.columns["weight"]).astype(np.float64, copy=False)
        self.validation.heaviest = float(np.fmax.reduce(weight, initial=0))
        if weight.min() > 0 and self.validation.heaviest <= VAST:
            return weight, []
        is_kept = weight != 0
        self.validation.weightless += len(is_kept) - int(np.count_nonzero(is_kept))
        self.keep(is_kept)
        weight = weight[is_kept]
        return weight, [
            self.mark(Fault("missing", "weight", role.name), np.isnan(weight)),
            self.mark(Fault("negative", "weight", role.name), weight < 0),
            self.mark(Fault("infinite", "weight", role.name), weight == np.inf),
            self.mark(Fault("vast", "weight", role.name), (weight > VAST) & (weight < np.inf)),
        ]

    def read_two_classes(self, name: str, what: str) -> tuple[Array, Mask]:
        """Which rows are positive, and which have no value. `what` is `label` or `prediction`."""
        codes, values = encode(self.columns[name])
        if len(values) == 2:
            is_second = codes != 0
            used_codes = np.flatnonzero([not is_second.all(), is_second.any()])
        else:
            used_codes = np.flatnonzero(np.bincount(codes.astype(np.intp)))[: 2 * MOST_VALUES]
        spellings = self.validation.labels if what == "label" else self.validation.predicted
        is_positive = np.zeros(len(values), bool)
        is_missing = np.zeros(len(values), bool)
        for code in used_codes.tolist():
            value = values[code].as_py()
            key = canonical(value)
            is_positive[code] = key == self.predictions.two_classes.positive
            is_missing[code] = key is None
            if key is not None:
                spellings.setdefault(key, str(value).strip())
        if len(values) == 2 and is_positive[0] != is_positive[1]:
            positive = is_second if is_positive[1] else ~is_second
        else:
            positive = is_positive[codes]
        return positive, is_missing[codes] if is_missing.any() else None

    def read_indicator(self, name: str, role: Role, what: str) -> tuple[Array, Mask]:
        """As `read_two_classes`, where a missing value is a fault."""
        positive, missing = self.read_two_classes(name, what)
        if missing is not None:
            missing = self.mark(Fault("missing", what, role.name), missing)
        return positive, missing

    def read_scores(self, name: str, role: Role) -> tuple[Array, Mask, bool]:
        """The scores, the rows that have none, and whether all are sure to lie in [0, 1]."""
        if pa.types.is_floating(self.columns[name].type):
            score = to_numpy(self.columns[name])
        else:
            # Polars, too, compares an integer with a decimal threshold in Float64.
            score = self.numbers(name)
            self.mark(Fault("huge", "score", role.name), np.abs(score) >= 2.0**53)
        low = score.min()
        missing = self.mark(Fault("missing", "score", role.name), np.isnan(score)) if np.isnan(low) else None
        return score, missing, bool(low >= 0 and score.max() <= 1)

    def read_identifiers(self, wanted: Collection[str]) -> list[Mask]:
        """Put the hashes of ids and units among the extras. Gives the rows that have none."""
        gaps = []
        for name, role in _identifiers(self.predictions, wanted).items():
            hashes = pl.Series(self.columns[name])
            self.extras[name] = hashes.fill_null(0).to_numpy()
            gaps.append(self.mark(Fault("missing", name, role.name), hashes.is_null().to_numpy()))
        return gaps

    def check_cost(self, role: Role, cost: Array) -> list[Mask]:
        """The rows with a bad cost."""
        return [
            self.mark(Fault("missing", "cost", role.name), np.isnan(cost)),
            self.mark(Fault("infinite", "cost", role.name), np.isinf(cost)),
            self.mark(Fault("vast", "cost", role.name), (np.abs(cost) > VAST) & np.isfinite(cost)),
        ]

    def check_labelled(self, no_label: Mask) -> Mask:
        """The rows to leave out for having no label.

        Where such rows are kept, an extra marks them instead.
        """
        if self.predictions.keeps_unlabelled:
            self.extras[IS_UNLABELLED] = np.zeros(len(self), bool) if no_label is None else no_label
            return None
        if no_label is None:
            return None
        return self.mark(Fault("missing", "label", self.predictions.label.name), no_label)

    def read_keys(self) -> list[Coded]:
        keys = enumerate(self.predictions.keys)
        return [encode_key(self.columns[f"key{number}"]) for number, key in keys if key.role]

    def assign_groups(self, model: int, keys: list[Coded], rows: int) -> Array:
        """Each row's group, for the score column of this number."""
        if self.predictions.wide:
            name = pl.Series([self.predictions.scores[model].name]).to_arrow()
            keys = [Coded(np.zeros(rows, np.uint8), name), *keys]
        group = self.index.assign(keys, rows)
        if model == 0 and _CASE_ID in self.columns:
            self.sample.note_ids(self.columns[_CASE_ID], group)
        return group
