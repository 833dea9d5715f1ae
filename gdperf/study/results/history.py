"""The time of each solver over a series of runs."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median
from typing import Literal

from gdperf.errors import InputError
from gdperf.study.results import git
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.run import Run
from gdperf.study.results.storage import is_ranked
from gdperf.study.solver_specs.registry import is_user_solver

type HistoryOrder = Literal["commit", "date"]
type CaseKey = tuple[str, str]  # a measurement's name, and its data


@dataclass
class SolverHistory:
    """Times relative to the solver's first run. The integer keys are indices of runs."""

    solver: str
    case_ratios: dict[CaseKey, dict[int, float]] = field(default_factory=dict)
    median_ratios: dict[int, float] = field(default_factory=dict)
    failure_counts: dict[int, int] = field(default_factory=dict)  # cases with no correct result


def parse_run_date(run: Run) -> datetime:
    try:
        date = datetime.fromisoformat(run.date)
    except ValueError:
        raise InputError(f"{run.path} has no valid date: {run.date!r}") from None
    return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)


def get_commit_id(run: Run) -> str | None:
    commit_id = str(run.commit.get("id"))  # "unversioned" outside a repository
    return commit_id if git.is_commit_id(commit_id) else None


def format_commit(run: Run) -> str:
    """Return the abbreviated hash, with + if the run had uncommitted changes."""
    if commit_id := get_commit_id(run):
        return git.abbreviate_commit(commit_id) + "+" * bool(run.commit.get("dirty"))
    return "–"


def sort_runs(runs: list[Run], order: HistoryOrder | None) -> tuple[list[Run], HistoryOrder]:
    """Return the runs, oldest first, and their order: by default "commit", if each has one.

    Commits are in git's order if the repository has them all, and otherwise in that of their runs.
    """
    runs = sorted(runs, key=parse_run_date)
    unversioned_runs = [run for run in runs if not get_commit_id(run)]
    if order == "commit" and unversioned_runs:
        raise InputError(f"--by commit: {unversioned_runs[0].name} has no commit; use --by date")
    if order == "date" or unversioned_runs:
        return runs, "date"
    commit_ids = list(dict.fromkeys(run.commit["id"] for run in runs))
    commit_ids = git.sort_commits(commit_ids) or commit_ids
    runs.sort(key=lambda run: (commit_ids.index(run.commit["id"]), bool(run.commit.get("dirty"))))
    return runs, "commit"


def list_solvers(runs: list[Run]) -> list[str]:
    """Return the solvers with a case in two runs: users' first, then by their number of times."""
    run_counts = Counter(
        (item.solver, _build_case_key(item))
        for run in runs
        for item in run.measurements
        if is_ranked(item) and not item.adaptive
    )
    time_counts = Counter[str]()
    for (solver, _), run_count in run_counts.items():
        if run_count > 1:
            time_counts[solver] += run_count
    return sorted(time_counts, key=lambda name: (not is_user_solver(name), -time_counts[name]))


def build_solver_history(runs: list[Run], solver: str) -> SolverHistory:
    """Return each case's fastest round in each run, relative to the first run.

    A case that first appears in a later run starts at that run's median, so that adding it changes
    no median. Cases that only one run has are omitted.
    """
    history = SolverHistory(solver)
    seconds_by_run = []
    for index, run in enumerate(runs):
        results = [item for item in run.measurements if item.solver == solver and not item.adaptive]
        seconds_by_run.append({_build_case_key(m): min(m.rounds) for m in results if is_ranked(m)})
        if count := sum(item.status not in ("right", "skipped") for item in results):
            history.failure_counts[index] = count

    run_counts = Counter(key for seconds_by_case in seconds_by_run for key in seconds_by_case)
    baseline_seconds: dict[CaseKey, float] = {}
    median_ratio = 1.0
    for index, seconds_by_case in enumerate(seconds_by_run):
        shared = {key: seconds for key, seconds in seconds_by_case.items() if run_counts[key] > 1}
        if known_keys := shared.keys() & baseline_seconds.keys():
            median_ratio = median(shared[key] / baseline_seconds[key] for key in known_keys)
        if known_keys or (shared and not baseline_seconds):
            history.median_ratios[index] = median_ratio
        for key, seconds in shared.items():
            baseline = baseline_seconds.setdefault(key, seconds / median_ratio)
            history.case_ratios.setdefault(key, {})[index] = seconds / baseline
    return history


def _build_case_key(measurement: Measurement) -> CaseKey:
    return measurement.name, str(measurement.data)
