"""Any number of rows, reduced by an orthogonal transformation to n + 2 with the same solution.

Unlike XᵀX this does not square the condition number, so nearly dependent columns keep their digits.
It can replace the data in every pass, so every method and iterative refinement can run on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import EPSILON, TINY, Array, compute_row_norms
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense.numpy_backend import NumpyBackend
from gdperf.backends.protocol import ColumnStatistics
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sufficient_statistics import SufficientStatistics

_QR_ROUNDING_ERROR = 64 * EPSILON  # relative to a column's norm, after many batches


class StreamingQR(NamedTuple):
    """Rows M with the same AᵀA, TᵀA and diagonal of TᵀT as the data's [A T].

    The first row is the mean row times √(total weight), and is the only nonzero in the column of
    ones. Next come R of the centered X alongside Qᵀy, and last each target's residual norm.
    """

    scaling: ColumnScaling
    rows: Array
    m: int  # the number of data rows that it represents
    precision: Array | float  # of the columns of X, in their input dtype
    statistics: SufficientStatistics | None = None  # of the same rows, if AᵀA lost no accuracy

    def expand_terms(self, indices: Array, n: int) -> StreamingQR:
        """Return a factor with n terms: the current ones at `indices`, and the others all zero."""
        target_count = len(self.scaling.shift) - len(indices) - 1
        columns = np.append(indices, n + np.arange(1 + target_count))
        scaling = ColumnScaling(np.zeros(n + 1 + target_count), np.ones(n + 1 + target_count))
        rows, precision = np.zeros((n + 2, n + 1 + target_count)), np.zeros(n)
        scaling.shift[columns], scaling.scale[columns] = self.scaling
        rows[: len(self.rows), columns], precision[indices] = self.rows, self.precision
        return StreamingQR(scaling, rows, self.m, precision)

    def remove_centering(self) -> StreamingQR:
        """Return the factor for a fit without an intercept, where the mean row is ordinary data."""
        n, (shift, scale) = len(self.rows) - 2, self.scaling
        exponents = np.frexp(shift * scale)[1].clip(0)
        unshifted = ColumnScaling(0 * shift, scale / np.ldexp(1.0, exponents))
        rows = StreamingQRBackend(self).read_block(unshifted, slice(None))
        weight_row = np.zeros((1, len(shift)))
        weight_row[0, n], rows[0, n] = rows[0, n], 0
        rows = compute_qr_rows(n, [weight_row, rows])
        return StreamingQR(unshifted, rows, self.m, self.precision)

    def truncate_rank(self) -> StreamingQR:
        """Return a factor whose numerically dependent columns are exactly dependent.

        QR leaves them a component of pure rounding error, which a fit with a tiny alpha would use.
        """
        n, rows = len(self.rows) - 2, self.rows.copy()
        R, rotated, residual_norms = rows[1:-1, :n], rows[1:-1, n + 1 :], rows[-1, n + 1 :]
        norms = compute_row_norms(R.T) + TINY
        pivoted, rotated[:], order = linalg.factor_pivoted_qr_and_rotate(R / norms, rotated)
        R[:, order] = pivoted * norms[order]
        is_negligible = np.abs(pivoted.diagonal()) < _QR_ROUNDING_ERROR
        residual_norms[:] = np.hypot(residual_norms, compute_row_norms(rotated[is_negligible].T))
        R[is_negligible] = rotated[is_negligible] = 0
        return self._replace(rows=rows)

    def perturb_factor(self) -> StreamingQR:
        """Return a copy with simulated rounding error added to R. Zero rows of R stay zero."""
        n, rows = len(self.rows) - 2, self.rows.copy()
        R = rows[1:-1, :n]
        noise = np.random.default_rng(0).standard_normal(R.shape)
        R += EPSILON * compute_row_norms(R.T) * noise * R.any(axis=1, keepdims=True)
        return self._replace(rows=rows)


def compute_qr_rows(n: int, blocks: Sequence[Array]) -> Array:
    """Return a StreamingQR's rows, by Householder QR of `blocks` of [A T] in one scaling."""
    m, width = sum(map(len, blocks)), blocks[0].shape[1]
    stacked, start = np.zeros((max(m, n + 2), width), order="F"), 0
    ones_first = np.r_[n, :n, n + 1 : width]
    for block in blocks:
        # Assign by slices: fancy indexing would copy the block twice.
        destination = stacked[start : start + len(block)]
        destination[:, 0], destination[:, 1 : n + 1] = block[:, n], block[:, :n]
        destination[:, n + 1 :] = block[:, n + 1 :]
        start += len(block)
    R, T = linalg.factor_qr_and_rotate(stacked[:, : n + 1], stacked[:, n + 1 :])
    rows = np.zeros((n + 2, width))
    rows[:-1, ones_first] = np.hstack([R, T[: n + 1]])
    rows[-1, n + 1 :] = compute_row_norms(T[n + 1 :].T)
    return rows


class StreamingQRBackend(NumpyBackend):
    """The NumPy passes, over the rows of a StreamingQR."""

    name = "triangle"

    def __init__(self, qr: StreamingQR) -> None:
        self._qr, n = qr, len(qr.rows) - 2
        super().__init__(qr.rows[:, :n], qr.rows[:, n + 1 :].T, None, qr.precision)

    @property
    def shape(self) -> ProblemShape:
        return ProblemShape(self._qr.m, self.n, len(self.Y), "remote")  # data rows are unavailable

    def get_blas_matrix(self) -> None:
        return None

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        (shift, scale), rows, *_ = self._qr
        sqrt_weight = rows[0, self.n]
        spread = compute_row_norms(rows[1:].T) / abs(sqrt_weight) / scale
        spread[self.n] = 1  # as in other backends, which measure the column of ones from zero
        return ColumnStatistics(sqrt_weight**2, shift + rows[0] / sqrt_weight / scale, spread)

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        if self._qr.statistics is not None:
            return self._qr.statistics.to_scaling(scaling)
        A, T = self._split_block(scaling)
        gram = np.zeros((self.n + 1, self.n + 1))
        linalg.add_gram(gram, A)
        squares = np.einsum("mk,mk->k", T, T)
        return SufficientStatistics(scaling, gram, linalg.matmul(A.T, T).T, squares)

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        A, T = self._split_block(scaling)
        residuals = linalg.matmul(A, V.T) - T
        costs = np.einsum("mk,mk->k", residuals, residuals)
        return np.column_stack([linalg.matmul(A.T, residuals).T, costs])

    def read_block(self, scaling: ColumnScaling, rows: slice) -> Array:
        ratio, offset = self._qr.scaling.get_transform_to(scaling)
        block = self._qr.rows[rows] * ratio
        block[0] += block[0, self.n] * offset
        return block

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        """Treat the factor's rows as ordinary data, with the first row's shift as extra columns."""
        (shift, scale), rows, *_ = self._qr
        n, t = self.n, self.n + 1 + target
        sqrt_weight = rows[0, n]
        # Xw + b - y for the mean row only, which is where the large terms cancel.
        columns = np.r_[:n, t]
        terms = np.concatenate((shift[:n], rows[0, columns] / sqrt_weight / scale[columns]))
        mean_row = NumpyBackend(terms[None], shift[None, t : t + 1], None, 0.0)
        scales = np.r_[scale[:n], scale[:n], scale[t], 1, scaling.scale[t]]
        unshifted = ColumnScaling(np.zeros(2 * n + 3), scales)
        coefficients = np.r_[model[:n], model[:n], -1, model[n]]
        residual = mean_row.compute_compensated_gradient(unshifted, coefficients, 0)[:, -1].sum()

        centered = NumpyBackend(rows[1:, :n] / scale[:n], rows[None, 1:, t] / scale[t], None, 0.0)
        unshifted = ColumnScaling(np.zeros(n + 2), scaling.scale[np.r_[: n + 1, t]])
        gradient = centered.compute_compensated_gradient(unshifted, np.append(model[:n], 0), 0)
        gradient[:, n] = 0
        stored, requested = (s.select_columns(slice(n + 1)) for s in (self._qr.scaling, scaling))
        ratio, offset = stored.get_transform_to(requested)
        gradient[1] += (rows[0, : n + 1] * ratio + sqrt_weight * offset) * (sqrt_weight * residual)
        return gradient

    def _split_block(self, scaling: ColumnScaling) -> tuple[Array, Array]:
        """Return A and T, so that no pass multiplies the targets by each other."""
        block = self.read_block(scaling, slice(None))
        return block[:, : self.n + 1], block[:, self.n + 1 :]
