"""Does descent or the normal equation win on real tables?"""

import pytest

from gdperf.errors import InputError
from gdperf.study.datasets.real import load_real_table
from gdperf.study.experiments.shared.descent_trials import CROSSOVER_SOLVERS, benchmark_for_goal
from gdperf.study.experiments.shared.problems import attach_condition_number
from gdperf.study.goals import GOAL_KINDS
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)


@sweep_parameters("table", quick=["wages"], default=["diamonds"], full=["flights"])
def test_real_tables(study: BenchmarkContext, table: str) -> None:
    other_solvers = ["LeastSquares", "LinearRegression"]
    study.skip_unless_selected([*CROSSOVER_SOLVERS, *other_solvers, *study.user_solvers])
    try:
        problem = attach_condition_number(load_real_table(table))
    except InputError as error:
        pytest.skip(str(error))
    for goal in GOAL_KINDS:
        require_correct(benchmark_for_goal(study, problem, goal, other_solvers), ["LeastSquares"])
