"""Edge cases for the quantized and iterative methods, at sizes where LeastSquares selects them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from forced_methods import ForcedLeastSquares
from numpy.testing import assert_allclose
from oracle import assert_matches_reference
from scipy import sparse

from gdperf import GradientDescent, LeastSquares, NormalEquation, TooLargeError
from gdperf.backends.shape import ProblemShape
from gdperf.solvers.method_selection import MethodName, SolverMethod, select_method
from gdperf.study.datasets.synthetic import make_problem, make_sparse_problem

pytestmark = pytest.mark.filterwarnings("error")


def apply_edge_case(name, X, rng):
    m = len(X)
    if name == "sorted":
        X.sort(axis=0)
        X[:, 1:] = rng.permuted(X[:, 1:], axis=0) + 5 * X[:, :1]
    elif name == "periodic":
        X = np.resize(X[:64], X.shape)
    elif name == "rare categories":
        X[:, :4] = 0
        X[[5, 6, 7], 0] = X[[1, 1 + m // 4], 1] = X[m - 1, 2] = 1
        X[11, 3] = 1e-60
    elif name == "heavy tails":
        X = rng.standard_cauchy(X.shape)
    elif name == "outliers":
        X[3, 0], X[9, 1] = 1e30, 1e7
    elif name == "beyond float32":
        X *= np.geomspace(1e-60, 1e60, X.shape[1])
    elif name == "large mean":
        X += 1e8
    elif name == "constant":
        X[:, 2] = 0.3
    elif name == "duplicate":
        X[:, 2] = 3 * X[:, 7]
    elif name == "one-hot":
        X[:, :16] = np.eye(16)[np.arange(m) % 16]
    return X


@pytest.mark.parametrize(
    "method",
    [
        SolverMethod(MethodName.GRAM),
        SolverMethod(MethodName.SKETCH, 1),
        SolverMethod(MethodName.SKETCH, 4),
    ],
    ids=lambda method: f"{method.name}-{method.compression_ratio}",
)
@pytest.mark.parametrize(
    "name",
    [
        *("plain", "sorted", "periodic", "rare categories", "heavy tails", "outliers"),
        *("beyond float32", "large mean", "constant", "duplicate", "one-hot"),
    ],
)
def test_every_method_gives_the_same_fit(name, method):
    rng = np.random.default_rng(0)
    X = apply_edge_case(name, rng.standard_normal((20_000, 24)), rng)
    y = (X - X[0]) @ (1 / (X.std(0) + 1e-300)).clip(max=1e70) + rng.standard_normal(len(X))
    for data, weights in ((X, None), (np.asfortranarray(X), rng.exponential(size=len(X)) ** 4)):
        model = ForcedLeastSquares(method).fit(data, y, weights)
        assert_matches_reference(model, X, y, weights, tolerance=1e-9)
        assert model.rank_ == 24 - (name in ("constant", "duplicate", "one-hot"))
        if name in ("plain", "heavy tails", "beyond float32", "large mean", "constant"):
            assert ("int16" in model._method_history.method) == (method.name == MethodName.SKETCH)


def test_level_in_three_of_a_million_rows_is_fitted():
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal(1_000_000), np.zeros(1_000_000)]
    X[[17, 18, 999_999], 1] = 1
    assert_allclose(LeastSquares().fit(X, X @ [2, 7] + 1).coef_, [2, 7], rtol=1e-10)


@pytest.mark.parametrize(
    ("condition", "method"), [(1e3, "int16"), (1e4, "int16"), (1.5e5, "cholesky"), (1e8, "qr")]
)
@pytest.mark.parametrize("scale_ratio", [1, 1e7])
def test_selected_method_reaches_nine_digits(condition, method, scale_ratio):
    problem = make_problem(
        12_000, 220, condition, noise=0.1 * (condition < 1e4), scale_ratio=scale_ratio
    )
    model = LeastSquares().fit(problem.X, problem.y)
    assert method in model._method_history.method
    error = np.linalg.norm(model.coef_ - problem.coef) / np.linalg.norm(problem.coef)
    assert error < max(1e-9, condition * 1e-16)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, np.float32, np.int64, "split"])
def test_tall_data_is_not_copied(container):
    X = np.random.default_rng(0).integers(100, size=(400_000, 40)).astype(float)
    y = X[:, 0] + 1
    data = pd.concat([pd.Series(c) for c in X.T], axis=1) if container == "split" else container(X)
    LeastSquares().fit(data, y)
    tracemalloc.start()
    model = LeastSquares().fit(data, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.coef_[0] == pytest.approx(1)
    assert peak_bytes < 0.1 * X.nbytes


def test_method_selection_depends_on_shape():
    assert select_method(ProblemShape(1_000_000, 20)).name == MethodName.GRAM
    assert select_method(ProblemShape(50_000, 1000)).name == MethodName.SKETCH
    assert select_method(ProblemShape(50_000, 1000, target_count=50)).name == MethodName.GRAM
    assert select_method(ProblemShape(100, 1000)).name == MethodName.DUAL
    assert (
        select_method(ProblemShape(10**6, 10**6, 1, "sparse", 10**7)).name == MethodName.MATRIX_FREE
    )


def test_sparse_data_too_wide_for_a_gram_matrix_is_solved_iteratively():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2_000, 200_000), density=1e-4, rng=rng, format="csc")
    y = rng.standard_normal(2_000)
    with pytest.raises(TooLargeError, match=r"320 GB.*LeastSquares"):
        NormalEquation().fit(X, y)
    exact, descent = LeastSquares().fit(X, y), GradientDescent().fit(X, y)
    assert_allclose(exact.predict(X), y, atol=1e-8)
    assert_allclose(descent.coef_, exact.coef_, atol=1e-6 * np.abs(exact.coef_).max())


@pytest.mark.parametrize("alpha", [0, 2])
def test_conjugate_gradient_gives_the_minimum_norm_solution(alpha):
    problem = make_sparse_problem(2_000, 150, 10_000)
    dummies, timestamps = np.eye(8)[np.arange(2_000) % 8], 1e9 + np.arange(2_000)[:, None]
    X = sparse.hstack([problem.X, problem.X[:, :3], dummies, timestamps, np.full((2_000, 1), 0.1)])
    model = ForcedLeastSquares(SolverMethod(MethodName.MATRIX_FREE), alpha=alpha).fit(X, problem.y)
    assert model.solver_ == "conjugate gradient (sparse numba)"
    assert_matches_reference(model, X.toarray(), problem.y)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize(("n", "dependent"), [(5, False), (40, False), (40, True)])
def test_multi_output_fit_matches_single_target_fits(n, dependent, offset, order):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3_000, n))
    X[:, 0] = X[:, 1] if dependent else X[:, 0] + offset
    Y = np.array(X[:, 1:2] + rng.standard_normal((3_000, 20)) + offset, order=order)
    for weights in (None, rng.random(3_000)):
        model = LeastSquares().fit(X, Y, weights)
        for target in (0, 19):
            single_target_model = LeastSquares().fit(X, Y[:, target], weights)
            assert_allclose(model.coef_[target], single_target_model.coef_, atol=1e-9)
            assert_allclose(model.intercept_[target], single_target_model.intercept_, rtol=1e-8)


def test_memory_is_linear_in_the_targets():
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((200, 10)), rng.standard_normal((50_000, 10))
    Y = X @ coef.T
    tracemalloc.start()
    model = LeastSquares().fit(X, Y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(model.coef_, coef, atol=1e-10)
    assert peak_bytes < Y.nbytes


@pytest.mark.parametrize(("alpha", "offset"), [(0, 0), (3, 0), (3, 1e5)])
def test_wide_data_uses_the_quantized_dual_method(alpha, offset):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((560, 900)) + offset, rng.standard_normal(560)
    model = LeastSquares(alpha=alpha).fit(X, y)
    assert model.solver_ == "dual conjugate gradient on an int16 gram (numba)"
    assert_matches_reference(model, X, y, tolerance=1e-9)


def test_normal_equation_fits_wide_data_whose_gram_matrix_exceeds_memory():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((10, 200_000)), rng.standard_normal(10)
    assert_allclose(NormalEquation().fit(X, y).predict(X), y)
