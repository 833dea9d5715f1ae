import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gdperf import DivergenceError, GradientDescent, InputError, LeastSquares, NormalEquation
from gdperf.study.datasets.synthetic import make_problem

parametrize_estimators = pytest.mark.parametrize(
    "Estimator", [LeastSquares, NormalEquation, GradientDescent]
)
PROBLEM = make_problem(200, 3, intercept=4)
X, y = PROBLEM.X + 2, PROBLEM.y
TEXTBOOK_OPTIONS = {"momentum": False, "standardize": False, "tol": 0}


@parametrize_with_checks(
    [LeastSquares(), NormalEquation(), NormalEquation("inverse", "numpy"), GradientDescent()]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_make_problem_matches_its_parameters():
    problem = make_problem(300, 8, condition=500, noise=0.3, intercept=2, seed=5)
    solution = np.linalg.lstsq(np.c_[problem.X, np.ones(300)], problem.y)[0]
    signal = problem.X @ problem.coef
    assert np.linalg.cond(problem.X) == pytest.approx(500)
    assert_allclose(solution, [*problem.coef, 2], rtol=1e-9)
    assert (problem.y - signal).std() == pytest.approx(0.3 * signal.std())
    assert np.array_equal(problem.y, make_problem(300, 8, 500, 0.3, intercept=2, seed=5).y)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("precompute", [True, False])
def test_textbook_options_match_reference_update_rule(backend, precompute):
    A, w, losses = np.c_[X, np.ones(200)], np.zeros(4), []
    for _ in range(25):
        w -= 0.01 * 2 / 200 * A.T @ (A @ w - y)
        losses.append(np.mean((A @ w - y) ** 2))
    model = GradientDescent(
        0.01, 25, precompute=precompute, backend=backend, **TEXTBOOK_OPTIONS
    ).fit(X, y)
    assert_allclose([*model.coef_, model.intercept_], w, rtol=1e-12)
    assert_allclose(model.loss_curve_, losses, rtol=1e-11)
    assert (model.n_iter_, model.converged_) == (25, False)
    assert model.solver_.endswith(f"({backend})")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [TEXTBOOK_OPTIONS, {}])
@pytest.mark.parametrize("rate", [1.0, 1e200])
def test_divergence_error_suggests_stable_learning_rate(options, rate):
    with pytest.raises(DivergenceError) as exc_info:
        GradientDescent(rate, **options).fit(X, y)
    suggested_rate = float(str(exc_info.value).split("learning_rate=")[1].split()[0])
    assert GradientDescent(suggested_rate, **options).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("condition", [1, 30, 300])
def test_tol_bounds_coefficient_error(precompute, tol, condition):
    problem = make_problem(400, 12, condition)
    model = GradientDescent(tol=tol, precompute=precompute).fit(problem.X, problem.y)
    assert np.linalg.norm(model.coef_ - problem.coef) <= 2 * tol * np.linalg.norm(problem.coef)


def test_random_init_is_seeded_and_converges_to_same_solution():
    duplicated = np.c_[X, X]
    first, second = (
        GradientDescent(init="random", random_state=3).fit(duplicated, y) for _ in range(2)
    )
    from_zero = GradientDescent().fit(duplicated, y)
    assert first.loss_curve_[0] == second.loss_curve_[0] != from_zero.loss_curve_[0]
    assert_allclose(first.coef_, from_zero.coef_, rtol=1e-7)


@parametrize_estimators
def test_ridge_is_scaled_as_in_scikit_learn(Estimator):
    weights = np.arange(200) / 50
    actual, expected = (
        model_class(alpha=7).fit(X, y, weights) for model_class in (Estimator, Ridge)
    )
    assert_allclose(
        [*actual.coef_, actual.intercept_], [*expected.coef_, expected.intercept_], rtol=1e-7
    )


@parametrize_estimators
def test_pipeline_search_and_pickle(Estimator):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    grid = {f"{Estimator.__name__.lower()}__alpha": [0, 1e4]}
    search = GridSearchCV(make_pipeline(StandardScaler(), Estimator()), grid).fit(frame, y)
    assert list(search.best_params_.values()) == [0]
    model = pickle.loads(pickle.dumps(Estimator().fit(frame, y)))
    assert_allclose(model.predict(frame), search.predict(frame), rtol=1e-7)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[["b", "a", "c"]])


def make_frame_with_value(value, row_count=200, dtype=float):
    frame = pd.DataFrame(np.resize(X, (row_count, 3)), columns=["a", "b", "c"]).astype({"b": dtype})
    frame.loc[row_count - 2, "b"] = value
    return frame


@parametrize_estimators
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((make_frame_with_value(np.nan), y), "column 'b'.*NaN"),
        ((make_frame_with_value(pd.NA, dtype="Float64"), y), "column 'b'.*NaN"),
        (
            (make_frame_with_value(-np.inf, 50_000).to_numpy(), np.ones(50_000)),
            "column 1.*infinity",
        ),
        ((sparse.csr_array(make_frame_with_value(np.nan)), y), "column 1.*NaN"),
        ((np.ma.masked_greater(X, X[:, 0].max() - 1e-9), y), "NaN"),
        ((make_frame_with_value("n/a", dtype=object), y), "column 'b'.*text"),
        ((make_frame_with_value("7", dtype=object).to_numpy().tolist(), y), "column 1.*text"),
        ((make_frame_with_value(0).assign(b=pd.Timestamp(0)), y), "column 'b'.*dates"),
        ((X, np.where(y > 4, np.inf, y)), "^y contains"),
        ((X, y[1:]), "200 rows but y has 199"),
        ((X[:0], y[:0]), "0 sample"),
        ((X, y, -np.ones(200)), "negative"),
        ((X, y, np.zeros(200)), "zero"),
    ],
)
def test_invalid_input_error_names_cause(Estimator, data, message):
    with pytest.raises(ValueError, match=message):
        Estimator().fit(*data)


def test_predict_error_names_column_with_missing_value():
    with pytest.raises(InputError, match=r"column 'b'.*NaN"):
        LeastSquares().fit(make_frame_with_value(0), y).predict(make_frame_with_value(np.nan))


@pytest.mark.parametrize("option", [{"backend": "cuda"}, {"learning_rate": -1}, {"alpha": np.nan}])
def test_invalid_option_error_names_parameter(option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        GradientDescent(**option).fit(X, y)


@parametrize_estimators
@pytest.mark.parametrize("scale", [2.0**-1060, 1e-200, 1e300])
def test_fit_is_invariant_to_common_scale_of_weights_and_alpha(Estimator, scale):
    weights = np.arange(200) % 4
    scaled = Estimator(alpha=8 * scale).fit(X, y, weights * scale)
    assert_allclose(scaled.coef_, Ridge(alpha=8).fit(X, y, weights).coef_, rtol=1e-7)


def test_only_least_squares_converts_one_hot_array_to_sparse():
    rng = np.random.default_rng(0)
    one_hot, effects = np.eye(100)[rng.integers(100, size=12_000)], rng.normal(size=100)
    for Estimator, backend in (LeastSquares, "(sparse numba)"), (NormalEquation, "(numba)"):
        model = Estimator(fit_intercept=False).fit(one_hot, one_hot @ effects)
        assert model.solver_.endswith(backend)
        assert_allclose(model.coef_, effects)
