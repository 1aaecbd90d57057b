"""Progress and warnings, on standard error."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from cutline.observer import Observer
from cutline.results.text import printable

_QUIET_SECONDS = 0.5
_BARS: list[Progress] = []  # Those on the screen.


def say(kind: str, message: str) -> None:
    """An error, warning or note."""
    complain(f"{kind}: {printable(message)}\n")


def complain(text: str) -> None:
    """Write to standard error. One that is closed or full must not change the exit code."""
    if sys.stderr is not None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()


@dataclass
class Terminal(Observer):
    """Shows a bar once the work has lasted a while, and only on a terminal."""

    started: float = field(default_factory=time.monotonic)
    bar: Progress | None = None

    def progress(self, done: int, total: int | None) -> None:
        if self.bar is None:
            if not (sys.stderr and sys.stderr.isatty()) or time.monotonic() - self.started < _QUIET_SECONDS:
                return
            columns = TextColumn("{task.completed:,} rows"), BarColumn(), TimeElapsedColumn()
            self.bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.bar.add_task("")
            _BARS.append(self.bar)
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], completed=done, total=total)

    def show(self, kind: str, message: str) -> None:
        say(kind, message)

    def clear(self) -> None:
        """Take the bar away, before anything is printed."""
        clear_progress()
        self.bar = None


def clear_progress() -> None:
    """Erase any bar, and show the cursor again."""
    for bar in _BARS:
        bar.stop()
    _BARS.clear()
