"""Matrices stored by column, as in a data frame. Indexing by rows returns an ndarray."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gdperf.arrays import Array


class ColumnList:
    """Separately allocated columns, each contiguous and all of one floating-point dtype."""

    def __init__(self, columns: Sequence[Array]) -> None:
        self.columns = columns
        self.shape = (len(columns[0]), len(columns))

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.array([column[rows] for column in self.columns]).T

    def subtract_shift(self, shift: Array, start: int, out: Array) -> None:
        """Fill `out` with the rows from `start` on, minus `shift`, without a temporary copy."""
        rows = slice(start, start + len(out))
        for column, column_shift, result in zip(self.columns, shift, out.T, strict=True):
            np.subtract(column[rows], column_shift, out=result, dtype=np.float64)

    def get_row_view(self, start: int, stop: int) -> ColumnList:
        return ColumnList([column[start:stop] for column in self.columns])

    def get_column_view(self, indices: Array) -> ColumnList:
        return ColumnList([self.columns[index] for index in indices])


class ChunkedColumns:
    """Columns that are also split into chunks of rows, as is common in Arrow and Polars.

    A table read from a file has thousands of buffers, too many to wrap each in an array. They are
    therefore stored as offsets into one address range: row i of column j is
    `memory[offsets[chunk, j] + i]`, in the chunk with `starts[chunk] <= i < starts[chunk + 1]`.
    The memory between the buffers may be unallocated, and must never be read.
    """

    dtype = None  # so that dtype checks do not mistake it for an ndarray

    def __init__(self, memory: Array, offsets: Array, starts: Array) -> None:
        self.memory, self.offsets, self.starts = memory, offsets, starts
        self.shape = (int(starts[-1]), offsets.shape[1])

    def iterate_chunks(self, start: int, stop: int) -> Iterator[tuple[Array, int, int]]:
        """Yield (offsets, start, stop) for each chunk's overlap with rows `start` to `stop`."""
        first = int(self.starts.searchsorted(start, side="right")) - 1
        for chunk in range(first, int(self.starts.searchsorted(stop))):
            chunk_start, chunk_stop = self.starts[chunk : chunk + 2].tolist()
            yield self.offsets[chunk], max(start, chunk_start), min(stop, chunk_stop)

    def subtract_shift(self, shift: Array, start: int, out: Array) -> None:
        for offsets, first, end in self.iterate_chunks(start, start + len(out)):
            segments = [self.memory[offset + first : offset + end] for offset in offsets.tolist()]
            ColumnList(segments).subtract_shift(shift, 0, out[first - start : end - start])

    def get_row_view(self, start: int, stop: int) -> ChunkedColumns:
        offsets, _, stops = zip(*self.iterate_chunks(start, stop), strict=True)
        starts = np.array([start, *stops]) - start
        return ChunkedColumns(self.memory, np.array(offsets) + start, starts)

    def get_column_view(self, indices: Array) -> ChunkedColumns:
        return ChunkedColumns(self.memory, self.offsets.take(indices, axis=1), self.starts)

    def __getitem__(self, rows: slice | Array) -> Array:
        if not isinstance(rows, slice):
            return self._gather_rows(rows)
        first, end, step = rows.indices(self.shape[0])
        if step != 1 or end <= first:
            return self._gather_rows(np.arange(first, end, step))
        columns = np.empty((self.shape[1], end - first), self.memory.dtype)
        for offsets, start, stop in self.iterate_chunks(first, end):
            segments = [self.memory[offset + start : offset + stop] for offset in offsets.tolist()]
            np.stack(segments, out=columns[:, start - first : stop - first])
        return columns.T

    def _gather_rows(self, rows: Array) -> Array:
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            raise IndexError(
                f"rows must be between 0 and {self.shape[0] - 1}, not {rows.min()} to {rows.max()}."
            )
        chunks = self.starts.searchsorted(rows, side="right") - 1
        return self.memory[self.offsets[chunks] + rows[:, None]]


type DenseData = Array | ColumnList | ChunkedColumns


def take_dense_rows(X: Any, rows: slice | Array) -> Any:
    """Return the selected rows of `DenseData`. A slice of adjacent rows is not copied."""
    if isinstance(X, ColumnList | ChunkedColumns) and isinstance(rows, slice) and not rows.step:
        return X.get_row_view(rows.start, rows.stop)
    return X[rows]
