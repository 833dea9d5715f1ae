"""The second half of the textbook's claim: with many features, descent is faster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gdperf.study.experiments import Case, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.crossover.analysis import (
    Crossover,
    CrossoverCase,
    describe_crossover,
    describe_interval,
    find_crossover,
)
from gdperf.study.experiments.crossover.chart import MapPanel, draw_map
from gdperf.study.experiments.real_wide.lag_sweep import select_lag_cases
from gdperf.study.experiments.shared.comparison import (
    GOAL_DEFINITIONS,
    GOAL_LABELS,
    flatten_cases,
    format_condition,
    format_problem_shape,
    get_first_measurement,
    join_phrases,
    list_user_solvers,
)
from gdperf.study.experiments.shared.pairwise import (
    NORMAL_EQUATION,
    PAIRING_DEFINITIONS,
    PRACTICAL,
    TEXTBOOK,
    THIRD_METHOD,
    PairwiseComparison,
    compare_pairing,
)
from gdperf.study.experiments.shared.reach import (
    REACH_DEFINITION,
    compare_by_reach,
    find_fastest_reach,
    group_verified_cases,
)
from gdperf.study.goals import GoalKind
from gdperf.study.report.document import Block, escape_markdown, require_measured
from gdperf.study.results.formatting import format_duration, format_memory, format_outcome
from gdperf.study.results.timing_statistics import find_winners

_PURPOSES: dict[GoalKind, str] = {
    "predictions": "to predict as well as the exact fit",
    "coefficients": "to match the exact fit to six digits",
}

_METHOD = (
    "κ, the condition number, measures how nearly the columns of X are linearly dependent: it is 1 "
    "if they are uncorrelated, and grows without limit with their correlation. It hardly affects "
    "the time of the normal equation, but descent needs more epochs as it grows.",
    "The synthetic rows are drawn at random from a Gaussian population with the stated κ. The true "
    "coefficients explain four fifths of the variance of y, mostly along the strong directions, "
    "which favors descent. No solver sees the held-out rows, and each pays for its own setup. Each "
    "descent has an epoch limit, which is meant to lie past the point where it has lost. The small "
    "marks are sizes that the run added to narrow down a change of winner.",
)

type CasesByCondition = Mapping[float, Sequence[Case]]  # by requested κ, each sorted by n
type Sweeps = Mapping[float, Sequence[PairwiseComparison]]  # likewise


class Setting(NamedTuple):
    m: int
    goal: GoalKind


def build_crossover_section(run: Run) -> Section:
    all_cases = group_verified_cases(run, Scenario.CROSSOVER)
    decided = require_measured(filter(compare_pairing, all_cases), 2)
    cases: dict[Setting, dict[float, list[Case]]] = defaultdict(dict)
    for case in sorted(decided, key=lambda case: _get_sort_key(get_first_measurement(case))):
        goal, m, condition = _get_sort_key(get_first_measurement(case))
        cases[Setting(m, goal)].setdefault(condition, []).append(case)
    sweeps = {setting: _compare_cases(cases[setting], compare_pairing) for setting in cases}

    # The main chart uses the row count measured with the most features; a second shows the rest.
    _, m = max((fit.n, fit.m) for fit in flatten_cases(decided))
    settings = sorted(cases, key=lambda setting: (setting.m, [*GOAL_LABELS].index(setting.goal)))
    main = [setting for setting in settings if setting.m == m]
    others = [setting for setting in settings if setting.m != m]
    blocks: list[Block] = [
        Chart(
            "crossover",
            f"Who won, by the number of features, with {m:,} rows",
            "Each mark is a measured case, in the shape of its winner and labeled with the "
            "speedup. “>” is a lower bound, as the loser had not finished or the rounds were "
            "noisy, and “missed” means that it stopped short of the goal. The rows that name a "
            "condition number κ are synthetic; a higher κ means more strongly correlated columns.",
            partial(draw_map, _build_main_panels(run, {key.goal: cases[key] for key in main})),
            timings=_list_timings(sweeps[setting] for setting in main),
        ),
        GOAL_DEFINITIONS,
        PAIRING_DEFINITIONS,
        REACH_DEFINITION,
        *_METHOD,
        _build_interval_table(sweeps, main + others),
    ]
    if others:
        panels = [
            MapPanel(
                f"{GOAL_LABELS[goal].capitalize()}, {rows:,} rows",
                _label_rows(cases[Setting(rows, goal)]),
                TEXTBOOK,
            )
            for rows, goal in others
        ]
        title = "Who won the textbook's pairing, with other numbers of synthetic rows"
        caption, timings = "The same map.", _list_timings(sweeps[setting] for setting in others)
        draw = partial(draw_map, panels)
        blocks.append(Chart("crossover_by_rows", title, caption, draw, timings=timings))
    blocks.append(_build_case_table(run, all_cases))
    answer = [
        f"For {GOAL_LABELS[setting.goal]}, with {m:,} synthetic rows, descent "
        f"{_describe_each_condition(sweeps[setting])}."
        for setting in main
    ]
    answer += _describe_other_pairings(run, cases.get(Setting(m, "predictions"), {}))
    return Section(
        "Where does descent overtake the normal equation?",
        " ".join([*answer, *_describe_user_results(all_cases)]),
        *blocks,
        verdict=_format_verdict(m, {setting.goal: sweeps[setting] for setting in main}),
    )


def _compare_cases(
    cases: CasesByCondition, compare: Callable[[Case], PairwiseComparison | None]
) -> Sweeps:
    sweeps = {condition: list(filter(None, map(compare, cases[condition]))) for condition in cases}
    return {condition: sweep for condition, sweep in sweeps.items() if sweep}


def _list_timings(all_sweeps: Iterable[Sweeps]) -> list[Measurement]:
    pairs = [pair for sweeps in all_sweeps for sweep in sweeps.values() for pair in sweep]
    return [fit for pair in pairs for fit in pair.timings]


def _label_rows(cases: CasesByCondition) -> dict[str, Sequence[Case]]:
    return {f"κ = {condition:,g}": sweep for condition, sweep in cases.items()}


def _build_main_panels(run: Run, cases: Mapping[GoalKind, CasesByCondition]) -> list[MapPanel]:
    rows = {goal: _label_rows(cases[goal]) for goal in cases}
    if "predictions" in rows and (lag_cases := select_lag_cases(run)):
        rows["predictions"]["real lags"] = lag_cases
    panels = [MapPanel(f"The textbook's pairing: {goal}", rows[goal], TEXTBOOK) for goal in rows]
    prediction_rows = rows.get("predictions", {})
    if any(THIRD_METHOD in case for sweep in prediction_rows.values() for case in sweep):
        panels.append(MapPanel("The practical pairing: predictions", prediction_rows, PRACTICAL))
        panels.append(MapPanel("With the third method: predictions", prediction_rows, None))
    return panels


def _describe_other_pairings(run: Run, cases: CasesByCondition) -> list[str]:
    timed = {key: [case for case in cases[key] if THIRD_METHOD in case] for key in cases}
    reach = _compare_cases(timed, partial(compare_by_reach, run))
    practical = _compare_cases(timed, partial(compare_pairing, pairing=PRACTICAL))
    if not (reach and practical):
        return []
    return [
        f"Counting only its time to reach the same predictions, it {_summarize_sweeps(reach)}.",
        f"In the practical pairing, the best iterative method {_summarize_sweeps(practical)}.",
    ]


def _get_sort_key(measurement: Measurement) -> tuple[GoalKind, int, float]:
    return measurement.goal, measurement.m, CrossoverCase.read_case(measurement).condition


def _describe_each_condition(sweeps: Sweeps) -> str:
    """Describe the crossover interval of each κ, grouping those with equal intervals."""
    by_interval = defaultdict(list)
    for condition, sweep in sweeps.items():
        by_interval[describe_crossover(sweep)].append(f"{condition:,g}")
    return "; it ".join(
        f"**{interval}** at κ = {join_phrases(conditions)}"
        for interval, conditions in by_interval.items()
    )


def _summarize_sweeps(sweeps: Sweeps) -> str:
    """Return text that completes “descent …”, summarized over every κ."""
    bounds = {condition: find_crossover(comparisons) for condition, comparisons in sweeps.items()}
    crossed = [condition for condition in bounds if bounds[condition].first_win]
    if not crossed:
        comparisons = [pair for sweep in sweeps.values() for pair in sweep]
        comparisons.sort(key=lambda pair: pair.n)
        return describe_interval(Crossover(None, None), comparisons)
    low = min(bounds[condition].last_loss or 0 for condition in crossed)
    high = max(bounds[condition].first_win or 0 for condition in crossed)
    size_range = (f"somewhere between {low:,} and" if low else "by") + f" {high:,} features"
    if len(crossed) == len(bounds):
        return f"became faster {size_range}"
    conditions = f"κ = {join_phrases([f'{c:,g}' for c in crossed])}"
    if crossed == sorted(bounds)[: len(crossed)]:
        conditions = f"the lowest condition number{'s' * (len(crossed) > 1)}, {conditions}"
    return f"became faster only at {conditions}, {size_range}"


def _format_verdict(m: int, sweeps: Mapping[GoalKind, Sweeps]) -> str:
    crossed = {
        goal: [find_crossover(comparisons).first_win for comparisons in by_condition.values()]
        for goal, by_condition in sweeps.items()
    }
    always_crossed = [goal for goal in crossed if all(crossed[goal])]
    confirmation = "On **synthetic data**, descent was faster on wide tables, as the textbook says"
    if len(always_crossed) == len(crossed):
        opening = confirmation
    elif always_crossed == ["predictions"]:
        qualifier = "mainly" if any(crossed["coefficients"]) else "only"
        opening = f"{confirmation}, but {qualifier} for predictions"
    elif any(map(any, crossed.values())):
        opening = "On **synthetic data**, descent was faster on some wide tables, but not on all"
    else:
        opening = (
            "On **synthetic data**, descent did not overtake the normal equation at these sizes"
        )
    parts = [f"{_PURPOSES[goal]}, it **{_summarize_sweeps(sweeps[goal])}**" for goal in sweeps]
    setting = f"With {m:,} rows, and counting the time to decide when to stop"
    return f"{opening}. {setting}: {'; '.join(parts)}."


def _describe_user_results(cases: Sequence[Case]) -> list[str]:
    sentences = []
    for solver in list_user_solvers(flatten_cases(cases)):
        solver_cases = [case for case in cases if solver in case]
        win_count = sum(case[solver] in find_winners(case.values()) for case in solver_cases)
        sentences.append(
            f"{escape_markdown(solver)} was the fastest, or tied, in {win_count} of its "
            f"{len(solver_cases)} cases."
        )
    return sentences


def _build_interval_table(sweeps: Mapping[Setting, Sweeps], settings: Sequence[Setting]) -> Table:
    rows = [
        [
            f"{setting.m:,}",
            GOAL_LABELS[setting.goal],
            f"{condition:,g}",
            describe_crossover(comparisons),
        ]
        for setting in settings
        for condition, comparisons in sweeps[setting].items()
    ]
    return Table("Every crossover", ["rows", "goal", "κ", "descent"], rows)


def _build_case_table(run: Run, cases: Sequence[Case]) -> Table:
    user_solvers = list_user_solvers(flatten_cases(cases))
    rows = []
    for case in sorted(cases, key=lambda case: _get_sort_key(get_first_measurement(case))):
        first, comparison = get_first_measurement(case), compare_pairing(case)
        descent = comparison.iterative if comparison else None
        pair = (comparison.direct, comparison.iterative) if comparison else ()
        stopped = f"not by {format_duration(descent.seconds)}" if descent else "–"
        rows.append(
            [
                GOAL_LABELS[first.goal],
                format_problem_shape(first),
                format_condition(first.condition),
                str(comparison or "undecided"),
                format_outcome(case.get(NORMAL_EQUATION)),
                format_outcome(find_fastest_reach(run, case)),
                format_outcome(descent) if descent and descent.is_correct else stopped,
                f"{descent.epochs:,}" if descent and descent.epochs else "–",
                " / ".join(format_memory(result.memory) for result in pair) or "–",
                *(format_outcome(case.get(solver)) for solver in user_solvers),
            ]
        )
    header = ["goal", "m × n", "κ", "winner", "normal equation"]
    header += ["descent reached the goal", "descent stopped", "epochs"]
    return Table("Every case of the map", [*header, "memory of each", *user_solvers], rows)
