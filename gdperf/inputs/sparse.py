"""SciPy sparse input. Indices are validated, because compiled code reads them unchecked."""

import numpy as np
from scipy import sparse

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.inputs.values import NUMERIC_KINDS


def to_validated_csr(X: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """Return X as float64 CSR. Validation comes first: SciPy's conversions do not check indices."""
    if X.dtype.kind == "c":
        raise InputError(f"Complex data not supported, but X has dtype {X.dtype}.")
    if X.dtype.kind not in NUMERIC_KINDS:
        raise InputError(f"X holds {X.dtype}, which is not a numeric dtype.")
    m, n = X.shape
    if X.format == "coo":
        if not len(X.row) == len(X.col) == len(X.data):
            raise _make_invalid_matrix_error("row, col and data have different lengths")
        _check_range(X.row, m, "row")
        _check_range(X.col, n, "column")
    elif X.format == "csc":
        _check_compressed(X, n, m, "row")
    elif X.format == "bsr":
        _check_compressed(X, m // X.blocksize[0], n // X.blocksize[1], "block")
    else:
        X = X.tocsr()
        _check_compressed(X, m, n, "column")
    csr = sparse.csr_array(X)
    # Duplicate entries are summed in their own dtype, as in X.toarray(): True + True is True.
    if csr.dtype != np.float64 and not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    if csr.dtype != np.float64:
        csr = sparse.csr_array((csr.data.astype(np.float64), csr.indices, csr.indptr), (m, n))
    return csr


def _check_compressed(X: sparse.sparray, major_length: int, length: int, axis_name: str) -> None:
    indptr = X.indptr
    if indptr.shape != (major_length + 1,) or indptr.dtype.kind != "i":
        raise _make_invalid_matrix_error(f"indptr should be {major_length + 1} integers")
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise _make_invalid_matrix_error("indptr should start at 0 and be nondecreasing")
    if len(X.indices) != len(X.data) or indptr[-1] > len(X.data):
        raise _make_invalid_matrix_error(
            "indptr, indices and data disagree on the number of entries"
        )
    _check_range(X.indices[: indptr[-1]], length, axis_name)


def _check_range(indices: Array, length: int, axis_name: str) -> None:
    if indices.dtype.kind != "i":
        raise _make_invalid_matrix_error(f"its {axis_name} indices are {indices.dtype}")
    # Viewed as unsigned, a negative index exceeds `length`, so one pass checks both bounds.
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= length:
        invalid_index = indices.min() if indices.min() < 0 else indices.max()
        raise _make_invalid_matrix_error(
            f"it has the {axis_name} index {invalid_index}, outside 0 to {length - 1}"
        )


def _make_invalid_matrix_error(reason: str) -> InputError:
    return InputError(f"X is not a valid sparse matrix: {reason}.")
