"""Which label values are positive, and whether a column holds two classes at most."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cutline.errors import DataError, listing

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

    def check(self, found: Mapping[str, str], subject: str, one_against_rest: Callable[[], str]) -> None:
        """Refuse what is not two classes. `found` maps canonical values to the user's spelling."""
        values = listing((f'"{found[key]}"' for key in sorted(found)), most=10)
        if len(found) > 2:
            raise DataError(
                f"{subject} has more than two values: {values}. Leave rows out with --where, "
                f"or set one class against the rest, as in {one_against_rest()}."
            )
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
