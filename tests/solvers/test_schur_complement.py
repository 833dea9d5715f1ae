"""Eliminating the largest category gives the minimum-norm solution, and is used if faster."""

import numpy as np
import pandas as pd
import pytest
from forced_methods import ForcedLeastSquares, SchurLeastSquares, solve_by_schur_complement
from hard_problems import SEED_COUNT
from numpy.testing import assert_allclose
from oracle import solve_in_decimals
from scipy import sparse

from gdperf import LeastSquares
from gdperf.backends.sparse.numpy_backend import SparseBackend
from gdperf.fitting.fit import fit_model
from gdperf.solvers import schur_selection
from gdperf.solvers.direct import schur_complement
from gdperf.solvers.method_selection import MethodName, SolverMethod
from gdperf.solvers.method_sequence import solve_least_squares

pytestmark = pytest.mark.filterwarnings("error")

SEEDS_WITH_DOMINANT_TERM = (
    *(1008, 1035, 1039, 1048),  # alpha=0
    *(1013, 1088, 1097, 1307),  # alpha=0, and more features than rows
    *(1002, 1011, 1045, 1104, 1212),  # only the ridge determines a direction
)


def encode_one_hot(codes, level_count):
    """Return the indicator columns. A code of -1 gives an empty row."""
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(codes), level_count))


def make_random_design(rng):
    """Return a large category and, in a random order, blocks that may depend on it."""
    m, level_count = rng.integers(12, 90), rng.integers(6, 16)
    codes = rng.integers(-(rng.random() < 0.3), level_count, m)
    largest = encode_one_hot(codes, level_count).toarray()
    if rng.random() < 0.3:  # a slope for each level
        largest *= rng.integers(1, 9, (m, 1))
    x, is_present = rng.integers(-99, 99, (m, 1)) * 1.0, rng.random((m, 1)) < 0.4
    optional_blocks = [
        encode_one_hot(rng.integers(3, size=m), 3).toarray(),
        encode_one_hot(codes // 2, level_count // 2 + 1).toarray(),  # nested
        largest[:, :2],
        largest @ rng.integers(1, 99, (level_count, 1)),
        rng.standard_normal((m, 2)) * 10.0 ** rng.integers(-3, 4, 2),
        np.c_[x, x + 2.0 ** -rng.integers(5, 25) * rng.integers(9, size=(m, 1))] * is_present,
        np.c_[x, 3 * x],
        np.round(1.7e9 + 3e7 * rng.random((m, 1))),
        np.c_[np.zeros(m), np.full(m, 7)],
    ]
    blocks = [largest, *(block for block in optional_blocks if rng.random() < 0.35)]
    return np.hstack([blocks[index] for index in rng.permutation(len(blocks))])


@pytest.mark.parametrize("seed", range(SEED_COUNT // 2))
def test_random_design_matches_exact_solution(seed):
    rng = np.random.default_rng(seed)
    X = make_random_design(rng)
    Y = rng.standard_normal((len(X), rng.integers(1, 3))) + X[:, :1]
    weights = rng.choice([0, 0.1, 1, 30], len(X)) if rng.random() < 0.4 else None
    alpha, fit_intercept = rng.choice([0, 0, 0, 1e-14, 1e-5, 1]), bool(rng.random() < 0.7)

    def solve_problem(problem):
        return solve_by_schur_complement(problem._replace(allow_full_refinement=seed % 4 == 0))

    options = {"alpha": alpha, "fit_intercept": fit_intercept}
    backend = ("numpy", "numba")[seed % 2]
    result = fit_model(
        sparse.csr_array(X), Y, weights, solve=solve_problem, backend=backend, **options
    )
    expected = solve_in_decimals(X, Y, weights, alpha, fit_intercept)[0]
    assert result.solution.converged
    assert np.linalg.norm(result.solution.models - expected) < 1e-9 * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", SEEDS_WITH_DOMINANT_TERM)
def test_dominant_term_does_not_perturb_dependent_columns(seed):
    rng = np.random.default_rng(seed)
    X = make_random_design(rng)
    Y = rng.standard_normal((len(X), rng.integers(1, 3)))
    origin, span = (1.7e9, 3e7) if seed % 3 else (0, 1.5e9)
    timestamps = np.round(origin + span * rng.random((len(X), 1)))
    X = np.c_[X, timestamps, 3 * timestamps] if seed % 5 < 2 else np.c_[X, timestamps]
    Y += timestamps
    weights = rng.choice([0, 0.1, 1, 30], len(X)) if rng.random() < 0.4 else None
    alpha, fit_intercept = rng.choice([0, 0, 0, 1e-14, 1e-5, 1]), bool(rng.random() < 0.7)
    expected = solve_in_decimals(X, Y, weights, alpha, fit_intercept)[0]

    options = {"alpha": alpha, "fit_intercept": fit_intercept, "backend": "numpy"}
    for data, solve in [
        (sparse.csr_array(X), solve_by_schur_complement),
        (sparse.csr_array(X), solve_least_squares),
        (X, solve_least_squares),
    ]:

        def solve_problem(problem, solve=solve):
            return solve(problem._replace(allow_full_refinement=seed % 4 == 0))

        solution = fit_model(data, Y, weights, solve=solve_problem, **options).solution
        assert solution.converged
        assert np.linalg.norm(solution.models - expected) < 1e-9 * np.linalg.norm(expected)


def make_nested_frame(m, town_count, county_count):
    """Return towns within counties, an independent category, and a column correlated with it."""
    rng = np.random.default_rng(0)
    town, kind = np.arange(m) % town_count, rng.integers(7, size=m)
    columns = {"town": town, "county": town % county_count, "kind": kind}
    frame = pd.DataFrame(columns).astype("category")
    frame["distance"] = 0.1 * kind + 0.003 * (rng.random(m) < 0.1)
    return frame, rng.standard_normal(town_count)[town] + kind + rng.standard_normal(m)


def to_csr(frame):
    categories = [column.cat for _, column in frame.select_dtypes("category").items()]
    blocks = [encode_one_hot(c.codes.to_numpy(), len(c.categories)) for c in categories]
    return sparse.hstack([*blocks, frame.select_dtypes("number").to_numpy()], format="csr")


def assert_coefficients_match(model, expected):
    assert np.linalg.norm(model.coef_ - expected.coef_) < 1e-9 * np.linalg.norm(expected.coef_)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-9)


@pytest.mark.parametrize(("alpha", "weighted"), [(0, False), (0, True), (1, False)])
def test_long_columns_match_the_gram_method(alpha, weighted):
    frame, y = make_nested_frame(100_000, 200, 10)
    weights = np.resize([0.1, 0.7, 1.3], len(y)) if weighted else None
    expected = ForcedLeastSquares(SolverMethod(MethodName.GRAM), alpha=alpha).fit(frame, y, weights)
    for X in (frame, to_csr(frame)):
        model = SchurLeastSquares(alpha=alpha).fit(X, y, weights)
        assert_coefficients_match(model, expected)
        assert model.rank_ == expected.rank_


@pytest.mark.parametrize("convert", [pd.DataFrame, to_csr])
def test_large_category_is_eliminated_by_default(convert, monkeypatch):
    frame, y = make_nested_frame(40_000, 5_000, 20)
    direction_counts, compute_r_factor = [], SparseBackend.compute_r_factor

    def record_r_factor(backend, scaling, basis):
        direction_counts.append(len(basis))
        return compute_r_factor(backend, scaling, basis)

    monkeypatch.setattr(SparseBackend, "compute_r_factor", record_r_factor)
    model = LeastSquares().fit(convert(frame), y)
    assert model.solver_ == "schur complement (sparse numba)"
    assert model.rank_ == (5_000 - 1) + (7 - 1) + 1
    assert direction_counts == [4]  # random combinations test all 22 null vectors

    monkeypatch.setattr(schur_selection, "_MIN_DIAGONAL_SIZE", 10**6)
    expected = LeastSquares().fit(convert(frame), y)
    assert expected.solver_ == "conjugate gradient (sparse numba)"
    assert_coefficients_match(model, expected)


@pytest.mark.parametrize(
    ("function_name", "value"),
    [("has_memory_for_directions", False), ("estimate_qr_nanoseconds", np.inf)],
)
def test_too_many_weak_directions_fall_back_to_conjugate_gradient(
    function_name, value, monkeypatch
):
    frame, y = make_nested_frame(20_000, 5_000, 20)
    frame["distance"] = np.arange(len(y)) % 5_000  # depends on the town, but is no indicator
    expected = LeastSquares().fit(frame, y)
    monkeypatch.setattr(schur_complement, function_name, lambda *_: value)
    model = LeastSquares().fit(frame, y)
    assert model.solver_ == "conjugate gradient, after schur complement (sparse numba)"
    assert_coefficients_match(model, expected)


def test_indicators_that_differ_in_a_low_weight_row_are_not_deflated():
    X = encode_one_hot(np.arange(120) % 20, 20).toarray()
    X = np.c_[X, X[:, :6]]
    X[7, -1] = 1
    y, weights = np.random.default_rng(0).standard_normal((120, 1)), np.ones(120)
    weights[7] = 1e-16
    model = SchurLeastSquares().fit(sparse.csr_array(X), y, weights)
    assert model.rank_ == 20
    assert_allclose(model.coef_, solve_in_decimals(X, y, weights)[0][:, :-1], rtol=1e-8)
