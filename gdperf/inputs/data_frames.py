"""Data frame input. Narwhals converts all but pandas frames to Arrow, usually without a copy."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import pyarrow as pa
lazy from scipy.sparse import csc_array

from gdperf.backends.imports import get_imported_module
from gdperf.errors import InputError
from gdperf.inputs import matrix_assembly as assembly
from gdperf.inputs.matrix_assembly import Column, NumericChunks, assemble_matrix
from gdperf.inputs.schema import Levels, Schema, describe_column, get_precision
from gdperf.inputs.values import NUMERIC_KINDS, CodesAndLevels, to_numeric_array
lazy from gdperf.inputs import arrow


def read_frame(X: object, levels: Levels | None) -> tuple[object, Schema] | None:
    """Return the matrix and its schema, or None if X is not a data frame."""
    pandas = get_imported_module("pandas")
    if pandas and isinstance(X, pandas.DataFrame):
        return _from_pandas(X, levels)
    pyarrow = get_imported_module("pyarrow")
    if pyarrow and isinstance(X, pyarrow.Table):
        return _from_arrow(X, X.schema.names, levels)
    if pyarrow and isinstance(X, pyarrow.RecordBatch):
        return _from_arrow(pyarrow.Table.from_batches([X]), X.schema.names, levels)
    return _from_narwhals(X, levels) if hasattr(type(X), "columns") else None


def get_column_names(X: object) -> list[Hashable] | None:
    """Return a data frame's column names without reading or validating its values."""
    names = getattr(X, "column_names", None) or getattr(X, "columns", None)
    return None if names is None else list(names)


def _from_pandas(frame: pd.DataFrame, levels: Levels | None) -> tuple[object, Schema]:
    names, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    _require_nonempty(frame.shape)
    unique_dtypes = set(dtypes)
    if not levels:
        precisions = {dtype: get_precision(dtype) for dtype in unique_dtypes}
        precision = assembly.collapse_precisions([precisions[dtype] for dtype in dtypes])
        schema = Schema(len(names), names, precision)
        if all(isinstance(d, np.dtype) and d.kind in NUMERIC_KINDS for d in unique_dtypes):
            if frame.size < assembly.FULL_COPY_THRESHOLD_ELEMENTS:
                return frame.to_numpy(np.float64), schema
            if np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:1].to_numpy()):
                return frame.to_numpy(), schema  # a view, since the frame is a single block
        elif _is_mostly_sparse(dtypes):
            return _to_csc_array(frame), schema
        elif all(isinstance(dtype, pd.ArrowDtype) for dtype in unique_dtypes):
            return _from_arrow(_get_backing_table(frame), names, levels)

    columns = [
        _read_pandas_column(values, name, index in (levels or ()))
        for index, (name, values) in enumerate(frame.items())
    ]
    return assemble_matrix(columns, names, len(frame), levels)


def _get_backing_table(frame: pd.DataFrame) -> pa.Table:
    """Return an Arrow-backed frame's table, unnamed because pandas names need not be strings."""
    arrays = [column.array.__arrow_array__() for _, column in frame.items()]
    return pa.Table.from_arrays(arrays, [""] * len(arrays))


def _read_pandas_column(column: pd.Series, name: Hashable, is_category: bool) -> Column:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return CodesAndLevels(column.array.codes, column.array.categories.tolist())
    if is_category:
        return _read_pandas_column(column.astype("category"), name, True)
    if isinstance(dtype, pd.ArrowDtype):
        return _read_arrow_column(column.array.__arrow_array__(), name, False)
    values = column.to_numpy() if isinstance(dtype, np.dtype) else column  # to_numpy is faster
    return NumericChunks([to_numeric_array(values, describe_column(name))], get_precision(dtype))


def _is_mostly_sparse(dtypes: list[object]) -> bool:
    """Return whether most columns are sparse, as after `get_dummies(sparse=True)`."""
    if any(str(dtype) == "category" for dtype in set(dtypes)):
        return False
    return sum(map(_is_sparse_with_zeros, dtypes)) > len(dtypes) / 2


def _to_csc_array(frame: pd.DataFrame) -> csc_array:
    values, rows = [], []
    for name, column in frame.items():
        if _is_sparse_with_zeros(column.dtype):
            values.append(column.array.sp_values)
            rows.append(column.array.sp_index.to_int_index().indices)
        else:
            values.append(to_numeric_array(column, describe_column(name)))
            rows.append(np.arange(len(frame)))
    starts = np.cumsum([0, *map(len, rows)])
    entries = np.concatenate(values, dtype=np.float64), np.concatenate(rows), starts
    return csc_array(entries, frame.shape)


def _is_sparse_with_zeros(dtype: object) -> bool:
    if not isinstance(dtype, pd.SparseDtype) or dtype.subtype.kind not in NUMERIC_KINDS:
        return False
    return not pd.isna(dtype.fill_value) and dtype.fill_value == 0


def _from_narwhals(X: object, levels: Levels | None) -> tuple[object, Schema] | None:
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError(f"X is a {type(X).__name__}, which is not yet computed. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return None
    dtypes = frame.schema
    int128_names = [name for name in dtypes if isinstance(dtypes[name], nw.Int128 | nw.UInt128)]
    if int128_names:  # Arrow has no 128-bit integers
        frame = frame.with_columns(nw.col(int128_names).cast(nw.Float64))
    # Unlike an Enum's, these levels have no declared order: they are in order of appearance.
    unordered = [j for j, dtype in enumerate(dtypes.values()) if isinstance(dtype, nw.Categorical)]
    return _from_arrow(_to_arrow(frame), frame.columns, levels, unordered)


def _to_arrow(frame: nw.DataFrame[Any]) -> pa.Table:
    native = frame.to_native()
    if not frame.implementation.is_polars() or not native.width or native.n_chunks() == 1:
        return frame.to_arrow()

    # Polars' `to_arrow` calls Python for each chunk of each column, and a stream does not.
    columns = [pa.chunked_array(s) if s.dtype.is_numeric() else s.to_arrow() for s in native]
    return pa.Table.from_arrays(columns, native.columns)


def _from_arrow(
    table: pa.Table, names: Sequence[Hashable], levels: Levels | None, unordered: Sequence[int] = ()
) -> tuple[object, Schema]:
    """Read an Arrow table, sorting the levels of the columns whose indices are in `unordered`."""
    _require_nonempty(table.shape)
    if not levels and (chunked_result := arrow.read_chunks(table, names)):
        return chunked_result
    columns: list[Column] = []
    for index, (values, name) in enumerate(zip(table.columns, names, strict=True)):
        column = _read_arrow_column(values, name, index in (levels or ()))
        if isinstance(column, CodesAndLevels) and index in unordered:
            column = column.recode_levels(sorted(column.levels, key=str))
        columns.append(column)
    return assemble_matrix(columns, names, len(table), levels)


def _read_arrow_column(column: pa.ChunkedArray, name: Hashable, is_category: bool) -> Column:
    if is_category or isinstance(column.type, pa.DictionaryType):
        return arrow.read_categorical_column(column, describe_column(name))
    chunks = arrow.read_numeric_chunks(column, describe_column(name))
    return NumericChunks(chunks, get_precision(chunks[0].dtype))


def _require_nonempty(shape: tuple[int, int]) -> None:
    if not all(shape):
        raise InputError(f"There is nothing to fit or predict: X has shape {shape}.")
