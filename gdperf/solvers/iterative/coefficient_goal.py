"""The stopping criterion for goal="coefficients". The error is H⁻¹g, which |g| does not bound."""

import math
from collections.abc import Callable
from itertools import islice

import numpy as np

from gdperf.arrays import Array, compute_norm
from gdperf.solvers import iterative_refinement
from gdperf.solvers.factors import Factor
from gdperf.solvers.iterative.momentum import iterate_descent
from gdperf.solvers.iterative_refinement import CandidateSolution, compute_gradient_floor
from gdperf.solvers.objective import Objective

MIN_TOL = 1e-9  # the library's nine digits; rounding error may prevent descent from doing better

# A weak direction is observable only after the strong ones converge, so one is assumed to exist.
_ASSUMED_EIGENVALUE_RATIO = 1e-3  # λ_min / λ_max
# The reduction in |g| between secant estimates of the curvature, over which λ_min dominates.
_SECANT_GRADIENT_RATIO = 0.1
# g is a sum of terms of magnitude `scale`, and is accurate to about 1e-15 of that.
_MIN_SECANT_GRADIENT = 1e-13  # relative to `scale`: two digits remain for a secant estimate
# Relative to `scale`: a plateau in |g| above this is not rounding error.
_MAX_STALL_GRADIENT = 1e-11
_IMPROVEMENT_RATIO = 0.9  # of the minimum |g| so far: noise alone seldom lowers it by this much
# With momentum, |g| oscillates with a period that grows during the run. A stall is a window with
# no improvement, whose length is this fraction of the preceding epochs plus this many more.
_STALL_WINDOW_FRACTION, _MIN_STALL_EPOCHS = 0.3, 20
# |g| reaches its rounding floor after about 55 halvings. With more epochs per halving than this,
# that takes longer than the default max_epochs of 20,000.
_MAX_EPOCHS_PER_HALVING = 350

_FLOOR_MARGIN = 2  # below the floor of `verify_candidate`, whose own pass rounds differently
# A direction's gradient is its singular value times its component of the residual. A small residual
# or a small alpha puts that below the floor, where only doubled precision can resolve it.
_DOUBLED_PRECISION_RATIO = 20  # floor / gradient, above which doubled precision is used
_RIDGE_TOLERANCE = 1e-6  # relative, for the ridge's allocation of weight among dependent columns
_MIN_CURVATURE = 1e-24  # columns with a condition number above 1e12 count as dependent


class ConvergenceMonitor:
    """Monitors one target's descent, and reports when its error is under `tol`.

    If `verifier` is a factor of H, the error is measured. Otherwise it is estimated from the
    smallest curvature observed so far. That estimate only determines when to call `verifier`,
    which is then a function that accepts or rejects θ.
    """

    def __init__(
        self,
        objective: Objective,
        target: int,
        tol: float,
        lambda_max: float,
        verifier: Factor | Callable[[Array], bool],
    ) -> None:
        self.objective, self.target, self.tol = objective, target, tol
        self.lambda_max, self.verifier = lambda_max, verifier
        ratio = 1 if isinstance(verifier, Factor) else _ASSUMED_EIGENVALUE_RATIO
        self.lambda_min = ratio * lambda_max
        self.secant_start: tuple[Array, Array] | None = None  # θ and its gradient
        self.min_g_norm, self.min_g_epoch, self.epoch = math.inf, 0, 0
        self.halved_g_norm, self.halved_g_epoch = math.inf, 0  # when |g| last halved
        self.verification_failed = self.converged = False

    @property
    def is_slow(self) -> bool:
        """Whether plain steps converge too slowly to reach `tol`."""
        return not self.converged and self.epoch > self.halved_g_epoch + _MAX_EPOCHS_PER_HALVING

    def should_stop(self, theta: Array, g: Array) -> bool:
        g_norm, target_norm = compute_norm(g), self.objective.target_norms[self.target]
        scale = self.lambda_max * compute_norm(theta) + math.sqrt(self.lambda_max) * target_norm
        self._update_lambda_min(theta, g, g_norm, scale)
        stalled = self._has_stalled(g_norm, scale)
        is_large = g_norm > self.tol * self.lambda_min * compute_norm(theta)
        if not stalled and (self.verification_failed or is_large):
            return False
        if isinstance(self.verifier, Factor):
            self._measure_error(self.verifier, theta, g, stalled)
        elif stalled or self._compute_relative_error(g / self.lambda_min, theta) <= self.tol:
            self.converged = self.verifier(theta)
            self.verification_failed = not self.converged  # after a failure, retry only at a stall
        return self.converged or stalled

    def _measure_error(self, factor: Factor, theta: Array, g: Array, stalled: bool) -> None:
        error = factor.solve(g)
        relative_error = self._compute_relative_error(error, theta)
        if relative_error <= self.tol:
            self.converged = True
        elif stalled:
            # A coefficient in tiny units may miss `tol` by rounding alone, so use the error in θ.
            scale = compute_norm(theta) + self.objective.target_norms[self.target]
            self.converged = compute_norm(error) <= max(self.tol, MIN_TOL) * scale
        else:  # measure again when |g| has fallen by the factor that the error still must
            curvature = compute_norm(g) / (relative_error * compute_norm(theta))
            self.lambda_min = min(self.lambda_min, curvature)

    def _compute_relative_error(self, error: Array, theta: Array) -> float:
        return self.objective.compute_relative_error(error, theta, self.target)

    def _update_lambda_min(self, theta: Array, g: Array, g_norm: float, scale: float) -> None:
        """Lower the estimate of λ_min to the secant |Δg| / |Δθ| since `secant_start`."""
        if self.secant_start is None:
            self.secant_start = theta, g
        theta0, g0 = self.secant_start
        if g_norm < _SECANT_GRADIENT_RATIO * compute_norm(g0):
            if g_norm > _MIN_SECANT_GRADIENT * scale:
                curvature = compute_norm(g - g0) / compute_norm(theta - theta0)
                self.lambda_min = min(self.lambda_min, curvature)
            self.secant_start = theta, g

    def _has_stalled(self, g_norm: float, scale: float) -> bool:
        self.epoch += 1
        if g_norm < self.halved_g_norm / 2:
            self.halved_g_norm, self.halved_g_epoch = g_norm, self.epoch
        if g_norm < _IMPROVEMENT_RATIO * self.min_g_norm:
            self.min_g_norm, self.min_g_epoch = g_norm, self.epoch
        window = _STALL_WINDOW_FRACTION * self.min_g_epoch + _MIN_STALL_EPOCHS
        return g_norm <= _MAX_STALL_GRADIENT * scale and self.epoch > self.min_g_epoch + window


class CoefficientVerifier:
    """Verifies each target's θ, in the standardized coordinates of `objective`, with no factor.

    An unconverged direction of low curvature leaves a small gradient, which no estimate from the
    iterates can distinguish from that of converged directions. So descent continues on a copy of θ
    until its gradient is at the rounding floor, and θ is accepted if the copy moves under `tol`.
    """

    def __init__(
        self, objective: Objective, lambda_max: float, tol: float, max_epochs: int
    ) -> None:
        self.objective, self.lambda_max, self.max_epochs = objective, lambda_max, max_epochs
        self.tol = max(tol, MIN_TOL)
        self.min_penalty = objective.penalty[objective.penalty > 0].min(initial=math.inf)
        self.refined_thetas = np.zeros((len(objective.target_norms), objective.n + 1))

    def verify_theta(self, theta: Array, target: int) -> bool:
        objective, target_norm = self.objective, self.objective.target_norms[target]
        max_distance = self.tol * (compute_norm(theta) + target_norm)
        floor = float(compute_gradient_floor(compute_norm(theta), target_norm)) / _FLOOR_MARGIN
        g, _ = objective.compute_gradient(theta, target)
        refined_theta = self._descend_to_floor(theta, g, floor, max_distance)
        if refined_theta is None:
            return False

        g, cost = objective.compute_gradient(refined_theta, target)
        min_gradient = self._estimate_min_gradient(compute_norm(refined_theta), math.sqrt(cost))
        if min_gradient < floor / _DOUBLED_PRECISION_RATIO:
            # Exclude the intercept's entry, which reflects only its rounding in the user's units.
            model = objective.to_model(refined_theta, target)
            g[:-1] = objective.compute_compensated_gradient(refined_theta, model, target)[:-1]
            if self._descend_to_floor(refined_theta, g, min_gradient, max_distance) is None:
                return False
        self.refined_thetas[target] = refined_theta
        return True

    def verify_refined_thetas(self) -> bool:
        """Return whether the copies are at the minimum. Call this after verifying every target."""
        candidate = CandidateSolution(self.objective, self.refined_thetas)
        return iterative_refinement.verify_candidate(candidate).passed

    def _descend_to_floor(
        self, theta: Array, g: Array, floor: float, max_distance: float
    ) -> Array | None:
        """Return θ + δ whose gradient g + Hδ is under `floor`, or None if |δ| > `max_distance`.

        δ is stored separately from θ, so that it keeps its own sixteen digits.
        """

        def compute_gradient(delta: Array) -> tuple[Array, float]:
            return g + self.objective.apply_hessian(delta), 0.0

        start = np.zeros(len(theta))
        epochs = iterate_descent(compute_gradient, start, 1 / self.lambda_max, momentum=True)
        for delta, remaining_g, _ in islice(epochs, self.max_epochs):
            if not (distance := compute_norm(delta)) <= max_distance:
                break
            if np.abs(remaining_g).max() <= floor + compute_gradient_floor(distance, 0.0):
                return theta + delta
        return None

    def _estimate_min_gradient(self, theta_norm: float, residual: float) -> float:
        """Return the smallest gradient that an unconverged direction could have."""
        residual_bound = float(compute_gradient_floor(0.0, residual))
        ridge_bound = self.min_penalty * _RIDGE_TOLERANCE * theta_norm if theta_norm else math.inf
        return max(min(residual_bound, ridge_bound), _MIN_CURVATURE * theta_norm)
