"""Selection of the backend for a matrix in memory."""

from typing import Any, Literal

import numpy as np

from gdperf.arrays import Array
from gdperf.backends.compilation.deferral import DataFormat, is_deferred
from gdperf.backends.dense.columns import ChunkedColumns, ColumnList
from gdperf.backends.dense.multi_output import open_dense_backend
from gdperf.backends.dense.numpy_backend import NumpyBackend
from gdperf.backends.protocol import InMemoryBackend
from gdperf.backends.sparse.numpy_backend import SparseBackend
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.errors import InputError
lazy from gdperf.backends.dense.numba_backend import NumbaBackend
lazy from gdperf.backends.kernels import CAN_COMPILE
lazy from gdperf.backends.sparse.numba_backend import CompiledSparseBackend

type BackendKind = Literal["auto", "numpy", "numba"]


def resolve_backend_kind(kind: BackendKind, is_tiny: bool, X: Any = None) -> BackendKind:
    """Return "numpy" or "numba". Without `X`, a dense float64 matrix is assumed."""
    if kind == "numpy" or (kind == "auto" and (is_tiny or is_deferred(_get_data_format(X)))):
        return "numpy"
    if kind == "numba" and not CAN_COMPILE:
        raise InputError(
            'backend="numba" needs the JIT compiler, but NUMBA_DISABLE_JIT disables it. '
            'Unset it, or use backend="numpy".'
        )
    return "numba" if CAN_COMPILE else "numpy"


def _get_data_format(X: Any) -> DataFormat:
    if isinstance(X, SplitMatrix):
        return "categories"
    if isinstance(X, ColumnList):
        X = X.columns[0]
    elif isinstance(X, ChunkedColumns):
        X = X.memory
    if isinstance(X, np.ndarray) or X is None:
        return "float32" if getattr(X, "dtype", None) == np.float32 else "float64"
    return "sparse"


def make_backend(kind: BackendKind, X: Any, Y: Array, *arguments: Any) -> InMemoryBackend:
    """Return the backend of a resolved `kind` for X's format. `arguments` go to its constructor."""
    if isinstance(X, np.ndarray | ColumnList | ChunkedColumns):
        dense_class = NumpyBackend if kind == "numpy" else NumbaBackend
        return open_dense_backend(dense_class, X, Y, *arguments)
    return (SparseBackend if kind == "numpy" else CompiledSparseBackend)(X, Y, *arguments)
