"""Records the `study` fixture in a pytest session that gdperf did not start.

The session is the user's own, so its selection of tests and pytest-benchmark's options are left as
they are. Its cases are saved as one run at the end, with no journal and no report.
"""

from dataclasses import asdict, replace
from typing import Any

import pytest

from gdperf.errors import InputError
from gdperf.study.harness import benchmark_flags, machine
from gdperf.study.harness.case_recorder import USER_RUN_NAME, CaseRecorder
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.timing import SINGLE_CALL_BUDGET
from gdperf.study.results.journal import Journal, JournalEntry
from gdperf.study.results.storage import require_writable_results, save_run

_PLUGIN_NAME = "gdperf-fixture-recorder"


class FixtureRecorder(CaseRecorder):
    def __init__(self, config: pytest.Config) -> None:
        options, flags = StudyOptions(), benchmark_flags.read_run_flags(config)
        benchmark_session: Any = config.pluginmanager.get_plugin("pytest-benchmark")
        # Workers of xdist compete for the cores, so their tests are only checked.
        self._is_timing = not (benchmark_session.disabled or hasattr(config, "workerinput"))
        budget = benchmark_flags.build_budget(config, options, flags)
        super().__init__(config, options, budget if self._is_timing else SINGLE_CALL_BUDGET)
        self._results_directory = config.invocation_params.dir / "results"
        if self._is_timing:
            require_writable_results(self._results_directory, "the working directory")
        self._run_name = flags.get("--benchmark-save", USER_RUN_NAME)
        settings = asdict(options) | {"machine": machine.describe_machine()}
        self._journal = Journal.start_run(self._results_directory, settings)  # never written
        self._test_files: dict[str, None] = {}
        self._summary = ""

    def store_entry(self, item: pytest.Item, entry: JournalEntry) -> None:
        if self._is_timing and entry.measurements:
            self._journal.entries[self.get_test_name(item)] = entry
            self._test_files[str(item.path)] = None
            self.add_to_tables(entry.measurements)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if not self._journal.entries:
            return
        options = replace(self.options, files=list(self._test_files))
        run = replace(
            self._journal.to_run(),
            commit=self.read_commit(),
            case_filter="a choice of tests",
            unfinished=exitstatus == pytest.ExitCode.INTERRUPTED,
            arguments=options.format_arguments(),
        )
        try:
            path = save_run(run, self._results_directory, self._run_name)
        except OSError as error:
            self._summary = f"gdperf cannot save the run: {error}"
            session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED
        else:
            self._summary = f"Saved run: {path}\nDraw its charts with: gdperf report latest"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._summary:
            terminalreporter.write_line(self._summary)


def get_fixture_recorder(config: pytest.Config) -> CaseRecorder:
    """Return the session's recorder, which is registered on first use unless gdperf runs it."""
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, CaseRecorder):
            return plugin
    try:
        recorder = FixtureRecorder(config)
    except InputError as error:
        pytest.fail(f"gdperf: {error}", pytrace=False)
    config.pluginmanager.register(recorder, _PLUGIN_NAME)
    return recorder
