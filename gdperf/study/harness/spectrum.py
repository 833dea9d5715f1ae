"""A reference fit by the eigenvectors of XᵀX, which also shows where in the spectrum y lies.

It shares no code with gdperf's solvers, and takes a fraction of the time of `reference.py`'s QR.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from gdperf.arrays import Array
from gdperf.study.goals import PLAIN_LOSS_TOL
from gdperf.study.harness.reference import ReferenceFit

# Relative to the largest. Rounding gives a null direction an eigenvalue of about 1e-16 of that.
_MIN_EIGENVALUE = 1e-13
_SOLVE_COUNT = 4  # each gains at least three digits, given that threshold


class Spectrum(NamedTuple):
    """The principal directions of the standardized problem, from the strongest to the weakest."""

    weaknesses: Array  # the largest singular value over each direction's; the last is κ
    remaining_losses: Array  # over the minimum, as a fraction of it, if no weaker one is fitted

    @property
    def effective_condition(self) -> float:
        """The weakness down to which a fit must go, to come within the goal of the minimum."""
        return float(self.weaknesses[np.argmax(self.remaining_losses <= PLAIN_LOSS_TOL)])


def compute_spectral_fit(X: Any, y: Array, alpha: float = 0.0) -> tuple[ReferenceFit, Spectrum]:
    """Solve (ZᵀZ + alpha I) w = Zᵀt for the centered Z and t, scaled to a unit diagonal."""
    X = X.astype(np.float64, copy=False)
    mean, t = X.mean(axis=0), y - y.mean()
    if sparse.issparse(X):
        offset, H = mean, (X.T @ X).toarray() - len(y) * np.outer(mean, mean)
    else:
        X, offset = X - mean, np.zeros(len(mean))
        H = X.T @ X
    H[np.diag_indices_from(H)] += alpha
    scale = np.where(H.diagonal() > 0, H.diagonal(), np.inf) ** -0.5
    eigenvalues, V = scipy.linalg.eigh(H * scale * scale[:, None], overwrite_a=True, driver="evd")
    kept = np.flatnonzero(eigenvalues > _MIN_EIGENVALUE * eigenvalues[-1])[::-1]
    eigenvalues, V = eigenvalues[kept], V[:, kept] * scale[:, None]

    def project_gradient(w: Array) -> Array:
        residual = t - (X @ w - offset @ w)
        return (X.T @ residual - offset * residual.sum() - alpha * w) @ V

    w = np.zeros(len(mean))
    gains = project_gradient(w) ** 2 / eigenvalues  # by which each direction lowers the loss
    for _ in range(_SOLVE_COUNT):
        w += V @ (project_gradient(w) / eigenvalues)
    fitted = X @ w - offset @ w
    min_loss = np.square(t - fitted).sum() + alpha * w @ w

    weaknesses = np.sqrt(eigenvalues[0] / eigenvalues)
    remaining_losses = np.append(np.cumsum(gains[:0:-1])[::-1], 0) / min_loss
    intercept = float(y.mean() - mean @ w)
    fit = ReferenceFit(fitted + y.mean(), w, intercept, len(kept), float(weaknesses[-1]))
    return fit, Spectrum(weaknesses, remaining_losses)
