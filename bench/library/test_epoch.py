"""What does one epoch cost, and how close is it to the memory bandwidth?"""

import os
import subprocess
import sys
import tempfile
from typing import Literal

import numpy as np

from gdperf.backends.compilation.deferral import WAIT_VARIABLE
from gdperf.study.goals import GDPERF_DIGITS
from gdperf.study.harness import hardware_limits as limits
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.passes import make_epoch_call
from gdperf.study.harness.validation import make_array_validator
from gdperf.study.results.measurement import Measurement

FIRST_FIT_SCRIPT = """
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).random(({m}, {n}))
model = {name}().fit(X, 2 * X[:, 0] + 1)
print(model.coef_[0], getattr(model, "solver_", ""))
"""


def benchmark_epochs(
    study: BenchmarkContext, m: int, n: int, layout: Literal["C", "F"] = "C"
) -> None:
    study.skip_unless_selected(["NumPy epoch", "Numba epoch"])
    study.describe_data("synthetic", m, n, seed=0)
    study.require_memory(16.0 * m * n)
    rng = np.random.default_rng(0)
    X, y, w = rng.random(m * n).reshape((m, n), order=layout), rng.random(m), np.ones(n)
    compiled_epoch, gradient = make_epoch_call(X, y)
    calls = {"NumPy epoch": lambda: X.T @ (X @ w - y), "Numba epoch": compiled_epoch}
    validators = dict.fromkeys(calls, make_array_validator(gradient))
    calls["read"] = limits.make_bandwidth_benchmark(X)
    validators["read"] = make_array_validator(X.sum())
    require_correct(study.benchmark_calls(calls, validators), ["Numba epoch"])


@sweep_parameters("layout", quick=["C", "F"], default=[], full=[])
@sweep_parameters("n", quick=[8, 200], default=[], full=[32, 1000, 5000])
def test_epoch_by_features(study: BenchmarkContext, n: int, layout: Literal["C", "F"]) -> None:
    benchmark_epochs(study, study.select_by_profile(10**7, 10**7, 5 * 10**7) // n, n, layout)


@sweep_parameters("m", quick=[100, 100_000], default=[], full=[1_000, 10_000, 1_000_000])
def test_epoch_by_rows(study: BenchmarkContext, m: int) -> None:
    benchmark_epochs(study, m, 32)


@sweep_parameters("n", quick=[], default=[], full=[2, 36, 304])
def test_small_epoch(study: BenchmarkContext, n: int) -> None:
    benchmark_epochs(study, 1460, n)


@sweep_parameters("m", quick=[], default=[], full=[100, 100_000])
def test_start_up(study: BenchmarkContext, m: int) -> None:
    """Time an import and one fit in a new process. The larger table uses cached kernels."""
    n = 10
    study.describe_data("synthetic", m, n, seed=0)

    def fit_in_new_process(module: str, name: str, **environment: str) -> str:
        script = FIRST_FIT_SCRIPT.format(module=module, name=name, m=m, n=n)
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=os.environ | environment, text=True)

    def fit_with_empty_cache() -> str:
        # Deleting the directory cancels the background compilation, which would disturb timings.
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = {"NUMBA_CACHE_DIR": cache_directory, WAIT_VARIABLE: "0"}
            return fit_in_new_process("gdperf", "LeastSquares", **environment)

    def validate_output(output: str, measurement: Measurement) -> None:
        coefficient, _, measurement.method = output.strip().partition(" ")
        make_array_validator(2.0)(float(coefficient), measurement)

    calls = {
        "LinearRegression": lambda: fit_in_new_process("sklearn.linear_model", "LinearRegression"),
        "LeastSquares": lambda: fit_in_new_process("gdperf", "LeastSquares"),
        "LeastSquares, compiling": fit_with_empty_cache,
    }
    measurements = study.benchmark_calls(calls, validate_output, seconds=1.5)
    require_correct(measurements, list(calls)[1:], GDPERF_DIGITS)
