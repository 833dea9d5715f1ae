"""The section on how a fit scales with the number of threads."""

from collections.abc import Sequence
from itertools import chain

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import format_problem_shape, join_phrases
from gdperf.study.experiments.shared.saved_values import CaseParameters, Results
from gdperf.study.experiments.shared.speedups import DEFAULT_SOLVER, Speedup
from gdperf.study.report.charts import GUIDE_STYLE, draw_curve, set_log_axis, set_time_axis
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_ratio

_BASELINE = "one-liner"

type Curve = list[Measurement]  # one solver on one problem, by increasing thread count


class ThreadCase(CaseParameters):
    threads: int


class SerialTime(Results):
    """The part of a fit on all threads that ran on only one of them."""

    serial_seconds: float


def _get_threads(measurement: Measurement) -> int:
    return ThreadCase.read_case(measurement).threads


def _select_curve(run: Run, solver: str, n: int) -> Curve:
    results = select_correct(run.select_measurements(Scenario.THREAD_SCALING, solver, n=n))
    return sorted(results, key=_get_threads)


def _draw_scaling(canvas: Canvas, run: Run, curves: Sequence[Curve]) -> None:
    for ax, curve in zip(canvas.create_panels(len(curves)), curves, strict=True):
        draw_curve(ax, curve, "threads")
        draw_curve(ax, _select_curve(run, _BASELINE, curve[0].n), "threads")
        counts = list(map(_get_threads, curve))
        ideal = [curve[0].seconds / count for count in counts]
        ax.plot(counts, ideal, label="perfect scaling", **GUIDE_STYLE)
        set_log_axis(ax, "x", "threads")
        ax.set_xticks(counts)
        set_time_axis(ax)
        ax.set_title(f"synthetic, {format_problem_shape(curve[0])}")


def _describe_serial_share(curves: Sequence[Curve]) -> str:
    shares = [
        f"{serial.serial_seconds / curve[0].seconds:.1%} at {format_problem_shape(curve[0])}"
        for curve in curves
        if (serial := SerialTime.find_results(curve[-1]))
    ]
    if not shares:
        return ""
    return (
        "By Amdahl's law, a fit with a serial share s can never become more than 1/s times as "
        f"fast. As a share of its time on one thread, the serial part was {join_phrases(shares)}. "
        "The passes over X also stop scaling once they use all of the memory's bandwidth."
    )


def build_thread_scaling_section(run: Run) -> Section:
    measurements = run.select_measurements(Scenario.THREAD_SCALING)
    sizes = sorted({measurement.n for measurement in select_correct(measurements)})
    all_curves = (_select_curve(run, DEFAULT_SOLVER, n) for n in sizes)
    curves = require_measured(
        curve for curve in all_curves if len(curve) > 1 and _get_threads(curve[0]) == 1
    )
    thread_count = max(_get_threads(curve[-1]) for curve in curves)
    gains = [
        f"{Speedup(curve[-1], curve[0]).describe_result('on one')} "
        f"at {format_problem_shape(curve[0])}"
        for curve in curves
    ]
    rows = [
        [
            format_problem_shape(result),
            str(_get_threads(result)),
            format_duration(result.seconds),
            format_ratio(curve[0].seconds / result.seconds),
        ]
        for curve in curves
        for result in curve
    ]
    return Section(
        "Does a fit use every core?",
        f"On this machine's {thread_count} threads, LeastSquares was {join_phrases(gains)}.",
        Chart(
            "thread_scaling",
            f"The time of a fit on 1 to {thread_count} threads",
            "Both solvers get the same thread limit. The dotted line is the time on one thread, "
            "divided by the number of threads.",
            lambda canvas: _draw_scaling(canvas, run, curves),
            timings=list(chain.from_iterable(curves)),
        ),
        _describe_serial_share(curves),
        Table("LeastSquares, by thread count", ["problem", "threads", "time", "speedup"], rows),
    )
