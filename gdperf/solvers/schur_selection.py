"""When the Schur complement is faster than conjugate gradient. The cost model imports this too."""

from bisect import bisect_left

from gdperf.backends.shape import ProblemShape
from gdperf.memory import estimate_gram_peak_bytes, fits_in_memory
from gdperf.solvers.method_selection import estimate_sparse_pass_nanoseconds

_MIN_DIAGONAL_SIZE = 500  # eliminating fewer columns saves only milliseconds
# Conjugate gradient takes about 25 passes over unrelated categories, and hundreds over real ones.
_CG_PASSES = 100


def compute_min_diagonal_size(shape: ProblemShape) -> int:
    """Return the fewest columns that the diagonal block needs. It exceeds n if none suffices."""
    m, n, _, _, entry_count, dense_count = shape
    product_nanoseconds = (entry_count - m * dense_count) ** 2 / max(m, 1)
    max_nanoseconds = estimate_cg_nanoseconds(shape) - product_nanoseconds

    def is_fast_enough(diagonal_size: int) -> bool:
        size = n - diagonal_size  # of the Schur complement
        nanoseconds = 8 * n * size + n * size**2 / 50 + size**3 / 50  # B, BᵀD⁻¹B and the factor
        return nanoseconds <= max_nanoseconds

    def has_memory(diagonal_size: int) -> bool:
        size = n - diagonal_size
        return fits_in_memory(2 * 8.0 * n * size + estimate_gram_peak_bytes(size))

    min_size = bisect_left(range(n + 1), True, key=is_fast_enough)
    if min_size <= n and not has_memory(min_size):  # each query of the free memory is slow
        min_size = bisect_left(range(n + 1), True, min_size, key=has_memory)
    return max(min_size, _MIN_DIAGONAL_SIZE)


def estimate_cg_nanoseconds(shape: ProblemShape) -> float:
    """Return the typical time of conjugate gradient on categorical data."""
    vector_count = shape.target_count + shape.dense_column_count
    return _CG_PASSES * estimate_sparse_pass_nanoseconds(shape, vector_count)


def estimate_qr_nanoseconds(shape: ProblemShape, weak_count: int) -> float:
    """Return the time to correct the weak directions, multiply X by them and factor the product."""
    return 2 * estimate_sparse_pass_nanoseconds(shape, weak_count) + shape.m * weak_count**2 / 4
