"""Detects that the unregularized fit overfits, and selects a ridge by cross-validation."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
lazy from sklearn.model_selection import KFold
lazy from sklearn.preprocessing import StandardScaler

from gdperf.arrays import Array
from gdperf.study.goals import RMSE_MARGIN
lazy from gdperf.estimators import LeastSquaresCV

_FOLD_COUNT = 3  # each fold costs several fits, and more folds hardly change the choice
# The candidates, relative to the median diagonal entry of the centered XᵀX. Smaller ones would each
# need a QR factorization on ill-conditioned data, and cost more than all of these together.
_DENSE_RELATIVE_ALPHAS = np.logspace(-5, 2, 15)
# Many sparse columns take one iterative fit per candidate, which is slower for a smaller alpha.
_SPARSE_RELATIVE_ALPHAS = np.logspace(-1, 2, 4)


class RidgeSelection(NamedTuple):
    alpha: float  # 0 unless the unregularized fit overfits
    rmse_ratio: float  # the cross-validated RMSE without a ridge, over that with the best one


def select_ridge(X: Any, y: Array) -> RidgeSelection:
    """Select a ridge if that gains more than `RMSE_MARGIN`.

    "As good as the exact fit" is no goal when a shrunken fit is better: a descent that stops early
    would then meet it by accident. The selection sees only the training rows.
    """
    if X.shape[0] < _FOLD_COUNT:
        return RidgeSelection(0.0, 1.0)
    folds = KFold(_FOLD_COUNT, shuffle=True, random_state=0)
    search = LeastSquaresCV(alphas=_build_alpha_grid(X), cv=folds).fit(X, y)
    rmse_ratio = float(search.cv_rmse_[0] / (search.cv_rmse_.min() or 1))  # alphas_[0] is 0
    alpha = float(f"{search.alpha_:.2g}") if rmse_ratio > 1 + RMSE_MARGIN else 0.0
    return RidgeSelection(alpha, rmse_ratio)


def _build_alpha_grid(X: Any) -> Array:
    """Return 0, followed by a geometric sequence that is scaled to the columns of X."""
    scaler = StandardScaler(with_mean=False).fit(X)
    variances = scaler.var_[scaler.var_ > 0]
    if not variances.size:
        return np.zeros(1)
    relative_alphas = _SPARSE_RELATIVE_ALPHAS if sparse.issparse(X) else _DENSE_RELATIVE_ALPHAS
    return np.append(0, X.shape[0] * np.median(variances) * relative_alphas)
