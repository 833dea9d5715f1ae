"""Single passes over the data, extracted from the estimators to be timed separately."""

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.protocol import SketchingProtocol
from gdperf.fitting.fit import open_data
from gdperf.study.harness.timing import TimedCall


def create_numba_backend(X: Array, y: Array) -> tuple[SketchingProtocol, ColumnScaling]:
    """Return the Numba backend and the identity column scaling."""
    backend, column_count = open_data(X, y, None, "numba").backend, X.shape[1] + 2
    assert isinstance(backend, SketchingProtocol)
    return backend, ColumnScaling(np.zeros(column_count), np.ones(column_count))


def make_epoch_call(X: Array, y: Array) -> tuple[TimedCall, Array]:
    """Return the call that descent makes in each epoch, at w = 1, and NumPy's result for it."""
    backend, scaling = create_numba_backend(X, y)
    v = np.append(np.ones(X.shape[1]), 0)
    return lambda: backend.compute_gradient(scaling, v, 0)[:-2], X.T @ (X @ v[:-1] - y)


def make_gram_call(X: Array, y: Array) -> TimedCall:
    """Return the call by which NormalEquation forms XᵀX. Only the upper triangle is valid."""
    backend, scaling = create_numba_backend(X, y)
    return lambda: backend.compute_sufficient_statistics(scaling).gram[:-1, :-1]
