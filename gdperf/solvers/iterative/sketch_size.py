"""The sketch size for measuring the remaining loss. The cost model imports it, so keep it light."""

import math
from functools import partial

from gdperf.backends.shape import ProblemShape
from gdperf.solvers.method_selection import MIXING_PASSES, find_cheapest_sketch

# A sketch has at least this many rows for each feature. With fewer, each step gains too little.
_MIN_ROWS_PER_FEATURE = 2
# Beyond this, mixing the rows costs more than multiplying the mixed ones.
_MAX_COMPRESSION_RATIO = 32
_TYPICAL_REDUCTION = 20  # of the remaining loss, between the first measurement and `tol`
_OVERHEAD_PASSES = MIXING_PASSES + 1  # and the first gradient


def select_compression_ratio(shape: ProblemShape) -> int | None:
    """Return how many rows to mix into one, or None if XᵀX itself costs fewer operations."""
    max_ratio = min(max(shape.m // (_MIN_ROWS_PER_FEATURE * shape.n), 1), _MAX_COMPRESSION_RATIO)
    return find_cheapest_sketch(shape, max_ratio, partial(estimate_pass_count, shape))


def estimate_pass_count(shape: ProblemShape, compression_ratio: int) -> float:
    """Return the typical number of passes over X for the preconditioned steps."""
    contraction = compute_distortion(shape, compression_ratio) ** 2  # of the excess loss, per step
    step_count = math.log(_TYPICAL_REDUCTION) / -math.log(contraction) if contraction else 1
    return step_count + _OVERHEAD_PASSES


def compute_distortion(shape: ProblemShape, compression_ratio: int) -> float:
    """Return δ such that mixing changes |Zv| by a factor of 1 ± δ at most (Marchenko-Pastur)."""
    return math.sqrt(shape.n * (compression_ratio - 1) / shape.m)
