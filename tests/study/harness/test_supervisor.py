"""No process of a user's solver outlives its run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a child subreaper")

# Starts a child, and a daemon that is orphaned in its own session. Then records the three PIDs.
SOLVER_SOURCE = """
import os, pathlib, signal, subprocess, time

def start_descendants():
    child = subprocess.Popen(["sleep", "100"])
    command = "sleep 100 > /dev/null & echo $!"
    daemon_pid = int(subprocess.check_output(command, shell=True, start_new_session=True))
    pathlib.Path("pids.tmp").write_text(f"{os.getpid()} {child.pid} {daemon_pid}")
    os.rename("pids.tmp", "pids")
    while not os.path.exists("continue"):
        time.sleep(0.01)
    pathlib.Path("continued").touch()

def hold_gil():
    start_descendants()
    sum(range(10**11))

def crash():
    start_descendants()
    os.kill(os.getpid(), signal.SIGUSR2)

def return_normally():
    start_descendants()
"""
# `apply_function` calls its argument, here with the result of the solver's factory.
RUN_SOURCE = """
import sys
from gdperf.study.datasets.synthetic import make_problem
from gdperf.study.harness.isolation import IsolatedFit, Worker
from gdperf.study.harness.timing import SolverFailureError
from gdperf.study.goals import COEFFICIENTS
worker = Worker(time_limit=100)
try:
    fit = IsolatedFit(worker, sys.argv[1], make_problem(9, 2, 2), COEFFICIENTS)
    fit.apply_function(lambda *_: None)
except SolverFailureError as error:
    print(error, flush=True)
worker.stop_process()
sys.stdin.read()
"""


def wait_until(condition, timeout_seconds=60):
    """Return whether `condition` became true within the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def start_run(tmp_path):
    """Return a function that starts a run, and returns it with all of its descendants."""
    (tmp_path / "solver.py").write_text(SOLVER_SOURCE)
    runs, descendants = [], []

    def start_with_factory(name):
        run = subprocess.Popen(
            [sys.executable, "-c", RUN_SOURCE, f"solver:{name}"],
            cwd=tmp_path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        runs.append(run)
        assert wait_until((tmp_path / "pids").exists)
        solver_processes = [
            psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()
        ]
        descendants.extend({*solver_processes, *psutil.Process(run.pid).children(recursive=True)})
        (tmp_path / "continue").touch()
        assert wait_until((tmp_path / "continued").exists)
        return run, descendants

    yield start_with_factory
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for run in runs:
        with run:
            run.kill()


@pytest.mark.parametrize(
    ("signal_name", "send_name"), [("SIGTERM", "kill"), ("SIGKILL", "kill"), ("SIGKILL", "killpg")]
)
def test_killed_run_leaves_no_descendant(start_run, signal_name, send_name):
    run, descendants = start_run("hold_gil")
    getattr(os, send_name)(run.pid, signal.Signals[signal_name])
    assert wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=30)


def test_crashed_worker_leaves_no_descendant(start_run):
    run, descendants = start_run("crash")
    assert signal.strsignal(signal.SIGUSR2) in run.stdout.readline()
    assert not any(map(is_alive, descendants))


def test_stopped_worker_leaves_no_descendant(start_run):
    run, descendants = start_run("return_normally")
    assert wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=30)
    assert run.poll() is None
