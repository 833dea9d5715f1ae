"""More features than rows: u = Bᵀ(BBᵀ + ridge)⁻¹t, which factors an m x m matrix.

B is Z without its constant column, and θ = Du. If alpha > 0, the diagonal D (`ridge_scale`) makes
the penalty ridge |u|², equal for every column. Otherwise D = I, and u has the minimum norm.
"""

import math

import numpy as np

from gdperf import linalg
from gdperf.arrays import TINY, Array, compute_norm, divide_where, dot, split_range
from gdperf.backends.column_scaling import ColumnScaling, can_scale_after_product
from gdperf.backends.protocol import NO_TARGET, DenseProtocol, SketchingProtocol
from gdperf.memory import fits_in_memory
from gdperf.solvers import factors
from gdperf.solvers.factors import MAX_INVERSE_NORM, Factor, Solver, get_probes, solve_with_probes
from gdperf.solvers.fallback import MethodNotApplicableError
from gdperf.solvers.iterative.conjugate_gradient import CGIterate, run_conjugate_gradient
from gdperf.solvers.iterative_refinement import TOLERANCE, CandidateSolution
from gdperf.solvers.memory_estimates import DUAL_COPY_BLOCK_COUNT, estimate_dual_bytes
from gdperf.solvers.minimum_norm import is_norm_unreliable
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import project_out

_BLOCK_ELEMENTS = 1 << 21  # elements that are scaled at a time
# |K⁻¹| up to which int16's four digits make a good preconditioner.
_MAX_QUANTIZED_INVERSE_NORM = 1e5
_QUANTIZED_CG_TOLERANCE = 1e-12  # with a quantized factor, verification overestimates the error
# With this contraction factor K is well conditioned, so the overestimate is small.
_FAST_CONTRACTION, _FAST_CG_TOLERANCE = 1e-3, TOLERANCE / 5
_MAX_CG_ITERATIONS = 30
_DEPENDENCE_TOLERANCE = 1e-13  # of a typical row norm: the rounding error of K along a null vector
_NEGLIGIBLE_RIDGE = 1e-4  # of K's smallest eigenvalue; refinement corrects for ignoring it


class _DualOperator:
    """B = P diag(row_scale) M diag(column_scale), where P centers. M is X if that is accurate."""

    def __init__(self, objective: Objective, backend: DenseProtocol) -> None:
        self.objective, (m, n) = objective, backend.shape[:2]
        self.ridge_scale, self.ridge = np.ones(n), 0.0
        if objective.problem.alpha and objective.nonconstant_feature_count:
            self.ridge_scale, min_unit = compute_ridge_scale(objective)
            self.ridge = (math.sqrt(objective.problem.alpha) * min_unit) ** 2
        root_weights, targets = backend.get_ones_and_targets(objective.scaling)
        self.zero_weight_mask = root_weights == 0
        # The unit vector that P projects out, or zeros if there is no intercept.
        self.constant = root_weights * objective.scale[n]
        self.targets = self._center_rows(targets)
        shift, scale = objective.scaling.shift[:n], objective.scaling.scale[:n]
        if (X := backend.get_blas_matrix()) is not None and can_scale_after_product(shift, scale):
            self.M, self.row_scale = X, root_weights
            self.column_scale = objective.units[:n] * self.ridge_scale
        else:
            self.M, self.row_scale = _copy_scaled_features(backend, objective.scaling), np.ones(m)
            self.column_scale = objective.scale[:n] * self.ridge_scale

    def apply_to_rows(self, U: Array) -> Array:
        """Return UBᵀ."""
        products = linalg.multiply_rows(self.M, U * self.column_scale)
        return self._center_rows(products * self.row_scale)

    def apply_transpose_to_rows(self, A: Array) -> Array:
        """Return AB."""
        products = linalg.multiply_rows(self.M.T, self._center_rows(A) * self.row_scale)
        return products * self.column_scale

    def build_kernel_operator(self, backend: SketchingProtocol) -> Solver:
        """Return a ↦ (BBᵀ + ridge)a, which reads M once: it is a pass over the rows of Mᵀ."""
        m, n = self.M.shape
        transpose = backend.with_data(self.M.T, np.zeros((1, n)), self.column_scale**2)
        identity = ColumnScaling(np.zeros(m + 2), np.ones(m + 2))

        def apply_kernel(a: Array) -> Array:
            v = np.append(self._center_rows(a) * self.row_scale, 0)
            products = transpose.compute_gradient(identity, v, NO_TARGET)[:m]
            return self._center_rows(products * self.row_scale) + self.ridge * a

        return apply_kernel

    def compute_row_gram(self) -> Array:
        """Return the upper triangle of M diag(column_scale)² Mᵀ, in float64."""
        m, n = self.M.shape
        row_gram = np.zeros((m, m))
        for columns in split_range(0, n, max(_BLOCK_ELEMENTS // m, 512)):
            linalg.add_gram(row_gram, (self.M[:, columns] * self.column_scale[columns]).T)
        return row_gram

    def build_kernel(self, row_gram: Array) -> Array:
        """Return K = BBᵀ + ridge, built in place. Bᵀ's known null vectors get a mean eigenvalue."""
        K, m = row_gram, len(row_gram)
        if (self.row_scale != 1).any():
            K *= self.row_scale
            K *= self.row_scale[:, None]
        mean_eigenvalue = K.trace() / m or 1.0
        Kc = linalg.multiply_symmetric(K, self.constant)
        linalg.shift_gram(K, Kc, self.constant @ Kc + mean_eigenvalue, -self.constant)
        K.flat[:: m + 1] += self.ridge + mean_eigenvalue * self.zero_weight_mask
        return K

    def _center_rows(self, rows: Array) -> Array:
        return rows - dot(rows, self.constant)[..., None] * self.constant


def compute_candidate(
    objective: Objective, backend: DenseProtocol, method: str
) -> CandidateSolution:
    B = _DualOperator(objective, backend)
    K = B.build_kernel(B.compute_row_gram())
    solver = factors.SOLVER_BUILDERS[method](K)
    duals, probe_solutions = solve_with_probes(solver, B.targets, np.sqrt(K.diagonal()))
    _require_full_rank(objective, K, probe_solutions, MAX_INVERSE_NORM)
    return _build_candidate(B, solver, duals, probe_solutions / np.sqrt(K.diagonal()))


def compute_pivoted_candidate(objective: Objective, backend: DenseProtocol) -> CandidateSolution:
    """Solve for exactly dependent rows with alpha=0, by deflating the null space N of K.

    The component of a target along N cannot be fitted, so K + NᵀN gives the same u as K⁺.
    """
    B = _DualOperator(objective, backend)
    K = B.build_kernel(B.compute_row_gram())
    m, mean_eigenvalue = len(K), K.trace() / len(K)
    L, order, rank = linalg.factor_pivoted_cholesky(K, mean_eigenvalue / MAX_INVERSE_NORM)
    if not 0 < rank < m:
        raise MethodNotApplicableError(f"XXᵀ has rank {rank}, and this method needs 0 < rank < {m}")
    N = linalg.orthonormalize_rows(linalg.compute_residual_directions(L, order, rank))
    truncation_error = compute_norm(B.apply_transpose_to_rows(N))
    if truncation_error > _DEPENDENCE_TOLERANCE * math.sqrt(mean_eigenvalue * len(N)):
        message = "the rows of X are nearly, but not exactly, linearly dependent"
        raise MethodNotApplicableError(message)

    linalg.add_gram(K, math.sqrt(mean_eigenvalue) * N)
    solver, targets = factors.build_cholesky_solver(K), project_out(N, B.targets)
    duals, probe_solutions = solve_with_probes(solver, targets, np.sqrt(K.diagonal()))
    _require_full_rank(objective, K, probe_solutions, MAX_INVERSE_NORM)
    return _build_candidate(B, solver, duals, probe_solutions / math.sqrt(mean_eigenvalue), len(N))


def compute_quantized_candidate(
    objective: Objective, backend: SketchingProtocol
) -> CandidateSolution:
    """Run conjugate gradient on the float64 data, preconditioned by K computed in int16."""
    B = _DualOperator(objective, backend)
    K = B.build_kernel(backend.compute_quantized_row_gram(B.M, B.column_scale))
    max_diagonal = K.diagonal().max()
    L = backend.factor_preconditioner(np.multiply(K, 1 / max_diagonal, dtype="float32"))
    solve_float32 = factors.build_substitution_solver(L)

    def solve_K(rows: Array) -> Array:
        return solve_float32(rows) / max_diagonal

    probes = get_probes(len(K))
    probe_solutions = solve_K(probes * np.sqrt(K.diagonal()))
    _require_full_rank(objective, K, probe_solutions, _MAX_QUANTIZED_INVERSE_NORM)
    apply_K = B.build_kernel_operator(backend)
    duals = np.array([_solve_dual_target(apply_K, solve_K, t) for t in B.targets])
    dual_sensitivity = None
    if not objective.problem.alpha:
        # For random p, Bp has the covariance K = LLᵀ, so Lp can replace that product with X.
        roots = np.array([linalg.solve_lower(L, probe, transposed=True) for probe in probes])
        dual_sensitivity = solve_K(roots) / math.sqrt(max_diagonal)
    probe_solutions /= math.sqrt(max_diagonal)
    candidate = _build_candidate(B, solve_K, duals, probe_solutions, 0, dual_sensitivity)
    assert candidate.factor is not None
    # Applied twice, a quantized factor still estimates the error, but may not reduce it.
    return candidate._replace(factor=candidate.factor._replace(contraction_factor=1.0))


def _solve_dual_target(apply_K: Solver, precondition: Solver, t: Array) -> Array:
    """Return K⁻¹t, or the last iterate if conjugate gradient does not converge."""
    previous_error = 0.0

    def is_converged(iterate: CGIterate) -> bool:
        nonlocal previous_error
        error, norm = compute_norm(iterate.z), compute_norm(iterate.x)
        contraction, previous_error = error / (previous_error + TINY), error
        if contraction < _FAST_CONTRACTION:  # adding z is one more step, at no cost
            return error * contraction <= _FAST_CG_TOLERANCE * norm
        return error <= _QUANTIZED_CG_TOLERANCE * norm

    last, _ = run_conjugate_gradient(apply_K, precondition, is_converged, _MAX_CG_ITERATIONS, t)
    return last.x + last.z


def _copy_scaled_features(backend: DenseProtocol, scaling: ColumnScaling) -> Array:
    """Return the feature columns of A, contiguous, without holding two copies of X."""
    m, n = backend.shape[:2]
    if not fits_in_memory(estimate_dual_bytes(backend.shape, copies_X=True)):
        raise MethodNotApplicableError("a standardized copy of X would exceed the free memory")
    block_rows = max(_BLOCK_ELEMENTS // n, math.ceil(m / DUAL_COPY_BLOCK_COUNT))
    first_rows, *other_rows = split_range(0, m, block_rows)
    block = backend.read_block(scaling, first_rows)[:, :n]
    if not other_rows:
        return block if block.flags.forc else block.copy("K")
    M = np.empty_like(block, shape=(m, n))
    M[first_rows] = block
    del block
    for rows in other_rows:
        M[rows] = backend.read_block(scaling, rows)[:, :n]
    return M


def compute_ridge_scale(objective: Objective) -> tuple[Array, float]:
    """Return the diagonal of D, and the unit of u. The largest column norm of B is about 1."""
    units = objective.units[:-1]
    min_unit = units[objective.nonconstant_mask[:-1]].min()
    return divide_where(min_unit, units, objective.nonconstant_mask[:-1]), min_unit


def _require_full_rank(
    objective: Objective, K: Array, probe_solutions: Array, max_inverse_norm: float
) -> None:
    """Raise if K is nearly singular. The probes were scaled by √diag(K) to cancel row weights."""
    inverse_norm = compute_norm(probe_solutions * np.sqrt(K.diagonal()))
    if not inverse_norm * max(1 / max_inverse_norm, float(np.mean(objective.noise**2))) < 1:
        raise MethodNotApplicableError(f"XXᵀ is nearly singular: |K⁻¹| is about {inverse_norm:.1e}")


def _build_candidate(
    B: _DualOperator,
    solve_K: Solver,
    duals: Array,
    probe_solutions: Array,
    nullity: int = 0,
    dual_sensitivity: Array | None = None,
) -> CandidateSolution:
    """Build the candidate. `dual_sensitivity` is K⁻²B times the probes, if that is known."""
    objective, n, ridge_scale, ridge = B.objective, B.objective.n, B.ridge_scale, B.ridge

    def solve_rows(rows: Array) -> Array:
        g = rows[..., :n] * ridge_scale
        if ridge * compute_norm(probe_solutions) < _NEGLIGIBLE_RIDGE:  # (BᵀB)⁺ = BᵀK⁻²B
            u = B.apply_transpose_to_rows(solve_K(solve_K(B.apply_to_rows(g))))
        else:  # Woodbury's identity, which would cancel under a negligible ridge
            u = (g - B.apply_transpose_to_rows(solve_K(B.apply_to_rows(g)))) / ridge
        return np.concatenate((u * ridge_scale, rows[..., n:]), axis=-1)

    if dual_sensitivity is None:
        U, sensitivity = B.apply_transpose_to_rows(duals), solve_rows(objective.probes)
    else:  # one product with X serves both
        products = B.apply_transpose_to_rows(np.vstack((duals, dual_sensitivity)))
        U, slopes = np.split(products, [len(duals)])
        sensitivity = np.column_stack((slopes, objective.probes[:, n]))
    thetas = np.column_stack((U * ridge_scale, objective.intercept_thetas))
    rank = objective.nonconstant_feature_count
    if not objective.problem.alpha:
        rank = int((~B.zero_weight_mask).sum()) - objective.problem.fit_intercept - nullity
    factor = Factor(solve_rows, sensitivity, factors.estimate_contraction_factor(sensitivity), rank)
    is_unverifiable = is_norm_unreliable(objective, thetas)
    return CandidateSolution(objective, thetas, factor, is_unverifiable=is_unverifiable)
