"""The choice of the minimum-norm solution, which the gradient can neither verify nor refine.

A computed null vector has rounding errors in the columns that take no part in its dependence. They
multiply those columns' coefficients, so θ has an error of about ε|θ| along the null space. That
is most of the digits of a dependent column's coefficient, if another term is 1e9 times as large.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm, compute_row_norms
from gdperf.solvers.factors import HESSIAN_ROUNDING, Factor, Solver
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto

# Nine digits and six digits, each with a margin of 100: null vectors have errors of many ε.
_NEGLIGIBLE_ERROR, _MAX_SIX_DIGIT_ERROR = 1e-11, 1e-8
_MAX_CHEAP_QR_FEATURES = 2_000  # wide data has about n null vectors, which cost n³ operations
_MIN_STANDARD_ERRORS = 100  # large, since the standard errors are estimated from only a few probes
_MAX_EXCLUDED_NORM = 0.5  # of a unit null vector; excluding more could omit a dependence


class MinimumNormProjection(NamedTuple):
    """The projection θ - NᵀMθ on the minimum-norm solution. If N is orthonormal and exact, M is N.

    The norm is |θ| if alpha=0. For any alpha > 0, even one too small to affect H, it is |w|.
    """

    N: Array  # rows that span the null space
    M: Array

    @classmethod
    def from_weighted_norm(
        cls, objective: Objective, null_space: Array, sensitivity: Array, truncation_error: float
    ) -> Self:
        """Build the projection for alpha > 0, or for an approximate null space."""
        mask = _find_dependent_columns(objective, null_space, sensitivity, truncation_error)
        return cls.from_columns(objective, null_space, mask)

    @classmethod
    def from_columns(cls, objective: Objective, null_space: Array, mask: Array) -> Self:
        """Build the projection that minimizes the norm of the columns in `mask`."""
        weights = mask.astype(float)
        if objective.problem.alpha:
            weights *= objective.units
        weights /= weights.max()
        Q, R, pivots = linalg.factor_pivoted_qr((null_space * weights).T, weights)
        return cls(null_space[pivots], np.ascontiguousarray(linalg.solve_upper(R, Q.T)) * weights)

    def build_pseudoinverse(self, solver: Solver) -> Solver:
        """Return a solver for H⁺, given a `solver` that returns any least-squares solution."""
        if not len(self.N):
            return solver

        def solve_rows(rows: Array) -> Array:
            result = solver(rows - combine_rows(self.M, project_onto(self.N, rows)))
            return result - combine_rows(self.N, project_onto(self.M, result))

        return solve_rows


def correct_null_space_error(objective: Objective, factor: Factor, models: Array) -> Array:
    """Return `models`, corrected if rounding in `factor.null_space` could reach nine digits."""
    N = factor.null_space
    if N is None or not len(N):
        return models
    thetas, probes = objective.to_theta(models), combine_rows(N, project_onto(N, objective.probes))
    magnitudes = compute_row_norms(
        thetas * _estimate_standard_errors(objective, factor.sensitivity)
    )
    if _estimate_relative_error(objective, thetas, probes, magnitudes) <= _NEGLIGIBLE_ERROR:
        return models
    return _minimize_norm_by_group(objective, factor, N, models)


def is_norm_unreliable(
    objective: Objective,
    thetas: Array,
    null_probes: Array | None = None,
    sensitivity: Array | None = None,
) -> bool:
    """Return whether a method that cannot correct that error should defer to rank-revealing QR.

    `null_probes` are random null vectors. By default, any direction of the slopes may be null.
    With `sensitivity`, the error includes that from weak directions, if QR is cheap.
    """
    if objective.problem.alpha:
        return False
    if null_probes is None:
        null_probes = objective.probes
        null_probes[:, -1] = 0
    is_qr_cheap = objective.n <= max(_MAX_CHEAP_QR_FEATURES, objective.backend.shape.m)
    terms = thetas * HESSIAN_ROUNDING
    if sensitivity is not None and is_qr_cheap:
        terms = thetas * _estimate_standard_errors(objective, sensitivity)
    magnitudes = compute_row_norms(terms[:, :-1])
    error = _estimate_relative_error(objective, thetas, null_probes, magnitudes)
    return error > (_NEGLIGIBLE_ERROR if is_qr_cheap else _MAX_SIX_DIGIT_ERROR)


def _estimate_relative_error(
    objective: Objective, thetas: Array, probes: Array, magnitudes: Array
) -> float:
    """Return the largest relative error, if each target's θ moves by `magnitudes` times a probe."""
    errors = np.hypot.reduce(objective.compute_norms(probes), axis=1)[:, None] * magnitudes
    return float((errors / objective.compute_solution_norms(thetas)).max())


def _minimize_norm_by_group(
    objective: Objective, factor: Factor, null_space: Array, models: Array
) -> Array:
    """Return `models`, with the norm minimized separately in each group of dependent columns."""
    # In reduced echelon form, no row combines the dependences of two groups.
    pivots = linalg.select_independent_columns(null_space)
    N = np.linalg.solve(null_space[:, pivots], null_space)
    N /= compute_row_norms(N)[:, None]
    errors = _estimate_standard_errors(objective, factor.sensitivity, factor.truncation_error)
    support = np.abs(N) > _MIN_STANDARD_ERRORS * errors
    if not (compute_row_norms(N * ~support) < _MAX_EXCLUDED_NORM).all():
        return models

    thetas, step = objective.to_theta(models), np.zeros(models.shape)
    for rows in _iterate_connected_rows(support):
        group = MinimumNormProjection.from_columns(objective, N[rows], support[rows].any(0))
        step += combine_rows(group.N, project_onto(group.M, thetas))
    return models - objective.to_model_step(step)


def _iterate_connected_rows(support: Array) -> Iterator[Array]:
    """Yield a mask for each group of rows that shares no column of `support` with another."""
    remaining = np.ones(len(support), bool)
    while remaining.any():
        group = np.zeros(len(support), bool)
        added = np.arange(len(support)) == remaining.argmax()
        while added.any():
            group |= added
            added = support[:, support[added].any(0)].any(1) & ~group
        remaining &= ~group
        yield group


def _estimate_standard_errors(
    objective: Objective, sensitivity: Array, truncation_error: float = 0.0
) -> Array:
    """Return the standard error of each entry of a unit null vector."""
    noise = max(truncation_error / math.sqrt(objective.backend.shape.m), HESSIAN_ROUNDING)
    return noise * np.sqrt(np.maximum(compute_row_norms(sensitivity.T), 1))


def _find_dependent_columns(
    objective: Objective, null_space: Array, sensitivity: Array, truncation_error: float
) -> Array:
    """Return a mask of the columns that take part in a linear dependence.

    A null vector is found by regression, and has noise in its other entries. If the norm included
    those, a large coefficient there would perturb the coefficients of the dependent columns.
    """
    standard_errors = _estimate_standard_errors(objective, sensitivity, truncation_error)
    dependent_mask = compute_row_norms(null_space.T) > _MIN_STANDARD_ERRORS * standard_errors
    excluded_norm = compute_norm(null_space[:, ~dependent_mask])
    return dependent_mask if excluded_norm < _MAX_EXCLUDED_NORM else objective.nonconstant_mask
