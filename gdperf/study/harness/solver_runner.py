"""Benchmarks any list of solvers on one problem after another, each in a worker process."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from gdperf.errors import InputError
from gdperf.study.goals import Goal
from gdperf.study.harness.epoch_time import attach_epoch_time
from gdperf.study.harness.timing import (
    BenchmarkCallable,
    SolverFailureError,
    TimingBudget,
    raise_error,
    run_interleaved_trials,
)
from gdperf.study.harness.user_data import ComparisonData
from gdperf.study.harness.user_functions import validate_solver_type
from gdperf.study.harness.validation import FitValidator
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.measurement import WHOLE_CASE, DatasetInfo, Measurement
from gdperf.study.solver_specs.registry import (
    SOLVER_SPECS,
    get_solver_spec,
    is_user_solver,
    resolve_solver_name,
)

type SolversByName = dict[str, object]  # a value is a solver's name, or a user's object


class SolverRunner:
    """Keeps its workers for as long as the solvers, the kind of data and the threads stay equal."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._pool, self._pool_key = WorkerPool([], time_limit), ()

    def benchmark_solvers(
        self,
        data: ComparisonData,
        solvers: SolversByName,
        goal: Goal,
        budget: TimingBudget,
        thread_count: int | None = None,
        skips_harder_problems: bool = False,
    ) -> dict[str, Measurement]:
        """Time and validate `solvers`. One that misses `goal` is timed as often as the others.

        With `skips_harder_problems`, a solver that times out is not tried on a later problem that
        is at least as large and as ill-conditioned.
        """
        self._prepare_pool(list(solvers), data, thread_count)
        fits: dict[str, BenchmarkCallable] = {}
        validators = {}
        for name, solver in solvers.items():
            problem, exact = data.problem, data.exact
            if get_solver_spec(name).is_gdperf:
                problem, exact = data.problem_with_categories, data.exact_with_categories
            validators[name] = FitValidator(problem, goal, exact)
            try:
                fits[name] = self._pool.create_fit(name, problem, goal, solver=solver)
            except SolverFailureError as error:
                fits[name] = partial(raise_error, error)
        budget = replace(budget, repeats_inaccurate=True)
        measurements = run_interleaved_trials(fits, validators, budget)

        problem = data.problem
        m, n = problem.X.shape
        for name, measurement in measurements.items():
            measurement.data = DatasetInfo(problem.source, m, n, problem.condition, problem.seed)
            measurement.goal = goal.kind
            if skips_harder_problems:
                self._pool.record_outcome(measurement)
            if budget.rounds != 0:
                attach_epoch_time(measurement, fits[name])
        self._pool.release_data()
        return measurements

    def stop_workers(self) -> None:
        self._pool.stop_workers()

    def _prepare_pool(
        self, names: list[str], data: ComparisonData, thread_count: int | None
    ) -> None:
        key: Any = names, data.storage, thread_count
        if key != self._pool_key:
            self._pool.stop_workers()
            self._pool = WorkerPool(names, self._time_limit, data.storage, thread_count)
            self._pool.start_workers()
            self._pool.validate_solvers()
            self._pool_key = key


def list_solvers(solvers: Any) -> list[object]:
    """Return `solvers` as a list, wrapping a single solver or name."""
    is_single = isinstance(solvers, str) or hasattr(solvers, "fit")
    return [solvers] if is_single or not isinstance(solvers, Iterable) else list(solvers)


def index_solvers_by_name(solvers: Any) -> SolversByName:
    """Name a solver, a list of them, or a dict of them by name. A repeated name gets a number."""
    is_named = isinstance(solvers, Mapping)
    pairs = solvers.items() if is_named else [(None, solver) for solver in list_solvers(solvers)]
    solvers_by_name: SolversByName = {}
    for label, solver in pairs:
        if isinstance(solver, str):
            solver = resolve_solver_name(solver)
            if not is_named or label == solver:
                solvers_by_name[solver] = solver
                continue
        if not is_named:
            label = _get_object_name(solver)
        elif not (isinstance(label, str) and label.isprintable() and label.strip()):
            raise InputError(f"a solver's name must be one line of text, not {label!r}")
        elif is_user_solver(label):
            raise InputError(f"the name {label!r} must have no colon, which means module:name")
        name, suffix = label, 1
        while name in solvers_by_name or name in SOLVER_SPECS or name == WHOLE_CASE:
            suffix += 1
            name = f"{label} ({suffix})"
        solvers_by_name[name] = solver
    return solvers_by_name


def validate_solvers(solvers: SolversByName) -> None:
    """Raise InputError if there is no solver, or if an object cannot be one."""
    if not solvers:
        raise InputError("solvers is empty: pass names, estimators or functions (X, y)")
    for name, solver in solvers.items():
        if not isinstance(solver, str):
            validate_solver_type(name, solver)


def _get_object_name(solver: object) -> str:
    if isinstance(solver, partial):
        return _get_object_name(solver.func)
    return getattr(solver, "__name__", type(solver).__name__)
