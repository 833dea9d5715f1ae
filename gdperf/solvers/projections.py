"""Projections on the span of a few rows."""

import numpy as np

from gdperf import linalg
from gdperf.arrays import MIN_BLAS_THREADED_ELEMENTS, Array

_MIN_BLAS_OPERATIONS = 1 << 21  # below this, einsum is as fast and starts no BLAS threads


def project_onto(basis: Array, rows: Array) -> Array:
    """Return rows basisᵀ: the coordinates of the projection, if `basis` is orthonormal."""
    if rows.size * len(basis) < MIN_BLAS_THREADED_ELEMENTS:
        return rows @ basis.T
    if rows.ndim == 2 and rows.size * len(basis) > _MIN_BLAS_OPERATIONS:
        return linalg.matmul(basis, rows.T).T
    return np.einsum("...n,dn->...d", rows, basis)


def combine_rows(basis: Array, coefficients: Array) -> Array:
    """Return the linear combinations of the rows of `basis`: coefficients basis."""
    return project_onto(basis.T, coefficients)


def project_out(N: Array, rows: Array) -> Array:
    """Return rows (I - NᵀN), for orthonormal rows N."""
    return rows - combine_rows(N, project_onto(N, rows)) if len(N) else rows
