"""`BoundPredictions`: a table, the role of each of its columns, and the keys that group its rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import polars as pl

from cutline.columns import CLASS, NO_LABEL_COLUMN, TOTAL_OVER, UNLABELLED, WORKING
from cutline.errors import ArgumentError, listing
from cutline.expressions.terms import Term, is_pattern
from cutline.inputs.class_binding import ManyClasses
from cutline.inputs.delay import Delay
from cutline.inputs.keys import Key, Keys, check_whole_periods
from cutline.inputs.options import Missing
from cutline.inputs.roles import labelled_parts, why_absent
from cutline.inputs.strata import Strata
from cutline.observer import Observer, Quiet, current_observer
from cutline.policies.grids import Rule, is_downward
from cutline.policies.parsing import Choice
from cutline.policies.policy import (
    ANY_SAVING,
    AS_PREDICTED,
    DEFAULT_POLICY,
    NAMED_SCORES,
    TOP_CLASS,
    TOP_SCORE,
    Policy,
)
from cutline.policies.recalibration import Recalibration
from cutline.sources.classes import Classes
from cutline.sources.parts import Table
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell, spell_quoted
from cutline.stored import Description

Schema: TypeAlias = Mapping[str, pl.DataType | type[pl.DataType]]


@dataclass(frozen=True)
class BoundPredictions:
    """All that a pass needs to make rows of keys, label, score and weight.

    It knows no threshold or metric.
    """

    table: Table
    label: Role
    two_classes: Classes  # Which label is the positive one.
    scores: tuple[Role, ...]
    model_column: Role | None
    weight: Role | None
    id: Role | None
    unit: Role | None
    where: Role | None
    rule: Rule
    missing: Missing
    prices: Mapping[str, float]  # By cell, where the cost is a number.
    costs: Mapping[str, Role]  # By cell, where it is a column.
    review_price: float | None = None
    many: ManyClasses | None = None
    stored: Description | None = None  # Where the table holds counts, not predictions.
    shares_cases: bool = False  # Whether `--id` says that the models of stored counts have the same cases.
    keys: Keys = field(default_factory=Keys)
    choice: Choice | None = None  # The saved one that supplied the options which were left out.
    class_options: Mapping[str, Any] = field(default_factory=dict)  # For many classes, as they were given.

    # What happens to the rows as they are read.
    why_no_labels: str | None = None  # Set where the table has none, so that every row stands as one class.
    keeps_unlabelled: bool = False  # Whether those with no label stay, marked as such.
    delay: Delay | None = None
    dropped_by: str | None = None  # The option under which rows are left out, if not `--missing drop`.
    stratum: Role | None = None
    strata: Strata | None = None  # Once they have been counted.
    # Under `--missing estimate`: a condition on whose two sides the labels stand for their own rows alone;
    # and whether the verb can leave a group undefined, if nothing is known of it.
    sides: Role | None = None
    allows_unknown: bool = False
    prevalence: float | None = None
    negative_weights: pl.DataFrame | None = None  # Each model's factor for that, once it has been counted.
    recalibration: Recalibration | None = None
    recalibration_keys: tuple[Key, ...] = ()
    scale: str | None = None  # The fingerprint of that recalibration, or of the one in stored counts.
    ranks_by_saving: bool = False  # Whether each probability then gives way to its expected saving.

    # Where they are read, and who hears of it.
    cluster: Any = None  # As it was given, until an evaluation makes it a `Cluster`.
    memory_limit: float | None = None  # In bytes.
    observer: Observer = field(default_factory=current_observer)
    # Binds the options, or others, to the files anew.
    reopen: Callable[..., "BoundPredictions"] | None = None

    # The same rows, grouped or read in another way

    def with_keys(self, **changes: Any) -> "BoundPredictions":
        return replace(self, keys=replace(self.keys, **changes))

    def by(self, names: Collection[str], *, totals: bool = False) -> "BoundPredictions":
        """Grouped by the model and only these of the segment keys."""
        return replace(self, keys=self.keys.by(names, totals=totals))

    def by_class(self, per_class: bool) -> "BoundPredictions":
        """With each of many classes against the rest, or with a model as a whole.

        Two classes stay as they are.
        """
        return self.with_keys(class_key=self.classes.key if self.classes and per_class else None)

    def with_segments(self, keys: Sequence[Key]) -> "BoundPredictions":
        """With more segment keys. One that is there already is not added twice."""
        known = {key.name: key for key in self.by_class(False).keys}
        for key in keys:
            if key.name == CLASS and self.classes:
                raise ArgumentError(
                    f'{spell("--classes")} makes a key "class". Rename yours, as in '
                    f"{spell('--by', 'class AS kind')}."
                )
            if key.quantiles:
                self.needs_rows(f"{spell('--bands')} at quantiles")
            if key.role is not None:
                self.check_stored(key.role, key.every)
            first = known.setdefault(key.name, key)
            if first is not key and _definition(first) != _definition(key):
                raise ArgumentError(
                    f'Two keys are named "{key.name}". Rename one, as in {spell("--by", "... AS other")}.'
                )
        return self.with_keys(segments=tuple(key for key in known.values() if key is not self.keys.model))

    def with_labels_optional(self) -> "BoundPredictions":
        """For a verb that gives loads such as `flag_rate` even where no file has a label column."""
        if self.has_label_column:
            self.needs_label_column()
            return self
        cause = f"{why_absent(self.table, self.label)} Only flag_rate and flagged need no labels."
        value = False if self.many is None else self.many.known.names[0]
        label = Role("--label", "no label", Term.constant(value), "class")
        return replace(self, label=label, two_classes=Classes(), why_no_labels=cause)

    def quietly(self) -> "BoundPredictions":
        """For a pass whose findings another pass reports."""
        return replace(self, observer=Quiet(loud=self.observer))

    # What the table holds

    @property
    def wide(self) -> bool:
        """Whether each model has a column of its own."""
        return len(self.scores) > 1

    @property
    def hard(self) -> bool:
        """Whether the models give classes, not scores."""
        return self.scores[0].kind == "class" or self.scores[0].option == "--predicted"

    @property
    def classes(self) -> ManyClasses | None:
        """None for two classes, and under `--top-class`, which makes two of many."""
        return None if self.is_top_class else self.many

    @property
    def is_top_class(self) -> bool:
        """Under it, a case that is a positive for one model can be a negative for another."""
        return self.many is not None and self.many.top_class

    @property
    def is_over_classes(self) -> bool:
        """Whether a model of many classes is judged as a whole."""
        return self.classes is not None and not self.keys.per_class

    @property
    def has_score_for_each_class(self) -> bool:
        """Many labels always have, even if they are only 0 and 1. A predicted class alone has not."""
        return self.classes is not None and (self.classes.multilabel or not self.hard)

    @property
    def has_rival_scores(self) -> bool:
        """Whether each case has a score for every class, of which one is right."""
        many = self.many
        return many is not None and not many.multilabel and many.predicted is None and not self.hard

    @property
    def picks_cheapest(self) -> bool:
        """Whether the predicted class is that of the lowest expected cost, and not the top one."""
        return self.many is not None and self.many.picks_cheapest

    @property
    def is_read_at_policy(self) -> bool:
        """Whether all of a case's labels are right is settled as it is read, and so for one policy alone."""
        return self.classes is not None and self.classes.multilabel and not self.keys.per_class

    @property
    def answer_key(self) -> Key | None:
        """The classes, where scores pick one of them. No column of the source then names the pick."""
        if self.classes is None or self.classes.multilabel or self.hard:
            return None
        return self.classes.key

    @property
    def default_policy(self) -> Policy:
        """How rows are flagged where the user has not said."""
        if self.classes and not self.classes.multilabel:
            return TOP_CLASS
        if self.ranks_by_saving:
            return ANY_SAVING
        return AS_PREDICTED if self.hard else DEFAULT_POLICY

    @property
    def default_threshold(self) -> float:
        return float((ANY_SAVING if self.ranks_by_saving else DEFAULT_POLICY).table["threshold"].item())

    @property
    def may_be_probabilities(self) -> bool:
        """Whether what thresholds are compared with can be the probability of the positive class."""
        return not is_downward(self.rule) and not self.ranks_by_saving

    @property
    def weighted(self) -> bool:
        return self.weight is not None or self.prevalence is not None or self.missing == "estimate"

    @property
    def has_strata(self) -> bool:
        return self.stratum is not None or self.missing == "estimate"

    @property
    def drops_missing(self) -> bool:
        """Whether rows that lack a value are left out, and not refused."""
        return self.missing != "error"

    @property
    def true_prevalence(self) -> float | None:
        """The `--prevalence` that the weights give, be it asked for now or when the rows were counted."""
        return self.prevalence or (self.stored.prevalence if self.stored else None)

    @property
    def leaves_rows_out(self) -> bool:
        """Whether rows may go uncounted, and not be refused. Results then give the share with no label."""
        return self.drops_missing or self.delay is not None

    @property
    def may_lack_labels(self) -> bool:
        """Whether rows with no label may count in loads. Under `--prevalence` they have no weight."""
        return self.leaves_rows_out and self.true_prevalence is None and not self.keeps_unlabelled

    @property
    def has_label_column(self) -> bool:
        """Whether any file has one."""
        return self.stored is not None or bool(labelled_parts(self.table, self.label).parts)

    @property
    def score_columns(self) -> list[Role]:
        """Each column or expression that gives scores or hard predictions."""
        return [member for role in self.scores for member in role.members or [role]]

    @property
    def score_name(self) -> str:
        """What a saved table records of the first model's scores, before any recalibration."""
        if self.many is not None and self.many.top_class and self.many.predicted is None:
            return TOP_SCORE + self.scores[0].name
        if self.many is not None and self.many.has_names_beside:
            return NAMED_SCORES + self.scores[0].name
        return self.scores[0].name

    @property
    def score_words(self) -> str:
        """What a threshold is compared with, for a sentence."""
        if self.ranks_by_saving:
            return "expected saving"
        words = "top score" if self.is_top_class else "score"
        return f"recalibrated {words}" if self.scale else words

    @property
    def grid(self) -> tuple[float, ...] | None:
        """For stored counts, the only thresholds at which they are known. It is `turned`."""
        return None if self.stored is None else self.stored.grid

    def schema(self, columns: Schema) -> pl.Schema:
        """A result's columns: the keys, then these. Refuses a key that is named like one of them."""
        keys = self.keys
        if keys.totals and not keys.segments:
            raise ArgumentError(
                f"{spell('--totals')} needs segments to add up. "
                f"Give {spell('--by')}, {spell('--time')} or {spell('--bands')}."
            )
        figures: dict[str, Any] = {TOTAL_OVER: pl.String} if keys.totals else {}
        figures |= columns
        if self.leaves_rows_out and keys.segments:
            figures[UNLABELLED] = pl.Float64
        for name in keys.names:
            if is_pattern(name):
                raise ArgumentError(f'Polars takes the key "{name}" for a pattern. Rename it.')
            if name in figures or name.startswith(WORKING):
                raise ArgumentError(
                    f'The key "{name}" is named like a result column. '
                    f"Rename it, as in {spell_quoted('--by', f'{name} AS {name}_key')}."
                )
        key_types = {key.name: pl.String() if key is keys.class_key else key.dtype for key in keys}
        return pl.Schema(key_types | figures)

    # What it cannot give

    def needs_scores(self, what: str) -> None:
        """Refuse hard predictions."""
        if self.hard:
            raise ArgumentError(
                f"{what} needs scores, and {spell('--predicted')} gives only classes. Use {spell('--score')}."
            )

    def needs_rows(self, what: str) -> None:
        """Refuse stored counts."""
        if self.stored is not None:
            raise ArgumentError(f"{what} needs the rows, and {self.table.name} holds only counts.")

    def needs_one_score(self, reason: str) -> None:
        """Refuse many classes."""
        if self.classes is None:
            return
        way_out = (
            f"set one class against the rest with {spell('--label')} and {spell('--score')}, "
            f"and leave {spell('--classes')} out."
        )
        if self.classes.multilabel:
            way_out = f"With many labels, {way_out}"
        else:
            way_out = f"With many classes, add {spell('--top-class')}. Or {way_out}"
        if self.stored is not None:
            way_out += " Count them that way too."
        raise ArgumentError(f"{reason}. {way_out}")

    def needs_top_class(self, what: str) -> None:
        """Refuse a predicted class that costs pick."""
        if self.picks_cheapest:
            raise ArgumentError(
                f"With many classes, {spell('--rank')} picks each case's class, which {what} has no use for. "
                "Leave it out."
            )

    def needs_label_column(self) -> None:
        """Refuse a table that has a file without one."""
        if self.why_no_labels is not None:
            raise ArgumentError(self.why_no_labels)
        if self.stored is None and (cause := why_absent(self.table, self.label)):
            raise ArgumentError(cause)

    def warn_of_no_label_column(self) -> None:
        """Unless the user has said that there is none: it may only have another name."""
        if not self.has_label_column and self.label.name != NO_LABEL_COLUMN:
            self.observer.warn(
                f"Every row is taken to be unlabelled. {why_absent(self.table, self.label)} "
                f"If there is none yet, {spell('--label', '')} says so."
            )

    def check_stored(self, role: Role, every: str | None = None) -> None:
        """Of stored counts, only the keys can be grouped by or filtered on. `every` is for periods."""
        stored = self.stored
        if stored is None:
            return
        if not self.table.parts[0].is_row_by_row(role):
            raise ArgumentError(f"{spell_quoted(role.option, role.name)} needs the rows, not counts of them.")
        for name in role.needs():
            key = find_column(dict.fromkeys(stored.keys), name)
            if key is None:
                raise ArgumentError(
                    f'The counts in {self.table.name} have no key "{name}" for {spell(role.option)}. '
                    f"They were counted by: {listing(stored.keys) or 'nothing'}."
                )
            cut = stored.cuts.get(key, "")
            if every is not None and not stored.nests(key, every):
                counted = spell("--every", cut)
                raise ArgumentError(
                    f"{self.table.name} was counted with {counted}, whose periods do not add up to those "
                    f"of {spell('--every', every)}. Give {counted}, or count by day."
                )
            is_period = cut[-1:].isalpha()  # Such as 1w. Bands end in a number.
            if every is None and not isinstance(role.source, str) and is_period and cut != "1d":
                check_whole_periods(self.table, role, name, cut)


def _definition(key: Key) -> str | None:
    if key.role is None:
        return None
    return key.role.source if isinstance(key.role.source, str) else key.role.typed
