"""A run validates its outputs before timing, and is saved whatever fails afterwards."""

import json
import subprocess
import sys

import pytest

from gdperf.study.results.storage import load_run

# One case and one baseline, so that no kernel is compiled.
SMALL_RUN_ARGUMENTS = "--profile quick -k test_digits[0] --only lstsq"

# Its hooks run after validation, and before the run is saved.
FAULT_PLUGIN_SOURCE = """
import os, pathlib, pytest

def pytest_runtest_teardown():
    if directory := os.environ.get("OBSTRUCTED_DIRECTORY"):
        pathlib.Path(directory).touch()

@pytest.hookimpl(wrapper=True)
def pytest_sessionfinish():
    if os.environ.get("RAISE_AT_FINISH"):
        raise RuntimeError("fault in another plugin")
    yield
"""


def run_study(directory, *arguments):
    command = [sys.executable, "-m", "gdperf", "run", *SMALL_RUN_ARGUMENTS.split(), *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")


def count_saved_records(directory):
    return [len(load_run(path).measurements) for path in directory.glob("results/*/*.json")]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--benchmark-json=read_only.svg", "read-only"),
        ("--junit-xml=read_only.svg/junit.xml", "--junit-xml"),
        ("--benchmark-histogram=read_only", "--benchmark-histogram"),
        ("--benchmark-histogram=a --benchmark-histogram=b", "one prefix"),
        ("--benchmark-storage=read_only.svg", "--benchmark-storage"),
        ("--benchmark-save=" + "x" * 250, "--benchmark-save"),
        ("--benchmark-group-by=solver", "param:NAME"),
        ("--benchmark-compare --benchmark-compare-fail=min:5%", "a run that it matches"),
        ("--benchmark-compare=no/such/run.json", "no file"),
        ("--benchmark-max-time=inf", "finite"),
        ("@arguments.txt", "--benchmark-cprofile"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_flag_is_rejected_before_timing(tmp_path, arguments, expected_message):
    (tmp_path / "read_only.svg").touch(0o444)
    (tmp_path / "arguments.txt").write_text("--benchmark-cprofile=tottime\n")
    result = run_study(tmp_path, *arguments.split())
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert expected_message in result.stderr
    assert "test_digits" not in result.stdout


@pytest.fixture
def fault_plugin(tmp_path):
    (tmp_path / "faults.py").write_text(FAULT_PLUGIN_SOURCE)
    return "-pfaults"


def test_run_is_saved_before_another_plugin_raises(tmp_path, monkeypatch, fault_plugin):
    monkeypatch.setenv("RAISE_AT_FINISH", "1")
    assert "fault in another plugin" in run_study(tmp_path, fault_plugin).stderr
    assert count_saved_records(tmp_path) == [1]


@pytest.mark.parametrize("directory", ["reports", "export"])
def test_run_is_saved_when_a_later_output_fails(tmp_path, monkeypatch, fault_plugin, directory):
    monkeypatch.setenv("OBSTRUCTED_DIRECTORY", directory)
    result = run_study(tmp_path, fault_plugin, "--benchmark-json=export/run.json")
    assert (result.returncode, "Saved run: " in result.stdout) == (2, True)
    assert directory in result.stderr
    assert "Traceback" not in result.stderr
    assert count_saved_records(tmp_path) == [1]


def test_journal_is_kept_when_the_save_fails(tmp_path, monkeypatch, fault_plugin):
    from pytest_benchmark.utils import get_machine_id

    obstruction = tmp_path / "results" / get_machine_id()
    monkeypatch.setenv("OBSTRUCTED_DIRECTORY", str(obstruction))
    result = run_study(tmp_path, fault_plugin)
    assert (result.returncode, "--resume" in result.stderr) == (2, True)
    obstruction.unlink()
    run_study(tmp_path, "--resume")
    assert count_saved_records(tmp_path) == [1]


def test_comparison_with_another_machine_in_external_storage(tmp_path):
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    run_study(working_directory, "--output-dir=..")
    [path] = tmp_path.glob("results/*/*.json")
    document = json.loads(path.read_bytes())
    document["machine_info"]["cpu"] = "Another CPU"
    path.write_text(json.dumps(document))
    result = run_study(working_directory, "--output-dir=..", "--benchmark-compare")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "cpu was Another CPU" in result.stdout + result.stderr
