"""The section on the scenarios in the user's own test files, with a default chart for each."""

import re
from collections.abc import Container

from gdperf.study.experiment_registry import is_user_scenario
from gdperf.study.experiments import Chart, Measurement, Run, Section
from gdperf.study.experiments.shared.parameter_charts import (
    ParameterPlot,
    build_measurement_table,
    build_single_case_chart,
    list_varying_parameters,
    select_solver_results,
)
from gdperf.study.report.document import Block, escape_markdown, require_measured

_MAX_CHART_NAME_LENGTH = 100  # well within the limits of file systems


def build_user_experiments_section(run: Run) -> Section:
    scenarios = sorted(
        {item.scenario for item in run.measurements if is_user_scenario(item.scenario)}
    )
    blocks: list[Block] = []
    findings, chart_names = [], set[str]()
    for scenario in require_measured(scenarios):
        measurements = [item for item in run.measurements if item.scenario == scenario]
        charts = _build_charts(scenario, select_solver_results(measurements), chart_names)
        finding = charts[0].title if charts else f"In {scenario}, no solver was timed"
        findings.append(f"{escape_markdown(finding)}.")
        table = build_measurement_table(f"Every case of {scenario}", measurements)
        blocks += [f"#### {scenario}", *charts, table]
    answer = " ".join(findings)
    return Section("What did your experiments show?", answer, *blocks, verdict=answer)


def _build_charts(scenario: str, results: list[Measurement], used_names: set[str]) -> list[Chart]:
    """Return a chart for each parameter that varies, and add the charts' names to `used_names`."""
    subject, charts = f"In {scenario}, ", []
    parameters = list_varying_parameters(results)
    for parameter in parameters:
        name = _build_chart_name(f"{scenario} by {parameter}", used_names)
        used_names.add(name)
        charts.append(ParameterPlot(results, parameter, {}).build_time_chart(name, subject))
    if results and not parameters:
        name = _build_chart_name(scenario, used_names)
        used_names.add(name)
        charts.append(build_single_case_chart(name, results, subject))
    return charts


def _build_chart_name(text: str, used_names: Container[str]) -> str:
    """Return a new name that any file system accepts, and that no built-in chart has."""
    stem = "_".join(["experiment", *re.findall(r"[a-z0-9]+", text.lower())])
    stem = name = stem[:_MAX_CHART_NAME_LENGTH]
    suffix = 1
    while name in used_names:
        suffix += 1
        name = f"{stem}_{suffix}"
    return name
