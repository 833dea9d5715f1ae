"""The section on whether descent converges on each design of House Prices."""

from functools import partial

import numpy as np
from msgspec import field

from gdperf.study.experiments import Canvas, Chart, Run, Section, Table
from gdperf.study.experiments.house_prices.designs import group_by_design
from gdperf.study.experiments.shared.comparison import format_condition
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.report.charts import get_style, set_log_axis
from gdperf.study.report.document import require_measured


class LossCurve(Results):
    epochs: list[int] = field(name="at")
    losses: list[float] = field(name="loss")
    converged: bool


def build_loss_curves_section(run: Run) -> Section:
    results = {
        design.title: result for design in group_by_design(run) for result in design.loss_curves
    }
    curves = {title: LossCurve.read_results(result) for title, result in results.items()}
    title = require_measured(curves)[-1]
    widest, epochs, losses = results[title], curves[title].epochs, curves[title].losses
    plateau_epoch = epochs[np.argmax(np.array(losses) <= 1.01 * losses[-1])]
    prefix = f"With {title[0].lower()}{title[1:]}"
    if curves[title].converged:
        ending = f"continued to epoch {epochs[-1]:,} before its coefficients converged"
    else:
        ending = f"**had not converged** when it reached its limit of {epochs[-1]:,}"
    answer = (
        f"{prefix}, the loss of descent with momentum was within 1% of its last value by epoch "
        f"**{plateau_epoch:,}**, and it {ending}."
    )
    if not curves[title].converged:
        answer += (
            f" Its fitted values had {widest.digits:.0f} correct digits by then, but it continues "
            f"until the coefficients have nine. With κ = {format_condition(widest.condition)}, "
            "some combinations of columns barely change the fit, and descent moves along them "
            "slowly."
        )
    rows = []
    for name, curve in curves.items():
        condition, converged = results[name].condition, "yes" if curve.converged else "no"
        rows.append([name, format_condition(condition), f"{curve.epochs[-1]:,}", converged])
    return Section(
        "Does descent converge on House Prices?",
        answer,
        Chart(
            "loss_curves",
            f"{prefix}, the loss was flat by epoch {plateau_epoch:,} of {epochs[-1]:,}",
            "The loss, or mean squared error, of GradientDescent, restricted to plain steps.",
            partial(_draw_losses, curves),
        ),
        Table("The epochs that descent ran", ["data", "κ", "epochs", "converged"], rows),
    )


def _draw_losses(curves: dict[str, LossCurve], canvas: Canvas) -> None:
    axes = canvas.create_panels(len(curves), 2, 2.7)
    for ax, (title, curve) in zip(axes, curves.items(), strict=True):
        unit, label = (1e9, "loss (billions)") if max(curve.losses) > 1e8 else (1, "loss")
        losses = [loss / unit for loss in curve.losses]
        ax.plot(curve.epochs, losses, color=get_style("GradientDescent")["color"])
        set_log_axis(ax, "x", "epoch")
        ax.set(title=title, ylabel=label, ylim=(0, 1.1 * max(losses)))
