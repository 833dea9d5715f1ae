"""The tables of results that several sections show."""

from collections.abc import Iterable, Sequence

from gdperf.study.experiments import Measurement, Table
from gdperf.study.experiments.shared import comparison, problem_cases
from gdperf.study.report.charts import get_display_name
from gdperf.study.results.formatting import format_outcome
from gdperf.study.results.measurement import WHOLE_CASE
from gdperf.study.results.timing_statistics import rank_measurements


def build_results_table(title: str, measurements: Sequence[Measurement]) -> Table:
    """Return a table of every solver's result on one problem, for each goal."""
    rows = [
        [
            goal,
            comparison.format_solver_name(result),
            format_outcome(result),
            "–" if result.error is None else f"{result.digits:.1f}",
            comparison.format_rmse(result),
            f"{result.epochs:,}" if result.epochs else "–",
            result.method if result.is_correct else comparison.explain_failure(result),
        ]
        for goal in comparison.GOAL_LABELS
        for result in rank_measurements(result for result in measurements if result.goal == goal)
    ]
    header = ["goal", "solver", "time", "digits", "held-out RMSE", "epochs"]
    return Table(title, [*header, "method, or reason for failure"], rows)


def build_timing_table(title: str, cases: Sequence[comparison.Case]) -> Table:
    """Return a table with a row for each case and a column for each solver."""
    solvers = comparison.list_solvers(cases)
    rows = [
        [
            problem_cases.describe_problem(comparison.get_first_measurement(case)),
            *map(format_outcome, map(case.get, solvers)),
        ]
        for case in cases
        if case.keys() - {WHOLE_CASE}
    ]
    return Table(title, ["problem", *map(get_display_name, solvers)], rows)


def build_unranked_tables(cases: Iterable[comparison.Case]) -> list[Table]:
    """Return a table of the results that are not correct, with reasons, or [] if there are none."""
    rows = [
        [
            problem_cases.describe_problem(result),
            "every solver"
            if result.solver == WHOLE_CASE
            else comparison.format_solver_name(result),
            result.status,
            comparison.explain_failure(result),
        ]
        for result in comparison.flatten_cases(cases)
        if not result.is_correct
    ]
    header = ["problem", "solver", "result", "reason"]
    return [Table("Results that were not ranked, and why", header, rows)] if rows else []
