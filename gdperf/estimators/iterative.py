"""The base class of the gradient descent and stochastic gradient descent estimators."""

import warnings
from typing import ClassVar, Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gdperf.arrays import Array
from gdperf.backends.compilation.deferral import call_once
from gdperf.backends.shape import ProblemShape
from gdperf.errors import InputError
from gdperf.estimators import parameter_validation as rules
from gdperf.estimators.base import BackendName, LinearModel
from gdperf.inputs.origins import NO_ORIGINS, OriginsOption
from gdperf.memory import require_memory
from gdperf.solvers.iterative.progress import EpochCallback
from gdperf.solvers.solution import LeastSquaresProblem, Solution

_VECTORS_PER_TARGET = 20  # of length n, at the peak of a fit, as measured with tracemalloc


class IterativeModel(LinearModel):
    learning_rate: float | Literal["auto"]
    tol: float | Literal["auto"]
    standardize: bool
    backend: BackendName
    precondition: bool
    warm_start: bool
    random_state: int | np.random.RandomState | None
    callback: EpochCallback | None

    _rules: ClassVar = {
        "learning_rate": rules.allow_auto(rules.POSITIVE),
        "max_epochs": rules.POSITIVE_INTEGER,
        "tol": rules.NON_NEGATIVE,
        "standardize": rules.BOOLEAN,
        "precondition": rules.BOOLEAN,
        "backend": rules.BACKEND,
        "warm_start": rules.BOOLEAN,
        "callback": rules.ParameterRule("None or a function", lambda x: x is None or callable(x)),
    }

    @property
    def _may_precondition(self) -> bool:
        """False for a textbook configuration, which specifies the exact update rule."""
        return bool(self.precondition and self.standardize and self.learning_rate == "auto")

    def _get_backend_option(self) -> BackendName:
        return self.backend

    def _get_origins_option(self) -> OriginsOption:
        """Never shift unstandardized columns, because steps on them depend on their origin."""
        return super()._get_origins_option() if self.standardize else NO_ORIGINS

    def _get_random_state(self) -> np.random.RandomState:
        """Return the generator, rewound if this is the second attempt of a fit."""
        generator = check_random_state(self.random_state)
        state = generator.get_state(legacy=False)
        if (first_state := call_once("random_state", lambda: state)) is not state:
            generator.set_state(first_state)
        return generator

    def _get_callback(self) -> EpochCallback | None:
        """Return `callback`, wrapped so that a fit's second attempt reports no epoch again."""
        if (callback := self.callback) is None:
            return None
        return lambda epoch, *values: call_once(epoch, lambda: callback(epoch, *values))

    def _get_warm_start_models(self, problem: LeastSquaresProblem) -> Array | None:
        """Return an initial row (w, b) for each target, or None for a cold start."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        self._require_same_shape(problem.backend.shape)
        coef = np.atleast_2d(self.coef_)
        models = np.column_stack((coef, np.broadcast_to(self.intercept_, len(coef))))
        return problem.shift_intercepts(models, direction=1)

    def _require_memory(self, shape: ProblemShape, values_per_row: float = 0) -> None:
        """Raise TooLargeError unless the iterates and `values_per_row` floats per row fit."""
        float_count = _VECTORS_PER_TARGET * shape.n * shape.target_count + values_per_row * shape.m
        operation = f"{type(self).__name__} with {shape.describe_size()}"
        require_memory(8.0 * float_count, operation, "Use fewer rows, features or targets.")

    def _require_same_shape(self, shape: ProblemShape) -> None:
        targets, n = np.atleast_2d(self.coef_).shape
        if (targets, n) != (shape.target_count, shape.n):
            raise InputError(
                f"{type(self).__name__} cannot continue from a fit of {n} features and {targets} "
                f"targets with {shape.n} features and {shape.target_count} targets. Use a new "
                "estimator."
            )

    def _store_losses(self, solution: Solution) -> None:
        assert solution.losses is not None
        self.loss_curve_, self.n_iter_ = solution.losses, len(solution.losses)
        self.converged_ = solution.converged

    def _finalize_fit(self, solution: Solution) -> None:
        self._store_losses(solution)
        if self.tol and not (solution.converged or solution.interrupted):
            warnings.warn(self._format_convergence_warning(), ConvergenceWarning, stacklevel=3)

    def _format_convergence_warning(self) -> str:
        remedy = "Raise max_epochs or, if X is too ill-conditioned for descent, use LeastSquares."
        if not self._may_precondition:
            remedy = (
                "It took plain steps only. Raise max_epochs, use LeastSquares, or allow "
                "preconditioned steps: precondition=True, learning_rate='auto', standardize=True."
            )
        return (
            f"{type(self).__name__} did not converge to tol={self._get_tol():g} in "
            f"{self.n_iter_:,} epochs. {remedy}"
        )

    def _get_tol(self) -> float:
        return float(self.tol)
