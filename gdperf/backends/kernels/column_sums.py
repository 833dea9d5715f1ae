"""Column sums: the moments, and the compensated gradient in twice the working precision.

The latter uses double-double numbers, high + low, where `low` is the rounding error of `high`.
"""

import numpy as np
from numba import int64

from gdperf.arrays import Array, two_sum
from gdperf.backends.kernels import inlined, kernel, pack
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.pack import StridedView, allocate_aligned, get_line, pack_block
from gdperf.backends.kernels.vectors import LANES, WIDE_LANES, Pointer, Vector, get_pointer

_MAX_BLOCK_ROWS = 256  # enough to amortize the per-column overhead
_BLOCK_ELEMENTS = 1 << 15  # fits in the L2 cache
_CONCURRENT_ROWS = 8  # the number of streams that the hardware prefetcher tracks

_two_sum = inlined(two_sum)


@inlined
def _choose_block_rows(columns: int) -> int:
    rows = _BLOCK_ELEMENTS // columns // pack.ROW_ALIGNMENT * pack.ROW_ALIGNMENT
    return min(max(rows, pack.ROW_ALIGNMENT), _MAX_BLOCK_ROWS)


@kernel
def compute_moments(view: StridedView, shift: Array, scale: Array) -> Array:
    """Return the weighted sums of z, |z| and z², for each scaled column z."""
    columns, depth = len(shift), _choose_block_rows(len(shift))
    block, sums = allocate_aligned(columns, depth, np.float64), np.zeros((columns, LANES))
    root_weights = get_line(block, columns - len(view.targets) - 1)  # the column of ones
    for first in range(view.start, view.stop, depth):
        count = pack_block(view, shift, scale, first, depth, int64(0), block)
        for j in range(columns):
            column, out = get_line(block, j), get_line(sums, j)
            signed = absolute = square = simd.splat_wide(0.0)
            for i in range(0, count, WIDE_LANES):
                z = simd.load_register(column, i)
                weighted = z * simd.load_register(root_weights, i)
                signed, absolute = signed + weighted, absolute + simd.clear_sign(weighted)
                square = simd.multiply_add(z, z, square)
            moments = simd.sum_lanes(signed, absolute, square, square)
            simd.store_vector(out, 0, simd.load_padded(out, 0) + moments)
    return sums.T[:3]


@kernel
def compute_moments_by_rows(view: StridedView, shift: Array, scale: Array) -> Array:
    """Return the moments of X's columns only, reading row by row: packing would transpose X."""
    origin, offsets, _, _, weights, start, stop = view
    n, stride = len(shift), offsets[0]
    workspace = allocate_aligned(5, n, np.float64)
    for j in range(n):
        workspace[3, j], workspace[4, j] = shift[j], scale[j]
    sums, magnitudes = get_line(workspace, 0), get_line(workspace, 1)
    squares, shifts, scales = get_line(workspace, 2), get_line(workspace, 3), get_line(workspace, 4)
    for top in range(start, stop, _CONCURRENT_ROWS):
        for j in range(0, n, WIDE_LANES):
            c, u = simd.load_register(shifts, j), simd.load_register(scales, j)
            signed, absolute = simd.load_register(sums, j), simd.load_register(magnitudes, j)
            square = simd.load_register(squares, j)
            for i in range(top, min(top + _CONCURRENT_ROWS, stop)):
                z = (simd.load_wide(get_pointer(origin, i * stride), j, n) - c) * u
                weighted = z * simd.splat_wide(weights[i]) if len(weights) else z
                signed, absolute = signed + weighted, absolute + simd.clear_sign(weighted)
                square = simd.multiply_add(weighted, z, square)
            simd.store_vector(sums, j, signed)
            simd.store_vector(magnitudes, j, absolute)
            simd.store_vector(squares, j, square)
    return workspace[:3, :n]


@kernel
def compute_compensated_gradient(
    view: StridedView, shift: Array, scale: Array, model: Array, target: int
) -> Array:
    """Return the gradient of `epoch.py` as high and low parts, for a model in the user's units.

    Values are read unshifted, since x - shift rounds; scales are powers of two, and are exact.
    Square roots of weights also round, so the weights are applied only to the residuals.
    """
    origin, offsets, by_rows, targets, weights, start, stop = view
    unweighted = StridedView(origin, offsets, by_rows, targets, weights[:0], start, stop)
    n, depth = len(model) - 1, _choose_block_rows(len(scale))
    t = n + 1 + target
    v = model / scale[: n + 1] * scale[t]
    block, zero_shift = allocate_aligned(len(scale), depth, np.float64), np.zeros(len(scale))
    residuals = allocate_aligned(2, depth, np.float64)
    sums = np.zeros((n + 1, 2 * WIDE_LANES))  # per column: lanes of high parts, then of low parts
    r_high, r_low = get_line(residuals, 0), get_line(residuals, 1)
    for first in range(start, stop, depth):
        count = pack_block(unweighted, zero_shift, scale, first, depth, int64(0), block)
        _set_residuals(block, v, t, count, r_high, r_low)
        _apply_weights(weights, first, stop, count, r_high, r_low)
        for j in range(n + 1):
            _add_dot_product(get_line(block, j), r_high, r_low, count, get_line(sums, j))
    residuals[:] = 0  # keeps the array alive while r_high and r_low point into it
    return _reduce_and_shift(sums, shift, scale)


@inlined
def _add_product(high: Vector, low: Vector, a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Return (high + low) + a b, with both rounding errors accumulated in `low`."""
    product = a * b
    high, error = _two_sum(high, product)
    return high, low + (error + simd.fused_multiply_add(a, b, simd.splat_wide(0.0) - product))


@inlined
def _set_residuals(
    block: Array, v: Array, t: int, count: int, r_high: Pointer, r_low: Pointer
) -> None:
    """Compute r = Av - t."""
    zero = simd.splat_wide(0.0)
    for i in range(0, count, WIDE_LANES):
        simd.store_vector(r_high, i, zero - simd.load_register(get_line(block, t), i))
        simd.store_vector(r_low, i, zero)
    for j in range(len(v)):
        column, coefficient = get_line(block, j), simd.splat_wide(v[j])
        for i in range(0, count, WIDE_LANES):
            high, low = simd.load_register(r_high, i), simd.load_register(r_low, i)
            high, low = _add_product(high, low, simd.load_register(column, i), coefficient)
            simd.store_vector(r_high, i, high)
            simd.store_vector(r_low, i, low)


@inlined
def _apply_weights(
    weights: Array, first: int, stop: int, count: int, r_high: Pointer, r_low: Pointer
) -> None:
    """Multiply the residuals by their weights, and renormalize each (high, low) pair."""
    for i in range(0, count, WIDE_LANES):
        weight = simd.splat_wide(1.0)
        if len(weights):
            weight = simd.load_wide(get_pointer(weights, 0), first + i, stop)
        high, low = _two_sum(simd.load_register(r_high, i), simd.load_register(r_low, i))
        high, low = _add_product(simd.splat_wide(0.0), low * weight, high, weight)
        simd.store_vector(r_high, i, high)
        simd.store_vector(r_low, i, low)


@inlined
def _add_dot_product(
    column: Pointer, r_high: Pointer, r_low: Pointer, count: int, sums: Pointer
) -> None:
    high, low = simd.load_register(sums, 0), simd.load_register(sums, WIDE_LANES)
    for i in range(0, count, WIDE_LANES):
        x, low_part = simd.load_register(column, i), simd.load_register(r_low, i)
        high, error = _add_product(high, x * low_part, x, simd.load_register(r_high, i))
        low = low + error
    simd.store_vector(sums, 0, high)
    simd.store_vector(sums, WIDE_LANES, low)


@inlined
def _reduce_and_shift(sums: Array, shift: Array, scale: Array) -> Array:
    """Sum each column's lanes and apply the shift: (x - shift)·r = x·r - shift (1·r)."""
    ones = get_line(sums, len(sums) - 1)
    ones_high, ones_low = simd.load_register(ones, 0), simd.load_register(ones, WIDE_LANES)
    gradient = np.zeros((2, len(sums)))
    for j in range(len(sums)):
        offset, line = simd.splat_wide(-shift[j] * scale[j]), get_line(sums, j)
        high, low = simd.load_register(line, 0), simd.load_register(line, WIDE_LANES)
        high, low = _add_product(high, low + offset * ones_low, offset, ones_high)
        for i in range(WIDE_LANES):
            gradient[0, j], error = _two_sum(gradient[0, j], simd.get_lane(high, i))
            gradient[1, j] += error + simd.get_lane(low, i)
    return gradient
