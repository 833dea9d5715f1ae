"""Solutions of one normal equation for many alphas: (H + alpha U²) θ = b, for U = diag(units).

The solutions are not verified. Each solver also solves for the probes, to give an error estimate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gdperf import linalg
from gdperf.arrays import Array, compute_row_norms
from gdperf.solvers.factors import HESSIAN_ROUNDING, MAX_INVERSE_NORM, build_cholesky_solver
from gdperf.solvers.normal_system import NormalSystem

# Maps (system with alpha=0, alphas, right-hand sides) to a row θ for each alpha and each b.
type PathSolver = Callable[[NormalSystem, Array, Array], Array]

_MAX_PROBE_RESIDUAL = 0.01  # with a larger residual, the probes give no valid error estimate


class RidgePath(NamedTuple):
    """Each array has one entry for each alpha."""

    thetas: Array  # a row for each target
    sensitivity: Array  # a row for each probe: the response of θ to unit noise in b
    noise: Array  # for each target: max(residual of its equation, rounding error)
    reliable_mask: Array  # whether `sensitivity` and `noise` are valid estimates


def compute_ridge_path(system: NormalSystem, alphas: Array, path_solver: PathSolver) -> RidgePath:
    objective, target_count = system.objective, len(system.right_hand_sides)
    B = np.vstack([system.right_hand_sides, objective.probes])
    solutions = path_solver(system, alphas, B)
    residuals = linalg.multiply_symmetric(system.H, solutions) - B
    residuals += alphas[:, None, None] * _compute_penalty_per_alpha(system) * solutions
    max_residuals = np.abs(residuals).max(axis=2)
    thetas, sensitivity = solutions[:, :target_count], solutions[:, target_count:]

    rounding = HESSIAN_ROUNDING * (compute_row_norms(thetas) + objective.target_norms)
    reliable_mask = max_residuals[:, target_count:].max(axis=1) < _MAX_PROBE_RESIDUAL
    # As for any fast factor, the columns must be independent beyond the rounding of H and of X.
    reliable_mask &= compute_row_norms(compute_row_norms(sensitivity)) < MAX_INVERSE_NORM
    noise_responses = compute_row_norms(compute_row_norms(sensitivity * objective.noise))
    reliable_mask &= noise_responses * objective.noise.max() < 1
    noise = np.maximum(max_residuals[:, :target_count], rounding)
    return RidgePath(thetas, sensitivity, noise, reliable_mask)


def solve_path_by_tridiagonalization(system: NormalSystem, alphas: Array, B: Array) -> Array:
    """Solve in the user's units, where XᵀX + alpha I = Q (T + alpha I) Qᵀ.

    T is tridiagonal, so each alpha costs O(n). Computing T is the first third of an
    eigendecomposition. It is inaccurate for columns in small units if others have far larger ones.
    """
    objective = system.objective
    solutions = np.tile(B, (len(alphas), 1, 1))  # the intercept's equation is θ = b
    columns = np.flatnonzero(objective.nonconstant_mask[:-1])
    if len(columns) < 2:
        return solve_path_by_cholesky(system, alphas, B)
    norms = 1 / objective.units[columns]
    gram, rows = system.H[columns][:, columns] * norms * norms[:, None], B[:, columns] * norms
    solutions[:, :, columns] = linalg.solve_shifted_systems(gram, alphas, rows) * norms
    return solutions


def solve_path_by_cholesky(system: NormalSystem, alphas: Array, B: Array) -> Array:
    """Solve with one Cholesky factorization per alpha, which is insensitive to column scales."""
    solutions = np.empty((len(alphas), *B.shape))
    H, diagonal = system.H.copy(), system.H.diagonal()
    for rows, alpha in zip(solutions, alphas, strict=True):
        np.fill_diagonal(H, diagonal + alpha * _compute_penalty_per_alpha(system))
        try:
            rows[:] = build_cholesky_solver(H)(B)
        except LinAlgError:
            rows[:] = np.nan
    return solutions


def estimate_min_eigenvalue(system: NormalSystem) -> float:
    """Estimate the smallest nonzero eigenvalue of XᵀX in the user's units, or inf if all are 0.

    It uses the pivots of H, since an eigensolver's error is relative to the largest eigenvalue.
    """
    objective, H = system.objective, system.H.copy()
    np.fill_diagonal(H, 1)  # exactly, so that rounding does not choose the first pivot
    L, order, rank = linalg.factor_pivoted_cholesky(H, 10 / MAX_INVERSE_NORM)
    pivots, columns = L.diagonal()[:rank], order[:rank]
    is_feature = objective.nonconstant_mask[columns] & (columns < objective.n)
    return float((pivots / objective.units[columns])[is_feature].min(initial=np.inf) ** 2)


def _compute_penalty_per_alpha(system: NormalSystem) -> Array:
    return np.append(system.objective.units[:-1] ** 2, 0)
