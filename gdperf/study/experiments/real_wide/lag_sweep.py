"""The crossover on real data: one target, with more and more lags as features."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gdperf.study.experiments import Canvas, Case, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.crossover.analysis import describe_crossover
from gdperf.study.experiments.shared.comparison import flatten_cases, format_condition
from gdperf.study.experiments.shared.pairwise import (
    NORMAL_EQUATION,
    PRACTICAL,
    TEXTBOOK,
    THIRD_METHOD,
    PairwiseComparison,
    compare_pairing,
)
from gdperf.study.experiments.shared.reach import compare_by_reach, group_verified_cases
from gdperf.study.experiments.shared.relative_times import draw_relative_times, set_relative_axes
from gdperf.study.experiments.shared.saved_spectrum import SavedSpectrum
from gdperf.study.report.charts import get_style
from gdperf.study.report.document import require_measured


def select_lag_cases(run: Run) -> list[Case]:
    cases = group_verified_cases(run, Scenario.LAG_SWEEP)
    return [case for case in cases if compare_pairing(case)]


def build_lag_sweep_section(run: Run) -> Section:
    cases = require_measured(select_lag_cases(run), 2)
    stop, reach, practical = (
        describe_crossover(map(compare, cases))
        for compare in (
            compare_pairing,
            partial(compare_by_reach, run),
            partial(compare_pairing, pairing=PRACTICAL),
        )
    )
    rows = []
    for case in cases:
        fit, spectrum = case[NORMAL_EQUATION], SavedSpectrum.find_in_case(case)
        pairs = [
            compare_pairing(case),
            compare_by_reach(run, case),
            compare_pairing(case, PRACTICAL),
        ]
        ridge = f"{spectrum.alpha:g}" if spectrum and spectrum.alpha else "none"
        row = [f"{fit.n:,}", ridge, format_condition(fit.condition)]
        rows.append([*row, *(str(pair or "undecided") for pair in pairs)])
    header = ["lags", "ridge", "κ", TEXTBOOK.name, "if descent knew when to stop", PRACTICAL.name]
    return Section(
        "Where is the crossover on real data?",
        f"Predicting {cases[0][NORMAL_EQUATION].m:,} daily temperatures from the n days before "
        f"each, descent **{stop}**. Counting only the time to reach the goal, it {reach}. In the "
        f"practical pairing, the best iterative method {practical}.",
        Chart(
            "lag_sweep",
            f"On temperature lags, descent {stop}",
            "The time to the same predictions, over that of the normal equation. A hollow mark is "
            "a lower bound: the study stopped that fit.",
            partial(_draw_sweep, run, cases),
            timings=flatten_cases(cases),
        ),
        Table("The winner at each number of lags", header, rows),
    )


def _draw_sweep(run: Run, cases: Sequence[Case], canvas: Canvas) -> None:
    (ax,) = canvas.create_panels()
    color = get_style("stochastic")["color"]

    def draw_side(compare: Callable[[Case], PairwiseComparison | None], **style: Any) -> None:
        pairs = [(p.iterative, case[NORMAL_EQUATION]) for case in cases if (p := compare(case))]
        draw_relative_times(ax, pairs, **style)

    draw_side(compare_pairing, label="descent, until it stopped", color=color)
    reach_label = "descent, until it reached the goal"
    draw_side(partial(compare_by_reach, run), label=reach_label, color=color, linestyle="--")
    compare_practical = partial(compare_pairing, pairing=PRACTICAL)
    draw_side(compare_practical, label=PRACTICAL.iterative_label, color="#332288", marker="P")
    pairs = [(case[THIRD_METHOD], case[NORMAL_EQUATION]) for case in cases if THIRD_METHOD in case]
    draw_relative_times(ax, pairs, **get_style(THIRD_METHOD))
    set_relative_axes(ax, "lags n")
