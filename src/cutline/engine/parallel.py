"""Threads for work that releases the interpreter's lock, as numpy and pyarrow do."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], threads: int = 0) -> Iterator[Result]:
    """As `in_order`, by default on as many threads as Polars has."""
    if threads == 1:
        yield from map(work, items)
        return
    # glibc gives freed memory back to the system unless it has seen a larger block freed. Showing it one
    # spares every chunk the page faults of its temporary arrays.
    np.empty(30 << 20, np.uint8)
    workers = threads or pl.thread_pool_size()
    with ThreadPoolExecutor(workers) as pool:
        yield from in_order(pool, work, items, 2 * workers)


def in_order(
    executor: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Results in the order of the items, so that sums repeat exactly. Only so many are held ahead."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def slices(length: int, size: int) -> Iterator[slice]:
    return (slice(at, min(at + size, length)) for at in range(0, length, size))


def for_slices(work: Callable[[slice], object], length: int, size: int, threads: int = 0) -> None:
    """Work through an array in place, a slice at a time."""
    deque(in_threads(work, slices(length, size), threads), maxlen=0)
