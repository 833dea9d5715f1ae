"""Selection of the column scaling for the first pass, which also detects NaN and infinity."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import ColumnStatistics
from gdperf.backends.sufficient_statistics import ColumnMoments, SufficientStatistics
from gdperf.errors import InputError
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem, NotFiniteError

# The limit on mean² / mean square in a column. Centering then cancels at most one digit.
_MAX_MEAN_FRACTION = 0.9
_MAX_SCALE_EXPONENT = 1000  # below float64's 1023, so that products with a scale do not overflow
# Above this, or below its reciprocal, the squares may overflow or underflow.
_MAX_TOTAL_WEIGHT = 1e200


def compute_statistics(
    problem: LeastSquaresProblem, standardize: bool = True
) -> SufficientStatistics:
    """Return the sufficient statistics of all the rows, in a scaling selected for them."""
    return run_scaled_pass(problem, problem.backend.compute_sufficient_statistics, standardize)


def run_scaled_pass[Sums: (ColumnMoments, SufficientStatistics)](
    problem: LeastSquaresProblem, first_pass: Callable[[ColumnScaling], Sums], standardize: bool
) -> Sums:
    """Run `first_pass` scaled by a row sample, and repeat it if the sample was unrepresentative."""
    statistics = problem.backend.compute_column_statistics(use_sample=True)
    if not statistics.covers_all_rows:
        if statistics.spread.all():  # a column that is constant in the sample may vary elsewhere
            result = first_pass(select_scaling(problem, statistics, standardize))
            if _is_well_scaled(problem, result.moments, standardize):
                return result
        statistics = problem.backend.compute_column_statistics(use_sample=False)

    _require_usable_weight(statistics.total_weight)
    if not np.isfinite(statistics.spread).all():
        _raise_column_error(problem, statistics.spread)
    result = first_pass(select_scaling(problem, statistics, standardize))
    squares = result.moments.squares
    if not np.isfinite(squares).all():
        _raise_column_error(problem, squares)
    return result


def select_scaling(
    problem: LeastSquaresProblem, statistics: ColumnStatistics, standardize: bool
) -> ColumnScaling:
    """Return a scaling to about unit spread, and to about zero mean if there is an intercept."""
    if not standardize:
        return ColumnScaling(np.zeros(len(statistics.mean)), np.ones(len(statistics.mean)))
    return build_scaling(statistics, problem.backend.shape.n, centered=problem.fit_intercept)


def build_scaling(
    statistics: ColumnStatistics, intercept_index: int, centered: bool
) -> ColumnScaling:
    """Return a scaling by powers of two that leaves the column at `intercept_index` unchanged."""
    shift, magnitude = np.zeros(len(statistics.mean)), statistics.spread
    if centered:
        shift = statistics.mean.copy()
    else:
        magnitude = magnitude + np.abs(statistics.mean)
    scale = np.ldexp(1.0, np.minimum(-np.frexp(magnitude)[1], _MAX_SCALE_EXPONENT))
    shift[intercept_index], scale[intercept_index] = 0, 1
    return ColumnScaling(shift, scale)


def _is_well_scaled(
    problem: LeastSquaresProblem, moments: ColumnMoments, standardize: bool
) -> bool:
    _, sums, squares = moments
    n = problem.backend.shape.n
    if not (np.isfinite(squares).all() and 1 / _MAX_TOTAL_WEIGHT < squares[n] < _MAX_TOTAL_WEIGHT):
        return False
    has_large_mean = sums * (sums / squares[n]) > _MAX_MEAN_FRACTION * squares
    has_large_mean[n] = False
    return not (problem.fit_intercept and standardize and has_large_mean.any())


def _require_usable_weight(weight: float) -> None:
    if not weight:
        raise InputError("There is nothing to fit: X has no rows, or every sample_weight is zero.")
    if not 1 / _MAX_TOTAL_WEIGHT < weight < _MAX_TOTAL_WEIGHT:
        raise InputError(
            f"sample_weight sums to {weight:g}, so the weighted squares would overflow or "
            "underflow. Divide it, and alpha, by its largest value."
        )


def _raise_column_error(problem: LeastSquaresProblem, totals: Array) -> NoReturn:
    """Distinguish NaN and infinity from overflow, by a pass at a scale too small to overflow."""
    scale = np.full(len(totals), 2.0**-_MAX_SCALE_EXPONENT)
    scale[problem.backend.shape.n] = 1
    sums = problem.backend.compute_moments(ColumnScaling(np.zeros(len(totals)), scale))[0]
    if not np.isfinite(sums).all():
        raise NotFiniteError(int(np.isfinite(sums).argmin()))
    reason = "has values so large that their sums overflow float64. Express them in a larger unit."
    raise ColumnError(int(np.isfinite(totals).argmin()), reason)
