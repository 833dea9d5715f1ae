"""The estimator base class: validate the input, select a backend, solve and warn."""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
lazy import pandas as pd
lazy from sklearn.metrics import r2_score

from gdperf.arrays import Array
from gdperf.backends.compilation.deferral import run_without_waiting
from gdperf.errors import InputError
from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.migrations import migrate_state
from gdperf.estimators.state import State, decode_state, encode_state
from gdperf.fitting import fit as fitting
from gdperf.fitting.level_effects import add_reserved_levels
from gdperf.fitting.translation import Translation
from gdperf.inputs import in_memory_input, prediction
from gdperf.inputs.data_frames import get_column_names
from gdperf.inputs.level_weights import LevelWeights, merge_level_weights
from gdperf.inputs.origins import NO_ORIGINS, ColumnOrigins, OriginsOption, subtract_origins
from gdperf.inputs.schema import Levels, Schema
from gdperf.inputs.values import make_nonfinite_error
from gdperf.solvers.solution import LeastSquaresProblem, MethodHistory, Solution
lazy from gdperf.inputs.dask_input import gather_predictions, predict_lazily, read_declared_schema

BackendName = in_memory_input.BackendKind


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """The base estimator. A subclass defines its parameters, `_rules` and `_solve_problem`."""

    fit_intercept: bool
    alpha: float
    # The private fitted attributes, which `gdperf.estimators.state` encodes for pickling.
    _schema: Schema
    _level_weights: LevelWeights  # accumulated over all batches of `partial_fit`
    _imputation_weights: LevelWeights  # for the mean effect that is predicted for an unseen level
    _translation: Translation
    _method_history: MethodHistory  # the data behind `solver_`; an unversioned pickle lacks it

    # Each estimator declares the rules of its own options; those of its bases apply too.
    _rules: ClassVar[dict[str, rules.ParameterRule]] = {
        "fit_intercept": rules.BOOLEAN,
        "alpha": rules.NON_NEGATIVE,
    }

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Minimize Σ sample_weight (Xw + b - y)² + alpha |w|².

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (m, n)
            A categorical column of a data frame gets one coefficient for each of its levels.
        y : array-like of shape (m,) or (m, k)
            One target, or k of them. Rows are matched to X's by position, never by index.
        sample_weight : array-like of shape (m,), optional
            A non-negative weight for each row.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the data or a parameter is invalid. The message names the column or the parameter.
        TooLargeError
            If the fit would need more memory than is available.

        Examples
        --------
        >>> import pandas as pd
        >>> from gdperf import LeastSquares
        >>> town = pd.Categorical(["Ames", "Boone", "Ames", "Boone"])
        >>> X = pd.DataFrame({"area": [50, 60, 80, 100], "town": town})
        >>> model = LeastSquares().fit(X, [110, 110, 170, 190])
        >>> model.terms_.tolist(), model.coef_.round(6).tolist()
        (['area', 'town=Ames', 'town=Boone'], [2.0, 10.0, -10.0])
        """
        self._check_options()
        fit_model = partial(
            fitting.fit_model,
            X,
            y,
            sample_weight,
            solve=self._solve_problem,
            fit_intercept=bool(self.fit_intercept),
            alpha=float(self.alpha),
            backend=self._get_backend_option() or "auto",
            detect_sparsity=self._get_backend_option() is None,
            origins=self._get_origins_option(),
        )
        fit = self._run_fit(fit_model)
        self._set_fitted_attributes(fit, reset=True)
        self._finalize_fit(fit.solution)
        return self

    @property
    def terms_(self) -> Array:
        """A name for each coefficient, such as `area` or `town=Ames`."""
        check_is_fitted(self)
        return np.array(self._schema.get_term_names(), dtype=object)

    def predict(self, X: ArrayLike) -> Array:
        """Return the predictions Xw + b.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (m, n)
            The columns passed to `fit`, in the same order. Categorical levels are matched by value.
            A level unseen in training gets that column's mean effect over the training rows,
            and so does a missing value if no training row had one.

        Returns
        -------
        array of shape (m,) or (m, k)
            It is a lazy Dask array if X is a Dask collection.

        Examples
        --------
        >>> from gdperf import LeastSquares
        >>> LeastSquares().fit([[1], [2], [4]], [3, 5, 9]).predict([[10]]).round(6)
        array([21.])
        """
        coef, intercept, levels, origins = self._get_prediction_parameters()
        if in_memory_input.is_dask_collection(X):
            self._check_columns(read_declared_schema(X)[1])
            return predict_lazily(X, coef, intercept, levels, origins)
        try:
            matrix, schema = in_memory_input.read_features(subtract_origins(X, origins), levels)
        except InputError:
            if names := get_column_names(X):  # report a column mismatch first, as the root cause
                self._check_columns(Schema(len(names), names))
            raise
        self._check_columns(schema)
        return prediction.compute_predictions(matrix, schema, coef, intercept)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² of the predictions for X, averaged over the targets.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Of Dask input, only the predictions, targets and weights are gathered.

        Returns
        -------
        float
            1 for a perfect fit, and 0 for one no better than the mean of y.

        Examples
        --------
        >>> from gdperf import LeastSquares
        >>> X, y = [[1], [2], [3], [4]], [1, 3, 2, 4]
        >>> round(LeastSquares().fit(X, y).score(X, y), 6)
        0.64
        """
        if in_memory_input.is_dask_collection(X):
            parameters = self._get_prediction_parameters()
            self._check_columns(read_declared_schema(X)[1])
            predicted, targets, weights = gather_predictions(X, y, sample_weight, *parameters)
        else:
            predicted = self.predict(X)
            y, sample_weight = in_memory_input.compute_dask_collections(y, sample_weight)
            targets = in_memory_input.read_targets(y, len(predicted))
            weights = in_memory_input.read_weights(sample_weight, len(predicted))
        if targets.size != predicted.size:
            shapes = f"shape {targets.shape}, but the predictions have shape {predicted.shape}"
            raise InputError(f"y has {shapes}.")
        if not np.isfinite(targets).all():
            raise make_nonfinite_error("y")
        return float(r2_score(targets, predicted, sample_weight=weights))

    def __getstate__(self) -> State:
        return encode_state(super().__getstate__())

    def __setstate__(self, state: State) -> None:
        if "_translation" not in state:  # a subclass may pickle its `__dict__` without encoding it
            class_names = [cls.__name__ for cls in type(self).__mro__ if cls.__module__ == "gdperf"]
            state = decode_state(migrate_state(state, class_names))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_options(self) -> None:
        options = vars(self)
        for name, (expected, is_valid) in _merge_rules(type(self).__mro__).items():
            if name in options and not is_valid(options[name]):
                raise InputError(f"{name} must be {expected}, not {options[name]!r}.")

    def _run_fit[Result](self, fit: Callable[[], Result]) -> Result:
        """Return `fit()`, which waits for the compiler only if the user named the backend."""
        return run_without_waiting(fit, can_defer=self._get_backend_option() in (None, "auto"))

    def _set_fitted_attributes(self, fit: fitting.FitResult, reset: bool = False) -> None:
        """Set the fitted attributes. Unless `reset`, `fit` continues the earlier batches."""
        if reset or not hasattr(self, "_schema"):
            self._level_weights = fit.level_weights
        else:
            self._level_weights = merge_level_weights([self._level_weights, fit.level_weights])
        self._imputation_weights = self._level_weights
        names = _get_feature_names(fit.schema)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._schema, self.n_features_in_ = fit.schema, fit.schema.column_count
        self.coef_, self.intercept_ = fit.coef, fit.intercept
        self._translation, self._method_history = fit.translation, fit.solution.method_history
        self.solver_, self.rank_ = fit.solver, fit.solution.rank

    def _get_backend_option(self) -> BackendName | None:
        """Return the `backend` parameter, or None to let the fit also select X's storage format."""
        return None

    def _get_origins_option(self) -> OriginsOption:
        """Allow large integers to be shifted only if an intercept can absorb the shift."""
        return "auto" if self.fit_intercept else NO_ORIGINS

    def _shift_intercept(self, shift_targets: bool = False) -> Array | float:
        """Return the intercept for data from which the fitted origins have been subtracted."""
        if not self._translation.origins:
            return self.intercept_
        return self._translation.shift_intercept(
            self.intercept_, self.coef_, self._schema, shift_targets=shift_targets
        )

    def _get_fitted_levels(self) -> Levels:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        return self._schema.levels or {}

    def _get_prediction_parameters(self) -> tuple[Array, Array | float, Levels, ColumnOrigins]:
        """Return the coefficients, intercept, levels and feature origins to predict with."""
        levels, coef = self._get_fitted_levels(), np.asarray(self.coef_)
        if levels:
            coef, levels = add_reserved_levels(coef, self._schema, self._imputation_weights)
        return coef, self._shift_intercept(), levels, self._translation.origins.features

    def _check_columns(self, schema: Schema) -> None:
        # scikit-learn's check takes as long as a small fit, so it runs only to report a mismatch.
        names, fitted_names = _get_feature_names(schema), getattr(self, "feature_names_in_", None)
        if names != (None if fitted_names is None else fitted_names.tolist()):
            header = pd.DataFrame(columns=range(schema.column_count) if names is None else names)
            try:
                validate_data(self, header, reset=False, skip_check_array=True, ensure_2d=False)
            except ValueError as error:
                raise InputError(str(error)) from None
        if schema.column_count != self.n_features_in_:
            raise InputError(
                f"X has {schema.column_count} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _solve_problem(self, problem: LeastSquaresProblem) -> Solution:
        raise NotImplementedError

    def _finalize_fit(self, solution: Solution) -> None:
        if not solution.converged:
            message = (
                f"{type(self).__name__} did not converge with {self.solver_}: X is numerically "
                "rank deficient. Remove collinear columns or increase alpha."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


@lru_cache  # not a class attribute, which cloudpickle would store with a user's subclass
def _merge_rules(classes: tuple[type, ...]) -> dict[str, rules.ParameterRule]:
    """Return the parameter rules of `classes`, where an earlier class takes precedence."""
    merged: dict[str, rules.ParameterRule] = {}
    for base in reversed(classes):
        merged |= vars(base).get("_rules", {})
    return merged


def _get_feature_names(schema: Schema) -> list[str] | None:
    """Return the column names if all are strings, as scikit-learn requires, and otherwise None."""
    names = [] if schema.names is None else [n for n in schema.names if isinstance(n, str)]
    return names if len(names) == schema.column_count else None
