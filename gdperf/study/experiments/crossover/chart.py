"""The crossover map: the winner by feature count, with a row for each sweep."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from gdperf.study.experiments import Canvas, Case, Measurement
from gdperf.study.experiments.crossover.analysis import find_crossover
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.pairwise import (
    PRACTICAL,
    THIRD_METHOD,
    Pairing,
    compare_pairing,
    format_margin,
)
from gdperf.study.experiments.shared.speedups import compute_speedups
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import get_style, set_log_axis, set_row_labels
from gdperf.study.results.timing_statistics import find_winners

_BAND_HALF_HEIGHT = 0.17  # in rows


class MapPanel(NamedTuple):
    title: str
    sweeps: Mapping[str, Sequence[Case]]  # by row label, each sorted by n
    pairing: Pairing | None  # None sets the third method against all the others


class _Mark(NamedTuple):
    winner: Measurement | None  # None for a tie
    label: str


def draw_map(panels: Sequence[MapPanel], canvas: Canvas) -> None:
    height = 1.1 + 0.55 * max(len(panel.sweeps) for panel in panels)
    axes = canvas.create_panels(len(panels), 2, height, sharex=True)
    for ax, panel in zip(axes, panels, strict=True):
        for row, cases in enumerate(panel.sweeps.values()):
            if panel.pairing:
                _draw_band(ax, row, cases, panel.pairing)
            for case in cases:
                if mark := _find_mark(case, panel.pairing):
                    _draw_mark(ax, comparison.get_first_measurement(case), row, mark)
                if panel.pairing and panel.pairing is not PRACTICAL:
                    _draw_user_solvers(ax, case, row)
        set_row_labels(ax, list(panel.sweeps))
        ax.set_ylim(top=-0.7)
        ax.set_title(panel.title, size=12)
        ax.margins(x=0.08)
        ax.tick_params(labelbottom=True)
        set_log_axis(ax, "x", "features n")


def _find_mark(case: Case, pairing: Pairing | None) -> _Mark | None:
    if pairing:
        pair = compare_pairing(case, pairing)
        return pair and _Mark(
            None if pair.winner == "tie" else pair.winning_fit, pair.format_speedup()
        )
    for speedup in compute_speedups([case], THIRD_METHOD, PRACTICAL.solvers):
        if speedup.result == "tie":
            return _Mark(None, "tie")
        winner, loser = speedup if speedup.result == "faster" else reversed(speedup)
        return _Mark(winner, format_margin(winner, loser))
    return None


def _draw_band(ax: Axes, row: int, cases: Sequence[Case], pairing: Pairing) -> None:
    low, high = find_crossover(filter(None, (compare_pairing(case, pairing) for case in cases)))
    if low and high:
        edges, label = (row - _BAND_HALF_HEIGHT, row + _BAND_HALF_HEIGHT), "the winner changes"
        ax.fill_between([low, high], *edges, color="#F7E08A", linewidth=0, label=label)


def _draw_mark(ax: Axes, first: Measurement, row: int, mark: _Mark) -> None:
    style: dict[str, Any] = {"color": GRAY, "marker": "_", "mew": 3, "ls": "", "label": "a tie"}
    if mark.winner:
        style = comparison.get_marker_style(mark.winner)
    size = (6 if first.adaptive else 9) * (
        1.4 if style["marker"] == "*" else 1
    )  # a star looks small
    ax.plot(first.n, row, markersize=size, **style)
    if not first.adaptive:
        text: dict[str, Any] = {"ha": "center", "va": "center", "size": 9}
        ax.annotate(mark.label, (first.n, row), (0, 14), textcoords="offset points", **text)


def _draw_user_solvers(ax: Axes, case: Case, row: int) -> None:
    """Draw the user's solvers below a case's marker, filled where one was the fastest."""
    for index, solver in enumerate(comparison.list_user_solvers(case.values())):
        measurement = case[solver]
        style = get_style(solver, linestyle="", markersize=6)
        if measurement in find_winners(case.values()):
            style["label"] += ": fastest of all"
        elif measurement.is_correct:
            style |= {"markerfacecolor": "white", "label": style["label"] + ": slower"}
        else:
            style |= {"marker": "x", "label": style["label"] + ": missed the goal"}
        ax.plot(measurement.n * 1.15**index, row + 0.3, **style)
