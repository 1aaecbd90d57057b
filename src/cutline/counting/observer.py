"""How a caller, such as the command line, hears what a lazy result is doing."""

import warnings
from collections.abc import Iterator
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


@dataclass
class Observer:
    """Keeps the last reading, and raises each warning once. Polars calls it from threads of its own."""

    reading: Reading | None = None
    warned: list[str] = field(default_factory=list)

    def progress(self, done: int, total: int | None) -> None:
        """Rows read so far in this pass."""

    def warn(self, message: str) -> None:
        if message not in self.warned:
            self.warned.append(message)
            self.show(message)

    def show(self, message: str) -> None:
        warnings.warn(message, CutlineWarning, stacklevel=1)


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
