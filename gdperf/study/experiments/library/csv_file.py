"""The section on the time from a CSV file to coefficients."""

from gdperf.study.experiments import Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.speedups import Speedups, compute_speedups
from gdperf.study.report.document import require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_memory


def build_csv_section(run: Run) -> Section:
    cases = run.group_by_case(Scenario.TABLE)
    speedups = Speedups(require_measured(compute_speedups(cases, "gdperf fit")))
    rows = [
        [
            comparison.format_problem_shape(result),
            comparison.format_solver_name(result),
            format_duration(result.seconds),
            format_memory(result.memory),
        ]
        for result in select_correct(comparison.flatten_cases(cases))
    ]
    return Section(
        "How long from a CSV file to coefficients?",
        f"From start to exit, `gdperf fit` was {speedups.describe_mean()}.",
        "Each is a whole process, on a file of numbers with every digit written out.",
        Table("From a CSV file", ["m × n", "process", "time", "peak memory"], rows),
    )
