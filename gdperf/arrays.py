"""Types, constants and small operations shared by all the numerical code."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

EPSILON = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)  # the smallest positive normal number
# Below this, BLAS is single-threaded and has the lowest overhead.
MIN_BLAS_THREADED_ELEMENTS = 10_000


def dot(rows: Array, vector: Array) -> Any:
    """Return rows @ vector, without BLAS if large: its threads would busy-wait in the next pass."""
    if rows.size < MIN_BLAS_THREADED_ELEMENTS:
        return rows.dot(vector)  # which has less overhead than `@`
    return np.einsum("...i,i", rows, vector)


def compute_norm(values: Array) -> float:
    """Return np.linalg.norm(values) without its overhead, which is measurable in small fits."""
    flat = values.ravel()
    return math.sqrt(dot(flat, flat))


def sum_row_squares(rows: Array) -> Array:
    if rows.size < MIN_BLAS_THREADED_ELEMENTS:
        return np.vecdot(rows, rows)
    return np.einsum("...i,...i", rows, rows)


def compute_row_norms(rows: Array) -> Array:
    return np.sqrt(sum_row_squares(rows))


def divide_where(numerators: Array | float, denominators: Array, mask: Array) -> Array:
    """Return the quotients where `mask` is set, and 0 elsewhere."""
    result = np.zeros(np.broadcast(numerators, denominators).shape)
    return np.divide(numerators, denominators, out=result, where=mask)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum a + b and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    b_virtual = total - a
    return total, (a - (total - b_virtual)) + (b - b_virtual)


def split_range(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def sum_arrays(parts: Sequence[Array]) -> Array:
    return reduce(np.add, parts)
