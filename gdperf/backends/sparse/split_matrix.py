"""A matrix stored as a dense block and a sparse block, used for categorical and sparse input.

The columns of the whole matrix are called terms, since a category has one for each of its levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import ColumnList, take_dense_rows
from gdperf.backends.sparse.blocks import CsrBlock, OneHotBlock, SparseBlock
from gdperf.backends.threads import map_in_threads
from gdperf.errors import InputError, TooLargeError
from gdperf.memory import fits_in_memory, format_bytes

_CONVERSION_BLOCK_ELEMENTS = 1 << 17  # of the dense block at a time; NumPy would convert all of it
_SCAN_ENTRIES = 1 << 19  # per task, so that the temporary arrays stay in cache


class CategoryCodes(NamedTuple):
    """A categorical column of a table."""

    position: int  # among all the table's columns
    codes: Array  # each row's level, counted from 0; -1 for none
    level_count: int


@dataclass(frozen=True)
class SplitMatrix:
    """An m x n matrix. The sparse block has all n columns, and is empty at the dense terms."""

    dense: Array | ColumnList
    dense_terms: Array  # the term indices of the dense block's columns, ascending
    sparse: SparseBlock

    @property
    def shape(self) -> tuple[int, int]:
        return self.sparse.shape

    def __getitem__(self, rows: slice | Array) -> SplitMatrix:
        return SplitMatrix(take_dense_rows(self.dense, rows), self.dense_terms, self.sparse[rows])

    def __matmul__(self, coefficients: Array) -> Array:
        """Return the product with n coefficients, or with an n x k matrix of them."""
        m, n = self.shape
        V = np.asarray(coefficients, np.float64).reshape(n, -1)
        product = np.empty((m, V.shape[1]))
        block_rows = 2048 + _CONVERSION_BLOCK_ELEMENTS // (1 + len(self.dense_terms))
        for rows in split_range(0, m, block_rows):
            dense_product = self.dense[rows] @ V[self.dense_terms]
            product[rows] = dense_product + self.sparse.multiply_rows(rows, V)
        return product.reshape(m, *coefficients.shape[1:])

    def toarray(self) -> Array:
        """Return the matrix as a dense array, with one-hot columns expanded. Use on a few rows."""
        matrix = self.sparse.toarray()
        matrix[:, self.dense_terms] = self.dense[:]
        return matrix

    def densify_terms(self, terms: Array) -> SplitMatrix:
        """Return the same matrix, with `terms` moved from the sparse block to the dense block."""
        m, dense_terms = self.shape[0], np.union1d(self.dense_terms, terms)
        if not fits_in_memory(byte_count := 8.0 * m * (len(dense_terms) + len(terms))):
            raise TooLargeError(
                f"{len(terms):,} sparse columns are nonzero in most rows, by count or by "
                "sample_weight. They must be stored as dense, which needs "
                f"{format_bytes(byte_count)}."
            )
        moved, remainder = self.sparse.extract_columns(terms)
        if not len(self.dense_terms):
            return SplitMatrix(moved, dense_terms, remainder)
        dense = np.empty((m, len(dense_terms)), order="F")
        dense[:, np.searchsorted(dense_terms, self.dense_terms)] = self.dense[:]
        dense[:, np.searchsorted(dense_terms, terms)] = moved
        return SplitMatrix(dense, dense_terms, remainder)


def from_scipy(X: sparse.sparray | sparse.spmatrix) -> SplitMatrix:
    """Wrap a sparse X whose indices are validated. A canonical float64 CSR is not copied."""
    matrix = sparse.csr_array(X)
    if not _has_sorted_indices(matrix):
        matrix = matrix.copy()  # it may share the caller's arrays
        matrix.sum_duplicates()  # in the original dtype, so that True + True is True
    block = CsrBlock(matrix.astype(np.float64, copy=False))
    return SplitMatrix(np.empty((block.shape[0], 0)), np.empty(0, np.intp), block)


def _has_sorted_indices(matrix: sparse.csr_array) -> bool:
    """Return whether each row's indices strictly increase. SciPy's check costs two fit passes."""

    def is_span_sorted(rows: slice) -> bool:
        indptr = matrix.indptr[rows.start : rows.stop + 1].astype(np.intp)
        columns = matrix.indices[indptr[0] : indptr[-1]]
        is_unordered = np.zeros(len(columns) + 1, bool)
        np.less_equal(columns[1:], columns[:-1], out=is_unordered[1:-1])
        is_unordered[indptr - indptr[0]] = False  # a new row may start at any column
        return not is_unordered.any()

    m = matrix.shape[0]
    spans = split_range(0, m, 1 + _SCAN_ENTRIES * m // (matrix.nnz + 1))
    return all(map_in_threads(is_span_sorted, spans))


def from_categories(
    numeric_block: Array | ColumnList, categories: Sequence[CategoryCodes]
) -> SplitMatrix:
    """Build the matrix of a table's terms, in the order of its columns.

    `numeric_block` holds the non-categorical columns, in order. It is m x 0 if there are none.
    """
    m, numeric_count = numeric_block.shape
    categories = sorted(categories, key=lambda category: category.position)
    positions = [category.position for category in categories]
    level_counts = np.array([category.level_count for category in categories], np.intp)
    widths = np.ones(numeric_count + len(categories), np.intp)
    widths[positions] = level_counts
    starts = np.cumsum(widths) - widths

    nonempty = [category for category in categories if category.level_count]
    codes = np.empty((len(nonempty), m), np.int32)
    for row, category in zip(codes, nonempty, strict=True):
        # The compiled passes index with the codes, without bounds checks.
        if m and not -1 <= category.codes.min() <= category.codes.max() < category.level_count:
            raise InputError(
                f"X, in column {category.position}, has a code outside its "
                f"{category.level_count} levels."
            )
        row[:] = category.codes
    has_levels, n = level_counts > 0, int(widths.sum())
    block = OneHotBlock(codes, starts[positions][has_levels], level_counts[has_levels], n)
    return SplitMatrix(numeric_block, np.delete(starts, positions), block)
