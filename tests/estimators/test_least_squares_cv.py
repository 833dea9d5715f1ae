"""LeastSquaresCV, compared with refitting each fold for each alpha."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from hard_problems import SEEDS, make_hard_problem
from numpy.testing import assert_allclose
from oracle import solve_in_decimals, solve_minimum_norm
from scipy import sparse
from sklearn import model_selection as splitters
from sklearn.utils.estimator_checks import parametrize_with_checks

from gdperf import InputError, LeastSquares, LeastSquaresCV
from gdperf.backends.dense.numpy_backend import NumpyBackend
from gdperf.fitting.folds import is_partition, make_interleaved_folds

ALPHAS = [0, 1e-3, 0.1, 1, 30, 1e3, 1e6]


def compute_refit_rmse(X, y, weights=None, cv=5, alphas=ALPHAS, intercept=True, groups=None):
    weights = np.ones(len(X)) if weights is None else weights
    Y, squares, total_weight = y.reshape(len(y), -1), np.zeros(len(alphas)), 0
    for train, test in splitters.check_cv(cv).split(X, y, groups):
        for target in Y.T:
            total_weight += weights[test].sum()
            for index, alpha in enumerate(alphas):
                w, b = solve_minimum_norm(X[train], target[train], weights[train], alpha, intercept)
                squares[index] += weights[test] @ (X[test] @ w + b - target[test]) ** 2
    return np.sqrt(squares / total_weight)


def make_data(m=120, n=6, k=None, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (m, n))
    y = X @ rng.normal(size=n if k is None else (n, k))
    return X, y + rng.normal(5, noise, y.shape), rng.integers(0, 4, m) * 1.0


@parametrize_with_checks([LeastSquaresCV()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "cv",
    [
        7,
        splitters.KFold(4, shuffle=True, random_state=0),
        splitters.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        splitters.ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0),
        splitters.TimeSeriesSplit(3, gap=2),
        splitters.LeaveOneOut(),
        splitters.GroupKFold(3),
        [(np.arange(60) // 2, np.arange(-9, 0))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_cv_rmse_matches_refitting_for_any_splitter(cv):
    X, y, weights = make_data(m=50, k=2)
    groups = np.arange(50) % 7 if isinstance(cv, splitters.GroupKFold) else None
    model = LeastSquaresCV(ALPHAS, cv).fit(X, y, weights, groups)
    assert_allclose(model.cv_rmse_, compute_refit_rmse(X, y, weights, cv, groups=groups), rtol=1e-9)
    assert model.alpha_ == ALPHAS[model.cv_rmse_.argmin()]
    single_fit = LeastSquares(alpha=model.alpha_).fit(X, y, weights)
    assert_allclose(model.predict(X), single_fit.predict(X), rtol=1e-10)


def to_chunked_arrow(X):
    table = pa.table(pd.DataFrame(X))
    return pa.concat_tables([table[:7000], table[7000:]])


@pytest.mark.parametrize("cv", [3, splitters.KFold(3, shuffle=True, random_state=0)], ids=type)
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        sparse.csr_array,
        to_chunked_arrow,
        lambda X: pd.DataFrame({j: column.copy() for j, column in enumerate(X.T)}, copy=False),
        lambda X: da.from_array(X, chunks=(5000, -1)),
        lambda X: dd.from_pandas(pd.DataFrame(X), npartitions=4),
    ],
)
def test_cv_rmse_does_not_depend_on_container(convert, cv):
    X, y, weights = make_data(m=14_000, n=20)
    X[X < 3.5] = 0
    actual = LeastSquaresCV(ALPHAS, cv).fit(convert(X), y, weights).cv_rmse_
    assert_allclose(actual, LeastSquaresCV(ALPHAS, cv).fit(X, y, weights).cv_rmse_, rtol=1e-10)


def test_level_present_in_only_one_fold_is_imputed():
    X, y, _ = make_data()
    frame = pd.DataFrame(X).assign(town=pd.Categorical(["rare", *"abc" * 39, "a", "b"]))
    one_hot = pd.get_dummies(frame).to_numpy(float)
    assert_allclose(
        LeastSquaresCV(ALPHAS).fit(one_hot, y).cv_rmse_, compute_refit_rmse(one_hot, y), 1e-8
    )
    # In the frame, the held-out level is predicted as the mean of its fold's training rows.
    imputed = one_hot.copy()
    imputed[0, 6:] = one_hot[24:, 6:].mean(axis=0)
    squares = np.zeros(len(ALPHAS))
    for train, test in splitters.KFold(5).split(X):
        for index, alpha in enumerate(ALPHAS):
            w, b = solve_minimum_norm(one_hot[train], y[train], np.ones(len(train)), alpha, True)
            squares[index] += np.sum((imputed[test] @ w + b - y[test]) ** 2)
    assert_allclose(LeastSquaresCV(ALPHAS).fit(frame, y).cv_rmse_, np.sqrt(squares / 120), 1e-8)


@pytest.mark.parametrize("inner_cv", [splitters.GroupKFold(3), splitters.KFold(3), 3])
def test_groups_are_routed_only_to_a_splitter_that_requests_them(inner_cv):
    X, y, _ = make_data()
    groups, outer_cv = np.arange(120) % 9, splitters.GroupKFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        model = LeastSquaresCV(ALPHAS, inner_cv)
        results = splitters.cross_validate(
            model, X, y, cv=outer_cv, params={"groups": groups}, return_estimator=True
        )
    train, _ = next(outer_cv.split(X, y, groups))
    inner_groups = groups[train] if isinstance(inner_cv, splitters.GroupKFold) else None
    expected = compute_refit_rmse(X[train], y[train], cv=inner_cv, groups=inner_groups)
    assert_allclose(results["estimator"][0].cv_rmse_, expected, 1e-8)


@pytest.mark.parametrize("noise", [1, 1e-7])
@pytest.mark.parametrize("difficulty", ["outlier", "scales", "dependent", "trend"])
def test_ill_conditioned_columns_match_refitting(difficulty, noise):
    X, y, _ = make_data(noise=noise)
    if difficulty == "outlier":
        X[3, 0], y[3] = 1e9, -1e9
    elif difficulty == "scales":
        X *= 10.0 ** np.linspace(-8, 8, 6)
    elif difficulty == "dependent":
        X = np.column_stack([X, 4 * X[:, 0], np.full(len(X), 0.1)])
    else:
        X = np.column_stack([X, 1e6 + np.arange(len(X))])
    assert_allclose(LeastSquaresCV(ALPHAS).fit(X, y).cv_rmse_, compute_refit_rmse(X, y), rtol=1e-6)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if seed % 8 in (3, 4, 6)])
def test_ill_conditioned_problems_match_exact_arithmetic(seed):
    X, Y, weights, options, traits = make_hard_problem(seed)
    weights = np.ones(len(X)) if weights is None else weights
    alphas, intercept = [0.0, options["alpha"]], options["fit_intercept"]
    if "extreme magnitudes" in traits:
        Y = Y / np.abs(Y).max() * np.abs(X).max()  # so that float64 can hold the coefficients
    model = LeastSquaresCV(alphas * 3, 2, intercept).fit(X, Y, weights)
    relative_weights, X = weights / weights.max(), X.astype(float)
    for alpha, actual in zip(alphas, model.cv_rmse_, strict=False):
        errors, magnitudes = np.empty(Y.shape), np.empty(Y.shape)
        for train, test in splitters.KFold(2).split(X):
            exact, _ = solve_in_decimals(X[train], Y[train], weights[train], alpha, intercept)
            errors[test] = X[test] @ exact[:, :-1].T + exact[:, -1] - Y[test]
            magnitudes[test] = np.abs(X[test]) @ np.abs(exact[:, :-1].T) + np.abs(Y[test])
        scale = magnitudes.max()
        expected = scale * np.sqrt(
            np.average(((errors / scale) ** 2).mean(1), weights=relative_weights)
        )
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-12 * scale), traits


def test_wide_data_is_refitted():
    X, y, weights = make_data(m=20, n=320)
    model = LeastSquaresCV([0, 10], 3).fit(X, y, weights)
    assert_allclose(model.cv_rmse_, compute_refit_rmse(X, y, weights, 3, [0, 10]), rtol=1e-8)
    assert np.isfinite(LeastSquaresCV(cv=2).fit(X, y).cv_rmse_).all()


class NumpyLeastSquaresCV(LeastSquaresCV):
    def _get_backend_option(self):
        return "numpy"


def test_the_rows_are_read_once(monkeypatch):
    row_counts, read_block = [], NumpyBackend.read_block
    monkeypatch.setattr(
        NumpyBackend,
        "read_block",
        lambda *args: row_counts.append(len(rows := read_block(*args))) or rows,
    )
    monkeypatch.setattr(NumpyBackend, "get_blas_matrix", lambda self: None)
    X, y, _ = make_data(m=50_000)
    NumpyLeastSquaresCV().fit(X * 10.0 ** np.arange(6), y)
    assert len(X) <= sum(row_counts) < 1.1 * len(X)


def test_automatic_alpha_grid_scales_with_data():
    X, y, _ = make_data(m=60, n=40, noise=4)
    model, rescaled = LeastSquaresCV().fit(X, y), LeastSquaresCV().fit(X * 1e5, y)
    assert_allclose(rescaled.alphas_, model.alphas_ * 1e10)
    assert_allclose(rescaled.cv_rmse_, model.cv_rmse_)
    fine_grid_model = LeastSquaresCV(np.logspace(-4, 6, 200)).fit(X, y)
    assert model.cv_rmse_.min() < 1.01 * fine_grid_model.cv_rmse_.min()
    assert LeastSquaresCV().fit(X[:, :5], X[:, 0]).alpha_ == 0


@pytest.mark.parametrize("slices_per_fold", [None, 4])
def test_interleaved_folds_partition_rows(slices_per_fold):
    assert is_partition(make_interleaved_folds(103, 5, slices_per_fold), 103)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": [1, -1]}, "alphas must be"),
        ({"alphas": []}, "alphas must be"),
        ({"cv": 1}, "cv must be"),
        ({"cv": 500}, "needs at least 500 rows"),
        ({"cv": iter([])}, "no splits"),
        ({"cv": [([0, 1], [999])]}, "outside"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        LeastSquaresCV(**options).fit(*make_data())


def test_missing_value_error_names_column():
    X, y, _ = make_data()
    X[100, 2] = np.nan
    with pytest.raises(InputError, match=r"column 2.*NaN"):
        LeastSquaresCV().fit(X, y)
