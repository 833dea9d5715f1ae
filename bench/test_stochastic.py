"""Full fits by stochastic descent with its own stopping rule, against a tuned baseline."""

from gdperf.study.experiments.shared.descent_trials import tune_sgd_baseline
from gdperf.study.experiments.shared.pairwise import TUNED_BASELINE
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import PREDICTIONS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)

DIRECT_SOLVERS = ["solve", "LeastSquares"]


@sweep_parameters(
    "m, n, condition",
    quick=[],
    default=[(20_000, 200, 100)],
    full=[(100_000, 1_000, 10), (40_000, 3_000, 100)],
)
def test_stochastic(study: BenchmarkContext, m: int, n: int, condition: float) -> None:
    solver_names = ["stochastic", *DIRECT_SOLVERS, TUNED_BASELINE, *study.user_solvers]
    study.skip_unless_selected(solver_names)
    study.require_memory(8.0 * 4 * m * n)  # the baseline copies X
    problem = create_sampled_problem(study, m, n, condition)
    settings = tune_sgd_baseline(problem) if study.is_selected(TUNED_BASELINE) else {}
    overrides = {TUNED_BASELINE: settings}
    seconds = study.select_by_profile(None, None, 1.0)
    measurements = study.benchmark_fits(problem, solver_names, PREDICTIONS, overrides, seconds)
    measurements[TUNED_BASELINE].extra_results |= settings
    require_correct(measurements, DIRECT_SOLVERS)
