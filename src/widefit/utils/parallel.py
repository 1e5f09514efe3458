"""A thread pool per call, with BLAS limited to one thread while it is open.

Work is partitioned by shape alone and results are returned in order, so the thread count never changes a result.
No thread outlives a call, which keeps `fork` safe.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController

from widefit.utils.device import HOST, Device

_MAX_DEVICE_TASKS = 4  # each holds a tile on the device; the others prepare theirs on the host meanwhile


@dataclass(frozen=True)
class WorkerPool:
    """Maps a function over items, on `executor` or, if that is None, in the calling thread."""

    executor: ThreadPoolExecutor | None = None
    thread_count: int = 1
    device: Device = HOST

    @property
    def host_pool(self) -> "WorkerPool":
        """The same threads, with arrays on the host."""
        return replace(self, device=HOST)

    def select_device(self, kernel_value_count: float) -> "WorkerPool":
        """Return the same threads, with the device that suits a computation of `kernel_value_count` values."""
        return replace(self, device=self.device.select_for_size(kernel_value_count))

    def iterate_results[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], max_pending: int | None = None
    ) -> Iterator[Result]:
        """Yield results in order, with at most `2 * thread_count + 1` tasks, or `max_pending`, submitted at a time."""
        if self.executor is None or len(items) == 1:
            yield from map(function, items)
            return
        if self.device.name:
            max_pending = min(max_pending or _MAX_DEVICE_TASKS, _MAX_DEVICE_TASKS)
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self.executor.submit(function, item))
            if len(pending) > 2 * self.thread_count or len(pending) == max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def prefetch_results[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yield results in order, computing each while the caller processes the previous one."""
        if self.executor is None:
            yield from map(function, items)
            return
        pending = self.executor.submit(function, items[0])
        for item in items[1:]:
            result, pending = pending.result(), self.executor.submit(function, item)
            yield result
        yield pending.result()

    def map_tasks[Item, Result](self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return the results in order."""
        return list(self.iterate_results(function, items))


SERIAL_POOL = WorkerPool()


def resolve_thread_count(n_jobs: int | None) -> int:
    """Convert `n_jobs`: None and -1 are all cores that the CPU quota and OMP_NUM_THREADS allow, -2 is all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    core_count = int(joblib.cpu_count())
    # joblib sets this in its worker processes, so that a parallel search does not oversubscribe.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal():
        core_count = min(core_count, int(limit))
    return max(1, core_count + 1 + (n_jobs or -1))


@cache
def _select_blas_libraries(per_thread: bool) -> Any:
    """Return the BLAS libraries whose thread limit is per thread (MKL, OpenMP builds), or those where it is global."""
    controller = ThreadpoolController()
    paths = [
        library["filepath"]
        for library in controller.select(user_api="blas").info()
        if (library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp") == per_thread
    ]
    return controller.select(filepath=paths)


class _ProcessBlasLimit:
    """A reference-counted global BLAS thread limit: the first caller sets it, and the last one restores it."""

    def __init__(self) -> None:
        self.reset_state()

    def reset_state(self) -> None:
        self.lock = threading.Lock()
        self.holder_count = 0

    # threadpoolctl ignores other threads until the one that set a limit leaves a `with` block of its own. The last
    # caller need not be the first, so each change is made inside such a block.
    def __enter__(self) -> None:
        with self.lock, _select_blas_libraries(per_thread=True).limit():
            if self.holder_count == 0:
                self.limit = _select_blas_libraries(per_thread=False).limit(limits=1)
            self.holder_count += 1

    def __exit__(self, *error: object) -> None:
        with self.lock, _select_blas_libraries(per_thread=True).limit():
            self.holder_count -= 1
            if self.holder_count == 0:
                self.limit.restore_original_limits()


_PROCESS_BLAS_LIMIT = _ProcessBlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PROCESS_BLAS_LIMIT.reset_state)


def _limit_thread_blas() -> Any:
    return _select_blas_libraries(per_thread=True).limit(limits=1)


@contextmanager
def open_worker_pool(n_jobs: int | None, device: Device = HOST) -> Iterator[WorkerPool]:
    """Yield a pool of `n_jobs` threads, and limit BLAS to one thread until the block ends."""
    thread_count = resolve_thread_count(n_jobs)
    with _PROCESS_BLAS_LIMIT, _limit_thread_blas():
        executor = ThreadPoolExecutor(
            thread_count, "widefit", _limit_thread_blas
        )  # it starts no thread until it is used
        try:
            yield WorkerPool(executor if thread_count > 1 else None, thread_count, device)
        finally:
            executor.shutdown(cancel_futures=True)
