"""Packing a block of rows into a small buffer whose layout is independent of the layout of X.

A line is a contiguous row of the buffer. It holds one column of the block.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.tile import TILE_COLUMNS, TILE_ROWS
from gdperf.backends.kernels.vectors import WIDE_LANES, Pointer, get_pointer

ROW_ALIGNMENT = 32  # row counts are padded to a multiple of this, to fill registers and cache lines
PADDING_LINES = max(TILE_ROWS, TILE_COLUMNS) - 1  # how far a tile may extend past the last line
PREFETCH_ELEMENTS = 192  # prefetch distance per stream: enough to hide the memory latency

_TRANSPOSE_ROWS = 16  # rows transposed together: they fill a cache line even in float32
# Up to this many features, the arithmetic is too short to overlap the prefetch of the next block,
# so packing prefetches half of it.
_MAX_NARROW_FEATURES = 40


class StridedView(NamedTuple):
    """X as a base address and offsets, so that slices and the separate columns of a DataFrame are
    read in place, by the same machine code as a plain array."""

    origin: Array  # the first row of X if `by_rows`, else its first column
    offsets: Array  # in elements: from one row to the next, or from `origin` to each column
    by_rows: bool
    targets: Array  # k x m
    weights: Array  # empty if all are 1
    start: int
    stop: int


@inlined
def pad_row_count(count: int) -> int:
    return (count + ROW_ALIGNMENT - 1) // ROW_ALIGNMENT * ROW_ALIGNMENT


@inlined
def allocate_aligned(lines: int, depth: int, dtype: type) -> Array:
    """Return zeroed lines of at least `depth` elements, aligned to cache lines. The stride is never
    a power of two, which would map all lines to one cache set."""
    per_cache_line = simd.CACHE_LINE_BYTES // np.empty(0, dtype).itemsize
    length = pad_row_count(depth) + per_cache_line
    memory: Array = np.zeros(lines * length + per_cache_line, dtype)
    misalignment = np.int64(memory.ctypes.data) % simd.CACHE_LINE_BYTES
    skip = (simd.CACHE_LINE_BYTES - misalignment) // memory.itemsize
    return memory[skip : skip + lines * length].reshape(lines, length)


@inlined
def allocate_buffer(columns: int, depth: int, dtype: type) -> Array:
    """Return a buffer with one line per data column, plus PADDING_LINES."""
    return allocate_aligned(columns + PADDING_LINES, depth, dtype)


@inlined
def get_line(buffer: Array, index: int) -> Pointer:
    """Return get_pointer(buffer[index], 0), without the cost of creating a view."""
    return get_pointer(buffer, index * buffer.shape[1])


@kernel
def pack_block(
    view: StridedView, shift: Array, scale: Array, first: int, max_rows: int, left: int, out: Array
) -> int:
    """Fill `out` with up to `max_rows` rows from `first`, as (value - shift) scale √weight.

    Its lines are the columns of (X, 1, Y) from `left` on, as many as fit. Return the row count,
    including zero padding.
    """
    n, count = len(shift) - len(view.targets) - 1, min(max_rows, view.stop - first)
    right = min(left + len(out), len(shift))
    origin, offsets = get_pointer(view.origin, 0), get_pointer(view.offsets, 0)
    shifts, scales = get_pointer(shift, 0), get_pointer(scale, 0)
    columns_ahead = 1 + PREFETCH_ELEMENTS // count
    is_narrow = n <= _MAX_NARROW_FEATURES
    multipliers = np.empty(pad_row_count(count))
    s = get_pointer(multipliers, 0)
    set_multipliers(view, first, count, s)
    if view.by_rows:
        X, width = get_pointer(origin, first * offsets[0] + left), min(right, n) - left
        scaling = get_pointer(shifts, left), get_pointer(scales, left)
        _pack_rows(X, offsets[0], count, width, scaling, s, is_narrow, out)
    for j in range(max(left, n) if view.by_rows else left, right):
        line = get_line(out, j - left)
        if j == n:
            for i in range(0, pad_row_count(count), WIDE_LANES):
                simd.store_vector(line, i, simd.load_register(s, i))
        elif j < n:
            x = get_pointer(origin, offsets[j] + first)
            later = get_pointer(origin, offsets[min(j + columns_ahead, n - 1)] + first)
            next_half = get_pointer(x, count), WIDE_LANES // 2
            plan = next_half if is_narrow else (later, WIDE_LANES)
            _pack_column(x, count, shifts[j], scales[j], s, plan, line)
        else:
            y = get_pointer(view.targets, (j - n - 1) * view.targets.shape[1] + first)
            next_block = get_pointer(y, count), int64(WIDE_LANES)
            _pack_column(y, count, shifts[j], scales[j], s, next_block, line)
    return len(multipliers)


@inlined
def set_multipliers(view: StridedView, row: int, count: int, out: Pointer) -> None:
    """Write √weight for each row, and zero for the padding."""
    if len(view.weights):
        weights = get_pointer(view.weights, row)
        for i in range(count):
            out[i] = np.sqrt(weights[i])
    else:
        for i in range(0, count, WIDE_LANES):
            simd.store_vector(out, i, simd.splat_wide(1.0))
    for i in range(count, pad_row_count(count)):
        out[i] = 0.0


@inlined
def _pack_column(
    x: Pointer,
    count: int,
    shift: float,
    scale: float,
    multipliers: Pointer,
    prefetch_plan: tuple[Pointer, int],
    out: Pointer,
) -> None:
    """Pack one column. `prefetch_plan` is the first address to prefetch and the stride per step."""
    shifts, scales = simd.splat_wide(shift), simd.splat_wide(scale)
    prefetched, prefetch_stride = prefetch_plan
    i = 0
    while i < pad_row_count(count):
        prefetched = get_pointer(prefetched, prefetch_stride)
        simd.prefetch_l2(prefetched, -1)
        z = (simd.load_wide(x, i, count) - shifts) * scales
        simd.store_vector(out, i, z * simd.load_register(multipliers, i))
        i += WIDE_LANES


@inlined
def _pack_rows(
    X: Pointer,
    stride: int,
    count: int,
    width: int,
    scaling: tuple[Pointer, Pointer],
    multipliers: Pointer,
    is_narrow: bool,
    out: Array,
) -> None:
    """Pack row-major data by transposing square tiles, _TRANSPOSE_ROWS rows at a time."""
    shift, scale = scaling
    next_block = get_pointer(X, stride * count)
    for top in range(0, pad_row_count(count), _TRANSPOSE_ROWS):
        if is_narrow:
            for offset in range(0, width * _TRANSPOSE_ROWS // 2, simd.CACHE_LINE_BYTES // 8):
                simd.prefetch_l2(next_block, stride * top // 2 + offset)
        j = 0
        while j < width:
            for tile in range(_TRANSPOSE_ROWS // WIDE_LANES):
                i = top + tile * WIDE_LANES
                first = min(i, count - 1)  # padding repeats the last row, with a multiplier of zero
                tile_start = get_pointer(X, stride * first + j)
                for row in range(WIDE_LANES):
                    simd.prefetch_l2(tile_start, (row + _TRANSPOSE_ROWS) * stride + WIDE_LANES - 1)
                columns = simd.load_transposed(tile_start, stride, count - first, width - j)
                s = simd.load_register(multipliers, i)
                for t in range(WIDE_LANES):
                    if j + t < width:
                        centered = columns[t] - simd.splat_wide(shift[j + t])
                        z = centered * simd.splat_wide(scale[j + t])
                        simd.store_vector(get_line(out, j + t), i, z * s)
            j += WIDE_LANES
