"""`LeastSquares(goal="predictions")` stops within 1% of the minimum loss, on any input."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from weak_signal import make_weak_signal_problem

from gdperf import InputError, LeastSquares
from gdperf.study.datasets.sampled import sample_problem

SEED_COUNT = int(os.environ.get("GDPERF_DESCENT_SEEDS", 60))


def compute_loss(model, X, y, weights=1.0):
    squared_errors = ((model.predict(X) - y).T ** 2 * weights).sum(axis=-1)
    return squared_errors + model.alpha * (model.coef_**2).sum(axis=-1)


def fit_within_tolerance(X, y, weights=None, **options):
    model = LeastSquares(goal="predictions", **options).fit(X, y, weights)
    exact = LeastSquares(**options).fit(X, y, weights)
    loss, min_loss = (
        compute_loss(m, X, y, 1 if weights is None else weights) for m in (model, exact)
    )
    assert np.all(loss <= 1.01 * min_loss)
    return model, exact


@pytest.fixture(scope="module")
def problem():
    return sample_problem(9_000, 300, condition=100)


@pytest.mark.parametrize("seed", range(0, 2 * SEED_COUNT, 5))  # those that are large enough
def test_held_out_rmse_is_within_one_percent(seed):
    _, X, y, X_test, y_test, alpha = make_weak_signal_problem(seed)
    model, exact = fit_within_tolerance(X, y, alpha=alpha)
    rmse, exact_rmse = (np.linalg.norm(fit.predict(X_test) - y_test) for fit in (model, exact))
    assert rmse <= 1.01 * exact_rmse


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32, pd.DataFrame])
@pytest.mark.parametrize("options", [{}, {"alpha": 50.0}, {"fit_intercept": False}], ids=str)
def test_dense_data_takes_a_few_sketched_steps(problem, convert, options):
    model, exact = fit_within_tolerance(convert(problem.X), problem.y, **options)
    assert model.solver_.startswith("conjugate gradient preconditioned by an int16 sketch of 1/")
    assert model.n_iter_ <= 6
    assert exact.n_iter_ is None


def test_weights_and_several_targets():
    problem = sample_problem(9_000, 700)  # each target's passes cost extra, so XᵀX must cost more
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=len(problem.y)) * (rng.random(len(problem.y)) > 0.2)
    Y = np.column_stack([problem.y, 1e6 + 1e-3 * (problem.X[:, 0] + problem.y)])
    model, _ = fit_within_tolerance(problem.X, Y, weights)
    assert model.n_iter_ is not None


@pytest.mark.parametrize("weight", [1.0, 1e-6])
def test_strong_ridge_needs_no_sketch(problem, weight):
    weights = np.full(len(problem.y), weight)
    model, _ = fit_within_tolerance(problem.X, problem.y, weights, alpha=1e4 * weight)
    assert model.solver_.startswith("conjugate gradient preconditioned by the ridge")


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_strong_ridge_with_unequal_and_constant_columns(problem, seed, fit_intercept):
    rng = np.random.default_rng(seed)
    X = problem.X * 10 ** rng.uniform(-4, 0, 300) * (rng.random(300) > 0.05)
    model, _ = fit_within_tolerance(X, problem.y, alpha=5e3, fit_intercept=fit_intercept)
    assert "the ridge" in model.solver_


def test_noise_free_target_is_fitted_to_eight_digits(problem):
    y = problem.X @ problem.coef
    model = LeastSquares(goal="predictions").fit(problem.X, y)
    assert np.linalg.norm(model.predict(problem.X) - y) < 1e-8 * np.linalg.norm(y)


@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.parametrize("as_frame", [False, True])
def test_many_levels_are_preconditioned_by_the_diagonal(as_frame, alpha):
    rng = np.random.default_rng(0)
    codes = rng.integers(2_000, size=(2, 30_000))
    y = rng.normal(size=2_000)[codes].sum(axis=0) + rng.normal(size=30_000)
    X = pd.DataFrame({"a": pd.Categorical(codes[0]), "b": pd.Categorical(codes[1])})
    if not as_frame:
        X = sparse.hstack([sparse.eye_array(2_000).tocsr()[row] for row in codes], "csr")
    model, _ = fit_within_tolerance(X, y, alpha=alpha)
    assert model.solver_.startswith("conjugate gradient preconditioned by the diagonal")


def test_steps_that_stall_are_followed_by_the_exact_method():
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(1_200, 1_300))
        * np.geomspace(1, 1e-4, 1_300)
        @ rng.normal(size=(1_300,) * 2)
    )
    model, _ = fit_within_tolerance(X, rng.normal(size=1_200), alpha=1e-2)
    assert ", after conjugate gradient preconditioned by the diagonal" in model.solver_
    assert model.n_iter_ is None


def test_small_data_is_solved_exactly(problem):
    model, exact = fit_within_tolerance(problem.X[:500, :20], problem.y[:500])
    assert_array_equal(model.coef_, exact.coef_)
    assert (model.solver_, model.n_iter_) == (exact.solver_, None)


@pytest.mark.parametrize("alpha", [0.0, 1e4])
def test_nan_is_reported_with_its_column(problem, alpha):
    X = problem.X.copy()
    X[4_321, 17] = np.nan
    with pytest.raises(InputError, match=r"column 17.*NaN"):
        LeastSquares(alpha=alpha, goal="predictions").fit(X, problem.y)


def test_unknown_goal_is_rejected():
    with pytest.raises(InputError, match=r"goal must be .*'predictions'.*not 'fast'"):
        LeastSquares(goal="fast").fit([[1], [2]], [1, 2])
