"""A query's text, what it names, and what its opening comments declare."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions.query import names_in

Parameters: TypeAlias = Mapping[str, object] | str | Sequence[str]


def shipped() -> dict[str, Path]:
    """The queries that come with Cutline, which a wheel holds in the package and a checkout at its root."""
    package = Path(__file__).parents[2]
    folder = package / "queries" if (package / "queries").is_dir() else package.parents[1] / "queries"
    return {path.stem: path for path in sorted(folder.glob("*.sql"))}


@dataclass(frozen=True)
class Query:
    """One SQL statement."""

    text: str
    name: str = "The query"

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "Query":
        """From a shipped query's name, a `.sql` file, or the SQL itself."""
        if isinstance(given, str) and re.fullmatch(r"[\w-]*", name := given.strip()):
            known = shipped()
            if (path := known.get(name.lower().replace("-", "_"))) is None:
                raise ArgumentError(
                    f'There is no shipped query "{name}".{suggestion(name, known)} Give --query some SQL, '
                    f"a .sql file, or one of: {listing(known)}."
                )
            return cls(path.read_text(encoding="utf-8"), path.stem)
        if isinstance(given, str) and not re.fullmatch(r"(?!\s*--).*\.sql", given, re.IGNORECASE):
            return cls(given)
        try:
            return cls(Path(given).expanduser().read_text(encoding="utf-8-sig"), str(given))
        except OSError as error:
            raise ArgumentError(f"Cannot read {given}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ArgumentError(f"{given} is not UTF-8 text. Save it in that encoding.") from None

    @cached_property
    def words(self) -> list[str]:
        """The names that it uses, outside comments and strings, but for those that it makes with AS."""
        return names_in(self.text)[1]

    def _declared(self, heading: str, pattern: str) -> list[re.Match[str]]:
        return list(re.finditer(rf"^-- {heading}: {pattern}", self.text, re.MULTILINE))

    @property
    def question(self) -> str:
        return self.text.splitlines()[0].removeprefix("-- ")

    @property
    def needs(self) -> list[list[str]]:
        """The options that it cannot do without. Of each list, one is enough."""
        return [found[1].split(" or ") for found in self._declared("Needs", r"(--[\w-]+( or --[\w-]+)*)")]

    @property
    def options(self) -> dict[str, str]:
        """Its own defaults for some options."""
        return {found[1]: found[2] for found in self._declared("Default", r"--(thresholds|every) (\S+)")}

    @property
    def grouping(self) -> str | None:
        """The keys that it takes its tables to have, if it says."""
        found = self._declared("Per", r"(model and period|model and segment|model)\s*$")
        return found[0][1] if found else None

    @property
    def defaults(self) -> dict[str, object]:
        found = self._declared("Parameter", r"(\w+) = ('[^']*'|[^\s,]+)")
        return {each[1]: _value(each[2]) for each in found}

    def values(self, given: Parameters | None) -> dict[str, object]:
        """A value for each parameter that it uses."""
        used, defaults = names_in(self.text)[0], self.defaults
        if not isinstance(given, Mapping):
            pairs = [text.partition("=") for text in ([given] if isinstance(given, str) else given or ())]
            if not all(sign for _, sign, _ in pairs):
                raise ArgumentError("--param takes NAME=VALUE, as in min_recall=0.9.")
            texts = {name.strip().removeprefix("$"): text for name, _, text in pairs}
            given = {name: _value(text, like=defaults.get(name)) for name, text in texts.items()}
        for name, value in given.items():
            if name not in used:
                raise ArgumentError(
                    f'{self.name} has no parameter "{name}".{suggestion(name, used)} '
                    + (f"It has: {listing(used)}." if used else f"Write one as ${name}.")
                )
            if isinstance(defaults.get(name), int | float) and isinstance(value, str):
                raise ArgumentError(
                    f'In --param, {name} is a number, such as {defaults[name]}, not "{value}".'
                )
        values = defaults | dict(given)
        if absent := [name for name in used if name not in values]:
            raise ArgumentError(
                f"{self.name} needs a value for ${absent[0]}. Give --param {absent[0]}=VALUE."
            )
        return {name: values[name] for name in used}


def _value(text: str, like: object = None) -> object:
    """What was typed: a number or a truth value if it looks like one, and always text in single quotes."""
    if quoted := re.fullmatch(r"'(.*)'", text, re.DOTALL):
        return quoted[1]
    if isinstance(like, str):
        return text
    word = text.strip().lower()
    # A leading zero marks a code, such as 007.
    if re.fullmatch(r"[+-]?(0|[1-9]\d*)", word):
        return int(word)
    if re.fullmatch(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?", word):
        return float(word)
    return {"true": True, "false": False}.get(word, text)
