"""Iterative refinement on an int16 XᵀX, for Dask blocks that are in the workers' memory.

It replaces most of the arithmetic by a few more passes, so it suits only data that is cheap to read
again. Rows are not mixed: that takes more passes still, and each is a round trip to the scheduler.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol, cast, runtime_checkable

import numpy as np
from numpy.linalg import LinAlgError

from gdperf.arrays import Array
from gdperf.backends.protocol import Backend, InMemoryBackend, SketchingProtocol
from gdperf.backends.shape import ProblemShape
from gdperf.backends.sufficient_statistics import SufficientStatistics
from gdperf.errors import InputError
from gdperf.solvers.factors import Factor, estimate_contraction_factor
from gdperf.solvers.fallback import MethodAttempt, MethodNotApplicableError
from gdperf.solvers.iterative.sketched import compute_quantized_statistics, factor_in_float32
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.method_selection import INT16_PRODUCT_COST, READ_COST
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.scaling_selection import compute_statistics
from gdperf.solvers.solution import ColumnError, LeastSquaresProblem
from gdperf.solvers.statistics_merging import reduce_block_statistics

METHOD_NAME = "iterative refinement on an int16 gram"

_TYPICAL_PASSES = 3
# The float64 operations that a thread performs during the round trips of the sample and of those
# passes, which take about 20 ms each.
_ROUND_TRIP_OPERATIONS = 1e9
_SAMPLE_ROWS_PER_FEATURE = 3  # these weaken a direction by up to 1 / (1 - 1/√3)², or 5.6
_MIN_CONTRACTION = 1e-2  # whatever the last step achieved, the next is assumed to gain two digits


@runtime_checkable
class PersistedProtocol(Backend, Protocol):
    """Blocks that may be in the memory of a cluster's workers."""

    def count_holding_threads(self) -> int:
        """Return the threads of the workers that hold X in memory, or 0 unless they hold it all."""

    def apply_to_first_block[Result](
        self, work: Callable[[InMemoryBackend], Result]
    ) -> Result | None:
        """Return the result of `work`, or None if the first block has no rows."""

    def factor_preconditioner(self, H: Array) -> Array: ...


def iterate_persisted_attempts(problem: LeastSquaresProblem) -> Iterator[MethodAttempt]:
    """Yield the method if it is faster than XᵀX, and a sample of rows is well conditioned."""
    backend = problem.backend
    # The storage is tested first, since testing a protocol takes a twentieth of a small fit.
    if backend.shape.storage != "remote" or not isinstance(backend, PersistedProtocol):
        return
    is_faster = _is_faster_than_gram(backend.shape, backend.count_holding_threads())
    if is_faster and _is_sample_well_conditioned(problem, backend):
        yield MethodAttempt(METHOD_NAME, partial(compute_persisted_candidate, problem))


def compute_persisted_candidate(problem: LeastSquaresProblem) -> CandidateSolution:
    statistics = reduce_block_statistics(problem, _compute_quantized_block)
    if statistics is None:
        raise MethodNotApplicableError("the sums of a block are not finite, or are out of range")
    return _solve_in_float32(problem, statistics)


def _is_faster_than_gram(shape: ProblemShape, thread_count: int) -> bool:
    m, n, k, *_ = shape
    saved_per_element = (1 - INT16_PRODUCT_COST) * n - _TYPICAL_PASSES * READ_COST * k
    return thread_count > 0 and saved_per_element * m * n / thread_count > _ROUND_TRIP_OPERATIONS


def _is_sample_well_conditioned(problem: LeastSquaresProblem, backend: PersistedProtocol) -> bool:
    """Detect dependent columns before the int16 pass, which cannot resolve them."""
    sample = backend.apply_to_first_block(partial(_sample_block, problem.fit_intercept))
    if sample is None:
        return False
    row_count, statistics = sample
    alpha = problem.alpha * row_count / backend.shape.m
    try:
        _solve_in_float32(problem._replace(alpha=alpha), statistics)
    except LinAlgError:
        return False
    return True


def _sample_block(
    centered: bool, block: InMemoryBackend
) -> tuple[int, SufficientStatistics] | None:
    """Return a sample's row count and statistics, or None if int16 does not apply to `block`."""
    if not isinstance(block, SketchingProtocol):
        return None
    sample = block.sample_rows(math.ceil(block.m / (_SAMPLE_ROWS_PER_FEATURE * block.n)))
    try:
        return sample.shape.m, compute_statistics(LeastSquaresProblem(sample, centered))
    except ColumnError, InputError:  # the float64 pass reports these
        return None


def _compute_quantized_block(problem: LeastSquaresProblem) -> SufficientStatistics:
    if not isinstance(problem.backend, SketchingProtocol):  # a sparse block among dense ones
        return compute_statistics(problem)
    return compute_quantized_statistics(problem, problem.backend, compression_ratio=1)


def _solve_in_float32(
    problem: LeastSquaresProblem, statistics: SufficientStatistics
) -> CandidateSolution:
    """Return the solution of `statistics`, with a factor for verification to refine it by."""
    system = NormalSystem.from_statistics(problem, statistics, dtype=np.float32)
    backend = cast(SketchingProtocol, problem.backend)  # only `factor_preconditioner` is called
    solver, thetas, sensitivity = factor_in_float32(system, backend)
    contraction = estimate_contraction_factor(sensitivity, float(np.finfo(np.float32).eps))
    rank = system.objective.nonconstant_feature_count
    factor = Factor(solver, sensitivity, max(contraction, _MIN_CONTRACTION), rank)
    return CandidateSolution(system.objective, thetas, factor)
