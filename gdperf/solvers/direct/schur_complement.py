"""A direct method for sparse data in which one category has most of the columns.

A category's levels share no row, so their block D of the uncentered Gram matrix is diagonal:

    G = [D  B]    and the Schur complement    S = C - BᵀD⁻¹B
        [Bᵀ C]

has a row and a column only for each of the other columns. Pivoted Cholesky of S splits off the weak
directions, and `rank_revealing_qr.py` resolves those from the data and minimizes the norm.

Centering would fill in D. So G is that of the uncentered sparse columns, the centered dense ones
and the constant. Its coefficients φ equal θ, except for the constant's: θₙ = φₙ + μᵀφ.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm, compute_row_norms, dot
from gdperf.backends.protocol import SparseProtocol
from gdperf.solvers.direct.one_hot import compute_deflated_candidate
from gdperf.solvers.direct.rank_revealing_qr import (
    ColumnSplit,
    compute_candidate_from_split,
)
from gdperf.solvers.factors import (
    HESSIAN_ROUNDING,
    MAX_INVERSE_NORM,
    build_substitution_solver,
    get_probes,
)
from gdperf.solvers.fallback import MethodAttempt, MethodNotApplicableError
from gdperf.solvers.implicit_system import (
    build_implicit_equation,
    compute_centering_offsets,
    has_memory_for_directions,
)
from gdperf.solvers.iterative_refinement import CandidateSolution
from gdperf.solvers.objective import Objective
from gdperf.solvers.projections import combine_rows
from gdperf.solvers.schur_selection import (
    compute_min_diagonal_size,
    estimate_cg_nanoseconds,
    estimate_qr_nanoseconds,
)
from gdperf.solvers.solution import LeastSquaresProblem

_MIN_PIVOT = 1e-8  # higher than for a dense H, since the sums in G are sequential
_MAX_NULL_SIGMA = 1e-13  # the direct methods hold nine digits down to this singular value


def iterate_schur_attempts(problem: LeastSquaresProblem) -> Iterator[MethodAttempt]:
    """Yield this method, if X has a diagonal block that makes it faster than conjugate gradient."""
    backend, shape = problem.backend, problem.backend.shape
    if not isinstance(backend, SparseProtocol):
        return
    if len(terms := backend.find_disjoint_terms(compute_min_diagonal_size(shape))):
        max_nanoseconds = estimate_cg_nanoseconds(shape)
        compute = partial(compute_schur_candidate, problem, backend, terms, max_nanoseconds)
        yield MethodAttempt("schur complement", compute)


def compute_schur_candidate(
    problem: LeastSquaresProblem,
    backend: SparseProtocol,
    disjoint_terms: Array,
    max_nanoseconds: float = math.inf,
) -> CandidateSolution:
    """Solve by eliminating `disjoint_terms`, which are sparse columns that share no row.

    Raises MethodNotApplicableError if resolving the weak directions would take longer than
    `max_nanoseconds`, or more memory than is available.
    """
    objective = Objective.from_moments(problem)
    equation = build_implicit_equation(objective)
    complement = _SchurComplement(objective, backend, disjoint_terms)
    # The rounding of X itself can make a pivot as large as the sum of the columns' squared errors.
    min_pivot = max(_MIN_PIVOT, float(np.sum(objective.noise**2)))
    factor = _BlockFactor(complement, min_pivot)
    # Pivots can overestimate λ_min, so the strong columns are tested too.
    while (inverse_norm := compute_norm(factor.solve_rows(objective.probes))) > MAX_INVERSE_NORM:
        min_pivot *= 100
        factor = _BlockFactor(complement, min_pivot)

    weak_count = len(factor.weak_terms)
    if not has_memory_for_directions(weak_count, objective.n + 1):
        raise MethodNotApplicableError(f"{weak_count:,} weak directions do not fit in memory")

    def reorthogonalize_rows(rows: Array) -> Array:
        return rows - factor.solve_rows(objective.apply_hessian_to_rows(rows))

    def compute_candidate(rows: Array) -> CandidateSolution:
        rounding = HESSIAN_ROUNDING * math.sqrt(backend.shape.m)  # of a sequential sum in G
        error, contraction = rounding * math.sqrt(inverse_norm), rounding * inverse_norm
        solve = factor.solve_rows
        split = ColumnSplit(solve, solve, rows, error, reorthogonalize_rows, contraction)
        candidate = compute_candidate_from_split(equation, split)
        # θ is one step from 0 by the factor, so the next step's size measures the contraction.
        return candidate._replace(last_step_norms=compute_row_norms(candidate.thetas))

    no_rows = np.empty((0, objective.n + 1))
    if not weak_count:
        return compute_candidate(no_rows)
    if not problem.alpha:
        N = _find_indicator_null_space(objective, backend, complement, min_pivot)
        if len(N) == weak_count:
            return compute_deflated_candidate(partial(compute_candidate, no_rows), N)
    if estimate_qr_nanoseconds(backend.shape, weak_count) > max_nanoseconds:
        raise MethodNotApplicableError(f"{weak_count:,} weak directions would take too long")
    # Refinement cannot correct an error in a null vector, so the rounding of G is removed first.
    return compute_candidate(reorthogonalize_rows(factor.compute_weak_directions()))


def _find_indicator_null_space(
    objective: Objective, backend: SparseProtocol, complement: _SchurComplement, min_pivot: float
) -> Array:
    """Return orthonormal null vectors that involve no numeric column, or none if any is inexact.

    One-hot blocks and nested categories have many such vectors. They come from counts, which have
    no summation error. A few random combinations test them all, where QR would multiply X by each.
    """
    numeric_terms = backend.find_numeric_terms()
    factor = _BlockFactor(complement, min_pivot, excluded_terms=numeric_terms)
    rows = factor.compute_weak_directions()[~np.isin(factor.weak_terms, numeric_terms)]
    if not len(N := linalg.orthonormalize_rows(rows)):
        return N
    # With the probes, this estimates the Frobenius norm of ZNᵀ, which bounds its singular values.
    probes = get_probes(len(N))
    combinations = N if len(N) <= len(probes) else combine_rows(N, probes)
    return N if compute_norm(objective.compute_r_factor(combinations)) <= _MAX_NULL_SIGMA else N[:0]


class _SchurComplement:
    """The blocks of G.

    Attributes
    ----------
    terms
        The nonconstant columns outside D, in the order of S. The constant is among them.
    offsets
        μ, which is 0 for the dense columns and the constant.
    inverse_roots, W
        D^-½ and D^-½ B. Both have a row for every column of Z, which is 0 outside D.
    S
        C - WᵀW, in its upper triangle.
    """

    def __init__(
        self, objective: Objective, backend: SparseProtocol, disjoint_terms: Array
    ) -> None:
        n, is_nonconstant = objective.n, objective.nonconstant_mask
        is_eliminated, is_dense = np.zeros((2, n + 1), bool)
        is_eliminated[disjoint_terms], is_dense[backend.dense_terms] = True, True
        self.terms = terms = np.flatnonzero(is_nonconstant & ~is_eliminated)
        self.offsets = np.where(is_dense, 0, compute_centering_offsets(objective))

        G = backend.compute_sparse_gram_columns(objective.scaling, objective.scale[:n], terms)
        G[terms, np.arange(len(terms))] += objective.penalty[terms]
        if len(dense_terms := np.flatnonzero(is_dense & is_nonconstant)):
            # A centered column has the same product with a sparse one, centered or not.
            unit_rows = np.zeros((len(dense_terms), n + 1))
            unit_rows[np.arange(len(dense_terms)), dense_terms] = 1
            products = objective.apply_hessian_to_rows(unit_rows)
            G[:, is_dense[terms]], G[dense_terms] = products.T, products[:, terms]
        if is_nonconstant[n]:
            G[:, -1], G[n, -1] = self.offsets, 1

        C, D = G[terms], 1 + self.offsets**2  # H has a unit diagonal
        self.inverse_roots = (is_eliminated & is_nonconstant) / np.sqrt(D)
        self.W = np.multiply(G, self.inverse_roots[:, None], out=G)
        WtW = np.zeros(C.shape)
        if len(terms):
            linalg.add_gram(WtW, self.W)
        self.S = C - WtW


class _BlockFactor:
    """The factor of G on the strong columns: those of D, and those of S with a large pivot."""

    def __init__(
        self, complement: _SchurComplement, min_pivot: float, excluded_terms: Array | None = None
    ) -> None:
        """`excluded_terms` count as weak, and no other column is regressed on them."""
        self._complement, S = complement, complement.S
        if excluded_terms is not None:
            is_included = ~np.isin(complement.terms, excluded_terms)
            S = S * np.outer(is_included, is_included)
        self._L, self._order, self._rank = S, np.arange(len(S)), 0
        if S.diagonal().max(initial=0) > min_pivot:  # LAPACK accepts any positive first pivot
            self._L, self._order, self._rank = linalg.factor_pivoted_cholesky(S, min_pivot)
        self.weak_terms = complement.terms[self._order[self._rank :]]
        strong_factor = np.asfortranarray(self._L[: self._rank, : self._rank])
        self._solve_strong = build_substitution_solver(strong_factor)

    def solve_rows(self, rows: Array) -> Array:
        """Solve Hθ = b on the strong columns, for each row b."""
        complement, strong = self._complement, self._order[: self._rank]
        b = rows + rows[..., -1:] * complement.offsets
        eliminated = b * complement.inverse_roots
        reduced = b[..., complement.terms] - _multiply_rows(complement.W.T, eliminated)
        solution = np.zeros(reduced.shape)
        if self._rank:
            solution[..., strong] = self._solve_strong(reduced[..., strong])
        return self._substitute_back(solution, eliminated)

    def compute_weak_directions(self) -> Array:
        """Return θ for each weak column minus its regression on the strong ones."""
        if not self._rank:
            return self._substitute_back(np.eye(len(self._order)), 0.0)
        rows = linalg.compute_residual_directions(self._L, self._order, self._rank)
        return self._substitute_back(rows, 0.0)

    def _substitute_back(self, solution: Array, eliminated: Array | float) -> Array:
        """Return θ, given φ on the columns of S, and D^-½ times the right-hand side."""
        complement = self._complement
        theta = (eliminated - _multiply_rows(complement.W, solution)) * complement.inverse_roots
        theta[..., complement.terms] = solution
        theta[..., -1] += dot(theta, complement.offsets)
        return theta


def _multiply_rows(M: Array, rows: Array) -> Array:
    """Return rows Mᵀ. BLAS rejects an empty operand."""
    return linalg.multiply_rows(M, rows) if M.size and rows.size else rows @ M.T
