"""`gdperf.advise`: predict the fastest solver without running a benchmark."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gdperf.errors import InputError
from gdperf.study.cost_model import advice
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.query import UNKNOWN_CONDITIONS, CostQuery, QueryRange
from gdperf.study.goals import GOAL_KINDS, GoalKind, validate_goal_kind
from gdperf.study.harness.machine import describe_hardware
from gdperf.study.results.formatting import format_duration, format_shape
from gdperf.study.results.run import Run
from gdperf.study.results.storage import find_run, load_run
lazy from gdperf.study.cost_model.probe import probe_data

_COLUMNS = [
    *("solver", "seconds", "memory", "usable", "reason", "python", "basis"),
    *("min_seconds", "max_seconds"),
]
_LIMITATION_NOTES = {
    "targets": "With several targets, the cost model covers only LeastSquares.",
    "categories": "With categories, the cost model covers only gdperf's solvers.",
}
_PROBE_HINT = "Pass the data to measure that."


def advise(
    rows: Any = None,
    features: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    condition: float | None = None,
    goal: GoalKind = "coefficients",
    digits: float = 6,
    alpha: float = 0.0,
    density: float = 1,
    targets: int = 1,
    levels: Sequence[int] = (),
    run: Run | str | int | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Predict each solver's time, from a probe of the data or from its shape alone.

    ``advise(X, y)`` probes the data for a fraction of the time of one exact fit.
    ``advise(rows, features)`` reads no data, so its times have wider ranges. Both recommend the
    solver whose largest ratio to the fastest time, over the range, is the smallest.

    Parameters
    ----------
    rows, features : int
        The shape of X, without its categorical columns.
    X, y : array, sparse matrix or data frame
        Any data in memory that the estimators accept. They may be passed in place of `rows` and
        `features`, and exclude `condition`, `density`, `targets` and `levels`.
    condition : float, optional
        κ of the standardized columns. The default is the range of real data.
    goal : {"coefficients", "predictions"}
        The exact fit's coefficients to `digits` digits, or its held-out RMSE to within 1%.
    digits : float
        From 1 to 9.
    alpha : float
        The ridge penalty. Without X, its effect is that on entries of unit variance.
    density : float
        The fraction of X's entries that are stored, if it is a sparse matrix.
    targets : int
        The number of columns of y.
    levels : list of int
        The number of levels in each categorical column. Only one of `density`, `targets` and
        `levels` may be given.
    run : Run, str, int or path, optional
        The calibration run. The default is the latest complete run in ``results/``, or else
        gdperf's reference run.

    Returns
    -------
    DataFrame
        A row for each solver, the best first. The columns are `solver`, `seconds` (the typical
        time), `memory_bytes` (excluding X), `usable` (whether it is expected to meet the goal),
        `reason`, `python` (the code that was timed), `basis` (empty, unless the run did not time
        this solver), `min_seconds` and `max_seconds`. Its `attrs` hold `winners` (the recommended
        solver for each goal, or None), `extrapolated`, `notes` and `probe`: None for a shape, and
        otherwise a dict of the probe's `seconds` and findings, such as `condition`.

    Examples
    --------
    >>> advise(1_000_000, 200_000, density=0.00005).solver[0]
    'LeastSquares'
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((2_000, 5))
    >>> advice = advise(np.column_stack([X, X[:, 0] + X[:, 1]]), X[:, 0])
    >>> advice.attrs["probe"]["dependent_features"]
    1
    """
    validate_goal_kind(goal)
    _require_in_range("digits", digits, 1, 9)
    _require_in_range("alpha", alpha, 0, 1e300)
    probe = None
    if data := _select_data(rows, features, X, y):
        if condition is not None or density != 1 or targets != 1 or np.size(levels):
            raise InputError(
                "condition, density, targets and levels describe a shape, and are measured from X "
                f"and y; got {condition=}, {density=}, {targets=}, {levels=}"
            )
        start = time.perf_counter()
        queries, findings = probe_data(*data, float(alpha), digits)
        probe = {"seconds": time.perf_counter() - start} | findings
        notes = [_describe_probe(probe)]
    else:
        query = _build_query(rows, features, condition, density, targets, levels)
        query = query._replace(digits=digits, alpha=float(alpha), goal=goal)
        queries = QueryRange.from_shape(query, is_condition_known=condition is not None)
        notes = _describe_assumptions(query, is_condition_known=condition is not None)

    frame = _rank_solvers(queries, goal, run)
    frame.attrs["notes"] += notes
    frame.attrs["probe"] = probe
    return frame


def _select_data(rows: Any, features: Any, X: Any, y: Any) -> tuple[Any, Any] | None:
    """Return X and y, from either pair of parameters, or None if the call gives a shape."""
    if X is None and rows is not None and not np.isscalar(rows):
        X, rows = rows, None
        if y is None:
            y, features = features, None
    if X is None and y is None:
        return None
    if X is None or y is None or rows is not None or features is not None:
        raise InputError("pass either both X and y, or both rows and features")
    return X, y


def _rank_solvers(
    queries: QueryRange, goal: GoalKind, run: Run | str | int | os.PathLike[str] | None
) -> pd.DataFrame:
    query = queries.typical
    model, source = _select_cost_model(run, query)
    version = metadata.version("scikit-learn")
    by_goal = {
        kind: advice.rank_solvers(model, queries.replace_goal(kind), version) for kind in GOAL_KINDS
    }
    frame = pd.DataFrame(map(asdict, by_goal[goal]), columns=_COLUMNS)
    frame = frame.rename(columns={"memory": "memory_bytes"})

    notes = [source]
    if extrapolated_sizes := model.find_extrapolated_sizes(query):
        sizes = ", ".join(extrapolated_sizes)
        notes.append(f"This is an extrapolation: outside the calibrated range of {sizes}.")
    if query.kind in _LIMITATION_NOTES:
        notes.append(_LIMITATION_NOTES[query.kind])
    winners = {
        kind: next((item.solver for item in ranked if item.usable), None)
        for kind, ranked in by_goal.items()
    }
    frame.attrs = {"winners": winners, "extrapolated": bool(extrapolated_sizes), "notes": notes}
    return frame


def _describe_probe(probe: dict[str, Any]) -> str:
    shape = format_shape(probe["rows"], probe["features"])
    prefix = f"Probed {shape} in {format_duration(probe['seconds'])}"
    if probe.get("step_count") == 0:
        return f"{prefix}: it is stored as {probe['entries']:,} sparse entries."
    if "step_count" in probe:
        rate = f"the rate of κ = {probe['condition']:.3g}"
        return f"{prefix}: {probe['step_count']} steps of conjugate gradient converged at {rate}."
    sample = format_shape(probe["sampled_rows"], probe["sampled_features"])
    low, high = probe["condition_range"]
    findings = f"κ is about {probe['condition']:.2g}"
    if high > 2 * low:
        findings += f" (from {low:.2g} to {high:.2g})"
    if probe["dependent_features"]:
        findings += f", apart from linear dependencies (about {probe['dependent_features']:,})"
    return f"{prefix}, on a sample of {sample}: {findings}."


def _describe_assumptions(query: CostQuery, is_condition_known: bool) -> list[str]:
    unknowns = []
    if query.is_sparse:
        unknowns.append("the correlation of the columns")
    elif not is_condition_known:
        unknowns.append(f"κ from {UNKNOWN_CONDITIONS[0]:,.0f} to {UNKNOWN_CONDITIONS[-1]:,.0f}")
    if query.goal == "predictions":
        unknowns.append("targets along the strongest to the weakest directions of X")
    notes = [f"The ranges cover {', and '.join(unknowns)}. {_PROBE_HINT}"] if unknowns else []
    if query.alpha:
        notes.append("The effect of alpha assumes that the entries of X have unit variance.")
    return notes if query.kind != "targets" else []


def _build_query(
    rows: float,
    features: float,
    condition: float | None,
    density: float,
    targets: int,
    levels: Sequence[int],
) -> CostQuery:
    if isinstance(levels, Real):
        raise InputError(f"levels must be a list with a count for each category, like [{levels}]")
    level_counts = tuple(_require_integer("each of levels", count, 1, 1e12) for count in levels)
    m = _require_integer("rows", rows, 1, 1e15)
    n = _require_integer("features", features, 0 if level_counts else 1, 1e12)
    targets = _require_integer("targets", targets, 1, 1e9)
    _require_in_range("density", density, 1e-15, 1)
    if sum([density < 1, targets > 1, bool(level_counts)]) > 1:
        raise InputError(
            "only one of density, targets and levels can be set; "
            f"got {density=}, {targets=}, {levels=}"
        )
    entries = max(1, round(density * m * n)) if density < 1 else 0
    query = CostQuery(m, n, entries=entries, targets=targets, levels=level_counts)
    if condition is None:
        return query
    _require_in_range("condition", condition, 1, 1e15)
    return query._replace(condition=condition)


def _require_in_range(name: str, value: float, low: float, high: float) -> None:
    if not (isinstance(value, Real) and low <= float(value) <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def _require_integer(name: str, value: float, low: float, high: float) -> int:
    _require_in_range(name, value, low, high)
    if value != math.floor(value):
        raise InputError(f"{name} must be an integer, not {value!r}")
    return int(value)


def _select_cost_model(
    run: Run | str | int | os.PathLike[str] | None, query: CostQuery
) -> tuple[CostModel, str]:
    """Return the cost model, and a note that names its calibration run."""
    if not isinstance(run, Run):
        path = find_run(None if run is None else str(run))
        run = load_run(path) if path else None
    command = "gdperf run --profile full" if query.kind == "categories" else "gdperf run"
    calibration_hint = f"`{command}` calibrates on this one."
    fallback_note = f"so the cost coefficients are from another machine. {calibration_hint}"
    if run is None:
        return CostModel.load_reference(), f"There is no saved run yet, {fallback_note}"
    model, name = CostModel.from_run(run), run.path or "The run"
    if "LeastSquares" not in model.list_solvers(query):
        note = f"{name} has no calibration for such data, {fallback_note}"
        return CostModel.load_reference(), note
    if not describe_hardware().items() <= model.machine.items():
        other_machine = f"{model.machine.get('cpu')}, {model.machine.get('cores')} cores"
        return model, f"{name} came from another machine ({other_machine}). {calibration_hint}"
    return model, f"Calibrated on {run.path or 'the given run'}."
