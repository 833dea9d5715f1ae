"""The table of a fit's coefficients and their uncertainty."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from gdperf import memory
from gdperf.errors import InputError
from gdperf.estimators.base import LinearModel
from gdperf.fitting import fit as fitting
from gdperf.fitting.inference import compute_inference
from gdperf.fitting.translation import expand_origins
from gdperf.inputs.data_frames import get_column_names
from gdperf.solvers.covariance import compute_covariance
from gdperf.solvers.memory_estimates import estimate_inference_bytes
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.solution import LeastSquaresProblem


def summarize(
    model: LinearModel,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    robust: bool = False,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Return the standard error, t test and confidence interval of each coefficient.

    Parameters
    ----------
    model : fitted gdperf estimator
        It must have `alpha` equal to 0.
    X, y, sample_weight
        The training data. A weight is the inverse of its row's variance, up to a common factor,
        as in statsmodels' `WLS`. A row of weight 0 is not counted.
    robust : bool
        Whether to use heteroscedasticity-consistent errors (HC1) instead of the classical ones.
        A robust error is NaN if its coefficient depends on a row of leverage 1, such as the only
        row of a level.
    confidence : float between 0 and 1
        The probability that the interval from `lower` to `upper` contains the true coefficient.

    Returns
    -------
    DataFrame
        A row for each term, with `intercept` first if one was fitted. With several targets the
        rows are indexed by target and term. The columns are `coefficient`, `standard_error`, `t`,
        `p_value`, `lower`, `upper` and `determined`. Where `determined` is False, the coefficient
        is not identifiable, and the five columns after `coefficient` are NaN. The p-value is
        two-sided. It and the interval use Student's t distribution.

    Raises
    ------
    InputError
        If the model has a ridge penalty, is not the fit of this data, or has no degrees of freedom.
    TooLargeError
        If it would need more memory than is free.

    Examples
    --------
    >>> from gdperf import LeastSquares, summarize
    >>> X, y = [[1], [2], [3], [4], [5]], [1, 3, 2, 5, 4]
    >>> table = summarize(LeastSquares().fit(X, y), X, y)
    >>> table["standard_error"].round(2).to_dict()
    {'intercept': 1.15, 'x0': 0.35}
    """
    _check_arguments(model, confidence)
    weights, _ = fitting.rescale_weights(sample_weight, 0.0)
    levels, origins = model._get_fitted_levels(), model._translation.origins
    data = fitting.open_data(X, y, weights, detect_sparsity=True, levels=levels, origins=origins)
    model._check_columns(data.schema)
    coef = np.atleast_2d(model.coef_)
    _, n, target_count, *_ = data.backend.shape
    if target_count != len(coef):
        raise InputError(
            f"y has {target_count} target(s), but the model was fitted to {len(coef)}."
        )
    memory.require_memory(
        estimate_inference_bytes(data.backend.shape, robust),
        f"summarize with {data.backend.shape.describe_size()}",
        "Summarize a model of fewer features or targets.",
    )
    models = np.column_stack([coef, np.atleast_1d(model._shift_intercept(shift_targets=True))])
    with fitting.translate_column_errors(data):
        problem = LeastSquaresProblem(data.backend, bool(model.fit_intercept))
        term_origins, _ = expand_origins(origins, data.schema, target_count)
        covariance = compute_covariance(NormalSystem.from_data(problem), term_origins)
        columns = compute_inference(
            covariance, models, robust, confidence, model.intercept_
        )._asdict()
    columns["determined"] = np.tile(covariance.identifiable_mask, (target_count, 1))

    term_order = np.r_[n, :n] if model.fit_intercept else np.arange(n)
    index = pd.Index(np.append(model.terms_, "intercept")[term_order], name="term")
    if not data.is_target_1d:
        names = get_column_names(y) or list(range(target_count))
        index = pd.MultiIndex.from_product([names, index], names=["target", "term"])
    return pd.DataFrame(
        {name: rows[:, term_order].ravel() for name, rows in columns.items()}, index
    )


def _check_arguments(model: object, confidence: float) -> None:
    if not isinstance(model, LinearModel):
        raise InputError(f"model must be a gdperf estimator, not {type(model).__name__}.")
    check_is_fitted(model)
    if alpha := getattr(model, "alpha_", getattr(model, "alpha", 0)):
        raise InputError(
            f"The model has a ridge, alpha={alpha:g}, which shrinks each coefficient toward zero "
            "by an unknown amount. Standard errors do not include that bias, so tests and "
            "intervals would be invalid. Summarize a fit with alpha=0."
        )
    if not 0 < confidence < 1:
        raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
