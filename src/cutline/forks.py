"""Polars' threads do not survive a fork, and a query in the child would wait for them for ever."""

import os
from contextlib import suppress
from pathlib import Path

from cutline.errors import CutlineError

_POLARS_THREADS = (b"polars-0\n", b"async-executor")
_threads_started = False
_threads_lost = False


def _before_fork() -> None:
    global _threads_started
    # Only Linux has this folder, and only there does Python fork by default.
    for thread_name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            if thread_name.read_bytes().startswith(_POLARS_THREADS):
                _threads_started = True


def _in_child() -> None:
    global _threads_lost
    _threads_lost = _threads_started


def watch_forks() -> None:
    """Note, from now on, whether this process is forked after Polars has started its threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_forked() -> None:
    """Raise in a process where Polars would hang."""
    if _threads_lost:
        raise CutlineError(
            "This process was forked from one that had used Polars, so Polars would hang in it. "
            'Start it with "spawn", as in multiprocessing.get_context("spawn").Pool().'
        )
