"""An option as the reader of a message types it: a flag on the command line, and a keyword in Python."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_COMMANDS: list[None] = []  # One for each command line that is running. Polars' threads see no ContextVar.
_BARE_IN_PYTHON = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?|[A-Z]{2,}")  # A number, or a placeholder.
_BARE_IN_SHELL = re.compile(r"[\w.,:%=/+…-]+")


@contextmanager
def on_command_line() -> Iterator[None]:
    """Messages that are made inside name options by their flags."""
    _COMMANDS.append(None)
    try:
        yield
    finally:
        _COMMANDS.pop()


def is_command_line() -> bool:
    return bool(_COMMANDS)


def spell(flag: str, value: object = None) -> str:
    """An option, with any value.

    >>> spell("--missing", "drop"), spell("--cost-fp", 5), spell("--top-class")
    ('missing="drop"', 'cost_fp=5', '`top_class=`')
    >>> with on_command_line():
    ...     spell("--missing", "drop"), spell("--require", "recall > 0.9")
    ('--missing drop', '--require "recall > 0.9"')
    """
    if value is None:
        if is_command_line() or not flag.startswith("--"):
            return flag
        return f"`{_keyword(flag)}=`"
    text = str(value)
    if is_command_line() and _BARE_IN_SHELL.fullmatch(text):
        return f"{flag} {text}"
    if not is_command_line() and _BARE_IN_PYTHON.fullmatch(text):
        return f"{_keyword(flag)}={text}"
    return spell_quoted(flag, text)


def spell_quoted(flag: str, text: str) -> str:
    """An option with a column, an expression or other text of the user's, always in quotes.

    >>> spell_quoted("--score", "risk")
    'score="risk"'
    """
    is_plain = bool(text) and set(text).isdisjoint('"$`\\!')
    if is_command_line() or not flag.startswith("--"):
        return f'{flag} "{text}"' if is_plain else f"{flag} {shlex.quote(text)}"
    return f'{_keyword(flag)}="{text}"' if is_plain else f"{_keyword(flag)}={text!r}"


def flag_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _keyword(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")
