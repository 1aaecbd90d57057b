"""Which class a label value stands for: the positive one of two, or one in a list of many."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from cutline.errors import DataError, listing

NO_CLASS, OUTSIDE = -1, -2  # The places of a missing value, and of one that is not in the list.
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def canonical(value: object) -> str | None:
    """One spelling for each class, so that `1.0`, `TRUE` and ` Yes` are the same. None if missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    text = str(value).strip().casefold()
    try:
        number = float(text)
    except ValueError:
        return _WORDS.get(text, text) or None
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else text


def spellings(key: str) -> set[str]:
    """The lower-case words that stand for a canonical value."""
    return {key, *(word for word, meaning in _WORDS.items() if meaning == key)}


@dataclass(frozen=True)
class Classes:
    """The positive class, if the user named one."""

    named: object = None

    @property
    def positive(self) -> str | None:
        return "1" if self.named is None else canonical(self.named)

    def check(self, found: Mapping[str, str], subject: str, for_many: Callable[[], str]) -> None:
        """Refuse what is not two classes. `found` maps canonical values to the user's spelling."""
        values = listing((f'"{found[key]}"' for key in sorted(found)), most=10)
        if len(found) > 2:
            raise DataError(f"{subject} has more than two values: {values}. {for_many()}")
        if self.named is None:
            if not (found.keys() <= {"0", "1"} or found.keys() <= {"-1", "1"}):
                raise DataError(f"{subject} has the values {values}. Say which is positive with --positive.")
        elif len(found) == 2 and self.positive not in found:
            raise DataError(f'--positive "{self.named}" is not in the data. {subject} has: {values}.')

    def names(self, found: Mapping[str, str]) -> tuple[str, str]:
        """The positive and the negative class, in the user's spelling."""
        positive = found.get(self.positive or "", "positive" if self.named is None else str(self.named))
        others = (name for key, name in found.items() if key != self.positive)
        return positive, next(others, f"not {positive}")


def class_name(value: object) -> str:
    """A label value as the name of a class. A stored 3.0 is the class 3."""
    if isinstance(value, bool):
        return str(value).lower()
    return canonical(value) or "" if isinstance(value, float) else str(value).strip()


@dataclass(frozen=True)
class ClassList:
    """Many classes, in order. Those that differ only as `a` and `A` do are matched by their very spelling."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str | None, int]]:
        loose: dict[str | None, int] = {None: NO_CLASS}
        for place, key in enumerate(map(canonical, self.names)):
            loose[key] = OUTSIDE if key in loose else place
        return {name: place for place, name in enumerate(self.names)}, loose

    def place(self, value: object) -> int:
        """The value's position in the list, or else `NO_CLASS` or `OUTSIDE`."""
        exact, loose = self._places
        if value is not None and (name := class_name(value)) in exact:
            return exact[name]
        return loose.get(canonical(value), OUTSIDE)
