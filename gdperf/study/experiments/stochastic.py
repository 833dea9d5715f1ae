"""The section on whole fits by stochastic descent, with its stopping rule, on large data."""

from collections.abc import Sequence
from functools import partial

from gdperf.study.experiments import Canvas, Case, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import (
    flatten_cases,
    format_condition,
    format_problem_shape,
    format_solver_name,
    join_phrases,
)
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION, TUNED_BASELINE
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.experiments.shared.speedups import Speedup, compute_speedups
from gdperf.study.report.charts import draw_timing_rows
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_outcome, format_ratio, get_fallback_method
from gdperf.study.results.timing_statistics import rank_measurements

_STOCHASTIC = "stochastic"
_BASELINE_LABELS = {
    NORMAL_EQUATION: "the normal equation",
    "LeastSquares": "LeastSquares",
    TUNED_BASELINE: "the tuned SGDRegressor",
}
_MAX_PANELS = 4


def build_stochastic_section(run: Run) -> Section:
    cases = run.group_by_case(Scenario.STOCHASTIC)
    cases = require_measured(c for c in cases if _STOCHASTIC in c and c[_STOCHASTIC].rounds)
    cases.sort(key=lambda c: (c[_STOCHASTIC].m * c[_STOCHASTIC].n, c[_STOCHASTIC].condition))
    largest = cases[-1]
    success_count = sum(case[_STOCHASTIC].is_correct for case in cases)
    answer = (
        f"With its default options, stochastic descent came within 1% of the exact fit's held-out "
        f"RMSE in **{success_count} of {len(cases)}** cases."
    )
    if finished_count := sum(bool(get_fallback_method(case[_STOCHASTIC])) for case in cases):
        answer += f" In {finished_count} of them, preconditioned steps finished the fit."
    phrases = {name: _describe_speedup(pair) for name, pair in _index_speedups(largest).items()}
    if phrases:
        answer += f" On {_format_title(largest)} it was {join_phrases(phrases.values())}."
    title = f"Stochastic descent met the goal in {success_count} of {len(cases)} cases"
    if NORMAL_EQUATION in phrases:
        fit, speedup = largest[_STOCHASTIC], phrases[NORMAL_EQUATION].replace("**", "")
        title = f"With {fit.n:,} features, {format_solver_name(fit)} was {speedup}"
    rows = []
    for case in cases:
        fit, pairs = case[_STOCHASTIC], _index_speedups(case)
        row = [_format_title(case), format_solver_name(fit), format_outcome(fit), fit.epochs or "–"]
        row.append(f"{fit.rmse / fit.exact_rmse - 1:+.2%}" if fit.rmse and fit.exact_rmse else "–")
        row += [format_ratio(pairs[key].ratio) if key in pairs else "–" for key in _BASELINE_LABELS]
        rows.append(row)
    header = ["data", "method", "time", "epochs", "RMSE against the exact fit's"]
    header += [f"speedup over {baseline}" for baseline in _BASELINE_LABELS.values()]
    return Section(
        "How much does stochastic descent gain on large data?",
        answer,
        Chart(
            "stochastic",
            title,
            "The time of a whole fit, to the same predictions as the exact fit.",
            partial(_draw_cases, cases[-_MAX_PANELS:]),
            timings=flatten_cases(cases[-_MAX_PANELS:]),
        ),
        "Stochastic descent takes a step after each small batch of rows, and returns the "
        "average of its iterates. It aims at the error on unseen rows, and not at the "
        "digits of the coefficients. When its steps stall, it measures the remaining loss with "
        "a sketch: a few rows for each feature, each a random mix of X's rows. The same sketch "
        "then preconditions conjugate gradient, which removes that loss in a few passes. Its "
        "time includes all of this. Its baseline, scikit-learn's StandardScaler and "
        "SGDRegressor, is given with hindsight the learning rate and the fewest epochs that "
        "meet the goal, and that search is not timed.",
        Table("Stochastic descent on each shape", header, rows),
        *(build_results_table(f"Every solver on {_format_title(c)}", [*c.values()]) for c in cases),
    )


def _format_title(case: Case) -> str:
    result = case[_STOCHASTIC]
    return f"{format_problem_shape(result)} at κ = {format_condition(result.condition)}"


def _index_speedups(case: Case) -> dict[str, Speedup]:
    found = (compute_speedups([case], _STOCHASTIC, [name]) for name in _BASELINE_LABELS)
    return {pairs[0].baseline.solver: pairs[0] for pairs in found if pairs}


def _describe_speedup(speedup: Speedup) -> str:
    fit = speedup.baseline
    name = format_solver_name(fit) if get_fallback_method(fit) else _BASELINE_LABELS[fit.solver]
    return speedup.describe_result(name)


def _draw_cases(cases: Sequence[Case], canvas: Canvas) -> None:
    for ax, case in zip(canvas.create_panels(len(cases), 2, 2.3), cases, strict=True):
        draw_timing_rows(ax, rank_measurements(case.values()))
        ax.set_title(_format_title(case), size=12, loc="right")
