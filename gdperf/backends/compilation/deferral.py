"""The decision to run a fit in NumPy because its kernels are not compiled yet.

There are two checks. Before Numba is imported, `is_deferred` asks whether the usual kernels for
the format of X have been compiled. During the fit, any kernel and signature that is still missing
from the cache calls `report_cache_miss`, and `run_without_waiting` then repeats the fit in NumPy.
"""

import os
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

lazy from gdperf.backends.compilation.jobs import CompilationJob, submit_job

type DataFormat = Literal["float64", "float32", "sparse", "categories"]

WAIT_VARIABLE = "GDPERF_WAIT_FOR_COMPILER"

# If no background process can compile, fits run in NumPy until they have taken about as long as
# compiling does. That costs at most twice as much as the better choice would have.
_MAX_FALLBACK_SECONDS = 5.0
_fallback_seconds = 0.0


class KernelNotCompiledError(Exception):
    """Ends the first attempt of `run_without_waiting`."""


@dataclass
class _Attempt:
    mode: Literal["cached kernels", "numpy", "wait"]
    saved_results: dict[Hashable, Any] = field(default_factory=dict)


_current_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def require_compiled_kernels() -> None:
    """Make `backend="auto"` wait for the compiler, in this process and in those that it starts."""
    os.environ[WAIT_VARIABLE] = "1"


def run_without_waiting[Result](fit: Callable[[], Result], can_defer: bool = True) -> Result:
    """Return `fit()`, which is repeated in NumPy if `can_defer` and a kernel is not in the cache.

    `fit` must wrap each of its side effects in `call_once`.
    """
    global _fallback_seconds
    attempt = _Attempt("cached kernels" if can_defer else "wait")
    with _current_attempt.set(attempt):
        try:
            return fit()
        except KernelNotCompiledError:
            attempt.mode = "numpy"
        start = time.perf_counter()  # outside the handler, whose traceback holds the fit's arrays
        result = fit()
    _fallback_seconds += time.perf_counter() - start
    return result


def call_once[Result](key: Hashable, function: Callable[[], Result]) -> Result:
    """Return `function()`, or its result under the same `key` in the first attempt of this fit."""
    attempt = _current_attempt.get()
    if attempt is None or attempt.mode == "wait":
        return function()
    if key not in attempt.saved_results:
        attempt.saved_results[key] = function()
    return attempt.saved_results[key]


def is_deferred(data_format: DataFormat) -> bool:
    """Return whether `backend="auto"` is to use NumPy. If so, the kernels are being compiled."""
    attempt = _current_attempt.get()
    if attempt and attempt.mode == "numpy":
        return True
    if _must_wait():
        return False
    job = CompilationJob(data_format, "gdperf.estimators.warmup:compile_kernels", data_format)
    return not job.is_done() and submit_job(job)


def report_cache_miss(make_job: Callable[[], CompilationJob | None]) -> None:
    """Raise KernelNotCompiledError, unless the caller is to compile the kernel itself.

    `make_job` returns None if another process cannot cache the kernel.
    """
    attempt = _current_attempt.get()
    if attempt is None or attempt.mode != "cached kernels" or _must_wait():
        return
    job = make_job()
    if (job and submit_job(job)) or _fallback_seconds < _MAX_FALLBACK_SECONDS:
        raise KernelNotCompiledError
    attempt.mode = "wait"  # also for the kernels that this one calls


def _must_wait() -> bool:
    return os.environ.get(WAIT_VARIABLE, "") not in ("", "0")
