"""Conjugate gradient on the float64 data, preconditioned by a quantized or sketched Gram matrix."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gdperf.arrays import TINY, Array, compute_norm, compute_row_norms
from gdperf.backends.protocol import SketchingProtocol
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.memory import fits_in_memory
from gdperf.solvers import factors
from gdperf.solvers.factors import Factor, Solver, build_substitution_solver, solve_with_probes
from gdperf.solvers.fallback import MethodNotApplicableError
from gdperf.solvers.iterative.conjugate_gradient import CGIterate, run_conjugate_gradient
from gdperf.solvers.iterative.preconditioned_solver import CONTRACTION_FACTOR, PreconditionedSolver
from gdperf.solvers.iterative_refinement import TOLERANCE, CandidateSolution
from gdperf.solvers.memory_estimates import estimate_gram_bytes
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.null_space import NullSpace, find_null_space
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto
from gdperf.solvers.scaling_selection import run_scaled_pass
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem, NotFiniteError

_MAX_CG_ITERATIONS = 60
_MIN_WEIGHT, _MAX_WEIGHT = 1e-10, 1e25  # totals at which float32 buffers keep their precision
# A float32 factor gives a null direction a curvature of up to 1e-6, so the threshold is five times
# that. Quantization to int16 adds about 1e-8, so a smaller curvature cannot be resolved.
_MIN_FLOAT32_CURVATURE, _MIN_INT16_CURVATURE = 5e-6, 2e-8
_SAMPLE_ROWS_PER_FEATURE = 2
_SAMPLE_INFLATION = 12  # so few rows can weaken a direction by 1 / (1 - 1/√2)² (Marchenko-Pastur)
# Whatever the last step achieved, the next is assumed to gain at most three digits, or two if rows
# were mixed. It gains fewer if a curvature is comparable to the rounding error of the matrix.
_MIN_GRAM_CONTRACTION, _MIN_SKETCH_CONTRACTION = 1e-3, 1e-2
_FLOAT32_ROUNDING = 6e-8
# n² / m, up to which a row sample's Gram matrix costs less than the dozen passes of a probe.
_MAX_SAMPLE_COST_RATIO = 40
# Quantization gives a null direction a curvature of about 1e-8, or ten times that for rare levels.
_MAX_NULL_CURVATURE, _WEAK_FILTER_SHIFT = 1.3e-7, 2e-7
# Each weak direction that is not null can cost conjugate gradient a step.
_MIN_WEAK_COUNT, _FEATURES_PER_WEAK_DIRECTION = 8, 50
_NEGLIGIBLE_WEAK_COUNT = 1e-3  # above it, an eigenvalue is too small for a float32 factor


class Factorization(NamedTuple):
    solve: Solver  # applies the inverse of the quantized matrix
    thetas: Array  # the solutions of the quantized system
    sensitivity: Array


def describe_sketch(compression_ratio: int) -> str:
    """Return the name of the int16 matrix, as it appears in `solver_`."""
    return "an int16 " + ("gram" if compression_ratio == 1 else f"sketch of 1/{compression_ratio}")


def compute_sketched_candidate(
    problem: LeastSquaresProblem, backend: SketchingProtocol, compression_ratio: int
) -> CandidateSolution:
    statistics = compute_quantized_statistics(problem, backend, compression_ratio)
    system = NormalSystem.from_statistics(problem, statistics, dtype=np.float32)
    objective = system.objective
    _require_float32_range(objective)
    if factorization := _try_factor(factor_in_float32, system, backend):
        return _solve_targets(objective, factorization, compression_ratio)

    # Sums of int16 products are exact, so a float64 factor resolves smaller eigenvalues.
    del system  # frees its n x n matrix
    system = NormalSystem.from_statistics(problem, statistics)
    del statistics
    is_sample_cheap = objective.n**2 < _MAX_SAMPLE_COST_RATIO * backend.shape.m
    if is_sample_cheap and (factorization := _try_factor(_factor_with_row_sample, system, backend)):
        return _solve_targets(objective, factorization, compression_ratio)
    return _solve_nearly_singular(system, backend, compression_ratio)


def compute_quantized_statistics(
    problem: LeastSquaresProblem, backend: SketchingProtocol, compression_ratio: int
) -> SufficientStatistics:
    """Return the int16 statistics. Raises MethodNotApplicableError if float32 buffers overflow."""
    shape = backend.shape
    sketch_bytes = 4.0 * shape.m * shape.n / compression_ratio  # the mixed rows, in float32
    if compression_ratio > 1 and not fits_in_memory(sketch_bytes + estimate_gram_bytes(shape)):
        raise MethodNotApplicableError("the sketch would exceed the free memory")
    compute_sketch = partial(backend.compute_sketch, compression_ratio=compression_ratio)
    try:
        return run_scaled_pass(problem, compute_sketch, standardize=True)
    except NotFiniteError:
        raise
    except ColumnError:  # if float64 overflows too, the next method reports it
        raise MethodNotApplicableError("the sums are outside the range of float32") from None


def factor_in_float32(
    system: NormalSystem, backend: SketchingProtocol, null_space: NullSpace | None = None
) -> Factorization:
    """Factor a quantized float32 system, in which `null_space` has been deflated.

    Raises LinAlgError unless every curvature is clearly above the rounding errors.
    """
    objective = system.objective
    _require_float32_range(objective)
    solver, _, sensitivity = factorization = _factor_system(system, backend, null_space)
    threshold = max(_MIN_FLOAT32_CURVATURE, objective.noise.max() ** 2)
    # The Frobenius norm bounds λ_min at no cost, but the bound is often too low.
    is_bounded = compute_norm(sensitivity) * threshold < 0.3
    if not (is_bounded or _estimate_min_eigenvalue(solver, sensitivity) > threshold):
        message = f"the smallest eigenvalue of H is under float32's threshold of {threshold:.1e}"
        raise MethodNotApplicableError(message)
    return factorization


def _require_float32_range(objective: Objective) -> None:
    if not _MIN_WEIGHT < objective.weight < _MAX_WEIGHT:
        message = f"the total sample_weight, {objective.weight:g}, is out of float32's range"
        raise MethodNotApplicableError(message)


def _try_factor[**Parameters](
    factorize: Callable[Parameters, Factorization],
    *arguments: Parameters.args,
    **options: Parameters.kwargs,
) -> Factorization | None:
    """Return the result of `factorize`, or None if it raises LinAlgError."""
    try:
        return factorize(*arguments, **options)
    except LinAlgError:
        return None


def _factor_system(
    system: NormalSystem, backend: SketchingProtocol, null_space: NullSpace | None = None
) -> Factorization:
    objective, H, right_hand_sides = system
    solver = build_substitution_solver(backend.factor_preconditioner(H))
    if null_space:
        solver = null_space.projection.build_pseudoinverse(solver)
    thetas, sensitivity = solve_with_probes(solver, right_hand_sides, objective.nonconstant_mask)
    return Factorization(solver, thetas, sensitivity)


def _factor_with_row_sample(system: NormalSystem, backend: SketchingProtocol) -> Factorization:
    """Factor in float64. Raises LinAlgError unless a sample of rows confirms the full rank."""
    objective = system.objective
    solver, _, sensitivity = factorization = _factor_system(system, backend)
    threshold = max(_MIN_INT16_CURVATURE, 2 * objective.noise.max() ** 2)
    if not _estimate_min_eigenvalue(solver, sensitivity) > threshold:
        message = "the smallest eigenvalue of H is within the quantization error of int16"
        raise MethodNotApplicableError(message)
    _require_full_rank(objective, backend, compute_norm(sensitivity))
    return factorization


def _solve_nearly_singular(
    system: NormalSystem, backend: SketchingProtocol, compression_ratio: int
) -> CandidateSolution:
    """Deflate any null space of the float64 `system` in place, and solve on its complement."""
    objective, H, _ = system
    weak_vectors, weak_eigenvalue = _compute_weak_vectors(system, backend)
    null_space = None
    if weak_eigenvalue < _MAX_NULL_CURVATURE and not objective.problem.alpha:
        null_space = find_null_space(objective, backend, weak_vectors)
    if null_space:
        N, M = null_space.projection
        H += combine_rows(N, N.T)
        weak_vectors -= combine_rows(N, project_onto(M, weak_vectors))

    weak_count = compute_norm(weak_vectors) ** 2
    if null_space and weak_count < _NEGLIGIBLE_WEAK_COUNT:
        float32_system = system._replace(H=H.astype(np.float32))
        if factorization := _try_factor(factor_in_float32, float32_system, backend, null_space):
            return _solve_targets(objective, factorization, compression_ratio, null_space)
    if weak_count > _MIN_WEAK_COUNT + objective.n / _FEATURES_PER_WEAK_DIRECTION:
        message = f"about {weak_count:.0f} eigenvalues of H are within int16's quantization error"
        raise MethodNotApplicableError(message)
    return _solve_with_probe(objective, _factor_system(system, backend, null_space), null_space)


def _compute_weak_vectors(system: NormalSystem, backend: SketchingProtocol) -> tuple[Array, float]:
    """Return the probes, filtered by (δ / (λ + δ))³ to keep eigenvalues λ of quantization size.

    Their squared norm estimates the number of those eigenvalues. Also return their typical λ.
    """
    objective, H, _ = system
    diagonal = H.diagonal().copy()
    np.fill_diagonal(H, diagonal + _WEAK_FILTER_SHIFT)
    solver = build_substitution_solver(backend.factor_preconditioner(H))
    np.fill_diagonal(H, diagonal)
    previous = solver(solver(objective.probes))
    vectors = solver(previous)
    eigenvalue = compute_norm(previous) / (compute_norm(vectors) + TINY) - _WEAK_FILTER_SHIFT
    return vectors * _WEAK_FILTER_SHIFT**3, eigenvalue


def _estimate_min_eigenvalue(solver: Solver, sensitivity: Array) -> float:
    """Estimate λ_min by four steps of inverse iteration."""
    u = v = sensitivity.sum(0)
    for _ in range(4):
        u = v / compute_norm(v)
        v = solver(u)
    return u @ v / (v @ v)


def _require_full_rank(
    objective: Objective, backend: SketchingProtocol, quantized_inverse_norm: float
) -> None:
    """Verify the rank on the exact Gram matrix of a row sample: more rows cannot lower λ_min.

    It must also confirm `quantized_inverse_norm`, or verification would underestimate the error.
    """
    m, n = backend.shape[:2]
    sample = backend.sample_rows(math.ceil(m / (_SAMPLE_ROWS_PER_FEATURE * (n + 16))))
    alpha = objective.problem.alpha * sample.shape.m / m
    statistics = sample.compute_sufficient_statistics(objective.scaling)
    problem = objective.problem._replace(backend=sample, alpha=alpha)
    system = NormalSystem.from_statistics(problem, statistics)
    del statistics  # frees its n x n matrix
    if system.objective.nonconstant_feature_count < objective.nonconstant_feature_count:
        raise MethodNotApplicableError("a nonconstant column of X is constant in the row sample")
    solver = build_substitution_solver(backend.factor_preconditioner(system.H))
    inverse_norm = compute_norm(solver(objective.probes))
    is_resolved = inverse_norm * system.objective.noise.max() ** 2 < 1
    if not (is_resolved and inverse_norm < _SAMPLE_INFLATION * quantized_inverse_norm):
        message = f"the row sample does not confirm full rank: |H⁻¹| is {inverse_norm:.1e}"
        raise MethodNotApplicableError(message)


def _solve_targets(
    objective: Objective,
    factorization: Factorization,
    compression_ratio: int,
    null_space: NullSpace | None = None,
) -> CandidateSolution:
    """Solve with a preconditioner that is accurate enough for iterative refinement."""
    precondition, thetas, sensitivity = factorization
    min_contraction = _MIN_GRAM_CONTRACTION if compression_ratio == 1 else _MIN_SKETCH_CONTRACTION
    contraction = factors.estimate_contraction_factor(sensitivity, _FLOAT32_ROUNDING)
    rank, last_step_norms = objective.nonconstant_feature_count, np.zeros(len(thetas))
    factor = Factor(precondition, sensitivity, max(contraction, min_contraction), rank)
    for target, theta in enumerate(thetas):
        theta[:], last_step_norms[target] = _solve_target(objective, factor, theta, target)
    candidate = CandidateSolution(objective, thetas, factor, last_step_norms=last_step_norms)
    return null_space.attach_to(candidate) if null_space else candidate


def _solve_with_probe(
    objective: Objective, factorization: Factorization, null_space: NullSpace | None
) -> CandidateSolution:
    """Solve with a preconditioner that may hide weak directions, so refinement needs CG too."""
    precondition, thetas, sensitivity = factorization
    solver = PreconditionedSolver.from_probe(objective, precondition, sensitivity)
    sensitivity = solver.sensitivity
    if compute_norm(sensitivity * objective.noise) * objective.noise.max() >= 1:
        message = "columns of X are linearly dependent to within their rounding error"
        raise MethodNotApplicableError(message)
    for theta, g in zip(thetas, objective.compute_gradients(thetas)[0], strict=True):
        theta -= solver.compute_step(theta, g, TOLERANCE / CONTRACTION_FACTOR)
    rank = objective.nonconstant_feature_count
    factor = Factor(solver.solve_rows, sensitivity, CONTRACTION_FACTOR, rank)
    candidate = CandidateSolution(objective, thetas, factor, None, compute_row_norms(thetas))
    return null_space.attach_to(candidate) if null_space else candidate


def _solve_target(
    objective: Objective, factor: Factor, theta: Array, target: int
) -> tuple[Array, float]:
    """Iterate until one refinement step should suffice. Return θ and the last step's norm."""
    previous_error = 1.0

    def is_converged(iterate: CGIterate) -> bool:
        nonlocal previous_error
        error = objective.compute_relative_error(iterate.z, theta - iterate.x, target)
        contraction, previous_error = min(error / previous_error, 1), error
        # Adding z is one more step at no cost, and verification takes another.
        return error * contraction * max(3 * contraction, factor.contraction_factor) <= TOLERANCE

    H, g = objective.apply_hessian, objective.compute_gradient(theta, target)[0]
    last, converged = run_conjugate_gradient(H, factor.solve, is_converged, _MAX_CG_ITERATIONS, g)
    if not converged:
        goal = f"tolerance={TOLERANCE:g} in {_MAX_CG_ITERATIONS} iterations"
        raise MethodNotApplicableError(f"preconditioned CG did not reach {goal}")
    return theta - last.x - last.z, compute_norm(last.z[:-1])
