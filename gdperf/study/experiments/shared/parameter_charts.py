"""Charts of each solver's time or memory against one parameter of a scenario's cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter

from gdperf.study.experiments import Canvas, Chart, Measurement, Table
from gdperf.study.experiments.shared.comparison import format_solver_name, join_phrases
from gdperf.study.report import charts
from gdperf.study.report.outcome_curves import (
    MEMORY,
    TIME,
    Metric,
    assign_styles,
    describe_outcome_markers,
    draw_outcomes,
)
from gdperf.study.results.formatting import format_duration, format_memory
from gdperf.study.results.measurement import WHOLE_CASE
from gdperf.study.results.timing_statistics import find_winners, rank_measurements

_MAX_PANELS = 6
_MIN_LOG_AXIS_RATIO = 4  # of the largest value to the smallest
_TICK_LABEL_INCHES = 0.8  # values at least this far apart each get a tick


def list_varying_parameters(measurements: Sequence[Measurement]) -> list[str]:
    names = dict.fromkeys(name for result in measurements for name in result.case)
    return [name for name in names if len(_list_values(measurements, name)) > 1]


def select_solver_results(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Omit the records of whole skipped cases, and results that were never meant to be timed."""
    return [
        result
        for result in measurements
        if result.solver != WHOLE_CASE and (result.rounds or not result.is_correct)
    ]


@dataclass(frozen=True)
class ParameterPlot:
    """A curve for each solver against `parameter`, in a panel for each value of the others."""

    measurements: Sequence[Measurement]
    parameter: str  # a key of `Measurement.case`
    labels: Mapping[str, str]  # of axes, where they differ from the keys; each ends in its symbol

    def build_time_chart(self, name: str, subject: str = "") -> Chart:
        caption = f"The time of each solver against {self._get_label(self.parameter)}."
        results = self.select_last_case()
        finding = f"{subject}with {self.describe_case(results[0])}, {describe_winners(results)}"
        return self.build_chart(name, finding[0].upper() + finding[1:], caption, TIME)

    def build_chart(self, name: str, title: str, caption: str, metric: Metric) -> Chart:
        if (panel_count := len(self._group_panels())) > _MAX_PANELS:
            caption += f" The last {_MAX_PANELS} of {panel_count} combinations are shown."
        caption += describe_outcome_markers(self.measurements, metric)
        return Chart(
            name,
            title,
            caption,
            lambda canvas: self._draw_panels(canvas, metric),
            overlay=True,
            timings=self.measurements if metric is TIME else (),
        )

    def select_last_case(self) -> list[Measurement]:
        """Return the results at the last value of the parameter, in the last panel."""
        *_, results = self._group_panels().values()
        last_value = _list_values(results, self.parameter)[-1]
        return [result for result in results if result.case[self.parameter] == last_value]

    def describe_case(self, result: Measurement) -> str:
        names = list_varying_parameters(self.measurements)
        return self._format_parameters(result, [name for name in names if name in result.case])

    def _get_label(self, parameter: str) -> str:
        return self.labels.get(parameter, parameter)

    def _format_parameters(self, result: Measurement, names: Sequence[str]) -> str:
        symbols = {name: label.split()[-1] for name, label in self.labels.items()}
        return ", ".join(
            f"{symbols.get(name, name)} = {_format_value(result.case[name])}" for name in names
        )

    def _group_panels(self) -> dict[str, list[Measurement]]:
        """Return the results by their panel's title, which gives the other parameters."""
        results = [result for result in self.measurements if self.parameter in result.case]
        has_several_goals = len({result.goal for result in results}) > 1
        panels: dict[str, list[Measurement]] = {}
        for result in results:
            title = self._format_parameters(
                result, [name for name in result.case if name != self.parameter]
            )
            if has_several_goals:
                title = f"{title}, goal = {result.goal}".removeprefix(", ")
            panels.setdefault(title, []).append(result)
        # A saved run lists its correct results first, so their order is not that of the cases.
        ranks = _rank_values(results)
        ranks[self.parameter] = {}
        return dict(sorted(panels.items(), key=lambda panel: _rank_case(panel[1][0], ranks)))

    def _draw_panels(self, canvas: Canvas, metric: Metric) -> None:
        panels = list(self._group_panels().items())[-_MAX_PANELS:]
        column_count = 3 if len(panels) in (3, 5, 6) else min(len(panels), 2)
        height = 4.2 if len(panels) <= 3 else 3.4
        axes = canvas.create_panels(len(panels), column_count, height, sharey=True)
        values = _list_values(self.measurements, self.parameter)
        is_numeric = all(map(_is_number, values))
        width_fraction = 0.8 if canvas.narrow else 0.85 / column_count
        panel_inches = width_fraction * canvas.width
        styles = assign_styles(result.solver for result in self.measurements)

        def get_position(result: Measurement) -> float:
            value = result.case[self.parameter]
            return value if is_numeric else values.index(value)

        for ax, (title, results) in zip(axes, panels, strict=True):
            for solver, style in styles.items():
                curve = [result for result in results if result.solver == solver]
                draw_outcomes(ax, curve, get_position, style, metric)
            if metric is MEMORY:
                charts.draw_gram_memory(ax, results)
            title = title.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
            ax.set_title(canvas.wrap_text(title, 11, width_fraction=width_fraction), size=11)
            _set_parameter_axis(ax, self._get_label(self.parameter), values, panel_inches)
        for ax in axes:  # after every panel is drawn, since they share the axis
            metric.set_axis(ax)


def describe_winners(results: Sequence[Measurement]) -> str:
    """Return plain text that names the fastest correct solvers of one case."""
    winners = find_winners(results)
    if not winners:
        return "no solver met the goal"
    names = join_phrases(map(format_solver_name, winners))
    duration = format_duration(winners[0].seconds)
    if len(winners) > 1:
        return f"{names} tied, at {duration}"
    if sum(result.is_correct for result in results) == 1:
        return f"{'only ' * (len(results) > 1)}{names} met the goal, in {duration}"
    return f"{names} was the fastest correct solver, at {duration}"


def build_single_case_chart(name: str, results: Sequence[Measurement], subject: str) -> Chart:
    """Return a chart of the solvers' times, for measurements in which no parameter varies."""
    finding = subject + describe_winners(results)
    results = rank_measurements(results)

    def draw_rows(canvas: Canvas) -> None:
        (ax,) = canvas.create_panels(height=1 + 0.45 * len(results))
        charts.draw_timing_rows(ax, results, shows_inaccurate=True)

    caption = "The time of each solver." + describe_outcome_markers(results, MEMORY)
    return Chart(name, finding, caption, draw_rows, timings=results)


def build_measurement_table(title: str, measurements: Sequence[Measurement]) -> Table:
    ranks = _rank_values(measurements)
    rows = [
        [
            result.case_label or "–",
            "every solver" if result.solver == WHOLE_CASE else format_solver_name(result),
            result.status,
            format_duration(result.seconds),
            format_duration(result.epoch_seconds) if result.epoch_seconds else "–",
            format_memory(result.memory),
            "–" if result.error is None else f"{result.digits:.1f}",
            result.reason,
        ]
        for result in sorted(measurements, key=lambda result: _rank_case(result, ranks))
    ]
    header = ["case", "solver", "result", "time", "time per epoch", "memory", "digits", "reason"]
    return Table(title, header, rows)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _list_values(measurements: Sequence[Measurement], parameter: str) -> list[Any]:
    """Return the parameter's distinct values: numbers in ascending order, and then the others."""
    values = {result.case[parameter] for result in measurements if parameter in result.case}
    numbers = set(filter(_is_number, values))
    return sorted(numbers) + sorted(values - numbers, key=str)


def _rank_values(measurements: Sequence[Measurement]) -> dict[str, dict[Any, int]]:
    """Return the index of each value among those of its parameter."""
    names = dict.fromkeys(name for result in measurements for name in result.case)
    return {
        name: {value: index for index, value in enumerate(_list_values(measurements, name))}
        for name in names
    }


def _rank_case(result: Measurement, ranks: Mapping[str, Mapping[Any, int]]) -> list[int]:
    return [ranks[name].get(value, 0) for name, value in result.case.items()]


def _format_value(value: object) -> str:
    if not _is_number(value):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,g}"


def _set_parameter_axis(ax: Axes, label: str, values: list[Any], inches: float) -> None:
    if not all(map(_is_number, values)):
        names = dict(enumerate(map(_format_value, values)))
        ax.set(xlabel=label, xlim=(-0.5, len(values) - 0.5))
        ax.xaxis.set_major_locator(FixedLocator(list(names)))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda index, _: names.get(index, "")))
        return
    ax.update_datalim([(values[0], 1), (values[-1], 1)], updatey=False)
    ax.set_xmargin(0.1)  # space for the labels of the first and last points
    if values[0] > 0 and values[-1] >= _MIN_LOG_AXIS_RATIO * values[0]:
        charts.set_log_axis(ax, "x", label)
        positions = np.log(np.array(values, float))
    else:
        ax.set_xlabel(label)
        positions = np.array(values, float)
    if inches * np.diff(positions).min() >= _TICK_LABEL_INCHES * np.ptp(positions):
        ax.xaxis.set_major_locator(FixedLocator(values))
    ax.autoscale_view(scaley=False)
