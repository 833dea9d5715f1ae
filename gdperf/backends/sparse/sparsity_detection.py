"""Detection of sparse columns, such as one-hot columns, in a dense matrix.

A sample of rows only decides whether to try the conversion. Every value is then read, so an
unrepresentative sample can cost time but cannot change the matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import ColumnList
from gdperf.backends.sparse.blocks import CsrBlock
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.backends.threads import map_in_threads

_MIN_COLUMNS = 48  # with fewer, forming XᵀX takes little longer than scanning for zeros
_MIN_ELEMENTS = 1 << 20  # a smaller fit takes a few milliseconds either way
_FIRST_SAMPLE_ROWS, _SAMPLE_ROWS = 4, 256  # for dense data, only the first sample is read
_MAX_COPY_FRACTION = 1 / 10  # the size of the split matrix, relative to X in float64
_ENTRY_LIMIT_FACTOR = 2  # the conversion aborts at this multiple of a row block's allowed entries
_FLOATS_PER_ENTRY = 1.5  # the size of a value with its index, in float64s
_BLOCK_ELEMENTS = 1 << 20  # compared with zero at a time


class _CsrSegment(NamedTuple):
    """Consecutive rows of the sparse block."""

    values: Array
    columns: Array
    row_lengths: Array


class _TooDenseError(Exception):
    """A row block has too many nonzeros to be worth compressing, contrary to the sample."""


def split_if_sparse(X: Array | ColumnList) -> Array | ColumnList | SplitMatrix:
    """Return a tall X as a SplitMatrix if that makes a fit faster, and otherwise X itself."""
    m, n = X.shape
    if not _MIN_COLUMNS <= n < m or m * n < _MIN_ELEMENTS:
        return X
    if _estimate_density(X, _FIRST_SAMPLE_ROWS).mean() > 1 / 2:
        return X
    density = _estimate_density(X, _SAMPLE_ROWS)
    is_dense = density > CsrBlock.max_density
    max_entries_per_row = (_MAX_COPY_FRACTION * n - is_dense.sum()) / _FLOATS_PER_ENTRY
    if density[~is_dense].sum() > max_entries_per_row:
        return X

    dense = np.empty((m, is_dense.sum()), order="F")
    block_rows = 1 + _BLOCK_ELEMENTS // n
    max_entries = _ENTRY_LIMIT_FACTOR * max_entries_per_row * block_rows

    def compress_rows(rows: slice) -> _CsrSegment:
        block = X[rows]
        is_stored = block != 0  # includes NaN, which the solver detects later
        dense[rows] = block[:, is_dense]
        is_stored[:, is_dense] = False
        indices = np.flatnonzero(is_stored)
        if len(indices) > max_entries:
            raise _TooDenseError
        row, column = np.divmod(indices.astype(np.int32), n)
        return _CsrSegment(block[row, column], column, np.bincount(row, minlength=len(block)))

    try:
        segments = map_in_threads(compress_rows, split_range(0, m, block_rows))
    except _TooDenseError:
        return X
    return SplitMatrix(dense, np.flatnonzero(is_dense), CsrBlock(_stack_segments(segments, n)))


def _estimate_density(X: Array | ColumnList, row_count: int) -> Array:
    """Return each column's fraction of nonzeros in a sample of about `row_count` rows."""
    return (X[:: X.shape[0] // row_count | 1] != 0).mean(axis=0)


def _stack_segments(segments: Sequence[_CsrSegment], n: int) -> sparse.csr_array:
    values, columns, row_lengths = zip(*segments, strict=True)
    indptr = np.cumsum(np.concatenate([[0], *row_lengths]))
    indptr = indptr.astype(sparse.get_index_dtype(maxval=indptr[-1]))
    arrays = np.concatenate(values, dtype=np.float64), np.concatenate(columns), indptr
    return sparse.csr_array(arrays, (len(indptr) - 1, n))
