"""`gdperf.sweep`: benchmark solvers on synthetic problems of varying shape, threads and dtype."""

import argparse
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gdperf.errors import InputError
from gdperf.study.experiment_registry import Scenario
from gdperf.study.goals import GoalKind, validate_goal_kind
from gdperf.study.harness import machine, options
from gdperf.study.harness.progress import format_progress_bar, open_progress
from gdperf.study.harness.solver_runner import SolverRunner, index_solvers_by_name, validate_solvers
from gdperf.study.harness.sweep import DEFAULT_SOLVERS, list_sweep_points, measure_sweep_point
from gdperf.study.harness.timing import PROFILE_BUDGETS
from gdperf.study.results.measurement import WHOLE_CASE, Measurement
from gdperf.study.results.run import Run
from gdperf.study.solver_specs.registry import SOLVER_SPECS

_PROFILE = "default"  # whose rounds a sweep uses


def sweep(
    solvers: Iterable[object] | Mapping[str, object] | object = DEFAULT_SOLVERS,
    *,
    features: int | Iterable[int] | None = None,
    rows: int | Iterable[int] | None = None,
    threads: int | Iterable[int] | None = None,
    dtype: DTypeLike | Iterable[DTypeLike] | None = None,
    condition: float | Iterable[float] | None = None,
    goal: GoalKind = "coefficients",
    label: str | None = None,
    time_limit: float = options.TIME_LIMIT_SECONDS[_PROFILE],
    progress: bool | None = None,
) -> Run:
    """Time and validate solvers at every combination of the given values.

    The solvers run in subprocesses, so a hang or a crash affects only that solver's results.

    Parameters
    ----------
    solvers : list or dict
        Each is a name such as "solve" or "module:name", an estimator or its class, or a function
        ``(X, y) -> coefficients``, which may be compiled by Numba. A function gets centered data,
        and returns n coefficients with no intercept. A dict's keys name its solvers.
    features : int or list of int, optional
        The default is 25 to 400, or 100 if another axis varies.
    rows : int or list of int, optional
        The default is 5,000, or twice the most features if that is more.
    threads : int or list of int, optional
        The thread limit of BLAS, OpenMP and Numba. The default is that of the environment.
    dtype : {"float64", "float32"} or list of them, optional
        The precision of X and y. The default is "float64".
    condition : float or list of float, optional
        κ of the population that the rows are drawn from, from 1 to 1e6. The default is 10.
    goal : {"coefficients", "predictions"}
        A solution is correct if it has six digits of the exact fit, or for "predictions", if its
        held-out RMSE is at most 1% over the exact fit's.
    label : str, optional
        The run's name, in charts of several runs.
    time_limit : float
        The timeout for one fit, in seconds.
    progress : bool, optional
        Whether to show a progress bar. By default only a terminal or a notebook shows it.

    Returns
    -------
    Run
        For ``to_frame()``, `chart` and `save_run`. Nothing is written to disk.

    Raises
    ------
    InputError
        If a solver or a value is invalid. Nothing is timed then.

    Warns
    -----
    RuntimeWarning
        If a solver failed or timed out, or a combination was skipped, with the reason.

    Examples
    --------
    >>> import numpy as np
    >>> def solve_normal_equation(X, y):
    ...     return np.linalg.solve(X.T @ X, X.T @ y)
    >>> run = sweep([solve_normal_equation], features=[5, 10], rows=200)
    >>> run.to_frame()[["solver", "m", "n", "status"]]
                      solver    m   n status
    0  solve_normal_equation  200   5  right
    1  solve_normal_equation  200  10  right
    """
    validate_goal_kind(goal)
    solvers_by_name = index_solvers_by_name(solvers)
    validate_solvers(solvers_by_name)
    axes = {
        "features": features,
        "rows": rows,
        "threads": threads,
        "dtype": dtype,
        "condition": condition,
    }
    points = list_sweep_points(**{name: _read_axis(name, value) for name, value in axes.items()})
    label = "" if label is None else _parse_value("label", options.parse_label, label)
    runner = SolverRunner(_parse_value("time_limit", options.TIME_LIMIT["type"], time_limit))
    run = Run(
        measurements=[],
        machine=machine.describe_machine(),
        profile=_PROFILE,
        complete=False,
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        commit={"id": None, "dirty": None},
        other_load={},
        user_solvers=[name for name in solvers_by_name if name not in SOLVER_SPECS],
        case_filter="gdperf.sweep",
        label=label,
    )
    budget = PROFILE_BUDGETS[_PROFILE]
    try:
        with open_progress(progress) as show_progress:
            for index, point in enumerate(points):
                show_progress(f"{format_progress_bar(index, len(points))} {point}")
                start_time, get_other_load = time.perf_counter(), machine.start_load_meter()
                measurements = measure_sweep_point(runner, point, solvers_by_name, goal, budget)
                test_name = f"test_{Scenario.SWEEP}[{point}]"
                run.other_load[test_name] = other_load = get_other_load()
                run.test_seconds[test_name] = round(time.perf_counter() - start_time, 2)
                for measurement in measurements:
                    measurement.scenario, measurement.other_load = Scenario.SWEEP.value, other_load
                run.measurements += measurements
    finally:
        runner.stop_workers()
    _warn_about_missing_results(run.measurements)
    return run


def _read_axis(name: str, value: Any) -> list[Any] | None:
    """Return the sorted, distinct values of an axis, validated as its flag's are."""
    if value is None:
        return None
    is_list = isinstance(value, Iterable) and not isinstance(value, str | type)
    values = list(value) if is_list else [value]
    if not values:
        raise InputError(f"{name} is empty: pass at least one value, or None for the default")
    if name == "dtype":
        values = list(map(_get_dtype_name, values))
    return sorted({_parse_value(name, options.AXIS_PARSERS[name], item) for item in values})


def _get_dtype_name(dtype: Any) -> str:
    with suppress(TypeError, ValueError):
        return np.dtype(dtype).name
    return str(dtype)


def _parse_value(name: str, parse: Any, value: object) -> Any:
    try:
        return parse(str(value))
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{name}: {error}") from None


def _warn_about_missing_results(measurements: list[Measurement]) -> None:
    """Warn once for each solver that returned no result in some case."""
    first_failures: dict[str, Measurement] = {}
    for measurement in measurements:
        if measurement.status in ("failed", "timed out", "skipped"):
            first_failures.setdefault(measurement.solver, measurement)
    for name, failure in first_failures.items():
        subject = "every solver" if name == WHOLE_CASE else name
        message = f"{subject} at {failure.case_label}: {failure.status} ({failure.reason})"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
