"""Reads a user's table as a problem, for `gdperf compare` and for `--data`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gdperf.errors import GdperfError, InputError
from gdperf.study.datasets.synthetic import HeldOut, Problem
from gdperf.study.harness.options import StudyOptions
from gdperf.study.harness.printable_text import to_printable
from gdperf.study.harness.user_data import ComparisonData, build_comparison_data
from gdperf.tables.options import TableOptions
lazy from gdperf.tables.ingestion_report import IngestionReport
lazy from gdperf.tables.readers.dispatch import read_cells
lazy from gdperf.tables.training import build_table


class UserTable(NamedTuple):
    name: str  # of its file
    data: ComparisonData
    lines: list[str]  # how it was read, for a terminal


def read_table_problem(
    path: Path, options: TableOptions, log_target: bool
) -> tuple[Problem, IngestionReport]:
    """Return the table's training rows as a frame with categories, and its held-out rows."""
    table = build_table(read_cells(path, options), options, log_target)
    X, y, X_test, y_test = table.split_frames()
    return Problem(X, y, held_out=HeldOut(X_test, y_test)), table.report


def read_user_table(options: StudyOptions) -> UserTable:
    """Read the table of `--data`, and compute its exact fit. Raise InputError if that fails."""
    assert options.data is not None
    assert options.target is not None
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in options.table_options.items()
    }
    table_options = TableOptions(options.target, **fields)
    try:
        problem, report = read_table_problem(options.data, table_options, options.log_target)
        data = build_comparison_data(problem.X, problem.y, problem.held_out, 0.0, False)
    except (GdperfError, OSError) as error:
        raise InputError(f"--data: {error}") from None
    name = to_printable(options.data.name)
    target = f"log {options.target}" if options.log_target else options.target
    source = f"{name} ({to_printable(target)})"
    data = replace(data, problem=replace(data.problem, source=source))
    return UserTable(name, data, [*map(to_printable, [f"Table: {source}", *report.format_lines()])])
