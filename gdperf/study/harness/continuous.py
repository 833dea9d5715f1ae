"""Times two git revisions of a user's solver in alternating rounds, so that load affects both."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gdperf.errors import InputError
from gdperf.study.datasets.synthetic import Problem
from gdperf.study.goals import Goal
from gdperf.study.harness.isolation import IsolatedFit, Worker
from gdperf.study.harness.progress import ProgressCallback, ignore_progress
from gdperf.study.harness.revision_export import (
    Revision,
    create_temporary_directory,
    export_revision,
)
from gdperf.study.harness.revision_import import RevisionSolver
from gdperf.study.harness.timing import SolverFailureError, TimingBudget, run_interleaved_trials
from gdperf.study.harness.validation import FitValidator
from gdperf.study.results.diff import (
    DiffFinding,
    RunDiff,
    format_bounds,
    format_case,
    iterate_result_findings,
    merge_findings,
)
from gdperf.study.results.formatting import format_ratio
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.paired_rounds import classify_paired_ratio, estimate_paired_ratio

_BATCH_ROUND_COUNT = 10  # pairs between tests; the sign test needs 7 to reach its level
# Several of the scheduler's time slices. On a busy machine, a shorter round mostly times one wait.
_MIN_ROUND_SECONDS = 0.03
_BATCH_BUDGET = TimingBudget(
    rounds=0, seconds=0, min_rounds=_BATCH_ROUND_COUNT, min_round_seconds=_MIN_ROUND_SECONDS
)

type MeasurementPair = tuple[Measurement, Measurement]  # base and head


@dataclass(frozen=True)
class ContinuousPlan:
    repository: Path
    base: Revision
    head: Revision
    solvers: Sequence[str]  # module:name
    problems: Sequence[Problem]
    goal: Goal
    threshold: float
    thread_count: int
    time_limit: float  # for one fit
    max_seconds: float  # for one case; once it is spent, no further batch starts
    build_command: Sequence[str] = ()


def compare_revisions(
    plan: ContinuousPlan, show_progress: ProgressCallback = ignore_progress
) -> RunDiff:
    """Time and validate every solver on every problem in both revisions."""
    findings: list[DiffFinding] = []
    pairs = []
    working_directory = Path.cwd().resolve().relative_to(plan.repository)
    with create_temporary_directory() as temporary_directory:
        directories = temporary_directory / "base", temporary_directory / "head"
        for revision, directory in zip((plan.base, plan.head), directories, strict=True):
            show_progress(f"Exporting {revision}")
            export_revision(revision, plan.repository, directory)
            if plan.build_command:
                _build_revision(plan.build_command, revision, directory)
        for name in plan.solvers:
            solvers = [
                RevisionSolver(name, plan.repository, directory, working_directory)
                for directory in directories
            ]
            show_progress(f"Importing {name}")
            for base, head in _iterate_solver_pairs(plan, solvers, show_progress):
                pairs.append((base, head))
                findings += _iterate_findings(base, head, plan.threshold)
    return RunDiff(merge_findings(findings), pairs)


def _build_revision(command: Sequence[str], revision: Revision, directory: Path) -> None:
    # Its output goes to stderr, since stdout may be JSON or Markdown.
    result = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=sys.__stderr__)
    if result.returncode:
        raise InputError(f"--build exited with status {result.returncode} in {revision}")


@contextmanager
def _start_workers(plan: ContinuousPlan) -> Iterator[list[Worker]]:
    workers = [Worker(plan.time_limit, thread_count=plan.thread_count) for _ in range(2)]
    with ExitStack() as stack:
        for worker in workers:
            stack.callback(worker.stop_process)
        with ThreadPoolExecutor() as executor:
            list(executor.map(Worker.start_process, workers))
        yield workers


def _iterate_solver_pairs(
    plan: ContinuousPlan, solvers: list[RevisionSolver], show_progress: ProgressCallback
) -> Iterator[MeasurementPair]:
    """Yield the measurements of one solver's two revisions on each problem."""
    name = solvers[0].name
    with _start_workers(plan) as workers:
        for problem in plan.problems:
            base_fit, head_fit = (
                IsolatedFit(worker, solver, problem, plan.goal)
                for worker, solver in zip(workers, solvers, strict=True)
            )
            try:
                base_fit.worker.prepare_fit(base_fit)
            except SolverFailureError as error:  # in the head revision, this is a finding
                raise InputError(f"in {plan.base}: {_remove_error_type(str(error))}") from None
            m, n = problem.X.shape
            show_progress(f"Timing {name} on {m:,} × {n:,}")
            fits = {"base": base_fit, "head": head_fit}
            validator = FitValidator(problem, plan.goal)
            pair = collect_paired_rounds(
                partial(run_interleaved_trials, fits, validator, _BATCH_BUDGET),
                plan.threshold,
                plan.max_seconds,
            )
            for measurement in pair:
                measurement.solver, measurement.scenario = name, "fit"
                measurement.case, measurement.goal = {"m": m, "n": n}, plan.goal.kind
                measurement.reason = _remove_error_type(measurement.reason)
            yield pair


def _remove_error_type(reason: str) -> str:
    return reason.removeprefix(f"{InputError.__name__}: ")


def collect_paired_rounds(
    time_batch: Callable[[], dict[str, Measurement]], threshold: float, max_seconds: float
) -> MeasurementPair:
    """Time batches until the test is conclusive, a result is incorrect or `max_seconds` elapse.

    `time_batch` returns the measurements "base" and "head", with equally many rounds if correct.
    """
    deadline = time.monotonic() + max_seconds
    totals: dict[str, Measurement] = {}
    while True:
        for side, batch in time_batch().items():
            earlier = totals.get(side, replace(batch, rounds=[]))
            totals[side] = replace(
                batch, rounds=earlier.rounds + batch.rounds, memory=earlier.memory
            )
        base, head = totals["base"], totals["head"]
        if not (base.is_correct and head.is_correct) or time.monotonic() >= deadline:
            return base, head
        if classify_paired_ratio(estimate_paired_ratio(base, head), threshold) != "inconclusive":
            return base, head


def _iterate_findings(
    base: Measurement, head: Measurement, threshold: float
) -> Iterator[DiffFinding]:
    yield from iterate_result_findings(base, head)
    cases = [format_case(head)]
    if not (base.is_correct or head.is_correct):
        reason = f"{head.status}, and {base.status} in the base revision: {head.reason}"
        yield DiffFinding("broken", head.solver, reason, cases)
    elif base.is_correct and head.is_correct:
        ratio = estimate_paired_ratio(base, head)
        if status := classify_paired_ratio(ratio, threshold):
            evidence = f"{format_bounds(ratio)} over {len(head.rounds)} pairs of rounds"
            reason = f"{format_ratio(ratio.value)} the time ({evidence})"
            yield DiffFinding(status, head.solver, reason, cases, ratio.value)
