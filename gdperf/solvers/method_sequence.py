"""The order of methods: from the fastest for the shape to the most stable that fits in memory."""

from collections.abc import Iterator
from functools import partial

from gdperf.backends.protocol import DenseProtocol, SketchingProtocol
from gdperf.backends.shape import ProblemShape
from gdperf.memory import fits_in_memory, require_gram_memory, require_memory
from gdperf.solvers import memory_estimates, method_selection
from gdperf.solvers.conditioning_check import has_nearly_dependent_columns
from gdperf.solvers.direct import dual
from gdperf.solvers.direct.cholesky import iterate_direct_attempts
from gdperf.solvers.direct.one_hot import iterate_gram_attempts
from gdperf.solvers.direct.schur_complement import iterate_schur_attempts
from gdperf.solvers.direct.svd import compute_svd_candidate
from gdperf.solvers.fallback import MethodAttempt, solve_with_fallback
from gdperf.solvers.iterative.matrix_free import compute_matrix_free_candidate
from gdperf.solvers.iterative.sketched import compute_sketched_candidate, describe_sketch
from gdperf.solvers.memory_estimates import estimate_dual_bytes, estimate_gram_bytes
from gdperf.solvers.method_selection import MethodName, SolverMethod, select_method
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.persisted_blocks import iterate_persisted_attempts
from gdperf.solvers.solution import LeastSquaresProblem, Solution

_MIN_CG_ITERATIONS, _MAX_CG_ITERATIONS = 100, 20_000


def solve_least_squares(
    problem: LeastSquaresProblem, method: SolverMethod | None = None
) -> Solution:
    """Solve for `LeastSquares`, starting with `method`: by default, that of `select_method`."""
    method = method or _select_first_method(problem)
    return solve_with_fallback(_iterate_automatic_attempts(problem, *method))


def solve_normal_equation(problem: LeastSquaresProblem, method: str) -> Solution:
    """Solve for `NormalEquation`: apply `method` to the smaller of XᵀX and XXᵀ."""
    return solve_with_fallback(_iterate_normal_equation_attempts(problem, method))


def _select_first_method(problem: LeastSquaresProblem) -> SolverMethod:
    """Select by the shape, but skip an int16 matrix that a sample of X shows to be too coarse."""
    backend, method = problem.backend, select_method(problem.backend.shape)
    if method.name != MethodName.SKETCH or not isinstance(backend, SketchingProtocol):
        return method
    is_too_coarse = has_nearly_dependent_columns(problem, backend, method.compression_ratio)
    return SolverMethod(MethodName.GRAM) if is_too_coarse else method


def _iterate_automatic_attempts(
    problem: LeastSquaresProblem, method: MethodName, compression_ratio: int
) -> Iterator[MethodAttempt]:
    backend, shape = problem.backend, problem.backend.shape
    if method == MethodName.SKETCH and isinstance(backend, SketchingProtocol):
        compute = partial(compute_sketched_candidate, problem, backend, compression_ratio)
        yield MethodAttempt(f"conjugate gradient on {describe_sketch(compression_ratio)}", compute)
    is_quantized = method == MethodName.QUANTIZED_DUAL
    if (method == MethodName.DUAL or is_quantized) and isinstance(backend, DenseProtocol):
        yield from _iterate_wide_attempts(problem, backend, "cholesky", is_quantized)

    has_memory_for_gram = fits_in_memory(estimate_gram_bytes(shape))
    if method == MethodName.MATRIX_FREE or not has_memory_for_gram:
        _require_fit_memory(memory_estimates.estimate_iteration_bytes(shape), shape)
        yield from iterate_schur_attempts(problem)
        limit = _MAX_CG_ITERATIONS
        if has_memory_for_gram:  # limit the cost of CG to a small multiple of the cost of XᵀX
            break_even_passes = round(method_selection.estimate_break_even_passes(shape))
            limit = min(limit, _MIN_CG_ITERATIONS + break_even_passes)
        compute = partial(compute_matrix_free_candidate, problem, limit)
        yield MethodAttempt("conjugate gradient", compute)
    if has_memory_for_gram:
        yield from iterate_persisted_attempts(problem)
        yield from iterate_gram_attempts(NormalSystem.from_data(problem))


def _iterate_normal_equation_attempts(
    problem: LeastSquaresProblem, method: str
) -> Iterator[MethodAttempt]:
    backend, shape = problem.backend, problem.backend.shape
    use_dual = shape.is_wide and fits_in_memory(estimate_dual_bytes(shape))
    if use_dual and isinstance(backend, DenseProtocol):
        yield from _iterate_wide_attempts(problem, backend, method, quantized=False)
        if not fits_in_memory(estimate_gram_bytes(shape)):
            # Report insufficient memory for a copy of X, if that is why the dual methods failed.
            _require_fit_memory(estimate_dual_bytes(shape, copies_X=True), shape)
            return
    require_gram_memory(shape.n, alternative="LeastSquares or GradientDescent")
    _require_fit_memory(estimate_gram_bytes(shape), shape)
    yield from iterate_direct_attempts(NormalSystem.from_data(problem), method)


def _require_fit_memory(byte_count: float, shape: ProblemShape) -> None:
    operation = f"A fit with {shape.describe_size()}"
    require_memory(byte_count, operation, "Use fewer features or targets.")


def _iterate_wide_attempts(
    problem: LeastSquaresProblem, backend: DenseProtocol, method: str, quantized: bool
) -> Iterator[MethodAttempt]:
    objective = Objective.from_moments(problem)
    if quantized and isinstance(backend, SketchingProtocol):
        name = "dual conjugate gradient on an int16 gram"
        yield MethodAttempt(name, partial(dual.compute_quantized_candidate, objective, backend))
    compute = partial(dual.compute_candidate, objective, backend, method)
    yield MethodAttempt(f"dual {method}", compute)
    if not problem.alpha:
        compute = partial(dual.compute_pivoted_candidate, objective, backend)
        yield MethodAttempt("dual pivoted cholesky", compute)
    if fits_in_memory(memory_estimates.estimate_svd_bytes(backend.shape)):
        yield MethodAttempt("svd", partial(compute_svd_candidate, objective, backend))
