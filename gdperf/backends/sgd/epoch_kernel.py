"""An SGD epoch in one pass over X. `numpy_backend.py` is the NumPy equivalent.

A row is z = [x scale - offset, entries - sparse_offset]. θ is [w, u + offset_factor sparse_offset],
so an update touches only the row's entries. Four rows are processed together to share loads of w.
"""

from typing import NamedTuple

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.epoch import FourPointers, FourVectors, multiply_add_four
from gdperf.backends.kernels.pack import StridedView
from gdperf.backends.kernels.vectors import LANES, WIDE_LANES, Pointer, Vector, get_pointer
from gdperf.backends.sgd.protocol import StepParameters

# Prefetch distances. Rows are in random order, which the hardware prefetcher cannot predict.
_PREFETCH_ELEMENTS, _PREFETCH_ROWS = 256, 16


_BLOCK_ROWS = 128  # one cache line per row stays in the L1 cache until it is completely written
_PREFETCH_COLUMNS = 8


class SGDKernelData(NamedTuple):
    dense: Array
    scale: Array  # zero-padded to a multiple of the register width, as is w
    negated_offset: Array  # padded in the same way
    values: Array  # the sparse part, in CSR format
    columns: Array
    indptr: Array
    sparse_offset: Array
    targets: Array


@inlined
def _get_four_rows(dense: Array, row_indices: Array, first: int, stop: int) -> FourPointers:
    """Return pointers to four rows from position `first`. Past `stop`, repeat the last row."""
    width, last = dense.shape[1], stop - 1
    return (
        get_pointer(dense, width * row_indices[min(first, last)]),
        get_pointer(dense, width * row_indices[min(first + 1, last)]),
        get_pointer(dense, width * row_indices[min(first + 2, last)]),
        get_pointer(dense, width * row_indices[min(first + 3, last)]),
    )


@inlined
def _load_scaled(data: SGDKernelData, x: FourPointers, j: int) -> FourVectors:
    width = data.dense.shape[1]
    scale = simd.load_register(get_pointer(data.scale, 0), j)
    negated_offset = simd.load_register(get_pointer(data.negated_offset, 0), j)
    return (
        simd.multiply_add(simd.load_wide(x[0], j, width), scale, negated_offset),
        simd.multiply_add(simd.load_wide(x[1], j, width), scale, negated_offset),
        simd.multiply_add(simd.load_wide(x[2], j, width), scale, negated_offset),
        simd.multiply_add(simd.load_wide(x[3], j, width), scale, negated_offset),
    )


@inlined
def _update_register(
    data: SGDKernelData, x: FourPointers, updates: Vector, w: Pointer, j: int
) -> Vector:
    """Apply w += Σ update z over four rows to one register of w, and return that register."""
    z, wj = _load_scaled(data, x, j), simd.load_register(w, j)
    wj = simd.multiply_add(z[0], simd.splat_wide(simd.get_lane(updates, 0)), wj)
    wj = simd.multiply_add(z[1], simd.splat_wide(simd.get_lane(updates, 1)), wj)
    wj = simd.multiply_add(z[2], simd.splat_wide(simd.get_lane(updates, 2)), wj)
    wj = simd.multiply_add(z[3], simd.splat_wide(simd.get_lane(updates, 3)), wj)
    simd.store_vector(w, j, wj)
    return wj


@inlined
def _update_coefficients(data: SGDKernelData, x: FourPointers, updates: Vector, w: Pointer) -> None:
    for j in range(0, data.dense.shape[1], WIDE_LANES):
        _update_register(data, x, updates, w, j)


@inlined
def _update_and_multiply(
    data: SGDKernelData,
    previous: FourPointers,
    updates: Vector,
    x: FourPointers,
    prefetched: FourPointers,
    w: Pointer,
    evaluated: Pointer,
) -> tuple[Vector, Vector, Vector]:
    """Apply the updates of the `previous` rows, and return z·w, z·evaluated and z·z for rows `x`.

    The loops are fused, so that prefetching the `prefetched` rows overlaps all the arithmetic.
    """
    zero = simd.splat_wide(0.0)
    zw = zv = zz = (zero, zero, zero, zero)
    for j in range(0, data.dense.shape[1], WIDE_LANES):
        for row in range(LANES):
            simd.prefetch_l1(prefetched[row], j)
        wj, vj = _update_register(data, previous, updates, w, j), simd.load_register(evaluated, j)
        z = _load_scaled(data, x, j)
        zw = multiply_add_four(z, (wj, wj, wj, wj), zw)
        zv = multiply_add_four(z, (vj, vj, vj, vj), zv)
        zz = multiply_add_four(z, z, zz)
    return simd.sum_lanes(*zw), simd.sum_lanes(*zv), simd.sum_lanes(*zz)


@inlined
def _multiply_entries(
    data: SGDKernelData, row: int, u: Pointer, evaluated: Pointer
) -> tuple[float, float, float, float]:
    """Return the dot products of a row's entries with u, `evaluated`, themselves and the offset."""
    values, columns = get_pointer(data.values, 0), get_pointer(data.columns, 0)
    indptr, offset = get_pointer(data.indptr, 0), get_pointer(data.sparse_offset, 0)
    xu = xv = xx = xo = 0.0
    for entry in range(indptr[row], indptr[row + 1]):
        x, j = values[entry], columns[entry]
        xu, xv, xx, xo = xu + x * u[j], xv + x * evaluated[j], xx + x * x, xo + x * offset[j]
    return xu, xv, xx, xo


@inlined
def _add_entries(data: SGDKernelData, row: int, update: float, u: Pointer) -> None:
    values, columns = get_pointer(data.values, 0), get_pointer(data.columns, 0)
    indptr = get_pointer(data.indptr, 0)
    for entry in range(indptr[row], indptr[row + 1]):
        u[columns[entry]] += update * values[entry]


@inlined
def _prefetch_entries(data: SGDKernelData, near_row: int, far_row: int) -> None:
    simd.prefetch_l1(get_pointer(data.indptr, 0), far_row)
    first = get_pointer(data.indptr, 0)[near_row]
    simd.prefetch_l1(get_pointer(data.columns, 0), first)
    simd.prefetch_l1(get_pointer(data.values, 0), first)
    simd.prefetch_l1(get_pointer(data.values, 0), first + WIDE_LANES)


@inlined
def _compute_dot_product(a: Pointer, b: Array) -> float:
    total = 0.0
    for j in range(len(b)):
        total += a[j] * b[j]
    return total


@kernel
def run_sgd_epoch(
    data: SGDKernelData,
    row_indices: Array,
    weights: Array,
    parameters: StepParameters,
    target: int,
    theta: Array,
    evaluated: Array,
    theta_sum: Array,
    squared_norms: Array,
) -> float:
    """Update `theta` in place, add it to `theta_sum` per row, and return the SSE of `evaluated`."""
    dense, offset, has_entries = data.dense, data.sparse_offset, len(data.values) > 0
    t, weight = get_pointer(data.targets[target], 0), get_pointer(weights, 0)
    norms, order = get_pointer(squared_norms, 0), get_pointer(row_indices, 0)
    count = len(row_indices)
    w, u = get_pointer(theta, 0), get_pointer(theta, len(data.scale))
    evaluated_w, evaluated_u = get_pointer(evaluated, 0), get_pointer(evaluated, len(data.scale))
    offset_squared = _compute_dot_product(get_pointer(offset, 0), offset)
    evaluated_offset = _compute_dot_product(evaluated_u, offset)
    groups_ahead = 1 + _PREFETCH_ELEMENTS // (LANES * dense.shape[1] + 1)
    rows_ahead = min(LANES * groups_ahead, _PREFETCH_ROWS)
    updates = np.zeros(parameters.batch_size + LANES)
    offset_products = np.zeros(parameters.batch_size)
    squared_error = 0.0

    for period_start in range(0, count, parameters.period):
        period_stop = min(period_start + parameters.period, count)
        offset_factor, u_offset = 0.0, _compute_dot_product(u, offset)
        previous = _get_four_rows(dense, row_indices, period_start, count)
        deferred = simd.splat(0.0)
        for batch in range(period_start, period_stop, parameters.batch_size):
            stop = min(batch + parameters.batch_size, period_stop)

            # Compute each row's update coefficient: θ will change by update * z.
            for first in range(batch, stop, LANES):
                x = _get_four_rows(dense, row_indices, first, stop)
                prefetched = _get_four_rows(dense, row_indices, first + rows_ahead, count)
                zw, zv, zz = _update_and_multiply(
                    data, previous, deferred, x, prefetched, w, evaluated_w
                )
                previous, deferred = x, simd.splat(0.0)
                for i in range(first, min(first + LANES, stop)):
                    row, far_row = order[i], order[min(i + _PREFETCH_ROWS, count - 1)]
                    simd.prefetch_l1(t, far_row)
                    simd.prefetch_l1(weight, far_row)
                    simd.prefetch_l1(norms, far_row)
                    xu = xv = xx = xo = 0.0
                    if has_entries:
                        near_row = order[min(i + _PREFETCH_ROWS // 2, count - 1)]
                        _prefetch_entries(data, near_row, far_row)
                        xu, xv, xx, xo = _multiply_entries(data, row, u, evaluated_u)
                    fitted = simd.get_lane(zw, i - first) + xu - u_offset
                    fitted += offset_factor * (xo - offset_squared)
                    error = simd.get_lane(zv, i - first) + xv - evaluated_offset - t[row]
                    sparse_norm = max(xx - 2 * xo + offset_squared, 0.0)
                    norms[row] = simd.get_lane(zz, i - first) + sparse_norm
                    step_size = parameters.rate * weight[row]
                    if step_size * norms[row] > parameters.limit:
                        step_size = parameters.limit / norms[row]
                    updates[i - batch] = step_size * (t[row] - fitted)
                    offset_products[i - batch] = xo
                    squared_error += weight[row] * error * error
            simd.store_vector(get_pointer(updates, 0), stop - batch, simd.splat(0.0))

            # Apply the updates. Those of the last four rows are deferred to the next read.
            for first in range(batch, stop, LANES):
                deferred = simd.load_padded(get_pointer(updates, 0), first - batch)
                if first + LANES < stop:
                    x = _get_four_rows(dense, row_indices, first, stop)
                    _update_coefficients(data, x, deferred, w)
            for i in range(stop - batch):
                offset_factor -= updates[i]
                if has_entries:
                    u_offset += updates[i] * offset_products[i]
                    _add_entries(data, order[batch + i], updates[i], u)

        _update_coefficients(data, previous, deferred, w)
        for j in range(len(offset)):
            u[j] += offset_factor * offset[j]
        for j in range(len(theta)):
            theta[j] *= parameters.shrink[j]
            theta_sum[j] += theta[j] * (period_stop - period_start)
    return squared_error


@kernel
def copy_rows(view: StridedView, scale: Array, offset: Array, out: Array) -> None:
    """Write x scale - offset for each row of `view` to the row-major `out`, from out[0] on."""
    origin, offsets, by_rows, _, _, start, stop = view
    n = len(scale)
    if by_rows:
        for i in range(start, stop):
            x, row = get_pointer(origin, i * offsets[0]), get_pointer(out, (i - start) * n)
            for j in range(n):
                row[j] = x[j] * scale[j] - offset[j]
        return

    vectorized_columns = n - n % LANES
    for top in range(start, stop, _BLOCK_ROWS):
        bottom = min(top + _BLOCK_ROWS, stop)
        for j in range(0, vectorized_columns, LANES):
            x0, x1 = get_pointer(origin, offsets[j]), get_pointer(origin, offsets[j + 1])
            x2, x3 = get_pointer(origin, offsets[j + 2]), get_pointer(origin, offsets[j + 3])
            s = simd.load_narrow(get_pointer(scale, 0), j, n)
            c = simd.load_narrow(get_pointer(offset, 0), j, n)
            prefetch_offsets = get_pointer(offsets, min(j + _PREFETCH_COLUMNS, n - LANES))
            for i in range(top, bottom):
                simd.prefetch_l1(get_pointer(origin, prefetch_offsets[i & (LANES - 1)]), i)
                z = simd.make_vector(x0[i], x1[i], x2[i], x3[i]) * s - c
                simd.store_vector(get_pointer(out, (i - start) * n), j, z)
        for j in range(vectorized_columns, n):
            x = get_pointer(origin, offsets[j])
            for i in range(top, bottom):
                out[i - start, j] = x[i] * scale[j] - offset[j]
