"""The section on where the speed comes from, and its chart."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from gdperf.study.experiments import Canvas, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.optimization_steps.analysis import (
    STEP_NAMES,
    TUNED_FIT,
    Step,
    Workload,
    build_steps,
    count_passes,
)
from gdperf.study.experiments.shared.comparison import format_problem_shape
from gdperf.study.experiments.shared.result_tables import build_unranked_tables
from gdperf.study.report.charts import set_row_labels, set_time_axis
from gdperf.study.report.document import Listing, require_measured
from gdperf.study.results.formatting import format_duration, format_memory
from gdperf.study.results.uncertainty import estimate_ratio
lazy from gdperf.study.experiments.optimization_steps import gradients

# What each of `STEP_NAMES` changes, as Markdown.
_CAUSES = (
    "`compute_gradient_numba` without its compiler. The interpreter dispatches every operation, "
    "and allocates an object for every number.",
    "`X.T @ (X @ w - y)`. The loops move into a compiled library that uses vector instructions, "
    "but X is read twice.",
    "The Python loops, compiled. Numba may not reorder a floating-point sum, so each addition in "
    "a prediction waits for the previous one, and X is still read twice.",
    "Each row updates the gradient while it is still in the cache, so X is read from memory once.",
    "gdperf's kernel keeps independent sums in vector registers, and prefetches four rows at a "
    "time, so the arithmetic overlaps the reading.",
    "The same kernel, with the rows divided among the threads. They share the memory bandwidth. "
    "Every earlier step runs on one thread.",
    "gdperf's estimator changes the algorithm. It adds momentum, and iterates on XᵀX instead of X "
    "where that is cheaper, so the roofline of these passes does not bound it.",
)
_WORKLOAD_LABELS: dict[Workload, str] = {"epoch": "One epoch", "fit": "A whole fit"}
_COLOR = "#D55E00"

type StepsByWorkload = Mapping[Workload, Sequence[Step]]


def _format_time(step: Step) -> str:
    return "≈" * step.is_extrapolated + format_duration(step.scaled.seconds)


def _format_gain(step: Step) -> str:
    return step.gain.format() if step.gain else "–"


def _format_utilization(step: Step) -> str:
    if step.utilization is None:
        return "–"
    return f"{step.utilization:.0%}" if step.utilization >= 0.01 else f"{step.utilization:.2%}"


def _draw_steps(ax: Axes, steps: Sequence[Step]) -> None:
    for row, step in enumerate(steps):
        seconds = step.scaled.seconds
        if step.min_seconds:
            ax.hlines(row, step.min_seconds, seconds, color="#BBBBBB")
            ax.plot(step.min_seconds, row, "k|", markersize=16, mew=2, label="the roofline")
        label = "extrapolated from fewer rows" if step.is_extrapolated else "measured"
        fill = "white" if step.is_extrapolated else _COLOR
        ax.plot(seconds, row, "o", color=_COLOR, markerfacecolor=fill, markersize=8, label=label)
        text = _format_time(step)
        if step.gain and step.gain.is_precise:
            text += f", {step.gain.format()}"
        position = (max(seconds, step.min_seconds or 0), row)
        ax.annotate(text, position, (8, -4), textcoords="offset points", size=10)
    times = [time for step in steps for time in (step.scaled.seconds, step.min_seconds) if time]
    set_time_axis(ax, "x")
    ax.set_xlim(min(times) / 2, 3 * max(times) * (max(times) / min(times)) ** 0.15)  # fits a label
    ax.tick_params(axis="x", labelsize=10)
    set_row_labels(ax, [step.name for step in steps])


def _draw_workloads(canvas: Canvas, workloads: StepsByWorkload) -> None:
    axes = canvas.create_panels(len(workloads), height=3.4)
    row_count = max(map(len, workloads.values()))
    for ax, (workload, steps) in zip(axes, workloads.items(), strict=True):
        _draw_steps(ax, steps)
        ax.set_ylim(row_count - 0.5, -0.5)  # aligns the panels' rows
        ax.set_title(_WORKLOAD_LABELS[workload])


def _summarize_steps(label: str, steps: Sequence[Step]) -> str:
    """Return Markdown on the total gain of the steps that keep the algorithm."""
    first, *_, last = (step for step in steps if step.name != TUNED_FIT)
    text = (
        f"{label} went from {_format_time(first)} with {first.name} to **{_format_time(last)}** "
        f"with {last.name}"
    )
    if last.utilization and all(step.gain.is_precise for step in steps[-2:] if step.gain):
        text += f", which is {_format_utilization(last)} of the roofline's speed"
    if steps[-1].name == TUNED_FIT:
        text += f", and to **{_format_time(steps[-1])}** with a better algorithm"
    return f"{text}."


def _describe_finding(steps: Sequence[Step]) -> str:
    """Return the chart's title, which compares the ends of the sequence with NumPy."""
    by_name = {step.name: step.scaled for step in steps}
    loops, numpy, *_, threads, _ = map(by_name.get, STEP_NAMES)
    if not (loops and numpy and threads):
        return "The time of one gradient, by implementation"
    return (
        f"NumPy is {estimate_ratio(loops, numpy).format()} as fast as Python loops, and a tuned, "
        f"threaded kernel {estimate_ratio(numpy, threads).format()} as fast as NumPy on one thread"
    )


def _describe_data(workloads: StepsByWorkload) -> str:
    largest = next(iter(workloads.values()))[-1].scaled
    text = (
        f"The steps compute the same gradient on a {format_problem_shape(largest)} table "
        f"({format_memory(8 * largest.m * largest.n)}), and each result is checked."
    )
    if fits := workloads.get("fit"):
        text += (
            " A whole fit is `run_gradient_descent` with that gradient, and takes "
            f"{count_passes(fits[0].scaled)} passes, including those that choose the learning rate."
        )
    for workload, steps in workloads.items():
        for step in (step for step in steps if step.is_extrapolated):
            text += (
                f" {step.name} would take too long on that table, so their {workload} ran on "
                f"{step.measured.m:,} rows, in {format_duration(step.measured.seconds)}, and "
                "that time is scaled up in proportion."
            )
    return text


def _list_causes(steps: Sequence[Step]) -> str:
    names = {step.name for step in steps}
    causes = zip(STEP_NAMES, _CAUSES, strict=True)
    return "\n".join(f"- **{name}:** {cause}" for name, cause in causes if name in names)


def _build_table(workloads: StepsByWorkload) -> Table:
    rows = [
        [
            f"{_WORKLOAD_LABELS[workload]}: {step.name}",
            *(_format_time(step), _format_gain(step), _format_utilization(step)),
        ]
        for workload, steps in workloads.items()
        for step in steps
    ]
    header = ["step", "time", "speedup over the previous step", "share of the roofline's speed"]
    return Table("Each step's gain, and its distance from the roofline", header, rows)


def build_optimization_section(run: Run) -> Section:
    workloads: dict[Workload, list[Step]] = {}
    for workload in _WORKLOAD_LABELS:
        steps = build_steps(run, workload)
        if sum(step.name != TUNED_FIT for step in steps) > 1:
            workloads[workload] = steps
    all_steps = require_measured(step for steps in workloads.values() for step in steps)
    summaries = (_summarize_steps(_WORKLOAD_LABELS[key], steps) for key, steps in workloads.items())
    return Section(
        "Where does the speed come from?",
        " ".join(summaries),
        Chart(
            "optimization_steps",
            _describe_finding(next(iter(workloads.values()))),
            "Each label gives the time, and the speedup over the row above: under 1× is a "
            "slowdown. The roofline is the time to read X once in each pass, or to do the "
            "arithmetic if that takes longer, on as many threads as the step uses.",
            lambda canvas: _draw_workloads(canvas, workloads),
            timings=[step.measured for step in all_steps],
        ),
        _describe_data(workloads),
        _list_causes(all_steps),
        _build_table(workloads),
        *build_unranked_tables(run.group_by_case(Scenario.OPTIMIZATION_STEPS)),
        Listing.from_objects("The fused pass", gradients.compute_fused_gradient),
    )
