"""The int16 method for Dask blocks, against exact arithmetic and on the data that it must skip."""

from itertools import chain

import numpy as np
import pytest
from forced_methods import fit_with_method
from hard_problems import SEEDS, compute_relative_error, make_hard_problem
from numpy.testing import assert_allclose
from oracle import solve_in_decimals

from gdperf import InputError, LeastSquares
from gdperf.backends.shape import ProblemShape
from gdperf.solvers import persisted_blocks
from gdperf.solvers.direct.one_hot import iterate_gram_attempts
from gdperf.solvers.fallback import solve_with_fallback
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.persisted_blocks import METHOD_NAME, iterate_persisted_attempts
from gdperf.solvers.statistics_merging import compute_statistics_by_block
from gdperf.study.datasets.synthetic import make_problem

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

is_faster_than_gram = persisted_blocks._is_faster_than_gram


class PersistedLeastSquares(LeastSquares):
    def _solve_problem(self, problem):
        def iterate_fallbacks():
            statistics = compute_statistics_by_block(problem)
            yield from iterate_gram_attempts(NormalSystem.from_statistics(problem, statistics))

        return solve_with_fallback(chain(iterate_persisted_attempts(problem), iterate_fallbacks()))

    def _get_backend_option(self):
        return "numba"


@pytest.fixture(autouse=True)
def select_for_any_shape(monkeypatch):
    monkeypatch.setattr(persisted_blocks, "_is_faster_than_gram", lambda *_: True)
    with dask.config.set(scheduler="sync"):
        yield


def test_hard_problems_are_solved_accurately(monkeypatch):
    monkeypatch.setattr(persisted_blocks, "_is_sample_well_conditioned", lambda *_: True)
    methods = set()
    for seed in SEEDS:
        problem = make_hard_problem(seed)
        (m, n), options = problem.X.shape, problem.options
        if m <= n:
            continue
        X = da.from_array(problem.X, (1 + m // 3, n))
        try:
            model, warned = fit_with_method(None, PersistedLeastSquares(), X, problem, True)
        except InputError as error:
            if "extreme magnitudes" in problem.traits and "flow" in str(error):
                continue
            raise
        with np.errstate(all="ignore"):
            exact, _ = solve_in_decimals(*problem[:3], options["alpha"], options["fit_intercept"])
        assert not warned, (seed, problem.traits)
        assert compute_relative_error(model, problem, exact) < 1e-8, (seed, problem.traits)
        methods.add(model._method_history.method)
    assert methods >= {METHOD_NAME, "cholesky", "rank-revealing qr"}


@pytest.mark.parametrize("condition", [1, 100])
def test_solution_has_nine_digits(condition):
    problem = make_problem(6_000, 30, condition=condition, noise=1)
    model = PersistedLeastSquares().fit(da.from_array(problem.X, (2_000, -1)), problem.y)
    expected = LeastSquares().fit(problem.X, problem.y).coef_
    assert model.solver_ == f"{METHOD_NAME} (dask numba)"
    assert_allclose(model.coef_, expected, rtol=0, atol=1e-9 * np.abs(expected).max())


def test_dependent_column_skips_the_int16_pass():
    problem = make_problem(6_000, 30)
    X = np.c_[problem.X, problem.X[:, 0] + problem.X[:, 1]]
    model = PersistedLeastSquares().fit(da.from_array(X, (2_000, -1)), problem.y)
    assert "int16" not in model.solver_
    assert model.rank_ == 30


@pytest.mark.parametrize("row", [0, 5_000])
def test_nan_is_reported_with_its_column(row):
    problem = make_problem(6_000, 30)
    X = problem.X.copy()
    X[row, 7] = np.nan
    with pytest.raises(InputError, match=r"column 7\b.*NaN"):
        PersistedLeastSquares().fit(da.from_array(X, (2_000, -1)), problem.y)


@pytest.mark.parametrize(
    ("m", "n", "thread_count", "expected"),
    [
        (100_000, 450, 2, True),
        (100_000, 450, 0, False),
        (100_000, 450, 64, False),
        (10**8, 50, 2, False),
    ],
)
def test_selection_needs_many_features_and_long_tasks(m, n, thread_count, expected):
    assert is_faster_than_gram(ProblemShape(m, n, 1, "remote"), thread_count) == expected
