"""The stable method for wide data: the SVD of Z, which does not square the condition number."""

import math

import numpy as np

from gdperf import linalg
from gdperf.arrays import EPSILON, Array, compute_row_norms, divide_where
from gdperf.backends.protocol import DenseProtocol, merge_r_factors
from gdperf.solvers import factors
from gdperf.solvers.direct import rank_revealing_qr
from gdperf.solvers.direct.dual import compute_ridge_scale
from gdperf.solvers.direct.rank_revealing_qr import MIN_RELATIVE_SIGMA, estimate_image_rounding
from gdperf.solvers.factors import Factor, Solver
from gdperf.solvers.iterative_refinement import TOLERANCE, CandidateSolution
from gdperf.solvers.minimum_norm import is_norm_unreliable
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto

_LEVERAGE_ROUNDING = 1e-13  # of a sum of squares of orthonormal rows


class _RowSpace:
    """The row space of X in the user's units, which contains the ridge solution.

    With θ = Du for D = diag(ridge_scale), the solution is u = QRa for some a.
    """

    def __init__(self, objective: Objective, images: Array) -> None:
        self.ridge_scale, _ = compute_ridge_scale(objective)
        columns = (images * self.ridge_scale).T
        self.column_magnitudes = np.abs(columns).max(1)  # of X's columns, in the units of u
        self.Q, self.R, _ = linalg.factor_pivoted_qr(columns, self.column_magnitudes)

    def build_solver(self, images: Array, penalty: Array) -> Solver:
        """Return a solver that applies H⁻¹ restricted to the row space."""
        basis = self.Q.T * self.ridge_scale
        basis /= np.abs(basis).max(1, keepdims=True)
        R = merge_r_factors([linalg.matmul(images, basis.T), (basis * np.sqrt(penalty)).T])
        solve_reduced = factors.build_substitution_solver(np.asfortranarray(R.T))
        return lambda rows: combine_rows(basis, solve_reduced(project_onto(basis, rows)))

    def is_accurate_for(self, thetas: Array) -> bool:
        """Return whether the basis is accurate enough for `thetas`, which g cannot reveal.

        Rounding a column perturbs its u by ε magnitude |a|, and the part outside the row space
        remains. That is large if large columns are dependent and small ones require a large a.
        """
        U = divide_where(thetas, self.ridge_scale, self.ridge_scale > 0)
        duals = linalg.solve_upper(self.R, project_onto(self.Q.T, U).T)
        outside_fractions = np.maximum(1 - compute_row_norms(self.Q) ** 2 - _LEVERAGE_ROUNDING, 0)
        max_magnitude = (self.column_magnitudes * self.ridge_scale * outside_fractions).max()
        errors = EPSILON * np.abs(duals).max(0) * max_magnitude
        return bool((errors <= TOLERANCE * compute_row_norms(thetas)).all())


def compute_svd_candidate(objective: Objective, backend: DenseProtocol) -> CandidateSolution:
    n, alpha = objective.n, objective.problem.alpha
    block = backend.read_block(objective.scaling, slice(0, backend.shape.m))
    root_weights, T = block[:, n], block[:, n + 1 :].T
    if objective.problem.fit_intercept:
        T = T - np.outer(objective.target_means, root_weights)
    # The rank must not depend on alpha, so normalize the columns without the ridge.
    Z = objective.to_theta_gradient(block[:, : n + 1])[:, :n]
    column_norms = np.hypot.reduce(Z, axis=0)
    column_norms[column_norms == 0] = 1
    U, sigma, V = linalg.compute_thin_svd(Z / column_norms)

    components = project_onto(U.T, T)
    retained = _find_retained_directions(objective, sigma, V / column_norms, components, T)
    truncation_error = np.max(sigma[~retained], initial=0) * math.sqrt(np.count_nonzero(~retained))
    images = sigma[retained, None] * V[retained] * column_norms  # UᵀZ
    row_space = _RowSpace(objective, images) if alpha and retained.any() else None
    if row_space:
        solve_slopes = row_space.build_solver(images, objective.penalty[:n])
    else:
        unit_rows = V[retained] / sigma[retained, None]

        def solve_slopes(rows: Array) -> Array:
            return combine_rows(unit_rows, project_onto(unit_rows, rows))

    def solve_rows(rows: Array) -> Array:
        return np.concatenate((solve_slopes(rows[..., :n]), rows[..., n:]), axis=-1)

    right_hand_sides = combine_rows(images, components[:, retained])
    thetas = solve_rows(np.column_stack((right_hand_sides, objective.intercept_thetas)))
    sensitivity = solve_rows(objective.probes)
    rank = objective.nonconstant_feature_count if alpha else int(np.count_nonzero(retained))
    contraction = factors.estimate_contraction_factor(sensitivity)
    factor = Factor(solve_rows, sensitivity, contraction, rank, truncation_error=truncation_error)
    is_unverifiable = row_space is not None and not row_space.is_accurate_for(thetas[:, :n])
    # At full row rank, rank-revealing QR is no more accurate along the weak directions.
    row_count = np.count_nonzero(root_weights) - objective.problem.fit_intercept
    weak_sensitivity = sensitivity if rank < row_count else None
    is_unverifiable |= is_norm_unreliable(objective, thetas, sensitivity=weak_sensitivity)
    return CandidateSolution(objective, thetas, factor, is_unverifiable=is_unverifiable)


def _find_retained_directions(
    objective: Objective, sigma: Array, slopes: Array, components: Array, T: Array
) -> Array:
    rows = np.column_stack((slopes, np.zeros(len(slopes))))
    resolved = sigma > max(MIN_RELATIVE_SIGMA, 8 * EPSILON * sigma[0])  # the SVD's own rounding
    regularized_sigma = np.hypot(sigma, compute_row_norms(rows * np.sqrt(objective.penalty)))
    retained = resolved & ~(regularized_sigma < estimate_image_rounding(objective, rows))
    if (resolved & ~retained).any() and objective.exclude_sentinels_from_noise():
        retained = resolved & ~(regularized_sigma < estimate_image_rounding(objective, rows))
    ambiguous = resolved & ~retained
    if ambiguous.any():
        thetas = combine_rows(rows[retained], components[:, retained] / sigma[retained])
        costs = compute_row_norms(T) ** 2 - compute_row_norms(components[:, retained]) ** 2
        retained[ambiguous] = rank_revealing_qr.find_signal_directions(
            objective, thetas, components[:, ambiguous], costs, int(np.count_nonzero(retained))
        )
    return retained
