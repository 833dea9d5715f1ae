"""The sections on a sweep of the user's own axes, and on peak memory against the features."""

from gdperf.study.experiments import Measurement, Run, Scenario, Section
from gdperf.study.experiments.cubic.steps import has_scaling_chart
from gdperf.study.experiments.shared.comparison import (
    GOAL_LABELS,
    format_problem_shape,
    format_solver_name,
    list_user_solvers,
)
from gdperf.study.experiments.shared.parameter_charts import (
    ParameterPlot,
    build_measurement_table,
    build_single_case_chart,
    list_varying_parameters,
    select_solver_results,
)
from gdperf.study.report.charts import MIN_PLOTTED_BYTES, compute_gram_bytes
from gdperf.study.report.document import escape_markdown, require_measured
from gdperf.study.report.outcome_curves import MEMORY
from gdperf.study.results.formatting import format_memory

_AXIS_LABELS = {"n": "features n", "m": "rows m", "condition": "condition number κ"}
_CHART_NAMES = {
    "n": "time_by_features",
    "m": "time_by_rows",
    "condition": "time_by_condition",
    "dtype": "time_by_dtype",
    "threads": "time_by_threads",
}
# Of the scaling scenario: the whole fits, the step that forms XᵀX, and the epochs.
_MEMORY_SOLVERS = ("inverse", "solve", "X.T @ X", "NumPy epoch", "Numba epoch")


def build_sweep_section(run: Run) -> Section:
    measurements = run.select_measurements(Scenario.SWEEP) or _select_uncharted_fits(run)
    results = require_measured(select_solver_results(measurements))
    charts = [
        ParameterPlot(results, parameter, _AXIS_LABELS).build_time_chart(_CHART_NAMES[parameter])
        for parameter in list_varying_parameters(results)
    ] or [
        build_single_case_chart(
            "time_by_solver", results, f"On {format_problem_shape(results[0])}, "
        )
    ]
    finding = f"{escape_markdown(charts[0].title)}."
    correct_count = sum(result.is_correct for result in results)
    return Section(
        "How did the solvers do in your sweep?",
        f"{finding} The goal was {GOAL_LABELS[results[0].goal]}, which **{correct_count} of "
        f"{len(results)}** fits met.",
        *charts,
        build_measurement_table("Every case of the sweep", measurements),
        verdict=f"Your sweep: {finding}",
    )


def _select_uncharted_fits(run: Run) -> list[Measurement]:
    """Return the scaling scenario's whole fits, if `--only` left a user's solver with no chart."""
    scaling = run.select_measurements(Scenario.SCALING)
    user_solvers = list_user_solvers(scaling)
    if not user_solvers or has_scaling_chart(run):
        return []
    return [result for result in scaling if result.solver in ("inverse", "solve", *user_solvers)]


def build_memory_section(run: Run) -> Section:
    results = _select_memory_results(run.select_measurements(Scenario.SWEEP))
    if not results:
        scaling = run.select_measurements(Scenario.SCALING)
        names = {*_MEMORY_SOLVERS, *list_user_solvers(scaling)}
        results = _select_memory_results([result for result in scaling if result.solver in names])
    plot = ParameterPlot(require_measured(results), "n", _AXIS_LABELS)
    last_case = [result for result in plot.select_last_case() if result.memory is not None]
    ranked = sorted(require_measured(last_case), key=lambda result: result.memory or 0)
    least, most = ranked[0], ranked[-1]
    peaks = f"was {_describe_memory(most)}"
    if least is not most:
        peaks = f"ranged from {_describe_memory(least)} to {_describe_memory(most)}"
    title = f"With {plot.describe_case(most)}, peak memory {peaks}"
    return Section(
        "How much memory does a fit need?",
        f"{escape_markdown(title)}, beyond the data. XᵀX alone has n² entries, which there take "
        f"**{format_memory(compute_gram_bytes(most))}**.",
        plot.build_chart(
            "memory",
            title,
            "The peak of resident memory during one call, beyond what was held before it. Less "
            f"than {format_memory(MIN_PLOTTED_BYTES)} is drawn as that much. The dotted line is "
            "the size of XᵀX.",
            MEMORY,
        ),
        "This is the textbook's other argument for descent. The normal equation holds XᵀX, so ten "
        "times the features need a hundred times the memory. An epoch of descent holds only "
        "vectors, of m and of n entries. Both also hold X, whose mn entries outnumber those of XᵀX "
        "for as long as there are more rows than features.",
    )


def _select_memory_results(measurements: list[Measurement]) -> list[Measurement]:
    """Return the solvers' results, or none unless memory was measured at two or more sizes."""
    results = select_solver_results(measurements)
    sizes = {result.n for result in results if result.memory is not None}
    return [result for result in results if result.n in sizes] if len(sizes) > 1 else []


def _describe_memory(result: Measurement) -> str:
    byte_count = result.memory or 0
    amount = format_memory(byte_count)
    if byte_count < MIN_PLOTTED_BYTES:
        amount = f"under {format_memory(MIN_PLOTTED_BYTES)}"
    return f"{amount} ({format_solver_name(result)})"
