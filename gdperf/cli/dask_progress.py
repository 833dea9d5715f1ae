"""The progress of each Dask pass, and a warning when a cluster cannot continue it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import dask
from dask.callbacks import Callback
from dask.core import flatten
from dask.utils import format_bytes
from distributed import Client, KilledWorker, Status, wait

from gdperf.cli.progress import StatusLine
from gdperf.errors import GdperfError

_POLL_SECONDS = 0.5
_STALL_SECONDS = 5.0  # longer than a pause that spilling or garbage collection ends
_MEMORY_ADVICE = "raise --memory-limit of `dask worker`, or write smaller row groups"


class ClusterStatus(NamedTuple):
    finished_count: int  # of the pass's tasks
    worker_count: int
    paused_limits: list[int]  # the memory limit of each paused worker, in bytes

    def describe_stall(self) -> str | None:
        if not self.worker_count:
            return "the cluster has no workers; waiting for one to connect"
        if not self.paused_limits:
            return None
        workers = f"{len(self.paused_limits)} of {self.worker_count} workers"
        limit = format_bytes(min(self.paused_limits))
        return f"waiting for {workers}, paused at the memory limit of {limit}; {_MEMORY_ADVICE}"


def track_local_passes(status_line: StatusLine) -> Callback:
    """Return a context manager that shows the progress of Dask's local schedulers."""
    pass_number = 0

    def start_pass(graph: object) -> None:
        nonlocal pass_number
        pass_number += 1

    def finish_task(key: object, result: object, graph: object, state: Any, worker: object) -> None:
        task_count = sum(len(state[name]) for name in ("ready", "waiting", "running", "finished"))
        status_line.text = _describe_pass(pass_number, len(state["finished"]) / task_count)

    return Callback(start=start_pass, posttask=finish_task)


@contextmanager
def track_cluster_passes(status_line: StatusLine, client: Client) -> Iterator[None]:
    """Compute on `client`, and poll its scheduler while each pass runs."""
    pass_numbers = count(1)

    def compute_pass(graph: Any, keys: Any, **options: Any) -> Any:
        task_keys = list(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
        futures = client.get(graph, keys, sync=False, **options)
        _monitor_pass(status_line, client, next(pass_numbers), task_keys, [*flatten([futures])])
        return client.gather(futures)

    try:
        with dask.config.set(scheduler=compute_pass):
            yield
    except KilledWorker:
        problem = "workers died repeatedly on one part of the directory"
        raise GdperfError(f"{problem}; if they ran out of memory, {_MEMORY_ADVICE}") from None


def _monitor_pass(
    status_line: StatusLine, client: Client, number: int, keys: Sequence[Any], futures: list[Any]
) -> None:
    """Return when the pass has finished or failed. Warn once for each stall."""
    finished_count, progress_time, last_warning = 0, time.monotonic(), None
    while not _wait_for_futures(futures):
        status = ClusterStatus(*client.run_on_scheduler(_read_cluster_status, keys))
        status_line.text = _describe_pass(number, status.finished_count / len(keys))
        if status.finished_count != finished_count:
            finished_count, progress_time = status.finished_count, time.monotonic()
        elif time.monotonic() - progress_time > _STALL_SECONDS:
            warning = status.describe_stall()
            if warning and (warning, finished_count) != last_warning:
                status_line.print_warning(warning)
                last_warning = warning, finished_count


def _wait_for_futures(futures: list[Any]) -> bool:
    """Return whether all have finished, or one has failed, within the polling interval."""
    try:
        wait(futures, timeout=_POLL_SECONDS)
    except TimeoutError:
        return any(future.status in ("error", "cancelled") for future in futures)
    return True


def _read_cluster_status(keys: Sequence[Any], dask_scheduler: Any) -> tuple[int, int, list[int]]:
    """Return the fields of `ClusterStatus`. This runs in the scheduler's process."""
    tasks, workers = dask_scheduler.tasks, dask_scheduler.workers.values()
    finished_count = sum(tasks[key].state in ("memory", "released") for key in keys if key in tasks)
    paused_limits = [worker.memory_limit for worker in workers if worker.status == Status.paused]
    return finished_count, len(workers), paused_limits


def _describe_pass(number: int, fraction: float) -> str:
    return f"Pass {number} over the files: {fraction:.0%}"
