"""Merge the corresponding sections of several runs into one."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.ticker import FixedLocator, FuncFormatter

from gdperf.study.report.canvas import Canvas, draw_bare_axes
from gdperf.study.report.charts import set_log_axis
from gdperf.study.report.document import Block, Chart, Section, Table, escape_markdown
from gdperf.study.report.outcome_curves import draw_inaccurate_point

# Paul Tol's palette. In a merged chart, the color and the marker identify the run.
_COLORS = ("#0077BB", "#EE7733", "#009988", "#EE3377", "#332288", "#999933", "#882255", "#33BBEE")
_MARKERS = "os^Dv<>PX"
_MAX_COLUMNS = 4


class _PlottedLine(NamedTuple):
    panel_index: int  # in the single-run chart
    name: str
    line: Line2D
    ax: Axes  # the original axes, which provide the scales and labels


def merge_sections(sections: Mapping[str, Section]) -> Section:
    """List the answers by run, and keep a paragraph only if every run's section contains it."""
    first = next(iter(sections.values()))
    blocks: list[Block] = []
    for block in first.blocks:
        if isinstance(block, Chart):
            blocks.append(_merge_charts(block.name, sections))
        elif isinstance(block, Table):
            blocks.append(_merge_tables(block, sections))
        elif all(block in section.blocks for section in sections.values()):
            blocks.append(block)
    answers = {label: section.answer for label, section in sections.items()}
    return Section(first.title, format_by_run(answers), *blocks)


def format_by_run(texts: Mapping[str, str]) -> str:
    """Return Markdown with each run's text under its label, or one text if all are equal."""
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    items = (
        f"- **{escape_markdown(label)}:** {' '.join(text.split())}" for label, text in texts.items()
    )
    return "\n".join(items)


def _merge_tables(table: Table, sections: Mapping[str, Section]) -> Table:
    """Interleave the runs' rows by index, so that corresponding rows are adjacent."""
    rows = [
        (position, [label, *row])
        for label, section in sections.items()
        for block in section.blocks
        if isinstance(block, Table) and (block.title, block.header) == (table.title, table.header)
        for position, row in enumerate(block.rows)
    ]
    rows.sort(key=lambda numbered: numbered[0])
    return Table(table.title, ["run", *table.header], [row for _, row in rows])


def _merge_charts(name: str, sections: Mapping[str, Section]) -> Chart:
    charts = {
        label: chart
        for label, section in sections.items()
        for chart in section.charts
        if chart.name == name
    }
    first_label, first = next(iter(charts.items()))
    if len({chart.title for chart in charts.values()}) == 1:
        title, findings = first.title, ""
    else:
        title = f"{sections[first_label].title} {len(charts)} runs side by side"
        findings = "".join(f" {label}: {c.title.rstrip('.')}." for label, c in charts.items())
    timings = [timing for chart in charts.values() for timing in chart.timings]
    if first.overlay:
        caption = f"Each panel shows one thing that was timed, with a line for each run.{findings}"
        return Chart(
            name, title, caption, lambda canvas: _draw_overlaid(canvas, charts), timings=timings
        )
    all_equal = len({chart.caption for chart in charts.values()}) == 1
    caption = (first.caption if all_equal else f"{first_label}: {first.caption}") + findings
    return Chart(
        name, title, caption, lambda canvas: _draw_stacked(canvas, charts), timings=timings
    )


def _draw_stacked(canvas: Canvas, charts: Mapping[str, Chart]) -> None:
    """Draw each run's chart under its label, for maps and rankings that cannot share axes."""
    subfigures = canvas.figure.subfigures(len(charts), squeeze=False).ravel()
    all_equal = len({chart.title for chart in charts.values()}) == 1
    canvas.height = 0
    for subfigure, (label, chart) in zip(subfigures, charts.items(), strict=True):
        subcanvas = Canvas(subfigure, canvas.narrow)
        chart.draw(subcanvas)
        heading = canvas.wrap_text(label if all_equal else f"{label}: {chart.title}", 12, "bold")
        subfigure.suptitle(heading, x=0.008, ha="left", size=12, weight="bold", color="#444444")
        canvas.height += subcanvas.height + 0.25 * (1 + len(heading.splitlines()))


def _draw_overlaid(canvas: Canvas, charts: Mapping[str, Chart]) -> None:
    """Draw a small panel for each curve of the chart, with one colored line for each run."""
    panels: dict[tuple[int, str], dict[str, _PlottedLine]] = {}
    for label, chart in charts.items():
        for curve in _extract_lines(chart):
            panels.setdefault((curve.panel_index, curve.name), {})[label] = curve
    if not panels:
        _draw_stacked(canvas, charts)
        return

    # Balance the rows, so that a row ends with the last curve of the first original panel.
    group_size = max(2, sum(panel == 0 for panel, _ in panels))
    columns = math.ceil(group_size / math.ceil(group_size / _MAX_COLUMNS))
    axes = canvas.create_panels(len(panels), columns, height=2.7 if len(panels) > 2 else 3.8)
    for ax, curves in zip(axes, panels.values(), strict=True):
        for label, color, marker in zip(charts, cycle(_COLORS), cycle(_MARKERS), strict=False):
            if label in curves:
                _draw_run_curve(ax, curves[label], label, {"color": color, "marker": marker})
        first = next(iter(curves.values()))
        title = f"{first.ax.get_title('left')}\n{first.name}".strip()
        width_fraction = 0.8 if canvas.narrow else 0.85 / columns
        ax.set_title(canvas.wrap_text(title, 11, width_fraction=width_fraction), size=11)
        _copy_axes(ax, [curve.ax for curve in curves.values()])


def _draw_run_curve(ax: Axes, curve: _PlottedLine, label: str, style: dict[str, Any]) -> None:
    """Draw `curve` in its run's style. A point that missed the goal stays hollow and labeled."""
    legend_label = f" {label}" if label.startswith("_") else label  # or the legend omits it
    x, y = curve.line.get_data()
    ax.plot(x, y, markersize=4, markevery=curve.line.get_markevery(), label=legend_label, **style)
    # Runs usually reach the same digits, which are then written once.
    shown_labels = {
        (text.xy[0], text.get_text()) for text in ax.texts if isinstance(text, Annotation)
    }
    for text in curve.ax.texts:
        if isinstance(text, Annotation) and text.get_gid() == curve.name:
            is_repeat = (text.xy[0], text.get_text()) in shown_labels
            digits = "" if is_repeat else text.get_text()
            draw_inaccurate_point(ax, text.xy, digits, style, curve.name)


def _extract_lines(chart: Chart) -> list[_PlottedLine]:
    """Return the chart's lines that have a legend label."""
    return [
        _PlottedLine(panel, name, line, ax)
        for panel, ax in enumerate(draw_bare_axes(chart.draw))
        for line, name in zip(*ax.get_legend_handles_labels(), strict=True)
        if isinstance(line, Line2D) and line.get_gid() != "guide" and np.size(line.get_xdata())
    ]


def _copy_axes(ax: Axes, originals: list[Axes]) -> None:
    """Give `ax` the scales and labels of `originals`, and limits that cover them all."""
    for axis_name in "xy":
        axes = [getattr(original, f"{axis_name}axis") for original in originals]
        limits = [limit for axis in axes for limit in axis.get_view_interval()]
        ax.set(**{f"{axis_name}lim": (min(limits), max(limits))})
        label, formatter = axes[0].get_label_text(), axes[0].get_major_formatter()
        if axes[0].get_scale() == "log":
            set_log_axis(ax, axis_name, label)
        if isinstance(axes[0].get_major_locator(), FixedLocator):
            getattr(ax, f"set_{axis_name}ticks")(axes[0].get_majorticklocs())
        if isinstance(formatter, FuncFormatter):
            getattr(ax, f"{axis_name}axis").set_major_formatter(FuncFormatter(formatter.func))
        getattr(ax, f"set_{axis_name}label")(label, size=10)
    ax.tick_params(labelsize=10)
