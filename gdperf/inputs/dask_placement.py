"""Grouping persisted blocks by the worker that holds them, so that one task can process several.

A task costs the scheduler and its worker about 2 ms, which is as long as a pass over 20 MB takes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import batched
from math import ceil, inf
from typing import Any, NamedTuple

from dask.delayed import Delayed

from gdperf.backends.imports import get_imported_module

# A worker loads all of a task's spilled inputs first. By default it spills at 70% of its memory
# limit and pauses at 80%, so a task's inputs must fit in the difference.
_MAX_MEMORY_FRACTION = 0.1
_MAX_UNSPILLED_FRACTION = 0.5  # spilling starts when stored results reach 60% of the limit
_MAX_TASK_BYTES = 512 << 20  # a running task cannot be cancelled, or moved to an idle worker


class Worker(NamedTuple):
    address: str
    thread_count: int
    max_task_blocks: int
    max_unspilled_blocks: float = inf


def locate_blocks(blocks: Sequence[Delayed], block_bytes: float) -> list[Worker | None]:
    """Return the worker that holds each block, or None if the block is not yet computed."""
    futures = [_get_future(block) for block in blocks]
    client = None if None in futures else futures[0].client
    if client is None or client.asynchronous or not block_bytes:
        return [None] * len(blocks)
    holders, workers = client.who_has(futures), {}
    for address, info in client.scheduler_info(n_workers=-1)["workers"].items():
        capacity = (info["memory_limit"] or inf) / block_bytes
        task_blocks = int(min(_MAX_MEMORY_FRACTION * capacity, _MAX_TASK_BYTES / block_bytes)) or 1
        unspilled_blocks = _MAX_UNSPILLED_FRACTION * capacity
        workers[address] = Worker(address, info["nthreads"], task_blocks, unspilled_blocks)
    return [workers.get(min(holders.get(future.key, ()), default="")) for future in futures]


def count_holding_threads(workers: Sequence[Worker | None]) -> int:
    """Return the threads that have a block to process, or 0 if any block is not in memory."""
    thread_count = 0
    for worker, block_count in Counter(workers).items():
        if worker is None or block_count > worker.max_unspilled_blocks:
            return 0
        thread_count += min(worker.thread_count, block_count)
    return thread_count


def group_by_worker(
    indices: Sequence[int], workers: Sequence[Worker | None]
) -> list[tuple[int, ...]]:
    """Split `indices` into tasks, each on one worker, with equally many for each of its threads."""
    by_worker = defaultdict(list)
    for index in indices:
        by_worker[workers[index]].append(index)
    groups: list[tuple[int, ...]] = [*batched(by_worker.pop(None, ()), 1, strict=True)]
    for worker, local_indices in by_worker.items():
        assert worker is not None
        rounds = ceil(len(local_indices) / (worker.thread_count * worker.max_task_blocks))
        task_count = min(rounds * worker.thread_count, len(local_indices))
        groups += (tuple(local_indices[first::task_count]) for first in range(task_count))
    return groups


def _get_future(block: Delayed) -> Any:
    """Return the future of a persisted block, without materializing the graph of any other."""
    distributed, layers = get_imported_module("distributed"), list(block.dask.layers.values())
    if distributed is None or not all(layer.is_materialized() for layer in layers):
        return None
    node = block.dask[block.key]
    return node if isinstance(node, distributed.Future) else None
