"""Selection of the first method for `LeastSquares`. The cost model imports it, so keep it light."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from gdperf.backends.shape import ProblemShape
from gdperf.memory import estimate_gram_peak_bytes, fits_in_memory
from gdperf.solvers.memory_estimates import estimate_dual_bytes, estimate_gram_bytes

# Costs per element of X, in units of one float64 operation: reading it from memory, and one int16
# product. A read measures about 20 with AVX2, and 38 with AVX-512's faster arithmetic.
READ_COST, INT16_PRODUCT_COST = 25, 0.29
MIXING_PASSES = 2  # take as long as mixing the rows
_MIN_SKETCHED_ELEMENTS = 2e6  # of X: below this, a direct solve takes only milliseconds
_INT16_CONTRACTION_FACTOR = 3e-4  # measured at a condition number of 300, which is typical

# Conjugate gradient takes 10 to 30 passes over unrelated sparse columns, and hundreds over some
# real ones. XᵀX also gives the rank, so it is preferred while its time is negligible.
_TYPICAL_CG_PASSES, _NEGLIGIBLE_NANOSECONDS = 30, 3e7
# Wide data has a null space and a long tail of small singular values, which take far more passes.
_WIDE_CG_PASSES = 300


class MethodName(StrEnum):
    GRAM = "gram"  # factor XᵀX
    SKETCH = "sketch"  # conjugate gradient, preconditioned by an int16 XᵀX of mixed rows
    DUAL = "dual"  # factor XXᵀ
    QUANTIZED_DUAL = "quantized dual"  # conjugate gradient, preconditioned by an int16 XXᵀ
    MATRIX_FREE = "matrix-free"  # conjugate gradient on X alone


class SolverMethod(NamedTuple):
    name: MethodName
    compression_ratio: int = 1  # the number of rows that a sketch mixes into one


def estimate_sketch_passes(m: int, n: int, compression_ratio: int) -> float:
    """Return the passes for ten digits, at the contraction factor of the sketch or of int16."""
    contraction = max(math.sqrt(n * (compression_ratio - 1) / m), _INT16_CONTRACTION_FACTOR)
    return 0.5 + math.log(1e-10) / math.log(contraction)  # rounding up adds a half on average


def find_cheapest_sketch(
    shape: ProblemShape, max_ratio: int, estimate_passes: Callable[[int], float]
) -> int | None:
    """Return the compression ratio with the fewest operations, or None if XᵀX has fewer."""
    m, n, k, *_ = shape
    if m * n < _MIN_SKETCHED_ELEMENTS:
        return None
    operations_per_element, best_ratio = min(
        (INT16_PRODUCT_COST * n / ratio + READ_COST * k * estimate_passes(ratio), ratio)
        for ratio in range(1, max_ratio + 1)
    )
    return best_ratio if operations_per_element < n else None


def select_method(shape: ProblemShape) -> SolverMethod:
    m, n, k, storage, *_ = shape
    if not fits_in_memory((estimate_dual_bytes if shape.is_wide else estimate_gram_bytes)(shape)):
        return SolverMethod(MethodName.MATRIX_FREE)
    if shape.is_wide:
        # Each target takes about ten reads of X in the quantized method.
        use_quantized = storage == "in place" and INT16_PRODUCT_COST * m + 10 * READ_COST * k < m
        return SolverMethod(MethodName.QUANTIZED_DUAL if use_quantized else MethodName.DUAL)
    if storage == "sparse" and estimate_break_even_passes(shape) >= _TYPICAL_CG_PASSES:
        return SolverMethod(MethodName.MATRIX_FREE)
    if storage == "in place":

        def estimate_extra_passes(ratio: int) -> float:
            mixing_passes = MIXING_PASSES if ratio > 1 else 0
            return estimate_sketch_passes(m, n, ratio) + mixing_passes - 1  # XᵀX takes one too

        if ratio := find_cheapest_sketch(shape, 1 + min(m // (8 * n), 30), estimate_extra_passes):
            return SolverMethod(MethodName.SKETCH, ratio)
    return SolverMethod(MethodName.GRAM)


def estimate_break_even_passes(shape: ProblemShape) -> float:
    """Return the number of matrix-free passes over sparse X that take as long as solving by XᵀX."""
    m, n, k, _, entry_count, dense_count = shape
    # The products, the assembly of H, and its factorization.
    nanoseconds = (entry_count - m * dense_count) ** 2 / m / 2 + 8 * n**2 + n**3 / 300
    pass_nanoseconds = estimate_sparse_pass_nanoseconds(shape, k + dense_count)
    return max(nanoseconds - _NEGLIGIBLE_NANOSECONDS, 0) / pass_nanoseconds


def estimate_sparse_pass_nanoseconds(shape: ProblemShape, vector_count: int) -> float:
    """Return the time, on two cores, of one conjugate gradient step on the sparse columns alone.

    Four right-hand sides share a read of the entries, but each has its own vectors.
    """
    entry_count = shape.entry_count - shape.m * shape.dense_column_count
    return 0.8 * entry_count * (1 + (vector_count - 1) / 4) + 10 * shape.n * vector_count


def prefers_dense_dual(shape: ProblemShape) -> bool:
    """Return whether sparse X is wide, and a dense copy for XXᵀ fits in memory and is faster."""
    m, n, k, *_ = shape
    dual_bytes = estimate_dual_bytes(shape._replace(storage="blocks"))
    if m > n or not fits_in_memory(8.0 * m * n + dual_bytes):
        return False
    nanoseconds = 20 * m * n + m * m * n / 100 + m**3 / 300  # copy and passes, XXᵀ, its factor
    pass_nanoseconds = estimate_sparse_pass_nanoseconds(shape, k + shape.dense_column_count)
    return nanoseconds < _NEGLIGIBLE_NANOSECONDS + _WIDE_CG_PASSES * pass_nanoseconds


def should_precompute_gram(shape: ProblemShape) -> bool:
    """Return whether XᵀX costs less than the hundred or more descent epochs that it speeds up."""
    m, n, _, storage, entry_count, _ = shape
    if storage == "remote":
        return fits_in_memory(estimate_gram_peak_bytes(n))
    return n <= 512 or (n <= 2048 and n * n <= (entry_count if storage == "sparse" else m * n))
