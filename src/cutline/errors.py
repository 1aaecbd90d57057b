"""What Cutline raises. A message names the cause and the way out."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

FOR_ARRAYS = "For arrays, give a verb cl.from_arrays(label, score)."
_INVISIBLE = ("Cc", "Cs", "Zl", "Zp", "Cn")  # Unicode's categories of controls, separators and the like.

HOW_TO_PRICE = "Each outcome's cost is an option of its own, as in cost_fn=5, cost_fp=1."


class CutlineError(Exception):
    """The base of every error that Cutline raises on purpose."""

    def __init__(self, message: str = "") -> None:
        # An error that passes through an expression is made anew by Polars, with the plan added to it.
        super().__init__(message.partition("\n\nThis error occurred in the following expression")[0])


class ArgumentError(CutlineError, ValueError):
    """An option is wrong, or does not fit the table's columns."""


class DataError(CutlineError, ValueError):
    """The rows cannot be read, or break a convention."""

    def __init__(self, message: str = "", *, parts: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.parts = parts  # The names of the table's parts that are at fault, where known.


class NoRowsError(DataError):
    """No row is left to evaluate."""

    def __init__(self, message: str = "", *, option: str | None = None) -> None:
        super().__init__(message)
        self.option = option  # That of the condition, if no row met it.


class CutlineWarning(UserWarning):
    """The result stands, but its reader should know something, such as that rows were left out."""


def listing(values: Iterable[object], most: int = 20) -> str:
    """Values for a message, cut short when there are many."""
    texts = [str(value) for value in values]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def plural(count: int, noun: str) -> str:
    """A count with its noun: `1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    known = list(known)
    if name in ("cost", "costs", "fp", "fn", "tp", "tn") and "cost_fp" in known:
        return f" {HOW_TO_PRICE}"
    near = get_close_matches(name, known, n=1)
    return f' Did you mean "{near[0]}"?' if near else ""


def first_line(error: BaseException) -> str:
    """A library's message without the query plan or hints that follow it, or the secrets in a URL."""
    line = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return re.sub(r"(?<=://)[^/@:]*:[^/]*@|\?\S+", "", line) if "://" in line else line


def shortened(text: str, most: int = 120) -> str:
    """A user's text for a message, cut short when it is long."""
    return text if len(text) <= most else text[:most] + "…"


def printable(text: str) -> str:
    """The text with control characters, which a terminal would obey, spelled out."""
    if text.isprintable():
        return text
    return "".join(ascii(character)[1:-1] if _is_control(character) else character for character in text)


def _is_control(character: str) -> bool:
    reverses_text = "\u202a" <= character <= "\u202e" or "\u2066" <= character <= "\u2069"
    return reverses_text or unicodedata.category(character) in _INVISIBLE
