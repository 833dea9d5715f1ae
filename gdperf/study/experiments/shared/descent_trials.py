"""Benchmarks descent against the normal equation, with an epoch limit for descents that lose."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gdperf.arrays import Array
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.experiments.shared.pairwise import (
    DESCENT_SOLVERS,
    NORMAL_EQUATION,
    TEXTBOOK,
    TUNED_BASELINE,
)
from gdperf.study.experiments.shared.reach import REACH_CASE
from gdperf.study.goals import PLAIN_LOSS_TOL, PREDICTIONS, RMSE_MARGIN, Goal, GoalKind
from gdperf.study.harness.benchmark_context import BenchmarkContext, require_correct
from gdperf.study.harness.solver_factory import make_solver_factory
from gdperf.study.harness.traces import count_epochs_until
from gdperf.study.harness.validation import ExactFit, FitValidator
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.registry import get_solver_spec
from gdperf.study.solver_specs.snippets import Model, SnippetSettings

CROSSOVER_SOLVERS = list(TEXTBOOK.solvers)

_ELEMENT_READ_BUDGET = 3e8  # elements of X to read: about a tenth of a second
_CANDIDATE_EPOCH_COUNTS = (1, 2, 3, 5, 10, 20)
_CANDIDATE_STEP_SIZES = (0.8, 0.4, 0.1, 0.05)  # divided by n, a standardized row's squared norm


def compute_epoch_limit(X: Any) -> int:
    """Return an epoch count at which descent is certainly slower than the normal equation.

    Forming XᵀX takes as many operations as n / 4 epochs, at several times their throughput. An
    epoch limit, unlike a time limit, gives the same results in every run.
    """
    return round(max(50 + X.shape[1] / 12, min(_ELEMENT_READ_BUDGET / X.size, 2_000)))


def tune_sgd_baseline(problem: Problem) -> SnippetSettings:
    """Return SGDRegressor's settings that meet the goal in the fewest epochs, or come closest.

    The tuning uses the held-out rows, which favors the baseline.
    """
    validator, settings_by_rmse = FitValidator(problem, PREDICTIONS), {}
    max_epochs = _ELEMENT_READ_BUDGET / 10 / problem.X.size
    epoch_counts = [k for k in _CANDIDATE_EPOCH_COUNTS if k <= 3 or k < max_epochs]
    for epochs, step in product(epoch_counts, _CANDIDATE_STEP_SIZES):
        settings = {"max_iter": epochs, "step": step}
        measurement = Measurement(TUNED_BASELINE, "right")
        create_model = make_solver_factory(TUNED_BASELINE, PREDICTIONS, settings)
        with suppress(ValueError):  # SGDRegressor raises it on divergence
            validator(create_model().fit(problem.X, problem.y), measurement)
        if measurement.rmse and measurement.is_correct:
            return settings
        settings_by_rmse[measurement.rmse or math.inf] = settings
    return settings_by_rmse[min(settings_by_rmse)]


def benchmark_for_goal(
    study: BenchmarkContext,
    problem: Problem,
    kind: GoalKind,
    others: Iterable[str] = (),
    alpha: float = 0.0,
    exact_fit: ExactFit | None = None,
    measure_reach: bool = False,
) -> dict[str, Measurement]:
    """Benchmark the textbook's pairing, `others` and user solvers, each with its own stopping rule.

    With `measure_reach`, a subcase also times the descents up to the epoch that reaches the goal.
    """
    names = dict.fromkeys([*TEXTBOOK.solvers, *others, *study.user_solvers])
    if kind == "coefficients":
        names = dict.fromkeys(name for name in names if not get_solver_spec(name).predictions_only)
    max_epochs = compute_epoch_limit(problem.X)
    overrides: dict[str, SnippetSettings] = {
        "plain descent": {"max_epochs": max_epochs},
        "momentum": {"max_epochs": max_epochs},
        "stochastic": {"max_epochs": max_epochs, "precondition": False, "tol": PLAIN_LOSS_TOL},
        "lsqr": {"max_iter": max_epochs},
    }
    limited_names = [name for name in overrides if name in names]
    if TUNED_BASELINE in names and study.is_selected(TUNED_BASELINE):
        overrides[TUNED_BASELINE] = tune_sgd_baseline(problem)
    goal = Goal(condition=problem.condition or 100, kind=kind, alpha=alpha)
    validator = _LimitedFitValidator(
        FitValidator(problem, goal, exact_fit), limited_names, max_epochs
    )
    measurements = study.benchmark_fits(problem, names, goal, overrides, validator=validator)

    require_correct(measurements, [NORMAL_EQUATION])
    if kind == "coefficients":  # reporting convergence with wrong coefficients is a bug
        stopped = [name for name in DESCENT_SOLVERS if name in names]
        require_correct(
            measurements, [n for n in stopped if measurements[n].status != "not converged"]
        )
    elif measure_reach:
        _benchmark_reach(study, validator.validate_fit, measurements, overrides)
    return measurements


@dataclass(frozen=True)
class _LimitedFitValidator:
    """A fit that ends at the epoch limit has not stopped by its own rule, however good it is."""

    validate_fit: FitValidator
    limited_names: Sequence[str]
    max_epochs: int

    def __call__(self, model: Model, measurement: Measurement) -> None:
        self.validate_fit(model, measurement)
        if measurement.solver in self.limited_names and measurement.epochs == self.max_epochs:
            shortfall = measurement.reason or "it had reached the goal, but not verified that"
            measurement.status = "not converged"
            measurement.reason = (
                f"the study stopped it after {self.max_epochs:,} epochs; {shortfall}"
            )


def _benchmark_reach(
    study: BenchmarkContext,
    validator: FitValidator,
    measurements: Mapping[str, Measurement],
    overrides: Mapping[str, SnippetSettings],
) -> None:
    """Find each descent's first epoch that meets the goal, and then time a fit that ends there."""
    problem, goal, exact_rmse = validator.problem, validator.goal, validator.exact_fit.held_out_rmse
    assert problem.held_out is not None
    assert exact_rmse is not None
    X_test, y_test = problem.held_out
    max_squared_error = len(y_test) * ((1 + RMSE_MARGIN) * exact_rmse) ** 2
    X_test = X_test.astype(float, copy=False)

    def meets_goal(model: Array) -> bool:
        return bool(np.square(X_test @ model[:-1] + model[-1] - y_test).sum() <= max_squared_error)

    settings: dict[str, SnippetSettings] = {}
    for name in DESCENT_SOLVERS:
        final = measurements[name]
        if not goal.describe_violation(final.error, final.rmse, exact_rmse):
            unverified = {**overrides[name], "tol": 0}
            count_epochs = partial(count_epochs_until, has_converged=meets_goal)
            if epoch := study.apply_function(count_epochs, problem, name, goal, unverified):
                settings[name] = unverified | {"max_epochs": epoch}
    with study.enter_case(adaptive=True, **REACH_CASE):
        study.benchmark_fits(problem, settings, goal, settings, validator=validator)
