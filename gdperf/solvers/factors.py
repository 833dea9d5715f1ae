"""Solvers that apply H⁻¹, each built once and called many times. Right-hand sides are rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import EPSILON, Array, compute_norm

type Solver = Callable[[Array], Array]

HESSIAN_ROUNDING = 2 * EPSILON  # the error of an entry of H
MAX_INVERSE_NORM = 1e10  # |H⁻¹| above which H is indistinguishable from a singular matrix

_MIN_THREADED_SIZE = 64  # the order of H from which BLAS uses threads for several right-hand sides
_MIN_THREADED_ROWS = 16  # the number of right-hand sides from which those threads are faster


class Factor(NamedTuple):
    solve: Solver  # applies H⁻¹ or H⁺, exactly or approximately
    sensitivity: Array  # H⁻¹ times the probes: the response of θ to noise in the gradient
    contraction_factor: float  # the fraction of the error that may remain after one refinement step
    rank: int | None  # of the features, where it is known
    null_space: Array | None = None  # orthonormal rows, where they were found
    truncation_error: float = 0.0  # the largest singular value that was truncated as rounding error


def build_cholesky_solver(H: Array) -> Solver:
    return build_substitution_solver(linalg.factor_cholesky(H))


def build_substitution_solver(L: Array) -> Solver:
    """Return a solver for LLᵀ. It solves a few rows singly, so that no BLAS threads spin after."""
    is_float64 = L.dtype == np.float64

    def solve_rows(rows: Array) -> Array:
        has_many_rows = rows.ndim == 2 and len(rows) >= _MIN_THREADED_ROWS
        if is_float64 and has_many_rows and len(rows) > 2 * len(L):  # GEMM is then faster
            return linalg.matmul(solve_rows(np.eye(len(L))), rows.T).T
        if is_float64 and (has_many_rows or len(L) < _MIN_THREADED_SIZE):
            return linalg.solve_cholesky(L, rows.T).T
        if rows.ndim == 2:
            return np.array([solve_rows(row) for row in rows])
        scale = np.abs(rows).max() or 1.0  # a converging gradient would underflow float32
        y = linalg.solve_lower(L, rows / scale)
        return linalg.solve_lower(L, y, transposed=True) * np.float64(scale)

    return solve_rows


def build_inverse_solver(H: Array) -> Solver:
    H_inverse = linalg.invert_positive_definite(H)
    return lambda rows: linalg.matmul(H_inverse, np.atleast_2d(rows).T).T.reshape(rows.shape)


def build_refactoring_solver(H: Array) -> Solver:
    return lambda rows: linalg.solve_positive_definite(H, rows.T).T


# Each takes H's upper triangle. It or its solver raises LinAlgError if H is not positive definite.
SOLVER_BUILDERS = {
    "cholesky": build_cholesky_solver,
    "inverse": build_inverse_solver,
    "solve": build_refactoring_solver,
}


@lru_cache(8)
def get_probes(size: int) -> Array:
    """Fixed random rows, scaled so that the norm of their solutions estimates |H⁻¹| (Frobenius).

    Rounding errors are random too, so those solutions estimate their effect on each coefficient.
    """
    return np.random.default_rng(0).standard_normal((4, size)) / 2


def solve_with_probes(solver: Solver, rows: Array, probe_scales: Array) -> tuple[Array, Array]:
    """Return the solutions and the sensitivity from one call, since `solver` may refactor H."""
    solutions = solver(np.concatenate((rows, get_probes(len(probe_scales)) * probe_scales)))
    return solutions[: len(rows)], solutions[len(rows) :]


def estimate_contraction_factor(sensitivity: Array, entry_error: float = HESSIAN_ROUNDING) -> float:
    """Return the contraction factor for a matrix whose entries have errors of `entry_error`."""
    return min(entry_error * compute_norm(sensitivity), 1.0)
