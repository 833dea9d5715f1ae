"""The passes in NumPy, on row blocks. Subclasses override those that they can run faster."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, dot, split_range, sum_row_squares
from gdperf.backends import compensated, protocol
from gdperf.backends.column_scaling import ColumnScaling, can_scale_after_product
from gdperf.backends.dense.columns import ChunkedColumns, ColumnList, take_dense_rows
from gdperf.backends.protocol import NO_TARGET, ColumnStatistics, merge_r_factors
from gdperf.backends.shape import ProblemShape, Storage
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.backends.threads import get_thread_limit
from gdperf.memory import require_memory

_SAMPLE_ROWS = 512  # estimates a mean to within a twentieth of its spread
_WIDE_SAMPLE_ROWS = 32  # for m <= n, where a fifth of the spread is accurate enough
_BLOCK_ELEMENTS = 1 << 18  # large enough to amortize NumPy's overhead, small enough for cache


class LocalBackend(protocol.InMemoryBackend):
    """The data and the row subsetting that the dense and the sparse backends share."""

    kind: protocol.Implementation = "numpy"

    def __init__(
        self,
        X: Any,
        Y: Array,
        weights: Array | None,
        precision: Array | float,
        max_threads: int | None = None,
    ) -> None:
        self.X, self.Y, self.weights, self.precision = X, Y, weights, precision
        self.max_threads = max_threads
        self.m, self.n = X.shape

    @cached_property
    def _thread_count(self) -> int:
        return self.max_threads or get_thread_limit()

    def with_data(self, X: Any, Y: Array, weights: Array | None) -> Self:
        return type(self)(X, to_contiguous_targets(Y), weights, self.precision, self.max_threads)

    def take_rows(self, rows: slice | Array) -> Self:
        X = take_dense_rows(self.X, rows)
        return self.with_data(X, self.Y[:, rows], take_optional(self.weights, rows))


class NumpyBackend(LocalBackend):
    """Matrix products use SciPy's BLAS, like the factorizations that follow them. NumPy loads a
    separate BLAS, whose idle threads would spin on the cores that SciPy's threads need."""

    name = "numpy"
    storage: Storage = "blocks"

    @cached_property
    def shape(self) -> ProblemShape:
        return ProblemShape(self.m, self.n, len(self.Y), self.storage)

    def sample_rows(self, step: int) -> NumpyBackend:
        rows = slice(None, None, step)
        weights = None if self.weights is None else self.weights[rows].copy()
        return self.with_data(self.X[rows], self.Y[:, rows], weights)

    def read_dense_block(self, scaling: ColumnScaling, rows: slice | Array) -> Array:
        X, weights = take_dense_rows(self.X, rows), take_optional(self.weights, rows)
        return NumpyBackend(X, self.Y[:, rows], weights, 0.0).read_block(scaling, slice(None))

    def get_blas_matrix(self) -> Array | None:
        X = self.X
        return X if isinstance(X, np.ndarray) and X.dtype == np.float64 and X.flags.forc else None

    def get_ones_and_targets(self, scaling: ColumnScaling) -> tuple[Array, Array]:
        sqrt_weights = np.ones(self.m) if self.weights is None else np.sqrt(self.weights)
        shift, scale = scaling.shift[self.n + 1 :, None], scaling.scale[self.n + 1 :, None]
        return sqrt_weights, (self.Y - shift) * scale * sqrt_weights

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        sample_size = _WIDE_SAMPLE_ROWS if self.m <= self.n else _SAMPLE_ROWS
        if use_sample and self.m > 8 * sample_size:
            odd_step = self.m // sample_size | 1  # an even step would alias with alternating rows
            statistics = self.sample_rows(odd_step).compute_column_statistics(False)
            return statistics._replace(covers_all_rows=False)
        shift = self._get_reference_row()
        sums, magnitudes, _ = self.compute_moments(ColumnScaling(shift, np.ones(len(shift))))
        divisor = sums[self.n] or 1
        return ColumnStatistics(sums[self.n], shift + sums / divisor, magnitudes / divisor)

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        total = np.zeros((3, len(scaling.shift)))
        for block in self._iterate_blocks(scaling):
            columns, sqrt_weights = block.T, block[:, self.n].copy()
            total[0] += dot(columns, sqrt_weights)
            total[2] += sum_row_squares(columns)
            total[1] += dot(np.abs(columns, out=columns), sqrt_weights)
        return total

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        return SufficientStatistics.from_products(scaling, self.compute_gram(scaling), len(self.Y))

    def compute_gram(self, scaling: ColumnScaling) -> Array:
        """Return the upper triangle of [A T]ᵀ[A T]."""
        total = np.zeros((len(scaling.shift),) * 2)
        for block in self._iterate_blocks(scaling):
            linalg.add_gram(total, block)
        return total

    def compute_cross_products(
        self, scaling: ColumnScaling, Y: Array, target_scaling: ColumnScaling
    ) -> tuple[Array, Array] | None:
        """Return TᵀA and T's sums of squares for other targets Y, or None to use BLAS."""
        return None

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        return np.array([self.compute_gradient(scaling, v, target) for target, v in enumerate(V)])

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        X = self.get_blas_matrix()
        shift, scale = scaling
        if X is not None and can_scale_after_product(shift[: self.n], scale[: self.n]):
            return self._compute_gradient_without_copy(X, scaling, v, target)
        total = np.zeros(self.n + 2)
        for block in self._iterate_blocks(scaling):
            A = block[:, : self.n + 1]
            r = A @ v if target == NO_TARGET else A @ v - block[:, self.n + 1 + target]
            total += np.append(r @ A, r @ r)
        return total

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        # Short blocks keep their slices in cache.
        row_spans = split_range(0, self.m, max(_BLOCK_ELEMENTS // 8 // (self.n + 1), 64))
        blocks = ((rows, [compensated.slice_dense(self.X[rows])]) for rows in row_spans)
        return compensated.compute_compensated_gradient(
            blocks, self.Y, self.weights, scaling, model, target
        )

    def compute_r_factor(self, scaling: ColumnScaling, basis: Array) -> Array:
        first, *others = self._split_rows(max(self.n, len(basis)), 8 * len(basis))
        R = merge_r_factors([self._multiply_by_basis(scaling, first, basis)])
        for rows in others:
            R = merge_r_factors([R, self._multiply_by_basis(scaling, rows, basis)])
        return R

    def apply_hessian(self, scaling: ColumnScaling, basis: Array) -> Array:
        total = np.zeros(basis.shape)
        for block in self._iterate_blocks(scaling):
            A = block[:, : self.n + 1]
            total += linalg.matmul(linalg.matmul(A, basis.T).T, A)
        return total

    def read_block(self, scaling: ColumnScaling, rows: slice) -> Array:
        """Return `rows` of [A T] as a new array."""
        if isinstance(self.X, ColumnList | ChunkedColumns):
            start, stop, _ = rows.indices(self.m)
            block = np.empty((stop - start, len(scaling.shift)), order="F")
            self.X.subtract_shift(scaling.shift[: self.n], start, block[:, : self.n])
        else:
            X = self.X[rows]
            order: Any = "F" if self.n < 8 else "K"  # NumPy is slow along short rows
            block = np.empty_like(X, np.float64, order, False, (len(X), len(scaling.shift)))
            np.subtract(X, scaling.shift[: self.n], out=block[:, : self.n])
        block[:, self.n] = 1
        np.subtract(self.Y[:, rows].T, scaling.shift[self.n + 1 :], out=block[:, self.n + 1 :])
        block *= scaling.scale
        if self.weights is not None:
            block *= np.sqrt(self.weights[rows, None])
        return block

    def _compute_gradient_without_copy(
        self, X: Array, scaling: ColumnScaling, v: Array, target: int
    ) -> Array:
        """Compute the gradient from the raw X, with the shift absorbed into the intercept."""
        n, t = self.n, self.n + 1 + target
        shift, scale = scaling.shift[:n], scaling.scale[:n]
        w = v[:n] * scale
        r = X @ w + (v[n] - dot(shift, w))
        if target != NO_TARGET:
            r -= (self.Y[target] - scaling.shift[t]) * scaling.scale[t]
        weighted = r if self.weights is None else r * self.weights
        total = weighted.sum()
        return np.append((weighted @ X - shift * total) * scale, (total, weighted @ r))

    def _multiply_by_basis(self, scaling: ColumnScaling, rows: slice, basis: Array) -> Array:
        A = self.read_block(scaling, rows)[:, : self.n + 1]
        # SciPy's product would first copy A, which takes longer than a small product does.
        return A @ basis.T if A.size * len(basis) < _BLOCK_ELEMENTS else linalg.matmul(A, basis.T)

    def _get_reference_row(self) -> Array:
        """Return a row with nonzero weight. As the shift, it makes constant columns exactly 0."""
        row = 0 if self.weights is None else int(self.weights.argmax())
        return np.concatenate((self.X[row : row + 1][0], (0.0,), self.Y[:, row]), dtype=np.float64)

    def _split_rows(self, row_length: int, min_rows: int = 1024) -> list[slice]:
        return split_range(0, self.m, max(_BLOCK_ELEMENTS // (row_length + 1), min_rows))

    def _iterate_blocks(self, scaling: ColumnScaling) -> Iterator[Array]:
        min_rows = min(1024, 1 + 64 * _BLOCK_ELEMENTS // (self.n + 1))
        return (self.read_block(scaling, span) for span in self._split_rows(self.n, min_rows))


def to_contiguous_targets(Y: Array) -> Array:
    """Return the k x m targets in the layout that the kernels read."""
    flags = Y.flags
    if flags.c_contiguous and flags.aligned:
        return Y
    if not flags.c_contiguous:
        operation = f"A copy of y, with {len(Y):,} targets,"
        require_memory(Y.nbytes, operation, "Fit fewer targets at a time.")
    return np.require(Y, requirements=["C", "A"])


def take_optional(values: Array | None, rows: slice | Array) -> Array | None:
    return None if values is None else values[rows]
