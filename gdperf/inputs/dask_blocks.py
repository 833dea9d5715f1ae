"""Splitting Dask collections into aligned row blocks, and reductions over those blocks.

Inputs whose rows must align are computed in one graph: after a shuffle, the order of a
partition's rows differs from one computation to the next.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate, batched, chain, pairwise, repeat
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import GraphNode, Task, TaskRef
lazy import dask.array as da  # a worker does not need it

from gdperf.arrays import Array
from gdperf.backends.protocol import Merge
from gdperf.errors import InputError
from gdperf.inputs.dask_placement import Worker, group_by_worker, locate_blocks
from gdperf.inputs.in_memory_input import is_dask_collection
from gdperf.inputs.values import make_length_error, to_numeric_array

# The number of results that one task merges. Each level of the tree waits for the scheduler and
# for transfers between workers, so small results are merged in larger groups.
_MIN_FAN_IN, _MAX_FAN_IN, _MAX_GROUP_BYTES = 8, 64, 24 << 20
# Name prefixes of the tasks whose output rows are in nondeterministic order.
_SHUFFLE_TASK_PREFIXES = ("diskshuffle", "p2pshuffle", "hashjoinp2p")

# The row count and the result of each block, or of each merged group, by its index.
type _IndexedResults = dict[int, tuple[int, Any]]


class RowBlocks:
    """Aligned row blocks of X and of inputs such as y, which may be lazy or in memory."""

    def __init__(self, X: Any, aligned_inputs: Mapping[str, Any]) -> None:
        self._X, self._inputs = X, aligned_inputs
        self.rows = sum(_get_known_sizes(X) or ())  # 0 until a pass has counted them, if unknown
        self._blocks = (
            _zip_existing_blocks(X, list(aligned_inputs.values())) or self._align_blocks()
        )
        self._block_sizes: list[int] | None = None
        self._fan_in = _MIN_FAN_IN
        self._attached_reduction: tuple[Callable, Callable] | None = None
        self._attached_result: Any = None

    def __len__(self) -> int:
        return len(self._blocks)

    def set_result_size(self, byte_count: float) -> None:
        """Select the fan-in of later reductions, for results of `byte_count` bytes per block."""
        self._fan_in = min(max(int(_MAX_GROUP_BYTES / byte_count), _MIN_FAN_IN), _MAX_FAN_IN)

    def reduce_rows[Result](
        self,
        work: Callable[..., Result],
        merge: Merge[Result],
        first_only: bool = False,
        pass_row_offset: bool = False,
    ) -> Result | None:
        """Merge the results of `work(X, *aligned_inputs)` over the nonempty blocks, in order.

        With `pass_row_offset`, the index of the block's first row is passed before X.
        """
        attached = None if first_only else self._attached_reduction
        if attached:
            work = partial(_run_with_attached, work, attached[0], pass_row_offset)
            merge = partial(_merge_with_attached, merge, attached[1])
        try:
            row_count, result = self._compute_reduction(work, merge, first_only, pass_row_offset)
        except _MisalignedError:
            self._blocks, self._block_sizes = self._align_blocks(), None
            row_count, result = self._compute_reduction(work, merge, first_only, pass_row_offset)
        if not first_only:
            self.rows = row_count
        if attached and result is not None:
            result, self._attached_result = result
            self._attached_reduction = None
        return result

    def attach_reduction[Result](
        self, work: Callable[..., Result], merge: Merge[Result]
    ) -> Callable[[], Result]:
        """Run this reduction within the next full `reduce_rows`, to avoid a separate pass.

        The returned function gives its result after that pass.
        """
        self._attached_reduction = work, merge
        return lambda: self._attached_result

    def count_resident_results(self) -> int:
        """Return how many results of `reduce_rows` this process may hold at once."""
        count, resident = len(self), 0
        while count > self._fan_in:  # each level of the tree holds a group until it is merged
            count, resident = math.ceil(count / self._fan_in), resident + self._fan_in
        return resident + count

    def get_block_sizes(self) -> Sequence[int]:
        """Return each block's row count. This costs a pass if Dask does not know the counts."""
        if self._block_sizes is None:
            self._block_sizes = list(_get_known_sizes(self._X) or self._count_block_sizes())
            self.rows = sum(self._block_sizes)
        return self._block_sizes

    @cached_property
    def workers(self) -> Sequence[Worker | None]:
        """The worker that holds each block of X, if X is a persisted array."""
        if _is_dask_frame(self._X) or not (sizes := _get_known_sizes(self._X)):
            return [None] * len(self)
        arrays = [data for data in (self._X, *self._inputs.values()) if not _is_dask_frame(data)]
        row_bytes = sum(data.dtype.itemsize * math.prod(data.shape[1:]) for data in arrays)
        return locate_blocks([block[0] for block in self._blocks], max(sizes) * row_bytes)

    def _count_block_sizes(self) -> Sequence[int]:
        name = _make_task_name(_count_block_rows)
        inputs = (_get_inputs(block[:1]) for block in self._blocks)
        tasks = [Task((name, i), _count_block_rows, X) for i, (X,) in enumerate(inputs)]
        return self._compute_tasks(tasks, tasks)

    def _compute_reduction(
        self, work: Callable, merge: Callable, first_only: bool, pass_row_offset: bool
    ) -> tuple[int, Any]:
        """Run a tree reduction. Tasks are pure, so Dask can recompute a lost worker's results.

        The order of merging, and so the rounding, is independent of where the blocks are.
        """
        starts = accumulate(self.get_block_sizes(), initial=0) if pass_row_offset else repeat(None)
        blocks = zip(starts, self._blocks[: 1 if first_only else None], strict=False)
        calls = [Task(None, _process_block, work, start, *_get_inputs(b)) for start, b in blocks]
        name, groups = _make_task_name(_process_block), []
        for indices in batched(range(len(calls)), self._fan_in, strict=False):
            by_worker = group_by_worker(indices, [None] if first_only else self.workers)
            groups.append([_build_block_task(name, group, calls) for group in by_worker])
        tasks = list(chain.from_iterable(groups))
        while len(groups) > 1:
            name = _make_task_name(_merge_group)
            level = [
                Task((name, i), _merge_group, merge, i, *(task.ref() for task in group))
                for i, group in enumerate(groups)
            ]
            tasks += level
            groups = [list(group) for group in batched(level, self._fan_in, strict=False)]
        # The last merge runs locally: on a cluster, each step of a graph waits for the scheduler.
        return _merge_results(merge, *self._compute_tasks(tasks, groups[0]))

    def _compute_tasks(self, tasks: Sequence[Task], outputs: Sequence[Task]) -> Sequence[Any]:
        """Run `tasks` as one layer. `dask.compute` would merge and cull a graph for each output."""
        inputs, keys = list(chain.from_iterable(self._blocks)), [task.key for task in outputs]
        layer = {task.key: task for task in tasks}
        # `cull` keeps the inputs' layers whole if no task refers to them, as with packed blocks.
        has_inputs = any(key not in layer for task in tasks for key in task.dependencies)
        graph = HighLevelGraph.from_collections(uuid4().hex, layer, inputs if has_inputs else [])
        return get_scheduler(collections=inputs)(graph.cull(keys), keys)

    def _align_blocks(self) -> list[tuple[Any, ...]]:
        """Split the other inputs at X's block boundaries. Unknown sizes cost a pass to count."""
        inputs = [self._X, *self._inputs.values()]
        # If optimized separately, two frames would each get their own shuffle.
        is_single_frame = sum(map(_is_dask_frame, inputs)) == 1
        blocks = _split_inputs(inputs, optimize=is_single_frame)
        get_length = dask.delayed(_get_length)
        pairs = zip(inputs, blocks, strict=True)
        lazy_sizes = [_get_known_sizes(data) or [*map(get_length, parts)] for data, parts in pairs]
        (X_sizes, *other_sizes), aligned_blocks = dask.compute(lazy_sizes)[0], [blocks[0]]
        for name, parts, sizes in zip(self._inputs, blocks[1:], other_sizes, strict=True):
            if sum(sizes) != sum(X_sizes):
                raise make_length_error(sum(X_sizes), name, sum(sizes))
            aligned_blocks.append(_repartition_blocks(parts, sizes, X_sizes, name))
        return list(zip(*aligned_blocks, strict=True))


class _MisalignedError(InputError):
    pass


class _PackedBlock(Delayed):
    """A tuple of the frames' partitions, which no other task of the graph depends on."""

    __slots__ = ()


def _make_task_name(function: Callable) -> str:
    return f"{function.__name__}-{uuid4().hex}"


def _build_block_task(name: str, indices: tuple[int, ...], calls: Sequence[Task]) -> Task:
    """Return one task for the `calls` at `indices`. Its key lists them."""
    return Task((name, *indices), _index_results, indices, *(calls[index] for index in indices))


def _index_results(indices: Sequence[int], *counted: tuple[int, Any]) -> _IndexedResults:
    return dict(zip(indices, counted, strict=True))


def _get_inputs(block: Sequence[Delayed]) -> list[GraphNode | TaskRef]:
    """Return a task's arguments for `block`. A packed block is read within that task.

    As a separate task, the next read would start before this block was processed and released.
    """
    return [
        part.dask[part.key] if isinstance(part, _PackedBlock) else TaskRef(part.key)
        for part in block
    ]


def _process_block(work: Callable, start: int | None, *parts: Any) -> tuple[int, Any]:
    if isinstance(parts[0], tuple):
        parts = parts[0]
    lengths = [_get_length(part) for part in parts]
    if len(set(lengths)) > 1:
        raise _MisalignedError(
            f"A block of X has {lengths[0]} rows, but y or sample_weight has {lengths[1:]} there. "
            "The chunk sizes that Dask declares differ from the actual sizes."
        )
    arguments = parts if start is None else (start, *parts)
    with np.errstate(all="ignore"):
        return lengths[0], work(*arguments) if lengths[0] else None


def _run_with_attached(
    work: Callable, attached: Callable, pass_row_offset: bool, *arguments: Any
) -> Any:
    return work(*arguments), attached(*(arguments[1:] if pass_row_offset else arguments))


def _merge_with_attached(merge: Callable, attached_merge: Callable, pairs: Sequence[Any]) -> Any:
    results, attached_results = zip(*pairs, strict=True)
    return merge(results), attached_merge(attached_results)


def _count_block_rows(block: Any) -> int:
    return _get_length(block[0] if isinstance(block, tuple) else block)


def _merge_group(merge: Callable, index: int, *parts: _IndexedResults) -> _IndexedResults:
    return {index: _merge_results(merge, *parts)}


def _merge_results(merge: Callable, *parts: _IndexedResults) -> tuple[int, Any]:
    by_index = {index: value for part in parts for index, value in part.items()}
    counted = [by_index[index] for index in sorted(by_index)]
    results = [result for row_count, result in counted if row_count]
    with np.errstate(all="ignore"):
        merged = merge(results) if results else None
    return sum(row_count for row_count, _ in counted), merged


def _zip_existing_blocks(X: Any, aligned_inputs: list[Any]) -> list[tuple[Any, ...]] | None:
    """Return the blocks zipped, or None if they cannot align. Each block verifies its sizes."""
    inputs = [X, *aligned_inputs]
    if not all(map(is_dask_collection, aligned_inputs)):
        return None
    counts = {data.npartitions if _is_dask_frame(data) else data.numblocks[0] for data in inputs}
    if len(counts) > 1 or len(set(filter(None, map(_get_known_sizes, inputs)))) > 1:
        return None
    if all(map(_is_dask_frame, inputs)):
        # One expression reads only the selected columns. Dask then fuses small files, and
        # raises AssertionError if it has fused those of X and of y differently.
        with suppress(AssertionError):
            packed = X.map_partitions(
                _pack_partitions,
                *aligned_inputs,
                meta=(None, object),
                align_dataframes=False,
                enforce_metadata=False,
                clear_divisions=True,
            )
            blocks = packed.to_delayed()
            layer = blocks[0].__dask_layers__()[0]
            return [(_PackedBlock(block.key, block.dask, layer=layer),) for block in blocks]
    return list(zip(*_split_inputs(inputs, optimize=False), strict=True))


def _pack_partitions(*parts: Any) -> tuple[Any, ...]:
    return parts


def _split_inputs(inputs: list[Any], optimize: bool) -> list[list[Any]]:
    """Reject separate shuffles. A frame's `values` embed their own copy of its shuffle."""
    blocks = [_split_into_blocks(data, optimize) for data in inputs]
    X_shuffles, *other_shuffles = (_find_shuffle_tasks(parts[0]) for parts in blocks)
    if any(X_shuffles - shuffles and shuffles - X_shuffles for shuffles in other_shuffles):
        raise InputError(
            "X and y (or sample_weight) come from separate runs of a Dask shuffle or merge, so "
            "their rows are in different orders. Pass columns of the DataFrame itself, or "
            "persist() it before taking arrays from it."
        )
    return blocks


def _find_shuffle_tasks(block: Any) -> set[str]:
    keys = block.dask if isinstance(block, Delayed) else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return {name for name in names if name.startswith(_SHUFFLE_TASK_PREFIXES)}


def _split_into_blocks(data: Any, optimize: bool) -> list[Any]:
    """Return delayed blocks. Array graphs are not optimized, so X and y keep their shared tasks."""
    if not is_dask_collection(data):
        return [data]
    if _is_dask_frame(data):
        return data.to_delayed(optimize_graph=optimize)
    row_chunked = data.rechunk({1: -1}) if data.ndim == 2 and data.numblocks[1] > 1 else data
    return list(row_chunked.to_delayed(optimize_graph=False).ravel())


def _repartition_blocks(
    blocks: list[Any], sizes: Sequence[int], target_sizes: Sequence[int], name: str
) -> list[Delayed]:
    if list(sizes) == list(target_sizes) and isinstance(blocks[0], Delayed):
        return blocks
    starts, bounds = np.cumsum([0, *sizes]), list(pairwise(np.cumsum([0, *target_sizes]).tolist()))
    if not isinstance(blocks[0], Delayed):
        return [dask.delayed(blocks[0][start:stop], traverse=False) for start, stop in bounds]
    repartitioned = []
    for start, stop in bounds:
        first = min(np.searchsorted(starts, start, side="right"), len(blocks)) - 1
        end = max(np.searchsorted(starts, stop), first + 1)
        offset = int(starts[first])
        slice_rows = dask.delayed(_slice_rows)
        repartitioned.append(slice_rows(start - offset, stop - offset, name, *blocks[first:end]))
    return repartitioned


def _slice_rows(start: int, stop: int, name: str, *blocks: Any) -> Array:
    parts = [to_numeric_array(block, name) for block in blocks]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts))[start:stop]


def _get_known_sizes(data: Any) -> tuple[int, ...] | None:
    if not is_dask_collection(data):
        return (len(data),)
    return None if _is_dask_frame(data) or math.isnan(data.shape[0]) else data.chunks[0]


def _is_dask_frame(data: Any) -> bool:
    return is_dask_collection(data) and not isinstance(data, da.Array)


def _get_length(block: Any) -> int:
    return block.shape[0] if hasattr(block, "shape") else len(block)
