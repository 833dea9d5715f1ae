"""The time at which a descent reaches the goal, which is before it can verify that and stop."""

from gdperf.study.experiments import Case, Measurement, Run, Scenario
from gdperf.study.experiments.shared.comparison import get_first_measurement
from gdperf.study.experiments.shared.pairwise import (
    NORMAL_EQUATION,
    PairwiseComparison,
    compare_pairing,
)
from gdperf.study.goals import GoalKind
from gdperf.study.results.timing_statistics import rank_measurements

REACH_CASE = {"stopped": "at the goal"}  # the subcase whose descents the study itself stopped
REACH_DEFINITION = (
    "A descent has two times. It **reaches** the goal at the first epoch whose held-out RMSE is "
    "good enough, which only hindsight can tell. It **stops** when it has measured, from the "
    "training rows alone, that its loss is within 1% of the minimum. A user waits for the second, "
    "so that one decides who won."
)


def group_verified_cases(run: Run, scenario: Scenario, goal: GoalKind | None = None) -> list[Case]:
    """Return the cases in which each solver stopped by its own rule, by increasing n."""
    cases = sorted(run.group_by_case(scenario, goal), key=lambda c: get_first_measurement(c).n)
    return [case for case in cases if "stopped" not in get_first_measurement(case).case]


def find_fastest_reach(run: Run, case: Case) -> Measurement | None:
    """Return the descent that reached the goal of `case` soonest, if any did."""
    first = get_first_measurement(case)
    parameters = first.case | REACH_CASE
    fits = run.select_measurements(Scenario(first.scenario), None, first.goal, **parameters)
    return next((fit for fit in rank_measurements(fits) if fit.is_correct and fit.rounds), None)


def compare_by_reach(run: Run, case: Case) -> PairwiseComparison | None:
    """Compare the textbook's pairing as if descent could stop at the goal for free."""
    reach = find_fastest_reach(run, case)
    if reach is None or NORMAL_EQUATION not in case:
        return compare_pairing(case)
    return compare_pairing({NORMAL_EQUATION: case[NORMAL_EQUATION], reach.solver: reach})
