"""The null space of X, found with a quantized Gram matrix and without the float64 XᵀX.

The quantized matrix shows only which columns may take part in a dependence. Rank-revealing QR of
those columns then decides, in float64 and by its usual thresholds. A dependence that is missed
leaves the deflated matrix nearly singular, which the caller tests.
"""

import math
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm, compute_row_norms, divide_where, dot
from gdperf.backends.protocol import SketchingProtocol
from gdperf.backends.sufficient_statistics import ColumnMoments
from gdperf.memory import fits_in_memory
from gdperf.solvers.column_subsets import select_columns
from gdperf.solvers.direct import rank_revealing_qr as qr
from gdperf.solvers.direct.cholesky import factorize_hessian
from gdperf.solvers.factors import MAX_INVERSE_NORM, Factor
from gdperf.solvers.fallback import MethodNotApplicableError
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.memory_estimates import estimate_gram_bytes
from gdperf.solvers.minimum_norm import MinimumNormProjection, is_norm_unreliable
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows, project_onto

# Of the largest entry of a near-null vector. Quantization noise rarely exceeds it.
_MIN_RELATIVE_LOADING = 1e-3
_EXTRA_COLUMN_FRACTION = 0.25  # also tested, since the loadings come from only a few probes
# The mixed rows are few enough that their float64 Gram matrix costs at most an eighth of XᵀX.
_MIXED_ROWS_PER_FEATURE, _MIN_COMPRESSION_RATIO = 2, 8
_MAX_COMPRESSION_RATIO = 64  # more saves no time, and rare levels would share a mixed row
_MAX_MIXED_NULLITY = 16  # more weak directions over all the columns are seldom exactly null
# Above this |H⁻¹|, the errors in a null vector's other entries can reach the ninth digit of θ.
_MAX_ORTHOGONAL_INVERSE_NORM = 1e6


class NullSpace(NamedTuple):
    """Directions of θ that change no prediction beyond float64 rounding."""

    rows: Array  # their images under Z are orthogonal
    sigma: Array  # the norms of those images
    projection: MinimumNormProjection

    def attach_to(self, candidate: CandidateSolution) -> CandidateSolution:
        """Record this null space in the factor of a solution on its complement.

        Raises MethodNotApplicableError if a target depends on one of the directions, or if their
        rounding errors could reach nine digits of the solution.
        """
        objective, thetas, factor, *_ = candidate
        assert factor is not None
        rank = objective.nonconstant_feature_count - len(self.rows)
        relative_sigma = self.sigma / compute_row_norms(self.rows)
        if (resolved := relative_sigma > qr.MIN_RELATIVE_SIGMA).any():
            # Regression on the other columns too would shorten the images by about this factor.
            m, n = objective.backend.shape[:2]
            rows, sigma = self.rows[resolved], self.sigma[resolved] * math.sqrt(max(m - n, 1) / m)
            if qr.find_target_directions(objective, thetas, rows, sigma, rank).any():
                raise MethodNotApplicableError("a target depends on nearly dependent columns of X")
        N, M = self.projection
        if is_norm_unreliable(
            objective, thetas, combine_rows(N, project_onto(M, objective.probes))
        ):
            raise MethodNotApplicableError("dependent columns of X have negligible terms in θ")
        factor = factor._replace(rank=rank, truncation_error=compute_norm(relative_sigma))
        return candidate._replace(factor=factor)


def find_null_space(
    objective: Objective, backend: SketchingProtocol, weak_vectors: Array
) -> NullSpace | None:
    """Return the null space, or None if a search that is much cheaper than XᵀX finds none.

    `weak_vectors` are the probes, projected on the near-null space of the quantized matrix.
    Raises MethodNotApplicableError if the search shows that X is too ill-conditioned for int16.
    """
    m, n = backend.shape[:2]
    columns = _select_candidate_columns(weak_vectors[:, :n])
    # The copy takes at most a third of X's memory, plus that of one n x n matrix.
    is_small = len(columns) <= n * min(1 / 3 + n / m, 2 / 3)
    can_copy = is_small and _has_memory(backend, m * len(columns))
    if can_copy and (null_space := _search_columns(objective, backend, columns)):
        return null_space
    ratio = min(m // (_MIXED_ROWS_PER_FEATURE * (n + 16)), _MAX_COMPRESSION_RATIO)
    weak_count = compute_norm(weak_vectors) ** 2
    is_cheap = ratio >= _MIN_COMPRESSION_RATIO and weak_count <= _MAX_MIXED_NULLITY
    if is_cheap and _has_memory(backend, m * n // ratio):
        return _search_mixed_rows(objective, backend, ratio)
    return None


def _select_candidate_columns(weak_vectors: Array) -> Array:
    """Return the ascending indices of the columns with the largest entries in `weak_vectors`."""
    loadings = compute_row_norms(weak_vectors.T)
    large_count = np.count_nonzero(loadings > _MIN_RELATIVE_LOADING * loadings.max())
    columns = np.argsort(-loadings)[: math.ceil(large_count * (1 + _EXTRA_COLUMN_FRACTION))]
    return np.sort(columns[loadings[columns] > 0])


def _has_memory(backend: SketchingProtocol, element_count: int) -> bool:
    return fits_in_memory(8.0 * element_count + estimate_gram_bytes(backend.shape))


def _search_columns(
    objective: Objective, backend: SketchingProtocol, columns: Array
) -> NullSpace | None:
    """Return the null space of `columns` of X, from all the rows."""
    subset = select_columns(backend, columns)
    scaling = objective.scaling
    scaling = scaling.select_columns(np.r_[columns, objective.n : len(scaling.shift)])
    statistics = subset.compute_sufficient_statistics(scaling)
    system = NormalSystem.from_statistics(objective.problem._replace(backend=subset), statistics)
    factor = _factorize_subproblem(system)
    if factor.null_space is None or not len(rows := factor.null_space):
        return None
    sigma = np.zeros(len(rows))
    if factor.truncation_error > qr.MIN_RELATIVE_SIGMA * math.sqrt(len(rows)):  # not all exact
        rows, sigma = qr.compute_singular_directions(system.objective, rows)
    return _embed_null_space(objective, system.objective, columns, rows, sigma, factor.sensitivity)


def _search_mixed_rows(
    objective: Objective, backend: SketchingProtocol, ratio: int
) -> NullSpace | None:
    """Return the null space of a float64 sketch, after confirming it on all the rows."""
    problem, scaling = objective.problem, objective.scaling
    sketch = backend.mix_rows(scaling, ratio)
    statistics = sketch.compute_sufficient_statistics(scaling)
    system = NormalSystem.from_statistics(problem._replace(backend=sketch), statistics)
    factor = _factorize_subproblem(system)
    if factor.null_space is None or not len(factor.null_space):
        return None
    sums, _, squares = backend.compute_moments(scaling)
    exact = Objective(problem, ColumnMoments(scaling, sums, squares))
    rows = _to_theta(exact, system.objective.to_scaled_coefficients(factor.null_space))
    rows, sigma = qr.compute_singular_directions(exact, linalg.orthonormalize_rows(rows))
    columns = np.arange(objective.n)
    return _embed_null_space(objective, exact, columns, rows, sigma, factor.sensitivity)


def _factorize_subproblem(system: NormalSystem) -> Factor:
    factor = factorize_hessian(system)
    if not (inverse_norm := compute_norm(factor.sensitivity)) < MAX_INVERSE_NORM:
        raise MethodNotApplicableError(f"XᵀX is nearly singular: |H⁻¹| is about {inverse_norm:.1e}")
    return factor


def _embed_null_space(
    objective: Objective,
    exact: Objective,
    columns: Array,
    rows: Array,
    sigma: Array,
    sensitivity: Array,
) -> NullSpace:
    """Convert `rows` from the θ of `exact`, which has only `columns`, to that of `objective`.

    The column norms of `objective` are approximate, so the minimum norm is that of `exact`.
    """
    # Some of the columns or rows determine an inexact dependence to fewer than nine digits.
    if (sigma > qr.estimate_summation_error(objective) * compute_row_norms(rows)).any():
        raise MethodNotApplicableError("columns of X are nearly, but not exactly, dependent")
    N = M = linalg.orthonormalize_rows(rows)
    if compute_norm(sensitivity) > _MAX_ORTHOGONAL_INVERSE_NORM:
        N, M = MinimumNormProjection.from_weighted_norm(exact, N, sensitivity, compute_norm(sigma))

    def embed_directions(directions: Array) -> Array:
        V = np.zeros((len(directions), objective.n + 1))
        V[:, np.append(columns, -1)] = exact.to_scaled_coefficients(directions)
        return _to_theta(objective, V)

    coordinates = np.zeros((len(M), objective.n + 1))
    coordinates[:, columns] = (M * exact.column_norms)[:, :-1] * objective.scale[columns]
    projection = MinimumNormProjection(embed_directions(N), coordinates)
    return NullSpace(embed_directions(rows), sigma, projection)


def _to_theta(objective: Objective, V: Array) -> Array:
    """Return the inverse of `objective.to_scaled_coefficients`. Overwrites V."""
    V[:, -1] += dot(V, objective.mean)
    return divide_where(V, objective.scale, objective.nonconstant_mask)
