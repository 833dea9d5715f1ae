"""Approximations M of the Hessian H that are cheap to invert, each with a μ such that μM ⪯ H.

That inequality bounds the loss that remains at a gradient g: gᵀH⁻¹g ≤ gᵀM⁻¹g / μ.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gdperf.arrays import Array, compute_norm
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import SketchingProtocol
from gdperf.backends.shape import ProblemShape
from gdperf.memory import fits_in_memory
from gdperf.solvers.direct.cholesky import factorize_hessian
from gdperf.solvers.direct.rank_revealing_qr import MIN_RELATIVE_SIGMA
from gdperf.solvers.factors import Solver
from gdperf.solvers.fallback import MethodNotApplicableError
from gdperf.solvers.iterative import sketched
from gdperf.solvers.iterative.sketch_size import (
    compute_distortion,
    estimate_pass_count,
    select_compression_ratio,
)
from gdperf.solvers.memory_estimates import estimate_dual_bytes, estimate_gram_bytes
from gdperf.solvers.method_selection import READ_COST, estimate_break_even_passes
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.solution import LeastSquaresProblem

_ROUNDING_MARGIN = 1.2  # by which an int16 Gram matrix and its float32 factor may overstate H
# Along a nearly null direction, unseen rows can lie much further out than the training rows, and
# amplify the excess. This margin costs two or three more steps on such data.
_EXTRAPOLATION_MARGIN = 100
# Each step at least halves the remaining loss, and 2⁻⁶⁰ is under its floor of 1e-18.
_MAX_SKETCHED_STEPS = 60

# Without a sketch or a ridge, H's smallest eigenvalue is unknown and is assumed to be this: a
# condition number of 1e13 for X, which is also the limit of the direct solvers' accuracy.
_MIN_CURVATURE = 1e-26
_STEPS_AT_UNIT_PENALTY = 3.5  # over √(min penalty), these are about the steps that real data took
_MAX_DIAGONAL_STEPS = 900  # if a direct solve can follow, it starts within the default max_epochs
_MIN_DIAGONAL_STEPS = 30  # what uncorrelated columns need; a direct solve as cheap is preferred


class Preconditioner(NamedTuple):
    """M⁻¹, with its eigenvalue bound and its step limit."""

    name: str
    objective: Objective  # defines the coordinates θ in which M acts
    solve: Solver
    min_eigenvalue: float  # μ: a lower bound on the nonzero eigenvalues of M⁻¹H
    max_steps: float  # after which a direct solve is cheaper than further steps
    initial_thetas: Array  # for a fit with no better start: the sketch's own solution, or 0

    @property
    def method(self) -> str:
        return f"conjugate gradient preconditioned by {self.name}"


def select_preconditioner(problem: LeastSquaresProblem) -> Preconditioner | None:
    """Return the cheapest suitable preconditioner, or None if a direct solve is cheaper."""
    backend, shape = problem.backend, problem.backend.shape
    direct_passes = estimate_direct_passes(shape)
    if shape.is_wide or shape.storage == "sparse" or math.isinf(direct_passes):
        max_steps = direct_passes / shape.target_count
        if math.isfinite(max_steps):
            max_steps = min(max_steps, _MAX_DIAGONAL_STEPS)
        return _build_diagonal(problem, max_steps) if max_steps > _MIN_DIAGONAL_STEPS else None
    if isinstance(backend, SketchingProtocol) and (ratio := select_compression_ratio(shape)):
        with suppress(LinAlgError):
            return _build_from_sketch(problem, backend, ratio)
    return None


def select_ridge_preconditioner(problem: LeastSquaresProblem) -> Preconditioner | None:
    """Return M = diag(penalty) for dense data, if its steps cost less than a sketch does."""
    backend, shape = problem.backend, problem.backend.shape
    if not problem.alpha or shape.is_wide or not isinstance(backend, SketchingProtocol):
        return None
    if not (ratio := select_compression_ratio(shape)):
        return None
    # The Gram matrix and its factor, at about the time of a float64 operation for each product.
    matrix_passes = (shape.n / ratio + shape.n**2 / shape.m) / READ_COST / shape.target_count
    sketch_passes = matrix_passes + estimate_pass_count(shape, ratio)
    min_penalty = (_STEPS_AT_UNIT_PENALTY / sketch_passes) ** 2

    # The largest column has the smallest penalty. A typical one, from a sample, can spare a pass.
    spreads = backend.compute_column_statistics(use_sample=True).spread
    ones, _ = backend.get_ones_and_targets(
        ColumnScaling(np.zeros_like(spreads), np.ones_like(spreads))
    )
    typical_squares = (compute_norm(ones) * np.median(spreads[: shape.n])) ** 2
    if not problem.alpha > min_penalty * (problem.alpha + typical_squares):
        return None
    diagonal = _build_diagonal(problem, estimate_direct_passes(shape) + sketch_passes)
    if not diagonal.min_eigenvalue > min_penalty:
        return None
    # H exceeds its penalties, so μ = 1. That bound is tighter than the one by their minimum.
    penalties = np.where(diagonal.objective.penalty > 0, diagonal.objective.penalty, 1)
    return diagonal._replace(name="the ridge", solve=lambda r: r / penalties, min_eigenvalue=1.0)


def estimate_direct_passes(shape: ProblemShape) -> float:
    """Return a direct solve's time in passes over X, or infinity if it does not fit in memory."""
    dual_bytes = estimate_dual_bytes(shape, copies_X=True)
    if not fits_in_memory(dual_bytes if shape.is_wide else estimate_gram_bytes(shape)):
        return math.inf
    if shape.storage == "sparse":
        return estimate_break_even_passes(shape)
    return min(shape.m, shape.n) / READ_COST


def _build_from_sketch(
    problem: LeastSquaresProblem, backend: SketchingProtocol, compression_ratio: int
) -> Preconditioner:
    """Factor the sketch's Gram matrix: in int16 if that resolves H, and otherwise in float64."""
    statistics = sketched.compute_quantized_statistics(problem, backend, compression_ratio)
    system = NormalSystem.from_statistics(problem, statistics, dtype=np.float32)
    margin = _ROUNDING_MARGIN
    try:
        objective = system.objective
        solve, thetas, _ = sketched.factor_in_float32(system, backend)
        name = sketched.describe_sketch(compression_ratio)
    except LinAlgError:
        if compression_ratio == 1:  # the float64 matrix would be XᵀX itself
            raise
        scaling = statistics.scaling
        objective, solve, thetas = _factor_in_float64(problem, backend, scaling, compression_ratio)
        name, margin = f"a sketch of 1/{compression_ratio}", _EXTRAPOLATION_MARGIN
    # The sketch only estimates the total weight, which converts a cost to a reported loss.
    objective.weight = compute_norm(backend.get_ones_and_targets(statistics.scaling)[0]) ** 2
    max_distortion = (1 + compute_distortion(backend.shape, compression_ratio)) ** 2
    min_eigenvalue = 1 / (margin * max_distortion)
    return Preconditioner(name, objective, solve, min_eigenvalue, _MAX_SKETCHED_STEPS, thetas)


def _factor_in_float64(
    problem: LeastSquaresProblem, backend: SketchingProtocol, scaling: ColumnScaling, ratio: int
) -> tuple[Objective, Solver, Array]:
    """Return the sketch's pseudo-inverse. Raises LinAlgError if its null space differs from X's."""
    shape = backend.shape
    sketch_bytes = 8.0 * shape.m * shape.n / ratio
    if not fits_in_memory(sketch_bytes + estimate_gram_bytes(shape)):
        message = f"the sketch of 1/{ratio} of the rows would exceed the free memory"
        raise MethodNotApplicableError(message)
    sketch_problem = problem._replace(backend=backend.mix_rows(scaling, ratio))
    statistics = sketch_problem.backend.compute_sufficient_statistics(scaling)
    system = NormalSystem.from_statistics(sketch_problem, statistics)
    factor = factorize_hessian(system)
    objective = Objective(problem, statistics.moments, cross=statistics.cross_products)
    if factor.null_space is not None and len(factor.null_space):
        # Two rare levels in one mixed row are collinear in the sketch, so test the null space on X.
        image_norm = compute_norm(objective.compute_r_factor(factor.null_space))
        if image_norm > MIN_RELATIVE_SIGMA * math.sqrt(len(factor.null_space)):
            raise MethodNotApplicableError("the sketch has a lower rank than X")
    return objective, factor.solve, factor.solve(system.right_hand_sides)


def _build_diagonal(problem: LeastSquaresProblem, max_steps: float) -> Preconditioner:
    """Standardizing gives H a unit diagonal, so Jacobi's preconditioner is the identity."""
    objective = Objective.from_moments(problem)
    penalties = objective.penalty[:-1][objective.nonconstant_mask[:-1]]
    min_eigenvalue = max(penalties.min(initial=1), _MIN_CURVATURE)
    thetas = np.zeros((problem.backend.shape.target_count, objective.n + 1))
    return Preconditioner("the diagonal", objective, np.asarray, min_eigenvalue, max_steps, thetas)
