"""Polars' threads do not survive a fork, and a query in the child would wait for them for ever."""

import os
from contextlib import suppress
from pathlib import Path

from cutline.errors import CutlineError

_state = {"threads started": False, "threads lost": False}


def _before_fork() -> None:
    for name in Path("/proc/self/task").glob("*/comm"):  # Only Linux has this, and only it forks by default.
        with suppress(OSError):  # The thread has just ended.
            _state["threads started"] |= name.read_bytes().startswith((b"polars-0\n", b"async-executor"))


def _in_child() -> None:
    _state["threads lost"] = _state["threads started"]


def watch_forks() -> None:
    """Note, from now on, whether this process is forked after Polars has started its threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_forked() -> None:
    """Raise in a process where Polars would hang."""
    if _state["threads lost"]:
        raise CutlineError(
            "This process was forked from one that had used Polars, so Polars would hang in it. "
            'Start it with "spawn", as in multiprocessing.get_context("spawn").Pool().'
        )
