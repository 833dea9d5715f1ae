"""Curves that show every outcome of a solver: correct, inaccurate, or without a result."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from gdperf.study.report import charts
from gdperf.study.results.measurement import Measurement
from gdperf.study.solver_specs.registry import SOLVER_SPECS, USER_SOLVER_STYLES

type Style = dict[str, Any]  # keywords for `plot`

_STATUS_GID = "status"
_STATUS_LINE_POINTS = 11
_TEXT_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}


class Metric(NamedTuple):
    get_value: Callable[[Measurement], float | None]
    set_axis: Callable[[Axes], None]


def _get_plotted_memory(result: Measurement) -> float | None:
    return None if result.memory is None else max(result.memory, charts.MIN_PLOTTED_BYTES)


TIME = Metric(lambda result: result.seconds, charts.set_time_axis)
MEMORY = Metric(_get_plotted_memory, charts.set_memory_axis)


def assign_styles(solvers: Iterable[str]) -> dict[str, Style]:
    """Return each solver's style. A user's solver keeps its own, unless another has taken it."""
    names = sorted(set(solvers), key=lambda name: (name in SOLVER_SPECS, name.casefold()))
    unused_styles: list[tuple[str, str]] = []
    styles = {name: charts.get_style(name, markersize=7) for name in names}
    for name, style in styles.items():
        if name not in SOLVER_SPECS:
            unused_styles = unused_styles or list(USER_SOLVER_STYLES)
            if (style["color"], style["marker"]) not in unused_styles:
                style["color"], style["marker"] = unused_styles[0]
            unused_styles.remove((style["color"], style["marker"]))
        elif style.pop("markerfacecolor", None):  # hollow means inaccurate in these charts
            style |= {"fillstyle": "left", "markerfacecoloralt": "white"}
    return styles


def draw_outcomes(
    ax: Axes,
    measurements: Iterable[Measurement],
    get_position: Callable[[Measurement], float],
    style: Style,
    metric: Metric = TIME,
) -> None:
    """Plot one solver's results. One that missed the goal is hollow, and gives its digits.

    A case without a result gets its status at the top of the panel. A chart of time also gets the
    solver's time per epoch, as a dashed line.
    """
    results = sorted(measurements, key=get_position)
    if not results:
        return
    points = [
        (get_position(result), value, result)
        for result in results
        if result.has_solution and (value := metric.get_value(result))
    ]
    xs, ys = [x for x, _, _ in points], [y for _, y, _ in points]
    correct_indices = [index for index, (*_, result) in enumerate(points) if result.is_correct]
    ax.plot(xs, ys, markevery=correct_indices, **style)
    for x, y, result in points:
        if not result.is_correct:
            draw_inaccurate_point(ax, (x, y), charts.format_digits(result), style, style["label"])
    if len(correct_indices) < len(points):
        key_style: Style = {**charts.GUIDE_STYLE, "linestyle": "", "marker": "o", "markersize": 7}
        ax.plot([], [], markerfacecolor="white", label="missed the goal", **key_style)
    if metric is TIME:
        low, high = ([bound(result.rounds) for *_, result in points] for bound in (min, max))
        ax.fill_between(xs, low, high, color=style["color"], alpha=0.18, linewidth=0)
        _draw_epoch_times(ax, results, get_position, style)
    _draw_statuses(ax, [item for item in results if not item.has_solution], get_position, style)


def draw_inaccurate_point(
    ax: Axes, point: tuple[float, float], text: str, style: Style, curve_name: str
) -> None:
    """Draw a hollow marker under `text`. Its gid is `curve_name`, for charts of several runs."""
    color = style["color"]
    hollow: Style = {"markerfacecolor": "white", "markersize": 8, "zorder": 4}  # above any text
    ax.plot(*point, marker=style["marker"], color=color, **hollow)
    label_style: Style = {"size": 9, "color": color, "ha": "center", "gid": curve_name}
    ax.annotate(text, point, (0, 7), textcoords="offset points", bbox=_TEXT_BOX, **label_style)
    ax.set_ymargin(max(ax.get_ymargin(), 0.1))  # space for the text


def describe_outcome_markers(measurements: Sequence[Measurement], metric: Metric = TIME) -> str:
    """Return the sentences of a caption that explain the markers of `draw_outcomes`."""
    text = ""
    if any(result.has_solution and not result.is_correct for result in measurements):
        text += " A hollow marker missed the goal, and gives the correct digits that it reached."
    if metric is TIME and any(result.epoch_seconds for result in measurements):
        text += " A dashed line is the time of one epoch of the solver in that color."
    return text


def _draw_epoch_times(
    ax: Axes,
    results: Sequence[Measurement],
    get_position: Callable[[Measurement], float],
    style: Style,
) -> None:
    points = [(get_position(item), item.epoch_seconds) for item in results if item.epoch_seconds]
    if points:
        label = f"{charts.get_style(results[0].solver)['label']}, one epoch"
        dashed: Style = {"label": label, "linestyle": "--", "linewidth": 1.3, "marker": "."}
        ax.plot(*zip(*points, strict=True), **style | dashed)


def _draw_statuses(
    ax: Axes,
    results: Sequence[Measurement],
    get_position: Callable[[Measurement], float],
    style: Style,
) -> None:
    """Write each status at the top of the panel, on a line below those of other solvers."""
    line_count = len({text.get_position() for text in ax.texts if text.get_gid() == _STATUS_GID})
    text_style: Style = {"size": 9, "style": "italic", "ha": "center", "va": "top"}
    for result in results:
        x = get_position(result)
        ax.update_datalim([(x, 1)], updatey=False)
        ax.set_ymargin(0.16 + 0.06 * line_count)  # space for the lines
        ax.annotate(
            result.status,
            (x, 1),
            (0, -_STATUS_LINE_POINTS * line_count),
            xycoords=ax.get_xaxis_transform(),
            textcoords="offset points",
            annotation_clip=False,
            color=style["color"],
            gid=_STATUS_GID,
            **text_style,
        )
