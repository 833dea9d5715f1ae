"""Saved runs and their charts, from Python."""

import subprocess
import sys

import matplotlib
import numpy as np
import pytest

import gdperf
from reports import REFERENCE_FILE, ROOT, load_reference_run, scale_timings


def test_importing_gdperf_defers_numerical_libraries():
    code = "import sys, gdperf; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "matplotlib", "numba", "sklearn", "gdperf.api"} & set(loaded)


def test_load_run_accepts_a_path_or_number(monkeypatch):
    monkeypatch.chdir(ROOT)
    number = int(REFERENCE_FILE.name[:4])
    for name in (REFERENCE_FILE, str(REFERENCE_FILE), number, f"{number:04}"):
        assert gdperf.load_run(name) == load_reference_run()
    with pytest.raises(gdperf.InputError, match="nowhere"):
        gdperf.load_run("nowhere")


def test_to_frame_has_one_row_per_measurement():
    run = load_reference_run()
    frame = run.to_frame()
    assert len(frame) == len(run.measurements)
    assert not frame.duplicated(["scenario", "setting", "solver"]).any()
    assert {"m", "n", "condition", "seconds", "memory_bytes"} <= set(frame.select_dtypes("number"))
    row = frame.query("scenario == 'race' and solver == 'LeastSquares'").iloc[0]
    measurement = run.select_measurements("race", "LeastSquares")[0]
    assert (row.m, row.n, row.condition) == tuple(
        measurement.case[k] for k in ("m", "n", "condition")
    )
    assert row.seconds == np.median(measurement.rounds)
    documented = (ROOT / "docs" / "report.md").read_text(encoding="utf-8")
    assert all(f"`{column}`" in documented for column in frame.loc[:, :"facts"])


def test_chart_is_labeled_and_preserves_rc_params():
    settings = dict(matplotlib.rcParams)
    figure = gdperf.chart(load_reference_run(), "scaling")
    assert dict(matplotlib.rcParams) == settings
    assert figure.get_suptitle()
    assert figure.legends
    assert any(load_reference_run().machine["cpu"] in text.get_text() for text in figure.texts)
    with pytest.raises(gdperf.InputError, match="it has scaling, "):
        gdperf.chart(load_reference_run(), "scalling")
    with pytest.raises(gdperf.InputError, match="load_run"):
        gdperf.chart_names("0001")


def test_multiple_runs_are_plotted_on_the_same_axes():
    figure = gdperf.chart([load_reference_run(), scale_timings(load_reference_run(), 3)], "scaling")
    first, second = figure.axes[0].lines
    assert second.get_ydata() == pytest.approx(3 * np.array(first.get_ydata()))
    assert figure.legends[0].get_texts()[1].get_text().startswith("Old laptop")
