"""The two storage formats of a split matrix's sparse block S, with their products in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from gdperf.arrays import Array, split_range
from gdperf.backends import compensated
from gdperf.backends.compensated import SlicedMatrix, compute_slice_bits, split_into_slices

_SCAN_ENTRIES = 1 << 16  # at a time, so that the temporary arrays stay in cache


class SparseBlock(ABC):
    """In these methods, S is restricted to `rows`, and `weights` has one value per such row."""

    max_density: ClassVar[float]  # weighted fraction of nonzero rows above which a column is dense

    def get_padded_width(self, column_count: int) -> int:
        """Return the width of `out` and V that the `add_` methods need for `column_count`."""
        return column_count

    def get_one_hot_groups(self) -> list[slice]:
        """Return the ranges of columns that are known to sum to 1 in every row."""
        return []

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def entry_count(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice | Array) -> Self: ...

    @abstractmethod
    def toarray(self) -> Array: ...

    @abstractmethod
    def multiply_rows(self, rows: slice, V: Array) -> Array:
        """Return S V."""

    @abstractmethod
    def add_transposed_product(self, rows: slice, R: Array, out: Array) -> None:
        """Add Sᵀ R to `out`."""

    def add_gradients(
        self, rows: slice, sqrt_weights: Array | None, V: Array, R: Array | None, out: Array
    ) -> None:
        """Add Z V to R in place, then Zᵀ R to `out`, for Z = diag(sqrt_weights) S. R=None is 0."""
        product = self.multiply_rows(rows, V)
        if sqrt_weights is not None:
            product *= sqrt_weights[:, None]
        R = product if R is None else np.add(R, product, out=R)
        weighted = R if sqrt_weights is None else R * sqrt_weights[:, None]
        self.add_transposed_product(rows, weighted, out)

    @abstractmethod
    def add_gram(self, rows: slice, weights: Array | None, out: Array) -> None:
        """Add Sᵀ diag(weights) S to the upper triangle of `out`."""

    def add_gram_columns(
        self, rows: slice, weights: Array | None, destinations: Array, out: Array
    ) -> None:
        """Add column k of Sᵀ diag(weights) S to column destinations[k] of `out`, unless that is -1.

        In the rows of those selected columns, only the upper triangle is valid.
        """
        S, terms = self._to_csr(rows), np.flatnonzero(destinations >= 0)
        weighted = _replace_values(S, S.data * _get_entry_weights(S, weights))
        products = (S.T @ weighted[:, terms]).tocoo()
        out[products.row, destinations[terms][products.col]] += products.data

    @abstractmethod
    def find_disjoint_columns(self, min_count: int) -> slice | None:
        """Return the longest range of columns with at most one entry per row, if it is known.

        Return None if it has fewer than `min_count` columns, which must be positive.
        """

    @abstractmethod
    def add_column_sums(self, rows: slice, weights: Array | None, out: Array) -> None:
        """Add the weighted sums of 1, x, |x| and x² over each column's entries x to its row."""

    @abstractmethod
    def to_sliced_matrix(self, rows: slice) -> SlicedMatrix:
        """Return S as slices, for products in extended precision."""

    @abstractmethod
    def extract_columns(self, terms: Array) -> tuple[Array, Self]:
        """Return the columns `terms` as a dense array, and the block with those columns zeroed."""

    @abstractmethod
    def scale_to_unit_range(self, weights: Array | None) -> tuple[Self, Array]:
        """Return the block with each column scaled to within ±1, and the power-of-two scales."""

    @abstractmethod
    def _to_csr(self, rows: slice) -> sparse.csr_array: ...


@dataclass(frozen=True)
class OneHotBlock(SparseBlock):
    """One-hot columns, stored as each row's level code in each category."""

    codes: Array  # categories x m, of int32; -1 for no level
    starts: Array  # the term index of each category's first level, ascending
    level_counts: Array  # at least 1 for each category
    n: int

    max_density = 15 / 16  # codes are cheap at any density, and centering loses at most four bits

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], self.n

    @property
    def entry_count(self) -> int:
        return self.codes.size

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, codes=np.ascontiguousarray(self.codes[:, rows]))

    def toarray(self) -> Array:
        dense = np.zeros(self.shape)
        for codes, terms in self._iterate_codes(slice(None)):
            dense[:, terms] = codes[:, None] == np.arange(terms.stop - terms.start)
        return dense

    def get_one_hot_groups(self) -> list[slice]:
        return [terms for codes, terms in self._iterate_codes(slice(None)) if codes.min() >= 0]

    def multiply_rows(self, rows: slice, V: Array) -> Array:
        product = np.zeros((self.codes[:, rows].shape[1], V.shape[1]))
        for codes, terms in self._iterate_codes(rows):
            gathered = V[terms].take(codes, axis=0)
            gathered[codes < 0] = 0
            product += gathered
        return product

    def add_transposed_product(self, rows: slice, R: Array, out: Array) -> None:
        for codes, terms in self._iterate_codes(rows):
            bins, bin_count = _to_bins(codes, terms)
            for column, sums in zip(R.T, out.T, strict=True):
                sums[terms] += np.bincount(bins, column, bin_count)[1:]

    def add_gram(self, rows: slice, weights: Array | None, out: Array) -> None:
        binned = [(terms, *_to_bins(codes, terms)) for codes, terms in self._iterate_codes(rows)]
        for first, second in combinations_with_replacement(binned, 2):
            (row_terms, row_bins, height), (column_terms, column_bins, width) = first, second
            table = np.bincount(row_bins * width + column_bins, weights, height * width)
            out[row_terms, column_terms] += table.reshape(height, width)[1:, 1:]

    def find_disjoint_columns(self, min_count: int) -> slice | None:
        if self.level_counts.max(initial=0) < min_count:
            return None
        category = self.level_counts.argmax()
        return slice(self.starts[category], self.starts[category] + self.level_counts[category])

    def add_column_sums(self, rows: slice, weights: Array | None, out: Array) -> None:
        for codes, terms in self._iterate_codes(rows):
            bins, bin_count = _to_bins(codes, terms)
            out[terms] += np.bincount(bins, weights, bin_count)[1:, None]

    def to_sliced_matrix(self, rows: slice) -> SlicedMatrix:
        def multiply_transposed(R: Array) -> Array:
            out = np.zeros((self.n, self.get_padded_width(R.shape[1])))
            self.add_transposed_product(rows, R, out)
            return out[:, : R.shape[1]]

        bits = compute_slice_bits(self.codes[:, rows].shape)
        multiply = partial(self.multiply_rows, rows)
        return SlicedMatrix(slice(None), np.ones(self.n), bits, [multiply], [multiply_transposed])

    def extract_columns(self, terms: Array) -> tuple[Array, Self]:
        codes, columns = self.codes.copy(), np.empty((len(terms), self.shape[0]))
        for column, term in zip(columns, terms, strict=True):
            category = np.searchsorted(self.starts, term, side="right") - 1
            has_level = codes[category] == term - self.starts[category]
            column[:] = has_level
            np.putmask(codes[category], has_level, -1)
        return columns.T, replace(self, codes=codes)

    def scale_to_unit_range(self, weights: Array | None) -> tuple[Self, Array]:
        return self, np.ones(self.n)

    def _to_csr(self, rows: slice) -> sparse.csr_array:
        codes = self.codes[:, rows].T
        columns = (np.maximum(codes, 0) + self.starts).ravel()
        values = (codes >= 0).astype(np.float64).ravel()  # 0 for no level
        indptr = np.arange(len(codes) + 1) * len(self.starts)
        return sparse.csr_array((values, columns, indptr), (len(codes), self.n))

    def _iterate_codes(self, rows: slice) -> Iterator[tuple[Array, slice]]:
        for codes, start, count in zip(self.codes, self.starts, self.level_counts, strict=True):
            yield codes[rows], slice(start, start + count)


def _to_bins(codes: Array, terms: slice) -> tuple[Array, int]:
    """Return the codes as `bincount` bins, with bin 0 for no level, and the bin count."""
    return np.add(codes, 1, dtype=np.intp), terms.stop - terms.start + 1


@dataclass(frozen=True)
class CsrBlock(SparseBlock):
    """A SciPy CSR matrix of float64 in canonical format: sorted indices and no duplicates."""

    matrix: sparse.csr_array

    max_density = 1 / 2  # above this, a dense column takes about as much memory and is faster

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def entry_count(self) -> int:
        return self.matrix.nnz

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def toarray(self) -> Array:
        return self.matrix.toarray()

    def multiply_rows(self, rows: slice, V: Array) -> Array:
        return self._to_csr(rows) @ V

    def add_transposed_product(self, rows: slice, R: Array, out: Array) -> None:
        out += self._to_csr(rows).T @ R

    def add_gram(self, rows: slice, weights: Array | None, out: Array) -> None:
        S = self._to_csr(rows)
        products = (S.T @ _replace_values(S, S.data * _get_entry_weights(S, weights))).tocoo()
        out[products.row, products.col] += products.data

    def find_disjoint_columns(self, min_count: int) -> slice | None:
        m, n = self.shape
        indices, indptr = self.matrix.indices, self.matrix.indptr
        # For each column, the nearest later column that shares a row with it.
        next_columns, longest = np.full(n, n), slice(0, n)
        for rows in split_range(0, m, 1 + max(_SCAN_ENTRIES, n) * m // (self.entry_count + 1)):
            row_starts = indptr[rows.start : rows.stop + 1]
            columns = indices[row_starts[0] : row_starts[-1]].astype(np.intp)
            successors = np.append(columns, n)
            successors[row_starts - row_starts[0]] = n  # a row's last entry has no successor
            np.minimum.at(next_columns, columns, successors[1:])
            stops = np.minimum.accumulate(next_columns[::-1])[::-1]
            start = int(np.argmax(stops - np.arange(n)))
            longest = slice(start, stops[start])
            if longest.stop - longest.start < min_count:  # further rows can only shorten it
                return None
        return longest

    def add_column_sums(self, rows: slice, weights: Array | None, out: Array) -> None:
        S = self._to_csr(rows)
        weight = _get_entry_weights(S, weights)
        weighted = weight * S.data
        summands = weight, weighted, np.abs(weighted), weighted * S.data
        for summand, sums in zip(summands, out.T, strict=True):
            sums += np.bincount(S.indices, summand, len(sums))

    def to_sliced_matrix(self, rows: slice) -> SlicedMatrix:
        S = self._to_csr(rows)
        scaled, scale = _scale_to_unit_range(S)
        bits = compute_slice_bits(S.shape)
        slices = [_replace_values(S, values) for values in split_into_slices(scaled.data, bits)]
        return SlicedMatrix.from_matrices(slice(None), scale, bits, slices)

    def extract_columns(self, terms: Array) -> tuple[Array, Self]:
        is_extracted = np.zeros(self.shape[1], bool)
        is_extracted[terms] = True
        remainder = self.matrix.copy()
        np.putmask(remainder.data, is_extracted[remainder.indices], 0)
        remainder.eliminate_zeros()
        return self.matrix[:, terms].toarray(order="F"), replace(self, matrix=remainder)

    def scale_to_unit_range(self, weights: Array | None) -> tuple[Self, Array]:
        S = self.matrix
        # Zero the entries of zero-weight rows. NaN is preserved, so that it is detected later.
        masked = _replace_values(S, S.data * (_get_entry_weights(S, weights) > 0))
        scaled, scale = _scale_to_unit_range(masked)
        return replace(self, matrix=scaled), scale

    def _to_csr(self, rows: slice) -> sparse.csr_array:
        """Slice `rows` several times faster than SciPy, which tests each entry's column."""
        indptr = self.matrix.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        arrays = self.matrix.data[entries], self.matrix.indices[entries], indptr - indptr[0]
        return sparse.csr_array(arrays, (len(indptr) - 1, self.shape[1]))


def _replace_values(pattern: sparse.csr_array, values: Array) -> sparse.csr_array:
    return sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def _get_entry_weights(S: sparse.csr_array, weights: Array | None) -> Array:
    return np.ones(S.nnz) if weights is None else np.repeat(weights, np.diff(S.indptr))


def _scale_to_unit_range(S: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    max_magnitudes = np.zeros(S.shape[1])
    np.maximum.at(max_magnitudes, S.indices, np.abs(S.data))
    scale = compensated.compute_unit_scale(max_magnitudes)
    return _replace_values(S, S.data * scale[S.indices]), scale
