"""The kinds of code that a `SolverSpec` has. The harness times the code that the commands print.

Each kind's `make_factory` runs the imports, so that they are not timed.
"""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from importlib import import_module
from typing import Any, Self

lazy from sklearn.base import clone

from gdperf.errors import InputError
from gdperf.study.goals import Goal
from gdperf.study.solver_specs.function_source import parse_function, render_script
lazy from gdperf.arrays import Array

type SnippetSettings = Mapping[str, object]
type Model = Any  # any object with `fit` and `predict`; a user's class needs no base class
type ModelFactory = Callable[[], Model]
type Snippet = EstimatorSnippet | FunctionSnippet | TextbookSnippet | UserSnippet


class SolverUnavailableError(Exception):
    """The solver cannot run in this environment or on this problem. The message says why."""


@dataclass(frozen=True)
class TextbookSnippet:
    """A solver of `gdperf.textbook`. Those fit no intercept, so they are given centered data.

    The override `is_centered=True` omits the centering and its copy of X.
    """

    function_name: str
    supports_ridge = False

    def make_factory(self, goal: Goal, overrides: SnippetSettings) -> ModelFactory:
        solve = getattr(import_module("gdperf.textbook"), self.function_name)
        options: dict[str, Any] = dict(overrides)
        return partial(_FunctionModel, partial(self._fit, solve, **options))

    def render_code(self, goal: Goal) -> str:
        return (
            f"from gdperf.textbook import {self.function_name}\n"
            "mean, y_mean = X.mean(axis=0, dtype=float), y.mean(dtype=float)\n"
            f"coef = {self.function_name}(X - mean, y - y_mean)\n"
            "intercept = y_mean - mean @ coef"
        )

    @staticmethod
    def _fit(
        solve: Callable[..., Array], X: Array, y: Array, is_centered: bool = False, **options: Any
    ) -> tuple[Array, float]:
        if is_centered:
            return solve(X, y, **options), 0.0
        mean, y_mean = X.mean(axis=0, dtype=float), y.mean(dtype=float)
        coef = solve(X - mean, y - y_mean, **options)
        return coef, y_mean - mean @ coef


@dataclass(frozen=True)
class EstimatorSnippet:
    """An estimator class, and its keyword arguments for a goal."""

    path: str  # module.Class
    build_settings: Callable[[Goal], SnippetSettings] = lambda goal: {}
    supports_ridge: bool = True  # as `alpha`

    def make_factory(self, goal: Goal, overrides: SnippetSettings) -> ModelFactory:
        module, _, name = self.path.rpartition(".")
        settings = {**self._build_arguments(goal), **overrides}
        return partial(getattr(import_module(module), name), **settings)

    def render_code(self, goal: Goal) -> str:
        module, _, name = self.path.rpartition(".")
        arguments = ", ".join(f"{k}={v!r}" for k, v in self._build_arguments(goal).items())
        return f"from {module} import {name}\nmodel = {name}({arguments})\nmodel.fit(X, y)"

    def _build_arguments(self, goal: Goal) -> SnippetSettings:
        return {**self.build_settings(goal), **({"alpha": goal.alpha} if goal.alpha else {})}


@dataclass(frozen=True)
class FunctionSnippet:
    """A function of X, y and keyword settings that returns coef, intercept and any epoch count."""

    function: Callable[..., Any]
    build_settings: Callable[[Goal], SnippetSettings] = lambda goal: {}
    ridge_function: Callable[..., Any] | None = None  # used with `alpha`, if that is nonzero

    @property
    def supports_ridge(self) -> bool:
        return self.ridge_function is not None

    def make_factory(self, goal: Goal, overrides: SnippetSettings) -> ModelFactory:
        function, settings = self._select_call(goal)
        for name in parse_function(function).imported_names:
            getattr(inspect.getmodule(function), name)  # resolves a lazy import
        return partial(_FunctionModel, partial(function, **{**settings, **overrides}))

    def render_code(self, goal: Goal) -> str:
        return render_script(*self._select_call(goal))

    def _select_call(self, goal: Goal) -> tuple[Callable[..., Any], SnippetSettings]:
        if goal.alpha and self.ridge_function:
            return self.ridge_function, {**self.build_settings(goal), "alpha": goal.alpha}
        return self.function, self.build_settings(goal)


@dataclass
class _FunctionModel:
    """Adapts a function to the estimator interface."""

    function: Callable[..., Any]

    def fit(self, X: Any, y: Array) -> Self:
        self.coef_, self.intercept_, *epochs = self.function(X, y)
        self.n_iter_ = epochs[0] if epochs else None
        return self

    def predict(self, X: Any) -> Array:
        return X @ self.coef_ + self.intercept_


@dataclass(frozen=True)
class UserSnippet:
    """A user's class, factory function or instance, which is cloned, or its `module:name`."""

    solver: Any
    supports_ridge = True  # unknown until it is constructed

    def make_factory(self, goal: Goal, overrides: SnippetSettings) -> ModelFactory:
        solver = load_user_solver(self.solver) if isinstance(self.solver, str) else self.solver
        is_instance = hasattr(solver, "fit") and not isinstance(solver, type)

        def create_model() -> Model:
            model = clone(solver, safe=False) if is_instance else solver()
            if goal.alpha:
                if not hasattr(model, "alpha"):
                    raise SolverUnavailableError("it takes no alpha")
                model.alpha = goal.alpha
            for setting, value in overrides.items():
                setattr(model, setting, value)
            return model

        return create_model

    def render_code(self, goal: Goal) -> str:
        return ""  # it would require importing the user's module, which only a worker may do


@cache
def load_user_solver(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:
        raise InputError(f"cannot load the solver {name}: {error}") from None
