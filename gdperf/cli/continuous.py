"""`gdperf continuous`."""

import argparse
import shlex

from gdperf.cli.diff_output import DiffOutput, add_diff_options, print_diff, validate_diff_options
from gdperf.cli.shape_options import add_shape_options
from gdperf.errors import InputError
from gdperf.study.datasets.sampled import sample_problem
from gdperf.study.goals import Goal
from gdperf.study.harness.continuous import ContinuousPlan, compare_revisions
from gdperf.study.harness.options import AXIS_PARSERS, NAME_LIST, TIME_LIMIT, parse_sizes
from gdperf.study.harness.progress import open_progress
from gdperf.study.harness.revision_export import WORKING_TREE, find_repository, resolve_revision
from gdperf.study.harness.user_data import require_comparison_memory
from gdperf.study.results.paired_rounds import estimate_paired_ratio
from gdperf.study.solver_specs.registry import is_user_solver


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the git revision to compare with, such as main")
    add("head", nargs="?", metavar="HEAD", help="the revision to test (default: the working tree)")
    add("--solver", **NAME_LIST, required=True, metavar="MODULE:NAME", help="your solver")
    add(
        "--features",
        type=parse_sizes,
        default=[20, 200],
        metavar="N,N",
        help="one case for each (default: 20,200, with 10,000 rows and condition number 100)",
    )
    add_shape_options(parser, required=False)
    parser.set_defaults(rows=10_000, condition=100)
    add(
        "--threads",
        type=AXIS_PARSERS["threads"],
        default=1,
        metavar="T",
        help="the limit for BLAS, OpenMP and Numba (default: 1, since load stalls parallel fits)",
    )
    add("--time-limit", **TIME_LIMIT, default=60, help="the timeout of one fit (default: 60)")
    add(
        "--max-time",
        **TIME_LIMIT,
        default=120,
        help="after this long on one case, stop adding rounds (default: 120)",
    )
    add("--build", metavar="COMMAND", help="run this in the copy of each revision, before timing")
    add_diff_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    validate_diff_options(arguments)
    plan = _build_plan(arguments)
    with open_progress(None) as show_progress:
        diff = compare_revisions(plan, show_progress)
    advice = []
    if diff.outcome == "inconclusive":
        command = [
            "gdperf",
            "continuous",
            *arguments.argv,
            "--max-time",
            f"{4 * plan.max_seconds:g}",
        ]
        advice.append(f"To resolve it, allow more rounds: {shlex.join(command)}")
    output = DiffOutput(
        diff,
        str(plan.base),
        str(plan.head),
        lists_cases=True,
        advice=advice,
        compute_ratio=lambda base, head: estimate_paired_ratio(base, head).value,
    )
    return print_diff(output, arguments)


def _build_plan(arguments: argparse.Namespace) -> ContinuousPlan:
    for name in arguments.solver or [""]:
        if not is_user_solver(name):
            raise InputError(f"--solver takes MODULE:NAME, not {name!r}")
        if name.startswith(("gdperf:", "gdperf.")):
            raise InputError(
                f"--solver {name}: the workers run on the installed gdperf, so they cannot import "
                "a revision of it. Compare two saved runs with `gdperf diff`"
            )
    try:
        build_command = shlex.split(arguments.build or "")
    except ValueError as error:
        raise InputError(f"--build {arguments.build}: {error}") from None
    repository = find_repository()
    base = resolve_revision(arguments.base, repository)
    head = WORKING_TREE if arguments.head is None else resolve_revision(arguments.head, repository)
    require_comparison_memory(arguments.rows, sum(arguments.features))
    return ContinuousPlan(
        repository,
        base,
        head,
        solvers=list(dict.fromkeys(arguments.solver)),
        problems=[
            sample_problem(arguments.rows, n, arguments.condition) for n in arguments.features
        ],
        goal=Goal(arguments.digits, arguments.condition, arguments.goal),
        threshold=arguments.threshold,
        thread_count=arguments.threads,
        time_limit=arguments.time_limit,
        max_seconds=arguments.max_time,
        build_command=build_command,
    )
