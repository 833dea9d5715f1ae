"""The roofline section: each data pass against the run's peak bandwidth and arithmetic rate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import field

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import format_problem_shape
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import get_style, set_log_axis
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_ratio
from gdperf.study.results.uncertainty import estimate_min_seconds

_EPOCH, _GRAM, _QUANTIZED_GRAM = "Numba epoch", "float64 Gram", "int16 Gram"
_MIN_TIME_FRACTION = 0.25  # of a median time: a lower bound below this leaves its rate unknown
_STYLES = {
    _EPOCH: get_style(_EPOCH),
    "X.T @ X": get_style("X.T @ X", label="forming XᵀX, NumPy"),
    _GRAM: get_style("solve", label="forming XᵀX, Numba"),
    _QUANTIZED_GRAM: get_style("LeastSquares", label="XᵀX quantized to int16"),
}


class ArithmeticWork(Results):
    operation_count: float = field(name="operations")  # of the call named "arithmetic"


def _compute_bytes_per_second(measurement: Measurement) -> float:
    return 8 * measurement.m * measurement.n / measurement.seconds


def _count_operations_per_element(measurement: Measurement) -> float:
    return 4 if measurement.solver == _EPOCH else measurement.n


def _compute_operations_per_second(measurement: Measurement) -> float:
    if measurement.solver == "arithmetic":
        return ArithmeticWork.read_results(measurement).operation_count / measurement.seconds
    operations = _count_operations_per_element(measurement) * measurement.m * measurement.n
    return operations / measurement.seconds


class _Roofline(NamedTuple):
    """The limits are the best rates of any call, so that no measured rate is above them."""

    threads: str
    passes: list[Measurement]
    bandwidth: float
    peak: float  # in float64

    def compute_utilizations(self, *solvers: str) -> list[float]:
        """Return each pass's fraction of peak bandwidth or of peak arithmetic rate, if larger."""
        return [
            max(
                _compute_bytes_per_second(result) / self.bandwidth,
                _compute_operations_per_second(result) / self.peak,
            )
            for result in self.passes
            if result.solver in solvers
        ]


def _fit_roofline(run: Run, threads: str) -> _Roofline | None:
    measurements = select_correct(run.select_measurements(Scenario.ROOFLINE, threads=threads))
    passes = [result for result in measurements if result.solver in _STYLES]
    reads = [result for result in measurements if result.solver == "read"]
    arithmetic = [result for result in measurements if result.solver == "arithmetic"]
    if not (passes and reads and arithmetic):
        return None
    # The epoch scenarios use every thread, and may have reached a higher bandwidth.
    if threads == "all":
        reads += select_correct(run.select_measurements(Scenario.EPOCH_BY_FEATURES))
    in_float64 = [result for result in passes if result.solver != _QUANTIZED_GRAM]
    bandwidth = max(map(_compute_bytes_per_second, reads + passes))
    peak = max(map(_compute_operations_per_second, arithmetic + in_float64))
    return _Roofline("one thread" if threads == "one" else "every thread", passes, bandwidth, peak)


def _draw_rooflines(canvas: Canvas, rooflines: Sequence[_Roofline]) -> None:
    axes = canvas.create_panels(len(rooflines), sharey=True)
    for ax, bounds in zip(axes, rooflines, strict=True):
        intensity = np.geomspace(0.25, 400, 200)
        limit = np.minimum(bounds.bandwidth * intensity, bounds.peak) / 1e9
        ax.plot(intensity, limit, color=GRAY, label="the best seen in float64")
        for measurement in bounds.passes:
            x = _count_operations_per_element(measurement) / 8
            y = _compute_operations_per_second(measurement) / 1e9
            ax.plot(x, y, linestyle="", markersize=8, **_STYLES[measurement.solver])
        set_log_axis(ax, "x", "operations for each byte of X")
        set_log_axis(ax, "y", "10⁹ operations a second")
        ax.set_title(bounds.threads.capitalize())


def _build_thread_speedup_table(run: Run) -> Table:
    def index_fits(threads: str) -> dict[int, Measurement]:
        fits = run.select_measurements(Scenario.ROOFLINE, "LeastSquares", threads=threads)
        return {fit.n: fit for fit in select_correct(fits)}

    serial, parallel, rows = index_fits("one"), index_fits("all"), []
    for n in sorted(serial.keys() & parallel.keys()):
        times = map(format_duration, (serial[n].seconds, parallel[n].seconds))
        speedup = format_ratio(serial[n].seconds / parallel[n].seconds)
        rows.append([format_problem_shape(serial[n]), *times, speedup])
    header = ["LeastSquares on m × n", "one thread", "all threads", "speedup"]
    return Table("The speedup from threads", header, rows)


def build_roofline_section(run: Run) -> Section:
    rooflines = require_measured(
        filter(None, (_fit_roofline(run, threads) for threads in ("one", "all")))
    )
    bounds = rooflines[-1]
    utilizations = require_measured(bounds.compute_utilizations(_EPOCH, _GRAM))
    finding = (
        f"On {bounds.threads}, gdperf's float64 passes reach {min(utilizations):.0%} to "
        f"{max(utilizations):.0%} of the machine's best rate"
    )
    timings = select_correct(run.select_measurements(Scenario.ROOFLINE))
    # A utilization is a ratio of two rates, so the least certain time bounds its error.
    is_precise = all(
        estimate_min_seconds(result) >= _MIN_TIME_FRACTION * result.seconds for result in timings
    )
    if not is_precise:
        finding = "These timings are too noisy to give gdperf's fraction of the machine's best rate"
    limits = "; and ".join(
        f"{entry.bandwidth / 1e9:.0f} GB a second of reading and {entry.peak / 1e9:.0f} billion "
        f"operations a second on {entry.threads}"
        for entry in rooflines
    )
    answer = f"{finding}. The best rates that this run saw were {limits}."
    quantized = max(bounds.compute_utilizations(_QUANTIZED_GRAM), default=0)
    if quantized > 1 and is_precise:
        answer += (
            f" The quantized XᵀX reached {format_ratio(quantized)} the float64 rate, "
            "because a register holds four times as many int16 numbers."
        )
    return Section(
        "How near is the machine's limit?",
        answer,
        Chart(
            "roofline",
            finding,
            "The line rises where memory bandwidth limits the speed, and is flat where "
            "arithmetic does. Points further right have more features.",
            lambda canvas: _draw_rooflines(canvas, rooflines),
            timings=timings,
        ),
        _build_thread_speedup_table(run),
    )
