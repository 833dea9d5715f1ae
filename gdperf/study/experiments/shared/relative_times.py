"""Curves of a solver's time over the normal equation's, against the feature count."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes

from gdperf.study.experiments import Measurement
from gdperf.study.report.charts import GUIDE_STYLE, set_log_axis


def draw_relative_times(
    ax: Axes, pairs: Iterable[tuple[Measurement, Measurement]], **style: Any
) -> None:
    """Draw each pair (fit, normal equation). A fit that did not meet the goal is hollow."""
    points = [(fit.n, fit.seconds / direct.seconds, fit) for fit, direct in pairs if fit.rounds]
    style.setdefault("marker", "o")
    style["markersize"] = 8
    ax.plot([n for n, *_ in points], [ratio for _, ratio, _ in points], **style)
    hollow: dict[str, Any] = {"markerfacecolor": "white", "linestyle": "", "label": None}
    for n, ratio, fit in points:
        if not fit.is_correct:
            ax.plot(n, ratio, **style | hollow)
            legend_style: dict[str, Any] = hollow | {"label": "unfinished: at least this long"}
            ax.plot([], [], "o", color="black", markersize=8, **legend_style)


def set_relative_axes(ax: Axes, x_label: str) -> None:
    ax.axhline(1, label="the normal equation", **GUIDE_STYLE)
    set_log_axis(ax, "x", x_label)
    set_log_axis(ax, "y", "time over the normal equation's", lambda value: f"{value:g}×")
