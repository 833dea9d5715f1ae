"""StochasticGradientDescent, compared with the exact fit's error on held-out rows."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gdperf import DivergenceError, GradientDescent, InputError, LeastSquares
from gdperf import StochasticGradientDescent as SGD
from gdperf.study.datasets.sampled import sample_problem

EXPECTED_FAILED_CHECKS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "repeated rows are visited in another order"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks([SGD()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def compute_rmse(model, X, y, weights=None):
    return np.sqrt(np.average((model.predict(X) - y) ** 2, axis=0, weights=weights))


def make_mixed_data(m, seed=0):
    """Return unscaled numeric columns and one-hot columns, some of them rare."""
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal((m, 3)) * [1, 1e3, 1e-3] + [0, 1e6, 1]
    codes = np.minimum(rng.geometric(0.1, m), 70) - 1
    X = np.c_[numbers, np.eye(70)[codes]]
    signal = numbers @ [1, 1e-3, -1e3] + np.sin(codes)
    return X, signal + rng.standard_normal(m), codes


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 1}, {"batch_size": 7, "alpha": 30}])
def test_iterates_do_not_depend_on_container(backend, options):
    X, y, codes = make_mixed_data(301)
    Y, weights = np.c_[y, X[:, 0]], np.random.default_rng(1).exponential(size=len(y)).round(1)
    frame = pd.DataFrame(X[:, :3]).assign(level=pd.Categorical(codes, range(70)))
    options = {"max_epochs": 3, "tol": 0, "random_state": 0, **options}
    expected = SGD(backend="numpy", **options).fit(X, Y, weights)
    for container in X, np.asfortranarray(X), pd.DataFrame(X), sparse.csr_array(X), frame:
        model = SGD(backend=backend, **options).fit(container, Y, weights)
        assert_allclose(model.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
        assert_allclose(model.loss_curve_, expected.loss_curve_, rtol=1e-8)
        assert model.solver_.endswith(f"{backend})")


def make_difficult_data(kind, m=12_000):
    rng = np.random.default_rng(0)
    X, y, _ = make_mixed_data(m)
    weights = np.ones(m)
    if kind == "heavy tails":
        X[:, :3] = rng.lognormal(0, 1.5, (m, 3))
        y = np.log(X[:, :3]).sum(1) / 10 + X[:, :3].sum(1) / 5 + rng.standard_t(4, m)
    elif kind == "skewed weights":  # y is nonlinear, so the best linear fit depends on the weights
        weights, y = np.exp(1.5 * X[:, 0]), y + X[:, 0] ** 2 / 4
    elif kind == "a weak direction":
        X[:, 2] = X[:, 0] + 0.02 * (latent := rng.standard_normal(m))
        y = latent + X[:, 0] + rng.standard_normal(m)
    elif kind == "a shared factor":
        X = rng.standard_normal((m, 1)) + 0.1 * rng.standard_normal((m, 40))
        y = X @ rng.standard_normal(40) + rng.standard_normal(m)
    elif kind == "extreme units":
        X, y = X * 1e-160, y * 1e120
    return X, y, weights


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "heavy tails",
        "skewed weights",
        "a weak direction",
        "a shared factor",
        "extreme units",
    ],
)
def test_unscaled_sorted_rows_reach_exact_held_out_rmse(kind):
    X, y, weights = make_difficult_data(kind)
    train = np.argsort(y[:8_000])
    rows, held_out = (X[train], y[train], weights[train]), (X[8_000:], y[8_000:], weights[8_000:])
    model = SGD(random_state=0).fit(*rows)
    assert model.converged_
    assert compute_rmse(model, *held_out) < 1.01 * compute_rmse(
        LeastSquares().fit(*rows), *held_out
    )


@pytest.mark.parametrize("options", [{}, {"batch_size": 64}, {"average": False}])
@pytest.mark.parametrize("condition", [1, 100])
def test_stopping_rule_reaches_exact_rmse_within_one_percent(condition, options):
    problem = sample_problem(5_000, 100, condition)
    model = SGD(random_state=0, **options).fit(problem.X, problem.y)
    exact = LeastSquares().fit(problem.X, problem.y)
    assert compute_rmse(model, *problem.held_out) < 1.01 * compute_rmse(exact, *problem.held_out)
    assert model.n_iter_ < (100 if options else 10)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [100, 1e4])
def test_ridge_fit_matches_exact_fit(alpha, fit_intercept):
    problem = sample_problem(2_000, 20, condition=3)
    X, options = (
        problem.X * np.geomspace(0.1, 10, 20),
        {"alpha": alpha, "fit_intercept": fit_intercept},
    )
    model = SGD(max_epochs=100, tol=0, random_state=0, backend="numba", **options).fit(X, problem.y)
    exact = LeastSquares(**options).fit(X, problem.y)
    assert compute_rmse(model, X, exact.predict(X)) < 0.02 * exact.predict(X).std()
    assert_allclose(
        model.loss_curve_[-1],
        compute_rmse(model, X, problem.y) ** 2 + alpha * model.coef_ @ model.coef_ / 2_000,
    )


def test_full_batch_matches_plain_gradient_descent():
    X, y, _ = make_mixed_data(50)
    options = {"learning_rate": 0.1, "max_epochs": 9, "tol": 0, "standardize": False}
    model = SGD(batch_size=50, average=False, **options).fit(X[:, 2:], y)
    textbook = GradientDescent(momentum=False, **options).fit(X[:, 2:], y)
    assert_allclose(model.coef_, textbook.coef_, atol=1e-12)
    assert_allclose(model.loss_curve_, textbook.loss_curve_)


def test_callback_reports_epochs_and_warm_start_resumes():
    X, y, _ = make_mixed_data(1_000)
    history = []
    model = SGD(random_state=0, warm_start=True, callback=lambda *e: history.append(e)).fit(X, y)
    epochs, coefficients, losses = zip(*history, strict=True)
    assert epochs == tuple(range(1, model.n_iter_ + 1))
    assert_allclose(losses, [np.mean((X @ c[:-1] + c[-1] - y) ** 2) for c in coefficients])
    model.set_params(learning_rate=1e-12, max_epochs=1, tol=0).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], coefficients[-1], rtol=1e-5)


def test_random_state_makes_fit_reproducible():
    X, y, _ = make_mixed_data(300)
    first, repeated, other = (
        SGD(random_state=seed, tol=0, max_epochs=3).fit(X, y).coef_ for seed in (1, 1, 2)
    )
    assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_divergence_and_nonconvergence_are_reported():
    X, y, _ = make_mixed_data(300)
    with pytest.raises(DivergenceError, match="'auto'") as error_info:
        SGD(learning_rate=1.0).fit(X, y)
    assert len(error_info.value.losses) == 1
    with pytest.warns(ConvergenceWarning, match="did not converge to tol=0.002 in 2 epochs"):
        SGD(max_epochs=2).fit(X, y)


def test_dask_input_is_rejected_with_reason():
    array = pytest.importorskip("dask.array")
    X = array.ones((20, 2), chunks=10)
    with pytest.raises(InputError, match="each step depends on the previous one"):
        SGD().fit(X, X[:, 0])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_partial_fit_learns_columns_absent_from_first_batch(convert):
    X, y, _ = make_mixed_data(24_000)
    model = SGD(random_state=0, backend="numba")
    for start, stop in pairwise([0, 1, 3, *range(500, 20_001, 500)]):
        model = pickle.loads(pickle.dumps(model.partial_fit(convert(X[start:stop]), y[start:stop])))
    exact, held_out = LeastSquares().fit(X[:20_000], y[:20_000]), (X[20_000:], y[20_000:])
    assert compute_rmse(model, *held_out) < 1.01 * compute_rmse(exact, *held_out)


@pytest.mark.parametrize("seed", range(30))
def test_fifty_single_rows_predict_no_worse_than_their_mean(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2_050, rng.choice([1, 3, 10, 60])))
    match seed % 5:
        case 0:  # the first rows underestimate a column's variance
            X[: rng.integers(2, 20), 0] = 1
            X[1, 0] = 1.0001
        case 1:
            X = np.exp(1.5 * X)
        case 2:
            X = 1.0 * (X > 1.5)
    signal = X @ rng.normal(size=X.shape[1]) * (seed % 5 != 3)
    y = 50 + signal + 10 ** rng.uniform(-1, 0.5) * rng.normal(size=len(X))
    model = SGD(random_state=seed)
    for index in range(50):
        model.partial_fit(X[index : index + 1], y[index : index + 1])
    mean_rmse = np.sqrt(np.mean((y[50:] - y[:50].mean()) ** 2))
    assert compute_rmse(model, X[50:], y[50:]) <= 1.001 * mean_rmse


def test_single_row_batches_learn_strong_signal():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 3))
    X[:2, 0] = 1, 1.0001
    y = X @ [2, 1, 3] + rng.normal(size=len(X))
    model = SGD(random_state=0)
    for index in range(200):
        model.partial_fit(X[index : index + 1], y[index : index + 1])
    assert compute_rmse(model, X[200:], y[200:]) < 1.15


def test_a_single_row_after_fit_keeps_the_model():
    X, y, _ = make_mixed_data(5_000)
    model = SGD(random_state=0).fit(X[1:], y[1:])
    initial_rmse = compute_rmse(model, X, y)
    assert compute_rmse(model.partial_fit(X[:1], y[:1]), X, y) < 1.001 * initial_rmse


def test_outlier_row_preserves_converged_coefficient():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(5_100, 3)), [5, 1, 1]
    X[5_000, 0] = 300
    y = X @ w + 0.1 * rng.normal(size=len(X))
    model = SGD(random_state=0).fit(X[:5_000], y[:5_000]).partial_fit(X[5_000:], y[5_000:])
    assert compute_rmse(model, X[:5_000], y[:5_000]) < 0.11


def test_zero_weight_batch_leaves_state_unchanged():
    X, y, _ = make_mixed_data(200)
    model, control = (SGD(random_state=0).partial_fit(X, y) for _ in range(2))
    model.partial_fit(X[:5], np.zeros(5), np.zeros(5))
    assert_array_equal(model.partial_fit(X, y).coef_, control.partial_fit(X, y).coef_)


def test_rejected_batch_leaves_state_unchanged():
    X, y, codes = make_mixed_data(200)
    frame = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(codes % 3)})
    model, control = (SGD(random_state=0).partial_fit(frame, y) for _ in range(2))
    for message, invalid_batch in {
        "NaN": (frame.assign(x=np.nan), y),
        "levels": (frame.assign(level=pd.Categorical(codes % 3 + 1)), y),
        "targets": (frame, np.c_[y, y]),
    }.items():
        with pytest.raises(InputError, match=message):
            model.partial_fit(*invalid_batch)
    assert_array_equal(model.partial_fit(frame, y).coef_, control.partial_fit(frame, y).coef_)
