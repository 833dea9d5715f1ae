"""Mini-batch stochastic gradient descent, at a constant rate, with its iterates averaged."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np

from gdperf.arrays import Array, dot
from gdperf.backends.sgd import protocol as sgd
from gdperf.backends.sgd.protocol import EpochResult, SGDBackendFactory, StepParameters
from gdperf.errors import DivergenceError
from gdperf.solvers.iterative import prediction_goal, shrinkage
from gdperf.solvers.iterative.coordinates import RunningStatistics, SGDCoordinates
from gdperf.solvers.iterative.momentum import estimate_max_eigenvalue
from gdperf.solvers.iterative.prediction_goal import DescentResult, IterationOptions
from gdperf.solvers.iterative.progress import EpochRecorder, EpochState
from gdperf.solvers.iterative.shrinkage import ValidationMoments
from gdperf.solvers.objective import Objective
from gdperf.solvers.solution import LeastSquaresProblem, Solution

# An average row's step removes this fraction of its residual. At 2 the iterates diverge, and at 1
# their fluctuation is already as large as the noise in the target.
_STEP_FRACTION = 0.5
# The ridge and the average cost n operations, so they are updated only periodically.
_MAX_UPDATE_INTERVAL = 1 / 4  # in rate * visits, where an average direction has time constant 1
_MAX_SHRINKAGE_PER_UPDATE = 1 / 64  # by the ridge; the resulting bias is half of this
_MIN_UPDATES_PER_EPOCH = 16
_SAMPLE_VISIT_COUNT = 128  # enough to estimate λ_max to within trace / 128
_LANCZOS_STEPS = 4  # an eigenvalue large enough to limit the rate converges in few steps
# The average weights the iterate at time t by t², so that the early iterates decay quickly.
_AVERAGING_EXPONENT = 3
_TYPICAL_STALL_EPOCH = 2  # the first epoch removes most of the loss, and the second little
# With so many rows for each coefficient, fitting noise adds 1% to the loss, and shrinking can gain
# no more. A longer stream skips the two passes that validation takes.
_VALIDATED_ROWS_PER_TERM = 100
_DIVERGENCE_RATIO = 1e3  # times the initial loss: fluctuation at a stable rate stays far below this
_METHOD_NAME = "stochastic descent"


@dataclass(frozen=True, kw_only=True)
class SGDOptions(IterationOptions):
    # A preconditioned step at least halves the remaining loss, and is cheaper than an epoch.
    stall_epochs: ClassVar[int] = 1

    batch_size: int
    average: bool
    rng: np.random.Generator


class SGDStreamState(NamedTuple):
    """The state that persists between batches of rows. Models are in the user's units."""

    statistics: RunningStatistics  # of the rows so far
    last_iterate: Array
    averaged_iterate: Array
    visit_count: int  # rows, counted once for each epoch
    validation: ValidationMoments = ValidationMoments()


class _SGDRunner:
    """SGD on one set of rows: the visits to each row per epoch, and the step size."""

    def __init__(
        self,
        problem: LeastSquaresProblem,
        open_backend: SGDBackendFactory,
        options: SGDOptions,
        previous_statistics: RunningStatistics | None,
    ) -> None:
        self.problem, self.options, self.m = problem, options, problem.backend.shape.m
        self.objective = Objective.from_moments(LeastSquaresProblem(problem.backend))
        statistics = RunningStatistics.from_objective(self.objective)
        if previous_statistics:
            statistics = previous_statistics.merge_with(statistics)
        self.statistics = statistics
        self.coordinates = SGDCoordinates(statistics, problem, options.standardize)
        self.sgd_backend = open_backend(self.coordinates.scaling)
        self.trace = float(self.coordinates.hessian_diagonal.sum()) or 1.0
        self.origin = np.zeros((problem.backend.shape.target_count, problem.backend.shape.n + 1))
        self.row_weights = np.ones(self.m)
        if (weights := self.sgd_backend.weights) is not None:
            self.row_weights = weights / statistics.weight * statistics.row_count
        self.visit_weights = self.row_weights
        self._set_visits(np.flatnonzero(self.row_weights))

    def split_large_norm_rows(self, squared_norms: Array) -> None:
        """Split each row whose step would overshoot into several visits that share its weight.

        Thus a rare level or an outlier neither limits the rate for all the rows nor loses any of
        its weight.
        """
        required_visits = _STEP_FRACTION / self.trace * self.row_weights * squared_norms
        if self.options.learning_rate is not None or not required_visits.max() > 1:
            return
        # The counts sum to m/2, except in a batch whose distribution differs from its stream's.
        required_visits /= max(1, required_visits.sum() / self.m)
        repeats = np.maximum(np.ceil(required_visits), self.row_weights > 0)
        self.visit_weights = self.row_weights / np.maximum(repeats, 1)
        self._set_visits(np.repeat(np.arange(self.m), repeats.astype(np.intp)))

    def _set_visits(self, visits: Array) -> None:
        self.visits, self.batch_size = visits, min(self.options.batch_size, len(visits))
        rate = self.options.learning_rate
        self.rate = self.estimate_stable_rate() if rate is None else 2 * rate / self.batch_size

    def estimate_stable_rate(self) -> float:
        """Return the rate per visit. A batch sums its steps, so λ_max also limits the rate."""
        sample = self.visits[self.options.rng.integers(len(self.visits), size=_SAMPLE_VISIT_COUNT)]
        rate, nonconstant_mask = _STEP_FRACTION / self.trace, self.coordinates.hessian_diagonal > 0
        step = StepParameters(rate, 1.0, len(sample), len(sample), np.ones(len(nonconstant_mask)))

        def take_step(v: Array) -> Array:
            V = v[None]
            return self.sgd_backend.run_epoch(sample, self.visit_weights, step, V, V).last[0]

        step_from_zero = take_step(self.origin[0])

        def apply_hessian(v: Array) -> Array:
            return (v - take_step(v) + step_from_zero) / (rate * _SAMPLE_VISIT_COUNT)

        lambda_max = estimate_max_eigenvalue(apply_hessian, nonconstant_mask, _LANCZOS_STEPS)
        return _STEP_FRACTION / max(self.trace, self.batch_size * lambda_max)

    def run_epoch(self, start: Array, scored: Array, visit_count: int) -> EpochResult:
        """Visit the rows in a new random order, after `visit_count` visits, and score `scored`."""
        rate, batch_size = self.rate, self.batch_size
        is_automatic = self.options.learning_rate is None
        if is_automatic and not self.options.average:  # only a decaying rate reduces the variance
            rate *= self.m / (visit_count + self.m)
        update_interval = _MAX_SHRINKAGE_PER_UPDATE / max(
            self.coordinates.penalty.max(), _MAX_SHRINKAGE_PER_UPDATE / _MAX_UPDATE_INTERVAL
        )
        period = int(min(update_interval / rate, len(self.visits) / _MIN_UPDATES_PER_EPOCH))
        period = max(period - period % batch_size, batch_size)
        period_weight = period * self.row_weights.sum() / len(self.visits)
        shrink = 1 / (1 + rate * period_weight * self.coordinates.penalty)
        self.options.rng.shuffle(self.visits)
        steps = StepParameters(rate, 1.0 if is_automatic else math.inf, batch_size, period, shrink)
        return self.sgd_backend.run_epoch(self.visits, self.visit_weights, steps, start, scored)

    def compute_score(self, theta: Array) -> sgd.EvaluationResult:
        return self.sgd_backend.evaluate_model(self.row_weights, theta)

    def update_average(self, average: Array, result: EpochResult, visit_count: int) -> Array:
        """Return the average after one more epoch, or the last iterate if `average` is off."""
        if not self.options.average:
            return result.last
        decay = self.compute_decay(visit_count)
        return decay * average + (1 - decay) * result.mean

    def compute_decay(self, visit_count: int) -> float:
        """Return the weight of `visit_count` previous visits in the average after another epoch."""
        return (visit_count / (visit_count + self.m)) ** _AVERAGING_EXPONENT

    def compute_costs(self, score: sgd.EvaluationResult, theta: Array) -> Array:
        """Return each target's loss at `theta`, relative to its loss at θ = 0."""
        penalties = dot(theta**2, self.coordinates.penalty)
        return score.squared_errors / self.row_weights.sum() + penalties

    def build_epoch_state(self, costs: Array, average: Array) -> EpochState:
        rmses = np.sqrt(costs) * self.coordinates.scaling.target_unit
        return EpochState(rmses, partial(self.coordinates.to_models, average))

    def iterate_epochs(self, average: Array, recorder: EpochRecorder) -> Iterator[EpochState]:
        """Yield the initial state, then each epoch's. `last_iterate` tracks the unaveraged θ."""
        options, m = self.options, self.m
        # The first epoch measures the row norms, and only clips the steps of large-norm rows.
        result = self.run_epoch(average, average, visit_count=0)
        initial_costs = self.compute_costs(result.evaluation, average)
        self.split_large_norm_rows(result.evaluation.squared_norms)
        yield self.build_epoch_state(initial_costs, average)
        for epoch in count(1):
            self.last_iterate = result.last
            average = self.update_average(average, result, (epoch - 1) * m)
            # An epoch is scored during the next one, for no extra read of X. If it is likely to be
            # the last, a pass without steps does that sooner.
            may_stall = options.tol and options.precondition and epoch >= _TYPICAL_STALL_EPOCH
            is_likely_last = epoch == options.max_epochs or may_stall
            run_next_epoch = partial(self.run_epoch, self.last_iterate, average, epoch * m)
            next_result = None if is_likely_last else run_next_epoch()
            score = next_result.evaluation if next_result else self.compute_score(average)
            costs = self.compute_costs(score, average)
            state = self.build_epoch_state(costs, average)
            self.require_stable_costs(costs, initial_costs, state, recorder)
            yield state
            result = next_result or run_next_epoch()

    def require_in_range(self, thetas: Array, models: Array) -> None:
        self.objective.require_in_range(thetas * self.objective.target_norms[:, None], models)

    def require_stable_costs(
        self, costs: Array, initial_costs: Array, epoch: EpochState, recorder: EpochRecorder
    ) -> None:
        """Raise DivergenceError if `costs` have diverged, after recording their `epoch`."""
        if (costs <= _DIVERGENCE_RATIO * np.maximum(initial_costs, 1)).all():
            return
        recorder.record_epoch(epoch)
        losses = recorder.losses
        raise DivergenceError(
            f"Stochastic descent diverged after {len(losses)} epochs at "
            f"learning_rate={self.rate * self.batch_size / 2:.3g}. learning_rate='auto' is stable "
            "on this data: it also shortens the steps of outlying rows.",
            losses,
        )


def solve_by_sgd(
    problem: LeastSquaresProblem,
    open_backend: SGDBackendFactory,
    options: SGDOptions,
    start: Array | None,
) -> tuple[Solution, SGDStreamState]:
    """Descend from the models `start`, or from the mean, until the remaining loss is under tol."""
    runner = _SGDRunner(problem, open_backend, options, None)
    coordinates, recorder = runner.coordinates, EpochRecorder(problem, options.callback)
    theta = runner.origin if start is None else coordinates.to_theta(start)
    epochs = runner.iterate_epochs(theta, recorder)
    result = prediction_goal.descend_to_min_loss(problem, epochs, options, recorder)

    models, visit_count = result.models, len(recorder.losses) * runner.m
    runner.require_in_range(coordinates.to_theta(models), models)
    last_iterate = models if result.finishing_method else coordinates.to_models(runner.last_iterate)
    stream = SGDStreamState(runner.statistics, last_iterate, models, visit_count)
    return result.to_solution(_METHOD_NAME, recorder, None), stream


def continue_stream(
    problem: LeastSquaresProblem,
    open_backend: SGDBackendFactory,
    options: SGDOptions,
    stream: SGDStreamState | None,
    losses: list[float],
) -> tuple[Solution, SGDStreamState]:
    """Run one epoch on a new batch, standardized by the statistics of all the rows so far."""
    runner = _SGDRunner(problem, open_backend, options, stream.statistics if stream else None)
    coordinates, visit_count, validation = runner.coordinates, 0, ValidationMoments()
    is_automatic = options.learning_rate is None and options.standardize
    last_iterate = average = runner.origin
    if stream is not None:
        last_iterate = coordinates.to_theta(stream.last_iterate)
        average, visit_count = coordinates.to_theta(stream.averaged_iterate), stream.visit_count
        if is_automatic:
            last_iterate, average = _damp_if_better(runner, stream, last_iterate, average)

    initial_score = runner.compute_score(average)
    initial_costs = runner.compute_costs(initial_score, average)
    if stream is not None and is_automatic:
        validation = _update_validation(runner, stream, average, initial_score)
    runner.split_large_norm_rows(initial_score.squared_norms)
    result = runner.run_epoch(last_iterate, average, visit_count)
    average = runner.update_average(average, result, visit_count)

    shrunk = average * validation.compute_factors()[:, None]
    costs = runner.compute_costs(runner.compute_score(shrunk), shrunk)
    recorder = EpochRecorder(problem, options.callback, losses)
    epoch = runner.build_epoch_state(costs, shrunk)
    runner.require_stable_costs(costs, initial_costs, epoch, recorder)
    recorder.record_epoch(epoch)
    models = epoch.get_models()
    runner.require_in_range(shrunk, models)
    last_iterate, average = coordinates.to_models(result.last), coordinates.to_models(average)
    visit_count += runner.m
    stream = SGDStreamState(runner.statistics, last_iterate, average, visit_count, validation)
    return DescentResult(models).to_solution(_METHOD_NAME, recorder, None), stream


def _damp_if_better(
    runner: _SGDRunner, stream: SGDStreamState, last_iterate: Array, average: Array
) -> tuple[Array, Array]:
    """Damp the coefficients of columns whose spread grew, for each target whose loss that lowers.

    An accurately estimated coefficient is valid for an outlying row too, and must be kept.
    """
    problem, statistics = runner.problem, stream.statistics
    factors = shrinkage.compute_damping_factors(statistics, runner.statistics, problem)
    if (factors == 1).all():
        return last_iterate, average
    damped_last, damped_average = (
        runner.coordinates.to_theta(shrinkage.damp_columns(models, factors, statistics, problem))
        for models in (stream.last_iterate, stream.averaged_iterate)
    )
    before, after = runner.compute_score(average), runner.compute_score(damped_average)
    mask = (after.squared_errors < before.squared_errors)[:, None]
    return np.where(mask, damped_last, last_iterate), np.where(mask, damped_average, average)


def _update_validation(
    runner: _SGDRunner, stream: SGDStreamState, average: Array, score: sgd.EvaluationResult
) -> ValidationMoments:
    """Add the batch to the validation moments. `score` is that of `average`, before any step."""
    decay = runner.compute_decay(stream.visit_count)
    if stream.visit_count > _VALIDATED_ROWS_PER_TERM * average.shape[1]:
        return stream.validation.decay_weights(decay)
    weights = runner.row_weights
    # The squares of p - t, of p + t and of t give the three moments.
    differences, sums = score.squared_errors, runner.compute_score(-average).squared_errors
    tt = runner.compute_score(runner.origin).squared_errors
    moments = np.array([(sums + differences) / 2 - tt, (sums - differences) / 4, tt])
    effective_row_count = float(weights.sum() ** 2 / dot(weights, weights))
    return stream.validation.add_batch(moments / weights.sum(), effective_row_count, decay)
