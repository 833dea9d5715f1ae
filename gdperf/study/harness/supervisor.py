"""The parent process of a worker: it kills every process of the solver when the run or worker ends.

Neither of those can do it, since the run may get SIGKILL, and the worker may crash or never release
the GIL. The supervisor runs no user code. It shares its standard streams with the worker, and exits
with the worker's status.

Usage: python -m gdperf.study.harness.supervisor RUN_PID
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
lazy import resource

import psutil

_POLL_INTERVAL_SECONDS = 0.1
_KILL_INTERVAL_SECONDS = 0.01
_KILL_TIMEOUT_SECONDS = 5.0  # a process in uninterruptible sleep does not exit on SIGKILL
_PR_SET_CHILD_SUBREAPER = 36  # from linux/prctl.h


def kill_descendants(pid: int) -> None:
    """Kill the descendants of process `pid`, including any that are started meanwhile."""
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while (descendants := _list_live_descendants(pid)) and time.monotonic() < deadline:
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        time.sleep(_KILL_INTERVAL_SECONDS)


def kill_process_group(group_id: int) -> None:
    """Kill the process group, if it still exists. Windows has none."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group_id, signal.SIGKILL)


def _list_live_descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(pid).children(recursive=True) if _is_alive(child)]
    return []


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _supervise_worker(run: psutil.Process) -> int | None:
    """Return the worker's exit status, or None if the run ended first."""
    worker = subprocess.Popen([sys.executable, "-P", "-m", "gdperf.study.harness.worker"])
    while _is_alive(run):
        with suppress(subprocess.TimeoutExpired):
            return worker.wait(_POLL_INTERVAL_SECONDS)
    return None


def _exit_with_status(status: int) -> None:
    """Exit with `status`. A negative value is a signal number, as in `Popen.returncode`."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # keep the worker's core dump
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def run_supervisor(run_pid: int) -> None:
    """Run a worker until it or process `run_pid` ends, and then kill all descendants."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run handles Ctrl-C
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if sys.platform == "linux":  # orphans become children of this process, even after setsid
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    status = None
    try:
        with suppress(psutil.NoSuchProcess):
            status = _supervise_worker(psutil.Process(run_pid))
    finally:
        kill_descendants(os.getpid())
        psutil.wait_procs(psutil.Process().children(), timeout=0)  # reaps the zombies
    if status is None:
        kill_process_group(os.getpid())  # on macOS, orphans are reachable only by their group
    else:
        _exit_with_status(status)


if __name__ == "__main__":
    run_supervisor(int(sys.argv[1]))
