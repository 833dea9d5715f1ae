"""Conversion of in-memory data for the backends. Input is validated, never modified, rarely copied.

NaN and infinity are detected by the solver's first pass, which saves one pass over X.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import dask
lazy from scipy.sparse import csr_array

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import ColumnList
from gdperf.backends.imports import get_imported_module
from gdperf.backends.protocol import InMemoryBackend
from gdperf.backends.selection import BackendKind, make_backend, resolve_backend_kind
from gdperf.backends.shape import MAX_TINY_ELEMENTS
from gdperf.backends.sparse.sparsity_detection import split_if_sparse
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.errors import InputError
from gdperf.inputs.data_frames import read_frame
from gdperf.inputs.matrix_assembly import FrameMatrix
from gdperf.inputs.schema import Levels, Schema, get_precision
from gdperf.inputs.values import make_length_error, make_nonfinite_error, to_numeric_array
from gdperf.memory import require_memory
lazy from gdperf.inputs.sparse import to_validated_csr

type Matrix = FrameMatrix | csr_array


def is_dask_collection(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None


def is_sparse(data: object) -> bool:
    if isinstance(data, np.ndarray):
        return False
    sparse = get_imported_module("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def open_in_memory_backend(
    X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, kind: BackendKind
) -> InMemoryBackend:
    matrix, schema = read_features(X)
    m = matrix.shape[0]
    Y, weights = read_targets(y, m), read_weights(sample_weight, m)
    return open_backend(matrix, schema, Y, weights, kind)


def open_backend(
    matrix: Matrix,
    schema: Schema,
    targets: Array,
    weights: Array | None,
    kind: BackendKind,
    *,
    detect_sparsity: bool = False,
    is_partition: bool = False,
) -> InMemoryBackend:
    """Return the backend for one in-memory matrix.

    With `detect_sparsity`, a dense X that is mostly zero is stored as sparse. `is_partition` marks
    a block of a larger X, which gets one thread because the other blocks use the other cores.
    """
    is_tiny = len(targets) * schema.column_count <= MAX_TINY_ELEMENTS and not is_partition
    kind = resolve_backend_kind(kind, is_tiny, matrix)
    if detect_sparsity and kind == "numba" and isinstance(matrix, np.ndarray | ColumnList):
        matrix = split_if_sparse(matrix)
    Y, max_threads = targets.reshape(len(targets), -1).T, 1 if is_partition else None
    return make_backend(kind, matrix, Y, weights, schema.get_term_precision(), max_threads)


def read_features(X: Any, levels: Levels | None = None) -> tuple[Matrix, Schema]:
    """Return a matrix with one column per term, and the schema of X.

    `levels`, if given, selects the categorical columns and their encoding.
    """
    frame_result = None if isinstance(X, np.ndarray) else read_frame(X, levels)
    matrix, schema = frame_result or _read_array(X, levels)
    if is_sparse(matrix):
        matrix = to_validated_csr(matrix)
    return matrix, schema


def _read_array(X: Any, levels: Levels | None) -> tuple[Matrix, Schema]:
    if levels:
        raise InputError("The model was fitted to categories, so X must be a data frame.")
    values, names = unwrap_xarray(X)
    matrix = values if is_sparse(values) else to_numeric_array(values, "X")
    _require_nonempty_2d(matrix.shape)
    return matrix, Schema(matrix.shape[1], names, get_precision(matrix.dtype))


def unwrap_xarray(data: Any) -> tuple[Any, list[Hashable] | None]:
    """Return the array inside an xarray DataArray, and the labels of its second axis, if any."""
    xarray = None if isinstance(data, np.ndarray) else get_imported_module("xarray")
    if xarray and isinstance(data, xarray.Dataset):
        raise InputError("An xarray Dataset is not supported. Pass its to_dataframe() instead.")
    if not (xarray and isinstance(data, xarray.DataArray)):
        return data, None
    names = data.indexes.get(data.dims[1]) if data.ndim == 2 else None
    return data.data, None if names is None else names.tolist()


def compute_dask_collections(*columns: Any) -> tuple[Any, ...]:
    """Compute any Dask collections among `columns` in one graph, so their rows stay aligned."""
    if not any(map(is_dask_collection, columns)):
        return columns
    return dask.compute(*columns, traverse=False)


def read_targets(y: Any, m: int) -> Array:
    """Return y as a 1D or 2D float64 array of length m."""
    values = np.asarray(to_numeric_array(y.toarray() if is_sparse(y) else y, "y"), np.float64)
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"y must be a column or a table of targets, but has shape {values.shape}.")
    if len(values) != m:
        raise make_length_error(m, "y", len(values))
    return values


def read_weights(sample_weight: ArrayLike | None, m: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_numeric_array(sample_weight, "sample_weight"), np.float64)
    if weights.ndim == 0:
        weights = np.full(m, weights)
    if weights.shape != (m,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {m} rows.")
    min_weight, max_weight = weights.min(), weights.max()
    if not (np.isfinite(min_weight) and np.isfinite(max_weight)):
        raise make_nonfinite_error("sample_weight")
    if min_weight < 0:
        raise InputError(f"sample_weight cannot be negative, but holds {min_weight:g}.")
    return np.require(weights, requirements=["C", "A"])


def compute_predictions(X: Any, schema: Schema, coef: Array, intercept: Array | float) -> Array:
    """Return Xw + b. X is searched for NaN and infinity only if the result is not finite."""
    m, n = X.shape
    if n != coef.shape[-1]:
        raise InputError(f"X has {n} features, but the model was fitted to {coef.shape[-1]}.")
    target_count = coef.size // n
    operation = f"Predicting {target_count:,} target(s) for {m:,} rows"
    # 9 bytes per prediction: a float64 and its entry in the `isfinite` mask.
    require_memory(9.0 * m * target_count, operation, "Predict fewer rows at a time.")
    with np.errstate(invalid="ignore"):
        if is_sparse(X) or isinstance(X, SplitMatrix) or getattr(X, "dtype", None) == np.float64:
            result = np.asarray(X @ coef.T)
        else:  # a block at a time, since NumPy would first convert all of X
            result = np.empty((m, *coef.shape[:-1]))
            for rows in split_range(0, m, 2048 + (1 << 17) // n):
                result[rows] = X[rows] @ coef.T
        result += intercept
    if not np.isfinite(result).all():
        row = int(np.argwhere(~np.isfinite(result))[0, 0])
        values = X[row : row + 1]
        values = values if isinstance(values, np.ndarray) else values.toarray()
        for term in np.flatnonzero(~np.isfinite(values)):
            raise make_nonfinite_error(schema.describe_term_column(int(term)))
    return result


def _require_nonempty_2d(shape: tuple[int, ...]) -> None:
    """Use the error messages that scikit-learn's estimator checks require."""
    if len(shape) != 2:
        raise InputError(
            f"X must be 2D, with a row for each sample, but has shape {shape}. Reshape your data "
            "with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one sample."
        )
    for count, axis_name in zip(shape, ("sample", "feature"), strict=True):
        if not count:
            raise InputError(
                f"X has 0 {axis_name}(s) (shape={shape}) while a minimum of 1 is required."
            )
