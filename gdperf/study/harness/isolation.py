"""Runs a solver in another process, where it may hang, crash or overwrite its data.

The process is spawned, not forked: a forked child deadlocks in OpenMP and in Polars, and its
copy-on-write page faults would be timed. It is reused across cases to amortize its startup, and it
does the timing itself, which excludes communication. It runs under `supervisor.py`, which kills it
and its descendants if this process is killed.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import cloudpickle
import psutil

from gdperf import memory
from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import Goal
from gdperf.study.harness import timing
from gdperf.study.harness.cutoff import ClockEvent, CutoffMonitor, FitStoppedError
from gdperf.study.harness.idle_threads import OPENBLAS_SPIN_SETTING
from gdperf.study.harness.supervisor import kill_descendants, kill_process_group
from gdperf.study.harness.timing import RoundResult, SolverFailureError, TimingBudget
from gdperf.study.harness.warmup import StorageKind
from gdperf.study.solver_specs.registry import SOLVER_SPECS
from gdperf.study.solver_specs.snippets import SnippetSettings

_SETUP_TIMEOUT_SECONDS = 600.0  # for startup, compilation and data transfer
_IMPORT_MARGIN_SECONDS = 20.0  # added to the limit: large imports are slow on a cold disk
_REQUEST_MARGIN_SECONDS = 0.5  # added to the limit, for messages and for threads to become idle
_COPY_SECONDS_PER_BYTE = 5e-9  # added to the time limit, since the data is copied before each fit
_EXIT_TIMEOUT_SECONDS = 2.0  # for the supervisor to reap the worker's processes and exit
_POLL_INTERVAL_SECONDS = 0.05  # between checks of the worker's memory
_MAX_MEMORY_FRACTION = 0.9  # of free memory; above it the system would swap or kill a process
# Libraries read these when they load, so they also limit one that a solver imports during its fit.
_THREAD_LIMIT_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"),
)


class Worker:
    """A process that starts on demand, and restarts after it has been stopped.

    With `warmup_storage`, it first compiles gdperf's kernels for such data, outside `time_limit`.
    """

    def __init__(
        self,
        time_limit: float,
        warmup_storage: StorageKind | None = None,
        thread_count: int | None = None,
    ) -> None:
        self.time_limit, self._warmup_storage = time_limit, warmup_storage
        variables = _THREAD_LIMIT_VARIABLES if thread_count else ()
        self._thread_limits = dict.fromkeys(variables, str(thread_count))
        self._process: subprocess.Popen[bytes] | None = None  # the supervisor
        self._worker_pid: int | None = None
        self._problem: Problem | None = None
        self._current_fit: IsolatedFit | None = None
        self._copy_seconds = 0.0
        self.import_timeout = time_limit + _IMPORT_MARGIN_SECONDS
        self.needs_warmup = True  # until its first fit

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def validate_solver(self, name: str) -> None:
        """Raise InputError if `name` cannot be imported. The trials report a hang or a crash."""
        with suppress(SolverFailureError):
            if error := self.send_request("get_load_error", name, timeout=self.import_timeout):
                raise InputError(error)

    def prepare_fit(self, fit: IsolatedFit) -> None:
        if self._current_fit is not fit:
            arguments = (fit.serialized_solver, fit.goal, fit.overrides)
            self.send_request("set_solver", *arguments, timeout=self.import_timeout)
        if self._problem is not fit.problem:
            self.release_data()
            initial_bytes = self._get_resident_bytes()
            X, y = fit.problem.X, fit.problem.y
            self.send_request("set_data", X, y, timeout=_SETUP_TIMEOUT_SECONDS)
            data_bytes = max(self._get_resident_bytes() - initial_bytes, 0)
            self._copy_seconds = _COPY_SECONDS_PER_BYTE * data_bytes
        if self._current_fit is not fit and not fit.is_registered:
            self.send_request("compile_solver", timeout=_SETUP_TIMEOUT_SECONDS)
        self._problem, self._current_fit = fit.problem, fit

    def release_data(self) -> None:
        """Drop the references to the data in both processes."""
        if self._problem is not None:
            with suppress(SolverFailureError):
                self.send_request("set_data", None, None)
        self._problem = self._current_fit = None

    def run_round(self, budget: TimingBudget, is_first: bool, cutoff_seconds: float) -> RoundResult:
        """Time a round of the current fit. Raise FitStoppedError if it exceeds `cutoff_seconds`."""
        has_cutoff = cutoff_seconds < self.time_limit
        result: RoundResult | None = self.send_request(
            "run_round", budget, is_first, has_cutoff, cutoff_seconds=cutoff_seconds
        )
        if result is None:
            raise FitStoppedError(cutoff_seconds)
        return result

    def send_request(
        self,
        method: str,
        *arguments: object,
        timeout: float | None = None,
        cutoff_seconds: float = math.inf,
    ) -> Any:
        """Call `method` of the worker's `RequestHandler`. Raise SolverFailureError if it fails."""
        if self._process is None:
            self.start_process()
        assert self._process is not None
        reply: Future[Any] = Future()
        monitor = CutoffMonitor(cutoff_seconds)
        exchange = partial(_exchange_messages, self._process, (method, arguments), reply, monitor)
        threading.Thread(target=exchange, daemon=True).start()
        timeout = timeout or self.time_limit + _REQUEST_MARGIN_SECONDS + self._copy_seconds
        try:
            self._wait_for_reply(reply, timeout, monitor)
        except BaseException:  # Ctrl-C too
            self.stop_process()
            raise
        result, failure = reply.result()
        if failure:
            raise SolverFailureError(*failure)
        return result

    def create_timeout_error(self) -> SolverFailureError:
        return SolverFailureError("timed out", f"it took over {self.time_limit:g} s")

    def stop_process(self) -> None:
        process, self._process = self._process, None
        self._problem = self._current_fit = self._worker_pid = None
        if process is None:
            return
        if process.poll() is None:
            kill_descendants(process.pid)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_SECONDS)
        kill_process_group(process.pid)  # in case the supervisor itself was killed
        with suppress(OSError), process:  # on exit, closes the pipes and waits
            process.kill()

    def start_process(self) -> None:
        python_path = os.pathsep.join(map(os.path.abspath, sys.path))
        variables = self._thread_limits | {"PYTHONPATH": python_path}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gdperf.study.harness.supervisor", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=dict([OPENBLAS_SPIN_SETTING]) | os.environ | variables,
            start_new_session=True,  # so that it survives a signal to this process group
        )
        self._worker_pid = self.send_request(
            "warm_up_kernels", self._warmup_storage, timeout=_SETUP_TIMEOUT_SECONDS
        )
        self.needs_warmup = not self._warmup_storage

    def _wait_for_reply(self, reply: Future[Any], timeout: float, monitor: CutoffMonitor) -> None:
        assert self._process is not None
        deadline, max_bytes = time.monotonic() + timeout, None
        while not wait([reply], _POLL_INTERVAL_SECONDS).done:
            used_bytes = self._get_resident_bytes()
            max_bytes = max_bytes or used_bytes + _MAX_MEMORY_FRACTION * memory.get_free_bytes()
            if used_bytes > max_bytes:
                raise SolverFailureError("failed", "it ran out of memory")
            if time.monotonic() > deadline:
                raise self.create_timeout_error()
            if self._worker_pid:
                monitor.enforce_cutoff(self._worker_pid)
        if reply.exception():
            raise SolverFailureError("failed", _describe_exit(self._process))

    def _get_resident_bytes(self) -> float:
        with suppress(psutil.Error):
            return psutil.Process(self._worker_pid).memory_info().rss if self._worker_pid else 0
        return 0


def _exchange_messages(
    process: subprocess.Popen[bytes], request: object, reply: Future[Any], monitor: CutoffMonitor
) -> None:
    """Send `request` and read the reply. Runs in a thread, since pipe timeouts are not portable."""
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        while isinstance(message := pickle.load(process.stdout), ClockEvent):
            monitor.record_event(message)
        reply.set_result(message)
    except Exception as error:
        reply.set_exception(error)


def _describe_exit(process: subprocess.Popen[bytes]) -> str:
    try:
        exit_code = process.wait(_EXIT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return "its process stopped responding"
    if exit_code >= 0:
        return f"its process exited with status {exit_code}"
    hint = ", possibly out of memory" if -exit_code == signal.SIGKILL else ""
    return f"its process crashed ({signal.strsignal(-exit_code)}{hint})"


@dataclass(eq=False)
class IsolatedFit(timing.RemoteBenchmark):
    """A solver's fit of a problem, run in a worker."""

    worker: Worker
    solver: object  # a name, or a user's object
    problem: Problem
    goal: Goal
    overrides: SnippetSettings = field(default_factory=dict)

    @property
    def is_registered(self) -> bool:
        return isinstance(self.solver, str) and self.solver in SOLVER_SPECS

    @cached_property
    def serialized_solver(self) -> str | bytes:
        """The name or the pickle. First evaluated in a round, so an error fails only this fit."""
        if isinstance(self.solver, str):
            return self.solver
        try:
            return cloudpickle.dumps(self.solver)
        except Exception as error:
            raise SolverFailureError(
                "failed",
                "it cannot be pickled for its worker process, so define it in a module and pass "
                f"'module:name' ({type(error).__name__}: {error})",
            ) from error

    def run_round(
        self, budget: TimingBudget, is_first: bool, cutoff_seconds: float = math.inf
    ) -> RoundResult:
        self.worker.prepare_fit(self)
        if self.worker.needs_warmup:  # the first fit in a process may import and compile
            # A user's solver may initialize in ways that the cutoff's clock cannot exclude.
            self.worker.run_round(budget, True, cutoff_seconds if self.is_registered else math.inf)
            self.worker.needs_warmup = False
        result = self.worker.run_round(budget, is_first, cutoff_seconds)
        if result.seconds > self.worker.time_limit:
            raise self.worker.create_timeout_error()
        return result._replace(output=_ModelProxy(self, result.output))

    def apply_function(self, function: Callable[..., Any], may_compile: bool = False) -> Any:
        """Return `function(estimator, X, y)`, evaluated in the worker on an unfitted estimator."""
        self.worker.prepare_fit(self)
        timeout = self.worker.import_timeout if may_compile else None
        pickled_function = cloudpickle.dumps(function)
        return self.worker.send_request("apply_function", pickled_function, timeout=timeout)


class _ModelProxy:
    """A proxy for the fitted model, valid until its worker's next fit."""

    def __init__(self, fit: IsolatedFit, attributes: dict[str, object]) -> None:
        self._fit = fit
        vars(self).update(attributes)

    def predict(self, X: Any) -> Array:
        rows = None if X is self._fit.problem.X else X
        return self._fit.worker.send_request("predict_targets", rows)
