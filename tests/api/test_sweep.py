"""`gdperf.sweep`, its charts, and solvers that are plain functions."""

from dataclasses import replace
from functools import partial

import joblib
import numba
import numpy as np
import pytest

import gdperf
from gdperf.study.experiments.sweep import build_sweep_section
from gdperf.study.report.images import render_svg
from gdperf.study.report.page import to_plain_text

HOSTILE_NAME = "_<b>$x$|[a](b)"


@pytest.fixture(scope="module")
def run():
    # Local functions, as a notebook's are: no other process can import them.
    def solve_in_double(X, y):
        X, y = X.astype(float), y.astype(float)
        return np.linalg.solve(X.T @ X, X.T @ y)

    def descend(X, y, rate, epochs=40):
        w = np.zeros(X.shape[1])
        for _ in range(epochs):
            w -= rate * X.T @ (X @ w - y) / len(y)
        return w

    def report_environment(X, y):
        from gdperf.backends.threads import get_thread_limit

        raise RuntimeError(f"{X.dtype} {y.dtype} on {get_thread_limit()}")

    solvers = {
        "exact": solve_in_double,
        HOSTILE_NAME: partial(descend, rate=0.05),
        "probe": report_environment,
    }
    with pytest.warns(RuntimeWarning) as warnings:
        result = gdperf.sweep(
            solvers,
            features=np.array([12, 3]),
            rows=200,
            dtype=[np.float32, "float64"],
            threads=[1, joblib.cpu_count() + 1],
            label="Ada's laptop",
        )
    assert [str(warning.message).split()[0] for warning in warnings] == ["probe", "every"]
    return result


def test_every_combination_is_measured_or_skipped_with_a_reason(run):
    frame = run.to_frame()
    statuses = frame.groupby("solver").status.agg(list).to_dict()
    assert statuses == {
        "exact": ["right"] * 4,
        HOSTILE_NAME: ["wrong"] * 4,
        "probe": ["failed"] * 4,
        "all": ["skipped"] * 4,
    }
    assert list(frame[frame.solver == "exact"].n) == [3, 12, 3, 12]
    assert frame[frame.solver == "all"].reason.str.contains("need as many cores").all()


def test_solver_gets_the_requested_dtype_and_threads(run):
    for result in run.select_measurements("sweep", "probe"):
        dtype = result.case["dtype"]
        assert result.reason == f"RuntimeError: {dtype} {dtype} on 1"


def test_inaccurate_solver_is_timed_repeatedly_and_drawn_hollow_with_its_digits(run):
    results = run.select_measurements("sweep", HOSTILE_NAME, dtype="float32")
    assert all(len(result.rounds) > 1 for result in results)
    figure = gdperf.chart(run, "time_by_features")
    ax = figure.axes[0]
    hollow = [line for line in ax.lines if line.get_markerfacecolor() == "white"]
    points = [tuple(point) for line in hollow for point in line.get_xydata()]
    assert points == [(result.n, result.seconds) for result in results]
    texts = [text.get_text() for text in ax.texts]
    assert texts == [*(f"{int(10 * item.digits) / 10} digits" for item in results), *["failed"] * 2]
    legend = {text.get_text().strip() for text in figure.legends[0].get_texts()}
    assert {"exact", "probe", HOSTILE_NAME, f"{HOSTILE_NAME}, one epoch"} <= legend


def test_only_an_iterative_solver_has_a_time_per_epoch(run):
    frame = run.to_frame()
    assert set(frame[frame.seconds_per_epoch > 0].solver) == {HOSTILE_NAME}


def test_each_varying_axis_has_a_chart(run):
    names = [name for name in gdperf.chart_names(run) if name != "memory"]
    assert names == ["time_by_features", "time_by_dtype"]
    assert gdperf.chart(run).axes[0].get_xlabel() == "features n"
    one_case = run.select_measurements("sweep", n=3, dtype="float32")
    assert gdperf.chart_names(replace(run, measurements=one_case)) == ["time_by_solver"]
    texts = gdperf.chart(replace(run, measurements=one_case)).axes[0].texts
    assert sum("digits" in text.get_text() for text in texts) == 1


def test_pooled_runs_are_named_by_label_or_file_and_keep_hollow_markers(run, tmp_path):
    gdperf.save_run(run, tmp_path / "first.json")
    gdperf.save_run(replace(run, label=""), tmp_path / "class" / "_grace.json")
    runs = [gdperf.load_run(tmp_path / name) for name in ("first.json", "class/_grace.json")]
    assert sorted(map(repr, runs[0].measurements)) == sorted(map(repr, run.measurements))
    figure = gdperf.chart(runs, "time_by_features")
    legend = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    assert legend == ["Ada's laptop", "_grace"]
    lines = [line for ax in figure.axes for line in ax.lines]
    assert sum(line.get_markerfacecolor() == "white" for line in lines) == 8
    assert sum("digits" in text.get_text() for ax in figure.axes for text in ax.texts) == 4


def test_solver_name_stays_text_in_the_report(run):
    results = run.select_measurements("sweep", "exact", n=3)
    renamed = replace(run, measurements=[replace(item, solver=HOSTILE_NAME) for item in results])
    assert HOSTILE_NAME in to_plain_text(build_sweep_section(renamed).verdict)
    assert b"_&lt;b&gt;$x$|[a](b)" in render_svg(gdperf.chart(renamed))


def test_numba_function_compiles_outside_the_time_limit(capsys):
    @numba.njit
    def project(X, y, scale=1.0):
        return np.full(1, scale * (X[:, 0] * y).sum() / (X[:, 0] ** 2).sum())

    run = gdperf.sweep(
        project, features=1, rows=50, goal="predictions", time_limit=0.3, progress=True
    )
    (result,) = run.measurements
    assert (result.solver, result.status, result.goal) == ("project", "right", "predictions")
    assert "] 0/1 n=1,m=50" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"solvers": []}, "solvers is empty"),
        ({"solvers": ["slove"]}, "try 'solve'"),
        ({"solvers": [lambda X: X]}, r"must be a function \(X, y\)"),
        ({"solvers": 3}, "the solver int must be"),
        ({"solvers": {"a:b": "solve"}}, "no colon"),
        ({"solvers": {1: "solve"}}, "one line of text"),
        ({"features": []}, "features is empty"),
        ({"features": [10, 2.5]}, "features: 2.5 is not an integer"),
        ({"features": 100, "rows": 50}, r"rows > features \+ 1"),
        ({"threads": 0}, "threads: 0 is not an integer"),
        ({"threads": True}, "threads: True is not an integer"),
        ({"dtype": int}, "dtype: int64 is not float32 or float64"),
        ({"dtype": "half-baked"}, "dtype: half-baked is not"),
        ({"condition": float("nan")}, "condition: nan is not a number"),
        ({"goal": "speed"}, "goal must be"),
        ({"label": "two\nlines"}, "label: .* is not one line"),
        ({"time_limit": 0}, "time_limit: 0 is not a number"),
    ],
)
def test_invalid_argument_is_rejected_by_name(arguments, message):
    with pytest.raises(gdperf.InputError, match=message):
        gdperf.sweep(**arguments)
