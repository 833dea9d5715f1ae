"""Times calls in interleaved rounds, and validates the output of every round."""

import gc
import math
import re
import statistics
import sys
import time
import timeit
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

lazy from numba.core.event import install_recorder

from gdperf.errors import DivergenceError
from gdperf.study.harness.idle_threads import wait_for_idle_threads
from gdperf.study.harness.peak_memory import start_memory_meter
from gdperf.study.results.measurement import INACCURATE_STATUSES, Measurement, Status
from gdperf.study.results.timing_statistics import compute_noise_ratio
from gdperf.study.solver_specs.snippets import SolverUnavailableError

type TimedCall = Callable[[], Any]
type Validator = Callable[[Any, Measurement], None]  # sets the status and error from an output

_MIN_WARM_ROUNDS = 3  # with fewer, the first call is counted too, although its caches were cold
_MAX_STABLE_RATIO = 1.1  # timings are stable if their median is within this factor of their minimum
_MAX_ROUND_MULTIPLIER = 3  # unstable timings get up to this multiple of the rounds, if time remains


class SolverFailureError(Exception):
    """A solver produced no result. The message says why."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class TimingBudget:
    rounds: int | None  # None: limited only by `seconds`
    seconds: float  # per solver; once it is spent, no further round starts
    min_rounds: int = 0  # takes precedence over `seconds`
    min_round_seconds: float = 0.005  # a faster call is repeated, and the median is taken
    collect_garbage: bool = True
    repeats_inaccurate: bool = False  # whether a solver that missed its goal gets further rounds

    def allows_status(self, status: Status) -> bool:
        """Return whether a solver with this status may get another round."""
        return status == "right" or (self.repeats_inaccurate and status in INACCURATE_STATUSES)

    def allows_another_round(self, round_seconds: list[float], elapsed_seconds: float) -> bool:
        if len(round_seconds) < self.min_rounds:
            return True
        if elapsed_seconds >= self.seconds:
            return False
        if self.rounds is None or len(round_seconds) < self.rounds:
            return True
        is_unstable = bool(round_seconds) and compute_noise_ratio(round_seconds) > _MAX_STABLE_RATIO
        return is_unstable and len(round_seconds) < _MAX_ROUND_MULTIPLIER * self.rounds


SINGLE_CALL_BUDGET = TimingBudget(rounds=0, seconds=0)
PROFILE_BUDGETS = {
    "quick": TimingBudget(2, 0.4),
    "default": TimingBudget(3, 0.6),
    "full": TimingBudget(5, 1.0),
}


class RoundResult(NamedTuple):
    output: Any
    seconds: float
    memory: float | None
    calibration_seconds: float


class RemoteBenchmark(ABC):
    """A benchmark that runs and is timed in another process."""

    @abstractmethod
    def run_round(self, budget: TimingBudget, is_first: bool) -> RoundResult: ...


type BenchmarkCallable = TimedCall | RemoteBenchmark


def run_interleaved_trials(
    calls: Mapping[str, BenchmarkCallable],
    validator: Validator | Mapping[str, Validator],
    budget: TimingBudget,
) -> dict[str, Measurement]:
    """Time `calls`. The first round warms up and measures memory. A failed call is not repeated."""
    measurements = {name: Measurement(name, "right") for name in calls}
    elapsed_seconds = dict.fromkeys(calls, 0.0)
    first_seconds: dict[str, float] = {}
    active_names = list(calls)
    while active_names:
        for name in active_names:
            measurement, is_first = measurements[name], name not in first_seconds
            solver_validator = validator[name] if isinstance(validator, Mapping) else validator
            start_time = time.perf_counter()
            try:
                seconds = _run_validated_round(
                    calls[name], solver_validator, measurement, budget, is_first
                )
            except Exception as error:
                measurement.status, measurement.reason = classify_exception(error)
                continue
            if is_first:
                first_seconds[name] = seconds
            else:
                measurement.rounds.append(seconds)
            # Without a limit on the round count, the overhead between rounds must count too.
            wall_seconds = time.perf_counter() - start_time
            elapsed_seconds[name] += wall_seconds if budget.rounds is None else seconds
        active_names = [
            name
            for name in active_names
            if budget.allows_status(measurements[name].status)
            and budget.allows_another_round(measurements[name].rounds, elapsed_seconds[name])
        ]
    for name, seconds in first_seconds.items():
        if len(measurements[name].rounds) < _MIN_WARM_ROUNDS:
            measurements[name].rounds.insert(0, seconds)
    return measurements


def _run_validated_round(
    call: BenchmarkCallable,
    validator: Validator,
    measurement: Measurement,
    budget: TimingBudget,
    is_first: bool,
) -> float:
    wait_for_idle_threads()
    with warnings.catch_warnings(action="ignore"):  # the validator reports incorrect results
        if isinstance(call, RemoteBenchmark):
            result = call.run_round(budget, is_first)
        else:
            result = time_round(lambda: call, budget, is_first)
        if is_first:
            measurement.memory = result.memory
        earlier_seconds = measurement.calibration_seconds or math.inf
        measurement.calibration_seconds = min(result.calibration_seconds, earlier_seconds)
        if measurement.is_correct:  # a later round must not hide an incorrect one
            validator(result.output, measurement)
    return float(f"{result.seconds:.4g}")


def time_round(
    prepare: Callable[[], TimedCall],
    budget: TimingBudget,
    is_first: bool,
    call_context: AbstractContextManager[None] | None = None,
) -> RoundResult:
    """Time one round, excluding `prepare`, which returns each call, and Numba's compilation.

    Each call runs inside `call_context`, whose entry and exit are not timed.
    """
    time_calls = partial(_time_calls, prepare, budget, is_first, call_context or nullcontext())
    if not is_first or "numba" not in sys.modules:
        return time_calls()

    with install_recorder("numba:compiler_lock") as compile_events:  # also records cache loads
        result = time_calls()
    return time_calls() if compile_events.buffer else result


def _time_calls(
    prepare: Callable[[], TimedCall],
    budget: TimingBudget,
    is_first: bool,
    call_context: AbstractContextManager[None],
) -> RoundResult:
    calibration_seconds = _time_calibration_loop()
    call_seconds: list[float] = []
    total_seconds, was_gc_enabled = 0.0, gc.isenabled()
    if not budget.collect_garbage:
        gc.disable()
    try:
        while not call_seconds or (total_seconds < budget.min_round_seconds and not is_first):
            call = prepare()
            get_peak = start_memory_meter() if is_first else None
            with call_context:
                start_time = time.perf_counter()
                output = call()
                call_seconds.append(time.perf_counter() - start_time)
            total_seconds += call_seconds[-1]
    finally:
        if was_gc_enabled:
            gc.enable()
    peak_bytes = get_peak() if get_peak else None
    return RoundResult(output, statistics.median(call_seconds), peak_bytes, calibration_seconds)


def _time_calibration_loop() -> float:
    """Time a fixed workload, to detect slowdowns caused by a virtual machine's host."""
    return float(f"{min(timeit.repeat(lambda: sum(range(10_000)), number=1, repeat=5)):.3g}")


def raise_error(error: Exception) -> None:
    """Stand in for a call that could not be prepared, so that the trials record `error`."""
    raise error


def classify_exception(error: BaseException) -> tuple[Status, str]:
    """Return the status and the reason for `error`. Paths are redacted, since runs are shared."""
    reason = re.sub(r"(?<![\w/])(?:[A-Z]:\\|/)\S*[/\\]", "…/", str(error))[:300]
    if isinstance(error, SolverFailureError):
        return error.status, reason
    if isinstance(error, SolverUnavailableError):
        return "skipped", reason
    if isinstance(error, MemoryError):
        return "skipped", reason or "it ran out of memory"
    if isinstance(error, DivergenceError):
        return "diverged", reason
    return "failed", f"{type(error).__name__}: {reason}"
