"""How a caller, such as the command line, hears what a lazy result is doing."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from cutline.errors import CutlineWarning


@dataclass(frozen=True)
class Reading:
    """What one pass found. In a wide table, a row counts once for each model."""

    rows: int  # Those that were counted.
    left_out: dict[str, int]  # By reason, such as `no label`. A row may have several.
    positive: str
    negative: str
    unlabelled: int = 0  # Of those that were left out.
    recent: int = 0  # Of those in turn, the ones whose labels are not final.


def _users_line() -> tuple[str, int, str]:
    """The file, line and module from which Cutline was called."""
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in ("cutline", "polars", "dataclasses"):
            return frame.f_code.co_filename, frame.f_lineno, module
        frame = frame.f_back
    return __file__, 0, __name__


@dataclass
class Observer:
    """Keeps the last reading, and says each thing once. Polars calls it from threads of its own."""

    reading: Reading | None = None
    used_default: bool = False  # Whether anything was counted at the default threshold.
    methods: dict[str, str] = field(default_factory=dict)  # Of the intervals so far, by the metric's name.
    guards_intervals: bool = True  # Whether those are widened where evidence is thin.
    said: dict[str, str] = field(default_factory=dict)  # Each message, and whether it is a warning or a note.
    # Noted at the verb's call, since the threads that collect its result have none of the user's frames.
    caller: tuple[str, int, str] = field(default_factory=_users_line)

    warns_of_thin: bool = True  # Whether too little evidence for an interval brings a warning.

    checks_columns: bool = True  # Whether a pass looks for signs of a wrong column.

    def progress(self, done: int, total: int | None) -> None:
        """Rows read so far in this pass."""

    def used_methods(self, methods: Mapping[str, str], *, is_guarded: bool) -> None:
        """The names of the methods that made some intervals, by the names of their figures."""
        self.methods.update(methods)
        self.guards_intervals = is_guarded

    def warn(self, message: str) -> None:
        """Something that may change how the result is read."""
        self._say("warning", message)

    def note(self, message: str) -> None:
        """Something worth knowing. Only the command line and the report show it."""
        self._say("note", message)

    def _say(self, kind: str, message: str) -> None:
        if message not in self.said:
            self.said[message] = kind
            self.show(kind, message)

    def show(self, kind: str, message: str) -> None:
        if kind == "warning":
            file, line, module = self.caller
            seen = getattr(sys.modules.get(module), "__dict__", {}).setdefault("__warningregistry__", {})
            warnings.warn_explicit(message, CutlineWarning, file, line, module, seen)


@dataclass
class Quiet(Observer):
    """For a pass whose findings another pass will repeat. Only its progress and methods go on to `loud`."""

    loud: Observer = field(default_factory=Observer)
    checks_columns: bool = False

    def progress(self, done: int, total: int | None) -> None:
        self.loud.progress(done, total)

    def used_methods(self, methods: Mapping[str, str], *, is_guarded: bool) -> None:
        self.loud.used_methods(methods, is_guarded=is_guarded)

    def show(self, kind: str, message: str) -> None:
        pass


_CURRENT: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Verbs that are called inside report to this observer, whenever they are collected."""
    token = _CURRENT.set(observer)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def current_observer() -> Observer:
    return _CURRENT.get() or Observer()
