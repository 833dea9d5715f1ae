"""Finding nearly parallel columns from their products with a few random vectors.

Parallel columns have parallel products, so sorting the normalized products makes them adjacent.
"""

import numpy as np

from gdperf.arrays import EPSILON, Array, compute_row_norms

PROJECTION_COUNT = 4  # one SIMD vector in the sparse kernels; a false match has probability ~1e-18

# The distance between normalized products. Below the minimum it is the rounding error of exactly
# parallel columns. Above the maximum, conjugate gradient resolves the small singular value itself.
_MIN_DISTANCE, _MAX_DISTANCE = 16 * EPSILON, 1e-6


def find_nearly_parallel(products: Array) -> Array:
    """Return the indices of the columns that are nearly, but not exactly, parallel to another.

    `products` has a row for each column. An empty column's row is zero, and is ignored.
    """
    norms = compute_row_norms(products)
    columns = np.flatnonzero(norms > 0)
    keys = np.abs(products[columns, 0]) / norms[columns]
    order = np.argsort(keys)
    columns, keys = columns[order], keys[order]

    def normalize_products(indices: Array) -> Array:
        return products[indices] / np.copysign(norms[indices], products[indices, 0])[:, None]

    matches = []
    for offset in (1, 2):  # an unrelated key can fall between those of a pair
        candidates = np.flatnonzero(keys[offset:] - keys[:-offset] < _MAX_DISTANCE)
        first, second = columns[candidates], columns[candidates + offset]
        distances = compute_row_norms(normalize_products(first) - normalize_products(second))
        is_match = (distances > _MIN_DISTANCE) & (distances < _MAX_DISTANCE)
        matches += [first[is_match], second[is_match]]
    return np.unique(np.concatenate(matches))
