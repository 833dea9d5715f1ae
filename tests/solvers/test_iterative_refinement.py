"""Verification and refinement, and regression tests for inaccurate fits that once passed it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import solve_in_decimals
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from gdperf import GradientDescent, InputError, LeastSquares, NormalEquation
from gdperf.inputs.in_memory_input import open_in_memory_backend
from gdperf.solvers.direct.cholesky import compute_direct_candidate
from gdperf.solvers.fallback import MethodAttempt, MethodNotApplicableError, solve_with_fallback
from gdperf.solvers.iterative_refinement import CandidateSolution, verify_candidate
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.significance_test import find_significant_directions
from gdperf.solvers.solution import LeastSquaresProblem
from gdperf.study.datasets.synthetic import make_problem

pytestmark = pytest.mark.filterwarnings("error")

parametrize_direct_estimators = pytest.mark.parametrize(
    "Estimator", [LeastSquares, lambda **options: NormalEquation(backend="numba", **options)]
)
LINE_DATA = np.array([[1.0], [2], [4], [7]]), np.array([3.0, 5, 9, 15])


def assert_exact_coefficients(model, X, y, weights=None, rtol=1e-9):
    expected = solve_in_decimals(np.asarray(X), y, weights, model.alpha, model.fit_intercept)[0][
        0, :-1
    ]
    spread = np.ptp(np.asarray(X, float), axis=0)
    scale = np.abs(expected * spread).max()
    assert_allclose(model.coef_ * spread, expected * spread, rtol=0, atol=rtol * scale)


def make_correct_candidate(row_count):
    problem = make_problem(row_count, 12)
    task = LeastSquaresProblem(open_in_memory_backend(problem.X, problem.y, None, "numpy"))
    return compute_direct_candidate(NormalSystem.from_data(task)), problem.coef


@pytest.mark.parametrize("row_count", [100, 20_000])
def test_perturbed_solution_is_refined_with_a_factor_and_rejected_without(row_count):
    correct, coef = make_correct_candidate(row_count)
    incorrect = correct._replace(thetas=correct.thetas * (1 + 1e-6))
    models, passed = verify_candidate(incorrect)
    assert passed
    assert_allclose(models[0, :-1], coef, rtol=1e-9)
    assert verify_candidate(CandidateSolution(correct.objective, correct.thetas)).passed
    assert not verify_candidate(CandidateSolution(correct.objective, incorrect.thetas)).passed


@pytest.mark.parametrize("row_count", [100, 20_000])
def test_factor_that_ignores_the_gradient_fails_verification(row_count):
    correct, _ = make_correct_candidate(row_count)
    column_mask = np.arange(13) != 3
    zero_factor = correct.factor._replace(solve=lambda g: correct.factor.solve(g * 0))
    assert not verify_candidate(
        correct._replace(thetas=correct.thetas * column_mask, factor=zero_factor)
    ).passed


def test_fallback_tries_methods_in_order_and_reports_their_names():
    correct, coef = make_correct_candidate(100)

    def raise_not_applicable():
        raise MethodNotApplicableError("not applicable")

    incorrect = MethodAttempt("b", lambda: CandidateSolution(correct.objective, 2 * correct.thetas))
    solution = solve_with_fallback(
        [MethodAttempt("a", raise_not_applicable), incorrect, MethodAttempt("c", lambda: correct)]
    )
    assert (solution.method_history, solution.converged) == (("c", ("a", "b")), True)
    assert solution.method_history.format_solver("numpy") == "c, after a and b (numpy)"
    assert_allclose(solution.models[0, :-1], coef)
    assert not solve_with_fallback([incorrect]).converged
    with pytest.raises(InputError, match="a: not applicable"):
        solve_with_fallback([MethodAttempt("a", raise_not_applicable)])


def test_fit_warns_if_no_method_passes_verification():
    correct, _ = make_correct_candidate(100)
    incorrect = MethodAttempt("b", lambda: CandidateSolution(correct.objective, 2 * correct.thetas))

    class IncorrectModel(LeastSquares):
        def _solve_problem(self, problem):
            return solve_with_fallback([incorrect])

    with pytest.warns(ConvergenceWarning):
        IncorrectModel().fit(np.eye(12), np.ones(12))


@parametrize_direct_estimators
@pytest.mark.parametrize("timestamp_columns", [[0], [0, 1]], ids=["one", "duplicated"])
def test_wide_ridge_with_timestamp_columns_is_exact(Estimator, timestamp_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((15, 40))
    X[:, timestamp_columns] = 1.7e18 + 3e16 * rng.random((15, 1))
    y = X[:, 2:6].sum(1)
    assert_exact_coefficients(Estimator(alpha=1).fit(X, y), X, y)


@parametrize_direct_estimators
@pytest.mark.parametrize("alpha", [1e-15, 1e-40])
@pytest.mark.parametrize("shape", [(3, 8), (30, 4)])
def test_alpha_below_rounding_error_selects_the_ridge_solution(Estimator, alpha, shape):
    X = np.random.default_rng(0).integers(99, size=shape) * 1.0
    X[:, 1] = 8 * X[:, 0]
    X, y = np.vstack([X, X[:1]]), np.arange(len(X) + 1.0)
    assert_exact_coefficients(Estimator(alpha=alpha).fit(X, y), X, y)


@parametrize_direct_estimators
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_extreme_magnitudes_give_exact_coefficients(Estimator, container):
    X, y = LINE_DATA
    for data, weights, alpha, slope in (
        ((X + 1e6, y), [1, 1e24, 1, 1], 0, 2),
        ((X + 1e6, y), [1e-30, 1, 1e-30, 1e-30], 0, 2),
        ((X * 1e-160, y * 1e-160), None, 0, 2),
        ((X * 1e300, y * 1e300), None, 0, 2),
        ((X, y), [1e-320] * 4, 0, 2),
        ((X, y), [1e308] * 4, 1e308, 42 / 22),
        ((X, y), None, 1e250, 42e-250),
        ((X * 1e-200, y), None, 1, 42e-200),
    ):
        model = Estimator(alpha=alpha).fit(container(data[0]), data[1], weights)
        assert_allclose(model.coef_, slope, rtol=1e-9)


@pytest.mark.parametrize("Estimator", [LeastSquares, NormalEquation, GradientDescent])
@pytest.mark.parametrize(
    ("x_unit", "y_unit", "message"),
    [
        (1e-200, 1e200, "column 'x'.*coefficient that overflows"),
        (1e200, 1e-200, "column 'x'.*coefficient that overflows or underflows"),
        (2.5e307, 1, "column 'x'.*sums overflow"),
    ],
)
def test_overflow_and_underflow_errors_name_the_column(Estimator, x_unit, y_unit, message):
    with pytest.raises(InputError, match=message):
        Estimator().fit(pd.DataFrame({"x": LINE_DATA[0][:, 0] * x_unit}), LINE_DATA[1] * y_unit)


@parametrize_direct_estimators
def test_signal_within_the_rounding_of_float32_is_fitted(Estimator):
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2025, 2_000) * 1.0
    X = (year[:, None] ** [1, 2, 3]).astype(np.float32)
    noise = 0.1 * rng.standard_normal(len(X))
    y = ((year - 2007) / 10) ** 3 + noise
    model = Estimator().fit(X, y)
    assert model.rank_ == 3
    assert_exact_coefficients(model, X, y)
    assert Estimator().fit(X, year + noise).rank_ < 3


@parametrize_direct_estimators
@pytest.mark.parametrize("noise", [0, 0.1])
def test_rank_excludes_rounded_duplicate_and_includes_small_exact_difference(Estimator, noise):
    rng = np.random.default_rng(0)
    a = rng.standard_normal(200).astype(np.float32)
    net, fee = rng.integers(8e6, size=200) / 2, rng.integers(3, size=200) / 2
    X = pd.DataFrame({"a": a, "b": a + 2, "net": net, "gross": net + fee})
    model = Estimator().fit(X, a + 10 * fee + noise * rng.standard_normal(200))
    assert_allclose(model.coef_, [0.5, 0.5, -10, 10], rtol=0.02)
    assert model.rank_ == 3


@parametrize_direct_estimators
def test_nearly_constant_column_is_kept_only_if_the_target_depends_on_it(Estimator):
    rng = np.random.default_rng(0)
    a, bit = rng.standard_normal(300), rng.integers(2, size=300)
    X = np.c_[a, 2.0**53 + 2 * bit]
    assert_allclose(Estimator().fit(X, a).coef_, [1, 0], atol=1e-12)
    assert_allclose(Estimator().fit(X, a + 6 * bit).coef_, [1, 3], rtol=1e-9)


@parametrize_direct_estimators
def test_weak_direction_does_not_perturb_one_hot_coefficients(Estimator):
    rng = np.random.default_rng(0)
    start, duration = np.round(1.7e15 + 3e13 * rng.random(300)), rng.integers(90, size=300)
    X = np.c_[start, start + duration, np.eye(5)[np.arange(300) % 5]]
    y = duration + X[:, 2] + 0.1 * rng.standard_normal(300)
    expected = solve_in_decimals(X, y)[0][0, :-1]
    assert_allclose(Estimator().fit(X, y).coef_, expected, rtol=1e-6)


def test_significance_test_rejects_noise_and_detects_masked_effects():
    residuals = np.random.default_rng(0).standard_normal((2_000, 30))
    costs = (residuals**2).sum(1)
    assert not find_significant_directions(residuals[:, :3], costs, 30).any()
    components = np.array([[1e4, 12, 1]])  # the second is significant only without the first
    assert find_significant_directions(components, np.array([1e8 + 144 + 99]), 100).tolist() == [
        1,
        1,
        0,
    ]


@pytest.mark.parametrize("ridge_sigma", [1e-12, 1e-11, 1e-9])
def test_a_weak_direction_is_kept_under_a_ridge_that_dominates_it(ridge_sigma):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100, 3)), rng.standard_normal(100)
    X[:, 1] = X[:, 0] + 0.05 * ridge_sigma * X[:, 1]
    alpha = 100 * ridge_sigma**2
    expected = solve_in_decimals(X, y[:, None], alpha=alpha)[0][0, :-1]
    error = LeastSquares(alpha=alpha).fit(X, y).coef_ - expected
    assert np.abs(error).max() < 1e-8 * np.abs(expected).max()
