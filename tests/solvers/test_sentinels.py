"""A sentinel value does not make independent float32 columns dependent."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from forced_methods import solve_matrix_free
from numpy.testing import assert_allclose
from oracle import solve_in_decimals
from scipy import sparse

from gdperf import LeastSquares, LeastSquaresCV, NormalEquation, summarize
from gdperf.fitting.fit import fit_model

pytestmark = pytest.mark.filterwarnings("error")

SENTINEL = 99_999_999
CONTAINERS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": lambda X: pa.table({str(index): column for index, column in enumerate(X.T)}),
    "sparse": sparse.csr_array,
    "dask": lambda X: da.from_array(X, chunks=(70, -1)),
}


def make_problem(sentinel_rows=(0,), row_count=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3)).astype(np.float32)
    y = 0.25 * (X[:, 0] - X[:, 1]) + rng.normal(size=row_count)
    X[list(sentinel_rows)] = SENTINEL
    return X, y


def assert_exact(coefficients, X, y, weights=None, **options):
    expected = solve_in_decimals(X, y[:, None], weights, **options)[0][0, :-1]
    assert_allclose(coefficients, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("estimator_type", [LeastSquares, NormalEquation])
@pytest.mark.parametrize("sentinel_rows", [[0], [3, 90, 199]])
def test_sentinel_rows_keep_the_rank(container, estimator_type, sentinel_rows):
    X, y = make_problem(sentinel_rows)
    model = estimator_type().fit(CONTAINERS[container](X), y)
    assert model.rank_ == 3
    assert_exact(model.coef_, X, y)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_sentinel_row_with_weights_and_options(backend, fit_intercept, alpha):
    X, y = make_problem([5])
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    X[9], weights[9] = 10 * SENTINEL, 0
    model = NormalEquation(backend=backend, fit_intercept=fit_intercept, alpha=alpha)
    assert_exact(
        model.fit(X, y, weights).coef_, X, y, weights, alpha=alpha, intercept=fit_intercept
    )


def test_sentinel_row_in_wide_data():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8, 20)).astype(np.float32), rng.normal(size=8)
    X[2] = SENTINEL
    model = LeastSquares().fit(X, y)
    assert model.rank_ == 7
    assert_exact(model.coef_, X, y)


def test_sentinel_row_with_matrix_free_method():
    X, y = make_problem()
    X[1:] *= np.random.default_rng(1).random((199, 3)) < 0.3
    assert_exact(fit_model(sparse.csr_array(X), y, solve=solve_matrix_free).coef, X, y)


def test_sentinel_row_with_categorical_column():
    X, y = make_problem()
    codes = np.arange(len(y)) % 4
    model = LeastSquares().fit(pd.DataFrame(X).assign(level=pd.Categorical(codes)), y)
    assert_exact(model.coef_, np.c_[X, np.eye(4)[codes]], y)


def test_sentinel_row_in_cross_validation():
    X, y = make_problem([0, 100])
    model, expected = (LeastSquaresCV([0, 1, 30]).fit(data, y) for data in (X, X.astype(float)))
    assert model.alpha_ == expected.alpha_
    assert_allclose(model.coef_, expected.coef_, rtol=1e-6)
    assert_allclose(model.cv_rmse_, expected.cv_rmse_, rtol=1e-6)


def test_sentinel_row_in_summarize():
    X, y = make_problem()
    table, expected = (
        summarize(LeastSquares().fit(data, y), data, y) for data in (X, X.astype(float))
    )
    assert_allclose(table.to_numpy(float), expected.to_numpy(float), rtol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_rounded_linear_combination_stays_dependent_with_outliers(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 2))
    y = X.sum(axis=1) + rng.normal(size=300)
    outlier_count = 1 + seed % 5
    X[:outlier_count] *= 10 ** rng.uniform(3, 6, (outlier_count, 1))
    y[:outlier_count] = X[:outlier_count].sum(axis=1)
    X = np.c_[X, X @ [0.3, 1.7]].astype(np.float32)
    assert LeastSquares().fit(X, y).rank_ == 2


@pytest.mark.parametrize("batch_size", [1, 50, 200])
@pytest.mark.parametrize("sentinel_rows", [[0], [120], [3, 90, 199]])
def test_sentinel_rows_in_partial_fit(sentinel_rows, batch_size):
    X, y = make_problem(sentinel_rows)
    model = LeastSquares()
    for start in range(0, len(y), batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    assert model.rank_ == 3
    assert_allclose(model.coef_, solve_in_decimals(X, y[:, None])[0][0, :-1], atol=1e-6)
