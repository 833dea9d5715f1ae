"""The estimator that selects alpha by cross-validation."""

from collections.abc import Iterable
from numbers import Integral
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
lazy from sklearn.model_selection import check_cv

from gdperf.arrays import Array
from gdperf.backends.compilation.deferral import call_once
from gdperf.errors import InputError
from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import LinearModel
from gdperf.estimators.state import set_public_module
from gdperf.fitting import fit as fitting
from gdperf.fitting.cross_validation import CrossValidationResult, cross_validate
from gdperf.fitting.folds import Fold, convert_splits_to_folds, make_consecutive_folds
from gdperf.inputs.in_memory_input import compute_dask_collections, is_dask_collection


def _is_valid_alphas(alphas: object) -> bool:
    values = np.atleast_1d(np.array(alphas, dtype=object))
    return values.ndim == 1 and len(values) > 0 and all(map(rules.NON_NEGATIVE.is_valid, values))


def _is_valid_cv(cv: object) -> bool:
    if isinstance(cv, Integral):
        return int(cv) >= 2
    return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))


@set_public_module
class LeastSquaresCV(LinearModel):
    """`LeastSquares` with the alpha that minimizes the error on held-out rows.

    It gives the errors that refitting each fold under each alpha would give. Where the folds
    partition the rows it reads X about once, so the whole search costs little more than one fit.

    Parameters
    ----------
    alphas : "auto" or array-like of non-negative numbers
        The penalties to try, scaled as in scikit-learn's `Ridge`. "auto" is 0, and then about three
        per decade from well below the smallest eigenvalue of XᵀX to above the largest.
    cv : int, scikit-learn splitter, or iterable of (training, test) row indices
        An integer is the number of folds of consecutive rows, as in `KFold`. For sorted rows,
        pass `KFold(5, shuffle=True)`.
    fit_intercept : bool
        Whether to fit b, which is never penalized.

    Attributes
    ----------
    alpha_ : float
        The alpha with the lowest `cv_rmse_`. All the targets share it.
    alphas_ : array
        The alphas that were tried, in the order given.
    cv_rmse_ : array
        For each alpha, the weighted root mean square of the held-out errors of all folds.
    coef_, intercept_, terms_, rank_, solver_, n_features_in_, feature_names_in_
        Those of `LeastSquares(alpha=alpha_)`, fitted to all the rows.

    Examples
    --------
    >>> import numpy as np
    >>> from gdperf import LeastSquaresCV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(60, 40))
    >>> y = X.sum(axis=1) + rng.normal(0, 3, size=60)
    >>> model = LeastSquaresCV(alphas=[0, 10, 1000]).fit(X, y)
    >>> model.alpha_, model.cv_rmse_.round(1).tolist()
    (10.0, [6.4, 5.0, 6.4])
    """

    _rules: ClassVar = {
        "alphas": rules.allow_auto(
            rules.ParameterRule("a list of non-negative numbers", _is_valid_alphas)
        ),
        "cv": rules.ParameterRule("2 or more folds, a splitter, or a list of splits", _is_valid_cv),
    }

    def __init__(
        self,
        alphas: ArrayLike | Literal["auto"] = "auto",
        cv: object = 5,
        fit_intercept: bool = True,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.fit_intercept = fit_intercept

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select alpha, and fit all the rows with it.

        Parameters
        ----------
        X, y, sample_weight
            As for `LeastSquares.fit`. The weights also apply to the held-out errors.
        groups : array-like of shape (m,), optional
            For a splitter that keeps groups of rows together, such as `GroupKFold`.

        Returns
        -------
        self
        """
        self._check_options()
        alphas = None if isinstance(self.alphas, str) else np.array(self.alphas, float, ndmin=1)
        # Extreme weights are scaled toward 1 by a power of two, so the alphas need the same scale.
        sample_weight, weight_scale = fitting.rescale_weights(sample_weight, 1.0)
        kind, origins = self._get_backend_option() or "auto", self._get_origins_option()
        scaled_alphas = None if alphas is None else alphas * weight_scale

        def search_alphas() -> CrossValidationResult:
            data = fitting.open_data(
                X, y, sample_weight, kind, detect_sparsity=True, origins=origins
            )
            row_count = data.backend.count_rows()
            # `cv` may be an iterator, or draw from a shared random state.
            folds = call_once("folds", lambda: self._make_folds(X, y, groups, row_count))
            return cross_validate(data, folds, scaled_alphas, bool(self.fit_intercept))

        result = self._run_fit(search_alphas)
        self._set_fitted_attributes(result.fit, reset=True)
        self.alphas_: Array = result.alphas / weight_scale if alphas is None else alphas
        self.alpha_, self.cv_rmse_ = float(self.alphas_[result.best_index]), result.rmse
        self._finalize_fit(result.fit.solution)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that scikit-learn routes to this estimator.

        Returns
        -------
        MetadataRequest
            `fit` requests `groups` if `cv` does, unless `set_fit_request` has specified otherwise.
        """
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            alias = get_routing_for_object(self.cv).split.requests.get("groups", False)
            request.fit.add_request(param="groups", alias=alias)
        return request

    def _make_folds(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, m: int
    ) -> list[Fold]:
        if isinstance(self.cv, Integral):
            if groups is not None:
                raise InputError(f"cv={self.cv} would ignore the groups. Pass GroupKFold as cv.")
            return make_consecutive_folds(m, int(self.cv))
        if is_dask_collection(X):
            X = np.empty((m, 0))  # most splitters need only the row count
        splits = check_cv(self.cv).split(X, *compute_dask_collections(y, groups))
        return convert_splits_to_folds(splits, m)
