"""Mixing rows at random into a shorter matrix, the sketch, whose Gram matrix approximates AᵀA.

The view is cut into segments of len(sketch) rows, and row i of the sketch is a random combination
of row i of each segment. Each element of X is read once, and takes one multiplication.

Both kernels add S[A T] to a row-major `sketch`, in float32 or float64.
"""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.pack import StridedView, allocate_aligned, get_line
from gdperf.backends.kernels.vectors import WIDE_LANES, get_pointer

_BLOCK_ELEMENTS = 2048  # of the sketch, whose float64 sums stay in the L1 cache
_STRIP_COLUMNS = 16  # written together: they fill a cache line of the sketch even in float32


@kernel
def add_sketch_by_rows(view: StridedView, shift: Array, scale: Array, sketch: Array) -> None:
    (height, width), n = sketch.shape, len(shift) - len(view.targets) - 1
    block_rows, stride = 1 + _BLOCK_ELEMENTS // width, view.offsets[0]
    sums, shifts = allocate_aligned(block_rows, width, np.float64), get_pointer(shift, 0)
    for top in range(0, height, block_rows):
        sums[:] = 0
        for first in range(view.start + top, view.stop, height):
            # Prefetch the next segment's block, or after the last segment the first one's.
            jump = height if first + height < view.stop else view.start + top + block_rows - first
            for i in range(min(block_rows, height - top, view.stop - first)):
                row, out = first + i, get_line(sums, i)
                s, x = _draw_multiplier(view, row), get_pointer(view.origin, row * stride)
                for j in range(0, n, WIDE_LANES):
                    simd.prefetch_l2(x, jump * stride + j)
                    centered = simd.load_wide(x, j, n) - simd.load_wide(shifts, j, n)
                    total = simd.load_register(out, j) + centered * simd.splat_wide(s)
                    simd.store_vector(out, j, total)
                out[n] += s
                for j in range(n + 1, width):
                    out[j] += s * (view.targets[j - n - 1, row] - shift[j])
        for i in range(min(block_rows, height - top)):
            for j in range(width):
                sketch[top + i, j] += sums[i, j] * scale[j]


@kernel
def add_sketch_by_columns(view: StridedView, shift: Array, scale: Array, sketch: Array) -> None:
    (height, width), n = sketch.shape, len(shift) - len(view.targets) - 1
    multipliers = np.array([_draw_multiplier(view, row) for row in range(view.start, view.stop)])
    sums = np.empty((_STRIP_COLUMNS, _BLOCK_ELEMENTS))
    for top in range(0, height, _BLOCK_ELEMENTS):
        depth = min(_BLOCK_ELEMENTS, height - top)
        for left in range(0, width, _STRIP_COLUMNS):
            right = min(left + _STRIP_COLUMNS, width)
            for j in range(left, right):
                out, center = sums[j - left, :depth], shift[j]
                out[:] = 0
                for first in range(view.start + top, view.stop, height):
                    s = multipliers[first - view.start :][:depth]
                    if j < n:
                        x = get_pointer(view.origin, view.offsets[j] + first)
                        for i in range(len(s)):
                            out[i] += s[i] * (x[i] - center)
                    elif j == n:
                        for i in range(len(s)):
                            out[i] += s[i]
                    else:
                        for i in range(len(s)):
                            out[i] += s[i] * (view.targets[j - n - 1, first + i] - center)
            for i in range(depth):
                for j in range(left, right):
                    sketch[top + i, j] += sums[j - left, i] * scale[j]


@inlined
def _draw_multiplier(view: StridedView, row: int) -> float:
    """Return √weight times a hash of `row` that has a random sign and a mean square of 1.

    The distribution is continuous, so that equal rows cannot cancel.
    """
    bits = np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xD6E8FEB86659FD93)
    uniform = np.int64(bits ^ (bits << np.uint64(29))) * 2.0**-63
    multiplier = 0.5 * uniform + np.copysign(0.74, uniform)
    return multiplier * np.sqrt(view.weights[row]) if len(view.weights) else multiplier
