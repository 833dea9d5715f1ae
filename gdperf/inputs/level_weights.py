"""The training weight of each level of the categorical columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from gdperf.arrays import Array, split_range
from gdperf.backends.sparse.blocks import OneHotBlock
from gdperf.backends.sparse.split_matrix import SplitMatrix
from gdperf.inputs.schema import Schema

# By the index of each categorical column: the total sample_weight of each level, and last that of
# the missing values. It holds only built-in types and arrays, because estimators pickle it.
type LevelWeights = Mapping[int, Array]

_COUNT_BLOCK_ROWS = 1 << 16  # np.bincount converts codes to intp; this many stay in cache


def count_level_weights(matrix: object, schema: Schema, weights: Array | None) -> LevelWeights:
    """Sum `weights` by level, for a matrix and a schema that `read_features` returned."""
    if not schema.levels:
        return {}
    assert isinstance(matrix, SplitMatrix)
    assert isinstance(matrix.sparse, OneHotBlock)
    codes_by_first_term = dict(zip(matrix.sparse.starts.tolist(), matrix.sparse.codes, strict=True))
    level_weights = {}
    for column, terms in schema.iterate_categories():
        level_count = terms.stop - terms.start
        codes = codes_by_first_term[terms.start] if level_count else np.full(matrix.shape[0], -1)
        level_weights[column] = _sum_weights_by_code(codes, weights, level_count)
    return level_weights


def merge_level_weights(parts: Sequence[LevelWeights]) -> LevelWeights:
    """Add the weights of disjoint rows. The last part may have appended levels to a column."""
    merged = {column: weights.copy() for column, weights in parts[-1].items()}
    for part in parts[:-1]:
        for column, weights in part.items():
            merged[column][: len(weights) - 1] += weights[:-1]
            merged[column][-1] += weights[-1]
    return merged


def _sum_weights_by_code(codes: Array, weights: Array | None, level_count: int) -> Array:
    totals = np.zeros(level_count + 1)
    for rows in split_range(0, len(codes), max(_COUNT_BLOCK_ROWS, 4 * level_count)):
        bins = np.add(codes[rows], 1, dtype=np.intp)
        totals += np.bincount(bins, None if weights is None else weights[rows], len(totals))
    return np.append(totals[1:], totals[0])
