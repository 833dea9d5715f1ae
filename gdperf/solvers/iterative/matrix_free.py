"""The method that forms no n x n matrix, for sparse data and for categories with many levels.

Standardized sparse columns are nearly orthogonal, so conjugate gradient (CG) converges quickly on
them. Numeric columns, such as the powers of a year or two timestamps, can be too collinear for CG
to resolve. So CG runs on the sparse columns only, and regresses each numeric column on those. The
residuals are few enough for an exact QR factorization, as in `direct/rank_revealing_qr.py`.
This is block elimination, known in statistics as the Frisch-Waugh-Lovell theorem.

If conjugate gradient meets a weak direction among the sparse columns, those columns are eliminated
too, and the fit is repeated.
"""

import numpy as np

from gdperf.arrays import Array, compute_norm, compute_row_norms, split_range
from gdperf.backends.protocol import SparseProtocol
from gdperf.backends.shape import ProblemShape
from gdperf.solvers.direct import rank_revealing_qr
from gdperf.solvers.direct.one_hot import OneHotNullSpace
from gdperf.solvers.direct.rank_revealing_qr import MIN_RELATIVE_SIGMA, ColumnSplit, Equation
from gdperf.solvers.factors import Solver, get_probes
from gdperf.solvers.implicit_system import (
    build_implicit_equation,
    compute_centering_offsets,
    has_memory_for_directions,
)
from gdperf.solvers.iterative.conjugate_gradient import CGIterate, run_conjugate_gradient
from gdperf.solvers.iterative_refinement import TOLERANCE, CandidateSolution, compute_gradient_floor
from gdperf.solvers.method_selection import estimate_sparse_pass_nanoseconds
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import project_out
from gdperf.solvers.solution import LeastSquaresProblem

_BATCH_SIZE = 16  # right-hand sides that share a pass; more would not fit in the cache

# In a singular system, rounding gives the residual a component that no step can remove. CG diverges
# once it reaches that level, so it stops if the residual grows after a reduction by this ratio.
_DIVERGENCE_ONSET_RATIO, _MAX_RESIDUAL_GROWTH = 1e-11, 100

# The component along the sparse columns that a regression may leave, relative to its input: a
# residual of 1e-13 in each of 100,000 entries, along directions with a curvature as low as 1e-5.
_ORTHOGONALITY_ERROR = 1e-8

# Along a null space the ridge alone determines θ, and error = residual / penalty. A penalty under
# the first threshold needs a proportionally smaller residual. One under the second is smaller than
# the rounding error of a product by H.
_WEAK_PENALTY, _NEGLIGIBLE_PENALTY = 1e-3, 1e-12
# A random vector's component in a null space is far larger than this.
_NULL_COMPONENT_TOLERANCE = 1e-6

# Along a direction of lower curvature, the residual floor leaves fewer than nine digits. A step
# with such a curvature, or one that diverges, follows the weak direction to within 1%, so its
# larger entries identify the columns.
_WEAK_CURVATURE, _MIN_WEAK_ENTRY = 1e-7, 0.01
# A direction over more columns is a long chain of levels or a large null space, which elimination
# would not make cheaper.
_MAX_WEAK_COLUMNS = 256
_MAX_ELIMINATION_ROUNDS = 8  # each exposes the next weakest directions
_REFINED_FLOOR_FRACTION = 1e-4  # of the residual floor, which then lies below float64's rounding
# A gradient g left in the sparse columns adds an error of ε|g||H⁻¹| along the weak directions.
# At the residual floor and this |H⁻¹|, that is a hundredth of the tolerance.
_MAX_INVERSE_NORM_AT_FLOOR = 1e17


class _CGSolver:
    """Conjugate gradient on a subset of the columns, run until the residual is rounding error.

    Standardizing is Jacobi preconditioning. With no other preconditioner, θ has the minimum norm.
    """

    def __init__(
        self, objective: Objective, H: Solver, columns: Array, max_iterations: int
    ) -> None:
        self.H, self.columns, self.max_iterations = H, columns, max_iterations
        self.reached_iteration_limit = False
        self.target_norm = objective.target_norms.max()  # sets the floor in `solve_strong`
        self.weak_columns = np.zeros(len(columns), bool)  # of the weak directions seen so far
        penalty = objective.penalty
        is_negligible = (columns & (penalty < _NEGLIGIBLE_PENALTY))[:-1]  # b is not penalized
        self.has_negligible_ridge = bool(objective.problem.alpha and is_negligible.any())
        is_weak = columns & (penalty >= _NEGLIGIBLE_PENALTY) & (penalty < _WEAK_PENALTY)
        self._residual_weights = np.divide(_WEAK_PENALTY, penalty, out=1.0 * columns, where=is_weak)

    def estimate_solution(self, rows: Array) -> Array:
        """Approximate `solve_rows`: take H as I, or as the penalty where that is weak."""
        weights = self._residual_weights
        return rows * np.where(weights > 1, weights / _WEAK_PENALTY, self.columns)

    def compute_null_component(self) -> Array:
        """Return θ - H⁺Hθ for a random θ, which is its component in the null space of H."""
        theta = get_probes(len(self.columns))[0] * self.columns
        return theta - self.solve_rows(self.H(theta[None])[0], compute_norm(theta))

    def solve_rows(self, right_hand_sides: Array, norms: Array | float) -> Array:
        """Solve Hθ = Zᵀt for each row. `norms` holds each |t|, which sets its rounding floor."""
        b = np.atleast_2d(right_hand_sides) * self.columns
        norms = np.broadcast_to(norms, len(b))
        # The intercept's column is orthonormal to the others, so its entry of b is its solution.
        # Conjugate gradient would ignore an entry under the residual floor.
        intercepts = b[:, -1].copy()
        for batch in split_range(0, len(b), _BATCH_SIZE):
            b[batch] = self._solve_batch(b[batch], norms[batch])
        b[:, -1] = intercepts
        return b.reshape(right_hand_sides.shape)

    def _solve_batch(self, b: Array, norms: Array) -> list[Array]:
        initial_norms = self._compute_max_norms(b)
        best_x, min_norms, active = list(b), np.full(len(b), np.inf), np.ones(len(b), bool)
        previous_x = np.zeros(b.shape)

        def should_stop(iterate: CGIterate) -> bool:
            nonlocal previous_x, active
            x, residual_norms = iterate.x, self._compute_max_norms(iterate.z)
            for row in np.flatnonzero(active & (residual_norms < min_norms)):
                best_x[row], min_norms[row] = x[row], residual_norms[row]
            # A quarter of the floor, since verification recomputes g with different rounding.
            at_floor = min_norms <= compute_gradient_floor(compute_row_norms(x), norms) / 4
            is_diverging = min_norms < _DIVERGENCE_ONSET_RATIO * initial_norms
            is_diverging &= ~(residual_norms < _MAX_RESIDUAL_GROWTH * min_norms)
            is_weak = is_diverging | (np.ravel(iterate.curvature) < _WEAK_CURVATURE)
            for row in np.flatnonzero(active & is_weak):
                self._record_weak_direction(x[row] - previous_x[row])
            previous_x, active = x, active & ~(at_floor | is_diverging)
            return not active.any()

        _, stopped = run_conjugate_gradient(self.H, np.asarray, should_stop, self.max_iterations, b)
        self.reached_iteration_limit |= not stopped
        return best_x

    def _record_weak_direction(self, step: Array) -> None:
        magnitudes = np.abs(step)
        involved = magnitudes > _MIN_WEAK_ENTRY * magnitudes.max()
        if np.count_nonzero(involved) <= _MAX_WEAK_COLUMNS:
            self.weak_columns |= involved

    def _compute_max_norms(self, residuals: Array) -> Array:
        scaled = residuals * self._residual_weights
        return np.abs(scaled, out=scaled).max(axis=1)


def compute_matrix_free_candidate(
    problem: LeastSquaresProblem, max_iterations: int, defer_elimination: bool = False
) -> CandidateSolution:
    """Solve without forming H. `max_iterations` limits each solve by conjugate gradient.

    `defer_elimination` tries all the columns first, even if eliminating some would be cheaper.
    """
    backend, objective = problem.backend, Objective.from_moments(problem)
    equation = build_implicit_equation(objective)
    columns = objective.nonconstant_mask
    H: Solver = objective.apply_hessian_to_rows
    if not isinstance(backend, SparseProtocol):
        return _compute_candidate(equation, _CGSolver(objective, H, columns, max_iterations))

    numeric_mask = np.zeros(objective.n + 1, bool)
    numeric_mask[backend.find_numeric_terms()] = True
    numeric_mask &= columns
    may_be_weak = objective.penalty < _NEGLIGIBLE_PENALTY  # a larger one bounds the curvature
    may_be_weak[-1] = False  # the intercept is orthogonal to the other columns
    is_cheaper = _is_elimination_cheaper(backend.shape, int(numeric_mask.sum()))
    eliminates = is_cheaper and not defer_elimination and _has_memory_for_elimination(numeric_mask)
    for _ in range(_MAX_ELIMINATION_ROUNDS + (0 if eliminates else 1)):
        cg_columns = columns & ~numeric_mask if eliminates else columns
        if eliminates or not backend.shape.dense_column_count:
            H = _build_sparse_hessian_operator(objective, backend, cg_columns)
        solver = _CGSolver(objective, H, cg_columns, max_iterations)
        candidate = _compute_candidate(equation, solver)
        if (weak_mask := solver.weak_columns & may_be_weak).any():
            numeric_mask |= weak_mask
        elif eliminates or _has_resolved_numeric_columns(candidate, solver, numeric_mask):
            return candidate
        if not (eliminates := _has_memory_for_elimination(numeric_mask)):
            break
    return candidate._replace(is_unverifiable=True)


def _has_memory_for_elimination(mask: Array) -> bool:
    """Return whether the regressions of the columns in `mask` fit in memory."""
    return has_memory_for_directions(int(np.count_nonzero(mask)), len(mask))


def _is_elimination_cheaper(shape: ProblemShape, numeric_count: int) -> bool:
    """Compare elimination with two solves on all columns (fit and test), which may still fail."""
    nanoseconds = estimate_sparse_pass_nanoseconds(shape, 1) + shape.m * shape.dense_column_count
    return estimate_sparse_pass_nanoseconds(shape, 1 + numeric_count) <= 3 * nanoseconds


def _has_resolved_numeric_columns(
    candidate: CandidateSolution, solver: _CGSolver, numeric_mask: Array
) -> bool:
    """Return whether a solve on all the columns provably missed no weak numeric direction."""
    if candidate.is_unverifiable:
        return False
    penalties = candidate.objective.penalty[numeric_mask]  # lower bounds on the curvature
    if (penalties >= _NEGLIGIBLE_PENALTY).all() or _is_exact_fit(candidate, solver):
        return True
    return bool(np.abs(solver.compute_null_component()[numeric_mask]).max() <= TOLERANCE)


def _is_exact_fit(candidate: CandidateSolution, solver: _CGSolver) -> bool:
    """Return whether a step within the tolerance reduces the residual to rounding error.

    A small residual is not sufficient: along a direction with singular value s, it leaves an error
    of residual / s in θ.
    """
    objective, thetas, *_ = candidate
    gradients, costs = objective.compute_gradients(thetas)
    if not (np.sqrt(costs) <= TOLERANCE * objective.target_norms).all():
        return False
    scales = compute_row_norms(thetas) + objective.target_norms
    steps = solver.solve_rows(gradients, _REFINED_FLOOR_FRACTION * objective.target_norms)
    residual_norms = np.sqrt(objective.compute_gradients(thetas - steps)[1])
    is_exact = residual_norms <= MIN_RELATIVE_SIGMA * scales
    is_exact &= compute_row_norms(steps) <= TOLERANCE * scales
    return bool(is_exact.all()) and not solver.reached_iteration_limit


def _compute_candidate(equation: Equation, solver: _CGSolver) -> CandidateSolution:
    """Solve by block elimination of the columns that `solver` excludes."""
    objective, split = equation.objective, _split_columns(equation.objective, solver)
    candidate = rank_revealing_qr.compute_candidate_from_split(equation, split)
    factor, one_hot_space = candidate.factor, OneHotNullSpace(objective)
    assert factor is not None
    if compute_norm(factor.sensitivity) > _MAX_INVERSE_NORM_AT_FLOOR:
        solver.target_norm *= _REFINED_FLOOR_FRACTION  # for refinement in doubled precision

    is_unverifiable = solver.reached_iteration_limit
    if solver.has_negligible_ridge and not is_unverifiable:
        # The ridge minimizes |w|, whereas CG minimized |θ|. The two agree if there is no null
        # space, and `one_hot_space` corrects the difference if it spans the whole null space.
        null_component = solver.compute_null_component()
        if factor.null_space is None or not len(factor.null_space):
            null_component = project_out(one_hot_space.basis, null_component)
        is_unverifiable = bool(np.abs(null_component).max() > _NULL_COMPONENT_TOLERANCE)

    def compute_correction(gradients: Array) -> Array:
        """Return H⁺g, or 0 if CG did not converge: a partial step would understate the error."""
        if not solver.reached_iteration_limit:
            steps = one_hot_space.minimize_norm(factor.solve(gradients))
        return np.zeros(gradients.shape) if solver.reached_iteration_limit else steps

    # CG stays orthogonal to the null space of the sparse columns, but does not compute it.
    full_factor = factor._replace(solve=compute_correction, rank=None, null_space=None)
    thetas = one_hot_space.minimize_norm(candidate.thetas)
    return CandidateSolution(objective, thetas, full_factor, is_unverifiable=is_unverifiable)


def _split_columns(objective: Objective, solver: _CGSolver) -> ColumnSplit:
    def solve_strong(rows: Array) -> Array:
        return solver.solve_rows(rows, solver.target_norm)

    def subtract_regressions(rows: Array) -> Array:
        VH = objective.apply_hessian_to_rows(rows)
        image_norms = np.sqrt(np.abs(np.einsum("kn,kn->k", rows, VH)))
        # A smaller image needs no more accurate regression: its error is already below rounding.
        norms = np.maximum(image_norms, _ORTHOGONALITY_ERROR * compute_row_norms(rows))
        return rows - solver.solve_rows(VH, norms)

    numeric_indices = np.flatnonzero(objective.nonconstant_mask & ~solver.columns)
    rows = np.zeros((len(numeric_indices), objective.n + 1))
    rows[np.arange(len(rows)), numeric_indices] = 1
    rows, error = subtract_regressions(rows) if len(rows) else rows, _ORTHOGONALITY_ERROR
    estimate_solution = solver.estimate_solution
    return ColumnSplit(solve_strong, estimate_solution, rows, error, subtract_regressions, error)


def _build_sparse_hessian_operator(
    objective: Objective, backend: SparseProtocol, columns: Array
) -> Solver:
    """Return V ↦ VH restricted to the sparse `columns`, with no pass over the dense ones."""
    n = objective.n
    scale = (objective.scale * columns)[:n]
    apply_uncentered_gram = backend.make_sparse_gram_operator(objective.scaling, scale)
    means = (compute_centering_offsets(objective) * columns)[:n]

    def apply_hessian(V: Array) -> Array:
        slopes, result = V[:, :n], np.empty(V.shape)
        np.multiply(-np.einsum("kn,n->k", slopes, means)[:, None], means, out=result[:, :n])
        result[:, :n] += apply_uncentered_gram(slopes)
        result[:, n] = V[:, n]  # the constant is orthogonal to centered columns
        if objective.problem.alpha:
            result += V * objective.penalty
        return result

    return apply_hessian
