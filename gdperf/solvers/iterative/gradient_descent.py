"""Gradient descent, plain or with Nesterov's momentum."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import ClassVar

import numpy as np

from gdperf.arrays import TINY, Array, compute_norm, compute_row_norms
from gdperf.backends.protocol import NO_TARGET
from gdperf.errors import DivergenceError
from gdperf.solvers.direct.cholesky import factorize_hessian
from gdperf.solvers.iterative import momentum, prediction_goal
from gdperf.solvers.iterative.coefficient_goal import (
    MIN_TOL,
    CoefficientVerifier,
    ConvergenceMonitor,
)
from gdperf.solvers.iterative.momentum import estimate_max_eigenvalue, iterate_descent
from gdperf.solvers.iterative.prediction_goal import DescentResult, IterationOptions
from gdperf.solvers.iterative.progress import EpochRecorder, EpochState
from gdperf.solvers.iterative.remaining_loss import take_newton_step
from gdperf.solvers.iterative_refinement import CandidateSolution, verify_candidate
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import project_out
from gdperf.solvers.solution import LeastSquaresProblem, Solution, SolverGoal

_COST_ROUNDING = 1e-9  # relative: a smaller increase in the cost is rounding error
# The largest step * λ_max that does not diverge.
_PLAIN_STABILITY_LIMIT, _MOMENTUM_STABILITY_LIMIT = 2, 4 / 3


@dataclass(frozen=True, kw_only=True)
class DescentOptions(IterationOptions):
    # Momentum needs about ten epochs to build up, so a shorter window would see a stall at once.
    stall_epochs: ClassVar[int] = 20

    momentum: bool
    precompute: bool
    random_start: np.random.RandomState | None
    warm_start: Array | None  # a row (w, b) for each target, in the user's units
    goal: SolverGoal


class _TargetDescent:
    """One target's descent, advanced by single epochs so that the targets stay synchronized."""

    def __init__(
        self,
        epochs: Iterator[tuple[Array, Array, float]],
        monitor: ConvergenceMonitor | None,
        null_model_cost: float,
    ) -> None:
        self.epochs, self.monitor = epochs, monitor
        self.theta, g, self.cost = next(epochs)
        self.min_cost = self.cost
        self.max_stable_cost = 2 * max(self.cost, null_model_cost) + TINY
        self.finished = self._is_finished(g)

    def run_epoch(self) -> None:
        if not self.finished:
            self.theta, g, self.cost = next(self.epochs)
            self.min_cost = min(self.min_cost, self.cost)
            self.finished = self._is_finished(g)

    @property
    def converged(self) -> bool:
        return self.monitor is not None and self.monitor.converged

    @property
    def is_slow(self) -> bool:
        return self.monitor is not None and self.monitor.is_slow

    @property
    def is_cost_rising(self) -> bool:
        return not (self.converged or self.cost <= self.min_cost * (1 + _COST_ROUNDING))

    def _is_finished(self, g: Array) -> bool:
        if not self.cost <= self.max_stable_cost:
            return True
        return self.monitor is not None and self.monitor.should_stop(self.theta, g)


class _GradientOracle:
    """The cost and its gradient, from XᵀX or from the data, with any null space projected out."""

    def __init__(self, problem: LeastSquaresProblem, options: DescentOptions) -> None:
        self.problem, self.options, standardize = problem, options, options.standardize
        system = NormalSystem.from_data(problem, standardize) if options.precompute else None
        objective = system.objective if system else Objective.from_moments(problem, standardize)
        self.system, self.objective = system, objective
        self.is_monitored = options.tol > 0 and options.goal == "coefficients"
        # After mn² operations for XᵀX, n³/3 more give the exact error. No step uses this factor.
        needs_factor = standardize and self.is_monitored
        self.factor = factorize_hessian(system) if system and needs_factor else None
        self.null_space = np.empty((0, 0))
        if self.factor and self.factor.null_space is not None:
            self.null_space = self.factor.null_space

    def compute_gradient(self, theta: Array, target: int) -> tuple[Array, float]:
        g, cost = (self.system or self.objective).compute_gradient(theta, target)
        return project_out(self.null_space, g), cost

    def apply_hessian(self, v: Array) -> Array:
        return self.compute_gradient(v, NO_TARGET)[0]

    @cached_property
    def lambda_max(self) -> float:
        return estimate_max_eigenvalue(self.apply_hessian, self.objective.nonconstant_mask)

    def compute_initial_theta(self, target: int) -> Array:
        objective, options = self.objective, self.options
        if options.warm_start is not None:
            theta = objective.to_theta(options.warm_start[target], target)
            return project_out(self.null_space, theta)
        if options.random_start:  # multiply by H, so that θ has no component in its null space
            v = options.random_start.standard_normal(objective.n + 1)
            theta = self.apply_hessian(v * objective.nonconstant_mask)
            return theta * (objective.target_norms[target] / (compute_norm(theta) or 1))
        return np.zeros(objective.n + 1)

    def build_monitor(self, target: int) -> ConvergenceMonitor | None:
        if not self.is_monitored:
            return None
        verifier = self.factor or partial(self._verify_theta, target=target)
        tol = self.options.tol
        return ConvergenceMonitor(self.objective, target, tol, self.lambda_max, verifier)

    def verify_thetas(self, thetas: Array) -> bool:
        """Return whether `verify_candidate` passes, and its refinement changes θ within `tol`."""
        objective = self.objective
        if self.factor is None:
            return self.verifier.verify_refined_thetas()
        candidate = CandidateSolution(objective, thetas, self.factor, self.system)
        if self.system and self.problem.alpha and len(self.null_space):
            # An alpha too small to affect g still allocates the weight among dependent columns.
            candidate = candidate._replace(thetas=self.factor.solve(self.system.right_hand_sides))
        refined, passed = verify_candidate(candidate)
        # Exclude the intercept, whose rounding error in the user's units exceeds that of θ.
        change = (refined - objective.to_model(thetas)) * objective.target_scales[:, None]
        columns = np.flatnonzero(objective.nonconstant_mask[:-1])
        change_norms = compute_row_norms(change[:, columns] / objective.units[columns])
        scales = compute_row_norms(thetas) + objective.target_norms
        return passed and bool((change_norms <= max(self.options.tol, MIN_TOL) * scales).all())

    @cached_property
    def verifier(self) -> CoefficientVerifier:
        """The verifier, on standardized columns: g is too small for a raw column in small units."""
        if self.options.standardize:
            objective, lambda_max = self.objective, self.lambda_max
        else:
            objective = Objective.from_moments(self.problem)
            H = objective.apply_hessian
            lambda_max = estimate_max_eigenvalue(H, objective.nonconstant_mask)
        return CoefficientVerifier(objective, lambda_max, self.options.tol, self.options.max_epochs)

    def _verify_theta(self, theta: Array, target: int) -> bool:
        if not self.options.standardize:
            model = self.objective.to_model(theta, target)
            theta = self.verifier.objective.to_theta(model, target)
        return self.verifier.verify_theta(theta, target)


def solve_by_descent(problem: LeastSquaresProblem, options: DescentOptions) -> Solution:
    """Run gradient descent from the initial point in `options` until `options.goal` is met."""
    oracle = _GradientOracle(problem, options)
    objective = oracle.objective
    step = 1 / oracle.lambda_max if options.learning_rate is None else 2 * options.learning_rate
    runs = []
    for target, target_norm in enumerate(objective.target_norms):
        gradient = partial(oracle.compute_gradient, target=target)
        theta = oracle.compute_initial_theta(target)
        epochs = iterate_descent(gradient, theta, step, options.momentum)
        runs.append(_TargetDescent(epochs, oracle.build_monitor(target), target_norm**2))

    recorder = EpochRecorder(problem, options.callback)
    system = oracle.system if options.standardize else None
    if options.goal == "coefficients":
        result = _descend_to_coefficients(oracle, runs, recorder)
    else:
        states = _iterate_epochs(objective, runs)
        result = prediction_goal.descend_to_min_loss(problem, states, options, recorder, system)
    if not result.converged and any(run.is_cost_rising for run in runs):
        _require_stable_step(oracle, step, runs, recorder.losses)

    objective.require_in_range(_get_thetas(runs), result.models)
    method = "momentum" if options.momentum else "plain descent"
    method += " on gram" if options.precompute else ""
    return result.to_solution(method, recorder, oracle.factor.rank if oracle.factor else None)


def _get_thetas(runs: list[_TargetDescent]) -> Array:
    return np.array([run.theta for run in runs])


def _iterate_epochs(objective: Objective, runs: list[_TargetDescent]) -> Iterator[EpochState]:
    """Yield the initial state, and then that after each epoch, until every run has finished."""

    def get_epoch() -> EpochState:
        rmses = objective.to_rmses(np.array([run.cost for run in runs]))
        return EpochState(rmses, lambda: objective.to_model(_get_thetas(runs)))

    yield get_epoch()
    while True:
        for run in runs:
            run.run_epoch()
        yield get_epoch()
        if all(run.finished for run in runs):
            return


def _descend_to_coefficients(
    oracle: _GradientOracle, runs: list[_TargetDescent], recorder: EpochRecorder
) -> DescentResult:
    """Take plain epochs until the error is under `tol`, and Newton's step if they stall."""
    options, interrupted = oracle.options, False
    for epoch in islice(_iterate_epochs(oracle.objective, runs), 1, options.max_epochs + 1):
        interrupted = recorder.record_epoch(epoch)
        if interrupted or (options.precondition and any(run.is_slow for run in runs)):
            break
    converged = all(run.converged for run in runs) and oracle.verify_thetas(_get_thetas(runs))
    may_continue = options.tol and not interrupted and len(recorder.losses) < options.max_epochs
    if converged or not (options.precondition and may_continue):
        return DescentResult(epoch.get_models(), converged, interrupted)

    objective, solution = take_newton_step(oracle.problem, oracle.system)
    rmses = objective.to_rmses(objective.compute_costs(solution.models))
    interrupted = recorder.record_epoch(EpochState(rmses, solution.models.copy))
    method = solution.method_history.method
    return DescentResult(solution.models, solution.converged, interrupted, method)


def _require_stable_step(
    oracle: _GradientOracle, step: float, runs: list[_TargetDescent], losses: list[float]
) -> None:
    lambda_max, is_finite = oracle.lambda_max, all(np.isfinite(run.cost) for run in runs)
    limit = _MOMENTUM_STABILITY_LIMIT if oracle.options.momentum else _PLAIN_STABILITY_LIMIT
    if not is_finite or step * lambda_max / momentum.CURVATURE_MARGIN > limit:
        raise DivergenceError(
            f"Gradient descent diverged: the loss was increasing after {len(losses)} epochs at a "
            f"learning rate of {step / 2:.3g}. learning_rate={0.5 / lambda_max:.2g} is stable on "
            "this data, and so is learning_rate='auto'.",
            losses,
        )
