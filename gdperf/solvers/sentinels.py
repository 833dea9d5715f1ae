"""The rounding error of a column that one value dominates, such as the sentinel 99999999.

A column's rounding error is normally its precision times its norm, and a sentinel inflates that
norm until the other rows look like rounding error. But the relative error δ of any one value is
removed by dividing the column by 1 + δ, which does not change the rank. So only the other values'
errors can hide a dependence.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdperf.arrays import EPSILON, Array, split_range
from gdperf.backends.protocol import Backend, InMemoryBackend

_BLOCK_ELEMENTS = 1 << 17  # elements that are read at a time, in cache
# The other values' sum of squares over the extreme value's. Above it, excluding the extreme value
# would change the error estimate by less than two digits.
_MAX_REMAINDER_RATIO = 1e-4


class ColumnExtremes(NamedTuple):
    """Each column's weighted sum of squares, split at its largest magnitude."""

    magnitudes: Array  # the largest absolute value in a row with nonzero weight
    extreme_squares: Array  # of the values with that magnitude
    other_squares: Array


def measure_extremes(backend: Backend) -> ColumnExtremes | None:
    """Measure X in one pass, or return None if the backend holds only a factor of its rows."""
    if isinstance(backend, InMemoryBackend) and backend.shape.storage == "remote":
        return None
    return backend.reduce_blocks(_measure_block, merge_extremes)


@np.errstate(all="ignore")  # the caller's setting does not reach Dask's workers
def _measure_block(backend: InMemoryBackend) -> ColumnExtremes:
    if backend.shape.storage != "sparse":
        return _measure_dense(backend.X, backend.weights)
    X = backend.X
    extremes = np.zeros((3, X.shape[1]))
    if (matrix := getattr(X.sparse, "matrix", None)) is not None:  # categories are exact
        extremes[:] = _measure_sparse(matrix, backend.weights)
    if len(X.dense_terms):
        extremes[:, X.dense_terms] = _measure_dense(X.dense, backend.weights)
    return ColumnExtremes(*extremes)


def merge_extremes(parts: Sequence[ColumnExtremes]) -> ColumnExtremes:
    """Combine the measurements of disjoint sets of rows."""
    magnitudes, extreme_squares, other_squares = np.swapaxes(np.array(parts), 0, 1)
    max_magnitudes = magnitudes.max(axis=0)
    is_largest = magnitudes == max_magnitudes
    return ColumnExtremes(
        max_magnitudes,
        extreme_squares.sum(axis=0, where=is_largest),
        other_squares.sum(axis=0) + extreme_squares.sum(axis=0, where=~is_largest),
    )


def compute_effective_precision(extremes: ColumnExtremes, precision: Array | float) -> Array:
    """Return each column's rounding error relative to its norm, with a dominant value excluded."""
    _, extreme_squares, other_squares = extremes
    is_dominated = other_squares < _MAX_REMAINDER_RATIO * extreme_squares
    ratios = np.ones(len(is_dominated))
    np.divide(other_squares, extreme_squares, out=ratios, where=is_dominated)
    return np.maximum(precision * np.sqrt(ratios), EPSILON)


def _measure_dense(X: Any, weights: Array | None) -> ColumnExtremes:
    row_count, column_count = X.shape
    extremes = ColumnExtremes(*np.zeros((3, column_count)))
    for rows in split_range(0, row_count, max(_BLOCK_ELEMENTS // column_count, 256)):
        values = np.abs(X[rows], dtype=np.float64)
        squares = values * values
        if weights is not None:
            values[weights[rows] == 0] = 0
            squares *= weights[rows, None]
        max_magnitudes = values.max(axis=0)
        extreme_squares = squares * (values == max_magnitudes)
        squares -= extreme_squares
        part = ColumnExtremes(max_magnitudes, extreme_squares.sum(axis=0), squares.sum(axis=0))
        extremes = merge_extremes([extremes, part])
    return extremes


def _measure_sparse(matrix: Any, weights: Array | None) -> ColumnExtremes:
    """Measure a CSR matrix."""
    columns, values = matrix.indices[: matrix.nnz], np.abs(matrix.data[: matrix.nnz])
    squares = values * values
    if weights is not None:
        entry_weights = np.repeat(weights, np.diff(matrix.indptr))
        values[entry_weights == 0] = 0
        squares *= entry_weights
    max_magnitudes = np.zeros(matrix.shape[1])
    np.maximum.at(max_magnitudes, columns, values)
    is_largest = values == max_magnitudes[columns]
    return ColumnExtremes(
        max_magnitudes,
        np.bincount(columns, squares * is_largest, len(max_magnitudes)),
        np.bincount(columns, squares * ~is_largest, len(max_magnitudes)),
    )
