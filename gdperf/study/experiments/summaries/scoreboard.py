"""The scoreboard: gdperf against the fastest baseline on every kind of input, with its losses."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from gdperf.study.experiments import Canvas, Chart, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison, result_tables
from gdperf.study.experiments.shared.baselines import format_absence_note, list_absent_baselines
from gdperf.study.experiments.shared.problem_cases import describe_problem, is_small
from gdperf.study.experiments.shared.speedups import (
    DEFAULT_SOLVER,
    SpeedupResult,
    Speedups,
    compute_speedups,
)
from gdperf.study.goals import GDPERF_DIGITS
from gdperf.study.report.canvas import GRAY
from gdperf.study.report.charts import set_log_axis, set_row_labels
from gdperf.study.report.document import require_measured
from gdperf.study.results.formatting import format_duration, format_memory, format_ratio

_NEGLIGIBLE_SECONDS = 0.01
_LSTSQ_BASELINES = ("lstsq", "gelsy", "NumPy lstsq", "LinearRegression")
_PLAIN_ARRAY = "its own time on a plain array"
_RESULT_STYLES: dict[SpeedupResult, dict[str, Any]] = {
    "faster": {"color": "#0072B2", "marker": "o", "label": "gdperf is faster"},
    "tie": {"color": GRAY, "marker": "s", "label": "a tie"},
    "slower": {"color": "#D55E00", "marker": "v", "label": "gdperf is slower"},
}
_ARRAY_SCENARIOS = {
    Scenario.RACE: "tall, dense arrays",
    Scenario.CONDITIONED: "arrays with κ = 10,000",
    Scenario.FLOAT32: "float32 arrays, whatever the baseline's digits",
    Scenario.WIDE: "wide arrays",
    Scenario.MANY_TARGETS: "many targets",
    Scenario.SPARSE: "sparse matrices",
    Scenario.SPARSE_ONE_HOT: "one-hot sparse matrices",
}


# The scoreboard lists their unranked results; those of other scenarios are in their own sections.
_SCENARIOS_WITHOUT_SECTION = (
    *(Scenario.CONDITIONED, Scenario.FLOAT32, Scenario.WIDE, Scenario.MANY_TARGETS),
    *(Scenario.CATEGORIES, Scenario.ONE_HOT, Scenario.TABLE),
)


class ScoreboardRow(NamedTuple):
    input_kind: str
    speedups: Speedups
    fixed_baseline: str = ""  # empty if the comparison is with the fastest of all baselines
    absent_baselines: Sequence[str] = ()

    @property
    def baseline_label(self) -> str:
        is_array = self.fixed_baseline == _PLAIN_ARRAY
        return _PLAIN_ARRAY if is_array else self.speedups.format_baseline_names()

    @property
    def losses(self) -> Speedups:
        return Speedups(speedup for speedup in self.speedups if speedup.result == "slower")

    @property
    def result(self) -> str:
        results = [speedup.result for speedup in self.speedups]
        if len(set(results)) == 1:
            return results[0]
        return ", ".join(f"{results.count(key)} {key}" for key in _RESULT_STYLES if key in results)


def _build_rows(run: Run) -> list[ScoreboardRow]:
    """Return a row for every kind of input, including those with no speedups."""

    def build_row(kind: str, scenario: Scenario, candidate: str = DEFAULT_SOLVER) -> ScoreboardRow:
        cases = run.group_by_case(scenario)
        speedups = compute_speedups(cases, candidate)
        return ScoreboardRow(kind, speedups, absent_baselines=list_absent_baselines(cases))

    rows, small = [], Speedups()
    for scenario, kind in _ARRAY_SCENARIOS.items():
        row = build_row(kind, scenario)
        if large := Speedups(pair for pair in row.speedups if not is_small(pair.candidate)):
            small += [pair for pair in row.speedups if is_small(pair.candidate)]
        rows.append(row._replace(speedups=large or row.speedups))

    numeric = run.group_by_case(Scenario.SMALL, design="numeric")
    against_lstsq = compute_speedups(numeric, baselines=_LSTSQ_BASELINES)
    compare_form = partial(compute_speedups, run.group_by_case(Scenario.FORMS), baselines=["array"])
    arrow = Speedups(compare_form("Arrow") + compare_form("Arrow in batches"))
    dummies = compute_speedups(run.group_by_case(Scenario.ONE_HOT), "get_dummies", [DEFAULT_SOLVER])
    return [
        *rows,
        build_row("frames with categories", Scenario.CATEGORIES),
        build_row("one-hot arrays", Scenario.ONE_HOT),
        build_row("Dask arrays", Scenario.CLUSTER),
        build_row("CSV files", Scenario.TABLE, "gdperf fit"),
        build_row("one epoch", Scenario.EPOCH_BY_FEATURES, "Numba epoch"),
        build_row("dependent or nearly dependent columns", Scenario.HARD),
        ScoreboardRow("small synthetic problems", small),
        build_row("House Prices", Scenario.SMALL),
        ScoreboardRow("House Prices, numeric, against lstsq", against_lstsq, "lstsq"),
        build_row("predict", Scenario.PREDICT),
        build_row("GradientDescent's fits", Scenario.DESCENT, "GradientDescent"),
        build_row("import and fit in a new process", Scenario.START_UP),
        build_row("the first fit after installing", Scenario.START_UP, "LeastSquares, compiling"),
        ScoreboardRow("Polars frames", compare_form("Polars"), _PLAIN_ARRAY),
        ScoreboardRow("Arrow tables", arrow, _PLAIN_ARRAY),
        ScoreboardRow("get_dummies frames", dummies, _PLAIN_ARRAY),
    ]


def _describe_absences(rows: Sequence[ScoreboardRow]) -> str:
    """Name each baseline that was not installed, with the inputs that it would have run on."""
    kinds = defaultdict(list)
    for row in rows:
        for name in row.absent_baselines:
            kinds[name].append(row.input_kind)
    return format_absence_note([f"{name} (on {'; '.join(kinds[name])})" for name in kinds])


def _describe_losses(row: ScoreboardRow) -> str:
    fit, baseline = min(row.losses, key=lambda speedup: speedup.ratio)
    case_count = len(row.speedups)
    frequency = f" in {len(row.losses)} of {case_count} cases" if case_count > 1 else ""
    problem = f" ({describe_problem(fit)})" if fit.m else ""
    return (
        f"- On **{row.input_kind}** it lost to {row.losses.format_baseline_names()}{frequency}. At "
        f"worst it took {format_duration(fit.seconds)} against "
        f"{format_duration(baseline.seconds)}{problem}."
    )


def _format_peak_memory(row: ScoreboardRow) -> str:
    peaks = [fit.memory for fit, _ in row.speedups if fit.memory is not None]
    in_another_process = row.speedups[0].candidate.scenario == Scenario.START_UP
    return "–" if in_another_process else format_memory(max(peaks, default=None))


def _draw_speedups(canvas: Canvas, rows: Sequence[ScoreboardRow]) -> None:
    (ax,) = canvas.create_panels(height=1.0 + (0.46 if canvas.narrow else 0.33) * len(rows))
    for result, style in _RESULT_STYLES.items():
        points = [
            (speedup.ratio, index)
            for index, row in enumerate(rows)
            for speedup in row.speedups
            if speedup.result == result
        ]
        if points:
            ax.plot(*zip(*points, strict=True), linestyle="", markersize=8, alpha=0.8, **style)
    ax.axvline(1, color="black", linewidth=1)
    labels = [
        row.input_kind + (", against an array" * (row.fixed_baseline == _PLAIN_ARRAY))
        for row in rows
    ]
    set_row_labels(ax, labels, size=11)
    set_log_axis(ax, "x", "speedup: the baseline's time over gdperf's", lambda ratio: f"{ratio:g}×")


def build_scoreboard_section(run: Run) -> Section:
    all_rows = _build_rows(run)
    # A single row would only repeat its own section.
    rows = require_measured((row for row in all_rows if row.speedups), min_count=2)
    scored_rows = require_measured(row for row in rows if not row.fixed_baseline)
    results = [speedup.result for row in scored_rows for speedup in row.speedups]
    losing_rows = [row for row in scored_rows if row.losses]
    score = (
        f"Against the fastest baseline of each case, gdperf won {results.count('faster')} of "
        f"{len(results)} benchmarks, tied {results.count('tie')} and lost {results.count('slower')}"
    )
    answer = f"{score}."
    if losing_rows:
        kinds = comparison.join_phrases(row.input_kind for row in losing_rows)
        answer += f" The losses were in some cases of {kinds}."
    loss_seconds = [loss.candidate.seconds for row in losing_rows for loss in row.losses]
    if count := sum(seconds < _NEGLIGIBLE_SECONDS for seconds in loss_seconds):
        answer += (
            f" In {count} of those it still took under {format_duration(_NEGLIGIBLE_SECONDS)}."
        )
    answer += _describe_absences(all_rows)

    summary = [
        [
            row.input_kind,
            row.baseline_label,
            format_ratio(row.speedups.mean_ratio),
            format_ratio(min(speedup.ratio for speedup in row.speedups)),
            row.result,
            _format_peak_memory(row),
        ]
        for row in rows
    ]
    details = [
        [
            row.input_kind,
            describe_problem(speedup.candidate),
            format_duration(speedup.candidate.seconds),
            f"{speedup.candidate.digits:.1f}",
            "a plain array"
            if row.fixed_baseline == _PLAIN_ARRAY
            else comparison.format_solver_name(speedup.baseline),
            format_duration(speedup.baseline.seconds),
            str(speedup),
            speedup.candidate.method or "–",
        ]
        for row in rows
        for speedup in row.speedups
    ]
    cases = chain.from_iterable(map(run.group_by_case, _SCENARIOS_WITHOUT_SECTION))
    return Section(
        "Where does gdperf win, and where does it lose?",
        answer,
        Chart(
            "scoreboard",
            score,
            "Each point is one problem. Right of the line gdperf is the faster. A row that "
            "names a fixed baseline is not counted in the title.",
            lambda canvas: _draw_speedups(canvas, rows),
            timings=[timing for row in rows for timing in row.speedups.timings],
        ),
        "\n".join(map(_describe_losses, losing_rows)),
        "The rules favor the baselines. gdperf's time includes validating its input, fitting "
        f"the intercept and verifying its solution, and it must reach {GDPERF_DIGITS} digits "
        "where the data determines them. A baseline needs 6 digits, and the one-liners check "
        "nothing. A speedup is the baseline's time over gdperf's, so below 1× it is a loss, "
        "and a difference within the noise of the rounds is a tie.",
        Table(
            "Each kind of input",
            ["input", "baseline", "mean speedup", "minimum", "result", "peak extra memory"],
            summary,
        ),
        Table(
            "Every benchmark",
            ["input", "problem", "gdperf", "digits", "baseline", "time", "speedup", "method"],
            details,
        ),
        *result_tables.build_unranked_tables(cases),
        verdict=answer,
    )
