"""Correctness on data for which other libraries return incorrect results."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import assert_matches_reference, solve_in_rationals, solve_minimum_norm
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from gdperf import GradientDescent, LeastSquares, NormalEquation
from gdperf.study.datasets.synthetic import make_problem

pytestmark = pytest.mark.filterwarnings("error")

DIRECT_ESTIMATORS = [LeastSquares()] + [
    NormalEquation(method, backend)
    for method in ("solve", "inverse")
    for backend in ("numpy", "numba")
]
ALL_ESTIMATORS = [
    *DIRECT_ESTIMATORS,
    GradientDescent(),
    GradientDescent(precompute=False, backend="numpy"),
]


def parametrize_estimators(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=repr)


def uses_gram_matrix(estimator):
    return getattr(estimator, "precompute", True) is not False


def make_difficult_designs():
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 200))
    dummies = np.eye(5)[rng.integers(5, size=200)]
    return {
        "one-hot": (np.c_[a, dummies], 5),
        "duplicate": (np.c_[a, b, a], 2),
        "constant": (np.c_[a, np.full(200, 0.1), b, np.zeros(200)], 2),
        "sum": (np.c_[a, b, c, a + b + c], 3),
        "shifted copy": (np.c_[a, b, b + 2], 2),
        "scales": (np.c_[a * 1e-9, b, c * 1e9], 3),
        "extreme scales": (np.c_[a * 1e-200, b, c * 1e200], 3),
        "dwarfing mean": (np.c_[a + 1e9, b - 1e7, c], 3),
        "booleans": (np.c_[a, b, c] > 0, 3),
        "int32": ((np.c_[a, b] * 100 + 200_000).astype(np.int32), 2),
        "thousands": (np.c_[a * 800 + 1500, b * 30 + 1970, c * 1e4], 3),
        "wide": (rng.standard_normal((12, 40)) * np.geomspace(1, 1e6, 40), 11),
        "wide with repeated rows": (rng.standard_normal((6, 30)).repeat([1, 2, 3, 1, 1, 2], 0), 5),
        "single row": (np.array([[1.0, 2.0, 3.0]]), 0),
    }


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize("name", make_difficult_designs())
def test_difficult_designs_match_reference(estimator, name):
    X, rank = make_difficult_designs()[name]
    rng = np.random.default_rng(1)
    y = (X - X[0].astype(float)) @ (1 / (np.ptp(X.astype(float), axis=0) + 1e-300)) + rng.random(
        len(X)
    )
    originals = X.copy(), y.copy()
    model = clone(estimator).fit(X, y)
    assert_matches_reference(model, X, y)
    assert model.rank_ == (rank if uses_gram_matrix(model) else None)
    assert np.array_equal(X, originals[0])
    assert np.array_equal(y, originals[1])


@parametrize_estimators(ALL_ESTIMATORS[:-1])
@pytest.mark.parametrize("offset", [2, 1000])
def test_float32_rounding_does_not_increase_rank(estimator, offset):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 500)).astype(np.float32)
    y = a + 3 * b + rng.standard_normal(500)
    model = clone(estimator).fit(np.c_[a, b, b + np.float32(offset)], y)
    assert model.rank_ == 2
    assert_allclose(model.coef_, solve_minimum_norm(np.c_[a, b, b], y)[0], rtol=1e-4)


@parametrize_estimators(ALL_ESTIMATORS)
def test_constant_target_gives_zero_coefficients(estimator):
    model = clone(estimator).fit(np.random.default_rng(0).random((30, 3)), np.full(30, 0.7))
    assert (model.coef_.tolist(), model.intercept_) == ([0, 0, 0], 0.7)


@pytest.mark.parametrize(
    ("estimator", "condition"),
    [(e, c) for e in DIRECT_ESTIMATORS for c in (1e3, 1e5, 1e7, 1e9)] + [(LeastSquares(), 1e11)],
    ids=repr,
)
def test_nearly_dependent_columns_are_kept(estimator, condition):
    problem = make_problem(40, 6, condition, noise=1e-3, intercept=1)
    model = clone(estimator).fit(problem.X, problem.y)
    w, _ = solve_in_rationals(problem.X, problem.y)
    assert model.rank_ == 6
    assert np.linalg.norm(model.coef_ - w) <= 1e-8 * np.linalg.norm(w)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("condition", [1e9, 1e10])
@pytest.mark.parametrize("seed", range(4))
def test_ill_conditioned_fit_with_large_residual_is_accurate(backend, condition, seed):
    problem = make_problem(200, 10, condition, noise=0.1, seed=seed)
    w, _ = solve_in_rationals(problem.X, problem.y)
    model = NormalEquation(backend=backend).fit(problem.X, problem.y)
    assert np.linalg.norm(model.coef_ - w) <= 1e-9 * np.linalg.norm(w)


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("perturbation", [1e-4, 1e-5])
def test_descent_reports_nonconvergence_on_nearly_collinear_columns(
    precompute, noise, perturbation
):
    a, b, c = np.random.default_rng(0).standard_normal((3, 300))
    X = np.c_[a, a + perturbation * b]
    with pytest.warns(ConvergenceWarning, match="LeastSquares"):
        model = GradientDescent(precompute=precompute, max_epochs=2000, precondition=False).fit(
            X, X @ [1, 3] + noise * c
        )
    assert not model.converged_


@pytest.mark.parametrize("seed", range(120))
def test_random_problems_match_reference(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.choice([2, 9, 40, 300, 5000]), rng.choice([1, 2, 7, 19, 70])
    X = rng.integers(-50, 50, (m, n)) * (rng.random((m, n)) < rng.choice([0.2, 1]))
    X[:, rng.integers(n, size=seed % 3)] = X[:, :1]
    X = X * 2.0 ** rng.integers(-12, 12, n) if seed % 4 else X.astype(rng.choice(["i8", "f4"]))
    Y = rng.standard_normal((m, 2)) * [1, 1e6] + 5
    weights = rng.integers(0, 4, m) + (np.arange(m) == 1) if seed % 5 < 2 else None
    converters = [
        np.ascontiguousarray,
        np.asfortranarray,
        pd.DataFrame,
        np.ndarray.tolist,
        sparse.coo_array,
    ]
    options = {"fit_intercept": seed % 7 > 1, "alpha": rng.choice([0, 0, 0.3, 100])}
    data = converters[rng.integers(5)](X)
    for estimator in ALL_ESTIMATORS:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = clone(estimator).set_params(**options).fit(data, Y, weights)
        if not getattr(model, "converged_", True):
            # Descent may fail if X is nearly square, or if only alpha separates duplicate columns.
            assert m <= 3 * n or (options["alpha"] and seed % 3)
            continue
        assert model.predict(data).shape == Y.shape
        target_fits = zip(model.coef_, model.intercept_, Y.T, strict=True)
        for model.coef_, model.intercept_, y in target_fits:
            assert_matches_reference(model, X, y, weights, tolerance=1e-6)


@parametrize_estimators([LeastSquares(), NormalEquation(), GradientDescent()])
def test_float32_with_millions_of_rows(estimator):
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((2_000_000, 2)) + 100).astype(np.float32)
    y = X @ np.float32([2, -1]) + rng.standard_normal(len(X), np.float32)
    assert_matches_reference(clone(estimator).fit(X, y), X, y.astype(float), tolerance=1e-9)


@parametrize_estimators([LeastSquares(), NormalEquation(backend="numpy"), GradientDescent()])
def test_memmap_nullable_big_endian_and_object_input(estimator, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (50, 3)).astype(float), rng.random(50)
    np.save(tmp_path / "X.npy", X)
    nullable = pd.DataFrame(X).astype({0: "Int64", 1: "boolean", 2: "Float64"})
    for data in (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        nullable,
        X.astype(">f8"),
        X.astype(object),
    ):
        model = clone(estimator).fit(data, pd.Series(y, dtype="Float64"))
        assert_matches_reference(model, X, y)
        assert_allclose(model.predict(data), X @ model.coef_ + model.intercept_)


MAX_ATTAINABLE_DIGITS = {
    **dict.fromkeys(["NoInt2", "Wampler1", "Wampler3", "Wampler4", "Wampler5"], 15),
    **{"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "Filip": 7.9, "Longley": 14.6},
    "Wampler2": 13.2,
}


@parametrize_estimators(DIRECT_ESTIMATORS)
@pytest.mark.parametrize("name", MAX_ATTAINABLE_DIGITS)
def test_coefficients_match_nist_certified_values(estimator, name, reference_data):
    lines = (reference_data / "nist-strd" / f"{name}.dat").read_text().splitlines()
    certified = np.array([line.split()[1] for line in lines if re.match(r"\s+B\d+\s", line)], float)
    data, intercept = np.loadtxt(lines[60:]), not name.startswith("NoInt")
    X = data[:, 1:]
    if intercept and X.shape[1] == 1:
        X = np.vander(X[:, 0], len(certified), increasing=True)[:, 1:]
    model = clone(estimator).set_params(fit_intercept=intercept).fit(X, data[:, 0])
    actual = np.append(model.intercept_, model.coef_)[not intercept :]
    digits = MAX_ATTAINABLE_DIGITS[name] - 0.2
    assert_allclose(actual, certified, rtol=10.0**-digits)


@parametrize_estimators(ALL_ESTIMATORS)
def test_tutorial_fit_is_reproduced(estimator, reference_data):
    train, test = (
        pd.read_csv(reference_data / "house-prices" / f"{f}.csv") for f in ("train", "test")
    )
    model = clone(estimator).fit(
        train["OverallQual"].values.reshape(-1, 1), train["SalePrice"].values
    )
    assert_allclose([model.intercept_, *model.coef_], [-96_206.0795, 45_435.8026], rtol=1e-8)
    predicted = model.predict(test["OverallQual"].values.reshape(-1, 1))
    assert_allclose(predicted, 45_435.8026 * test["OverallQual"] - 96_206.0795, rtol=1e-7)


@parametrize_estimators(ALL_ESTIMATORS)
def test_house_prices_rmse_and_rank(estimator, reference_data):
    train = pd.read_csv(reference_data / "house-prices" / "train.csv").drop(columns="Id")
    y, numeric = train.pop("SalePrice"), train.select_dtypes("number")
    numeric = numeric.fillna(numeric.median())
    one_hot = numeric.join(pd.get_dummies(train.select_dtypes(exclude="number").fillna("none")))
    for X, rmse, rank in ((numeric, 34_327.77, 34), (one_hot, 20_517.84, 252)):
        model = clone(estimator).fit(X, y)
        assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) == pytest.approx(rmse, abs=0.005)
        assert model.rank_ == (rank if uses_gram_matrix(model) else None)
        assert_matches_reference(model, X, y)
