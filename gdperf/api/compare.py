"""`gdperf.compare`: benchmark the solvers on the caller's data."""

import math
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gdperf.errors import GdperfError, InputError, OverfittingWarning
from gdperf.study.datasets.synthetic import HeldOut, Problem
from gdperf.study.goals import GOAL_KINDS, Goal, GoalKind
from gdperf.study.harness import user_data
from gdperf.study.harness.comparison import (
    ComparisonPlan,
    compare_solvers,
    get_min_seconds,
    list_default_solvers,
)
from gdperf.study.harness.progress import open_progress
from gdperf.study.harness.ridge_selection import RidgeSelection, select_ridge
from gdperf.study.harness.solver_runner import index_solvers_by_name, list_solvers
from gdperf.study.results.formatting import format_ratio, format_solver_label
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.timing_statistics import find_winners
from gdperf.study.solver_specs.registry import get_solver_spec, resolve_solver_name


def compare(
    X: ArrayLike | Problem,
    y: ArrayLike | None = None,
    *,
    goal: GoalKind = "coefficients",
    digits: float = 6,
    alpha: float = 0.0,
    log_target: bool = False,
    held_out: float | tuple[ArrayLike, ArrayLike] = 0.2,
    solvers: Iterable[object] = (),
    only: Iterable[str] = (),
    time_limit: float = 10.0,
    seed: int = 0,
    stop_early: bool = True,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Time each solver on X and y, and validate its solution against the exact fit.

    The solvers run in subprocesses, so a hang or a crash affects only that solver's row.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (m, n)
        gdperf's solvers get a frame's categories as they are, and the others get them one-hot.
        A `Problem` from `gdperf.study.datasets` includes y, held-out rows and the exact fit.
    y : array of shape (m,)
    goal : {"coefficients", "predictions"}
        A solution is correct if it has `digits` digits of the exact fit, or for "predictions", if
        its held-out RMSE is at most 1% over the exact fit's.
    digits : float
        From 1 to 9.
    alpha : float
        The ridge penalty.
    log_target : bool
        Fit the logarithm of y.
    held_out : float or (X_test, y_test)
        The fraction of the rows to hold out at random, which may be 0, or a separate test set.
    solvers : list
        Additional solvers: functions ``(X, y) -> coefficients``, classes, estimators, factory
        functions, or names such as "glum" and "module:name". A dict's keys name its solvers.
    only : list of str
        Benchmark these instead of the default solvers.
    time_limit : float
        The timeout for one fit, in seconds.
    seed : int
        Selects the held-out rows.
    stop_early : bool
        Stop a fit that has run for ten times as long as the fastest correct solver so far, and for
        at least a second. Its status is "stopped", and `min_seconds` is a lower bound on its time.
        With False, each solver runs until it finishes or reaches `time_limit`.
    progress : bool, optional
        Whether to show the current step. By default only a terminal or a notebook shows it.

    Returns
    -------
    DataFrame
        A row for each solver, the fastest correct one first. The columns are `solver`, `status`,
        `seconds`, `correct_digits`, `held_out_rmse`, `memory_bytes`, `epochs`, `ran` (which differs
        from `solver` if that fell back to another method), `route`, `reason`, `python` (the code
        that was timed), `round_seconds`, `final_method` (the method in `route` that produced the
        solution) and `min_seconds`. Its `attrs` hold `condition` (κ of the standardized columns),
        `rank`, `shape`, `exact_rmse`, `winners` (for each goal, the fastest correct solver and any
        within noise of it), `winners_ran` (their `ran` labels), and `overfitting`: None, or the
        `alpha` that cross-validation chose and the `rmse_ratio` of no ridge to that one.

    Warns
    -----
    OverfittingWarning
        If `alpha` is 0, and a ridge improves the cross-validated RMSE by more than 1%.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> results = compare(X, X @ [1, 2, 3] + 4, only=["lstsq", "one-liner"])
    >>> results[["solver", "status"]]
          solver status
    0      lstsq  right
    1  one-liner  wrong
    """
    user_data.validate_goal_options(goal, digits, alpha)
    if not time_limit > 0:
        raise InputError(f"time_limit must be above 0, not {time_limit}")
    selected_names = [resolve_solver_name(str(name)) for name in list_solvers(only)]
    extra_solvers = index_solvers_by_name(solvers)
    with open_progress(progress) as show_progress:
        show_progress("Computing the exact fit")
        data = _prepare_data(X, y, held_out, alpha, log_target, seed)
        goals = _build_goals(data, digits, alpha)
        if goal not in goals:
            raise InputError(f"{goal=} requires held-out rows, and this problem has none")
        default_names = [] if selected_names else list_default_solvers(data, alpha)
        solvers_by_name = {name: name for name in selected_names or default_names} | extra_solvers
        names_by_goal = {
            each_goal: [
                name
                for name in solvers_by_name
                if name in [*selected_names, *extra_solvers] or _targets_goal(name, kind)
            ]
            for kind, each_goal in goals.items()
        }
        plan = ComparisonPlan(solvers_by_name, names_by_goal, goal, time_limit, stop_early)
        rankings = compare_solvers(data, plan, show_progress)
        show_progress("Checking for overfitting")
        ridge = None if alpha else _detect_overfitting(data.problem)

    frame = _build_frame(data, rankings, goals[goal])
    frame.attrs["overfitting"] = ridge._asdict() if ridge else None
    if ridge:
        message = f"{describe_overfitting(ridge)} Pass alpha={ridge.alpha:g} to compare at it."
        warnings.warn(message, OverfittingWarning, stacklevel=2)
    return frame


def describe_overfitting(ridge: RidgeSelection) -> str:
    ratio = ridge.rmse_ratio
    excess = f"{ratio - 1:.1%} above" if ratio < 2 else format_ratio(ratio)
    return (
        f"The unregularized fit overfits: its cross-validated RMSE is {excess} that with the "
        f"ridge that cross-validation chose, alpha = {ridge.alpha:g}."
    )


def _build_goals(
    data: user_data.ComparisonData, digits: float, alpha: float
) -> dict[GoalKind, Goal]:
    """Return the goals that can be validated on `data`."""
    kinds: tuple[GoalKind, ...] = GOAL_KINDS if data.problem.held_out else ("coefficients",)
    return {kind: data.build_goal(kind, digits, alpha) for kind in kinds}


def _targets_goal(name: str, kind: GoalKind) -> bool:
    return kind == "predictions" or not get_solver_spec(name).predictions_only


def _detect_overfitting(problem: Problem) -> RidgeSelection | None:
    """Return the ridge that cross-validation selects on the training rows, if it selects one."""
    try:
        ridge = select_ridge(problem.X, problem.y)
    except GdperfError as error:  # such as too little memory, which must not lose the timings
        warnings.warn(f"The fit was not checked for overfitting: {error}", stacklevel=3)
        return None
    return ridge if ridge.alpha else None


def _build_frame(
    data: user_data.ComparisonData, rankings: dict[GoalKind, list[Measurement]], goal: Goal
) -> pd.DataFrame:
    reported = rankings[goal.kind]
    frame = pd.DataFrame([_build_row(measurement, goal) for measurement in reported])
    float_columns = dict.fromkeys(["held_out_rmse", "memory_bytes", "min_seconds"], float)
    frame = frame.astype({**float_columns, "epochs": "Int64"})
    exact_rmses = (item.exact_rmse for item in reported if item.exact_rmse is not None)
    winners = {kind: find_winners(ranking) for kind, ranking in rankings.items()}
    frame.attrs = {
        "goal": goal.kind,
        "shape": data.problem.X.shape,
        "rank": data.rank,
        "condition": data.problem.condition,
        "exact_rmse": next(exact_rmses, None),
        "winners": {kind: [item.solver for item in items] for kind, items in winners.items()},
        "winners_ran": {
            kind: list(map(format_solver_label, items)) for kind, items in winners.items()
        },
    }
    return frame


def _prepare_data(
    X: ArrayLike | Problem,
    y: ArrayLike | None,
    held_out: float | tuple[ArrayLike, ArrayLike],
    alpha: float,
    log_target: bool,
    seed: int,
) -> user_data.ComparisonData:
    if isinstance(X, Problem):
        if X.coef is not None and not (alpha or log_target):
            return user_data.ComparisonData(X, X)
        return user_data.build_comparison_data(X.X, X.y, X.held_out, alpha, log_target)
    if y is None:
        raise InputError("y is required unless X is a Problem")
    if isinstance(held_out, tuple | list):
        X_test, y_test = held_out
        test_set = HeldOut(X_test, np.asarray(y_test))
    elif not 0 <= held_out < 1:
        raise InputError(
            f"held_out must be a fraction in [0, 1) or (X_test, y_test), not {held_out}"
        )
    elif held_out:
        X, y, test_set = user_data.split_held_out_rows(X, y, held_out, seed)
    else:
        test_set = None
    return user_data.build_comparison_data(X, y, test_set, alpha, log_target)


def _build_row(measurement: Measurement, goal: Goal) -> dict[str, object]:
    min_seconds = get_min_seconds(measurement)
    return {
        "solver": measurement.solver,
        "status": "stopped" if min_seconds else measurement.status,
        "seconds": measurement.seconds,
        "correct_digits": measurement.digits if measurement.rounds else math.nan,
        "held_out_rmse": measurement.rmse,
        "memory_bytes": measurement.memory,
        "epochs": measurement.epochs,
        "ran": format_solver_label(measurement),
        "route": measurement.method,
        "reason": measurement.reason,
        "python": get_solver_spec(measurement.solver).render_code(goal),
        "round_seconds": measurement.rounds,
        "final_method": measurement.final_method,
        "min_seconds": min_seconds,
    }
