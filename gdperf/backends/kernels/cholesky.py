"""Cholesky without LAPACK, whose threads busy-wait for 0.1 s after it returns, on the cores that
the next pass needs. For a medium-sized matrix that costs far more than the factorization."""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.kernels import kernel
from gdperf.backends.kernels.pack import allocate_buffer
from gdperf.backends.kernels.tile import PANEL_LINES, TILE_COLUMNS, TILE_ROWS, compute_tile
from gdperf.backends.kernels.vectors import get_lane, get_pointer


@kernel
def allocate_factor(H: Array) -> Array:
    """Return the zeroed, padded L that `factor_block` fills."""
    return allocate_buffer(len(H), len(H), H.dtype)


@kernel
def factor_block(
    H: Array, top: int, bottom: int, left: int, right: int, L: Array, U: Array
) -> None:
    """Compute L[top:bottom, left:right] from H's upper triangle, and copy it to U = Lᵀ.

    L[i, j] = (H[j, i] - L[i, :j]·L[j, :j]) / L[j, j], with the dot products computed in tiles. So
    the blocks to the left, and the diagonal block above, must be complete. The last entry of L is
    NaN unless H is positive definite.
    """
    lines, stride = get_pointer(L, 0), L.shape[1]
    for first in range(top, bottom, PANEL_LINES):
        last = min(first + PANEL_LINES, bottom)
        for j in range(left, min(right, last), TILE_COLUMNS):
            for i in range(max(first, j - j % TILE_ROWS), last, TILE_ROWS):
                # Entries not yet computed are zero, so reading past column j adds nothing.
                a, b = get_pointer(lines, i * stride), get_pointer(lines, j * stride)
                products = compute_tile(a, b, stride, j, (), 0)
                for r in range(min(TILE_ROWS, last - i)):
                    row = i + r
                    for column in range(j, min(j + TILE_COLUMNS, row + 1)):
                        remainder = H[column, row] - get_lane(products[r], column - j)
                        for k in range(j, column):
                            remainder -= L[row, k] * L[column, k]
                        if column < row:
                            entry = remainder * (1.0 / L[column, column])
                        else:
                            entry = np.sqrt(remainder) if remainder > 0 else np.nan
                        L[row, column] = U[column, row] = entry
