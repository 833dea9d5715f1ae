"""Running serial kernels in parallel.

Numba's threading layers are not used: OpenMP kills a forked child, and the work queue aborts on
concurrent calls from two threads. The user's thread limits are read, and never modified.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController
lazy import joblib

from gdperf.backends.imports import get_imported_module

_get_threadpool_controller = cache(ThreadpoolController)


@cache
def _get_pool(process_id: int) -> futures.Executor:
    """Return the pool for `process_id`, since a pool's threads do not survive a fork."""
    return futures.ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gdperf")


@cache
def _count_usable_cores(affinity: int | None) -> int:
    """Return the core count within any CPU quota. That is slow, so it is cached per `affinity`."""
    return joblib.cpu_count()


def get_thread_limit() -> int:
    """Return the lowest limit set through BLAS, OpenMP, Numba, the CPU affinity or a CPU quota."""
    limits = [library.num_threads for library in _get_threadpool_controller().lib_controllers]
    if numba := get_imported_module("numba"):  # slow to import, and not all callers need it
        limits.append(numba.config.NUMBA_NUM_THREADS)
        with suppress(ValueError):  # the layer has not started, and get_num_threads would start it
            numba.threading_layer()
            limits.append(numba.get_num_threads())
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    limits.append(_count_usable_cores(affinity))
    return min(limit for limit in limits if limit)


def map_in_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], thread_count: int | None = None
) -> list[Result]:
    """Return `function(task)` for each task, in order. Each idle thread takes the next task.

    After an error or Ctrl-C no further task is started. A kernel cannot be interrupted, so a task
    should take well under a second. The default `thread_count` is `get_thread_limit()`.
    """
    if thread_count == 1 or len(tasks) == 1:
        return [function(task) for task in tasks]
    thread_count = thread_count or get_thread_limit()
    pending = iter(range(len(tasks)))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def run_tasks() -> None:
        try:
            for index in pending:
                results[index] = function(tasks[index])
        finally:
            deque(pending, maxlen=0)  # drain the iterator, so that the other threads stop

    def run_worker(lock: Lock) -> None:
        with lock:
            try:
                run_tasks()
            except BaseException as error:
                errors.append(error)

    worker_locks = [Lock() for _ in range(min(thread_count, len(tasks)) - 1)]
    try:
        # A thread cannot start after the main thread exits, or above the system's thread limit.
        # The calling thread then runs all tasks.
        with suppress(RuntimeError):
            for lock in worker_locks:
                _get_pool(os.getpid()).submit(copy_context().run, run_worker, lock)
        run_tasks()
    finally:
        for lock in worker_locks:
            with lock:  # waits only for running workers: one that starts later finds no task
                pass
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(tasks))]
