"""The SGD passes in NumPy, with interpreter overhead for every batch unless X is narrow."""

import numpy as np
from scipy import sparse

from gdperf.arrays import Array, split_range
from gdperf.backends.dense.columns import DenseData
from gdperf.backends.sgd.affine_scan import is_scan_faster, scan_steps
from gdperf.backends.sgd.protocol import EpochResult, EvaluationResult, SGDScaling, StepParameters
from gdperf.backends.sparse.blocks import CsrBlock, OneHotBlock, SparseBlock
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.errors import TooLargeError
from gdperf.memory import fits_in_memory, format_bytes, get_free_bytes

_GATHER_ELEMENTS = 1 << 16  # per block, so that it fits in cache
_SHORT_ROW_ELEMENTS = 8  # NumPy is slow along shorter rows, so those are stored by column

_COPY_BLOCK_ELEMENTS = 1 << 16  # per block, so that the transposition happens in cache
_MAX_FLOAT64_ELEMENTS = 1 << 22  # a larger copy does not fit in cache, so it is stored as float32


class NumpySGDBackend:
    """The rows z, standardized and row-major, as a dense part and a sparse part.

    The sparse part is z = entries - offset, where the offset is applied algebraically and never
    subtracted from a row. Its last column is the intercept: no entries, and an offset of -1.
    """

    def __init__(
        self, X: DenseData | SplitMatrix, Y: Array, weights: Array | None, scaling: SGDScaling
    ) -> None:
        m, n = X.shape
        self.weights = weights
        self.targets = np.subtract(Y, scaling.target_center[:, None], order="C")
        self.targets /= scaling.target_unit[:, None]
        dense: DenseData
        if isinstance(X, SplitMatrix):
            dense, self.dense_terms = X.dense, X.dense_terms
            self.sparse_terms = np.setdiff1d(np.arange(n + 1), X.dense_terms)
            self.entries = _build_scaled_entries(X.sparse, self.sparse_terms, scaling.scale)
        else:
            dense, self.dense_terms = X, np.arange(n)
            self.sparse_terms, self.entries = np.array([n]), sparse.csr_array((m, 1))
        self.sparse_offset = scaling.offset[self.sparse_terms]
        self.sparse_offset[-1] -= scaling.scale[n]

        self.scale, self.offset = scaling.scale[self.dense_terms], scaling.offset[self.dense_terms]
        self.row_length = 1 + len(self.dense_terms) + self.entries.nnz // m
        if not len(self.dense_terms):
            self.dense = np.empty((m, 0))
        elif _is_row_major(dense):
            self.dense = np.asarray(dense)
        else:
            self.dense = _allocate_rows(*dense.shape)
            self._copy_scaled_rows(dense, self.dense)
            self.scale, self.offset = np.ones_like(self.scale), np.zeros_like(self.offset)

    def _copy_scaled_rows(self, X: DenseData, out: Array) -> None:
        """Write X's scaled rows to `out`."""
        for rows in split_range(0, len(out), 64 + _COPY_BLOCK_ELEMENTS // (X.shape[1] + 1)):
            out[rows] = X[rows] * self.scale - self.offset

    def run_epoch(
        self,
        row_indices: Array,
        weights: Array,
        parameters: StepParameters,
        initial_theta: Array,
        evaluated: Array,
    ) -> EpochResult:
        terms = np.append(self.dense_terms, self.sparse_terms)
        theta, evaluated = initial_theta[:, terms], evaluated[:, terms]
        parameters = parameters._replace(shrink=parameters.shrink[terms])
        theta_sum = np.zeros(initial_theta.shape)
        evaluation = EvaluationResult(np.zeros(len(initial_theta)), np.zeros(len(weights)))
        periods_per_block = 1 + _GATHER_ELEMENTS // (self.row_length * parameters.period)
        for span in split_range(0, len(row_indices), periods_per_block * parameters.period):
            rows = row_indices[span]
            block, targets = self._read_and_evaluate(rows, weights, evaluated, evaluation)
            max_step_sizes = parameters.limit / evaluation.squared_norms[rows]
            step_sizes = np.fmin(parameters.rate * weights[rows], max_step_sizes)
            theta, block_sum = _take_steps(theta, block, targets, step_sizes, parameters)
            theta_sum += block_sum
        indices = terms.argsort()
        return EpochResult(theta[:, indices], theta_sum[:, indices] / len(row_indices), evaluation)

    def evaluate_model(self, weights: Array, evaluated: Array) -> EvaluationResult:
        evaluated = evaluated[:, np.append(self.dense_terms, self.sparse_terms)]
        evaluation = EvaluationResult(np.zeros(len(evaluated)), np.zeros(len(weights)))
        for span in split_range(0, len(weights), 1 + _GATHER_ELEMENTS // self.row_length):
            self._read_and_evaluate(
                np.arange(span.start, span.stop), weights, evaluated, evaluation
            )
        return evaluation

    def _read_and_evaluate(
        self, rows: Array, weights: Array, evaluated: Array, evaluation: EvaluationResult
    ) -> tuple[_DenseBlock | _SplitBlock, Array]:
        """Return `rows` and their targets, and add their errors and norms to `evaluation`."""
        block, targets = self._gather_rows(rows), self.targets[: len(evaluated)].take(rows, axis=1)
        errors = block.predict_targets(evaluated) - targets
        evaluation.squared_errors[:] += errors**2 @ weights[rows]
        evaluation.squared_norms[rows] = block.compute_squared_norms()
        return block, targets

    def _gather_rows(self, rows: Array) -> _DenseBlock | _SplitBlock:
        dense = self.dense.take(rows, axis=0) * self.scale - self.offset
        if len(self.sparse_terms) > 1:  # more than the intercept
            return _SplitBlock(dense, self.entries[rows], self.sparse_offset)
        width = dense.shape[1] + 1
        Z = np.empty((len(rows), width), order="F" if width < _SHORT_ROW_ELEMENTS else "C")
        Z[:, :-1], Z[:, -1] = dense, -self.sparse_offset
        return _DenseBlock(Z)


def _take_steps(
    theta: Array,
    block: _DenseBlock | _SplitBlock,
    targets: Array,
    step_sizes: Array,
    parameters: StepParameters,
) -> tuple[Array, Array]:
    """Return θ after the block, and its sum over the block's rows. May overwrite `theta`."""
    row_count = len(step_sizes)
    if isinstance(block, _DenseBlock) and is_scan_faster(row_count, theta, parameters.batch_size):
        return scan_steps(theta, block.Z, targets, step_sizes, parameters)
    theta_sum = np.zeros(theta.shape)
    for period in split_range(0, row_count, parameters.period):
        batches = split_range(period.start, period.stop, parameters.batch_size)
        block.apply_updates(theta, batches, targets, step_sizes)
        theta *= parameters.shrink
        theta_sum += theta * (period.stop - period.start)
    return theta, theta_sum


def _is_row_major(X: DenseData) -> bool:
    if not isinstance(X, np.ndarray):
        return False
    return X.dtype in (np.float64, np.float32) and X.flags.c_contiguous and X.flags.aligned


def _allocate_rows(m: int, n: int) -> Array:
    dtype = np.dtype(np.float32 if m * n > _MAX_FLOAT64_ELEMENTS else np.float64)
    if not fits_in_memory(size := m * n * dtype.itemsize):
        raise TooLargeError(
            f"Stochastic gradient descent needs a row-major copy of X, of {format_bytes(size)}; "
            f"{format_bytes(get_free_bytes())} is free. Pass X as a C-ordered float array, which "
            "is read in place, or pass the rows to partial_fit in batches."
        )
    return np.empty((m, n), dtype)


def _build_scaled_entries(block: SparseBlock, terms: Array, scale: Array) -> sparse.csr_array:
    """Return the block's scaled entries, with its columns renumbered by position in `terms`."""
    if isinstance(block, OneHotBlock):
        present = block.codes.T >= 0
        columns = (block.codes.T + block.starts)[present]
        indptr, values = np.append(0, present.sum(axis=1).cumsum()), scale[columns]
    else:
        assert isinstance(block, CsrBlock)
        columns, indptr = block.matrix.indices, block.matrix.indptr
        values = block.matrix.data * scale[columns]
    positions = np.zeros(len(scale), np.int32)
    positions[terms] = np.arange(len(terms))
    return sparse.csr_array((values, positions[columns], indptr), (block.shape[0], len(terms)))


class _DenseBlock:
    def __init__(self, Z: Array) -> None:
        self.Z = Z

    def compute_squared_norms(self) -> Array:
        return np.einsum("ij,ij->i", self.Z, self.Z)

    def predict_targets(self, theta: Array) -> Array:
        return theta @ self.Z.T

    def apply_updates(
        self, theta: Array, batches: list[slice], targets: Array, step_sizes: Array
    ) -> None:
        for batch in batches:
            Z = self.Z[batch]
            theta -= ((theta @ Z.T - targets[:, batch]) * step_sizes[batch]) @ Z


class _SplitBlock:
    """The rows [dense, entries - offset]."""

    def __init__(self, dense: Array, entries: sparse.csr_array, offset: Array) -> None:
        self.dense, self.entries, self.offset = dense, entries, offset
        self.width = dense.shape[1]
        self.offset_squared = offset @ offset
        self.offset_products = entries @ offset - self.offset_squared  # z·offset
        self.entry_rows = np.repeat(np.arange(len(dense)), np.diff(entries.indptr))

    def compute_squared_norms(self) -> Array:
        squares = np.bincount(self.entry_rows, self.entries.data**2, len(self.dense))
        centered = squares - 2 * self.offset_products - self.offset_squared
        return _DenseBlock(self.dense).compute_squared_norms() + np.maximum(centered, 0)

    def predict_targets(self, theta: Array) -> Array:
        w, u = theta[:, : self.width], theta[:, self.width :]
        return w @ self.dense.T + (self.entries @ u.T - u @ self.offset).T

    def apply_updates(
        self, theta: Array, batches: list[slice], targets: Array, step_sizes: Array
    ) -> None:
        """Update θ, whose sparse part is u + offset_factor offset: only entries are touched."""
        values, columns, indptr = self.entries.data, self.entries.indices, self.entries.indptr
        for row, target in zip(theta, targets, strict=True):
            w, u = row[: self.width], row[self.width :]
            offset_factor, u_offset = 0.0, u @ self.offset
            for batch in batches:
                entries = slice(indptr[batch.start], indptr[batch.stop])
                x, j = values[entries], columns[entries]
                i = self.entry_rows[entries] - batch.start
                Z, offset_products = self.dense[batch], self.offset_products[batch]
                fitted = Z @ w + np.bincount(i, x * u[j], len(Z)) - u_offset
                fitted += offset_factor * offset_products
                scaled_residuals = (fitted - target[batch]) * step_sizes[batch]
                w -= scaled_residuals @ Z
                np.subtract.at(u, j, scaled_residuals[i] * x)
                offset_factor += scaled_residuals.sum()
                u_offset -= scaled_residuals @ (offset_products + self.offset_squared)
            u += offset_factor * self.offset
