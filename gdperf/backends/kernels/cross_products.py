"""AᵀT in float64, for many targets T. Y is shifted, weighted and squared in the same pass."""

import numpy as np
from numba import int64

from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.kernels import inlined, kernel, pack
from gdperf.backends.kernels import vectors as simd
from gdperf.backends.kernels.outer_tile import PANEL_STEPS, TILE_ROWS, add_outer_products
from gdperf.backends.kernels.pack import StridedView, get_line
from gdperf.backends.kernels.panels import load_panel, sum_squares_by_parity
from gdperf.backends.kernels.prefetch import get_row_pointer, plan_prefetch
from gdperf.backends.kernels.vectors import WIDE_LANES, Pointer, get_pointer

_PANEL_COLUMNS = 2 * WIDE_LANES
_STRIP_TARGETS = 128  # prefetched together, so that each row of Y is read a kilobyte at a time
_PREFETCHES_PER_TILE = 8  # of X, between two tiles: more would wait for free miss buffers


@kernel
def add_cross_products(
    view: StridedView,
    scaling: ColumnScaling,
    targets: StridedView,
    target_scaling: ColumnScaling,
    stripe: int,
    stripe_count: int,
    out: Array,
) -> None:
    """Add t·t and then Aᵀt to each target's column of `out`, padded by MAX_PANEL_COLUMNS.

    `targets` is a view with Y as its X, and the same row indices as `view`. The targets are cut
    into `stripe_count` groups, and one call updates those of `stripe`.
    """
    (shift, scale), (target_shift, target_scale) = scaling, target_scaling
    n, k = len(shift) - len(view.targets) - 1, len(target_shift) - 1
    panel_count = (k + _PANEL_COLUMNS - 1) // _PANEL_COLUMNS
    start = _PANEL_COLUMNS * (panel_count * stripe // stripe_count)
    stop = _PANEL_COLUMNS * (panel_count * (stripe + 1) // stripe_count)

    # The buffer holds all of A's panels, and after them one panel of T at a time.
    slot = _PANEL_COLUMNS * ((n + TILE_ROWS) // _PANEL_COLUMNS + 1)
    buffer = pack.allocate_aligned(1, (slot + _PANEL_COLUMNS) * PANEL_STEPS, np.float64)
    ones, multipliers = np.ones(slot + _PANEL_COLUMNS), np.empty(PANEL_STEPS)
    squares = np.empty(2 * _PANEL_COLUMNS)
    panels, T = get_line(buffer, 0), get_pointer(buffer, slot * PANEL_STEPS)

    tiles_per_panel, strip_width = n // TILE_ROWS + 1, min(k, _STRIP_TARGETS)
    tile_count = tiles_per_panel * strip_width // _PANEL_COLUMNS
    zero = int64(0)  # Numba would compile a function again for a bare literal
    y_chunks, y_stride = plan_prefetch(
        targets, zero, strip_width, PANEL_STEPS, tile_count, PANEL_STEPS
    )
    tile_count = tiles_per_panel * (stop - start) // _PANEL_COLUMNS
    x_chunks, x_stride = plan_prefetch(view, zero, n, PANEL_STEPS, tile_count, _PREFETCHES_PER_TILE)

    for first in range(view.start, view.stop, PANEL_STEPS):
        count = min(PANEL_STEPS, view.stop - first)
        pack.set_multipliers(view, first, count, get_pointer(multipliers, 0))
        for left in range(0, n + 1, _PANEL_COLUMNS):
            panel = get_pointer(panels, left * PANEL_STEPS)
            load_panel(view, shift, scale, first, count, left, multipliers, panel)
        next_X, x_chunk = get_row_pointer(view, first + PANEL_STEPS), 0
        for strip in range(start, stop, _STRIP_TARGETS):
            next_Y, y_chunk = _get_next_strip(targets, first, strip, start, min(stop, k)), 0
            for left in range(strip, min(strip + _STRIP_TARGETS, stop), _PANEL_COLUMNS):
                load_panel(targets, target_shift, target_scale, first, count, left, multipliers, T)
                sum_squares_by_parity(T, (count + 1) // 2, get_pointer(squares, 0))
                for lane in range(_PANEL_COLUMNS):
                    out[0, left + lane] += squares[lane] + squares[_PANEL_COLUMNS + lane]
                out_rows = get_pointer(get_line(out, 1), left - slot), out.shape[1]
                for top in range(0, n + 1, TILE_ROWS):
                    for step in range(_PREFETCHES_PER_TILE):
                        simd.prefetch_l2(next_X, x_chunks[x_chunk] + step * x_stride)
                    prefetch = get_pointer(next_Y, y_chunks[y_chunk]), y_stride
                    x_chunk = min(x_chunk + 1, len(x_chunks) - 1)
                    y_chunk = min(y_chunk + 1, len(y_chunks) - 1)
                    units = get_pointer(ones, 0)
                    add_outer_products(panels, units, (top, slot), count, prefetch, out_rows)
    simd.keep_alive((buffer, ones, multipliers, squares))


@inlined
def _get_next_strip(targets: StridedView, row: int, strip: int, start: int, stop: int) -> Pointer:
    """Return the address of the strip after `strip`, which after the last is in the next rows."""
    column = strip + _STRIP_TARGETS
    if column >= stop:
        row, column = row + PANEL_STEPS, start
    offset = column if targets.by_rows else targets.offsets[column]
    return get_pointer(get_row_pointer(targets, row), offset)
