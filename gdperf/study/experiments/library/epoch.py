"""Sections on the cost of one epoch, and of the first fit in a new process."""

from collections.abc import Sequence

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import problem_cases, result_tables
from gdperf.study.experiments.shared.comparison import (
    flatten_cases,
    format_problem_shape,
    is_correct_in,
)
from gdperf.study.experiments.shared.speedups import (
    Speedups,
    compute_speedups,
    format_instruction_note,
)
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import draw_curve, draw_power_law, set_log_axis, set_time_axis
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_memory

_COMPILED, _NUMPY, _READ = "Numba epoch", "NumPy epoch", "read"
_READ_STYLE = {"color": GRAY, "linestyle": ":", "label": "only reading X"}
_COLD_START = "LeastSquares, compiling"


def _get_data_bytes(measurement: Measurement) -> float:
    return 8.0 * measurement.m * measurement.n


def _compute_gigabytes_per_second(measurement: Measurement, seconds: float) -> float:
    return _get_data_bytes(measurement) / seconds / 1e9


def _draw_throughput(canvas: Canvas, run: Run) -> None:
    by_m = select_correct(run.select_measurements(Scenario.EPOCH_BY_ROWS, _COMPILED))
    axes = canvas.create_panels(3 if by_m else 2)
    for ax, (layout, title) in zip(axes, problem_cases.LAYOUTS.items(), strict=False):
        for solver in (_COMPILED, _NUMPY, _READ):
            results = run.select_measurements(Scenario.EPOCH_BY_FEATURES, solver, layout=layout)
            style = _READ_STYLE if solver == _READ else {}
            draw_curve(ax, results, "n", _compute_gigabytes_per_second, **style)
        set_log_axis(ax, "x", "features n")
        ax.set(title=title, ylabel="GB of X per second")
    y_max = max(ax.get_ylim()[1] for ax in axes[:2])
    for ax in axes[:2]:
        ax.set_ylim(0, y_max)
    if by_m:
        for solver in (_COMPILED, _NUMPY):
            draw_curve(axes[2], run.select_measurements(Scenario.EPOCH_BY_ROWS, solver), "m")
        tallest = max(by_m, key=lambda result: result.m)
        draw_power_law(axes[2], tallest.m / 100, tallest.m, tallest.seconds / 3, 1, "m")
        set_log_axis(axes[2], "x", "rows m")
        set_time_axis(axes[2])
        axes[2].set_title(f"row-major, n = {tallest.n}")


def build_epoch_cost_section(run: Run) -> Section:
    cases = run.group_by_case(Scenario.EPOCH_BY_FEATURES)
    speedups = Speedups(require_measured(compute_speedups(cases, _COMPILED)))
    largest = max(_get_data_bytes(speedup.candidate) for speedup in speedups)
    comparison = speedups.describe_mean("one in NumPy")
    answer = f"On {format_memory(largest)} of data, gdperf's compiled epoch was {comparison}"
    answer += f"{format_instruction_note(run)}."
    if read_speedups := compute_speedups(cases, _COMPILED, [_READ]):
        answer += f" It ran at {read_speedups.format_mean()} the speed of only reading X."
    by_layout = []
    for layout, title in problem_cases.LAYOUTS.items():
        layout_cases = run.group_by_case(Scenario.EPOCH_BY_FEATURES, layout=layout)
        if layout_speedups := compute_speedups(layout_cases, _COMPILED):
            by_layout.append(f"{layout_speedups.format_mean()} on {title} data")
    rows = []
    for speedup in speedups + compute_speedups(run.group_by_case(Scenario.SMALL_EPOCH), _COMPILED):
        times = map(format_duration, (speedup.baseline.seconds, speedup.candidate.seconds))
        rows.append([problem_cases.describe_problem(speedup.candidate), *times, str(speedup)])
    return Section(
        "What does an epoch cost?",
        answer,
        Chart(
            "epoch",
            f"A compiled epoch is {speedups.format_mean()} as fast as NumPy's",
            "Speed against n at a fixed size of X, where higher is better; and time against m.",
            lambda canvas: _draw_throughput(canvas, run),
            overlay=True,
            timings=flatten_cases(cases + run.group_by_case(Scenario.EPOCH_BY_ROWS)),
        ),
        f"The speedup was {' and '.join(by_layout)}. NumPy's epoch is `X.T @ (X @ w - y)`, "
        "which reads X twice. In column-major data a residual needs every column, so the "
        "compiled epoch rereads each block of rows, from a cache that wide data outgrows.",
        Table("One epoch, by shape", ["problem", "NumPy", "Numba", "speedup"], rows),
        verdict=answer,
    )


def _describe_compilation(cases: Sequence[Case]) -> str:
    """Describe how this run's first fit ran. Only a run that deferred compiling has its method."""
    if any(case[_COLD_START].method for case in cases if _COLD_START in case):
        first_fit = (
            "Until gdperf's loops are compiled, a fit runs in NumPy while a background process "
            "compiles them."
        )
    else:
        first_fit = "In this run, the first large fit waited for Numba to compile gdperf's loops."
    return (
        f"{first_fit} Later processes load them from a cache, which takes a moment. Every other "
        "timing in this report excludes both."
    )


def build_startup_section(run: Run) -> Section:
    cases, sentences = run.group_by_case(Scenario.START_UP), []
    for case in require_measured(case for case in cases if is_correct_in(case, _COLD_START)):
        cold_start = case[_COLD_START]
        table = f"a table of {format_problem_shape(cold_start)}" if cold_start.m else "a tiny table"
        baseline_phrases = [
            f", where scikit-learn took {format_duration(speedup.baseline.seconds)}"
            for speedup in compute_speedups([case], _COLD_START)
        ]
        sentences.append(
            f"Just after installing, a new process took **{format_duration(cold_start.seconds)}** "
            f"to import gdperf and fit {table}{''.join(baseline_phrases)}."
        )
    return Section(
        "What does the first fit cost?",
        " ".join(sentences),
        _describe_compilation(cases),
        result_tables.build_timing_table("A new process that imports and fits", cases),
    )
