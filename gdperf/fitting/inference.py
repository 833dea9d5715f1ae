"""Standard errors, tests and intervals, shared by `summarize` and the command line."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from gdperf.arrays import Array, compute_row_norms
from gdperf.backends.protocol import InMemoryBackend, Merge
from gdperf.errors import InputError
from gdperf.fitting.robust_errors import compute_sandwich_errors, find_unestimable_errors
from gdperf.solvers.covariance import Covariance
from gdperf.solvers.objective import to_scaled_models

# Descent's residual on noiseless data, relative to the target's norm.
_MAX_RELATIVE_ITERATIVE_ERROR = 1e-5


class Inference(NamedTuple):
    """Each field has a row (w, b) per target, with NaN where an error cannot be estimated."""

    coefficient: Array
    standard_error: Array
    t: Array
    p_value: Array
    lower: Array
    upper: Array


def compute_inference(
    covariance: Covariance,
    models: Array,
    robust: bool = False,
    confidence: float = 0.95,
    intercepts: Array | float | None = None,
) -> Inference:
    """Compute the statistics of `models`, which must be the exact fit of `covariance`'s data.

    If that data was shifted, `intercepts` are the values to report, in the original units.
    """
    objective = covariance.objective
    sum_counts: Merge[int] = sum
    row_count = objective.backend.reduce_blocks(_count_weighted_rows, sum_counts) or 0
    degrees_of_freedom = row_count - covariance.rank
    if degrees_of_freedom < 1:
        raise InputError(
            f"Standard errors need more rows than independent terms, but there are {row_count:,} "
            f"rows for {covariance.rank:,} terms. No degrees of freedom remain for the noise."
        )
    costs, excess_costs = _measure_costs(covariance, models, degrees_of_freedom)
    deviations = np.sqrt(costs / degrees_of_freedom)
    if robust:
        errors = compute_sandwich_errors(covariance, models)
        errors *= np.sqrt(row_count / degrees_of_freedom)
        unestimable = find_unestimable_errors(covariance, models[0], deviations[0], excess_costs[0])
        errors[:, unestimable] = np.nan
    else:
        errors = np.outer(deviations, compute_row_norms(covariance.loadings.T))
    errors *= covariance.units / objective.target_scales[:, None]
    errors[:, ~covariance.identifiable_mask] = np.nan

    if intercepts is not None:
        models = np.column_stack([models[:, :-1], np.atleast_1d(intercepts)])
    t, half_widths = models / errors, errors * stdtrit(degrees_of_freedom, (1 + confidence) / 2)
    p_values = 2 * stdtr(degrees_of_freedom, -np.abs(t))
    return Inference(models, errors, t, p_values, models - half_widths, models + half_widths)


def _measure_costs(
    covariance: Covariance, models: Array, degrees_of_freedom: int
) -> tuple[Array, Array]:
    """Return each target's minimum cost, and its model's excess over that, from one pass."""
    objective, scaling = covariance.objective, covariance.objective.scaling
    sums = objective.backend.compute_gradients(scaling, to_scaled_models(scaling, models))
    gradients = objective.to_theta_gradient(sums[:, :-1])
    excess = compute_row_norms(np.einsum("kn,rn->kr", gradients, covariance.root)) ** 2
    costs = np.maximum(sums[:, -1] - excess, 0)
    allowance = (_MAX_RELATIVE_ITERATIVE_ERROR * objective.target_norms) ** 2
    # An excess of one variance is a distance of one standard error from the best fit.
    if not (excess <= costs / degrees_of_freedom + allowance).all():
        raise InputError(
            "The model is not the least-squares fit of this X, y and sample_weight, so the "
            "standard errors would be invalid. Pass its training data, and fit it with an exact "
            "solver such as LeastSquares."
        )
    return costs, excess


def _count_weighted_rows(block: InMemoryBackend) -> int:
    return block.m if block.weights is None else int(np.count_nonzero(block.weights))
