"""The compiled, multithreaded passes over dense data."""

from collections.abc import Callable
from itertools import chain, product
from math import ceil
from typing import Any

import numpy as np

from gdperf.arrays import Array, split_range, sum_arrays
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense import strided_views
from gdperf.backends.dense.cholesky import factor_cholesky
from gdperf.backends.dense.columns import DenseData
from gdperf.backends.dense.numpy_backend import NumpyBackend
from gdperf.backends.dense.strided_views import SHORT_ROW_ELEMENTS, StridedViewProvider
from gdperf.backends.kernels import column_sums as sums
from gdperf.backends.kernels.cross_products import add_cross_products
from gdperf.backends.kernels.epoch import compute_gradient_by_columns, compute_gradient_by_rows
from gdperf.backends.kernels.gram import BLOCK_ROWS, add_gram
from gdperf.backends.kernels.mix import add_sketch_by_columns, add_sketch_by_rows
from gdperf.backends.kernels.outer_tile import MAX_PANEL_COLUMNS
from gdperf.backends.kernels.pack import ROW_ALIGNMENT, StridedView, pack_block
from gdperf.backends.kernels.panel_gram import add_panel_gram, add_quantized_gram
from gdperf.backends.protocol import merge_compensated_gradients
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.backends.threads import map_in_threads

_MIN_PARALLEL_ELEMENTS = 1 << 19  # reading half of them takes as long as waking a thread
_RANGES_PER_THREAD = 4  # if memory and size allow, for load balancing when a core is busy
_MIN_RANGE_ELEMENTS = 1 << 22  # with several ranges per thread: amortizes the kernel call
_READ_COST_FLOPS = 40  # float64 operations that take as long as reading one element
_MIN_PANEL_GRAM_COLUMNS = 96  # below this, dot products are as fast as outer products, or faster
_LONG_ROW_ELEMENTS = 512  # from this length, each row is a separate memory stream
_SMALL_MATRIX_ELEMENTS = 400**2  # about 1 MB: below this, each thread may have its own accumulators
# Rows are mixed within a range, and a longer one reads each column of X in longer pieces.
_MIN_MIXED_RANGES, _MAX_MIXED_ELEMENTS = 4, 1 << 24

# Ctrl-C is handled only between tasks. These keep a task to a fraction of a second on a slow core.
_MAX_RANGE_ELEMENTS = 1 << 26
_MAX_TASK_PRODUCTS = 2.4e10 / BLOCK_ROWS  # dot products, each of two columns of BLOCK_ROWS rows
_INT16_BLOCK_ROWS = 2 * BLOCK_ROWS  # these take no longer than BLOCK_ROWS do in float64


class NumbaBackend(NumpyBackend):
    name = "numba"
    kind = "numba"

    def __init__(self, X: DenseData, *arguments: Any) -> None:
        super().__init__(X, *arguments)
        is_small = self.m * self.n < _MIN_PARALLEL_ELEMENTS
        if is_small and (self.n < SHORT_ROW_ELEMENTS or not strided_views.is_readable_in_place(X)):
            self.X = strided_views.make_readable_copy(X[:])
        self._views = StridedViewProvider(self.X, self.Y, self.weights)
        self._single_view = self._views.full_view if is_small else None  # set if a pass is one call
        if self._views.in_place:
            self.storage = "in place"

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        return sum_arrays(self._map_views(lambda view: _compute_moments(view, scaling, self.n)))

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        if self._single_view is not None:  # a small epoch takes only microseconds
            return _compute_gradient(self._single_view, scaling, v, target)
        return sum_arrays(self._map_views(lambda view: _compute_gradient(view, scaling, v, target)))

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        parts = self._map_views(
            lambda view: sums.compute_compensated_gradient(view, *scaling, model, target)
        )
        return merge_compensated_gradients(parts)

    def compute_gram(self, scaling: ColumnScaling) -> Array:
        if len(scaling.shift) < _MIN_PANEL_GRAM_COLUMNS:
            return self._accumulate_gram(add_gram, scaling, BLOCK_ROWS)
        return self._accumulate_gram(add_panel_gram, scaling, BLOCK_ROWS).T

    def compute_sketch(
        self, scaling: ColumnScaling, compression_ratio: int
    ) -> SufficientStatistics:
        """Return the quantized Gram matrix of a sketch with m / `compression_ratio` rows."""
        if compression_ratio == 1:
            products = self._compute_quantized_gram(scaling)
        else:
            sketch = self._mix_rows(scaling, compression_ratio, np.float32)
            products = self._compute_matrix_gram(sketch, None)
        return SufficientStatistics.from_products(scaling, products, len(self.Y))

    def mix_rows(self, scaling: ColumnScaling, compression_ratio: int) -> MixedRowsBackend:
        """Return the rows of `compute_sketch`'s sketch in float64, valid only for `scaling`."""
        sketch = self._mix_rows(scaling, compression_ratio, np.float64)
        return MixedRowsBackend(sketch, self.n, self.precision)

    def compute_cross_products(
        self, scaling: ColumnScaling, Y: Array, target_scaling: ColumnScaling
    ) -> tuple[Array, Array] | None:
        """Return TᵀA and T's sums of squares for other targets Y, or None if X or Y need a copy."""
        targets = StridedViewProvider(Y.T, np.empty((0, self.m)), self.weights).full_view
        if targets is None or not self._views.in_place:
            return None
        # Y is the X of its view, so a column of ones follows it.
        shift, scale = target_scaling
        extended_scaling = ColumnScaling(np.append(shift, 0.0), np.append(scale, 1.0))

        def add_products(view: StridedView, stripe: int, stripe_count: int, out: Array) -> None:
            add_cross_products(view, scaling, targets, extended_scaling, stripe, stripe_count, out)

        sums = self._accumulate_blocks(add_products, 1 + self.n + 1, len(Y), BLOCK_ROWS)
        return sums[1:].T, sums[0]

    def compute_quantized_row_gram(self, M: Array, column_scales: Array) -> Array:
        """Return the quantized Gram matrix of Mᵀ, with `column_scales` squared as row weights."""
        return self._compute_matrix_gram(M.T, column_scales**2).copy()

    def factor_preconditioner(self, H: Array) -> Array:
        return factor_cholesky(H, self._thread_count)

    def read_block(self, scaling: ColumnScaling, rows: slice) -> Array:
        count = rows.stop - rows.start
        if self._views.full_view is None or count < ROW_ALIGNMENT:
            return super().read_block(scaling, rows)
        columns = np.empty((len(scaling.shift), ceil(count / ROW_ALIGNMENT) * ROW_ALIGNMENT))
        pack_block(self._views.full_view, *scaling, rows.start, count, 0, columns)
        return columns[:, :count].T

    def _compute_quantized_gram(self, scaling: ColumnScaling) -> Array:
        return self._accumulate_gram(add_quantized_gram, scaling, _INT16_BLOCK_ROWS).T

    def _accumulate_gram(
        self, kernel: Callable[..., None], scaling: ColumnScaling, block_rows: int
    ) -> Array:
        def add_products(view: StridedView, stripe: int, stripe_count: int, out: Array) -> None:
            kernel(view, *scaling, stripe, stripe_count, out)

        size = len(scaling.shift)
        return self._accumulate_blocks(add_products, size, size, block_rows)

    def _compute_matrix_gram(self, M: Array, weights: Array | None) -> Array:
        """Return the quantized Mᵀ diag(weights) M, for a matrix that needs no scaling."""
        m, n = M.shape
        backend = NumbaBackend(M, np.zeros((1, m)), weights, 0.0, self.max_threads)
        identity = ColumnScaling(np.zeros(n + 2), np.ones(n + 2))
        return backend._compute_quantized_gram(identity)[:n, :n]

    def _mix_rows(self, scaling: ColumnScaling, ratio: int, dtype: type) -> Array:
        """Return S[A T]. Threads take multiples of `ratio` rows, so they share no row of it."""
        sketch: Array = np.zeros((ceil(self.m / ratio), len(scaling.shift)), dtype)

        def mix_range(rows: slice) -> None:
            stop = rows.start
            for view in self._views.iterate_views(rows):
                start, stop = stop, stop + view.stop - view.start
                add_sketch = add_sketch_by_rows if view.by_rows else add_sketch_by_columns
                add_sketch(view, *scaling, sketch[start // ratio : ceil(stop / ratio)])

        # The ranges do not depend on the thread count, so neither does the sketch.
        range_count = max(_MIN_MIXED_RANGES, ceil(self.m * self.n / _MAX_MIXED_ELEMENTS))
        ranges = split_range(0, self.m, ratio * ceil(len(sketch) / range_count))
        map_in_threads(mix_range, ranges, self._thread_count)
        return sketch

    def _map_views(self, function: Callable[[StridedView], Array]) -> list[Array]:
        """Return the results of `function` on views that partition the rows."""
        if self._single_view is not None:
            return [function(self._single_view)]
        elements, thread_count = self.m * self.n, self._thread_count
        count = _choose_range_count(thread_count, elements // _MIN_RANGE_ELEMENTS)
        ranges = _split_rows(slice(0, self.m), max(count, ceil(elements / _MAX_RANGE_ELEMENTS)))

        def process_range(rows: slice) -> list[Array]:
            return [function(view) for view in self._views.iterate_views(rows)]

        return list(chain.from_iterable(map_in_threads(process_range, ranges, thread_count)))

    def _accumulate_blocks(
        self,
        add_products: Callable[[StridedView, int, int, Array], None],
        height: int,
        width: int,
        block_rows: int,
    ) -> Array:
        """Return a matrix of products. `add_products` adds a view's rows to one stripe of it.

        Each range of rows has its own accumulator matrix. If these would exceed 10% of the data's
        size, several threads process one range, each updating a different stripe of its matrix.
        """
        products_per_row = height * (width + _READ_COST_FLOPS)
        is_large = self.m * products_per_row > _READ_COST_FLOPS * _MIN_PARALLEL_ELEMENTS
        thread_count = self._thread_count if is_large else 1
        max_accumulators = self.m // (10 * min(height, width))
        if height * width < _SMALL_MATRIX_ELEMENTS:
            range_count = _choose_range_count(thread_count, max_accumulators)
        else:
            range_count = min(max(max_accumulators, 1), thread_count)
        shape = height + MAX_PANEL_COLUMNS, width + MAX_PANEL_COLUMNS
        parts = [np.zeros(shape) for _ in range(range_count)]

        stripe_count = ceil(thread_count / range_count)
        stripe_count *= ceil(products_per_row / stripe_count / _MAX_TASK_PRODUCTS)
        blocks_per_task = min(
            int(stripe_count * _MAX_TASK_PRODUCTS / products_per_row),
            ceil(_MAX_RANGE_ELEMENTS / (max(height, width) * block_rows)),
        )

        def add_stripe(task: tuple[tuple[slice, Array], int]) -> None:
            (rows, part), stripe = task
            for view in self._views.iterate_views(rows):
                add_products(view, stripe, stripe_count, part)

        for batch in split_range(0, self.m, range_count * max(blocks_per_task, 1) * block_rows):
            ranges = zip(_split_rows(batch, range_count), parts, strict=False)
            map_in_threads(add_stripe, list(product(ranges, range(stripe_count))), thread_count)
        return _sum_in_place(parts, thread_count)[:height, :width]


def _sum_in_place(parts: list[Array], thread_count: int) -> Array:
    """Add the other parts to the first. There are as many as threads, so the threads share that."""
    total, *others = parts

    def add_rows(rows: slice) -> None:
        for part in others:
            total[rows] += part[rows]

    is_large = len(others) * total.size >= _MIN_PARALLEL_ELEMENTS
    ranges = _split_rows(slice(0, len(total)), thread_count if is_large else 1)
    map_in_threads(add_rows, ranges, thread_count)
    return total


def _compute_moments(view: StridedView, scaling: ColumnScaling, n: int) -> Array:
    if not (view.by_rows and n >= _LONG_ROW_ELEMENTS):
        return sums.compute_moments(view, *scaling)
    shift, scale = scaling
    feature_moments = sums.compute_moments_by_rows(view, shift[:n], scale[:n])
    return np.hstack((feature_moments, sums.compute_moments(view, shift[n:], scale[n:])))


def _compute_gradient(view: StridedView, scaling: ColumnScaling, v: Array, target: int) -> Array:
    kernel = compute_gradient_by_rows if view.by_rows else compute_gradient_by_columns
    return kernel(view, scaling.shift, scaling.scale, v, target)


def _choose_range_count(thread_count: int, max_count: int) -> int:
    """Return a multiple of `thread_count`, up to the larger of that and `max_count`."""
    if thread_count == 1 or max_count <= thread_count:
        return thread_count
    return thread_count * min(max_count // thread_count, _RANGES_PER_THREAD)


def _split_rows(rows: slice, count: int) -> list[slice]:
    return split_range(rows.start, rows.stop, ceil((rows.stop - rows.start) / count))


class MixedRowsBackend(NumpyBackend):
    """A sketch S[A T], S random, for the direct solvers. Passes accept only that A's scaling."""

    def __init__(self, rows: Array, feature_count: int, precision: Array | float) -> None:
        super().__init__(rows[:, :feature_count], rows[:, feature_count + 1 :].T, None, precision)
        self._rows = rows

    def get_blas_matrix(self) -> None:
        """Return None: the rows are already shifted and scaled, so X cannot be read in place."""

    def read_block(self, scaling: ColumnScaling, rows: slice) -> Array:
        return self._rows[rows].copy(order="K")
