"""The fit's calls to LAPACK and BLAS, apart from `@` on small arrays.

A symmetric matrix is held as the upper triangle of a row-major array, which LAPACK reads as the
lower triangle of its transpose. All calls go to SciPy's BLAS: NumPy loads a separate one, whose
idle threads would busy-wait on the cores that SciPy's threads need.

OpenBLAS's threaded `syrk` overruns its buffer on a large matrix and kills the process: on two
threads with AVX-512, from 16,000 columns. `potrf`, `pstrf` and `potri` all call it. So a large
matrix is processed in panels, through `gemm` and `trsm`, which do their own blocking.

`scipy.linalg.solve` and `inv` warn about an ill-conditioned matrix, and suppressing a warning is
not thread-safe. This module therefore calls the same LAPACK routines directly.
"""

import math

import numpy as np
from scipy.linalg import LinAlgError, blas, lapack, norm, qr, qr_multiply, solve_triangular, svd

from gdperf.arrays import Array, split_range

_MAX_UNBLOCKED_COLUMNS = 8_192  # about half the smallest size observed to crash
# `pstrf` passes `syrk` only 64 rows at a time, which was observed to be safe at 32,000 columns.
_MAX_UNBLOCKED_PIVOTED_COLUMNS = 24_000
_PANEL_COLUMNS = 1_024  # enough for BLAS to reach peak throughput
_WORKSPACE_PER_COLUMN = 64  # enough for LAPACK's blocked algorithms
_QR_BLOCK_COLUMNS = 32  # LAPACK's default block size for QR


def add_gram(total: Array, A: Array) -> None:
    """Add AᵀA to the upper triangle of a row-major float64 matrix."""
    if len(total) > _MAX_UNBLOCKED_COLUMNS:
        _add_gram_blocked(total, A, 1)
        return
    a, transposed = (A, True) if A.flags.f_contiguous else (A.T, False)
    blas.dsyrk(1, a, 1, total.T, trans=transposed, lower=True, overwrite_c=True)


def matmul(A: Array, B: Array) -> Array:
    """Return A @ B, without copying an operand that is C- or Fortran-contiguous."""
    a, transpose_a = (A, False) if A.flags.f_contiguous else (A.T, True)
    b, transpose_b = (B, False) if B.flags.f_contiguous else (B.T, True)
    return blas.dgemm(1, a, b, trans_a=transpose_a, trans_b=transpose_b)


def multiply_rows(M: Array, rows: Array) -> Array:
    """Return rows Mᵀ. One row uses GEMV, since GEMM would spend most of its time copying M."""
    if rows.size > M.shape[1]:
        return matmul(M, rows.T).T
    a, transposed = (M, False) if M.flags.f_contiguous else (M.T, True)
    return blas.dgemv(1, a, rows.ravel(), trans=transposed).reshape(*rows.shape[:-1], -1)


def multiply_symmetric(H: Array, rows: Array) -> Array:
    """Return rows H, for a vector or any stack of rows."""
    if rows.ndim == 1:  # a matrix-matrix product would start BLAS threads
        return blas.dsymv(1, H.T, rows, lower=True)
    return blas.dsymm(1, H.T, rows.reshape(-1, len(H)).T, lower=True).T.reshape(rows.shape)


def shift_gram(gram: Array, sums: Array, weight: float, offsets: Array) -> None:
    """Update a row-major AᵀA in place for `offsets` added to every row, given A's column `sums`.

    Σ (x + a)(y + b) = Σ xy + a (Σ y + b weight / 2) + (Σ x + a weight / 2) b.
    """
    blas.dsyr2(1, offsets, sums + offsets * (weight / 2), a=gram.T, lower=True, overwrite_a=True)


def factor_cholesky(H: Array) -> Array:
    """Return column-major L with LLᵀ = H, in H's dtype. Only its lower triangle is valid.

    Raises LinAlgError if H is not positive definite.
    """
    if len(H) > _MAX_UNBLOCKED_COLUMNS:
        return _factor_cholesky_blocked(H)
    potrf = lapack.spotrf if H.dtype == np.float32 else lapack.dpotrf
    lower, info = potrf(H.T, lower=True, clean=False)
    if info:
        raise LinAlgError("not positive definite")
    return lower


def factor_pivoted_cholesky(H: Array, min_pivot: float) -> tuple[Array, Array, int]:
    """Return L, the column order, and the rank: the number of pivots above `min_pivot`."""
    if len(H) > _MAX_UNBLOCKED_PIVOTED_COLUMNS:
        return _factor_pivoted_cholesky_blocked(H, min_pivot)
    lower, pivots, rank, _ = lapack.dpstrf(H.T, min_pivot, lower=True)
    return lower, pivots - 1, rank


def invert_positive_definite(H: Array) -> Array:
    """Return both triangles of H⁻¹. Raises LinAlgError if H is not positive definite."""
    if len(H) > _MAX_UNBLOCKED_COLUMNS:
        return _invert_blocked(H)
    lower = factor_cholesky(H)
    result, _ = lapack.get_lapack_funcs("potri", (lower,))(lower, lower=True, overwrite_c=True)
    return np.where(np.tri(len(H), dtype=bool), result, result.T)


def solve_positive_definite(H: Array, columns: Array) -> Array:
    """Return H⁻¹ @ columns. Raises LinAlgError if H is not positive definite."""
    return solve_cholesky(factor_cholesky(H), columns)


def solve_cholesky(L: Array, columns: Array) -> Array:
    """Return (LLᵀ)⁻¹ @ columns."""
    return lapack.dpotrs(L, columns, lower=True)[0]


def solve_lower(L: Array, vector: Array, transposed: bool = False) -> Array:
    """Return L⁻¹ @ vector or L⁻ᵀ @ vector, in L's dtype, without starting BLAS threads."""
    trsv = blas.dtrsv if L.dtype == np.float64 else blas.strsv
    return trsv(L, vector, lower=True, trans=transposed)


def solve_upper(R: Array, columns: Array, transposed: bool = False) -> Array:
    """Return R⁻¹ @ columns or R⁻ᵀ @ columns."""
    return solve_triangular(R, columns, trans=int(transposed), check_finite=False)


def invert_lower(L: Array) -> Array:
    """Return L⁻¹ in the lower triangle, overwriting a column-major L."""
    return lapack.get_lapack_funcs("trtri", (L,))(L, lower=True, overwrite_c=True)[0]


def compute_residual_directions(L: Array, order: Array, rank: int) -> Array:
    """Return a row for each column beyond a pivoted Cholesky's `rank`, minus its regression."""
    strong, weak = order[:rank], order[rank:]
    rows = np.zeros((len(weak), len(order)))
    rows[np.arange(len(weak)), weak] = 1
    rows[:, strong] = blas.dtrsm(-1, L[:rank, :rank], L[rank:, :rank], side=1, lower=True)
    return rows


def solve_shifted_systems(H: Array, shifts: Array, rows: Array) -> Array:
    """Return rows (H + shift I)⁻¹ for each shift, or NaN if that is indefinite. Overwrites H.

    H + shift I = Q (T + shift I) Qᵀ for a tridiagonal T, so each shift costs O(n).
    """
    workspace = _WORKSPACE_PER_COLUMN * max(len(H), len(shifts) * len(rows))
    packed, diagonal, off_diagonal, tau, _ = lapack.dsytrd(H.T, True, workspace, overwrite_a=True)
    reflectors = np.asfortranarray(packed[1:, :-1])

    def apply_Q(columns: Array, transpose: str) -> Array:
        trailing_rows, _, _ = lapack.dormqr("L", transpose, reflectors, tau, columns[1:], workspace)
        return np.vstack([columns[:1], trailing_rows])

    columns, solutions = apply_Q(rows.T, "T"), []
    for shift in shifts:
        *_, solution, info = lapack.dptsv(diagonal + shift, off_diagonal, columns)
        solutions.append(solution * np.nan if info else solution)
    return apply_Q(np.hstack(solutions), "N").T.reshape(len(shifts), *rows.shape)


def orthonormalize_rows(rows: Array) -> Array:
    """Return orthonormal rows with the same span as `rows`."""
    if not len(rows):
        return rows
    workspace = _WORKSPACE_PER_COLUMN * len(rows)
    reflectors, tau, _, _ = lapack.dgeqrf(rows.T, workspace)
    return lapack.dorgqr(reflectors, tau, workspace, overwrite_a=True)[0].T


def factor_pivoted_qr(A: Array, row_magnitudes: Array) -> tuple[Array, Array, Array]:
    """Return Q, R and the column order. Sorting the rows makes it row-wise backward stable."""
    order, Q = np.argsort(-row_magnitudes), np.empty(A.shape)
    Q[order], R, pivots = qr(A[order], mode="economic", pivoting=True, check_finite=False)
    return Q, R, pivots


def compute_r_factor(A: Array) -> Array:
    """Return R by LAPACK's recursive QR, its fastest on tall matrices. Overwrites A."""
    reflectors, _, _ = lapack.dgeqrt(min(_QR_BLOCK_COLUMNS, *A.shape), A, overwrite_a=True)
    return np.triu(reflectors[: A.shape[1]])


def factor_qr_and_rotate(A: Array, B: Array) -> tuple[Array, Array]:
    """Return R of a tall A, and QᵀB for the square Q. Overwrites column-major A and B."""
    reflectors, blocks, _ = lapack.dgeqrt(min(_QR_BLOCK_COLUMNS, *A.shape), A, overwrite_a=True)
    rotated, _ = lapack.dgemqrt(reflectors, blocks, B, trans="T", overwrite_c=True)
    return np.triu(reflectors[: A.shape[1]]), rotated


def factor_pivoted_qr_and_rotate(A: Array, B: Array) -> tuple[Array, Array, Array]:
    """Return R of a square A, QᵀB, and the column order."""
    product, R, order = qr_multiply(A, B.T, pivoting=True)
    return R, product.T, order


def compute_scaled_norm(vector: Array) -> float:
    """Return the Euclidean norm, without overflow or underflow in the squares."""
    return float(norm(vector, check_finite=False))


def select_independent_columns(A: Array) -> Array:
    """Return the indices of one column for each row of a wide A, chosen by pivoted QR."""
    return qr(A, mode="r", pivoting=True)[1][: len(A)]


def compute_thin_svd(A: Array) -> tuple[Array, Array, Array]:
    """Return U, the singular values and Vᵀ. Overwrites A."""
    return svd(A, full_matrices=False, overwrite_a=True, check_finite=False)


def compute_right_singular_vectors(R: Array) -> tuple[Array, Array]:
    """Return a square Vᵀ, and a singular value for each of its rows."""
    _, singular_values, Vt, info = lapack.dgesdd(R)
    if info:
        raise LinAlgError(f"the SVD did not converge (dgesdd returned info={info})")
    return Vt, np.append(singular_values, np.zeros(len(Vt) - len(singular_values)))


def compute_max_eigenvalue(T: Array) -> float:
    """Return λ_max of a symmetric matrix that is too small to start NumPy's BLAS threads."""
    return np.linalg.eigvalsh(T)[-1]


def _add_gram_blocked(total: Array, A: Array, sign: int) -> None:
    """Add sign * AᵀA to the upper triangle of `total`, which may be a view of a submatrix."""
    A = np.asfortranarray(A, total.dtype)  # so that any range of columns is contiguous
    syrk, gemm = blas.get_blas_funcs(("syrk", "gemm"), (A,))
    for panel in split_range(0, len(total), _PANEL_COLUMNS):
        total[panel, panel] += syrk(sign, A[:, panel], trans=True, lower=True).T
        if panel.stop < len(total):
            trailing = slice(panel.stop, None)
            total[panel, trailing] += gemm(sign, A[:, trailing], A[:, panel], trans_a=True).T


def _factor_cholesky_blocked(H: Array) -> Array:
    """Factor each diagonal block, solve for the rest of its rows, and update the trailing block."""
    upper = np.array(H, order="C")
    trsm = blas.get_blas_funcs("trsm", (upper,))
    for panel in split_range(0, len(H), _PANEL_COLUMNS):
        diagonal_block = factor_cholesky(upper[panel, panel])
        upper[panel, panel] = diagonal_block.T
        if panel.stop < len(H):
            trailing = slice(panel.stop, None)
            rows = trsm(1, diagonal_block, upper[panel, trailing], lower=True)
            upper[panel, trailing] = rows
            _add_gram_blocked(upper[trailing, trailing], rows, -1)
    return upper.T


def _factor_pivoted_cholesky_blocked(H: Array, min_pivot: float) -> tuple[Array, Array, int]:
    """Factor by panels. The factor's rows keep H's column order until one final permutation."""
    upper, pivot_columns = np.zeros(H.shape), list[int]()
    complement, columns = H, np.arange(len(H))  # the Schur complement and its column indices
    while len(columns):
        rows, pivots = _factor_pivoted_panel(complement, min_pivot)
        upper[len(pivot_columns) : len(pivot_columns) + len(rows), columns] = rows
        pivot_columns += columns[pivots].tolist()
        remaining = np.delete(np.arange(len(columns)), pivots)
        columns = columns[remaining]
        if len(rows) < _PANEL_COLUMNS:
            break
        complement = complement[np.ix_(remaining, remaining)]
        _add_gram_blocked(complement, rows[:, remaining], -1)
    order = np.array([*pivot_columns, *columns])
    for panel in split_range(0, len(pivot_columns), _PANEL_COLUMNS):
        upper[panel] = upper[panel][:, order]
    return upper.T, order, len(pivot_columns)


def _factor_pivoted_panel(H: Array, min_pivot: float) -> tuple[Array, list[int]]:
    """Return up to one panel of the factor's rows, pivoting on the largest residual diagonal."""
    rows, pivots = np.empty((min(_PANEL_COLUMNS, len(H)), len(H))), list[int]()
    residual_diagonal = H.diagonal().copy()
    for count in range(len(rows)):
        pivot = int(residual_diagonal.argmax())
        if not residual_diagonal[pivot] > min_pivot:
            break
        row = np.concatenate((H[:pivot, pivot], H[pivot, pivot:]))
        if count:
            row -= blas.dgemv(1, rows[:count].T, rows[:count, pivot])
        rows[count] = row / math.sqrt(residual_diagonal[pivot])
        residual_diagonal -= rows[count] ** 2
        residual_diagonal[pivot] = -math.inf
        pivots.append(pivot)
    return rows[: len(pivots)], pivots


def _invert_blocked(H: Array) -> Array:
    """Return H⁻¹ = MᵀM, where M = L⁻¹ is lower triangular."""
    M = invert_lower(factor_cholesky(H))
    result = np.zeros(H.shape, M.dtype)
    for panel in split_range(0, len(H), _PANEL_COLUMNS):
        leading = slice(panel.stop)
        _add_gram_blocked(result[leading, leading], np.tril(M[panel, leading], panel.start), 1)
    for panel in split_range(0, len(H), _PANEL_COLUMNS):
        result[panel.start :, panel] += np.triu(result[panel, panel.start :], 1).T
    return result
