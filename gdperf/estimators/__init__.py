"""The scikit-learn interface to the solvers."""

from gdperf.estimators.gradient_descent import GradientDescent
from gdperf.estimators.least_squares import LeastSquares
from gdperf.estimators.least_squares_cv import LeastSquaresCV
from gdperf.estimators.migrations import register_legacy_names
from gdperf.estimators.normal_equation import NormalEquation
from gdperf.estimators.stochastic_gradient_descent import StochasticGradientDescent

__all__ = [
    "GradientDescent",
    "LeastSquares",
    "LeastSquaresCV",
    "NormalEquation",
    "StochasticGradientDescent",
]

register_legacy_names()
