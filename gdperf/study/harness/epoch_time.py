"""The time of one epoch of a user's iterative solver."""

import math
import time
from contextlib import suppress
from copy import copy, deepcopy
from numbers import Integral
from typing import Any

import numpy as np

from gdperf.arrays import Array
from gdperf.study.harness.isolation import IsolatedFit
from gdperf.study.harness.timing import BenchmarkCallable, SolverFailureError
from gdperf.study.harness.user_functions import EPOCH_LIMIT_NAMES, FunctionModel
from gdperf.study.results.measurement import EPOCH_SECONDS_KEY, Measurement
from gdperf.study.solver_specs.registry import SOLVER_SPECS
from gdperf.study.solver_specs.snippets import Model

_EPOCH_COUNTS = (4, 16, 64, 256, 1024)
_REPEAT_COUNT = 2  # the faster fit counts, so one interruption or compilation does not
_MIN_ADDED_SECONDS = 0.005  # a smaller difference between two fits is mostly noise


def attach_epoch_time(measurement: Measurement, fit: BenchmarkCallable) -> None:
    """Save the seconds per epoch in `measurement`, if `fit` is by an iterative user's solver."""
    if not isinstance(fit, IsolatedFit) or measurement.solver in SOLVER_SPECS:
        return
    seconds = None
    if measurement.epochs and measurement.rounds:
        seconds = measurement.seconds / measurement.epochs
    elif measurement.rounds:
        with suppress(SolverFailureError):  # the fit's own result stands
            seconds = fit.apply_function(measure_epoch_seconds, may_compile=True)
    if seconds and seconds <= measurement.seconds:  # only noise makes an epoch outlast the fit
        measurement.extra_results[EPOCH_SECONDS_KEY] = float(f"{seconds:.4g}")


def measure_epoch_seconds(model: Model, X: Any, y: Array) -> float | None:
    """Return the time that an epoch adds to a fit, or None if `model` has no limit on its epochs.

    The limit is raised from 1 until the epochs outweigh the fit's setup, or the solver stops early.
    """
    names = [name for name in EPOCH_LIMIT_NAMES if isinstance(getattr(model, name, None), Integral)]
    if not names:
        return None

    def run_fits(epoch_count: int, repeat_count: int = _REPEAT_COUNT) -> tuple[float, Array]:
        """Return the least time of a fit with this limit, and its fitted values."""
        best_seconds = math.inf
        for _ in range(repeat_count):
            is_function = isinstance(model, FunctionModel)
            trial = copy(model) if is_function else deepcopy(model)
            setattr(trial, names[0], epoch_count)
            data = deepcopy((X, y))  # a solver may overwrite its input
            call = trial.prepare_fit(*data) if is_function else None
            start_time = time.perf_counter()
            call() if call else trial.fit(*data)
            best_seconds = min(best_seconds, time.perf_counter() - start_time)
        return best_seconds, np.asarray(trial.predict(X))

    base_seconds, epoch_seconds = run_fits(1)[0], None
    for epoch_count in _EPOCH_COUNTS:
        seconds, fitted = run_fits(epoch_count)
        if np.array_equal(fitted, run_fits(epoch_count - 1, 1)[1], equal_nan=True):
            break  # the last epoch changed nothing, so it may not have run
        if (added_seconds := seconds - base_seconds) > 0:
            epoch_seconds = added_seconds / (epoch_count - 1)
        if added_seconds > max(base_seconds, _MIN_ADDED_SECONDS):
            break
    return epoch_seconds
