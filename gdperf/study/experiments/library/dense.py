"""Sections that benchmark gdperf against baselines on dense arrays."""

from collections.abc import Sequence
from statistics import median_high

from gdperf.study.experiments import Canvas, Case, Chart, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import baselines, comparison, result_tables
from gdperf.study.experiments.shared.pairwise import NORMAL_EQUATION
from gdperf.study.experiments.shared.problem_cases import describe_problem, is_small
from gdperf.study.experiments.shared.speedups import (
    DEFAULT_SOLVER,
    Speedups,
    compute_speedups,
    format_instruction_note,
)
from gdperf.study.report.charts import get_style, set_log_axis, set_row_labels
from gdperf.study.report.document import Block, require_measured, select_correct
from gdperf.study.results.formatting import format_memory, format_outcome
from gdperf.study.results.timing_statistics import find_winners


def _draw_relative_times(canvas: Canvas, cases: Sequence[Case]) -> None:
    (ax,) = canvas.create_panels(height=1.6 + 0.36 * len(cases))
    for row, case in enumerate(cases):
        reference_seconds = case[DEFAULT_SOLVER].seconds
        for result in select_correct(case.values()):
            if result.solver != DEFAULT_SOLVER:
                style = get_style(result.solver, markersize=9, linestyle="")
                ratios = [seconds / reference_seconds for seconds in result.rounds]
                ax.hlines(row, min(ratios), max(ratios), color=style["color"])
                ax.plot(result.seconds / reference_seconds, row, **style)
    ax.axvline(1, color="black", label=DEFAULT_SOLVER)
    labels = [describe_problem(case[DEFAULT_SOLVER]) for case in cases]
    if canvas.narrow:
        labels = [label.replace(", κ", "\nκ") for label in labels]
    set_row_labels(ax, labels, size=11)
    set_log_axis(ax, "x", "time, as a multiple of gdperf's", lambda ratio: f"{ratio:g}×")


def _describe_memory(speedups: Speedups) -> str:
    def compute_fraction(result: Measurement) -> float:
        return (result.memory or 0) / (8 * result.m * result.n)

    results = [fit for fit, _ in speedups if fit.memory is not None]
    if not results:
        return ""
    largest = max(results, key=compute_fraction)
    median = median_high(map(compute_fraction, results))
    return (
        f"The extra memory that it took was {median:.1%} of the size of X in the median, and at "
        f"most {compute_fraction(largest):.1%}. That was {format_memory(largest.memory)} at "
        f"{comparison.format_problem_shape(largest)}, where XᵀX alone takes "
        f"{format_memory(8 * largest.n**2)}."
    )


def build_dense_section(run: Run) -> Section:
    all_cases = run.group_by_case(Scenario.RACE)
    cases = require_measured(case for case in all_cases if compute_speedups([case]))
    large = [case for case in cases if not is_small(case[DEFAULT_SOLVER])]
    cases = large or cases
    cases.sort(key=lambda case: (case[DEFAULT_SOLVER].n, case[DEFAULT_SOLVER].m))
    speedups = compute_speedups(cases)
    answer = (
        f"On {'large' if large else 'small'} dense arrays LeastSquares was "
        f"{speedups.describe_mean('the fastest baseline')}{format_instruction_note(run)}."
    )
    if sklearn_speedups := compute_speedups(cases, baselines=["LinearRegression"]):
        answer += f" It was **{sklearn_speedups.format_mean()}** as fast as LinearRegression."
    answer += baselines.describe_absent_baselines(cases)
    return Section(
        "How fast is LeastSquares on tall, dense data?",
        answer,
        Chart(
            "race",
            f"LeastSquares is {speedups.format_mean()} as fast as the fastest baseline",
            "Whole fits, in interleaved rounds. Only correct solutions are plotted. Baselines "
            "that copy X may be skipped on the larger shapes.",
            lambda canvas: _draw_relative_times(canvas, cases),
            timings=comparison.flatten_cases(cases),
        ),
        _describe_memory(speedups),
        result_tables.build_timing_table("Every solver's time on tall arrays", all_cases),
        *result_tables.build_unranked_tables(all_cases),
        verdict=answer,
    )


def build_small_and_hard_section(run: Run) -> Section:
    small, hard = run.group_by_case(Scenario.SMALL), run.group_by_case(Scenario.HARD)
    cases = require_measured(case for case in small + hard if DEFAULT_SOLVER in case)
    correct_count = sum(case[DEFAULT_SOLVER].is_correct for case in cases)
    sentences = [
        f"LeastSquares was correct on {correct_count} of {len(cases)} small or hard problems."
    ]
    baseline_label = "the fastest correct baseline"
    if speedups := compute_speedups(small):
        sentences.append(f"On House Prices it was {speedups.describe_mean(baseline_label)}.")
    if speedups := compute_speedups(hard):
        sentences.append(f"On the hard ones it was {speedups.describe_mean(baseline_label)}.")
    if speedups := compute_speedups(hard, baselines=[NORMAL_EQUATION]):
        comparison_text = speedups.describe_mean("gdperf's own NormalEquation")
        sentences.append(f"On ill-conditioned real features it was {comparison_text}.")

    rows = []
    for case in cases:
        fastest = " and ".join(map(comparison.format_solver_name, find_winners(case.values())))
        failed = [result for result in case.values() if result.status in ("wrong", "failed")]
        own, speedup = case[DEFAULT_SOLVER], next(map(str, compute_speedups([case])), "–")
        failures = ", ".join(map(comparison.format_solver_name, failed)) or "none"
        rows.append(
            [describe_problem(own), format_outcome(own), fastest or "none", speedup, failures]
        )
    header = ["problem", DEFAULT_SOLVER, "fastest", "speedup", "wrong, or failed"]
    return Section(
        "Does the speedup hold on small and hard problems?",
        " ".join(sentences) + baselines.describe_absent_baselines(cases),
        Table("Small and hard problems", header, rows),
        baselines.explain_cutoff_failure(run, comparison.flatten_cases(cases)),
        result_tables.build_timing_table("Every solver's time on them", cases),
        *result_tables.build_unranked_tables(small + hard),
    )


def build_predict_and_descent_section(run: Run) -> Section:
    predictions, descents = run.group_by_case(Scenario.PREDICT), run.group_by_case(Scenario.DESCENT)
    sentences = []
    blocks: list[Block] = []
    if speedups := compute_speedups(predictions):
        sentences.append(f"In predicting, LeastSquares was {speedups.describe_mean()}.")
        blocks.append(result_tables.build_timing_table("Time to predict", predictions))
    if speedups := compute_speedups(descents, "GradientDescent"):
        sentences.append(f"GradientDescent, with its defaults, was {speedups.describe_mean()}.")
        blocks += [
            result_tables.build_timing_table("Time to fit by iteration", descents),
            *result_tables.build_unranked_tables(descents),
        ]
    return Section(
        "How fast are predict and GradientDescent?", " ".join(require_measured(sentences)), *blocks
    )
