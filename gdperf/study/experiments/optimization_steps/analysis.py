"""Each step's gain over the previous one, and its distance from the roofline."""

from dataclasses import replace
from typing import Literal, NamedTuple

from gdperf.study.experiments import Measurement, Run, Scenario
from gdperf.study.experiments.shared.saved_values import CaseParameters
from gdperf.study.report.document import select_correct
from gdperf.study.results.uncertainty import RatioEstimate, estimate_ratio
from gdperf.study.solver_specs.textbook import OPTIMIZATION_STEPS, PARALLEL_LIMITS, SERIAL_LIMITS

type Workload = Literal["epoch", "fit"]

PARALLEL_STEP = OPTIMIZATION_STEPS[-1]
TUNED_FIT = "GradientDescent"  # a last step for the fit, which changes the algorithm
STEP_NAMES = (*OPTIMIZATION_STEPS, TUNED_FIT)


class WorkloadCase(CaseParameters):
    workload: Workload


class Step(NamedTuple):
    measured: Measurement
    scaled: Measurement  # the same, or its times scaled up to the other steps' rows and passes
    gain: RatioEstimate | None  # over the previous step, if that was measured
    min_seconds: float | None  # on the roofline for its thread count

    @property
    def name(self) -> str:
        return self.measured.solver

    @property
    def is_extrapolated(self) -> bool:
        return self.scaled is not self.measured

    @property
    def utilization(self) -> float | None:
        return self.min_seconds and self.min_seconds / self.scaled.seconds


def build_steps(run: Run, workload: Workload) -> list[Step]:
    """Return the steps that gave a correct result, in the order of optimization."""
    results = _select_results(run, workload)
    gradient_results = [results[name] for name in OPTIMIZATION_STEPS if name in results]
    if not gradient_results:
        return []
    largest = max(gradient_results, key=lambda result: result.m)
    scaled = {name: _scale_to(result, largest) for name, result in results.items()}
    steps = []
    for previous, name in zip((None, *STEP_NAMES), STEP_NAMES, strict=False):
        if name not in results:
            continue
        gain = estimate_ratio(scaled[previous], scaled[name]) if previous in results else None
        pass_seconds = _compute_min_pass_seconds(run, scaled[name])
        min_seconds = pass_seconds and pass_seconds * count_passes(scaled[name])
        steps.append(Step(results[name], scaled[name], gain, min_seconds))
    return steps


def count_passes(result: Measurement) -> int:
    return result.epochs or 1


def _select_results(run: Run, workload: Workload) -> dict[str, Measurement]:
    case = WorkloadCase(workload).to_dict()
    results = select_correct(run.select_measurements(Scenario.OPTIMIZATION_STEPS, **case))
    return {result.solver: result for result in results}


def _scale_to(result: Measurement, target: Measurement) -> Measurement:
    """Return `result` with its times scaled to the rows and passes of `target`, if it has fewer."""
    if result.m >= target.m:
        return result
    factor = target.m * count_passes(target) / (result.m * count_passes(result))
    rounds = [factor * seconds for seconds in result.rounds]
    return replace(result, rounds=rounds, data=target.data, epochs=target.epochs)


def _compute_min_pass_seconds(run: Run, step: Measurement) -> float | None:
    """Return the roofline's time for one pass: the longer of reading X and of the arithmetic."""
    results = _select_results(run, "epoch")
    names = PARALLEL_LIMITS if step.solver == PARALLEL_STEP else SERIAL_LIMITS
    limits = [results[name] for name in names if name in results and results[name].m == step.m]
    if step.solver == TUNED_FIT or len(limits) < len(names):
        return None
    return max(limit.seconds for limit in limits)
