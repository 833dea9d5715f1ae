"""The section on House Prices, whose dependent columns make the textbook's XᵀX singular."""

from collections.abc import Sequence

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Section
from gdperf.study.experiments.house_prices.designs import (
    SYNTHETIC_DATA,
    DesignResults,
    group_by_design,
)
from gdperf.study.experiments.shared import baselines, result_tables
from gdperf.study.experiments.shared.comparison import (
    GOAL_LABELS,
    describe_fastest,
    escape_solver_name,
    format_rmse,
    format_solver_name,
    get_fallback_name,
    join_phrases,
    list_goals,
)
from gdperf.study.experiments.shared.pairwise import TUNED_BASELINE
from gdperf.study.goals import GoalKind
from gdperf.study.report import charts
from gdperf.study.report.document import Block, escape_markdown, require_measured, select_correct
from gdperf.study.results.timing_statistics import find_winners

_CHART_NAMES: dict[GoalKind, str] = {"coefficients": "solvers", "predictions": "solvers_predicting"}


def _exclude_tuned_baseline(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Drop the baseline whose hyperparameters were tuned on the held-out rows."""
    return [result for result in measurements if result.solver != TUNED_BASELINE]


def build_house_prices_section(run: Run) -> Section:
    designs = require_measured(group_by_design(run))
    widest = designs[-1]
    fastest = [
        f"the fastest way to {GOAL_LABELS[goal]} was "
        f"{describe_fastest(_exclude_tuned_baseline(widest.rank_fits(goal)))}"
        for goal in list_goals(widest.fits)
    ]
    answer = f"With {widest.title[0].lower()}{widest.title[1:]}, {'; '.join(fastest)}."
    if failed := [fit for fit in widest.rank_fits("coefficients") if not fit.is_correct]:
        names = join_phrases(f"{escape_solver_name(fit)} ({fit.status})" for fit in failed)
        answer += f" These did not find the exact fit: {names}."

    blocks: list[Block] = []
    if source := next((d.fits[0].data.source for d in designs if d.name != SYNTHETIC_DATA), ""):
        blocks.append(
            f"The task is to predict what a house sold for. The data is {escape_markdown(source)}, "
            "with a fifth of the sales held out. With all columns, each level of a category gets a "
            "column of zeros and ones, which is called one-hot. A category's columns add up to "
            "one, so the columns are linearly dependent, and XᵀX has no inverse at all."
        )
    all_fits = [fit for design in designs for fit in design.fits]
    for goal in reversed(list_goals(all_fits)):
        measured = [design for design in designs if design.rank_fits(goal)]
        blocks.append(_build_times_chart(measured, goal))
    if any(result.solver == TUNED_BASELINE for result in widest.fits):
        blocks.append(
            "The tuned SGDRegressor's learning rate and epochs were chosen with hindsight, on the "
            "held-out rows, so it is shown for comparison and is not counted as a winner."
        )
    for goal in reversed(GOAL_LABELS):
        blocks += _describe_failures(designs, goal)
    blocks.append(baselines.explain_cutoff_failure(run, all_fits))
    blocks.append(
        "Digits are those of the fitted values wherever the coefficients are not unique. Equally "
        "exact fits can then differ on held-out rows."
    )
    blocks += [result_tables.build_results_table(design.title, design.fits) for design in designs]
    return Section("Which solvers fit House Prices correctly?", answer, *blocks)


def _build_times_chart(designs: Sequence[DesignResults], goal: GoalKind) -> Chart:
    # Every panel uses the solver order of the last panel, which the title describes.
    ranked = (fit.solver for design in reversed(designs) for fit in design.rank_fits(goal))
    solvers = list(dict.fromkeys(ranked))
    labels = [
        charts.get_display_name(name) + " (hindsight)" * (name == TUNED_BASELINE)
        for name in solvers
    ]

    def draw_times(canvas: Canvas) -> None:
        row_height = 0.34 if canvas.narrow else 0.24  # on a phone the longer names take two lines
        axes = canvas.create_panels(len(designs), 2, 0.9 + row_height * len(solvers), sharey=True)
        for ax, design in zip(axes, designs, strict=True):
            fits = design.rank_fits(goal)
            for fit in fits:
                method = get_fallback_name(fit).removeprefix("rank-revealing ")
                suffix = f", by {method}" if method else ""
                if label := charts.draw_timing_row(
                    ax, fit, solvers.index(fit.solver), suffix, size=10
                ):
                    label.set_in_layout(False)
            rounds = [seconds for fit in select_correct(fits) for seconds in fit.rounds] or [1]
            span = max(max(rounds) / min(rounds), 10)
            ax.set_xlim(min(rounds) / 1.5, max(rounds) * span**0.5)
            charts.set_row_labels(ax, labels)
            ax.set_title(design.title, size=12, loc="right")
            charts.set_time_axis(ax, "x")

    measurements = designs[-1].rank_fits(goal)
    fastest = find_winners(_exclude_tuned_baseline(measurements))
    score = f"{len(select_correct(measurements))} of {len(measurements)}"
    title = f"{designs[-1].name}: {score} solvers reached {GOAL_LABELS[goal]}"
    if fastest:
        winner = "several tied for" if fastest[1:] else f"{format_solver_name(fastest[0])} was"
        title += f", and {winner} fastest"
    if fastest and measurements[0].solver == TUNED_BASELINE:
        title += " without hindsight"
    caption = (
        "Marks are median times of a whole fit, and lines span the fastest round to the slowest. "
        "The solvers are in the order of the last panel."
    )
    timings = [fit for design in designs for fit in design.rank_fits(goal)]
    return Chart(_CHART_NAMES[goal], title, caption, draw_times, timings=timings)


def _describe_failures(designs: Sequence[DesignResults], goal: GoalKind) -> list[str]:
    items = []
    for design in designs:
        measurements = design.rank_fits(goal)
        best = min((fit.rmse for fit in select_correct(measurements) if fit.rmse), default=None)
        for measurement in measurements:
            if measurement.status in ("right", "skipped"):
                continue
            item = f"- {design.name}, **{escape_solver_name(measurement)}**: {measurement.status}"
            if measurement.reason:
                item += f" ({escape_markdown(measurement.reason)})"
            if goal == "coefficients" and measurement.rmse:
                item += f". Its held-out RMSE is {format_rmse(measurement)}"
                if best and measurement.rmse < 0.999 * best:  # lower by more than rounding
                    item += ", lower than any exact fit's: it is not the least-squares solution, "
                    item += "but here it predicts better"
            items.append(item + ".")
    return [f"These did not reach {GOAL_LABELS[goal]}:", "\n".join(items)] if items else []
