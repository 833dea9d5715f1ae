"""Assembly of a data frame's columns, from any library, into a matrix and a schema."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gdperf.arrays import EPSILON, Array
from gdperf.backends.dense.columns import ChunkedColumns, ColumnList
from gdperf.backends.sparse import split_matrix as split
from gdperf.backends.threads import map_in_threads
from gdperf.errors import InputError
from gdperf.inputs.levels import check_level_types
from gdperf.inputs.schema import Levels, Schema, describe_column
from gdperf.inputs.values import CodesAndLevels
from gdperf.memory import require_memory

# Below this size, copying the whole frame costs less than the per-column overhead.
FULL_COPY_THRESHOLD_ELEMENTS = 1 << 18
_MIN_PARALLEL_COPY_ELEMENTS = 1 << 20
# A pass costs several times more per categorical column than per dense column, so dummy columns
# are regrouped only if there are many and the column count falls by this ratio.
_MIN_DUMMY_COLUMNS, _MIN_REDUCTION_RATIO = 32, 3

# In a pass, one categorical column costs about as much as this many numeric columns.
_MIN_LEVEL_COUNT = 4


class NumericChunks(NamedTuple):
    chunks: list[Array]
    precision: float

    def to_array(self) -> Array:
        return self.chunks[0] if len(self.chunks) == 1 else np.concatenate(self.chunks)


type Column = NumericChunks | CodesAndLevels
type FrameMatrix = Array | ColumnList | ChunkedColumns | split.SplitMatrix


def assemble_matrix(
    columns: list[Column], names: Sequence[Hashable], row_count: int, levels: Levels | None
) -> tuple[FrameMatrix, Schema]:
    """Build the matrix. `levels`, if given, selects the categorical columns and their encoding."""
    column_levels = {}
    for j, column in enumerate(columns):
        if isinstance(column, CodesAndLevels):
            if levels is not None:
                subject = describe_column(names[j])
                if j not in levels:
                    raise InputError(f"{subject} is a category, but was fitted as numbers.")
                check_level_types(column.levels, levels[j], subject)
            column_levels[j] = column.levels if levels is None else levels[j]
            columns[j] = column.recode_levels(column_levels[j])
    precision = [EPSILON if isinstance(c, CodesAndLevels) else c.precision for c in columns]
    schema = Schema(len(names), names, collapse_precisions(precision), column_levels or None)
    if len(column_levels) == len(columns) and not any(column_levels.values()):
        raise InputError("There is nothing to fit: X holds only categories with no levels.")
    if row_count * len(columns) >= FULL_COPY_THRESHOLD_ELEMENTS and row_count > len(columns):
        columns = _regroup_dummy_columns(columns)
    return _build_matrix(columns, row_count), schema


def collapse_precisions(precisions: list[float]) -> Array | float:
    return precisions[0] if len(set(precisions)) == 1 else np.array(precisions)


def _regroup_dummy_columns(columns: list[Column]) -> list[Column]:
    """Replace groups of `get_dummies` columns by categorical columns, in the same order of terms.

    As float64 they would take eight times the memory, and each pass would multiply their zeros.
    """
    integers = {
        j: column
        for j, column in enumerate(columns)
        if isinstance(column, NumericChunks) and column.chunks[0].dtype.kind in "biu"
    }
    if len(integers) < _MIN_DUMMY_COLUMNS:
        return columns
    candidates = [integers[j].to_array() if j in integers else None for j in range(len(columns))]
    regrouped = list(columns)
    for start, category in reversed(_find_dummy_groups(candidates).items()):
        regrouped[start : start + len(category.levels)] = [category]
    return regrouped if len(regrouped) * _MIN_REDUCTION_RATIO <= len(columns) else columns


def _build_matrix(columns: list[Column], row_count: int) -> FrameMatrix:
    numeric_columns = [column for column in columns if isinstance(column, NumericChunks)]
    if row_count * len(numeric_columns) < FULL_COPY_THRESHOLD_ELEMENTS:
        copied = np.array([column.to_array() for column in numeric_columns], np.float64)
        dense: Array | ColumnList = copied.reshape(len(numeric_columns), row_count).T
    else:
        dtype = select_float_dtype([column.chunks[0].dtype for column in numeric_columns])
        dense = ColumnList(make_contiguous([column.chunks for column in numeric_columns], dtype))
    if len(numeric_columns) == len(columns):
        return dense
    categories = [
        split.CategoryCodes(j, column.codes, len(column.levels))
        for j, column in enumerate(columns)
        if isinstance(column, CodesAndLevels)
    ]
    return split.from_categories(dense, categories)


def select_float_dtype(dtypes: list[np.dtype]) -> np.dtype:
    """Return the dtype in which the kernels read columns of these dtypes."""
    return np.dtype(np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64)


def make_contiguous(columns: list[list[Array]], dtype: np.dtype) -> list[Array]:
    """Return each column as an aligned, contiguous array of `dtype`, copying only if necessary."""
    arrays = [chunks[0] for chunks in columns]
    copy_indices = [
        j
        for j, (first, *others) in enumerate(columns)
        if others or first.dtype != dtype or not (first.flags.c_contiguous and first.flags.aligned)
    ]
    if not copy_indices:
        return arrays
    shape = len(copy_indices), sum(map(len, columns[0]))
    require_memory(
        math.prod(shape) * dtype.itemsize,
        f"Converting {len(copy_indices):,} columns of X to {dtype}",
        "Pass fewer rows at a time, as to partial_fit, or a Dask DataFrame.",
    )
    # One large allocation is backed by huge pages, which is much faster than one per column.
    copies = np.empty(shape, dtype)

    def copy_column(index: int) -> None:
        j = copy_indices[index]
        arrays[j] = np.concatenate(columns[j], out=copies[index])

    thread_count = 1 if copies.size < _MIN_PARALLEL_COPY_ELEMENTS else None
    map_in_threads(copy_column, range(len(copy_indices)), thread_count)
    return arrays


def _find_dummy_groups(columns: Sequence[Array | None]) -> dict[int, CodesAndLevels]:
    """Find groups of adjacent 0/1 columns with at most one 1 per row, keyed by their first index.

    A group's levels are the indices of its columns. None in `columns` marks a non-candidate.
    """
    groups: dict[int, CodesAndLevels] = {}
    codes, group_indices = np.empty(0, np.int32), list[int]()
    for index, column in enumerate([*columns, None]):
        rows = None if column is None else _find_one_indices(column)
        if group_indices and (rows is None or codes[rows].max(initial=-1) >= 0):
            if len(group_indices) >= _MIN_LEVEL_COUNT:
                groups[group_indices[0]] = CodesAndLevels(codes, group_indices)
            group_indices = []
        if column is not None and rows is not None:
            if not group_indices:
                codes = np.full(len(column), -1, np.int32)
            codes[rows] = len(group_indices)
            group_indices.append(index)
    return groups


def _find_one_indices(column: Array) -> Array | None:
    """Return the indices of the ones, or None if `column` has a value other than 0 or 1."""
    if column.dtype == np.bool_:
        return np.flatnonzero(column)
    sample = column[:: 1 + len(column) // 64]
    if sample.min() < 0 or sample.max() > 1:
        return None
    rows = np.flatnonzero(column != 0)
    return rows if (column[rows] == 1).all() else None
