"""The first half of the textbook's claim: the inverse costs n³, and an epoch only n."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.cubic.exponents import (
    TimeGrowth,
    compute_local_growth,
    compute_tenfold_growth,
)
from gdperf.study.experiments.shared.comparison import list_user_solvers
from gdperf.study.report import charts
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.report.outcome_curves import (
    assign_styles,
    describe_outcome_markers,
    draw_outcomes,
)
from gdperf.study.results.formatting import format_duration
from gdperf.study.solver_specs.registry import is_user_solver

type MeasurementsBySize = Mapping[int, Measurement]


class TimedStep(NamedTuple):
    label: str
    exponent: int | None  # of n in the count of operations, with m fixed


EPOCH = "Numba epoch"
_INVERSE, _GRAM = "numpy.linalg.inv", "X.T @ X"
_STEPS = {
    _INVERSE: TimedStep("Inverting XᵀX (NumPy)", 3),
    "scipy.linalg.solve": TimedStep("Solving, with no inverse (SciPy)", 3),
    _GRAM: TimedStep("Forming XᵀX (NumPy)", 2),
    "Numba X.T @ X": TimedStep("Forming XᵀX (Numba)", 2),
    "NumPy epoch": TimedStep("One epoch (NumPy)", 1),
    EPOCH: TimedStep("One epoch (Numba)", 1),
}
_EXPONENT_TOLERANCE = 0.3  # an exponent this close to the theoretical one agrees with it
POWER_LABELS = {1: "n", 2: "n²", 3: "n³"}


def index_by_feature_count(run: Run, scenario: Scenario, solver: str) -> MeasurementsBySize:
    results = select_correct(run.select_measurements(scenario, solver))
    return {result.n: result for result in results if result.rounds}


def has_scaling_chart(run: Run) -> bool:
    return len(index_by_feature_count(run, Scenario.SCALING, _INVERSE)) >= 2


def select_user_results(run: Run, scenario: Scenario) -> list[Measurement]:
    return [item for item in run.select_measurements(scenario) if is_user_solver(item.solver)]


def draw_user_solvers(ax: Axes, results: list[Measurement], label_prefix: str = "") -> None:
    """Plot every outcome of the users' solvers against n, whether or not it met the goal."""
    for solver, style in assign_styles(result.solver for result in results).items():
        curve = [result for result in results if result.solver == solver]
        style["label"] = label_prefix + style["label"]
        draw_outcomes(ax, curve, lambda result: result.n, style)


def build_scaling_section(run: Run) -> Section:
    steps = dict(_STEPS)
    user_results = select_user_results(run, Scenario.SCALING)
    if user_solvers := list_user_solvers(user_results):
        steps["solve"] = TimedStep("Whole fit: normal equation", None)
        steps |= {solver: TimedStep(f"Whole fit: {solver}", None) for solver in user_solvers}
    series = {solver: index_by_feature_count(run, Scenario.SCALING, solver) for solver in steps}
    series = {solver: by_size for solver, by_size in series.items() if by_size}
    sizes = sorted(require_measured(series.get(_INVERSE, ()), 2))
    m = series[_INVERSE][sizes[0]].m

    inverse = compute_tenfold_growth(series[_INVERSE])
    epoch = _compute_matching_growth(series.get(EPOCH, {}), inverse)
    title = (
        f"With {inverse.size_ratio:.3g}× the features, the inverse took "
        f"{inverse.time_ratio.format(format_factor)} as long"
        + (f", and an epoch {epoch.time_ratio.format(format_factor)}" if epoch else "")
    )
    caption = (
        f"The time of each step as the features n grow, with m = {m:,} rows, and the exponent p "
        "for which that time grew as nᵖ from one size to the next. Dotted lines are the textbook's."
    )
    return Section(
        "Do ten times the features cost a thousand times the time?",
        f"{_compare_with_theory(inverse, epoch)} {_describe_local_exponents(series)}",
        Chart(
            "scaling",
            title,
            caption + describe_outcome_markers(user_results),
            partial(_draw_steps, steps, series, user_results),
            overlay=True,
            timings=[result for by_size in series.values() for result in by_size.values()],
        ),
        "The normal equation takes two steps. It forms XᵀX, an n × n matrix, in about mn² "
        "operations, and inverts it in about n³ more. Solving the equation with no inverse is also "
        "cubic, but takes fewer operations. Gradient descent does neither: it improves an estimate "
        "repeatedly, and each of these epochs reads the data once, in about mn operations.",
        _describe_operation_rate(series[_INVERSE], inverse),
        _compare_gram_with_inverse(series, m),
        "An epoch's time is mostly that of reading X, so its exponent can jump at the size where X "
        "outgrows one of the processor's caches.",
        _build_growth_table(steps, series),
        _build_time_table(steps, series),
        verdict=_format_verdict(series[_INVERSE], inverse, epoch),
    )


def _compute_matching_growth(
    by_size: MeasurementsBySize, reference: TimeGrowth
) -> TimeGrowth | None:
    ends = {n: by_size[n] for n in (reference.small_size, reference.large_size) if n in by_size}
    return compute_tenfold_growth(ends) if len(ends) == 2 else None


def format_factor(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def _compare_with_theory(inverse: TimeGrowth, epoch: TimeGrowth | None) -> str:
    text = (
        f"From {inverse.size_label} features the inverse took "
        f"**{inverse.time_ratio.format(format_factor)}** as long, where n³ says "
        f"{format_factor(inverse.size_ratio**3)}."
    )
    if epoch:
        text += (
            " One epoch, a single pass of gradient descent over the data, took "
            f"**{epoch.time_ratio.format(format_factor)}** as long, where n says "
            f"{format_factor(epoch.size_ratio)}."
        )
    return text


def _is_cubic(growth: TimeGrowth) -> bool:
    return growth.is_conclusive and abs(growth.exponent - 3) <= _EXPONENT_TOLERANCE


def _format_verdict(
    by_size: MeasurementsBySize, inverse: TimeGrowth, epoch: TimeGrowth | None
) -> str:
    steps = compute_local_growth(by_size)
    last = steps[-1]
    cubic = [*takewhile(_is_cubic, steps[::-1])]
    is_noisy = not inverse.time_ratio.is_precise and inverse.margin > _EXPONENT_TOLERANCE
    if is_noisy or not (last.time_ratio.is_precise or last.is_conclusive):
        finding = "These timings are too noisy to test the textbook's n³"
    elif not inverse.is_conclusive:
        finding = "These sizes lie too close together to test the textbook's n³"
    elif not inverse.time_ratio.is_precise and abs(inverse.exponent - 3) <= inverse.margin:
        finding = "The textbook's n³ is within the noise of these timings"
    elif abs(inverse.exponent - 3) <= _EXPONENT_TOLERANCE / 3:
        finding = "The textbook's n³ held"
    elif inverse.exponent > 3:
        finding = "The inverse's cost grew even faster than the textbook's n³"
    elif cubic and cubic[-1].small_size <= inverse.small_size:
        finding = "The textbook's n³ roughly held"
    elif cubic:
        onset = cubic[-1].small_size
        finding = f"The textbook's n³ roughly held, but only from {onset:,} features on"
    elif last.exponent < 3:
        finding = "The textbook's n³ is too steep at these sizes"
    else:
        finding = f"The textbook's n³ was reached only from {last.small_size:,} features on"
    text = (
        f"{finding}: from {inverse.size_label} features (columns of data), the time to invert rose "
        f"**{inverse.time_ratio.format(format_factor)}**, against "
        f"{format_factor(inverse.size_ratio**3)} in theory."
    )
    if epoch:
        text += (
            " That of an epoch, one pass of gradient descent over the data, rose "
            f"**{epoch.time_ratio.format(format_factor)}**, against "
            f"{format_factor(epoch.size_ratio)}."
        )
    return text


def _describe_local_exponents(series: Mapping[str, MeasurementsBySize]) -> str:
    steps = [growth for growth in compute_local_growth(series[_INVERSE]) if growth.is_conclusive]
    if not steps:
        return "The sizes are too close together, or the timings too noisy, to give an exponent."
    first, last = steps[0], steps[-1]
    text = (
        f"Between {last.small_size:,} and {last.large_size:,} features, the inverse's time grew as "
        f"n to the power **{last.exponent:.1f}** ± {last.margin:.1f}"
    )
    if first is not last:
        text += (
            f"; between {first.small_size:,} and {first.large_size:,} the power was "
            f"{first.format_exponent()}"
        )
    epoch = _compute_matching_growth(series.get(EPOCH, {}), last)
    if epoch and epoch.is_conclusive:
        text += f". At the largest sizes an epoch's power was {epoch.format_exponent()}"
    return text + "."


def _describe_operation_rate(by_size: MeasurementsBySize, inverse: TimeGrowth) -> str:
    small, large = (
        2 * n**3 / by_size[n].seconds / 1e9 for n in (inverse.small_size, inverse.large_size)
    )
    text = (
        f"n³ counts operations, not seconds. Counting 2n³ of them, the inverse ran at {small:.3g} "
        f"billion a second with {inverse.small_size:,} features, and at {large:.3g} billion with "
        f"{inverse.large_size:,}."
    )
    if large > 1.2 * small and inverse.time_ratio.upper_bound < inverse.size_ratio**3:
        text += (
            " A larger matrix uses the processor better, and while that rate still rises the time "
            "grows more slowly than n³."
        )
    return text


def _compare_gram_with_inverse(series: Mapping[str, MeasurementsBySize], m: int) -> str:
    inverse, gram = series[_INVERSE], series.get(_GRAM, {})
    sizes = sorted(inverse.keys() & gram.keys())
    if not sizes:
        return ""
    max_n = sizes[-1]
    gram_slower_count = sum(gram[n].seconds > inverse[n].seconds for n in sizes)
    return (
        f"The textbook counts only the inverse. With {m:,} rows, forming XᵀX took longer than "
        f"inverting it at {gram_slower_count} of the {len(sizes)} sizes. At {max_n:,} features it "
        f"took {format_duration(gram[max_n].seconds)}, and the inverse "
        f"{format_duration(inverse[max_n].seconds)}."
    )


def _build_growth_table(
    steps: Mapping[str, TimedStep], series: Mapping[str, MeasurementsBySize]
) -> Table:
    rows = []
    for solver, by_size in series.items():
        if len(by_size) >= 2:
            whole, last = compute_tenfold_growth(by_size), compute_local_growth(by_size)[-1]
            exponent = steps[solver].exponent
            predicted = "–"
            if exponent:
                factor = format_factor(whole.size_ratio**exponent)
                predicted = f"{factor} ({POWER_LABELS[exponent]})"
            measured = f"{last.exponent:.2f} ± {last.margin:.2f}" if last.is_conclusive else "–"
            sizes, growth = whole.size_label, whole.time_ratio.format()
            rows.append([steps[solver].label, sizes, growth, predicted, measured])
    header = ["step", "features", "time grew", "predicted", "last exponent"]
    return Table("How each step grew", header, rows)


def _build_time_table(
    steps: Mapping[str, TimedStep], series: Mapping[str, MeasurementsBySize]
) -> Table:
    rows = [
        [f"{n:,}", *(format_duration(s[n].seconds) if n in s else "–" for s in series.values())]
        for n in sorted({n for by_size in series.values() for n in by_size})
    ]
    header = ["features", *(steps[solver].label for solver in series)]
    return Table("The time of each step", header, rows)


def _draw_steps(
    steps: Mapping[str, TimedStep],
    series: Mapping[str, MeasurementsBySize],
    user_results: list[Measurement],
    canvas: Canvas,
) -> None:
    seconds, exponents = canvas.create_panels(2, height=4)
    user_styles = assign_styles(result.solver for result in user_results)
    for solver, by_size in series.items():
        style = charts.get_style(solver, label=steps[solver].label, markersize=6)
        if solver in (_GRAM, "NumPy epoch"):  # NumPy variants have hollow markers in every chart
            style |= {"markerfacecolor": "white", "linewidth": 1.2}
        elif solver == "solve":  # scipy.linalg.solve already has this solver's color
            style["color"] = "black"
        if solver in user_styles:
            style = user_styles[solver] | {"label": style["label"]}
        else:
            charts.draw_curve(seconds, by_size.values(), "n", **style)
        resolved = [growth for growth in compute_local_growth(by_size) if growth.is_conclusive]
        midpoints = [math.sqrt(growth.small_size * growth.large_size) for growth in resolved]
        exponents.plot(midpoints, [growth.exponent for growth in resolved], **style)
    draw_user_solvers(seconds, user_results, "Whole fit: ")
    draw_theory_line(seconds, series[_INVERSE], 3)
    if len(series.get(EPOCH, ())) >= 2:
        draw_theory_line(seconds, series[EPOCH], 1)
    seconds.set_title("Time")
    charts.set_log_axis(seconds, "x", "features n")
    charts.set_time_axis(seconds)

    if not any(np.size(line.get_xdata()) for line in exponents.lines):
        text = "no exponent is resolved"
        exponents.text(0.5, 0.1, text, transform=exponents.transAxes, ha="center", style="italic")
    for power in POWER_LABELS:
        exponents.axhline(power, **charts.GUIDE_STYLE)
    exponents.set(title="How fast that time grows", ylabel="local exponent p")
    exponents.set_xlim(seconds.get_xlim())
    low, high = exponents.get_ylim()
    exponents.set_ylim(min(low, 0), max(high, 3.4))
    tick_labels = [f"{p} ({name})" for p, name in POWER_LABELS.items()]
    exponents.set_yticks([0, *POWER_LABELS], ["0", *tick_labels])
    charts.set_log_axis(exponents, "x", "features n")


def draw_theory_line(ax: Axes, by_size: MeasurementsBySize, power: int) -> None:
    """Draw the theoretical slope through the last measurement, back across the earlier ones."""
    span = compute_tenfold_growth(by_size)
    extension = span.size_ratio**0.15  # extend past the data, to leave space for the label
    right, end = span.large_size * extension, by_size[span.large_size].seconds * extension**power
    charts.draw_power_law(ax, span.small_size, right, end, power, POWER_LABELS[power])
