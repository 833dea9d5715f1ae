"""Every method against exact arithmetic, on seeded problems that combine many edge cases.

`GDPERF_PROBLEMS=5000 pytest tests/solvers/test_differential.py` runs more seeds. To select one, run
`pytest 'tests/solvers/test_differential.py::test_fit_is_accurate_or_warns[seed=2518]'`.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from forced_methods import SchurLeastSquares, fit_with_method
from hard_problems import DEFAULT_SEED_COUNT, SEEDS, compute_relative_error, make_hard_problem
from oracle import solve_in_decimals
from scipy import sparse

from gdperf import GradientDescent, InputError, LeastSquares, NormalEquation
from gdperf.solvers.method_selection import MethodName, SolverMethod

# Not in SEEDS, which `partial_fit` shares: it keeps no rows, so it cannot refine at κ = 1e12.
REFINEMENT_SEEDS = (4322,)


def iterate_fit_configurations(problem, rng):
    """Yield (estimator, X in some container, the method to try first)."""
    X, (m, n) = problem.X, problem.X.shape
    dense = np.asarray(X, order=rng.choice(["C", "F"]))
    yield LeastSquares(), dense, None
    method, backend = rng.choice(["solve", "inverse"]), rng.choice(["numpy", "numba"])
    yield NormalEquation(str(method), str(backend)), dense, None
    yield (
        LeastSquares(),
        sparse.csr_array(X),
        SolverMethod(MethodName(rng.choice(["gram", "matrix-free"]))),
    )
    yield (
        LeastSquares(),
        dense,
        SolverMethod(MethodName.QUANTIZED_DUAL)
        if m <= n
        else SolverMethod(MethodName.SKETCH, 1 + m // 400),
    )
    if problem.Y.shape[1] == 1:
        yield GradientDescent(max_epochs=500, precompute=rng.random() < 0.5), dense, None
    entry_counts = np.count_nonzero(X, axis=0)
    if ((entry_counts > 0) & (entry_counts <= m / 2)).any():  # a sparse column to eliminate
        yield SchurLeastSquares(), sparse.csr_array(X), None


class FitResult(NamedTuple):
    is_descent: bool
    method: str
    warned: bool
    error: float
    has_null_space: bool


@cache
def run_fits(seed):
    """Fit one problem in every configuration. Only overflow or underflow may raise InputError."""
    problem, rng = make_hard_problem(seed), np.random.default_rng(seed)
    options, results = problem.options, []
    varying_count = np.count_nonzero((problem.X[0] != problem.X).any(0))
    with np.errstate(all="ignore"):
        expected, _ = solve_in_decimals(*problem[:3], options["alpha"], options["fit_intercept"])
    for estimator, X, method in iterate_fit_configurations(problem, rng):
        try:
            model, warned = fit_with_method(method, estimator, X, problem, rng.random() < 0.6)
        except InputError as error:
            if not ("extreme magnitudes" in problem.traits and "flow" in str(error)):
                raise
        else:
            is_descent = isinstance(estimator, GradientDescent)
            error = compute_relative_error(model, problem, expected)
            has_null_space = not is_descent and (model.rank_ or np.inf) < varying_count
            method_name = model._method_history.method
            results.append(FitResult(is_descent, method_name, warned, error, has_null_space))
    return results


@pytest.mark.parametrize("seed", sorted({*SEEDS, *REFINEMENT_SEEDS}))
def test_fit_is_accurate_or_warns(seed):
    for result in run_fits(seed):
        context = (make_hard_problem(seed).traits, result)
        if result.is_descent:
            assert result.warned or result.error < 1e-6, context
        else:
            assert not result.warned, context
            assert result.error < 1e-8, context


def test_seeds_cover_every_method():
    results = [result for seed in range(DEFAULT_SEED_COUNT) for result in run_fits(seed)]
    methods = {result.method for result in results if not result.warned}
    assert methods >= {
        *("cholesky", "solve", "inverse", "rank-revealing qr", "svd", "conjugate gradient"),
        *(
            "dual cholesky",
            "dual solve",
            "dual inverse",
            "dual pivoted cholesky",
            "momentum",
            "momentum on gram",
        ),
        "conjugate gradient on an int16 gram",
        "conjugate gradient on an int16 sketch of 1/2",
        "dual conjugate gradient on an int16 gram",
        "schur complement",
    }
    singular_methods = {result.method for result in results if result.has_null_space}
    assert "conjugate gradient on an int16 sketch of 1/2" in singular_methods
