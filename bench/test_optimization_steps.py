"""Where does the speed come from? One gradient, from Python loops to threads."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

from gdperf import textbook
from gdperf.arrays import Array
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.optimization_steps.analysis import (
    PARALLEL_STEP,
    TUNED_FIT,
    WorkloadCase,
)
from gdperf.study.experiments.optimization_steps.gradients import (
    KernelGradient,
    compute_fused_gradient,
)
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.harness import hardware_limits as limits
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.timing import BenchmarkCallable, TimedCall, Validator
from gdperf.study.harness.validation import FitValidator, make_array_validator, validate_result
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.textbook import OPTIMIZATION_STEPS, PARALLEL_LIMITS, SERIAL_LIMITS

INTERPRETED_STEP, *COMPILED_STEPS = OPTIMIZATION_STEPS
CONDITION = 1.5  # so that a whole fit takes about 50 passes
INTERPRETED_ROWS = 200  # on all the rows, a whole fit in Python loops would take minutes


def create_gradient_functions() -> dict[str, textbook.GradientFunction]:
    functions = [
        inspect.unwrap(textbook.compute_gradient_numba),  # the function that Numba compiles
        textbook.compute_gradient,
        textbook.compute_gradient_numba,
        compute_fused_gradient,
        KernelGradient(),
        KernelGradient(),
    ]
    return dict(zip(OPTIMIZATION_STEPS, functions, strict=True))


def limit_threads(name: str, call: TimedCall) -> TimedCall:
    """Restrict `call` to one thread, unless it is the step that adds threads."""
    return call if name == PARALLEL_STEP else ThreadpoolController().wrap(limits=1)(call)


def create_roofline_calls(X: Array) -> Iterator[tuple[str, TimedCall, Validator]]:
    """Yield calls that only read X, or only do an epoch's arithmetic, on one thread and on all."""
    shifted, operation_count = X + 1, 4 * X.size  # X itself sums to zero
    for (read, arithmetic), thread_limit in ((SERIAL_LIMITS, 1), (PARALLEL_LIMITS, None)):
        with ThreadpoolController().limit(limits=thread_limit):
            read_call = limits.make_bandwidth_benchmark(shifted)
            arithmetic_call = limits.make_arithmetic_benchmark(operation_count)
        yield read, read_call, make_array_validator(shifted.sum())
        # The operations are rounded down to whole iterations on each thread.
        yield arithmetic, arithmetic_call, make_array_validator(operation_count, digits=2)


def benchmark_epochs(study: BenchmarkContext, problem: Problem, names: Sequence[str]) -> None:
    """Time the steps' gradients, in the same rounds as the calls that measure the roofline."""
    X, y, w = study.use_problem(problem).X, problem.y, np.ones(problem.X.shape[1])
    expected = 2 / len(y) * np.einsum("ij,i->j", X, np.einsum("ij,j->i", X, w) - y)
    functions = create_gradient_functions()
    calls = {name: limit_threads(name, partial(functions[name], X, y, w)) for name in names}
    validators = dict.fromkeys(calls, make_array_validator(expected, digits=10))
    if PARALLEL_STEP in names:
        for name, call, validator in create_roofline_calls(X):
            calls[name], validators[name] = call, validator
    require_correct(study.benchmark_calls(calls, validators, seconds=0.5), calls)


def run_descent(problem: Problem, compute_gradient: textbook.GradientFunction) -> tuple[Array, int]:
    """Return the coefficients of the textbook's descent, and its number of passes over X."""
    pass_count = 0

    def compute_counted_gradient(X: Array, y: Array, w: Array) -> Array:
        nonlocal pass_count
        pass_count += 1
        return compute_gradient(X, y, w)

    w = textbook.run_gradient_descent(
        problem.X, problem.y, compute_gradient=compute_counted_gradient
    )
    return w, pass_count


def benchmark_fits(study: BenchmarkContext, problem: Problem, names: Sequence[str]) -> None:
    def validate_descent(output: tuple[Array, int], measurement: Measurement) -> None:
        w, measurement.epochs = output
        assert problem.coef is not None
        validate_result(w, problem.coef, measurement, COEFFICIENTS)

    study.use_problem(problem)
    calls: dict[str, BenchmarkCallable] = {
        name: limit_threads(name, partial(run_descent, problem, compute_gradient))
        for name, compute_gradient in create_gradient_functions().items()
        if name in names
    }
    validators: dict[str, Validator] = dict.fromkeys(calls, validate_descent)
    if TUNED_FIT in names:
        calls |= study.create_fits(problem, [TUNED_FIT])
        validators[TUNED_FIT] = FitValidator(problem, COEFFICIENTS)
    seconds = study.select_by_profile(None, 1, 1.5)
    require_correct(study.benchmark_calls(calls, validators, seconds), names)


def benchmark_steps(study: BenchmarkContext, problem: Problem, small_problem: Problem) -> None:
    """Python loops get `small_problem`, except for the epoch of the full profile."""
    with study.enter_case(**WorkloadCase("epoch").to_dict()):
        benchmark_epochs(study, problem, COMPILED_STEPS)
        interpreted_problem = problem if study.profile == "full" else small_problem
        benchmark_epochs(study, interpreted_problem, [INTERPRETED_STEP])
    with study.enter_case(**WorkloadCase("fit").to_dict()):
        benchmark_fits(study, problem, [*COMPILED_STEPS, TUNED_FIT])
        benchmark_fits(study, small_problem, [INTERPRETED_STEP])


@sweep_parameters("n", quick=[], default=[100], full=[])
def test_optimization_steps(study: BenchmarkContext, n: int) -> None:
    study.skip_unless_selected(OPTIMIZATION_STEPS)
    m = 150_000 if study.profile == "full" else 100_000  # X is larger than most caches
    small_problem = study.create_problem(INTERPRETED_ROWS, n, CONDITION)
    benchmark_steps(study, study.create_problem(m, n, CONDITION), small_problem)
