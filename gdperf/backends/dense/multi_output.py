"""Dense data with many targets, where each pass over Y is one matrix product.

Other backends treat targets as extra columns of X, which is fastest for a few but multiplies every
pair of targets. Here time and memory are linear in the target count, and Y is read in place.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, split_range
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense.numpy_backend import NumpyBackend, take_optional, to_contiguous_targets
from gdperf.backends.protocol import NO_TARGET, ColumnStatistics
from gdperf.backends.sufficient_statistics import SufficientStatistics

MAX_TARGETS_AS_COLUMNS = 8  # up to this many, treating targets as extra columns is faster

_SAMPLE_ROWS = 32  # estimates a target's mean to within a fifth of its spread
_BLOCK_ELEMENTS = 1 << 21
_TARGETS_PER_BATCH = 1024  # in a pass over Y alone, whose blocks have 1,024 rows or more


class MultiOutputBackend(NumpyBackend):
    """Adds the targets Y, k x m in any layout, to a backend that has X and one target."""

    def __init__(self, features: NumpyBackend, Y: Array) -> None:
        super().__init__(features.X, Y, features.weights, features.precision)
        self._features = features
        self.name, self.kind = features.name, features.kind
        self.storage = features.storage

    def with_data(self, X: Any, Y: Array, weights: Array | None) -> MultiOutputBackend:
        return MultiOutputBackend(self._features.with_data(X, Y[:1], weights), Y)

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        statistics = self._features.compute_column_statistics(use_sample)
        step = (self.m // _SAMPLE_ROWS | 1) if use_sample else 1
        rows = slice(None, None, step)
        parts = [block.compute_column_statistics(False) for _, block in self._batch_targets(rows)]
        # Each part starts with the column of ones, which `statistics` already includes.
        mean = np.concatenate([statistics.mean[:-1], *(part.mean[1:] for part in parts)])
        spread = np.concatenate([statistics.spread[:-1], *(part.spread[1:] for part in parts)])
        covers_all_rows = statistics.covers_all_rows and step == 1
        return ColumnStatistics(statistics.total_weight, mean, spread, covers_all_rows)

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        parts = [self._features.compute_moments(self._select_target(scaling))[:, :-1]]
        ones_and_targets = scaling.select_columns(slice(self.n, None))
        for targets, block in self._batch_targets(slice(None)):
            parts.append(block.compute_moments(ones_and_targets.select_targets(0, targets))[:, 1:])
        return np.hstack(parts)

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        feature_scaling = self._select_target(scaling)
        gram = self._features.compute_sufficient_statistics(feature_scaling).gram
        target_scaling = scaling.select_columns(slice(self.n + 1, None))
        products = self._features.compute_cross_products(feature_scaling, self.Y, target_scaling)
        if products:
            return SufficientStatistics(scaling, gram, *products)
        cross_products, squares = np.zeros((len(self.Y), self.n + 1)), np.zeros(len(self.Y))
        for A, T in self._iterate_block_pairs(scaling):
            cross_products += _multiply_row_major(T.T, A)
            squares += np.einsum("mk,mk->k", T, T)
        return SufficientStatistics(scaling, gram, cross_products, squares)

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        sums = np.zeros((len(V), self.n + 2))
        for A, T in self._iterate_block_pairs(scaling):
            residuals = _multiply_row_major(A, V.T)
            residuals -= T
            sums[:, :-1] += _multiply_row_major(residuals.T, A)
            sums[:, -1] += np.einsum("mk,mk->k", residuals, residuals)
        return sums

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        if target == NO_TARGET:
            return self._features.compute_gradient(self._select_target(scaling), v, NO_TARGET)
        backend = self._open_target(target)
        return backend.compute_gradient(self._select_target(scaling, target), v, 0)

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        backend = self._open_target(target)
        return backend.compute_compensated_gradient(self._select_target(scaling, target), model, 0)

    def compute_r_factor(self, scaling: ColumnScaling, basis: Array) -> Array:
        return self._features.compute_r_factor(self._select_target(scaling), basis)

    def apply_hessian(self, scaling: ColumnScaling, basis: Array) -> Array:
        return self._features.apply_hessian(self._select_target(scaling), basis)

    def _iterate_block_pairs(self, scaling: ColumnScaling) -> Iterator[tuple[Array, Array]]:
        """Yield matching row blocks of A and T."""
        shift, scale = scaling.shift[self.n + 1 :], scaling.scale[self.n + 1 :]
        min_rows = min(self.n, len(self.Y), 256)  # so that a block is at most twice as large as TᵀA
        for rows in split_range(0, self.m, _BLOCK_ELEMENTS // len(scaling.shift) + min_rows):
            A = self._features.read_block(self._select_target(scaling), rows)[:, :-1]
            T = self.Y[:, rows].T - shift
            T *= scale
            if self.weights is not None:
                T *= A[:, -1:]
            yield A, T

    def _open_target(self, target: int) -> NumpyBackend:
        return self._features.with_data(self.X, self.Y[target : target + 1], self.weights)

    def _batch_targets(self, rows: slice) -> Iterator[tuple[slice, NumpyBackend]]:
        """Yield each batch of targets, and a backend with its `rows` and no features."""
        weights = take_optional(self.weights, rows)
        for targets in split_range(0, len(self.Y), _TARGETS_PER_BATCH):
            Y = self.Y[targets, rows]
            yield targets, NumpyBackend(np.empty((Y.shape[1], 0)), Y, weights, self.precision)

    def _select_target(self, scaling: ColumnScaling, target: int = 0) -> ColumnScaling:
        return scaling.select_targets(self.n, slice(target, target + 1))


def open_dense_backend(
    backend_class: type[NumpyBackend], X: Any, Y: Array, *arguments: Any
) -> NumpyBackend:
    """Return `backend_class(X, Y, *arguments)`, wrapped if Y has many targets."""
    if len(Y) > MAX_TARGETS_AS_COLUMNS:
        return MultiOutputBackend(backend_class(X, to_contiguous_targets(Y[:1]), *arguments), Y)
    return backend_class(X, to_contiguous_targets(Y), *arguments)


def _multiply_row_major(A: Array, B: Array) -> Array:
    """Return A @ B in row-major order, the layout of the arrays that it is added to."""
    return linalg.matmul(B.T, A.T).T
