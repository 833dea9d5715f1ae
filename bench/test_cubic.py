"""Do ten times the features cost a thousand times the time?"""

import numpy as np
import pytest
import scipy.linalg

from gdperf.arrays import Array
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import Goal
from gdperf.study.harness import passes
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.sweep import MAX_SAFE_FEATURES
from gdperf.study.harness.timing import Validator
from gdperf.study.harness.validation import FitValidator, make_array_validator, validate_result
from gdperf.study.results.measurement import Measurement

GOAL = Goal(condition=10)
STEP_NAMES = [
    *("numpy.linalg.inv", "scipy.linalg.solve"),
    *("X.T @ X", "Numba X.T @ X", "NumPy epoch", "Numba epoch"),
]
FULL_SOLVERS = ["inverse", "solve"]
MAX_FULL_FIT_FEATURES = 4_000  # larger fits would double the sweep's time to repeat its steps
MIN_VERDICT_FEATURES = 2_000
MATRIX_ROWS = 500  # of X, from which the matrix to invert is formed


def get_sweep_row_count(study: BenchmarkContext) -> int:
    """Return the largest of `--rows`, or by default a row count above every feature count."""
    default_row_count = study.select_by_profile(2_000, 6_000, 12_000)
    max_n = min(max(study.features or [0]), MAX_SAFE_FEATURES)
    return max(study.rows or [default_row_count, round(1.2 * max_n)])


def make_product_validator(vector: Array, expected: Array) -> Validator:
    """Return a validator for calls that return a matrix, by its product with `vector`."""
    return lambda actual, result: validate_result(actual @ vector, expected, result, GOAL)


@sweep_parameters(
    "n", quick=[100, 200, 400, 1000], default=[2000, 4000], full=[10_000], set_by="features"
)
def test_scaling(study: BenchmarkContext, n: int) -> None:
    """Time the steps of the normal equation, its full fit, and one epoch of descent."""
    if n > MAX_SAFE_FEATURES:
        pytest.skip(
            f"above {MAX_SAFE_FEATURES:,} features, NumPy's X.T @ X can crash the interpreter"
        )
    study.skip_unless_selected([*STEP_NAMES, *FULL_SOLVERS, *study.user_solvers])
    m = get_sweep_row_count(study)
    study.require_memory(8.0 * (2 * m * n + 5 * n * n))
    # The default profile has time for the steps of its largest size, but not for its full fits.
    is_steps_only = study.profile == "default" and not study.features and n == MAX_FULL_FIT_FEATURES
    allows_fits = n <= MAX_FULL_FIT_FEATURES or bool(study.features and study.user_solvers)
    if has_full_fits := allows_fits and m > n + 1 and not is_steps_only:
        problem = create_sampled_problem(study, m, n, GOAL.condition)
    else:
        rng = np.random.default_rng(0)
        problem = Problem(rng.standard_normal((m, n)), rng.standard_normal(m), seed=0)
        study.use_problem(problem)
    X, y, w = problem.X, problem.y, np.ones(n)

    # The time to invert depends only on n, so a few rows suffice. The ridge makes XᵀX invertible.
    sample = X[:MATRIX_ROWS]
    matrix = sample.T @ sample
    matrix[np.diag_indices(n)] += 0.1 * len(sample)
    rhs, gram_times_w = matrix @ w, (X @ w) @ X
    compiled_epoch, gradient = passes.make_epoch_call(X, y)

    def validate_upper_triangle(actual: Array, measurement: Measurement) -> None:
        validate_result(scipy.linalg.blas.dsymv(1, actual, w), gram_times_w, measurement, GOAL)

    steps = {
        "numpy.linalg.inv": (lambda: np.linalg.inv(matrix), make_product_validator(rhs, w)),
        "scipy.linalg.solve": (
            lambda: scipy.linalg.solve(matrix, rhs, assume_a="pos"),
            make_array_validator(w),
        ),
        "X.T @ X": (lambda: X.T @ X, make_product_validator(w, gram_times_w)),
        "Numba X.T @ X": (passes.make_gram_call(X, y), validate_upper_triangle),
        "NumPy epoch": (lambda: X.T @ (X @ w - y), make_array_validator(gradient)),
        "Numba epoch": (compiled_epoch, make_array_validator(gradient)),
    }
    # The verdict rests on the largest sizes, for which one round of under a second is too noisy.
    seconds = 1.0 if n >= MIN_VERDICT_FEATURES else study.select_by_profile(0.15, 0.4, 1.0)
    with study.enter_case(m=m):
        solver_names = FULL_SOLVERS + study.user_solvers if has_full_fits else []
        goal = GOAL._replace(kind=study.goal)
        fits = study.create_fits(problem, solver_names, goal)
        measurements = study.benchmark_calls(
            {name: call for name, (call, _) in steps.items()} | fits,
            {name: validator for name, (_, validator) in steps.items()}
            | {name: FitValidator(problem, goal) for name in fits},
            seconds,
            times_epochs=True,
        )
    for name in fits:
        measurements[name].goal = goal.kind
    require_correct(measurements, [*FULL_SOLVERS, "Numba X.T @ X", "Numba epoch"])


@sweep_parameters("n", quick=[100, 200, 400], default=[1000], full=[2000, 4000])
def test_growing_rows(study: BenchmarkContext, n: int) -> None:
    """With twice as many rows as features, a full fit is cubic too."""
    solver_names = FULL_SOLVERS + study.user_solvers
    study.skip_unless_selected(solver_names)
    problem = create_sampled_problem(study, 2 * n, n, GOAL.condition)
    seconds = study.select_by_profile(None, None, 1.0)
    goal = GOAL._replace(kind=study.goal)
    measurements = study.benchmark_fits(problem, solver_names, goal, seconds=seconds)
    require_correct(measurements, FULL_SOLVERS)
