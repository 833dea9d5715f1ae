"""Rank-revealing QR for dependent and nearly dependent columns, cheaper than full pivoted QR.

Pivoted Cholesky of H gives the well-conditioned (strong) block of R. Only the remaining (weak)
block is computed from the data, and its SVD separates nonzero singular values from rounding error.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import EPSILON, Array, compute_norm, compute_row_norms
from gdperf.backends.protocol import NO_TARGET, merge_r_factors
from gdperf.solvers import factors
from gdperf.solvers.factors import HESSIAN_ROUNDING, MAX_INVERSE_NORM, Factor, Solver, get_probes
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.memory_estimates import require_memory_for_qr
from gdperf.solvers.minimum_norm import MinimumNormProjection
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto
from gdperf.solvers.significance_test import find_significant_directions

# A singular value with |Zv| / |v| under this is indistinguishable from zero, because the product
# with X has a rounding error of that size.
MIN_RELATIVE_SIGMA = 32 * EPSILON

_MIN_PIVOT = 1e-9  # such a pivot has seven correct digits despite the rounding error of H
# A singular value this far above its error has two digits, enough to refine.
_MIN_SIGMA_PER_ERROR = 100
_MAX_REORTHOGONALIZATIONS = 4
_MIN_RELATIVE_NOISE = 1e-3  # separates exact columns, at the cost of three digits of a direction
# Of a direction's curvature. Above it, the image under X is under a tenth of the singular value,
# so the ridge determines the coefficient and X's rounding errors are not amplified.
_MIN_RIDGE_FRACTION = 0.99
_MIN_RIDGE_SIGMA = 1e-10  # relative; refinement cannot reach nine digits along a weaker direction


class Equation(NamedTuple):
    """Hθ = Zᵀt, whether or not H was formed."""

    objective: Objective
    right_hand_sides: Array
    compute_gradients: Callable[[Array], Array]


class ColumnSplit(NamedTuple):
    """A partition of the columns into strong (well-conditioned) and weak (nearly dependent)."""

    solve: Solver  # on the strong columns alone
    estimate_solution: Solver  # approximates `solve` for probes, where only the magnitude matters
    weak_directions: Array  # a row for each weak column, minus its regression on the strong ones
    orthogonality_error: float  # the component of such a row's image along the strong columns
    reorthogonalize_rows: Callable[[Array], Array]  # subtracts that regression from them again
    contraction_factor: float  # the fraction of `orthogonality_error` that one such call leaves


class _SingularDirections(NamedTuple):
    """Rows whose images under Z are orthogonal to each other and to the strong columns."""

    rows: Array
    sigma: Array  # the norms of those images
    resolved_mask: Array  # whether each singular value is known to be nonzero


def compute_rank_revealing_candidate(system: NormalSystem) -> CandidateSolution:
    split = _split_columns(system, _compute_min_pivot(system.objective))
    equation = Equation(system.objective, system.right_hand_sides, system.compute_gradients)
    return compute_candidate_from_split(equation, split)._replace(system=system)


def compute_candidate_from_split(equation: Equation, split: ColumnSplit) -> CandidateSolution:
    objective = equation.objective
    directions = _resolve_weak_directions(equation, split)
    retained = _find_retained_directions(objective, directions)
    if (directions.resolved_mask & ~retained).any() and objective.exclude_sentinels_from_noise():
        directions = _resolve_weak_directions(equation, split)
        retained = _find_retained_directions(objective, directions)
    rows, sigma, resolved = directions
    if (resolved & ~retained).any():
        retained |= _find_required_directions(equation, split, directions, retained)

    unit_rows = rows[retained] / sigma[retained, None]
    estimate_solution = _extend_solver(split.estimate_solution, unit_rows)
    null_space = linalg.orthonormalize_rows(rows[~retained])
    max_null_sigma = np.max((sigma / compute_row_norms(rows))[~retained], initial=0)
    truncation_error, probe_rows = max_null_sigma * math.sqrt(len(null_space)), objective.probes
    projection = MinimumNormProjection(null_space, null_space)
    is_inexact = len(unit_rows) or truncation_error > estimate_summation_error(objective)
    if len(null_space) and (objective.problem.alpha or is_inexact):
        projection = MinimumNormProjection.from_weighted_norm(
            objective, null_space, estimate_solution(probe_rows), truncation_error
        )
    solver = projection.build_pseudoinverse(_extend_solver(split.solve, unit_rows))
    thetas = solver(equation.right_hand_sides)
    sensitivity = projection.build_pseudoinverse(estimate_solution)(probe_rows)
    entry_error = HESSIAN_ROUNDING + truncation_error**2
    contraction_factor = factors.estimate_contraction_factor(sensitivity, entry_error)
    rank = objective.nonconstant_feature_count - (0 if objective.problem.alpha else len(null_space))
    factor = Factor(solver, sensitivity, contraction_factor, rank, null_space, truncation_error)
    return CandidateSolution(objective, thetas, factor)


def _find_retained_directions(objective: Objective, directions: _SingularDirections) -> Array:
    """Return a mask of the directions whose curvature does not come from the rounding of X."""
    rows, sigma, resolved = directions
    ridge_curvatures = (rows * rows * objective.penalty).sum(1)
    from_ridge = ridge_curvatures > _MIN_RIDGE_FRACTION * sigma**2
    from_ridge &= sigma > _MIN_RIDGE_SIGMA * compute_row_norms(rows)
    return resolved & (from_ridge | (sigma > estimate_image_rounding(objective, rows)))


def estimate_image_rounding(objective: Objective, rows: Array) -> Array:
    """Return, for each row v, the |Zv| that rounding in X or in sums over X could produce."""
    storage_error = compute_row_norms(rows * objective.noise)
    return np.maximum(storage_error, estimate_summation_error(objective) * compute_row_norms(rows))


def find_signal_directions(
    objective: Objective, thetas: Array, components: Array, costs: Array, rank: int
) -> Array:
    """Return a mask of the directions to keep, given the residual of `thetas`, which omits them.

    A noise-free target also correlates with the rounding errors of its columns. That is excluded.
    """
    rounding = compute_row_norms(thetas * objective.noise)
    rounding += MIN_RELATIVE_SIGMA * objective.target_norms
    components = np.where(np.abs(components) > rounding[:, None], components, 0)
    degrees_of_freedom = objective.backend.shape.m - rank - objective.problem.fit_intercept
    return find_significant_directions(components, costs, degrees_of_freedom)


def estimate_summation_error(objective: Objective) -> float:
    m, n = objective.backend.shape[:2]
    return EPSILON * (8 + n + math.sqrt(m))


def _compute_min_pivot(objective: Objective) -> float:
    """Return the pivot threshold. A pivot accumulates the errors of H and X in earlier columns."""
    column_error = max(_MIN_PIVOT / 100, objective.noise.max() ** 2)
    return max(_MIN_PIVOT, (objective.n + 1) * column_error)


def _split_columns(system: NormalSystem, min_pivot: float) -> ColumnSplit:
    """Partition the columns by pivoted Cholesky, stopped at `min_pivot`."""
    objective, H, _ = system
    is_last_attempt = min_pivot >= 0.5  # the diagonal is 1, so the first pivot always passes
    pivoted_factor, order, rank = linalg.factor_pivoted_cholesky(H, min(min_pivot, 0.5))
    strong, weak = order[:rank], order[rank:]
    L = np.asfortranarray(pivoted_factor[:rank, :rank])
    solve_L = factors.build_substitution_solver(L)
    inverse_norm = compute_norm(solve_L(get_probes(rank)))
    # Pivots can overestimate λ_min, so the strong block is tested too. Its |H⁻¹| may exceed the
    # limit for a fast factor, because the weak directions are reorthogonalized against the data.
    if not (is_last_attempt or (len(weak) and inverse_norm < 200 * MAX_INVERSE_NORM)):
        return _split_columns(system, 100 * min_pivot)

    def solve_strong(rows: Array) -> Array:
        result = np.zeros(rows.shape)
        result[..., strong] = solve_L(rows[..., strong])
        return result

    require_memory_for_qr(objective.backend.shape, len(weak))
    rows = linalg.compute_residual_directions(pivoted_factor, order, rank)

    def reorthogonalize_rows(rows: Array) -> Array:
        return rows - solve_strong(objective.apply_hessian_to_rows(rows))

    error, contraction = HESSIAN_ROUNDING * math.sqrt(inverse_norm), HESSIAN_ROUNDING * inverse_norm
    return ColumnSplit(solve_strong, solve_strong, rows, error, reorthogonalize_rows, contraction)


def _resolve_weak_directions(equation: Equation, split: ColumnSplit) -> _SingularDirections:
    """Compute the weak singular values from the data, without squaring the condition number."""
    objective, rows = equation.objective, split.weak_directions
    if not len(rows):
        return _SingularDirections(rows, np.empty(0), np.empty(0, bool))
    orthogonality_error = split.orthogonality_error
    for _ in range(_MAX_REORTHOGONALIZATIONS):
        rows, sigma = compute_singular_directions(objective, rows)
        relative_sigma = sigma / compute_row_norms(rows)
        min_sigma = max(_MIN_SIGMA_PER_ERROR * orthogonality_error, MIN_RELATIVE_SIGMA)
        resolved = relative_sigma > min_sigma
        ambiguous = ~resolved & (relative_sigma > MIN_RELATIVE_SIGMA)
        may_be_exact = (relative_sigma[ambiguous] < estimate_summation_error(objective)).all()
        if ambiguous.any() and may_be_exact:  # exact dependence needs no more passes
            ambiguous &= _find_nonzero_derivatives(equation, split, rows)
        if not ambiguous.any():
            break
        rows = split.reorthogonalize_rows(rows)
        orthogonality_error *= split.contraction_factor
    return _SingularDirections(rows, sigma, resolved)


def compute_singular_directions(objective: Objective, rows: Array) -> tuple[Array, Array]:
    """Return combinations of `rows` whose images are orthogonal, and the norms of those images."""
    if len(rows) == 1 and objective.backend.shape.storage == "in place":  # a far faster pass
        return rows, np.sqrt([objective.compute_gradient(rows[0], NO_TARGET)[1]])
    R, max_noise = objective.compute_r_factor(rows), objective.noise.max()
    if len(rows) > 1 and _MIN_RELATIVE_NOISE * max_noise > estimate_summation_error(objective):
        # Measure norms in units of each column's rounding error. A true difference between two
        # exact columns is then distinct from equally large rounding errors in two other columns.
        units = np.maximum(objective.noise / max_noise, _MIN_RELATIVE_NOISE)
        R_noise = merge_r_factors([(rows * units).T])
        rows = linalg.solve_upper(R_noise, rows, transposed=True)
        R = linalg.solve_upper(R_noise, R.T, transposed=True).T
    Vt, sigma = linalg.compute_right_singular_vectors(R)
    return linalg.matmul(Vt, rows), sigma


def _find_nonzero_derivatives(equation: Equation, split: ColumnSplit, rows: Array) -> Array:
    """Return a mask of the rows along which g exceeds rounding at the strong columns' solution."""
    thetas = split.solve(equation.right_hand_sides)
    rounding = MIN_RELATIVE_SIGMA * (compute_row_norms(thetas) + equation.objective.target_norms)
    derivatives = project_onto(rows, equation.compute_gradients(thetas)) / compute_row_norms(rows)
    return (np.abs(derivatives) > rounding[:, None]).any(0)


def _find_required_directions(
    equation: Equation, split: ColumnSplit, directions: _SingularDirections, retained: Array
) -> Array:
    """Return a mask of the directions within the rounding error of X that a target depends on."""
    objective, (rows, sigma, resolved) = equation.objective, directions
    ambiguous = resolved & ~retained
    solver = _extend_solver(split.solve, rows[retained] / sigma[retained, None])
    thetas = solver(equation.right_hand_sides)
    if retained.any():  # the right-hand sides have too few digits for weak directions
        thetas -= solver(objective.compute_gradients(thetas)[0])

    required = np.zeros(len(rows), bool)
    rank = objective.nonconstant_feature_count - int(np.count_nonzero(~retained))
    rows, sigma = rows[ambiguous], sigma[ambiguous]
    required[ambiguous] = find_target_directions(objective, thetas, rows, sigma, rank)
    return required


def find_target_directions(
    objective: Objective, thetas: Array, rows: Array, sigma: Array, rank: int
) -> Array:
    """Return a mask of the `rows`, with image norms `sigma`, that `thetas` must include."""
    gradients, costs = objective.compute_gradients(thetas)
    derivatives = project_onto(rows, gradients)
    rounding = 4 * HESSIAN_ROUNDING * np.outer(np.sqrt(costs), compute_row_norms(rows))
    components = np.where(np.abs(derivatives) > rounding, derivatives, 0) / sigma
    return find_signal_directions(objective, thetas, components, costs, rank)


def _extend_solver(solve: Solver, V: Array) -> Solver:
    """Return `solve` + VᵀV, which extends it to weak directions V whose images have unit norm."""
    if not len(V):
        return solve
    return lambda rows: solve(rows) + combine_rows(V, project_onto(V, rows))
