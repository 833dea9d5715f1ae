"""The section on distributed data: passes over X, network traffic, and data beyond memory."""

from collections.abc import Sequence

from msgspec import field

from gdperf.study.experiments import Measurement, Run, Scenario, Section, Table
from gdperf.study.experiments.shared import comparison, result_tables
from gdperf.study.experiments.shared.problem_cases import ProblemCase, describe_problem
from gdperf.study.experiments.shared.saved_values import CaseParameters, Results
from gdperf.study.experiments.shared.speedups import DEFAULT_SOLVER, compute_speedups
from gdperf.study.report.document import Block, require_measured, select_correct
from gdperf.study.results.formatting import format_duration, format_memory, format_outcome

_NETWORK_BYTES_PER_SECOND = 1.25e9  # assumed: 10 Gbit/s
_PROJECTED_WORKERS = (20, 200, 2000)


class Traffic(Results):
    """The counts of one fit on a cluster."""

    pass_count: float = field(name="passes")  # over X
    transferred_bytes: int = field(name="moved")
    block_count: int | None = field(default=None, name="blocks")


class OutOfCoreCase(CaseParameters):
    limit_mb: int  # each worker's memory


class OutOfCoreFit(Results):
    data_bytes: int = field(name="bytes")
    pass_count: float = field(name="passes")


def _build_traffic_blocks(measurements: Sequence[Measurement]) -> list[Block]:
    rows = []
    for result in measurements:
        traffic = Traffic.find_results(result)
        passes = f"{traffic.pass_count:.1f}" if traffic and traffic.pass_count else "–"
        transferred = format_memory(traffic.transferred_bytes if traffic else None)
        labels = [describe_problem(result), comparison.format_solver_name(result)]
        rows.append([*labels, passes, transferred, format_outcome(result)])
    header = ["problem", "solver", "passes over X", "bytes transferred", "time"]
    table = Table("Measured on workers", header, rows)
    note = (
        "The data is well conditioned, which is descent's best case. With many features, "
        "LeastSquares makes more passes over blocks that are in memory, to save arithmetic."
    )
    return [note, table] if rows else []


def _build_projection_blocks(measurements: Sequence[Measurement]) -> list[Block]:
    with_traffic = list(filter(Traffic.find_results, measurements))
    if not with_traffic:
        return []
    largest = max(with_traffic, key=lambda fit: (ProblemCase.read_case(fit).worker_count, fit.m))
    rows, worker_count = [], ProblemCase.read_case(largest).worker_count
    for fit in (fit for fit in with_traffic if fit.case == largest.case):
        bytes_per_worker = Traffic.read_results(fit).transferred_bytes / worker_count
        seconds = bytes_per_worker / _NETWORK_BYTES_PER_SECOND
        projected = (fit.seconds + workers * seconds for workers in _PROJECTED_WORKERS)
        rows.append([comparison.format_solver_name(fit), *map(format_duration, projected)])
    return [
        "**The next table is a projection, not a measurement.** It assumes that each worker keeps "
        "as many rows as it had here, and that all their traffic crosses one 10 Gbit/s link. "
        "It ignores the growth of the scheduler's overhead.",
        Table("Projected time", ["solver", *(f"{k:,} workers" for k in _PROJECTED_WORKERS)], rows),
    ]


def build_cluster_section(run: Run) -> Section:
    cases, sentences = run.group_by_case(Scenario.CLUSTER), []
    if speedups := compute_speedups(cases):
        sentences.append(f"On Dask arrays LeastSquares was {speedups.describe_mean()}.")
    out_of_core = run.select_measurements(Scenario.LARGER_THAN_MEMORY, DEFAULT_SOLVER)
    for result in select_correct(out_of_core):
        fit, limit_mb = OutOfCoreFit.read_results(result), OutOfCoreCase.read_case(result).limit_mb
        sentences.append(
            f"LeastSquares fitted {format_memory(fit.data_bytes)} of Parquet files with two "
            f"workers of {limit_mb} MB each, in {format_outcome(result)}, and read "
            f"{fit.pass_count:.0%} of their size to do so."
        )
    measurements = select_correct(run.select_measurements(Scenario.CLUSTER))
    return Section(
        "What happens with Dask?",
        " ".join(require_measured(sentences))
        + " The workers were processes that shared one machine, so no network was measured.",
        *_build_traffic_blocks(measurements),
        *_build_projection_blocks(measurements),
        *result_tables.build_unranked_tables(cases),
    )
