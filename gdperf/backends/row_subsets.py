"""Row selections, and reductions over the selected rows of any backend."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from gdperf.arrays import Array, split_range
from gdperf.backends.protocol import Backend, InMemoryBackend, RowSelection

type _OptionalMerge[Result] = Callable[[Sequence[Result]], Result | None]

_COPY_BLOCK_ELEMENTS = 1 << 21
_MIN_ROWS_PER_COLUMN = 8  # per copied block, to amortize the n x n matrix that is computed from it
_MIN_MEAN_SLICE_ROWS = 4096  # the overhead of a shorter slice exceeds the cost of copying it


def to_row_selection(indices: Array) -> RowSelection:
    """Return ascending row indices as slices if they form only a few, and otherwise unchanged."""
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    if not len(indices) or len(breaks) * _MIN_MEAN_SLICE_ROWS > len(indices):
        return indices
    return [slice(int(run[0]), int(run[-1]) + 1) for run in np.split(indices, breaks)]


def complement_rows(rows: RowSelection, m: int) -> RowSelection:
    if isinstance(rows, np.ndarray):
        return np.delete(np.arange(m), rows)
    starts, stops = [0, *(span.stop for span in rows)], [*(span.start for span in rows), m]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def reduce_subsets[Result](
    backend: Backend,
    subsets: Sequence[RowSelection],
    work: Callable[[InMemoryBackend], Result | None],
    merge: _OptionalMerge[Result],
) -> list[Result | None]:
    """Merge the results of `work` over each subset's row batches. Each block is opened once."""
    reduce_block = partial(_reduce_block_subsets, subsets, work, merge)
    results = backend.reduce_with_offsets(reduce_block, partial(_merge_by_subset, merge))
    return results or [None] * len(subsets)


def _reduce_block_subsets[Result](
    subsets: Sequence[RowSelection],
    work: Callable[[InMemoryBackend], Result | None],
    merge: _OptionalMerge[Result],
    start: int,
    block: InMemoryBackend,
) -> list[Result | None]:
    results = []
    for rows in subsets:
        merged = None
        for batch in _iterate_row_batches(rows, start, block):
            merged = _merge_optional(merge, [merged, work(block.take_rows(batch))])
        results.append(merged)
    return results


def _iterate_row_batches(
    rows: RowSelection, start: int, block: InMemoryBackend
) -> Iterator[slice | Array]:
    """Yield the part of `rows` inside the block that begins at `start`, as block-local indices."""
    if isinstance(rows, np.ndarray):
        first, end = rows.searchsorted([start, start + block.m])
        shape = block.shape
        width = 1 + shape.entry_count // shape.m if shape.storage == "sparse" else shape.n
        length = max(_COPY_BLOCK_ELEMENTS // (width + len(block.Y)), _MIN_ROWS_PER_COLUMN * block.n)
        yield from (rows[span] - start for span in split_range(first, end, length))
        return
    for row_slice in rows:
        first, end = max(row_slice.start - start, 0), min(row_slice.stop - start, block.m)
        if first < end:
            yield slice(first, end)


def _merge_optional[Result](
    merge: _OptionalMerge[Result], results: Sequence[Result | None]
) -> Result | None:
    available = [result for result in results if result is not None]
    return merge(available) if len(available) > 1 else next(iter(available), None)


def _merge_by_subset[Result](
    merge: _OptionalMerge[Result], blocks: Sequence[list[Result | None]]
) -> list[Result | None]:
    return [_merge_optional(merge, results) for results in zip(*blocks, strict=True)]
