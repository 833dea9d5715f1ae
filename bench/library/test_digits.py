"""How many digits are correct as the condition number grows?"""

from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.reference import attach_exact_solution

GDPERF_SOLVERS = ["LeastSquares", "solve"]
BASELINES = ["bare inverse", "bare solve", "lstsq", "LinearRegression"]


@sweep_parameters("exponent", quick=[0, 4, 8, 12], default=[], full=[1, 2, 3, 5, 6, 7, 9, 10, 11])
def test_digits(study: BenchmarkContext, exponent: int) -> None:
    problem = study.create_problem(120, 8, 10.0**exponent, noise=1e-3, intercept=1)
    problem = attach_exact_solution(problem)
    solver_names = [*GDPERF_SOLVERS, *BASELINES, *study.user_solvers]
    require_correct(study.benchmark_fits(problem, solver_names), GDPERF_SOLVERS)
