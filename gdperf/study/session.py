"""The pytest plugin behind `gdperf run` and `pytest bench`: it records a run, and reports it."""

import argparse
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from gdperf.errors import InputError
from gdperf.study.harness.idle_threads import OPENBLAS_SPIN_SETTING
from gdperf.study.report.output_directory import check_output_directory
lazy from gdperf.study.harness.benchmark_flags import is_timing_enabled
lazy from gdperf.study.harness.plugin import RunRecorder
lazy from gdperf.study.report.build import write_report


class StudySession:
    """`arguments` has the values of `add_study_options`, which need not be options of pytest."""

    def __init__(
        self, arguments: argparse.Namespace, scenario_directory: Path, default_directory: Path
    ) -> None:
        self._arguments, self._scenario_directory = arguments, scenario_directory
        self._output_directory = Path(arguments.output_dir or default_directory).resolve()
        self._report_directory = self._output_directory / "reports"
        os.environ.setdefault(*OPENBLAS_SPIN_SETTING)  # before the lazy imports load BLAS

    def pytest_configure(self, config: pytest.Config) -> None:
        try:
            if is_timing_enabled(config, self._arguments):
                check_output_directory(self._report_directory)
            self._recorder = RunRecorder(
                config, self._arguments, self._scenario_directory, self._output_directory
            )
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(self._recorder)

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Print the verdict after pytest-benchmark's tables, even if their comparison fails."""
        try:
            yield
        finally:
            if run := self._recorder.run:
                terminalreporter.section("verdict")
                try:
                    lines = write_report(run, self._report_directory)
                except (InputError, OSError) as error:
                    lines = []
                    self._recorder.output_errors.append(f"cannot write the report: {error}")
                for line in [*lines, *self._recorder.format_summary_lines()]:
                    terminalreporter.write_line(line)


def has_study_session(plugin_manager: pytest.PytestPluginManager) -> bool:
    return any(isinstance(plugin, StudySession) for plugin in plugin_manager.get_plugins())
