"""Packing a block of rows into the panels that `outer_tile.py` multiplies.

For int16, a panel is first loaded in float32, where it fits in the L1 cache, and then quantized.
"""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.epoch import load_four, multiply_add_four, store_four
from gdperf.backends.kernels.pack import StridedView
from gdperf.backends.kernels.vectors import WIDE_LANES, Pointer, get_pointer

_MAX_QUANTIZED_NORM = 32700  # below 2¹⁵, with a margin for rounding
_GOLDEN_RATIO = 0.618034  # its multiples modulo 1 are a low-discrepancy sequence
_MIN_QUANTIZATION_UNIT = 1e-20  # a smaller unit comes from squares that underflow float32
_PREFETCH_ROWS = 16  # enough to hide the latency of the L3 cache


@inlined
def get_panel_width(panel: Pointer) -> int:
    return 2 * simd.get_register_lanes(panel)


@inlined
def load_panel(
    view: StridedView,
    shift: Array,
    scale: Array,
    first: int,
    count: int,
    left: int,
    row_multipliers: Array,
    panel: Pointer,
) -> None:
    """Write (value - shift) scale √weight for a panel's columns of (X, 1, Y), from `left` on.

    The columns past the last are zero, and so is the row that pads an odd `count`.
    """
    n, width = len(shift) - len(view.targets) - 1, get_panel_width(panel)
    multipliers = get_pointer(row_multipliers, 0)
    origin, offsets = get_pointer(view.origin, 0), get_pointer(view.offsets, 0)
    shifts, scales = get_pointer(shift, 0), get_pointer(scale, 0)
    if view.by_rows:
        X = get_pointer(origin, first * offsets[0])
        _load_rows(X, offsets[0], count, left, n, shifts, scales, multipliers, panel)
    else:
        X = get_pointer(origin, first)
        _load_columns(X, offsets, count, left, n, shifts, scales, multipliers, panel)
    for j in range(max(left, n), min(left + width, len(shift))):
        column = get_pointer(panel, j - left)
        if j == n:
            for i in range(count):
                column[i * width] = multipliers[i]
        else:
            y = get_pointer(view.targets, (j - n - 1) * view.targets.shape[1] + first)
            for i in range(count):
                simd.prefetch_l2(y, count + i)
                column[i * width] = (y[i] - shifts[j]) * scales[j] * multipliers[i]
    for index in range(count * width, (count + count % 2) * width):
        panel[index] = 0


@inlined
def _load_rows(
    X: Pointer,
    stride: int,
    count: int,
    left: int,
    n: int,
    shift: Pointer,
    scale: Pointer,
    multipliers: Pointer,
    panel: Pointer,
) -> None:
    width = get_panel_width(panel)
    for j in range(left, left + width, 2 * WIDE_LANES):
        k = j + WIDE_LANES
        shift_j, scale_j = simd.load_wide(shift, j, n), simd.load_wide(scale, j, n)
        shift_k, scale_k = simd.load_wide(shift, k, n), simd.load_wide(scale, k, n)
        for i in range(count):
            x, s = get_pointer(X, i * stride), simd.splat_wide(multipliers[i])
            simd.prefetch_l1(x, _PREFETCH_ROWS * stride + k + WIDE_LANES - 1)
            out = get_pointer(panel, i * width - left)
            simd.store_vector(out, j, (simd.load_wide(x, j, n) - shift_j) * scale_j * s)
            simd.store_vector(out, k, (simd.load_wide(x, k, n) - shift_k) * scale_k * s)


@inlined
def _load_columns(
    X: Pointer,
    offsets: Pointer,
    count: int,
    left: int,
    n: int,
    shift: Pointer,
    scale: Pointer,
    multipliers: Pointer,
    panel: Pointer,
) -> None:
    width = get_panel_width(panel)
    for j in range(left, left + width, WIDE_LANES):
        shifts, scales = simd.load_wide(shift, j, n), simd.load_wide(scale, j, n)
        first = min(j, n - 1)  # a column past the last repeats it, with a scale of zero
        for top in range(0, count, WIDE_LANES):
            start, starts = get_pointer(X, top), get_pointer(offsets, first)
            rows = simd.load_transposed(start, starts, n - first, count - top)
            for t in range(WIDE_LANES):
                z = (rows[t] - shifts) * scales * simd.splat_wide(multipliers[top + t])
                simd.store_vector(panel, (top + t) * width + j - left, z)


@inlined
def quantize_panel(values: Pointer, count: int, left: int, units: Pointer, out: Pointer) -> None:
    """Write each column's unit, and values / unit as integers. An outlier affects only its block.

    A column's even rows, and its odd rows, are scaled to a norm below 2¹⁵. So each integer fits in
    int16, and by Cauchy-Schwarz each sum of products fits in int32.
    Two rows of `values` after its last pair are overwritten.
    """
    width, pair_count = get_panel_width(values), (count + 1) // 2
    workspace = get_pointer(values, 2 * pair_count * width)
    sum_squares_by_parity(values, pair_count, workspace)
    for lane in range(width):
        # Norms vary by up to 10% so that similar columns get different rounding errors.
        # Correlated errors could hide a null space.
        offset = _GOLDEN_RATIO * (left + lane)
        max_norm = _MAX_QUANTIZED_NORM * (1 - (offset - np.floor(offset)) / 10)
        unit = np.sqrt(np.maximum(workspace[lane], workspace[width + lane])) / max_norm
        if _MIN_QUANTIZATION_UNIT < unit < 1:
            # Represent the column of ones exactly: its rounding errors would all be equal.
            unit = 1 / np.floor(1 / unit)
        units[left + lane] = unit
        workspace[lane] = 1 / unit if unit > _MIN_QUANTIZATION_UNIT else 0
    scales = load_four(workspace)
    for pair in range(pair_count):
        z = load_four(get_pointer(values, 2 * pair * width))  # two registers of each row
        simd.store_quantized(out, pair * width, z[0], z[2], scales[0])
        simd.store_quantized(out, pair * width + width // 2, z[1], z[3], scales[1])


@inlined
def sum_squares_by_parity(values: Pointer, pair_count: int, out: Pointer) -> None:
    """Write each column's sum of squares over the even rows, and then each over the odd rows."""
    zero = simd.make_accumulator(values)
    sums = zero, zero, zero, zero
    for pair in range(pair_count):
        z = load_four(get_pointer(values, 2 * pair * get_panel_width(values)))
        sums = multiply_add_four(z, z, sums)
    store_four(out, sums)
