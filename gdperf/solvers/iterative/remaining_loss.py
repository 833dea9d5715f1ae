"""Measuring how far a fit's loss is above the minimum, and removing that excess.

The excess is gᵀH⁻¹g, for the gradient g and the Hessian H. A direction of weak curvature can hold
most of it and yet add almost nothing to g or to the progress of descent, so no rule on the loss
history can bound it. Preconditioned conjugate gradient can: each step lowers the loss, and also
tightens a lower bound on the minimum.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from gdperf.arrays import TINY, Array, compute_norm, dot
from gdperf.solvers.direct.one_hot import solve_system
from gdperf.solvers.iterative import preconditioners
from gdperf.solvers.iterative.conjugate_gradient import iterate_conjugate_gradient
from gdperf.solvers.iterative.preconditioners import Preconditioner, estimate_direct_passes
from gdperf.solvers.iterative_refinement import compute_gradient_floor
from gdperf.solvers.method_sequence import solve_least_squares
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import ALL_TARGETS, Objective, TargetIndex
from gdperf.solvers.solution import LeastSquaresProblem, MethodHistory, Solution

# An excess under this fraction of the target's variance counts as 0, whatever the minimum is: the
# predictions then have nine digits. Without it, a noise-free target could never meet `tol`.
_NEGLIGIBLE_EXCESS = 1e-18
_COST_ROUNDING = 1e-14  # relative: two passes at one θ agree to this
# A multiple of tol. The bound on R is a worst case, so it may use the full 2% (10 * DEFAULT_TOL).
_FIRST_ORDER_SLACK = 10
# An excess E changes the loss on unseen rows by about √(E / m). With fewer rows than this, E is
# limited in proportion to m, which keeps E / m fixed. Such data is solved exactly at no extra cost.
_MIN_ROWS_FOR_FULL_TOL = 1_000
_RECURRENCE_ROUNDING = 1e-10  # relative: float64's, with a margin of 10⁶ for its accumulation
_MAX_RESTARTS = 4  # each recovers about ten digits of the loss, unless rounding is all that is left


class LossBound(NamedTuple):
    """Models, with each target's cost and a lower bound on its minimum cost."""

    objective: Objective  # defines the unit of the costs
    models: Array
    costs: Array
    min_costs: Array
    method: str = ""  # that took the step to these models; empty for the starting ones

    @property
    def rmses(self) -> Array:
        """The root of each target's loss, in the units of y."""
        return self.objective.to_rmses(self.costs)

    def compute_cost_limits(self, tol: float) -> Array:
        """Return the costs up to which the excess is known to be under `tol`."""
        thetas = self.objective.to_theta(self.models)
        return _compute_cost_limits(self.objective, thetas, self.min_costs, ALL_TARGETS, tol)

    def is_within(self, tol: float) -> bool:
        return bool((self.costs <= self.compute_cost_limits(tol)).all())


def scale_tol_to_rows(tol: float, problem: LeastSquaresProblem) -> float:
    return tol * min(problem.backend.shape.m / _MIN_ROWS_FOR_FULL_TOL, 1)


def iterate_loss_bounds(
    problem: LeastSquaresProblem, models: Array, tol: float, system: NormalSystem | None = None
) -> Iterator[LossBound]:
    """Bound the excess of `models`, and then that of each preconditioned step from them.

    It ends once the excess is under `tol`, or when no method is left to try. `system` is the
    standardized normal equation, if it has been formed already.
    """
    preconditioner = None if system else preconditioners.select_preconditioner(problem)
    if preconditioner is not None:
        thetas = preconditioner.objective.to_theta(models)
        for bound in iterate_preconditioned_steps(preconditioner, thetas, tol):
            yield bound
            if bound.is_within(tol):
                return
        if math.isinf(estimate_direct_passes(problem.backend.shape)):
            return

    objective, solution = take_newton_step(problem, system)
    costs = objective.compute_costs(solution.models)
    min_costs = costs if solution.converged else np.zeros(len(costs))
    if preconditioner is None:
        yield LossBound(objective, models, objective.compute_costs(models), min_costs)
    yield LossBound(objective, solution.models, costs, min_costs, solution.method_history.method)


def take_newton_step(
    problem: LeastSquaresProblem, system: NormalSystem | None
) -> tuple[Objective, Solution]:
    """Take Newton's step: the one preconditioned by H itself, which ends at the minimum."""
    shape = problem.backend.shape
    if system is None and (shape.is_wide or math.isinf(estimate_direct_passes(shape))):
        objective, solution = Objective.from_moments(problem), solve_least_squares(problem)
    else:
        system = system or NormalSystem.from_data(problem)
        objective, solution = system.objective, solve_system(system)
    history = MethodHistory(f"a step preconditioned by {solution.method_history.method}")
    return objective, Solution(solution.models, history, solution.converged, solution.rank)


def _compute_cost_limits(
    objective: Objective, thetas: Array, min_costs: Array | float, targets: TargetIndex, tol: float
) -> Array:
    """Return the costs up to which the excess E is under `tol` of the squared residuals R.

    A ridge's penalty P is no part of R, and it lets R move to first order: by 2 √(E min(P, R)).
    """
    P = dot(thetas**2, objective.penalty)
    R = np.maximum(min_costs - P, 0)
    first_order_limit = (_FIRST_ORDER_SLACK * tol * R / 2) ** 2 / (np.minimum(P, R) + TINY)
    floor = _NEGLIGIBLE_EXCESS * objective.target_norms[targets] ** 2 + _COST_ROUNDING * min_costs
    return min_costs + np.minimum(tol * R, first_order_limit) + floor


class _BoundedIterate(NamedTuple):
    theta: Array
    cost: float
    min_cost: float


def iterate_preconditioned_steps(
    preconditioner: Preconditioner, thetas: Array, tol: float
) -> Iterator[LossBound]:
    """Advance all the targets together. A target that has finished needs no further passes."""
    objective = preconditioner.objective
    runs = [_iterate_target(preconditioner, row, target, tol) for target, row in enumerate(thetas)]
    iterates, method = [next(run) for run in runs], ""
    for step_count in count():
        thetas, costs, min_costs = map(np.array, zip(*iterates, strict=True))
        yield LossBound(objective, objective.to_model(thetas), costs, min_costs, method)
        if step_count >= preconditioner.max_steps:
            return
        next_iterates = [next(run, None) for run in runs]
        if not any(next_iterates):
            return
        iterates = [new or old for new, old in zip(next_iterates, iterates, strict=True)]
        method = preconditioner.method


def _iterate_target(
    preconditioner: Preconditioner, theta: Array, target: int, tol: float
) -> Iterator[_BoundedIterate]:
    """Yield θ and then each step from it, until the goal is met beyond rounding error."""
    objective = preconditioner.objective
    target_norm = objective.target_norms[target]

    def meets_goal(iterate: _BoundedIterate) -> bool:
        limit = _compute_cost_limits(objective, iterate.theta, iterate.min_cost, target, tol)
        return bool(iterate.cost <= limit)

    g, cost = objective.compute_gradient(theta, target)
    for restart in range(_MAX_RESTARTS):
        iterates = _iterate_bounded_steps(preconditioner, theta, g, cost, target_norm)
        initial_iterate = next(iterates)
        if restart == 0 or meets_goal(initial_iterate):
            yield initial_iterate
        if meets_goal(initial_iterate):
            return
        for iterate in iterates:
            if meets_goal(iterate):
                break
            yield iterate
        else:
            return

        # The recurrence's error is relative to the initial cost and to the steps, whose images
        # cancel along a weak direction. Unless that is negligible, recompute it from the data.
        step_scale = len(theta) * compute_norm(iterate.theta - theta) ** 2
        if _RECURRENCE_ROUNDING * (cost + step_scale) < tol * iterate.cost:
            yield iterate
            return
        theta, excess = iterate.theta, iterate.cost - iterate.min_cost
        g, cost = objective.compute_gradient(theta, target)
        confirmed = _BoundedIterate(theta, cost, max(min(cost, iterate.cost) - excess, 0))
        yield confirmed
        if meets_goal(confirmed):
            return


def _iterate_bounded_steps(
    preconditioner: Preconditioner, theta: Array, g: Array, cost: float, target_norm: float
) -> Iterator[_BoundedIterate]:
    """Run conjugate gradient, with the Gauss-Radau bound on the excess of each iterate.

    For step sizes α and ρ = rᵀM⁻¹r, a step lowers the cost by αρ, and the excess is at most γρ:

        γ₀ = 1 / μ,    γₖ₊₁ = (γₖ - αₖ) / (μ (γₖ - αₖ) + ρₖ₊₁ / ρₖ)    (Meurant and Tichý)
    """
    mu, H = preconditioner.min_eigenvalue, preconditioner.objective.apply_hessian
    gamma, previous_rho = 1 / mu, 0.0
    for x, z, step_size, rz, _ in iterate_conjugate_gradient(H, preconditioner.solve, g):
        alpha, rho = float(step_size), float(rz)
        if not math.isfinite(alpha * rho):
            return
        cost = max(cost - alpha * previous_rho, 0)
        if alpha >= gamma:  # the step gained more than the bound allowed, so μ was too large
            mu = min(mu, 1 / alpha) / 2
            gamma = 1 / mu
        elif previous_rho:
            gamma = (gamma - alpha) / (mu * (gamma - alpha) + rho / previous_rho)
        previous_rho = rho

        # Once the gradient is at its rounding floor, further steps diverge along H's null space.
        floor = compute_gradient_floor(compute_norm(theta - x), target_norm)
        excess = 0 if np.abs(z).max() <= floor else gamma * rho
        yield _BoundedIterate(theta - x, cost, max(cost - excess, 0))
