"""Is LeastSquares the fastest solver on dense arrays of every shape?"""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from test_house_prices import load_house_prices_or_skip

from gdperf import LeastSquares
from gdperf.errors import InputError
from gdperf.study.datasets.house_prices import DESIGNS
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.datasets.wide import WIDE_DATASETS, load_wide_dataset
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.goals import COEFFICIENTS, GDPERF_DIGITS, Goal
from gdperf.study.harness.baselines import benchmark_against_baselines
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.solver_factory import Model
from gdperf.study.harness.validation import (
    ExactFit,
    FitValidator,
    make_array_validator,
    record_method,
    validate_result,
)
from gdperf.study.results.measurement import Measurement

FAST_BASELINES = ["one-liner", "Cholesky one-liner", "scikit-learn-intelex"]
# These copy X and are many times slower. They run on a few shapes, since all would take minutes.
SLOW_BASELINES = ["Ridge", "LinearRegression", "lstsq", "gelsy", "glum"]
MAX_SLOW_BASELINE_ELEMENTS = 25_600_000  # elements of X
INTERCEPT_BASELINES = ["scikit-learn-intelex", *SLOW_BASELINES, "bare solve", "NumPy lstsq"]
FACTORIZING_BASELINES = ["LinearRegression", "lstsq", "gelsy", "NumPy lstsq"]  # they factor X
ALL_BASELINES = [
    "one-liner",
    "Cholesky one-liner",
    "gelsy on the Gram matrix",
    *INTERCEPT_BASELINES,
]
FLOAT32_LEVELS = 4_000  # 2 n times this is under 2²⁴
DEPENDENT_COLUMN_ROWS = 100_000
MAX_DATASET_BYTES = 2e9  # with the held-out rows, and the reference's standardized copy


@sweep_parameters(
    "n, m, condition",
    quick=[(64, 40_000, 100)],
    default=[(200, 130_000, 10)],
    full=[
        *((16, 1_600_000, 1000), (90, 450_000, 30), (128, 900_000, 1000)),
        *((1000, 25_000, 100), (2000, 20_000, 10)),
    ],
)
def test_race(study: BenchmarkContext, n: int, m: int, condition: float) -> None:
    """Tall, dense arrays with one target."""
    baselines = list(FAST_BASELINES)
    if m * n <= MAX_SLOW_BASELINE_ELEMENTS / 5:
        baselines += SLOW_BASELINES if study.profile == "full" else ["LinearRegression"]
    elif m * n <= MAX_SLOW_BASELINE_ELEMENTS:
        baselines += ["Ridge", "LinearRegression"]  # the fastest of them, and the most used
    benchmark_against_baselines(study, study.create_problem(m, n, condition), baselines)


@sweep_parameters("n, m", quick=[], default=[], full=[(270, 140_000)])
def test_conditioned(study: BenchmarkContext, n: int, m: int) -> None:
    """κ = 10,000: hard for a quantized XᵀX, while the one-liner still reaches six digits."""
    benchmark_against_baselines(study, study.create_problem(m, n, 1e4), FAST_BASELINES)


@sweep_parameters("n, m", quick=[], default=[], full=[(384, 60_000)])
def test_float32(study: BenchmarkContext, n: int, m: int) -> None:
    """The one-liner computes in float32 here, and counts with two digits. gdperf needs nine."""
    problem = study.create_problem(m, n)
    # Small integers make X @ coef exact in float32, so the solution is known without a reference.
    X = np.round(problem.X * (FLOAT32_LEVELS / np.abs(problem.X).max())).astype(np.float32)
    coef = np.random.default_rng(0).choice([-2.0, -1.0, 1.0, 2.0], n)
    problem = replace(problem, X=X, y=X @ coef.astype(np.float32), coef=coef)
    validator = FitValidator(problem, Goal(digits=2))
    benchmark_against_baselines(study, problem, ["one-liner", "Cholesky one-liner"], validator)


@sweep_parameters("m, n", quick=[(300, 3_000)], default=[], full=[(900, 27_000)])
def test_wide(study: BenchmarkContext, m: int, n: int) -> None:
    """More features than rows, so that a correct fit interpolates every row."""
    study.require_memory(8.0 * 4 * m * n)
    rng = np.random.default_rng(0)
    problem = Problem(rng.standard_normal((m, n)), rng.standard_normal(m), seed=0)
    validator = FitValidator(problem, COEFFICIENTS, ExactFit(problem.y, None))
    baselines = ["dual one-liner", "dual Cholesky", "solve"]
    benchmark_against_baselines(study, problem, baselines, validator)


@sweep_parameters(
    "m, n, targets",
    quick=[(4_000, 50, 200)],
    default=[],
    full=[(5_000, 200, 5_000), (20_000, 1_000, 500), (70_000, 120, 90)],
)
def test_many_targets(study: BenchmarkContext, m: int, n: int, targets: int) -> None:
    study.require_memory(8.0 * 4 * m * targets)
    problem, rng = study.create_problem(m, n), np.random.default_rng(0)
    X, W = problem.X, rng.standard_normal((n, targets))
    residual = problem.y - X @ problem.coef  # orthogonal to X, so that W is the exact fit
    Y = X @ W + np.outer(residual, rng.standard_normal(targets))

    def validate_model(model: Model, measurement: Measurement) -> None:
        # Libraries differ in the layout of their coefficients, but not of their predictions.
        validate_result(model.predict(np.eye(n)), W, measurement, COEFFICIENTS)
        record_method(model, measurement)

    problem = replace(problem, y=Y, coef=None)
    benchmark_against_baselines(study, problem, FAST_BASELINES, validate_model)


@sweep_parameters("design", quick=[], default=[], full=list(DESIGNS))
def test_small(study: BenchmarkContext, design: str) -> None:
    """House Prices, where a fit takes about a millisecond."""
    data = load_house_prices_or_skip(study.house_prices)
    problem = Problem(*data.build_design(design), source=data.source)
    benchmark_against_baselines(study, problem, INTERCEPT_BASELINES)


@sweep_parameters(
    "n, kind",
    quick=[],
    default=[],
    full=[
        *product([50, 400], ["poorly conditioned", "ill-conditioned", "rank-deficient"]),
        *((301, "one dependent column"), (1_200, "Fourier features")),
    ],
)
def test_hard(study: BenchmarkContext, kind: str, n: int) -> None:
    """κ of 10⁵ and 10⁸, dependent columns, and nearly dependent real ones."""
    if kind == "one dependent column":
        benchmark_dependent_column(study, n)
    elif kind in WIDE_DATASETS:
        benchmark_real_features(study, kind, n)
    else:
        benchmark_singular_spectrum(study, kind, n)


def benchmark_dependent_column(study: BenchmarkContext, n: int) -> None:
    """Tall data whose last column is the sum of three others."""
    problem = study.create_problem(DEPENDENT_COLUMN_ROWS, n - 1)
    exact_fit = ExactFit(problem.X @ problem.coef, None)  # the new column changes no fitted value
    X = np.column_stack([problem.X, problem.X[:, :3].sum(axis=1)])
    problem = replace(problem, X=X, coef=None, source="synthetic, with a sum of columns")
    validator = FitValidator(problem, COEFFICIENTS, exact_fit)
    benchmark_against_baselines(study, problem, ["gelsy on the Gram matrix"], validator)


def benchmark_real_features(study: BenchmarkContext, dataset: str, n: int) -> None:
    """Real data without a ridge, against gdperf's own normal equation."""
    study.skip_unless_selected(["LeastSquares", NORMAL_EQUATION, *study.user_solvers])
    study.require_memory(MAX_DATASET_BYTES)
    try:
        problem = load_wide_dataset(dataset, n)
    except InputError as error:
        pytest.skip(str(error))
    benchmark_against_baselines(study, problem, [NORMAL_EQUATION])


def benchmark_singular_spectrum(study: BenchmarkContext, kind: str, n: int) -> None:
    m, digits = 50 * n, GDPERF_DIGITS
    if kind == "rank-deficient":
        problem = study.create_problem(m, n)
        problem.X[:, -n // 10 :] = problem.X[:, : n // 10]
        problem = replace(problem, coef=None, source="synthetic, with repeated columns")
    elif kind == "ill-conditioned":
        problem = study.create_problem(m, n, 1e8, noise=0)
        digits = 6  # rounding y perturbs the exact fit in its ninth digit
    else:
        problem = study.create_problem(m, n, 1e5, noise=0)
    # Unless κ = 10⁸, a baseline that uses XᵀX is correct, and several times as fast as these.
    excluded = FACTORIZING_BASELINES if n > 50 and kind != "ill-conditioned" else []
    baselines = [name for name in ALL_BASELINES if name not in excluded]
    benchmark_against_baselines(study, problem, baselines, digits=digits)


@sweep_parameters("m", quick=[], default=[], full=[1_000, 500_000])
def test_predict(study: BenchmarkContext, m: int) -> None:
    problem = study.create_problem(m, 50)
    X, y = problem.X, problem.y
    gdperf_model, sklearn_model = LeastSquares().fit(X, y), LinearRegression().fit(X, y)
    calls = {
        "LeastSquares": lambda: gdperf_model.predict(X),
        "LinearRegression": lambda: sklearn_model.predict(X),
    }
    measurements = study.benchmark_calls(calls, make_array_validator(X @ problem.coef))
    require_correct(measurements, ["LeastSquares"], GDPERF_DIGITS)


@sweep_parameters("n, m", quick=[], default=[], full=[(20, 5_000), (100, 50_000), (700, 15_000)])
def test_descent(study: BenchmarkContext, n: int, m: int) -> None:
    """GradientDescent with its defaults, against SciPy's iterations."""
    solver_names = ["GradientDescent", "lsqr", "lsmr"]
    problem = study.create_problem(m, n, 30)
    measurements = study.benchmark_fits(problem, solver_names, Goal(6, 30), seconds=0.6)
    require_correct(measurements, ["GradientDescent"])
