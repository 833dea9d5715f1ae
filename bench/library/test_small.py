"""How long does a fit take on a table of a tutorial's size?"""

from dataclasses import replace

import pandas as pd

from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import COEFFICIENTS, GDPERF_DIGITS, PREDICTIONS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.validation import FitValidator

SECONDS_PER_SOLVER = 0.4  # hundreds of fits


@sweep_parameters("kind", quick=[], default=[], full=["array", "pandas frame"])
@sweep_parameters("m, n", quick=[], default=[], full=[(1_460, 1), (100, 3), (442, 10)])
def test_small_fit(study: BenchmarkContext, m: int, n: int, kind: str) -> None:
    problem = study.create_problem(m, n, 10 if n > 1 else 1, intercept=3.0)
    validator = FitValidator(problem, COEFFICIENTS)
    if kind == "pandas frame":
        problem = replace(problem, X=pd.DataFrame(problem.X), y=pd.Series(problem.y))
    fits = study.create_fits(problem, ["LeastSquares", "LinearRegression"])
    measurements = study.benchmark_calls(fits, validator, SECONDS_PER_SOLVER)
    require_correct(measurements, ["LeastSquares"], GDPERF_DIGITS)


@sweep_parameters("m, n", quick=[], default=[], full=[(1_460, 1), (442, 10)])
def test_small_stochastic(study: BenchmarkContext, m: int, n: int) -> None:
    solver_names = ["StochasticGradientDescent", "LeastSquares"]
    problem = create_sampled_problem(study, m, n, 10 if n > 1 else 1)
    measurements = study.benchmark_fits(
        problem, solver_names, PREDICTIONS, seconds=SECONDS_PER_SOLVER
    )
    require_correct(measurements, solver_names)
