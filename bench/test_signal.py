"""How do the signal's position in the spectrum, and R², move the crossover?"""

from gdperf.study.experiments.shared.descent_trials import CROSSOVER_SOLVERS, benchmark_for_goal
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.harness.benchmark_context import BenchmarkContext, sweep_parameters
from gdperf.study.harness.spectrum import compute_spectral_fit

ROW_COUNT = 20_000
CONDITION = 30  # low enough for descent to win under the default signal


@sweep_parameters(
    "position, r_squared",
    quick=[],
    default=[(-1, 0.8), (1, 0.8)],
    full=[(0, 0.8), (-1, 0.5), (-1, 0.99)],
)
def test_signal(study: BenchmarkContext, position: float, r_squared: float) -> None:
    """X is the same in every case of one size. Only y differs."""
    study.skip_unless_selected(CROSSOVER_SOLVERS + study.user_solvers)
    sizes = [100, 400, 1_500] if study.profile == "full" else [100, 600]
    for n in sizes:
        options = {"r_squared": r_squared, "signal_position": position}
        problem = create_sampled_problem(study, ROW_COUNT, n, CONDITION, **options)
        with study.enter_case(n=n):
            case = benchmark_for_goal(study, problem, "predictions", measure_reach=True)
    _, spectrum = compute_spectral_fit(problem.X, problem.y)
    SavedSpectrum.from_spectrum(spectrum).attach_to(case[NORMAL_EQUATION])
