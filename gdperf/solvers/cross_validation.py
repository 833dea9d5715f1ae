"""Held-out errors for many values of alpha, from sufficient statistics where they are accurate.

A fold's models come from the statistics of its training rows, and their errors from those of its
test rows. Results that rounding could corrupt are recomputed by a slower method, then from X.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_row_norms, split_range
from gdperf.backends.protocol import Backend
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.solvers.direct import ridge_path
from gdperf.solvers.direct.one_hot import solve_system
from gdperf.solvers.factors import HESSIAN_ROUNDING
from gdperf.solvers.method_sequence import solve_least_squares
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective, to_scaled_direction, to_scaled_models
from gdperf.solvers.scaling_selection import select_scaling
from gdperf.solvers.solution import LeastSquaresProblem, Solution

# Relative to |r|; the RMSE changes less, as errors are mostly orthogonal to r.
_RESIDUAL_TOLERANCE = 1e-8
# Relative to |y|: the predictions of a refit have the same rounding error.
_PREDICTION_ROUNDING = 1e-13
_MIN_TRIDIAGONAL_ALPHAS = 6  # tridiagonalization costs as much as this many Cholesky factorizations
_MIN_BATCH_ELEMENTS = 1 << 20  # of the models of a batch of alphas: enough to amortize its setup

# The automatic grid runs from an alpha that shrinks the weakest direction by 0.1% to one that
# shrinks the strongest by at least 90%.
_GRID_LOWER_FACTOR, _GRID_UPPER_FACTOR = 1e-3, 10
_ALPHAS_PER_DECADE, _MIN_ALPHAS, MAX_ALPHA_COUNT = 3, 20, 60
_MAX_ALPHA = 1e300

# A linear map from fitted rows (w, b) to those that predict the test rows. It supplies the effects
# of levels that the training rows lack.
type Imputer = Callable[[Array], Array]


class DataSubset(NamedTuple):
    """A subset of rows. `statistics` is None if XᵀX is too large to be used for the fit."""

    backend: Backend
    statistics: SufficientStatistics | None


class ResidualNorms(NamedTuple):
    norms: Array  # of the weighted residuals of all the targets together, for each model
    weight: float  # the total weight of the rows

    def compute_rmse(self, target_count: int) -> Array:
        return self.norms / math.sqrt(self.weight * target_count)

    def merge_with(self, other: ResidualNorms) -> ResidualNorms:
        return ResidualNorms(np.hypot(self.norms, other.norms), self.weight + other.weight)


def solve_subset(subset: DataSubset, fit_intercept: bool, alpha: float) -> Solution:
    """Return the verified solution. Reads the rows only if their statistics are insufficient."""
    problem = LeastSquaresProblem(subset.backend, fit_intercept, alpha)
    if subset.statistics is None:
        return solve_least_squares(problem)
    return solve_system(NormalSystem.from_statistics(problem, subset.statistics))


def build_alpha_grid(subset: DataSubset, fit_intercept: bool) -> Array:
    """Return alpha=0, followed by a geometric sequence that spans the spectrum of XᵀX."""
    problem, statistics = LeastSquaresProblem(subset.backend, fit_intercept), subset.statistics
    system = statistics and NormalSystem.from_statistics(problem, statistics)
    objective = system.objective if system else Objective.from_moments(problem)
    diagonal = objective.units[:-1][objective.nonconstant_mask[:-1]] ** -2.0  # its sum bounds λ_max
    lambda_min = diagonal.min(initial=np.inf)
    if system:
        lambda_min = ridge_path.estimate_min_eigenvalue(system)
    endpoints = np.array([lambda_min * _GRID_LOWER_FACTOR, diagonal.sum() * _GRID_UPPER_FACTOR])
    low, high = np.log10(endpoints.clip(1 / _MAX_ALPHA, _MAX_ALPHA))
    if low >= high:  # every column is constant
        return np.zeros(1)
    alpha_count = min(max(round(_ALPHAS_PER_DECADE * (high - low)), _MIN_ALPHAS), MAX_ALPHA_COUNT)
    return np.append(0, np.logspace(low, high, alpha_count - 1))


def compute_held_out_errors(
    training: DataSubset, test: DataSubset, impute: Imputer, fit_intercept: bool, alphas: Array
) -> ResidualNorms:
    """Return the errors on `test` of the model fitted to `training` with each alpha."""
    batch_size = count_alphas_per_batch(training.backend.shape, training.statistics is not None)
    batches = [
        _compute_batch_errors(training, test, impute, fit_intercept, alphas[batch])
        for batch in split_range(0, len(alphas), batch_size)
    ]
    return ResidualNorms(np.concatenate([batch.norms for batch in batches]), batches[0].weight)


def count_alphas_per_batch(shape: ProblemShape, has_gram: bool) -> int:
    """Limit the models that are held at once to the size of XᵀX, or of a small array.

    Each batch reduces XᵀX anew, which then costs no more than its n right-hand sides do.
    """
    max_elements = max(_MIN_BATCH_ELEMENTS, shape.n**2 if has_gram else 0)
    return max(1, max_elements // ((shape.n + 1) * shape.target_count))


def _compute_batch_errors(
    training: DataSubset, test: DataSubset, impute: Imputer, fit_intercept: bool, alphas: Array
) -> ResidualNorms:
    norms, pending = np.empty(len(alphas)), np.arange(len(alphas))
    if training.statistics is not None and test.statistics is not None:
        problem = LeastSquaresProblem(training.backend, fit_intercept)
        system = NormalSystem.from_statistics(problem, training.statistics)
        methods = [ridge_path.solve_path_by_tridiagonalization, ridge_path.solve_path_by_cholesky]
        for method in methods if len(alphas) >= _MIN_TRIDIAGONAL_ALPHAS else methods[1:]:
            path = ridge_path.compute_ridge_path(system, alphas[pending], method)
            norms[pending] = _compute_certified_errors(system.objective, path, impute, test)
            pending = pending[np.isnan(norms[pending])]
            if not len(pending):
                return ResidualNorms(norms, test.statistics.gram[-1, -1])
    models = [solve_subset(training, fit_intercept, alpha).models for alpha in alphas[pending]]
    norms[pending], weight = compute_model_errors(impute(np.array(models)), test)
    return ResidualNorms(norms, weight)


def compute_model_errors(models: Array, subset: DataSubset) -> ResidualNorms:
    """Return the errors on `subset` of each model, which has a row (w, b) for each target."""
    backend, statistics = subset
    if statistics is not None:
        norms = _compute_residual_norms(models, backend, statistics)
        return ResidualNorms(np.hypot.reduce(norms, axis=1), statistics.gram[-1, -1])
    column_statistics = backend.compute_column_statistics(use_sample=False)
    scaling = select_scaling(LeastSquaresProblem(backend), column_statistics, standardize=True)
    sums = (backend.compute_gradients(scaling, V) for V in to_scaled_models(scaling, models))
    norms = np.sqrt([rows[:, -1] for rows in sums]) / scaling.scale[backend.shape.n + 1 :]
    return ResidualNorms(np.hypot.reduce(norms, axis=1), column_statistics.total_weight)


def _compute_certified_errors(
    objective: Objective, path: ridge_path.RidgePath, impute: Imputer, test: DataSubset
) -> Array:
    """Return the residual norm on `test` for each alpha, or NaN if it may exceed the tolerance.

    A direction that the training rows determine poorly is harmless if the test rows lack it too.
    """
    backend, statistics = test
    assert statistics is not None
    norms = np.full(len(path.reliable_mask), np.nan)
    if not path.reliable_mask.any():
        return norms
    thetas, sensitivity, noise, _ = (values[path.reliable_mask] for values in path)
    residuals = _compute_residual_norms(impute(objective.to_model(thetas)), backend, statistics)

    scales = objective.target_scales
    model_steps = impute(objective.to_model_step(sensitivity, 0)) * scales[0]
    V = to_scaled_direction(statistics.scaling, model_steps)
    squared_image_norms = (V * linalg.multiply_symmetric(statistics.gram, V)).sum(axis=2)
    squared_image_norms += _estimate_quadratic_rounding(statistics, V, 0)
    error_bounds = np.sqrt(squared_image_norms.sum(axis=1, keepdims=True)) * noise / scales
    weight_ratio = statistics.gram[-1, -1] / objective.weight
    target_norms = objective.target_norms / scales * math.sqrt(weight_ratio)
    limits = _RESIDUAL_TOLERANCE * residuals + _PREDICTION_ROUNDING * target_norms
    is_certified = (error_bounds <= limits).all(axis=1)
    norms[path.reliable_mask] = np.where(is_certified, np.hypot.reduce(residuals, axis=1), np.nan)
    return norms


def _compute_residual_norms(
    models: Array, backend: Backend, statistics: SufficientStatistics
) -> Array:
    """Return |Xw + b - y| for each model and target.

    J(v₀ + s) = J(v₀) + 2gᵀs + sᵀAᵀAs is exact for any v₀. For v₀ = 0 the terms cancel if the fit is
    nearly exact, and one pass then gives J and g at the best model, which becomes v₀.
    """
    scaling, V = statistics.scaling, to_scaled_models(statistics.scaling, models)
    v0, g, cost0 = np.zeros(V.shape[1:]), -statistics.cross_products, statistics.target_squares
    costs, pending = np.empty(V.shape[:2]), np.arange(len(V))
    while len(pending):
        steps = V[pending] - v0
        slopes = linalg.multiply_symmetric(statistics.gram, steps) + 2 * g
        costs[pending] = cost0 + (steps * slopes).sum(axis=2)
        rounding = _estimate_quadratic_rounding(statistics, steps, cost0)
        pending = pending[(rounding > _RESIDUAL_TOLERANCE * costs[pending]).any(axis=1)]
        if len(pending):
            best_index = pending[costs[pending].sum(axis=1).argmin()]
            v0, sums = V[best_index], backend.compute_gradients(scaling, V[best_index])
            g, cost0 = sums[:, :-1], sums[:, -1]
            costs[best_index], pending = cost0, pending[pending != best_index]
    return np.sqrt(costs) / scaling.scale[len(statistics.gram) :]


def _estimate_quadratic_rounding(
    statistics: SufficientStatistics, steps: Array, cost0: Array | float
) -> Array:
    term_norms = compute_row_norms(steps * np.sqrt(statistics.gram.diagonal()))
    return 4 * HESSIAN_ROUNDING * (term_norms * term_norms + cost0)
