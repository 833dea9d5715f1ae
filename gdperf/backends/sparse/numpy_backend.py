"""Passes over sparse matrices and categorical columns, which are never converted to dense.

X is split into two blocks. A dense backend handles the dense block and shifts it exactly. The
sparse block is centered algebraically, which cancels if a mean is much larger than its spread. Only
a column with almost no zeros can have such a mean, and it is moved to the dense block.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gdperf import linalg
from gdperf.arrays import Array, dot, split_range
from gdperf.backends import compensated
from gdperf.backends.column_scaling import ColumnScaling
from gdperf.backends.dense import multi_output, numpy_backend
from gdperf.backends.dense.numpy_backend import LocalBackend, NumpyBackend, take_optional
from gdperf.backends.protocol import NO_TARGET, ColumnStatistics, merge_r_factors
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sparse.blocks import SparseBlock
from gdperf.backends.sparse.parallel_columns import PROJECTION_COUNT, find_nearly_parallel
from gdperf.backends.sparse.split_matrix import SplitMatrix, from_scipy
from gdperf.backends.sufficient_statistics import SufficientStatistics

type Accumulator = Callable[..., None]  # takes a row slice, then the arrays that it adds to

_MAX_UNSCALED_MAGNITUDE = 1e40  # values between its reciprocal and it need no scaling
_MAX_SQUARED_MEAN_FRACTION = 15 / 16  # mean² / mean square at which centering loses four bits
_MIN_DENSE_ENTRY_FRACTION = 1 / 4  # of entries in high-density columns; above it, densifying pays
_CACHED_SPAN_ELEMENTS, _MAX_SPAN_ELEMENTS = 1 << 16, 1 << 21  # of the dense block
_MIN_SPAN_ROWS = 256  # amortizes Python's overhead
_LONG_SPAN_ENTRIES = 1 << 18  # for passes with no per-row temporaries
_MAX_NUMERIC_TERMS = 32  # each costs the matrix-free method a regression on the other columns
_MIN_PATTERN_DENSITY, _PATTERN_SAMPLE_ROWS = 0.01, 4096  # about 40 entries in the sample
_STRIP_ELEMENTS = 1 << 15  # of the Gram matrix, scaled at a time in cache
_CACHE_LINE_BYTES = 64


class _SplitScaling(NamedTuple):
    """A ColumnScaling, split by block. A sparse column x becomes x scale - offset."""

    dense: ColumnScaling
    scale: Array  # has no effect at the dense terms, where the sparse block is empty
    offset: Array  # zero at the dense terms


class SparseBackend(LocalBackend):
    name = "sparse numpy"
    X: SplitMatrix
    _dense_class: type[NumpyBackend] = NumpyBackend

    def __init__(self, X: SplitMatrix | sparse.sparray, Y: Array, *arguments: Any) -> None:
        X = X if isinstance(X, SplitMatrix) else from_scipy(X)
        super().__init__(X, numpy_backend.to_contiguous_targets(Y), *arguments)
        weights = self.weights
        self._sqrt_weights = None if weights is None else np.sqrt(weights)
        self._total_weight = float(self.m if weights is None else weights.sum())
        self._sparse = self._convert_block(self.X.sparse)
        self._original_block = self.X.sparse

        sums = self._compute_column_sums()
        terms = self._select_columns_to_densify(sums)
        if len(terms):
            self.X, sums[:, terms] = self.X.densify_terms(terms), 0
            self._sparse = self._convert_block(self.X.sparse)

        # `_sparse` holds the sparse block times `_scale`, and is only a copy if that is not 1.
        self._scale = np.ones(self.n)
        if not _is_in_safe_range(sums):
            self._sparse, self._scale = self._sparse.scale_to_unit_range(weights)
            sums = self._compute_column_sums()
        self._entry_weights, self._sums, self._magnitudes, self._squares = sums

        self.dense_terms = self.X.dense_terms
        self._dense_columns = np.append(self.dense_terms, self.n)  # of A
        self._dense = self._make_dense_backend(self.Y)

    @property
    def shape(self) -> ProblemShape:
        d = len(self.dense_terms)
        entry_count = self._sparse.entry_count + self.m * d
        return ProblemShape(self.m, self.n, len(self.Y), "sparse", entry_count, d)

    def read_dense_block(self, scaling: ColumnScaling, rows: slice | Array) -> Array:
        X, weights = self.X[rows].toarray(), take_optional(self.weights, rows)
        return NumpyBackend(X, self.Y[:, rows], weights, 0.0).read_block(scaling, slice(None))

    def to_dense(self) -> NumpyBackend:
        arguments = self.Y, self.weights, self.precision, self.max_threads
        return multi_output.open_dense_backend(self._dense_class, self.X.toarray(), *arguments)

    def compute_column_statistics(self, use_sample: bool) -> ColumnStatistics:
        dense = self._dense.compute_column_statistics(use_sample)
        moments = np.array([self._sums, self._magnitudes]) / (self._total_weight or 1) / self._scale
        mean, spread = self._join_columns(moments, np.array([dense.mean, dense.spread]))
        return ColumnStatistics(self._total_weight, mean, spread, dense.covers_all_rows)

    def compute_moments(self, scaling: ColumnScaling) -> Array:
        """Compute the moments. Sparse columns' magnitudes, which no solver reads, are unshifted."""
        dense_scaling, scale, offset = self._split_scaling(scaling)
        unshifted_sums = self._sums * scale
        sums = unshifted_sums - self._total_weight * offset
        squares = self._squares * scale * scale - offset * (unshifted_sums + sums)
        moments = np.array([sums, self._magnitudes * scale, squares])
        return self._join_columns(moments, self._compute_dense_moments(dense_scaling))

    def compute_sufficient_statistics(self, scaling: ColumnScaling) -> SufficientStatistics:
        split, d = self._split_scaling(scaling), len(self._dense_columns)
        width = d + len(self.Y)

        def add_span(rows: slice, sparse_products: Array) -> None:
            block = self._dense.read_block(split.dense, rows)
            if self._sqrt_weights is not None:
                block *= self._sqrt_weights[rows, None]
            self._sparse.add_transposed_product(rows, block, sparse_products)

        sparse_products = self._accumulate_columns(add_span, self._split_rows(width), width)
        dense = self._dense
        if len(self.Y) > multi_output.MAX_TARGETS_AS_COLUMNS:
            dense = multi_output.MultiOutputBackend(self._make_dense_backend(self.Y[:1]), self.Y)
        _, upper, cross_products, target_squares = dense.compute_sufficient_statistics(split.dense)
        dense_products = np.vstack([np.triu(upper) + np.triu(upper, 1).T, cross_products])
        # The products of each dense column and each target with A.
        products = self._center_products(split, sparse_products, dense_products)
        gram = self._compute_sparse_gram(split)
        gram[self._dense_columns] = products[:d]
        gram[:, self._dense_columns] = products[:d].T
        return SufficientStatistics(scaling, gram, products[d:], target_squares)

    def compute_gradient(self, scaling: ColumnScaling, v: Array, target: int) -> Array:
        targets = None if target == NO_TARGET else slice(target, target + 1)
        return self._compute_target_gradients(scaling, v[None], targets)[0]

    def compute_gradients(self, scaling: ColumnScaling, V: Array) -> Array:
        return self._compute_target_gradients(scaling, V, slice(None))

    def apply_hessian(self, scaling: ColumnScaling, basis: Array) -> Array:
        return self._compute_target_gradients(scaling, basis, None)[:, :-1]

    def compute_compensated_gradient(
        self, scaling: ColumnScaling, model: Array, target: int
    ) -> Array:
        def iterate_sliced_blocks() -> Iterator[tuple[slice, list[compensated.SlicedMatrix]]]:
            block = self._convert_block(self.X.sparse)
            for rows in self._make_amortized_spans(len(self.dense_terms) + 1):
                dense = compensated.slice_dense(self.X.dense[rows], self.dense_terms)
                yield rows, [dense, block.to_sliced_matrix(rows)]

        return compensated.compute_compensated_gradient(
            iterate_sliced_blocks(), self.Y, self.weights, scaling, model, target
        )

    def compute_r_factor(self, scaling: ColumnScaling, basis: Array) -> Array:
        dense, split = self._select_targets(scaling, slice(1))
        V_dense, V_sparse = self._split_coefficients(split, basis)
        R, count = np.empty((0, len(basis))), len(basis)
        for rows in self._split_rows(len(V_dense) + 2 * count, min_rows=8 * count):
            A = dense.read_block(split.dense, rows)[:, :-1]
            product = self._sparse.multiply_rows(rows, V_sparse)
            if self._sqrt_weights is not None:
                product *= self._sqrt_weights[rows, None]
            product += _multiply_matrices(A, V_dense)
            R = merge_r_factors([R, product[:, :count]])
        return R

    def make_sparse_gram_operator(
        self, scaling: ColumnScaling, scale: Array
    ) -> Callable[[Array], Array]:
        factors = scaling.scale[: self.n] / self._scale * scale
        return lambda V: np.multiply(self._multiply_by_gram(V * factors), factors, order="C")

    def compute_sparse_gram_columns(
        self, scaling: ColumnScaling, scale: Array, terms: Array
    ) -> Array:
        factors = np.append(scaling.scale[: self.n] / self._scale * scale, 0)
        destinations = np.full(self.n + 1, -1)
        destinations[terms] = np.arange(len(terms))

        def add_span(rows: slice, out: Array) -> None:
            weights = take_optional(self.weights, rows)
            self._sparse.add_gram_columns(rows, weights, destinations[:-1], out)

        (products,) = self._sum_spans(add_span, self._make_long_spans(), [(self.n + 1, len(terms))])
        products *= factors[terms]
        products *= factors[:, None]
        return products

    def find_disjoint_terms(self, min_count: int) -> Array:
        columns = self._sparse.find_disjoint_columns(min_count) or slice(0)
        is_disjoint = np.zeros(self.n, bool)
        is_disjoint[columns] = True
        is_disjoint[self.dense_terms] = False
        return np.flatnonzero(is_disjoint)

    def find_numeric_terms(self) -> Array:
        """Include sparse non-indicator columns that are few, high-density or of equal pattern.

        Also include any sparse column that is nearly parallel to another.
        """
        is_indicator = (self._sums == self._entry_weights) & (self._squares == self._entry_weights)
        terms = np.flatnonzero(~is_indicator)
        # Distinct indicators differ by 1 in some row, so only weights make them nearly parallel.
        needs_search = len(terms) > _MAX_NUMERIC_TERMS or self.weights is not None
        if len(terms) > _MAX_NUMERIC_TERMS:
            densities = self._entry_weights[terms] / self._total_weight
            duplicates = self._find_duplicate_patterns(terms[densities > _MIN_PATTERN_DENSITY])
            high_density = terms[densities > self._sparse.max_density]
            terms = np.union1d(high_density, duplicates[:_MAX_NUMERIC_TERMS])
        if needs_search:
            terms = np.union1d(terms, find_nearly_parallel(self._project_columns()))
        return np.union1d(self.dense_terms, terms)

    def get_one_hot_groups(self) -> list[slice]:
        return self._original_block.get_one_hot_groups()

    def _select_columns_to_densify(self, column_sums: Array) -> Array:
        """Return the high-density columns, unless copying them gains neither accuracy nor speed."""
        terms = np.flatnonzero(column_sums[0] > self._sparse.max_density * self._total_weight)
        if not (len(terms) and _is_in_safe_range(column_sums[:, terms])):
            return terms
        densities, means, _, mean_squares = column_sums[:, terms] / self._total_weight
        has_cancellation = (means**2 > _MAX_SQUARED_MEAN_FRACTION * mean_squares).any()
        entry_count = densities.sum() * self.m
        is_faster = entry_count > _MIN_DENSE_ENTRY_FRACTION * self._sparse.entry_count
        return terms if has_cancellation or is_faster else terms[:0]

    def _find_duplicate_patterns(self, terms: Array) -> Array:
        """Return the `terms` whose entry count and leading rows' pattern match another term's."""
        rows, sums = slice(0, min(self.m, _PATTERN_SAMPLE_ROWS)), np.zeros((self.n, 4))
        self._sparse.add_column_sums(rows, np.random.default_rng(0).random(rows.stop), sums)
        patterns = np.column_stack([self._entry_weights[terms], sums[terms, 0]])
        _, indices, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
        return terms[counts[indices] > 1]

    def _project_columns(self) -> Array:
        """Return each weighted sparse column's products with some fixed random vectors, as a row.

        All spans of rows share one random block, since drawing m rows costs more than the pass.
        """
        row_spans = self._split_rows(PROJECTION_COUNT)
        shape = row_spans[0].stop, PROJECTION_COUNT
        random_block = np.random.default_rng(0).uniform(-1, 1, shape)

        def add_span(rows: slice, out: Array) -> None:
            R = random_block[: rows.stop - rows.start]
            if self._sqrt_weights is not None:
                R = R * self._sqrt_weights[rows, None]
            self._sparse.add_transposed_product(rows, R, out)

        products = self._accumulate_columns(add_span, row_spans, PROJECTION_COUNT)
        return products[:, :PROJECTION_COUNT]

    def _compute_dense_moments(self, scaling: ColumnScaling) -> Array:
        """With no dense terms, the dense backend is serial NumPy, so split its rows here."""
        if len(self.dense_terms):
            return self._dense.compute_moments(scaling)

        def add_span(rows: slice, out: Array) -> None:
            out += self._dense.take_rows(rows).compute_moments(scaling)

        width = len(scaling.shift)
        return self._sum_spans(add_span, self._make_cache_sized_spans(width), [(3, width)])[0]

    def _compute_target_gradients(
        self, scaling: ColumnScaling, V: Array, targets: slice | None
    ) -> Array:
        """Return Aᵀr and |r|² for each row v of V, with r = Av minus its column of `targets`."""
        dense, split = self._select_targets(scaling, targets or slice(1))
        V_dense, V_sparse = self._split_coefficients(split, V)
        (d, width), count = V_dense.shape, len(V)
        is_product_zero = not V_sparse.any()  # as in the pass for the right-hand sides

        def add_span(
            rows: slice, sparse_products: Array, dense_products: Array, squares: Array
        ) -> None:
            block = dense.read_block(split.dense, rows)
            A, T = block[:, :d], block[:, d:]
            R = _multiply_matrices(A, V_dense)
            if targets:
                R[:, :count] -= T
            sqrt_weights = take_optional(self._sqrt_weights, rows)
            if is_product_zero and sqrt_weights is None:
                self._sparse.add_transposed_product(rows, R, sparse_products)
            else:
                self._sparse.add_gradients(rows, sqrt_weights, V_sparse, R, sparse_products)
            dense_products += _multiply_matrices(A.T, R).T
            squares += np.einsum("ij,ij->j", R, R)

        spans, shapes = self._split_rows(d + 2 * width), [(self.n, width), (width, d), (width,)]
        sparse_products, dense_products, squares = self._sum_spans(add_span, spans, shapes)
        gradients = self._center_products(split, sparse_products, dense_products[:count])
        return np.column_stack([gradients, squares[:count]])

    def _compute_sparse_gram(self, split: _SplitScaling) -> Array:
        """Return AᵀA, except for the rows and columns of the dense block."""

        def add_span(rows: slice, out: Array) -> None:
            self._sparse.add_gram(rows, take_optional(self.weights, rows), out)

        (gram,) = self._sum_spans(add_span, self._make_long_spans(), [(self.n + 1, self.n + 1)])
        _, scale, offset = split
        for rows in split_range(0, self.n, 1 + _STRIP_ELEMENTS // self.n):
            columns = slice(rows.start, self.n)
            strip = gram[rows, columns]
            strip *= scale[columns]
            strip *= scale[rows, None]
        sums, offsets = np.append(self._sums * scale, 0), np.append(-offset, 0)
        linalg.shift_gram(gram, sums, self._total_weight, offsets)
        return gram

    def _accumulate_columns(self, add_span: Accumulator, spans: list[slice], count: int) -> Array:
        """Return one accumulator with a row per term and `count` columns, plus padding."""
        shape = self.n, self._sparse.get_padded_width(count)
        return self._sum_spans(add_span, spans, [shape])[0]

    def _compute_column_sums(self) -> Array:
        def add_span(rows: slice, out: Array) -> None:
            self._sparse.add_column_sums(rows, take_optional(self.weights, rows), out)

        with np.errstate(over="ignore"):  # overflow signals the caller to scale the columns
            return self._sum_spans(add_span, self._make_long_spans(), [(self.n, 4)])[0].T

    def _split_scaling(self, scaling: ColumnScaling) -> _SplitScaling:
        shift, scale = scaling.shift[: self.n], scaling.scale[: self.n]
        offset = shift * scale
        offset[self.dense_terms] = 0
        dense = np.append(self.dense_terms, np.arange(self.n, len(scaling.shift)))
        return _SplitScaling(scaling.select_columns(dense), scale / self._scale, offset)

    def _select_targets(
        self, scaling: ColumnScaling, targets: slice
    ) -> tuple[NumpyBackend, _SplitScaling]:
        """Return the dense backend and the scaling for `targets` only, so no others are read."""
        Y = self.Y[targets]
        if len(Y) == len(self.Y):
            return self._dense, self._split_scaling(scaling)
        selected = scaling.select_targets(self.n, targets)
        return self._make_dense_backend(Y), self._split_scaling(selected)

    def _split_coefficients(self, split: _SplitScaling, V: Array) -> tuple[Array, Array]:
        """Split each row v of V into a coefficient column per block; their products sum to Av."""
        count, width = len(V), self._sparse.get_padded_width(len(V))
        V_dense = np.zeros((len(self._dense_columns), width))
        V_sparse = np.zeros((self.n, width))
        V_dense[:, :count] = V[:, self._dense_columns].T
        V_dense[-1, :count] -= dot(V[:, :-1], split.offset)
        np.multiply(V[:, :-1], split.scale, out=V_sparse.T[:count])
        V_sparse[self.dense_terms] = 0
        return V_dense, V_sparse

    def _center_products(
        self, split: _SplitScaling, sparse_products: Array, dense_products: Array
    ) -> Array:
        """Return RᵀA from R's products with the sparse block (as columns) and the dense block."""
        uncentered = sparse_products.T[: len(dense_products)] * split.scale
        centered = uncentered - dense_products[:, -1:] * split.offset
        return self._join_columns(centered, dense_products)

    def _join_columns(self, sparse_values: Array, dense_values: Array) -> Array:
        """Merge per-column values of the sparse block and the dense backend into X's order."""
        d = len(self.dense_terms)
        joined = np.concatenate((sparse_values, dense_values[..., d:]), axis=-1)
        joined[..., self.dense_terms] = dense_values[..., :d]
        return joined

    def _make_cache_sized_spans(self, width: int, min_rows: int = 0) -> list[slice]:
        """Return row spans that fit in cache, for a pass that stores `width` values per row."""
        return split_range(0, self.m, max(_CACHED_SPAN_ELEMENTS // width, min_rows, _MIN_SPAN_ROWS))

    def _make_amortized_spans(self, width: int, min_rows: int = 0) -> list[slice]:
        """Return spans enlarged to about n entries, since each NumPy product also costs O(n)."""
        row_count = min(self._estimate_row_count(self.n), _MAX_SPAN_ELEMENTS // width)
        return self._make_cache_sized_spans(width, max(row_count, min_rows))

    def _estimate_row_count(self, entry_count: int) -> int:
        return 1 + entry_count * self.m // (self._sparse.entry_count + 1)

    def _make_dense_backend(self, Y: Array) -> NumpyBackend:
        # The kernels need at least one column.
        backend_class = self._dense_class if len(self.dense_terms) else NumpyBackend
        return backend_class(self.X.dense, Y, self.weights, 0.0, self.max_threads)

    # CompiledSparseBackend overrides the five methods below.

    def _multiply_by_gram(self, V: Array) -> Array:
        """Return V Sᵀ diag(weights) S, for the sparse block S."""
        padded = np.zeros((self.n, self._sparse.get_padded_width(len(V))))
        padded.T[: len(V)] = V

        def add_span(rows: slice, out: Array) -> None:
            sqrt_weights = take_optional(self._sqrt_weights, rows)
            self._sparse.add_gradients(rows, sqrt_weights, padded, None, out)

        return self._accumulate_columns(add_span, self._make_long_spans(), len(V)).T[: len(V)]

    def _split_rows(self, width: int, min_rows: int = 0) -> list[slice]:
        return self._make_amortized_spans(width, min_rows)

    def _make_long_spans(self) -> list[slice]:
        return split_range(0, self.m, self._estimate_row_count(max(_LONG_SPAN_ENTRIES, self.n)))

    def _convert_block(self, block: SparseBlock) -> SparseBlock:
        return block

    def _sum_spans(
        self, add_span: Accumulator, row_spans: Sequence[slice], shapes: Sequence[tuple[int, ...]]
    ) -> list[Array]:
        sums = [_allocate_aligned_zeros(shape) for shape in shapes]
        for rows in row_spans:
            add_span(rows, *sums)
        return sums


def _allocate_aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Return zeros that start on a cache line, so that no SIMD vector of sums spans two lines."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE_BYTES // 8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES // memory.itemsize
    return memory[start : start + size].reshape(shape)


def _is_in_safe_range(column_sums: Array) -> bool:
    """Return whether the columns' values can be squared, weighted and summed without scaling."""
    entry_weights, _, magnitudes, squares = column_sums
    is_large_enough = entry_weights / _MAX_UNSCALED_MAGNITUDE <= magnitudes
    return bool((is_large_enough & (squares / _MAX_UNSCALED_MAGNITUDE**2 <= entry_weights)).all())


def _multiply_matrices(A: Array, B: Array) -> Array:
    """Return A B, avoiding BLAS for a vector A: its threads would wake and spin alongside ours."""
    if A.shape[1] == 1:
        return np.multiply(A, B, order="C")
    return np.einsum("ij,jk->ik", A, B) if len(A) == B.shape[1] == 1 else A @ B
