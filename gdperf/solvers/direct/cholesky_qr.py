"""Cholesky QR: the R factor at the cost of XᵀX, for rows whose Gram matrix is well conditioned."""

import numpy as np
from numpy.linalg import LinAlgError

from gdperf import linalg
from gdperf.arrays import Array, compute_norm
from gdperf.solvers.factors import HESSIAN_ROUNDING, build_substitution_solver
from gdperf.solvers.iterative_refinement import TOLERANCE
from gdperf.solvers.normal_system import NormalSystem

_ROUNDING_MARGIN = 10  # the rounding errors of 100 batches accumulate as a random walk


def compute_r_factor_rows(system: NormalSystem) -> Array | None:
    """Return rows for `StreamingQR`, or None if H is too ill-conditioned for `TOLERANCE`.

    `system` has an intercept and alpha=0. If H is well conditioned, its rounding error is small
    relative to every eigenvalue. Later rows can only increase the eigenvalues, so that stays true.
    """
    objective, H, right_hand_sides = system
    n = objective.n
    try:
        L = linalg.factor_cholesky(H)
    except LinAlgError:
        return None
    inverse_norm_estimate = compute_norm(build_substitution_solver(L)(objective.probes))
    if not _ROUNDING_MARGIN * HESSIAN_ROUNDING * inverse_norm_estimate < TOLERANCE:
        return None

    # Qᵀt, for Z = QLᵀ. One solve per target, so that no BLAS threads spin during the next batch.
    Qt = np.array([linalg.solve_lower(L, row) for row in right_hand_sides]).T
    rows = np.zeros((n + 2, n + 1 + len(right_hand_sides)))
    means = np.concatenate((objective.mean[:n], [1], objective.target_means))
    rows[0] = np.sqrt(objective.weight) * means
    rows[1:-1, :n] = np.triu(L.T[:n, :n]) * objective.column_norms[:n]
    rows[1:-1, n + 1 :] = Qt[:n]
    rows[-1, n + 1 :] = np.sqrt(np.maximum(objective.target_norms**2 - (Qt**2).sum(0), 0))
    return rows
