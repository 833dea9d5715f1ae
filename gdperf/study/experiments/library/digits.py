"""The section on the number of correct digits as the condition number grows."""

from collections import defaultdict
from functools import partial

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import baselines, comparison
from gdperf.study.experiments.shared.saved_values import CaseParameters
from gdperf.study.report.charts import (
    GUIDE_STYLE,
    format_tick,
    get_display_name,
    get_style,
    set_log_axis,
)
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import get_fallback_method

type Series = dict[str, dict[int, Measurement]]  # by solver, then by log₁₀ κ


class DigitsCase(CaseParameters):
    exponent: int  # log₁₀ κ


def build_digits_section(run: Run) -> Section:
    series: Series = defaultdict(dict)
    timed = [result for result in run.select_measurements(Scenario.DIGITS) if result.rounds]
    for result in sorted(timed, key=lambda result: DigitsCase.read_case(result).exponent):
        series[result.solver][DigitsCase.read_case(result).exponent] = result
    powers = require_measured(series.get("LeastSquares", ()), 2)
    max_condition, candidate = format_tick(10.0 ** powers[-1]), series["LeastSquares"][powers[-1]]
    others = [
        f"{fit.digits:.0f} for {comparison.escape_solver_name(fit)}"
        for solver, by_power in series.items()
        if solver != "LeastSquares" and (fit := by_power.get(powers[-1]))
    ]
    rows = [
        [format_tick(10.0**power), *(_format_cell(fits.get(power)) for fits in series.values())]
        for power in powers
    ]
    return Section(
        "How many digits are correct?",
        f"At a condition number of {max_condition}, LeastSquares kept **{candidate.digits:.0f} "
        "correct digits** of the 16 that the computer holds."
        + (f" The counts for the others were {comparison.join_phrases(others)}." if others else ""),
        Chart(
            "digits",
            f"At κ = {max_condition}, LeastSquares still had {candidate.digits:.0f} correct digits",
            "Against the exact solution, found in rational arithmetic. The dotted lines lose "
            "one and two digits for each power of ten in κ.",
            partial(_draw_digits, series),
            overlay=True,
        ),
        "Forming XᵀX squares the condition number, so theory expects the bare formulas to lose "
        "two digits for each power of ten in κ. gdperf's solvers verify their solution against "
        "the data and refine it, and fall back to another method where XᵀX is too "
        "ill-conditioned. The table shows where they did.",
        baselines.explain_singular_value_cutoff(run) if "LinearRegression" in series else "",
        Table("Correct digits", ["κ", *map(get_display_name, series)], rows),
    )


def _format_cell(measurement: Measurement | None) -> str:
    if measurement is None:
        return "–"
    method = comparison.get_fallback_name(measurement)
    return f"{measurement.digits:.1f}" + (f", by {method}" if method else "")


def _draw_digits(series: Series, canvas: Canvas) -> None:
    (ax,) = canvas.create_panels()
    for solver, by_power in series.items():
        digits = [result.digits for result in by_power.values()]
        style = get_style(solver)
        if solver == "LeastSquares":  # the verified normal equation's line can coincide with it
            style |= {"linewidth": 5, "markersize": 11}
        ax.plot([10.0**power for power in by_power], digits, **style)
        label = f"{style['label']}, with a fallback method"
        hollow = get_style(solver, label=label, markerfacecolor="white", markersize=6, ls="")
        for power, measurement in by_power.items():
            if get_fallback_method(measurement):
                ax.plot(10.0**power, measurement.digits, **hollow)
    for power in (1, 2):
        ax.plot([1, 10 ** (12 / power)], [16, 4], **GUIDE_STYLE)
    set_log_axis(ax, "x", "condition number κ")
    ax.set(ylabel="correct digits", ylim=(-0.5, 16.8))
