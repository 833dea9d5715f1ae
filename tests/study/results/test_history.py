"""`gdperf history`, on simulated runs."""

from dataclasses import replace
from pathlib import Path

import pytest
from git_repository import commit_files, create_repository
from simulated import build_run

from gdperf.cli import main
from gdperf.study.report.history_chart import build_history_figure
from gdperf.study.results.history import build_solver_history, sort_runs
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.storage import save_run

SOLVER = "_mine:$QR$"


def build_timed_run(seconds_by_size, day=1, commit_id=None, status="right"):
    measurements = [
        Measurement(SOLVER, status, [seconds, 9 * seconds], scenario="own", case={"n": n})
        for n, seconds in seconds_by_size.items()
    ]
    return replace(build_run(measurements), date=f"2027-01-{day:02}", commit={"id": commit_id})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_added_cases_and_wrong_results_do_not_change_the_median():
    runs = [
        build_timed_run({1: 1.0}),
        build_timed_run({1: 2.0, 2: 50.0, 3: 70.0}),
        build_timed_run({1: 0.1}, status="wrong"),
        build_timed_run({2: 100.0, 3: 140.0, 4: 5.0}),
    ]
    history = build_solver_history(runs, SOLVER)
    assert history.median_ratios == {0: 1, 1: 2, 3: 4}
    assert history.failure_counts == {2: 1}
    assert len(history.case_ratios) == 3
    (ax,) = build_history_figure(runs, [history], "commit").axes
    (line,) = [line for line in ax.lines if line.get_label() == "median of the cases"]
    assert line.get_xydata().tolist() == [[0, 1], [1, 2], [3, 4]]


def test_commit_order_follows_git_and_date_order_follows_the_runs(tmp_path):
    create_repository(tmp_path)
    parent, child = commit_files(tmp_path, {}), commit_files(tmp_path, {})
    runs = [build_timed_run({1: 2.0}, 1, child), build_timed_run({1: 1.0}, 2, parent)]
    assert sort_runs(runs, None) == (runs[::-1], "commit")
    assert sort_runs(runs[::-1], "date") == (runs, "date")
    runs.append(build_timed_run({1: 1.0}, 3, "unversioned"))
    assert sort_runs(runs, None) == (runs, "date")


def test_history_command_prints_ratios_and_writes_the_chart(capsys):
    assert main(["history"]) == 2
    assert "two or more saved runs" in capsys.readouterr().err
    for day, seconds in enumerate([1.0, 1.5], 1):
        save_run(build_timed_run({1: seconds}, day), Path("results"), "run")
    assert main(["history", "--plot", "chart.svg"]) == 0
    assert "1.50" in capsys.readouterr().out
    assert SOLVER in Path("chart.svg").read_text("utf-8")
    for arguments, message in (
        ("--by commit", "has no commit"),
        ("--scenario other", "is not one of own"),
        ("--solver other:QR", "no two runs timed"),
        ("--plot chart.txt", "the suffix"),
    ):
        assert main(["history", *arguments.split()]) == 2
        assert message in capsys.readouterr().err
