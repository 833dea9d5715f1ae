"""Validates each result against the problem's exact fit, independently of the solver."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from gdperf.arrays import Array
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import Goal
from gdperf.study.harness.reference import compute_reference_fit
from gdperf.study.harness.timing import Validator
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.snippets import Model


def validate_result(
    actual: ArrayLike, expected: ArrayLike, measurement: Measurement, goal: Goal
) -> None:
    """Set the measurement's relative error, and its status from that and any held-out RMSE."""
    error = _compute_norm(np.subtract(actual, expected)) / (_compute_norm(expected) or 1)
    measurement.error = float(f"{error:.3g}") if math.isfinite(error) else None
    measurement.reason = goal.describe_violation(
        measurement.error, measurement.rmse, measurement.exact_rmse
    )
    measurement.status = "wrong" if measurement.reason else "right"


def _compute_norm(vector: ArrayLike) -> float:
    """Return the 2-norm without BLAS, whose threads would keep spinning into the next round."""
    return math.sqrt(np.square(vector, dtype=float).sum())


def _compute_rmse(predictions: ArrayLike, y: Array) -> float | None:
    rmse = _compute_norm(np.reshape(predictions, y.shape) - y) / math.sqrt(y.size)
    return rmse if math.isfinite(rmse) else None


def make_array_validator(expected: ArrayLike, digits: float = 6) -> Validator:
    """Return a validator for calls that return an array."""
    return lambda actual, measurement: validate_result(actual, expected, measurement, Goal(digits))


@dataclass(frozen=True)
class ExactFit:
    fitted: Array
    held_out_rmse: float | None

    @classmethod
    def from_coefficients(
        cls, problem: Problem, coef: Array, intercept: float, fitted: Array
    ) -> ExactFit:
        if problem.held_out is None:
            return cls(fitted, None)
        X, y = problem.held_out
        return cls(fitted, _compute_rmse(X @ coef + intercept, y))


@dataclass(frozen=True)
class FitValidator:
    """Validates the coefficients if the exact ones are known, and otherwise the fitted values."""

    problem: Problem
    goal: Goal
    precomputed_fit: ExactFit | None = None

    def __post_init__(self) -> None:
        if self.goal.kind == "predictions" and self.problem.held_out is None:
            raise ValueError("goal.kind='predictions' requires problem.held_out, which is None")

    @cached_property
    def exact_fit(self) -> ExactFit:
        problem = self.problem
        if self.precomputed_fit is not None:
            return self.precomputed_fit
        if problem.coef is not None and not self.goal.alpha:
            fitted = problem.X @ problem.coef + problem.intercept
            return ExactFit.from_coefficients(problem, problem.coef, problem.intercept, fitted)
        fit = compute_reference_fit(problem.X, problem.y, self.goal.alpha)
        return ExactFit.from_coefficients(problem, fit.coef, fit.intercept, fit.fitted)

    def __call__(self, model: Model, measurement: Measurement) -> None:
        problem = self.problem
        if problem.held_out is not None:
            measurement.rmse = _compute_rmse(model.predict(problem.held_out.X), problem.held_out.y)
            measurement.exact_rmse = self.exact_fit.held_out_rmse
        coef = None if self.goal.alpha else problem.coef
        if coef is not None and np.size(getattr(model, "coef_", ())) == coef.size:
            actual = np.append(model.coef_, getattr(model, "intercept_", 0.0))
            validate_result(actual, np.append(coef, problem.intercept), measurement, self.goal)
        else:
            fitted = self.exact_fit.fitted
            # Subtract the mean, which would inflate the digit count, unless the fit is constant.
            is_nonconstant = np.ptp(fitted) > 1e-6 * np.abs(fitted).max()
            offset = fitted.mean() if is_nonconstant else 0
            actual = np.reshape(model.predict(problem.X), fitted.shape)
            validate_result(actual - offset, fitted - offset, measurement, self.goal)
        record_method(model, measurement)


def record_method(model: Model, measurement: Measurement) -> None:
    measurement.method = str(getattr(model, "solver_", ""))
    history = getattr(model, "_method_history", None)  # only gdperf's estimators have one
    measurement.final_method = history.method if history else measurement.method
    if isinstance(epochs := getattr(model, "n_iter_", None), Integral):
        measurement.epochs = int(epochs)
    if not measurement.is_correct and not getattr(model, "converged_", True):
        measurement.status = "not converged"
