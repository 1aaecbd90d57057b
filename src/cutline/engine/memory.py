"""How much memory there is, and the refusal of rows that would not fit."""

from pathlib import Path

import psutil

from cutline.errors import DataError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Bytes that this process can still take, within its container's limit if it has one."""
    free = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdecimal() else free


def check_room(rows: int, each: int, room: int) -> None:
    if rows * each > 0.9 * room:
        raise DataError(
            f"Exact results hold every score in memory: at least {rows:,} rows at {each} bytes each need "
            f"{rows * each / 1e9:.2f} GB, and {room / 1e9:.2f} GB are free. Take one model at a time with "
            "--where, or work from `cutline count`, which needs no such memory."
        )
