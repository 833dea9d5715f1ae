"""Creates an estimator from a solver's name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gdperf.arrays import Array
from gdperf.errors import InputError
from gdperf.study.goals import GDPERF_DIGITS, Goal
from gdperf.study.harness.user_functions import FunctionModelFactory, is_solver_function
from gdperf.study.solver_specs.registry import get_solver_spec, is_user_solver, resolve_solver_name
from gdperf.study.solver_specs.snippets import (
    Model,
    ModelFactory,
    SnippetSettings,
    SolverUnavailableError,
    UserSnippet,
    load_user_solver,
)


def make_solver_factory(
    name: str, goal: Goal, overrides: SnippetSettings | None = None
) -> ModelFactory:
    """Return a factory of new estimators. Imports run here, so that they are not timed."""
    if is_user_solver(name):
        return make_user_factory(load_user_solver(name), goal, overrides or {})
    code = get_solver_spec(name).code
    if code is None:
        raise SolverUnavailableError("it is a benchmark step, not a complete solver")
    if goal.alpha and not code.supports_ridge:
        raise SolverUnavailableError("it takes no alpha")
    try:
        return code.make_factory(goal, overrides or {})
    except ModuleNotFoundError:
        reason = "it is not installed: it comes with the extra `peers`"
        raise SolverUnavailableError(reason) from None


def make_user_factory(solver: Any, goal: Goal, overrides: SnippetSettings) -> ModelFactory:
    """Return a factory of new estimators for a user's class, instance, factory or function."""
    if not is_solver_function(solver):
        return UserSnippet(solver).make_factory(goal, overrides)
    if goal.alpha:
        raise SolverUnavailableError("it takes no alpha")
    return FunctionModelFactory(solver, overrides)


def prepare_timed_fit(create_model: ModelFactory, X: Any, y: Array) -> Callable[[], Model]:
    """Return the call to time. It excludes the centering of a solver function's data."""
    if isinstance(create_model, FunctionModelFactory):
        return create_model().prepare_fit(X, y)
    return partial(fit_new_model, create_model, X, y)


def fit_new_model(create_model: ModelFactory, X: Any, y: Array) -> Model:
    """Create and fit a model: the timed call. A user's `fit` need not return the model."""
    model = create_model()
    model.fit(X, y)
    return model


def make_estimator(name: str, alpha: float = 0.0) -> Model:
    """Create the estimator for `gdperf fit --solver`."""
    name = resolve_solver_name(name)
    try:
        return make_solver_factory(name, Goal(GDPERF_DIGITS, alpha=alpha))()
    except SolverUnavailableError as error:
        raise InputError(f"cannot use the solver {name}: {error}") from None
