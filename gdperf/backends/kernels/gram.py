"""XᵀX of few columns, in float64. BLAS's syrk is slow on those, and would need a shifted copy.

`add_gram` adds to the upper triangle of `out`, padded by PADDING_LINES or more. Its rows
are assigned round-robin to `stripe_count` threads; one call updates those of `stripe`.

Constants are passed as int64(…), since Numba would compile a function again for a bare literal.
"""

import numpy as np
from numba import int64

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel, pack
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.pack import PADDING_LINES, StridedView, pack_block
from gdperf.backends.kernels.prefetch import get_row_pointer, plan_prefetch
from gdperf.backends.kernels.tile import TILE_COLUMNS, TILE_ROWS, compute_tile
from gdperf.backends.kernels.vectors import WIDE_LANES, Pointer, get_pointer

# With more rows, a tile's lines would not fit in the L1 cache; with fewer, the horizontal sums
# would take a large fraction of its time.
BLOCK_ROWS = 384 if WIDE_LANES == 8 else 512
_MIN_BLOCK_ELEMENTS = 8192  # amortizes the per-block overhead on narrow data
_STRIPE_GROUP_ROWS = 12  # assigned to a stripe together: a multiple of every tile height


@kernel
def add_gram(
    view: StridedView, shift: Array, scale: Array, stripe: int, stripe_count: int, out: Array
) -> None:
    max_depth = max(BLOCK_ROWS, pack.pad_row_count(_MIN_BLOCK_ELEMENTS // len(shift)))
    depth = min(max_depth, view.stop - view.start)
    size, n = len(shift), len(shift) - len(view.targets) - 1
    block = pack.allocate_buffer(size, depth, np.float64)
    tile_count = 1 + size * (size + 2 * TILE_ROWS) // (2 * TILE_ROWS * TILE_COLUMNS * stripe_count)
    step_count = pack.pad_row_count(depth) // WIDE_LANES
    plan = plan_prefetch(view, int64(0), n, depth, 2 * tile_count, step_count)  # two per tile
    for first in range(view.start, view.stop, depth):
        row_count = pack_block(view, shift, scale, first, depth, int64(0), block)
        next_block = get_row_pointer(view, first + depth)
        _add_block(block, row_count, next_block, plan, stripe, stripe_count, out)


@inlined
def _add_block(
    block: Array,
    row_count: int,
    next_block: Pointer,
    prefetch_plan: tuple[Array, int],
    stripe: int,
    stripe_count: int,
    out: Array,
) -> None:
    """Add the dot products of the block's lines."""
    size, stride, width = len(block) - PADDING_LINES, block.shape[1], out.shape[1]
    lines = get_pointer(block, 0)
    chunk_offsets, prefetch_stride = prefetch_plan
    starts = get_pointer(chunk_offsets, 0)
    half, chunk = len(chunk_offsets) // 2, 0
    for i in range(0, size, TILE_ROWS):
        if i // _STRIPE_GROUP_ROWS % stripe_count != stripe:
            continue
        for j in range(i, size, TILE_COLUMNS):
            near = get_pointer(next_block, starts[chunk])
            prefetched = near, get_pointer(next_block, starts[half + chunk])
            chunk = min(chunk + 1, max(half - 1, 0))
            a, b = get_pointer(lines, i * stride), get_pointer(lines, j * stride)
            products = compute_tile(a, b, stride, row_count, prefetched, prefetch_stride)
            for r in range(TILE_ROWS):
                sums = get_pointer(out, (i + r) * width + j)
                simd.store_vector(sums, 0, simd.load_padded(sums, 0) + products[r])
