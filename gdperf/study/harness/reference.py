"""Reference fits for validation. They share no code with gdperf's solvers."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from gdperf.arrays import EPSILON, Array
from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import Problem

_MAX_ITERATIONS = 20_000  # scaled one-hot columns need a few hundred


@dataclass(frozen=True)
class ReferenceFit:
    fitted: Array
    coef: Array
    intercept: float
    rank: int | None = None
    condition: float | None = None  # of the standardized columns, excluding the null space
    raw_condition: float | None = None  # an upper bound for the unscaled columns


def compute_reference_fit(X: ArrayLike, y: Array, alpha: float = 0.0) -> ReferenceFit:
    """Fit by LAPACK's QR and SVD of the standardized columns Z, with minimum norm in Z."""
    Z = np.array(X, np.float64, order="F")
    m, n = Z.shape
    first_row = Z[0].copy()
    Z -= first_row  # so that a constant column becomes exactly zero
    mean = Z.mean(axis=0)
    Z -= mean
    norms = np.linalg.norm(Z, axis=0)
    scale = np.where(norms, norms, 1)
    Z /= scale

    target, R = scipy.linalg.qr_multiply(Z, y - y.mean())  # Qᵀy and R
    U, singular_values, Vt = scipy.linalg.svd(R, full_matrices=False)
    rank = _compute_rank(singular_values, m + n)
    U, singular_values, Vt = U[:, :rank], singular_values[:rank], Vt[:rank]
    if alpha:
        stacked = np.vstack([R, np.diag(alpha**0.5 / scale)])
        w = scipy.linalg.lstsq(stacked, np.append(target, np.zeros(n)))[0]
    else:
        w = Vt.T @ (U.T @ target / singular_values)

    coef = w / scale
    condition = singular_values[0] / singular_values[-1] if rank else 1.0
    scale_ratio = norms.max() / norms[norms > 0].min() if rank else 1.0
    return ReferenceFit(
        fitted=Z @ w + y.mean(),
        coef=coef,
        intercept=float(y.mean() - (first_row + mean) @ coef),
        rank=rank,
        condition=float(condition),
        raw_condition=float(condition * scale_ratio),
    )


def _compute_rank(singular_values: Array, size: int) -> int:
    tolerance = EPSILON * (50 + 10 * size**0.5)  # the SVD's error in a zero singular value
    return int(np.sum(singular_values > tolerance * singular_values.max(initial=0)))


def compute_sparse_reference_fit(X: sparse.csr_array, y: Array, alpha: float = 0.0) -> ReferenceFit:
    """Fit by lsmr to the limit of rounding error, solving for v in w = Pv.

    The preconditioner P scales each sparse column to unit norm. It orthonormalizes the dense
    columns, which may be nearly collinear, such as a year and its square.
    """
    X = sparse.csc_array(X, dtype=np.float64)
    m, n = X.shape
    is_dense = np.diff(X.indptr) > m / 2
    mean = X.mean(axis=0)
    dense_columns, sparse_columns = X[:, is_dense].toarray() - mean[is_dense], X[:, ~is_dense]

    penalized = np.vstack([dense_columns, alpha**0.5 * np.eye(dense_columns.shape[1])])
    norms = np.linalg.norm(penalized, axis=0)
    norms[norms <= m * EPSILON * np.abs(mean[is_dense])] = np.inf  # a constant column
    _, singular_values, Vt = scipy.linalg.svd(penalized / norms, full_matrices=False)
    rank = _compute_rank(singular_values, m)
    whitening = (Vt[:rank] / norms).T / singular_values[:rank]
    squared_norms = sparse_columns.power(2).sum(axis=0) + alpha
    scaling = sparse.diags_array(np.where(squared_norms, squared_norms, 1) ** -0.5)
    permutation = np.argsort(np.append(np.flatnonzero(is_dense), np.flatnonzero(~is_dense)))
    P = sparse.block_diag([whitening, scaling], format="csr")[permutation]

    A = sparse.hstack(
        [sparse.csr_array(dense_columns @ whitening), sparse_columns @ scaling], format="csr"
    )
    shift = A.mean(axis=0)
    stacked = LinearOperator(
        (m + n, A.shape[1]),
        lambda v: np.append(A @ v - shift @ v, alpha**0.5 * (P @ v)),
        lambda r: A.T @ r[:m] - shift * r[:m].sum() + alpha**0.5 * (P.T @ r[m:]),
    )
    target = np.append(y - y.mean(), np.zeros(n))
    v, _, iteration_count, *_ = lsmr(
        stacked, target, atol=1e-13, btol=1e-13, conlim=0, maxiter=_MAX_ITERATIONS
    )
    if iteration_count >= _MAX_ITERATIONS:
        raise InputError(
            f"the reference fit did not converge in {_MAX_ITERATIONS:,} iterations: the columns of "
            f"X are nearly collinear. Increase alpha={alpha:g}"
        )
    coef = P @ v
    return ReferenceFit(A @ v - shift @ v + y.mean(), coef, float(y.mean() - mean @ coef))


def attach_exact_solution(problem: Problem) -> Problem:
    """Return a small `problem` with the solution for its rounded data, by rational arithmetic."""
    table = np.column_stack([problem.X, np.ones(len(problem.y)), problem.y])
    exact = np.vectorize(Fraction, otypes=[object])(table)
    system = exact[:, :-1].T @ exact
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    solution = system[:, -1].astype(float)
    return replace(problem, coef=solution[:-1], intercept=solution[-1])
