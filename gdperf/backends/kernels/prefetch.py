"""Spreading the reads of the next block of X over the arithmetic on the current block."""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.pack import StridedView
from gdperf.backends.kernels.vectors import Pointer, get_pointer


@inlined
def get_row_pointer(view: StridedView, row: int) -> Pointer:
    return get_pointer(view.origin, row * view.offsets[0] if view.by_rows else row)


@inlined
def plan_prefetch(
    view: StridedView, left: int, n: int, depth: int, max_chunks: int, step_count: int
) -> tuple[Array, int]:
    """Split `depth` rows of X's columns from `left` on into chunks of `step_count` prefetches.

    Return each chunk's offset from the start of the block, and the stride in elements between its
    prefetches: the minimum with which `max_chunks` cover the block, but at most a cache line.
    """
    width, max_stride = max(n - left, 0), simd.CACHE_LINE_BYTES // view.origin.itemsize
    if view.by_rows and view.offsets[0] == width:  # the block is one contiguous run
        run_count, run_length = 1, depth * width
    else:
        run_count, run_length = (depth, width) if view.by_rows else (width, depth)
    steps_per_run = max(max_chunks // max(run_count, 1), 1) * step_count
    stride = min(max((run_length + steps_per_run - 1) // steps_per_run, 1), max_stride)
    starts = range(0, run_length, stride * step_count)
    offsets, count = np.zeros(run_count * len(starts) + 1, np.int64), 0
    for run in range(run_count):
        origin = run * view.offsets[0] + left if view.by_rows else view.offsets[left + run]
        for start in starts:
            offsets[count] = origin + start
            count += 1
    return offsets, stride
