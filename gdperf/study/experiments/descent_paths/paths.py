"""Sections that plot descent on the single feature OverallQual: its line and its iterates."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from msgspec import field

from gdperf.arrays import Array
from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import format_condition, join_phrases
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import get_display_name, get_style
from gdperf.study.report.document import escape_markdown, require_measured

SCALES = ("raw", "standardised")  # as spelled in saved runs


class DescentPath(Results):
    lines: list[list[float]] = field(name="path")  # [slope, intercept] after selected epochs


class TutorialPath(DescentPath):
    rate: float
    epochs: list[int] = field(name="at")


class SalesStatistics(Results):
    """Statistics for the loss surface and the scatter plot."""

    mean: float  # of the quality
    std: float = field(name="spread")  # its standard deviation
    slope: float  # of the exact fit
    intercept: float
    min_loss: float = field(name="least_loss")
    counts: list[list[float]]  # [quality, price bin, number of sales]

    def compute_loss[T: (float, Array)](self, slope: T, intercept: T) -> T:
        error_at_mean = intercept - self.intercept + (slope - self.slope) * self.mean
        return self.min_loss + error_at_mean**2 + ((slope - self.slope) * self.std) ** 2

    def to_standardized(self, slope: Array, intercept: Array) -> Array:
        return np.array([slope * self.std, intercept + slope * self.mean])

    @property
    def raw_condition(self) -> float:
        """The condition number of the quality column together with a column of ones."""
        moments = [[self.mean**2 + self.std**2, self.mean], [self.mean, 1]]
        return float(np.sqrt(np.linalg.cond(moments)))


def _read_sales(run: Run) -> tuple[SalesStatistics, Measurement]:
    measurement = require_measured(run.select_measurements(Scenario.DESCENT_PATHS, "sales"))[0]
    return SalesStatistics.read_results(measurement), measurement


def build_regression_line_section(run: Run) -> Section:
    sales, measurement = _read_sales(run)
    tutorials = require_measured(run.select_measurements(Scenario.DESCENT_PATHS, "tutorial"))
    tutorial = TutorialPath.read_results(tutorials[0])
    lines = dict(zip(tutorial.epochs, tutorial.lines, strict=True))
    epochs = max(lines)
    slope, intercept = lines[epochs]
    excess = np.sqrt(sales.compute_loss(slope, intercept) / sales.min_loss) - 1
    slope_error = 1 - slope / sales.slope
    return Section(
        "What does descent do?",
        f"It starts from a flat line, and in each epoch tilts and lifts it a little, in the "
        f"direction that lowers the error fastest. With a tutorial's settings (a learning rate of "
        f"{tutorial.rate:g}), after {epochs:,} epochs the line's slope was **${slope:,.0f}** a "
        f"point of quality, where the exact fit's is **${sales.slope:,.0f}**. Its typical error "
        f"(RMSE) was {excess:.1%} above the exact fit's.",
        Chart(
            "moving_line",
            f"After {epochs:,} epochs the slope was still {abs(slope_error):.0%} off, and the "
            f"RMSE {excess:.1%} too high",
            "Sale price against overall quality, with descent's line after more and more "
            "epochs. A larger dot stands for more sales.",
            partial(_draw_lines, sales, lines),
        ),
        f"The data is the {measurement.m:,} sales in "
        f"{escape_markdown(measurement.data.source)}. The line is price = slope × quality + "
        "intercept, and its loss is the mean of the squared errors.",
    )


def _draw_lines(sales: SalesStatistics, lines: Mapping[int, list[float]], canvas: Canvas) -> None:
    (ax,) = canvas.create_panels(height=4.6)
    quality, price, count = np.array(sales.counts).T
    ax.scatter(quality, price, s=14 + 4 * count, color="#888888", alpha=0.4, linewidths=0)
    ends = np.array([quality.min() - 0.5, quality.max() + 0.5])
    colors = colormaps["plasma_r"](np.linspace(0.12, 0.8, len(lines)))
    for (epoch, (slope, intercept)), color in zip(lines.items(), colors, strict=True):
        label = f"after {epoch:,} epoch{'s' * (epoch > 1)}"
        ax.plot(ends, slope * ends + intercept, color=color, label=label)
    ax.plot(ends, sales.slope * ends + sales.intercept, "--", color="black", label="the exact fit")
    ax.set(xlabel="overall quality (OverallQual)", ylabel="sale price (dollars)")
    ax.set_xticks(np.unique(quality))
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))


def build_descent_paths_section(run: Run) -> Section:
    sales, _ = _read_sales(run)
    paths: dict[str, dict[str, Measurement]] = {}
    for scale in SCALES:
        results = run.select_measurements(Scenario.DESCENT_PATHS, scale=scale)
        paths[scale] = {result.solver: result for result in results}
    plain_paths = (by_solver.get("plain descent") for by_solver in paths.values())
    raw, standardized = require_measured(filter(None, plain_paths), 2)
    others = [
        f"{get_display_name(solver)} {_format_epochs(result)}"
        for solver, result in paths["raw"].items()
        if result is not raw
    ]
    rows = [
        [get_display_name(solver), *(_format_epochs(paths[scale].get(solver)) for scale in SCALES)]
        for solver in paths["raw"]
    ]
    return Section(
        "Why standardize the features?",
        "Because it lowers the condition number: the contours of the loss turn from narrow "
        "ellipses into circles. To come within 1% of the exact slope and intercept, plain descent "
        f"needed **{_format_epochs(raw)}** on the raw feature, and "
        f"**{_format_epochs(standardized)}** on the standardized one."
        + (f" On the raw feature, the others needed: {join_phrases(others)}." if others else ""),
        Chart(
            "descent_paths",
            f"Plain descent needed {_format_epochs(raw)} on the raw feature, and "
            f"{_format_epochs(standardized)} once it was standardized",
            "Each point of the plane is a line through the data, and each contour joins lines "
            "of equal loss. Marks show the coefficients after an epoch, at the automatic "
            "learning rate; later epochs are subsampled. The raw contours are even narrower "
            "than they are drawn.",
            partial(_draw_paths, sales, paths),
        ),
        "To standardize a feature is to subtract its mean and divide by its standard deviation. "
        f"Quality averages {sales.mean:.1f}, so on the raw feature a steeper slope and a higher "
        f"intercept have nearly the same effect, and κ is {format_condition(sales.raw_condition)}. "
        "Standardized, they are independent, and κ is 1. With several features it does not fall to "
        "1, since they remain correlated. Stochastic descent takes a step after each small batch "
        "of rows, so many steps in one epoch.",
        Table("Epochs to within 1% of the exact line", ["method", "raw", "standardized"], rows),
    )


def _format_epochs(measurement: Measurement | None) -> str:
    if measurement is None or measurement.epochs is None:
        return "–"
    prefix = "" if measurement.is_correct else "over "
    return f"{prefix}{measurement.epochs:,} epoch{'s' * (measurement.epochs > 1)}"


def _draw_paths(
    sales: SalesStatistics, paths: Mapping[str, Mapping[str, Measurement]], canvas: Canvas
) -> None:
    raw, standardized = canvas.create_panels(2, height=4.8)
    for ax, scale in zip((raw, standardized), SCALES, strict=True):
        for index, (solver, measurement) in enumerate(paths[scale].items()):
            path = np.array(DescentPath.read_results(measurement).lines).T
            path = sales.to_standardized(*path) if ax is standardized else path
            # The paths overlap, so each is drawn thinner than the previous one.
            ax.plot(*path, **get_style(solver), linewidth=3 - index, markersize=9 - index)
        exact = np.array([sales.slope, sales.intercept])
        exact = sales.to_standardized(*exact) if ax is standardized else exact
        ax.plot(0, 0, "o", color="black", markerfacecolor="white", markersize=9, label="the start")
        ax.plot(*exact, "+", color="black", markersize=16, markeredgewidth=2, label="the exact fit")
        _draw_surface(ax, sales, exact, ax is standardized)
    raw.set(title="Raw", xlabel="slope (dollars a point)", ylabel="intercept (dollars)")
    standardized.set(
        title="Standardized",
        xlabel="slope (dollars a standard deviation)",
        ylabel="price at mean quality (dollars)",
    )


def _draw_surface(ax: Axes, sales: SalesStatistics, exact: Array, standardized: bool) -> None:
    # Standardized axes have equal scales. Raw contours would be too thin to see, so are stretched.
    radii = np.full(2, 0.8 * np.abs(exact).max()) if standardized else np.abs(exact) * (0.65, 0.8)
    centers = exact * (0.55, 0.6)
    x, y = np.meshgrid(*np.linspace(centers - radii, centers + radii, 200).T)
    slope = x / sales.std if standardized else x
    intercept = y - slope * sales.mean if standardized else y
    excess = np.sqrt(sales.compute_loss(slope, intercept) - sales.min_loss)
    levels = excess.max() * np.geomspace(0.1 if standardized else 0.015, 1, 10)
    ax.contour(x, y, excess, levels, colors=GRAY, linewidths=0.7, alpha=0.7, zorder=1)
    ax.set_aspect("equal" if standardized else "auto")
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(EngFormatter(sep=""))
