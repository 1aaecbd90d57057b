"""Other processes or machines that count: any `concurrent.futures.Executor`, or Dask."""

import logging
import os
import signal
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any

import polars as pl

from cutline.engine.parallel import Item, Result, in_order
from cutline.errors import ArgumentError, first_line
from cutline.observer import Observer

WAIT_SECONDS = 5  # For the scheduler to answer, for a first worker, and for one in place of the last.
_AHEAD = 4  # Tasks under way for each worker. It bounds the results that the driver holds.


def local_workers(workers: int) -> Any:
    """A Dask cluster on 127.0.0.1, with one thread for each worker."""
    import dask
    from distributed import LocalCluster

    # Dask's own setting makes a worker give back, and fault in again, every temporary array.
    settings = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
    with dask.config.set(settings), _ctrl_c_blocked():
        return LocalCluster(
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            n_workers=workers,
            threads_per_worker=1,
            env={"POLARS_MAX_THREADS": "1"},  # Or each worker would take every core.
            silence_logs=logging.CRITICAL,
        )


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """Workers that start meanwhile never hear Ctrl-C. Each would print a traceback, and be started again."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it unblocks the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _DaskExecutor(Executor):
    """Dask's own would wait for ever once no worker is left."""

    def __init__(self, client: Any) -> None:
        self.client = client
        # Not pure: Dask would answer from its cache for a file that has since been rewritten.
        self._own = client.get_executor(pure=False)

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **options: Any) -> Any:
        return _DaskTask(self, self._own.submit(work, *arguments, **options))

    def check_workers(self, problem: str) -> None:
        try:
            self.client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise ArgumentError(f"The cluster at {self.client.scheduler.address} {problem}.") from None


@dataclass(frozen=True)
class _DaskTask:
    executor: _DaskExecutor
    future: Future[Any]

    def cancel(self) -> bool:
        return self.future.cancel()

    def result(self) -> Any:
        while wait([self.future], timeout=1).not_done:
            self.executor.check_workers("has lost its last worker. Its log may say why, such as low memory")
        return self.future.result()


class Cluster:
    """Connects for each pass. Local workers start on first use, and stop once nothing refers to this."""

    def __init__(self, given: object) -> None:
        if not (isinstance(given, Executor | str) or hasattr(given, "get_executor")):
            raise ArgumentError(
                f"--cluster is local, an address, an Executor or a Dask client, not {given!r}."
            )
        if isinstance(given, str) and given != "local" and "://" not in given:
            raise ArgumentError(f'--cluster is local or an address such as tcp://host:8786, not "{given}".')
        context = getattr(given, "_mp_context", None)
        if context is not None and context.get_start_method() == "fork":
            raise ArgumentError(
                "Polars can hang in a forked process. Make the executor with "
                'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
            )
        self._given: Any = given

    @classmethod
    def of(cls, given: object) -> "Cluster | None":
        return given if given is None or isinstance(given, Cluster) else cls(given)

    def workers(self) -> int:
        """How many tasks can run at once, as of now."""
        with self._connected() as (_, workers):
            return workers

    @contextmanager
    def _connected(self) -> Iterator[tuple[Executor, int]]:
        """An executor, and its number of workers."""
        if isinstance(self._given, Executor):
            yield self._given, getattr(self._given, "_max_workers", None) or os.cpu_count() or 1
            return
        with self._client() if isinstance(self._given, str) else nullcontext(self._given) as client:
            executor = _DaskExecutor(client)
            executor.check_workers("has no workers")
            yield executor, sum(client.nthreads().values())

    def _client(self) -> Any:
        try:
            from distributed import Client
        except ImportError:
            raise ArgumentError('--cluster needs Dask. Install Cutline with the extra "dask".') from None
        if self._given == "local":
            local = local_workers(pl.thread_pool_size())
            weakref.finalize(self, local.close)
            self._given = local.scheduler_address
        try:
            return Client(self._given, timeout=WAIT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"Cannot reach a Dask scheduler at {self._given}: {first_line(error)}."
            ) from None

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], observer: Observer
    ) -> Iterator[Result]:
        """Results in order. Dask reruns a lost worker's tasks; a broken process pool's are run here."""
        items, done = list(items), 0
        try:
            with self._connected() as (executor, workers):
                for result in in_order(executor, work, items, _AHEAD * workers):
                    done += 1
                    yield result
        except BrokenExecutor:
            observer.warn("A worker died and took its pool down. The rest is counted in this process.")
            yield from map(work, items[done:])
        except Exception as error:
            if type(error).__name__ not in ("KilledWorker", "CancelledError", "FutureCancelledError"):
                raise
            raise ArgumentError(f"The cluster gave up on a task: {first_line(error)}.") from error
