"""The problem that every solver takes, and the solution that it returns."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gdperf.arrays import Array
from gdperf.backends.protocol import Backend

type SolverGoal = Literal["coefficients", "predictions"]


class LeastSquaresProblem(NamedTuple):
    """Minimize Σ weight (x·w + b - y)² + alpha |w|² for each target y."""

    backend: Backend
    fit_intercept: bool = True
    alpha: float = 0.0
    # Subtracted from each term and each target before the backend saw them. Solvers work on the
    # shifted data; only models that they exchange with the user during a fit need converting.
    origins: tuple[Array, Array] | None = None
    allow_full_refinement: bool = True  # whether a small problem is refined to machine precision

    def shift_intercepts(self, models: Array, direction: Literal[-1, 1]) -> Array:
        """Convert rows (w, b) to the shifted data, or with `direction=-1` back to the user's."""
        if self.origins is None:
            return models
        term_origins, target_origins = self.origins
        shifted_models = models.copy()
        for model, target_origin in zip(shifted_models, target_origins.tolist(), strict=True):
            # The products are large and nearly cancel, which `sumprod` does in extended precision.
            factors = [*model[:-1].tolist(), -1.0]
            model[-1] += direction * math.sumprod(factors, [*term_origins.tolist(), target_origin])
        return shifted_models


class MethodHistory(NamedTuple):
    """The method that produced a solution, and those that were tried before it, in order."""

    method: str
    previous_methods: tuple[str, ...] = ()

    def format_solver(self, backend_name: str) -> str:
        """Return the text of `solver_`."""
        previous = f", after {' and '.join(self.previous_methods)}" if self.previous_methods else ""
        return f"{self.method}{previous} ({backend_name})"


@dataclass(frozen=True)
class Solution:
    models: Array  # a row (w, b) for each target, in the user's units
    method_history: MethodHistory
    converged: bool = True
    rank: int | None = None
    losses: Array | None = None  # after each epoch
    interrupted: bool = False  # by the user's callback
    step_count: int | None = None  # if `LeastSquares` stopped before the exact solution


class ColumnError(ValueError):
    """A column cannot be fitted. Solvers report its index, and the caller adds its name."""

    def __init__(self, column: int, reason: str) -> None:
        super().__init__(column, reason)
        self.column = column  # the index in (X, 1, Y)
        self.reason = reason  # the message, to be prefixed with the column's name


class NotFiniteError(ColumnError):
    def __init__(self, column: int) -> None:
        reason = "contains NaN or infinity. Fill those values in, or drop their rows."
        super().__init__(column, reason)
