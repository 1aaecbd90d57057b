"""Arrays in temporary files, for rows that do not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from cutline.errors import DataError
from cutline.metrics.record import Array


def new_array(length: int, dtype: DTypeLike, *, on_disk: bool) -> Array:
    """An array that is yet to be filled. One on disk can only be sliced, or asked for one value."""
    return cast(Array, DiskArray(length, dtype)) if on_disk else np.empty(length, dtype)


class DiskArray:
    """Its file has no name, so the system frees it however the process ends.

    A memory map would not do: its pages count as the process's own, and it crashes on a full disk.
    """

    def __init__(self, length: int, dtype: DTypeLike) -> None:
        self.length, self.dtype = length, np.dtype(dtype)
        self.itemsize, self._lock = self.dtype.itemsize, threading.Lock()
        with _explained():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: slice | int) -> Any:
        first, end, _ = (at if isinstance(at, slice) else slice(at, at + 1)).indices(self.length)
        values = np.empty(end - first, self.dtype)
        self._transfer(self._file.readinto, first, values)
        return values if isinstance(at, slice) else values[0]

    def __setitem__(self, at: slice, values: Array) -> None:
        self._transfer(self._file.write, at.start, np.ascontiguousarray(values, self.dtype))

    def _transfer(self, move: Any, first: int, values: Array) -> None:
        rest = values.view(np.uint8)
        with self._lock, _explained():
            self._file.seek(first * self.itemsize)
            while len(rest):
                if not (moved := move(rest)):
                    raise OSError("a temporary file ended early")
                rest = rest[moved:]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = tempfile.tempdir or "a temporary folder"
        raise DataError(
            f"The rows do not fit in memory, and cannot be kept in {folder}: {error.strerror or error}. "
            "Make room there, set TMPDIR to another folder, or raise --memory-limit."
        ) from None
