"""A query's text, its parameters, and what its opening comments declare."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions.queries import names_in
from cutline.spelling import is_command_line, spell

Parameters: TypeAlias = Mapping[str, object] | str | Sequence[str]


def shipped() -> dict[str, Path]:
    """The queries that come with Cutline, which a wheel holds in the package and a checkout at its root."""
    package = Path(__file__).parents[2]
    folder = package / "queries"
    if not folder.is_dir():
        folder = package.parents[1] / "queries"
    return {path.stem: path for path in sorted(folder.glob("*.sql"))}


@dataclass(frozen=True)
class Query:
    """One SQL statement."""

    text: str
    name: str = "The query"

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "Query":
        """From a shipped query's name, a `.sql` file, or the SQL itself."""
        if isinstance(given, str):
            if re.fullmatch(r"[\w-]*", given.strip()):
                return cls._shipped(given.strip())
            # A comment may end in .sql too.
            is_file = re.fullmatch(r"(?!\s*--).*\.sql", given, re.IGNORECASE)
            if not is_file:
                return cls(given)
        try:
            return cls(Path(given).expanduser().read_text(encoding="utf-8-sig"), str(given))
        except OSError as error:
            raise ArgumentError(f"Cannot read {given}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ArgumentError(f"{given} is not UTF-8 text. Save it in that encoding.") from None

    @classmethod
    def _shipped(cls, name: str) -> "Query":
        paths = shipped()
        path = paths.get(name.lower().replace("-", "_"))
        if path is None:
            raise ArgumentError(
                f'There is no shipped query "{name}".{suggestion(name, paths)} '
                f"Give {spell('--query')} some SQL, a .sql file, or one of: {listing(paths)}."
            )
        return cls(path.read_text(encoding="utf-8"), path.stem)

    @cached_property
    def words(self) -> list[str]:
        """The names that it uses outside comments and strings, except those that it makes with AS."""
        _, names = names_in(self.text)
        return names

    @property
    def selects_all(self) -> bool:
        """Whether it may read columns that it does not name."""
        return re.search(r"(?i)\bcolumns\b|(select|distinct|[,.])\s*\*|\"\^", self.text) is not None

    def _declarations(self, heading: str, pattern: str) -> list[re.Match[str]]:
        """The comments such as `-- Needs: --time` that have this heading."""
        return list(re.finditer(rf"^-- {heading}: {pattern}", self.text, re.MULTILINE))

    @property
    def question(self) -> str:
        return self.text.splitlines()[0].removeprefix("-- ")

    @property
    def needs(self) -> list[list[str]]:
        """The options that it cannot do without. Of each list, one is enough."""
        lines = self._declarations("Needs", r"(--[\w-]+( or --[\w-]+)*)")
        return [line[1].split(" or ") for line in lines]

    @property
    def options(self) -> dict[str, str]:
        """Its own defaults for some options."""
        lines = self._declarations("Default", r"--(thresholds|every) (\S+)")
        return {line[1]: line[2] for line in lines}

    @property
    def grouping(self) -> str | None:
        """The keys that it expects its tables to have, if it says."""
        lines = self._declarations("Per", r"(model and period|model and segment|model)\s*$")
        return lines[0][1] if lines else None

    @property
    def baselines(self) -> list[str]:
        """The parameters that name one model among several."""
        return [line[1] for line in self._declarations("Baseline", r"\$(\w+)")]

    @property
    def defaults(self) -> dict[str, object]:
        """The default values of its parameters."""
        lines = self._declarations("Parameter", r"(\w+) = ('[^']*'|[^\s,]+)")
        return {line[1]: _typed_value(line[2]) for line in lines}

    def values(self, given: Parameters | None) -> dict[str, object]:
        """A value for each parameter that it uses."""
        parameters, _ = names_in(self.text)
        defaults = self.defaults
        if not isinstance(given, Mapping):
            given = _parse_assignments(given, defaults)
        for name, value in given.items():
            if name not in parameters:
                advice = f"It has: {listing(parameters)}." if parameters else f"Write one as ${name}."
                raise ArgumentError(
                    f'{self.name} has no parameter "{name}".{suggestion(name, parameters)} {advice}'
                )
            if isinstance(defaults.get(name), int | float) and isinstance(value, str):
                raise ArgumentError(
                    f'In {spell("--param")}, {name} is a number, such as {defaults[name]}, not "{value}".'
                )
        values = {**defaults, **given}
        missing = [name for name in parameters if name not in values]
        if missing:
            name = missing[0]
            example = spell("--param", f"{name}=VALUE") if is_command_line() else f'param={{"{name}": VALUE}}'
            raise ArgumentError(f"{self.name} needs a value for ${name}. Give {example}.")
        return {name: values[name] for name in parameters}


def _parse_assignments(
    given: str | Sequence[str] | None, defaults: Mapping[str, object]
) -> dict[str, object]:
    """The values in texts such as `min_recall=0.9`."""
    assignments = [given] if isinstance(given, str) else given or []
    values = {}
    for assignment in assignments:
        name, sign, text = assignment.partition("=")
        if not sign:
            raise ArgumentError(f"{spell('--param')} takes NAME=VALUE, as in min_recall=0.9.")
        name = name.strip().removeprefix("$")
        values[name] = _typed_value(text, is_text=isinstance(defaults.get(name), str))
    return values


def _typed_value(text: str, *, is_text: bool = False) -> object:
    """A number or a truth value if the text looks like one. In single quotes it is always text."""
    if quoted := re.fullmatch(r"'(.*)'", text, re.DOTALL):
        return quoted[1]
    if is_text:
        return text
    word = text.strip().lower()
    # A leading zero marks a code, such as 007.
    if re.fullmatch(r"[+-]?(0|[1-9]\d*)", word):
        return int(word)
    if re.fullmatch(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?", word):
        return float(word)
    return {"true": True, "false": False}.get(word, text)
