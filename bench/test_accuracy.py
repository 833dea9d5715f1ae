"""How many epochs, and how much time, does each accuracy take?"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gdperf import GradientDescent
from gdperf.arrays import Array
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.accuracy.epoch_counts import CONVERGENCE_BOUNDS
from gdperf.study.experiments.accuracy.error_curves import ErrorTrace
from gdperf.study.experiments.shared.problems import create_sampled_problem
from gdperf.study.goals import COEFFICIENTS, Goal
from gdperf.study.harness.benchmark_context import (
    BenchmarkContext,
    require_correct,
    sweep_parameters,
)
from gdperf.study.harness.solver_factory import Model
from gdperf.study.harness.traces import (
    ConjugateGradient,
    FitTrace,
    count_epochs_until,
    find_iteration_parameter,
    trace_fit,
)
from gdperf.study.harness.validation import FitValidator, validate_result
from gdperf.study.results.measurement import Measurement

DIRECT_SOLVERS = ["solve", "inverse", "LeastSquares"]
DESCENTS = ["plain descent", "momentum", "stochastic"]
NO_STOPPING_OVERRIDES = {"tol": 0, "max_epochs": 1_000_000}
MAX_EPOCHS = 200_000  # a few seconds
EPOCH_LIMIT_FACTOR = 3  # times the theoretical count, which momentum's restarts can about double
MAX_REFITS = 14  # of a user's solver, whose iteration limit doubles with each refit


def get_exact_coefficients(problem: Problem) -> Array:
    assert problem.coef is not None
    return np.append(problem.coef, problem.intercept)


def compute_relative_error(actual: Array, exact: Array) -> float:
    difference = actual - exact
    return math.sqrt(difference @ difference / (exact @ exact))


def record_error_curve(
    study: BenchmarkContext, name: str, trace: FitTrace, problem: Problem
) -> Measurement:
    """Record the errors of a trace. They are computed after the fit, so the solver has none."""
    assert problem.held_out is not None
    X, y = problem.held_out
    exact = get_exact_coefficients(problem)
    coefficients = np.array([*trace.coefficients, exact])
    with np.errstate(all="ignore"):  # a user's solver may diverge
        residuals = coefficients[:, :-1] @ X.T + coefficients[:, -1:] - y
        *rmses, exact_rmse = np.sqrt(np.mean(residuals**2, axis=1))
        errors = [compute_relative_error(actual, exact) for actual in trace.coefficients]

    def round_values(values: list[float]) -> list[float | None]:
        return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]

    saved = ErrorTrace(trace.epochs, *map(round_values, (trace.seconds, errors, rmses)))
    measurement = study.record_facts(name, epochs=trace.epochs[-1], **saved.to_dict())
    measurement.rmse, measurement.exact_rmse = round_values([rmses[-1], exact_rmse])
    measurement.adaptive = True  # a timeout ended the fit, so the last epoch varies between runs
    validate_result(trace.coefficients[-1], exact, measurement, COEFFICIENTS)
    if not measurement.is_correct:
        measurement.status = "not converged"
    return measurement


def measure_curve_by_refitting(
    study: BenchmarkContext,
    problem: Problem,
    name: str,
    limit_parameter: str,
    timeout_seconds: float,
) -> None:
    """Measure the curve of a solver without a callback, by refitting with doubling limits."""
    for limit in (2**exponent for exponent in range(MAX_REFITS)):
        fit = study.create_fits(problem, [name], overrides={name: {limit_parameter: limit}})[name]
        with study.enter_case(epochs=limit):
            measurement = study.time_once(name, fit, FitValidator(problem, COEFFICIENTS))
        has_converged = measurement.epochs is not None and measurement.epochs < limit
        if has_converged or measurement.digits > 9 or not measurement.seconds < timeout_seconds:
            break


@sweep_parameters("condition", quick=[3], default=[300], full=[30])
def test_time_to_accuracy(study: BenchmarkContext, condition: float) -> None:
    """Trace the error of each iterative solver through one fit, with its setup time included."""
    m, n, timeout_seconds = study.select_by_profile(
        (4_000, 200, 0.1), (20_000, 1_000, 0.5), (20_000, 1_000, 1)
    )
    study.skip_unless_selected(
        [*DIRECT_SOLVERS, *DESCENTS, "conjugate gradient", *study.user_solvers]
    )
    problem = create_sampled_problem(study, m, n, condition)
    record_trace = partial(trace_fit, timeout_seconds=timeout_seconds)

    traces = {
        name: study.apply_function(record_trace, problem, name, overrides=NO_STOPPING_OVERRIDES)
        for name in DESCENTS
    }
    if study.is_selected("conjugate gradient"):
        traces["conjugate gradient"] = record_trace(ConjugateGradient(), problem.X, problem.y)
    direct_solvers = list(DIRECT_SOLVERS)
    for name in study.user_solvers:
        limit_parameter = study.apply_function(find_iteration_parameter, problem, name)
        if limit_parameter == "callback":
            traces[name] = study.apply_function(record_trace, problem, name)
        elif limit_parameter:
            measure_curve_by_refitting(study, problem, name, limit_parameter, timeout_seconds)
        elif limit_parameter is not None:
            direct_solvers.append(name)

    curves = {}
    for name, trace in traces.items():
        if trace and trace.epochs:
            curves[name] = record_error_curve(study, name, trace, problem)
        elif trace:
            direct_solvers.append(name)  # it never called the callback
    goal = Goal(condition=condition)
    measurements = study.benchmark_fits(problem, direct_solvers, goal, seconds=timeout_seconds)
    require_correct(measurements, DIRECT_SOLVERS, digits=9)
    for name in filter(study.is_selected, DESCENTS):
        assert name in curves, f"{name} failed"
        assert (curves[name].rmse or math.inf) < problem.y.std(), f"{name} has RMSE >= std(y)"


@sweep_parameters("condition", quick=[3, 10, 30], default=[1, 300, 1000], full=[100, 3000])
def test_epochs_needed(study: BenchmarkContext, condition: float) -> None:
    """Count the epochs to six digits. Descent runs on XᵀX, with the same but cheaper epochs."""
    gram_descent = partial(GradientDescent, precompute=True, tol=0)
    methods: dict[str, Callable[..., Model]] = {
        "plain descent": partial(gram_descent, momentum=False),
        "momentum": gram_descent,
        "conjugate gradient": ConjugateGradient,
    }
    study.skip_unless_selected(methods)
    problem = create_sampled_problem(study, 2_000, 100, condition)
    exact = get_exact_coefficients(problem)

    def has_converged(actual: Array) -> bool:
        return compute_relative_error(actual, exact) <= COEFFICIENTS.error

    for name, create_model in methods.items():
        expected_epochs = CONVERGENCE_BOUNDS[name].predict_epochs(problem.condition or condition)
        if study.is_selected(name) and expected_epochs <= MAX_EPOCHS:
            max_epochs = math.ceil(EPOCH_LIMIT_FACTOR * expected_epochs)
            model = create_model(max_epochs=max_epochs)
            epochs = count_epochs_until(model, problem.X, problem.y, has_converged)
            assert epochs, f"{name} did not reach six digits in {max_epochs:,} epochs"
            study.record_facts(name, epochs=epochs)
