"""Shared formatting of solver comparisons: solver names, winners and failures."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from gdperf.study.experiments import Measurement
from gdperf.study.goals import RMSE_MARGIN, GoalKind
from gdperf.study.report.charts import format_tick, get_style
from gdperf.study.report.document import escape_markdown
from gdperf.study.results import formatting
from gdperf.study.results.measurement import WHOLE_CASE
from gdperf.study.results.timing_statistics import find_winners
from gdperf.study.solver_specs.registry import is_user_solver

type Case = Mapping[str, Measurement]  # by solver

GOAL_LABELS: dict[GoalKind, str] = {
    "predictions": "the same predictions",
    "coefficients": "the same coefficients",
}
GOAL_DEFINITIONS = (
    "“As good as the exact fit” can mean two things. **The same predictions** means that on "
    f"held-out rows, which no solver sees, the typical error (RMSE) is at most {RMSE_MARGIN:.0%} "
    "above the exact fit's. **The same coefficients** means that the fit itself agrees with the "
    "exact one to six digits."
)


def get_first_measurement(case: Case) -> Measurement:
    """Return one measurement of `case`; they all have the same data and goal."""
    return next(iter(case.values()))


def flatten_cases(cases: Iterable[Case]) -> list[Measurement]:
    return [result for case in cases for result in case.values()]


def is_correct_in(case: Case, solver: str) -> bool:
    return solver in case and case[solver].is_correct


def list_solvers(cases: Iterable[Case]) -> list[str]:
    return list(dict.fromkeys(name for case in cases for name in case if name != WHOLE_CASE))


def list_user_solvers(measurements: Iterable[Measurement]) -> list[str]:
    return list(filter(is_user_solver, dict.fromkeys(result.solver for result in measurements)))


def list_goals(measurements: Iterable[Measurement]) -> list[GoalKind]:
    present = {result.goal for result in measurements}
    return [goal for goal in GOAL_LABELS if goal in present]


def format_solver_name(measurement: Measurement) -> str:
    """Return the solver's display name, or that of its fallback method if it used one."""
    return formatting.format_solver_label(measurement, use_display_name=True)


def get_marker_style(measurement: Measurement, **overrides: Any) -> dict[str, Any]:
    """Return `plot` keywords for one result. A fallback method is half filled and labeled."""
    style = get_style(measurement.solver, linestyle="")
    if formatting.get_fallback_method(measurement):
        label = format_solver_name(measurement)
        style |= {"label": label, "fillstyle": "left", "markerfacecoloralt": "white"}
    return style | overrides


def get_fallback_name(measurement: Measurement) -> str:
    """Return the display name of the solver's fallback method, or "" if it used none."""
    if not formatting.get_fallback_method(measurement):
        return ""
    return format_solver_name(measurement).partition(" (in place of")[0]


def escape_solver_name(measurement: Measurement) -> str:
    """Return `format_solver_name` as Markdown."""
    return escape_markdown(format_solver_name(measurement))


def join_phrases(phrases: Iterable[str], conjunction: str = "and") -> str:
    *others, last = phrases
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_condition(condition: float | None) -> str:
    """Format κ to two significant digits; further digits vary between samples of the data."""
    if condition is None:
        return "–"
    if condition >= 1e6:
        return f"{condition:.0e}".replace("e+0", "e")
    return format_two_digits(condition)


def format_two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def describe_fastest(measurements: Iterable[Measurement]) -> str:
    """Return Markdown that completes “the fastest was …”."""
    fastest = find_winners(measurements)
    if not fastest:
        return "none: no solver met the goal"
    names = dict.fromkeys(f"**{escape_solver_name(result)}**" for result in fastest)
    tie = "a tie between " if len(names) > 1 else ""
    return f"{tie}{join_phrases(names)}, in {formatting.format_duration(fastest[0].seconds)}"


def explain_failure(measurement: Measurement) -> str:
    return measurement.reason or measurement.status


def format_problem_shape(measurement: Measurement) -> str:
    return formatting.format_shape(measurement.m, measurement.n)


def format_rmse(measurement: Measurement) -> str:
    if measurement.rmse is None:
        return "–"
    if measurement.rmse >= 1e12:
        return f"about {format_tick(10.0 ** round(math.log10(measurement.rmse)))}"
    return f"{measurement.rmse:,.0f}" if measurement.rmse > 1e3 else f"{measurement.rmse:.4g}"
