"""White's heteroscedasticity-consistent standard errors, in the units of `Covariance.loadings`.

With the influence matrix F = X (XᵀX)⁻¹ and the residuals r, coefficient j has the variance
Σᵢ Fᵢⱼ² rᵢ².
"""

from functools import partial

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_row_norms, split_range, sum_arrays
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense.multi_output import MAX_TARGETS_AS_COLUMNS
from gdperf.backends.protocol import InMemoryBackend
from gdperf.backends.sufficient_statistics import SufficientStatistics, merge_sufficient_statistics
from gdperf.inputs.in_memory_input import compute_predictions
from gdperf.inputs.schema import Schema
from gdperf.solvers.covariance import Covariance
from gdperf.solvers.objective import to_scaled_models

_BLOCK_ELEMENTS = 1 << 18  # per block of [A T], so that it stays in cache
_MIN_BLOCK_ROWS = 256  # to amortize reading the n x n matrix that multiplies them

_UNIT_LEVERAGE = 1 - 1e-6  # allows for rounding at a condition number of up to 1e10
# Omitting this fraction of a variance understates the standard error by 0.5%.
_MAX_OMITTED_VARIANCE = 0.01
# Bounds on the rounding error of a residual, relative to the noise's standard deviation and to the
# target's norm. About 1% of ordinary rows fall below them, and have their leverage computed.
_ROUNDING_PER_DEVIATION, _ROUNDING_PER_TARGET_NORM = 1e-2, 1e-8


def compute_sandwich_errors(covariance: Covariance, models: Array) -> Array:
    """Return HC0 standard errors, with a row for each target's model (w, b)."""
    objective = covariance.objective
    backend, scaling = objective.backend, objective.scaling
    basis = objective.to_scaled_coefficients(covariance.root)
    inverse = linalg.matmul(covariance.loadings.T, basis)
    del basis  # frees an n x n matrix before the passes
    if len(models) > MAX_TARGETS_AS_COLUMNS or not covariance.is_well_conditioned:
        work = partial(_sum_variances, scaling, inverse, to_scaled_models(scaling, models))
        variances = backend.reduce_blocks(work, sum_arrays)
        assert variances is not None
        return np.sqrt(variances)

    # A Gram matrix for each target squares the condition number, but it exploits sparsity.
    variances = np.empty(models.shape)
    for target, model in enumerate(models):
        compute_scores = partial(_compute_score_statistics, scaling, target, model)
        scores = backend.reduce_blocks(compute_scores, merge_sufficient_statistics)
        assert scores is not None
        variances[target] = np.vecdot(inverse, linalg.multiply_symmetric(scores.gram, inverse))
    return np.sqrt(np.maximum(variances, 0))


def find_unestimable_errors(
    covariance: Covariance, model: Array, deviation: float, excess_cost: float
) -> Array:
    """Return a mask of the coefficients that depend on rows of leverage 1.

    Such a row has the residual 0 whatever its noise, so White's estimate omits its variance.
    `model`, `deviation` and `excess_cost` are the first target's. They only select the rows whose
    residual may be 0, since a leverage costs n² operations.
    """
    objective = covariance.objective
    max_residual = (
        2 * np.sqrt(excess_cost)  # the model's distance from the exact fit, with a margin
        + _ROUNDING_PER_DEVIATION * deviation
        + _ROUNDING_PER_TARGET_NORM * objective.target_norms[0]
    )
    basis, loadings = objective.to_scaled_coefficients(covariance.root), covariance.loadings
    work = partial(_sum_omitted_variances, objective.scaling, basis, loadings, model, max_residual)
    omitted = objective.backend.reduce_blocks(work, sum_arrays)
    return omitted > _MAX_OMITTED_VARIANCE * compute_row_norms(loadings.T) ** 2


def _sum_variances(
    scaling: ColumnScaling, inverse: Array, V: Array, block: InMemoryBackend
) -> Array:
    """Sum Fᵢⱼ² rᵢ² for all the targets at once."""
    variances = np.zeros(V.shape)
    for rows in _split_rows(scaling, block.m):
        A, T = np.hsplit(block.read_dense_block(scaling, rows), [block.n + 1])
        influence, residuals = linalg.matmul(A, inverse.T), linalg.matmul(A, V.T) - T
        variances += linalg.matmul((influence**2).T, residuals**2).T
    return variances


def _compute_score_statistics(
    scaling: ColumnScaling, target: int, model: Array, block: InMemoryBackend
) -> SufficientStatistics:
    """Return the sufficient statistics whose Gram matrix is Aᵀ diag(r²) A."""
    weights = _compute_residuals(scaling, target, model, block) ** 2
    if block.weights is not None:
        weights *= block.weights
    return block.with_data(block.X, block.Y, weights).compute_sufficient_statistics(scaling)


def _sum_omitted_variances(
    scaling: ColumnScaling,
    basis: Array,
    loadings: Array,
    model: Array,
    max_residual: float,
    block: InMemoryBackend,
) -> Array:
    """Sum Fᵢⱼ² over the rows of leverage 1."""
    candidates = np.flatnonzero(abs(_compute_residuals(scaling, 0, model, block)) <= max_residual)
    omitted = np.zeros(block.n + 1)
    for span in _split_rows(scaling, len(candidates)):
        A = block.read_dense_block(scaling, candidates[span])[:, : block.n + 1]
        Q = linalg.matmul(A, basis.T)
        is_unit_leverage = compute_row_norms(Q) ** 2 > _UNIT_LEVERAGE
        if is_unit_leverage.any():
            omitted += (linalg.matmul(Q[is_unit_leverage], loadings) ** 2).sum(axis=0)
    return omitted


def _compute_residuals(
    scaling: ColumnScaling, target: int, model: Array, block: InMemoryBackend
) -> Array:
    """Return Av - t: the residuals times the target's scale and the square roots of the weights."""
    fitted = compute_predictions(block.X, Schema(block.n), model[:-1], model[-1])
    residuals = (fitted - block.Y[target]) * scaling.scale[block.n + 1 + target]
    return residuals if block.weights is None else residuals * np.sqrt(block.weights)


def _split_rows(scaling: ColumnScaling, row_count: int) -> list[slice]:
    return split_range(0, row_count, max(_BLOCK_ELEMENTS // len(scaling.shift), _MIN_BLOCK_ROWS))
