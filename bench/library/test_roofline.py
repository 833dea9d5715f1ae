"""How close is each pass to the hardware's limits, on one thread and on all threads?"""

import numpy as np
from threadpoolctl import threadpool_limits

from gdperf import LeastSquares
from gdperf.study.experiments.library.roofline import ArithmeticWork
from gdperf.study.goals import Goal
from gdperf.study.harness import hardware_limits as limits
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.passes import create_numba_backend, make_epoch_call
from gdperf.study.harness.timing import TimedCall, Validator
from gdperf.study.harness.validation import FitValidator, make_array_validator, validate_result
from gdperf.study.results.measurement import Measurement

OPERATION_COUNT = 2e9


@sweep_parameters("threads", quick=["all"], default=[], full=["one"])
@sweep_parameters("n", quick=[64], default=[], full=[16, 1024])
def test_roofline(study: BenchmarkContext, n: int, threads: str) -> None:
    study.skip_unless_selected(["LeastSquares", "Numba epoch"])
    m = study.select_by_profile(3 * 10**6, 3 * 10**6, 3 * 10**7) // n
    problem = study.create_problem(m, n)
    X, y = problem.X, problem.y
    diagonal, shifted = np.einsum("ij,ij->j", X, X), X + 1  # X itself sums to zero

    def validate_diagonal(gram: np.ndarray, measurement: Measurement) -> None:
        goal = Goal(4 if "int16" in measurement.solver else 12)
        validate_result(gram.diagonal()[:n], diagonal, measurement, goal)

    with threadpool_limits(1 if threads == "one" else None):
        backend, scaling = create_numba_backend(X, y)
        epoch_call, gradient = make_epoch_call(X, y)
        benchmarks: dict[str, tuple[TimedCall, Validator]] = {
            "read": (limits.make_bandwidth_benchmark(shifted), make_array_validator(shifted.sum())),
            "arithmetic": (
                limits.make_arithmetic_benchmark(OPERATION_COUNT),
                make_array_validator(OPERATION_COUNT),
            ),
            "Numba epoch": (epoch_call, make_array_validator(gradient)),
            "float64 Gram": (
                lambda: backend.compute_sufficient_statistics(scaling).gram,
                validate_diagonal,
            ),
            "X.T @ X": (lambda: X.T @ X, validate_diagonal),
            "int16 Gram": (lambda: backend.compute_sketch(scaling, 1).gram, validate_diagonal),
            "LeastSquares": (lambda: LeastSquares().fit(X, y), FitValidator(problem, Goal(9))),
        }
        measurements = study.benchmark_calls(
            {name: call for name, (call, _) in benchmarks.items()},
            {name: validator for name, (_, validator) in benchmarks.items()},
            study.select_by_profile(None, None, 0.7),
        )
    for measurement in measurements.values():
        ArithmeticWork(OPERATION_COUNT).attach_to(measurement)
    require_correct(measurements, measurements)
