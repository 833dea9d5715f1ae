"""The section on error against time, for each goal."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import field

from gdperf.arrays import Array
from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import (
    GOAL_LABELS,
    format_condition,
    format_problem_shape,
    format_solver_name,
    join_phrases,
)
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.saved_values import CaseParameters, Results
from gdperf.study.goals import COEFFICIENTS, RMSE_MARGIN, GoalKind
from gdperf.study.report import charts
from gdperf.study.report.document import Block, escape_markdown, require_measured
from gdperf.study.results.formatting import format_duration


class AccuracyCase(CaseParameters):
    condition: float = 0  # the population's κ
    epoch_limit: int = field(default=0, name="epochs")  # of a refit that gives one point of a curve


class ErrorTrace(Results):
    """The errors of one fit at selected epochs. None stands for a value that is not finite."""

    epochs: list[int] = field(name="at")
    seconds: list[float | None]
    errors: list[float | None]  # of the coefficients
    rmses: list[float | None]  # on the held-out rows


def is_error_curve(measurement: Measurement) -> bool:
    """Return whether this is a trace or one point of a curve, which was stopped deliberately."""
    return bool(
        ErrorTrace.find_results(measurement) or AccuracyCase.read_case(measurement).epoch_limit
    )


class ErrorAxis(NamedTuple):
    chart_name: str
    label: str
    tolerance: float
    floor: float  # lower errors are clipped to this value
    caption: str


_AXES: dict[GoalKind, ErrorAxis] = {
    "predictions": ErrorAxis(
        "time_to_predictions",
        "RMSE above the exact fit's",
        RMSE_MARGIN,
        1e-4,
        "How far the RMSE on held-out rows lies above the exact fit's, as time passes. The lowest "
        "level stands for anything as good or better.",
    ),
    "coefficients": ErrorAxis(
        "time_to_accuracy",
        "error of the coefficients",
        COEFFICIENTS.error,
        1e-16,
        "The relative error of the coefficients, as time passes.",
    ),
}


class ErrorCurve(NamedTuple):
    """One solver on one problem. A direct solver's has one point."""

    measurement: Measurement
    seconds: Array
    errors: Array

    def find_time_to_error(self, error: float) -> float | None:
        """Return the first time from which the error stays at or below `error`, or None."""
        too_high = np.flatnonzero(~(self.errors <= error))
        first = too_high[-1] + 1 if len(too_high) else 0
        return float(self.seconds[first]) if first < len(self.seconds) else None


type ErrorCurves = Mapping[float, Mapping[str, ErrorCurve]]  # by κ and by solver


def _build_curve(measurements: Sequence[Measurement], goal: GoalKind) -> ErrorCurve | None:
    """Build a curve from one traced fit, or from separate fits with increasing epoch limits."""
    first = measurements[0]
    if trace := ErrorTrace.find_results(first):
        seconds, errors, rmses = np.array(trace.seconds), trace.errors, trace.rmses
    else:
        fits = [result for result in measurements if result.rounds]
        fits.sort(key=lambda result: AccuracyCase.read_case(result).epoch_limit)
        errors, rmses = [result.error for result in fits], [result.rmse for result in fits]
        # A longer fit repeats all the work of a shorter one, so a decrease in time is noise.
        seconds = np.maximum.accumulate([result.seconds for result in fits])
    if not len(seconds) or (goal == "predictions" and not first.exact_rmse):
        return None
    values = np.array(errors, float)
    if goal == "predictions" and first.exact_rmse:
        values = np.array(rmses, float) / first.exact_rmse - 1
    return ErrorCurve(first, seconds, np.maximum(values, _AXES[goal].floor))


def _build_curves(run: Run, goal: GoalKind) -> ErrorCurves:
    grouped = defaultdict(list)
    for result in run.select_measurements(Scenario.TIME_TO_ACCURACY):
        grouped[AccuracyCase.read_case(result).condition, result.solver].append(result)
    curves: dict[float, dict[str, ErrorCurve]] = defaultdict(dict)
    for (condition, solver), measurements in grouped.items():
        if curve := _build_curve(measurements, goal):
            curves[condition][solver] = curve
    return {k: curves[k] for k in sorted(curves) if NORMAL_EQUATION in curves[k]}


def build_error_curves_section(run: Run) -> Section:
    by_goal = {goal: curves for goal in GOAL_LABELS if (curves := _build_curves(run, goal))}
    blocks: list[Block] = [
        "A direct solver gives nothing until it has finished, and then gives the exact fit. An "
        "iterative solver has an approximation early, and improves it for as long as it runs. "
        "These times include each solver's setup, but are determined afterwards: a solver cannot "
        "see its own error, so a whole fit, which must decide when to stop, takes longer."
    ]
    answers = []
    for goal in require_measured(by_goal):
        curves, axis = by_goal[goal], _AXES[goal]
        answers.append(_format_answer(curves, goal))
        faster_at = [f"{k:,g}" for k in curves if _is_iterative_faster(curves[k], axis.tolerance)]
        subject = "An iterative solver" if faster_at else "No iterative solver"
        title = f"{subject} reached {GOAL_LABELS[goal]} well before the normal equation"
        if faster_at:
            qualifier = "only " if len(faster_at) < len(curves) else ""
            title += f", {qualifier}at κ = {join_phrases(faster_at)}"
        measurement = next(iter(curves.values()))[NORMAL_EQUATION].measurement
        blocks.append(
            Chart(
                axis.chart_name,
                title,
                f"{axis.caption} The data is {format_problem_shape(measurement)}. Lower and "
                "further left is better, and the vertical line is where the normal equation "
                "finished.",
                partial(_draw_curves, curves, goal),
                timings=run.select_measurements(Scenario.TIME_TO_ACCURACY),
            )
        )
        blocks.append(_build_time_table(curves, goal))
    return Section("How soon is the answer good enough?", " ".join(answers), *blocks)


def _find_fastest_iterative(
    by_solver: Mapping[str, ErrorCurve], error: float
) -> tuple[float, str] | None:
    times_to_goal = [
        (seconds, format_solver_name(curve.measurement))
        for curve in by_solver.values()
        if is_error_curve(curve.measurement) and (seconds := curve.find_time_to_error(error))
    ]
    return min(times_to_goal, default=None)


def _is_iterative_faster(by_solver: Mapping[str, ErrorCurve], error: float) -> bool:
    """Require a time 20% below the normal equation's, since each curve is timed only once."""
    first = _find_fastest_iterative(by_solver, error)
    return first is not None and first[0] < 0.8 * by_solver[NORMAL_EQUATION].seconds[0]


def _format_answer(curves: ErrorCurves, goal: GoalKind) -> str:
    parts = []
    for condition in dict.fromkeys([min(curves), max(curves)]):
        first = _find_fastest_iterative(curves[condition], _AXES[goal].tolerance)
        iterative_phrase = (
            f"the fastest iterative solver ({escape_markdown(first[1])}) needed "
            f"**{format_duration(first[0])}**"
            if first
            else "**no iterative solver** reached the goal within the time limit"
        )
        direct = curves[condition][NORMAL_EQUATION]
        parts.append(
            f"at κ = {condition:,g}, {iterative_phrase}, and the normal equation took "
            f"{format_duration(direct.seconds[0])}"
        )
    return f"For {GOAL_LABELS[goal]}: {'; '.join(parts)}."


def _build_time_table(curves: ErrorCurves, goal: GoalKind) -> Table:
    levels = [_AXES[goal].tolerance] if goal == "predictions" else [1e-3, 1e-6, 1e-9]

    def format_cell(curve: ErrorCurve | None) -> str:
        reached = [curve.find_time_to_error(level) if curve else None for level in levels]
        durations = [format_duration(seconds) if seconds else "–" for seconds in reached]
        return durations[0] if len(set(durations)) == 1 else " / ".join(durations)

    solvers = {s: c.measurement for by_solver in curves.values() for s, c in by_solver.items()}
    rows = [
        [format_solver_name(result), *(format_cell(curves[k].get(solver)) for k in curves)]
        for solver, result in solvers.items()
    ]
    goal_label = GOAL_LABELS[goal] if goal == "predictions" else "3 / 6 / 9 digits"
    header = ["solver", *(f"κ = {condition:,g}" for condition in curves)]
    return Table(f"Time to {goal_label} (a dash means not within the time limit)", header, rows)


def _draw_curves(curves: ErrorCurves, goal: GoalKind, canvas: Canvas) -> None:
    axis = _AXES[goal]
    axes = canvas.create_panels(len(curves), height=3.5, sharex=True, sharey=True)
    for ax, (condition, by_solver) in zip(axes, curves.items(), strict=True):
        for solver, curve in by_solver.items():
            style = charts.get_style(solver)
            style |= {"markersize": 3} if len(curve.seconds) > 1 else {"markersize": 9, "ls": ""}
            ax.plot(curve.seconds, curve.errors, **style)
        direct = by_solver[NORMAL_EQUATION]
        color = charts.get_style(NORMAL_EQUATION)["color"]
        ax.axvline(direct.seconds[0], color=color, linewidth=1, zorder=1)
        ax.axhline(axis.tolerance, label="the goal", **charts.GUIDE_STYLE)
        sample = format_condition(direct.measurement.condition)
        suffix = "" if sample == format_condition(condition) else f" (sample: {sample})"
        ax.set_title(f"κ = {condition:,g}{suffix}")
        ax.set(xscale="log", yscale="log", ylim=(axis.floor / 2, 3))
    for ax in axes:
        charts.set_time_axis(ax, "x")
        ax.tick_params(labelbottom=True)
        first = ax is axes[0] or canvas.narrow
        formatter = (
            (lambda value: f"{100 * value:g}%") if goal == "predictions" else charts.format_tick
        )
        charts.set_log_axis(ax, "y", axis.label if first else "", formatter)
