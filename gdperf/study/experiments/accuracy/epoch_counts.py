"""How the condition number determines the number of epochs, in theory and as measured."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from gdperf.study.experiments import Canvas, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import format_condition, join_phrases
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.report.charts import GUIDE_STYLE, get_display_name, get_style, set_log_axis
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.regression import fit_exponent

_MIN_ASYMPTOTIC_CONDITION = 2.5  # the asymptotic convergence rates do not apply below this κ
_MAX_EXPONENT_MARGIN = 0.5  # an exponent with a wider margin of error is not reported

type EpochCounts = Mapping[str, Mapping[float, int]]  # epochs, by method and by κ


class ConvergenceBound(NamedTuple):
    """Epochs to reach a relative error ε: coefficient × κ^exponent × ln(1/ε)."""

    coefficient: float
    exponent: int
    formula: str

    def predict_epochs(self, condition: float) -> float:
        return self.coefficient * condition**self.exponent * math.log(1 / COEFFICIENTS.error)


CONVERGENCE_BOUNDS = {
    "plain descent": ConvergenceBound(1, 2, "κ² ln(1/ε)"),
    "momentum": ConvergenceBound(1, 1, "κ ln(1/ε)"),
    "conjugate gradient": ConvergenceBound(0.5, 1, "at most ½ κ ln(1/ε)"),
}


def build_epoch_count_section(run: Run) -> Section:
    counts: dict[str, dict[float, int]] = {}
    for method in CONVERGENCE_BOUNDS:
        results = select_correct(run.select_measurements(Scenario.EPOCHS_NEEDED, method))
        for result in sorted(results, key=lambda result: result.condition or 0):
            if result.condition and result.epochs:
                counts.setdefault(method, {})[result.condition] = result.epochs
    shared = sorted(set.intersection(*(set(counts[method]) for method in require_measured(counts))))
    condition = require_measured(shared)[-1]
    epoch_counts = {get_display_name(method): counts[method][condition] for method in counts}
    epoch_phrases = [f"{name} **{epochs:,}**" for name, epochs in epoch_counts.items()]
    rows = [
        [
            get_display_name(method),
            CONVERGENCE_BOUNDS[method].formula,
            _format_exponent(points),
            format_condition(max(points)),
            f"{points[max(points)]:,}",
            f"{CONVERGENCE_BOUNDS[method].predict_epochs(max(points)):,.0f}",
        ]
        for method, points in counts.items()
    ]
    header = ["method", "theory", "measured power of κ", "largest κ", "epochs there", "predicted"]
    title = ", ".join(f"{name} {epochs:,}" for name, epochs in epoch_counts.items())
    return Section(
        "How many epochs does descent need?",
        f"That depends on the condition number κ. At κ = {format_condition(condition)}, the epochs "
        f"needed for six digits of the coefficients were: {join_phrases(epoch_phrases)}.",
        Chart(
            "epochs",
            f"Epochs to six digits at κ = {format_condition(condition)}: {title}",
            "The epochs after which the coefficients first had six correct digits, with 100 "
            "features. Dotted lines are the theory's.",
            partial(_draw_counts, counts),
            overlay=True,
        ),
        "“O(mn) an epoch” leaves out the number of epochs. The contours of the loss are "
        "ellipses κ times as long as they are wide: a step must be short enough for their "
        "width, and so makes little progress along their length. In theory, reaching a "
        "relative error ε takes plain descent a number of epochs that grows as κ². Momentum, "
        "which keeps part of the last step, reduces that to κ. Conjugate gradient also chooses "
        "each step's length, and can beat its bound once its steps span every direction.",
        Table("Theory and measurement", header, rows),
    )


def _format_exponent(points: Mapping[float, int]) -> str:
    conditions = [condition for condition in points if condition >= _MIN_ASYMPTOTIC_CONDITION]
    if len(conditions) < 3:
        return "–"
    fitted = fit_exponent(conditions, [points[condition] for condition in conditions])
    return str(fitted) if fitted.margin <= _MAX_EXPONENT_MARGIN else "too few points"


def _draw_counts(counts: EpochCounts, canvas: Canvas) -> None:
    (ax,) = canvas.create_panels()
    for method, points in counts.items():
        style = get_style(method)
        ax.plot([*points], [*points.values()], **style)
        theory = [CONVERGENCE_BOUNDS[method].predict_epochs(condition) for condition in points]
        ax.plot([*points], theory, **GUIDE_STYLE | {"color": style["color"]})
    set_log_axis(ax, "x", "condition number κ")
    set_log_axis(ax, "y", "epochs to six digits")
