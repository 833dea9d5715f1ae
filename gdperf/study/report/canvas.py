"""The layout that every chart shares: size, title, legend and footer around its panels."""

import io
import math
import textwrap
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

GRAY = "#666666"
_NOTE_COLOR = "#A84300"
STYLE: Any = {
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.titlesize": 13,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "xtick.major.size": 0,  # the grid marks the ticks
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 5,
    "legend.frameon": False,
    "legend.fontsize": 11,
    "legend.columnspacing": 1.4,
    "lines.linewidth": 2,
    "lines.markersize": 5,
    "text.parse_math": False,  # render a $ in a user's solver name literally
    "figure.autolayout": False,  # override the user's matplotlibrc
    "figure.constrained_layout.use": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gdperf",
}
_NARROW_STYLE: Any = {"font.size": 11, "axes.titlesize": 12}

# A phone displays the narrow chart at about its true size, so its text stays legible.
_WIDTH_INCHES, _NARROW_WIDTH_INCHES = 11.0, 4.8
_MARGIN_INCHES = 0.08
_MAX_LEGEND_COLUMNS = 5
_WRAP_SAFETY_FACTOR = 0.95  # a line's mean character width can exceed that of the whole text


class _NotebookFigure(Figure):
    """A Figure that notebooks display without pyplot having been used first."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()

    def get_tightbbox(self, *arguments: Any, **options: Any) -> Bbox:
        """Include the title, which is outside the layout, when Jupyter crops the figure."""
        return Bbox.union([super().get_tightbbox(*arguments, **options), self.bbox_inches])


class Canvas:
    """The argument of `Chart.draw`. `narrow` selects the phone layout, with stacked panels."""

    def __init__(self, figure: Figure | SubFigure, narrow: bool = False) -> None:
        self.figure, self.narrow = figure, narrow
        self.width = _NARROW_WIDTH_INCHES if narrow else _WIDTH_INCHES
        self.height = 4.2  # of the panel area, in inches

    def create_panels(
        self, count: int = 1, columns: int = 3, height: float = 4.2, **shared: Any
    ) -> list[Axes]:
        """Return `count` axes, each `height` inches tall. `shared` takes `sharex` and `sharey`."""
        columns = 1 if self.narrow else min(columns, count)
        rows = math.ceil(count / columns)
        self.height = height * rows
        axes = self.figure.subplots(rows, columns, squeeze=False, **shared).ravel()
        for unused in axes[count:]:
            unused.remove()
        if self.narrow:
            for ax in axes:  # each stacked panel needs its own x tick labels
                ax.tick_params(labelbottom=True)
        return list(axes[:count])

    def wrap_text(
        self, text: str, size: float, weight: str = "normal", width_fraction: float = 1
    ) -> str:
        """Wrap `text` into lines that fit `width_fraction` of the chart's width."""
        if "\n" in text:
            lines = text.split("\n")
            return "\n".join(self.wrap_text(line, size, weight, width_fraction) for line in lines)
        points = 72 * width_fraction * (self.width - 2 * _MARGIN_INCHES)
        font = FontProperties(size=size, weight=weight)
        length, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
        if length <= points:
            return text
        return textwrap.fill(text, int(_WRAP_SAFETY_FACTOR * len(text) * points / length))


def build_figure(
    draw: Callable[[Canvas], None], title: str, source: str, narrow: bool = False, note: str = ""
) -> Figure:
    """Return a complete chart, with the title and legend above it, `note` and `source` below."""
    with rc_context(STYLE | (_NARROW_STYLE if narrow else {})):
        width = _NARROW_WIDTH_INCHES if narrow else _WIDTH_INCHES
        figure = _NotebookFigure(figsize=(width, 5))
        canvas = Canvas(figure, narrow)
        draw(canvas)
        if narrow:
            _wrap_labels(canvas)

        left, size = _MARGIN_INCHES / width, 13 if narrow else 15
        heading = figure.suptitle(
            canvas.wrap_text(title, size, "bold"), x=left, y=1, ha="left", size=size, weight="bold"
        )
        heading.set_in_layout(False)  # space is reserved below, even if the title is replaced
        legend = _add_legend(figure, canvas)
        footer = figure.text(left, 0, canvas.wrap_text(source, 9), size=9, color=GRAY, va="bottom")

        # In inches from the top, and then from the bottom.
        legend_top = _get_height_inches(heading, figure) + 2 * _MARGIN_INCHES
        above = legend_top + (_get_height_inches(legend, figure) + _MARGIN_INCHES if legend else 0)
        below = _get_height_inches(footer, figure) + 2 * _MARGIN_INCHES
        if note:
            note_text = figure.text(
                left, 0, canvas.wrap_text(note, 10), size=10, color=_NOTE_COLOR, va="top"
            )
            below += _get_height_inches(note_text, figure) + _MARGIN_INCHES
        height = above + canvas.height + below
        figure.set_figheight(height)
        heading.set_y(1 - _MARGIN_INCHES / height)
        if legend:
            legend.set_bbox_to_anchor((left, 1 - legend_top / height))
        footer.set_y(_MARGIN_INCHES / height)
        if note:
            note_text.set_y((below - _MARGIN_INCHES) / height)
        panels = (0, below / height, 1, canvas.height / height)
        figure.set_layout_engine(
            "constrained", rect=panels, w_pad=_MARGIN_INCHES, h_pad=_MARGIN_INCHES
        )
    return figure


def draw_bare_axes(draw: Callable[[Canvas], None]) -> list[Axes]:
    """Return a chart's axes without title or legend, for inspection rather than display."""
    figure = Figure()
    draw(Canvas(figure))
    return figure.axes


def _wrap_labels(canvas: Canvas) -> None:
    """Wrap axis labels, titles and tick labels to fit the narrow layout."""
    for ax in canvas.figure.axes:
        ax.set_xlabel(canvas.wrap_text(ax.get_xlabel(), 11, width_fraction=0.6))
        if title := ax.get_title("left"):
            ax.set_title(canvas.wrap_text(title, 12, width_fraction=0.8))
        if ax.get_yscale() == "linear":  # only a linear axis can have category labels
            names = [label.get_text() for label in ax.get_yticklabels()]
            wrapped_names = [
                name if "\n" in name else canvas.wrap_text(name, 10, width_fraction=0.45)
                for name in names
            ]
            if wrapped_names != names:
                ax.set_yticks(ax.get_yticks(), wrapped_names, size=9, linespacing=0.9)


def _add_legend(figure: Figure, canvas: Canvas) -> Legend | None:
    """Add one legend for all panels, with as many columns as fit."""
    entries = {
        canvas.wrap_text(label, 11, width_fraction=0.88): handle
        for ax in figure.axes
        if ax.get_legend() is None
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    for columns in range(min(len(entries), 2 if canvas.narrow else _MAX_LEGEND_COLUMNS), 0, -1):
        legend = figure.legend(
            [*entries.values()], [*entries], loc="upper left", ncols=columns, borderaxespad=0
        )
        if columns == 1 or legend.get_window_extent().width < 0.98 * figure.bbox.width:
            return legend
        legend.remove()
    return None


def _get_height_inches(artist: Artist, figure: Figure) -> float:
    return artist.get_window_extent().height / figure.dpi
