"""The normal equation, by a fast factorization if it is accurate, or a rank-revealing one."""

from collections.abc import Iterator
from functools import partial

from numpy.linalg import LinAlgError

from gdperf.arrays import compute_norm
from gdperf.solvers import factors
from gdperf.solvers.direct.rank_revealing_qr import compute_rank_revealing_candidate
from gdperf.solvers.factors import Factor, estimate_contraction_factor, solve_with_probes
from gdperf.solvers.fallback import MethodAttempt, MethodNotApplicableError
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.normal_system import NormalSystem


def iterate_direct_attempts(system: NormalSystem, method: str) -> Iterator[MethodAttempt]:
    yield MethodAttempt(method, partial(compute_direct_candidate, system, method))
    yield MethodAttempt("rank-revealing qr", partial(compute_rank_revealing_candidate, system))


def compute_direct_candidate(system: NormalSystem, method: str = "cholesky") -> CandidateSolution:
    objective, H, right_hand_sides = system
    solver = factors.SOLVER_BUILDERS[method](H)
    thetas, sensitivity = solve_with_probes(solver, right_hand_sides, objective.nonconstant_mask)
    if not (inverse_norm := compute_norm(sensitivity)) < factors.MAX_INVERSE_NORM:
        raise MethodNotApplicableError(f"XᵀX is nearly singular: |H⁻¹| is about {inverse_norm:.1e}")
    if compute_norm(sensitivity * objective.noise) * objective.noise.max() >= 1:
        message = "columns of X are linearly dependent to within their rounding error"
        raise MethodNotApplicableError(message)
    contraction = estimate_contraction_factor(sensitivity)
    factor = Factor(solver, sensitivity, contraction, objective.nonconstant_feature_count)
    return CandidateSolution(objective, thetas, factor, system)


def factorize_hessian(system: NormalSystem) -> Factor:
    """Return a factor that applies H⁺, for callers that need more than the solution."""
    try:
        factor = compute_direct_candidate(system).factor
    except LinAlgError:
        factor = compute_rank_revealing_candidate(system).factor
    assert factor is not None
    return factor
