"""Interleaved timing, and end-to-end runs under pytest."""

import json
import platform
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gdperf import DivergenceError
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiment_registry import Scenario
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness.peak_memory import get_peak_memory, start_memory_meter
from gdperf.study.harness.solver_factory import SolverUnavailableError
from gdperf.study.harness.timing import SolverFailureError, TimingBudget, run_interleaved_trials
from gdperf.study.harness.validation import make_array_validator
from gdperf.study.harness.worker_pool import WorkerPool
from gdperf.study.results.journal import Journal
from gdperf.study.results.measurement import DatasetInfo, Measurement
from gdperf.study.results.storage import find_run, load_run
from gdperf.study.results.timing_statistics import rank_measurements

BENCH_DIRECTORY = Path(__file__).parents[3] / "bench"

# In its second case, `Fragile` sends the run the signal that the file `signal_name` contains.
SOLVER_SOURCE = """
import os, pathlib, signal, time
import numpy as np

class Fragile:
    def fit(self, X, y):
        signal_path = pathlib.Path("signal_name")
        if np.linalg.cond(X) > 1e3 and signal_path.exists():
            name = signal_path.read_text()
            signal_path.unlink()
            os.kill(int(os.environ["RUN_PID"]), getattr(signal, name))
            time.sleep(60)
        *self.coef_, self.intercept_ = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
        X[:] = 0

def Raises():
    raise RuntimeError("cannot open " + os.getcwd() + "/file")
"""
# A background job starts with SIGINT ignored.
LAUNCHER_SOURCE = """
import os, signal, sys, gdperf.cli
os.environ["RUN_PID"] = str(os.getpid())
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(gdperf.cli.main())
"""


@pytest.fixture
def run_study(tmp_path):
    (tmp_path / "mine.py").write_text(SOLVER_SOURCE, "utf-8")

    def run_command(arguments, *extra_arguments):
        command = [
            sys.executable,
            "-c",
            LAUNCHER_SOURCE,
            "run",
            *arguments.split(),
            *extra_arguments,
        ]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )

    return run_command


def test_every_outcome_is_recorded_and_only_correct_results_are_ranked():
    def make_failing_call(error):
        def call():
            raise error

        return call

    flaky_outputs = iter([1.0, 1.0, 2.0])
    calls = {
        "wrong": lambda: 2.0,
        "nan": lambda: np.nan,
        "wrong later": lambda: next(flaky_outputs, 2.0),
        "diverged": make_failing_call(DivergenceError("too fast")),
        "skipped": make_failing_call(SolverUnavailableError("absent")),
        "failed": make_failing_call(KeyError("oops")),
        "right": lambda: 1.0,
    }
    measurements = rank_measurements(
        run_interleaved_trials(calls, make_array_validator(1.0), TimingBudget(3, 1)).values()
    )
    assert [measurement.status for measurement in measurements] == [
        "right",
        *["wrong"] * 3,
        "diverged",
        "skipped",
        "failed",
    ]
    assert len(measurements[0].rounds) >= 3


def test_unstable_timings_get_extra_rounds_within_the_budget():
    budget = TimingBudget(rounds=3, seconds=10)
    assert not budget.allows_another_round([1.0, 1.0, 1.5], elapsed_seconds=4)
    assert budget.allows_another_round([1.0, 1.4, 1.5], elapsed_seconds=4)
    assert not budget.allows_another_round([1.0, 1.4, 1.5], elapsed_seconds=11)
    assert TimingBudget(3, 10, min_rounds=4).allows_another_round(
        [1.0, 1.0, 1.0], elapsed_seconds=11
    )


def test_compilation_is_not_timed():
    import numba

    return_one = numba.njit(lambda: 1.0)
    calls = []

    def call():
        calls.append(bool(return_one.signatures))
        time.sleep(0.01)
        return return_one()

    run_interleaved_trials({"jit": call}, make_array_validator(1.0), TimingBudget(0, 0))
    assert calls == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="measured on Linux only")
def test_memory_meter_reports_peak_usage():
    get_peak = start_memory_meter()
    np.ones(10**7).sum()
    assert get_peak() == pytest.approx(8e7, rel=0.1)
    peak_bytes = get_peak_memory()
    start_memory_meter()
    assert get_peak_memory() >= peak_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="measured on Linux only")
def test_peak_memory_does_not_fall_when_a_child_exits():
    code = "data = b'x' * 10**8; print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        child.stdout.readline()
        peak_bytes = get_peak_memory()
        child.communicate(b"\n")
    assert get_peak_memory() >= peak_bytes > 1e8


def test_timed_out_solver_is_not_run_on_harder_problems():
    pool = WorkerPool(["a:b"], time_limit=2)
    pool.record_outcome(
        Measurement("a:b", "timed out", reason="it took over 2 s", data=DatasetInfo("x", 20, 3, 10))
    )

    def create_fit(m, condition):
        problem = Problem(np.ones((m, 3)), np.ones(m), condition=condition)
        return pool.create_fit("a:b", problem, COEFFICIENTS, None)

    assert create_fit(10, 10).solver == create_fit(30, 2).solver == "a:b"
    with pytest.raises(SolverFailureError, match="not tried"):
        create_fit(30, 10)
    for _ in range(2):
        pool.record_outcome(Measurement("a:b", "failed", reason="its process crashed"))
    with pytest.raises(SolverFailureError, match="never returned a result"):
        create_fit(10, 10)
    pool.record_outcome(Measurement("a:b", "wrong", [1.0]))
    assert create_fit(10, 10).solver == "a:b"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_run_resumes_after_sigint_and_sigkill(run_study, tmp_path):
    initial_options = "--profile quick --only mine:Fragile,mine:Raises,lstsq"
    for signal_name, options in (
        (
            "SIGINT",
            f"-k test_digits {initial_options} --benchmark-min-rounds=9 --benchmark-save=named",
        ),
        ("SIGKILL", "-k test_digits --resume"),
    ):
        (tmp_path / "signal_name").write_text(signal_name, "utf-8")
        assert run_study(options).returncode
        assert list(Journal.resume_run(tmp_path / "results").entries) == ["test_digits[0]"]
    assert run_study("--resume -k (").returncode == pytest.ExitCode.USAGE_ERROR
    assert "3 passed" in run_study("--resume").stdout
    assert not list(tmp_path.glob("results/*.journal"))

    path = find_run(None, tmp_path / "results")
    assert path.name == "0002_named_partial.json"
    saved_run, text = load_run(path), path.read_text("utf-8")
    assert (saved_run.complete, saved_run.unfinished, saved_run.case_filter) == (
        False,
        False,
        "-k test_digits",
    )
    assert [
        measurement.case["exponent"]
        for measurement in saved_run.select_measurements(Scenario.DIGITS, "lstsq")
    ] == [0, 4, 8, 12]
    assert {
        measurement.solver: measurement.status
        for measurement in saved_run.select_measurements(Scenario.DIGITS, exponent=0)
    } == {
        "lstsq": "right",
        "mine:Fragile": "right",
        "mine:Raises": "failed",
    }
    assert len(saved_run.select_measurements(Scenario.DIGITS, "lstsq", exponent=4)[0].rounds) >= 9
    assert str(tmp_path) not in text
    assert platform.node() not in json.loads(text)["machine_info"].values()
    assert "mine:Fragile" in (tmp_path / "reports" / "measurements.csv").read_text("utf-8")
    table = subprocess.check_output([sys.executable, "-m", "pytest_benchmark", "compare", path])
    assert b"lstsq" in table


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigterm_saves_the_partial_run(run_study, tmp_path):
    (tmp_path / "signal_name").write_text("SIGTERM", "utf-8")
    result = run_study("--profile quick -k test_digits --only mine:Fragile")
    assert result.returncode == pytest.ExitCode.INTERRUPTED
    saved_run = load_run(find_run(None, tmp_path / "results"))
    assert (saved_run.unfinished, len(saved_run.measurements)) == (True, 1)
    assert not list(tmp_path.rglob(".*"))


def test_pytest_benchmark_flags_take_effect(run_study, tmp_path):
    (tmp_path / "arguments.txt").write_text("--benchmark-min-rounds\n12\n", "utf-8")
    result = run_study(
        "-k scaling --features 3,20 --rows 200 --only numpy.linalg.inv --benchmark-only "
        "@arguments.txt --benchmark-columns median,rounds --benchmark-sort name "
        "--benchmark-group-by param:m --benchmark-json new/out.json --benchmark-histogram=spread"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert 0 < result.stdout.index("'m=200': 2 tests") < result.stdout.index("verdict")
    assert "s left" in result.stdout
    assert "StdDev" not in result.stdout
    assert "warning" not in result.stdout.lower()
    assert list(tmp_path.glob("spread*.svg"))
    saved_run = load_run(tmp_path / "new" / "out.json")
    assert saved_run == load_run(find_run("1", tmp_path / "results"))
    assert [
        (measurement.m, measurement.n, len(measurement.rounds))
        for measurement in saved_run.measurements
    ] == [(200, 3, 12), (200, 20, 12)]
    assert saved_run.peak_memory or sys.platform != "linux"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--benchmark-skip", "4 skipped"),
        ("--benchmark-disable --only mine:Fragile", "4 passed"),
        ("--list", "growing_rows"),
        ("--solver mine:Absent", "cannot load"),
    ],
)
def test_run_without_timing_writes_no_files(run_study, tmp_path, arguments, expected_message):
    result = run_study(f"--profile quick -k test_digits {arguments}")
    assert expected_message in result.stdout + result.stderr
    assert not [*tmp_path.glob("results/*"), *tmp_path.glob("reports")]


def test_user_files_in_report_directory_abort_the_run_before_timing(run_study, tmp_path):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / "README.md").write_bytes(b"mine")
    result = run_study("--profile quick -k test_digits")
    assert (result.returncode, "--output-dir" in result.stderr) == (
        pytest.ExitCode.USAGE_ERROR,
        True,
    )
    assert not (tmp_path / "results").exists()


def test_conftest_does_not_import_numpy_before_configuring_blas():
    code = "import sys, gdperf.cli.run, conftest; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=BENCH_DIRECTORY).returncode == 0


def test_every_scenario_key_has_a_test_function():
    source = "".join(path.read_text("utf-8") for path in BENCH_DIRECTORY.rglob("test_*.py"))
    assert [key for key in Scenario if f"def test_{key}(" not in source] == []
