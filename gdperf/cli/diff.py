"""`gdperf diff`."""

import argparse
import shlex

from gdperf.cli.diff_output import DiffOutput, add_diff_options, print_diff, validate_diff_options
from gdperf.errors import InputError
from gdperf.study.harness.options import NAME_LIST, parse_names
from gdperf.study.results.diff import RunDiff, compare_runs, list_environment_differences
from gdperf.study.results.plain_benchmarks import is_plain_run
from gdperf.study.results.run import Run
from gdperf.study.results.storage import open_run
from gdperf.study.solver_specs.registry import is_user_solver, resolve_solver_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    run_help = "a saved run's file, number, name or commit, `latest`, or a pytest-benchmark file"
    for name in ("old", "new"):
        add(name, metavar=name.upper(), help=run_help)
    add("--solver", **NAME_LIST, metavar="NAME", help="compare only these solvers")
    add_diff_options(parser)
    add("--json", action="store_true", help="print JSON")


def run_command(arguments: argparse.Namespace) -> int:
    validate_diff_options(arguments)
    old, new = (open_run(name, allow_plain=True) for name in (arguments.old, arguments.new))
    if old.path and new.path and old.path.samefile(new.path):
        raise InputError(f"OLD and NEW are the same run, {old.path}")
    if is_plain_run(old) != is_plain_run(new):
        plain_path = (old if is_plain_run(old) else new).path
        raise InputError(f"{plain_path} is a plain pytest-benchmark file, and the other run is not")
    solvers = [_resolve_solver(old, name) for name in arguments.solver or ()]
    diff = compare_runs(old, new, solvers, arguments.threshold)
    if diff.outcome == "pass" and not diff.compared_pairs:
        raise InputError(f"{arguments.old} and {arguments.new} have no case in common")

    output = DiffOutput(
        diff,
        old.name,
        new.name,
        lists_cases=arguments.all,
        advice=_format_advice(diff, new),
        environment=list_environment_differences(old, new),
        is_validated=not is_plain_run(new),
    )
    return print_diff(output, arguments)


def _resolve_solver(run: Run, name: str) -> str:
    solvers = sorted({measurement.solver for measurement in run.measurements})
    if not solvers or (name := resolve_solver_name(name, solvers)) not in solvers:
        raise InputError(f"--solver: {run.path} did not time {name}")
    return name


def _format_advice(diff: RunDiff, run: Run) -> list[str]:
    """Return the commands that would resolve an outcome that noise left inconclusive."""
    timing_findings = [finding for finding in diff.findings if finding.ratio]
    solvers = sorted({item.solver for item in timing_findings if item.verdict == "inconclusive"})
    if diff.outcome != "inconclusive" or not solvers:
        return []
    if is_plain_run(run) or run.case_filter == "gdperf.sweep":  # no `gdperf run` made these
        return ["To resolve it, repeat both runs on an idle machine, or change --threshold."]
    command = shlex.join(_build_repeat_command(run, solvers))
    lines = [f"To resolve it, repeat both runs on an idle machine: {command}"]
    if user_solvers := list(filter(is_user_solver, solvers)):
        flags = shlex.join(word for name in user_solvers for word in ("--solver", name))
        lines.append(f"On a shared machine, compare git revisions: gdperf continuous BASE {flags}")
    return lines


def _build_repeat_command(run: Run, solvers: list[str]) -> list[str]:
    """Return the command that times `solvers` again on the cases of `run`, in more rounds."""
    command = ["gdperf", "run", *run.arguments, f"--profile={run.profile}"]
    if parse_names(",".join(solvers)) == solvers:
        command.append(f"--only={','.join(solvers)}")
    else:  # a user's scenario named a solver with a comma, which --only would split
        command += [f"--solver={name}" for name in run.user_solvers]
    if run.case_filter.startswith("-k "):
        command += ["-k", run.case_filter.removeprefix("-k ")]
    return [*command, "--benchmark-min-rounds=10"]
