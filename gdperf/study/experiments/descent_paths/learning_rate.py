"""The section on how the learning rate determines whether descent converges."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec import field

from gdperf.study.experiments import Canvas, Chart, Run, Scenario, Section
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.report.charts import GUIDE_STYLE, set_log_axis
from gdperf.study.report.document import require_measured

_RATE_COLORS = ("#0072B2", "#009E73", "#D55E00")


class LearningCurve(Results):
    rate: float
    min_loss: float | None = field(default=None, name="least")
    losses: list[float] | None = None  # at the start, and after each epoch
    errors: list[float] | None = None  # of the coefficients: format 1 saved these, and no losses

    @property
    def values(self) -> list[float]:
        return self.losses or self.errors or []

    @property
    def quantity(self) -> str:
        return "loss" if self.losses else "error"

    @property
    def rate_label(self) -> str:
        """In format 1, `rate` is a multiple of the automatic rate."""
        return f"{self.rate:g}" + ("" if self.losses else " × the automatic rate")


def build_learning_rate_section(run: Run) -> Section:
    results = run.select_measurements(Scenario.LEARNING_RATE)
    found = (
        (result.solver, curve)
        for result in results
        if (curve := LearningCurve.find_results(result))
    )
    curves = dict(sorted(require_measured(found, 3), key=lambda item: item[1].rate))
    small, _, large = curves.values()
    outcomes = [
        f"at a rate of {curve.rate_label} {_describe_convergence(curve)}"
        for curve in curves.values()
    ]
    data = "the standardized OverallQual" if small.losses else "synthetic data with κ = 3"
    large_outcome = "diverges" if large.values[-1] > large.values[0] else "is erratic"
    return Section(
        "What does the learning rate do?",
        f"The learning rate sets the length of a step. For plain descent on {data}, "
        f"{'; '.join(outcomes)}.",
        Chart(
            "learning_rate",
            f"A rate of {small.rate_label} is slow, and {large.rate_label} {large_outcome}",
            f"The {small.quantity} of plain descent after each epoch, on {data}.",
            partial(_draw_rates, curves, small.min_loss),
        ),
        "A step that is too long overshoots the minimum and ends further from it than it "
        "began, so each epoch is worse than the last. gdperf then raises a `DivergenceError` "
        "that names a rate which would work. With `learning_rate='auto'` it measures the "
        "largest curvature of the loss, and sets the rate from that.",
    )


def _describe_convergence(curve: LearningCurve) -> str:
    values, epochs = curve.values, len(curve.values) - 1
    if values[-1] > values[0]:
        return f"the {curve.quantity} **rose**"
    if curve.min_loss is None:
        return f"the {curve.quantity} fell to **{values[-1]:.1g}** in {epochs} epochs"
    converged_epochs = np.flatnonzero(np.array(values) <= 1.01 * curve.min_loss)
    if len(converged_epochs):
        return f"the loss was within 1% of its minimum after **{converged_epochs[0]} epochs**"
    excess = values[-1] / curve.min_loss - 1
    return f"the loss was still **{excess:.0%} too high** after {epochs} epochs"


def _draw_rates(
    curves: Mapping[str, LearningCurve], min_loss: float | None, canvas: Canvas
) -> None:
    (ax,) = canvas.create_panels(height=3.8)
    for (name, curve), color, marker in zip(curves.items(), _RATE_COLORS, "so^", strict=True):
        label, interval = f"{name}: {curve.rate_label}", 1 + len(curve.values) // 50
        ax.plot(curve.values, color=color, marker=marker, markevery=interval, label=label)
    ax.set_xlabel("epoch")
    if min_loss is None:
        ax.set_ylim(1e-9, 1e4)
        set_log_axis(ax, "y", "error of the coefficients")
    else:
        ax.axhline(min_loss, label="the minimum", **GUIDE_STYLE)
        ax.set(ylabel="loss (billions of dollars²)", ylim=(0, None))
        ax.yaxis.set_major_formatter(lambda loss, _: f"{loss / 1e9:g}")
