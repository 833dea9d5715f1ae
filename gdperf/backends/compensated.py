"""The gradient in extended precision, using only float64 operations.

A number is stored as a pair, high + low. Matrix products use the Ozaki scheme: both operands are
split into slices of so few bits that the leading slices' products, and their sums, are exact in any
order. BLAS or a sparse product can then compute them, and only about 2⁻⁶⁰ of the result is rounded.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gdperf.arrays import Array, two_sum
from gdperf.backends.column_scaling import ColumnScaling

type DoubleDouble = tuple[Array, Array]
type MatrixProduct = Callable[[Array], Array]

_MANTISSA_BITS = 53
_EXACT_SLICE_COUNT = 3  # with two, a condition number of 1e10 would leave only eight digits
_HIGH_HALF_MASK = np.int64(-1 << 27)  # clears the last 27 bits of a float64, which leaves 26
_MAX_SCALE_EXPONENT = 1000  # base 2; the reciprocal of a subnormal number would overflow


class SlicedMatrix(NamedTuple):
    """A submatrix of X, as X scale = X₀ + X₁ + …. Slices that are zero may be omitted."""

    terms: Array | slice  # column indices
    scale: Array  # powers of two that scale each column to within ±1
    bits: int  # in each slice but the last
    products: Sequence[MatrixProduct]  # V ↦ XᵢV
    transposed_products: Sequence[MatrixProduct]  # R ↦ XᵢᵀR

    @classmethod
    def from_matrices(
        cls, terms: Array | slice, scale: Array, bits: int, slices: Sequence[Any]
    ) -> Self:
        products = [X.__matmul__ for X in slices]
        return cls(terms, scale, bits, products, [X.T.__matmul__ for X in slices])


def compute_slice_bits(shape: tuple[int, ...]) -> int:
    """Return the maximum bits per slice for which a sum along a row or a column is exact."""
    return (_MANTISSA_BITS - max(shape).bit_length()) // 2


def compute_unit_scale(max_magnitude: Array) -> Array:
    return np.ldexp(1.0, np.minimum(-np.frexp(max_magnitude)[1], _MAX_SCALE_EXPONENT))


def split_into_slices(values: Array, bits: int) -> list[Array]:
    """Split `values` within ±1 into multiples of 2^-bits, 2^-2bits and so on, and a remainder."""
    slices, remainder = [], values
    for exponent in range(bits, (_EXACT_SLICE_COUNT + 1) * bits, bits):
        rounding_constant = 1.5 * 2.0 ** (_MANTISSA_BITS - 1 - exponent)  # its ulp is 2^-exponent
        leading = remainder + rounding_constant
        leading -= rounding_constant
        slices.append(leading)
        remainder = remainder - leading
    return [*slices, remainder]


def slice_dense(X: Array, terms: Array | slice = slice(None)) -> SlicedMatrix:
    X = np.asarray(X, np.float64)
    scale, bits = compute_unit_scale(np.abs(X).max(axis=0)), compute_slice_bits(X.shape)
    return SlicedMatrix.from_matrices(terms, scale, bits, split_into_slices(X * scale, bits))


def compute_compensated_gradient(
    row_blocks: Iterable[tuple[slice, Sequence[SlicedMatrix]]],
    Y: Array,
    weights: Array | None,
    scaling: ColumnScaling,
    model: Array,
    target: int,
) -> Array:
    """Compute the compensated gradient for X given as row blocks, each a sum of sliced matrices.

    It reads unshifted values, because x - shift rounds. Scales are powers of two, so are exact.
    """
    n = len(model) - 1
    scale, target_scale = scaling.scale[:n], scaling.scale[n + 1 + target]
    high, low = np.zeros((2, n + 1))
    for rows, parts in row_blocks:
        r = two_sum(model[n] * target_scale, -target_scale * Y[target, rows])
        for part in parts:
            w = model[:n][part.terms] / part.scale * target_scale
            fitted = _multiply_slices(part.products, part.bits, (w, np.zeros(len(w))))
            r = add_pairs(r, fitted)
        r = two_sum(*r)  # renormalize: after cancellation the low part may exceed the high part
        if weights is not None:
            r = _multiply_pair(r, weights[rows])

        for part in parts:
            terms, ratio = part.terms, scale[part.terms] / part.scale
            sums, errors = _multiply_slices(part.transposed_products, part.bits, r)
            accumulated = high[:n][terms], low[:n][terms]
            high[:n][terms], low[:n][terms] = add_pairs(accumulated, (sums * ratio, errors * ratio))
        bits = compute_slice_bits(r[0].shape)
        r_sum = _multiply_slices([lambda R: R.sum(axis=0, keepdims=True)], bits, r)
        high[n:], low[n:] = add_pairs((high[n:], low[n:]), r_sum)

    shifts = _multiply_pair((high[n:], low[n:]), -scaling.shift[:n] * scale)
    high[:n], low[:n] = add_pairs((high[:n], low[:n]), shifts)
    return np.array(two_sum(high, low))


def add_products(start: Array | float, rows: Array, vector: Array) -> DoubleDouble:
    """Return start + rows @ vector as high + low, for a short vector."""
    zeros = np.zeros(len(rows))
    total = start + zeros, zeros
    for column, value in zip(rows.T, vector, strict=True):
        total = add_pairs(
            total, _multiply_pair((np.ascontiguousarray(column), zeros), zeros + value)
        )
    return two_sum(*total)


def _multiply_slices(
    slices: Sequence[MatrixProduct], bits: int, vector: DoubleDouble
) -> DoubleDouble:
    scale = compute_unit_scale(np.abs(vector[0]).max(initial=0))
    V = np.array(split_into_slices(vector[0] * scale, bits))
    V[-1] += vector[1] * scale
    high = low = np.zeros(1)
    for i, multiply in enumerate(slices):
        for j, term in enumerate(multiply(V.T).T):
            if i + j < _EXACT_SLICE_COUNT:
                high, error = two_sum(high, term)
                low = low + error
            else:  # the term is so small that its rounding error is negligible
                low = low + term
    return high / scale, low / scale


def add_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    high, error = two_sum(a[0], b[0])
    return high, error + (a[1] + b[1])


def _multiply_pair(a: DoubleDouble, b: Array) -> DoubleDouble:
    """Return Dekker's product, which multiplies the mantissa halves of two numbers exactly."""
    (a1, a2), (b1, b2), product = _split_mantissa(a[0]), _split_mantissa(b), a[0] * b
    error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    return product, error + a[1] * b


def _split_mantissa(values: Array) -> DoubleDouble:
    """Split with a bit mask, because the usual multiplication by 2²⁷ + 1 can overflow."""
    leading = (values.view(np.int64) & _HIGH_HALF_MASK).view(np.float64)
    return leading, values - leading
