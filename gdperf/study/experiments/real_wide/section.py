"""The section that compares both pairings on the real wide datasets."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Section, Table
from gdperf.study.experiments.real_wide.datasets import WideResults, select_wide_results
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.pairwise import (
    DESCENT_SOLVERS,
    PAIRING_DEFINITIONS,
    PRACTICAL,
    TEXTBOOK,
    Pairing,
    compare_pairing,
)
from gdperf.study.experiments.shared.reach import REACH_DEFINITION
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.report.charts import get_style, set_row_labels, set_time_axis
from gdperf.study.report.document import escape_markdown, require_measured
from gdperf.study.results.formatting import format_duration
from gdperf.study.results.timing_statistics import find_pair_winner, rank_measurements

_REACH_STYLE: dict[str, Any] = {"marker": "|", "color": "black", "ms": 14, "mew": 2, "ls": ""}


def build_real_wide_section(run: Run) -> Section:
    results = require_measured(select_wide_results(run))
    groups = {
        kind: group
        for kind, is_sparse in (("dense", False), ("sparse", True))
        if (group := [result for result in results if result.is_sparse == is_sparse])
    }
    verdict = " ".join(_describe_group(kind, group) for kind, group in groups.items())
    counts = [
        f"{_count_wins([result.predictions for result in group], TEXTBOOK)} of {len(group)} {kind}"
        for kind, group in groups.items()
    ]
    pairs = [
        compare_pairing(r.predictions, side) for r in results for side in (TEXTBOOK, PRACTICAL)
    ]
    sources = (f"{r.name}, {escape_markdown(r.normal_equation.data.source)}" for r in results)
    return Section(
        "Who wins on real data with many features?",
        f"{verdict} {_describe_reach(results)}",
        Chart(
            "real_wide",
            f"Descent beat the normal equation on {' and '.join(counts)} real datasets",
            "The time of a whole fit, to the same predictions, for the fastest solver on each side "
            "of a pairing. A hollow mark is a fit that the study stopped, or that missed the goal.",
            partial(_draw_pairings, results),
            timings=[fit for pair in pairs if pair for fit in pair.timings],
        ),
        _build_descent_table(results),
        _build_pairing_table(results),
        f"{PAIRING_DEFINITIONS} {REACH_DEFINITION}",
        _describe_ridges(results),
        f"The data are: {'; '.join(sources)}. A fifth of the rows is held out.",
        *(
            build_results_table(
                f"Every solver on {result.name}",
                comparison.flatten_cases([result.predictions, result.coefficients]),
            )
            for result in results
        ),
        verdict=verdict,
    )


def _count_wins(cases: Sequence[Case], pairing: Pairing) -> int:
    pairs = (compare_pairing(case, pairing) for case in cases)
    return sum(pair.winner == "iterative" for pair in pairs if pair)


def _describe_group(kind: str, group: Sequence[WideResults]) -> str:
    sizes = dict.fromkeys(f"{result.normal_equation.n:,}" for result in (group[0], group[-1]))
    cases = [result.predictions for result in group]
    textbook, practical = (_count_wins(cases, side) or "none" for side in (TEXTBOOK, PRACTICAL))
    text = (
        f"On **real {kind} data** ({len(group)} dataset{'s' * (len(group) > 1)} of "
        f"{' to '.join(sizes)} features), for the same predictions, descent beat the normal "
        f"equation on **{textbook}**, and the best iterative method beat the best direct one on "
        f"**{practical}**."
    )
    if exact_cases := [result.coefficients for result in group if result.coefficients]:
        counts = [_count_wins(exact_cases, side) for side in (TEXTBOOK, PRACTICAL)]
        outcome = (
            f"they won on {counts[0]} and on {counts[1]}" if any(counts) else "neither ever won"
        )
        text += f" For the same coefficients, {outcome}."
    return text


def _describe_reach(results: Sequence[WideResults]) -> str:
    count = sum(
        find_pair_winner(result.reach, result.normal_equation) is result.reach
        for result in results
        if result.reach
    )
    return (
        "Had it known when to stop, at no cost, descent would have been the faster on "
        f"{count or 'none'} of all {len(results)}."
    )


def _describe_ridges(results: Sequence[WideResults]) -> str:
    names = [result.name for result in results if result.spectrum.alpha]
    if not names:
        return "Cross-validation found that no dataset needs a ridge, so none has one."
    return (
        "An exact fit that overfits is no goal: a descent that stops early can beat it by "
        f"accident. On {comparison.join_phrases(names)}, a ridge lowered the cross-validated RMSE "
        "by over 1%, so **every solver fits those with that ridge**, and κ includes it. The search "
        "for it sees only the training rows, and is not timed."
    )


def _format_fit(fit: Measurement | None) -> str:
    if fit is None or not fit.is_correct:
        return "not within the epoch limit"
    epochs = f"{fit.epochs:,} epoch{'s' * (fit.epochs != 1)}"
    return f"{format_duration(fit.seconds)} ({comparison.format_solver_name(fit)}, {epochs})"


def _build_descent_table(results: Sequence[WideResults]) -> Table:
    rows = []
    for result in results:
        descents = (result.predictions.get(name) for name in DESCENT_SOLVERS)
        fastest = next(iter(rank_measurements(filter(None, descents))), None)
        direct_time = format_duration(result.normal_equation.seconds)
        rows.append([result.name, direct_time, _format_fit(result.reach), _format_fit(fastest)])
    header = ["dataset", "normal equation", "descent reached the goal", "descent stopped, verified"]
    return Table("The two times of descent", header, rows)


def _build_pairing_table(results: Sequence[WideResults]) -> Table:
    rows = []
    for result in results:
        spectrum, fit = result.spectrum, result.normal_equation
        gain = comparison.format_two_digits(100 * (spectrum.overfit_ratio - 1))
        ridge = f"{spectrum.alpha:g} (RMSE {gain}% higher without)" if spectrum.alpha else "none"
        row = [result.name, comparison.format_problem_shape(fit), ridge]
        row.append(comparison.format_condition(fit.condition))
        for case in (result.predictions, result.coefficients):
            pairs = (compare_pairing(case, side) for side in (TEXTBOOK, PRACTICAL))
            row += [str(pair or "undecided") if case else "not timed" for pair in pairs]
        rows.append(row)
    goals = comparison.GOAL_LABELS.values()
    sides = [f"{side.name}, for {goal}" for goal in goals for side in (TEXTBOOK, PRACTICAL)]
    return Table("The winner of each pairing", ["dataset", "m × n", "ridge", "κ", *sides], rows)


def _draw_pairings(results: Sequence[WideResults], canvas: Canvas) -> None:
    axes = canvas.create_panels(2, height=1.2 + 0.5 * len(results), sharex=True, sharey=True)
    for ax, pairing in zip(axes, (TEXTBOOK, PRACTICAL), strict=True):
        for row, result in enumerate(results):
            if pair := compare_pairing(result.predictions, pairing):
                ax.hlines(row, pair.direct.seconds, pair.iterative.seconds, color="#bbbbbb")
            fits = pair.timings if pair else [result.normal_equation]
            users = comparison.list_user_solvers(result.predictions.values())
            for fit in [*fits, *(result.predictions[name] for name in users)]:
                _draw_fit(ax, fit, row)
            if pairing is TEXTBOOK and result.reach:
                ax.plot(result.reach.seconds, row, label="descent reached the goal", **_REACH_STYLE)
        set_row_labels(ax, [result.label for result in results])
        ax.set_title(pairing.name.capitalize())
        set_time_axis(ax, "x", "time to the same predictions")


def _draw_fit(ax: Axes, fit: Measurement, row: int) -> None:
    if not fit.rounds:
        return
    style = comparison.get_marker_style(fit, markersize=11)
    if not fit.is_correct:
        style = get_style(fit.solver, markersize=11, linestyle="", markerfacecolor="white")
        style["label"] += ", unfinished"
    ax.plot(fit.seconds, row, **style)
