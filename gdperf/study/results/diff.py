"""The regression gate: the differences between two runs, and whether the new run passes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import median
from typing import Literal, get_args

from gdperf.study.goals import RMSE_MARGIN
from gdperf.study.results import slowdown
from gdperf.study.results.formatting import format_duration, format_memory, format_ratio
from gdperf.study.results.measurement import WHOLE_CASE, Measurement
from gdperf.study.results.plain_benchmarks import is_plain_run
from gdperf.study.results.run import Run
from gdperf.study.results.slowdown import DEFAULT_SLOWDOWN_THRESHOLD, TimeRatio, TimingPair
from gdperf.study.results.storage import is_ranked
from gdperf.study.solver_specs.registry import is_user_solver

type FailingVerdict = Literal["slower", "broken", "less accurate", "missing"]
type OtherVerdict = Literal[
    "inconclusive", "more memory", "faster", "mended", "other data", "left out"
]
type DiffVerdict = FailingVerdict | OtherVerdict
type DiffOutcome = Literal["pass", "fail", "inconclusive"]

FAILING_VERDICTS = get_args(FailingVerdict.__value__)
_VERDICTS_BY_SEVERITY = FAILING_VERDICTS + get_args(OtherVerdict.__value__)

# Rounding changes about one digit, and digits after the ninth have no practical value.
_MAX_DIGITS_LOST, _SUFFICIENT_DIGITS = 2, 9
# Between runs of the same code, allocators and thread stacks change a peak by up to about 10 MB.
_MAX_MEMORY_RATIO, _MIN_MEMORY_GROWTH_BYTES = 1.25, 16e6


@dataclass
class DiffFinding:
    verdict: DiffVerdict
    solver: str
    why: str
    cases: list[str] = field(default_factory=list)
    ratio: float | None = None  # new time / old time, for a timing finding


@dataclass(frozen=True)
class RunDiff:
    findings: list[DiffFinding]
    compared_pairs: list[tuple[Measurement, Measurement]]  # old and new, on the same problem

    @property
    def outcome(self) -> DiffOutcome:
        verdicts = {finding.verdict for finding in self.findings}
        if verdicts.intersection(FAILING_VERDICTS):
            return "fail"
        return "inconclusive" if "inconclusive" in verdicts else "pass"


def compare_runs(
    old: Run, new: Run, solvers: Collection[str] = (), threshold: float = DEFAULT_SLOWDOWN_THRESHOLD
) -> RunDiff:
    """Compare two runs on `solvers` (default: all). A time ratio above `threshold` fails."""
    new_by_name = {measurement.name: measurement for measurement in new.measurements}
    findings: list[DiffFinding] = []
    compared_pairs = []
    for before in old.measurements:
        if before.adaptive or before.status == "skipped" or before.solver == WHOLE_CASE:
            continue
        if solvers and before.solver not in solvers:
            continue
        after = new_by_name.get(before.name)
        if after is None:
            verdict, reason = _explain_absence(before, new)
        elif after.status == "skipped":
            verdict, reason = "missing", f"skipped: {after.reason}"
        elif not before.data.is_same_problem(after.data):
            verdict, reason = "other data", f"{before.data} → {after.data}"
        else:
            compared_pairs.append((before, after))
            findings += iterate_result_findings(before, after)
            continue
        findings.append(DiffFinding(verdict, before.solver, reason, [format_case(before)]))

    timed_pairs = [pair for pair in compared_pairs if all(map(is_ranked, pair))]
    cores = (old.machine.get("cores") or 1, new.machine.get("cores") or 1)
    for solver_pairs in _group_items(timed_pairs, lambda pair: pair[0].solver):
        old_measurements, new_measurements = zip(*solver_pairs, strict=True)
        timing_pairs = slowdown.build_timing_pairs(old_measurements, new_measurements, cores)
        findings += _iterate_timing_findings(timing_pairs, threshold)
    with_other_data = {finding.solver for finding in findings if finding.verdict == "other data"}
    for solver in sorted(with_other_data - {after.solver for _, after in compared_pairs}):
        findings.append(DiffFinding("inconclusive", solver, "none of its cases had the same data"))
    return RunDiff(merge_findings(findings), compared_pairs)


def list_environment_differences(old: Run, new: Run) -> list[str]:
    """List the machine, profile and commit values that differ between the runs."""
    old_environment, new_environment = (
        {**run.machine, "profile": run.profile, "commit": run.commit.get("id")}
        for run in (old, new)
    )
    return [
        f"{key}: {old_environment.get(key)} → {new_environment.get(key)}"
        for key in old_environment | new_environment
        if old_environment.get(key) != new_environment.get(key)
    ]


def _explain_absence(before: Measurement, new: Run) -> tuple[DiffVerdict, str]:
    """Return the verdict and reason for a measurement that is absent from the new run."""
    if is_plain_run(new):
        return "missing", "the new file has no such benchmark"
    if is_user_solver(before.solver) and before.solver not in new.user_solvers:
        return "missing", "the new run was not given this --solver"
    if new.only and before.solver not in new.only:
        return "left out", "by --only"
    same_scenario = [item for item in new.measurements if item.scenario == before.scenario]
    for item in same_scenario:
        if item.solver == WHOLE_CASE and item.case.items() <= before.case.items():
            return "missing", f"the case {item.status}: {item.reason}"
    if any(item.case == before.case for item in same_scenario):
        return "missing", "the case ran without it"
    if new.unfinished:
        return "inconclusive", "the new run was interrupted: finish it with --resume"
    if new.case_filter:
        return "left out", f"by {new.case_filter}"
    return "missing", "the new run has no such case"


def iterate_result_findings(before: Measurement, after: Measurement) -> Iterator[DiffFinding]:
    """Yield the changes in accuracy and in peak memory of one solver on one problem."""
    for detect_change in (_detect_accuracy_change, _detect_memory_growth):
        if change := detect_change(before, after):
            verdict, reason = change
            yield DiffFinding(verdict, before.solver, reason, [format_case(before)])


def _detect_memory_growth(
    before: Measurement, after: Measurement
) -> tuple[DiffVerdict, str] | None:
    if before.memory is None or after.memory is None or not before.is_correct:
        return None
    max_bytes = max(_MAX_MEMORY_RATIO * before.memory, before.memory + _MIN_MEMORY_GROWTH_BYTES)
    if after.memory <= max_bytes:
        return None
    return "more memory", f"peak {format_memory(before.memory)} → {format_memory(after.memory)}"


def _detect_accuracy_change(
    before: Measurement, after: Measurement
) -> tuple[DiffVerdict, str] | None:
    if before.is_correct != after.is_correct:
        if after.is_correct:
            return "mended", f"{before.status} → right"
        return "broken", f"right → {after.status}: {after.reason}".removesuffix(": ")
    if before.goal == "coefficients" and before.error is not None and after.rounds:
        if after.digits < min(before.digits - _MAX_DIGITS_LOST, _SUFFICIENT_DIGITS):
            return "less accurate", f"{before.digits:.1f} → {after.digits:.1f} digits"
    elif before.rmse and after.rmse and after.rmse > (1 + RMSE_MARGIN) * before.rmse:
        return "less accurate", f"held-out RMSE {before.rmse:.5g} → {after.rmse:.5g}"
    return None


def _iterate_timing_findings(pairs: list[TimingPair], threshold: float) -> Iterator[DiffFinding]:
    """Yield each of one solver's timing changes once: overall, else by scenario, else by case."""
    overall_status = slowdown.classify_solver_timings(pairs, threshold)
    if overall_status:
        yield _build_timing_finding(pairs, overall_status, threshold)
    if overall_status == "slower":
        return
    for scenario_pairs in _group_items(pairs, lambda pair: pair.new.scenario):
        scenario_status = slowdown.classify_subset_timings(scenario_pairs, threshold)
        if scenario_status and scenario_status != overall_status:
            yield _build_timing_finding(scenario_pairs, scenario_status, threshold)
        if scenario_status == "slower":
            continue
        for pair in scenario_pairs:
            case_status = slowdown.classify_subset_timings([pair], threshold)
            if case_status and case_status not in (overall_status, scenario_status):
                yield _build_timing_finding([pair], case_status, threshold)


def _build_timing_finding(
    pairs: list[TimingPair], verdict: DiffVerdict, threshold: float
) -> DiffFinding:
    ratio, (first, *others) = slowdown.estimate_time_ratio(pairs), pairs
    reason = f"{format_ratio(ratio.value)} the time"
    if not others:
        get_seconds = median if slowdown.is_disturbed(pairs) else min
        old, new = (format_duration(get_seconds(item.rounds)) for item in (first.old, first.new))
        reason += f" ({old} → {new})"
    if verdict == "inconclusive":
        if slowdown.is_disturbed(pairs):
            reason += ", but the machine was busy or noisy"
        elif ratio.lower_bound > threshold:
            reason += ", on too few cases to be sure"
        else:
            reason += f", and noise allows {format_bounds(ratio)}"
    cases = [format_case(pair.new) for pair in pairs]
    return DiffFinding(verdict, first.new.solver, reason, cases, ratio.value)


def format_bounds(ratio: TimeRatio) -> str:
    return f"{format_ratio(ratio.lower_bound)} to {format_ratio(ratio.upper_bound)}"


def format_case(measurement: Measurement) -> str:
    label = measurement.case_label
    return f"{measurement.scenario}[{label}]" if label else measurement.scenario


def merge_findings(findings: list[DiffFinding]) -> list[DiffFinding]:
    """Merge findings with equal verdict, solver and reason, and sort the most severe first."""
    merged = []
    for first, *others in _group_items(findings, attrgetter("verdict", "solver", "why")):
        first.cases += [case for other in others for case in other.cases]
        merged.append(first)
    return sorted(merged, key=lambda finding: _VERDICTS_BY_SEVERITY.index(finding.verdict))


def _group_items[T](items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
