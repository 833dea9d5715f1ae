"""Compiles the kernels that most fits of one data format need, by small fits with each method."""

import warnings
from functools import cache, partial
from typing import Any

import numpy as np

from gdperf.backends.compilation.deferral import DataFormat
from gdperf.backends.dense.multi_output import MAX_TARGETS_AS_COLUMNS
from gdperf.estimators.gradient_descent import GradientDescent
from gdperf.estimators.stochastic_gradient_descent import StochasticGradientDescent
from gdperf.fitting.fit import fit_model
from gdperf.inputs.examples import build_example_inputs
from gdperf.solvers.method_selection import MethodName, SolverMethod
from gdperf.solvers.method_sequence import solve_least_squares

_TALL_SHAPE = 512, 16
_MANY_COLUMNS_SHAPE = 512, 100  # whose float64 Gram matrix has a kernel of its own
_WIDE_SHAPE = 32, 512  # rows this long have a kernel of their own
# These are forced, since `LeastSquares` would select most of them only for large data.
_TALL_METHODS = [
    SolverMethod(MethodName.GRAM),
    SolverMethod(MethodName.SKETCH, compression_ratio=1),
    SolverMethod(MethodName.SKETCH, compression_ratio=2),
    SolverMethod(MethodName.MATRIX_FREE),
]
_WIDE_METHOD = SolverMethod(MethodName.QUANTIZED_DUAL)


@cache
def compile_kernels(data_format: DataFormat) -> None:
    """Compile the kernels for `data_format`, or load them from the cache."""
    Y = np.random.default_rng(1).standard_normal((_TALL_SHAPE[0], MAX_TARGETS_AS_COLUMNS + 1))
    y = Y[:, 0]
    with warnings.catch_warnings(action="ignore"):
        for X in build_example_inputs(data_format, _TALL_SHAPE):
            for method in _TALL_METHODS:
                _fit_with_method(X, y, method)
            _fit_with_method(X, Y, SolverMethod(MethodName.GRAM))
            GradientDescent(backend="numba", precompute=False, max_epochs=2).fit(X, y)
            StochasticGradientDescent(backend="numba", max_epochs=2, random_state=0).fit(X, y)
        if data_format in ("float64", "float32"):
            for X in build_example_inputs(data_format, _MANY_COLUMNS_SHAPE):
                _fit_with_method(X, y, SolverMethod(MethodName.GRAM))
            for X in build_example_inputs(data_format, _WIDE_SHAPE):
                _fit_with_method(X, y[: len(X)], _WIDE_METHOD)


def _fit_with_method(X: Any, y: Any, method: SolverMethod) -> None:
    fit_model(X, y, solve=partial(solve_least_squares, method=method), backend="numba")
