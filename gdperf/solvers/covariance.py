"""(XᵀX)⁻¹, which is needed only for the standard errors of the coefficients.

It is stored as a square root K, with KᵀK = (XᵀX)⁻¹, and the product is never formed. Dependent
columns are omitted, which does not affect the identifiable coefficients.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gdperf import linalg
from gdperf.arrays import Array, compute_norm, compute_row_norms
from gdperf.solvers.direct.cholesky import factorize_hessian
from gdperf.solvers.direct.rank_revealing_qr import MIN_RELATIVE_SIGMA
from gdperf.solvers.factors import HESSIAN_ROUNDING
from gdperf.solvers.memory_estimates import require_memory_for_qr
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.objective import Objective

_VARIANCE_TOLERANCE = 1e-10  # relative; if H is less accurate, the data is read again
# Null-space component / its rounding error, above which a term is not identifiable.
_IDENTIFIABILITY_MARGIN = 10


class Covariance(NamedTuple):
    """Coefficients are in the order (w, b), and their units are `units` times those of θ."""

    objective: Objective
    root: Array  # K: rows θ whose images under Z are orthonormal
    loadings: Array  # the derivative of each coefficient along each row of K
    units: Array
    identifiable_mask: Array  # whether the coefficient is the same in every least-squares solution
    is_well_conditioned: bool  # whether a Gram matrix of these columns is accurate enough

    @property
    def rank(self) -> int:
        """The rank, including the intercept."""
        return len(self.root)


def compute_covariance(system: NormalSystem, origins: Array | float = 0.0) -> Covariance:
    """Return the covariance for a `system` of X - `origins` with alpha=0. b is X's intercept."""
    objective, factor = system.objective, factorize_hessian(system)
    null_space = system.H[:0] if factor.null_space is None else factor.null_space
    kept = np.flatnonzero(objective.nonconstant_mask)
    if len(null_space):
        kept = np.setdiff1d(kept, linalg.select_independent_columns(null_space))
    K, is_well_conditioned = _compute_inverse_root(system, kept)

    # A coefficient is units c·θ, where c is a row of I for each of w, and |c| = 1 for b.
    c = objective.intercept_map - np.append(origins * objective.units[:-1], 0)
    units = np.append(objective.units[:-1], np.hypot.reduce(c))
    c = c / (units[-1] or 1)

    def to_coefficients(thetas: Array) -> Array:
        return np.column_stack([thetas[:, :-1], thetas @ c])

    # For a null direction v, |Zv| ≤ `truncation_error`, and the same bound holds for its error.
    # That error changes a coefficient by at most `truncation_error` times the norm of its loadings.
    loadings = to_coefficients(K)
    loading_norms = np.maximum(compute_row_norms(loadings.T), 1)
    rounding = _IDENTIFIABILITY_MARGIN * (factor.truncation_error + MIN_RELATIVE_SIGMA)
    null_components = compute_row_norms(to_coefficients(null_space).T)
    identifiable_mask = objective.nonconstant_mask & (null_components <= rounding * loading_norms)
    is_nonzero = objective.scaling.shift[: objective.n] + origins != 0
    if (is_nonzero & ~objective.nonconstant_mask[:-1]).any():
        identifiable_mask[-1] = False  # a nonzero constant is collinear with the intercept
    return Covariance(objective, K, loadings, units, identifiable_mask, is_well_conditioned)


def _compute_inverse_root(system: NormalSystem, kept: Array) -> tuple[Array, bool]:
    """Return R⁻ᵀ for the `kept` columns Z = QR, and whether Cholesky was accurate enough for R."""
    basis = np.eye(len(system.H))[kept]
    if not len(kept):
        return basis, True
    with suppress(np.linalg.LinAlgError):
        L_inverse = np.tril(linalg.invert_lower(linalg.factor_cholesky(system.H[kept][:, kept])))
        if HESSIAN_ROUNDING * compute_norm(L_inverse) ** 2 < _VARIANCE_TOLERANCE:
            basis[:, kept] = L_inverse
            return basis, True
    require_memory_for_qr(system.objective.backend.shape, len(basis))
    R = system.objective.compute_r_factor(basis)
    return linalg.solve_upper(R, basis, transposed=True), False
