"""The section that compares each user solver with the fastest other solver in each case."""

from collections import Counter

from gdperf.study.experiments import Case, Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.accuracy.error_curves import is_error_curve
from gdperf.study.experiments.shared import comparison
from gdperf.study.experiments.shared.baselines import describe_absent_baselines
from gdperf.study.report.document import escape_markdown, require_measured
from gdperf.study.results.formatting import format_duration, format_outcome
from gdperf.study.results.timing_statistics import find_winners
from gdperf.study.results.uncertainty import estimate_mean_ratio, estimate_ratio
from gdperf.study.solver_specs.registry import BASELINE_SOLVERS, GDPERF_SOLVERS


def build_user_solvers_section(run: Run) -> Section:
    sentences, tables = [], []
    for solver in require_measured(comparison.list_user_solvers(run.measurements)):
        cases = [case for scenario in Scenario for case in run.group_by_case(scenario)]
        cases = [case for case in cases if solver in case and not is_error_curve(case[solver])]
        entries = [(case[solver], _find_fastest_builtin(case)) for case in cases]
        if entries:
            absences = describe_absent_baselines(cases)
            sentences.append(_summarize_solver(solver, entries) + absences)
            rows = [_format_row(result, baselines) for result, baselines in entries]
            header = ["case", "its time", "fastest baseline", "baseline time", "reason for failure"]
            tables.append(Table(f"Every case of {solver}", header, rows))
    answer = " ".join(require_measured(sentences))
    return Section("How did your solver do?", answer, *tables, verdict=answer)


def _find_fastest_builtin(case: Case) -> list[Measurement]:
    return find_winners(case[name] for name in case if name in GDPERF_SOLVERS + BASELINE_SOLVERS)


def _summarize_solver(solver: str, entries: list[tuple[Measurement, list[Measurement]]]) -> str:
    correct_count = sum(result.is_correct for result, _ in entries)
    score = f"{correct_count} of {len(entries)}"
    text = f"Your solver {escape_markdown(solver)} was correct in **{score}** cases"
    if failures := Counter(fit.status for fit, _ in entries if not fit.is_correct):
        counts = [f"{count} {status}" for status, count in failures.items()]
        text += f" ({comparison.join_phrases(counts)})"
    pairs = [
        (result, baselines[0])
        for result, baselines in entries
        if result.is_correct and result.rounds and baselines
    ]
    if pairs:
        win_count = sum(fit in find_winners([fit, baseline]) for fit, baseline in pairs)
        ratio = estimate_mean_ratio(estimate_ratio(fit, baseline) for fit, baseline in pairs)
        text += (
            f" and fastest or tied in **{win_count}**; where correct, it typically took "
            f"{ratio.format()} as long as the fastest other solver"
        )
    return text + "."


def _format_row(measurement: Measurement, baselines: list[Measurement]) -> list[str]:
    return [
        f"{measurement.scenario.replace('_', ' ')}: {measurement.case_label}".removesuffix(": "),
        format_outcome(measurement),
        comparison.format_solver_name(baselines[0]) if baselines else "–",
        format_duration(baselines[0].seconds) if baselines else "–",
        "" if measurement.is_correct else comparison.explain_failure(measurement),
    ]
