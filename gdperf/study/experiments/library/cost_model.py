"""The section on how accurately `advise` predicts timings that it was not calibrated on."""

from statistics import median
from typing import NamedTuple

import numpy as np

from gdperf.study.cost_model.advice import rank_solvers
from gdperf.study.cost_model.calibration import CostModel
from gdperf.study.cost_model.query import CostQuery
from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison
from gdperf.study.goals import GoalKind
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import get_display_name, get_style, set_time_axis
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_duration, format_ratio, format_shape
from gdperf.study.results.timing_statistics import rank_measurements

_MAX_REGRET = 1.25  # the recommended solver's time over the fastest time that counts as a success


class _PredictedTiming(NamedTuple):
    measurement: Measurement
    seconds: float


class _HeldOutCase(NamedTuple):
    """One problem under one goal."""

    query: CostQuery
    predictions: list[_PredictedTiming]  # in the order of the advice

    @property
    def recommended(self) -> _PredictedTiming:
        return self.predictions[0]

    @property
    def fastest(self) -> Measurement:
        return rank_measurements(timing.measurement for timing in self.predictions)[0]

    @property
    def is_near_fastest(self) -> bool:
        return self.recommended.measurement.is_correct and self.regret <= _MAX_REGRET

    @property
    def regret(self) -> float:
        return self.recommended.measurement.seconds / self.fastest.seconds


def _build_held_out_cases(run: Run, model: CostModel) -> list[_HeldOutCase]:
    held_out_cases = []
    for exact in run.group_by_case(Scenario.HELD_OUT, "coefficients"):
        first = next((result for result in exact.values() if result.rounds), None)
        if first is None:  # the whole case was skipped, or failed
            continue
        cases: dict[GoalKind, dict[str, Measurement]] = {"coefficients": exact}
        for approximate in run.group_by_case(Scenario.HELD_OUT, "predictions", **first.case):
            cases["predictions"] = exact | approximate  # an exact fit meets this goal too
        for goal, case in cases.items():
            query = CostQuery.from_measurement(first)._replace(goal=goal)
            timings = [
                _PredictedTiming(case[advice.solver], advice.seconds)
                for advice in rank_solvers(model, query)
                if advice.solver in case and case[advice.solver].rounds
            ]
            if any(timing.measurement.is_correct for timing in timings):
                held_out_cases.append(_HeldOutCase(query, timings))
    return held_out_cases


def build_cost_model_section(run: Run) -> Section:
    require_measured(run.select_measurements(Scenario.CALIBRATION))
    held_out_cases = require_measured(_build_held_out_cases(run, CostModel.from_run(run)))
    fits = [
        timing
        for held_out in held_out_cases
        for timing in held_out.predictions
        if timing.measurement.is_correct and timing.measurement.goal == held_out.query.goal
    ]
    error = median(abs(seconds / fit.seconds - 1) for fit, seconds in require_measured(fits))

    def draw_predictions(canvas: Canvas) -> None:
        (ax,) = canvas.create_panels()
        for measurement, seconds in fits:
            style = get_style(measurement.solver, linestyle="", markersize=7)
            ax.plot(measurement.seconds, seconds, **style)
        span = np.array([ax.dataLim.x0, ax.dataLim.x1])
        band = f"within {_MAX_REGRET - 1:.0%}"
        ax.fill_between(
            span, span / _MAX_REGRET, span * _MAX_REGRET, color=GRAY, alpha=0.2, lw=0, label=band
        )
        set_time_axis(ax, "x", "measured time")
        set_time_axis(ax, "y", "predicted time")

    rows = []
    for case in held_out_cases:
        query, (fit, predicted_seconds) = case.query, case.recommended
        problem = [format_shape(query.m, query.n), comparison.format_condition(query.condition)]
        times = map(format_duration, (predicted_seconds, fit.seconds))
        row = [*problem, comparison.GOAL_LABELS[query.goal], get_display_name(fit.solver), *times]
        regret = format_ratio(case.regret) if fit.is_correct else "it missed the goal"
        rows.append([*row, comparison.format_solver_name(case.fastest), regret])
    header = ["m × n", "κ", "goal", "recommended", "predicted", "measured", "fastest", "time ratio"]
    return Section(
        "Can the winner be predicted?",
        "On problems that it had not seen, the solver that `gdperf advise` recommended was within "
        f"{_MAX_REGRET - 1:.0%} of the fastest in "
        f"**{sum(case.is_near_fastest for case in held_out_cases)} of {len(held_out_cases)}** "
        f"cases. Its predicted times were off by **{error:.0%}** in the median of {len(fits)} "
        "fits.",
        Chart(
            "cost_model",
            f"Predicted times are off by {error:.0%} in the median",
            "Each point is one solver on one problem that the model was not calibrated on.",
            draw_predictions,
            timings=[timing.measurement for timing in fits],
        ),
        "The model counts the operations that each solver needs, and fits a cost coefficient "
        "for each kind of operation to other problems in this run. Here it is given only the shape "
        "and κ, and recommends the solver that is safest over the range of possible targets.",
        Table("Recommendations on unseen problems", header, rows),
    )
