"""The section that compares descent with the normal equation on real data sets."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared.comparison import (
    GOAL_LABELS,
    flatten_cases,
    format_condition,
    format_problem_shape,
    get_fallback_name,
    get_first_measurement,
    get_marker_style,
    join_phrases,
    list_goals,
    list_user_solvers,
)
from gdperf.study.experiments.shared.pairwise import (
    DESCENT_SOLVERS,
    NORMAL_EQUATION,
    PairwiseComparison,
    compare_pairing,
)
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.experiments.shared.saved_values import CaseParameters
from gdperf.study.goals import GoalKind
from gdperf.study.report.charts import set_row_labels, set_time_axis
from gdperf.study.report.document import escape_markdown, require_measured

type CasesByTable = Mapping[str, Mapping[GoalKind, Case]]  # by name and by goal


class TableCase(CaseParameters):
    table: str = ""
    design: str = ""  # in place of `table`, for House Prices


def select_real_cases(run: Run) -> CasesByTable:
    """Return the real tables with n > 1 on which both methods ran, by increasing feature count."""
    tables: dict[str, dict[GoalKind, dict[str, Measurement]]] = defaultdict(dict)
    measurements = run.select_measurements(Scenario.REAL_TABLES)
    measurements += run.select_measurements(Scenario.HOUSE_PRICES)
    for result in sorted(measurements, key=lambda result: result.n):
        if result.condition and result.n > 1 and (result.rounds or not result.is_correct):
            case = TableCase.read_case(result)
            by_goal = tables[case.table or f"houses, {case.design}"]
            by_goal.setdefault(result.goal, {})[result.solver] = result
    return {
        name: by_goal
        for name, by_goal in tables.items()
        if any(map(compare_pairing, by_goal.values()))
    }


def build_real_tables_section(run: Run) -> Section:
    tables = select_real_cases(run)
    measurements = {name: flatten_cases(tables[name].values()) for name in require_measured(tables)}
    representatives = [results[0] for results in measurements.values()]
    goals = list_goals(result for results in measurements.values() for result in results)
    features = _format_range([f"{result.n:,}" for result in representatives])
    sorted_conditions = sorted(result.condition or 1 for result in representatives)
    conditions = _format_range([*map(format_condition, sorted_conditions)])
    comparisons = {
        goal: [compare_pairing(by_goal.get(goal, {})) for by_goal in tables.values()]
        for goal in goals
    }
    count = f"{len(tables)} real table{'s' if len(tables) > 1 else ''}"
    wins = _describe_descent_wins(comparisons)
    sources = dict.fromkeys(escape_markdown(result.data.source) for result in representatives)
    rows = []
    for index, (name, first) in enumerate(zip(tables, representatives, strict=True)):
        winners = [str(comparisons[goal][index] or "undecided") for goal in goals]
        condition = format_condition(first.condition)
        rows.append([name, format_problem_shape(first), condition, *winners])
    return Section(
        "Who wins on real tables with few features?",
        f"On {count}, with {features} features and a condition number κ of {conditions}, descent "
        f"**{wins}**.{_describe_fallbacks(measurements)}",
        Chart(
            "real_tables",
            f"On {count}, descent {wins}",
            "The time of a whole fit. A hollow mark stopped without meeting the goal.",
            partial(_draw_times, tables, goals),
            timings=[
                fit for pairs in comparisons.values() for p in pairs if p for fit in p.timings
            ],
        ),
        Table(
            "The normal equation against descent",
            ["table", "m × n", "κ", *(f"for {GOAL_LABELS[goal]}" for goal in goals)],
            rows,
        ),
        f"The data are: {'; '.join(sources)}. Each level of a category has a column of its "
        "own, and a fifth of the rows is held out. κ is that of the standardized columns, "
        "excluding those that are exactly dependent.",
        *(
            build_results_table(f"Every solver on {name}", fits)
            for name, fits in measurements.items()
            if fits[0].scenario == Scenario.REAL_TABLES
        ),
        verdict=f"On {count} with few features ({features}), descent **{wins}**.",
    )


def _describe_fallbacks(measurements: Mapping[str, list[Measurement]]) -> str:
    methods = [
        next((get_fallback_name(fit) for fit in fits if fit.solver == NORMAL_EQUATION), "")
        for fits in measurements.values()
    ]
    if not any(methods):
        return ""
    names = join_phrases([escape_markdown(method) for method in dict.fromkeys(methods) if method])
    count = "all" if all(methods) else sum(map(bool, methods))
    return (
        f" On {count} of them XᵀX was too ill-conditioned, so `NormalEquation` fell back to "
        f"{names}, and its time includes that."
    )


def _format_range(ascending: list[str]) -> str:
    return " to ".join(dict.fromkeys([ascending[0], ascending[-1]]))


def _describe_descent_wins(comparisons: Mapping[GoalKind, list[PairwiseComparison | None]]) -> str:
    """Return text that completes “descent …”."""
    winners = {goal: [pair.winner for pair in pairs if pair] for goal, pairs in comparisons.items()}
    win_counts = {goal: winners[goal].count("iterative") for goal in winners}
    if not any(win_counts.values()):
        has_tie = any("tie" in names for names in winners.values())
        return "never beat the exact solver" + (", and at best tied" if has_tie else "")
    counts = [f"{count or 'none'} for {GOAL_LABELS[goal]}" for goal, count in win_counts.items()]
    return f"beat the exact solver on {', and on '.join(counts)}"


def _draw_times(tables: CasesByTable, goals: list[GoalKind], canvas: Canvas) -> None:
    height = 1.2 + 0.55 * len(tables)
    axes = canvas.create_panels(len(goals), height=height, sharex=True, sharey=True)
    labels = []
    for row, (name, by_goal) in enumerate(tables.items()):
        for ax, goal in zip(axes, goals, strict=True):
            case = by_goal.get(goal, {})
            for solver in (NORMAL_EQUATION, *DESCENT_SOLVERS, *list_user_solvers(case.values())):
                if solver in case and case[solver].rounds:
                    style = get_marker_style(case[solver], markersize=11)
                    ax.plot([], [], **style)  # a filled legend marker
                    style["label"] = None
                    if not case[solver].is_correct:
                        style["markerfacecolor"] = "white"
                    ax.plot(case[solver].seconds, row, **style)
        first = get_first_measurement(next(iter(by_goal.values())))
        labels.append(f"{name}\nn = {first.n:,}, κ = {format_condition(first.condition)}")
    for ax, goal in zip(axes, goals, strict=True):
        set_row_labels(ax, labels)
        ax.set_title(GOAL_LABELS[goal].capitalize())
        set_time_axis(ax, "x")
