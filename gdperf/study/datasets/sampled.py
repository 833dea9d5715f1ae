"""Synthetic problems with the noise and the sampling error of real data."""

from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import HeldOut, Problem

# Two fits are compared on the same rows, so this many determine their RMSE ratio to about 0.2%.
HELD_OUT_ROWS = 5_000
# The exact fit comes from XᵀX, which keeps 16 - 2 log κ digits before it is refined.
MAX_CONDITION = 1e6
_INTERCEPT = 1.0
_MAX_DENSE_EIGENSOLVER_FEATURES = 200  # up to here, computing all eigenvalues is faster than eigsh


def sample_problem(
    rows: int,
    features: int,
    condition: float = 10.0,
    r_squared: float = 0.8,
    seed: int = 0,
    signal_position: float = -1.0,
) -> Problem:
    """Draw rows independently from a population, and add noise that is independent of them.

    The population is Gaussian, and its standard deviations along its principal axes fall in
    geometric progression.

    Parameters
    ----------
    rows, features : int
        The shape of X.
    condition : float
        κ of the population. The sample's κ is larger, and grows as rows / features decreases.
    r_squared : float
        The fraction of the variance of y that the true coefficients explain.
    seed : int
        The same seed gives the same problem.
    signal_position : float
        Where in the spectrum the signal lies. An axis with standard deviation σ explains a variance
        proportional to σ^(-2 signal_position). At -1 the true coefficients are isotropic, and the
        strong axes explain most. At 0 all explain the same, and at 1 the weak axes explain most.

    Returns
    -------
    Problem
        With the sample's exact least-squares fit, its measured κ, and additional held-out rows.

    Examples
    --------
    >>> problem = sample_problem(2_000, 20, condition=10)
    >>> round(problem.condition)
    10
    """
    if not (rows > features + 1 >= 2 and 1 <= condition <= MAX_CONDITION and 0 < r_squared <= 1):
        raise InputError(
            "A sampled problem needs rows > features + 1, features ≥ 1, "
            f"1 ≤ condition ≤ {MAX_CONDITION:,.0f} and 0 < r_squared ≤ 1; "
            f"got {rows=}, {features=}, {condition=}, {r_squared=}."
        )
    if not -1 <= signal_position <= 1:
        raise InputError(f"signal_position must be from -1 to 1, not {signal_position!r}.")
    rng = np.random.default_rng(seed)
    standard_deviations = rng.permutation(np.geomspace(1, 1 / condition, features))
    standard_deviations /= np.sqrt(np.mean(standard_deviations**2))
    X = rng.standard_normal((rows + HELD_OUT_ROWS, features))
    X *= standard_deviations
    # A cosine transform is a rotation that mixes all the columns, in O(mn log n) and in place.
    X = scipy.fft.dct(X, norm="ortho", overwrite_x=True, workers=-1)

    along_axes = scipy.fft.idct(rng.standard_normal(features), norm="ortho")
    along_axes /= standard_deviations ** (1 + signal_position)
    signal = X @ scipy.fft.dct(along_axes, norm="ortho")
    noise = np.sqrt(1 / r_squared - 1) * rng.standard_normal(len(X))
    y = _INTERCEPT + signal / signal.std() + noise

    held_out = HeldOut(X[rows:], y[rows:])
    X, y = X[:rows], y[:rows]
    coef, intercept, measured_condition = _compute_exact_fit(X, y)
    return Problem(X, y, coef, intercept, held_out, measured_condition, "synthetic sample", seed)


def _compute_exact_fit(X: Array, y: Array) -> tuple[Array, float, float]:
    """Return the coefficients, intercept and κ, using only NumPy and SciPy and no copy of X."""
    mean = X.mean(axis=0)
    correlation = X.T @ X
    correlation -= np.outer(len(X) * mean, mean)  # the means are near zero, so nothing cancels
    column_norms = np.sqrt(correlation.diagonal())
    correlation /= np.outer(column_norms, column_norms)
    factor = scipy.linalg.cho_factor(correlation, check_finite=False)

    def solve(vector: Array) -> Array:
        return scipy.linalg.cho_solve(factor, vector, check_finite=False)

    coef = np.zeros(X.shape[1])
    for _ in range(3):  # the first pass solves, and the others refine
        residual = y - X @ coef
        residual -= residual.mean()
        coef += solve(residual @ X / column_norms) / column_norms
    return coef, float(y.mean() - mean @ coef), _compute_condition_number(correlation, solve)


def _compute_condition_number(correlation: Array, solve: Callable[[Array], Array]) -> float:
    n = len(correlation)
    if n <= _MAX_DENSE_EIGENSOLVER_FEATURES:
        return float(np.sqrt(np.linalg.cond(correlation)))
    inverse = LinearOperator((n, n), solve, dtype=float)
    largest, largest_of_inverse = (
        eigsh(matrix, 1, v0=np.ones(n), tol=0.02, return_eigenvectors=False)[0]
        for matrix in (correlation, inverse)
    )
    return float(np.sqrt(largest * largest_of_inverse))
