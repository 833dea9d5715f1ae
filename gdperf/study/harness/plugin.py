"""The study's pytest plugin: it selects the cases, writes the journal and saves the run."""

import argparse
import re
import shlex
import signal
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest

from gdperf.errors import InputError
from gdperf.study.experiment_registry import Scenario
from gdperf.study.harness import benchmark_flags, machine
from gdperf.study.harness.benchmark_context import BenchmarkContext
from gdperf.study.harness.case_recorder import UNUSED_FIXTURE_WARNING, USER_RUN_NAME, CaseRecorder
from gdperf.study.harness.console import BenchmarkTablePlugin, ProgressPlugin, print_scenarios
from gdperf.study.harness.options import StudyOptions, read_explicit_options
from gdperf.study.harness.selection import (
    Selection,
    describe_selection,
    includes_every_file,
    resume_selection,
    start_selection,
)
from gdperf.study.harness.sweep import SweepPoint, list_sweep_points
from gdperf.study.harness.user_data import ComparisonData
from gdperf.study.harness.user_table import read_user_table
from gdperf.study.harness.warmup import compile_kernels
from gdperf.study.results.formatting import format_memory
from gdperf.study.results.journal import Journal, JournalEntry
from gdperf.study.results.run import Run
from gdperf.study.results.storage import save_run, write_run
from gdperf.study.solver_specs.registry import BASELINE_SOLVERS, GDPERF_SOLVERS, is_user_solver


class RunRecorder(CaseRecorder):
    """Journals each case when it ends, and saves the run at the end of the session."""

    def __init__(
        self,
        config: pytest.Config,
        arguments: argparse.Namespace,
        scenario_directory: Path,
        output_directory: Path,
    ) -> None:
        option = config.option
        if getattr(option, "numprocesses", None):
            raise InputError("the study cannot be timed under xdist: remove -n, or pass -n0")
        self.arguments, self.scenario_directory = arguments, scenario_directory
        self.results_directory = benchmark_flags.get_results_directory(config, output_directory)
        self.is_timing = benchmark_flags.is_timing_enabled(config, arguments)
        self.is_resuming = arguments.resume and self.is_timing
        explicit_flags = benchmark_flags.read_run_flags(config)
        self.journal = self._open_journal()
        flags = self.journal.settings.get("benchmark_flags", {}) | explicit_flags
        self.journal.settings["benchmark_flags"] = flags
        options = StudyOptions.from_json(self.journal.settings)
        budget = benchmark_flags.build_budget(config, options, flags)
        super().__init__(config, options, budget, scenario_directory)
        self.run_name = flags.get("--benchmark-save", _get_default_run_name(options))
        if self.is_timing:
            benchmark_flags.validate_output_flags(config, self.results_directory, self.run_name)
        self.sweep_points = _list_requested_points(options)
        self.table = read_user_table(options) if options.data else None
        self.worker_pool.validate_solvers()
        self.commit: dict[str, Any] = {}
        self.selection: Selection | None = None  # until collection succeeds
        self.pending_tests: list[str] = []
        self.run: Run | None = None  # until it is saved
        self.output_errors: list[str] = []

        # pytest-benchmark still compares and tabulates, but its own writes are not atomic, and its
        # format has no field for skipped cases.
        self.json_path: Path | None = option.benchmark_json
        option.benchmark_storage = f"file://{self.results_directory}"
        option.benchmark_save = option.benchmark_autosave = option.benchmark_json = None
        config.addinivalue_line("markers", "cases(names, quick, default, full): cases by profile")
        config.addinivalue_line("markers", "scaling: also selected by -k scaling")
        # After an interruption, fixtures end outside the test whose filter `open_context` set.
        config.addinivalue_line("filterwarnings", f"ignore:{UNUSED_FIXTURE_WARNING}")
        config.pluginmanager.register(BenchmarkTablePlugin(config, options))

    def _open_journal(self) -> Journal:
        explicit_options = read_explicit_options(self.arguments)
        machine_info = machine.describe_machine()
        if not self.is_resuming:
            settings = asdict(StudyOptions()) | explicit_options | {"machine": machine_info}
            return Journal.start_run(self.results_directory, settings)
        journal = Journal.resume_run(self.results_directory)
        if (files := journal.settings.get("files") or []) != explicit_options.get("files", []):
            expected = f"pass its files again: {shlex.join(files)}" if files else "pass no FILE"
            raise InputError(f"cannot resume: to finish the unfinished run, {expected}")
        for name, value in explicit_options.items():
            if value != journal.settings.get(name):
                flag = name.replace("_", "-")
                raise InputError(f"cannot resume: the unfinished run had a different --{flag}")
        for name, value in journal.settings["machine"].items():
            if value != (current := machine_info.get(name)):
                change = f"{name} was {value} in the unfinished run and is {current}"
                raise InputError(f"cannot resume: {change}")
        return journal

    def pytest_sessionstart(self) -> None:
        if not self.is_timing:
            return
        try:
            benchmark_flags.validate_comparison(self.config)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        self.commit = self.read_commit()
        _interrupt_on_sigterm(self.config)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if not self.is_builtin(metafunc.definition):
            return
        if "sweep_point" in metafunc.fixturenames:
            metafunc.parametrize("sweep_point", self.sweep_points, ids=str)
        if "user_table" in metafunc.fixturenames:
            metafunc.parametrize("table", [self.table.name] if self.table else [])
        for mark in metafunc.definition.iter_markers("cases"):
            user_values = self.options.features if mark.kwargs["set_by"] else None
            values = user_values or mark.kwargs[self.options.profile]
            metafunc.parametrize(mark.args[0], sorted(values))

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        if self.options.files:
            self._keep_user_scenarios(items)
        scenarios = {item: self.get_scenario(item) for item in items}
        if self.arguments.list:
            print_scenarios(self.config, scenarios, self.options.profile, _is_in_profile)
            pytest.exit("", returncode=0)
        has_every_file = includes_every_file(items, self.scenario_directory)
        items[:] = profile_items = list(filter(_is_in_profile, items))
        yield  # applies -k, -m and --deselect
        description = describe_selection(self.config, profile_items, items, has_every_file)
        select_tests = resume_selection if self.is_resuming else start_selection
        self.selection = select_tests(self.journal, [*map(self.get_test_name, items)], description)
        self.pending_tests = list(self.selection.pending_tests)
        items[:] = [item for item in items if self.get_test_name(item) in self.pending_tests]
        for entry in self.journal.entries.values():
            self.add_to_tables(entry.measurements)
        if self.is_timing:
            progress = ProgressPlugin(
                self.config, self.pending_tests, self.results_directory, self.options
            )
            self.config.pluginmanager.register(progress)

    def _keep_user_scenarios(self, items: list[pytest.Item]) -> None:
        """Drop the tests that do not request the fixture, and reject names that would collide."""
        items[:] = [item for item in items if "study" in getattr(item, "fixturenames", ())]
        if not items:
            files = ", ".join(self.options.files)
            raise pytest.UsageError(f"no test in {files} has the argument `study`")
        (name, count), *_ = Counter(map(self.get_test_name, items)).most_common(1)
        if count > 1:
            raise pytest.UsageError(f"{count} tests would be saved as {name}: rename their files")

    def pytest_report_collectionfinish(self) -> list[str]:
        """Say how the table of `--data` was read."""
        return self.table.lines if self.table else []

    @pytest.fixture
    def study(
        self, request: pytest.FixtureRequest, benchmark: object
    ) -> Iterator[BenchmarkContext]:
        names = self.options.only or GDPERF_SOLVERS
        has_kernels = not all(is_user_solver(name) or name in BASELINE_SOLVERS for name in names)
        runs_in_workers = self.get_scenario(request.node) in (Scenario.SWEEP, Scenario.USER_TABLE)
        if has_kernels and self.is_builtin(request.node) and not runs_in_workers:
            compile_kernels("dense")
        with self.open_context(request.node) as context:
            yield context

    @pytest.fixture
    def user_table(self) -> ComparisonData:
        assert self.table is not None
        return self.table.data

    def store_entry(self, item: pytest.Item, entry: JournalEntry) -> None:
        test_name = self.get_test_name(item)
        if self.is_timing:
            try:
                self.journal.add_entry(test_name, entry)
            except OSError as error:  # a line after a truncated one would corrupt the journal
                self.output_errors.append(f"cannot write the journal: {error}")
                item.session.shouldstop = "the journal cannot be written"
            self.add_to_tables(entry.measurements)
        self.pending_tests.remove(test_name)

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Record a user's test that its marks or fixtures skip, which no `--resume` would run."""
        is_skipped = call.excinfo is not None and call.excinfo.errisinstance(pytest.skip.Exception)
        is_pending = not self.is_builtin(item) and self.get_test_name(item) in self.pending_tests
        if call.when == "setup" and is_skipped and is_pending:
            self.store_entry(item, JournalEntry([], 0.0))

    @pytest.hookimpl(tryfirst=True)
    def pytest_benchmark_generate_machine_info(self) -> dict[str, Any]:
        return self.journal.settings["machine"]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        """Save the run before any other plugin's hook, since those can raise."""
        if self.is_timing and self.selection is not None:
            try:
                self._save_run(self.selection)
            except OSError as error:
                self.output_errors.append(f"cannot save the run: {error}")
                if self.journal.path.exists():
                    self.output_errors.append("its journal is kept: save it with --resume")
        if self.run and self.json_path:
            try:
                self.json_path.parent.mkdir(parents=True, exist_ok=True)
                write_run(self.run, self.json_path)
            except OSError as error:
                self.output_errors.append(f"cannot write --benchmark-json: {error}")
        try:
            yield
        finally:  # --benchmark-compare-fail raises here, and must not hide a lost output
            if self.output_errors:
                pytest.exit("; ".join(self.output_errors), returncode=2)

    def _save_run(self, selection: Selection) -> None:
        """Set `run` if anything was measured, and delete the journal of a finished run."""
        if any(entry.measurements for entry in self.journal.entries.values()):
            run = replace(
                self.journal.to_run(),
                complete=not (selection.description or self.pending_tests or self.options.only),
                commit=self.commit,
                case_filter=selection.description,
                unfinished=bool(self.pending_tests),
                arguments=self.options.format_arguments(),
            )
            is_whole = run.complete or (self.options.files and not run.unfinished)
            name = self.run_name if is_whole else f"{self.run_name}_partial"
            self.run = replace(run, path=save_run(run, self.results_directory, name))
        if selection.can_finish_run and not self.pending_tests:
            self.journal.path.unlink(missing_ok=True)

    def format_summary_lines(self) -> list[str]:
        assert self.run is not None
        lines = [f"Saved run: {self.run.path}"]
        if self.run.peak_memory:
            lines.append(f"Peak memory: {format_memory(self.run.peak_memory)}")
        if self.pending_tests:
            lines.append(f"{len(self.pending_tests)} cases are left: finish them with --resume.")
        return lines


def _get_default_run_name(options: StudyOptions) -> str:
    """Return the label, reduced to characters that any file system accepts, or else a default."""
    words = re.findall(r"[A-Za-z0-9]+", options.label or "")
    return "-".join(words) or (USER_RUN_NAME if options.files else options.profile)


def _list_requested_points(options: StudyOptions) -> list[SweepPoint]:
    if options.files or not options.requests_sweep:
        return []
    axes = options.features, options.rows, options.threads, options.dtype, options.condition
    return list_sweep_points(*axes)


def _interrupt_on_sigterm(config: pytest.Config) -> None:
    """Treat SIGTERM as Ctrl-C, so that the run is saved and its temporary files are deleted."""

    def restore_default_action() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(restore_default_action)


def _is_in_profile(item: pytest.Item) -> bool:
    """Return False for the skipped placeholder that pytest creates for an empty sweep."""
    reasons = [mark.kwargs.get("reason", "") for mark in item.iter_markers("skip")]
    return not any("empty parameter set" in reason for reason in reasons)
