"""The section on how the target, with X unchanged, moves the crossover."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gdperf.study.experiments import Canvas, Case, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.crossover.analysis import describe_crossover
from gdperf.study.experiments.shared.comparison import format_condition, get_first_measurement
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION, compare_pairing
from gdperf.study.experiments.shared.reach import compare_by_reach, group_verified_cases
from gdperf.study.experiments.shared.relative_times import draw_relative_times, set_relative_axes
from gdperf.study.report.document import require_measured

_POSITION_LABELS = {
    -1: "in the strong directions",
    0: "in all directions alike",
    1: "in the weak directions",
}
_COLORS = ("#009E73", "#E69F00", "#882255")  # from the easiest target to the hardest


class SignalCase(NamedTuple):
    position: int
    r_squared: float

    @property
    def label(self) -> str:
        return f"signal {_POSITION_LABELS[self.position]}, R² = {self.r_squared:g}"


DEFAULT_SIGNAL = SignalCase(-1, 0.8)  # that of the other synthetic experiments


def group_by_signal(run: Run) -> dict[SignalCase, list[Case]]:
    sweeps = defaultdict(list)
    for case in group_verified_cases(run, Scenario.SIGNAL):
        if NORMAL_EQUATION in case:
            parameters = get_first_measurement(case).case
            sweeps[SignalCase(parameters["position"], parameters["r_squared"])].append(case)
    return dict(sorted(sweeps.items()))


def build_signal_section(run: Run) -> Section:
    sweeps = group_by_signal(run)
    sweeps = {key: cases for key, cases in sweeps.items() if any(map(compare_pairing, cases))}
    require_measured(sweeps, 2)
    crossovers = {key: describe_crossover(map(compare_pairing, sweeps[key])) for key in sweeps}
    by_crossover = defaultdict(list)
    for key, crossover in crossovers.items():
        by_crossover[crossover].append(key.label.removeprefix("signal "))
    largest = next(iter(sweeps.values()))[-1][NORMAL_EQUATION]
    findings = [
        f"It **{crossover}** with the signal {'; or '.join(labels)}."
        for crossover, labels in by_crossover.items()
    ]
    moved = "moved" if len(by_crossover) > 1 else "did not move"
    rows = [
        [key.label, crossovers[key], describe_crossover(compare_by_reach(run, c) for c in cases)]
        for key, cases in sweeps.items()
    ]
    pairs = [compare_pairing(case) for cases in sweeps.values() for case in cases]
    return Section(
        "Does the target move the crossover?",
        f"Here X stays the same, with {largest.m:,} synthetic rows and κ near "
        f"{format_condition(largest.condition)}, and only y changes. That {moved} the point where "
        f"descent overtakes the normal equation. {' '.join(findings)}",
        Chart(
            "signal",
            f"With the same synthetic X, changing the target {moved} the crossover",
            "The time of the fastest descent until it stopped with the same predictions, over that "
            "of the normal equation. Below the dotted line, descent is the faster.",
            partial(_draw_sweeps, sweeps),
            timings=[fit for pair in pairs if pair for fit in pair.timings],
        ),
        "The columns of X vary much along some directions, the strong ones, and little along "
        "others. Descent fits the strong directions first, and may leave out the weak ones only "
        "if they explain little of y. How little depends on R²: the smaller the noise, the "
        "smaller a share of the signal raises the RMSE by 1%.",
        Table(
            "Each target",
            ["target", "until it stopped, descent", "until it reached the goal"],
            rows,
        ),
    )


def _draw_sweeps(sweeps: Mapping[SignalCase, Sequence[Case]], canvas: Canvas) -> None:
    panels = {
        f"Where the signal lies (R² = {DEFAULT_SIGNAL.r_squared:g})": {
            key: _POSITION_LABELS[key.position]
            for key in sweeps
            if key.r_squared == DEFAULT_SIGNAL.r_squared
        },
        "R² (signal in the strong directions)": {
            key: f"R² = {key.r_squared:g}"
            for key in sweeps
            if key.position == DEFAULT_SIGNAL.position
        },
    }
    panels = {title: labels for title, labels in panels.items() if len(labels) > 1} or panels
    axes = canvas.create_panels(len(panels), sharey=True)
    for ax, (title, labels) in zip(axes, panels.items(), strict=True):
        for (key, label), color, marker in zip(labels.items(), _COLORS, "os^", strict=False):
            pairs = [(p.iterative, p.direct) for p in map(compare_pairing, sweeps[key]) if p]
            draw_relative_times(ax, pairs, color=color, marker=marker, label=label)
        set_relative_axes(ax, "features n")
        ax.set_title(title)
        entries = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
        ax.legend(
            entries.values(),
            entries,
            loc="upper left",
            bbox_to_anchor=(0, -0.17),
            ncols=2,
            fontsize=10,
        )
