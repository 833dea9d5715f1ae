"""`gdperf run` with the flags of a sweep, and with a user's table."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import gdperf
from gdperf.cli import main
from gdperf.cli.run import _find_test_paths
from gdperf.study.experiments.user_table import build_user_table_section
from gdperf.study.harness.options import StudyOptions
from gdperf.study.results.journal import Journal

SOLVER_SOURCE = """
import numpy as np

def descend(X, y, epochs=5):
    w = np.zeros(X.shape[1])
    for _ in range(epochs):
        w -= 0.01 * X.T @ (X @ w - y) / len(y)
    return w
"""
# Rendering the report would take most of the test's time.
NO_REPORT_PLUGIN_SOURCE = """
import gdperf.study.session
gdperf.study.session.write_report = lambda run, directory: []
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "24")  # a run would set it for later tests
    rng = np.random.default_rng(0)
    rows = [
        f"{x:.4f};{'ab'[index % 2]};{index};{x**2:.4f}" for index, x in enumerate(rng.random(50))
    ]
    (tmp_path / "<sales>.csv").write_text("\n".join(["area;town;a,b;@price", *rows]), "utf-8")
    (tmp_path / "mine.py").write_text(SOLVER_SOURCE, "utf-8")


def test_sweep_flags_and_table_add_cases_and_charts(tmp_path):
    arguments = shlex.split(
        "--features=2,6 --rows=40,90 --goal=predictions '--data=<sales>.csv' --target=@price "
        "'--exclude=\"a,b\"'"
    )
    selection = ["-k", "scaling or user_table", "--only", "mine:descend,lstsq,numpy.linalg.inv"]
    (tmp_path / "no_report.py").write_text(NO_REPORT_PLUGIN_SOURCE, "utf-8")
    command = [sys.executable, "-m", "gdperf", "run", "--profile=quick", "-pno_report"]
    command += [*selection, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Table: <sales>.csv (@price)" in result.stdout

    run = gdperf.load_run()
    assert run.arguments == arguments
    assert str(tmp_path) not in run.path.read_text("utf-8")
    frame = run.to_frame().query("solver == 'mine:descend'")
    assert set(frame.goal) == {"predictions"}
    assert sorted(zip(frame.scenario, frame.m, frame.n, strict=True)) == [
        *[("scaling", 90, 2), ("scaling", 90, 6)],
        *[("sweep", 40, 2), ("sweep", 40, 6), ("sweep", 90, 2), ("sweep", 90, 6)],
        ("user_table", 40, 3),
    ]
    names = set(gdperf.chart_names(run))
    assert names >= {"scaling", "time_by_features", "time_by_rows", "user_table"}
    # The solver misses the goal at every size, and is on the scaling chart all the same.
    texts = [text.get_text() for text in gdperf.chart(run, "scaling").axes[0].texts]
    assert sum(text.endswith(" digits") for text in texts) == 2
    only_mine = replace(run, measurements=run.select_measurements("scaling", "mine:descend"))
    assert gdperf.chart_names(only_mine)[0] == "time_by_features"
    assert r"\<sales\>.csv" in build_user_table_section(run).verdict


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data=<sales>.csv", "must be given together"),
        ("--data=absent.csv --target=y", "absent.csv"),
        ("--data=<sales>.csv --target=cost", "cost"),
        ("--log-target", "requires --data"),
        ("--encoding=cp1252", "--encoding describes a table"),
        ("--threads=1,2 mine.py", "pass it without a FILE"),
        ("--features=50 --rows=10,20", "rows > features + 1"),
    ],
)
def test_invalid_combination_is_rejected_before_timing(tmp_path, capsys, arguments, message):
    assert main(["run", *arguments.split()]) in (2, pytest.ExitCode.USAGE_ERROR)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("argument", ["--dtype=float16", "--threads=0", "--rows=9,", "--label= "])
def test_invalid_value_is_rejected_with_its_flag(capsys, argument):
    with pytest.raises(SystemExit):
        main(["run", argument])
    assert f"argument {argument.partition('=')[0]}:" in capsys.readouterr().err


def test_value_of_a_pytest_flag_is_not_a_test_path(tmp_path):
    (tmp_path / "cases").mkdir()
    arguments = "cases --benchmark-storage cases -x a.py::test_b --ignore c.py -p mine"
    assert _find_test_paths(arguments.split()) == ["cases", "a.py::test_b"]


def test_journal_with_one_row_count_resumes_with_a_list(tmp_path):
    header = {"format": 3, "profile": "quick", "solver": [], "machine": {}, "rows": 4000}
    (tmp_path / "old.journal").write_text(json.dumps(header) + "\n", "utf-8")
    options = StudyOptions.from_json(Journal.resume_run(tmp_path).settings)
    assert (options.rows, options.requests_sweep) == ([4000], False)
