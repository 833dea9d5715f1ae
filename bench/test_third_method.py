"""How much does sketch-and-precondition gain over the NumPy one-liner on large data?"""

from dataclasses import replace

from gdperf.study.datasets.synthetic import HeldOut
from gdperf.study.experiments.shared.pairwise import THIRD_METHOD
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import PREDICTIONS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)

SOLVERS = [THIRD_METHOD, "one-liner", "LeastSquares", "StochasticGradientDescent"]
CONDITION = 100


@sweep_parameters(
    "m, n", quick=[], default=[(20_000, 400)], full=[(100_000, 1_000), (60_000, 3_000)]
)
def test_third_method(study: BenchmarkContext, m: int, n: int) -> None:
    study.skip_unless_selected(SOLVERS + study.user_solvers)
    problem = create_sampled_problem(study, m, n, CONDITION)
    # The one-liner fits no intercept, so the target has none. The others still fit theirs.
    assert problem.held_out is not None
    held_out = HeldOut(problem.held_out.X, problem.held_out.y - problem.intercept)
    problem = replace(problem, y=problem.y - problem.intercept, intercept=0.0, held_out=held_out)
    measurements = study.benchmark_fits(problem, SOLVERS + study.user_solvers, PREDICTIONS)
    require_correct(measurements, [THIRD_METHOD, "LeastSquares"])
