"""The gradient for one epoch in one pass over X, where NumPy's X.T @ (X @ w - y) takes two.

In scaled coordinates, with a = (x, 1) a row and t its target (0 if `target` is negative), both
kernels return the sum over the rows of  weight r (a, r),  where r = a·v - t.

They process four rows or columns at a time, held in 4-tuples: four concurrent streams reach a
higher memory bandwidth than one.
"""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.pack import PREFETCH_ELEMENTS, StridedView, allocate_aligned, get_line
from gdperf.backends.kernels.vectors import LANES, WIDE_LANES, Pointer, Vector, get_pointer

type FourPointers = tuple[Pointer, Pointer, Pointer, Pointer]
type FourVectors = tuple[Vector, Vector, Vector, Vector]

_BLOCK_ELEMENTS = 1 << 16 if WIDE_LANES == 8 else 1 << 15  # fits in the L2 cache
# For column-major blocks. Fewer rows make sequential reads too short, and more give no speedup.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 32, 2048
_MIN_BLOCKS = 8  # keeps the copy of one block small relative to X


@kernel
def compute_gradient_by_rows(
    view: StridedView, shift: Array, scale: Array, v: Array, target: int
) -> Array:
    """Compute the residuals of four rows, a quarter of the range apart. The same loop rereads the
    previous four from cache for their gradient, so memory reads overlap all the arithmetic."""
    origin, offsets, _, _, weights, start, stop = view
    y, y_shift, y_scale = _get_target(view, shift, scale, target)
    X, stride, n = get_pointer(origin, 0), offsets[0], len(v) - 1
    workspace = allocate_aligned(3, n + LANES, np.float64)
    for j in range(n):
        workspace[0, j], workspace[1, j] = shift[j], v[j] * scale[j]
    shifts, w, g = get_line(workspace, 0), get_line(workspace, 1), get_line(workspace, 2)
    rows_ahead, columns_ahead = divmod(PREFETCH_ELEMENTS, n)
    prefetch_offset = rows_ahead * stride + columns_ahead
    quarter, last = (stop - start + 3) // 4, stop - 1
    x = _get_four_rows(X, stride, (start, start, start, start))
    weighted = r_sum = loss = simd.splat(0.0)
    for i in range(start, start + quarter + 1):
        rows = (i, i + quarter, i + 2 * quarter, i + 3 * quarter)
        weight = simd.splat(1.0)
        if rows[3] > last:  # an exhausted stream repeats the last row with zero weight
            is_active = i < start + quarter
            weight = simd.make_vector(
                is_active, is_active and rows[1] <= last, is_active and rows[2] <= last, 0.0
            )
            rows = (min(rows[0], last), min(rows[1], last), min(rows[2], last), last)
        if len(weights):
            weight = weight * _gather_four(get_pointer(weights, 0), rows)
        previous, x = x, _get_four_rows(X, stride, rows)

        dots, residuals = _make_four_zeros(), _splat_lanes(weighted)
        j = 0
        while j < n:
            ahead = prefetch_offset + j
            _prefetch_four(x, ahead if j + columns_ahead < n else ahead + stride - n)
            c, wj = simd.load_register(shifts, j), simd.load_register(w, j)
            z = _load_four_shifted(x, j, n, (c, c, c, c))
            dots = multiply_add_four(z, (wj, wj, wj, wj), dots)
            z = _load_four_shifted(previous, j, n, (c, c, c, c))
            simd.store_vector(g, j, simd.load_register(g, j) + _sum_products(z, residuals))
            j += WIDE_LANES
        t = (_gather_four(y, rows) - simd.splat(y_shift)) * simd.splat(y_scale)
        r = simd.sum_lanes(*dots) + (simd.splat(v[n]) - t)
        weighted = weight * r
        r_sum, loss = r_sum + weighted, simd.multiply_add(weighted, r, loss)
    return _finalize_gradient(workspace[2], scale, n, r_sum, loss)


@kernel
def compute_gradient_by_columns(
    view: StridedView, shift: Array, scale: Array, v: Array, target: int
) -> Array:
    """Copy each block of rows while computing its residuals, which depend on every column.

    The block's gradient is computed from the copy just before the next block overwrites it. Both
    run in one loop, so memory reads overlap all the arithmetic.
    """
    origin, offsets, _, _, weights, start, stop = view
    y, y_shift, y_scale = _get_target(view, shift, scale, target)
    X, starts, n = get_pointer(origin, 0), get_pointer(offsets, 0), len(v) - 1
    depth = min(
        max(_BLOCK_ELEMENTS // n, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS, (stop - start) // _MIN_BLOCKS
    )
    depth = (depth // WIDE_LANES + 1) * WIDE_LANES
    workspace = allocate_aligned(4, max(depth, n + LANES), np.float64)
    g, ones = get_pointer(workspace[0], 0), get_pointer(workspace[1], 0)
    predictions, residuals = get_pointer(workspace[2], 0), get_pointer(workspace[3], 0)
    simd.store_vector(ones, 0, simd.splat_wide(1.0))
    copy = allocate_aligned(1, (n + 3) * depth, np.float64)
    # The prefetch distance can pass the end of the block's columns, and wraps into later columns.
    groups_ahead, rows_ahead = divmod(PREFETCH_ELEMENTS, depth)
    r_sum = loss = simd.splat_wide(0.0)
    rows = 0
    for top in range(start, stop + depth, depth):
        copied_rows, rows = rows, min(depth, stop - top)
        for i in range(0, rows, WIDE_LANES):
            simd.store_vector(predictions, i, simd.splat_wide(v[n]))

        for j in range(0, n, 4):
            x, copied = _get_four_columns(X, starts, j, n), get_pointer(copy, j * depth)
            c = _splat_lanes(simd.load_narrow(get_pointer(shift, 0), j, n))
            scales = simd.load_narrow(get_pointer(scale, 0), j, n)
            w = _splat_lanes(simd.load_narrow(get_pointer(v, 0), j, n) * scales)
            ahead = j + 4 * groups_ahead
            prefetched = _get_prefetch_columns(X, starts, ahead, n, top + rows_ahead, depth)
            _prefetch_four(prefetched, 0)
            dots = _make_four_zeros()
            i = 0
            while i < max(rows, copied_rows):
                if i + rows_ahead == depth:
                    prefetched = _get_prefetch_columns(X, starts, ahead + 4, n, top - i, depth)
                if i < copied_rows:
                    r = simd.load_register(residuals, i)
                    dots = multiply_add_four(load_four(copied), (r, r, r, r), dots)
                if i < rows:
                    # A register may span two cache lines.
                    _prefetch_four(prefetched, i + WIDE_LANES - 1)
                    if j == 0:
                        simd.prefetch_l1(y, top + i)
                    z = _load_four_shifted(x, top + i, stop, c)
                    store_four(copied, z)
                    fitted = simd.load_register(predictions, i) + _sum_products(z, w)
                    simd.store_vector(predictions, i, fitted)
                copied, i = get_pointer(copied, 4 * WIDE_LANES), i + WIDE_LANES
            simd.store_vector(g, j, simd.load_padded(g, j) + simd.sum_lanes(*dots))

        for i in range(0, rows, WIDE_LANES):
            centered = simd.load_wide(y, top + i, stop) - simd.splat_wide(y_shift)
            r = simd.load_register(predictions, i) - centered * simd.splat_wide(y_scale)
            if len(weights):
                weighted = r * simd.load_wide(get_pointer(weights, 0), top + i, stop)
            else:
                weighted = r * simd.load_wide(ones, 0, rows - i)
            r_sum, loss = r_sum + weighted, simd.multiply_add(weighted, r, loss)
            simd.store_vector(residuals, i, weighted)
    return _finalize_gradient(workspace[0], scale, n, r_sum, loss)


@inlined
def _get_target(
    view: StridedView, shift: Array, scale: Array, target: int
) -> tuple[Pointer, float, float]:
    """Return the target's values, shift and scale. If `target` is negative, the scale is zero."""
    index = max(target, 0)
    column = len(shift) - len(view.targets) + index
    y_scale = scale[column] if target >= 0 else 0.0
    return get_pointer(view.targets[index], 0), shift[column], y_scale


@inlined
def _finalize_gradient(sums: Array, scale: Array, n: int, r_sum: Vector, loss: Vector) -> Array:
    for j in range(n):
        sums[j] *= scale[j]
    simd.store_vector(get_pointer(sums, 0), n, simd.sum_lanes(r_sum, loss, loss, loss))
    return sums[: n + 2]


@inlined
def _gather_four(x: Pointer, rows: tuple[int, int, int, int]) -> Vector:
    return simd.make_vector(x[rows[0]], x[rows[1]], x[rows[2]], x[rows[3]])


@inlined
def _get_four_rows(X: Pointer, stride: int, rows: tuple[int, int, int, int]) -> FourPointers:
    return (
        get_pointer(X, stride * rows[0]),
        get_pointer(X, stride * rows[1]),
        get_pointer(X, stride * rows[2]),
        get_pointer(X, stride * rows[3]),
    )


@inlined
def _get_four_columns(X: Pointer, starts: Pointer, j: int, n: int) -> FourPointers:
    """Return pointers to columns j to j + 3, with indices clamped to n - 1."""
    return (
        get_pointer(X, starts[j]),
        get_pointer(X, starts[min(j + 1, n - 1)]),
        get_pointer(X, starts[min(j + 2, n - 1)]),
        get_pointer(X, starts[min(j + 3, n - 1)]),
    )


@inlined
def _get_prefetch_columns(
    X: Pointer, starts: Pointer, j: int, n: int, row: int, depth: int
) -> FourPointers:
    """Return pointers to four columns at `row`. Past column n, wrap to the next block of rows."""
    while j >= n:
        j, row = j - (n + 3) // 4 * 4, row + depth
    return _get_four_columns(get_pointer(X, row), starts, j, n)


@inlined
def _prefetch_four(x: FourPointers, i: int) -> None:
    for stream in x:
        simd.prefetch_l1(stream, i)


@inlined
def _make_four_zeros() -> FourVectors:
    zero = simd.splat_wide(0.0)
    return zero, zero, zero, zero


@inlined
def _splat_lanes(v: Vector) -> FourVectors:
    a, b, c, d = simd.get_lane(v, 0), simd.get_lane(v, 1), simd.get_lane(v, 2), simd.get_lane(v, 3)
    return simd.splat_wide(a), simd.splat_wide(b), simd.splat_wide(c), simd.splat_wide(d)


@inlined
def _load_four_shifted(x: FourPointers, i: int, end: int, shifts: FourVectors) -> FourVectors:
    return (
        simd.load_wide(x[0], i, end) - shifts[0],
        simd.load_wide(x[1], i, end) - shifts[1],
        simd.load_wide(x[2], i, end) - shifts[2],
        simd.load_wide(x[3], i, end) - shifts[3],
    )


@inlined
def load_four(x: Pointer) -> FourVectors:
    lanes = simd.get_register_lanes(x)
    return (
        simd.load_register(x, 0),
        simd.load_register(x, lanes),
        simd.load_register(x, 2 * lanes),
        simd.load_register(x, 3 * lanes),
    )


@inlined
def store_four(x: Pointer, z: FourVectors) -> None:
    for k in range(4):
        simd.store_vector(x, k * simd.get_register_lanes(x), z[k])


@inlined
def multiply_add_four(a: FourVectors, b: FourVectors, sums: FourVectors) -> FourVectors:
    """Return a[k] b[k] + sums[k] for each k."""
    return (
        simd.multiply_add(a[0], b[0], sums[0]),
        simd.multiply_add(a[1], b[1], sums[1]),
        simd.multiply_add(a[2], b[2], sums[2]),
        simd.multiply_add(a[3], b[3], sums[3]),
    )


@inlined
def _sum_products(z: FourVectors, a: FourVectors) -> Vector:
    """Return Σ a[k] z[k]."""
    first_two = simd.multiply_add(z[1], a[1], z[0] * a[0])
    return simd.multiply_add(z[3], a[3], simd.multiply_add(z[2], a[2], first_two))
