"""Merging the sufficient statistics of disjoint row subsets, each with its own column scaling.

With one shared scaling, a single outlier would move the shift far from all the other rows, and a
column that is constant outside one fold would have a spread of pure rounding error.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from gdperf.backends.protocol import ColumnStatistics, InMemoryBackend, merge_column_statistics
from gdperf.backends.sufficient_statistics import SufficientStatistics, merge_sufficient_statistics
from gdperf.errors import InputError
from gdperf.memory import fits_in_memory
from gdperf.solvers.memory_estimates import estimate_statistics_bytes
from gdperf.solvers.scaling_selection import build_scaling, compute_statistics
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem

type SubsetStatistics = SufficientStatistics | None  # None for rows with zero total weight
type _StatisticsPass = Callable[[LeastSquaresProblem], SufficientStatistics]

_TYPICAL_SCALED_SPREAD = 0.75  # scaling brings a column's spread to between 1/2 and 1
_MERGE_MATRIX_COUNT = 4  # the running sum, the next sum, a rescaled part and its temporary
_MAX_TOTAL_WEIGHT = 1e190  # within the range that `compute_statistics` accepts


class _BlockScalingError(Exception):
    """A block has invalid values, or a total weight that is out of range on its own."""


def compute_statistics_by_block(
    problem: LeastSquaresProblem, standardize: bool = True
) -> SufficientStatistics:
    """Return the same as `compute_statistics`, with each Dask block in a scaling of its own.

    A shared scaling needs a sample first, which on a cluster is one more round trip, and one more
    pass if the sample was unrepresentative. It is the fallback, and reports invalid input.
    """
    statistics = None
    if standardize and problem.backend.count_resident_results():
        statistics = reduce_block_statistics(problem, compute_statistics)
    return statistics or compute_statistics(problem, standardize)


def reduce_block_statistics(
    problem: LeastSquaresProblem, compute: _StatisticsPass
) -> SufficientStatistics | None:
    """Merge the results of `compute` on each block. Return None if a shared scaling is needed."""
    backend, centered = problem.backend, problem.fit_intercept
    matrix_count = backend.count_resident_results() + _MERGE_MATRIX_COUNT
    if not fits_in_memory(matrix_count * estimate_statistics_bytes(backend.shape)):
        return None
    work = partial(_compute_block_statistics, compute, centered)
    try:
        statistics = backend.reduce_blocks(work, partial(merge_with_rescaling, centered))
    except _BlockScalingError:
        return None
    return statistics if statistics and _is_in_range(statistics) else None


def _compute_block_statistics(
    compute: _StatisticsPass, centered: bool, block: InMemoryBackend
) -> SubsetStatistics:
    has_zero_weight = block.weights is not None and not block.weights.any()
    if has_zero_weight and np.isfinite(block.compute_column_statistics(False).spread).all():
        return None
    try:
        return compute(LeastSquaresProblem(block, centered))
    except ColumnError, InputError:
        raise _BlockScalingError from None


def _is_in_range(statistics: SufficientStatistics) -> bool:
    is_finite = np.isfinite(statistics.moments.squares).all()
    return bool(is_finite and statistics.gram[-1, -1] < _MAX_TOTAL_WEIGHT)


def merge_with_rescaling(centered: bool, parts: Sequence[SubsetStatistics]) -> SubsetStatistics:
    """Return the statistics of the union of `parts`, in a scaling chosen for the union.

    Pass `centered=True` for a fit with an intercept.
    """
    nonempty_parts = [part for part in parts if part is not None]
    if len(nonempty_parts) < 2:
        return nonempty_parts[0] if nonempty_parts else None
    column_statistics = merge_column_statistics([*map(derive_column_statistics, nonempty_parts)])
    scaling = build_scaling(column_statistics, len(nonempty_parts[0].gram) - 1, centered)
    rescaled_parts = (part.to_scaling(scaling) for part in nonempty_parts)  # one copy at a time
    return reduce(lambda total, part: merge_sufficient_statistics([total, part]), rescaled_parts)


def compute_complements(
    centered: bool, parts: Sequence[SubsetStatistics]
) -> list[SubsetStatistics]:
    """Return the merge of all the others for each part. total - part would cancel at an outlier."""

    def merge_pair(first: SubsetStatistics, second: SubsetStatistics) -> SubsetStatistics:
        return merge_with_rescaling(centered, [first, second])

    prefixes = accumulate([None, *parts[:-1]], merge_pair)
    suffixes = [*accumulate([None, *parts[:0:-1]], merge_pair)][::-1]
    return list(map(merge_pair, prefixes, suffixes, strict=False))


def derive_column_statistics(statistics: SufficientStatistics) -> ColumnStatistics:
    """Return the exact column means, and spreads to within a factor of 2, with no pass."""
    moments, weight = statistics.moments, statistics.gram[-1, -1]
    spread = np.where(moments.squares > 0, _TYPICAL_SCALED_SPREAD / moments.scaling.scale, 0)
    return ColumnStatistics(weight, moments.compute_means(weight), spread)
