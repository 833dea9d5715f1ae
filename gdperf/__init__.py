"""Least-squares solvers, and benchmarks that find the fastest on your machine.

PYTEST_DONT_REWRITE: pytest would warn that this package was imported before its plugin was loaded.
"""

# Lazy, so that commands which fit nothing start without Numba and scikit-learn.
from gdperf.errors import DivergenceError, InputError, TooLargeError
lazy from gdperf.api.advise import advise
lazy from gdperf.api.charts import chart, chart_names
lazy from gdperf.api.compare import compare
lazy from gdperf.api.runs import load_run, save_run
lazy from gdperf.api.summarize import summarize
lazy from gdperf.api.sweep import sweep
lazy from gdperf.estimators import (
    GradientDescent,
    LeastSquares,
    LeastSquaresCV,
    NormalEquation,
    StochasticGradientDescent,
)

__all__ = [
    "DivergenceError",
    "GradientDescent",
    "InputError",
    "LeastSquares",
    "LeastSquaresCV",
    "NormalEquation",
    "StochasticGradientDescent",
    "TooLargeError",
    "advise",
    "chart",
    "chart_names",
    "compare",
    "load_run",
    "save_run",
    "summarize",
    "sweep",
]
