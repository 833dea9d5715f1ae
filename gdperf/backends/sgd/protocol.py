"""The interface between stochastic gradient descent (SGD) and the data."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from gdperf.arrays import Array


class SGDScaling(NamedTuple):
    """A row (x, 1) is read as z = (x, 1) scale - offset, and a target as (y - center) / unit."""

    scale: Array
    offset: Array
    target_center: Array
    target_unit: Array


class StepParameters(NamedTuple):
    """For each batch, θ -= Σ step (z·θ - t) z, where step = min(rate weight, limit / |z|²)."""

    rate: float
    limit: float
    batch_size: int
    period: int  # rows (a multiple of batch_size) after which θ *= shrink and θ enters the mean
    shrink: Array


class EvaluationResult(NamedTuple):
    squared_errors: Array  # Σ weight (z·θ - t)², for each target
    squared_norms: Array  # |z|² for each row of X, or 0 if it was not read


class EpochResult(NamedTuple):
    last: Array  # θ after the last update, one row per target
    mean: Array  # θ averaged over the epoch, one row per target
    evaluation: EvaluationResult


class SGDBackend(Protocol):
    """The passes over the rows that SGD needs."""

    weights: Array | None

    def run_epoch(
        self,
        row_indices: Array,
        weights: Array,
        parameters: StepParameters,
        initial_theta: Array,
        evaluated: Array,
    ) -> EpochResult:
        """Update `initial_theta` with `row_indices` in order, and evaluate `evaluated` on them.

        `weights` has one value per row of X, however often its index occurs. `initial_theta` and
        `evaluated` have one row θ per target, or per target in a prefix of the targets.
        """

    def evaluate_model(self, weights: Array, evaluated: Array) -> EvaluationResult:
        """Evaluate the coefficients `evaluated` on each row once, without updating them."""


type SGDBackendFactory = Callable[[SGDScaling], SGDBackend]
