"""Shared chart elements: solver styles, log axes, curves and reference lines."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator

from gdperf.study.report.canvas import GRAY, Canvas, build_figure
from gdperf.study.report.document import select_correct
from gdperf.study.report.images import save_figure
from gdperf.study.results.formatting import format_duration, format_memory, format_solver_label
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.uncertainty import describe_noise
from gdperf.study.solver_specs.registry import SOLVER_SPECS, get_solver_spec

# The gid keeps a reference line out of a chart that overlays several runs.
GUIDE_STYLE: dict[str, Any] = {"linestyle": ":", "color": GRAY, "linewidth": 1.4, "gid": "guide"}

# The resident set grows by whole pages and allocator arenas, so a smaller peak is not resolved.
MIN_PLOTTED_BYTES = 1e5

_TICK_LABEL_SPACING = {"x": 3.9, "y": 2.1}  # minimum distance between tick labels, in font sizes


def get_display_name(solver: str) -> str:
    return get_solver_spec(solver).display_name


def get_style(solver: str, **overrides: Any) -> dict[str, Any]:
    """Return keywords for `plot`: the solver's color, marker and legend label."""
    spec = get_solver_spec(solver)
    # Matplotlib omits a label that starts with _ from the legend, and a user's module name may.
    label = f" {spec.display_name}" if spec.display_name.startswith("_") else spec.display_name
    style = {"color": spec.color, "marker": spec.marker, "label": label}
    if solver.endswith(" (NumPy)"):  # same color as the compiled variant
        style["markerfacecolor"] = "white"
    return style | overrides


def format_tick(value: float) -> str:
    power = math.log10(value)
    if -2 <= power < 5 or abs(power - round(power)) > 1e-9:
        return f"{value:,g}"
    return "10" + str(round(power)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


class _LogTickLocator(Locator):
    """Place as many round-number ticks on a log axis as fit its length."""

    def __call__(self) -> list[float]:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        box = axis.axes.bbox
        points = (box.width if axis.axis_name == "x" else box.height) * 72 / axis.figure.dpi
        decades = math.log10(high / low)
        font_size = axis.majorTicks[0].label1.get_fontsize()
        # In decades: it is 0.3 from 1 to 2, and 0.48 from 1 to 3.
        min_spacing = decades * font_size * _TICK_LABEL_SPACING[axis.axis_name] / points
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        if decades < 0.6:  # too short to hold two of 1, 2 and 5
            ticks = list(MaxNLocator(3).tick_values(low, high))
        elif decades < 2.5 and min_spacing < 0.48:
            digits = (1, 2, 5) if min_spacing < 0.3 else (1, 3)
            ticks = [digit * 10.0**power for power in powers for digit in digits]
        else:
            ticks = [10.0**power for power in powers if power % math.ceil(min_spacing) == 0]
        return [tick for tick in ticks if low <= tick <= high]


def set_log_axis(
    ax: Axes, axis_name: str, label: str, formatter: Callable[[float], str] = format_tick
) -> None:
    """Make the axis `axis_name` ("x" or "y") logarithmic, with tick labels from `formatter`."""
    ax.set(**{f"{axis_name}scale": "log", f"{axis_name}label": label})
    axis = getattr(ax, f"{axis_name}axis")
    axis.set_major_locator(_LogTickLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: formatter(value)))
    axis.set_minor_locator(NullLocator())


def set_time_axis(ax: Axes, axis_name: str = "y", label: str = "time") -> None:
    set_log_axis(ax, axis_name, label, format_duration)


def set_memory_axis(ax: Axes) -> None:
    set_log_axis(ax, "y", "peak memory", format_memory)


def compute_gram_bytes(result: Measurement) -> int:
    """Return the size of XᵀX in the precision of the result's data."""
    return np.dtype(result.case.get("dtype", "float64")).itemsize * result.n**2


def draw_gram_memory(ax: Axes, measurements: Iterable[Measurement]) -> None:
    """Draw the size of XᵀX against n as a reference line, down to `MIN_PLOTTED_BYTES`."""
    by_size = sorted(measurements, key=lambda result: result.n)
    largest = by_size[-1]
    if (byte_count := compute_gram_bytes(largest)) > MIN_PLOTTED_BYTES:
        left = max(by_size[0].n, largest.n * math.sqrt(MIN_PLOTTED_BYTES / byte_count))
        draw_power_law(ax, left, largest.n, byte_count, 2, " n²")


def format_digits(result: Measurement) -> str:
    """Round down, so that a solver that narrowly missed six digits is not shown with 6.0."""
    return f"{math.floor(10 * result.digits) / 10:.1f} digits"


def set_row_labels(ax: Axes, labels: Sequence[str], size: float = 10) -> None:
    """Make the y axis a list of rows, with row 0 at the top."""
    ax.set_yticks(range(len(labels)), labels, size=size, linespacing=0.9)
    ax.set_ylim(len(labels) - 0.5, -0.5)


def draw_curve(
    ax: Axes,
    measurements: Iterable[Measurement],
    x: str,
    metric: Callable[[Measurement, float], float] = lambda _, seconds: seconds,
    **style: Any,
) -> None:
    """Plot one solver's correct results: the median, in a band from fastest to slowest round."""
    if correct := sorted(select_correct(measurements), key=lambda result: result.case[x]):
        xs = [result.case[x] for result in correct]
        low = [metric(result, min(result.rounds)) for result in correct]
        high = [metric(result, max(result.rounds)) for result in correct]
        style = get_style(correct[0].solver, **style)
        ax.plot(xs, [metric(result, result.seconds) for result in correct], **style)
        ax.fill_between(xs, low, high, color=style["color"], alpha=0.18, linewidth=0)


def draw_power_law(
    ax: Axes, left: float, right: float, end: float, power: float, label: str
) -> None:
    """Draw a reference line proportional to x**power that ends at (right, end)."""
    start = end * (left / right) ** power
    style: dict[str, Any] = GUIDE_STYLE | {"color": "#333333", "zorder": 3}
    ax.plot([left, right], [start, end], **style)
    ax.annotate(label, (right, end), (3, 0), textcoords="offset points", va="center", weight="bold")


def draw_timing_row(
    ax: Axes, result: Measurement, row: int, suffix: str = "", **status_style: Any
) -> Annotation | None:
    """Draw a correct result's time and return its label, or else draw the result's status."""
    if not result.is_correct:
        status_style |= {"transform": ax.get_yaxis_transform(), "va": "center", "style": "italic"}
        ax.text(0.02, row, result.status, **status_style)
        return None
    style = get_style(result.solver, label=None)  # the tick label names the solver
    ax.hlines(row, min(result.rounds), max(result.rounds), color=style["color"])
    ax.plot(result.seconds, row, markersize=8, **style)
    text = format_duration(result.seconds) + suffix
    position = (max(result.rounds), row)
    return ax.annotate(text, position, (8, -4), textcoords="offset points", size=10)


def _draw_inaccurate_row(ax: Axes, result: Measurement, row: int) -> None:
    style = get_style(result.solver, label=None, marker="o", markerfacecolor="white", markersize=8)
    ax.plot(result.seconds, row, **style)
    text = f"{format_duration(result.seconds)}, {format_digits(result)}"
    ax.annotate(text, (result.seconds, row), (8, -4), textcoords="offset points", size=10)


def draw_timing_rows(
    ax: Axes, measurements: Sequence[Measurement], shows_inaccurate: bool = False
) -> None:
    """Draw a row for each result.

    A user's solver that missed the goal is hollow, and with `shows_inaccurate` any other is too.
    """
    plotted = select_correct(measurements)
    for row, measurement in enumerate(measurements):
        is_shown = shows_inaccurate or measurement.solver not in SOLVER_SPECS
        if is_shown and measurement.has_solution and not measurement.is_correct:
            _draw_inaccurate_row(ax, measurement, row)
            plotted.append(measurement)
        else:
            draw_timing_row(ax, measurement, row)
    names = [format_solver_label(result, use_display_name=True) for result in measurements]
    names = [name.replace("(in place of ", "(in place of\n") for name in names]
    set_row_labels(ax, names)
    for label in ax.get_yticklabels():
        label.set_fontsize(8.5 if "\n" in label.get_text() else 10)
    rounds = [seconds for fit in plotted for seconds in fit.rounds] or [1]
    ax.set_xlim(min(rounds) / 1.5, max(rounds) * 3.5)
    set_time_axis(ax, "x")


def save_timing_chart(measurements: Sequence[Measurement], title: str, path: Path) -> None:
    def draw_times(canvas: Canvas) -> None:
        draw_timing_rows(canvas.create_panels()[0], measurements)

    save_figure(build_figure(draw_times, title, "", note=describe_noise(measurements)), path)
