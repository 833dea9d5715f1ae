"""`gdperf advise`, and invalid arguments to the study commands."""

import json
import sys
from pathlib import Path

import pytest
from simulated import build_run

from gdperf.cli import main
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.storage import save_run


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def run_json(capfd):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capfd.readouterr().out)

    return run


def test_advise_sorts_by_time_and_reports_its_calibration_source(run_json):
    advice = run_json("advise --rows 2000 --features 10 --condition 5")
    seconds = [row["seconds"] for row in advice["solvers"]]
    assert seconds == sorted(seconds)
    assert "no saved run yet" in advice["notes"][0]


def test_advise_reports_memory_extrapolation_and_conditioning_limits(run_json):
    sparse = run_json("advise --rows 1e7 --features 200000 --density 0.00001")
    assert sparse["solvers"][0]["solver"] == "LeastSquares"
    assert "320 GB" in sparse["solvers"][-1]["reason"]
    assert run_json("advise --rows 1e9 --features 50")["extrapolated"]
    ill_conditioned = {
        row["solver"]: row
        for row in run_json("advise --rows 9000 --features 50 --condition 1e6")["solvers"]
    }
    assert ill_conditioned["LeastSquares"]["usable"]
    assert not ill_conditioned["momentum"]["usable"]


def test_advise_reports_a_run_from_another_machine(run_json):
    measurement = Measurement(
        "LeastSquares", "right", [1.0], scenario="calibration", data=DatasetInfo("", 99, 9)
    )
    save_run(build_run([measurement]), Path("results"), "theirs")
    assert "another machine (Imagined" in run_json("advise --rows 99 --features 9")["notes"][0]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("report", "no saved run"),
        ("diff 1 2", "neither a file"),
        ("compare --rows 99 --features 2 --alpha -1", "alpha must be"),
        ("compare --rows 9 --features 20 --goal predictions", "held-out rows"),
        ("compare --rows 99 --features 2 --only solver", "try 'solve'"),
        ("compare --rows 10", "--features"),
        ("compare --rows 1e9 --features 1000", "of memory"),
        ("compare --rows 99 --features 2 --only nowhere:X", "cannot load"),
    ],
)
def test_invalid_arguments_exit_with_an_error_message(command, message, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
