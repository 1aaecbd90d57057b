"""Which class a label value stands for: the positive one of two, or one in a list of many."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from cutline.errors import DataError, listing
from cutline.spelling import spell, spell_quoted

NO_CLASS = -1  # The place of a missing value.
OUTSIDE = -2  # The place of a value that is not in the list.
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
    if number.is_integer() and abs(number) < 2**53:
        return str(int(number))
    return text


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

    def check(self, seen: Mapping[str, str], subject: str, for_many: Callable[[], str]) -> None:
        """Refuse what is not two classes. `seen` maps canonical values to the user's spelling."""
        values = listing((f'"{seen[key]}"' for key in sorted(seen)), most=10)
        if len(seen) > 2:
            raise DataError(f"{subject} has more than two values: {values}. {for_many()}")
        if self.named is None:
            if not (seen.keys() <= {"0", "1"} or seen.keys() <= {"-1", "1"}):
                raise DataError(
                    f"{subject} has the values {values}. Say which is positive with {spell('--positive')}."
                )
        elif len(seen) == 2 and self.positive not in seen:
            option = spell_quoted("--positive", str(self.named))
            raise DataError(f"{option} is not in the data. {subject} has: {values}.")

    def names(self, seen: Mapping[str, str]) -> tuple[str, str]:
        """The positive and the negative class, in the user's spelling."""
        unseen_name = "positive" if self.named is None else str(self.named)
        positive = seen.get(self.positive or "", unseen_name)
        negatives = [name for key, name in seen.items() if key != self.positive]
        return positive, negatives[0] if negatives else f"not {positive}"


def class_name(value: object) -> str:
    """A label value as the name of a class. A stored 3.0 is the class 3."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return canonical(value) or ""
    return str(value).strip()


@dataclass(frozen=True)
class ClassList:
    """Many classes, in order. Classes such as `a` and `A` are matched by their exact spelling."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _by_canonical(self) -> dict[str | None, int]:
        """A canonical value that two classes share stands for neither."""
        places: dict[str | None, int] = {None: NO_CLASS}
        for place, key in enumerate(map(canonical, self.names)):
            places[key] = OUTSIDE if key in places else place
        return places

    def place(self, value: object) -> int:
        """The value's position in the list, or else `NO_CLASS` or `OUTSIDE`."""
        if value is not None:
            name = class_name(value)
            if name in self._by_name:
                return self._by_name[name]
        return self._by_canonical.get(canonical(value), OUTSIDE)
