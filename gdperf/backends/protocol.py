"""The operations that a solver can request from a backend. None returns an array of length m."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.compensated import add_pairs
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sufficient_statistics import SufficientStatistics

type Implementation = Literal["numpy", "numba"]
type Merge[Result] = Callable[[Sequence[Result]], Result]
# Slices of adjacent rows, which are read as views, or ascending row indices, which need a copy.
type RowSelection = list[slice] | Array


class ColumnStatistics(NamedTuple):
    """The location and spread of each of the columns (X, 1, Y)."""

    total_weight: float
    mean: Array
    spread: Array  # a mean absolute deviation: it cannot overflow, and is 0 only for a constant
    covers_all_rows: bool = True  # False if estimated from a sample of rows


class Backend(Protocol):
    name: str
    precision: Array | float  # relative rounding error of each column of X in its input dtype

    @property
    def shape(self) -> ProblemShape: ...

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        """Return the column statistics. `use_sample` allows an estimate from a sample of rows."""

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        """Return three rows: the sums of each column's values, magnitudes and squares."""

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        """Return AᵀA, TᵀA and the diagonal of TᵀT."""

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        """Return Aᵀr followed by |r|², for r = Av - t. With NO_TARGET, t = 0, so Aᵀr is AᵀAv."""

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        """Return a row of `compute_gradient` for each target, at the matching row of V."""

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        """Return Aᵀr in extended precision, as high and low rows, for (w, b) in original units."""

    def compute_r_factor(self, scaling: ColumnScaling, basis: Array) -> Array:
        """Return R of the QR factorization of A basisᵀ."""

    def apply_hessian(self, scaling: ColumnScaling, basis: Array) -> Array:
        """Return basis AᵀA, computed from the data: the Gram matrix squares the conditioning."""

    def count_rows(self) -> int:
        """Return the row count, which costs a pass if Dask does not know it yet."""
        return self.shape.m

    def count_resident_results(self) -> int:
        """Return how many blocks' results a pass holds before it merges them."""
        return 0

    def select_rows(self, rows: RowSelection) -> Backend:
        """Return a backend for many passes over `rows`. Rows in memory are copied once."""

    def reduce_blocks[Result](
        self, work: Callable[[InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        """Merge the results of `work` over the row blocks. Return None if no block has rows."""

    def reduce_with_offsets[Result](
        self, work: Callable[[int, InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result | None:
        """Like `reduce_blocks`, but also pass the index of each block's first row."""


@runtime_checkable
class InMemoryBackend(Backend, Protocol):
    """One block of rows in this process. X is dense or a SplitMatrix, and Y is k x m."""

    kind: Implementation
    X: Any
    Y: Array
    weights: Array | None
    m: int
    n: int

    def with_data(self, X: Any, Y: Array, weights: Array | None) -> InMemoryBackend:
        """Return a backend of the same kind and thread limit for other data in X's format."""

    def take_rows(self, rows: slice | Array) -> InMemoryBackend:
        """Return a backend for `rows`. A slice of dense columns is not copied."""

    def read_dense_block(self, scaling: ColumnScaling, rows: slice | Array) -> Array:
        """Return `rows` of [A T] as a new dense array, even if X is sparse."""

    def select_rows(self, rows: RowSelection) -> Backend:
        return self.take_rows(rows if isinstance(rows, np.ndarray) else np.r_[tuple(rows)])

    def reduce_blocks[Result](
        self, work: Callable[[InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result:
        return work(self)

    def reduce_with_offsets[Result](
        self, work: Callable[[int, InMemoryBackend], Result], merge: Merge[Result]
    ) -> Result:
        return work(0, self)


@runtime_checkable
class DenseProtocol(Backend, Protocol):
    """Rows in this process's memory. Wide problems require this, in order to form XXᵀ."""

    def read_block(self, scaling: ColumnScaling, rows: slice) -> Array:
        """Return `rows` of [A T] as a new array."""

    def get_blas_matrix(self) -> Array | None:
        """Return X if BLAS can read it without a copy, and otherwise None."""

    def get_ones_and_targets(self, scaling: ColumnScaling) -> tuple[Array, Array]:
        """Return A's last column, which holds the square roots of the weights, and Tᵀ."""


@runtime_checkable
class SketchingProtocol(DenseProtocol, Protocol):
    """Products in int16: several times as fast as float64, and accurate to about four digits."""

    def compute_sketch(
        self, scaling: ColumnScaling, compression_ratio: int
    ) -> SufficientStatistics:
        """Return approximate statistics, with every `compression_ratio` rows mixed into one."""

    def mix_rows(self, scaling: ColumnScaling, compression_ratio: int) -> Backend:
        """Return the rows that `compute_sketch` multiplies, in float64, for `scaling` only."""

    def compute_quantized_row_gram(self, M: Array, column_scales: Array) -> Array:
        """Approximate the upper triangle of M diag(column_scales)² Mᵀ."""

    def factor_preconditioner(self, H: Array) -> Array:
        """Factor H like `linalg.factor_cholesky`, but leave no threads spinning afterward."""

    def with_data(self, X: Any, Y: Array, weights: Array | None) -> Backend:
        """Return a backend of the same kind and thread limit for other dense data."""

    def sample_rows(self, step: int) -> Backend:
        """Return a backend over one row in every `step`."""


@runtime_checkable
class SparseProtocol(Backend, Protocol):
    """A block of sparse or categorical columns, and a block of dense columns."""

    dense_terms: Array  # the indices of the dense block's columns, ascending

    def to_dense(self) -> Backend:
        """Return a dense backend of the same kind, with one-hot columns expanded."""

    def find_numeric_terms(self) -> Array:
        """Return the dense columns, and sparse ones that are as likely to be nearly dependent."""

    def get_one_hot_groups(self) -> list[slice]:
        """Return the ranges of columns that are known to sum to 1 in every row."""

    def make_sparse_gram_operator(
        self, scaling: ColumnScaling, scale: Array
    ) -> Callable[[Array], Array]:
        """Return V ↦ V SᵀS for the unshifted sparse columns S = X scaling.scale scale √weight."""

    def compute_sparse_gram_columns(
        self, scaling: ColumnScaling, scale: Array, terms: Array
    ) -> Array:
        """Return the columns `terms` of that SᵀS, with zeros for the dense and constant columns.

        `terms` is ascending. In its own rows, only the upper triangle is valid.
        """

    def find_disjoint_terms(self, min_count: int) -> Array:
        """Return sparse columns that share no row, from a range of `min_count` or more, or none."""


NO_TARGET = -1


def merge_column_statistics(parts: Sequence[ColumnStatistics]) -> ColumnStatistics:
    weights, means, spreads, _ = (np.array(values) for values in zip(*parts, strict=True))
    total_weight = weights.sum()
    fractions, reference_mean = weights / (total_weight or 1), means[weights.argmax()]
    mean = reference_mean + fractions @ (means - reference_mean)
    return ColumnStatistics(total_weight, mean, fractions @ (spreads + np.abs(means - mean)))


def merge_compensated_gradients(parts: Sequence[Array]) -> Array:
    return np.array(reduce(add_pairs, map(tuple, parts)))


def merge_r_factors(parts: Sequence[Array]) -> Array:
    """Return R of the stacked `parts`."""
    return linalg.compute_r_factor(np.concatenate([part.T for part in parts], axis=1).T)
