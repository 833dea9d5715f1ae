"""Shrinkage that keeps a streaming model from predicting worse than the mean after few rows.

Each batch is predicted before it is learned from (progressive validation). Regressing the targets
on those predictions gives the factor by which the model is best multiplied.
"""

import operator
from typing import NamedTuple, Self

import numpy as np

from gdperf.arrays import TINY, Array, dot
from gdperf.solvers.iterative.coordinates import RunningStatistics
from gdperf.solvers.solution import LeastSquaresProblem

# The factor is reduced by this many standard errors, so that a spurious fit is seldom kept.
_STANDARD_ERROR_MARGIN = 2
# Of a column's spread in one batch. A rare level's second row multiplies it by √2, which is normal.
_MAX_SPREAD_GROWTH = 1.5


class ValidationMoments(NamedTuple):
    """Running means of p², pt and t², for a prediction p and its target t, both centered.

    Recent rows have more weight, as in the average of the iterates. The defaults mean no rows.
    """

    prediction_squares: Array | float = 0.0
    products: Array | float = 0.0
    target_squares: Array | float = 0.0
    weight: float = 0.0  # the fraction of the average whose rows were predicted before training
    squared_weight: float = 0.0  # the sum of those rows' squared weights in the average
    product_variance: Array | float = 0.0  # of `products`, if p and t were independent

    def add_batch(self, means: Array, row_count: float, decay: float) -> Self:
        """Return `decay` times these moments plus (1 - `decay`) times a batch's three `means`."""
        (pp, _, tt), weight = means, 1 - decay
        squared_weight = weight**2 / row_count
        batch = *(weight * means), weight, squared_weight, squared_weight * pp * tt
        return type(self)(*map(operator.add, self.decay_weights(decay), batch, strict=True))

    def decay_weights(self, decay: float) -> Self:
        """Return the moments with each row's weight multiplied by `decay`."""
        return type(self)(
            decay * self.prediction_squares,
            decay * self.products,
            decay * self.target_squares,
            decay * self.weight,
            decay**2 * self.squared_weight,
            decay**2 * self.product_variance,
        )

    def compute_factors(self) -> Array:
        """Return a factor in [0, 1] for each target. Rows that were never predicted count as 1."""
        pp, pt, tt = np.atleast_1d(self.prediction_squares, self.products, self.target_squares)
        slope = pt / (pp + TINY)
        residual_squares = np.maximum(tt - slope * pt, 0)
        slope_variance = residual_squares / (pp + TINY) * self.squared_weight
        standard_error = np.sqrt(slope_variance) / (self.weight + TINY)
        # One outlying row can fit a slope exactly, but it is only one standard error of evidence.
        is_significant = pt > _STANDARD_ERROR_MARGIN * np.sqrt(np.abs(self.product_variance))
        factors = np.clip(slope - _STANDARD_ERROR_MARGIN * standard_error, 0, 1) * is_significant
        return self.weight * factors + 1 - self.weight


def compute_damping_factors(
    before: RunningStatistics, after: RunningStatistics, problem: LeastSquaresProblem
) -> Array:
    """Return old / new spread for each column whose spread grew beyond the limit, and else 1.

    Its coefficient was learned from a small part of its range, and may be only noise beyond that.
    """
    n = problem.backend.shape.n
    old_spread, new_spread = before.std[:n], after.std[:n]
    if not problem.fit_intercept:
        old_spread = np.hypot(old_spread, before.mean[:n])
        new_spread = np.hypot(new_spread, after.mean[:n])
    exceeds_growth_limit = (new_spread > _MAX_SPREAD_GROWTH * old_spread) & (old_spread > 0)
    return np.divide(old_spread, new_spread, np.ones(n), where=exceeds_growth_limit)


def damp_columns(
    models: Array, factors: Array, before: RunningStatistics, problem: LeastSquaresProblem
) -> Array:
    """Multiply w by `factors`, and keep the prediction at the earlier rows' mean."""
    damped = models.copy()
    damped[:, :-1] *= factors
    if problem.fit_intercept:
        damped[:, -1] += dot(models[:, :-1] - damped[:, :-1], before.mean[: len(factors)])
    return damped
