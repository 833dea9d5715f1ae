"""The installed pytest plugin, and scenarios in a user's own project."""

import json
import subprocess
import sys
import tomllib

import pytest

import gdperf
from gdperf.cli import main
from reports import ROOT

PLUGIN = "gdperf.pytest_plugin"

# Every flag here is also one of `gdperf run`.
CONFTEST_SOURCE = """
import json, os, sys

def pytest_addoption(parser):
    for flag in ("--profile", "--data", "--rows", "--label"):
        parser.addoption(flag, default="the project's")

def pytest_unconfigure(config):
    state = {"modules": sorted(sys.modules), "environment": sorted(os.environ)}
    state["options"] = {name: str(value) for name, value in vars(config.option).items()}
    print("STATE", json.dumps(state))
"""
UNRELATED_SOURCE = """
import pytest

@pytest.fixture
def study():
    return "the project's"

def test_own_fixture(study, request):
    assert study == request.config.option.profile

def test_plain_benchmark(benchmark):
    benchmark.pedantic(int, rounds=2)
"""
SCENARIO_SOURCE = """
import numpy as np, pytest

def solve(X, y):
    return np.linalg.lstsq(X, y)[0]

def guess(X, y):
    return np.ones(X.shape[1])

@pytest.mark.parametrize("layout", [np.asfortranarray])
@pytest.mark.parametrize("size", [np.int64(2), 8, pytest.param(99, marks=pytest.mark.skip)])
def test_scaling(study, size, layout, request):
    assert request.config.option.profile == "the project's"
    X = np.random.default_rng(0).normal(size=(50, size))
    solvers = {"<b>mine</b>": solve, "guess": guess}
    results = study.benchmark_solvers(layout(X), X[:, 0] ** 2, solvers)
    assert results["<b>mine</b>"].is_correct
    with pytest.raises(ValueError, match="timed twice"):
        study.benchmark_solvers(X, X[:, 0], {"<b>mine</b>": solve})

def test_plain_benchmark(benchmark):
    benchmark.pedantic(int, rounds=2)
"""


@pytest.fixture
def run_python(tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text(CONFTEST_SOURCE, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run_module(command, expected_status=0):
        arguments = [sys.executable, "-m", *command.split(), "-p", "no:cacheprovider"]
        result = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
        assert result.returncode == expected_status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run_module


def test_entry_point_names_the_plugin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["entry-points"]["pytest11"] == {PLUGIN: PLUGIN}


def test_plugin_changes_nothing_in_a_project_that_does_not_use_it(run_python, tmp_path):
    (tmp_path / "test_unrelated.py").write_text(UNRELATED_SOURCE, "utf-8")
    states, files = [], []
    for plugin in (f"no:{PLUGIN}", PLUGIN):
        output = run_python(f"pytest -W error -p {plugin}")
        assert "2 passed" in output
        assert "benchmark: 1 tests" in output
        state = json.loads(output.partition("STATE ")[2].splitlines()[0])
        del state["options"]["plugins"]
        states.append(state)
        files.append(sorted(tmp_path.rglob("*")))
    without, with_plugin = states
    added_modules = set(with_plugin.pop("modules")) - set(without.pop("modules"))
    assert added_modules - sys.stdlib_module_names == {"gdperf", "gdperf.errors", PLUGIN}
    assert with_plugin == without
    assert files[0] == files[1]


def test_user_scenario_feeds_pytest_run_report_and_diff(run_python, tmp_path, capsys):
    (tmp_path / "test_mine.py").write_text(SCENARIO_SOURCE, "utf-8")
    options = f"-p {PLUGIN} --import-mode=importlib -W error --benchmark-json=plain.json"
    assert "3 passed" in run_python(f"pytest {options}")
    assert not (tmp_path / "reports").exists()
    names = [
        item["name"] for item in json.loads((tmp_path / "plain.json").read_bytes())["benchmarks"]
    ]
    assert "test_plain_benchmark" in names

    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --benchmark-disable\n", "utf-8")
    output = run_python("gdperf run --profile quick --label Ada test_mine.py")
    assert "2 passed, 1 skipped" in output
    assert "partial" not in output
    assert not list(tmp_path.glob("results/*.journal"))
    old, new = gdperf.load_run(1), gdperf.load_run(2)
    assert (old.path.name, new.path.name) == ("0001_experiments.json", "0002_Ada.json")
    assert old.arguments == new.arguments == ["test_mine.py"]
    assert str(tmp_path) not in old.path.read_text("utf-8") + new.path.read_text("utf-8")
    for run in (old, new):
        assert [(item.name, item.status) for item in run.measurements] == [
            (f"mine.scaling[size={size}, layout=asfortranarray] {solver}", status)
            for solver, status in (("<b>mine</b>", "right"), ("guess", "wrong"))
            for size in (2, 8)
        ]

    assert gdperf.chart_names(new) == ["experiment_mine_scaling_by_size"]
    assert gdperf.chart(new).axes[0].get_xlabel() == "size"
    assert (tmp_path / "reports" / "experiment_mine_scaling_by_size.png").exists()
    page = (tmp_path / "reports" / "index.html").read_text("utf-8")
    assert "&lt;b&gt;mine&lt;/b&gt;" in page
    assert "<b>mine" not in page
    main(["diff", "1", "2", "--json"])
    assert "mine.scaling" in capsys.readouterr().out


def test_file_without_scenarios_is_rejected(run_python, tmp_path):
    (tmp_path / "test_none.py").write_text("def test_nothing():\n    pass\n", "utf-8")
    output = run_python("gdperf run test_none.py", pytest.ExitCode.USAGE_ERROR)
    assert "no test in test_none.py has the argument `study`" in output
