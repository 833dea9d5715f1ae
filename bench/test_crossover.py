"""Where does descent become faster than the normal equation, for each of the two goals?"""

from collections import defaultdict

from gdperf.study.experiments.crossover.analysis import select_bisection_size, select_extension_size
from gdperf.study.experiments.shared.descent_trials import CROSSOVER_SOLVERS, benchmark_for_goal
from gdperf.study.experiments.shared.pairwise import (
    PRACTICAL_SOLVERS,
    THIRD_METHOD,
    PairwiseComparison,
    compare_pairing,
)
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import GOAL_KINDS, GoalKind
from gdperf.study.harness.benchmark_context import BenchmarkContext, sweep_parameters

# The feature counts that are measured for each row count, before the grid is refined.
FEATURE_GRIDS = {
    4_000: [10, 100, 600],
    20_000: [10, 100, 300, 1_000, 2_000],
    100_000: [10, 100, 300, 1_000],
}
MAX_DEFAULT_FEATURES = 1_000  # the next size would take as long as all the smaller ones
# The sweep of the report's main map also times the practical pairing and the third method.
MAPPED_ROW_COUNTS = {"quick": 4_000, "default": 20_000, "full": 20_000}
OTHER_SOLVERS = [*PRACTICAL_SOLVERS, THIRD_METHOD]


@sweep_parameters(
    "m, condition",
    quick=[(4_000, 3)],
    default=[(20_000, 3), (20_000, 300)],
    full=[(4_000, 30), (20_000, 30), (100_000, 3), (100_000, 300)],
)
def test_crossover(study: BenchmarkContext, m: int, condition: float) -> None:
    """Sweep the feature count, and then locate each crossover by bisection."""
    study.skip_unless_selected(CROSSOVER_SOLVERS + OTHER_SOLVERS + study.user_solvers)
    comparisons: dict[GoalKind, dict[int, PairwiseComparison | None]] = defaultdict(dict)

    def measure_size(n: int, *goals: GoalKind, adaptive: bool = False) -> None:
        problem = create_sampled_problem(study, m, n, condition)
        with study.enter_case(n=n, adaptive=adaptive):
            for goal in goals:
                is_mapped = goal == "predictions" and m == MAPPED_ROW_COUNTS[study.profile]
                others = OTHER_SOLVERS if is_mapped and not adaptive else []
                case = benchmark_for_goal(study, problem, goal, others, measure_reach=bool(others))
                comparisons[goal][n] = compare_pairing(case)

    for n in FEATURE_GRIDS[m]:
        if study.profile == "full" or n <= MAX_DEFAULT_FEATURES:
            measure_size(n, *GOAL_KINDS)
    for goal in GOAL_KINDS:
        if study.profile == "full" and (extended_n := select_extension_size(comparisons[goal])):
            measure_size(extended_n, goal, adaptive=True)
        for _ in range(study.select_by_profile(1, 1, 2)):
            if midpoint_n := select_bisection_size(comparisons[goal]):
                measure_size(midpoint_n, goal, adaptive=True)
