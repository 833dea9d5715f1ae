"""Per-epoch reporting, shared by full-batch and stochastic descent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gdperf.arrays import Array
from gdperf.solvers.solution import LeastSquaresProblem

type EpochCallback = Callable[[int, Array, float], object]


class EpochState(NamedTuple):
    """The state of a descent after an epoch."""

    rmses: Array  # the root of each target's loss, in the units of y; the loss itself may overflow
    get_models: Callable[[], Array]  # a row (w, b) for each target, converted only on demand


class EpochRecorder:
    """Records the loss after each epoch, in the user's units, and passes it to the callback."""

    def __init__(
        self,
        problem: LeastSquaresProblem,
        callback: EpochCallback | None,
        previous_losses: Sequence[float] = (),
    ) -> None:
        self.problem, self.callback, self.losses = problem, callback, list(previous_losses)

    def record_epoch(self, epoch: EpochState) -> bool:
        """Record `epoch`, and return whether the callback requested a stop."""
        self.losses.append(float(epoch.rmses @ epoch.rmses))
        if self.callback is None:
            return False
        models = self.problem.shift_intercepts(epoch.get_models(), direction=-1)
        coefficients = models[0] if len(models) == 1 else models
        result = self.callback(len(self.losses), coefficients, self.losses[-1])
        return result is True or result is np.True_
