"""The chart of `gdperf history`: a panel for each solver, with its time in each run."""

import math
from collections.abc import Sequence
from statistics import median

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gdperf.study.report.canvas import Canvas, build_figure
from gdperf.study.report.charts import GUIDE_STYLE, set_log_axis
from gdperf.study.report.comparable import describe_machine
from gdperf.study.results.history import (
    HistoryOrder,
    SolverHistory,
    format_commit,
    parse_run_date,
)
from gdperf.study.results.plain_benchmarks import is_plain_run
from gdperf.study.results.run import Run
from gdperf.study.results.uncertainty import MAX_BACKGROUND_CORES

_MEDIAN_COLOR, _CASE_COLOR, _FAILURE_COLOR = "#0072B2", "#BBBBBB", "#D55E00"
_MAX_COLUMN_COUNT = 2
_MAX_COMMIT_LABELS = 24  # across the chart's width
_MIN_AXIS_RATIO = 1.3  # on each side of 1, so that noise of a few percent looks flat
_MAX_LINEAR_TICK_RATIO = 5  # over a shorter range, a log axis would have only a tick or two


def build_history_figure(
    runs: Sequence[Run], histories: Sequence[SolverHistory], order: HistoryOrder
) -> Figure:
    if order == "date":
        positions = [float(date2num(parse_run_date(run))) for run in runs]
    else:
        positions = list(range(len(runs)))
    column_count = min(len(histories), _MAX_COLUMN_COUNT)

    def draw_panels(canvas: Canvas) -> None:
        panels = canvas.create_panels(len(histories), column_count, 3.4, sharey=True)
        for ax, history in zip(panels, histories, strict=True):
            _draw_history(ax, history, positions)
            title = f"{history.solver} ({_format_count(len(history.case_ratios), 'case')})"
            ax.set_title(canvas.wrap_text(title, 13, width_fraction=0.85 / column_count))
            set_log_axis(ax, "y", "relative time", lambda ratio: f"{ratio:g}×")
            if order == "date":
                locator = AutoDateLocator(minticks=3, maxticks=7)
                ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
            else:
                step = math.ceil(len(runs) * column_count / _MAX_COMMIT_LABELS)
                labels = [format_commit(run) for run in runs[::step]]
                ax.set_xticks(positions[::step], labels, rotation=40, ha="right", size=10)
        low, high = panels[0].get_ylim()
        low, high = panels[0].set_ylim(min(low, 1 / _MIN_AXIS_RATIO), max(high, _MIN_AXIS_RATIO))
        if high / low < _MAX_LINEAR_TICK_RATIO:
            panels[0].yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))

    machines = list(dict.fromkeys(map(describe_machine, runs)))
    source = f"The fastest round of each case, in {len(runs)} runs on {'; '.join(machines)}. "
    if order == "date":
        source += "Dates are in UTC."
    elif any(run.commit.get("dirty") for run in runs):
        source += "A + marks uncommitted changes."
    title = f"Time by {order}, relative to the first run (lower is faster)"
    return build_figure(draw_panels, title, source, note=_format_cautions(runs, len(machines)))


def _draw_history(ax: Axes, history: SolverHistory, positions: Sequence[float]) -> None:
    def select_points(ratios: dict[int, float]) -> tuple[list[float], list[float]]:
        return [positions[index] for index in ratios], list(ratios.values())

    ax.axhline(1, **GUIDE_STYLE)
    ax.update_datalim([(positions[0], 1), (positions[-1], 1)])  # every panel spans all the runs
    for ratios in history.case_ratios.values():
        ax.plot(*select_points(ratios), color=_CASE_COLOR, linewidth=0.8, label="one case")
    median_points = select_points(history.median_ratios)
    ax.plot(*median_points, color=_MEDIAN_COLOR, marker="o", label="median of the cases")
    if history.failure_counts:
        ax.plot(
            [positions[index] for index in history.failure_counts],
            [0.95] * len(history.failure_counts),
            "X",
            color=_FAILURE_COLOR,
            markersize=9,
            transform=ax.get_xaxis_transform(),
            label="a case had no correct result",
        )


def _format_cautions(runs: Sequence[Run], machine_count: int) -> str:
    cautions = []
    if machine_count > 1:
        cautions.append("The runs are from different machines, so a change may be the machine's.")
    loads = [median([item.other_load for item in run.measurements] or [0]) for run in runs]
    if busy_count := sum(load > MAX_BACKGROUND_CORES for load in loads):
        cautions.append(f"The machine was busy in {busy_count} of {len(runs)} runs.")
    if any(map(is_plain_run, runs)):
        cautions.append("A plain pytest-benchmark file does not say whether an answer is correct.")
    return " ".join(cautions)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
