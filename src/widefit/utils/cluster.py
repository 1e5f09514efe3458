"""Execution of a pass over a table's partitions, in this process or on Dask workers."""

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, Protocol

from widefit.utils.errors import InputError
from widefit.utils.optional import import_optional_dependency
from widefit.utils.parallel import WorkerPool, open_worker_pool
from widefit.utils.progress import ProgressCallback

PartitionFunction = Callable[..., Any]  # called with a WorkerPool, then the arguments of one task


class ExecutionBackend(Protocol):
    """Runs `function(workers, *task)` for each task, and returns the list or the sum of the results."""

    def map_tasks(self, function: PartitionFunction, tasks: Sequence[tuple[Any, ...]]) -> list[Any]: ...
    def sum_tasks(
        self,
        function: PartitionFunction,
        tasks: Sequence[tuple[Any, ...]],
        workers: WorkerPool,
        advance_progress: ProgressCallback,
    ) -> Any: ...


class LocalBackend:
    """Runs one task at a time, so that memory does not grow with the thread count. Threads divide a task's rows."""

    def map_tasks(self, function: PartitionFunction, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [_run_single_threaded(function, *task) for task in tasks]

    def sum_tasks(
        self,
        function: PartitionFunction,
        tasks: Sequence[tuple[Any, ...]],
        workers: WorkerPool,
        advance_progress: ProgressCallback,
    ) -> Any:
        def run_task(task: tuple[Any, ...]) -> Any:
            advance_progress()
            return function(workers, *task)

        return reduce(operator.add, map(run_task, tasks))


def _run_single_threaded(function: PartitionFunction, *task: Any) -> Any:
    with open_worker_pool(1) as workers:
        return function(workers, *task)


class DaskBackend:
    """Runs tasks on Dask. The function is part of the graph, so the task of a failed worker can be recomputed."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def _create_delayed_tasks(self, function: PartitionFunction, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        from dask import delayed

        delayed_function = delayed(function, traverse=False)
        return [delayed(_run_single_threaded, traverse=False)(delayed_function, *task) for task in tasks]

    def _compute_results(self, *results: Any) -> list[Any]:
        import dask

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # the graph holds one copy of the hidden layer
            return list(dask.compute(*results, scheduler=self.client))

    def map_tasks(self, function: PartitionFunction, tasks: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self._compute_results(*self._create_delayed_tasks(function, tasks))

    def sum_tasks(
        self,
        function: PartitionFunction,
        tasks: Sequence[tuple[Any, ...]],
        workers: WorkerPool,
        advance_progress: ProgressCallback,
    ) -> Any:
        """Sum by tree reduction on the workers, so that only the total is transferred."""
        sums = self._create_delayed_tasks(function, tasks)
        while len(sums) > 1:
            sums = [reduce(operator.add, sums[start : start + 2]) for start in range(0, len(sums), 2)]
        return self._compute_results(*sums)[0]


@contextmanager
def open_execution_backend(scheduler: Any, is_dask_frame: bool) -> Iterator[ExecutionBackend]:
    """Yield the backend for `scheduler`, which is an address, a Dask client or None.

    With None, a Dask frame uses Dask's default scheduler, and any other table is processed locally.
    """
    if scheduler is None:
        yield DaskBackend(None) if is_dask_frame else LocalBackend()
        return
    distributed = import_optional_dependency("distributed", "dask", "The scheduler parameter")
    if isinstance(scheduler, distributed.Client):
        yield DaskBackend(scheduler)
        return
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot connect to scheduler={scheduler!r} ({error}). Check the address.") from error
    with client:
        yield DaskBackend(client)
