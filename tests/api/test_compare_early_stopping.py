"""`compare` stops a solver that has lost, but never for its start-up, imports or compilation."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gdperf
from gdperf.cli import main
from gdperf.study.harness.cutoff import ClockEvent, CutoffMonitor, FitStoppedError

# A process's first fit has no cutoff, so each solver is slow in its second.
SOLVERS_SOURCE = """
import signal, time
import numpy as np

class Fast:
    slow_fit_number, fit_count = 2, 0
    def delay_fit(self): pass
    def fit(self, X, y):
        type(self).fit_count += 1
        if self.fit_count == self.slow_fit_number:
            self.delay_fit()
        self.weights = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
    def predict(self, X):
        return X @ self.weights[:-1] + self.weights[-1]

class Slow(Fast):
    def delay_fit(self): time.sleep(1.6)
class CatchesExceptions(Fast):
    def delay_fit(self):
        try: time.sleep(60)
        except Exception: pass
class Uninterruptible(Fast):
    def delay_fit(self):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(60)
class SlowStartup(Slow):
    slow_fit_number = 1
class SlowImport(Fast):
    def delay_fit(self):
        import slow_module
class SlowAfterImport(Fast):
    def delay_fit(self):
        import brief_module
        time.sleep(0.7)
class SlowCompilation(Fast):
    def __init__(self):
        from numba.core.compiler_lock import global_compiler_lock
        self.lock = global_compiler_lock
    def delay_fit(self):
        with self.lock: time.sleep(1.6)
class Noisy(Fast):
    def delay_fit(self): time.sleep(0.2)
"""


@pytest.fixture(autouse=True)
def solver_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("delayed.py").write_text(SOLVERS_SOURCE, "utf-8")
    Path("slow_module.py").write_text("import time; time.sleep(1.6)", "utf-8")
    Path("brief_module.py").write_text("import time; time.sleep(0.7)", "utf-8")


def compare_solvers(*names, **options):
    X = np.random.default_rng(0).normal(size=(200, 3))
    results = gdperf.compare(X, X @ [1, 2, 3] + 4, only=names, time_limit=50, **options)
    return results.set_index("solver")


@pytest.mark.skipif(sys.platform == "win32", reason="the solver blocks POSIX signals")
def test_losing_solver_is_stopped_with_a_lower_bound():
    losers = ["delayed:CatchesExceptions", "delayed:Uninterruptible"]
    results = compare_solvers("one-liner", "lstsq", *losers)
    assert list(results.index) == ["lstsq", *losers, "one-liner"]
    assert list(results.status) == ["right", "stopped", "stopped", "wrong"]
    assert results.seconds[losers].isna().all()
    assert (results.min_seconds[losers] >= 1).all()
    assert results.min_seconds.drop(losers).isna().all()


def test_startup_imports_compilation_and_noise_do_not_count():
    names = ["SlowStartup", "SlowImport", "SlowAfterImport", "SlowCompilation", "Noisy"]
    results = compare_solvers("lstsq", *(f"delayed:{name}" for name in names))
    assert results.status.to_dict() == dict.fromkeys(results.index, "right")


def test_wrong_solver_sets_no_cutoff():
    assert compare_solvers("one-liner", "delayed:Slow").status["delayed:Slow"] == "right"


def test_command_reports_the_bound_unless_told_to_finish(capfd):
    command = "compare --rows 300 --features 3 --time-limit 50 --only delayed:Slow,lstsq"
    arguments = command.split()
    assert main([*arguments, "--plot", "times.svg"]) == 0
    text = capfd.readouterr().out
    assert "> 1 s" in text
    assert "--no-stop-early" in text
    assert "stopped after 1 s" in Path("times.svg").read_text("utf-8")

    assert main([*arguments, "--json", "--no-stop-early"]) == 0
    rows = json.loads(capfd.readouterr().out)["solvers"]
    assert [(row["status"], row["min_seconds"]) for row in rows] == [("right", None)] * 2


def test_paused_clock_never_kills_the_worker(monkeypatch):
    monitor = CutoffMonitor(cutoff_seconds=1)
    monkeypatch.setattr("os.kill", lambda *arguments: pytest.fail("a signal was sent"))
    start_time = time.monotonic()
    monitor.record_event(ClockEvent.RESTART)
    monkeypatch.setattr(time, "monotonic", lambda: start_time + 100)
    with pytest.raises(FitStoppedError):
        monitor.enforce_cutoff(worker_pid=1234)
    monitor.record_event(ClockEvent.PAUSE)
    monitor.enforce_cutoff(worker_pid=1234)
