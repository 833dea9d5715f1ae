"""The section on sparse data, where XᵀX may not fit in memory."""

from collections.abc import Sequence

from gdperf.study.experiments import Canvas, Chart, Measurement, Run, Scenario, Section
from gdperf.study.experiments.shared import problem_cases, result_tables
from gdperf.study.experiments.shared.comparison import Case, format_solver_name
from gdperf.study.experiments.shared.saved_values import Results
from gdperf.study.experiments.shared.speedups import DEFAULT_SOLVER, compute_speedups
from gdperf.study.report.charts import draw_curve, draw_power_law, set_log_axis, set_time_axis
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_memory

_MIN_MEMORY_BYTES = 1e6  # a lower peak is within the noise of the allocator


class ResidualCheck(Results):
    """Only format 1 saved this: it validated the residual, and not the fitted values."""

    residual: float


def _draw_sparse(canvas: Canvas, measurements: Sequence[Measurement]) -> None:
    seconds, memory = canvas.create_panels(2)
    for solver in dict.fromkeys(result.solver for result in measurements):
        results = [result for result in measurements if result.solver == solver]
        draw_curve(seconds, results, "n")
        draw_curve(memory, results, "n", lambda fit, _: max(fit.memory or 0, _MIN_MEMORY_BYTES))
    widest = max(result.n for result in measurements)
    if widest >= 30_000:
        draw_power_law(memory, 10_000, widest, 8 * widest**2, 2, "XᵀX alone")
    set_time_axis(seconds)
    set_log_axis(memory, "y", "extra memory", format_memory)
    for ax in (seconds, memory):
        set_log_axis(ax, "x", "features n")


def _describe_one_hot_cases(cases: Sequence[Case]) -> str:
    """Return a sentence for each case that has a speedup, after a space."""
    return "".join(
        f" On real one-hot data ({problem_cases.describe_problem(speedup.candidate)}), it was "
        f"{speedup.describe_result(format_solver_name(speedup.baseline))}."
        for speedup in compute_speedups(cases)
    )


def build_sparse_section(run: Run) -> Section:
    cases = run.group_by_case(Scenario.SPARSE)
    # Select the entry count that was measured on the most shapes; on a tie, the largest.
    sizes = require_measured(
        problem_cases.ProblemCase.read_case(fit).entry_count for fit, _ in compute_speedups(cases)
    )
    entries = max(sizes, key=lambda entries: (sizes.count(entries), entries))
    measurements = run.select_measurements(Scenario.SPARSE, entries=entries)
    speedups = compute_speedups(run.group_by_case(Scenario.SPARSE, entries=entries))

    comparison = speedups.describe_mean("the fastest baseline")
    answer = f"With {entries:,} entries, LeastSquares was {comparison}."
    own_fits = select_correct(run.select_measurements(Scenario.SPARSE, DEFAULT_SOLVER))
    widest = max(own_fits, key=lambda fit: fit.n)
    if widest.memory is not None and widest.memory < 8 * widest.n**2:
        answer += (
            f" It fitted {widest.n:,} features in {format_duration(widest.seconds)} and "
            f"{format_memory(widest.memory)}, where XᵀX alone would take "
            f"{format_memory(8 * widest.n**2)}."
        )
    one_hot_cases = run.group_by_case(Scenario.SPARSE_ONE_HOT)
    answer += _describe_one_hot_cases(one_hot_cases)
    cases += one_hot_cases
    if any(map(ResidualCheck.find_results, measurements)):
        criterion = (
            "A fit counted as correct if its residual was within a millionth of the minimum."
        )
    else:
        criterion = (
            "A fit counts as correct if its fitted values have six digits. On scaled columns, lsmr "
            "gets the loosest tolerance that reaches them, which no user could know in advance."
        )
    return Section(
        "What happens on sparse data?",
        answer,
        Chart(
            "sparse",
            f"On sparse data LeastSquares is {speedups.format_mean()} as fast as the "
            "fastest baseline",
            f"X has {entries:,} entries, spread unevenly over the columns like word counts. "
            "Only correct solutions are plotted.",
            lambda canvas: _draw_sparse(canvas, measurements),
            overlay=True,
            timings=measurements,
        ),
        criterion,
        result_tables.build_timing_table("Time on sparse data", cases),
        *result_tables.build_unranked_tables(cases),
    )
