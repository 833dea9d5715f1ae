"""The section on the table that the user gave with `--data`."""

from gdperf.study.experiments import Run, Scenario, Section
from gdperf.study.experiments.shared.comparison import (
    GOAL_LABELS,
    format_condition,
    format_problem_shape,
)
from gdperf.study.experiments.shared.parameter_charts import (
    build_single_case_chart,
    select_solver_results,
)
from gdperf.study.experiments.shared.result_tables import build_results_table
from gdperf.study.report.document import escape_markdown, require_measured


def build_user_table_section(run: Run) -> Section:
    results = require_measured(select_solver_results(run.select_measurements(Scenario.USER_TABLE)))
    first = results[0]
    chart = build_single_case_chart("user_table", results, f"On {first.data.source}, ")
    finding = f"{escape_markdown(chart.title)}."
    condition = f", at κ = {format_condition(first.condition)}" if first.condition else ""
    return Section(
        "Which solver is fastest on your table?",
        f"{finding} The goal was {GOAL_LABELS[first.goal]}. The fitted rows and features were "
        f"{format_problem_shape(first)}{condition}.",
        chart,
        build_results_table("Every solver on your table", results),
        verdict=finding,
    )
