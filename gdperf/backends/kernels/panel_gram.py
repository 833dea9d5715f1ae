"""XᵀX of many columns: in float64, or in int16, which is three times as fast and has four digits.

BLAS's syrk would need a shifted copy of X and pack that again, and can be limited to one thread
only by a setting that is global to the user's process.

Both kernels add to the lower triangle of `out`, of size len(shift) + MAX_PANEL_COLUMNS. It is cut
into `stripe_count` groups of columns with equal areas, and one call updates those of `stripe`.
"""

from typing import NamedTuple

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import inlined, kernel, pack
from gdperf.backends.kernels.outer_tile import (
    MAX_PANEL_COLUMNS,
    PANEL_STEPS,
    TILE_ROWS,
    add_outer_products,
)
from gdperf.backends.kernels.pack import StridedView, get_line
from gdperf.backends.kernels.panels import get_panel_width, load_panel, quantize_panel
from gdperf.backends.kernels.prefetch import get_row_pointer, plan_prefetch
from gdperf.backends.kernels.vectors import Pointer, get_pointer, keep_alive


class _Stripe(NamedTuple):
    """The columns from `start` to `stop` of the triangle, and the buffers that compute them."""

    start: int
    stop: int
    panels: Array
    units: Array  # for each column, the value of a 1 in its panel
    prefetch_offsets: Array  # for each tile, from the start of the next block of X
    prefetch_stride: int


@kernel
def add_panel_gram(
    view: StridedView, shift: Array, scale: Array, stripe: int, stripe_count: int, out: Array
) -> None:
    depth = PANEL_STEPS
    work = _plan_stripe(view, len(shift), stripe, stripe_count, depth, np.float64)
    multipliers, panels = np.empty(depth), get_line(work.panels, 0)
    for first in range(view.start, view.stop, depth):
        count = min(depth, view.stop - first)
        pack.set_multipliers(view, first, count, get_pointer(multipliers, 0))
        for left in range(work.start, len(shift), get_panel_width(panels)):
            panel = get_pointer(panels, left * PANEL_STEPS)
            load_panel(view, shift, scale, first, count, left, multipliers, panel)
        _add_block(work, len(shift), count, get_row_pointer(view, first + depth), out)
    keep_alive((work, multipliers))


@kernel
def add_quantized_gram(
    view: StridedView, shift: Array, scale: Array, stripe: int, stripe_count: int, out: Array
) -> None:
    """Add the Gram matrix of the quantized columns, whose products are summed exactly."""
    depth = 2 * PANEL_STEPS
    work = _plan_stripe(view, len(shift), stripe, stripe_count, depth, np.int32)
    multipliers = np.empty(depth)
    floats = pack.allocate_aligned(1, (depth + 2) * MAX_PANEL_COLUMNS, np.float32)
    for first in range(view.start, view.stop, depth):
        count = min(depth, view.stop - first)
        pack.set_multipliers(view, first, count, get_pointer(multipliers, 0))
        for left in range(work.start, len(shift), MAX_PANEL_COLUMNS):
            load_panel(view, shift, scale, first, count, left, multipliers, get_line(floats, 0))
            panel = get_pointer(work.panels, left * PANEL_STEPS)
            quantize_panel(get_line(floats, 0), count, left, get_pointer(work.units, 0), panel)
        _add_block(work, len(shift), (count + 1) // 2, get_row_pointer(view, first + depth), out)
    keep_alive((work, multipliers, floats))


@inlined
def _plan_stripe(
    view: StridedView, size: int, stripe: int, stripe_count: int, depth: int, word_type: type
) -> _Stripe:
    padded_size = size + 2 * MAX_PANEL_COLUMNS  # the last tile may read a following panel
    panels = pack.allocate_aligned(1, padded_size * PANEL_STEPS, word_type)
    width = get_panel_width(get_line(panels, 0))
    start = _find_stripe_start(size, width, stripe / stripe_count)
    stop = min(_find_stripe_start(size, width, (stripe + 1) / stripe_count), size)
    tile_count = 0
    for left in range(start, stop, width):
        tile_count += len(range(left, size, TILE_ROWS))
    n = size - len(view.targets) - 1
    offsets, stride = plan_prefetch(view, start, n, depth, tile_count, PANEL_STEPS)
    return _Stripe(start, stop, panels, np.ones(padded_size), offsets, stride)


@inlined
def _find_stripe_start(size: int, width: int, area_fraction: float) -> int:
    """Return the panel boundary that has `area_fraction` of the triangle to its left."""
    panel_count = (size + width - 1) // width
    return width * round(panel_count * (1 - np.sqrt(1 - area_fraction)))


@inlined
def _add_block(work: _Stripe, size: int, step_count: int, next_block: Pointer, out: Array) -> None:
    """Add the products of the panels. Each stays in the L1 cache while the tiles below it run."""
    panels, units = get_line(work.panels, 0), get_pointer(work.units, 0)
    out_rows = get_line(out, 0), out.shape[1]
    offsets, tile = get_pointer(work.prefetch_offsets, 0), 0
    for left in range(work.start, work.stop, get_panel_width(panels)):
        for top in range(left, size, TILE_ROWS):
            prefetch = get_pointer(next_block, offsets[tile]), work.prefetch_stride
            tile = min(tile + 1, len(work.prefetch_offsets) - 1)
            add_outer_products(panels, units, (top, left), step_count, prefetch, out_rows)
