"""Terminal output of a run: the scenario list, progress and pytest-benchmark's tables."""

import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from gdperf.study.experiment_registry import Scenario
from gdperf.study.harness.options import StudyOptions
from gdperf.study.results.storage import iterate_saved_runs

type Benchmarks = list[dict[str, Any]]


def print_scenarios(
    config: pytest.Config,
    scenarios: Mapping[pytest.Item, str],
    profile: str,
    is_in_profile: Callable[[pytest.Item], bool],
) -> None:
    """Print each scenario, its case count in `profile`, and its or its module's summary line."""
    tests = defaultdict(list)
    for item, scenario in scenarios.items():
        if isinstance(item, pytest.Function):
            tests[scenario].append(item)
    writer, width = config.get_terminal_writer(), max(map(len, tests))
    writer.line(f"\n{'scenario':{width}}  cases in the {profile} profile")
    for name in filter(tests.__contains__, dict.fromkeys([*Scenario, *tests])):
        first_item = tests[name][0]
        docstring = inspect.getdoc(first_item.function) or inspect.getdoc(first_item.module) or ""
        case_count = sum(map(is_in_profile, tests[name]))
        summary = docstring.partition("\n")[0]
        writer.line(f"{name:{width}}  {case_count:5}  {summary}")
    writer.line("\nRun some of them with -k, as in: -k scaling")


class ProgressPlugin:
    """Prints a line for each case: its name, and then its outcome and the remaining time."""

    def __init__(
        self,
        config: pytest.Config,
        tests: list[str],
        results_directory: Path,
        options: StudyOptions,
    ) -> None:
        self._config, self._tests = config, list(tests)
        self._start_time, self._started_count = time.perf_counter(), 0
        matching_timings = (
            run.test_seconds
            for run in iterate_saved_runs(results_directory)
            if (run.profile, run.only) == (options.profile, options.only)
            and run.test_seconds.keys() >= set(tests)
        )
        self._previous_test_seconds = next(matching_timings, None)

    def pytest_collection_finish(self) -> None:
        self._config.option.verbose = self._config.option.verbose or 1

    def pytest_runtest_call(self) -> None:
        if not self._started_count:
            self._start_time = time.perf_counter()  # exclude compilation, which happens only once
        self._started_count += 1

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if report.when != "call" or not report.passed or self._started_count >= len(self._tests):
            return None
        seconds = self._estimate_remaining_seconds()
        estimate = f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
        return "passed", ".", f"PASSED (about {estimate} left)"

    def _estimate_remaining_seconds(self) -> float:
        """Extrapolate the elapsed time, weighting cases by an earlier run's times if available."""
        previous = self._previous_test_seconds
        weights = [previous[test] + 0.01 if previous else 1 for test in self._tests]
        elapsed = time.perf_counter() - self._start_time
        return elapsed * sum(weights[self._started_count :]) / sum(weights[: self._started_count])


class BenchmarkTablePlugin:
    """Filters pytest-benchmark's tables, which would take a thousand lines for the whole study."""

    def __init__(self, config: pytest.Config, options: StudyOptions) -> None:
        self._option, self._only = config.option, options.only

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_compare_machine_info(
        self,
        benchmarksession: Any,
        machine_info: dict[str, Any],
        compared_benchmark: dict[str, Any],
    ) -> None:
        """Replace pytest-benchmark's warning, which raises for storage outside the cwd."""
        saved_info = compared_benchmark.get("machine_info", {})
        differences = [
            f"{key} was {saved_info.get(key)} and is {machine_info.get(key)}"
            for key in machine_info | saved_info
            if saved_info.get(key) != machine_info.get(key)
        ]
        if differences:
            benchmarksession.logger.warning(
                f"The compared run has a different machine_info: {'; '.join(differences)}."
            )
        compared_benchmark["machine_info"] = machine_info  # so that its own comparison passes

    @pytest.hookimpl(wrapper=True)
    def pytest_benchmark_group_stats(
        self, benchmarks: Benchmarks
    ) -> Generator[None, list[tuple[str, Benchmarks]], list[tuple[str, Benchmarks]]]:
        option = self._option
        scenarios = (Scenario.SCALING, Scenario.SWEEP, Scenario.USER_TABLE)
        shown = [row for row in benchmarks if row["extra_info"].get("scenario") in scenarios]
        if shown and not (option.keyword or self._only or option.benchmark_compare):
            benchmarks[:] = shown
        for benchmark in benchmarks:  # `param:NAME` may name a parameter that only some cases have
            benchmark["params"] = defaultdict(lambda: None, benchmark["params"] or {})
        order = {id(benchmark): index for index, benchmark in enumerate(benchmarks)}
        groups = yield
        # Sort in execution order, since lexicographic order puts n=1000 before n=200.
        return sorted(groups, key=lambda group: min(order[id(benchmark)] for benchmark in group[1]))
