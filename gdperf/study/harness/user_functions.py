"""Adapts a user's function `(X, y) -> coefficients` to the estimator interface.

The function fits no intercept. It gets centered data, whose least-squares coefficients are those of
the fit with an intercept, or a sparse X with a last column of ones.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
lazy import numba

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.study.solver_specs.snippets import SnippetSettings

# The names by which a function's parameter or an estimator's attribute limits its epochs.
EPOCH_LIMIT_NAMES = (
    *("max_epochs", "epochs", "n_epochs", "num_epochs"),
    *("max_iter", "n_iter", "n_iters", "num_iters", "iterations", "n_iterations", "num_iterations"),
)


def is_solver_function(solver: Any) -> bool:
    """Return whether `solver` requires the arguments X and y, which a factory does not."""
    if isinstance(solver, type) or hasattr(solver, "fit") or not callable(solver):
        return False
    return _accepts_arguments(solver, 2) and not _accepts_arguments(solver, 0)


def validate_solver_type(name: str, solver: Any) -> None:
    """Raise InputError unless `solver` is an estimator, a factory of one, or a solver function."""
    is_estimator = hasattr(solver, "fit")
    is_factory = callable(solver) and _accepts_arguments(solver, 0)
    if not (is_estimator or is_factory or is_solver_function(solver)):
        raise InputError(
            f"the solver {name} must be a function (X, y) -> coefficients, an estimator with `fit` "
            "and `predict`, or a function of no arguments that returns one"
        )


def _accepts_arguments(function: Callable[..., Any], argument_count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * argument_count)
    except TypeError:
        return False
    except ValueError:  # an extension function without a signature
        return argument_count > 0
    return True


class FunctionModel:
    """The fit by a function. A limit on its epochs is an attribute, as an estimator's is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._default_limits = function, {}
        with suppress(ValueError):
            self._default_limits = {
                name: parameter.default
                for name, parameter in inspect.signature(function).parameters.items()
                if name in EPOCH_LIMIT_NAMES and isinstance(parameter.default, Integral)
            }
        vars(self).update(self._default_limits)

    def fit(self, X: Any, y: Array) -> Self:
        return self.prepare_fit(X, y)()

    def prepare_fit(self, X: Any, y: Array) -> Callable[[], Self]:
        """Center the data, and return the call that fits it. Only that call is timed."""
        changed_limits = {
            name: getattr(self, name)
            for name, default in self._default_limits.items()
            if getattr(self, name) != default
        }
        function = partial(self._function, **changed_limits)
        if sparse.issparse(X):
            with_ones = sparse.hstack([X, np.ones((X.shape[0], 1), X.dtype)], format="csr")
            return partial(self._fit_with_ones, function, with_ones, y)
        (X, x_mean), (y, y_mean) = _center_columns(X), _center_columns(y)
        return partial(self._fit_centered, function, X, y, x_mean, y_mean)

    def compile_function(self, X: Any, y: Array) -> None:
        """Compile a Numba function for this data, so that no time limit includes that."""
        if not hasattr(self._function, "py_func"):
            return
        with suppress(Exception):  # the fit raises the same error, and is reported
            _, _, *optional = inspect.signature(self._function).parameters.values()
            data_types = [numba.typeof(_center_columns(values)[0]) for values in (X, y)]
            default_types = [numba.types.Omitted(parameter.default) for parameter in optional]
            self._function.compile((*data_types, *default_types))  # type: ignore[attr-defined]

    def predict(self, X: Any) -> Array:
        return X @ self.coef_.T + self.intercept_

    def _fit_centered(
        self, function: Callable[..., Any], X: Array, y: Array, x_mean: Array, y_mean: Array
    ) -> Self:
        w = _call_function(function, X, y)
        self.coef_, self.intercept_ = w.T, y_mean - x_mean @ w
        return self

    def _fit_with_ones(self, function: Callable[..., Any], X: Any, y: Array) -> Self:
        w = _call_function(function, X, y)
        self.coef_, self.intercept_ = w[:-1].T, w[-1]
        return self


@dataclass(frozen=True)
class FunctionModelFactory:
    function: Callable[..., Any]
    overrides: SnippetSettings

    def __call__(self) -> FunctionModel:
        model = FunctionModel(self.function)
        vars(model).update(self.overrides)
        return model


def _center_columns(values: Any) -> tuple[Array, Array]:
    """Return the centered values, in their own precision and layout, and their means."""
    values = np.asarray(values)
    mean = values.mean(axis=0, dtype=np.float64).astype(np.result_type(values, np.float32))
    return values - mean, mean


def _call_function(function: Callable[..., Any], X: Any, y: Array) -> Array:
    """Return the function's coefficients, with a row for each column of X."""
    expected_shape = (X.shape[1], *y.shape[1:])
    result = function(X, y)
    actual = type(result).__name__
    with suppress(TypeError, ValueError):
        w = np.asarray(result)
        if w.dtype.kind in "fiu":
            if w.shape in (expected_shape, (*expected_shape, 1)):
                return w.reshape(expected_shape)
            actual = f"shape {w.shape}"
    raise InputError(
        f"it must return the coefficients alone, with no intercept, in an array of shape "
        f"{expected_shape}, and it returned {actual}"
    )
