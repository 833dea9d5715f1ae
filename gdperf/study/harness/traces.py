"""Records the progress of an iterative fit through its `callback`."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from gdperf.arrays import Array
from gdperf.study.solver_specs.snippets import Model

type Callback = Callable[[int, Array, float], object]

_EPOCH_SPACING_RATIO = 1.15  # between recorded epochs: about 16 per power of ten


class _StopFit(Exception):
    """Raised in a callback to stop a fit, which needs no support from the estimator."""


@dataclass
class FitTrace:
    """The state of one fit at selected epochs. Times exclude the time spent in the callback."""

    epochs: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # since `fit` was called
    coefficients: list[Array] = field(default_factory=list)  # each ends with the intercept


def trace_fit(estimator: Model, X: Array, y: Array, timeout_seconds: float = math.inf) -> FitTrace:
    """Fit until the estimator stops or `timeout_seconds` elapse. The last epoch is recorded."""
    trace, callback_seconds = FitTrace(), 0.0
    unrecorded_state: tuple[int, float, Array] | None = None

    def record_epoch(epoch: int, seconds: float, coefficients: Array) -> None:
        trace.epochs.append(epoch)
        trace.seconds.append(seconds)
        trace.coefficients.append(coefficients)

    def handle_epoch(epoch: int, coefficients: Array, loss: float) -> None:
        nonlocal callback_seconds, unrecorded_state
        now = time.perf_counter()
        seconds = now - start_time - callback_seconds
        unrecorded_state = int(epoch), seconds, np.array(coefficients, float)
        if not trace.epochs or epoch >= _EPOCH_SPACING_RATIO * trace.epochs[-1]:
            record_epoch(*unrecorded_state)
            unrecorded_state = None
        if seconds > timeout_seconds:
            raise _StopFit
        callback_seconds += time.perf_counter() - now

    estimator.callback = handle_epoch
    start_time = time.perf_counter()
    with suppress(_StopFit):
        estimator.fit(X, y)
    if unrecorded_state:
        record_epoch(*unrecorded_state)
    return trace


def count_epochs_until(
    estimator: Model, X: Array, y: Array, has_converged: Callable[[Array], bool]
) -> int | None:
    """Return the first epoch whose coefficients satisfy `has_converged`, or None if none does."""
    converged_epoch = None

    def handle_epoch(epoch: int, coefficients: Array, loss: float) -> None:
        nonlocal converged_epoch
        if has_converged(coefficients):
            converged_epoch = epoch
            raise _StopFit

    estimator.callback = handle_epoch
    with suppress(_StopFit):
        estimator.fit(X, y)
    return converged_epoch


def find_iteration_parameter(estimator: Model, X: Array, y: Array) -> str:
    """Return the parameter through which a solver's error curve can be measured, or "" if none."""
    names = ("callback", "max_epochs", "max_iter")
    return next((name for name in names if hasattr(estimator, name)), "")


class ConjugateGradient:
    """SciPy's `cg` on the normal equation of the standardized columns, without forming XᵀX.

    An iteration reads X as an epoch does. It is equivalent to `lsqr`, which has no callback. The
    standard deviations come from raw moments, so the column means must be near zero.
    """

    def __init__(self, max_epochs: int = 20_000, callback: Callback | None = None) -> None:
        self.max_epochs, self.callback = max_epochs, callback

    def fit(self, X: Array, y: Array) -> Self:
        (m, n), mean, y_mean = X.shape, X.mean(axis=0), y.mean()
        std = np.sqrt(np.einsum("ij,ij->j", X, X) / m - mean**2)
        self.n_iter_ = 0

        def apply_hessian(v: Array) -> Array:
            fitted = X @ (v / std)
            return (fitted - fitted.mean()) @ X / std

        def handle_iteration(v: Array) -> None:
            self.n_iter_ += 1
            self.coef_ = v / std
            self.intercept_ = y_mean - mean @ self.coef_
            if self.callback:
                self.callback(self.n_iter_, np.append(self.coef_, self.intercept_), math.nan)

        operator = LinearOperator((n, n), apply_hessian, dtype=float)
        rhs = (y - y_mean) @ X / std
        cg(operator, rhs, rtol=1e-14, maxiter=self.max_epochs, callback=handle_iteration)
        return self
