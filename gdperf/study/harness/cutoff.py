"""Stops a fit that has run for longer than its cutoff, excluding imports and compilation.

The worker sends a `ClockEvent` whenever the fit's clock restarts or pauses, and the client keeps
the time. At the cutoff the client sends `STOP_SIGNAL`, which raises an exception in the fit and
leaves the worker usable. Native code does not handle signals, so after a grace period the client
kills the worker instead.
"""

import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import Enum, auto
from types import FrameType
from typing import Any

lazy from numba.core import event as numba_events

STOP_SIGNAL: int | None = getattr(signal, "SIGUSR1", None)  # Windows has none
_MIN_GRACE_SECONDS = 2.0  # about the time to restart a worker, so a shorter wait saves nothing


class ClockEvent(Enum):
    RESTART = auto()
    PAUSE = auto()


class FitStoppedError(Exception):
    """A fit was stopped after it had run for at least `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


class FitInterrupt(BaseException):
    """Unwinds a fit. Like KeyboardInterrupt, it passes a solver's `except Exception`."""


class CutoffMonitor:
    """The client's side: tracks the clock of one request."""

    def __init__(self, cutoff_seconds: float) -> None:
        self.cutoff_seconds = cutoff_seconds
        self._start_time = math.inf  # while the clock is paused
        self._signaled_start_time: float | None = None

    def record_event(self, event: ClockEvent) -> None:
        self._start_time = time.monotonic() if event is ClockEvent.RESTART else math.inf

    def enforce_cutoff(self, worker_pid: int) -> None:
        """Signal the worker at the cutoff. Raise FitStoppedError if it must be killed."""
        start_time = self._start_time
        elapsed_seconds = time.monotonic() - start_time
        # The grace period alone exceeds the cutoff, in case an import took the time before it.
        if elapsed_seconds > self.cutoff_seconds + max(self.cutoff_seconds, _MIN_GRACE_SECONDS):
            raise FitStoppedError(self.cutoff_seconds)
        is_due = elapsed_seconds > self.cutoff_seconds and start_time != self._signaled_start_time
        if is_due and STOP_SIGNAL:
            self._signaled_start_time = start_time
            with suppress(ProcessLookupError):
                os.kill(worker_pid, STOP_SIGNAL)


class FitClock:
    """The worker's side: a context for each fit that may be stopped."""

    def __init__(self, send_event: Callable[[ClockEvent], None]) -> None:
        self._send_event = send_event
        self._is_running = False
        self._module_count = self._compiler_depth = 0
        self._listeners = ExitStack()
        if STOP_SIGNAL:
            signal.signal(STOP_SIGNAL, self._handle_stop_signal)

    def __enter__(self) -> None:
        if "numba" in sys.modules:
            listener = _create_compiler_listener(self._change_compiler_depth)
            self._listeners.enter_context(
                numba_events.install_listener("numba:compiler_lock", listener)
            )
        self._restart_clock()

    def __exit__(self, *exception: object) -> None:
        self._pause_clock()
        self._listeners.close()

    def _restart_clock(self) -> None:
        self._is_running = False  # so that the signal handler cannot interrupt the message
        self._send_event(ClockEvent.RESTART)
        self._is_running, self._module_count = True, len(sys.modules)

    def _pause_clock(self) -> None:
        self._is_running = False
        self._send_event(ClockEvent.PAUSE)

    def _change_compiler_depth(self, change: int) -> None:
        self._compiler_depth += change  # the compiler's lock is reentrant
        if not self._compiler_depth:
            self._restart_clock()
        elif self._is_running:
            self._pause_clock()

    def _handle_stop_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._is_running:
            return
        if len(sys.modules) != self._module_count or _is_importing(frame):
            self._restart_clock()
        else:
            raise FitInterrupt


def _is_importing(frame: FrameType | None) -> bool:
    filenames = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in filenames


def _create_compiler_listener(change_depth: Callable[[int], None]) -> Any:
    class CompilerListener(numba_events.Listener):  # local, so that Numba is imported lazily
        def on_start(self, event: object) -> None:
            change_depth(+1)

        def on_end(self, event: object) -> None:
            change_depth(-1)

    return CompilerListener()
