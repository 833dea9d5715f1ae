"""Does a fit get faster with each core, and what part of it cannot?"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from gdperf import LeastSquares
from gdperf.backends.dense import cholesky, numba_backend
from gdperf.backends.threads import get_thread_limit, map_in_threads
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.library.thread_scaling import SerialTime
from gdperf.study.harness.baselines import benchmark_against_baselines
from gdperf.study.harness.benchmark_context import BenchmarkContext, sweep_parameters

SERIAL_ROUNDS = 3


def list_thread_counts() -> list[int]:
    """Return the powers of two below the machine's thread count, and that count."""
    limit = get_thread_limit()
    return [2**power for power in range((limit - 1).bit_length())] + [limit]


def measure_serial_seconds(problem: Problem) -> float:
    """Return the time that a fit spends outside of the tasks that its threads share."""
    parallel_seconds = 0.0

    def time_tasks(function: Callable[[Any], Any], tasks: Sequence[Any], threads: int) -> list[Any]:
        nonlocal parallel_seconds
        start_time = time.perf_counter()
        results = map_in_threads(function, tasks, threads)
        if len(tasks) > 1:
            parallel_seconds += time.perf_counter() - start_time
        return results

    with ExitStack() as stack:
        for module in (numba_backend, cholesky):
            stack.enter_context(patch.object(module, "map_in_threads", time_tasks))
        start_time = time.perf_counter()
        LeastSquares().fit(problem.X, problem.y)
        return time.perf_counter() - start_time - parallel_seconds


@sweep_parameters("n, m", quick=[], default=[], full=[(60, 500_000), (700, 50_000)])
def test_thread_scaling(study: BenchmarkContext, n: int, m: int) -> None:
    """LeastSquares and the one-liner, from one thread to all of the machine's."""
    study.skip_unless_selected(["LeastSquares"])
    problem = study.create_problem(m, n, 30)
    for threads in list_thread_counts():
        with study.enter_case(threads=threads), threadpool_limits(threads):
            measurements = benchmark_against_baselines(study, problem, ["one-liner"])
    if threads > 1:
        seconds = median(measure_serial_seconds(problem) for _ in range(SERIAL_ROUNDS))
        SerialTime(seconds).attach_to(measurements["LeastSquares"])
