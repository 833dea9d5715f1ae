"""Benchmarks a set of solvers on one problem, and validates the results against both goals."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from scipy import sparse

from gdperf.study.goals import Goal, GoalKind
from gdperf.study.harness.cutoff import FitStoppedError
from gdperf.study.harness.isolation import IsolatedFit
from gdperf.study.harness.progress import ProgressCallback
from gdperf.study.harness.timing import (
    RemoteBenchmark,
    RoundResult,
    SolverFailureError,
    TimingBudget,
    run_interleaved_trials,
)
from gdperf.study.harness.user_data import ComparisonData
from gdperf.study.harness.validation import FitValidator
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.formatting import format_duration
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.timing_statistics import rank_measurements
from gdperf.study.solver_specs.registry import SOLVER_SPECS, get_solver_spec
from gdperf.study.solver_specs.snippets import Model

_ROUND_COUNT = 5
_BUDGET_SECONDS = 1.0  # total over the rounds of one solver

CUTOFF_RATIO = 10  # to the time of the fastest correct solver
_OTHER_GOAL_CUTOFF_RATIO = 2  # only that goal's winner is reported, so this need only exceed noise
# Scheduling and cold caches can delay a fit by many times a tiny problem's time, but not by this.
_MIN_CUTOFF_SECONDS = 1.0
_MIN_SECONDS_KEY = "min_seconds"


def list_default_solvers(data: ComparisonData, alpha: float) -> list[str]:
    """Return the solvers that `advise` ranks and the prediction-only ones, where applicable."""
    names = [name for name, spec in SOLVER_SPECS.items() if spec.cost_kind or spec.predictions_only]
    if alpha:
        names = ["Ridge" if name == "LinearRegression" else name for name in names]
    if sparse.issparse(data.problem.X):
        names = [name for name in names if get_solver_spec(name).supports_sparse]
        names.append("scaled lsmr")
    return [name for name in names if not alpha or get_solver_spec(name).supports_ridge]


def get_min_seconds(measurement: Measurement) -> float | None:
    """Return the lower bound on the time of a solver that was stopped at its cutoff, or None."""
    return measurement.extra_results.get(_MIN_SECONDS_KEY)


class ComparisonPlan(NamedTuple):
    solvers: Mapping[str, object]  # maps a name to itself or to a user's object
    names_by_goal: Mapping[Goal, Sequence[str]]  # the solvers that compete for each goal
    requested_kind: GoalKind
    time_limit: float
    stop_early: bool


def compare_solvers(
    data: ComparisonData, plan: ComparisonPlan, show_progress: ProgressCallback
) -> dict[GoalKind, list[Measurement]]:
    """Return the ranking for each goal.

    A solver is timed once for both goals, unless its configuration depends on the goal.
    """
    entries = _list_benchmark_entries(plan)
    state = _ComparisonState(plan, len(entries), show_progress)
    pool = WorkerPool(list(plan.solvers), plan.time_limit, data.storage)
    try:
        show_progress("Starting the solvers, and compiling on the first run")
        pool.start_workers()
        pool.validate_solvers()
        benchmarks = {}
        for key, (name, goals) in entries.items():
            problem, exact = data.problem, data.exact
            if get_solver_spec(name).is_gdperf:
                problem, exact = data.problem_with_categories, data.exact_with_categories
            # Use the easiest goal, since a solver that fails validation gets no more rounds.
            goal = max(goals, key=lambda goal: goal.kind == "predictions")
            fit = pool.create_fit(name, problem, goal, solver=plan.solvers[name])
            validator = FitValidator(problem, goal, exact)
            benchmarks[key] = _SolverBenchmark(name, goals, fit, validator, state)
        validators = {key: benchmark.validate_model for key, benchmark in benchmarks.items()}
        budget = TimingBudget(_ROUND_COUNT, min(_BUDGET_SECONDS, plan.time_limit / 3))
        measurements = run_interleaved_trials(benchmarks, validators, budget)
    finally:
        pool.stop_workers()

    def build_result(name: str, goal: Goal) -> Measurement:
        key = _build_benchmark_key(name, goal)
        extra_results = {_MIN_SECONDS_KEY: benchmarks[key].min_seconds}
        return replace(measurements[key], solver=name, extra_results=extra_results).apply_goal(goal)

    rankings = {}
    for goal, names in plan.names_by_goal.items():
        results = [build_result(name, goal) for name in names]
        results.sort(key=lambda result: get_min_seconds(result) is None)  # ahead of the failures
        rankings[goal.kind] = rank_measurements(results)
    return rankings


def _list_benchmark_entries(plan: ComparisonPlan) -> dict[str, tuple[str, list[Goal]]]:
    """Return each benchmark's solver and goals. Likely winners come first, to set the cutoff."""
    entries: dict[str, tuple[str, list[Goal]]] = {}
    for name in sorted(plan.solvers, key=_rank_by_expected_speed):
        for goal, names in plan.names_by_goal.items():
            if name in names:
                entries.setdefault(_build_benchmark_key(name, goal), (name, []))[1].append(goal)
    return entries


def _rank_by_expected_speed(name: str) -> tuple[bool, bool]:
    """Rank `LeastSquares` first, and then the direct solvers, whose time is bounded."""
    is_direct = get_solver_spec(name).cost_kind in ("gram", "svd")
    return not name.startswith("LeastSquares"), not is_direct


def _build_benchmark_key(name: str, goal: Goal) -> str:
    """Return a key that is equal for two goals if the solver runs the same code for both."""
    return f"{name}\n{get_solver_spec(name).render_code(goal)}"


@dataclass
class _ComparisonState:
    """What the benchmarks of one comparison share."""

    plan: ComparisonPlan
    benchmark_count: int
    show_progress: ProgressCallback
    started_count: int = 0
    # For each goal, the fastest first round with a correct solution.
    best_seconds: dict[GoalKind, float] = field(
        default_factory=lambda: defaultdict(lambda: math.inf)
    )

    def compute_cutoff(self, goals: Sequence[Goal]) -> float:
        """Return the seconds after which a fit has lost in all of `goals`."""
        if not self.plan.stop_early:
            return math.inf
        cutoff_seconds = _MIN_CUTOFF_SECONDS
        for goal in goals:
            is_requested = goal.kind == self.plan.requested_kind
            ratio = CUTOFF_RATIO if is_requested else _OTHER_GOAL_CUTOFF_RATIO
            cutoff_seconds = max(cutoff_seconds, ratio * self.best_seconds[goal.kind])
        return cutoff_seconds

    def report_first_round(self, name: str) -> None:
        self.started_count += 1
        text = f"[{self.started_count}/{self.benchmark_count}] Timing {name}"
        if math.isfinite(seconds := self.best_seconds[self.plan.requested_kind]):
            text += f" (fastest so far: {format_duration(seconds)})"
        self.show_progress(text)


@dataclass(eq=False)
class _SolverBenchmark(RemoteBenchmark):
    """A fit that reports its progress, and whose first round is stopped at the cutoff.

    Later rounds have no cutoff: the solver has a checked time by then, which a stall must not void.
    """

    name: str
    goals: list[Goal]
    fit: IsolatedFit
    validator: FitValidator
    state: _ComparisonState
    min_seconds: float | None = None  # set if it was stopped
    first_seconds: float = math.inf
    repeat_count: int = 0

    def run_round(self, budget: TimingBudget, is_first: bool) -> RoundResult:
        if not is_first:
            self.repeat_count += 1
            self.state.show_progress(f"Repeating the fast solvers: round {self.repeat_count + 1}")
            return self.fit.run_round(budget, is_first)
        suffix = f" for {self.goals[0].kind}" if len(self.goals) == 1 else ""
        self.state.report_first_round(self.name + suffix)
        try:
            result = self.fit.run_round(budget, is_first, self.state.compute_cutoff(self.goals))
        except FitStoppedError as error:
            self.min_seconds = error.seconds
            reason = (
                f"it was still running after {format_duration(error.seconds)}, at least "
                f"{CUTOFF_RATIO} times the fastest correct solver's time"
            )
            raise SolverFailureError("timed out", reason) from None
        self.first_seconds = result.seconds
        return result

    def validate_model(self, model: Model, measurement: Measurement) -> None:
        self.validator(model, measurement)
        best_seconds = self.state.best_seconds
        for goal in self.goals:
            if measurement.apply_goal(goal).is_correct:
                best_seconds[goal.kind] = min(best_seconds[goal.kind], self.first_seconds)
