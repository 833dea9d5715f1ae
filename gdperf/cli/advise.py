"""`gdperf advise`, for a table or for a shape."""

import argparse
from dataclasses import fields
from pathlib import Path
from textwrap import indent
from typing import Any

import pandas as pd

from gdperf.api.advise import advise
from gdperf.cli.shape_options import add_shape_options
from gdperf.cli.table_options import add_table_options, build_table_options
from gdperf.cli.terminal import print_json, print_lines, print_table
from gdperf.errors import InputError
from gdperf.study.goals import GoalKind
from gdperf.study.harness.options import make_count_parser, make_range_parser
from gdperf.study.results.formatting import format_duration, format_memory
from gdperf.tables.options import TableOptions
lazy from gdperf.tables.encoding import Encoder
lazy from gdperf.tables.readers.dispatch import read_cells
lazy from gdperf.tables.training import TrainingTable, build_table

_SHAPE_FLAGS = ("rows", "condition", "density", "targets", "levels")
_MIN_RANGE_RATIO = 1.2  # a narrower range is within the error of the cost model, and is not shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, metavar="FILE", help="a table; or give --rows M --features N")
    add_shape_options(parser, required=False)
    add("--alpha", type=float, default=0.0, help="the ridge penalty (default: none)")
    add("--log-target", action="store_true", help="fit the logarithm of the table's target")
    add("--density", type=make_range_parser(1e-15, 1), help="fraction of X that is nonzero")
    add("--targets", type=make_count_parser(1, 1e9), metavar="K", help="columns of y")
    add("--levels", type=_parse_counts, metavar="L,L", help="level count of each category")
    add("--run", dest="saved", metavar="RUN", help="the calibration run (default: the latest)")
    add_table_options(parser)


def _parse_counts(text: str) -> list[float]:
    return [make_count_parser(1, 1e12)(count) for count in text.split(",")]


def run_command(arguments: argparse.Namespace) -> int:
    table = _read_table(arguments) if arguments.file else None
    if table:
        X = Encoder(table.features).encode_features(table.features)
        problem = {"X": X, "y": table.y}
    else:
        problem = _read_shape(arguments)
    advice = advise(
        **problem,
        goal=arguments.goal,
        digits=arguments.digits,
        alpha=arguments.alpha,
        run=arguments.saved,
    )
    solvers = advice.rename(columns={"memory_bytes": "memory"}).to_dict("records")
    if arguments.json:
        table_fields = table.report.to_json() if table else {}
        notes = [*advice.attrs["notes"], *table_fields.get("notes", ())]
        document = {"solvers": solvers, "goal": arguments.goal, **advice.attrs}
        print_json(document | table_fields | {"notes": notes})
        return 0

    if table:
        print_lines([*table.report.format_lines(), ""])
    _print_rows(solvers)
    bases = [
        f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} {basis}."
        for basis, names in advice.solver.groupby(advice.basis)
        if basis
    ]
    recommendation = _format_recommendation(advice, arguments.goal)
    print_lines(["", *recommendation, *bases, *advice.attrs["notes"]])
    return 0


def _read_table(arguments: argparse.Namespace) -> TrainingTable:
    for flag in _SHAPE_FLAGS:
        if getattr(arguments, flag) is not None:
            raise InputError(f"--{flag} describes a shape: give it or a FILE")
    options = build_table_options(arguments)
    return build_table(read_cells(arguments.file, options), options, arguments.log_target)


def _read_shape(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `advise`. Without a FILE, --features is a count."""
    if arguments.rows is None or arguments.features is None:
        raise InputError("pass a FILE and --target, or integers for --rows and --features")
    table_flags = [field.name for field in fields(TableOptions) if field.name != "features"]
    if arguments.log_target:
        raise InputError("--log-target requires a FILE")
    for flag in table_flags:
        if getattr(arguments, flag, None) is not None:
            raise InputError(f"--{flag.replace('_', '-')} requires a FILE")
    try:
        feature_count = make_count_parser(0, 1e12)(",".join(arguments.features))
    except (ValueError, argparse.ArgumentTypeError) as error:
        raise InputError(f"without a FILE, --features is a count: {error}") from None
    shape = {flag: value for flag in _SHAPE_FLAGS if (value := getattr(arguments, flag))}
    return shape | {"features": feature_count}


def _print_rows(solvers: list[dict[str, Any]]) -> None:
    columns = {
        "solver": [row["solver"] for row in solvers],
        "time": [format_duration(row["seconds"]) if row["usable"] else "–" for row in solvers],
        "range": [_format_range(row) for row in solvers],
        "extra memory": [format_memory(row["memory"]) for row in solvers],
        "reason": [row["reason"] for row in solvers],
    }
    if not any(columns["range"]):
        del columns["range"]
    rows = zip(*columns.values(), strict=True)
    print_table(list(columns), rows, right_aligned=["time", "range", "extra memory"])


def _format_range(row: dict[str, Any]) -> str:
    if not row["usable"] or row["max_seconds"] < _MIN_RANGE_RATIO * row["min_seconds"]:
        return ""
    return f"{format_duration(row['min_seconds'])} to {format_duration(row['max_seconds'])}"


def _format_recommendation(advice: pd.DataFrame, goal: GoalKind) -> list[str]:
    winners = advice.attrs["winners"]
    if winners[goal]:
        best = advice.iloc[0]
        lines = [f"For the same {goal}, use {best.solver}: {best.reason}."]
        lines += indent(best.python, "    ").splitlines()
        fastest = advice.loc[advice.seconds[advice.usable].idxmin()]
        if fastest.seconds < best.seconds:
            lines.append(f"{fastest.solver} is typically faster, but loses more in its worst case.")
    elif advice.empty:
        lines = ["No run has timed the method that this problem would use."]
    else:
        lines = [f"No solver is expected to give the same {goal} on this machine."]
    for kind, winner in winners.items():
        if winner and winner != winners[goal]:
            lines.append(f"For the same {kind} (--goal {kind}), {winner} is the best choice.")
    return lines
