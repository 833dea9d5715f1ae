"""The section that explains descent's results by each dataset's spectrum, and y along it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Section, Table
from gdperf.study.experiments.real_wide.datasets import select_wide_results
from gdperf.study.experiments.shared.comparison import format_condition
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION, compare_pairing
from gdperf.study.experiments.shared.reach import find_fastest_reach
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.experiments.signal.effect import DEFAULT_SIGNAL, group_by_signal
from gdperf.study.goals import PLAIN_LOSS_TOL
from gdperf.study.report.charts import GUIDE_STYLE, format_tick, set_log_axis
from gdperf.study.report.document import require_measured

_MIN_DRAWN_LOSS = PLAIN_LOSS_TOL / 20
_COLUMN_COUNT = 3
_SIGNAL_COLOR = "#D55E00"


class _Dataset(NamedTuple):
    name: str
    case: Case
    spectrum: SavedSpectrum
    reach: Measurement | None


def build_spectra_section(run: Run) -> Section:
    datasets = [
        _Dataset(r.name, r.predictions, r.spectrum, r.reach) for r in select_wide_results(run)
    ]
    for signal, cases in group_by_signal(run).items():
        spectrum = SavedSpectrum.find_in_case(cases[-1])
        if spectrum and signal.r_squared >= DEFAULT_SIGNAL.r_squared and signal.position:
            position = "weak" if signal.position > 0 else "strong"
            name = f"synthetic: {position}, R² = {signal.r_squared:g}"
            datasets.append(_Dataset(name, cases[-1], spectrum, find_fastest_reach(run, cases[-1])))
    datasets = sorted(require_measured(datasets), key=lambda d: d.spectrum.effective_condition)
    rows = [
        [
            name,
            format_condition(case[NORMAL_EQUATION].condition),
            format_condition(spectrum.effective_condition),
            f"{reach.epochs:,}" if reach else "not within the limit",
            str(compare_pairing(case) or "undecided"),
        ]
        for name, case, spectrum, reach in datasets
    ]
    header = ["dataset", "κ", "effective κ", "epochs to reach the goal", "the textbook's pairing"]
    return Section(
        "Why does descent win on some data and not on other data?",
        "Descent fits X's strongest directions first, so what it costs depends on how weak a "
        "direction y forces it to fit. That weakness is the **effective κ**. "
        + _describe_outcomes(datasets),
        Chart(
            "spectra",
            "How far into its weak directions each dataset must be fitted",
            "Each panel runs from the dataset's strongest direction to its weakest. The bars show "
            "where its directions lie. The curve is the loss, above the minimum, of a fit that "
            "leaves out all weaker directions. It crosses 1% at the effective κ.",
            partial(_draw_spectra, datasets),
        ),
        "The directions are the eigenvectors of XᵀX, with any ridge, after standardizing. A "
        "direction's weakness is the largest singular value over its own, so the weakest one's is "
        "κ. Plain descent needs about as many epochs as the square of a weakness to fit that "
        "direction, and descent with momentum about as many as the weakness itself. Stochastic "
        "descent takes many steps in one epoch, so it goes much further in its first few. The "
        "height of the curve just before it falls matters too: the more loss the weakest "
        "directions hold, the more precisely they must be fitted.",
        Table("The effective κ of each dataset", header, rows),
    )


def _describe_outcomes(datasets: Sequence[_Dataset]) -> str:
    """`datasets` are sorted by their effective κ."""
    sentences = []
    for winner, subject in (("iterative", "descent"), ("direct", "the normal equation")):
        conditions = [
            format_condition(dataset.spectrum.effective_condition)
            for dataset in datasets
            if (pair := compare_pairing(dataset.case)) and pair.winner == winner
        ]
        if conditions:
            extremes = " to ".join(dict.fromkeys([conditions[0], conditions[-1]]))
            sentences.append(f"Where {subject} won, it was {extremes}.")
    return " ".join(sentences)


def _draw_spectra(datasets: Sequence[_Dataset], canvas: Canvas) -> None:
    axes = canvas.create_panels(len(datasets), _COLUMN_COUNT, 2.1, sharex=True, sharey=True)
    max_loss = 3 * max(1, *(dataset.spectrum.remaining_losses[0] for dataset in datasets))
    for ax, dataset in zip(axes, datasets, strict=True):
        _draw_spectrum(ax, dataset.spectrum)
        ax.set_title(dataset.name, size=11)
        set_log_axis(ax, "x", "")
        set_log_axis(ax, "y", "", lambda value: f"{format_tick(100 * value)}%")
        ax.set_ylim(_MIN_DRAWN_LOSS, max_loss)
    column_count = 1 if canvas.narrow else _COLUMN_COUNT
    for ax in axes[::column_count]:
        ax.set_ylabel("excess loss")
    for ax in axes[-column_count:]:
        ax.set_xlabel("weakness of a direction")
        ax.tick_params(labelbottom=True)


def _draw_spectrum(ax: Axes, spectrum: SavedSpectrum) -> None:
    heights = 0.7 * np.divide(spectrum.direction_counts, max(spectrum.direction_counts))
    bars: dict[str, Any] = {"fill": True, "color": "#cccccc", "transform": ax.get_xaxis_transform()}
    ax.stairs(heights, spectrum.weaknesses, label="share of the directions", **bars)
    losses = np.maximum(spectrum.remaining_losses, _MIN_DRAWN_LOSS / 10)
    ax.plot(
        spectrum.weaknesses, losses, color=_SIGNAL_COLOR, label="loss left in weaker directions"
    )
    ax.axhline(PLAIN_LOSS_TOL, label="the goal", **GUIDE_STYLE)
    crossing = spectrum.effective_condition, PLAIN_LOSS_TOL
    ax.plot(*crossing, "o", color="black", label="effective κ")
    ax.annotate(
        format_condition(crossing[0]), crossing, (5, 5), textcoords="offset points", size=10
    )
