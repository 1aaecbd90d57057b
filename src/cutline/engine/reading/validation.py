"""What a pass finds wrong with its rows. It is tallied along the way, and judged at the end."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import NamedTuple

from cutline.columns import VAST
from cutline.errors import DataError, NoRowsError, listing, plural, shortened
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.classes.advice import call_for
from cutline.inputs.classes.columns import PLACE
from cutline.inputs.classes.names import in_order
from cutline.observer import Reading
from cutline.sources.parts import Role
from cutline.spelling import spell
from cutline.wording import shell_text, sql_constant

RIGHT, WRONG = "right", "wrong"  # The two classes under `--top-class`.
_MOST_FAULTS = 10


class Fault(NamedTuple):
    """One kind of bad value in one column."""

    kind: str  # One of the `FAULTS`.
    role: str  # Such as `score`.
    column: str
    found: str = ""  # What is there instead.

    def describe(self, rows: int) -> str:
        what = {
            "missing": f"no {self.role}",
            "negative": f"a negative {self.role}",
            "infinite": f"an infinite {self.role}",
            "huge": f"a {self.role} beyond 2^53",
            "vast": f"a {self.role} beyond {VAST:g}",
            "unknown": f'the {self.role} "{shortened(self.found, 40)}"',
            "length": f"a list of {self.found}",
        }[self.kind]
        where = "" if self.column == self.role else f' (column "{self.column}")'
        return f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} {what}{where}"


FAULTS = {  # Each with its remedy.
    "missing": "Leave such rows out with --missing drop.",
    "negative": "Weights must be finite and not negative. Mend them, or leave those rows out with --where.",
    "infinite": "Mend them, or leave those rows out with --where.",
    "vast": "Products of their sums would overflow. Divide them all by a constant.",
    "huge": "Float64 cannot tell such integers apart. Subtract a constant in the expression.",
    "unknown": "That is not one of --classes. Add it there, or leave those rows out with --where.",
    "length": "Each list needs one value for each of --classes, in that order.",
}


@dataclass
class Validation:
    """Adds up over chunks, files and machines."""

    rows: int = 0  # Those that are counted, once for each model of a wide table.
    weightless: int = 0
    heaviest: float = 0
    has_outside: bool = False  # Whether a score of one of many classes lies outside [0, 1].
    not_adding_up: int = 0  # Cases whose scores lie within, and do not add up to 1.
    faults: Counter[Fault] = field(default_factory=Counter)
    places: dict[Fault, dict[str, None]] = field(default_factory=dict)  # The parts in which each was seen.
    classes: dict[str, str] = field(default_factory=dict)  # Canonical value to the user's spelling.
    predicted: dict[str, str] = field(default_factory=dict)  # The same, for hard predictions.

    def note(self, fault: Fault, rows: int, place: str) -> None:
        if rows:
            self.faults[fault] += rows
            self.places.setdefault(fault, {})[place] = None

    def add(self, other: "Validation") -> None:
        self.rows += other.rows
        self.weightless += other.weightless
        self.heaviest = max(self.heaviest, other.heaviest)
        self.has_outside |= other.has_outside
        self.not_adding_up += other.not_adding_up
        self.predicted |= other.predicted
        self.faults.update(other.faults)
        for fault, places in other.places.items():
            self.places.setdefault(fault, {}).update(places)
        self.classes = other.classes | self.classes

    def check_classes(self, predictions: BoundPredictions) -> None:
        binding = predictions
        subject = f'The label column "{binding.label.name}" of {binding.table.name}'
        if binding.hard:
            subject += f", with the predictions in {listing(role.name for role in binding.scores)},"
        binding.two_classes.check(
            self.predicted | self.classes, subject, partial(self._for_many, predictions)
        )

    def _for_many(self, predictions: BoundPredictions) -> str:
        """The ways to read a third value."""
        binding = predictions
        if binding.many:
            return "With a column for each class, each must hold 0 and 1, or true and false."
        if len(self.classes) <= 2 and not isinstance(binding.label.source, str):  # The label is set already.
            return (
                f"Set the same class against the rest there too, as in {self._one_against_rest(predictions)}."
            )
        values, hard = in_order((self.predicted | self.classes).values()), binding.scores * binding.hard
        call = None if binding.stored else call_for(binding.table, binding.label, values, hard)
        call = call or f'--classes all, with a score for each as in --score "p_{PLACE}"'
        return (
            f"For many classes, give {call}. Or leave rows out with --where, or set one class against the "
            f"rest, as in {self._one_against_rest(predictions)}."
        )

    def check_faults(self, predictions: BoundPredictions) -> None:
        """Refuse the rows if they have a fault that `--missing drop` does not settle."""
        drops = predictions.missing == "drop"
        if refused := [fault for fault in self.faults if fault.kind != "missing" or not drops]:
            parts = tuple(dict.fromkeys(place for fault in refused for place in self.places[fault]))
            found = "; ".join(fault.describe(self.faults[fault]) for fault in refused[:_MOST_FAULTS])
            found += f"; and {len(refused) - _MOST_FAULTS:,} more such faults" * (len(refused) > _MOST_FAULTS)
            remedies = " ".join(dict.fromkeys(FAULTS[fault.kind] for fault in refused))
            if predictions.many and any(fault.kind == "unknown" for fault in refused):
                remedies += f" The classes are: {listing(predictions.many.known.names)}."
                remedies += _split_advice(predictions, refused)
            if predictions.classes and any(fault[:2] == ("missing", "label") for fault in refused):
                remedies += _unless_meant(predictions.label, multilabel=predictions.classes.multilabel)
            raise DataError(f"In {listing(parts, 3)}, {found}. {remedies}", parts=parts)

    def _one_against_rest(self, predictions: BoundPredictions) -> str:
        """The flags that would set the first class against all others."""
        binding, found = predictions, self.predicted | self.classes
        value = sql_constant(found.get(binding.two_classes.positive or "") or min(found.values(), default=""))
        roles = [binding.label, *(binding.scores if binding.hard else ())]
        if len(self.classes) <= 2 < len(self.predicted) and not isinstance(binding.label.source, str):
            roles, value = roles[1:], binding.label.typed.rpartition("=")[2].strip()
        return " ".join(f"{role.option} {shell_text(f'{role.sql} = {value}')}" for role in roles)

    def judge(self, predictions: BoundPredictions) -> Reading:
        """Refuse the rows, or say what was read and warn of what was left out."""
        binding = predictions
        dropped = {f: n for f, n in self.faults.items() if f.kind == "missing" and binding.missing == "drop"}
        self.check_faults(predictions)
        self.check_classes(predictions)
        reasons = "; ".join(fault.describe(rows) for fault, rows in dropped.items())
        if not self.rows:
            cause = f": {reasons}" if reasons else ": every weight is 0" if self.weightless else ""
            passing = f" that meet {binding.where.option}" if binding.where else ""
            option = binding.where.option if binding.where and not cause else None
            raise NoRowsError(f"{binding.table.name} has no rows{passing} to evaluate{cause}.", option=option)
        if 0 < self.heaviest < 1 / VAST:
            raise DataError(f"Every weight is below {1 / VAST:g}. Multiply them all by a constant.")
        for doubt in binding.stored.doubts if binding.stored else ():
            predictions.observer.warn(doubt)
        if reasons:
            predictions.observer.warn(
                f"Left out under {predictions.dropped_by or spell('--missing', 'drop')}: {reasons}."
            )
        positive, negative = binding.two_classes.names(self.predicted | self.classes)
        if (
            binding.two_classes.named is not None
            and self.predicted | self.classes
            and binding.two_classes.positive not in self.predicted | self.classes
        ):
            predictions.observer.warn(f'No row has the positive label "{positive}". All are "{negative}".')
        if binding.many and binding.many.unlisted and (self.not_adding_up or self.has_outside):
            raise DataError(
                f"{binding.table.name} also has scores in {listing(binding.many.unlisted, 5)}, which "
                "--classes leaves out. Without them another class would seem to be the top one. Name every "
                "class. If those are no classes, list each class's own column in --score."
            )
        if self.not_adding_up and not self.has_outside:
            predictions.observer.warn(
                f"In {plural(self.not_adding_up, 'row')} the scores do not add up to 1, so that model's "
                "measures that need probabilities, such as log_loss, are null. Scores are never rescaled. "
                "Is a class missing from --classes?"
            )
        if binding.many:
            positive, negative = (RIGHT, WRONG) if binding.many.top_class else ("the class", "the rest")
        left_out = {f'no {fault.role} in "{fault.column}"': rows for fault, rows in dropped.items()}
        left_out |= {"weight 0": self.weightless} if self.weightless else {}
        unlabelled = sum(rows for fault, rows in dropped.items() if fault.role == "label")
        return Reading(self.rows, left_out, positive, negative, unlabelled)


def _unless_meant(label: Role, *, multilabel: bool) -> str:
    """For labels that only look missing."""
    if not multilabel:
        return " But if a word such as NA is a class, name it in --classes."
    filled = shell_text(f"coalesce({label.sql}, [])")
    return "" if label.members else f" But if they have no tag, give --label {filled}."


def _split_advice(predictions: BoundPredictions, faults: list[Fault]) -> str:
    """For labels such as `spam;scam`."""
    label, many = predictions.label, predictions.many
    for fault, sign in product(faults, ";,|+ "):
        if many and fault.role == "label" and min(map(many.known.place, fault.found.split(sign))) >= 0:
            split = f"string_to_array(coalesce({label.sql}, ''), '{sign}')"
            return f" If a case can have several, give --label {shell_text(split)}."
    return ""
