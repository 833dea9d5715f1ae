"""Verification and iterative refinement, which every method's candidate solution must pass.

The error of θ is H⁻¹g, for its gradient g. Verification computes g in the cheapest of three ways
whose rounding error is small enough: from exact sufficient statistics, by a float64 pass over the
data, or by a pass in doubled precision. If the method supplies a factor of H, each gradient also
gives a refinement step θ := θ - H⁻¹g.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdperf.arrays import EPSILON, TINY, Array, compute_norm, compute_row_norms, dot
from gdperf.backends.protocol import merge_compensated_gradients
from gdperf.solvers.factors import HESSIAN_ROUNDING, Factor, get_probes
from gdperf.solvers.minimum_norm import correct_null_space_error
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective, to_scaled_direction

type Norms = Array | float

TOLERANCE = 2e-10  # nine digits, with a margin for an estimate that is five times too low

# Of X: passes over so few cost almost nothing, so refine to machine precision.
_MAX_SMALL_PROBLEM_ELEMENTS = 1 << 16
_MAX_SMALL_PROBLEM_TARGETS = 8  # each target needs its own passes in doubled precision
# That still doubles a small fit's time, so it is skipped for a fit that has twelve digits and whose
# residual is over 1% of the target: its sampling error is then about a billion times as large.
_NOISY_FIT_TOLERANCE, _MIN_NOISY_COST_FRACTION = 1e-12, 1e-4
_MAX_UNREFINED_INVERSE_NORM = 100  # so that forming XᵀX has lost at most two digits
_MAX_REFINEMENT_STEPS = 16
_NEGLIGIBLE_RELATIVE_STEP = 100 * EPSILON
_MAX_MODEL_NOISE = TOLERANCE / 10  # (εκ)², with a margin for its estimate from a few probes
_MAX_ACCEPTED_ERROR = 1e-6  # fewer than six digits cause a warning, whatever the estimate of κ
# Sparse columns are summed sequentially, not in blocks. Similar terms have correlated rounding
# errors, so the total error grows linearly with m.
_ROWS_PER_ROUNDING_ERROR = 400
# The rounding error of an entry of g at the exact solution. A sum over millions of rows
# accumulates some hundreds of ε|t|, and each residual a few dozen ε|θ|.
_GRADIENT_FLOOR_OF_TARGET = 500 * EPSILON
_GRADIENT_FLOOR_OF_THETA = 50 * EPSILON


class CandidateSolution(NamedTuple):
    objective: Objective
    thetas: Array  # a row for each target
    factor: Factor | None = None
    system: NormalSystem | None = None  # if it was summed from every row, in float64
    last_step_norms: Array | None = None  # for each target, if the method is iterative
    is_unverifiable: bool = False  # the method detected a possible error that g cannot reveal


class RefinementResult(NamedTuple):
    models: Array  # a row (w, b) for each target, refined where that was possible
    passed: bool


def verify_candidate(candidate: CandidateSolution) -> RefinementResult:
    """Verify and refine `candidate`. Raises ColumnError if (w, b) is outside float64's range."""
    models, passed = _verify_gradient(candidate)
    if passed and candidate.factor:
        models = correct_null_space_error(candidate.objective, candidate.factor, models)
    return RefinementResult(models, passed)


def _verify_gradient(candidate: CandidateSolution) -> RefinementResult:
    objective, thetas, factor, system, *_ = candidate
    models = objective.to_model(thetas)
    if not np.isfinite(thetas).all():
        return RefinementResult(models, False)
    objective.require_in_range(thetas, models)
    if candidate.is_unverifiable:
        return RefinementResult(models, False)
    if factor is None:
        # H may have arbitrarily small eigenvalues, so g must be within its rounding error.
        gradients, _ = objective.compute_gradients(thetas)
        floors = compute_gradient_floor(compute_row_norms(thetas), objective.target_norms)
        return RefinementResult(models, bool((np.abs(gradients).max(1) <= floors).all()))

    m, n = objective.backend.shape[:2]
    is_small = m * n <= _MAX_SMALL_PROBLEM_ELEMENTS and len(thetas) <= _MAX_SMALL_PROBLEM_TARGETS
    if is_small and objective.problem.allow_full_refinement:
        is_ordinary = system is not None and _is_well_conditioned_and_noisy(system, factor, thetas)
        if is_ordinary and _is_verified_by_statistics(candidate, factor, _NOISY_FIT_TOLERANCE):
            return RefinementResult(models, True)
        return _IterativeRefinement(candidate, factor, models, EPSILON).refine_targets()
    if _is_verified_by_statistics(candidate, factor, TOLERANCE):
        return RefinementResult(models, True)
    return _IterativeRefinement(candidate, factor, models, TOLERANCE).refine_targets()


def compute_gradient_floor(theta_norms: Norms, target_norms: Norms) -> Norms:
    """Return the largest gradient entry that rounding error alone can produce."""
    return _GRADIENT_FLOOR_OF_TARGET * target_norms + _GRADIENT_FLOOR_OF_THETA * theta_norms


def _compute_costs(system: NormalSystem, thetas: Array) -> Array:
    """Return each target's cost, if `thetas` solve the system."""
    return system.objective.target_norms**2 - np.vecdot(thetas, system.right_hand_sides)


def _is_well_conditioned_and_noisy(system: NormalSystem, factor: Factor, thetas: Array) -> bool:
    if not compute_norm(factor.sensitivity) <= _MAX_UNREFINED_INVERSE_NORM:
        return False
    min_costs = _MIN_NOISY_COST_FRACTION * system.objective.target_norms**2
    return bool((_compute_costs(system, thetas) > min_costs).all())


def _is_verified_by_statistics(
    candidate: CandidateSolution, factor: Factor, tolerance: float
) -> bool:
    """Return whether exact statistics, if there are any, bound the error by `tolerance`."""
    objective, thetas, _, system, *_ = candidate
    if system is None:
        return False
    noise = _estimate_gradient_noise(system, thetas)
    return bool((_estimate_error_per_noise(objective, factor, thetas) * noise <= tolerance).all())


def _estimate_gradient_noise(system: NormalSystem, thetas: Array) -> Array:
    """Return each target's max(|Hθ - Zᵀt|∞, rounding error of that gradient).

    The equation is linear, so one random combination of the targets tests them all (Freivalds).
    """
    scales = compute_row_norms(thetas) + system.objective.target_norms + TINY
    combination = np.sign(get_probes(len(thetas))[0]) / (scales * math.sqrt(len(thetas)))
    theta, b = dot(thetas.T, combination), dot(system.right_hand_sides.T, combination)
    g = system.apply_hessian(theta) - b
    shape, rounding = system.objective.backend.shape, HESSIAN_ROUNDING
    if shape.storage == "sparse":
        rounding *= 1 + shape.m / _ROWS_PER_ROUNDING_ERROR
    return np.maximum(np.abs(g).max(), rounding) * scales


def _estimate_error_per_noise(objective: Objective, factor: Factor, thetas: Array) -> Array:
    """Return each target's relative error in the solution per unit of noise in each entry of g."""
    errors = np.hypot.reduce(objective.compute_norms(factor.sensitivity), axis=1)[:, None]
    return (errors / objective.compute_solution_norms(thetas)).max(0)


class _IterativeRefinement:
    """Steps θ := θ - H⁻¹g, until the remaining error is under `tolerance` or the steps stall."""

    def __init__(
        self, candidate: CandidateSolution, factor: Factor, models: Array, tolerance: float
    ) -> None:
        self.objective, self.system = candidate.objective, candidate.system
        self.factor, self.tolerance = factor, tolerance
        self.thetas, self.models = candidate.thetas.copy(), models
        # A direct solution counts as one step from θ = 0.
        steps = candidate.last_step_norms
        self.last_step_norms = compute_row_norms(self.thetas) if steps is None else steps.copy()
        # The ratio of two steps predicts the next only if the same solver made both. A dual
        # solution does not come from `factor.solve`, which can be much less accurate.
        is_from_factor = candidate.system is not None or steps is not None
        first_contraction = factor.contraction_factor if is_from_factor else 1.0
        self.min_contractions = np.full(len(self.thetas), first_contraction)
        self.inverse_norm = compute_norm(factor.sensitivity)

    def refine_targets(self) -> RefinementResult:
        targets = np.arange(len(self.thetas))
        if self.tolerance == TOLERANCE:
            targets = self._refine_in_float64()
        passed = [self._refine_in_doubled_precision(int(target)) for target in targets]
        return RefinementResult(self.models, all(passed))

    def _refine_in_float64(self) -> Array:
        """Refine all the targets together, and return those that need more precision."""
        objective, thetas = self.objective, self.thetas
        costs = np.zeros(len(thetas))
        if self.system is not None:
            costs = _compute_costs(self.system, thetas)
        passed, active = np.zeros(len(thetas), bool), self._is_float64_sufficient(costs)
        max_contractions = np.zeros(len(thetas))
        for _ in range(_MAX_REFINEMENT_STEPS):
            if not active.any():
                break
            gradients, costs = objective.compute_gradients(thetas)
            meets_tolerance, is_contracting = self._take_step(gradients, slice(None))
            # The slowest direction dominates the remaining error, but not every step's ratio.
            max_contractions = np.maximum(max_contractions, self.last_contraction)
            self.min_contractions = np.maximum(self.min_contractions, max_contractions)
            is_float64_sufficient = self._is_float64_sufficient(costs)
            passed = meets_tolerance & is_float64_sufficient
            active = ~passed & is_float64_sufficient & is_contracting
        return np.flatnonzero(~passed)

    def _is_float64_sufficient(self, costs: Array) -> Array:
        """Return, for each target, whether a float64 pass is accurate to `TOLERANCE`.

        The residual r has a rounding error of ε|θ|, which is amplified only by √|H⁻¹|. The product
        Zᵀr adds an error of ε|r|, which is amplified by |H⁻¹|.
        """
        root_inverse_norm = math.sqrt(self.inverse_norm) + TINY
        residual_norms = np.sqrt(np.maximum(costs, 0))
        noise = EPSILON * (residual_norms / 2 + compute_row_norms(self.thetas) / root_inverse_norm)
        errors = _estimate_error_per_noise(self.objective, self.factor, self.thetas) * noise
        return errors <= TOLERANCE

    def _refine_in_doubled_precision(self, target: int) -> bool:
        objective, theta, model = self.objective, self.thetas[target], self.models[target]
        compute_gradient = partial(objective.compute_compensated_gradient, theta, model, target)
        converged = self._refine_until_stall(compute_gradient, target)
        # At the noise level that rounding the model causes, a step can be small by chance.
        scale = compute_norm(theta) + objective.target_norms[target]
        amplification = _estimate_error_per_noise(objective, self.factor, self.thetas)[target]
        is_noisy = EPSILON**2 * max(self.inverse_norm, amplification * scale) > _MAX_MODEL_NOISE
        if converged and not is_noisy:
            return True
        needs_correction = is_noisy or self.last_relative_step > TOLERANCE
        if needs_correction and self._refine_correction(target):
            return True
        # The steps have stalled. Accept θ if rounding X itself would perturb it as much: by εκ.
        kappa = math.sqrt(self.inverse_norm)
        attainable_error = min(max(TOLERANCE, EPSILON * kappa), _MAX_ACCEPTED_ERROR)
        is_attained = self.last_step_norms[target] <= attainable_error * scale
        return bool(is_attained and self.is_step_consistent)

    def _refine_correction(self, target: int) -> bool:
        """Continue with the model held as the unevaluated sum of a base and a correction.

        Rounding the model to float64 leaves a gradient of ε|θ| in the strong directions. The
        factor maps ε of that into the weak ones, so steps stall at a relative error of (εκ)².
        The correction is small, and so is its rounding error.
        """
        objective, theta, model = self.objective, self.thetas[target], self.models[target]
        compute_g = partial(objective.backend.compute_compensated_gradient, objective.scaling)
        base, base_theta, base_step = model.copy(), theta.copy(), self.last_step_norms[target]
        model[:] = 0  # `_take_step` now accumulates the correction here
        base_g, origin_g = compute_g(base, target), compute_g(model, target)
        base_norm = compute_norm(to_scaled_direction(objective.scaling, base))

        def compute_total_gradient() -> Array:
            # g is affine, so g(base + c) = g(base) + (g(sc) - g(0)) / s. Those two have errors of
            # ε²|t|, which a power of two s that makes sc as large as the base divides.
            norm = compute_norm(to_scaled_direction(objective.scaling, model))
            ratio = base_norm / (norm + EPSILON * base_norm + TINY)
            s = 2.0 ** (math.frexp(max(ratio, 1))[1] - 1)
            change = merge_compensated_gradients([compute_g(s * model, target), -origin_g])
            high, low = merge_compensated_gradients([base_g, change / s])
            ridge = objective.compute_ridge_gradient(theta, base + model, target)
            return objective.to_theta_gradient(high + low) + ridge

        self._take_step(compute_total_gradient(), target)  # this g still has the base's noise
        converged = self._refine_until_stall(compute_total_gradient, target)
        if not converged and self.last_step_norms[target] > base_step:  # the correction diverged
            model[:], theta[:], self.last_step_norms[target] = 0, base_theta, base_step
        model += base
        return converged

    def _refine_until_stall(self, compute_gradient: Callable[[], Array], target: int) -> bool:
        """Step while the steps shrink, and return whether the tolerance was met."""
        non_decreasing_count = 0
        for _ in range(_MAX_REFINEMENT_STEPS):
            meets_tolerance, is_contracting = self._take_step(compute_gradient(), target)
            if meets_tolerance:
                return True
            # A step in the strong directions perturbs the weak ones, which the next step corrects.
            # So a single step that does not shrink is a stall only if it is of rounding size.
            scale = compute_norm(self.thetas[target]) + self.objective.target_norms[target]
            non_decreasing_count = 0 if is_contracting else non_decreasing_count + 1
            is_negligible = self.last_step_norms[target] <= _NEGLIGIBLE_RELATIVE_STEP * scale
            is_negligible &= self.last_relative_step <= TOLERANCE  # in the user's units too
            if non_decreasing_count > (0 if is_negligible else 2):
                break
        return False

    def _take_step(self, gradients: Array, targets: int | slice) -> tuple[Array, Array]:
        """Take one step, and return whether it met `tolerance` and whether it halved the last."""
        objective, factor = self.objective, self.factor
        steps = factor.solve(gradients)
        self.thetas[targets] -= steps
        self.models[targets] -= objective.to_model_step(steps, targets)
        thetas = self.thetas[targets]
        errors = objective.compute_norms(steps)
        solution_norms = objective.compute_solution_norms(thetas, targets)
        contraction = errors[0] / (self.last_step_norms[targets] + TINY)
        self.last_step_norms[targets], self.last_contraction = errors[0], contraction
        next_contraction = np.minimum(np.maximum(contraction, self.min_contractions[targets]), 1)
        self.last_relative_step = (errors / solution_norms).max(0)
        remaining_errors = self.last_relative_step * next_contraction
        self.min_contractions[targets] = factor.contraction_factor

        # A factor that omits a direction maps a large g to a small step. An accurate one cannot:
        # H has a unit diagonal, so |H| ≤ n + 1 and |g| ≤ (n + 1) |step|.
        target_norms = objective.target_norms[targets]
        gradient_bound = (objective.n + 1) * compute_row_norms(steps)
        gradient_bound += compute_gradient_floor(solution_norms[0], target_norms)
        gradient_bound += factor.truncation_error * (solution_norms[0] + target_norms)
        self.is_step_consistent = np.abs(gradients).max(-1) <= gradient_bound
        return (remaining_errors <= self.tolerance) & self.is_step_consistent, contraction < 0.5
