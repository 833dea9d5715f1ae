"""Starts the study's session under `pytest bench`. `gdperf run` has started its own by now."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from gdperf.study.harness.options import add_study_options
from gdperf.study.session import StudySession, has_study_session

_SCENARIO_DIRECTORY = Path(__file__).resolve().parent


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if not has_study_session(pluginmanager):
        add_study_options(parser.getgroup("gdperf").addoption)


def pytest_configure(config: pytest.Config) -> None:
    if not has_study_session(config.pluginmanager):
        session = StudySession(config.option, _SCENARIO_DIRECTORY, _SCENARIO_DIRECTORY.parent)
        config.pluginmanager.register(session)


@pytest.fixture
def tmp_path() -> Iterator[Path]:
    """pytest's own fixture keeps its directory, and a scenario may write gigabytes to it."""
    with tempfile.TemporaryDirectory(prefix="gdperf-") as directory:
        yield Path(directory)
