"""Exact fits of 64-bit integer columns, such as nanosecond timestamps.

float64 has 53 bits, so it rounds such a timestamp to 256 ns. An origin is therefore subtracted from
the column before it is converted. That changes only the intercept, which the fit converts back.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
lazy import narwhals as nw
lazy import pyarrow as pa
lazy from scipy import sparse

from gdperf.arrays import Array
from gdperf.backends.imports import get_imported_module
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.inputs.in_memory_input import Matrix, is_sparse, unwrap_xarray
from gdperf.inputs.schema import Schema, describe_column
from gdperf.inputs.values import to_numeric_array
from gdperf.memory import require_memory
lazy from gdperf.inputs.arrow import read_numeric_chunks
lazy from gdperf.inputs.sparse import to_validated_csr

type ColumnOrigins = Mapping[int, float]  # by column index

# The solvers allow for float64's rounding error, which below this magnitude is under 1/64.
MIN_ORIGIN = 2.0**45
_SAMPLE_ROW_COUNT = 9  # the origin is their median, which is robust to outliers
_LOW_BITS_MASK = 2**11 - 1  # without these, a 64-bit integer fits in float64's 53 bits


class Origins(NamedTuple):
    """What is subtracted from the columns of X and of y."""

    features: ColumnOrigins
    targets: ColumnOrigins

    def __bool__(self) -> bool:
        return bool(self.features or self.targets)


NO_ORIGINS = Origins({}, {})
type OriginsOption = Origins | Literal["auto"]  # "auto" selects them from the data


def is_64_bit_integer(dtype: object) -> bool:
    """Return whether a NumPy, pandas, Arrow or Narwhals dtype is named int64 or uint64."""
    return str(dtype).lower().removeprefix("u").startswith("int64")


def select_origins(
    X: Any, y: Any, matrix: Matrix, schema: Schema, targets: Array, weights: Array | None
) -> Origins:
    """Choose origins for the large 64-bit integer columns of X and y, which are in memory.

    The other arguments are X and y as already read. Only a few rows of ordinary data are examined.
    """
    if _is_float_array(X) and _is_float_array(y):
        return NO_ORIGINS
    rows = _sample_rows(len(targets), weights)
    if isinstance(matrix, SplitMatrix):
        term_medians = _find_large_medians(matrix.dense[rows])
        ends = schema.count_terms_per_column().cumsum() if term_medians else np.empty(0)
        features = {
            int(ends.searchsorted(matrix.dense_terms[index], side="right")): median
            for index, median in term_medians.items()
        }
    elif is_sparse(matrix):
        has_integers = is_64_bit_integer(getattr(X, "dtype", None))
        features = _find_large_medians(matrix[rows].toarray()) if has_integers else {}  # type: ignore[union-attr]
    else:
        features = _find_large_medians(matrix[rows])
    target_origins = _find_large_medians(targets.reshape(len(targets), -1)[rows])
    return Origins(_keep_integer_columns(X, features), _keep_integer_columns(y, target_origins))


def subtract_origins(data: Any, origins: ColumnOrigins, name: str = "X") -> Any:
    """Return a copy of in-memory X or y whose columns in `origins` are shifted, as float64.

    A missing or categorical column is skipped, and is rejected later by the reader.
    """
    if not origins:
        return data
    if is_sparse(data):
        return _subtract_from_sparse(data, origins)
    if accessor := _get_frame_accessor(data):
        for index, origin in origins.items():
            values = accessor.read_column(data, index) if index < len(accessor.dtypes) else None
            if values is not None:
                data = accessor.replace_column(data, index, _subtract_exactly(values, origin))
        return data
    array, names = unwrap_xarray(data)
    values = to_numeric_array(array, name)
    require_memory(8.0 * values.size, f"A shifted copy of {name}", "Use partial_fit or Dask.")
    shifted = values.astype(np.float64)
    if values.ndim in (1, 2) and values.size:
        source, columns = values.reshape(len(values), -1).T, shifted.reshape(len(values), -1).T
        for index, origin in origins.items():
            if index < len(columns):
                columns[index] = _subtract_exactly(source[index], origin)
    return shifted if names is None else data.copy(data=shifted)


def _is_float_array(data: object) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def _sample_rows(row_count: int, weights: Array | None) -> Array:
    """Return the indices of a few evenly spaced rows with nonzero weight."""
    step = row_count // _SAMPLE_ROW_COUNT + 1
    rows = np.arange(0, row_count, step)
    if weights is None or weights[rows].all():
        return rows
    rows = np.flatnonzero(weights)
    return rows[:: len(rows) // _SAMPLE_ROW_COUNT + 1]


def _find_large_medians(sample: Array) -> dict[int, float]:
    if sample.dtype.itemsize < 8 or not sample.size:
        return {}
    sample = sample.astype(np.float64, copy=False)
    if not np.abs(sample).max() >= MIN_ORIGIN:
        return {}
    medians = np.sort(sample, axis=0)[len(sample) // 2]
    large = np.flatnonzero(np.abs(medians) >= MIN_ORIGIN)
    return dict(zip(large.tolist(), medians[large].tolist(), strict=True))


def _keep_integer_columns(data: Any, origins: dict[int, float]) -> dict[int, float]:
    """Drop floating-point columns: their unshifted magnitude determines their rounding error."""
    if not origins:
        return origins
    if accessor := _get_frame_accessor(data):
        return {i: origin for i, origin in origins.items() if is_64_bit_integer(accessor.dtypes[i])}
    dtype = data.dtype if is_sparse(data) else np.asarray(data).dtype
    return origins if dtype.kind in "iu" else {}


def _subtract_exactly(values: Array, origin: float) -> Array:
    """Return values - origin in float64, exactly wherever the difference is under 2⁵³."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return np.subtract(values, origin, dtype=np.float64)
    low_bits = values & _LOW_BITS_MASK
    return ((values - low_bits).astype(np.float64) - origin) + low_bits


def _subtract_from_sparse(data: Any, origins: ColumnOrigins) -> Any:
    if data.ndim != 2 or max(origins) >= data.shape[1]:
        return data
    matrix, indices = to_validated_csr(data), list(origins)
    columns = sparse.csr_array(data)[:, indices].toarray().T
    shifted = np.column_stack([*map(_subtract_exactly, columns, origins.values(), strict=False)])
    identity = sparse.eye_array(data.shape[1], format="csr")
    is_kept = np.ones(data.shape[1])
    is_kept[indices] = 0
    return matrix.multiply(is_kept).tocsr() + sparse.csr_array(shifted) @ identity[indices]


class _FrameAccessor(NamedTuple):
    """Access by index to the columns of one library's frames."""

    dtypes: list[Any]
    read_column: Callable[[Any, int], Array | None]  # None for a categorical column
    replace_column: Callable[[Any, int, Array], Any]  # returns a new frame


def _get_frame_accessor(data: Any) -> _FrameAccessor | None:
    """Return None if `data` is not a frame."""
    pandas, pyarrow = get_imported_module("pandas"), get_imported_module("pyarrow")
    if pandas and isinstance(data, pandas.DataFrame):
        return _FrameAccessor(data.dtypes.tolist(), _read_pandas_column, _replace_pandas_column)
    if pyarrow and isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        return _FrameAccessor(data.schema.types, _read_arrow_column, _replace_arrow_column)
    if not hasattr(type(data), "columns"):
        return None

    frame = nw.from_native(data, pass_through=True)
    dtypes = frame.schema.dtypes() if isinstance(frame, nw.DataFrame) else []
    return _FrameAccessor(dtypes, _read_narwhals_column, _replace_narwhals_column)


def _read_pandas_column(frame: Any, index: int) -> Array | None:
    column = frame.iloc[:, index]
    if column.dtype.name.startswith(("category", "dictionary")):
        return None
    return to_numeric_array(column, describe_column(column.name))


def _replace_pandas_column(frame: Any, index: int, values: Array) -> Any:
    frame = frame.copy(deep=False)
    frame.isetitem(index, values)
    return frame


def _read_arrow_column(table: Any, index: int) -> Array | None:
    column = pa.table(table).column(index)
    if pa.types.is_dictionary(column.type) or not len(column):
        return None
    return np.concatenate(read_numeric_chunks(column, describe_column(table.schema.names[index])))


def _replace_arrow_column(table: Any, index: int, values: Array) -> Any:
    return table.set_column(index, table.schema.names[index], pa.array(values))


def _read_narwhals_column(native: Any, index: int) -> Array | None:
    column = nw.from_native(native, eager_only=True)[:, index]
    if isinstance(column.dtype, nw.Int128 | nw.UInt128):  # which Arrow lacks
        column = column.cast(nw.Float64)
    return _read_arrow_column(column.to_frame().to_arrow(), 0)


def _replace_narwhals_column(native: Any, index: int, values: Array) -> Any:
    frame = nw.from_native(native, eager_only=True)
    column = nw.new_series(frame.columns[index], values, backend=frame.implementation)
    return frame.with_columns(column).to_native()
