"""A sweep over synthetic problems, behind both `gdperf.sweep` and the flags of `gdperf run`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import joblib
import numpy as np

from gdperf import memory
from gdperf.errors import InputError
from gdperf.study.datasets.sampled import HELD_OUT_ROWS, sample_problem
from gdperf.study.datasets.synthetic import HeldOut, Problem
from gdperf.study.goals import Goal, GoalKind
from gdperf.study.harness.reference import compute_reference_fit
from gdperf.study.harness.solver_runner import SolverRunner, SolversByName
from gdperf.study.harness.timing import TimingBudget
from gdperf.study.harness.user_data import ComparisonData
from gdperf.study.results.measurement import WHOLE_CASE, DatasetInfo, Measurement

DEFAULT_SOLVERS = ("LeastSquares", "solve", "momentum")
MAX_SAFE_FEATURES = 15_000  # above this, OpenBLAS's threads can crash in X.T @ X and in Cholesky

_DEFAULT_FEATURES, _DEFAULT_FIXED_FEATURES = (25, 50, 100, 200, 400), (100,)
_MIN_DEFAULT_ROWS = 5_000
_DEFAULT_CONDITION = 10
_WORKING_COPY_COUNT = 4  # of X: this process's, a fit's own, and two within a solver


class SweepPoint(NamedTuple):
    """One case. Points sort by the fields' order, so that workers restart as seldom as possible."""

    threads: int | None  # None leaves the limit to the environment
    dtype: str
    condition: float
    m: int
    n: int

    @property
    def case(self) -> dict[str, Any]:
        """The parameters, as `Measurement.case` holds them."""
        items = reversed(self._asdict().items())
        return {name: value for name, value in items if value is not None}

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.case.items())


def list_sweep_points(
    features: Sequence[int] | None,
    rows: Sequence[int] | None,
    threads: Sequence[int] | None,
    dtype: Sequence[str] | None,
    condition: Sequence[float] | None,
) -> list[SweepPoint]:
    """Return every combination of the values. If no axis varies, the features do by default."""
    other_axis_varies = any(len(values or ()) > 1 for values in (rows, threads, dtype, condition))
    features = features or (_DEFAULT_FIXED_FEATURES if other_axis_varies else _DEFAULT_FEATURES)
    rows = rows or [max(_MIN_DEFAULT_ROWS, 2 * max(features))]
    if max(rows) <= min(features) + 1:
        raise InputError(
            f"a sweep needs rows > features + 1, and has at most {max(rows):,} rows and at least "
            f"{min(features):,} features"
        )
    thread_counts: Sequence[int | None] = threads or [None]
    axes = thread_counts, dtype or ["float64"], condition or [_DEFAULT_CONDITION], rows, features
    return [SweepPoint(*values) for values in product(*axes)]


def measure_sweep_point(
    runner: SolverRunner,
    point: SweepPoint,
    solvers: SolversByName,
    goal_kind: GoalKind,
    budget: TimingBudget,
) -> list[Measurement]:
    """Return each solver's measurement, or one that says why the point was skipped."""
    if reason := _find_skip_reason(point, len(solvers)):
        data = DatasetInfo(m=point.m, n=point.n)
        measurements = [Measurement(WHOLE_CASE, "skipped", reason=reason, data=data)]
    else:
        problem = _create_problem(point)
        goal = Goal(condition=problem.condition or point.condition, kind=goal_kind)
        results = runner.benchmark_solvers(
            ComparisonData(problem, problem),
            solvers,
            goal,
            budget,
            point.threads,
            skips_harder_problems=True,
        )
        measurements = list(results.values())
    return [replace(item, case=point.case, goal=goal_kind) for item in measurements]


def _find_skip_reason(point: SweepPoint, solver_count: int) -> str:
    m, n = point.m, point.n
    if m <= n + 1:
        return f"{n:,} features need at least {n + 2:,} rows"
    if n > MAX_SAFE_FEATURES:
        return f"above {MAX_SAFE_FEATURES:,} features, NumPy's X.T @ X can crash the interpreter"
    if (point.threads or 0) > (core_count := joblib.cpu_count()):
        return f"{point.threads} threads need as many cores, and this machine has {core_count}"
    copy_count = _WORKING_COPY_COUNT + solver_count  # each worker holds one more
    byte_count = 8.0 * (copy_count * m * n + 2 * HELD_OUT_ROWS * n + 5 * n * n)
    if not memory.fits_in_memory(byte_count):
        required, free = map(memory.format_bytes, (byte_count, memory.get_free_bytes()))
        return f"needs {required} of memory, and {free} is free"
    return ""


def _create_problem(point: SweepPoint) -> Problem:
    """Return the point's problem. Its exact fit is that of the data as rounded to `point.dtype`."""
    problem = sample_problem(point.m, point.n, point.condition)
    if problem.X.dtype == point.dtype:
        return problem
    assert problem.held_out is not None
    # Centered first, so that centering for a solver function does not round the data again.
    mean = problem.X.mean(axis=0)
    X, X_test = ((rows - mean).astype(point.dtype) for rows in (problem.X, problem.held_out.X))
    y = problem.y.astype(point.dtype)
    fit = compute_reference_fit(X, y.astype(np.float64))
    held_out = HeldOut(X_test, problem.held_out.y)
    return replace(problem, X=X, y=y, coef=fit.coef, intercept=fit.intercept, held_out=held_out)
