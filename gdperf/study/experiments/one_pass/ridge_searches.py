"""Methods that select a ridge penalty by cross-validation and refit, and their validator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold

from gdperf.arrays import Array
from gdperf.estimators import LeastSquaresCV
from gdperf.estimators.iterative import IterativeModel
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.goals import RMSE_MARGIN, Goal, GoalKind
from gdperf.study.harness.validation import validate_result
from gdperf.study.results.measurement import Measurement

FOLD_COUNT = 5


class SelectedRidge(Results):
    alpha: float


class RidgeSearchResult(NamedTuple):
    alpha: float
    coefficients: Array  # (w, b), fitted to all rows with that alpha
    cv_rmse: Array | None = None  # for each alpha, if the method is exact on the same folds


type RidgeSearch = Callable[[Array, Array, Array], RidgeSearchResult]


def search_with_least_squares_cv(X: Array, y: Array, alphas: Array) -> RidgeSearchResult:
    model = LeastSquaresCV(alphas, FOLD_COUNT).fit(X, y)
    return RidgeSearchResult(model.alpha_, np.append(model.coef_, model.intercept_), model.cv_rmse_)


def search_with_ridge_cv(X: Array, y: Array, alphas: Array, cv: int | None) -> RidgeSearchResult:
    model = RidgeCV(alphas, cv=cv, scoring=cv and "neg_mean_squared_error").fit(X, y)
    return RidgeSearchResult(model.alpha_, np.append(model.coef_, model.intercept_))


def search_with_fold_grams(X: Array, y: Array, alphas: Array) -> RidgeSearchResult:
    """Search in optimized NumPy: per-fold Gram matrices and `eigh`, with no numerical checks."""
    n, fold_grams = X.shape[1], []
    folds = zip(np.array_split(X, FOLD_COUNT), np.array_split(y, FOLD_COUNT), strict=True)
    for rows, target in folds:
        B = np.array([np.ones(len(target)), target])
        cross = B @ rows
        fold_grams.append(np.block([[rows.T @ rows, cross.T], [cross, B @ B.T]]))

    def solve_ridge_path(gram_matrix: Array, alphas: Array) -> Array:
        """Return a column (w, b, -1) for each alpha."""
        mean = gram_matrix[n] / gram_matrix[n, n]
        centered = gram_matrix - np.outer(gram_matrix[n], mean)
        eigenvalues, eigenvectors = np.linalg.eigh(centered[:n, :n])
        W = eigenvectors @ ((eigenvectors.T @ centered[:n, -1:]) / (eigenvalues[:, None] + alphas))
        return np.vstack([W, mean[-1] - mean[:n] @ W, -np.ones(len(alphas))])

    total_gram, squared_errors = np.sum(fold_grams, axis=0), np.zeros(len(alphas))
    for fold_gram in fold_grams:
        V = solve_ridge_path(total_gram - fold_gram, alphas)
        squared_errors += (V * (fold_gram @ V)).sum(axis=0)
    best_alpha = alphas[squared_errors.argmin()]
    ridge = np.diag(np.append(np.full(n, best_alpha), 0))
    coefficients = np.linalg.solve(total_gram[:-1, :-1] + ridge, total_gram[:-1, -1])
    return RidgeSearchResult(best_alpha, coefficients, np.sqrt(squared_errors / len(y)))


def search_with_warm_starts(
    X: Array, y: Array, alphas: Array, descent: IterativeModel
) -> RidgeSearchResult:
    """Fit each fold from the largest alpha to the smallest, warm-starting from the last fit."""
    squared_errors = np.zeros(len(alphas))
    for training, test in KFold(FOLD_COUNT).split(X):
        model, X_train, y_train, X_test = clone(descent), X[training], y[training], X[test]
        coefficients = np.empty((len(alphas), X.shape[1] + 1))
        for index in np.argsort(-alphas):
            model.set_params(alpha=alphas[index], warm_start=True).fit(X_train, y_train)
            coefficients[index] = np.append(model.coef_, model.intercept_)
        residuals = coefficients[:, :-1] @ X_test.T + coefficients[:, -1:] - y[test]
        squared_errors += (residuals**2).sum(axis=1)
    best_index = squared_errors.argmin()
    model.coef_, model.intercept_ = coefficients[best_index, :-1], coefficients[best_index, -1]
    model.set_params(alpha=alphas[best_index]).fit(X, y)
    return RidgeSearchResult(alphas[best_index], np.append(model.coef_, model.intercept_))


@dataclass(frozen=True)
class RidgeSearchValidator:
    """Validates against a direct solve for each fold and alpha, scored on the held-out rows."""

    problem: Problem
    alphas: Array

    def make_validator(self, kind: GoalKind) -> Callable[[RidgeSearchResult, Measurement], None]:
        def validate_search(result: RidgeSearchResult, measurement: Measurement) -> None:
            measurement.goal = kind
            SelectedRidge(float(result.alpha)).attach_to(measurement)
            expected = self._final_fits[np.abs(self.alphas - result.alpha).argmin()]
            best_fit = self._final_fits[self._cv_rmse.argmin()]
            measurement.rmse = rmse = self._compute_held_out_rmse(result.coefficients)
            measurement.exact_rmse = best_rmse = self._compute_held_out_rmse(best_fit)
            validate_result(result.coefficients, expected, measurement, Goal(kind=kind))
            if rmse > (1 + RMSE_MARGIN) * best_rmse and measurement.is_correct:
                measurement.status = "wrong"
                measurement.reason = "its alpha gives a higher held-out RMSE"
            if result.cv_rmse is not None and not np.allclose(result.cv_rmse, self._cv_rmse, 1e-8):
                measurement.status = "wrong"
                measurement.reason = "its cv_rmse differs from that of refits"

        return validate_search

    @cached_property
    def _final_fits(self) -> Array:
        return _compute_ridge_fits(self.problem.X, self.problem.y, self.alphas)

    @cached_property
    def _cv_rmse(self) -> Array:
        X, y, errors = self.problem.X, self.problem.y, []
        for training, test in KFold(FOLD_COUNT).split(X):
            coefficients = _compute_ridge_fits(X[training], y[training], self.alphas)
            errors.append(coefficients[:, :-1] @ X[test].T + coefficients[:, -1:] - y[test])
        return np.sqrt(np.mean(np.hstack(errors) ** 2, axis=1))

    def _compute_held_out_rmse(self, coefficients: Array) -> float:
        assert self.problem.held_out is not None
        X, y = self.problem.held_out
        return float(np.sqrt(np.mean((X @ coefficients[:-1] + coefficients[-1] - y) ** 2)))


def _compute_ridge_fits(X: Array, y: Array, alphas: Array) -> Array:
    mean = X.mean(axis=0)
    centered = X - mean
    gram, cross = centered.T @ centered, centered.T @ (y - y.mean())
    W = np.array([np.linalg.solve(gram + alpha * np.eye(len(gram)), cross) for alpha in alphas])
    return np.column_stack([W, y.mean() - W @ mean])
