"""Compiled, multithreaded passes over sparse matrices and categorical columns."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.numba_backend import NumbaBackend
from gdperf.backends.kernels import sparse as kernels
from gdperf.backends.kernels.vectors import LANES
from gdperf.backends.sparse.blocks import CsrBlock, OneHotBlock, SparseBlock
from gdperf.backends.sparse.numpy_backend import Accumulator, SparseBackend
from gdperf.backends.threads import map_in_threads

_MIN_PARALLEL_ENTRIES = 1 << 17  # processing half this many takes as long as waking a thread
_MAX_SPAN_ENTRIES = 1 << 20  # a few milliseconds, so that each call's overhead is negligible
_MAX_GRAM_PRODUCT_SPAN_ENTRIES = 1 << 22  # more, since each span also copies n coefficients
_MAX_SEPARATE_PRODUCTS = 3  # a SIMD pass takes as long as three to five scalar passes
_EMPTY_VECTOR, _EMPTY_MATRIX = np.empty(0), np.empty((0, 0))


class _CompiledBlock(SparseBlock):
    """A sparse block whose products run in the compiled kernels."""

    @abstractmethod
    def _to_kernel_rows(self, rows: slice) -> kernels.SparseRows: ...

    def get_padded_width(self, column_count: int) -> int:
        return 1 if column_count == 1 else -(-column_count // LANES) * LANES

    def multiply_rows(self, rows: slice, V: Array) -> Array:
        column_count, width = V.shape[1], self.get_padded_width(V.shape[1])
        V = np.ascontiguousarray(V) if width == column_count else _pad_columns(V, width)
        product = np.zeros((rows.stop - rows.start, width))
        self.add_gradients(rows, None, V, product, _EMPTY_MATRIX)
        return product[:, :column_count]

    def add_transposed_product(self, rows: slice, R: Array, out: Array) -> None:
        S = self._to_kernel_rows(rows)
        if out.shape[1] == 1:
            kernels.add_gradient(S, _EMPTY_VECTOR, _EMPTY_VECTOR, R.flatten(), out.ravel())
        else:
            _require_padded_rows(out)
            kernels.add_transposed_product(S, R, out)

    def add_gradients(
        self, rows: slice, sqrt_weights: Array | None, V: Array, R: Array | None, out: Array
    ) -> None:
        S = self._to_kernel_rows(rows)
        sqrt_weights = _replace_none_with_empty(sqrt_weights)
        R = _EMPTY_MATRIX if R is None else R
        if V.shape[1] == 1:
            kernels.add_gradient(S, sqrt_weights, V.ravel(), R.ravel(), out.ravel())
        else:
            _require_padded_rows(V, R, out)
            kernels.add_gradients(S, sqrt_weights, V, R, out)

    def add_gram_product(self, rows: slice, pairs: Array) -> None:
        """Add SᵀS pairs[:, 0] to pairs[:, 1], for a C-contiguous n x 2 array."""
        kernels.add_gram_product(self._to_kernel_rows(rows), pairs.ravel())

    def add_gram(self, rows: slice, weights: Array | None, out: Array) -> None:
        kernels.add_gram(self._to_kernel_rows(rows), _replace_none_with_empty(weights), out)

    def add_gram_columns(
        self, rows: slice, weights: Array | None, destinations: Array, out: Array
    ) -> None:
        S = self._to_kernel_rows(rows)
        kernels.add_gram_columns(S, _replace_none_with_empty(weights), destinations, out)

    def add_column_sums(self, rows: slice, weights: Array | None, out: Array) -> None:
        kernels.add_column_sums(self._to_kernel_rows(rows), _replace_none_with_empty(weights), out)


class _CompiledOneHotBlock(_CompiledBlock, OneHotBlock):
    def _to_kernel_rows(self, rows: slice) -> kernels.SparseRows:
        return kernels.CodeRows(self.codes, self.starts, rows.start, rows.stop)


class _CompiledCsrBlock(_CompiledBlock, CsrBlock):
    def _to_kernel_rows(self, rows: slice) -> kernels.SparseRows:
        S = self.matrix
        return kernels.CsrRows(S.data, S.indices, S.indptr, self._row_order, rows.start, rows.stop)

    def add_column_sums(self, rows: slice, weights: Array | None, out: Array) -> None:
        if weights is not None:
            super().add_column_sums(rows, weights, out)
            return
        # Without weights the rows do not matter, and one long row is twice as fast as many short.
        S = self.matrix
        bounds = S.indptr[[rows.start, rows.stop]]
        merged_row = kernels.CsrRows(S.data, S.indices, bounds, self._row_order, 0, 1)
        kernels.add_column_sums(merged_row, _EMPTY_VECTOR, out)

    @cached_property
    def _row_order(self) -> Array:
        return kernels.sort_rows_by_length(self.matrix.indptr)


class CompiledSparseBackend(SparseBackend):
    name = "sparse numba"
    kind = "numba"
    _dense_class = NumbaBackend
    _sparse: _CompiledBlock

    def _multiply_by_gram(self, V: Array) -> Array:
        exceeds_cache = self.n > kernels.MAX_CACHED_COEFFICIENTS
        if len(V) > _MAX_SEPARATE_PRODUCTS or self.weights is not None or exceeds_cache:
            return super()._multiply_by_gram(V)
        return np.array([self._multiply_vector_by_gram(v) for v in V])

    def _multiply_vector_by_gram(self, v: Array) -> Array:
        def add_span(rows: slice, pairs: Array) -> None:
            pairs[:, 0] = v
            self._sparse.add_gram_product(rows, pairs)

        spans = self._make_long_spans(_MAX_GRAM_PRODUCT_SPAN_ENTRIES)
        (pairs,) = self._sum_spans(add_span, spans, [(self.n, 2)])
        return pairs[:, 1]

    def _split_rows(self, width: int, min_rows: int = 0) -> list[slice]:
        return self._make_cache_sized_spans(width, min_rows)

    def _make_long_spans(self, max_entries: int = _MAX_SPAN_ENTRIES) -> list[slice]:
        """Return equal spans, and as many for each thread."""
        entry_count = self._sparse.entry_count
        thread_count = self._thread_count if entry_count >= _MIN_PARALLEL_ENTRIES else 1
        span_count = thread_count * (1 + entry_count // (thread_count * max_entries))
        return split_range(0, self.m, 1 + self.m // span_count)

    def _convert_block(self, block: SparseBlock) -> SparseBlock:
        compiled = _CompiledOneHotBlock if isinstance(block, OneHotBlock) else _CompiledCsrBlock
        return compiled(**vars(block))

    def _sum_spans(
        self, add_span: Accumulator, row_spans: Sequence[slice], shapes: Sequence[tuple[int, ...]]
    ) -> list[Array]:
        """Give each thread its own accumulators, unless they would be larger than the entries."""
        entry_count, size = self._sparse.entry_count, sum(map(math.prod, shapes))
        thread_count = 1
        if entry_count >= _MIN_PARALLEL_ENTRIES:
            thread_count = min(self._thread_count, len(row_spans), 1 + entry_count // size)

        # Spans are assigned round-robin, which balances the load if later rows are denser.
        def accumulate_in_thread(thread_index: int) -> list[Array]:
            spans = row_spans[thread_index::thread_count]
            with np.errstate(all="ignore"):  # the caller's errstate is thread-local
                return SparseBackend._sum_spans(self, add_span, spans, shapes)

        sums, *others = map_in_threads(accumulate_in_thread, range(thread_count), thread_count)
        for other in others:
            for total, part in zip(sums, other, strict=True):
                total += part
        return sums


def _require_padded_rows(*matrices: Array) -> None:
    """Check the layout: the kernels access `matrices` by raw pointer, in whole SIMD vectors."""
    if any(M.shape[1] % LANES or not M.flags.c_contiguous for M in matrices):
        raise ValueError(f"matrices must be C-contiguous, with a multiple of {LANES} columns.")


def _pad_columns(V: Array, width: int) -> Array:
    padded = np.zeros((len(V), width))
    padded[:, : V.shape[1]] = V
    return padded


def _replace_none_with_empty(values: Array | None) -> Array:
    return _EMPTY_VECTOR if values is None else values
