"""Sections on whole fits by the normal equation: their scaling, and their cost in epochs."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.cubic import steps
from gdperf.study.experiments.cubic.exponents import compute_tenfold_growth
from gdperf.study.experiments.shared.comparison import format_solver_name, list_user_solvers
from gdperf.study.report.charts import draw_curve, set_log_axis, set_time_axis
from gdperf.study.report.document import require_measured
from gdperf.study.report.outcome_curves import describe_outcome_markers
from gdperf.study.results.formatting import format_duration
from gdperf.study.results.uncertainty import UNKNOWN_RATIO, estimate_ratio
from gdperf.study.solver_specs.registry import is_user_solver


class FeatureSweep(NamedTuple):
    scenario: Scenario
    row_description: str  # how the row count varies with n
    power: int  # of n, in theory


_SWEEPS = (
    FeatureSweep(Scenario.SCALING, "the rows fixed", 2),
    FeatureSweep(Scenario.GROWING_ROWS, "twice as many rows as features", 3),
)


def _select_fits(run: Run, scenario: Scenario) -> dict[str, steps.MeasurementsBySize]:
    """Return the measurements of each solver that was correct at two or more sizes."""
    solvers = ("inverse", "solve", *list_user_solvers(run.select_measurements(scenario)))
    by_solver = {solver: steps.index_by_feature_count(run, scenario, solver) for solver in solvers}
    return {solver: by_size for solver, by_size in by_solver.items() if len(by_size) >= 2}


def _flatten_fits(fits: Mapping[str, steps.MeasurementsBySize]) -> list[Measurement]:
    return [fit for by_size in fits.values() for fit in by_size.values()]


def build_whole_fits_section(run: Run) -> Section:
    series = {
        sweep: fits for sweep in _SWEEPS if "inverse" in (fits := _select_fits(run, sweep.scenario))
    }
    growths = {
        sweep: compute_tenfold_growth(series[sweep]["inverse"])
        for sweep in require_measured(series)
    }
    answers = [
        f"With {sweep.row_description}, a whole fit by the inverse took "
        f"**{growth.time_ratio.format(steps.format_factor)}** as long at "
        f"{growth.large_size:,} features as at {growth.small_size:,}, where "
        f"{steps.POWER_LABELS[sweep.power]} says "
        f"{steps.format_factor(growth.size_ratio**sweep.power)}."
        for sweep, growth in growths.items()
    ]
    rows = []
    for sweep, fits in series.items():
        for by_size in fits.values():
            span = compute_tenfold_growth(by_size)
            largest = by_size[span.large_size]
            labels = [format_solver_name(largest), _format_row_count(sweep, largest)]
            growth_cells = [span.size_label, span.time_ratio.format(steps.format_factor)]
            rows.append([*labels, *growth_cells, format_duration(largest.seconds)])
    header = ["solver", "rows", "features", "time grew", "time at the largest"]
    user_results = {sweep: steps.select_user_results(run, sweep.scenario) for sweep in series}
    markers = describe_outcome_markers([fit for fits in user_results.values() for fit in fits])
    sweep, growth = next(iter(growths.items()))
    return Section(
        "How does a whole fit grow?",
        " ".join(answers),
        Chart(
            "cubic",
            f"With {sweep.row_description}, {growth.size_ratio:.3g}× the features made a whole "
            f"fit take {growth.time_ratio.format(steps.format_factor)} as long",
            "The time of a whole fit by the normal equation. Dotted lines are the theory's."
            + markers,
            partial(_draw_fits, series, user_results),
            overlay=True,
            timings=[fit for fits in series.values() for fit in _flatten_fits(fits)],
        ),
        "A whole fit needs mn² to form XᵀX and n³ to invert it. So theory expects n² while the "
        "rows are fixed and far outnumber the features, and n³ when the rows grow with them.",
        Table("How each fit grew", header, rows),
    )


def _format_row_count(sweep: FeatureSweep, measurement: Measurement) -> str:
    return f"m = {measurement.m:,}" if sweep.scenario == Scenario.SCALING else "m = 2n"


def _draw_fits(
    series: Mapping[FeatureSweep, Mapping[str, steps.MeasurementsBySize]],
    user_results: Mapping[FeatureSweep, list[Measurement]],
    canvas: Canvas,
) -> None:
    axes = canvas.create_panels(len(series), height=3.8, sharey=True)
    for ax, (sweep, fits) in zip(axes, series.items(), strict=True):
        for solver, by_size in fits.items():
            if not is_user_solver(solver):
                draw_curve(ax, by_size.values(), "n")
        steps.draw_user_solvers(ax, user_results[sweep])
        inverse = fits["inverse"]
        steps.draw_theory_line(ax, inverse, sweep.power)
        ax.set_title(f"{_format_row_count(sweep, inverse[max(inverse)])} rows")
        set_log_axis(ax, "x", "features n")
        set_time_axis(ax)


def build_break_even_section(run: Run) -> Section:
    epoch = steps.index_by_feature_count(run, Scenario.SCALING, steps.EPOCH)
    fits = {
        solver: {n: result for n, result in by_size.items() if n in epoch}
        for solver, by_size in _select_fits(run, Scenario.SCALING).items()
    }
    max_n = max(require_measured(fits.get("solve", ()), 2))
    break_even = estimate_ratio(fits["solve"][max_n], epoch[max_n])
    epoch_count = break_even.format(lambda count: f"{count:,.0f}")
    duration = f"{epoch_count} as long as an epoch"
    title = f"With {max_n:,} features, one fit took {duration}"
    if epoch_count != UNKNOWN_RATIO:
        duration = f"as long as **{epoch_count} epochs**"
        title = f"With {max_n:,} features, one fit took as long as {epoch_count} epochs"
    if break_even.is_precise:
        title = f"With {max_n:,} features, descent must finish within {epoch_count} epochs to win"
    m = epoch[max_n].m
    # Operations: XᵀX and its Cholesky factor, over an epoch's two products.
    predicted_epochs = (m * max_n**2 + max_n**3 / 3) / (4 * m * max_n)

    def draw_ratios(canvas: Canvas) -> None:
        (ax,) = canvas.create_panels(height=3.8)
        for by_size in fits.values():
            draw_curve(
                ax, by_size.values(), "n", lambda fit, seconds: seconds / epoch[fit.n].seconds
            )
        set_log_axis(ax, "x", "features n")
        set_log_axis(ax, "y", "epochs in the time of one fit")

    explanation = f"Counting operations alone would allow it {predicted_epochs:,.0f}."
    if predicted_epochs > 1.5 * break_even.upper_bound:
        explanation += (
            " The count misleads because an epoch uses each number that it reads only twice, and "
            "so is limited by memory bandwidth, while XᵀX uses each about n times and is limited "
            "by arithmetic."
        )
    return Section(
        "How many epochs take as long as one fit?",
        f"With {max_n:,} features, one fit by the normal equation took {duration}, so descent "
        f"wins there only if it needs fewer. {explanation}",
        Chart(
            "break_even",
            title,
            f"The time of a whole fit over the time of one Numba epoch, with m = {m:,} rows.",
            draw_ratios,
            overlay=True,
            timings=[*_flatten_fits(fits), *epoch.values()],
        ),
    )
