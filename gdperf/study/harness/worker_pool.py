"""The worker processes of a run or a comparison: their assignment, lifetime and failures."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import Goal
from gdperf.study.harness.isolation import IsolatedFit, Worker
from gdperf.study.harness.timing import SolverFailureError
from gdperf.study.harness.warmup import StorageKind
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.registry import SOLVER_SPECS, get_solver_spec, is_user_solver
from gdperf.study.solver_specs.snippets import SnippetSettings

# A solver that always hangs or crashes would cost a timeout and a new process in every case.
_MAX_WORKER_FAILURES = 3
_NOT_TRIED_PREFIX = "not tried, since"


class WorkerPool:
    """One worker for each user solver, and one for each representation of the data.

    `storage` is the kind of data that gdperf's solvers receive. The baselines get a plain matrix.
    """

    def __init__(
        self,
        names: Sequence[str],
        time_limit: float,
        storage: StorageKind = "dense",
        thread_count: int | None = None,
    ) -> None:
        create_worker = partial(Worker, time_limit, thread_count=thread_count)
        gdperf_names = [name for name in names if get_solver_spec(name).is_gdperf]
        gdperf_worker = create_worker(storage if gdperf_names else None)
        baseline_worker = create_worker() if storage == "categories" else gdperf_worker
        self._workers = {
            name: baseline_worker if name in SOLVER_SPECS else create_worker() for name in names
        } | dict.fromkeys(gdperf_names, gdperf_worker)
        self._timeouts: list[Measurement] = []
        self._worker_failures: dict[str, list[Measurement]] = {name: [] for name in self._workers}
        self._solvers_with_results: set[str] = set()

    def start_workers(self) -> None:
        """Start all workers concurrently. Otherwise each starts at its first request."""
        with ThreadPoolExecutor() as executor:
            list(executor.map(Worker.start_process, set(self._workers.values())))

    def validate_solvers(self) -> None:
        for name in filter(is_user_solver, self._workers):
            self._workers[name].validate_solver(name)

    def create_fit(
        self,
        name: str,
        problem: Problem,
        goal: Goal,
        overrides: SnippetSettings | None = None,
        solver: object = None,
    ) -> IsolatedFit:
        """Create a fit by `solver`, a user's object, or if that is None by the solver `name`.

        Raise SolverFailureError if earlier fits predict a timeout or a crash.
        """
        failures = self._worker_failures[name]
        if len(failures) >= _MAX_WORKER_FAILURES and name not in self._solvers_with_results:
            reason = f"it never returned a result, and last time {failures[-1].reason}"
            raise SolverFailureError(failures[-1].status, f"{_NOT_TRIED_PREFIX} {reason}")
        m, n = problem.X.shape
        for earlier in self._timeouts:
            was_no_larger = earlier.m <= m and earlier.n <= n
            was_no_harder = (earlier.condition or 1) <= (problem.condition or goal.condition)
            if earlier.solver == name and was_no_larger and was_no_harder:
                reason = f"{_NOT_TRIED_PREFIX} on {earlier.data} {earlier.reason}"
                raise SolverFailureError("timed out", reason)
        solver = name if solver is None else solver
        return IsolatedFit(self._workers[name], solver, problem, goal, overrides or {})

    def record_outcome(self, measurement: Measurement) -> None:
        worker = self._workers.get(measurement.solver)
        if worker is None or measurement.reason.startswith(_NOT_TRIED_PREFIX):
            return
        if measurement.rounds:
            self._solvers_with_results.add(measurement.solver)
        elif not worker.is_running:
            self._worker_failures[measurement.solver].append(measurement)
        if measurement.status == "timed out" and not measurement.adaptive:
            self._timeouts.append(measurement)

    def release_data(self) -> None:
        for worker in self._workers.values():
            worker.release_data()

    def stop_workers(self) -> None:
        for worker in self._workers.values():
            worker.stop_process()
