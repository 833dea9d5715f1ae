"""Can a model of the solvers' costs predict the fastest one?"""

from gdperf.study.datasets.real import split_problem
from gdperf.study.datasets.synthetic import Problem, make_sparse_problem
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import PREDICTIONS, Goal
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.reference import compute_sparse_reference_fit
from gdperf.study.harness.validation import ExactFit, FitValidator
from gdperf.study.solver_specs.registry import COST_MODEL_SOLVERS, GDPERF_SOLVERS, get_solver_spec

ITERATIVE_SOLVERS = ["momentum", "lsqr"]
SVD_SOLVERS = ["lstsq", "LinearRegression"]
# Above these sizes, a fit takes a second or more, many times as long as the fastest.
MAX_ITERATIVE_WORK = 5e7  # elements of X, times κ
MAX_PREDICTION_WORK = 5e8  # the same, for predictions
MAX_SVD_ELEMENTS = 8e6  # elements of X
SECONDS_BY_PROFILE = (0.03, 0.05, 0.2)  # for each solver
SPARSE_SOLVERS = ["LeastSquares", "LeastSquares (predictions)", "stochastic", "lsqr"]
# A ridge ends the solvers for predictions early, which separates their setup from their steps.
SPARSE_ALPHAS = (0.0, 30.0)


def benchmark_ranked_solvers(study: BenchmarkContext, m: int, n: int, condition: float) -> None:
    """Time the solvers that `advise` ranks. Direct ones cost the same for both goals: run once."""
    study.skip_unless_selected(COST_MODEL_SOLVERS)
    problem = create_sampled_problem(study, m, n, condition)
    excluded = SVD_SOLVERS if m * n > MAX_SVD_ELEMENTS else []
    if m * n * condition > MAX_ITERATIVE_WORK:
        excluded = excluded + ITERATIVE_SOLVERS
    approximate = [name for name in COST_MODEL_SOLVERS if get_solver_spec(name).predictions_only]
    exact = [name for name in COST_MODEL_SOLVERS if name not in excluded + approximate]
    if m * n * condition <= MAX_PREDICTION_WORK:
        approximate += ITERATIVE_SOLVERS

    seconds = study.select_by_profile(*SECONDS_BY_PROFILE)
    goal = Goal(condition=problem.condition or condition)
    measurements = study.benchmark_fits(problem, exact, goal, seconds=seconds)
    study.benchmark_fits(problem, approximate, PREDICTIONS, seconds=seconds)
    # Above a κ of a few hundred, descent reports reaching max_epochs. That is not a test failure.
    converged = {name: fit for name, fit in measurements.items() if fit.status != "not converged"}
    require_correct(converged, GDPERF_SOLVERS)


def benchmark_sparse_solvers(study: BenchmarkContext, m: int, n: int, entries: int) -> None:
    """Time the goal of predictions. The scenario `sparse` times the exact solvers."""
    study.skip_unless_selected(SPARSE_SOLVERS)
    all_rows = make_sparse_problem(m, n, entries, noise=0.5)
    problem = split_problem(all_rows.X, all_rows.y, all_rows.source, seed=0)
    for alpha in SPARSE_ALPHAS:
        with study.enter_case(entries=problem.X.nnz, alpha=alpha):
            benchmark_sparse_case(study, problem, PREDICTIONS._replace(alpha=alpha))


def benchmark_sparse_case(study: BenchmarkContext, problem: Problem, goal: Goal) -> None:
    fit = compute_sparse_reference_fit(problem.X, problem.y, goal.alpha)
    exact = ExactFit.from_coefficients(problem, fit.coef, fit.intercept, fit.fitted)
    fits = study.create_fits(problem, SPARSE_SOLVERS, goal)
    seconds = study.select_by_profile(*SECONDS_BY_PROFILE)
    measurements = study.benchmark_calls(fits, FitValidator(problem, goal, exact), seconds)
    for measurement in measurements.values():
        measurement.goal = goal.kind
    require_correct(measurements, GDPERF_SOLVERS)


@sweep_parameters(
    "m, n, condition, entries",
    quick=[(500, 5, 10, 0), (3_000, 40, 30, 0), (60_000, 10, 3, 0), (12_000, 200, 2, 0)],
    default=[
        *((2_000, 700, 10, 0), (10_000, 600, 2, 0), (5_000, 80, 100, 0)),
        *((4_000, 400, None, 150_000), (50_000, 4_000, None, 300_000)),
    ],
    full=[
        *((200_000, 30, 5, 0), (2_000_000, 6, 2, 0), (5_000, 2_000, 3, 0)),
        *((100_000, 400, 1000, 0), (24_000, 1_000, 1, 0), (20_000, 600, 1e5, 0)),
        (150_000, 12_000, None, 2_000_000),
    ],
)
def test_calibration(
    study: BenchmarkContext, m: int, n: int, condition: float | None, entries: int
) -> None:
    """A case without a `condition` is sparse, with that many `entries`."""
    if condition is None:
        benchmark_sparse_solvers(study, m, n, entries)
    else:
        benchmark_ranked_solvers(study, m, n, condition)


@sweep_parameters(
    "m, n, condition",
    quick=[(20_000, 60, 10)],
    default=[(7_000, 450, 4)],
    full=[
        *((150_000, 50, 20), (40_000, 250, 300), (1_200_000, 20, 3), (9_000, 1_500, 30)),
        *((60_000, 700, 1.5), (500_000, 70, 1000)),
    ],
)
def test_held_out(study: BenchmarkContext, m: int, n: int, condition: float) -> None:
    """The model is never calibrated on these."""
    benchmark_ranked_solvers(study, m, n, condition)
