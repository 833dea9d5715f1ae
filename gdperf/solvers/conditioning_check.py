"""A check for nearly dependent columns on a small block of X, before a method is chosen.

An int16 matrix cannot resolve such columns, so computing it would only delay the float64 method.
The check can miss them, and a false positive costs time but no accuracy.
"""

import math

import numpy as np
from numpy.linalg import LinAlgError

from gdperf.arrays import Array
from gdperf.backends.protocol import SketchingProtocol
from gdperf.errors import InputError
from gdperf.solvers.column_subsets import select_columns
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem

# The int16 products for each cubed column of the block. The check then adds about 1% to a fit.
_PRODUCTS_PER_CUBED_COLUMN = 4000
_MIN_BLOCK_COLUMNS = 128  # for a smaller block, the check's fixed overhead would add over 1% more
_ROWS_PER_COLUMN = 3
_MAX_WEAK_PIVOT = 1e-9  # a tenth of int16's quantization noise, and λ_min is under every pivot
_DIAGONAL_SHIFT = 1e-13  # above the rounding error of H, so that the factorization succeeds


def has_nearly_dependent_columns(
    problem: LeastSquaresProblem, backend: SketchingProtocol, compression_ratio: int
) -> bool:
    """Test the last columns, where derived features usually are, on a sample of the rows."""
    m, n = backend.shape[:2]
    column_count = int(math.cbrt(m * n * n / compression_ratio / _PRODUCTS_PER_CUBED_COLUMN))
    if column_count < _MIN_BLOCK_COLUMNS:
        return False
    column_count = min(column_count, n)
    odd_step = m // (_ROWS_PER_COLUMN * column_count) | 1  # an even step aliases alternating rows
    block = select_columns(backend.sample_rows(odd_step), np.arange(n - column_count, n))
    block_problem = problem._replace(backend=block, alpha=problem.alpha * block.shape.m / m)
    try:
        H = NormalSystem.from_data(block_problem).H
        pivots = _compute_pivots(backend, H, _DIAGONAL_SHIFT)
        if not (is_weak := pivots < _MAX_WEAK_PIVOT).any():
            return False
        shifted_pivots = _compute_pivots(backend, H, 10 * _DIAGONAL_SHIFT)
    except ColumnError, InputError, LinAlgError:  # the fit reports invalid data, for all the rows
        return False
    # The pivot of an exactly dependent column is proportional to the shift. Those are deflated.
    return bool((is_weak & (shifted_pivots < 2 * pivots)).any())


def _compute_pivots(backend: SketchingProtocol, H: Array, shift: float) -> Array:
    return backend.factor_preconditioner(H + shift * np.eye(len(H))).diagonal() ** 2
