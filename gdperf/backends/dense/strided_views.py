"""Strided views of dense rows for the kernels: in place if possible, otherwise of small copies."""

from collections.abc import Iterator

import numpy as np

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import ChunkedColumns, ColumnList, DenseData
from gdperf.backends.kernels.pack import StridedView

SHORT_ROW_ELEMENTS = 8  # shorter rows leave SIMD lanes unused, so column-major order is faster
_COPY_BLOCK_ELEMENTS = 1 << 18  # per copy, so that it fits in cache
_MIN_COPY_ROWS = 256  # amortizes adding to an n x n matrix


def to_read_only(array: Array) -> Array:
    """Return a read-only view, so that Numba does not also compile for writable arrays."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def is_readable_in_place(X: DenseData) -> bool:
    """Return whether X holds floats, and its rows or its columns are contiguous."""
    if isinstance(X, ColumnList | ChunkedColumns):
        return True
    if X.dtype not in (np.float64, np.float32) or not X.flags.aligned:
        return False
    return _is_column_major(X) or X.strides[1] == X.itemsize


def make_readable_copy(X: Array) -> Array:
    by_columns = X.shape[1] < SHORT_ROW_ELEMENTS or X.flags.fnc
    return np.array(X, np.float64, order="F" if by_columns else "C")


def _is_column_major(X: Array) -> bool:
    is_single_strided_row = len(X) == 1 and abs(X.strides[1]) > X.itemsize
    return X.strides[0] == X.itemsize or is_single_strided_row


def _build_view(X: DenseData, Y: Array, weights: Array | None) -> StridedView:
    """Return a view of all rows, or of the first chunk if X is chunked."""
    rows = X.shape[0]
    if isinstance(X, ChunkedColumns):
        origin, offsets, by_rows, rows = X.memory, X.offsets[0], False, int(X.starts[1])
    elif isinstance(X, ColumnList):
        origin, by_rows = X.columns[0], False
        addresses = np.array([column.ctypes.data for column in X.columns])
        offsets = (addresses - addresses[0]) // origin.itemsize
    elif _is_column_major(X):
        origin, by_rows = X[:, 0], False
        offsets = np.arange(X.shape[1]) * (X.strides[1] // X.itemsize)
    else:
        origin, by_rows = X[0], True
        offsets = np.array([X.strides[0] // X.itemsize])
    weights = np.empty(0) if weights is None else weights
    origin, Y, weights = map(to_read_only, (origin, Y, weights))
    return StridedView(origin, offsets, by_rows, Y, weights, 0, rows)


class StridedViewProvider:
    """Provides views of (X, Y, weights), and keeps the arrays that they point into alive."""

    def __init__(self, X: DenseData, Y: Array, weights: Array | None) -> None:
        self._X, self._Y, self._weights = X, Y, weights
        self.in_place = is_readable_in_place(X)
        self.full_view: StridedView | None = None  # set if one view can cover all rows
        if self.in_place and not isinstance(X, ChunkedColumns):
            self.full_view = _build_view(X, Y, weights)

    def iterate_views(self, rows: slice) -> Iterator[StridedView]:
        """Yield views that partition `rows`. Each is valid until the next is requested."""
        if self.full_view is not None:
            yield self.full_view._replace(start=rows.start, stop=rows.stop)
        elif isinstance(self._X, ChunkedColumns):
            view = _build_view(self._X, self._Y, self._weights)
            for offsets, start, stop in self._X.iterate_chunks(rows.start, rows.stop):
                yield view._replace(offsets=offsets, start=start, stop=stop)
        else:
            length = max(_COPY_BLOCK_ELEMENTS // self._X.shape[1], _MIN_COPY_ROWS)
            for span in split_range(rows.start, rows.stop, length):
                X = make_readable_copy(self._X[span])  # keeps the view's addresses valid
                weights = None if self._weights is None else self._weights[span]
                yield _build_view(X, self._Y[:, span].copy(), weights)
