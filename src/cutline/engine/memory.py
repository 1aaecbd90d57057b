"""How much memory a job may take, and the refusal of what would not fit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import polars as pl
import psutil

from cutline.errors import DataError
from cutline.inputs.bound import BoundPredictions

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroup v2 and v1: the folder, the files of the limit and the usage, and the prefix in `memory.stat`.
_LAYOUTS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_SHARE_OF_FREE = 0.8
_PROGRAM, _THREAD = 220e6, 60e6  # Bytes for Python with the libraries, and for each thread's chunks.


def available_memory() -> int:
    """Bytes that this process can still take, within its container's limit if it has one."""
    return min([int(psutil.virtual_memory().available), *_free_in_cgroups()])


def _free_in_cgroups() -> Iterator[int]:
    """For the process's own cgroup and each one above it. Cached files make way, so they count as free."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        for controller in _LAYOUTS.keys() & controllers.split(","):
            root, limit, usage, prefix = _LAYOUTS[controller]
            for path in (PurePosixPath(own), *PurePosixPath(own).parents):
                folder = _CGROUPS / root / path.relative_to("/")
                with suppress(OSError, ValueError):  # Not mounted here, or a limit of "max".
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cached = sum(int(stat.get(f"{prefix}{use}_file", 0)) for use in ("active", "inactive"))
                    most, used = (int((folder / name).read_text()) for name in (limit, usage))
                    yield max(most - used + cached, 0)


def _fixed() -> float:
    return _PROGRAM + _THREAD * pl.thread_pool_size()


def room_for(predictions: BoundPredictions) -> float:
    """Bytes for rows and results: at least a quarter of the limit, however small that is."""
    free = _SHARE_OF_FREE * available_memory()
    if predictions.memory_limit is None:
        return free
    return min(free, max(predictions.memory_limit - _fixed(), predictions.memory_limit / 4))


def check_room(
    predictions: BoundPredictions, needed: float, what: str, remedy: str, room: float | None = None
) -> None:
    """Refuse to hold so many more bytes, unless they fit. `what` is the subject of the sentence."""
    if needed <= (room := room_for(predictions) if room is None else room):
        return
    if predictions.memory_limit is not None and needed <= _SHARE_OF_FREE * available_memory():
        there = f"--memory-limit is {_size(predictions.memory_limit)}. Raise it."
    else:
        there = f"{_size(room + _fixed())} can be had."
    raise DataError(f"{what} would take about {_size(needed + _fixed())} of memory, and {there} {remedy}")


def _size(count: float) -> str:
    """Bytes, for a message.

    >>> _size(2e6), _size(1.08e9)
    ('2 MB', '1.08 GB')
    """
    return f"{count / 1e6:.0f} MB" if count < 1e9 else f"{count / 1e9:,.2f} GB"
