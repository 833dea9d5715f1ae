"""GradientDescent: callbacks, warm starts and convergence reporting."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from gdperf import DivergenceError, GradientDescent, InputError, LeastSquares
from gdperf.study.datasets.sampled import sample_problem

PLAIN_DESCENT_OPTIONS = {"momentum": False, "tol": 0}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3)) * [1, 2, 0.5] + [1, 0, -2]
    return X, X @ [1, -2, 3] + 5 + rng.standard_normal(200)


@pytest.mark.parametrize("standardize", [True, False])
def test_callback_receives_each_epoch_in_original_units(data, standardize):
    X, y = data
    history = []
    options = {"standardize": standardize, "callback": lambda *epoch: history.append(epoch)}
    model = GradientDescent(max_epochs=7, tol=0, **options).fit(X, y)
    epochs, coefficients, losses = zip(*history, strict=True)
    assert epochs == (1, 2, 3, 4, 5, 6, 7)
    assert_allclose(coefficients[-1], [*model.coef_, model.intercept_])
    assert_allclose(losses, model.loss_curve_)
    assert_allclose(losses, [np.mean((X @ c[:-1] + c[-1] - y) ** 2) for c in coefficients])


def test_callback_receives_all_targets_at_once(data):
    X, y = data
    history = []
    model = GradientDescent(callback=lambda _, c, __: history.append(c)).fit(X, np.c_[y, X[:, 0]])
    assert len(history) == model.n_iter_
    assert_allclose(history[-1], np.c_[model.coef_, model.intercept_])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_two_warm_started_fits_match_one_fit(data, standardize, fit_intercept):
    options = {
        "standardize": standardize,
        "fit_intercept": fit_intercept,
        "alpha": 3,
        **PLAIN_DESCENT_OPTIONS,
    }
    single_fit = GradientDescent(0.01, 10, **options).fit(*data)
    resumed_fit = GradientDescent(0.01, 5, warm_start=True, **options).fit(*data).fit(*data)
    assert_allclose(resumed_fit.coef_, single_fit.coef_)
    assert_allclose(resumed_fit.intercept_, single_fit.intercept_)


def test_warm_start_rejects_other_columns(data):
    X, y = data
    model = GradientDescent(warm_start=True).fit(X, y)
    with pytest.raises(InputError, match="3 features"):
        model.fit(X[:, :2], y)


def test_divergence_error_contains_loss_history(data):
    history = []
    with pytest.raises(DivergenceError) as error_info:
        GradientDescent(
            1.1, callback=lambda *epoch: history.append(epoch[2]), **PLAIN_DESCENT_OPTIONS
        ).fit(*data)
    assert pickle.loads(pickle.dumps(error_info.value)).losses == history
    assert history[-1] > history[0]


def test_callback_stops_fit_without_warning(data):
    model = GradientDescent(callback=lambda epoch, *_: epoch == 2).fit(*data)
    assert (model.n_iter_, model.converged_) == (2, False)


@pytest.mark.parametrize("tol", [1e-9, 1e-3])
@pytest.mark.parametrize("perturbation", [1e-7, 1e-9, 1e-11])
@pytest.mark.parametrize("target", ["the difference", "both columns, exactly"])
def test_nearly_collinear_columns_report_nonconvergence(tol, perturbation, target):
    a, b, noise = np.random.default_rng(0).standard_normal((3, 300))
    X = np.c_[a, a + perturbation * b]
    y = a + b + 0.1 * noise if target == "the difference" else X @ [1, 3]
    with pytest.warns(ConvergenceWarning, match="LeastSquares"):
        model = GradientDescent(tol=tol, precompute=False, max_epochs=300, precondition=False).fit(
            X, y
        )
    assert not model.converged_


def test_unstandardized_small_scale_column_reports_nonconvergence(data):
    X, y = data
    with pytest.warns(ConvergenceWarning):
        GradientDescent(standardize=False, max_epochs=500).fit(X * [1, 1, 1e-16], y)


@pytest.mark.parametrize("noise", [0, 1e-7, 1])
@pytest.mark.parametrize("standardize", [True, False])
def test_correct_solution_reports_convergence(data, noise, standardize):
    X, y = data
    X = np.c_[X * [30, 1, 1], np.eye(2)[np.arange(200) % 2]]
    y = X @ [1, 2, 3, 4, 5] + noise * np.sin(y)
    model = GradientDescent(precompute=False, standardize=standardize).fit(X, y)
    assert model.converged_
    assert_allclose(model.predict(X), LeastSquares().fit(X, y).predict(X), atol=1e-6)


def test_prediction_goal_takes_fewer_epochs_than_coefficient_goal():
    X, y, (X_test, y_test) = (p := sample_problem(2_000, 10, condition=30)).X, p.y, p.held_out
    prediction_model, coefficient_model = (
        GradientDescent(goal="predictions").fit(X, y),
        GradientDescent().fit(X, y),
    )
    assert prediction_model.converged_
    assert prediction_model.n_iter_ < coefficient_model.n_iter_ / 5
    assert 1 - prediction_model.score(X_test, y_test) < 1.02 * (
        1 - coefficient_model.score(X_test, y_test)
    )
