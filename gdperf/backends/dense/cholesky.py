"""The Cholesky factor of a preconditioner, on the same threads as the passes."""

from functools import partial

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, split_range
from gdperf.backends.kernels.cholesky import allocate_factor, factor_block
from gdperf.backends.kernels.tile import PANEL_LINES
from gdperf.backends.threads import map_in_threads

_MAX_COLUMNS = 1600  # above this, LAPACK's threads save more than their spinning costs
_MIN_PARALLEL_COLUMNS = 512  # below this, the factor takes about as long as waking threads for it
# Diagonal blocks are serial, and each block of columns costs a round of tasks.
_BLOCK_COLUMNS, _TASK_ROWS = 96, 2 * PANEL_LINES


def factor_cholesky(H: Array, thread_count: int) -> Array:
    """Return a column-major L from H's upper triangle, or raise LinAlgError."""
    n = len(H)
    if n > _MAX_COLUMNS:
        return linalg.factor_cholesky(H)
    L, U = allocate_factor(H), np.zeros(H.shape, H.dtype)

    def factor_rows(columns: slice, rows: slice) -> None:
        factor_block(H, rows.start, rows.stop, columns.start, columns.stop, L, U)

    is_parallel = thread_count > 1 and n >= _MIN_PARALLEL_COLUMNS
    for columns in split_range(0, n, _BLOCK_COLUMNS if is_parallel else n):
        factor_rows(columns, columns)
        if rows_below := split_range(columns.stop, n, _TASK_ROWS):
            map_in_threads(partial(factor_rows, columns), rows_below, thread_count)
    if np.isnan(U[-1, -1]):
        raise np.linalg.LinAlgError("not positive definite")
    return U.T
