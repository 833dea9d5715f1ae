"""Sparse and categorical input gives the same solution as its dense matrix, by every method."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from forced_methods import (
    SchurLeastSquares,
    fit_with_method,
    solve_by_schur_complement,
    solve_matrix_free,
)
from hard_problems import SEED_COUNT, compute_relative_error, make_hard_problem
from numpy.testing import assert_allclose
from oracle import solve_in_decimals
from scipy import sparse

from gdperf import LeastSquares
from gdperf.backends.sparse.numpy_backend import SparseBackend
from gdperf.fitting import fit as fitting
from gdperf.solvers.method_selection import MethodName, SolverMethod
from gdperf.solvers.method_sequence import solve_least_squares

pytestmark = pytest.mark.filterwarnings("error")
fit_model = partial(fitting.fit_model, solve=solve_least_squares)
solve_deferred = partial(solve_matrix_free, defer_elimination=True)


def encode_one_hot(codes):
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def make_year_powers(rng, codes):
    year = rng.integers(1990, 2025, len(codes)) * 1.0
    return year[:, None] ** [1, 2, 3, 4], ((year - 2007) / 10) ** 4


def make_start_end_times(rng, codes, ticks_per_second=1):
    start = np.round(ticks_per_second * (1.7e9 + 3e7 * rng.random(len(codes))))
    duration = np.round(rng.exponential(30, len(codes)))
    return np.c_[start, start + duration], duration / 30


def make_microsecond_start_end_times(rng, codes):
    return make_start_end_times(rng, codes, 1e6)


def make_sparse_start_end_times(rng, codes):
    columns, effect = make_start_end_times(rng, codes)
    is_present = rng.random(len(codes)) < 0.3
    return columns * is_present[:, None], effect * is_present


def make_per_level_timestamps(rng, codes):
    start = np.round(1.7e9 + 3e7 * rng.random(codes.max() + 1))
    duration = np.round(rng.exponential(30, len(codes)))
    return (start[codes] + duration)[:, None], duration / 30


def make_level_dependent_columns(rng, codes):
    level_value, row_value = (
        rng.integers(1, 99, codes.max() + 1)[codes],
        rng.integers(9, size=len(codes)),
    )
    return np.c_[level_value, row_value, level_value + row_value] * 1.0, row_value / 3


COLUMN_FACTORIES = [
    make_year_powers,
    make_start_end_times,
    make_sparse_start_end_times,
    make_per_level_timestamps,
    make_level_dependent_columns,
]


def make_categorical_problem(make_columns, m, level_count):
    rng = np.random.default_rng(0)
    first_codes, second_codes = np.arange(m) % level_count, rng.integers(level_count // 10, size=m)
    columns, effect = make_columns(rng, first_codes)
    y = (
        effect
        + rng.standard_normal(level_count)[first_codes]
        + rng.standard_normal(level_count)[second_codes]
    )
    return first_codes, second_codes, columns, y + 0.1 * rng.standard_normal(m)


@pytest.mark.parametrize("make_columns", [*COLUMN_FACTORIES, make_microsecond_start_end_times])
def test_ill_conditioned_numeric_columns_with_30_000_levels(make_columns):
    first_codes, second_codes, columns, y = make_categorical_problem(make_columns, 120_000, 30_000)
    X = sparse.hstack(
        [encode_one_hot(first_codes), columns, encode_one_hot(second_codes)], format="csr"
    )
    model = LeastSquares().fit(X, y)
    assert model.solver_ == "conjugate gradient (sparse numba)"
    expected_residual_std = 0.1 * np.sqrt(1 - X.shape[1] / X.shape[0])
    assert_allclose(np.std(model.predict(X) - y), expected_residual_std, rtol=0.01)


@pytest.mark.parametrize(("alpha", "intercept"), [(0, True), (0, False), (1e-5, True), (1, False)])
@pytest.mark.parametrize("make_columns", COLUMN_FACTORIES)
def test_rank_deficient_fit_has_minimum_norm(make_columns, alpha, intercept):
    first_codes, second_codes, columns, y = make_categorical_problem(make_columns, 300, 30)
    frame = pd.DataFrame(columns).assign(
        a=pd.Categorical(first_codes), b=pd.Categorical(second_codes)
    )
    dense = np.column_stack(
        [columns, encode_one_hot(first_codes).toarray(), encode_one_hot(second_codes).toarray()]
    )
    Y, weights = np.c_[y, y[::-1]], np.random.default_rng(1).uniform(0.5, 2, len(y))
    expected = solve_in_decimals(dense, Y, weights, alpha, intercept)[0][:, :-1]
    for X, solve, backend in (
        (frame, solve_least_squares, "numba"),
        (frame, solve_matrix_free, "numpy"),
        (sparse.csr_array(dense), solve_matrix_free, "numba"),
        (frame, solve_by_schur_complement, "numba"),
        (sparse.csr_array(dense), solve_by_schur_complement, "numpy"),
    ):
        result = fit_model(
            X, Y, weights, solve=solve, backend=backend, alpha=alpha, fit_intercept=intercept
        )
        assert result.solution.converged, result.solver
        assert np.linalg.norm(result.coef - expected) < 1e-7 * np.linalg.norm(expected), (
            result.solver
        )


def test_tiny_alpha_is_accurate_or_reports_nonconvergence():
    rng = np.random.default_rng(0)
    codes = rng.choice(4, 200, p=[0.4, 0.3, 0.2, 0.1])
    X, y = encode_one_hot(codes), codes + rng.standard_normal(200)
    fit_tiny_alpha = partial(fit_model, y=y, solve=solve_matrix_free, alpha=1e-14)
    assert not fit_tiny_alpha(
        X
    ).solution.converged  # triggers the fallback to XᵀX, if it fits in memory
    categorical = pd.DataFrame({"level": pd.Categorical(codes)})
    for matrix, dense in ((categorical, X.toarray()), (X[:, 1:], X.toarray()[:, 1:])):
        result = fit_tiny_alpha(matrix)
        assert result.solution.converged
        assert_allclose(result.coef, solve_in_decimals(dense, y[:, None], alpha=1e-14)[0][0, :-1])


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("make_columns", [make_start_end_times, make_per_level_timestamps, None])
def test_many_numeric_columns_are_eliminated_only_if_required(make_columns, alpha, monkeypatch):
    first_codes, _, columns, y = make_categorical_problem(
        make_columns or make_start_end_times, 300, 30
    )
    independent_columns = np.random.default_rng(1).standard_normal((300, 3))
    X = np.column_stack(
        [
            encode_one_hot(first_codes).toarray(),
            independent_columns,
            *([columns] if make_columns else []),
        ]
    )
    expected = solve_in_decimals(X, y[:, None], alpha=alpha)[0][0, :-1]
    if not make_columns:
        monkeypatch.delattr(SparseBackend, "compute_r_factor")  # only elimination calls it
    result = fit_model(sparse.csr_array(X), y, solve=solve_deferred, alpha=alpha)
    assert result.solution.converged
    assert np.linalg.norm(result.coef - expected) < 1e-8 * np.linalg.norm(expected)


def test_pass_limit_reports_nonconvergence():
    first_codes, second_codes, columns, y = make_categorical_problem(make_year_powers, 1500, 60)
    X = sparse.hstack([encode_one_hot(first_codes), encode_one_hot(second_codes), columns])
    assert not fit_model(X, y, solve=partial(solve_matrix_free, max_passes=3)).solution.converged


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("nested", [False, True])
def test_only_nested_categories_need_rank_revealing_qr(nested, fit_intercept):
    rng = np.random.default_rng(0)
    town = rng.integers(12, size=3000)
    codes = {
        "town": town,
        "kind": town // 3 if nested else rng.integers(4, size=3000),
        "nearly constant": (rng.random(3000) < 0.01) * 1,
        "with missing values": rng.integers(-1, 3, 3000),
        "constant": np.zeros(3000, int),
    }
    frame = pd.DataFrame({k: pd.Categorical.from_codes(c, range(13)) for k, c in codes.items()})
    frame["x"], y = rng.standard_normal(3000), town + rng.standard_normal(3000)
    model = LeastSquares(fit_intercept=fit_intercept).fit(frame, y)
    expected = LeastSquares(fit_intercept=fit_intercept).fit(
        pd.get_dummies(frame).to_numpy(float), y
    )
    assert model.solver_.startswith("rank-revealing" if nested else "cholesky (")
    assert model.rank_ == expected.rank_
    assert_allclose(model.coef_, np.roll(expected.coef_, -1), atol=1e-10)


@pytest.mark.parametrize("seed", range(SEED_COUNT // 4))
def test_hard_problems_with_categories_match_exact_solution(seed):
    """Check the differential test's hard problems, with categorical columns added."""
    problem, rng = make_hard_problem(seed), np.random.default_rng(seed)
    if {"extreme magnitudes", "float32"} & set(problem.traits):
        problem = make_hard_problem(0)
    m, frame, columns = len(problem.X), pd.DataFrame(problem.X).add_prefix("x"), [problem.X]
    for name in "abc"[: rng.integers(1, 4)]:
        level_count = rng.integers(1, 6)
        codes = np.minimum(rng.geometric(rng.choice([0.3, 0.97]), m), level_count) - 1
        codes[rng.random(m) < rng.choice([0, 0, 0.2])] = -1
        frame[name] = pd.Categorical.from_codes(codes, range(level_count))
        columns.append(codes[:, None] == np.arange(level_count))
    problem = problem._replace(X=np.column_stack(columns))
    with np.errstate(all="ignore"):
        exact, _ = solve_in_decimals(*problem[:3], *problem.options.values())
    for method in (SolverMethod(MethodName.GRAM), SolverMethod(MethodName.MATRIX_FREE), None):
        model, warned = fit_with_method(method, SchurLeastSquares(), frame, problem, seed % 3 > 0)
        assert not warned
        assert compute_relative_error(model, problem, exact) < 1e-8, (model.solver_, problem.traits)


def test_long_sparse_columns_keep_nine_digits():
    """Sparse sums have more rounding error than dense ones, so XᵀX alone cannot verify the fit."""
    rng = np.random.default_rng(0)
    is_nonzero, x = rng.random(1_000_000) < 0.4, rng.random(1_000_000) + 1
    X = np.c_[x, x + 0.005 * rng.standard_normal(len(x))] * is_nonzero[:, None]
    result = fit_model(sparse.csr_array(X), X @ [1, 2], backend="numpy")
    assert_allclose(result.coef, [1, 2], rtol=2e-10)


@pytest.mark.parametrize("solve", [solve_least_squares, solve_matrix_free])
def test_fit_supports_100_000_levels(solve):
    rng = np.random.default_rng(0)
    codes, x = np.arange(300_000) % 100_000, rng.standard_normal(300_000)
    frame = pd.DataFrame({"x": x, "customer": pd.Categorical(codes)})
    y = 2 * x + rng.standard_normal(100_000)[codes]
    result = fit_model(frame, y, solve=solve)
    slope, level_effects = result.coef[0], result.coef[1:]
    assert result.solution.converged
    assert_allclose(slope, 2)
    assert_allclose(slope * x + level_effects[codes] + result.intercept, y, atol=1e-9)


@pytest.mark.parametrize(
    "solve",
    [{}, {"solve": solve_matrix_free}, {"solve": solve_by_schur_complement}],
    ids=["gram", "matrix-free", "schur"],
)
@pytest.mark.parametrize("max_weight", [1, 1e12])
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e200, 1e300])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_sparse_fit_supports_extreme_magnitudes_and_weights(backend, scale, max_weight, solve):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (200, 40)) * (rng.random((200, 40)) < 0.1)
    w, weights = rng.integers(1, 9, 40), np.r_[max_weight, 0, np.ones(198)]
    result = fit_model(
        sparse.csr_array(X * scale), (X @ w + 3) * scale, weights, backend=backend, **solve
    )
    assert result.solution.converged
    assert_allclose(result.coef, w, rtol=1e-8)


def make_nearly_dependent_columns(distance, sources, follows_difference):
    """Return 40 sparse columns, of which column 0 is nearly a combination of `sources`."""
    rng = np.random.default_rng(0)
    X = np.zeros((1200, 40))
    for column in X.T:
        column[rng.choice(len(X), 5, replace=False)] = rng.standard_normal(5)
    combination = -3 * X[:, sources].sum(axis=1)
    difference = combination * rng.standard_normal(len(X))
    X[:, 0] = combination + distance * difference
    y = X @ rng.standard_normal(40) + follows_difference * difference
    return X, y + 0.1 * rng.standard_normal(len(X))


def assert_matrix_free_fit_is_exact(X, y, weights=None, solve=solve_matrix_free):
    used_rows = X.any(axis=1) | (np.arange(len(X)) < 20)  # keeps the oracle quick
    weights = used_rows * (1.0 if weights is None else weights)
    models, _ = solve_in_decimals(X[used_rows], y[used_rows, None], weights[used_rows])
    expected = models[0, :-1]
    result = fit_model(sparse.csr_array(X), y, weights, solve=solve, backend="numba")
    assert result.solution.converged
    assert np.linalg.norm(result.coef - expected) < 1e-8 * np.linalg.norm(expected)


@pytest.mark.parametrize("follows_difference", [False, True])
@pytest.mark.parametrize(
    ("sources", "distance"),
    [
        *(([1], distance) for distance in (0, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12, 1e-13)),
        *(([1, 2], distance) for distance in (0, 1e-4, 1e-6, 1e-8, 1e-10)),
    ],
)
def test_nearly_dependent_sparse_columns_are_resolved(sources, distance, follows_difference):
    X, y = make_nearly_dependent_columns(distance, sources, follows_difference)
    if not distance:  # -3x rounds, so make the dependence exact
        X = np.round(X * 64)
        X[:, 0] = X[:, sources].sum(axis=1)
    assert_matrix_free_fit_is_exact(X, y)


@pytest.mark.parametrize("alpha", [0, 1e-20, 1e-9])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_nearly_equal_sparse_columns_without_weights(backend, alpha):
    X, y = make_nearly_dependent_columns(1e-12, [1], follows_difference=True)
    expected = fit_model(X, y, alpha=alpha)
    result = fit_model(
        sparse.csr_array(X), y, solve=solve_matrix_free, backend=backend, alpha=alpha
    )
    assert result.solution.converged
    assert np.linalg.norm(result.coef - expected.coef) < 1e-8 * np.linalg.norm(expected.coef)


@pytest.mark.parametrize("seed", range(8))
def test_indicators_that_differ_in_low_weight_rows_are_resolved(seed):
    rng = np.random.default_rng(seed)
    X = encode_one_hot(np.arange(200) % 40).toarray()[:, 1:]
    X = np.c_[X, X[:, 0]]
    X[0, -1] = 1
    assert_matrix_free_fit_is_exact(X, rng.standard_normal(200), np.r_[1e-20, np.ones(199)])


def test_exactly_parallel_sparse_columns_are_not_eliminated():
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, 300), density=0.001, rng=rng, format="csr")
    X = sparse.hstack([X, X, -0.3 * X], format="csr")
    assert not len(SparseBackend(X, np.zeros((1, 5000)), None, 0.0).find_numeric_terms())


@pytest.mark.parametrize("distance", [1e-6, 1e-9, 1e-11])
def test_small_singular_value_is_resolved_despite_tiny_residual(distance):
    X = np.random.default_rng(0).standard_normal((60, 6))
    X[:, 1] = X[:, 0] + distance * X[:, 1]
    assert_matrix_free_fit_is_exact(X, X[:, 0] + X[:, 2], solve=solve_deferred)
