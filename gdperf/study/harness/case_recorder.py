"""Gives each test its `study` fixture, and records the test's measurements when it ends."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import pytest

from gdperf.study.harness import machine
from gdperf.study.harness.benchmark_context import BenchmarkContext, NoSolverSelected
from gdperf.study.harness.case_names import (
    ParameterEncoder,
    get_builtin_scenario,
    get_user_scenario,
)
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.peak_memory import get_peak_memory
from gdperf.study.harness.solver_runner import SolverRunner
from gdperf.study.harness.sweep import SweepPoint
from gdperf.study.harness.timing import TimingBudget, classify_exception
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.journal import JournalEntry
from gdperf.study.results.measurement import WHOLE_CASE, Measurement
from gdperf.study.results.storage import is_ranked, to_benchmark

USER_RUN_NAME = "experiments"  # of a run of the user's own scenarios, unless it is given one
# A case requests that fixture only to count as a benchmark, and times its calls itself.
UNUSED_FIXTURE_WARNING = "Benchmark fixture was not used"


class CaseRecorder(ABC):
    """A pytest plugin. Tests outside `scenario_directory` are the user's own scenarios."""

    def __init__(
        self,
        config: pytest.Config,
        options: StudyOptions,
        budget: TimingBudget,
        scenario_directory: Path | None = None,
    ) -> None:
        self.config, self.options, self.budget = config, options, budget
        self._scenario_directory = scenario_directory
        self._parameter_encoder = ParameterEncoder()
        self._contexts: dict[pytest.Item, BenchmarkContext] = {}
        self.worker_pool = WorkerPool(options.solver, options.time_limit_seconds)
        self._solver_runner = SolverRunner(options.time_limit_seconds)
        config.add_cleanup(self._solver_runner.stop_workers)
        config.add_cleanup(self.worker_pool.stop_workers)

    @abstractmethod
    def store_entry(self, item: pytest.Item, entry: JournalEntry) -> None:
        """Keep the results of a test that has ended."""

    def is_builtin(self, item: pytest.Item) -> bool:
        return self._scenario_directory in item.path.resolve().parents

    def get_scenario(self, item: pytest.Item) -> str:
        return get_builtin_scenario(item) if self.is_builtin(item) else get_user_scenario(item)

    def get_test_name(self, item: pytest.Item) -> str:
        """Return a name that is unique in the run, and holds no path."""
        if self.is_builtin(item):
            return item.name
        _, bracket, parameters = item.name.partition("[")
        return self.get_scenario(item) + bracket + parameters

    def read_commit(self) -> dict[str, Any]:
        commit = self.config.hook.pytest_benchmark_generate_commit_info(config=self.config)
        return {key: commit.get(key) for key in ("id", "dirty")}

    def add_to_tables(self, measurements: list[Measurement]) -> None:
        session: Any = self.config.pluginmanager.get_plugin("pytest-benchmark")
        session.benchmarks += map(to_benchmark, filter(is_ranked, measurements))

    @contextmanager
    def open_context(self, item: pytest.Function) -> Iterator[BenchmarkContext]:
        warnings.filterwarnings("ignore", UNUSED_FIXTURE_WARNING)  # pytest resets it after the test
        is_importable = self.config.option.importmode != "importlib"
        if not is_importable:  # a worker could not import the test's solvers
            cloudpickle.register_pickle_by_value(item.module)
        context = BenchmarkContext(self.options, self.budget, self.worker_pool, self._solver_runner)
        self._contexts[item] = context
        try:
            yield context
        finally:
            del self._contexts[item]
            self.worker_pool.release_data()
            if not is_importable:
                cloudpickle.unregister_pickle_by_value(item.module)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """Record the case. KeyboardInterrupt propagates, so a partial case is never recorded."""
        if (study := self._contexts.get(item)) is None:
            return (yield)
        start_time, get_other_load = time.perf_counter(), machine.start_load_meter()

        def record_case() -> None:
            seconds = round(time.perf_counter() - start_time, 2)
            entry = JournalEntry(study.measurements, get_other_load(), seconds, get_peak_memory())
            self._describe_measurements(item, entry)
            self.store_entry(item, entry)

        try:
            result = yield
        except NoSolverSelected:
            record_case()
            raise
        except pytest.skip.Exception as skip:
            reason = classify_exception(skip)[1].partition(": ")[2]
            study.add_measurement(Measurement(WHOLE_CASE, "skipped", reason=reason))
            record_case()
            raise
        except (Exception, pytest.fail.Exception) as error:
            status, reason = classify_exception(error)
            study.add_measurement(Measurement(WHOLE_CASE, status, reason=reason))
            record_case()
            if isinstance(error, MemoryError):
                pytest.skip(f"out of memory: {error}")
            raise
        record_case()
        return result

    def _describe_measurements(self, item: pytest.Item, entry: JournalEntry) -> None:
        scenario = self.get_scenario(item)
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if isinstance(point := parameters.get("sweep_point"), SweepPoint):
            parameters = point.case
        for measurement in entry.measurements:
            measurement.scenario, measurement.other_load = scenario, entry.other_load
            measurement.case = parameters | measurement.case
            if not self.is_builtin(item):
                measurement.case = self._parameter_encoder.encode_case(scenario, measurement.case)
