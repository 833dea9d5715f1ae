"""Running a descent until its remaining loss is measured to be under `tol`."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np

from gdperf.arrays import Array
from gdperf.solvers.iterative.progress import EpochCallback, EpochRecorder, EpochState
from gdperf.solvers.iterative.remaining_loss import (
    LossBound,
    iterate_loss_bounds,
    scale_tol_to_rows,
)
from gdperf.solvers.normal_system import NormalSystem
from gdperf.solvers.solution import LeastSquaresProblem, MethodHistory, Solution

DEFAULT_TOL = 0.002  # of the minimum loss: a tenth of the 2% that would raise the RMSE by 1%

# Plain steps are compared with a minimum that is known to this fraction of `tol`, so that its
# uncertainty adds few epochs.
_MINIMUM_RESOLUTION = 1 / 8
# A matrix-free measurement of the minimum may take this many passes, even if max_epochs is lower.
_MIN_MEASUREMENT_STEPS = 1_000
# Relative to the target's variance. A loss computed from XᵀX may be too high by this much.
_LOSS_ROUNDING = 1e-13


@dataclass(frozen=True, kw_only=True)
class IterationOptions:
    """The options that full-batch and stochastic descent share."""

    stall_epochs: ClassVar[int]  # plain steps have stalled if so many fail to halve the loss

    learning_rate: float | None
    tol: float  # 0 runs `max_epochs`, and measures nothing
    max_epochs: int
    standardize: bool
    precondition: bool  # whether preconditioned steps follow a stall
    callback: EpochCallback | None


class DescentResult(NamedTuple):
    """The final models of a descent, and its termination status."""

    models: Array
    converged: bool = False
    interrupted: bool = False  # by the user's callback
    finishing_method: str = ""  # empty if every step was plain

    def to_solution(self, plain_method: str, recorder: EpochRecorder, rank: int | None) -> Solution:
        history = MethodHistory(plain_method)
        if self.finishing_method:
            history = MethodHistory(self.finishing_method, (plain_method,))
        losses = np.array(recorder.losses)
        return Solution(self.models, history, self.converged, rank, losses, self.interrupted)


def descend_to_min_loss(
    problem: LeastSquaresProblem,
    epochs: Iterator[EpochState],
    options: IterationOptions,
    recorder: EpochRecorder,
    system: NormalSystem | None = None,
) -> DescentResult:
    """Take plain `epochs`, the first of which is the start, and then any preconditioned steps.

    The loss history only chooses when to measure. It never decides that the fit has converged.
    """
    epoch = next(epochs)
    history = deque([epoch.rmses], maxlen=options.stall_epochs + 1)
    minimum: LossBound | None = None
    for epoch in islice(epochs, options.max_epochs):
        if recorder.record_epoch(epoch):
            return DescentResult(epoch.get_models(), interrupted=True)
        history.append(epoch.rmses)
        if not (options.tol and np.isfinite(epoch.rmses).all()):
            continue
        if options.precondition:
            if len(recorder.losses) == options.max_epochs or _has_stalled(history, options):
                return _finish_descent(problem, epoch.get_models(), options, recorder, system)
            continue
        minimum = minimum or _measure_minimum(problem, epoch.get_models(), options, system)
        if _is_near_minimum(epoch, minimum, options.tol):
            return DescentResult(epoch.get_models(), converged=True)
    return DescentResult(epoch.get_models())


def _has_stalled(history: deque[Array], options: IterationOptions) -> bool:
    """Return whether plain steps gain less than preconditioned ones would, or less than `tol`."""
    recent_ratios = (history[-1] / history[-2]) ** 2
    window_ratios = (history[-1] / history[0]) ** 2
    is_improving = recent_ratios < 1 - options.tol
    if len(history) == history.maxlen:
        is_improving &= window_ratios < 1 / 2
    return not is_improving.any()


def _finish_descent(
    problem: LeastSquaresProblem,
    models: Array,
    options: IterationOptions,
    recorder: EpochRecorder,
    system: NormalSystem | None,
) -> DescentResult:
    """Take preconditioned steps until `tol` is met. Each counts as an epoch."""
    scaled_tol = scale_tol_to_rows(options.tol, problem)
    bounds = iterate_loss_bounds(problem, models, scaled_tol, system)
    bound = next(bounds)
    while not bound.is_within(scaled_tol) and len(recorder.losses) < options.max_epochs:
        if (next_bound := next(bounds, None)) is None:
            break
        bound = next_bound
        if recorder.record_epoch(EpochState(bound.rmses, bound.models.copy)):
            return DescentResult(bound.models, interrupted=True, finishing_method=bound.method)
    return DescentResult(bound.models, bound.is_within(options.tol), finishing_method=bound.method)


def _measure_minimum(
    problem: LeastSquaresProblem,
    models: Array,
    options: IterationOptions,
    system: NormalSystem | None,
) -> LossBound:
    """Bound the minimum loss by preconditioned steps from a copy of `models`."""
    if system is not None:  # a direct solve deflates H in place, but plain steps need the original
        system = system._replace(H=system.H.copy())
    bounds = iterate_loss_bounds(problem, models, _MINIMUM_RESOLUTION * options.tol, system)
    return deque(islice(bounds, max(options.max_epochs, _MIN_MEASUREMENT_STEPS)), maxlen=1)[0]


def _is_near_minimum(epoch: EpochState, minimum: LossBound, tol: float) -> bool:
    """Screen by the epoch's own loss, which is free, and confirm by a pass over the data."""
    limits = minimum.compute_cost_limits(tol)
    rounding = _LOSS_ROUNDING * minimum.objective.target_norms**2
    if (epoch.rmses > minimum.objective.to_rmses(limits + rounding)).any():
        return False
    return bool((minimum.objective.compute_costs(epoch.get_models()) <= limits).all())
