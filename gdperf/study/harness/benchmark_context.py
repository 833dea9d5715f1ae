"""The `study` fixture of every scenario: it times calls and records measurements."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pytest

from gdperf import memory
from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import HeldOut, Problem, make_problem
from gdperf.study.goals import COEFFICIENTS, Goal, GoalKind
from gdperf.study.harness import timing
from gdperf.study.harness.comparison import list_default_solvers
from gdperf.study.harness.epoch_time import attach_epoch_time
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.peak_memory import get_peak_memory
from gdperf.study.harness.solver_factory import fit_new_model, make_solver_factory
from gdperf.study.harness.solver_runner import (
    SolverRunner,
    SolversByName,
    index_solvers_by_name,
    validate_solvers,
)
from gdperf.study.harness.sweep import DEFAULT_SOLVERS, SweepPoint, measure_sweep_point
from gdperf.study.harness.timing import BenchmarkCallable, TimingBudget, Validator
from gdperf.study.harness.user_data import (
    ComparisonData,
    build_comparison_data,
    split_held_out_rows,
    validate_goal_options,
)
from gdperf.study.harness.validation import FitValidator
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.solver_specs.registry import (
    BASELINE_SOLVERS,
    GDPERF_SOLVERS,
    get_solver_spec,
    is_user_solver,
)
from gdperf.study.solver_specs.snippets import Model, SnippetSettings, SolverUnavailableError

_EXCLUDED = "excluded by --only"
_HELD_OUT_FRACTION = 0.2


class NoSolverSelected(pytest.skip.Exception):  # type: ignore[name-defined]
    """`--only` selects none of the case's solvers."""


class BenchmarkContext:
    """One test's state. A measurement gets the latest data description and case parameters."""

    def __init__(
        self,
        options: StudyOptions,
        budget: TimingBudget,
        worker_pool: WorkerPool,
        solver_runner: SolverRunner | None = None,
    ) -> None:
        self.profile, self.house_prices = options.profile, options.house_prices
        self.features, self.rows = options.features, options.rows  # None unless the user set them
        self.goal: GoalKind = options.goal or "coefficients"
        self.user_solvers = options.solver  # include these in every benchmark that they support
        self.measurements: list[Measurement] = []
        self._only = {*options.only, *(get_solver_spec(name).companion for name in options.only)}
        self._budget, self._worker_pool = budget, worker_pool
        self._solver_runner = solver_runner or SolverRunner(options.time_limit_seconds)
        self._data = DatasetInfo()
        self._case: dict[str, Any] = {}
        self._adaptive = False

    def select_by_profile[T](self, quick: T, default: T, full: T) -> T:
        return {"quick": quick, "default": default, "full": full}[self.profile]

    def is_selected(self, name: str) -> bool:
        """Return whether `--only` selects this solver. The benchmark methods check this too."""
        return not self._only or name in self._only

    def skip_unless_selected(self, names: Iterable[str]) -> None:
        """Skip the case if `--only` selects none of `names`. Call it before creating large data."""
        if not any(map(self.is_selected, names)):
            raise NoSolverSelected("--only selects none of its solvers")

    def require_memory(self, byte_count: float) -> None:
        if not memory.fits_in_memory(byte_count):
            free = memory.format_bytes(memory.get_free_bytes())
            pytest.skip(f"needs {memory.format_bytes(byte_count)} of memory, and {free} is free")

    def describe_data(
        self, source: str, m: int, n: int, condition: float | None = None, seed: int | None = None
    ) -> None:
        """Describe the data of a case that passes no `Problem` to this context."""
        self._data = DatasetInfo(source, int(m), int(n), condition and float(condition), seed)

    def use_problem(self, problem: Problem) -> Problem:
        """Describe the data as `problem`. The methods that create problems or fits do so too."""
        m, n = problem.X.shape
        description = DatasetInfo(problem.source, m, n, problem.condition, problem.seed)
        if problem.condition is not None or replace(self._data, condition=None) != description:
            self.describe_data(problem.source, m, n, problem.condition, problem.seed)
        return problem

    def create_problem(self, m: int, n: int, condition: float = 10, **options: Any) -> Problem:
        self.require_memory(8.0 * (4 * m * n + 6 * n * n))  # baselines copy X
        problem = make_problem(m, n, condition, **options)
        self.describe_data(problem.source, m, n, condition, problem.seed)
        return problem

    @contextmanager
    def enter_case(self, adaptive: bool = False, **parameters: Any) -> Iterator[None]:
        """Enter a subcase. It is `adaptive` if timings selected it, so that runs may differ."""
        outer_state = self._case, self._adaptive
        self._case, self._adaptive = self._case | parameters, self._adaptive or adaptive
        try:
            yield
        finally:
            self._case, self._adaptive = outer_state

    def create_fits(
        self,
        problem: Problem,
        names: Iterable[str],
        goal: Goal = COEFFICIENTS,
        overrides: Mapping[str, SnippetSettings] | None = None,
    ) -> dict[str, BenchmarkCallable]:
        """Create fits for `benchmark_calls`. `overrides` is by name: {"lsqr": {"max_iter": 9}}."""
        self.use_problem(problem)
        return {
            name: self._create_fit(problem, name, goal, (overrides or {}).get(name))
            for name in names
        }

    def benchmark_calls(
        self,
        calls: Mapping[str, BenchmarkCallable],
        validator: Validator | Mapping[str, Validator],
        seconds: float | None = None,
        times_epochs: bool = False,
    ) -> dict[str, Measurement]:
        """Time `calls` in interleaved trials. `seconds` overrides the profile's budget per solver.

        With `times_epochs`, a call that misses its goal is timed as often as the others, and a
        user's iterative solver also gets its time per epoch.
        A solver that `--only` excludes gets a skipped measurement, which is not saved.
        """
        budget = self._budget
        if seconds and budget.rounds:
            budget = replace(budget, seconds=seconds)
        budget = replace(budget, repeats_inaccurate=times_epochs)
        measurements = self._run_trials(calls, validator, budget)
        if times_epochs and budget.rounds != 0:
            for name, measurement in measurements.items():
                attach_epoch_time(measurement, calls[name])
        return measurements

    def benchmark_sweep_point(self, point: SweepPoint) -> None:
        """Time the solvers of `--only`, or else the default ones, and those of `--solver`."""
        solvers = self._select_solvers(DEFAULT_SOLVERS)
        self.measurements += measure_sweep_point(
            self._solver_runner, point, solvers, self.goal, self._budget
        )
        get_peak_memory()

    def benchmark_table(self, data: ComparisonData) -> None:
        """Time the solvers of `--only`, or else those of `compare`, and those of `--solver`."""
        names = [
            name
            for name in list_default_solvers(data, alpha=0)
            if self.goal == "predictions" or not get_solver_spec(name).predictions_only
        ]
        self._benchmark_data(data, self._select_solvers(names), data.build_goal(self.goal))

    def benchmark_solvers(
        self,
        X: Any,
        y: Any,
        solvers: Any,
        *,
        goal: GoalKind | None = None,
        digits: float = 6,
        alpha: float = 0.0,
        held_out: tuple[Any, Any] | None = None,
    ) -> dict[str, Measurement]:
        """Time `solvers` on X and y in worker processes, and validate them against the exact fit.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (m, n)
        y : array of shape (m,)
        solvers : list or dict
            As in `gdperf.sweep`. Those of `--solver` are added, and `--only` narrows them.
        goal : {"coefficients", "predictions"}, optional
            The default is that of `--goal`, or else "coefficients".
        digits : float
            Of the exact fit, that a correct solution must have: from 1 to 9.
        alpha : float
            The ridge penalty.
        held_out : (X_test, y_test), optional
            Without it, the goal "predictions" holds out a random fifth of the rows.

        Returns
        -------
        dict of Measurement
            By solver. Each has `status`, `is_correct`, `seconds`, `digits` and `reason`.
        """
        goal_kind = goal or self.goal
        validate_goal_options(goal_kind, digits, alpha)
        solvers_by_name = index_solvers_by_name(solvers)
        validate_solvers(solvers_by_name)
        solvers_by_name |= index_solvers_by_name(self.user_solvers)
        self.skip_unless_selected(solvers_by_name)
        selected = {name: item for name, item in solvers_by_name.items() if self.is_selected(name)}
        for earlier in self.measurements:
            if earlier.solver in selected and (earlier.case, earlier.goal) == (
                self._case,
                goal_kind,
            ):
                raise InputError(
                    f"{earlier.solver} is timed twice in one case: distinguish the calls, as in "
                    "`with study.enter_case(name=value):`"
                )
        test_set = None if held_out is None else HeldOut(*held_out)
        if test_set is None and goal_kind == "predictions":
            X, y, test_set = split_held_out_rows(X, y, _HELD_OUT_FRACTION, seed=0)
        data = build_comparison_data(X, y, test_set, alpha, log_target=False)
        results = self._benchmark_data(data, selected, data.build_goal(goal_kind, digits, alpha))
        excluded = {
            name: Measurement(name, "skipped", reason=_EXCLUDED) for name in solvers_by_name
        }
        return excluded | results

    def benchmark_fits(
        self,
        problem: Problem,
        names: Iterable[str],
        goal: Goal = COEFFICIENTS,
        overrides: Mapping[str, SnippetSettings] | None = None,
        seconds: float | None = None,
        validator: Validator | None = None,
    ) -> dict[str, Measurement]:
        """Time the solvers. With held-out rows, results can be revalidated for the other goal."""
        calls = self.create_fits(problem, names, goal, overrides)
        measurements = self.benchmark_calls(
            calls, validator or FitValidator(problem, goal), seconds
        )
        for measurement in measurements.values():
            measurement.goal = goal.kind
        return measurements

    def time_once(self, solver: str, call: BenchmarkCallable, validator: Validator) -> Measurement:
        """Time one point of a curve, which its neighbors corroborate. `diff` ignores it."""
        with self.enter_case(adaptive=True):
            return self._run_trials({solver: call}, validator, timing.SINGLE_CALL_BUDGET)[solver]

    def apply_function[T](
        self,
        function: Callable[[Model, Any, Any], T],
        problem: Problem,
        name: str,
        goal: Goal = COEFFICIENTS,
        overrides: SnippetSettings | None = None,
    ) -> T | None:
        """Return `function(estimator, X, y)` for a new estimator, in a worker if it is a user's.

        Return None if `--only` excludes the solver, or if the call fails, which is recorded.
        """
        self.use_problem(problem)
        if not self.is_selected(name):
            return None
        try:
            if is_user_solver(name):
                fit = self._worker_pool.create_fit(name, problem, goal, overrides)
                return fit.apply_function(function)
            with warnings.catch_warnings(action="ignore"):
                return function(make_solver_factory(name, goal, overrides)(), problem.X, problem.y)
        except Exception as error:
            status, reason = timing.classify_exception(error)
            failure = Measurement(name, status, reason=reason, goal=goal.kind)
            self._worker_pool.record_outcome(self.add_measurement(failure))
            return None

    def record_facts(self, solver: str, **facts: Any) -> Measurement:
        """Record an untimed result. Its status is "right" unless the caller changes it."""
        epochs = facts.pop("epochs", None)
        measurement = Measurement(solver, "right", epochs=epochs, extra_results=facts)
        return self.add_measurement(measurement)

    def record_skip(self, solver: str, reason: str) -> None:
        """Record why a solver is excluded from this case."""
        if self.is_selected(solver):
            self.add_measurement(Measurement(solver, "skipped", reason=reason))

    def add_measurement(self, measurement: Measurement) -> Measurement:
        measurement.data, measurement.adaptive = self._data, self._adaptive
        measurement.case = self._case | measurement.case
        self.measurements.append(measurement)
        return measurement

    def _select_solvers(self, default_names: Iterable[str]) -> SolversByName:
        selected_names = [name for name in GDPERF_SOLVERS + BASELINE_SOLVERS if name in self._only]
        names = [*(selected_names if self._only else default_names), *self.user_solvers]
        self.skip_unless_selected(names)
        return index_solvers_by_name(names)

    def _benchmark_data(
        self, data: ComparisonData, solvers: SolversByName, goal: Goal
    ) -> dict[str, Measurement]:
        self.use_problem(data.problem)
        measurements = self._solver_runner.benchmark_solvers(data, solvers, goal, self._budget)
        for measurement in measurements.values():
            self.add_measurement(measurement)
        get_peak_memory()
        return measurements

    def _create_fit(
        self, problem: Problem, name: str, goal: Goal, overrides: SnippetSettings | None
    ) -> BenchmarkCallable:
        try:
            if not self.is_selected(name):
                raise SolverUnavailableError(_EXCLUDED)
            if is_user_solver(name):
                return self._worker_pool.create_fit(name, problem, goal, overrides)
            with warnings.catch_warnings(action="ignore"):
                create_model = make_solver_factory(name, goal, overrides)
            return partial(fit_new_model, create_model, problem.X, problem.y)
        except Exception as error:
            return partial(timing.raise_error, error)

    def _run_trials(
        self,
        calls: Mapping[str, BenchmarkCallable],
        validator: Validator | Mapping[str, Validator],
        budget: TimingBudget,
    ) -> dict[str, Measurement]:
        measurements = {name: Measurement(name, "skipped", reason=_EXCLUDED) for name in calls}
        selected_calls = {name: call for name, call in calls.items() if self.is_selected(name)}
        results = timing.run_interleaved_trials(selected_calls, validator, budget)
        for name, measurement in results.items():
            measurements[name] = self.add_measurement(measurement)
            self._worker_pool.record_outcome(measurement)
        get_peak_memory()  # updates the peak, since a worker may exit before the test ends
        return measurements


def require_correct(
    measurements: Mapping[str, Measurement], names: Iterable[str], digits: float = 0
) -> None:
    """Fail the test unless `names` are correct to `digits`. Ignore user and skipped solvers."""
    for name in names:
        if name not in measurements or is_user_solver(name):
            continue
        result = measurements[name]
        if result.status != "skipped" and not (result.is_correct and result.digits >= digits):
            pytest.fail(f"{result.solver}: {result.status}, error {result.error}. {result.reason}")


def sweep_parameters(
    names: str,
    quick: list[Any],
    default: list[Any],
    full: list[Any],
    set_by: Literal["features"] | None = None,
) -> pytest.MarkDecorator:
    """Parametrize a scenario. Each profile runs its own values and those of the shorter profiles.

    With `set_by="features"`, the values of `--features`, if given, replace them all.
    """
    return pytest.mark.cases(
        names, quick=quick, default=quick + default, full=quick + default + full, set_by=set_by
    )
