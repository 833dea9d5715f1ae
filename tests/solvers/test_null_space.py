"""The int16 method on dependent and nearly dependent columns, against the float64 methods.

`GDPERF_PROBLEMS=5000 pytest tests/solvers/test_null_space.py` runs more seeds.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from forced_methods import ForcedLeastSquares
from hard_problems import SEED_COUNT
from oracle import assert_matches_reference, solve_minimum_norm

from gdperf import InputError, LeastSquares
from gdperf.solvers import conditioning_check
from gdperf.solvers.iterative.preconditioned_solver import PreconditionedSolver
from gdperf.solvers.method_selection import MethodName, SolverMethod
from gdperf.study.datasets.synthetic import make_problem

pytestmark = pytest.mark.filterwarnings("error")

SEEDS = range(SEED_COUNT // 4)
ROW_COUNT, FEATURE_COUNT = 4_000, 48  # too many values for refinement to machine precision
DEPENDENCES = ("duplicate", "sum", "total", "dummies", "rare dummies", "several")


def add_dependence(kind, X, rng):
    """Make columns of X dependent in place, and return the nullity with an intercept."""
    m = len(X)
    if kind in ("duplicate", "several"):
        X[:, 20] = -4 * X[:, 3]
    if kind in ("sum", "several"):
        X[:, 21] = X[:, 4] + X[:, 5] - 2 * X[:, 6]
    if kind == "total":
        X[:, -1] = X[:, :-1].sum(1)
    if kind in ("dummies", "several"):
        X[:, -5:] = np.eye(5)[rng.integers(5, size=m)]
    if kind == "rare dummies":
        levels = rng.integers(3, size=m)
        levels[[7, 1_234, 1_235]] = 3, 4, 4
        X[:, -5:] = np.eye(5)[levels]
    return 3 if kind == "several" else 1


def fit_by_both_methods(X, y, weights=None, compression_ratio=1, **options):
    """Return the fits that start with the int16 matrix and with the float64 one."""
    methods = SolverMethod(MethodName.SKETCH, compression_ratio), SolverMethod(MethodName.GRAM)
    return [ForcedLeastSquares(method, **options).fit(X, y, weights) for method in methods]


def assert_same_fit(model, expected, X, tolerance=1e-9):
    assert model.rank_ == expected.rank_
    spread = np.std(np.asarray(X, float), axis=0)
    error = np.abs((model.coef_ - expected.coef_) * spread).max()
    assert error <= tolerance * np.abs(expected.coef_ * spread).max()


def is_quantized(model):
    return "int16" in model._method_history.method


@pytest.mark.parametrize("compression_ratio", [1, 3])
@pytest.mark.parametrize("kind", DEPENDENCES)
def test_dependent_columns_are_solved_without_the_float64_matrix(kind, compression_ratio):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, FEATURE_COUNT))
    nullity = add_dependence(kind, X, rng)
    y = X @ rng.standard_normal(FEATURE_COUNT) + rng.standard_normal(ROW_COUNT)
    model = ForcedLeastSquares(SolverMethod(MethodName.SKETCH, compression_ratio)).fit(X, y)
    assert is_quantized(model)
    assert model.rank_ == FEATURE_COUNT - nullity
    assert_matches_reference(model, X, y, tolerance=1e-9)


@pytest.mark.parametrize("chunk_count", [1, 2])
def test_dependent_columns_of_a_frame_are_selected_in_place(chunk_count):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, 300))  # too few rows for a sketch of all the columns
    add_dependence("several", X, rng)
    y = rng.standard_normal(ROW_COUNT)
    chunks = [{f"x{j}": x.copy() for j, x in enumerate(C.T)} for C in np.split(X, chunk_count)]
    model, expected = fit_by_both_methods(pa.concat_tables(map(pa.table, chunks)), y)
    assert is_quantized(model)
    assert_same_fit(model, expected, X)


@pytest.mark.parametrize("seed", SEEDS)
def test_dependent_columns_get_the_same_minimum_norm_solution(seed):
    rng = np.random.default_rng(seed)
    condition = rng.choice([1, 100, 3_000])
    X = make_problem(ROW_COUNT, FEATURE_COUNT, condition, seed=seed).X
    X = X * 10 ** rng.uniform(-1, 1, FEATURE_COUNT) + rng.choice([0, 0, 300]) * X.std()
    add_dependence(rng.choice(DEPENDENCES), X, rng)
    X *= 2.0 ** rng.integers(-20, 20, FEATURE_COUNT)
    if rng.random() < 0.2:
        X[:, 10] = 7
    Y = X @ (rng.standard_normal((2, FEATURE_COUNT)) / (X.std(0) + 1e-9 * X[0].max())).T
    Y += rng.choice([0, 1]) * rng.standard_normal(Y.shape)
    weights = rng.integers(1, 4, ROW_COUNT) * rng.random(ROW_COUNT) if seed % 3 == 0 else None
    containers = [np.asarray, np.asfortranarray, np.float32, pd.DataFrame]
    data = containers[rng.integers(len(containers))](X)
    options = {"fit_intercept": rng.random() < 0.8, "alpha": rng.choice([0, 0, 0, 1e-6])}
    model, expected = fit_by_both_methods(data, Y, weights, int(rng.choice([1, 1, 4])), **options)
    assert_same_fit(model, expected, X)
    scale = np.abs(Y).max()
    assert np.abs(model.predict(data) - expected.predict(data)).max() < 1e-9 * scale


@pytest.mark.parametrize("kind", ["duplicate", "total"])
@pytest.mark.parametrize("has_signal", [False, True])
@pytest.mark.parametrize("gap", [1e-3, 1e-4, 3e-5, 1e-6, 1e-8, 1e-10, 1e-12])
def test_nearly_dependent_column_keeps_its_rank(gap, has_signal, kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, FEATURE_COUNT))
    add_dependence(kind, X, rng)
    column, difference = 20 if kind == "duplicate" else -1, rng.standard_normal(ROW_COUNT)
    X[:, column] += gap * X[:, column].std() * difference
    y = X[:, 0] + has_signal * difference + 0.1 * rng.standard_normal(ROW_COUNT)
    model, expected = fit_by_both_methods(X, y)
    assert model.rank_ == FEATURE_COUNT
    assert_same_fit(model, expected, X)


@pytest.mark.parametrize("has_signal", [False, True])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 0), (np.float64, 300)])
def test_signal_in_rounding_errors_is_left_to_the_float64_method(dtype, offset, has_signal):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROW_COUNT, FEATURE_COUNT), dtype)
    X[:, :2] += offset
    X[:, 2] = X[:, 0] + X[:, 1]
    rounding = X[:, 2].astype(float) - X[:, 0] - X[:, 1]
    # The other columns hide the signal from a fit on the three dependent ones alone.
    y = 100 * X[:, 20:].sum(1, float) + rng.standard_normal(ROW_COUNT)
    y += has_signal * rounding / rounding.std()
    model, expected = fit_by_both_methods(X, y)
    if dtype is np.float32 or not has_signal:  # so weak a signal is within float64's rounding
        assert model.rank_ == FEATURE_COUNT - (not has_signal)
    assert is_quantized(model) == (dtype is np.float64 and not has_signal)
    assert_same_fit(model, expected, X)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_weak_directions_are_solved_by_preconditioned_refinement(seed, monkeypatch):
    solvers, from_probe = [], PreconditionedSolver.from_probe

    def record_solver(*arguments):
        solvers.append(from_probe(*arguments))
        return solvers[-1]

    monkeypatch.setattr(PreconditionedSolver, "from_probe", record_solver)
    rng = np.random.default_rng(seed)
    X = make_problem(ROW_COUNT, FEATURE_COUNT, 10, seed=seed).X
    X[:, 0] = X[:, 1] + 10 ** rng.uniform(-4.3, -4) * X[:, 1].std() * rng.standard_normal(ROW_COUNT)
    if seed % 2:
        add_dependence("duplicate", X, rng)
    y = X @ rng.standard_normal(FEATURE_COUNT) + rng.choice([0, 1]) * rng.standard_normal(ROW_COUNT)
    model, expected = fit_by_both_methods(X, y)
    assert is_quantized(model)
    assert 0 < solvers[0].min_eigenvalue < 0.9
    assert_same_fit(model, expected, X)


@pytest.mark.parametrize("seed", range(8))
def test_direction_far_weaker_than_the_quantization_noise_keeps_its_digits(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1_500, 60))
    X[:, 0] = X[:, 1] + 2.5e-5 * rng.standard_normal(len(X))
    y = X @ rng.standard_normal(60) + 1e-3 * rng.standard_normal(len(X))
    model, expected = fit_by_both_methods(X, y, alpha=1e-7)
    assert is_quantized(model)
    assert_same_fit(model, expected, X, tolerance=2e-10)


def test_null_direction_that_no_search_finds_is_detected_by_the_probe():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700, 300))  # too few rows for a sketch of all the columns
    add_dependence("total", X, rng)
    y = rng.standard_normal(len(X))
    model = ForcedLeastSquares(SolverMethod(MethodName.SKETCH)).fit(X, y)
    assert model._method_history.method == "rank-revealing qr"
    assert model.rank_ == 299
    assert_matches_reference(model, X, y, tolerance=1e-9)


class TestConditioningCheck:
    @pytest.fixture
    def X(self, monkeypatch):
        monkeypatch.setattr(conditioning_check, "_PRODUCTS_PER_CUBED_COLUMN", 200)
        return np.random.default_rng(0).standard_normal((10_000, 220))

    @pytest.mark.parametrize(("gap", "tries_int16"), [(0, True), (3e-6, False), (1e-2, True)])
    def test_int16_is_skipped_only_for_nearly_dependent_columns(self, X, gap, tries_int16):
        X[:, -1] = X[:, -2] + gap * X[::-1, 0]
        assert ("int16" in LeastSquares().fit(X, X[:, 0]).solver_) == tries_int16

    def test_nan_in_the_block_is_reported_for_its_own_column(self, X):
        X[0, 219] = np.nan
        with pytest.raises(InputError, match=r"219.*NaN"):
            LeastSquares().fit(X, X[:, 0])

    def test_block_with_only_zero_weights_is_ignored(self, X):
        weights = np.ones(len(X))
        weights[:: len(X) // (3 * 134) | 1] = 0
        assert LeastSquares().fit(X, X[:, 0], weights).coef_[0] == pytest.approx(1)


@pytest.mark.parametrize("seed", [5382, 6581, 6690])
def test_one_fast_refinement_step_does_not_hide_the_remaining_error(seed):
    rng = np.random.default_rng(seed)
    m, n = (1_500, 60) if seed % 2 else (400, 250)
    X = make_problem(m, n, 10 ** rng.uniform(0, 4.7), seed=seed).X
    if rng.random() < 0.3:
        X *= rng.standard_t(2, (m, 1))
    if rng.random() < 0.5:
        add_dependence(rng.choice((*DEPENDENCES[:4], "several")), X, rng)
    for j in range(10, 10 + rng.integers(3)):
        noise_scale = 10 ** rng.uniform(-6, -3) * X[:, j + 4].std()
        X[:, j] = X[:, j + 4] + noise_scale * rng.standard_normal(m)
    if rng.random() < 0.3:
        X *= 10 ** rng.uniform(-4, 4, n)
    y = X @ (rng.standard_normal(n) / X.std(0))
    y += rng.choice([0, 1e-3, 1, 30]) * rng.standard_normal(m)
    weights = rng.integers(4, size=m) * 1.0 if rng.random() < 0.2 and m > 2 * n else None
    compression_ratio = int(rng.choice([1, 1, 1, 3])) if m > 20 * n else 1
    fit_intercept, alpha = rng.random() < 0.8, rng.choice([0, 0, 0, 1e-7])

    method = SolverMethod(MethodName.SKETCH, compression_ratio)
    model = ForcedLeastSquares(method, fit_intercept, alpha).fit(X, y, weights)
    expected, _ = solve_minimum_norm(X, y, weights, alpha, fit_intercept)
    assert is_quantized(model)
    error = np.linalg.norm((model.coef_ - expected) * X.std(0))
    assert error < 1e-9 * np.linalg.norm(expected * X.std(0))


def test_dominant_term_does_not_perturb_dummy_columns():
    rng = np.random.default_rng(0)
    X = np.round(8 * rng.standard_normal((ROW_COUNT, FEATURE_COUNT)))
    add_dependence("dummies", X, rng)
    X[:, 0] = rng.integers(2**30, size=ROW_COUNT)
    X[:, 1] = 2 * X[:, 0]
    expected = np.r_[0.5, 0.25, np.ones(FEATURE_COUNT - 7), np.zeros(5)]
    for model in fit_by_both_methods(X, X @ expected):  # y is exact
        assert np.linalg.norm(model.coef_ - expected) < 1e-9 * np.linalg.norm(expected)
