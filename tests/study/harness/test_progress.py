"""Progress appears in a terminal or a notebook, and never on a process's stdout."""

import io
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gdperf.study.harness.progress import open_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def show_steps(enabled, *steps):
    with open_progress(enabled) as show_progress:
        for step in steps:
            show_progress(step)


@pytest.mark.parametrize(("enabled", "expected"), [(None, ""), (False, ""), (True, "a\nb\n")])
def test_pipe_gets_progress_only_on_request(capsys, enabled, expected):
    show_steps(enabled, "a", "a", "b")
    assert capsys.readouterr() == ("", expected)


def test_terminal_line_is_escaped_truncated_and_erased(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    show_steps(None, "red\x1b[31m\n", "x" * 200)
    lines = terminal.getvalue().strip("\r").split("\r\r")
    assert lines == [r"red\x1b[31m\n".ljust(79), "x" * 79, " " * 79]


def test_terminal_line_can_be_disabled(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    show_steps(False, "a")
    assert terminal.getvalue() == ""


def test_notebook_updates_one_output(monkeypatch):
    ipython = Mock(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    show_steps(None, "a", "b")
    ipython.display.display.assert_called_once()
    updates = ipython.display.display.return_value.update.call_args_list
    assert [update.args[0]["text/plain"] for update in updates] == ["a", "b", ""]
