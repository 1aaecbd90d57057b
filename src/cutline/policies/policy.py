"""`Policy`: the threshold of each group, be it one number, one for each model, or what `choose` found."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from cutline.columns import REVIEW_THRESHOLD, working
from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array
from cutline.policies.by_group import LEAVE_OUT, ByGroup
from cutline.wording import exact, joined

DEFAULT_THRESHOLD = 0.5  # Hard predictions are counted as scores of 0 and 1, so it serves for them too.
CLASS_NUMBER = "class_number"  # In a choice for many classes: the place of each one's score, from 1.
# Before the `SCORE_COLUMN` of a choice under `--top-class`, and of one under `--recalibration`.
TOP_SCORE, _RECALIBRATED = "top of ", "recalibrated "
# Under `--top`: the highest score that is not wholly flagged, and the share of its rows that is.
TIED_SCORE, TIED_SHARE = working("tied score"), working("tied share")


def with_scale(score: str, scale: str | None) -> str:
    """A score's name as a choice records it, behind the fingerprint of any recalibration."""
    return f"{_RECALIBRATED}({scale}) {score}".strip() if scale else score


def split_scale(recorded: str | None) -> tuple[str, str | None]:
    """The inverse of `with_scale`."""
    found = re.search(rf"{_RECALIBRATED}\((\w+)\) ?(.*)", recorded or "", re.DOTALL)
    return (found[2], found[1]) if found else (recorded or "", None)


@dataclass(frozen=True)
class Top:
    """How many rows to flag, from the highest score down."""

    size: float
    is_percent: bool
    per: tuple[str, ...] = ()  # What each ranking is of, in words.

    @classmethod
    def of(cls, asked: float | str) -> "Top":
        found = re.fullmatch(r"(\d[\d_]*\.?\d*|\.\d+)(e[+-]?\d+)? *(%?)", str(asked).strip().lower())
        size = float(found[1].replace("_", "") + (found[2] or "")) if found else math.nan
        if not found or not (0 < size <= 100 if found[3] else 1 <= size < math.inf):
            raise ArgumentError(
                f'--top is a number of rows, such as 500, or a percentage, such as 2%, not "{asked}".'
            )
        return cls(size, bool(found[3]))

    def __str__(self) -> str:
        return exact(self.size) + "%" * self.is_percent

    @property
    def each(self) -> str:
        """Such as ` for each day`."""
        return f" for each {joined(self.per)}" if self.per else ""

    def places(self, totals: Array) -> Array:
        """In groups of these weights."""
        return totals * self.size / 100 if self.is_percent else np.full(len(totals), self.size)


@dataclass(frozen=True, eq=False)
class Policy(ByGroup):
    """A threshold for each combination of some keys."""

    rule: str | None = None
    otherwise: float | None = None
    classes: Mapping[str, int] | None = None  # With their `CLASS_NUMBER`, in a choice for many.
    is_top_class: bool = False
    top: Top | None = None  # Its table is empty until an `Evaluation` has ranked the rows.
    gives: ClassVar[str] = "threshold"
    verb: ClassVar[str] = "choose"
    made: ClassVar[str] = "chosen"

    @classmethod
    def fixed(cls, threshold: float, origin: str = "--threshold") -> "Policy":
        """The same threshold for all."""
        return cls(pl.DataFrame({"threshold": [threshold]}), origin)

    @property
    def is_typed(self) -> bool:
        return self.rule is None

    @property
    def has_review(self) -> bool:
        """Whether a second, lower threshold sends rows to a person."""
        return REVIEW_THRESHOLD in self.table.columns[len(self.names) :]

    @property
    def cuts(self) -> tuple[str, ...]:
        """The columns of its thresholds, rising."""
        return (REVIEW_THRESHOLD, "threshold") if self.has_review else ("threshold",)

    def check_rule(self, rule: str) -> None:
        if self.rule not in (None, rule):
            raise ArgumentError(
                f"{self.origin} was chosen under the rule {self.rule}, and would flag other rows under the "
                f"rule {rule}. Give --rule {self.rule}, or choose again."
            )

    def check_models(self, keys: pl.DataFrame) -> None:
        """Refuse a MODEL=T that names none of these groups' models."""
        if self.is_typed and "model" in self.names:
            models = keys["model"].cast(pl.String).unique(maintain_order=True).to_list()
            if unknown := [name for name in self.table["model"].cast(pl.String) if name not in models]:
                raise ArgumentError(f'--threshold names "{unknown[0]}". The models are: {listing(models)}.')

    def lookup(self, keys: pl.DataFrame, name: str | None = None) -> Array:
        if self.otherwise is None:
            return super().lookup(keys, name)
        return self.table[name or self.gives].gather(self.rows_for(keys)).fill_null(self.otherwise).to_numpy()

    def lack(self, *, is_known: bool) -> str:
        cause = "no threshold met the requirements there" if is_known else "that group is unseen"
        if self.is_typed:
            return f"add one, {LEAVE_OUT}"
        if self.classes and is_known:
            return f"{cause}. Choose again, with a goal that it can meet."
        return f"{cause}. Choose one for it, {LEAVE_OUT}"


DEFAULT_POLICY = Policy.fixed(DEFAULT_THRESHOLD, "The default")
# Among many classes: each is flagged where it has the top score, which no threshold stands for.
TOP_CLASS = replace(Policy.fixed(np.nan, "The predicted class"), is_top_class=True)
