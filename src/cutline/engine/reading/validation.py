"""What a pass finds wrong with its rows. It is tallied along the way, and judged at the end."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from cutline.columns import VAST
from cutline.errors import DataError, listing, plural
from cutline.observer import Reading
from cutline.spec.job import Job
from cutline.wording import shell_text, sql_constant


class Fault(NamedTuple):
    """One kind of bad value in one column."""

    kind: str  # One of the `FAULTS`.
    role: str  # Such as `score`.
    column: str

    def describe(self, rows: int) -> str:
        what = {
            "missing": f"no {self.role}",
            "negative": f"a negative {self.role}",
            "infinite": f"an infinite {self.role}",
            "huge": f"a {self.role} beyond 2^53",
            "vast": f"a {self.role} beyond {VAST:g}",
        }[self.kind]
        where = "" if self.column == self.role else f' (column "{self.column}")'
        return f"{plural(rows, 'row')} {'has' if rows == 1 else 'have'} {what}{where}"


FAULTS = {  # Each with its remedy.
    "missing": "Leave such rows out with --missing drop.",
    "negative": "Weights must be finite and not negative. Mend them, or leave those rows out with --where.",
    "infinite": "Mend them, or leave those rows out with --where.",
    "vast": "Products of their sums would overflow. Divide them all by a constant.",
    "huge": "Float64 cannot tell such integers apart. Subtract a constant in the expression.",
}


@dataclass
class Validation:
    """Adds up over chunks, files and machines."""

    rows: int = 0  # Those that are counted, once for each model of a wide table.
    weightless: int = 0
    heaviest: float = 0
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
        self.predicted |= other.predicted
        self.faults.update(other.faults)
        for fault, places in other.places.items():
            self.places.setdefault(fault, {}).update(places)
        self.classes = other.classes | self.classes

    def check_classes(self, job: Job) -> None:
        binding = job.binding
        subject = f'The label column "{binding.label.name}" of {binding.table.name}'
        if binding.hard:
            subject += f", with the predictions in {listing(role.name for role in binding.scores)},"
        binding.classes.check(self.predicted | self.classes, subject, partial(self._one_against_rest, job))

    def _one_against_rest(self, job: Job) -> str:
        """The flags that would set the first class against all others."""
        binding, found = job.binding, self.predicted | self.classes
        value = sql_constant(found.get(binding.classes.positive or "") or min(found.values(), default=""))
        roles = [binding.label, *(binding.scores if binding.hard else ())]
        if len(self.classes) <= 2 < len(self.predicted) and not isinstance(binding.label.source, str):
            roles, value = roles[1:], binding.label.typed.rpartition("=")[2].strip()
        return " ".join(f"{role.option} {shell_text(f'{role.sql} = {value}')}" for role in roles)

    def judge(self, job: Job) -> Reading:
        """Refuse the rows, or say what was read and warn of what was left out."""
        binding = job.binding
        dropped = {f: n for f, n in self.faults.items() if f.kind == "missing" and binding.missing == "drop"}
        if refused := [fault for fault in self.faults if fault not in dropped]:
            places = listing(dict.fromkeys(place for fault in refused for place in self.places[fault]), 3)
            found = "; ".join(fault.describe(self.faults[fault]) for fault in refused)
            remedies = " ".join(dict.fromkeys(FAULTS[fault.kind] for fault in refused))
            raise DataError(f"In {places}, {found}. {remedies}")
        self.check_classes(job)
        reasons = "; ".join(fault.describe(rows) for fault, rows in dropped.items())
        if not self.rows:
            cause = f": {reasons}" if reasons else ": every weight is 0" if self.weightless else ""
            passing = f" that meet {binding.where.option}" if binding.where and not cause else ""
            raise DataError(f"{binding.table.name} has no rows{passing} to evaluate{cause}.")
        if 0 < self.heaviest < 1 / VAST:
            raise DataError(f"Every weight is below {1 / VAST:g}. Multiply them all by a constant.")
        for doubt in binding.stored.doubts if binding.stored else ():
            job.observer.warn(doubt)
        if reasons:
            job.observer.warn(f"Left out under --missing drop: {reasons}.")
        positive, negative = binding.classes.names(self.predicted | self.classes)
        if (
            binding.classes.named is not None
            and binding.classes.positive not in self.predicted | self.classes
        ):
            job.observer.warn(f'No row has the positive label "{positive}". All are "{negative}".')
        left_out = {f'no {fault.role} in "{fault.column}"': rows for fault, rows in dropped.items()}
        left_out |= {"weight 0": self.weightless} if self.weightless else {}
        return Reading(self.rows, left_out, positive, negative)
