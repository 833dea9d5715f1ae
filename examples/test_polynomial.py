"""An experiment of your own: what does the degree of a polynomial cost each solver?

The columns x, x², x³, … grow more alike with each degree, so the condition number rises. Copy this
file into any project where gdperf is installed, and run one of:

    gdperf run test_polynomial.py    # saves a run in results/, and its report in reports/
    pytest test_polynomial.py        # saves a run, for `gdperf report` and `gdperf diff`
"""

import numpy as np
import pytest

ROW_COUNT = 2_000


def solve_by_inverse(X, y):
    return np.linalg.inv(X.T @ X) @ (X.T @ y)


def run_descent(X, y, epochs=500):
    rate = 1 / np.square(X).sum()  # the trace of XᵀX bounds its largest eigenvalue
    w = np.zeros(X.shape[1])
    for _ in range(epochs):
        w -= rate * X.T @ (X @ w - y)
    return w


@pytest.mark.parametrize("degree", [1, 2, 4, 8, 10])
def test_fit(study, degree):
    """Fit a noisy sine by a polynomial."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, ROW_COUNT)
    X = x[:, None] ** np.arange(1, degree + 1)
    y = np.sin(4 * x) + rng.normal(0, 0.1, ROW_COUNT)

    results = study.benchmark_solvers(X, y, [solve_by_inverse, run_descent, "lstsq"])

    # A solver that misses the goal is a finding. Assert only what should fail the test.
    assert results["lstsq"].status in ("right", "skipped")
